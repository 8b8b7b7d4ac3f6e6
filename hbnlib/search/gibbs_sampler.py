"""A blocked Gibbs sampler of DAGs with probability proportional to exp(score) (Goudie and Mukherjee 2016).

Each step removes the parents of a block of variables and resamples them jointly. It can therefore reverse several
arcs at once, where single-arc moves would have to pass through graphs of very low probability.

In the remaining graph, each block member has a set of descendants. The *block graph* has an arc i -> j if the parent
set of member j contains member i or one of its descendants. The full graph is acyclic if and only if the block graph
is, so a step samples the block graph first, and then parent sets that are consistent with it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hbnlib.search.enumeration import enumerate_dags
from hbnlib.search.hashing import create_random_state, draw_uniform
from hbnlib.search.parent_sets import ParentSets, bitmasks_to_adjacency
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit

_BLOCK_SIZE = 4  # 543 block graphs; five variables would have 29,281
NEGLIGIBLE_LOG_RATIO = 20.0  # a parent set is negligible if it scores this much below one that is valid wherever it is
_INITIAL_INVERSE_TEMPERATURE = 0.02  # the exponent of the posterior at the start of burn-in


class _TargetDistribution(NamedTuple):
    """The target distribution and the parameters of the block updates."""

    sets: np.ndarray  # sets[offsets[child] : offsets[child + 1]] are a child's bitmasks, by decreasing score
    scores: np.ndarray
    offsets: np.ndarray
    affinity: np.ndarray  # weight for putting two variables in one block; must not depend on the current graph
    block_graphs: np.ndarray  # [graph, member]: bitmask of the member's parents in the block graph


def sample_graphs(
    parent_sets: Sequence[ParentSets], chains: int, draws: int, seed: int, control: Control
) -> np.ndarray:
    """Return samples [chain, draw, child], each the index of the child's parent set in `parent_sets[child]`.

    Each chain starts with `draws` burn-in sweeps. They are annealed, so that the chains find their modes
    independently.
    """
    n = len(parent_sets)
    block_size = min(_BLOCK_SIZE, len(parent_sets))
    best_arcs = bitmasks_to_adjacency(np.array([child_sets.sets[0] for child_sets in parent_sets]))
    offsets = np.cumsum([0, *(len(child_sets.sets) for child_sets in parent_sets)])
    target = _TargetDistribution(
        np.concatenate([child_sets.sets for child_sets in parent_sets]),
        np.concatenate([child_sets.scores for child_sets in parent_sets]),
        offsets,
        affinity=(best_arcs | best_arcs.T) + 1 / n,
        block_graphs=enumerate_dags([np.arange(2**block_size)] * block_size).astype(np.int64),
    )
    n_annealed = 3 * draws // 4
    inverse_temperatures = np.concatenate(
        [np.geomspace(_INITIAL_INVERSE_TEMPERATURE, 1, n_annealed), np.ones(2 * draws - n_annealed)]
    )
    random_states = [create_random_state(rng) for rng in np.random.default_rng(seed).spawn(chains)]
    trace = np.empty((chains, 1 + len(inverse_temperatures), n), np.int64)
    trace[:, 0] = offsets[:-1] + [child_sets.sets.argmin() for child_sets in parent_sets]  # only the required arcs
    n_completed = 0

    def advance(budget: int) -> bool:
        nonlocal n_completed
        batch = inverse_temperatures[n_completed : n_completed + budget]
        control.map(
            lambda chain: _run_sweeps(target, batch, trace[chain, n_completed:], random_states[chain]), range(chains)
        )
        n_completed += len(batch)
        return n_completed == len(inverse_temperatures)

    control.drive(advance, "sweeps", total=len(inverse_temperatures))
    return trace[:, -draws:] - offsets[:-1]


@jit(allocates=True)
def _run_sweeps(
    target: _TargetDistribution, inverse_temperatures: np.ndarray, trace: np.ndarray, random_state: np.ndarray
) -> None:
    """Fill `trace[1:]` from the state `trace[0]`, with one sweep per inverse temperature."""
    n = len(target.affinity)
    block_size = target.block_graphs.shape[1]
    block = np.empty(block_size, np.int64)
    descendants = np.empty(block_size, np.int64)
    block_weights = np.empty(n)
    log_masses = np.empty((block_size, 1 << block_size))
    sums = np.empty(1 << block_size)
    weights = np.empty(len(target.block_graphs))
    for sweep in range(len(inverse_temperatures)):
        graph = trace[sweep + 1]
        inverse_temperature = inverse_temperatures[sweep]
        for variable in range(n):
            graph[variable] = trace[sweep, variable]
        for _ in range(-(-n // block_size)):
            _draw_block(target.affinity, block, block_weights, random_state)
            _find_descendants(target.sets, graph, block, descendants)
            for member in range(block_size):
                _compute_log_masses(target, block[member], descendants, inverse_temperature, log_masses[member], sums)
            block_graph = target.block_graphs[_draw_block_graph(target.block_graphs, log_masses, weights, random_state)]
            for member in range(block_size):
                child = block[member]
                block_parents = block_graph[member]
                graph[child] = _draw_parents(
                    target,
                    child,
                    descendants,
                    block_parents,
                    inverse_temperature,
                    log_masses[member, block_parents],
                    random_state,
                )


@jit(internal=True)
def _draw_block(affinity: np.ndarray, block: np.ndarray, block_weights: np.ndarray, random_state: np.ndarray) -> None:
    """Fill `block` with distinct variables: the first uniformly, the others by affinity to the earlier members."""
    for member in range(len(block)):
        for variable in range(len(block_weights)):
            block_weights[variable] = 1.0 if member == 0 else 0.0
            for earlier_member in block[:member]:
                block_weights[variable] += affinity[earlier_member, variable]
        for earlier_member in block[:member]:
            block_weights[earlier_member] = 0.0
        block[member] = _draw_categorical(block_weights, random_state)


@jit(internal=True)
def _find_descendants(sets: np.ndarray, graph: np.ndarray, block: np.ndarray, descendants: np.ndarray) -> None:
    """Set `descendants` to the bitmask of each member and its descendants, ignoring arcs into the block."""
    members = 0
    for variable in block:
        members |= 1 << variable
    for member in range(len(block)):
        reached = 1 << block[member]
        previous = 0
        while reached != previous:
            previous = reached
            for variable in range(len(graph)):
                if sets[graph[variable]] & reached:
                    reached |= (1 << variable) & ~members
        descendants[member] = reached


@jit(internal=True, inline="llvm")
def _get_block_parents(parents: int, descendants: np.ndarray) -> int:
    """Return the bitmask of the block members whose `descendants` intersect the bitmask `parents`."""
    members = 0
    for member in range(len(descendants)):
        members |= ((parents & descendants[member]) != 0) << member
    return members


@jit(internal=True)
def _compute_log_masses(
    target: _TargetDistribution,
    child: int,
    descendants: np.ndarray,
    inverse_temperature: float,
    log_masses: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Set `log_masses[block_parents]` to the log total weight of the child's parent sets with those block parents."""
    for block_parents in range(len(log_masses)):
        log_masses[block_parents] = -np.inf
        sums[block_parents] = 0.0
    for index in range(target.offsets[child], target.offsets[child + 1]):
        block_parents = _get_block_parents(target.sets[index], descendants)
        score = inverse_temperature * target.scores[index]
        if sums[block_parents] == 0:
            log_masses[block_parents] = score  # the maximum, because the sets are sorted by score
        if score > log_masses[block_parents] - NEGLIGIBLE_LOG_RATIO:
            sums[block_parents] += math.exp(score - log_masses[block_parents])
    for block_parents in range(len(log_masses)):
        if sums[block_parents]:
            log_masses[block_parents] += math.log(sums[block_parents])


@jit(internal=True)
def _draw_block_graph(graphs: np.ndarray, log_masses: np.ndarray, weights: np.ndarray, random_state: np.ndarray) -> int:
    """Sample the index of a block graph, in proportion to the product of its members' masses."""
    max_log_weight = -np.inf
    for graph in range(len(graphs)):
        total = 0.0
        for member in range(graphs.shape[1]):
            total += log_masses[member, graphs[graph, member]]
        weights[graph] = total
        max_log_weight = max(max_log_weight, total)
    for graph in range(len(graphs)):
        weights[graph] = (
            math.exp(weights[graph] - max_log_weight) if weights[graph] > max_log_weight - NEGLIGIBLE_LOG_RATIO else 0.0
        )
    return _draw_categorical(weights, random_state)


@jit(internal=True)
def _draw_parents(
    target: _TargetDistribution,
    child: int,
    descendants: np.ndarray,
    block_parents: int,
    inverse_temperature: float,
    log_mass: float,
    random_state: np.ndarray,
) -> int:
    """Sample the index of a parent set of `child`, among those with the given `block_parents`."""
    remainder = draw_uniform(random_state)
    selected = 0
    for index in range(target.offsets[child], target.offsets[child + 1]):
        if _get_block_parents(target.sets[index], descendants) == block_parents:
            remainder = remainder - math.exp(inverse_temperature * target.scores[index] - log_mass)
            selected = index
            if remainder < 0:
                break
    return selected


@jit(internal=True)
def _draw_categorical(weights: np.ndarray, random_state: np.ndarray) -> int:
    """Sample an index with probability proportional to `weights`."""
    remainder = 0.0
    selected = 0
    for weight in weights:
        remainder += weight
    remainder *= draw_uniform(random_state)
    for index in range(len(weights)):
        if weights[index] > 0 and remainder >= 0:
            remainder = remainder - weights[index]
            selected = index
    return selected
