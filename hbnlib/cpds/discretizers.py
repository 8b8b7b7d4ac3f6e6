"""Discretizers, which represent a continuous column by bins or by Gaussian mixture components.

The column's parents and children depend only on the discrete state, and so does its continuous value.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, logsumexp, ndtr

from hbnlib.data.binning import assign_bins, compute_quantile_cuts

_MAX_SUBINTERVALS = 32
_MIN_RELATIVE_SD = 0.02  # times the column's standard deviation: ties must not get an infinite density


def build_intervals(cuts: np.ndarray) -> pd.IntervalIndex:
    return pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf])


class _FiniteArrayFields:
    """Converts every dataclass field to a finite 1-D float array, because a loaded file can contain anything."""

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            numbers = np.array(getattr(self, field.name), float)
            if numbers.ndim != 1 or not np.isfinite(numbers).all():
                raise ValueError(f"A discretizer's `{field.name}` must be a list of finite numbers; got {numbers}.")
            object.__setattr__(self, field.name, numbers)


@dataclass(frozen=True, eq=False)
class Bins(_FiniteArrayFields):
    """Discretization into intervals. Quantiles split each bin into subintervals, which describe its distribution."""

    cuts: np.ndarray
    edges: np.ndarray  # between the subintervals; a superset of `cuts`
    sizes: np.ndarray  # the total weight of each subinterval
    lows: np.ndarray  # the minimum, mean and maximum of each subinterval
    means: np.ndarray
    highs: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            len(self.edges) + 1 == len(self.sizes) == len(self.lows) == len(self.means) == len(self.highs)
            and np.isin(self.cuts, self.edges).all()
            and all((part > 0).all() for part in (np.diff(self.cuts), np.diff(self.edges), self.sizes))
        ):
            raise ValueError(f"A discretizer's `cuts` {self.cuts} and its subintervals do not agree.")

    @classmethod
    def fit(cls, values: np.ndarray, cuts: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Fit the subintervals of the bins that `cuts` defines. No bin may be empty."""
        is_observed = ~np.isnan(values)
        values = values[is_observed]
        weights = np.ones(is_observed.sum()) if weights is None else weights[is_observed]
        subinterval_count = int(np.clip(weights.sum() ** 0.4, 2, _MAX_SUBINTERVALS))
        edges = np.union1d(cuts, compute_quantile_cuts(values, subinterval_count, weights))
        groups = pd.Series(values).groupby(assign_bins(values, edges))
        lows = groups.min().to_numpy()
        highs = groups.max().to_numpy()
        subinterval_indices = groups.ngroup().to_numpy()
        edges = edges[edges.searchsorted(highs[:-1])]
        edges[edges.searchsorted(cuts, side="right") - 1] = cuts  # restore a cut that was merged with an adjacent edge
        sizes = np.bincount(subinterval_indices, weights)
        means = (np.bincount(subinterval_indices, weights * values) / sizes).clip(lows, highs)
        return cls(cuts, edges, sizes, lows, means, highs)

    @property
    def states(self) -> tuple[pd.Interval, ...]:
        return tuple(build_intervals(self.cuts))

    @property
    def state_means(self) -> np.ndarray:
        return np.bincount(self._bin_indices, self._proportions * self.means)

    @property
    def spreads(self) -> np.ndarray:
        rms_deviations = np.hypot(self.means - self.state_means[self._bin_indices], (self.highs - self.lows) / 12**0.5)
        return np.hypot.reduceat(
            np.sqrt(self._proportions) * rms_deviations, self._bin_indices.searchsorted(np.unique(self._bin_indices))
        )

    @property
    def grid(self) -> np.ndarray:
        """Increasing values that cover the distribution of every state."""
        return np.interp(np.arange(8 * len(self.sizes) + 1) / 8, np.arange(len(self._bounds)), self._bounds)

    @property
    def _bounds(self) -> np.ndarray:
        return np.array([self.lows[0], *self.edges, self.highs[-1]])

    @cached_property
    def _bin_indices(self) -> np.ndarray:
        return np.append(self.cuts.searchsorted(self.edges), len(self.cuts))

    @cached_property
    def _proportions(self) -> np.ndarray:
        """The proportion of each subinterval within its bin."""
        return self.sizes / np.bincount(self._bin_indices, self.sizes)[self._bin_indices]

    def encode(self, values: np.ndarray) -> np.ndarray:
        return assign_bins(values, self.cuts)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the log-density of each value within its bin, or 0 for a missing value.

        The density is uniform in a subinterval. Each outermost subinterval assigns the mass of one observation to a
        heavy tail beyond the training range.
        """
        bounds = self._bounds
        widths = np.maximum(np.diff(bounds), 1e-9 * (bounds[-1] - bounds[0]))
        subinterval = self.edges.searchsorted(values)
        excess = np.maximum(bounds[0] - values, values - bounds[-1]).clip(0) / widths[subinterval]
        tail_counts = np.zeros(len(widths))
        tail_counts[[0, -1]] = 1
        fraction = np.where(excess > 0, 1, self.sizes[subinterval]) / (self.sizes + tail_counts)[subinterval]
        return np.where(
            np.isnan(values), 0, np.log(fraction * (self._proportions / widths)[subinterval]) - 2 * np.log1p(excess)
        )

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        """Return each state's CDF [value, state], restricted to the training range."""
        cumulative = np.interp(values, self._bounds, np.append(0, self._proportions.cumsum()))  # each bin contributes 1
        return (cumulative[:, None] - np.arange(len(self.cuts) + 1)).clip(0, 1)

    def log_tail(self, values: np.ndarray, log_probabilities: np.ndarray) -> np.ndarray:
        """Return the log of each value's two-sided tail probability, given `log_probabilities` [row, bin]."""
        bounds = self._bounds
        codes = self.encode(values)
        probabilities = np.exp(log_probabilities)
        min_tail = 0.5 / self.sizes.sum()
        cdf = (probabilities * self.cdfs(values)).sum(axis=1)
        tail = np.maximum(np.minimum(cdf, 1 - cdf), min_tail * probabilities[np.arange(len(codes)), codes])
        excess = np.maximum(bounds[0] - values, values - bounds[-1]).clip(0) / np.diff(bounds).mean()
        return np.log(2 * tail) - np.log1p(excess)

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample a value for each state in `codes`, within the training range."""
        subinterval = self._proportions.cumsum().searchsorted(codes + rng.random(len(codes)))
        subinterval = subinterval.clip(
            self._bin_indices.searchsorted(codes), self._bin_indices.searchsorted(codes, side="right") - 1
        )
        low = self.lows[subinterval]
        mean = self.means[subinterval]
        high = self.highs[subinterval]
        # A mixture of a uniform on each side of the mean, weighted to preserve the mean.
        end = np.where(rng.random(len(codes)) * (high - low) < high - mean, low, high)
        return mean + rng.random(len(codes)) * (end - mean)


@dataclass(frozen=True, eq=False)
class Normals(_FiniteArrayFields):
    """Gaussian mixture components: the state is latent, and the value is normal given the state."""

    means: np.ndarray
    spreads: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.means) != len(self.spreads) or not (self.spreads > 0).all():
            raise ValueError(
                f"`sds` must have a positive value for each of {len(self.means)} means; got {self.spreads}."
            )

    @classmethod
    def fit(cls, values: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Fit one normal per label; every label must occur. Variances shrink to the pooled one by 2 pseudocounts."""
        weights = np.ones(len(values)) if weights is None else weights
        sizes = np.bincount(labels, weights)
        means = np.bincount(labels, weights * values) / sizes
        unit = np.ptp(values)  # a scale at which no square overflows
        scatter = np.bincount(labels, weights * ((values - means[labels]) / unit) ** 2)
        variances = (scatter + 2 * scatter.sum() / sizes.sum()) / (sizes + 2)
        return cls(means, unit * np.maximum(np.sqrt(variances), _MIN_RELATIVE_SD * (values / unit).std()))

    @property
    def states(self) -> tuple[str, ...]:
        """The state names. They are strings, so that a number in evidence is always a continuous value."""
        decimals = 1 - int(np.floor(np.log10(self.spreads.min())))
        names = [f"near {round(mean, decimals) + 0:.12g}" for mean in self.means.tolist()]
        return tuple(name if names.count(name) == 1 else f"{name} ({k + 1})" for k, name in enumerate(names))

    @property
    def state_means(self) -> np.ndarray:
        return self.means

    @property
    def grid(self) -> np.ndarray:
        """Increasing values that cover the distribution of every state."""
        return np.unique(self.means + self.spreads * np.linspace(-7, 7, 141)[:, None])

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        """Return each state's CDF, with shape [value, state]."""
        return ndtr((values[:, None] - self.means) / self.spreads)

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """Return each state's log-density [row, state], or 0 for a missing value."""
        deviations = ((values[:, None] - self.means) / self.spreads).clip(-1e100, 1e100)
        return np.nan_to_num(-0.5 * deviations**2 - np.log(self.spreads * np.sqrt(2 * np.pi)))

    def log_tail(self, values: np.ndarray, log_probabilities: np.ndarray) -> np.ndarray:
        """Return the log-probability of a density no higher than each value's, approximated component by component.

        `log_probabilities` has shape [row, state].
        """
        log_density = logsumexp(log_probabilities + self.log_densities(values), axis=1, keepdims=True)
        log_peaks = log_probabilities - np.log(self.spreads * np.sqrt(2 * np.pi))
        return logsumexp(
            log_probabilities + np.log(2) + log_ndtr(-np.sqrt(2 * (log_peaks - log_density).clip(0))), axis=1
        )

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.means[codes], self.spreads[codes])


class Clusters(Normals):
    """Mixture components detected by the structure search. A query returns the distribution of the column's values."""


@dataclass(frozen=True)
class Ignored:
    """A column that was excluded from learning. Its node has one state, and its values are ignored."""

    STATE = "(ignored)"  # a constant column uses its value as the state instead


Discretizer = Bins | Normals | Ignored
