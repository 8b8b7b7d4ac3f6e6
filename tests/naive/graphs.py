"""Markov equivalence classes by enumeration of the DAGs with the same skeleton and v-structures."""

from itertools import combinations, product

import networkx as nx
import numpy as np


def generate_random_dag(rng, n, density):
    order = rng.permutation(n)
    return np.triu(rng.random((n, n)) < density, 1)[np.ix_(order, order)]


def to_digraph(matrix):
    return nx.from_numpy_array(matrix, create_using=nx.DiGraph)


def is_acyclic(arcs):
    return not np.linalg.matrix_power(arcs.astype(float), len(arcs)).any()


def find_v_structures(arcs):
    triples = ((a, c, b) for c in range(len(arcs)) for a, b in combinations(np.flatnonzero(arcs[:, c]), 2))
    return {(a, c, b) for a, c, b in triples if not arcs[a, b] and not arcs[b, a]}


def enumerate_orientations(skeleton):
    """Yield every acyclic orientation of `skeleton`."""
    edges = np.argwhere(np.triu(skeleton | skeleton.T))
    for directions in product([1, -1], repeat=len(edges)):
        arcs = np.zeros_like(skeleton)
        for edge, direction in zip(edges, directions, strict=True):
            arcs[tuple(edge[::direction])] = True
        if is_acyclic(arcs):
            yield arcs


def list_equivalent_dags(arcs):
    return [other for other in enumerate_orientations(arcs) if find_v_structures(other) == find_v_structures(arcs)]
