"""Enumeration of the orientations of undirected edges on which a total effect depends.

This is the IDA method, with the equivalence class partitioned only where the effect differs.

References
----------
Maathuis, Kalisch and Bühlmann (2009), "Estimating high-dimensional intervention effects from observational data",
Annals of Statistics 37.
Guo and Perković (2021), "Minimal enumeration of all possible total effects in a Markov equivalence class", AISTATS.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import networkx as nx
import numpy as np

from hbnlib.graphs.equivalence import compute_cpdag, extend_to_dag
from hbnlib.graphs.knowledge import Arc, Constraints
from hbnlib.graphs.matrices import as_dag, as_graph, to_matrix, to_networkx
from hbnlib.utils.validation import format_items

MAX_SPLITS = 128  # each split requires an estimate, and a longer list of alternatives is of no practical use


class TooManyAlternativesError(ValueError):
    """Too many edges at the treatment are undirected to enumerate the possible effects."""


@dataclass(frozen=True)
class Orientation:
    """A subset of an equivalence class in which all DAGs imply the same effect."""

    assumed_arcs: tuple[Arc, ...]
    pattern: nx.DiGraph  # with the assumed arcs, closed under Meek's rules
    dag: nx.DiGraph  # a consistent extension of `pattern`


def as_cpdag(source: Any) -> nx.DiGraph:
    """Return the CPDAG of a result, or any other graph as a DiGraph."""
    return as_graph(getattr(source, "cpdag", source))


def find_consistent_dag(pattern: nx.DiGraph) -> nx.DiGraph:
    return extend_to_dag(pattern) if _has_undirected_edge(pattern) else as_dag(pattern)


def enumerate_orientations(pattern: nx.DiGraph, treatment: Hashable, outcome: Hashable) -> list[Orientation]:
    """Partition the DAGs of `pattern` by the effect of `treatment` on `outcome`.

    >>> chain = nx.DiGraph(nx.Graph([("t", "m"), ("m", "y")]))
    >>> [orientation.assumed_arcs for orientation in enumerate_orientations(chain, "t", "y")]
    [(('t', 'm'),), (('m', 't'),)]
    """
    return _split_orientation(_apply_meek_rules(pattern, ()), treatment, outcome, count())


def find_causal_path_parents(dag: nx.DiGraph, treatment: Hashable, outcome: Hashable) -> frozenset[Hashable]:
    """Return the parents of the nodes on causal paths that are not on those paths, and the treatment.

    Markov equivalent DAGs with the same set imply the same effect.
    """
    on_paths = nx.descendants(dag, treatment) & (nx.ancestors(dag, outcome) | {outcome})
    return frozenset({parent for node in on_paths for parent in dag.pred[node]} - on_paths)


def describe_ambiguous_edges(orientations: Sequence[Orientation]) -> str:
    edges = {
        frozenset(arc): arc for orientation in reversed(orientations) for arc in reversed(orientation.assumed_arcs)
    }
    names = ", ".join(f"{a!r} - {b!r}" for a, b in reversed(edges.values()))
    return (
        f"The answer depends on the direction of {names}, which the graph leaves undirected. If you know which is "
        "first, pass that as knowledge: as tiers, or as required arcs."
    )


def _split_orientation(
    current: Orientation, treatment: Hashable, outcome: Hashable, split_counter: Iterator[int]
) -> list[Orientation]:
    """Recursively orient the undirected edges at `treatment` that start a possibly causal path to `outcome`."""
    pattern = current.pattern
    distances = nx.shortest_path_length(nx.restricted_view(pattern, [treatment], []), target=outcome)
    neighbors = [node for node in pattern.succ[treatment] if node in distances and pattern.has_edge(node, treatment)]
    if not neighbors:
        return [current]
    if next(split_counter) == MAX_SPLITS:
        raise TooManyAlternativesError(
            f"The graph has so many undirected edges at {treatment!r} that there are over {MAX_SPLITS} possible "
            f"effects. Learn with tiers that order it relative to its neighbors, such as {format_items(neighbors)}."
        )
    nearest = min(neighbors, key=distances.__getitem__)
    orientations = []
    for arc in (treatment, nearest), (nearest, treatment):
        directed = pattern.copy()
        directed.remove_edge(*arc[::-1])
        orientations += _split_orientation(
            _apply_meek_rules(directed, (*current.assumed_arcs, arc)), treatment, outcome, split_counter
        )
    parent_sets = {find_causal_path_parents(orientation.dag, treatment, outcome) for orientation in orientations}
    return orientations if len(parent_sets) > 1 else [current]


def _apply_meek_rules(pattern: nx.DiGraph, assumed_arcs: tuple[Arc, ...]) -> Orientation:
    """Return the orientation with `pattern` closed under Meek's rules."""
    dag = find_consistent_dag(pattern)
    names = list(pattern)
    if _has_undirected_edge(pattern):
        allowed = to_matrix(pattern, names)
        pattern = to_networkx(compute_cpdag(to_matrix(dag, names), Constraints(allowed, np.zeros_like(allowed))), names)
    return Orientation(assumed_arcs, pattern, dag)


def _has_undirected_edge(pattern: nx.DiGraph) -> bool:
    return any(pattern.has_edge(b, a) for a, b in pattern.edges)
