"""Iterated local search from a good initial graph, for scores that are expensive to compute.

A move reverses an arc and reselects the parents of its endpoints. Inexpensive gain estimates determine which
additions are scored, so that few families are fitted. At a local optimum, a perturbation forces a few
reversals, and is undone if the subsequent local search ends with a lower score.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import chain, islice

import numpy as np

from hbnlib.cpds.scoring.family_scorer import ApproximateFamilyScorer, Family
from hbnlib.graphs.knowledge import Constraints
from hbnlib.utils.constants import MAX_PERTURBATION_SIZE, REFINEMENT_CANDIDATE_COUNT, REFINEMENT_TOLERANCE
from hbnlib.utils.control import Control

_MIN_PARALLEL_ROWS = 3000  # a smaller fit runs mostly in Python and holds the GIL, so threads do not help


class Refinement:
    """The current graph, and an undo log of its changes. `arc_penalty` is subtracted from the score for each arc.

    A budget limits the total size of the distinct families that are scored. Unlike a time limit, it is reproducible.
    A *checkpoint* is a length of the undo log.
    """

    def __init__(
        self,
        scorers: Sequence[ApproximateFamilyScorer],
        arc_penalty: float,
        arcs: np.ndarray,
        constraints: Constraints,
        control: Control,
        *,
        seed: int = 0,
        max_parents: int | None = None,
    ) -> None:
        self.scorers = scorers  # one for each child
        self.arc_penalty = arc_penalty
        self.control = control
        self.rng = np.random.default_rng(seed)
        self.optional = constraints.allowed & ~constraints.required
        self.required = constraints.required
        self.max_parents = len(arcs) if max_parents is None else max_parents
        self.parents: list[Family] = [tuple(np.flatnonzero(column).tolist()) for column in arcs.T]
        self.children = [set(np.flatnonzero(row).tolist()) for row in arcs]
        self.undo_log: list[tuple[int, Family]] = []
        self.ranked_additions: dict[tuple[int, Family], list[int]] = {}
        self.scored_families: set[tuple[int, Family]] = set()
        self.total_cost = 0
        self.cost_limit = np.inf

    @property
    def arcs(self) -> np.ndarray:
        """The adjacency matrix of the current graph."""
        arcs = np.zeros(self.optional.shape, bool)
        for child, parents in enumerate(self.parents):
            arcs[list(parents), child] = True
        return arcs

    def run_to_local_optimum(self, budget: float) -> None:
        """Reselect the parents of each variable, then run local search until it converges or exhausts `budget`."""
        self.cost_limit = self.total_cost + budget
        children = np.flatnonzero(self.optional.any(axis=0)).tolist()
        with self.control.bar("columns") as report:
            self._prefetch_scores(Refinement._choose_parents, children)
            for child in children:
                self._choose_parents(child)
                self._try_dispersion_parent(child)
                report(1)
            self._prefetch_scores(Refinement._improve_variable, range(len(self.parents)))
            self._run_local_search(range(len(self.parents)))

    def run_perturbations(self, budget: float) -> None:
        """Perturb the graph around each variable, until a pass finds no improvement or `budget` is exhausted."""
        self.cost_limit = self.total_cost + budget
        is_improved = True
        while is_improved:
            pass_checkpoint = len(self.undo_log)
            for center in self.rng.permutation(len(self.parents)).tolist():
                if self._is_exhausted:
                    return
                checkpoint = len(self.undo_log)
                self._reverse_random_arcs(center)
                self._run_local_search(self._get_changes_since(checkpoint))
                if self._compute_gain_since(checkpoint) < -REFINEMENT_TOLERANCE:
                    self._undo(checkpoint)
            is_improved = self._compute_gain_since(pass_checkpoint) > REFINEMENT_TOLERANCE

    def _reverse_random_arcs(self, center: int) -> None:
        """Reverse the arcs of a random tree that grows from `center`, regardless of the score."""
        group = [center]
        for _ in range(self.rng.integers(1, MAX_PERTURBATION_SIZE + 1)):
            incident_arcs = self._list_incident_arcs(group[self.rng.integers(len(group))])
            incident_arcs = [arc for arc in incident_arcs if not set(arc) <= set(group)]
            if incident_arcs:
                a, b = incident_arcs[self.rng.integers(len(incident_arcs))]
                self._reverse_arc(a, b, cut_last_arc=self.rng.random() < 0.5, keep_arc=True)
                group += [a, b]

    @property
    def _is_exhausted(self) -> bool:
        return self.total_cost > self.cost_limit or self.control.expired

    def _prefetch_scores(self, move: Callable[[Refinement, int], object], variables: Iterable[int]) -> None:
        """Fill the scorer's cache in parallel, by applying `move` to a copy of the graph for each of `variables`."""

        def apply_to_copy(v: int) -> None:
            clone = copy(self)
            clone.parents = self.parents.copy()
            clone.children = [children.copy() for children in self.children]
            clone.undo_log = []
            clone.scored_families = set()
            move(clone, v)

        if self.control.n_jobs > 1 and self.scorers[0].table.n_rows > _MIN_PARALLEL_ROWS and not self._is_exhausted:
            self.control.map(apply_to_copy, variables)

    def _run_local_search(self, variables: Iterable[int]) -> None:
        """Improve `variables` in random order, and requeue the endpoints of every changed arc."""
        pending = set(variables)
        while pending and not self._is_exhausted:
            v = sorted(pending)[self.rng.integers(len(pending))]
            checkpoint = len(self.undo_log)
            pending.remove(v)
            self._improve_variable(v)
            for child, old_parents in self._get_changes_since(checkpoint).items():
                pending |= {child, *set(old_parents).symmetric_difference(self.parents[child])}

    def _improve_variable(self, v: int) -> None:
        """Reselect the parents of `v`, and apply each reversal of an arc at `v` that improves the score."""
        self._choose_parents(v)
        for a, b in self._list_incident_arcs(v):
            if a in self.parents[b] and not self._is_exhausted:
                self._try_reversal(a, b)

    def _try_reversal(self, a: int, b: int) -> None:
        """Reverse a -> b if that improves the score."""
        checkpoint = len(self.undo_log)
        has_other_paths = len(self._find_descendants(a).intersection(self.parents[b])) > 1
        for cut_last_arc in [True, False] if has_other_paths else [True]:
            self._reverse_arc(a, b, cut_last_arc)
            if self._compute_gain_since(checkpoint) > REFINEMENT_TOLERANCE:
                return
            self._undo(checkpoint)

    def _reverse_arc(self, a: int, b: int, cut_last_arc: bool, keep_arc: bool = False) -> None:
        """Reverse a -> b if the constraints allow it, and reselect the parents of the affected variables.

        Every other path from a to b is cut, at its last arc if `cut_last_arc` and otherwise at its first. With
        `keep_arc`, the reselection cannot delete b -> a.
        """
        if cut_last_arc:
            cut_arcs = [(parent, b) for parent in self._find_descendants(a).intersection(self.parents[b])]
        else:
            cut_arcs = [(a, child) for child in self.children[a] if b in self._find_descendants(child)]
        if not self.optional[b, a] or any(self.required[arc] for arc in cut_arcs):
            return
        for parent, child in cut_arcs:
            self._set_parents(child, set(self.parents[child]) - {parent})
        cut_children = sorted({child for _, child in cut_arcs})
        self._set_parents(a, {*self.parents[a], *(v for v in cut_children if self.optional[v, a])})
        for child in cut_children:
            self._choose_parents(child)
        self._choose_parents(a, fixed_parent=b if keep_arc else None)

    def _choose_parents(self, child: int, fixed_parent: int | None = None) -> None:
        """Apply the first addition or deletion of a parent, except `fixed_parent`, that improves the score. Repeat."""
        excluded = self._find_descendants(child) | {fixed_parent}
        parents = self.parents[child]
        while not self.control.expired:
            ranked = (v for v in self._rank_additions(child, parents) if v not in excluded)
            additions = islice(ranked, REFINEMENT_CANDIDATE_COUNT)
            deletions = (v for v in parents if v != fixed_parent and self.optional[v, child])
            candidate_sets = (tuple(sorted(set(parents) ^ {v})) for v in chain(additions, deletions))
            min_score = self._score_family(child, parents) + REFINEMENT_TOLERANCE
            improved_parents = next(
                (candidate for candidate in candidate_sets if self._score_family(child, candidate) > min_score), None
            )
            if improved_parents is None:
                break
            parents = improved_parents
        self._set_parents(child, parents)

    def _try_dispersion_parent(self, child: int) -> None:
        """Add the variable that best predicts the dispersion of `child` as a parent, if that improves the score."""
        if self.control.expired:
            return
        parents = self.parents[child]
        gains = (self.scorers[child].estimate_dispersion_gains(child, parents) - self.arc_penalty).round(2)
        gains[~self.optional[:, child]] = 0
        gains[[*self._find_descendants(child), *parents]] = 0
        candidate = tuple(sorted({*parents, int(gains.argmax())}))
        if gains.max() > 0 and self._score_family(child, candidate) > self._score_family(child, parents):
            self._set_parents(child, candidate)

    def _rank_additions(self, child: int, parents: Family) -> list[int]:
        """Return the allowed new parents of `child`, by decreasing estimated gain."""
        if (child, parents) not in self.ranked_additions:
            gains = (
                self.scorers[child].estimate_gains(child, parents).round(2)
            )  # so that rounding error does not break ties
            ranking = np.argsort(-gains, kind="stable")
            allowed = ranking[self.optional[ranking, child]].tolist()
            self.ranked_additions[child, parents] = [v for v in allowed if v not in parents]
        return self.ranked_additions[child, parents]

    def _score_family(self, child: int, parents: Family) -> float:
        """Return the penalized score of a family. The first request for it adds to `total_cost`."""
        if len(parents) > self.max_parents:
            return -np.inf
        if (child, parents) not in self.scored_families:
            self.scored_families.add((child, parents))
            self.total_cost += len(parents) + 1
        return self.scorers[child].compute_gain(child, parents) - self.arc_penalty * len(parents)

    def _compute_gain_since(self, checkpoint: int) -> float:
        """Return the change in score since `checkpoint`."""
        return sum(
            self._score_family(v, self.parents[v]) - self._score_family(v, old_parents)
            for v, old_parents in self._get_changes_since(checkpoint).items()
        )

    def _get_changes_since(self, checkpoint: int) -> dict[int, Family]:
        """Return the parents at `checkpoint` of each variable whose parents have changed since."""
        earliest_parents = dict(reversed(self.undo_log[checkpoint:]))
        return {v: old_parents for v, old_parents in earliest_parents.items() if old_parents != self.parents[v]}

    def _list_incident_arcs(self, v: int) -> list[tuple[int, int]]:
        return [(parent, v) for parent in self.parents[v]] + [(v, child) for child in sorted(self.children[v])]

    def _find_descendants(self, v: int) -> set[int]:
        """Return `v` and its descendants."""
        descendants = {v}
        pending = [v]
        while pending:
            unvisited = self.children[pending.pop()] - descendants
            descendants |= unvisited
            pending += unvisited
        return descendants

    def _set_parents(self, child: int, parents: Iterable[int]) -> None:
        """Set the parents of `child`, and record the change in the undo log."""
        self.undo_log.append((child, self.parents[child]))
        self._replace_parents(child, tuple(sorted(parents)))

    def _undo(self, checkpoint: int) -> None:
        while len(self.undo_log) > checkpoint:
            self._replace_parents(*self.undo_log.pop())

    def _replace_parents(self, child: int, parents: Family) -> None:
        """Set the parents of `child` without recording the change."""
        for parent in self.parents[child]:
            self.children[parent].remove(child)
        for parent in parents:
            self.children[parent].add(child)
        self.parents[child] = parents
