"""Detection of continuous columns that are noisy measurements of a discrete latent variable.

The marginal distribution is insufficient: overlapping components look unimodal, and the effect of a discrete cause
looks multimodal. The rows are therefore grouped by the values of the column's neighbors. With a latent variable,
every group has the same mixture components, and only their weights differ. Without one, the groups differ by a
location shift.
"""

import math
from threading import Lock

import numpy as np

from hbnlib.cpds.family_data import count_values
from hbnlib.cpds.transforms import find_point_mass
from hbnlib.data.binning import bin_coarsely
from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.covariance_score import compute_normal_scores, create_covariance_scorer, encode_indicators
from hbnlib.statistics.mixtures import Histogram, Mixture, build_histogram, fit_mixture
from hbnlib.statistics.normality import passes_jarque_bera, standardize
from hbnlib.statistics.scorer import Scorer, compute_addition_scores
from hbnlib.utils.constants import (
    DECISIVE_COMPONENT_SEPARATION,
    MAX_DETECTION_ROWS,
    MAX_INDICATORS,
    MAX_LATENT_STATES,
    MAX_OVERLAPPING_COMPONENTS,
    MIN_COLUMN_PROPORTION,
    MIN_COMPONENT_SEPARATION,
    MIXTURE_BIC_TOLERANCE,
    MIXTURE_DETECTION_BINS,
    STRICT_COMPONENT_SEPARATION,
)
from hbnlib.utils.control import Control


def detect_mixtures(table: EncodedTable, control: Control) -> dict[int, Mixture]:
    """Return the Gaussian mixture of each continuous column that measures a latent variable.

    The rows of `table` must be in canonical order.
    """
    if table.n_rows > MAX_DETECTION_ROWS:
        table = table.representative(MAX_DETECTION_ROWS)
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    observed = {v: rows for v, values in table.values.items() if (rows := ~np.isnan(values)).any()}
    candidates = [
        v
        for v, rows in observed.items()
        if not (control.expired or passes_jarque_bera(table.values[v][rows], weights[rows]))
    ]
    if not candidates or control.expired:
        return {}
    codes, n_states = bin_coarsely(table)
    codes = np.where(codes < 0, n_states[:, None], codes)  # missing values form a separate group
    n_states += table.has_missing
    features = [encode_indicators(column, state_count) for column, state_count in zip(codes, n_states, strict=True)]
    scorer = create_covariance_scorer(features, table, math.log(table.size) / 2, math.log(table.n_variables))

    scorer_lock = Lock()  # the scorer has one workspace

    def test_column(v: int) -> tuple[Mixture, bool] | None:
        """Return the best mixture of column `v` and whether it is significant, or None if it is clearly rejected."""
        rows = observed[v]
        values = table.values[v][rows]
        # Additive noise cannot produce a point mass.
        if control.expired or find_point_mass(*count_values(values, weights[rows])) is not None:
            return None
        with scorer_lock:
            neighbors = _select_neighbors(scorer, v, n_states)
        configurations = np.cumprod([1, *n_states[neighbors]])[:-1] @ codes[neighbors]
        groups = np.unique(configurations[rows], return_inverse=True)[1]
        mixture, margin = _select_mixture(_dequantize(values), weights[rows], groups)
        is_overfitted = (
            mixture.n_components > MAX_OVERLAPPING_COMPONENTS and mixture.separation < STRICT_COMPONENT_SEPARATION
        )
        if is_overfitted or margin <= -MIXTURE_BIC_TOLERANCE * table.size:
            return None
        is_separated = mixture.separation >= MIN_COMPONENT_SEPARATION
        return mixture, margin > 0 and is_separated and _is_latent_state_sufficient(
            table, weights, v, mixture, neighbors
        )

    def test_columns(variables: list[int]) -> dict[int, tuple[Mixture, bool]]:
        return {v: result for v, result in zip(variables, control.map(test_column, variables), strict=True) if result}

    results = test_columns(candidates)
    significant = {v: mixture for v, (mixture, is_significant) in results.items() if is_significant}
    if len(significant) <= MIN_COLUMN_PROPORTION * len(table.values):
        return {v: mixture for v, mixture in significant.items() if mixture.separation >= STRICT_COMPONENT_SEPARATION}
    results |= test_columns([v for v in observed if v not in candidates])
    return {v: results[v][0] for v in sorted(results)}


def _dequantize(values: np.ndarray) -> np.ndarray:
    """Add uniform noise as wide as the rounding step, so that repeated values are not fitted as components."""
    steps = np.diff(np.unique(values))
    rounding_step = np.median(steps) if len(steps) else 0
    return values + np.random.default_rng(0).uniform(-0.5, 0.5, len(values)) * rounding_step


def _select_neighbors(scorer: Scorer, variable: int, n_states: np.ndarray) -> np.ndarray:
    """Return the columns that best predict `variable`, by forward selection with a limit on their configurations."""
    selected = np.empty(0, np.int64)
    while True:
        eligible = np.flatnonzero(n_states[selected].prod() * n_states <= MAX_INDICATORS + 1)
        candidates = np.append(NO_CANDIDATE, np.setdiff1d(eligible, [variable, *selected]))
        scores = compute_addition_scores(scorer, variable, selected, candidates)
        best = candidates[scores.astype(np.float32).argmax()]
        if best == NO_CANDIDATE:
            return selected
        selected = np.append(selected, best)


def _is_latent_state_sufficient(
    table: EncodedTable, weights: np.ndarray, v: int, mixture: Mixture, neighbors: np.ndarray
) -> bool:
    """Return whether the component posteriors of `v` predict its continuous neighbors as well as its value, by BIC.

    If the column only measures a latent state, the conditional mean of any other column is linear in the posteriors.
    """
    loss = 0.0
    for u in table.values.keys() & set(neighbors.tolist()):
        is_complete = ~np.isnan(table.values[v] + table.values[u])
        if is_complete.sum() < 30:
            continue
        row_weights = weights[is_complete]
        values = table.values[v][is_complete]
        target = compute_normal_scores(table.values[u][is_complete], row_weights)
        posteriors = mixture.posteriors(values)
        linear_term = standardize(values)
        designs = [posteriors], [linear_term, np.ones(len(values))], [linear_term, posteriors]
        bics = [_compute_regression_bic(np.column_stack(design), target, row_weights) for design in designs]
        loss += max(bics[1:]) - bics[0]
    return loss < math.log(table.size)


def _compute_regression_bic(design: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
    """Return the BIC of weighted least squares, up to a constant; higher is better."""
    sqrt_weights = np.sqrt(weights)
    residuals = target - design @ np.linalg.lstsq(design * sqrt_weights[:, None], target * sqrt_weights)[0]
    total_weight = weights.sum()
    return -(total_weight * math.log(weights @ residuals**2 + 1e-9) + design.shape[1] * math.log(total_weight)) / 2


def _select_mixture(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> tuple[Mixture, float]:
    """Return the best mixture with group-specific weights, and its BIC margin over a location-shift model."""
    total_weight = weights.sum()
    n_groups = groups.max() + 1
    parameter_penalty = math.log(max(total_weight, 2)) / 2

    def compute_shift_gain(column: np.ndarray) -> float:
        """Return the BIC gain of a separate mean for each group."""
        standardized = standardize(column, weights)
        means = np.bincount(groups, weights * standardized) / np.bincount(groups, weights)
        residual_variance = np.average((standardized - means[groups]) ** 2, weights=weights)
        return -total_weight / 2 * math.log(max(residual_variance, 1e-12)) - parameter_penalty * (n_groups - 1)

    histogram = build_histogram(values, weights, groups=groups, n_bins=MIXTURE_DETECTION_BINS)
    best = _fit_best_variance_model(histogram, 2)
    for n_components in range(3, MAX_LATENT_STATES + 1):
        candidate = _fit_best_variance_model(histogram, n_components)
        if candidate.bic <= best.bic:
            break
        best = candidate
    shift_bic = fit_mixture(histogram, 1).bic + compute_shift_gain(values)
    if best.separation >= DECISIVE_COMPONENT_SEPARATION:
        return best, best.bic - shift_bic
    # A shift of the normal scores is compatible with any marginal distribution, so the mixture must also exceed that
    # model, by one parameter penalty.
    marginal_histogram = build_histogram(values, weights, n_bins=MIXTURE_DETECTION_BINS)
    marginal_bic = _fit_best_variance_model(marginal_histogram, best.n_components).bic
    rank_shift_bic = marginal_bic + compute_shift_gain(compute_normal_scores(values, weights)) + parameter_penalty
    return best, best.bic - max(shift_bic, rank_shift_bic)


def _fit_best_variance_model(histogram: Histogram, n_components: int) -> Mixture:
    """Fit mixtures with a shared variance and with separate variances, and return the one with the higher BIC."""
    mixtures = (fit_mixture(histogram, n_components, shared_variance=shared) for shared in (True, False))
    return max(mixtures, key=lambda mixture: mixture.bic)
