"""Transforms of a continuous response, and the detection of rounding and of point masses."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from hbnlib.utils.constants import MIN_POINT_MASS_PROPORTION

_MAX_GRID_STEPS = 2000  # over the range: a finer grid of fractions has no effect on the fit, and is slower


class TransformKind(StrEnum):
    IDENTITY = "own"
    LOG = "log"
    MONOTONE = "monotone"


@dataclass(frozen=True, eq=False)
class ResponseTransform:
    """An increasing piecewise linear transform through `knots` and `values`, extrapolated linearly.

    If `log_threshold` is not 0, values between it and zero are first log-transformed, so the child keeps its sign.
    The log transform is linear beyond its threshold, which exceeds the training values, so no tail is exponentiated.
    """

    kind: TransformKind
    knots: np.ndarray
    values: np.ndarray
    log_threshold: float = 0.0
    depth: float = -3.0  # the logarithm assigned to a value of the opposite sign, to keep its density finite

    def __post_init__(self) -> None:
        if self.knots.ndim != 1 or len(self.knots) < 2 or self.values.shape != self.knots.shape:
            raise ValueError(
                f"A transform needs at least 2 `knots` and as many `values`; got {self.knots} and {self.values}."
            )
        if not (self.slopes > 0).all():
            raise ValueError(f"A transform must be strictly increasing; got the slopes {self.slopes}.")

    @cached_property
    def slopes(self) -> np.ndarray:
        return np.diff(self.values) / np.diff(self.knots)

    @cached_property
    def _extended_segments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Knots, values and slopes, with an extra segment at each end that is no steeper than the average slope.

        A steep end segment reflects only the end of the training range, and would make a new value just beyond it
        nearly impossible. The slope is kept only at a bound of zero.
        """
        if len(self.knots) == 2:
            return self.knots, self.values, self.slopes
        span = np.ptp(self.knots)
        first_slope, last_slope = np.minimum(self.slopes[[0, -1]], np.ptp(self.values) / span)
        if self.log_threshold and self.knots[0] <= self.log_threshold <= self.knots[-1]:
            first_slope, last_slope = (
                (self.slopes[0], last_slope) if self.log_threshold > 0 else (first_slope, self.slopes[-1])
            )
        knots = np.array([self.knots[0] - span, *self.knots, self.knots[-1] + span])
        values = np.array([self.values[0] - first_slope * span, *self.values, self.values[-1] + last_slope * span])
        return knots, values, np.array([first_slope, *self.slopes, last_slope])

    @property
    def is_affine(self) -> bool:
        return len(self.knots) == 2 and not self.log_threshold

    def forward(self, child: np.ndarray) -> np.ndarray:
        return _evaluate_piecewise_linear(self._apply_log(child), *self._extended_segments)

    def inverse(self, value: np.ndarray) -> np.ndarray:
        knots, values, slopes = self._extended_segments
        child = _evaluate_piecewise_linear(value, values, knots, 1 / slopes)
        if not self.log_threshold:
            return child
        # A transform that only preserves the sign must keep its tail near the data.
        min_log = -700 if self.kind == TransformKind.LOG else -20
        ratio = child / self.log_threshold - 1
        return self.log_threshold * (np.exp(np.clip(ratio, min_log, 0)) + np.maximum(ratio, 0))

    def log_jacobian(self, child: np.ndarray) -> np.ndarray:
        """Return the logarithm of the derivative of `forward`."""
        knots, _, slopes = self._extended_segments
        log_slopes = np.log(slopes).take(find_segments(self._apply_log(child), knots))
        if not self.log_threshold:
            return log_slopes
        ratio = child / self.log_threshold
        return log_slopes - np.log(np.where(ratio > 0, np.minimum(ratio, 1), 1))

    def _apply_log(self, child: np.ndarray) -> np.ndarray:
        """Apply the logarithm between zero and `log_threshold`, and its tangent beyond the threshold."""
        if not self.log_threshold:
            return child
        ratio = child / self.log_threshold
        log_values = np.log(np.clip(ratio, 1e-305, 1)) + np.maximum(ratio, 1)
        return self.log_threshold * np.where(ratio > 0, log_values, self.depth + ratio)


def _evaluate_piecewise_linear(x: np.ndarray, knots: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    segment = find_segments(x, knots)
    return (x - knots[segment]) * slopes[segment] + values[segment]


def find_segments(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the index of the linear segment that contains each `x`. It is a scalar if there is one segment."""
    return knots[1:-1].searchsorted(x) if len(knots) > 2 else np.zeros((), np.intp)


def build_hinge_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the basis [segment, row] of piecewise linear functions: the fraction of each segment below `x`."""
    basis = (x - knots[:-1, None]) / np.diff(knots)[:, None]
    np.maximum(basis[1:], 0, out=basis[1:])
    np.minimum(basis[:-1], 1, out=basis[:-1])
    return basis


@dataclass(frozen=True)
class Rounding:
    """A grid of `origin` plus integer multiples of `step`, censored at `low` and `high`."""

    step: float
    origin: float = 0.0
    decimals: int | None = None  # so that a sample is 0.3, and not 0.30000000000000004
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if not self.step > 0:
            raise ValueError(f"The rounding `step` must be positive; got {self.step}.")

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def round_to_grid(self, x: np.ndarray) -> np.ndarray:
        x = np.rint((x - self.origin) / self.step) * self.step + self.origin
        return np.clip(np.round(x, self.decimals) if self.decimals else x, *self.limits)

    def find_censored(self, child: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each value is left-censored, and whether it is right-censored."""
        low, high = self.limits
        return abs(child - low) < self.step / 2, abs(child - high) < self.step / 2

    def count_steps_outside(self, child: np.ndarray) -> np.ndarray:
        return np.rint(abs(child - np.clip(child, *self.limits)) / self.step)


def find_point_mass(values: np.ndarray, counts: np.ndarray) -> float | None:
    """Return the mode if it is far more frequent than its neighbors, by a Poisson likelihood ratio, or else None."""
    total_count = counts.sum()
    mode_index = int(np.argmax(counts))
    if len(values) < 4 or counts[mode_index] < MIN_POINT_MASS_PROPORTION * total_count:
        return None
    neighbor_counts = counts[max(mode_index - 2, 0) : mode_index], counts[mode_index + 1 : mode_index + 3]
    expected = max(1.0, *(side.mean() for side in neighbor_counts if len(side)))
    count = counts[mode_index]
    log_likelihood_ratio = count * np.log(2 * count / (count + expected)) + expected * np.log(
        2 * expected / (count + expected)
    )
    # In count data, zeros can be several times as frequent as ones without a point mass.
    return float(values[mode_index]) if count > 5 * expected and log_likelihood_ratio > np.log(total_count) else None


def infer_rounding(values: np.ndarray) -> Rounding | None:
    """Return the coarsest grid that contains the sorted distinct `values`, censored at zero if they have one sign."""
    if len(values) < 2:
        return None
    differences = np.diff(values)
    span = values[-1] - values[0]
    max_magnitude = abs(values).max()
    for decimals in range(7):
        if (decimals and span * 10**decimals > 10 * _MAX_GRID_STEPS) or max_magnitude * 10**decimals > 1e15:
            break
        if _is_integer_valued(values * 10**decimals, approximate=decimals > 0):
            integer_differences = np.rint(differences * 10**decimals).astype(np.int64)
            # Few values can have a common divisor by chance.
            step = (np.gcd.reduce(integer_differences) if len(values) > 7 else 1) / 10**decimals
            if integer_differences.all() and (not decimals or span <= _MAX_GRID_STEPS * step):
                return _censor_at_zero(Rounding(float(step), float(values[0]), decimals), values)
            break
    n_steps = np.rint(span / differences.min())  # thirds, or a column that was rescaled after it was rounded
    if (
        len(values) > 4
        and n_steps <= _MAX_GRID_STEPS
        and _is_integer_valued((values - values[0]) * (n_steps / span), approximate=True)
    ):
        return _censor_at_zero(Rounding(float(span / n_steps), float(values[0])), values)
    return None


def _is_integer_valued(x: np.ndarray, approximate: bool) -> bool:
    """Return whether all `x` are integers. `approximate` tolerates the rounding error of single precision."""
    return bool(abs(x - np.rint(x)).max() <= (2e-3 if approximate else 0))


def _censor_at_zero(grid: Rounding, values: np.ndarray) -> Rounding:
    """Censor `grid` at its point nearest to zero, if all `values` have one sign."""
    if values[0] < 0 < values[-1]:
        return grid
    side, nearest = (1, values[0]) if values[0] >= 0 else (-1, values[-1])
    steps = max(np.ceil(abs(nearest) / grid.step - 1e-6) - 1, 0)
    limit = float(grid.round_to_grid(nearest - side * steps * grid.step)) if steps else float(nearest)
    return replace(grid, low=limit) if side > 0 else replace(grid, high=limit)
