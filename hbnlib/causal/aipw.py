"""Augmented inverse probability weighting (AIPW): potential outcome means and the average treatment effect.

The outcome model predicts every row under a given treatment value. For a discrete treatment, the residuals of the rows
with that value are added, weighted by the inverse propensity, so the estimate is consistent if either model is correct.
Missing outcomes get inverse probability weights too. Standard errors come from the influence function. The estimand
determines the target population, as a weight on each row's prediction.

References
----------
Robins, Rotnitzky and Zhao (1994), "Estimation of regression coefficients when some regressors are not always
observed", Journal of the American Statistical Association 89.
Gruber, Phillips, Lee and van der Laan (2022), "Data-adaptive selection of the propensity score truncation level for
inverse-probability-weighted and targeted maximum likelihood estimators of marginal point treatment effects", American
Journal of Epidemiology 191.
Li, Morgan and Zaslavsky (2018), "Balancing covariates via propensity score weighting", Journal of the American
Statistical Association 113.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from hbnlib.causal.covariates import Covariate, Estimate, Weights, assign_strata, find_complete_rows, take_rows
from hbnlib.causal.mean_models import build_treatment_spline, fit_mean, select_predictors
from hbnlib.causal.proportions import build_risk_estimates
from hbnlib.cpds.base import Variable
from hbnlib.cpds.term_selection import MAX_INDICATORS
from hbnlib.cpds.terms import Product, Term
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations, estimate_dof

type Estimand = Literal["ate", "att", "overlap"]

MIN_MEAN_STRATUM_SIZE = 20  # with fewer rows, many strata would lack one treatment value
MIN_PROPENSITY_RATIO = 1 / 20  # to the marginal probability. Below it, one row represents more than twenty others
MIN_ROWS_PER_VALUE = 2  # the variance of one row is undefined


class TooFewRowsError(ValueError):
    """Too few complete rows remain to estimate the effect."""


@dataclass(frozen=True, eq=False)
class Study:
    """The treatment, the outcome and the row weights of an effect. The outcome is numeric, with NaN where missing."""

    treatment: Covariate
    outcome: np.ndarray
    values: tuple[float, float]  # the two treatment values: continuous values or state codes
    weights: Weights
    units: SamplingUnits
    is_cluster_detected: bool
    is_binary: bool  # whether the outcome is 0 or 1 in the whole table
    estimand: Estimand

    def take(self, rows: np.ndarray) -> Study:
        return replace(
            self,
            treatment=self.treatment.take(rows),
            outcome=self.outcome[rows],
            weights=self.weights.take(rows),
            units=self.units.take(rows),
        )

    @property
    def has_design(self) -> bool:
        return self.units.is_clustered or self.units.strata is not None


@dataclass(frozen=True, eq=False)
class AdjustedEffect:
    """The AIPW estimates for one adjustment set, with their diagnostics."""

    difference: Estimate
    means: list[Estimate]  # at the two treatment values, then at each grid point
    overlap: float  # the proportion of the target population that has overlap
    row_count: float  # the observations in which the treatment and the covariates are observed
    outcome_count: float  # those of them in which the outcome is observed too
    residual_dof: float  # their effective sample size minus the parameter count
    row_diagnostics: pd.DataFrame  # the `propensity`, `inverse_weight` and `has_overlap` of each row
    deviations: np.ndarray | None  # [unit]: those of `difference`, if the study has clusters or strata


@dataclass(frozen=True, eq=False)
class _Weighting:
    """The result of the treatment model. Each array of weights has mean 1, or is 0 for a continuous treatment."""

    target: np.ndarray  # the weights that define the target population
    inverse_weights: list[np.ndarray]  # they reweight the rows with each treatment value to that population
    propensities: np.ndarray  # of the second value
    has_overlap: np.ndarray
    terms: list[Term | Product]  # for the outcome model: only an omitted term that predicts the treatment causes bias


def estimate_adjusted_effect(
    study: Study, covariates: Sequence[Covariate], auxiliary: Sequence[Covariate] = (), grid: Sequence[float] = ()
) -> AdjustedEffect:
    """Return the AIPW estimate, adjusted for `covariates`. `auxiliary` columns may predict missingness."""
    study, covariates, auxiliary, row_indices = _aggregate_duplicates(study, covariates, auxiliary)
    weights, is_complete, is_represented = _weight_complete_rows(study, covariates, auxiliary)
    treatment = study.treatment.take(is_complete)
    outcome = study.outcome[is_complete]
    n_rows = len(weights.sampling)
    covariates = _merge_into_strata(take_rows(covariates, is_complete), weights)
    observed = ~np.isnan(outcome)
    units = study.units.take(is_complete)
    _check_row_counts(study.take(is_complete).take(observed), len(covariates))
    weighting = _fit_treatment_model(treatment, study.values, covariates, weights, study.estimand)
    target = weighting.target

    predictors = [*covariates, treatment]
    response_weights, is_observable, selected_auxiliary = _fit_missingness_model(
        observed, predictors, take_rows(auxiliary, is_complete), weights
    )
    fit_weights = weights.multiply(response_weights).take(observed).scale_to_effective_size()
    model = fit_mean(outcome[observed], take_rows(predictors, observed), fit_weights, weighting.terms)
    covariate_values = [covariate.values for covariate in covariates]
    columns = model.design.build_columns([*covariate_values, treatment.values], (n_rows,))
    fitted, slope = model.evaluate(columns)
    imputed = fitted  # replaces a missing outcome. Unlike the outcome model, the imputation model may use a mediator
    if selected_auxiliary:
        all_predictors = [*predictors, *selected_auxiliary]
        imputation_model = fit_mean(outcome[observed], take_rows(all_predictors, observed), fit_weights)
        imputed = imputation_model.predict(all_predictors, n_rows)
    residuals = imputed - fitted + response_weights * (np.where(observed, outcome, imputed) - imputed)
    leave_one_out_residuals = residuals.copy()
    leave_one_out_residuals[observed] /= 1 - model.compute_row_leverages(fit_weights.sampling)
    jackknife_residuals = None
    if units.is_clustered and units.strata is None:
        jackknife_residuals = residuals.copy()
        jackknife_residuals[observed] += response_weights[observed] * model.compute_cluster_shifts(units.take(observed))

    intervened_columns = columns.copy()
    normalized_weights = weights.total / weights.total.sum()

    def compute_influence(value: float, inverse_propensity: np.ndarray) -> _Influence:
        for term, term_slice in model.design.term_slices:
            if len(covariate_values) in term.parents:  # the treatment is the last predictor
                constant_treatment = np.full(n_rows, value, treatment.values.dtype)
                intervened_columns[term_slice] = term.build_columns([*covariate_values, constant_treatment])
        predicted, intervened_slope = model.evaluate(intervened_columns)
        # The outcome model corrects the imbalance that remains after weighting, so its training rows get that weight.
        gradient = intervened_columns @ (normalized_weights * target * intervened_slope)
        imbalance = gradient - columns @ (normalized_weights * slope * inverse_propensity)
        correction = model.covariance @ imbalance
        residual_weights = inverse_propensity + fit_weights.total.sum() * (correction @ columns)
        mean = float(weights.mean(target * predicted + residual_weights * residuals))
        terms = np.array([target * (predicted - mean), residual_weights]) * normalized_weights
        return _Influence(float(np.clip(mean, 0, 1)) if study.is_binary else mean, terms, correction)

    def estimate_error(influence: _Influence) -> tuple[Estimate, np.ndarray]:
        """Return the estimate, and the deviations of the sampling units."""
        prediction_terms, residual_weights = influence.terms[:, None]
        scores = prediction_terms + residual_weights * leave_one_out_residuals
        deviations = compute_deviations(scores, units)[0]
        variance = deviations @ deviations
        if jackknife_residuals is not None:
            totals = units.compute_totals(prediction_terms + residual_weights * jackknife_residuals)[0]
            deviations = max(deviations, totals, key=np.linalg.norm)
            variance = deviations @ deviations
        if study.is_cluster_detected:
            variance = max(variance, (scores**2 / weights.frequencies).sum())
        # The prior supplies the variance of coefficients that the data do not identify.
        variance += model.unit**2 * model.dispersion * (influence.correction @ model.prior @ influence.correction)
        return Estimate(influence.value, float(np.sqrt(variance)), float(estimate_dof(scores, units)[0])), deviations

    first, second = map(compute_influence, study.values, weighting.inverse_weights, strict=True)
    difference, deviations = estimate_error(
        _Influence(second.value - first.value, second.terms - first.terms, second.correction - first.correction)
    )
    means = [estimate_error(influence)[0] for influence in (first, second)]
    means += [estimate_error(compute_influence(value, np.zeros(n_rows)))[0] for value in grid]
    if study.is_binary and treatment.variable.n_states:
        observation_weights = weights.multiply(response_weights / weights.total.sum())
        group_weights = [observation_weights.multiply(inverse) for inverse in weighting.inverse_weights]
        sizes = [float(group.total.sum() ** 2 / (group.total @ group.sampling)) for group in group_weights]
        difference, means = build_risk_estimates(difference, means, sizes, study.has_design)

    has_overlap = weighting.has_overlap & is_observable
    diagnostics = pd.DataFrame({"propensity": np.nan, "inverse_weight": 0.0, "has_overlap": is_represented})
    diagnostics.loc[is_complete, "propensity"] = weighting.propensities
    completion_weights = weights.sampling / study.weights.sampling[is_complete]
    diagnostics.loc[is_complete, "inverse_weight"] = completion_weights * sum(weighting.inverse_weights)
    diagnostics.loc[is_complete, "has_overlap"] &= has_overlap | (target == 0)
    return AdjustedEffect(
        difference=difference,
        means=means,
        overlap=float(study.weights.mean(is_represented) * weights.mean(target * has_overlap)),
        row_count=float(weights.frequencies.sum()),
        outcome_count=float(weights.frequencies[observed].sum()),
        residual_dof=max(float(fit_weights.total.sum()) - model.design.width, 1.0),
        row_diagnostics=diagnostics.iloc[row_indices],
        deviations=deviations if study.has_design else None,
    )


@dataclass(frozen=True, eq=False)
class _Influence:
    """A point estimate, whose influence function is `terms[0] + terms[1] * residuals`."""

    value: float
    terms: np.ndarray
    correction: np.ndarray  # the balancing correction, for each coefficient of the outcome model


def _aggregate_duplicates(
    study: Study, covariates: Sequence[Covariate], auxiliary: Sequence[Covariate]
) -> tuple[Study, Sequence[Covariate], Sequence[Covariate], np.ndarray | slice]:
    """Return the arguments with duplicate rows aggregated into frequency weights, and the new index of each row.

    It requires independent and complete rows, with a discrete treatment and discrete `covariates`.
    """
    columns = [study.treatment, *covariates]
    is_discrete_and_complete = all(column.variable.n_states and column.observed.all() for column in columns)
    if np.isnan(study.outcome).any() or study.has_design or not is_discrete_and_complete:
        return study, covariates, auxiliary, slice(None)
    for numbers in study.outcome, study.weights.sampling:
        codes, distinct = pd.factorize(numbers)
        columns.append(Covariate(codes, Variable(len(distinct))))
    strata = assign_strata(columns, len(study.outcome))
    rows = np.empty(strata.max() + 1, np.intp)
    rows[strata] = np.arange(len(strata))
    frequencies = np.bincount(strata, study.weights.frequencies)
    study = study.take(rows)
    weights = Weights(frequencies, study.weights.sampling)
    return (
        replace(study, weights=weights, units=SamplingUnits.from_rows(frequencies)),
        take_rows(covariates, rows),
        (),
        strata,
    )


def _check_row_counts(study: Study, n_covariates: int) -> None:
    frequencies = study.weights.frequencies
    if frequencies.sum() < n_covariates + 2 * MIN_ROWS_PER_VALUE:
        raise TooFewRowsError(
            f"Only {frequencies.sum():g} rows have the treatment, the outcome and every adjustment column."
        )
    for ordinal, value in zip(("first", "second"), study.values, strict=True):
        rows = study.treatment.values == value if study.treatment.variable.n_states else slice(None)
        if (count := frequencies[rows].sum()) < MIN_ROWS_PER_VALUE:
            raise TooFewRowsError(
                f"Only {count:g} rows have the treatment's {ordinal} value, the outcome and every adjustment column."
            )
        if study.units.is_clustered and not np.ptp(study.units.indices[rows]):
            raise TooFewRowsError(
                f"All rows with the treatment's {ordinal} value are in one cluster, so the effect cannot be separated "
                "from that cluster's own level. If the rows are independent, pass cluster=None."
            )


def _merge_into_strata(covariates: list[Covariate], weights: Weights) -> list[Covariate]:
    """Merge discrete `covariates` with few configurations into one, so that the models include all interactions."""
    if len(covariates) > 1 and all(covariate.variable.n_states for covariate in covariates):
        strata = assign_strata(covariates, len(weights.sampling))
        if 0 < strata.max(initial=0) < min(MAX_INDICATORS, weights.total.sum() / MIN_MEAN_STRATUM_SIZE):
            return [Covariate(strata, Variable(int(strata.max()) + 1))]
    return covariates


def _fit_treatment_model(
    treatment: Covariate, values: tuple[float, float], covariates: list[Covariate], weights: Weights, estimand: Estimand
) -> _Weighting:
    """Fit the distribution of `treatment` given `covariates`, and derive the weights of `estimand`."""
    n_rows = len(weights.sampling)
    n_states = treatment.variable.n_states
    if not n_states:
        model = fit_mean(treatment.values, covariates, weights)
        expected = model.predict(covariates, n_rows)
        variance = max(float(weights.mean((treatment.values - expected) ** 2)), 1e-12 * model.unit**2)
        log_densities = [-((value - expected) ** 2) / (2 * variance) for value in values]  # assumes Gaussian noise
        ratios = [np.exp(log - logsumexp(log, b=weights.total / weights.total.sum())) for log in log_densities]
        # No propensity weighting corrects a misspecified linear term here, so the treatment always gets a spline.
        terms = [*model.design.terms, build_treatment_spline(treatment, len(covariates), weights)]
        has_overlap = np.minimum(*ratios) >= MIN_PROPENSITY_RATIO
        return _Weighting(np.ones(n_rows), [np.zeros(n_rows)] * 2, np.full(n_rows, np.nan), has_overlap, terms)
    indicators = [(treatment.values == value).astype(float) for value in values]
    models = [fit_mean(indicator, covariates, weights) for indicator in indicators[: 1 if n_states == 2 else 2]]
    propensities = [model.predict(covariates, n_rows) for model in models]
    if n_states == 2:
        propensities.append(1 - propensities[0])
    ratios = [
        propensity / weights.mean(indicator) for propensity, indicator in zip(propensities, indicators, strict=True)
    ]
    has_overlap = (ratios[0] if estimand == "att" else np.minimum(*ratios)) >= MIN_PROPENSITY_RATIO
    target = np.ones(n_rows)
    inverse_weights = [
        _compute_inverse_weights(indicator, propensity, weights)
        for indicator, propensity in zip(indicators, propensities, strict=True)
    ]
    if estimand == "att":
        target = indicators[1]
        inverse_weights = [inverse_weights[0] * propensities[1], target]
    elif estimand == "overlap":
        other_propensities = np.maximum(propensities[::-1], 1e-12)
        inverse_weights = list(indicators * other_propensities / other_propensities.sum(axis=0))
        # Its expectation is e(1 - e), and unlike that product it is insensitive to errors in the propensity e.
        target = np.sum(inverse_weights, axis=0) ** 2
    target, *inverse_weights = (row_weights / weights.mean(row_weights) for row_weights in (target, *inverse_weights))
    terms = [term for model in models for term in model.design.terms]
    return _Weighting(target, inverse_weights, propensities[1], has_overlap, terms)


def _compute_inverse_weights(indicators: np.ndarray, propensities: np.ndarray, weights: Weights) -> np.ndarray:
    """Return normalized inverse probability weights, which are zero where `indicators` is zero.

    `propensities` are truncated at the bound of Gruber et al. (2022), scaled down for a rare indicator.
    """
    sample_size = max(float(weights.total.sum()), 3.0)
    bound = 2 * min(float(weights.mean(indicators)), 0.5) * 5 / (np.sqrt(sample_size) * np.log(sample_size))
    inverse_weights = indicators / np.maximum(propensities, bound)
    return inverse_weights / weights.mean(inverse_weights)


def _fit_missingness_model(
    observed: np.ndarray, predictors: list[Covariate], auxiliary: Sequence[Covariate], weights: Weights
) -> tuple[np.ndarray, np.ndarray, list[Covariate]]:
    """Fit the probability that a row is `observed`.

    Return the inverse probability weights, the mask of rows where that probability is non-negligible, and the selected
    `auxiliary` columns.
    """
    if observed.all():
        return np.ones(len(observed)), observed, []
    complete = [column for column in auxiliary if column.observed.all()]
    indicators = observed.astype(float)
    penalty = np.log(max(weights.total.sum(), 8)) / 2  # BIC: there may be many columns, and each adds variance
    indices = select_predictors(indicators, predictors, complete, weights, penalty) if complete else []
    selected = [complete[index] for index in indices]
    all_predictors = [*predictors, *selected]
    probabilities = fit_mean(indicators, all_predictors, weights).predict(all_predictors, len(observed))
    is_observable = probabilities >= MIN_PROPENSITY_RATIO * weights.mean(indicators)
    return _compute_inverse_weights(indicators, probabilities, weights), is_observable, selected


def _weight_complete_rows(
    study: Study, covariates: Sequence[Covariate], auxiliary: Sequence[Covariate]
) -> tuple[Weights, np.ndarray, np.ndarray]:
    """Return the inverse probability weights of the complete rows, their mask, and that of the rows they represent.

    A row is complete if the treatment and `covariates` are observed in it.
    """
    required = [*covariates, study.treatment]
    weights = study.weights.scale_to_effective_size()
    is_complete = find_complete_rows(required, len(study.outcome))
    if not is_complete.any():
        raise TooFewRowsError("No row has the treatment and every adjustment column.")
    predictors = [column for column in (*required, Covariate(study.outcome)) if column.observed.all()]
    response_weights, is_observable, _ = _fit_missingness_model(is_complete, predictors, auxiliary, weights)
    complete_weights = weights.multiply(response_weights).take(is_complete).scale_to_effective_size()
    return complete_weights, is_complete, is_observable
