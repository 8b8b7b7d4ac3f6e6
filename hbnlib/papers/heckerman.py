"""Bayesian learning of a network of CPTs, with the section and equation numbers of an account of Heckerman's tutorial.

An array concatenates the cells ijk of all CPTs: node i in state k, with its parents in configuration j. A `layout`
groups the cells by ij. `prior` is alpha_ijk, `counts` is N_ijk, and `theta` is theta_ijk of equation (4).

References
----------
Heckerman (1995), A tutorial on learning with Bayesian networks, Microsoft Research, MSR-TR-95-06.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import gammaln, logsumexp, softmax, xlogy

from hbnlib.fitting.em import TINY, EMOptions, EMRun, FamilyCounts, IncompleteFamilies, run_squarem
from hbnlib.fitting.hamiltonian import evaluate_posterior, run_hmc_step
from hbnlib.inference.factors import DistributionLayout, compute_logs
from hbnlib.inference.network_parts import FitRecord
from hbnlib.search.enumeration import enumerate_scored_dags
from hbnlib.search.parent_sets import ParentSets

# Section 2: the parameters of a given structure.


def compute_posterior_means(layout: DistributionLayout, prior: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mean of each theta_ijk. By equation (5), each distribution ij is updated independently."""
    posterior = prior + counts  # equation (6): the parameters of the Dirichlet posterior
    return layout.normalize(posterior)  # equation (7): the factors of the next row's probability


def iterate_em(data: IncompleteFamilies, prior: np.ndarray, log_theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log posterior density in natural coordinates, up to a constant, and ln theta after one iteration."""
    log_likelihood, expected_counts = data.compute_expected_counts(log_theta)  # E step
    theta = compute_posterior_means(data.layout, prior, expected_counts)  # M step
    return log_likelihood + log_theta @ prior, np.log(theta + TINY)


def find_local_modes(
    data: IncompleteFamilies, prior: np.ndarray, options: EMOptions, start: np.ndarray | None
) -> list[EMRun]:
    """Run EM `options.restarts` times: from `start`, if it is given, and from draws of a flat Dirichlet."""
    rng = np.random.default_rng(options.seed)
    runs: list[EMRun] = []
    while remaining_count := options.restarts - len(runs):
        theta = data.layout.normalize(rng.exponential(size=(min(data.batch_size, remaining_count), len(prior))))
        if start is not None and not runs:
            theta[0] = start
        runs += run_squarem(partial(iterate_em, data, prior), data, np.log(theta + TINY), options)
    return runs


def learn_parameters(
    data: FamilyCounts, prior: np.ndarray, options: EMOptions, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, FitRecord]:
    """Return theta, the expected counts and the diagnostics. EM estimates only the families with incomplete data."""
    theta = compute_posterior_means(data.layout, prior, data.counts)
    counts = data.counts.copy()
    if data.incomplete is None:
        return theta, counts, FitRecord(None, float(xlogy(counts, theta).sum()))
    cells = data.is_incomplete
    if start is None and not data.latent_variables:  # symmetric initial CPTs would never separate latent states
        start = compute_posterior_means(data.layout, prior + 0.1, counts)
    runs = find_local_modes(data.incomplete, prior[cells], options, None if start is None else start[cells])
    best = max(runs, key=lambda run: run.objectives[-1])  # section 4: the highest of the local maxima
    theta[cells] = data.incomplete.layout.normalize(np.exp(best.log_tables) * (best.log_tables > np.log(TINY) + 1))
    log_likelihood, counts[None, cells] = data.incomplete.compute_expected_counts(
        compute_logs(theta[None, cells]), prune=False
    )
    log_likelihood += xlogy(counts, theta)[~cells].sum()
    constant = float(xlogy(prior + counts, theta)[~cells].sum())
    objectives = tuple((best.objectives + constant).tolist())
    final_objectives = tuple(run.objectives[-1].item() + constant for run in runs)
    return theta, counts, FitRecord(None, log_likelihood.item(), objectives, final_objectives, best.converged)


# Section 3: the structure.


def compute_structure_posterior(candidates: Sequence[ParentSets]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every structure S that the parent sets in `candidates` can form, its ln p(D | S), and its p(S | D)."""
    graphs, log_marginal_likelihoods = enumerate_scored_dags(  # equation (9) is a product over the nodes
        [families.sets for families in candidates], [families.scores for families in candidates]
    )
    return graphs, log_marginal_likelihoods, softmax(log_marginal_likelihoods)  # equation (8), with a uniform p(S)


def compute_log_marginal_likelihood(layout: DistributionLayout, prior: np.ndarray, counts: np.ndarray) -> float:
    """Return ln p(D | S) for complete data: equation (9), by Cooper and Herskovits (1992)."""
    if counts[prior == 0].any():
        return -np.inf
    cell_terms = _sum_log_gamma_ratios(prior, counts)  # Gamma(alpha_ijk + N_ijk) / Gamma(alpha_ijk)
    return cell_terms - _sum_log_gamma_ratios(layout.sum_cells(prior), layout.sum_cells(counts))  # the same for ij


def _sum_log_gamma_ratios(prior: np.ndarray, counts: np.ndarray) -> float:
    is_positive = counts > 0
    return float((gammaln(prior[is_positive] + counts[is_positive]) - gammaln(prior[is_positive])).sum())


def average_predictions(predictions: Sequence[np.ndarray], log_weights: np.ndarray) -> np.ndarray:
    """Average the selected structures' p(x | e, D, S), with weights proportional to p(S | D) p(e | D, S)."""
    return softmax(log_weights) @ np.array(predictions)


# Section 4: ln p(D | S) with a latent variable. The source uses the first estimate, which is a variant of the second.
# Section 2 names Monte Carlo methods, but no particular one.


def compute_cheeseman_stutz(
    layout: DistributionLayout, prior: np.ndarray, counts: np.ndarray, theta: np.ndarray, log_likelihood: float
) -> float:
    """Return ln p(D' | S) + ln p(D | theta, S) - ln p(D' | theta, S), where D' has the expected `counts`."""
    completed_log_likelihood = float(xlogy(counts, theta).sum())
    return compute_log_marginal_likelihood(layout, prior, counts) + (log_likelihood - completed_log_likelihood)


def compute_laplace(data: IncompleteFamilies, prior: np.ndarray, theta: np.ndarray) -> float:
    """Integrate a Gaussian fitted at the mode `theta`, in the coordinates ln(theta_ijk / theta_ij1)."""
    log_theta = np.log(theta)
    free_cells = np.delete(np.arange(len(theta)), data.layout.starts)
    hessian = np.empty((len(free_cells), len(free_cells)))
    step = 1e-4
    for row, cell in enumerate(free_cells):  # central differences of the exact gradient
        shifts = np.outer([step, -step], np.arange(len(theta)) == cell)
        _, _, (above, below) = evaluate_posterior(data, prior, log_theta + shifts)
        hessian[row] = (above - below)[free_cells] / (2 * step)
    precisions = np.linalg.eigvalsh(-hessian)
    if (precisions <= 0).any():
        raise ValueError("EM ended at a saddle point, so method='laplace' is undefined. Fit with more restarts.")
    log_likelihood, _ = data.compute_expected_counts(log_theta[None])
    log_prior = log_theta @ prior - _compute_log_beta(data.layout, prior)
    return float(log_likelihood[0] + log_prior + np.log(2 * np.pi / precisions).sum() / 2)


def run_annealed_importance_sampling(
    data: IncompleteFamilies, prior: np.ndarray, runs: int, steps: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return ln p(D | S) and its Monte Carlo standard error, by annealed importance sampling (Neal 2001)."""
    # Pseudocounts below 1 would trap the runs at empty latent states, so the path starts from at least 1.
    alpha = initial_alpha = np.maximum(prior, 1)
    log_theta, log_likelihood, _ = evaluate_posterior(data, alpha, np.log(rng.gamma(alpha, size=(runs, len(alpha)))))
    _, counts = data.compute_expected_counts(np.log(data.layout.normalize(prior))[None])
    log_weights = np.full(runs, _compute_log_beta(data.layout, alpha) - _compute_log_beta(data.layout, prior))
    for previous_beta, beta in pairwise(np.linspace(0, 1, steps + 1) ** 4):
        previous_alpha = alpha
        alpha = initial_alpha ** (1 - beta) * prior**beta
        log_weights += (beta - previous_beta) * log_likelihood + log_theta @ (alpha - previous_alpha)
        log_theta, log_likelihood = run_hmc_step(data, alpha, log_theta, beta, counts[0], rng)
    relative_weights = runs * softmax(log_weights)
    return float(logsumexp(log_weights) - np.log(runs)), float(relative_weights.std(ddof=1) / np.sqrt(runs))


def _compute_log_beta(layout: DistributionLayout, alpha: np.ndarray) -> float:
    """Return ln of the normalizing constant of the Dirichlet distributions `alpha`."""
    return float(gammaln(alpha).sum() - gammaln(layout.sum_cells(alpha)).sum())
