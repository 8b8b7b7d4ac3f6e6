"""The location-scale model of a regression: transform(child) = location(parents) + sd(parents) * noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hbnlib.cpds.base import ContinuousModel, Parents
from hbnlib.cpds.coefficients import Coefficient, Slopes, tabulate_coefficients
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import (
    Derivatives,
    compute_gram,
    estimate_design_effect,
    invert_symmetric,
    maximize_newton,
    solve_symmetric,
)
from hbnlib.cpds.noise import (
    FINITE_INFINITY,
    NORMAL_NOISE,
    MeanFunction,
    NoiseMixture,
    compute_log_interval_probability,
    compute_log_two_sided_tail,
)
from hbnlib.cpds.terms import Design, TermShape
from hbnlib.cpds.transforms import ResponseTransform, Rounding, TransformKind
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

_LOG_OUTSIDE_PROBABILITY = -10.0  # per step beyond the rounding limits: under 1 in 20,000, but not impossible
_MIN_SD_PER_STEP = 0.2
_LOCATION_MARGIN = 8.0  # transformed values are standardized, so nearly all locations are this close to the knots


@dataclass(frozen=True, eq=False)
class DispersionModel:
    """A log-linear model of the noise's standard deviation.

    The linear predictor is clipped to [`low`, `high`], within its training range, to bound extrapolation.
    """

    design: Design
    estimates: np.ndarray
    covariance: np.ndarray
    low: float
    high: float

    def __post_init__(self) -> None:
        if self.estimates.shape != (self.design.width,) or self.covariance.shape != self.estimates.shape * 2:
            raise ValueError(
                f"A dispersion model on {self.design.width} columns needs matching `estimates` and `covariance`; "
                f"got the shapes {self.estimates.shape} and {self.covariance.shape}."
            )

    @classmethod
    def fit(cls, design: Design, absolute_residuals: np.ndarray, rows: FamilyData) -> DispersionModel:
        """Fit a gamma regression to the absolute residuals, which are more robust to outliers than their squares."""
        columns = rows.get_design_columns(design)
        absolute_residuals = absolute_residuals / rows.mean(absolute_residuals)

        def differentiate(estimates: np.ndarray) -> Derivatives:
            ratios = absolute_residuals * np.exp(-np.maximum(estimates @ columns, -50))
            return columns @ (rows.weights * (ratios - 1)), compute_gram(columns, rows.weights * ratios)

        estimates, precision = maximize_newton(differentiate, np.zeros(design.width), 0, 2 * design.penalty, 0.1)
        log_factors = estimates @ columns
        dispersion = rows.mean((absolute_residuals * np.exp(-log_factors) - 1) ** 2)
        # The 5 rows at either extreme are too few to estimate their dispersion.
        tail_proportion = min(5 / rows.total_weight, 0.1)
        low, high = np.quantile(
            log_factors, [tail_proportion, 1 - tail_proportion], weights=rows.weights, method="inverted_cdf"
        )
        # If the dispersion saturates, as in a bounded column, the exponential far exceeds every residual.
        descending_order = np.argsort(-log_factors)
        counts = rows.weights[descending_order].cumsum()
        sums = (rows.weights * absolute_residuals)[descending_order].cumsum()
        high = np.clip(np.log((sums / counts)[counts >= tail_proportion * rows.total_weight].max()), low, high)
        return cls(design, estimates, dispersion * invert_symmetric(precision), float(low), float(high))

    def fit_robust_covariance(self, absolute_residuals: np.ndarray, rows: FamilyData, units: SamplingUnits) -> Self:
        """Return the model with a sandwich covariance. `absolute_residuals` are relative to the fitted dispersion."""
        columns = rows.get_design_columns(self.design)
        regressors = columns * np.sqrt(rows.weights)
        scores = columns * (rows.weights * (absolute_residuals / rows.mean(absolute_residuals) - 1))
        information = regressors @ regressors.T + 2 * self.design.penalty
        deviations = solve_symmetric(information, compute_deviations(scores, units, regressors))
        deviations *= units.compute_t_factor(rows.weights)
        root = np.linalg.cholesky(self.covariance)
        return replace(self, covariance=root @ estimate_design_effect(np.linalg.solve(root, deviations)) @ root.T)

    def compute_sd_factors(self, parents: Parents) -> np.ndarray:
        return np.exp(np.clip(self.design.compute_predictor(parents, self.estimates), self.low, self.high))

    def coefficients(self) -> list[Coefficient]:
        return tabulate_coefficients("log spread", self.design, self.estimates, self.covariance)[1:]


@dataclass(frozen=True, eq=False)
class LocationScale(ContinuousModel):
    """A location-scale regression on a transformed and optionally rounded child.

    `precision` is that of `estimates`, in units of 1 / sd². Together with `df`, it is sufficient for an update.
    `textbook` marks ordinary least squares with normal noise.
    """

    design: Design
    transform: ResponseTransform
    estimates: np.ndarray
    precision: np.ndarray
    sd: float = 1.0
    df: float = 1.0  # the residual degrees of freedom: the divisor of the sum of squared residuals
    noise: NoiseMixture = NORMAL_NOISE
    dispersion: DispersionModel | None = None
    rounding: Rounding | None = None
    slopes: Slopes | None = None
    textbook: bool = False
    location_range: tuple[float, float] | None = None  # clips the location, as an inverse transform amplifies errors
    design_effect: np.ndarray | None = None  # see `SlopeModel.covariance_root`

    def __post_init__(self) -> None:
        width = self.design.width
        if self.estimates.shape != (width,) or self.precision.shape != (width, width):
            raise ValueError(f"A regression on {width} columns needs as many estimates, and their precision matrix.")
        if self.slopes is not None and self.slopes.gradients.shape != (len(self.design.main_terms), width):
            raise ValueError("A regression needs a slope for each parent.")
        if not self.sd > 0:
            raise ValueError(f"A regression's `sd` must be positive; got {self.sd}.")

    @classmethod
    def create_unfitted(
        cls, design: Design, transform: ResponseTransform, rounding: Rounding | None = None, textbook: bool = False
    ) -> Self:
        """Return a model of this form with placeholder estimates."""
        return cls(
            design, transform, np.zeros(design.width), np.eye(design.width), rounding=rounding, textbook=textbook
        )

    @property
    def n_parameters(self) -> int:
        dispersion_count = self.dispersion.design.width - 1 if self.dispersion else 0
        shape_count = len(self.transform.knots) - 2 + 3 * (len(self.noise.weights) - 1)
        return self.design.width + round(self.design.pooling_dof) + 1 + dispersion_count + shape_count

    @property
    def linear_in(self) -> tuple[bool, ...] | None:
        if self.rounding or not (self.transform.is_affine and self.noise.is_normal):
            return None
        dispersion_parents = [term.parent for term in self.dispersion.design.main_terms] if self.dispersion else []
        return tuple(
            term.shape == TermShape.LINEAR
            and not self.design.has_interaction(term.parent)
            and term.parent not in dispersion_parents
            for term in self.design.main_terms
        )

    def compute_locations(self, parents: Parents) -> np.ndarray:
        locations = self.design.compute_predictor(parents, self.estimates)
        return np.clip(locations, *self.location_range) if self.location_range else locations

    def compute_sds(self, parents: Parents) -> np.ndarray:
        return self.sd * self.dispersion.compute_sd_factors(parents) if self.dispersion else np.asarray(self.sd)

    @property
    def has_identity_link(self) -> bool:
        return self.transform.is_affine and not self.rounding

    @property
    def has_stepped_mean(self) -> bool:
        sd_in_child_units = self.sd * self.child_units[1] / np.ptp(self.transform.values)
        return bool(self.rounding and sd_in_child_units < self.rounding.step / 2)

    def standardize(self, child: np.ndarray) -> np.ndarray:
        """Convert `child` to the units of `apply_inverse_link`, in which offsets and squares lose no precision."""
        origin, unit = self.child_units
        return (child - origin) / unit

    def apply_inverse_link(self, locations: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardized child's mean at these locations on the transformed scale, and its derivative."""
        if not self.has_identity_link:
            return self._mean_function.evaluate(locations, sds)
        centers = locations + sds * (self.noise.weights @ self.noise.means)
        value_range = np.ptp(self.transform.values)
        return (centers - self.transform.values[0]) / value_range, np.full(centers.shape, 1 / value_range)

    def compute_mean(self, parents: Parents) -> np.ndarray:
        origin, unit = self.child_units
        return origin + unit * self.apply_inverse_link(self.compute_locations(parents), self.compute_sds(parents))[0]

    @cached_property
    def child_units(self) -> tuple[float, float]:
        """The offset and the scale that `standardize` uses."""
        low, high = self.transform.inverse(self.transform.values[[0, -1]])
        return low, high - low

    @cached_property
    def _mean_function(self) -> MeanFunction:
        knots = self.transform.knots
        inset = 1e-6 * np.ptp(knots)  # in a saved transform, an end segment can be narrow and arbitrarily steep
        anchors = [*np.interp([knots[0] + inset, knots[-1] - inset], knots, self.transform.values)]
        if self.transform.kind == TransformKind.LOG:  # linear extrapolation is exact only beyond `log_threshold`
            anchors.append(float(self.transform.forward(np.array(self.transform.log_threshold))))
        log_factors = (self.dispersion.low, self.dispersion.high) if self.dispersion else (0.0, 0.0)
        sd_range = self.sd * np.exp(log_factors)
        sd_in_child_units = sd_range[1] * self.child_units[1] / np.ptp(self.transform.values)
        # The rounded mean of a nearly exact function is a staircase, whose derivative is zero at every training row.
        is_exact = self.rounding and sd_in_child_units < _MIN_SD_PER_STEP * self.rounding.step
        to_child = self.transform.inverse if is_exact else self._convert_to_child
        return MeanFunction.tabulate(
            lambda values: self.standardize(to_child(values)),
            self.noise,
            (min(anchors) - _LOCATION_MARGIN, max(anchors) + _LOCATION_MARGIN),
            tuple(sd_range),
        )

    def _convert_to_child(self, values: np.ndarray) -> np.ndarray:
        child = self.transform.inverse(values)
        return self.rounding.round_to_grid(child) if self.rounding else child

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        return self.log_density_at(child, self.compute_locations(parents), self.compute_sds(parents))

    def log_density_at(self, child: np.ndarray, means: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """Return the log-density of `child` for given locations and standard deviations on the transformed scale."""
        if self.rounding:
            log_probabilities = compute_log_interval_probability(*self._compute_noise_bounds(child, means, sds))
            return log_probabilities + _LOG_OUTSIDE_PROBABILITY * self.rounding.count_steps_outside(child)
        residuals = (self.transform.forward(child) - means) * (1 / sds)  # multiplication is faster than division
        return self.noise.log_density(residuals) + (self.transform.log_jacobian(child) - np.log(sds))

    def _compute_noise_bounds(
        self, child: np.ndarray, means: np.ndarray, sds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bound of the standard normal noise that maps to `child`."""
        if not self.rounding:
            noise = self.noise.to_normal((self.transform.forward(child) - means) / sds)
            return noise, noise

        def compute_bound(side: int, is_censored: np.ndarray, step: float) -> np.ndarray:
            edge = self.transform.forward(child + side * step / 2)
            return self.noise.to_normal((np.where(is_censored, side * FINITE_INFINITY**0.5, edge) - means) / sds)

        is_left_censored, is_right_censored = self.rounding.find_censored(child)
        step = self.rounding.step
        return compute_bound(-1, is_left_censored, step), compute_bound(1, is_right_censored, step)

    def compute_noise_range(self, child: np.ndarray, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_noise_bounds(child, self.compute_locations(parents), self.compute_sds(parents))

    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        value = self.compute_locations(parents) + self.compute_sds(parents) * self.noise.from_normal(noise)
        return self._convert_to_child(value)

    def to_noise(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        if not self.rounding:
            return self.compute_noise_range(child, parents)[1]
        step = self.rounding.step  # a value off the grid gets the noise of the next lower grid value
        upper = self.compute_noise_range(self.rounding.round_to_grid(child - step * (0.5 - 1e-6)), parents)[1]
        return np.where(child < self.rounding.limits[0] - 1e-6 * step, -40, np.minimum(upper, 1e6))

    def log_tail(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        log_tails = compute_log_two_sided_tail(*self.compute_noise_range(child, parents))
        return (
            log_tails + _LOG_OUTSIDE_PROBABILITY * self.rounding.count_steps_outside(child)
            if self.rounding
            else log_tails
        )
