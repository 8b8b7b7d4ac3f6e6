"""The hurdle model of a continuous variable with a point mass, such as a cost that is often zero.

References
----------
Cragg (1971), Some statistical models for limited dependent variables, Econometrica 39.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, log_ndtr, ndtri_exp

from hbnlib.cpds.base import ContinuousModel, Parents
from hbnlib.cpds.coefficients import Coefficient, SlopeModel, Slopes
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.logit import Logit, log_expit
from hbnlib.cpds.noise import compute_log_two_sided_tail
from hbnlib.cpds.regression import Regression
from hbnlib.cpds.terms import Design
from hbnlib.statistics.robust_variance import SamplingUnits


def split_at_point_mass(rows: FamilyData, value: float) -> tuple[FamilyData, FamilyData]:
    """Return `rows` with the indicator of `value` as the child, and the rows whose child is another value."""
    return replace(rows, child=(rows.child == value).astype(np.intp)), rows.take(rows.child != value)


@dataclass(frozen=True, eq=False)
class HurdleModel(ContinuousModel, SlopeModel):
    """A mixture of a point mass at `value` and `conditional_model`. State 1 of `point_mass_model` is the point mass."""

    value: float
    point_mass_model: Logit
    conditional_model: Regression | HurdleModel
    slopes: Slopes | None = None
    # The block of the design effect matrix between the two parts, whose errors a cluster correlates.
    cross_design_effect: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.point_mass_model.n_states != 2:
            raise ValueError("A hurdle model needs a logit of two states.")

    @property
    def design(self) -> Design:  # type: ignore[override]
        return self.conditional_model.design

    @property
    def has_identity_link(self) -> bool:
        return False

    @property
    def has_stepped_mean(self) -> bool:
        return self.conditional_model.has_stepped_mean

    @property
    def n_parameters(self) -> int:
        return self.point_mass_model.n_parameters + self.conditional_model.n_parameters + 1

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        log_mass, log_complement = self._compute_log_weights(parents)
        log_densities = log_complement + self.conditional_model.log_density(child, parents)
        if self._conditional_has_point_mass:
            log_mass = np.logaddexp(
                log_mass, log_complement + self.conditional_model.log_density(np.array(self.value), parents)
            )
        return np.where(child == self.value, log_mass, log_densities)

    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        # Invert the lower and the upper tail separately; each is valid only on its side of the point mass.
        log_complement = self._compute_log_weights(parents)[1]
        point_mass_noise = self.conditional_model.to_noise(np.array(self.value), parents)
        log_cdf = log_ndtr(noise) - log_complement
        log_sf = log_ndtr(-noise) - log_complement
        is_below = log_cdf < log_ndtr(point_mass_noise)
        is_above = log_sf < log_ndtr(-point_mass_noise)
        conditional_noise = ndtri_exp(np.minimum(np.where(is_below, log_cdf, log_sf), -1e-300))
        values = self.conditional_model.from_noise(np.where(is_below, conditional_noise, -conditional_noise), parents)
        return np.where(
            is_below, np.minimum(values, self.value), np.where(is_above, np.maximum(values, self.value), self.value)
        )

    def compute_noise_range(self, child: np.ndarray, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bound of the standard normal noise that maps to `child`."""
        lower, upper = self.conditional_model.compute_noise_range(child, parents)
        if not self._conditional_has_point_mass:
            point_mass_noise = self.conditional_model.to_noise(np.array(self.value), parents)
            lower, upper = (np.where(child == self.value, point_mass_noise, end) for end in (lower, upper))
        return self._convert_conditional_noise(lower, child > self.value, parents), self._convert_conditional_noise(
            upper, child >= self.value, parents
        )

    def to_noise(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        return self._convert_conditional_noise(
            self.conditional_model.to_noise(child, parents), child >= self.value, parents
        )

    def log_tail(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        return compute_log_two_sided_tail(*self.compute_noise_range(child, parents))

    def describe(self) -> str:
        return f"a spike at {self.value:g}, else {self.conditional_model.describe()}"

    def compute_mean(self, parents: Parents) -> np.ndarray:
        return self.value + np.exp(self._compute_log_weights(parents)[1]) * (
            self.conditional_model.compute_mean(parents) - self.value
        )

    @cached_property
    def slope_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        estimates, covariances = zip(
            self.point_mass_model.slope_parameters, self.conditional_model.slope_parameters, strict=True
        )
        covariance = block_diag(*covariances)
        if self.cross_design_effect is not None:
            width = len(self.cross_design_effect)
            root = self.covariance_root
            covariance[:width, width:] = root[:width, :width] @ self.cross_design_effect @ root[width:, width:].T
            covariance[width:, :width] = covariance[:width, width:].T
        return np.concatenate(estimates), covariance

    @property
    def covariance_root(self) -> np.ndarray:
        return block_diag(self.point_mass_model.covariance_root, self.conditional_model.covariance_root)

    def fit_design_effect(self, rows: FamilyData, units: SamplingUnits) -> tuple[Self, np.ndarray]:
        indicator_rows, other_rows = split_at_point_mass(rows, self.value)
        logit, logit_deviations = self.point_mass_model.fit_design_effect(indicator_rows, units)
        conditional, deviations = self.conditional_model.fit_design_effect(
            other_rows, units.take(rows.child != self.value)
        )
        model = type(self)(self.value, logit, conditional, self.slopes, logit_deviations @ deviations.T)
        return model, np.vstack([logit_deviations, deviations])

    def compute_response(self, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        log_odds, odds_gradient = self.point_mass_model.compute_response(parents)
        means, mean_gradient = self.conditional_model.compute_response(parents)
        probabilities = expit(-log_odds)
        excess = probabilities * (means - self.value)
        return self.value + excess, np.vstack(
            [odds_gradient * excess * (probabilities - 1), mean_gradient * probabilities]
        )

    def coefficients(self) -> list[Coefficient]:
        part = f"log odds of {self.value:g}"
        return [
            replace(coefficient, part=part, state=None) for coefficient in self.point_mass_model.coefficients()
        ] + self.conditional_model.coefficients()

    def refit(self, rows: FamilyData) -> Self:
        indicator_rows, other_rows = split_at_point_mass(rows, self.value)
        conditional = self.conditional_model.refit(other_rows) if other_rows.total_weight else self.conditional_model
        return type(self)(self.value, self.point_mass_model.refit(indicator_rows), conditional, self.slopes)

    def update(self, rows: FamilyData) -> Self:
        indicator_rows, other_rows = split_at_point_mass(rows, self.value)
        return replace(
            self,
            point_mass_model=self.point_mass_model.update(indicator_rows),
            conditional_model=self.conditional_model.update(other_rows),
        )

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        is_point_mass = child == self.value
        return np.vstack(
            [
                self.point_mass_model.scores(is_point_mass.astype(np.intp), parents),
                self.conditional_model.scores(child, parents) * ~is_point_mass,
            ]
        )

    def less_sure(self, inflation: np.ndarray, earlier: Self | None = None) -> Self:
        width = self.point_mass_model.design.width
        point_mass_model = self.point_mass_model.less_sure(inflation, earlier.point_mass_model if earlier else None)
        earlier_conditional = earlier.conditional_model if earlier else None
        conditional_model = self.conditional_model.less_sure(inflation[width:, width:], earlier_conditional)  # type: ignore[arg-type]
        return replace(self, point_mass_model=point_mass_model, conditional_model=conditional_model)

    @property
    def _conditional_has_point_mass(self) -> bool:
        """Whether `value` is on the rounding grid of the conditional model, which then adds to its probability."""
        model = self.conditional_model
        while isinstance(model, HurdleModel):
            model = model.conditional_model
        grid = model.rounding
        return grid is not None and abs(grid.round_to_grid(np.array(self.value)) - self.value) < 1e-6 * grid.step

    def _compute_log_weights(self, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probability of the point mass and of its complement."""
        log_odds = self.point_mass_model.design.compute_predictor(parents, self.point_mass_model.estimates[0])
        log_mass = log_expit(log_odds)
        return log_mass, log_mass - log_odds

    def _convert_conditional_noise(
        self, conditional_noise: np.ndarray, is_above_point_mass: np.ndarray, parents: Parents
    ) -> np.ndarray:
        """Convert the noise of the conditional model to that of the hurdle model."""
        side = np.where(is_above_point_mass, -1, 1)
        log_tail = self._compute_log_weights(parents)[1] + log_ndtr(np.clip(side * conditional_noise, -1e6, 1e6))
        return side * ndtri_exp(np.minimum(log_tail, -1e-300))
