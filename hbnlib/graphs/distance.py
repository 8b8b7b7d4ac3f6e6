"""The structural Hamming distance between a learned graph and a true graph."""

from dataclasses import dataclass
from typing import Literal

import networkx as nx

from hbnlib.graphs.equivalence import equivalence_class
from hbnlib.graphs.knowledge import Arc, Knowledge, check_acyclic
from hbnlib.graphs.matrices import as_graph
from hbnlib.utils.validation import check_choice, format_items


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The edges on which two graphs differ. Each is listed once, oriented as in `learned` if it occurs there."""

    missing_edges: list[Arc]
    extra_edges: list[Arc]
    reversed_edges: list[Arc]  # includes edges that are directed in only one graph
    learned: nx.DiGraph  # both graphs are stored after the conversion that `by` selects
    truth: nx.DiGraph

    @property
    def missing(self) -> int:
        """The number of edges that only the true graph has."""
        return len(self.missing_edges)

    @property
    def extra(self) -> int:
        """The number of edges that only the learned graph has."""
        return len(self.extra_edges)

    @property
    def reversed(self) -> int:
        """The number of edges that both graphs have, with different orientations."""
        return len(self.reversed_edges)

    @property
    def shd(self) -> int:
        """The structural Hamming distance (Tsamardinos, Brown and Aliferis 2006)."""
        return self.missing + self.extra + self.reversed

    def __repr__(self) -> str:
        return f"Comparison(missing={self.missing}, extra={self.extra}, reversed={self.reversed}, shd={self.shd})"


def compare(
    learned: object,
    truth: object,
    *,
    by: Literal["class", "arcs", "skeleton"] = "class",
    knowledge: Knowledge | None = None,
) -> Comparison:
    """Count the missing, extra and reversed edges of `learned`.

    Parameters
    ----------
    learned, truth
        Each a networkx graph, a list of arcs, a result or a network.
    by
        "class" compares equivalence classes, so an unidentifiable direction is not an error. A DAG, a result or a
        network is converted to its CPDAG; a graph with undirected edges is treated as a CPDAG. "arcs" compares the
        graphs as given. "skeleton" ignores directions. The last two accept cycles.
    knowledge
        Restricts both classes to the DAGs that satisfy it. Pass it to evaluate a `cpdag` that was learned with it:
        otherwise a direction that only the knowledge determines can count as reversed.

    Returns
    -------
    Comparison
        The counts, their sum `shd`, and the edges of each type.

    Examples
    --------
    >>> chain = [("a", "b"), ("b", "c")]
    >>> compare([("c", "b"), ("b", "a")], chain).shd
    0
    >>> compare([("a", "b"), ("c", "b")], chain)
    Comparison(missing=0, extra=0, reversed=2, shd=2)
    """
    check_choice("value of by", by, ("class", "arcs", "skeleton"))
    if knowledge is not None and by != "class":
        raise ValueError(f"`knowledge` requires by='class'; got by={by!r}.")
    learned_graph = as_graph(learned)
    true_graph = as_graph(truth)
    if learned_graph and true_graph and set(learned_graph).isdisjoint(true_graph):
        raise ValueError(
            f"The graphs have no common node: `learned` has {format_items(learned_graph, 3)}, "
            f"and `truth` has {format_items(true_graph, 3)}."
        )
    learned_graph.add_nodes_from(true_graph)
    true_graph.add_nodes_from(learned_graph)
    if by == "class":
        learned_graph = _convert_to_cpdag(learned_graph, "learned", knowledge)
        true_graph = _convert_to_cpdag(true_graph, "true", knowledge)
    elif by == "skeleton":
        learned_graph = as_graph(learned_graph.to_undirected())
        true_graph = as_graph(true_graph.to_undirected())

    missing_edges = [
        (a, b)
        for a, b in list_edges(true_graph)
        if not learned_graph.has_edge(a, b) and not learned_graph.has_edge(b, a)
    ]
    extra_edges = []
    reversed_edges = []
    for a, b in list_edges(learned_graph):
        true_directions = (true_graph.has_edge(a, b), true_graph.has_edge(b, a))
        if not any(true_directions):
            extra_edges.append((a, b))
        elif true_directions != (True, learned_graph.has_edge(b, a)):
            reversed_edges.append((a, b))
    return Comparison(missing_edges, extra_edges, reversed_edges, learned_graph, true_graph)


def list_edges(graph: nx.DiGraph) -> list[Arc]:
    """List each arc, and each undirected edge once, starting at the endpoint that comes first in `graph`."""
    index = {node: i for i, node in enumerate(graph)}
    return [(a, b) for a, b in graph.edges if index[a] <= index[b] or not graph.has_edge(b, a)]


def _convert_to_cpdag(graph: nx.DiGraph, graph_label: str, knowledge: Knowledge | None) -> nx.DiGraph:
    """Return the CPDAG of a DAG. A graph with an undirected edge is assumed to be a CPDAG already."""
    if any(graph.has_edge(b, a) for a, b in graph.edges if a != b):
        return graph
    check_acyclic(f"Only by='skeleton' and by='arcs' accept cycles, and the {graph_label} graph's arcs", graph.edges)
    return equivalence_class(graph, knowledge=knowledge)
