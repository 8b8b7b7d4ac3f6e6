"""Parameter estimation for a regression of given form. Each function returns the model with one component fitted.

References
----------
Hothorn, Möst and Bühlmann (2018), Most likely transformations, Scandinavian Journal of Statistics 45.
Friedman (1991), Multivariate adaptive regression splines, Annals of Statistics 19.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import eigh

from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import (
    Derivatives,
    compute_gram,
    compute_leverages,
    fit_quasi_likelihood,
    maximize_newton,
    solve_symmetric,
)
from hbnlib.cpds.location_scale import DispersionModel, LocationScale
from hbnlib.cpds.noise import NORMAL_NOISE, NoiseMixture
from hbnlib.cpds.terms import Design
from hbnlib.cpds.transforms import ResponseTransform, TransformKind, build_hinge_basis, find_segments
from hbnlib.statistics.mixtures import build_histogram, fit_mixture
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

MIN_ROWS_PER_COEFFICIENT = 4  # with fewer, estimation error adds over a third to the prediction error
_MIN_SD = 1e-7  # relative to the child's: an exact function keeps a finite density
_JITTER = 1e-12  # a ridge per row, which makes collinear columns solvable and moves no other estimate
_PRIOR_ROW_COUNT = 1.0  # the weight of the starting estimates in a calibration: a fully censored group stays finite
_BINS_PER_SD = 8  # in the histogram of the residuals; the cost of EM is linear in the bin count
_MAX_BINS = 200
_EXTRAPOLATION_MARGIN = 0.25  # relative to the child's range


def needs_shrinkage(design: Design, rows: FamilyData) -> bool:
    return rows.total_weight < MIN_ROWS_PER_COEFFICIENT * (design.width + design.pooling_dof)


def refit_regression[Model: LocationScale](model: Model, rows: FamilyData) -> Model:
    """Fit a model of the same form to `rows`."""
    unfitted = replace(model, noise=NORMAL_NOISE, dispersion=None, location_range=None, design_effect=None)
    fitted = fit_least_squares(unfitted, rows)
    if model.dispersion:
        fitted = fit_dispersion(fitted, model.dispersion.design, rows)
    if not model.noise.is_normal:
        fitted = fit_noise_mixture(fitted, len(model.noise.weights), rows)
    if model.textbook or needs_shrinkage(model.design, rows):  # calibration would undo a ridge
        return fitted
    return calibrate_mean(fitted, rows)[0]


def update_regression[Model: LocationScale](model: Model, rows: FamilyData) -> Model:
    """Solve the mean's estimating equations on `rows`, with the old estimates as the prior.

    This is exact for least squares with normal noise. The transform, the dispersion and the noise's shape stay fixed.
    """
    if not rows.total_weight:
        return model
    columns = rows.get_design_columns(model.design)
    sds = model.compute_sds(rows.parents)
    inverse_link = partial(model.apply_inverse_link, sds=sds)
    derivatives = np.maximum(inverse_link(model.estimates @ columns)[1], 1e-9)
    # The quasi-likelihood's dispersion over sd², by the delta method: it converts to the units of `precision`.
    dispersion = rows.mean((derivatives * sds / model.sd) ** 2) * model.noise.variance / rows.mean(derivatives)
    target = model.standardize(rows.child)
    estimates, precision = fit_quasi_likelihood(
        columns, target, rows.weights / dispersion, inverse_link, model.estimates, model.precision, 1e-12 * model.sd**2
    )
    change = estimates - model.estimates
    fitted = replace(model, estimates=estimates, precision=precision, location_range=None)
    squares = compute_residuals(fitted, rows) ** 2 / model.noise.variance
    sum_of_squares = model.sd**2 * (model.df + rows.weights @ squares) + change @ model.precision @ change
    df = model.df + rows.total_weight
    return replace(fitted, sd=max(float(sum_of_squares / df) ** 0.5, _MIN_SD), df=df)


def calibrate_mean[Model: LocationScale](model: Model, rows: FamilyData) -> tuple[Model, np.ndarray]:
    """Refit the coefficients by quasi-likelihood, so that the model's mean fits the child in its own units.

    A fit on a transformed scale is biased after the inverse transform unless the noise model is exact. Here the noise
    model only supplies the link function. Returns the model, with a sandwich estimate (HC3) of its precision, and the
    leave-one-out errors of its mean.
    """
    columns = rows.get_design_columns(model.design)
    target = model.standardize(rows.child)
    inverse_link = partial(model.apply_inverse_link, sds=model.compute_sds(rows.parents))
    means, derivatives = inverse_link(model.estimates @ columns)
    mean_derivative = max(rows.mean(derivatives), 1e-9)
    prior = mean_derivative * _build_calibration_prior(model.design, rows)
    dispersion = max(rows.mean((target - means) ** 2), _MIN_SD**2) / mean_derivative
    estimates, information = fit_quasi_likelihood(
        columns, target, rows.weights, inverse_link, model.estimates, prior, 1e-3 * dispersion
    )
    locations = estimates @ columns
    means, derivatives = inverse_link(locations)
    errors = (target - means) / (1 - compute_leverages(columns, information, derivatives))
    precision = model.precision
    if not (model.has_identity_link and model.noise.is_normal and not model.dispersion):
        score_covariance = compute_gram(columns, rows.weights * errors**2) + dispersion * prior
        precision = model.sd**2 * information @ solve_symmetric(score_covariance, information)
    location_range = None
    if model.transform.kind != TransformKind.IDENTITY:
        location_range = _compute_location_range(model.transform, locations, rows)
    model = replace(model, estimates=estimates, precision=(precision + precision.T) / 2, location_range=location_range)
    return model, errors * model.child_units[1]


def compute_mean_deviations(model: LocationScale, rows: FamilyData, units: SamplingUnits) -> np.ndarray:
    """Return the deviations [column, unit] of the coefficients, from the estimating equations that they solve."""
    columns = rows.get_design_columns(model.design)
    means, derivatives = model.apply_inverse_link(model.estimates @ columns, model.compute_sds(rows.parents))
    regressors = columns * np.sqrt(rows.weights * derivatives)
    information = model.precision  # of least squares, with its ridge
    if not (model.textbook or needs_shrinkage(model.design, rows)):
        prior = max(rows.mean(derivatives), 1e-9) * _build_calibration_prior(model.design, rows)
        information = regressors @ regressors.T + prior
    scores = columns * (rows.weights * (model.standardize(rows.child) - means))
    return solve_symmetric(information, compute_deviations(scores, units, regressors))


def fit_least_squares[Model: LocationScale](model: Model, rows: FamilyData) -> Model:
    """Fit the coefficients under normal noise, jointly with the increments of a piecewise linear transform."""
    design = model.design
    transform = model.transform
    row_count = rows.total_weight
    columns = rows.get_design_columns(design)
    weighted_columns = columns * rows.weights
    gram = weighted_columns @ columns.T
    ridge = _JITTER * row_count
    model_dof = design.width + design.pooling_dof
    min_row_count = model_dof + 1 if model.textbook else MIN_ROWS_PER_COEFFICIENT * model_dof
    if row_count < min_row_count and design.width > 1:
        ridge, model_dof = _select_ridge(gram, weighted_columns, transform.forward(rows.child), design, rows)
    precision = gram + ridge * design.penalty
    if transform.kind == TransformKind.MONOTONE:
        basis = build_hinge_basis(rows.child, transform.knots)
        cross_products = weighted_columns @ basis.T
        counts = np.bincount(find_segments(rows.child, transform.knots), rows.weights, len(basis))
        rounding_squares = counts * (model.rounding.step / np.diff(transform.knots)) ** 2 / 12 if model.rounding else 0
        explained = cross_products.T @ solve_symmetric(precision, cross_products)
        residual_gram = compute_gram(basis, rows.weights) - explained
        residual_gram += np.diag(rounding_squares + 1e-9 * row_count + (counts == 0))
        increments = _fit_increments(residual_gram, counts + 0.5)
        transform = replace(transform, values=np.append(0, increments.cumsum()))
    values = transform.forward(rows.child)
    estimates = solve_symmetric(precision, weighted_columns @ values)
    sum_of_squares = rows.weights @ (values - estimates @ columns) ** 2
    df = row_count - model_dof if model.textbook else _compute_predictive_dof(model, model_dof, rows)
    df = max(df, min(0.5, row_count / 2))
    sd = max(np.sqrt(sum_of_squares / df), _MIN_SD)
    if model.rounding:
        jacobians = np.broadcast_to(np.exp(transform.log_jacobian(rows.child)), values.shape)
        sd = max(sd, 0.1 * model.rounding.step * rows.mean(jacobians))
    return replace(model, transform=transform, estimates=estimates, precision=precision, sd=float(sd), df=float(df))


def fit_dispersion[Model: LocationScale](model: Model, design: Design, rows: FamilyData) -> Model:
    """Add a log-linear model of the noise's standard deviation, with the terms of `design`."""
    dispersion = DispersionModel.fit(design, compute_absolute_residuals(model, rows), rows)
    return _rescale_noise(replace(model, dispersion=dispersion), rows)


def fit_noise_mixture[Model: LocationScale](model: Model, component_count: int, rows: FamilyData) -> Model:
    """Replace the noise by a zero-mean Gaussian mixture, fitted to the residuals by EM."""
    residuals = compute_residuals(model, rows)
    bin_count = int(min(_BINS_PER_SD * np.ptp(residuals) + 2, _MAX_BINS))
    histogram = build_histogram(residuals, rows.weights, n_bins=bin_count)
    mixture = fit_mixture(histogram, component_count, shared_variance=False)
    counts = mixture.shares * rows.total_weight
    # One pseudocount prevents a degenerate component, and the floor prevents one that consists of ties.
    sds = np.sqrt((counts * mixture.spreads**2 + 1) / (counts + 1))
    sds = np.maximum(sds, np.median(compute_rounding_widths(model, rows)) / 12**0.5)
    noise = NoiseMixture(mixture.shares, mixture.means - mixture.shares @ mixture.means, sds)
    return _rescale_noise(replace(model, noise=noise), rows)


def compute_residuals(model: LocationScale, rows: FamilyData) -> np.ndarray:
    """Return the residuals on the transformed scale, in units of the noise."""
    locations = model.estimates @ rows.get_design_columns(model.design)
    return (model.transform.forward(rows.child) - locations) / model.compute_sds(rows.parents)


def compute_absolute_residuals(model: LocationScale, rows: FamilyData) -> np.ndarray:
    """Return absolute residuals, with a floor so that rounding or an exactly fitted group gives no zero dispersion."""
    return np.sqrt(compute_residuals(model, rows) ** 2 + compute_rounding_widths(model, rows) ** 2 / 12 + 1e-4)


def compute_rounding_widths(model: LocationScale, rows: FamilyData) -> np.ndarray:
    """Return the width of each value's rounding interval, in units of the noise."""
    if not model.rounding:
        return np.zeros(1)
    return model.rounding.step * np.exp(model.transform.log_jacobian(rows.child)) / model.compute_sds(rows.parents)


def _build_calibration_prior(design: Design, rows: FamilyData) -> np.ndarray:
    mean_gram = compute_gram(rows.get_design_columns(design), rows.weights / rows.total_weight)
    return _PRIOR_ROW_COUNT * mean_gram + _JITTER * rows.total_weight * design.penalty


def _compute_location_range(
    transform: ResponseTransform, locations: np.ndarray, rows: FamilyData
) -> tuple[float, float]:
    """Return the range of the training `locations`, widened by a margin in the child's units."""
    extremes = np.array([locations.min(), locations.max()])
    margin = _EXTRAPOLATION_MARGIN * np.ptp(rows.child)
    low, high = transform.forward(transform.inverse(extremes) + np.array([-margin, margin]))
    return min(low, extremes[0]), max(high, extremes[1])


def _fit_increments(residual_gram: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the increments a that maximize the profile likelihood, sum(counts * log(a)) - a' residual_gram a / 2."""

    def differentiate(increments: np.ndarray) -> Derivatives:
        return counts / np.where(increments > 0, increments, np.nan), np.diag(counts / increments**2)

    start = counts * np.sqrt(counts.sum() / (counts @ residual_gram @ counts))
    return maximize_newton(differentiate, start, 0, residual_gram)[0]


def _compute_predictive_dof(model: LocationScale, model_dof: float, rows: FamilyData) -> float:
    """Return the divisor of generalized cross-validation, which adds the estimation error to the noise's variance.

    A parent that a search selected on these rows counts as three more parameters (Friedman 1991, section 3.6).
    """
    selected_count = 0
    if rows.parents_selected:
        selected_count = sum(1 if term.knots is not None else term.width for term in model.design.main_terms)
    residual_dof = max(rows.total_weight - model_dof - (len(model.transform.knots) - 2), 0)
    return residual_dof**2 / (rows.total_weight + 2 * (1 + 3 * selected_count))


def _select_ridge(
    gram: np.ndarray, weighted_columns: np.ndarray, values: np.ndarray, design: Design, rows: FamilyData
) -> tuple[float, float]:
    """Return the ridge with the highest marginal likelihood, and the model's effective degrees of freedom with it."""
    row_count = rows.total_weight
    values = values - rows.mean(values)
    centered_gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / row_count
    eigenvalues, eigenvectors = eigh(centered_gram, design.penalty[1:, 1:])
    eigenvalues = np.maximum(eigenvalues, 0)
    ridges = row_count * np.geomspace(1e-6, 1e3, 46)[:, None]
    explained = ((weighted_columns[1:] @ values @ eigenvectors) ** 2 / (eigenvalues + ridges)).sum(axis=1)
    sums_of_squares = np.maximum(rows.weights @ values**2 - explained, 1e-14)
    model_dofs = 1 + design.pooling_dof + (eigenvalues / (eigenvalues + ridges)).sum(axis=1)
    losses = (row_count - 1) * np.log(sums_of_squares) + np.log1p(eigenvalues / ridges).sum(axis=1)
    best = np.argmin(np.where(row_count - model_dofs >= min(1, row_count - model_dofs[-1]), losses, np.inf))
    return ridges[best, 0], model_dofs[best]


def _rescale_noise[Model: LocationScale](model: Model, rows: FamilyData) -> Model:
    """Set `sd` so that the standardized residuals have the noise's variance, with the model's degrees of freedom."""
    ratio = rows.weights @ compute_residuals(model, rows) ** 2 / model.df / model.noise.variance
    return replace(model, sd=max(model.sd * float(ratio) ** 0.5, _MIN_SD))
