"""Sampling from a network of CPTs: exactly, or by likelihood weighting where exact inference is too large."""

from collections.abc import Sequence
from math import prod

import numpy as np

from hbnlib.inference.evidence import Evidence
from hbnlib.inference.exact.categorical import sample_categorical
from hbnlib.inference.exact.elimination import compute_posterior_cpts
from hbnlib.inference.exact.queries import build_factors, check_nonzero_probability, compute_exact_log_likelihoods
from hbnlib.inference.factors import compute_logs
from hbnlib.inference.hybrid.blocks import find_relevant_cells
from hbnlib.inference.network_parts import NetworkParts

_BATCH_CELLS = 2**24
MIN_EFFECTIVE_SAMPLE_SIZE = 30  # below this, the estimated standard error is unreliable


def sample_states(network: NetworkParts, evidence: Evidence, draw_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return codes [variable, draw], drawn independently from the exact posterior given one row."""
    numbering = network.numbering
    codes = evidence.codes.repeat(draw_count, axis=1)
    pending = evidence.codes[:, 0] < 0
    if evidence.positions or (evidence.get_likelihood_mask()[:, 0] & (np.array(numbering.n_states) > 1)).any():
        check_nonzero_probability(network, evidence, compute_exact_log_likelihoods(network, evidence))
        for family, table in compute_posterior_cpts(*build_factors(network, evidence), evidence.codes):
            sample_categorical(table, codes, family.tolist(), rng)
            pending[family[-1]] = False
    for variable in np.flatnonzero(pending).tolist():
        sample_categorical(network.tables[numbering.order[variable]], codes, numbering.families[variable], rng)
    return codes


def run_likelihood_weighting(
    network: NetworkParts, evidence: Evidence, scope: Sequence[int], draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Estimate the joint posterior of `scope`, and return it with its standard errors and the effective sample size."""
    numbering = network.numbering
    shape = [numbering.n_states[variable] for variable in scope]
    is_relevant = find_relevant_cells(network, evidence, scope) | evidence.get_likelihood_mask()

    log_weights = np.zeros(draws)
    cells = np.empty(draws, np.intp)
    batch_size = max(1, _BATCH_CELLS // len(numbering.order))
    for start in range(0, draws, batch_size):
        batch_log_weights = log_weights[start : start + batch_size]
        codes = evidence.codes.repeat(len(batch_log_weights), axis=1)
        for variable in np.flatnonzero(is_relevant).tolist():
            table = network.tables[numbering.order[variable]]
            family = numbering.families[variable]
            if evidence.codes[variable, 0] >= 0:
                batch_log_weights += compute_logs(table)[tuple(codes[family])]
                continue
            # Conditioning the proposal on the virtual evidence lowers the weights' variance.
            if variable in evidence.log_likelihoods:
                log_joint = compute_logs(table) + evidence.log_likelihoods[variable][0]
                log_totals = np.logaddexp.reduce(log_joint, axis=-1)
                batch_log_weights += log_totals[tuple(codes[family[:-1]])]
                table = np.exp(log_joint - log_totals[..., None])
            sample_categorical(table, codes, family, rng)
        cells[start : start + batch_size] = np.ravel_multi_index(tuple(codes[list(scope)]), shape)

    weights = np.exp(log_weights - log_weights.max()) if log_weights.max() > -np.inf else np.zeros(draws)
    effective_size = weights.sum() ** 2 / max((weights**2).sum(), 1)
    if effective_size < MIN_EFFECTIVE_SAMPLE_SIZE:
        raise ValueError(
            f"The evidence is impossible, or so unlikely that draws={draws:,} gives an effective sample size of "
            f"{effective_size:.0f}. An estimate needs {MIN_EFFECTIVE_SAMPLE_SIZE}: increase draws."
        )
    weights /= weights.sum()
    probabilities = np.bincount(cells, weights, prod(shape))
    squared_weights = np.bincount(cells, weights**2, prod(shape))
    variances = (
        squared_weights * (1 - probabilities) ** 2 + (squared_weights.sum() - squared_weights) * probabilities**2
    )
    # The last term gives a positive standard error to a state that was never drawn.
    return probabilities, np.sqrt(variances + effective_size**-2.0), float(effective_size)
