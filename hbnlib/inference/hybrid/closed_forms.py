"""Closed-form posteriors: linear Gaussian blocks, enumerated discrete blocks, and mixtures of a continuous CPD."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from hbnlib.cpds.base import ContinuousModel, Parents
from hbnlib.inference.distribution import Marginals, mix_means
from hbnlib.inference.hybrid.blocks import Blocks
from hbnlib.inference.hybrid.solutions import (
    PRIOR_GRID_PARAMETERS,
    NoiseSource,
    Solution,
    build_sinh_grids,
    normalize_log_weights,
    searchsorted_by_row,
)


@dataclass(frozen=True, eq=False)
class GaussianSolution(Solution):
    """A multivariate normal posterior for each block."""

    means: np.ndarray  # [block, member]
    loadings: np.ndarray  # [block, member, k]: members = means + loadings @ (k standard normals)

    def draw(self, noise: NoiseSource) -> np.ndarray:
        return self.means[..., None] + self.loadings @ noise.draw_normals(self.blocks.members)


def solve_gaussian(blocks: Blocks) -> GaussianSolution:
    """Return the exact posterior of linear Gaussian blocks.

    Members and residuals are affine in the noise, so size + 1 points determine both maps. The posterior of the noise is
    then a ridge regression. QR solves it without the normal equations, which precise evidence makes ill-conditioned.
    """
    size = blocks.size
    values = blocks.evaluate(np.eye(size, size + 1), include_likelihood=False)[0]
    residuals = blocks.compute_residuals(values)
    residuals[..., :size] -= residuals[..., size:]
    prior = np.broadcast_to(np.eye(size, size + 1), values.shape)
    r_factor = np.asarray(np.linalg.qr(np.concatenate([residuals, prior], axis=1), mode="r"))[:, :size]
    root = np.linalg.inv(r_factor[..., :size])  # a square root of the posterior covariance
    mode = -root @ r_factor[..., size:]
    means, log_likelihoods = blocks.evaluate(mode)
    log_determinant = np.log(abs(root.diagonal(axis1=1, axis2=2))).sum(axis=1, keepdims=True)
    log_evidence = log_likelihoods - (mode**2).sum(axis=1) / 2 + log_determinant
    return GaussianSolution(blocks, log_evidence, means[..., 0], (values[..., :size] - values[..., size:]) @ root)


@dataclass(frozen=True, eq=False)
class ParticleSolution(Solution):
    """A posterior represented by weighted particles."""

    values: np.ndarray  # [block, member, point], with the islands concatenated
    weights: np.ndarray  # [block, island, particle]; normalized within each island

    def draw(self, noise: NoiseSource) -> np.ndarray:
        island_count = self.weights.shape[1]
        cumulative = (self.weights.cumsum(axis=2) + np.arange(island_count)[:, None]).reshape(len(self.blocks), -1)
        uniforms = ndtr(noise.draw_normals(self.blocks.members[:, 0])).clip(1e-9, 1 - 1e-9)
        levels = uniforms + np.arange(noise.n_draws) % island_count
        indices = searchsorted_by_row(cumulative / island_count, levels / island_count)
        return np.take_along_axis(self.values, indices[:, None], axis=2)


def enumerate_states(blocks: Blocks) -> ParticleSolution:
    """Enumerate the configurations of discrete blocks, which must all have the same number of configurations."""
    n_states = blocks.n_states[..., None]
    strides = n_states.cumprod(axis=1)
    states = np.arange(strides[0, -1, 0]) // (strides // n_states) % n_states
    weights, log_evidence = normalize_log_weights(blocks.compute_log_joint(states)[:, None])
    return ParticleSolution(blocks, log_evidence, states, weights)


def compute_mixture(
    model: ContinuousModel, parents: Parents, weights: np.ndarray, weight_errors: np.ndarray, point_count: int
) -> Marginals:
    """Return each row's mixture of `model` at `parents`, which broadcast with `weights` [row, component]."""
    noise, steps = build_sinh_grids(PRIOR_GRID_PARAMETERS, point_count)
    masses = np.exp(-(noise**2) / 2) * steps
    masses /= masses.sum()
    flat_parents = [np.broadcast_to(parent, weights.shape).ravel() for parent in parents]
    values = model.from_noise(noise, [parent[:, None] for parent in flat_parents]) + np.zeros((weights.size, 1))
    values = values.reshape(len(weights), -1)
    masses = (weights[..., None] * masses).reshape(values.shape)
    order = values.argsort(axis=1, kind="stable")
    mixture = Marginals.from_points(
        np.take_along_axis(values, order, axis=1), np.take_along_axis(masses, order, axis=1)
    )
    means, errors = mix_means(model.compute_mean(parents), weights, weight_errors)
    scores = np.broadcast_to(noise, values.shape) if weights.shape[1] == 1 else mixture.normal_scores
    return replace(mixture, normal_scores=scores, means=means, standard_errors=errors)
