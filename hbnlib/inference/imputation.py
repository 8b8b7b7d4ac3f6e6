"""Imputation of missing values, and the surprisal of observed values."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from hbnlib.cpds.base import ContinuousModel, DiscreteModel, select_state
from hbnlib.inference import dispatch
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.hybrid.blocks import find_relevant_cells, find_unobserved_ancestors, label_blocks
from hbnlib.inference.hybrid.posteriors import BATCH_ACCURACY, sum_weights_by_state
from hbnlib.inference.hybrid.solutions import NoiseSource, SamplerOptions
from hbnlib.inference.hybrid.solvers import iter_draw_batches
from hbnlib.inference.network_parts import NetworkParts

_AVERAGED_DRAW_COUNT = 256  # per imputed mean; Monte Carlo error then adds at most 0.2% to its error
_PARENT_DRAW_COUNT = 16
# No standard error is needed, and a few large islands minimize the bias.
_IMPUTATION_SAMPLER_OPTIONS = SamplerOptions(2, 256, 4)


def find_missing_cells(evidence: Evidence, variables: Sequence[int]) -> np.ndarray:
    """Return a mask [variable, row] of the missing values of `variables`.

    A column that is modeled by mixture components counts as observed where its continuous value is.
    """
    missing = np.zeros(evidence.codes.shape, bool)
    for variable in variables:
        missing[variable] = (
            np.isnan(evidence.values[variable]) if variable in evidence.values else evidence.codes[variable] < 0
        )
    return missing


def impute_cells(
    network: NetworkParts,
    evidence: Evidence,
    missing: np.ndarray,
    n_draws: int | None,
    seed: int,
    labels: dispatch.RowLabels,
) -> dict[int, np.ndarray]:
    """Return an array [missing cell, draw] of values or state codes for each variable with missing values.

    If `n_draws` is None there is one column: the posterior mean of a continuous value, or the most probable state given
    the states chosen before it.
    """
    rows = np.flatnonzero(missing.any(axis=0))
    if not len(rows):
        return {}
    evidence = evidence.take(rows)
    missing = missing[:, rows]
    dispatch.check_evidence(network, evidence, None if labels is None else [labels[row] for row in rows.tolist()])
    rng = np.random.default_rng(seed) if n_draws else None
    # Without draws, a discretized column that is given as measurements gets its mean, as a continuous one does.
    averaged = set() if rng else evidence.values.keys() & network.numbering.discretizers.keys()
    if network.has_only_tables:
        runs = [_impute_sequentially(network, evidence, missing, averaged, rng) for _ in range(n_draws or 1)]
        values = {variable: np.column_stack([run[variable] for run in runs]) for variable in runs[0]}
    else:
        noise = NoiseSource(n_draws or _AVERAGED_DRAW_COUNT, replace(_IMPUTATION_SAMPLER_OPTIONS, seed=seed), rng)
        values = _impute_from_draws(network, evidence, missing, averaged, noise)
    for variable, discretizer in network.numbering.discretizers.items():
        if rng and variable in values and variable in evidence.values:
            values[variable] = discretizer.draw(values[variable].ravel(), rng).reshape(values[variable].shape)
    return values


def _impute_sequentially(
    network: NetworkParts, evidence: Evidence, missing: np.ndarray, averaged: set[int], rng: np.random.Generator | None
) -> dict[int, np.ndarray]:
    """Query one variable at a time: the means of `averaged` first, then each state given those chosen before it."""
    evidence = replace(evidence, codes=evidence.codes.copy())
    values = {}
    for variable in sorted(np.flatnonzero(missing.any(axis=1)).tolist(), key=lambda variable: variable not in averaged):
        rows = np.flatnonzero(missing[variable])
        probabilities = dispatch.compute_joint_posterior(network, evidence.take(rows), [variable], BATCH_ACCURACY)[0]
        if variable in averaged:
            values[variable] = probabilities @ network.numbering.discretizers[variable].state_means
            continue
        if rng:
            values[variable] = select_state(rng.standard_normal(len(rows)), probabilities)
        else:
            values[variable] = probabilities.argmax(axis=1)
        evidence.codes[variable, rows] = values[variable]
    return values


def _impute_from_draws(
    network: NetworkParts, evidence: Evidence, missing: np.ndarray, averaged: set[int], noise: NoiseSource
) -> dict[int, np.ndarray]:
    """Sample all missing values of a row jointly, so that each block is solved once rather than once per member."""
    numbering = network.numbering
    cells = find_unobserved_ancestors(network, evidence, missing | evidence.get_likelihood_mask())
    batches_by_variable: dict[int, list[np.ndarray]] = {
        variable: [] for variable in np.flatnonzero(missing.any(axis=1)).tolist()
    }
    for batch, draws in iter_draw_batches(network, evidence, cells, noise):
        # Track, per block, the draws that agree with the states chosen so far, so that these are jointly possible.
        labels = label_blocks(network, draws.evidence, draws.cells)
        block_indices = np.unique(labels + (len(labels) + 1) * np.arange(len(batch)), return_inverse=True)[1]
        is_consistent = np.ones((block_indices.max() + 1, noise.n_draws), bool)
        for variable, batches in batches_by_variable.items():
            if not len(rows := np.flatnonzero(missing[variable, batch])):
                continue
            samples = draws.get_values(variable, rows, as_child=True)
            model = numbering.models[variable]
            if noise.rng:
                values = samples
            elif variable in averaged:
                values = numbering.discretizers[variable].state_means[samples].mean(axis=1, keepdims=True)
            elif isinstance(model, ContinuousModel):
                values = samples.mean(axis=1, keepdims=True)
                has_missing_parent = draws.cells[numbering.families[variable][:-1]][:, rows].any(axis=0)
                is_exact = ~(draws.has_evidence_below[variable, rows] | has_missing_parent)
                if is_exact.any():
                    _, parents = draws.evidence.get_family(network, variable, rows[is_exact])
                    values[is_exact, 0] = model.compute_mean(parents)
            else:
                state_counts = sum_weights_by_state(
                    samples, is_consistent[block_indices[variable, rows]], model.n_states
                )
                values = state_counts.argmax(axis=1, keepdims=True)
                is_consistent[block_indices[variable, rows]] &= samples == values
            batches.append(values)
    return {variable: np.concatenate(batches) for variable, batches in batches_by_variable.items()}


def compute_surprisals(
    network: NetworkParts, evidence: Evidence, variables: Sequence[int], seed: int
) -> dict[Hashable, np.ndarray]:
    """Return the negative log tail probability of each value given its parents; NaN where it is missing.

    Missing parents are sampled conditional on the whole row, so that they cause no false positives.
    """
    observed = ~find_missing_cells(evidence, variables)
    surprisals = np.full(evidence.codes.shape, np.nan)
    noise = NoiseSource(_PARENT_DRAW_COUNT, SamplerOptions(2, 32, 3, seed))
    for batch, draws in iter_draw_batches(network, evidence, find_relevant_cells(network, evidence), noise):
        for variable in variables:
            if not len(rows := np.flatnonzero(observed[variable, batch])):
                continue
            model = network.numbering.models[variable]
            discretizer = network.numbering.discretizers.get(variable)
            parents = [draws.get_values(parent, rows) for parent in network.numbering.families[variable][:-1]]
            if discretizer and variable in evidence.values:
                assert isinstance(model, DiscreteModel)
                log_values = model.log_probabilities(parents) + np.zeros((len(rows), 1, 1))
                log_tails = discretizer.log_tail(
                    draws.evidence.values[variable][rows], _compute_log_mean_exp(log_values)
                )
            else:
                child = draws.get_values(variable, rows, as_child=True)
                log_tails = _compute_log_mean_exp(model.log_tail(child, parents))
            surprisals[variable, batch[rows]] = np.maximum(-log_tails, 0)
    return {
        network.numbering.order[variable]: surprisals[variable] + evidence.compute_unknown_level_penalty(variable)
        for variable in variables
    }


def _compute_log_mean_exp(log_values: np.ndarray) -> np.ndarray:
    """Return log(mean(exp(log_values))) over axis 1."""
    return np.logaddexp.reduce(log_values, axis=1) - np.log(log_values.shape[1])
