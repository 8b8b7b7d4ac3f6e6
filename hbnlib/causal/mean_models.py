"""Conditional mean models, with the terms of the CPDs: linear terms, logarithms, splines and products.

An effect depends only on means, so the models are fitted by quasi-likelihood, which assumes no noise distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from hbnlib.causal.covariates import Covariate, Weights
from hbnlib.causal.overdispersion import estimate_overdispersion
from hbnlib.cpds.base import Variable
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import InverseLink, compute_leverages, fit_quasi_likelihood, invert_symmetric
from hbnlib.cpds.logit import LOGIT_PRIOR_PRECISION
from hbnlib.cpds.model_selection import MAX_SELECTION_ROWS
from hbnlib.cpds.regression_fitting import needs_shrinkage
from hbnlib.cpds.term_selection import TermOption, TermSelector, build_linear_design, build_splines
from hbnlib.cpds.terms import Design, Product, Term
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

AIC_PENALTY = 1.0  # per parameter. BIC would omit weak nonlinearities, which would leave residual confounding
GROUP_PENALTY = 2.0  # per parameter of a group-level term. With few groups, AIC too often selects noise
MAX_STATES = 1000  # indicators per covariate. The cost of a fit is quadratic in their number
SPLINE_WIDTHS = (2, 4, 8, 16, 32)  # finer than those of a CPD, because approximation error leaves residual confounding
MAX_SELECTION_CELLS = 2**19  # rows times covariates. Terms are selected on a subsample of this size, to bound memory
MIN_DISPERSION = 1e-6  # so that collinear columns can be solved even where the fit is exact


def _invert_identity(predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return predictor, np.ones(len(predictor))


def _invert_logit(predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = expit(predictor)
    return mean, mean * (1 - mean)


@dataclass(frozen=True, eq=False)
class _FixedPenaltyData(FamilyData):
    """Family data with a fixed penalty per parameter."""

    fixed_penalty: float = AIC_PENALTY

    @property
    def parameter_penalty(self) -> float:
        return self.fixed_penalty


@dataclass(frozen=True, eq=False)
class MeanModel:
    """The mean is `origin + unit * inverse_link(estimates @ columns)`, and `rows` hold the target in those units."""

    design: Design
    inverse_link: InverseLink
    origin: float
    unit: float
    estimates: np.ndarray
    precision: np.ndarray
    prior: np.ndarray  # the prior precision. Both precisions are in units of 1 / dispersion
    dispersion: float
    rows: FamilyData

    def evaluate(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the derivative of the inverse link, at the design matrix `columns`."""
        mean, slope = self.inverse_link(self.estimates @ columns)
        return self.origin + self.unit * mean, slope

    def predict(self, covariates: Sequence[Covariate], n_rows: int) -> np.ndarray:
        return self.evaluate(self.design.build_columns([covariate.values for covariate in covariates], (n_rows,)))[0]

    @cached_property
    def covariance(self) -> np.ndarray:
        return invert_symmetric(self.precision)

    def compute_row_leverages(self, sampling_weights: np.ndarray) -> np.ndarray:
        """Return the leverage of one observation in each training row."""
        columns = self.rows.get_design_columns(self.design)
        return compute_leverages(columns, self.precision, sampling_weights * self.evaluate(columns)[1])

    def compute_cluster_shifts(self, units: SamplingUnits) -> np.ndarray:
        """Return the increase of each training row's residual if the model is fitted without the row's cluster."""
        rows = self.rows
        columns = rows.get_design_columns(self.design)
        mean, slope = self.inverse_link(self.estimates @ columns)
        scores = columns * (rows.weights * (rows.child - mean))
        changes = self.covariance @ compute_deviations(scores, units, columns * np.sqrt(rows.weights * slope))
        return self.unit * slope * (columns * changes[:, units.indices]).sum(axis=0)


def fit_mean(
    target: np.ndarray, covariates: Sequence[Covariate], weights: Weights, extra_terms: Sequence[Term | Product] = ()
) -> MeanModel:
    """Fit the mean of `target` with the terms that AIC selects, and those of `extra_terms` that are wider.

    `weights` must sum to the effective sample size. A binary target gets the logit link. Terms are selected by weighted
    least squares on the working response of the linear model.
    """
    is_binary = bool(np.isin(target, (0, 1)).all())
    origin, unit = (0.0, 1.0) if is_binary else _build_family_data(target, [], weights).compute_mean_and_sd(target)
    inverse_link = _invert_logit if is_binary else _invert_identity

    def fit_design(design: Design, rows: FamilyData) -> MeanModel:
        """Fit `design`. The weak prior of the logit CPD keeps estimates finite under separation or empty states."""
        columns = rows.get_design_columns(design)
        zeros = np.zeros(design.width)
        dispersion = 1.0
        for iteration in range(1 if is_binary else 2):  # the first estimates the dispersion, which scales the prior
            prior = dispersion * (LOGIT_PRIOR_PRECISION * design.penalty + 1e-6 * np.eye(design.width))
            estimates, precision = fit_quasi_likelihood(
                columns, rows.child, rows.weights, inverse_link, zeros, prior, 1e-4 * dispersion
            )
            if not (is_binary or iteration):
                dispersion = max(rows.mean((rows.child - estimates @ columns) ** 2), MIN_DISPERSION)
        return MeanModel(design, inverse_link, origin, unit, estimates, precision, prior, dispersion, rows)

    rows = _build_family_data((target - origin) / unit, covariates, weights)
    # Pooled scores are shrunk and contain the treatment's effect, so they would leave confounding.
    variables = [*(covariate.variable for covariate in covariates), Variable()]
    linear_design = build_linear_design(rows, variables, max_indicators=MAX_STATES)
    if not linear_design.terms or needs_shrinkage(linear_design, rows):
        return fit_design(linear_design, rows)
    sample = rows.subsample(min(MAX_SELECTION_ROWS, MAX_SELECTION_CELLS // len(covariates)))
    predictor = fit_design(linear_design, sample).estimates @ sample.get_design_columns(linear_design)
    mean, slope = inverse_link(predictor)
    slope = np.maximum(slope, 1e-3)
    residuals = (sample.child - mean)[None]
    selector = TermSelector(sample, sample.weights * slope)
    selector.add_main_terms(linear_design, SPLINE_WIDTHS)
    selector.add_products(linear_design, residuals)
    if splines := [build_splines(term, sample, [4])[0] for term in linear_design.main_terms if term.is_linear]:
        selector.add_products(_merge_terms(linear_design, splines), residuals)
    variances = slope * sample.mean(residuals[0] ** 2) / sample.mean(slope) + MIN_DISPERSION
    sampled = [Covariate(values, variable) for values, variable in zip(sample.parents, variables, strict=False)]
    factors = estimate_overdispersion(sampled, residuals[0], sample.weights, variances)
    for slot in selector.slots:
        for index, option in enumerate(slot):
            if option.term and (factor := factors[list(option.term.parents)].min()) > 1:
                slot[index] = option._replace(penalty=factor * (option.penalty + GROUP_PENALTY * option.term.width))
    return fit_design(_merge_terms(selector.select(predictor + residuals / slope, is_binary), extra_terms), rows)


def select_predictors(
    target: np.ndarray, required: Sequence[Covariate], optional: Sequence[Covariate], weights: Weights, penalty: float
) -> list[int]:
    """Return the indices of the `optional` covariates that improve the score with `penalty` per parameter."""
    origin, unit = _build_family_data(target, [], weights).compute_mean_and_sd(target)
    rows = _build_family_data((target - origin) / unit, [*required, *optional], weights, penalty).subsample(
        MAX_SELECTION_ROWS
    )
    linear_design = build_linear_design(
        rows, [*(covariate.variable for covariate in (*required, *optional)), Variable()]
    )
    selector = TermSelector(rows)
    selector.add_main_terms(linear_design)
    for slot in selector.slots[len(required) :]:
        slot.insert(0, TermOption())
    return [
        term.parent - len(required)
        for term in selector.select(rows.child[None]).main_terms
        if term.parent >= len(required)
    ]


def build_treatment_spline(covariate: Covariate, index: int, weights: Weights) -> Term:
    """Return a spline term for the continuous predictor at `index`, or a linear term if it has too few values."""
    rows = _build_family_data(covariate.values, [covariate], weights)
    # The width grows with the sample size, so that the approximation bias stays within the confidence interval.
    width = int(np.clip(1.2 * rows.total_weight**0.25, 6, 16))
    linear_term = build_linear_design(rows, [Variable()] * 2).main_terms[0]
    return replace(build_splines(linear_term, rows, [width])[0], parent=index)


def _merge_terms(design: Design, extra_terms: Sequence[Term | Product]) -> Design:
    """Return `design` with `extra_terms`, keeping the widest term of each covariate and of each pair."""
    widest: dict[frozenset[int], Term | Product] = {}
    for term in *design.terms, *extra_terms:
        parents = frozenset(term.parents)
        widest[parents] = max(widest.get(parents, term), term, key=lambda candidate: candidate.width)
    return Design(tuple(widest.values()))


def _build_family_data(
    target: np.ndarray, covariates: Sequence[Covariate], weights: Weights, penalty: float = AIC_PENALTY
) -> FamilyData:
    return _FixedPenaltyData(
        target, [covariate.values for covariate in covariates], weights.total, fixed_penalty=penalty
    )
