"""Queries on encoded evidence, dispatched to variable elimination where possible and otherwise to `hybrid`."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from hbnlib.cpds.base import ContinuousModel
from hbnlib.cpds.discretizers import Bins, Normals
from hbnlib.data.schema import MISSING
from hbnlib.inference.distribution import Marginals, compute_normal_scores, compute_norms, mix_means
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.exact import queries
from hbnlib.inference.exact.sampling import sample_states
from hbnlib.inference.hybrid import posteriors, solvers
from hbnlib.inference.hybrid.blocks import NO_INDEX, find_relevant_cells
from hbnlib.inference.hybrid.closed_forms import compute_mixture
from hbnlib.inference.hybrid.posteriors import BATCH_ACCURACY, QUERY_ACCURACY, AccuracyOptions, PosteriorBatch
from hbnlib.inference.hybrid.solutions import NoiseSource
from hbnlib.inference.hybrid.virtual_evidence import EXTERIOR_PENALTY
from hbnlib.inference.limits import TooLargeError
from hbnlib.inference.network_parts import NetworkParts

RowLabels = Sequence[Hashable] | None  # row labels, for the error message about a row of probability zero
_MAX_ROW_CELLS = 4096  # total size of the per-row factors of one row
_BATCH_CELLS = 2**24
_MAX_MIXTURE_COMPONENTS = 32  # a larger mixture is more expensive than sampling
_MAX_BATCH_COMPONENTS = 2**13


def assign_most_probable_states(network: NetworkParts, evidence: Evidence, variables: Sequence[int]) -> Evidence:
    """Replace, in place, each measurement of `variables` by its most probable mixture component.

    Each assignment is conditional on that measurement only.
    """
    for variable in variables:
        if variable in evidence.log_likelihoods and variable in evidence.values:
            no_evidence = Evidence.create_empty(network, 1)
            prior = compute_joint_posterior(network, no_evidence, [variable], QUERY_ACCURACY)[0].clip(1e-300)
            components = (evidence.log_likelihoods.pop(variable) + np.log(prior)).argmax(axis=1)
            evidence.codes[variable] = np.where(np.isnan(evidence.values[variable]), MISSING, components)
    return evidence


def compute_joint_posterior(
    network: NetworkParts,
    evidence: Evidence,
    scope: Sequence[int],
    accuracy: AccuracyOptions,
    labels: RowLabels = None,
    cuts: dict[int, np.ndarray] | None = None,
) -> np.ndarray:
    """Return the joint posterior of `scope` and its standard errors, with shape [2, row, configuration].

    `cuts` must have the bin edges of each continuous variable in `scope`.
    """
    if network.has_only_tables:
        (joint,), log_likelihoods = queries.compute_exact_posteriors(network, evidence, [scope])
        queries.check_nonzero_probability(network, evidence, log_likelihoods, labels)
        return _stack_zero_errors(joint)
    cuts = cuts or {}
    cell_count = prod(
        len(cuts[variable]) + 1 if variable in cuts else network.numbering.n_states[variable] for variable in scope
    )
    probabilities = np.zeros((2, evidence.n_rows, cell_count))
    for rows, posterior in compute_posteriors(network, evidence, scope, accuracy, labels, cuts):
        probabilities[:, rows] = posterior.discretize(cuts[scope[0]]) if isinstance(posterior, Marginals) else posterior
    return probabilities


def compute_distributions(
    network: NetworkParts, evidence: Evidence, variable: int, accuracy: AccuracyOptions, labels: RowLabels = None
) -> Iterator[tuple[np.ndarray | slice, Marginals]]:
    """Yield batches as `compute_posteriors` does, for an unobserved continuous column in its original units."""
    for rows, posterior in compute_posteriors(network, evidence, [variable], accuracy, labels):
        if not isinstance(posterior, Marginals):
            posterior = build_mixture_marginals(network.numbering.discretizers[variable], *posterior)
        yield rows, posterior


def compute_means(
    network: NetworkParts, evidence: Evidence, variable: int, accuracy: AccuracyOptions, labels: RowLabels = None
) -> np.ndarray:
    """Return the posterior mean of an unobserved continuous column and its standard error, with shape [2, row]."""
    result = np.empty((2, evidence.n_rows))
    for rows, posterior in compute_posteriors(network, evidence, [variable], accuracy, labels):
        if isinstance(posterior, Marginals):
            result[:, rows] = posterior.means, posterior.standard_errors
        else:
            result[:, rows] = mix_means(network.numbering.discretizers[variable].state_means, *posterior)
    return result


def compute_posteriors(
    network: NetworkParts,
    evidence: Evidence,
    scope: Sequence[int],
    accuracy: AccuracyOptions,
    labels: RowLabels = None,
    cuts: dict[int, np.ndarray] | None = None,
    exact_only: bool = False,
) -> Iterator[tuple[np.ndarray | slice, PosteriorBatch]]:
    """Yield batches of row indices with the posterior of `scope`, each row from the first applicable solver.

    A row is yielded again if it is resampled with more particles. `exact_only` omits the rows that need sampling, and
    the check that the evidence has positive probability.
    """
    if network.has_only_tables:
        yield slice(None), compute_joint_posterior(network, evidence, scope, accuracy, labels)
        return
    if not exact_only:
        check_evidence(network, evidence, labels)
    blocks = posteriors.label_target_blocks(network, evidence, scope)
    is_continuous = np.array(network.numbering.n_states) == 0
    continuous_counts = (blocks[is_continuous] != NO_INDEX).sum(axis=0)
    pending = np.ones(evidence.n_rows, bool)
    if len(scope) == 1:
        if is_continuous[scope[0]]:
            candidates = continuous_counts == 1 if exact_only else pending
            for rows, mixture in _mix_over_parents(network, evidence, scope[0], candidates, accuracy):
                pending[rows] = False
                blocks[:, rows] = NO_INDEX
                yield rows, mixture
        for rows, posterior in posteriors.solve_variable(network, evidence, scope[0], blocks, accuracy.grid_points):
            pending[rows] = False
            yield rows, posterior if isinstance(posterior, Marginals) else _stack_zero_errors(posterior)
    if not is_continuous[list(scope)].any():
        with suppress(TooLargeError):
            for rows, batch in _batch_for_elimination(network, evidence, pending & (continuous_counts == 0)):
                joint = queries.compute_exact_posteriors(network, batch, [scope])[0][0]
                pending[rows] = False
                yield rows, _stack_zero_errors(joint)
    if pending.any() and not exact_only:
        summarize = partial(posteriors.summarize_draws, scope=scope, cuts=cuts or {})
        yield from posteriors.sample_until_precise(network, evidence, pending, blocks != NO_INDEX, accuracy, summarize)


def _mix_over_parents(
    network: NetworkParts, evidence: Evidence, variable: int, candidates: np.ndarray, accuracy: AccuracyOptions
) -> Iterator[tuple[np.ndarray, Marginals]]:
    """Solve the `candidates` rows in which `variable` has no downstream evidence and no missing continuous parent.

    The posterior of the continuous `variable` is then its CPD, mixed over the posterior of its missing discrete
    parents.
    """
    parents = np.array(network.numbering.families[variable][:-1], int)
    state_counts = np.array(network.numbering.n_states)[parents]
    has_downstream_evidence = find_relevant_cells(network, evidence)[variable]
    rows = np.flatnonzero(candidates & (evidence.codes[variable] < 0) & ~has_downstream_evidence)
    missing = evidence.codes[np.ix_(parents, rows)] < 0
    patterns, pattern_indices = np.unique(np.packbits(missing, axis=0), axis=1, return_inverse=True)
    for pattern_index in range(patterns.shape[1]):
        group = np.flatnonzero(pattern_indices == pattern_index)
        is_missing = missing[:, group[0]]
        shape = state_counts[is_missing].tolist()
        if not 0 < prod(shape) <= _MAX_MIXTURE_COMPONENTS:
            continue
        scope = parents[is_missing].tolist()
        states = dict(zip(scope, np.indices(shape).reshape(len(shape), 1, prod(shape)), strict=True))
        for indices in np.array_split(rows[group], 1 + len(group) * prod(shape) // _MAX_BATCH_COMPONENTS):
            batch = evidence.take(indices)
            if scope:
                weights = compute_joint_posterior(network, batch, scope, accuracy)
            else:
                weights = _stack_zero_errors(np.ones((len(indices), 1)))
            values = [
                states[parent] if parent in states else batch.get_observed(network, parent)[:, None]
                for parent in parents.tolist()
            ]
            model = network.numbering.models[variable]
            assert isinstance(model, ContinuousModel)
            yield indices, compute_mixture(model, values, weights[0], weights[1], accuracy.grid_points)


def compute_all_marginals(network: NetworkParts, evidence: Evidence, accuracy: AccuracyOptions) -> list[PosteriorBatch]:
    """Return the posterior marginal of every variable given one row. All sampled marginals use the same draws."""
    variables = range(len(network.nodes))
    if network.has_only_tables:
        with suppress(TooLargeError):  # the fallback queries each node separately, which involves fewer ancestors
            joints, log_likelihoods = queries.compute_exact_posteriors(
                network, evidence, [[variable] for variable in variables]
            )
            queries.check_nonzero_probability(network, evidence, log_likelihoods)
            return list(map(_stack_zero_errors, joints))
    check_evidence(network, evidence)
    marginals = {
        variable: posterior
        for variable in variables
        for _, posterior in compute_posteriors(network, evidence, [variable], accuracy, exact_only=True)
    }
    if remaining := [variable for variable in variables if variable not in marginals]:

        def summarize(
            draws: solvers.PosteriorDraws, island_count: int
        ) -> tuple[tuple[PosteriorBatch, ...], np.ndarray]:
            summaries = (posteriors.summarize_draws(draws, island_count, [variable], {}) for variable in remaining)
            estimates, errors = zip(*summaries, strict=True)
            return estimates, np.mean(errors, axis=0)

        unobserved = evidence.codes < 0
        for _, estimates in posteriors.sample_until_precise(
            network, evidence, np.ones(1, bool), unobserved, accuracy, summarize
        ):
            marginals |= zip(remaining, estimates, strict=True)
    return [marginals[variable] for variable in variables]


def compute_log_likelihoods(
    network: NetworkParts, evidence: Evidence, accuracy: AccuracyOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log-probability (log-density if it has continuous values) and its standard error."""
    if network.has_only_tables:
        log_likelihoods = queries.compute_exact_log_likelihoods(network, evidence)
        errors = np.zeros(evidence.n_rows)
    else:
        log_likelihoods, errors = _compute_hybrid_log_likelihoods(network, evidence, accuracy)
    for variable in (*evidence.values, *evidence.positions):
        if variable not in evidence.intervened:
            discretizer = network.numbering.discretizers.get(variable)
            if isinstance(discretizer, Bins):
                log_likelihoods += discretizer.log_density(evidence.values[variable])
            else:
                log_likelihoods -= evidence.compute_unknown_level_penalty(variable)
    return log_likelihoods, errors


def _compute_hybrid_log_likelihoods(
    network: NetworkParts, evidence: Evidence, accuracy: AccuracyOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-likelihoods and their standard errors for a network in which some node has no CPT."""
    log_likelihoods, errors = np.zeros((2, evidence.n_rows))
    pending = np.ones(evidence.n_rows, bool)
    is_continuous = np.array(network.numbering.n_states) == 0
    # Up to 2 missing discrete values are enumerated.
    use_elimination = (evidence.codes[~is_continuous] < 0).sum(axis=0) > 2
    if use_elimination.any():
        use_elimination &= ~find_relevant_cells(network, evidence)[is_continuous].any(axis=0)
    with suppress(TooLargeError):
        for rows, batch in _batch_for_elimination(network, evidence, use_elimination):
            log_likelihoods[rows] = queries.compute_exact_log_likelihoods(network, batch)
            pending[rows] = False
    for sampler_options in accuracy.sampler_schedule:
        if len(rows := np.flatnonzero(pending)):
            batch = evidence if pending.all() else evidence.take(rows)
            log_likelihoods[rows], errors[rows] = solvers.compute_block_log_likelihoods(network, batch, sampler_options)
            pending = errors > accuracy.log_tolerance
    if evidence.likelihood_functions:
        log_likelihoods[log_likelihoods < -EXTERIOR_PENALTY / 2] = -np.inf
    return log_likelihoods, errors


def sample_posterior(
    network: NetworkParts, evidence: Evidence, draw_count: int, rng: np.random.Generator
) -> Sequence[np.ndarray]:
    """Return `draw_count` posterior draws of each variable given one row, as state codes or continuous values."""
    if network.has_only_tables:
        return list(sample_states(network, evidence, draw_count, rng))
    if not draw_count:
        return [column[:0] for column in sample_posterior(network, evidence, 1, rng)]
    check_evidence(network, evidence)
    sampler_options = QUERY_ACCURACY.sampler_schedule[1]
    # With more particles than draws, few draws are duplicates.
    particle_count = 2 * int(np.clip(draw_count // 4, 512, 2**14))
    sampler_options = replace(sampler_options, particle_count=particle_count, seed=int(rng.integers(2**31)))
    draws = solvers.PosteriorDraws(network, evidence, evidence.codes < 0, NoiseSource(draw_count, sampler_options, rng))
    samples = (draws.get_values(variable, as_child=True)[0] for variable in range(len(network.nodes)))
    return [column if len(column) == draw_count else column.repeat(draw_count) for column in samples]


def _stack_zero_errors(probabilities: np.ndarray) -> np.ndarray:
    """Stack exact probabilities with standard errors of zero."""
    stacked = np.zeros((2, *probabilities.shape))
    stacked[0] = probabilities
    return stacked


def _batch_for_elimination(
    network: NetworkParts, evidence: Evidence, selected: np.ndarray
) -> Iterator[tuple[np.ndarray, Evidence]]:
    """Yield the `selected` rows in batches for variable elimination, unless their per-row factors are too large."""
    if not len(rows := np.flatnonzero(selected)):
        return
    n_states = np.array(network.numbering.n_states)
    scopes = queries.find_row_factor_scopes(network, evidence.take(rows)).values()
    n_cells = 1 + sum(prod(n_states[members].tolist()) for members in scopes)
    if n_cells <= _MAX_ROW_CELLS:
        for batch in np.array_split(rows, 1 + len(rows) * n_cells // _BATCH_CELLS):
            yield batch, evidence.take(batch)


def check_evidence(network: NetworkParts, evidence: Evidence, labels: RowLabels = None) -> None:
    """Reject evidence of probability zero, which only a zero in a CPT or in a likelihood can cause."""
    if (
        evidence.likelihood_functions
        or any(not table.all() for table in network.tables.values())
        or any(np.isinf(log_likelihoods).any() for log_likelihoods in evidence.log_likelihoods.values())
    ):
        log_likelihoods = compute_log_likelihoods(network, evidence, BATCH_ACCURACY)[0]
        queries.check_nonzero_probability(network, evidence, log_likelihoods, labels)


def build_mixture_marginals(discretizer: Bins | Normals, probabilities: np.ndarray, errors: np.ndarray) -> Marginals:
    """Return the distributions of a discretized column, given the `probabilities` [row, state] of its states."""
    means, mean_errors = mix_means(discretizer.state_means, probabilities, errors)
    stds = compute_norms(
        np.sqrt(probabilities) * np.hypot(discretizer.state_means - means[:, None], discretizer.spreads)
    )
    scores = compute_normal_scores(probabilities @ discretizer.cdfs(discretizer.grid).T)
    return Marginals(np.broadcast_to(discretizer.grid, scores.shape), scores, means, stds, mean_errors)
