"""Model selection for a continuous child: its transform and terms, and then its dispersion and noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.special import ndtr

from hbnlib.cpds.base import ContinuousModel
from hbnlib.cpds.family_data import FamilyData, compute_capped_quantiles, count_values
from hbnlib.cpds.regression import Regression
from hbnlib.cpds.regression_fitting import (
    MIN_ROWS_PER_COEFFICIENT,
    calibrate_mean,
    compute_absolute_residuals,
    compute_residuals,
    compute_rounding_widths,
    fit_dispersion,
    fit_least_squares,
    fit_noise_mixture,
    needs_shrinkage,
)
from hbnlib.cpds.term_selection import TermSelector
from hbnlib.cpds.terms import Design, TermShape
from hbnlib.cpds.transforms import ResponseTransform, Rounding, TransformKind
from hbnlib.statistics.normality import standardize

type _Score = Callable[[Regression], float]

_SEGMENT_COUNTS = (2, 4, 8, 16)  # of a piecewise linear transform
_MIN_ROWS_PER_SEGMENT = 10
_MIN_ROWS_PER_COMPONENT = 3  # a component of the noise has three parameters
_HERMITE_QUADRATURE = np.polynomial.hermite_e.hermegauss(15)
_MAX_LOSS_RATIO = 1.1  # of mean squared errors, which is 5% of their root
_MAX_SD_RATIO = 1.4  # of a model's draws to the child; the sample variance of a heavy tail is itself this uncertain
_NEGLIGIBLE_ERROR = 0.003  # in standard deviations of the child

# A series drifts out of its training range, and a forecast feeds each error back. A nonlinear model of one must
# therefore have at most this proportion of the linear model's squared error.
_MAX_RECURSIVE_LOSS_RATIO = 0.8


def fit_linear_regression(
    design: Design, rows: FamilyData, rounding: Rounding | None = None, textbook: bool = False
) -> Regression:
    """Fit `design` by least squares to the standardized child."""
    mean, sd = rows.compute_mean_and_sd(rows.child)
    sd = max(sd, 4 * abs(np.spacing(mean)))
    transform = ResponseTransform(TransformKind.IDENTITY, np.array([mean, mean + sd]), np.array([0.0, 1.0]))
    return fit_least_squares(Regression.create_unfitted(design, transform, rounding, textbook), rows)


def select_regression(
    linear_design: Design, rows: FamilyData, rounding: Rounding | None, recursive: bool = False
) -> Regression:
    """Return the candidate with the highest penalized likelihood, among those that reproduce the child's moments.

    The linear model is always a candidate. A `recursive` model is one whose predictions feed later ones.
    """
    rows = rows.take(rows.child.argsort(kind="stable"))  # a transform's segment search is faster on sorted values
    linear = fit_linear_regression(linear_design, rows, rounding)
    min_row_count = MIN_ROWS_PER_COEFFICIENT * (linear_design.width + linear_design.pooling_dof + 1)
    if rows.total_weight < min_row_count or np.ptp(rows.child) == 0:
        return _constrain_sign(linear, rows)
    compute_score = cache(partial(_compute_penalized_log_likelihood, rows=rows))

    def calibrate(model: Regression) -> tuple[Regression, np.ndarray]:
        model, errors = calibrate_mean(model, rows)
        return model, (errors / linear.child_units[1]) ** 2 + _NEGLIGIBLE_ERROR**2

    forms = [
        form for form in _fit_forms(linear, rows, recursive, compute_score) if not needs_shrinkage(form.design, rows)
    ]
    # Least squares on the child's own scale gives the reference losses, so a form can fail before its noise is fitted.
    losses = {
        form: calibrate(replace(form, rounding=None))[1]
        for form in dict.fromkeys([*forms, linear])
        if form.transform.kind == TransformKind.IDENTITY
    }
    predicts_well = partial(
        _predicts_well, best_loss=min(losses.values(), key=rows.mean), linear_loss=losses[linear], rows=rows
    )
    select_noise = partial(_select_noise, linear_design=linear_design, rows=rows, compute_score=compute_score)
    admissible = []
    transformed_forms = [form for form in forms if form not in losses]
    for form in transformed_forms:  # if one transform fails, the next may be admissible
        model, loss = calibrate(_constrain_sign(select_noise(form), rows))
        if predicts_well(loss) and _reproduces_variance(model, rows):
            admissible.append(model)
            break
    for model in (select_noise(form) for form, loss in losses.items() if predicts_well(loss)):
        # Calibration leaves the likelihood's maximum, so it cannot raise a score.
        if all(compute_score(other) < compute_score(model) for other in admissible):
            admissible.append(calibrate(_constrain_sign(model, rows))[0])
        if not model.dispersion:  # the terms were selected under a constant variance, so the linear form has lost
            break
    return max(admissible, key=compute_score)


def fits_as_well_as_linear(model: ContinuousModel, linear_design: Design, rows: FamilyData) -> bool:
    """Whether the mean of `model` is about as close to the child as least squares on `linear_design` is."""
    linear = fit_linear_regression(linear_design, rows, textbook=True)

    def compute_loss(candidate: ContinuousModel) -> float:
        return rows.mean(((rows.child - candidate.compute_mean(rows.parents)) / linear.child_units[1]) ** 2)

    return compute_loss(model) <= _MAX_LOSS_RATIO * compute_loss(linear) + _NEGLIGIBLE_ERROR**2


def _predicts_well(loss: np.ndarray, best_loss: np.ndarray, linear_loss: np.ndarray, rows: FamilyData) -> bool:
    """Whether `loss` [row] is close to `linear_loss`, and not significantly far above `best_loss`."""
    excess = loss - _MAX_LOSS_RATIO * best_loss
    standard_error = np.sqrt(rows.mean((excess - rows.mean(excess)) ** 2) / rows.total_weight)
    return rows.mean(excess) <= 2 * standard_error and rows.mean(loss) <= _MAX_LOSS_RATIO * rows.mean(linear_loss)


def _reproduces_variance(model: Regression, rows: FamilyData) -> bool:
    """Whether an inverse transform leaves the draws' standard deviation near the child's. A wrong tail inflates it."""
    noise, probabilities = _HERMITE_QUADRATURE
    draws = model.standardize(model.from_noise(noise[:, None], rows.parents))
    child = model.standardize(rows.child)
    center = rows.mean(child)
    squares = np.average((draws - center) ** 2, axis=0, weights=probabilities)
    return rows.mean(squares - _MAX_SD_RATIO**2 * (child - center) ** 2) <= 0


def _compute_penalized_log_likelihood(model: Regression, rows: FamilyData) -> float:
    """Return the BIC score. The choice of a transform counts as one parameter."""
    locations = model.estimates @ rows.get_design_columns(model.design)
    log_densities = model.log_density_at(rows.child, locations, model.compute_sds(rows.parents))
    parameter_count = model.n_parameters + (model.transform.kind != TransformKind.IDENTITY)
    return rows.weights @ log_densities - rows.parameter_penalty * parameter_count


def _constrain_sign(model: Regression, rows: FamilyData) -> Regression:
    """Give a child of one sign a logarithmic tail towards zero, unless it is normal and rarely crosses zero."""
    low = rows.child.min()
    high = rows.child.max()
    if model.rounding or model.transform.log_threshold or low < 0 < high or low == high:
        return model
    sign = 1 if high > 0 else -1
    is_normal = model.transform.is_affine and model.noise.is_normal
    if is_normal and (ndtr(sign * model.to_noise(np.zeros(1), rows.parents)) * rows.weights).sum() < 3:
        return model
    # The threshold lies below all values, and near zero, so that a linear fit stays linear just beyond the data.
    child_sd = rows.compute_mean_and_sd(rows.child)[1]
    magnitudes = abs(np.concatenate([rows.child, model.transform.knots[1:-1], [child_sd]]))
    threshold = sign * float(magnitudes[magnitudes > 0].min())
    return replace(model, transform=replace(model.transform, log_threshold=threshold))


def _fit_forms(linear: Regression, rows: FamilyData, recursive: bool, compute_score: _Score) -> list[Regression]:
    """Return the best regression on each scale in descending order of score, down to that on the child's own scale.

    A `recursive` model gets no products and no transform, which would multiply a forecast's errors at each step.
    """
    selector = TermSelector(rows)
    selector.add_main_terms(linear.design)

    def fit_form(transform: ResponseTransform, design: Design) -> Regression:
        return fit_least_squares(Regression.create_unfitted(design, transform, linear.rounding), rows)

    def select_terms(model: Regression) -> Regression:
        design = selector.select(model.transform.forward(rows.child)[None])
        return model if design == model.design else fit_form(model.transform, design)

    if recursive:
        additive = select_terms(linear)
        return [additive] if additive.sd**2 < _MAX_RECURSIVE_LOSS_RATIO * linear.sd**2 else []
    selector.add_products(linear.design, compute_residuals(linear, rows)[None])
    untransformed = select_terms(linear)
    forms = [untransformed]
    values, counts = count_values(rows.child, rows.weights)
    step = linear.rounding.step if linear.rounding else 0
    if values[0] > step / 2 or values[-1] < -step / 2:
        forms.append(select_terms(fit_form(_build_log_transform(values, rows), untransformed.design)))
    is_normal = _is_normal(rows.child, rows) and _is_normal(compute_residuals(untransformed, rows), rows)
    if not is_normal and (transforms := _list_monotone_transforms(values, counts, step)):
        design = max(forms, key=compute_score).design
        forms.append(select_terms(max((fit_form(transform, design) for transform in transforms), key=compute_score)))
    forms.sort(key=compute_score, reverse=True)
    return forms[: forms.index(untransformed) + 1]


def _is_normal(values: np.ndarray, rows: FamilyData) -> bool:
    """Whether half the Jarque-Bera statistic, an approximate log-likelihood gain, is below a parameter's penalty."""
    z_scores = standardize(values, rows.weights)
    squares = z_scores * z_scores
    statistic = rows.mean(squares * z_scores) ** 2 / 6 + (rows.mean(squares * squares) - 3) ** 2 / 24
    return rows.total_weight * statistic < 2 * rows.parameter_penalty


def _build_log_transform(values: np.ndarray, rows: FamilyData) -> ResponseTransform:
    """Return a transform that is logarithmic up to twice the most extreme of the sorted `values`, and then linear."""
    smallest, largest = sorted(values[[0, -1]].tolist(), key=abs)
    threshold = 2 * largest  # another sample of this size may well pass the largest value
    mean, sd = rows.compute_mean_and_sd(threshold * (1 + np.log(rows.child / threshold)))
    knots = np.array([mean, mean + sd])
    return ResponseTransform(TransformKind.LOG, knots, np.arange(2.0), threshold, np.log(smallest / threshold) - 3)


def _list_monotone_transforms(values: np.ndarray, counts: np.ndarray, step: float) -> list[ResponseTransform]:
    """Return unfitted piecewise linear transforms for the child's distinct `values`. `step` is its grid's, or 0."""
    transforms = []
    for segment_count in _SEGMENT_COUNTS:
        levels = ndtr(np.linspace(-2.2, 2.2, segment_count + 1))  # denser in the tails
        knots = compute_capped_quantiles(values, counts, levels)
        knots[0] = values[0] - step / 2
        knots[-1] = values[-1]
        if step:  # between two values of the grid, so that the transform is linear across each
            knots = values[0] + (np.floor((knots - values[0]) / step + 1e-6) + 0.5) * step
        knots = np.unique(knots)
        if len(knots) > 2 and counts.sum() >= _MIN_ROWS_PER_SEGMENT * segment_count:
            transforms.append(ResponseTransform(TransformKind.MONOTONE, knots, np.linspace(0, 1, len(knots))))
    return transforms


def _select_noise(model: Regression, linear_design: Design, rows: FamilyData, compute_score: _Score) -> Regression:
    """Add a dispersion model, and then mixture components, while each improves the penalized likelihood."""
    terms = [term for term in linear_design.main_terms if term.shape != TermShape.POOLED]
    selector = TermSelector(rows)
    selector.add_optional_terms(terms, len(linear_design.terms))
    design = selector.select(np.sqrt(compute_absolute_residuals(model, rows))[None])
    if design.terms:
        model = max(model, fit_dispersion(model, design, rows), key=compute_score)
    # Rounding to steps of over one sd hides the noise's shape, and an exact function has no noise.
    if (
        np.median(compute_rounding_widths(model, rows)) < 1.1
        and model.sd > 1e-6
        and not _is_normal(compute_residuals(model, rows), rows)
    ):
        for component_count in 2, 3:
            candidate = fit_noise_mixture(model, component_count, rows)
            is_too_small = candidate.noise.weights.min() * rows.total_weight < _MIN_ROWS_PER_COMPONENT
            if is_too_small or compute_score(candidate) <= compute_score(model):
                break
            model = candidate
    return model
