"""Posteriors for each row: exact where the block allows it, and otherwise sampled to a target standard error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from hbnlib.cpds.base import DiscreteModel
from hbnlib.inference.distribution import Marginals, compute_norms
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.hybrid.blocks import NO_INDEX, Blocks, find_relevant_cells, label_blocks
from hbnlib.inference.hybrid.closed_forms import GaussianSolution, ParticleSolution
from hbnlib.inference.hybrid.quadrature import GridSolution
from hbnlib.inference.hybrid.solutions import NoiseSource, SamplerOptions, normalize_log_weights
from hbnlib.inference.hybrid.solvers import GRID_POINTS, PosteriorDraws, iter_draw_batches, solve_exactly
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.utils.validation import check_integer

type PosteriorBatch = Marginals | np.ndarray  # an array is [2, row, cell]: probabilities and their standard errors
_MAX_AVERAGED_STATES = 32  # with more states, Rao-Blackwellization costs more than it gains
_DRAWS_PER_PARTICLE = 2  # variables without downstream evidence are cheap to sample again


@dataclass(frozen=True)
class AccuracyOptions:
    """Accuracy targets. A row advances through `sampler_schedule` while its standard error exceeds the tolerance."""

    sampler_schedule: tuple[SamplerOptions, ...]
    tolerance: float  # in posterior standard deviations
    log_tolerance: float  # for a log-likelihood, in nats
    grid_points: int

    def replace_seed(self, seed: int) -> AccuracyOptions:
        check_integer("seed", seed)
        if not seed:
            return self
        schedule = tuple(replace(options, seed=int(seed)) for options in self.sampler_schedule)
        return replace(self, sampler_schedule=schedule)


QUERY_ACCURACY = AccuracyOptions(
    sampler_schedule=(SamplerOptions(8, 1024, 3), SamplerOptions(8, 2048, 8), SamplerOptions(8, 8192, 16)),
    tolerance=0.02,
    log_tolerance=0.04,
    grid_points=4097,
)
BATCH_ACCURACY = AccuracyOptions(
    sampler_schedule=(SamplerOptions(8, 32, 3), SamplerOptions(8, 128, 6)),
    tolerance=0.15,
    log_tolerance=0.15,
    grid_points=GRID_POINTS,
)


def label_target_blocks(network: NetworkParts, evidence: Evidence, scope: Sequence[int]) -> np.ndarray:
    """Return labels [variable, row] of the blocks that intersect `scope`. No other block affects its posterior."""
    labels = label_blocks(network, evidence, find_relevant_cells(network, evidence, scope))
    return np.where(np.any([labels == labels[variable] for variable in scope], axis=0), labels, NO_INDEX)


def solve_variable(
    network: NetworkParts, evidence: Evidence, variable: int, labels: np.ndarray, point_count: int
) -> Iterator[tuple[np.ndarray, Marginals | np.ndarray]]:
    """Yield batches of the rows that need no sampling, with `Marginals` or probabilities [row, state] of `variable`."""
    n_states = network.numbering.n_states[variable]
    if len(rows := np.flatnonzero(evidence.codes[variable] >= 0)):
        observed = evidence.get_observed(network, variable, as_child=True)[rows]
        yield rows, observed[:, None] == np.arange(n_states) if n_states else Marginals.from_constants(observed)
    for blocks in Blocks.group_by_size(network, evidence, labels):
        for solution in solve_exactly(blocks, point_count)[0]:
            rows = solution.blocks.rows
            is_target = solution.blocks.members == variable
            if isinstance(solution, GaussianSolution):
                stds = compute_norms(solution.loadings[is_target])
                yield rows, Marginals.from_normal(solution.means[is_target], stds)
            elif isinstance(solution, GridSolution):
                yield rows, Marginals.from_points(solution.values, solution.weights)
            else:
                assert isinstance(solution, ParticleSolution)
                yield rows, sum_weights_by_state(solution.values[is_target], solution.weights[:, 0], n_states)


def sample_until_precise[Summary](
    network: NetworkParts,
    evidence: Evidence,
    selected: np.ndarray,
    cells: np.ndarray,
    accuracy: AccuracyOptions,
    summarize: Callable[[PosteriorDraws, int], tuple[Summary, np.ndarray]],
) -> Iterator[tuple[np.ndarray, Summary]]:
    """Yield batches of the `selected` rows with their summaries. An imprecise row is yielded again with a better one.

    `summarize` takes the draws and the number of islands. It returns the summary, and each row's standard error in
    posterior standard deviations.
    """
    pending = np.flatnonzero(selected)
    for sampler_options in accuracy.sampler_schedule:
        draw_count = sampler_options.island_count * sampler_options.particle_count * _DRAWS_PER_PARTICLE
        noise = NoiseSource(draw_count, sampler_options)
        imprecise_rows = []
        for rows, draws in iter_draw_batches(network, evidence.take(pending), cells[:, pending], noise):
            summary, errors = summarize(draws, sampler_options.island_count)
            imprecise_rows.append(pending[rows[errors > accuracy.tolerance]])
            yield pending[rows], summary
        if not len(pending := np.concatenate(imprecise_rows)):
            return


def summarize_draws(
    draws: PosteriorDraws, island_count: int, scope: Sequence[int], cuts: dict[int, np.ndarray]
) -> tuple[PosteriorBatch, np.ndarray]:
    """Return the posterior of `scope`, and each row's standard error in posterior standard deviations.

    A continuous variable is discretized at its `cuts`. One without cuts must be alone in `scope`.
    """
    sizes = [
        len(cuts[variable]) + 1 if variable in cuts else draws.network.numbering.n_states[variable]
        for variable in scope
    ]
    if sizes == [0]:
        values = draws.get_values(scope[0])
        errors = _compute_standard_error(values.reshape(len(values), -1, island_count).mean(axis=1))
        marginals = Marginals.from_points(
            np.sort(values, axis=1), np.full(values.shape[1], 1 / values.shape[1]), errors
        )
        return marginals, errors / (marginals.stds + 1e-300)
    n_rows = draws.evidence.n_rows
    if len(scope) == 1 and not cuts and sizes[0] <= _MAX_AVERAGED_STATES:
        by_island = _compute_full_conditional(draws, scope[0]).reshape(n_rows, -1, island_count, sizes[0]).mean(axis=1)
    else:
        states = [
            cuts[variable].searchsorted(draws.get_values(variable))
            if variable in cuts
            else draws.get_values(variable, as_child=True)
            for variable in scope
        ]
        cells = np.broadcast_to(np.ravel_multi_index(tuple(states), sizes), (n_rows, draws.n_draws))
        cells = cells.reshape(n_rows, -1, island_count).swapaxes(1, 2).reshape(n_rows * island_count, -1)
        weights = np.full(cells.shape, 1 / cells.shape[1])
        by_island = sum_weights_by_state(cells, weights, prod(sizes)).reshape(n_rows, island_count, -1)
    errors = _compute_standard_error(by_island)
    # An indicator's standard deviation is at most 0.5.
    return np.array([by_island.mean(axis=1), errors]), errors.max(axis=1) / 0.5


def sum_weights_by_state(states: np.ndarray, weights: np.ndarray, n_states: int) -> np.ndarray:
    """Return the total weight [row, state], from `states` and `weights` of shape [row, point]."""
    cells = states + n_states * np.arange(len(states))[:, None]
    return np.bincount(cells.ravel(), weights.ravel(), n_states * len(states)).reshape(-1, n_states)


def _compute_full_conditional(draws: PosteriorDraws, variable: int) -> np.ndarray:
    """Return the distribution [row, draw, state] of `variable` given each draw of its Markov blanket.

    Averaging these (Rao-Blackwellization) resolves rare states that counting draws would miss.
    """
    network = draws.network
    evidence = draws.evidence
    model = network.numbering.models[variable]
    families = network.numbering.families
    assert isinstance(model, DiscreteModel)
    log_weights = np.zeros((evidence.n_rows, draws.n_draws, model.n_states))
    log_weights += model.log_probabilities([draws.get_values(member) for member in families[variable][:-1]])
    if variable in evidence.log_likelihoods:
        log_weights += evidence.log_likelihoods[variable][:, None]
    is_active = evidence.get_likelihood_mask() | draws.cells
    for child, family in enumerate(families):
        if variable in family[:-1] and len(rows := np.flatnonzero(is_active[child])):
            *parents, child_values = (
                draws.get_values(member, rows, as_child=member == child)[..., None] for member in family
            )
            parents[family.index(variable)] = np.arange(model.n_states)
            log_weights[rows] += network.numbering.models[child].log_density(child_values, parents)
    return normalize_log_weights(log_weights)[0]


def _compute_standard_error(by_island: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean over the islands, which are on axis 1."""
    island_count = by_island.shape[1]
    deviations = np.moveaxis(by_island - by_island.mean(axis=1, keepdims=True), 1, -1)
    return compute_norms(deviations) / np.sqrt(island_count * (island_count - 1))
