"""Search for parents that act in a single context, like the inputs of an AND gate (context-specific independence).

An additional parent multiplies the rows of a CPT and is penalized for all of them, even if it changes only one. Here
it is penalized for one. A *context* is a configuration of the child's parents together with fixed states of some
additional variables. It is refined greedily, one variable at a time. Its variables become parents if the child's
distribution in the context differs significantly from that in the rest of the configuration.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.counter import MAX_PLANE_STATES, Counter, create_counter, recode_variable
from hbnlib.statistics.counting import compute_n_log_n, count_block, get_child_state, stratify_rows
from hbnlib.statistics.scorer import Scorer, family_score
from hbnlib.utils.constants import CONTEXT_MAX_LOSS_RATIO, MAX_SEARCH_ROWS
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit


def extend_with_context_parents(
    table: EncodedTable,
    scorer: Scorer,
    arcs: np.ndarray,
    allowed: np.ndarray,
    arc_penalty: float,
    control: Control,
    max_parents: int | None,
) -> np.ndarray:
    """Return `arcs` with the variables of each child's best context added as parents.

    `arc_penalty` is charged per added arc, and `scorer` scores full CPTs.
    """
    searches = table.map_unintervened_tables(lambda child_table: _ContextSearch(child_table, arc_penalty))
    descendants = np.isfinite(shortest_path(csr_array(arcs)))  # [variable, descendant], the variable itself included
    proposals = []
    eligible = allowed & ~arcs & ~descendants.T
    for child in range(len(arcs)):
        parents = arcs[:, child].nonzero()[0]
        candidates = eligible[:, child].nonzero()[0]
        max_variables = len(candidates) if max_parents is None else min(len(candidates), max_parents - len(parents))
        if max_variables > 0 and not control.expired:
            visited = searches[child].generate_contexts(child, parents, candidates, max_variables)
            for gain, variables in sorted((context for context in visited if context[0] > 0), reverse=True):
                loss = family_score(scorer, child, parents) - family_score(scorer, child, [*parents, *variables])
                if loss < CONTEXT_MAX_LOSS_RATIO * gain:
                    proposals.append((gain, variables, child))
                    break
    extended_arcs = arcs.copy()
    for _, variables, child in sorted(proposals, reverse=True):
        if not descendants[child, variables].any():  # an accepted proposal may have made one of them a descendant
            extended_arcs[variables, child] = True
            descendants[descendants[:, variables].any(axis=1)] |= descendants[child]
    return extended_arcs


class _ContextSearch:
    """The greedy search for contexts in one table."""

    def __init__(self, table: EncodedTable, arc_penalty: float) -> None:
        self.table = table
        self.arc_penalty = arc_penalty
        self.max_cells = min(table.size, MAX_SEARCH_ROWS)  # of an extended CPT: at most one per observation
        self.n_states: list[int] = table.n_states.tolist()
        codes = np.vstack([table.codes, np.zeros_like(table.codes[0])])  # an extra variable for each row's group
        self.counter = create_counter(codes, np.array([*self.n_states, MAX_PLANE_STATES]), table.weights)
        self.group_variable = np.array([table.n_variables])

    def generate_contexts(
        self, child: int, parents: np.ndarray, candidates: np.ndarray, max_variables: int
    ) -> Iterator[tuple[float, list[int]]]:
        """Yield the gain and the variables of each visited context, with at most `max_variables` of `candidates`."""
        codes = self.table.codes
        n_states = self.n_states
        weights = self.table.weights
        n_cells = math.prod(n_states[v] for v in (child, *parents))
        if 2 * n_cells > self.max_cells:
            return
        groups, totals, n_configurations = self._group_rows(child, parents, n_cells)
        selection_penalty = math.log(n_configurations)
        start = self._find_best_split(child, groups, totals, candidates)
        if start is None:
            return
        first_variable, group, first_state = start
        # Both states of a binary variable give the same split, so either may be the context.
        for state in (0, 1) if n_states[first_variable] == 2 else (first_state,):
            variable = first_variable
            in_context = groups == group
            group_counts = totals[group]
            remaining = candidates
            variables: list[int] = []
            cost = selection_penalty + _compute_log_marginal_likelihood(group_counts)
            best_gain = -selection_penalty
            cpt_size = n_cells
            while (cpt_size := cpt_size * n_states[variable]) <= self.max_cells:
                in_context &= codes[variable] == state
                variables = [*variables, variable]
                cost = cost + self.arc_penalty + math.log(n_states[variable])
                rows = in_context.nonzero()[0]
                row_weights = None if weights is None else weights[rows]
                counts = np.bincount(codes[child].take(rows), row_weights, len(group_counts))
                gain = (
                    _compute_log_marginal_likelihood(counts)
                    + _compute_log_marginal_likelihood(group_counts - counts)
                    - cost
                )
                yield round(gain, 6), variables
                # An irrelevant variable lowers the gain by about `arc_penalty`.
                if len(variables) == max_variables or gain < best_gain - self.arc_penalty:
                    break
                best_gain = max(best_gain, gain)
                remaining = remaining[remaining != variable]
                context_groups = in_context - np.int16(1)  # group 0 inside the context, and -1 outside
                split = self._find_best_split(child, context_groups, group_counts[None], remaining)
                if split is None:
                    break
                variable, _, state = split

    def _group_rows(self, child: int, parents: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Return each row's group or -1, the child's counts [group, state], and the number of observed configurations.

        The groups are the parent configurations with the most rows outside the child's modal state.
        """
        codes = self.table.codes
        n_states = self.n_states
        strata = np.zeros(self.table.n_rows, np.int32)
        for parent in parents:
            strata = strata * n_states[parent] + codes[parent]
        cells = strata * n_states[child] + codes[child]
        totals = np.bincount(cells, self.table.weights, n_cells).reshape(-1, n_states[child]).astype(float)
        sizes = totals.sum(axis=1)
        non_modal_counts = sizes - totals.max(axis=1)
        n_groups = min(np.count_nonzero(non_modal_counts), MAX_PLANE_STATES)
        selected = (-non_modal_counts).argsort(kind="stable")[:n_groups]
        group_by_configuration = np.full(len(totals), -1, np.int16)
        group_by_configuration[selected] = np.arange(len(selected))
        return group_by_configuration.take(strata), totals[selected], int(np.count_nonzero(sizes))

    def _find_best_split(
        self, child: int, groups: np.ndarray, totals: np.ndarray, candidates: np.ndarray
    ) -> tuple[int, int, int] | None:
        """Return the variable, group and state of the split with the highest gain, or None if no split gains."""
        if not len(totals):
            return None
        recode_variable(self.counter, self.table.n_variables, groups, len(totals))
        split = _maximize_split_gain(self.counter, child, totals, self.group_variable, candidates)
        return split if split[0] >= 0 else None


@jit()
def _maximize_split_gain(
    counter: Counter, child: int, totals: np.ndarray, group_variable: np.ndarray, candidates: np.ndarray
) -> tuple[int, int, int]:
    """Return the candidate, group and state whose split has the highest log-likelihood gain, or -1 for each.

    `totals` holds the child's counts [group, state]. The variable in `group_variable` holds each row's group, or -1.
    No group may be empty.
    """
    best_gain = 0.0
    best_split = (-1, -1, -1)
    stratify_rows(counter, child, group_variable, candidates)
    for candidate in candidates:
        for group in range(len(totals)):
            height, width = count_block(counter, group, candidate)
            group_size = 0.0
            for state in range(totals.shape[1]):
                group_size += totals[group, state]
            # A narrower block is skipped: its columns no longer correspond to states, and it has few rows.
            for state in range(width if width == counter.n_states[candidate] else 0):
                gain = 0.0
                context_size = 0.0
                for block_row in range(height):
                    count = counter.block[block_row * width + state]
                    gain += _compute_split_change(
                        counter, count, totals[group, get_child_state(counter, group, block_row)]
                    )
                    context_size += count
                gain -= _compute_split_change(counter, context_size, group_size)
                if gain > best_gain + 1e-3:  # the margin exceeds rounding error
                    best_gain = gain
                    best_split = (candidate, group, state)
    return best_split


@jit(internal=True, inline="llvm")
def _compute_split_change(counter: Counter, part: float, total: float) -> float:
    """Return the change in the sum of n ln n when the count `total` is split into `part` and the remainder."""
    return (
        compute_n_log_n(counter, part)
        + compute_n_log_n(counter, max(total - part, 0.0))
        - compute_n_log_n(counter, total)
    )


def _compute_log_marginal_likelihood(counts: np.ndarray) -> float:
    """Return the log marginal likelihood of categorical `counts` under the Jeffreys prior."""
    prior_total = len(counts) / 2
    cells = counts.tolist()
    cell_terms = sum(math.lgamma(count + 0.5) - math.lgamma(0.5) for count in cells)
    return cell_terms - math.lgamma(sum(cells) + prior_total) + math.lgamma(prior_total)
