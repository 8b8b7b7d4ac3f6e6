"""Conversions between networkx graphs (public API), and adjacency matrices and lists (kernels)."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hbnlib.graphs.knowledge import as_arcs, check_acyclic
from hbnlib.utils.jit import jit
from hbnlib.utils.validation import create_unknown_name_error

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(matrix: np.ndarray, names: Sequence[Hashable], nodes: Iterable[Hashable] | None = None) -> nx.DiGraph:
    """Convert an adjacency matrix to a graph. `nodes` is a superset of `names`, in display order."""
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(names if nodes is None else nodes)
    index_pairs = (divmod(flat_index, len(names)) for flat_index in np.flatnonzero(matrix).tolist())
    graph.add_edges_from((names[parent], names[child]) for parent, child in index_pairs)
    return graph


def to_matrix(graph: nx.DiGraph, names: Sequence[Hashable]) -> np.ndarray:
    """Return the boolean adjacency matrix of `graph`. Every endpoint of an arc must be in `names`."""
    index = {name: i for i, name in enumerate(names)}
    matrix = np.zeros((len(index), len(index)), dtype=bool)
    for parent, child in graph.edges():
        for name in (parent, child):
            if name not in index:
                raise create_unknown_name_error("column", name, names)
        matrix[index[parent], index[child]] = True
    return matrix


def build_parent_lists(arcs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `(parents, counts)`, where `parents[v, : counts[v]]` are the parents of v.

    Each row of `parents` has capacity for all variables.
    """
    parents = np.empty(arcs.shape, np.int64)
    counts = arcs.sum(axis=0)
    for child in np.flatnonzero(counts):
        parents[child, : counts[child]] = np.flatnonzero(arcs[:, child])
    return parents, counts


def as_graph(source: object) -> nx.DiGraph:
    """Copy a networkx graph, a list of arcs, or the `dag` of a result or network to a DiGraph without attributes."""
    import networkx as nx

    source = getattr(source, "dag", source)
    graph = nx.DiGraph()
    if isinstance(source, nx.Graph):
        graph.add_nodes_from(source)
        graph.add_edges_from((node, other) for node in source for other in source.adj[node])
    else:
        graph.add_edges_from(as_arcs("A graph that is not a networkx graph", source))
    return graph


def as_dag(source: object) -> nx.DiGraph:
    """Convert `source` like `as_graph`, and raise a ValueError that lists a cycle if there is one.

    >>> as_dag([("a", "b"), ("b", "c"), ("c", "a")])
    Traceback (most recent call last):
    ValueError: The arcs form a cycle: 'b' -> 'c' -> 'a' -> 'b'.
    """
    graph = as_graph(source)
    for a, b in graph.edges:
        if a != b and graph.has_edge(b, a):
            raise ValueError(
                f"{a!r} -> {b!r} -> {a!r} is a cycle, or an undirected edge. "
                "For an equivalence class, hb.extend_to_dag returns one of its DAGs."
            )
    check_acyclic("The arcs", graph.edges)
    return graph


@jit(allocates=True)
def sort_topologically(arcs: np.ndarray) -> np.ndarray:
    """Return a topological order (Kahn 1962). Variables on a cycle and their descendants are omitted."""
    n = len(arcs)
    in_degrees = np.zeros(n, np.int64)
    for parent in range(n):
        for child in range(n):
            in_degrees[child] += arcs[parent, child]
    order = np.zeros(n, np.int64)
    n_sorted = 0
    for variable in range(n):
        if in_degrees[variable] == 0:
            order[n_sorted] = variable
            n_sorted += 1
    n_expanded = 0
    while n_expanded < n_sorted:
        for child in range(n):
            if arcs[order[n_expanded], child]:
                in_degrees[child] -= 1
                if in_degrees[child] == 0:
                    order[n_sorted] = child
                    n_sorted += 1
        n_expanded += 1
    return order[:n_sorted]


@jit(allocates=True)
def build_adjacency_lists(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the skeleton of `matrix` in CSR format: v is adjacent to `neighbors[offsets[v] : offsets[v + 1]]`."""
    n = len(matrix)
    # Degrees are counted in offsets[v + 2]. Using offsets[v + 1] as the write cursor then leaves the final offsets.
    offsets = np.zeros(n + 2, np.int64)
    for a in range(n):
        for b in range(n):
            if matrix[a, b] and (a < b or not matrix[b, a]):
                offsets[a + 2] += 1
                offsets[b + 2] += 1
    for v in range(n):
        offsets[v + 2] += offsets[v + 1]
    neighbors = np.zeros(offsets[n + 1], np.int64)
    for a in range(n):
        for b in range(n):
            if matrix[a, b] and (a < b or not matrix[b, a]):
                neighbors[offsets[a + 1]] = b
                neighbors[offsets[b + 1]] = a
                offsets[a + 1] += 1
                offsets[b + 1] += 1
    return offsets, neighbors
