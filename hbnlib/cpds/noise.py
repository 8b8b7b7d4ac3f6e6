"""The noise distribution of a regression, and the mean of a transformed, rounded or censored regression.

The noise is a standard normal, or a Gaussian mixture with mean 0 and few components. A mixture models skewness, heavy
tails and outliers. Its extreme tails are Gaussian, so the mean and the variance are always finite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil

import numpy as np
from scipy.fft import irfft, rfft
from scipy.special import log_ndtr, ndtr, ndtri_exp

_LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
FINITE_INFINITY = 1e150  # a substitute for infinity whose square does not overflow
_GRID_SIZE = 2048
_LOG_SD_SPACING = 0.15  # interpolation then changes the mean of a lognormal with sigma 1 by under 1%
_MAX_SD_LEVELS = 32
_TAIL_SD_COUNT = 6  # per mixture component


@dataclass(frozen=True, eq=False)
class NoiseMixture:
    """A univariate Gaussian mixture. With one component it is the standard normal."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def __post_init__(self) -> None:
        if self.weights.ndim != 1 or not self.weights.shape == self.means.shape == self.sds.shape:
            raise ValueError(
                "A mixture's `weights`, `means` and `sds` must be 1-D arrays of equal length; "
                f"got the shapes {self.weights.shape}, {self.means.shape} and {self.sds.shape}."
            )
        if not ((self.weights > 0).all() and (self.sds > 0).all()):
            raise ValueError(f"A mixture's `weights` and `sds` must be positive; got {self.weights} and {self.sds}.")

    @property
    def is_normal(self) -> bool:
        return len(self.weights) == 1

    @property
    def variance(self) -> float:
        return float(self.weights @ ((self.means - self.weights @ self.means) ** 2 + self.sds**2))

    def log_density(self, residual: np.ndarray) -> np.ndarray:
        if self.is_normal:
            return -0.5 * residual * residual - _LOG_SQRT_2PI
        components = zip(self.weights, self.means, self.sds, strict=True)
        log_terms = (np.log(weight / sd) - 0.5 * ((residual - mean) / sd) ** 2 for weight, mean, sd in components)
        return reduce(np.logaddexp, log_terms) - _LOG_SQRT_2PI

    def from_normal(self, noise: np.ndarray) -> np.ndarray:
        return noise if self.is_normal else np.interp(noise, *self._quantiles)

    def to_normal(self, residual: np.ndarray) -> np.ndarray:
        return residual if self.is_normal else np.interp(residual, *self._quantiles[::-1])

    @cached_property
    def _quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal quantiles and the matching mixture quantiles. One table makes both maps exact inverses."""
        grid = np.concatenate([np.linspace(-8, 8, 641), np.geomspace(8.1, 1e6, 90), -np.geomspace(8.1, 1e6, 90)])
        residuals = np.unique(self.means[:, None] + self.sds[:, None] * grid)
        z_scores = (residuals - self.means[:, None]) / self.sds[:, None]
        log_weights = np.log(self.weights)[:, None]
        log_cdf, log_sf = (np.logaddexp.reduce(log_weights + log_ndtr(side * z_scores), axis=0) for side in (1, -1))
        normal_quantiles = np.where(log_cdf < log_sf, 1, -1) * ndtri_exp(np.minimum(log_cdf, log_sf))
        return np.maximum.accumulate(normal_quantiles), residuals


NORMAL_NOISE = NoiseMixture(np.ones(1), np.zeros(1), np.ones(1))


def compute_log_two_sided_tail(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the log-probability that a standard normal is at least as far from 0 as the interval [lower, upper]."""
    return np.minimum(np.log(2) + log_ndtr(np.minimum(upper, -lower)), 0)


def compute_log_interval_probability(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the standard normal log-probability of the interval [lower, upper], accurately in both tails."""
    log_near_cdf = log_ndtr(np.minimum(upper, -lower))
    log_far_cdf = log_ndtr(np.minimum(lower, -upper))
    return log_near_cdf + np.log(np.maximum(-np.expm1(log_far_cdf - log_near_cdf), 1e-300))


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """A table of E[transform(location + sd * noise)], which is linear in the location beyond its ends."""

    first_location: float
    spacing: float
    log_sds: np.ndarray
    means: np.ndarray  # [sd, location]

    @classmethod
    def tabulate(
        cls,
        transform: Callable[[np.ndarray], np.ndarray],
        noise: NoiseMixture,
        location_range: tuple[float, float],
        sd_range: tuple[float, float],
    ) -> MeanFunction:
        """Convolve `transform` with the noise's distribution on a uniform grid, which also handles step functions."""
        level_count = min(ceil(np.log(sd_range[1] / sd_range[0]) / _LOG_SD_SPACING) + 1, _MAX_SD_LEVELS)
        log_sds = np.linspace(np.log(sd_range[0]), np.log(sd_range[1]), level_count)
        radius = sd_range[1] * (abs(noise.means) + _TAIL_SD_COUNT * noise.sds).max()
        spacing = (location_range[1] - location_range[0] + 2 * radius) / (_GRID_SIZE - 4)
        half_width = ceil(radius / spacing)
        values = transform(location_range[0] + spacing * (np.arange(_GRID_SIZE) - half_width))
        edges = spacing * np.arange(half_width + 0.5, -half_width - 1, -1) / np.exp(log_sds)[:, None]
        cdf = ndtr((edges[..., None] - noise.means) / noise.sds) @ noise.weights
        means = irfft(rfft(values) * rfft(-np.diff(cdf), _GRID_SIZE))[:, 2 * half_width :]
        # The outermost intervals are extrapolated, so they use a secant slope, which is robust to rounding.
        secant_width = means.shape[1] // 16 + 1
        means[:, 0] = means[:, 1] - (means[:, 1 + secant_width] - means[:, 1]) / secant_width
        means[:, -1] = means[:, -2] + (means[:, -2] - means[:, -2 - secant_width]) / secant_width
        return cls(location_range[0], spacing, log_sds, means)

    def evaluate(self, locations: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and their derivatives with respect to the location, by bilinear interpolation."""
        level_count, location_count = self.means.shape
        position = (locations - self.first_location) / self.spacing
        column = position.clip(0, location_count - 2).astype(np.intp)
        level = np.interp(np.log(sds), self.log_sds, np.arange(level_count))
        lower_level = level.astype(np.intp)
        upper_level = np.minimum(lower_level + 1, level_count - 1)

        def interpolate_levels(index: np.ndarray) -> np.ndarray:
            lower = self.means[lower_level, index]
            return lower + (level - lower_level) * (self.means[upper_level, index] - lower)

        left = interpolate_levels(column)
        increment = np.maximum(interpolate_levels(column + 1) - left, 0)
        return left + (position - column) * increment, increment / self.spacing
