"""Hamiltonian Monte Carlo (HMC) on CPTs in natural coordinates, in which no probability reaches 0 or 1.

The target is the power posterior p(D | theta)^beta * prod(theta^prior). Arrays are indexed [run, cell].
"""

import numpy as np

from hbnlib.fitting.em import IncompleteFamilies

_LEAPFROG_STEPS = 10


def evaluate_posterior(
    data: IncompleteFamilies, prior: np.ndarray, logits: np.ndarray, beta: float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ln theta, which is the log-softmax of `logits`; ln p(D | theta); and the gradient of the log target."""
    layout = data.layout
    log_tables = logits - np.logaddexp.reduceat(logits, layout.starts, axis=1).repeat(layout.widths, axis=1)
    log_likelihood, counts = data.compute_expected_counts(log_tables)
    weights = prior + beta * counts
    gradient = weights - np.exp(log_tables) * layout.sum_cells(weights).repeat(layout.widths, axis=1)
    return log_tables, log_likelihood, gradient


def run_hmc_step(
    data: IncompleteFamilies,
    prior: np.ndarray,
    logits: np.ndarray,
    beta: float,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Make one transition of each run, and return its new ln theta and ln p(D | theta).

    `counts` scale the step sizes. They must not depend on `logits`, or the transition would not be reversible.
    """
    sample_sizes = data.layout.sum_cells(prior + beta * counts).repeat(data.layout.widths)
    step_sizes = rng.uniform(0.2, 2.4, (len(logits), 1)) / np.sqrt(sample_sizes)
    log_tables, log_likelihood, gradient = evaluate_posterior(data, prior, logits, beta)
    momentum = rng.standard_normal(logits.shape)
    initial_energy = (momentum**2).sum(axis=1) / 2 - beta * log_likelihood - log_tables @ prior
    proposal = log_tables
    for _ in range(_LEAPFROG_STEPS):
        momentum += step_sizes / 2 * gradient
        proposal, proposal_likelihood, gradient = evaluate_posterior(
            data, prior, proposal + step_sizes * momentum, beta
        )
        momentum += step_sizes / 2 * gradient
    energy = (momentum**2).sum(axis=1) / 2 - beta * proposal_likelihood - proposal @ prior
    accepted = energy - initial_energy < rng.exponential(size=len(logits))
    return np.where(accepted[:, None], proposal, log_tables), np.where(accepted, proposal_likelihood, log_likelihood)
