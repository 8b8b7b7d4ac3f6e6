"""Posterior distributions of a continuous variable, represented by their quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

_MAX_NORMAL_SCORE = 8.0  # beyond this, the normal CDF is indistinguishable from 1 in floating point


@dataclass(frozen=True, eq=False)
class Marginals:
    """One distribution per row: ascending `values` [row, point], and the probit of the CDF at each value.

    The probit (`normal_scores`) is interpolated linearly between values, which is exact for a normal distribution.
    """

    values: np.ndarray
    normal_scores: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    standard_errors: np.ndarray  # the Monte Carlo standard error of each mean

    @classmethod
    def from_normal(cls, means: np.ndarray, stds: np.ndarray) -> Self:
        scores = np.tile([-38.0, 0.0, 38.0], (len(means), 1))
        return cls(means[:, None] + stds[:, None] * scores, scores, means, stds, np.zeros(len(means)))

    @classmethod
    def from_constants(cls, values: np.ndarray) -> Self:
        return cls.from_normal(values, np.zeros(len(values)))

    @classmethod
    def from_points(cls, values: np.ndarray, weights: np.ndarray, errors: np.ndarray | None = None) -> Self:
        """Build from ascending `values` [row, point] and their `weights`, using the mid-distribution function."""
        means = (weights * values).sum(axis=1)
        stds = compute_norms(np.sqrt(weights) * (values - means[:, None]))
        scores = np.broadcast_to(compute_normal_scores(weights.cumsum(axis=-1) - weights / 2), values.shape)
        return cls(values, scores, means, stds, np.zeros(len(means)) if errors is None else errors)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return quantiles [row, level]. Next to a point mass, the nearest value is used without interpolation."""
        index, fraction = _locate_intervals(self.normal_scores, ndtri(levels))
        last = self.values.shape[1] - 1
        before, low, high, after = (
            np.take_along_axis(self.values, (index + offset).clip(0, last), axis=1) for offset in range(-1, 3)
        )
        is_at_point_mass = ((before == low) & (index > 0)) | ((high == after) & (index + 1 < last))
        return low + np.where(is_at_point_mass, fraction.round(), fraction) * (high - low)

    def compute_cdfs(self, values: np.ndarray) -> np.ndarray:
        """Return the CDF of each row at `values`, with shape [row, value]."""
        index, fraction = _locate_intervals(self.values, values)
        low, high = (np.take_along_axis(self.normal_scores, index + offset, axis=1) for offset in range(2))
        interpolated = ndtr(low + fraction * (high - low))
        return np.select([values < self.values[:, :1], values >= self.values[:, -1:]], [0, 1], interpolated)

    def discretize(self, cuts: np.ndarray) -> np.ndarray:
        """Return the probability of each interval between `cuts` and its standard error, as [2, row, interval].

        The error is binomial, for the effective sample size that the standard error of the mean implies.
        """
        probabilities = np.diff(self.compute_cdfs(cuts), prepend=0, append=1).clip(0, 1)
        relative_errors = self.standard_errors / (self.stds + 1e-300)
        return np.array([probabilities, relative_errors[:, None] * np.sqrt(probabilities * (1 - probabilities))])


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return Euclidean norms along the last axis, rescaling first so that squares cannot overflow or underflow."""
    scales = abs(vectors).max(axis=-1, initial=1e-300)
    return scales * np.linalg.norm(vectors / scales[..., None], axis=-1)


def mix_means(means: np.ndarray, weights: np.ndarray, weight_errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each row's mixture and its standard error. The arguments broadcast to [row, component]."""
    mixture_means = (weights * means).sum(axis=1)
    return mixture_means, compute_norms(weight_errors * (means - mixture_means[:, None]))


def compute_normal_scores(levels: np.ndarray) -> np.ndarray:
    """Return the probit of the probabilities `levels`, clipped to a finite range."""
    return ndtri(levels.clip(0, 1)).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)


def _locate_intervals(knots: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `knots` and each query, return the index of its interval and its relative position in it."""
    if len(knots) == 1:
        insertion_indices = knots[0].searchsorted(queries, side="right")[None]
    else:
        insertion_indices = np.stack([(knots <= query).sum(axis=1) for query in queries], axis=1)
    index = (insertion_indices - 1).clip(0, knots.shape[1] - 2)
    low, high = (np.take_along_axis(knots, index + offset, axis=1) for offset in range(2))
    return index, (queries.clip(low, high) - low) / np.where(high > low, high - low, 1)
