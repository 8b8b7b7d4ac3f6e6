"""The search for a PAG from a DAG, by independence tests that target single edges.

A DAG can describe confounded data only with additional arcs, each of which is in a triangle. They are removed as in
FCIT. Confounding also induces weak dependences, which the DAG's penalty omits, and whose absence would orient edges
wrongly. They are added.

References
----------
Ramsey, Andrews and Spirtes (2025), arXiv:2510.04263.
"""

from collections.abc import Collection, Iterator
from itertools import chain, combinations, islice
from operator import itemgetter
from typing import Protocol

import numpy as np

from hbnlib.causal.ancestral_graphs import (
    ARROW,
    CIRCLE,
    TAIL,
    Marks,
    compute_pag,
    convert_dag_to_mag,
    convert_mag_to_pag,
    create_ancestor_lookup,
    is_m_separated,
    is_mag,
    list_parents,
    select_mag,
)
from hbnlib.graphs.knowledge import Constraints
from hbnlib.utils.control import Control

MAX_SEPARATOR_COUNT = 256  # tested for each edge: every subset of up to eight candidates
MIN_STRONG_GAIN = 100.0  # in nats
# The z-scores that add an edge, by the support among the pair's common neighbors: no two of them are adjacent, two
# are, or one is adjacent to two others. Confounding creates cliques, so an edge that completes one is likelier.
ADDITION_THRESHOLDS = 3.5, 2.5, 2.0

type Pair = frozenset[int]


class Tests(Protocol):
    """Conditional independence tests: of data, or of a known graph."""

    def compute_p_value(self, a: int, b: int, given: frozenset[int]) -> float:
        """Return the p-value of independence, or 0 if that is rejected."""

    def confirm_independence(self, a: int, b: int, given: frozenset[int]) -> bool:
        """Apply a slower test to an independence that `compute_p_value` does not reject."""

    def compute_gain(self, a: int, b: int, given: frozenset[int]) -> float:
        """Return the penalized log-likelihood gain of `a` as a further parent of `b`."""

    def compute_residual_z_score(self, a: int, b: int, given: frozenset[int], mediators: frozenset[int]) -> float:
        """Return the evidence that `given`, which includes `mediators`, does not explain all of a dependence."""


def search_pag(
    arcs: np.ndarray, tests: Tests, constraints: Constraints, addable: np.ndarray, control: Control
) -> Marks:
    """Return the PAG of a MAG within `constraints`, starting from the DAG `arcs`. No test starts after a timeout.

    `addable` is the mask [parent, child] of the allowed arcs that may be added.
    """
    mag = _remove_edges(convert_dag_to_mag(arcs), tests, constraints, control)
    while pairs := _find_dependent_pairs(mag, tests, addable, control):
        changed: set[int] = set()  # the tests of these variables are outdated until the next round
        for a, b in pairs:
            if changed.isdisjoint((a, b)):
                extensions = [_add_arc(mag, *arc) for arc in ((a, b), (b, a)) if addable[arc]]
                if valid := list(filter(is_mag, extensions)):
                    # A weak edge is no evidence of a direction, so it gets the one that orients the fewest marks.
                    mag = max(valid, key=lambda extension: _count_circles(convert_mag_to_pag(extension, constraints)))
                    changed |= {a, b}
        if not changed:
            break
    return convert_mag_to_pag(mag, constraints)


def _add_arc(mag: Marks, parent: int, child: int) -> Marks:
    extension = list(mag)
    extension[parent] = mag[parent] | {child: ARROW}
    extension[child] = mag[child] | {parent: TAIL}
    return extension


def _count_circles(pag: Marks) -> int:
    return sum(mark == CIRCLE for row in pag for mark in row.values())


def _remove_edges(dag: Marks, tests: Tests, constraints: Constraints, control: Control) -> Marks:
    """Return a MAG without the arcs of `dag` that have a separating set, as far as a MAG can imply those sets."""
    get_ancestors = create_ancestor_lookup(dag)
    parents = list_parents(dag)
    ranked = sorted(_find_separators(dag, tests, constraints, control), key=itemgetter(0), reverse=True)

    def build_mag(separators: dict[Pair, frozenset[int]]) -> Marks | None:
        def get_separator(a: int, b: int) -> Collection[int]:
            return separators.get(frozenset((a, b)), get_ancestors(a, b))

        skeleton = [[b for b in row if frozenset((a, b)) not in separators] for a, row in enumerate(dag)]
        mag = select_mag(compute_pag(skeleton, get_separator, constraints))
        for pair, given in separators.items():
            a, b = sorted(pair, key=lambda v: len(get_ancestors(v)))
            # The MAG must also explain why the DAG needed the arc a -> b; otherwise the test merely lacked power.
            if not is_m_separated(mag, a, b, given) or is_m_separated(mag, a, b, parents[b] - {a}):
                return None
        confirmations = (tests.confirm_independence(min(pair), max(pair), given) for pair, given in separators.items())
        return mag if is_mag(mag) and _satisfies(mag, constraints) and all(confirmations) else None

    # Without test errors, all removals together give a MAG, although a subset of them may not.
    if ranked and (mag := build_mag({pair: given for _, pair, given in reversed(ranked)})):
        return mag
    mag = dag
    accepted: dict[Pair, frozenset[int]] = {}
    for _, pair, given in ranked:
        if pair not in accepted and not control.expired and (candidate := build_mag(accepted | {pair: given})):
            mag = candidate
            accepted[pair] = given
    return mag


def _find_separators(
    dag: Marks, tests: Tests, constraints: Constraints, control: Control
) -> Iterator[tuple[float, Pair, frozenset[int]]]:
    """Yield the p-value, the endpoints and each set of their parents and common children that separates an arc."""
    parents = list_parents(dag)
    for b, row in enumerate(parents):
        for a in sorted(row):
            common_neighbors = dag[a].keys() & dag[b].keys()
            if constraints.required[a, b] or not common_neighbors:
                continue
            candidates = frozenset(row | parents[a] | common_neighbors) - {a}
            ordered = sorted(candidates, key=lambda v: (v not in common_neighbors, v))
            omissions = chain.from_iterable(combinations(ordered, size) for size in range(len(ordered) + 1))
            for given in map(candidates.difference, islice(omissions, MAX_SEPARATOR_COUNT)):
                if control.expired:
                    return
                # Omitting a parent of one endpoint adds noise, which can hide a weak dependence but not a strong one.
                # Marginal independence is accepted regardless, since it is the simplest explanation.
                restored = given and given | (candidates - common_neighbors)
                if (p_value := tests.compute_p_value(a, b, given)) and (
                    restored == given or tests.compute_gain(a, b, restored) > MIN_STRONG_GAIN
                ):
                    yield p_value, frozenset((a, b)), given


def _satisfies(mag: Marks, constraints: Constraints) -> bool:
    """Whether the directed edges of `mag` are allowed, and include the required arcs."""
    arcs = [(a, b) for b, row in enumerate(list_parents(mag)) for a in row]
    has_required = sum(constraints.required[arc] for arc in arcs) == np.count_nonzero(constraints.required)
    return has_required and all(constraints.allowed[arc] for arc in arcs)


def _find_dependent_pairs(mag: Marks, tests: Tests, addable: np.ndarray, control: Control) -> list[tuple[int, int]]:
    """Return the pairs (a, b) that the parents of b should separate but do not, by decreasing z-score."""
    get_ancestors = create_ancestor_lookup(mag)
    z_scores = {}
    for b, given in enumerate(map(frozenset, list_parents(mag))):
        for a in sorted(set().union(*(mag[parent] for parent in given)).difference(mag[b], [b])):
            if control.expired:
                return []
            if addable[a, b] and b not in get_ancestors(a) and is_m_separated(mag, a, b, given):
                z_score = tests.compute_residual_z_score(a, b, given, given.intersection(mag[a]))
                common_neighbors = mag[a].keys() & mag[b].keys()
                support = max(len(common_neighbors & mag[v].keys()) for v in common_neighbors)
                if z_score > ADDITION_THRESHOLDS[min(support, 2)]:
                    z_scores[a, b] = z_score
    return sorted(z_scores, key=z_scores.__getitem__, reverse=True)
