"""Convergence diagnostics for MCMC draws of shape [chain, draw, ...]. Chains are split in half to detect drift."""

import numpy as np


def _split_chains(draws: np.ndarray) -> np.ndarray:
    """Return the two halves of each chain as separate chains."""
    length = draws.shape[1] // 2
    return np.concatenate([draws[:, :length], draws[:, -length:]])


def compute_split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Return the split potential scale reduction factor (Gelman and Rubin 1992), which is 1 if the chains agree.

    >>> compute_split_r_hat(np.array([[0, 0, 0, 0], [1, 1, 1, 1]])).item()
    inf
    >>> compute_split_r_hat(np.array([[0, 1, 0, 1]] * 2)).item()
    1.0
    """
    half_chains = _split_chains(draws)
    within_variance = half_chains.var(axis=1).mean(axis=0)
    between_variance = half_chains.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 + np.where(between_variance > 1e-12, between_variance / within_variance, 0))


def compute_monte_carlo_error(draws: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean of all draws, estimated from the means of the half chains."""
    means = _split_chains(draws).mean(axis=1)
    return means.std(axis=0, ddof=1) / np.sqrt(len(means))
