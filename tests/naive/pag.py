"""PAGs by enumeration of the MAGs that imply the same independencies. An edge is {(a, b): (mark at a, mark at b)}."""

from itertools import chain, combinations, product

import networkx as nx

MAG_EDGES = ("tail", "arrow"), ("arrow", "tail"), ("arrow", "arrow")


def list_subsets(items):
    return chain.from_iterable(combinations(items, size) for size in range(len(items) + 1))


def find_mag(dag, observed):
    """Return the MAG of `observed`: two nodes are adjacent unless their observed ancestors separate them."""
    ancestors = {v: nx.ancestors(dag, v) for v in observed}
    return {
        (a, b): ("tail" if a in ancestors[b] else "arrow", "tail" if b in ancestors[a] else "arrow")
        for a, b in combinations(observed, 2)
        if not nx.is_d_separator(dag, a, b, (ancestors[a] | ancestors[b]).intersection(observed) - {a, b})
    }


def build_canonical_dag(mag, observed):
    """Return the graph with a latent parent in place of each bidirected edge."""
    dag = nx.empty_graph(observed, nx.DiGraph)
    for (a, b), marks in mag.items():
        arcs = {MAG_EDGES[0]: [(a, b)], MAG_EDGES[1]: [(b, a)], MAG_EDGES[2]: [((a, b), a), ((a, b), b)]}
        dag.add_edges_from(arcs[marks])
    return dag


def is_mag(mag, observed):
    dag = build_canonical_dag(mag, observed)
    return nx.is_directed_acyclic_graph(dag) and find_mag(dag, observed) == mag


def find_unshielded_colliders(mag):
    arrows = [(a, b) for (a, b), marks in mag.items() if marks[1] == "arrow"]
    arrows += [(b, a) for (a, b), marks in mag.items() if marks[0] == "arrow"]
    return {(a, b, c) for (a, b), (c, d) in product(arrows, arrows) if b == d and a < c and (a, c) not in mag}


def find_pag(dag, observed):
    """Return the marks that all the MAGs share which imply the same independencies among the sorted `observed`."""
    mag = find_mag(dag, observed)
    statements = [
        (a, b, set(given))
        for a, b in combinations(observed, 2)
        if (a, b) not in mag
        for given in list_subsets([v for v in observed if v not in (a, b)])
    ]
    expected = [nx.is_d_separator(dag, *statement) for statement in statements]
    colliders = find_unshielded_colliders(mag)
    members = []
    for marks in product(MAG_EDGES, repeat=len(mag)):
        candidate = dict(zip(mag, marks, strict=True))
        if find_unshielded_colliders(candidate) == colliders and is_mag(candidate, observed):
            canonical = build_canonical_dag(candidate, observed)
            if all(nx.is_d_separator(canonical, *s) == value for s, value in zip(statements, expected, strict=True)):
                members.append(marks)
    return {
        pair: tuple(ends[0] if len(set(ends)) == 1 else "circle" for ends in zip(*edges, strict=True))
        for pair, edges in zip(mag, zip(*members, strict=True), strict=True)
    }
