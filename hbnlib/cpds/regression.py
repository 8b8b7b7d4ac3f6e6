"""The regression CPD of a continuous child: its summaries, refitting and updating."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hbnlib.cpds import regression_fitting
from hbnlib.cpds.base import Parents
from hbnlib.cpds.coefficients import Coefficient, SlopeModel, tabulate_coefficients
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import compute_whitening_matrix, discount_precision, estimate_design_effect, invert_symmetric
from hbnlib.cpds.location_scale import LocationScale
from hbnlib.cpds.terms import TermShape
from hbnlib.cpds.transforms import TransformKind
from hbnlib.statistics.robust_variance import SamplingUnits


@dataclass(frozen=True, eq=False)
class Regression(LocationScale, SlopeModel):
    """A location-scale regression with coefficients and average slopes."""

    @property
    def residual_sd(self) -> float:
        """The residual standard deviation, in the child's units or, under a log transform, in natural logarithms."""
        return self.sd * abs(self._transform_units[1])

    def describe(self) -> str:
        words = ["regression" if self.design.terms else "distribution"]
        if self.design.terms and all(
            term.is_linear or term.shape == TermShape.INDICATORS for term in self.design.main_terms
        ):
            words.insert(0, "linear")
        if self.transform.kind != TransformKind.IDENTITY:
            words.append(f"on a {self.transform.kind} scale")
        noise = "normal noise" if self.noise.is_normal else f"a mixture of {len(self.noise.weights)} normals as noise"
        words.append(f"with {noise}, of varying spread" if self.dispersion else f"with {noise}")
        return " ".join(words) + (f", rounded to {self.rounding.step:g}" if self.rounding else "")

    @property
    def slope_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        return self.estimates, self._covariance

    def compute_response(self, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        columns = self.design.build_columns(parents, parents[0].shape)
        means, derivatives = self.apply_inverse_link(self.compute_locations(parents), self.compute_sds(parents))
        origin, unit = self.child_units
        return origin + unit * means, columns * (unit * derivatives)

    def coefficients(self) -> list[Coefficient]:
        """Return the coefficients of the mean on the transformed scale, followed by those of the dispersion model."""
        origin, unit = self._transform_units
        estimates = self.estimates.copy()
        estimates[0] += origin / unit
        part = "mean" if self.transform.kind == TransformKind.IDENTITY else f"mean on the {self.transform.kind} scale"
        coefficients = tabulate_coefficients(part, self.design, estimates, self._covariance, unit=unit)
        return coefficients + (self.dispersion.coefficients() if self.dispersion else [])

    refit = regression_fitting.refit_regression
    update = regression_fitting.update_regression

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the least squares scores of the mean, followed by the Gaussian scores of the log dispersion."""
        rows = FamilyData.from_arrays(child, parents, None)
        residuals = regression_fitting.compute_residuals(self, rows)
        mean_scores = rows.get_design_columns(self.design) * (residuals / self.compute_sds(parents))
        dispersion_columns = rows.get_design_columns(self.dispersion.design) if self.dispersion else 1
        return np.vstack([mean_scores, dispersion_columns * (residuals**2 - self.noise.variance)])

    def less_sure(self, inflation: np.ndarray, earlier: Self | None = None) -> Self:
        dispersion = self.dispersion
        width = self.design.width
        if dispersion and not earlier:  # an update does not refit the dispersion model
            precision = discount_precision(invert_symmetric(dispersion.covariance), inflation[width:, width:])
            dispersion = replace(dispersion, covariance=invert_symmetric(precision))
        precision = discount_precision(self.precision, inflation, earlier.precision if earlier else 0)
        return replace(self, precision=precision, dispersion=dispersion)

    def fit_design_effect(self, rows: FamilyData, units: SamplingUnits) -> tuple[Self, np.ndarray]:
        deviations = regression_fitting.compute_mean_deviations(self, rows, units)
        deviations = np.linalg.solve(self.covariance_root, deviations) * units.compute_t_factor(rows.weights)
        dispersion = self.dispersion
        if dispersion:
            residuals = regression_fitting.compute_absolute_residuals(self, rows)
            dispersion = dispersion.fit_robust_covariance(residuals, rows, units)
        return replace(self, design_effect=estimate_design_effect(deviations), dispersion=dispersion), deviations

    @property
    def covariance_root(self) -> np.ndarray:
        return self.sd * compute_whitening_matrix(self.precision).T

    @cached_property
    def _covariance(self) -> np.ndarray:
        if self.design_effect is None:
            return self.sd**2 * invert_symmetric(self.precision)
        return self.covariance_root @ self.design_effect @ self.covariance_root.T

    @property
    def _transform_units(self) -> tuple[float, float]:
        """The offset and the scale of the transformed values, in the units of the child or of its logarithm."""
        if self.transform.kind == TransformKind.MONOTONE:
            return 0.0, 1.0
        unit = 1 / self.transform.slopes[0]
        threshold = self.transform.log_threshold
        origin = self.transform.knots[0] - self.transform.values[0] * unit
        if self.transform.kind == TransformKind.LOG:
            return origin / threshold - 1 + np.log(abs(threshold)), unit / abs(threshold) * np.sign(threshold)
        return origin, unit
