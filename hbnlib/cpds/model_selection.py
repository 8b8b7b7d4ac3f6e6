"""Selection and estimation of a CPD, with each component selected by its log-likelihood minus the BIC penalty."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from hbnlib.cpds.base import NodeModel, Parents, Variable
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.cumulative_logit import CumulativeLogit
from hbnlib.cpds.family_data import FamilyData, count_values
from hbnlib.cpds.hurdle import HurdleModel, split_at_point_mass
from hbnlib.cpds.logit import Discriminant, Logit
from hbnlib.cpds.regression import Regression
from hbnlib.cpds.regression_fitting import MIN_ROWS_PER_COEFFICIENT, needs_shrinkage
from hbnlib.cpds.regression_selection import fit_linear_regression, fits_as_well_as_linear, select_regression
from hbnlib.cpds.term_selection import TermSelector, build_linear_design
from hbnlib.cpds.transforms import find_point_mass, infer_rounding

MAX_SELECTION_ROWS = 50_000  # the form is selected on a subsample of this size, and then fitted to all rows
_MAX_COEFFICIENTS = 400  # a Newton step is quadratic in this count, per row
_MAX_POINT_MASSES = 3


def fit_cpd(
    child: np.ndarray,
    parents: Parents,
    variables: Sequence[Variable],
    weights: np.ndarray | None = None,
    *,
    linear: bool = False,
    design_effect: float = 1.0,
    parents_selected: bool = False,
) -> NodeModel:
    """Fit the distribution of a variable given its parents.

    Parameters
    ----------
    child, parents
        Continuous values in their original units, or state indices. No value is missing.
    variables
        The type of each parent, followed by that of the child.
    weights
        Frequency weights of the rows. They may be fractional.
    linear
        Fit the textbook model: linear with normal noise, or a multinomial logit.
    design_effect
        The ratio of the row count to the effective sample size. It increases the penalty per parameter.
    parents_selected
        Whether the parents were selected on these rows, which makes the training error optimistic.

    Returns
    -------
    NodeModel
        The fitted CPD. It includes every parent, at least linearly. `SlopeModel.estimate_slopes` adds its slopes.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> [arc.shape for arc in fit_cpd(x**2 + noise, [x], [Variable(), Variable()]).arcs()]
    ['spline']
    """
    rows = FamilyData.from_arrays(child, parents, weights)
    rows = replace(rows, design_effect=design_effect, parents_selected=parents_selected)
    if not rows.total_weight:
        raise ValueError(f"A CPD needs at least one row of positive weight; none of the {len(child)} rows has one.")
    if variables[-1].n_states:
        return _select_discrete_cpd(rows, variables, linear)
    if linear:
        return fit_linear_regression(build_linear_design(rows, variables, textbook=True), rows, textbook=True)
    return _select_continuous_cpd(rows, variables, _MAX_POINT_MASSES)


def _select_continuous_cpd(
    rows: FamilyData, variables: Sequence[Variable], max_point_masses: int
) -> Regression | HurdleModel:
    """Return a regression, inside a hurdle model for each point mass, up to `max_point_masses`."""
    values, counts = count_values(rows.child, rows.weights)
    linear_design = build_linear_design(rows, variables)
    if max_point_masses and (value := find_point_mass(values, counts)) is not None:
        indicator_rows, other_rows = split_at_point_mass(rows, value)
        indicator_design = build_linear_design(indicator_rows, [*variables[:-1], Variable(2)])
        sample = indicator_rows.subsample(MAX_SELECTION_ROWS)
        point_mass_model = _select_logit_terms(Logit.fit(indicator_design, 2, sample), sample, indicator_rows)
        conditional_model = _select_continuous_cpd(other_rows, variables, max_point_masses - 1)
        hurdle = HurdleModel(value, point_mass_model, conditional_model)
        if needs_shrinkage(linear_design, rows) or fits_as_well_as_linear(hurdle, linear_design, rows):
            return hurdle
    sample = rows.subsample(MAX_SELECTION_ROWS)
    model = select_regression(linear_design, sample, infer_rounding(values), any(v.is_lagged for v in variables))
    return model if sample is rows else model.refit(rows)


def _select_discrete_cpd(rows: FamilyData, variables: Sequence[Variable], linear: bool) -> NodeModel:
    """Return the best of a CPT, a cumulative logit and a multinomial logit, among those that apply."""
    shape = tuple(variable.n_states for variable in variables)
    n_states = variables[-1].n_states
    rows = rows.aggregate_duplicates(shape) if all(shape) else rows
    linear_design = build_linear_design(rows, variables, linear)
    is_tractable = 0 < (n_states - 1) * linear_design.width <= _MAX_COEFFICIENTS
    if n_states == 1 or (linear and not is_tractable):
        return Discriminant.fit(linear_design, n_states, rows)
    if linear:
        return Logit.fit(linear_design, n_states, rows, textbook=True)
    models: list[NodeModel] = []
    if not rows.parents or (all(shape) and prod(shape) <= min(n_states, 10) * rows.total_weight):
        # The prior is one pseudocount, distributed as the marginal.
        counts = np.bincount(rows.child, rows.weights, n_states) + 1 / n_states
        models.append(CPT.fitted(np.zeros(shape) + counts / counts.sum(), rows.child, rows.parents, rows.weights))
        if not rows.parents:
            return models[0]
    sample = rows.subsample(MAX_SELECTION_ROWS)
    is_ordinal = variables[-1].ordered and 2 < n_states <= _MAX_COEFFICIENTS
    if is_ordinal:
        models.append(_select_logit_terms(CumulativeLogit.fit(linear_design, n_states, sample), sample, rows))
    if is_tractable:
        logit = Logit.fit(linear_design, n_states, sample)
        # Nonlinear multinomial terms cost n_states² times as much, so the linear ones must win first.
        if not is_ordinal or _select_best([logit, models[-1]], sample) is logit:
            models.append(_select_logit_terms(logit, sample, rows))
    else:
        models.append(Discriminant.fit(linear_design, n_states, rows))
    return _select_best(models, rows)


def _select_logit_terms[Model: (Logit, CumulativeLogit)](model: Model, sample: FamilyData, rows: FamilyData) -> Model:
    """Add nonlinear terms to a linear `model` of `sample` if they improve the BIC, and fit the result to `rows`.

    Terms are selected by least squares on the working response.
    """
    linear_design = model.design
    if linear_design.terms and sample.total_weight >= MIN_ROWS_PER_COEFFICIENT * model.n_parameters:
        predictors, residuals, irls_weights = model.compute_working_response(sample)
        selector = TermSelector(sample, sample.weights * irls_weights)
        selector.add_main_terms(linear_design)
        selector.add_products(linear_design, residuals * irls_weights)
        design = selector.select(predictors + residuals, known_variance=True)
        if design != linear_design and design.width * len(predictors) <= _MAX_COEFFICIENTS:
            model = _select_best([model, model.fit(design, model.n_states, sample)], sample)
    return model if sample is rows else model.refit(rows)


def _select_best[Model: NodeModel](models: Sequence[Model], rows: FamilyData) -> Model:
    """Return the first of `models` with the highest penalized log-likelihood."""

    def compute_score(model: Model) -> float:
        log_likelihood = (rows.weights * model.log_density(rows.child, rows.parents)).sum()
        return log_likelihood - rows.parameter_penalty * model.n_parameters

    return max(models, key=compute_score) if len(models) > 1 else models[0]
