"""Ordering-based search (Teyssier and Koller, 2005), by iterated local search.

An order defines the graph in which each variable selects its parents among its predecessors. A move reinserts one
variable at its best index, which can reverse many arcs at once. At a local optimum, a perturbation moves a few
connected variables next to each other in random order. The local search is then repeated, and its result is rejected
if the score decreased.

Each variable considers only the candidate parents with the highest gains, so the cost of a perturbation is almost
independent of the number of variables. The search continues while any other predecessor would improve a family.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import build_parent_lists, sort_topologically
from hbnlib.search.graph_prior import estimate_graph_prior
from hbnlib.search.greedy_parents import (
    ParentSetCache,
    add_candidates,
    choose_parents,
    create_parent_set_cache,
    enable_lookahead,
    get_bit_mask,
    set_prior,
)
from hbnlib.search.hashing import create_random_state, draw_uniform
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import Scorer, compute_addition_scores, enable_pruning, graph_score, run_in_batches
from hbnlib.utils.constants import (
    MAX_PERTURBATION_SIZE,
    ORDER_CANDIDATE_COUNT,
    ORDER_LINEAR_CANDIDATE_COUNT,
    ORDER_MAX_PATIENCE_RESETS,
)
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit, to_numpy_scalar

# The first round runs only local search, to identify the relevant candidates. The second adds perturbations. From the
# third on, parent selection uses lookahead, and rounds continue while they add candidates.
_LOCAL_SEARCH_ROUND, _PERTURBATION_ROUND, _LOOKAHEAD_ROUND = range(3)

# NumPy scalars, because numba compiles a separate specialization for each Python literal.
_REQUEUE = to_numpy_scalar(True)
_NO_REQUEUE = to_numpy_scalar(False)

_COUNTER_NAMES = ("n_outdated", "n_queued", "patience", "n_perturbations", "center")
_COUNTERS_DTYPE = np.dtype([(name, np.int64) for name in _COUNTER_NAMES])


class _SearchState(NamedTuple):
    """The mutable state of an order search."""

    required: np.ndarray
    is_candidate_pair: np.ndarray  # whether either of two variables is a candidate parent of the other
    order: np.ndarray
    position: np.ndarray  # twice the index in `order`, so that an odd value lies between two variables
    parents: np.ndarray  # parents[child, : n_parents[child]]
    n_parents: np.ndarray
    family_scores: np.ndarray
    # per child, the variables whose positions its parent selection depends on (see `get_bit_mask`)
    dependency_mask: np.ndarray
    outdated: np.ndarray  # the children that have new candidates
    queue: np.ndarray  # the variables that a move may improve
    queued: np.ndarray
    remaining_perturbations: np.ndarray  # per variable; reset when its family improves
    best_order: np.ndarray
    best_scores: np.ndarray
    is_modified: np.ndarray  # whether a child's parents were reselected since the best order was saved
    counters: np.ndarray
    random_state: np.ndarray
    gains: np.ndarray  # work buffer of `_find_best_index`
    group: np.ndarray  # work buffer of `_perturb_order`


class OrderSearchResult(NamedTuple):
    """The best graph, its score, and whether the search finished before the time limit."""

    arcs: np.ndarray
    score: float
    history: list[dict[str, float]]  # one row for each round
    finished: bool


def search_orders(
    scorer: Scorer,
    constraints: Constraints,
    control: Control,
    *,
    seed: int = 0,
    start: np.ndarray | None = None,
    max_parents: int | None = None,
    patience: int = 0,
    use_graph_prior: bool = False,
) -> OrderSearchResult:
    """Search until `patience` perturbations per variable have not improved the score.

    `start` is a DAG whose topological order and arcs initialize the search.

    With `use_graph_prior`, the second and third rounds add to the score the prior that `estimate_graph_prior`
    estimates from the previous round. The scores in the history then include the prior, and the final score does not.
    """
    scorer = enable_pruning(scorer)
    arcs = constraints.required.copy() if start is None else start
    cache = create_parent_set_cache(constraints, max_parents)
    state = _create_search_state(arcs, constraints, seed)
    counters = state.counters[0]
    all_variables = np.arange(len(arcs))
    history: list[dict[str, float]] = []
    add_candidates(cache, (arcs | arcs.T) & constraints.allowed.T)
    n_initial_candidates = ORDER_LINEAR_CANDIDATE_COUNT if use_graph_prior else ORDER_CANDIDATE_COUNT
    while (
        new_candidates := _select_candidates(
            scorer, state, cache, constraints, control, len(history), n_initial_candidates
        )
    ) is not None:
        outdated = add_candidates(cache, (new_candidates | new_candidates.T) & constraints.allowed.T)
        if len(history) == _LOCAL_SEARCH_ROUND:
            outdated = all_variables
        elif len(history) == _PERTURBATION_ROUND:
            state.remaining_perturbations[:] = counters["patience"] = patience
        elif len(history) == _LOOKAHEAD_ROUND:
            outdated = all_variables
            cache = enable_lookahead(cache)
        elif not len(outdated):
            score = graph_score(scorer, arcs) if use_graph_prior else history[-1]["score"]
            return OrderSearchResult(arcs, score, history, finished=True)
        if use_graph_prior and len(history) in (_PERTURBATION_ROUND, _LOOKAHEAD_ROUND):
            set_prior(cache, *estimate_graph_prior(arcs, constraints.allowed))
            outdated = all_variables
            if len(history) == _LOOKAHEAD_ROUND:
                counters["patience"] = 0  # otherwise each family's new score would reset its perturbation count
        state.is_candidate_pair[:] = cache.candidates | cache.candidates.T
        state.outdated[: len(outdated)] = outdated
        counters["n_outdated"] = len(outdated)

        if not control.drive(partial(_advance, state, cache, scorer), "moves"):
            if counters["n_outdated"] and not history:
                break
            state.remaining_perturbations[:] = 0
            counters["patience"] = 0
            counters["n_queued"] = 0
            counters["n_outdated"] = 0
            _advance(state, cache, scorer, 1)  # with no pending work, this only accepts or restores the best order
        arcs = np.zeros_like(arcs)
        for child, count in enumerate(state.n_parents.tolist()):
            arcs[state.parents[child, :count], child] = True
        history.append(
            {"kicks": int(counters["n_perturbations"]), "edges": int(arcs.sum()), "score": state.best_scores.sum()}
        )
    return OrderSearchResult(arcs, graph_score(scorer, arcs), history, finished=False)


def _create_search_state(arcs: np.ndarray, constraints: Constraints, seed: int) -> _SearchState:
    """Return the initial state, with a random topological order of `arcs`."""
    n = len(arcs)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(n)
    order = shuffled[sort_topologically(np.ascontiguousarray(arcs[np.ix_(shuffled, shuffled)]))]
    parents, n_parents = build_parent_lists(arcs)
    return _SearchState(
        np.ascontiguousarray(constraints.required),
        is_candidate_pair=np.zeros((n, n), bool),
        order=order,
        position=2 * order.argsort(),
        parents=parents,
        n_parents=n_parents,
        family_scores=np.zeros(n),
        dependency_mask=np.zeros(n, np.int64),
        outdated=np.empty(n, np.int64),
        queue=np.empty(n, np.int64),
        queued=np.zeros(n, bool),
        remaining_perturbations=np.zeros(n, np.int64),
        best_order=order.copy(),
        best_scores=np.zeros(n),
        is_modified=np.zeros(n, bool),
        counters=np.zeros(1, _COUNTERS_DTYPE),
        random_state=create_random_state(rng),
        gains=np.empty(n),
        group=np.empty(n, np.int64),
    )


def _select_candidates(
    scorer: Scorer,
    state: _SearchState,
    cache: ParentSetCache,
    constraints: Constraints,
    control: Control,
    round_index: int,
    n_initial_candidates: int,
) -> np.ndarray | None:
    """Return a mask [child, parent] of the best new candidate parents of each child, or None after a timeout."""
    new_candidates = np.zeros_like(cache.candidates)
    n_new_candidates = n_initial_candidates if round_index == _LOCAL_SEARCH_ROUND else n_initial_candidates // 2
    if round_index == _LOCAL_SEARCH_ROUND:
        min_gain = -np.inf
    elif round_index <= _LOOKAHEAD_ROUND:
        min_gain = -np.log(len(new_candidates))
    else:
        min_gain = 0.0

    def process_batch(thread_scorer: Scorer, children: np.ndarray) -> None:
        for child in children:
            parents = state.parents[child, : state.n_parents[child]]
            eligible = constraints.allowed[:, child] & ~cache.candidates[child]
            if round_index > _PERTURBATION_ROUND:
                eligible &= (state.position < state.position[child]) & (len(parents) < cache.max_parents)
            eligible[parents] = False
            eligible_parents = eligible.nonzero()[0]
            if len(eligible_parents):
                scores = compute_addition_scores(
                    thread_scorer, child, parents, np.concatenate(([NO_CANDIDATE], eligible_parents))
                )
                gains = (scores[1:] - scores[0]).astype(np.float32)  # so that rounding error does not break ties
                best_indices = (-gains).argsort(kind="stable")[:n_new_candidates]
                best_indices = best_indices[gains[best_indices] > min_gain + scorer.tolerance]
                new_candidates[child, eligible_parents[best_indices]] = True

    return new_candidates if run_in_batches(scorer, process_batch, control) else None


@jit()
def _advance(state: _SearchState, cache: ParentSetCache, scorer: Scorer, budget: int) -> bool:
    """Run up to `budget` family updates, moves or perturbations. Return True if the round is complete."""
    counters = state.counters[0]
    for _ in range(budget):
        if counters["n_outdated"]:
            counters["n_outdated"] -= 1
            child = state.outdated[counters["n_outdated"]]
            _update_family(state, cache, scorer, child, _REQUEUE)
            if abs(state.family_scores[child] - state.best_scores[child]) > scorer.tolerance:
                state.best_scores[child] = state.family_scores[child]
                state.remaining_perturbations[child] = counters["patience"]
            _enqueue(state, child)
        elif counters["n_queued"]:
            index = _draw_integer(state.random_state, counters["n_queued"])
            variable = state.queue[index]
            counters["n_queued"] -= 1
            state.queue[index] = state.queue[counters["n_queued"]]
            state.queued[variable] = False
            target_index, gain = _find_best_index(state, cache, scorer, variable)
            # A move without a gain queues no variable; otherwise the local search would not terminate.
            _move_variable(state, cache, scorer, variable, target_index, gain > scorer.tolerance)
        else:
            _accept_or_restore(state, cache, scorer)
            if not counters["n_outdated"] and not _perturb_order(state, cache, scorer):
                return True
    return False


@jit(inline="numba")
def _find_best_index(state: _SearchState, cache: ParentSetCache, scorer: Scorer, variable: int) -> tuple[int, float]:
    """Return the best index for `variable` in the order, and its score gain. Ties are broken at random."""
    position = state.position
    gains = state.gains
    current_index = state.position[variable] // 2
    best_gain = 0.0
    gains[current_index] = 0.0
    min_index = current_index
    max_index = current_index
    for direction in (-1, 1):
        index = current_index
        own_score = state.family_scores[variable]
        other_gains = 0.0
        dependency_mask = state.dependency_mask[variable]
        while 0 <= index + direction < len(position):
            other = state.order[index + direction]
            if state.is_candidate_pair[variable, other]:
                if state.required[variable, other] or state.required[other, variable]:
                    break
                position[variable] = position[other] + direction
                if state.dependency_mask[other] & get_bit_mask(variable):
                    other_gains += choose_parents(cache, scorer, other, position)[0] - state.family_scores[other]
                if dependency_mask & get_bit_mask(other):
                    own_score, _, dependency_mask = choose_parents(cache, scorer, variable, position)
            index += direction
            gains[index] = own_score - state.family_scores[variable] + other_gains
            best_gain = max(best_gain, gains[index])
            min_index = min(min_index, index)
            max_index = max(max_index, index)
    position[variable] = 2 * current_index

    n_ties = 0
    for index in range(min_index, max_index + 1):
        n_ties += gains[index] >= best_gain - scorer.tolerance / 8
    n_ties = _draw_integer(state.random_state, n_ties) + 1
    index = min_index - 1
    while n_ties:
        index += 1
        n_ties -= gains[index] >= best_gain - scorer.tolerance / 8
    return index, gains[index]


@jit(internal=True)
def _move_variable(
    state: _SearchState, cache: ParentSetCache, scorer: Scorer, variable: int, target_index: int, requeue: bool
) -> None:
    """Move `variable` as far toward `target_index` as the required arcs allow, and update the affected families."""
    order = state.order
    current_index = state.position[variable] // 2
    index = current_index
    direction = 1 if target_index > current_index else -1
    while index != target_index:
        other = order[index + direction]
        if state.is_candidate_pair[variable, other] and (
            state.required[variable, other] or state.required[other, variable]
        ):
            break
        order[index] = other
        state.position[other] = 2 * index
        index += direction
    order[index] = variable
    state.position[variable] = 2 * index
    for other in order[min(index, current_index) : max(index, current_index) + 1]:
        if other == variable or (
            state.is_candidate_pair[variable, other] and state.dependency_mask[other] & get_bit_mask(variable)
        ):
            _update_family(state, cache, scorer, other, requeue)


@jit(internal=True)
def _update_family(state: _SearchState, cache: ParentSetCache, scorer: Scorer, child: int, requeue: bool) -> None:
    """Reselect the parents of `child`. If its score changes and `requeue` is set, queue the old and new family."""
    score, count, dependency_mask = choose_parents(cache, scorer, child, state.position)
    if requeue and abs(score - state.family_scores[child]) > scorer.tolerance:
        _enqueue(state, child)
        for parent in state.parents[child, : state.n_parents[child]]:
            _enqueue(state, parent)
        for parent in cache.selected_parents[:count]:
            _enqueue(state, parent)
    state.family_scores[child] = score
    state.n_parents[child] = count
    state.dependency_mask[child] = dependency_mask
    state.is_modified[child] = True
    for i in range(count):
        state.parents[child, i] = cache.selected_parents[i]


@jit(inline="numba")
def _accept_or_restore(state: _SearchState, cache: ParentSetCache, scorer: Scorer) -> None:
    """Accept the current order if it scores no lower than the best order, and otherwise restore the best order."""
    counters = state.counters[0]
    n = len(state.order)
    gain = 0.0
    for child in range(n):
        gain += state.family_scores[child] - state.best_scores[child]
    if gain < -scorer.tolerance:
        for index in range(n):
            state.order[index] = state.best_order[index]
            state.position[state.best_order[index]] = 2 * index
        for child in range(n):
            if state.is_modified[child]:
                _update_family(state, cache, scorer, child, _NO_REQUEUE)
    for v in range(n):
        if min(gain, abs(state.family_scores[v] - state.best_scores[v])) > scorer.tolerance:
            state.remaining_perturbations[v] = counters["patience"]
        state.best_order[v] = state.order[v]
        state.best_scores[v] = state.family_scores[v]
        state.is_modified[v] = False
        if state.n_parents[v] >= cache.parent_limits[v]:  # the family is at its limit, so allow a larger one
            cache.parent_limits[v] += 1
            state.outdated[counters["n_outdated"]] = v
            counters["n_outdated"] += 1


@jit(inline="numba")
def _perturb_order(state: _SearchState, cache: ParentSetCache, scorer: Scorer) -> bool:
    """Shuffle a connected group around the next variable with a perturbation left. Return False if there is none."""
    counters = state.counters[0]
    group = state.group
    n = len(state.order)
    if counters["n_perturbations"] >= ORDER_MAX_PATIENCE_RESETS * counters["patience"] * n:
        return False
    for _ in range(n):
        counters["center"] = (counters["center"] + 1) % n
        if state.remaining_perturbations[counters["center"]]:
            break
    else:
        return False
    state.remaining_perturbations[counters["center"]] -= 1
    counters["n_perturbations"] += 1

    group[0] = counters["center"]
    size = 1
    _enqueue(state, group[0])
    for _ in range(1 + _draw_integer(state.random_state, MAX_PERTURBATION_SIZE)):
        neighbor = _draw_neighbor(state, group[_draw_integer(state.random_state, size)])
        if not state.queued[neighbor]:
            _enqueue(state, neighbor)
            group[size] = neighbor
            size += 1
    for i in range(size):
        j = i + _draw_integer(state.random_state, size - i)
        group[i], group[j] = group[j], group[i]
    target_index = state.position[counters["center"]] // 2
    for variable in group[:size]:
        _move_variable(state, cache, scorer, variable, target_index, _REQUEUE)
    return True


@jit(internal=True, inline="llvm")
def _draw_neighbor(state: _SearchState, variable: int) -> int:
    """Return a random parent or child of `variable` that is not queued, or `variable` if there is none."""
    selected = variable
    n_neighbors = 0
    for other in range(len(state.order)):
        if state.is_candidate_pair[variable, other] and not state.queued[other]:
            is_adjacent = False
            for parent in state.parents[other, : state.n_parents[other]]:
                is_adjacent |= parent == variable
            for parent in state.parents[variable, : state.n_parents[variable]]:
                is_adjacent |= parent == other
            n_neighbors += is_adjacent
            if is_adjacent and _draw_integer(state.random_state, n_neighbors) == 0:
                selected = other
    return selected


@jit(internal=True, inline="llvm")
def _enqueue(state: _SearchState, variable: int) -> None:
    if not state.queued[variable]:
        state.queue[state.counters[0]["n_queued"]] = variable
        state.queued[variable] = True
        state.counters[0]["n_queued"] += 1


@jit(internal=True, inline="llvm")
def _draw_integer(random_state: np.ndarray, limit: int) -> int:
    """Return a uniform random integer in [0, `limit`)."""
    return int(draw_uniform(random_state) * limit)
