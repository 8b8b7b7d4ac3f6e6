"""Markov equivalence classes: the DAGs with the same skeleton and v-structures (unshielded colliders).

A class is represented by its CPDAG, in which an edge is directed if it has the same direction in every DAG of the
class. `pdag` is the adjacency matrix of a partially directed graph.
"""

from typing import TYPE_CHECKING

import numpy as np

from hbnlib.graphs.knowledge import Constraints, Knowledge, build_empty_constraints, check_acyclic
from hbnlib.graphs.matrices import as_dag, as_graph, build_adjacency_lists, to_matrix, to_networkx
from hbnlib.utils.jit import jit

if TYPE_CHECKING:
    import networkx as nx


def equivalence_class(dag: object, *, knowledge: Knowledge | None = None) -> nx.DiGraph:
    """Return the CPDAG of `dag`, with each undirected edge stored in both directions.

    Parameters
    ----------
    dag
        A networkx graph, a list of arcs, a result or a network.
    knowledge
        Restricts the class to the DAGs that satisfy it.

    Returns
    -------
    networkx.DiGraph
        The CPDAG, with the nodes of `dag`.

    Examples
    --------
    >>> chain = [("a", "b"), ("b", "c")]
    >>> sorted(equivalence_class(chain).edges)
    [('a', 'b'), ('b', 'a'), ('b', 'c'), ('c', 'b')]
    >>> sorted(equivalence_class(chain, knowledge=Knowledge(roots=["a"])).edges)
    [('a', 'b'), ('b', 'c')]

    References
    ----------
    Meek (1995), "Causal inference and causal explanation with background knowledge", UAI: rules R1 to R4.
    """
    graph = as_dag(dag)
    names = list(graph)
    arcs = to_matrix(graph, names)
    constraints = (knowledge or Knowledge()).build_constraints(names)
    for parent, child in np.argwhere((arcs & ~constraints.allowed) | (constraints.required & ~arcs)):
        verb = "forbids" if arcs[parent, child] else "requires"
        raise ValueError(f"`dag` violates `knowledge`, which {verb} {names[parent]!r} -> {names[child]!r}.")
    return to_networkx(compute_cpdag(arcs, constraints), names)


def extend_to_dag(cpdag: object) -> nx.DiGraph:
    """Return a consistent extension of `cpdag`: a DAG with the same directed edges and no new v-structure.

    Parameters
    ----------
    cpdag
        A networkx graph or a list of arcs, in which an undirected edge appears both ways; or a result.

    Returns
    -------
    networkx.DiGraph
        The DAG.

    Raises
    ------
    ValueError
        If there is no such DAG.

    Examples
    --------
    >>> sorted(extend_to_dag([("a", "b"), ("b", "c"), ("c", "b")]).edges)
    [('a', 'b'), ('b', 'c')]

    References
    ----------
    Dor and Tarsi (1992), "A simple algorithm to construct a consistent extension of a partially oriented graph",
    UCLA technical report R-185.
    """
    graph = as_graph(getattr(cpdag, "cpdag", cpdag))
    check_acyclic("The directed edges", [(a, b) for a, b in graph.edges if a == b or not graph.has_edge(b, a)])
    names = list(graph)
    pdag = to_matrix(graph, names)
    dag = to_networkx(extend_pdag(pdag, build_empty_constraints(len(names))), names)
    for a, b in dag.edges:
        if not graph.has_edge(b, a):
            continue
        for c in dag.pred[b]:
            if c != a and not dag.has_edge(a, c) and not dag.has_edge(c, a):
                raise ValueError(f"No DAG extends this graph without a new collider, such as {a!r} -> {b!r} <- {c!r}.")
    return dag


@jit(internal=True, inline="llvm")
def is_adjacent(pdag: np.ndarray, a: int, b: int) -> bool:
    return pdag[a, b] | pdag[b, a]


@jit(internal=True, inline="llvm")
def is_directed(pdag: np.ndarray, a: int, b: int) -> bool:
    return pdag[a, b] > pdag[b, a]


@jit(internal=True, inline="llvm")
def is_undirected(pdag: np.ndarray, a: int, b: int) -> bool:
    return pdag[a, b] & pdag[b, a]


@jit(internal=True)
def is_compelled(pdag: np.ndarray, neighbors_of_a: np.ndarray, a: int, b: int) -> bool:
    """Return whether one of Meek's (1995) four rules orients a - b as a -> b."""
    for c in neighbors_of_a:
        if is_directed(pdag, c, a) and not is_adjacent(pdag, c, b):
            return True  # R1: b -> a would create a v-structure with c
        if is_directed(pdag, c, b):
            if is_directed(pdag, a, c):
                return True  # R2: b -> a would create a cycle through c
            for d in neighbors_of_a:
                if d != c and is_undirected(pdag, a, d):
                    if is_undirected(pdag, a, c) and is_directed(pdag, d, b) and not is_adjacent(pdag, c, d):
                        return True  # R3: b -> a would force the new v-structure c -> a <- d
                    if is_directed(pdag, d, c) and not is_adjacent(pdag, d, b):
                        return True  # R4: b -> a would force a -> d, and thus a cycle through c
    return False


@jit(allocates=True)
def compute_cpdag(arcs: np.ndarray, constraints: Constraints) -> np.ndarray:
    """Return the CPDAG of the DAGs that are Markov equivalent to `arcs` and satisfy `constraints`."""
    n = len(arcs)
    offsets, neighbors = build_adjacency_lists(arcs)
    pdag = np.zeros((n, n), np.bool_)
    for b in range(n):
        adjacent_nodes = neighbors[offsets[b] : offsets[b + 1]]
        for a in adjacent_nodes:
            if arcs[a, b]:
                pdag[a, b] = True
                pdag[b, a] = constraints.allowed[b, a]
                for c in adjacent_nodes:
                    if c != a and arcs[c, b] and not is_adjacent(arcs, a, c):
                        pdag[b, a] = False
                        break
    changed = True
    while changed:
        changed = False
        for a in range(n):
            adjacent_nodes = neighbors[offsets[a] : offsets[a + 1]]
            for b in adjacent_nodes:
                if arcs[a, b] and pdag[b, a] and is_compelled(pdag, adjacent_nodes, a, b):
                    pdag[b, a] = False
                    changed = True
    return pdag


@jit(allocates=True)
def extend_pdag(pdag: np.ndarray, constraints: Constraints) -> np.ndarray:
    """Extend `pdag` to a DAG that satisfies `constraints`, by repeatedly removing a sink (Dor and Tarsi 1992).

    Errors of independence tests can produce a PDAG without a consistent extension. The sink with the lowest cost is
    then removed, which creates new v-structures. An arc is reversed, or deleted if its reverse is forbidden, only to
    avoid a cycle. Required arcs are always kept.
    """
    n = len(pdag)
    offsets, neighbors = build_adjacency_lists(pdag)
    remaining = np.zeros((n, n), np.bool_)
    for a in range(n):
        for b in neighbors[offsets[a] : offsets[a + 1]]:
            remaining[a, b] = constraints.allowed[a, b] and (pdag[a, b] or not constraints.allowed[b, a])
    arcs = np.zeros((n, n), np.bool_)
    is_removed = np.zeros(n, np.bool_)
    for _ in range(n):
        sink = 0
        min_cost = np.inf
        for v in range(n - 1, -1, -1):
            if not is_removed[v]:
                cost = _compute_sink_cost(remaining, constraints.required, neighbors[offsets[v] : offsets[v + 1]], v)
                if cost < min_cost:
                    sink = v
                    min_cost = cost
                if cost == 0:
                    break
        is_removed[sink] = True
        for a in neighbors[offsets[sink] : offsets[sink + 1]]:
            if not is_removed[a]:
                arcs[a, sink] = constraints.allowed[a, sink]
                remaining[a, sink] = remaining[sink, a] = False
    return arcs


@jit(internal=True)
def _compute_sink_cost(pdag: np.ndarray, required: np.ndarray, adjacent_nodes: np.ndarray, v: int) -> float:
    """Return the cost of orienting every edge of `v` into `v`.

    Each new v-structure costs 1, and reversing an arc costs more than all v-structures together.
    """
    cost = 0.0
    for a in adjacent_nodes:
        if is_directed(pdag, v, a):
            cost += np.inf if required[v, a] else len(pdag) ** 2
        elif pdag[v, a]:
            for c in adjacent_nodes:
                cost += c != a and pdag[c, v] and not is_adjacent(pdag, a, c)
    return cost
