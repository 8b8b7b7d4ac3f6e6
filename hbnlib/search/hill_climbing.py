"""Hill climbing and tabu search: add, delete or reverse one arc at a time.

Both apply the best legal move. Tabu search continues past a local optimum, excludes recently visited graphs, and
stops after `patience` moves without a new best score. Hill climbing is the special case `patience=0`.

A new arc often has the same gain in both directions, and the local optimum depends on the choice. The arc is directed
into the endpoint at which it most increases the gain of another parent, which indicates a collider. If that is also
tied, it is directed into the endpoint whose best alternative parent has the lower gain.
"""

from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.search.ancestry import Ancestry, build_ancestry, is_ancestor, update_ancestry
from hbnlib.search.hashing import hash_integer
from hbnlib.search.neighbors import (
    NeighborGains,
    create_neighbor_gains,
    get_gains,
    is_parent,
    make_buffers,
    score_neighbors,
    toggle_arc,
)
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import Scorer, enable_pruning, graph_score, run_in_batches
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit, to_numpy_scalar

_ADD, _DELETE, _REVERSE = map(to_numpy_scalar, range(3))
MOVE_NAMES = ("add", "delete", "reverse")
_MOVE_DTYPE = np.dtype([("kind", np.int64), ("parent", np.int64), ("child", np.int64), ("score", np.float64)])
_COUNTERS_DTYPE = np.dtype(
    [*((name, np.int64) for name in ("n_moves", "n_moves_at_best", "graph_hash")), ("best_score", np.float64)]
)


class _SearchState(NamedTuple):
    """The mutable state of a search."""

    cache: NeighborGains
    ancestry: Ancestry
    patience: int
    family_scores: np.ndarray
    gain_bounds: np.ndarray  # [2, child]: upper bounds on the gain of a legal addition, and of any change
    tabu_list: np.ndarray  # hashes of the recently visited graphs
    counters: np.ndarray


class LocalOptimum(NamedTuple):
    """The result of `run_hill_climbing`."""

    arcs: np.ndarray  # the highest-scoring graph visited
    score: float
    moves: np.ndarray  # every applied move, as a record (kind, parent, child, score)
    converged: bool


def run_hill_climbing(
    scorer: Scorer,
    constraints: Constraints,
    control: Control,
    *,
    start: np.ndarray | None = None,
    max_parents: int | None = None,
    tabu_length: int = 0,
    patience: int = 0,
) -> LocalOptimum:
    """Search from `start`, a DAG that satisfies `constraints`, or by default from the required arcs."""
    arcs = constraints.required.copy() if start is None else start | constraints.required
    scorer = enable_pruning(scorer)
    cache = create_neighbor_gains(arcs, constraints, max_parents)
    n = len(arcs)
    state = _SearchState(
        cache,
        build_ancestry(cache.parents, cache.n_parents),
        int(patience),
        family_scores=np.empty(n),
        gain_bounds=np.empty((2, n)),
        tabu_list=np.zeros(tabu_length, np.int64),  # the initial graph has hash 0
        counters=np.zeros(1, _COUNTERS_DTYPE),
    )

    def score_initial_families(thread_scorer: Scorer, children: np.ndarray) -> None:
        if len(children):
            score_neighbors(cache, thread_scorer, children[0], children[-1] + 1, NO_CANDIDATE, make_buffers(n))

    if not run_in_batches(scorer, score_initial_families, control):
        return LocalOptimum(arcs, graph_score(scorer, arcs), np.empty(0, _MOVE_DTYPE), converged=False)
    state.family_scores[:] = cache.scores[:, 0]
    state.gain_bounds[:] = cache.gains[:, 0].max(axis=1)
    state.counters["best_score"] = state.family_scores.sum()
    logs = [np.empty(0, _MOVE_DTYPE)]

    def advance(budget: int) -> bool:
        log = np.empty(budget, _MOVE_DTYPE)
        move_count = _advance(state, scorer, log, make_buffers(n))
        logs.append(log[:move_count])
        return move_count < budget

    finished = control.drive(advance, "moves")
    moves = np.concatenate(logs, dtype=_MOVE_DTYPE)
    for kind, parent, child, _ in moves[: state.counters["n_moves_at_best"][0]].tolist():
        arcs[parent, child] = kind == _ADD
        arcs[child, parent] = kind == _REVERSE
    return LocalOptimum(arcs, float(state.counters["best_score"][0]), moves, finished)


@jit()
def _advance(state: _SearchState, scorer: Scorer, log: np.ndarray, buffers: tuple[np.ndarray, np.ndarray]) -> int:
    """Apply up to `len(log)` moves and record them in `log`. Return their number, which is lower at convergence."""
    cache = state.cache
    counters = state.counters[0]
    tolerance = scorer.tolerance
    n = len(state.family_scores)
    for move_index in range(len(log)):
        kind, parent, child, gain = _find_best_move(state, tolerance)
        n_stalled_moves = counters["n_moves"] - counters["n_moves_at_best"]
        is_new_best = state.family_scores.sum() + gain > counters["best_score"] + tolerance
        if (
            gain == -np.inf
            or n_stalled_moves > state.patience
            or (n_stalled_moves == state.patience and not is_new_best)
        ):
            return move_index
        is_tied = (
            kind == _ADD
            and get_gains(cache, parent)[child] > gain - tolerance
            and _is_legal_addition(state, child, parent)
        )
        score_neighbors(cache, scorer, child, child + 1, parent, buffers)
        if is_tied or kind == _REVERSE:
            score_neighbors(cache, scorer, parent, parent + 1, child, buffers)
        if is_tied and _should_reverse(cache, parent, child, tolerance):
            parent, child = child, parent

        counters["graph_hash"] ^= _hash_move(kind, parent, child, n)
        _apply_toggle(state, parent, child)
        if kind == _REVERSE:
            _apply_toggle(state, child, parent)
        score = state.family_scores.sum()
        counters["n_moves"] += 1
        if score > counters["best_score"] + tolerance:
            counters["best_score"] = score
            counters["n_moves_at_best"] = counters["n_moves"]
        if len(state.tabu_list):
            state.tabu_list[counters["n_moves"] % len(state.tabu_list)] = counters["graph_hash"]
        record = log[move_index]
        record["kind"] = kind
        record["parent"] = parent
        record["child"] = child
        record["score"] = score
    return len(log)


@jit(inline="numba")
def _find_best_move(state: _SearchState, tolerance: float) -> tuple[int, int, int, float]:
    """Return the kind, parent, child and gain of the best legal move. The first move wins a tie."""
    cache = state.cache
    n = len(state.family_scores)
    best_kind = _ADD
    best_parent = 0
    best_child = 0
    best_gain = -np.inf
    for child in range(n):
        gains = get_gains(cache, child)
        parents = cache.parents[child, : cache.n_parents[child]]
        if state.gain_bounds[0, child] > best_gain + tolerance:
            max_gain = -np.inf
            for parent in range(n):
                gain = gains[parent]
                if gain > min(max_gain, best_gain + tolerance) and _is_acyclic_addition(state, parent, child):
                    max_gain = max(max_gain, gain)
                    if gain > best_gain + tolerance and not _is_tabu(state, _hash_move(_ADD, parent, child, n)):
                        best_kind = _ADD
                        best_parent = parent
                        best_child = child
                        best_gain = gain
            state.gain_bounds[0, child] = max_gain
        for parent in parents:
            for kind in range(_DELETE, _REVERSE + 1):
                gain = gains[parent] + (get_gains(cache, parent)[child] if kind == _REVERSE else 0.0)
                if gain > best_gain + tolerance and not _is_tabu(state, _hash_move(kind, parent, child, n)):
                    has_other_path = False
                    for other in parents:
                        has_other_path |= is_ancestor(state.ancestry, parent, other)
                    if kind == _DELETE or not has_other_path:
                        best_kind = kind
                        best_parent = parent
                        best_child = child
                        best_gain = gain
    return best_kind, best_parent, best_child, best_gain


@jit(internal=True)
def _should_reverse(cache: NeighborGains, parent: int, child: int, tolerance: float) -> bool:
    """Return whether to reverse a new arc that has the same gain in both directions."""
    synergy, alternative_gain = _compute_tie_breakers(cache, parent, child)
    reversed_synergy, reversed_alternative_gain = _compute_tie_breakers(cache, child, parent)
    if abs(reversed_synergy - synergy) > tolerance:
        return reversed_synergy > synergy
    return reversed_alternative_gain < alternative_gain - tolerance


@jit(internal=True)
def _compute_tie_breakers(cache: NeighborGains, parent: int, child: int) -> tuple[float, float]:
    """Return the largest increase that the arc causes in another parent's gain, and the largest current such gain."""
    current_gains = get_gains(cache, child)
    gains_with_arc = cache.gains[child, 1 - cache.slot[child]]
    synergy = 0.0
    alternative_gain = -np.inf
    for other in range(len(current_gains)):
        if other != parent and not is_parent(cache, other, child):
            synergy = max(synergy, gains_with_arc[other] - max(current_gains[other], 0.0))
            alternative_gain = max(alternative_gain, current_gains[other])
    return synergy, alternative_gain


@jit(internal=True)
def _apply_toggle(state: _SearchState, parent: int, child: int) -> None:
    """Add or delete the arc, and update the ancestors, the family score and the gain bounds."""
    cache = state.cache
    previous_parent_count = state.cache.n_parents[child]
    toggle_arc(cache, parent, child)
    update_ancestry(state.ancestry, cache.parents, cache.n_parents, child)
    state.family_scores[child] = cache.scores[child, cache.slot[child]]
    max_gain = -np.inf
    for gain in get_gains(cache, child):
        max_gain = max(max_gain, gain)
    state.gain_bounds[0, child] = state.gain_bounds[1, child] = max_gain
    if cache.n_parents[child] < previous_parent_count:  # a deletion can make a previously cyclic addition legal
        for variable in range(len(state.family_scores)):
            state.gain_bounds[0, variable] = state.gain_bounds[1, variable]


@jit(internal=True, inline="llvm")
def _is_acyclic_addition(state: _SearchState, parent: int, child: int) -> bool:
    """Return whether the arc is absent and would not create a cycle."""
    return not is_parent(state.cache, parent, child) and not is_ancestor(state.ancestry, child, parent)


@jit(internal=True, inline="llvm")
def _is_legal_addition(state: _SearchState, parent: int, child: int) -> bool:
    move_hash = _hash_move(_ADD, parent, child, len(state.family_scores))
    return _is_acyclic_addition(state, parent, child) and not _is_tabu(state, move_hash)


@jit(internal=True, inline="llvm")
def _hash_move(kind: int, parent: int, child: int, n: int) -> int:
    """Return the value that the move XORs into the hash of the graph."""
    return hash_integer(parent * n + child) ^ (hash_integer(child * n + parent) if kind == _REVERSE else 0)


@jit(internal=True, inline="llvm")
def _is_tabu(state: _SearchState, move_hash: int) -> bool:
    """Return whether the move leads to a graph in the tabu list."""
    new_hash = state.counters[0]["graph_hash"] ^ move_hash
    found = False
    for i in range(len(state.tabu_list)):
        found |= state.tabu_list[i] == new_hash
    return found
