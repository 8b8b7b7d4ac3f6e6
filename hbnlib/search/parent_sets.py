"""Enumeration and scoring of each variable's allowed parent sets, for exact search and for MCMC.

A set is an int64 bitmask in which bit v represents variable v. A graph is one such bitmask per child.
"""

from collections.abc import Iterable
from math import comb
from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import (
    Scorer,
    compute_upper_bounds,
    get_joint_score_function,
    run_in_batches,
    score_additions,
)
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit

MAX_VARIABLES = 63


class ParentSets(NamedTuple):
    """The parent sets of one child, sorted by decreasing score."""

    sets: np.ndarray
    scores: np.ndarray


class _Level(NamedTuple):
    """A child's parent sets of one size."""

    bases: np.ndarray  # each set without its highest optional member
    added: np.ndarray  # the highest optional member
    sets: np.ndarray
    best_subset_scores: np.ndarray  # the best score of a proper subset


def to_bitmask(members: np.ndarray) -> int:
    """Return the bitmask of the indices at which `members` is True."""
    return sum(1 << variable for variable in np.flatnonzero(members).tolist())


def bitmasks_to_adjacency(graphs: np.ndarray) -> np.ndarray:
    """Convert parent bitmasks [..., child] to boolean adjacency matrices [..., parent, child]."""
    return (graphs[..., None, :] >> np.arange(graphs.shape[-1])[:, None]) & 1 == 1


def count_parent_sets(constraints: Constraints, max_parents: int | None) -> list[int]:
    """Return the number of parent sets that `constraints` and `max_parents` allow for each child."""
    n_required = constraints.required.sum(axis=0).tolist()
    n_optional = (constraints.allowed & ~constraints.required).sum(axis=0).tolist()
    parent_limit = len(n_required) if max_parents is None else max_parents
    return [
        sum(comb(optional_count, k) for k in range(parent_limit - required_count + 1))
        for optional_count, required_count in zip(n_optional, n_required, strict=True)
    ]


def score_parent_sets(
    scorer: Scorer, constraints: Constraints, control: Control, *, max_parents: int | None, slack: float
) -> tuple[list[ParentSets], bool]:
    """Return the scored parent sets of each child, and whether scoring finished before the time limit.

    Sets are scored by increasing size, so a timeout omits the larger ones. A set that scores at least `slack` below
    one of its subsets is pruned, because the subset is valid in every DAG in which the set is.
    """
    n = scorer.n_variables
    parent_limit = n if max_parents is None else max_parents
    required = [np.array([to_bitmask(column)]) for column in constraints.required.T]
    levels = {v: _Level(sets, np.array([NO_CANDIDATE]), sets, np.array([-np.inf])) for v, sets in enumerate(required)}
    kept: list[list[ParentSets]] = [[] for _ in range(n)]
    level_control = Control(progress=False)  # no time limit for the required sets, so that a graph always exists
    while levels:
        scores, finished = _score_levels(scorer, levels, level_control)
        level_control = control
        next_levels = {}
        for (child, level), level_scores in zip(levels.items(), scores, strict=True):
            is_kept = level_scores > level.best_subset_scores - slack
            kept[child].append(ParentSets(level.sets[is_kept], level_scores[is_kept]))
            if finished and np.bitwise_count(level.sets[0]) < parent_limit:
                next_level = _build_next_level(
                    level, level_scores, constraints.allowed[:, child] & ~constraints.required[:, child]
                )
                upper_bounds = compute_upper_bounds(scorer, child, next_level.sets, constraints.allowed[:, child])
                is_promising = upper_bounds > next_level.best_subset_scores - slack
                if is_promising.any():
                    next_levels[child] = _Level(*(array[is_promising] for array in next_level))
        levels = next_levels
    return [_merge_by_score(parts) for parts in kept], finished


def _merge_by_score(parts: Iterable[ParentSets]) -> ParentSets:
    """Concatenate `parts`, and sort the sets by decreasing score."""
    sets, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-scores, kind="stable")
    return ParentSets(sets[order], scores[order])


def _build_next_level(level: _Level, scores: np.ndarray, optional: np.ndarray) -> _Level:
    """Return the sets with one more member whose immediate subsets are all in `level`.

    Sets with the same base are contiguous in the result.
    """
    members = np.flatnonzero(optional)
    base_indices, member_indices = np.nonzero(level.added[:, None] < members)
    bases = level.sets[base_indices]
    added = members[member_indices]
    sets = bases | 1 << added
    best_subset_scores = np.full(len(bases), -np.inf)
    order = level.sets.argsort()
    sorted_sets = level.sets[order]
    best_scores = np.maximum(scores, level.best_subset_scores)[order]
    remaining_bits = sets & to_bitmask(optional)
    while remaining_bits.any():
        lowest_bit = remaining_bits & -remaining_bits
        indices = np.minimum(sorted_sets.searchsorted(sets ^ lowest_bit), len(sorted_sets) - 1)
        best_subset_scores = np.maximum(
            best_subset_scores, np.where(sorted_sets[indices] == sets ^ lowest_bit, best_scores[indices], np.inf)
        )
        remaining_bits ^= lowest_bit
    return _Level(*(array[best_subset_scores < np.inf] for array in (bases, added, sets, best_subset_scores)))


def _score_levels(scorer: Scorer, levels: dict[int, _Level], control: Control) -> tuple[list[np.ndarray], bool]:
    """Return the scores of each level, with -inf for the sets left at a timeout, and whether all were scored."""
    sizes = [len(level.sets) for level in levels.values()]
    children = np.repeat(list(levels), sizes)
    bases, added, sets, _ = map(np.concatenate, zip(*levels.values(), strict=True))
    families = sets | 1 << children
    score_sets = get_joint_score_function(scorer, families)
    distinct, inverse = np.unique([families, sets], return_inverse=True) if score_sets else (sets, sets)
    scores = np.full(len(distinct), np.nan)

    def score_batch(thread_scorer: Scorer, indices: np.ndarray) -> None:
        if score_sets:
            scores[indices] = score_sets(distinct[indices])
        else:
            scores[indices] = _score_families(thread_scorer, children[indices], bases[indices], added[indices])

    unit = f"sets of {np.bitwise_count(sets).max()} parents"
    finished = run_in_batches(scorer, score_batch, control, len(scores), unit)
    if score_sets:
        scores = np.subtract(*scores[inverse.reshape(2, -1)])
    return np.split(np.where(np.isnan(scores), -np.inf, scores), np.cumsum(sizes)[:-1]), finished


@jit(allocates=True)
def _score_families(scorer: Scorer, children: np.ndarray, bases: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Score each child given its base set plus its added parent, with one call per run of equal child and base."""
    out = np.empty(len(children))
    parents = np.empty(scorer.n_variables, np.int64)
    start = 0
    for stop in range(1, len(out) + 1):
        if stop == len(out) or bases[stop] != bases[start] or children[stop] != children[start]:
            n_parents = 0
            for variable in range(scorer.n_variables):
                if bases[start] >> variable & 1:
                    parents[n_parents] = variable
                    n_parents += 1
            score_additions(scorer, children[start], parents[:n_parents], added[start:stop], out[start:stop])
            start = stop
    return out
