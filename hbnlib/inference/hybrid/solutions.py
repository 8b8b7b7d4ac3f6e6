"""The interface of block posteriors, and the random noise from which they are sampled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from hbnlib.inference.hybrid.blocks import Blocks


@dataclass(frozen=True)
class SamplerOptions:
    """Settings of the SMC sampler.

    Islands are independent runs, whose variance gives the standard error. Draws are assigned to them round-robin.
    """

    island_count: int
    particle_count: int  # per island
    move_count: int  # MCMC moves per particle and tempering stage
    seed: int = 0


@dataclass(frozen=True)
class NoiseSource:
    """Standard normal noise for the draws of each cell.

    With `rng`, all values are independent. Without it, every row gets the same Latin hypercube sample, which reduces
    the variance of averages and makes a row's result independent of the other rows.
    """

    n_draws: int
    sampler_options: SamplerOptions
    rng: np.random.Generator | None = None

    def draw_normals(self, variables: np.ndarray) -> np.ndarray:
        """Return noise of shape [*variables.shape, draw]."""
        if self.rng:
            return self.rng.standard_normal((*variables.shape, self.n_draws))
        distinct, inverse = np.unique(variables, return_inverse=True)
        island_count = self.sampler_options.island_count
        seed = self.sampler_options.seed
        samples = [
            draw_stratified_normals((seed, 0, variable), island_count, self.n_draws // island_count).T.ravel()
            for variable in distinct.tolist()
        ]
        return np.array(samples)[inverse.reshape(variables.shape)]


@lru_cache(maxsize=256)
def draw_stratified_normals(seed: tuple[int, ...], island_count: int, draw_count: int) -> np.ndarray:
    """Return shuffled antithetic normals [island, draw], one per equiprobable stratum. `draw_count` must be even."""
    rng = np.random.default_rng(seed)
    lower = ndtri((np.arange(draw_count // 2) + 1 - rng.random((island_count, draw_count // 2))) / draw_count)
    return rng.permuted(np.hstack([lower, -lower]), axis=1)


@dataclass(frozen=True, eq=False)
class Solution(ABC):
    """The posterior of a batch of blocks."""

    blocks: Blocks
    # [block, island]: the log-likelihood of the evidence that depends on the block; one island if exact.
    log_evidence: np.ndarray

    @abstractmethod
    def draw(self, noise: NoiseSource) -> np.ndarray:
        """Return posterior draws of shape [block, member, draw]."""


PRIOR_GRID_PARAMETERS = np.array([-7.0, 7.0, 0.0, 2.0])  # of `build_sinh_grids`, for a standard normal


def build_sinh_grids(parameters: np.ndarray, point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the points `center + scale * sinh(u)` for equally spaced u, and their weights in the trapezoid rule.

    The last axis of `parameters` has the lower bound, the upper bound, the center and the scale.
    """
    low, high, center, scale = parameters.T[..., None]
    first, last = np.arcsinh([low - center, high - center] / scale)
    step = (last - first) / (point_count - 1)
    arguments = first + step * np.arange(point_count)
    return center + scale * np.sinh(arguments), scale * step * np.cosh(arguments)


def searchsorted_by_row(cumulative: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Apply `searchsorted` to each row of `cumulative`, which ascends within [0, 1], and of `queries`."""
    row = np.arange(len(cumulative))[:, None]
    indices = (cumulative + 2 * row).ravel().searchsorted((queries + 2 * row).ravel())
    return np.minimum(indices.reshape(len(cumulative), -1) - cumulative.shape[1] * row, cumulative.shape[1] - 1)


def normalize_log_weights(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax and the log-sum-exp along the last axis. If all values are -inf, the weights are uniform."""
    maximum = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights.clip(-1e300) - maximum.clip(-1e300))
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / totals, (maximum + np.log(totals))[..., 0]
