"""Detection of serial dependence between the rows of a table, and selection of lags."""

from itertools import product

import numpy as np
from scipy.special import chdtri, xlogy

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.time_types import NO_ROW, Lag, Timeline
from hbnlib.utils.constants import (
    LAG_TEST_BIN_COUNT,
    LAG_TEST_MAX_COLUMNS,
    MAX_AUTOMATIC_LAG,
    MAX_GRAM_FEATURES,
    MAX_LAGS_PER_COLUMN,
    MAX_SELECTION_ROWS,
    MIN_ROWS_PER_TERM,
    SIGNIFICANCE_LEVEL,
)


def has_lagged_dependence(table: EncodedTable, timeline: Timeline) -> bool:
    """Return whether a Bonferroni-corrected G-test finds a column that depends on a lagged column.

    Each column is reduced to LAG_TEST_BIN_COUNT bins, so that outliers and rare states cause no false positives.
    """
    lagged_rows = _find_lagged_rows(table, timeline, MAX_AUTOMATIC_LAG)
    variables = [v for v, name in enumerate(table.names) if name not in timeline.timing.groups]
    variables = variables[:: 1 + len(variables) // LAG_TEST_MAX_COLUMNS]
    if len(lagged_rows) < 2 or not variables:
        return False
    rows, lagged_rows = _compact_indices(lagged_rows)
    bins = np.arange(LAG_TEST_BIN_COUNT)
    indicators = np.hstack([_assign_bins(table, v, rows)[:, None] == bins for v in variables]).astype(np.float32)
    for lag in range(1, len(lagged_rows)):
        counts = (
            (indicators[lagged_rows[lag]].T @ indicators[lagged_rows[0]])
            .astype(float)
            .reshape(len(variables), LAG_TEST_BIN_COUNT, -1, LAG_TEST_BIN_COUNT)
        )
        lagged_margin = counts.sum(axis=3, keepdims=True)
        current_margin = counts.sum(axis=1, keepdims=True)
        expected = lagged_margin * current_margin / lagged_margin.sum(axis=1, keepdims=True).clip(1)
        statistics = 2 * xlogy(counts, counts / expected.clip(1e-9)).sum(axis=(1, 3))
        dof = ((lagged_margin > 0).sum(axis=(1, 3)) - 1) * ((current_margin > 0).sum(axis=(1, 3)) - 1)
        # Half of the significance level is allocated to lag-1 autocorrelation, which most series have.
        test_counts = np.array([statistics.size * (len(lagged_rows) - 1), len(variables)])
        levels = SIGNIFICANCE_LEVEL / 2 / test_counts
        critical_values = chdtri(np.arange((LAG_TEST_BIN_COUNT - 1) ** 2 + 1).clip(1), levels[:, None])
        level_indices = np.eye(len(variables), dtype=int) * (lag == 1)
        if (statistics > critical_values[level_indices, dof.clip(0)]).any():
            return True
    return False


def select_lags(table: EncodedTable, timeline: Timeline) -> list[Lag]:
    """Return lag 1 of every column, and the higher lags that forward stepwise regression selects for any column.

    These are only candidates for the search, so false positives are acceptable. Selection runs with and without the
    contemporaneous columns, since these can either reveal or mask a lag.
    """
    n_variables = table.n_variables
    first_lags = [Lag(name, 1) for name in table.names]
    lagged_rows = _find_lagged_rows(table, timeline, min(MAX_AUTOMATIC_LAG, MAX_GRAM_FEATURES // (2 * n_variables) - 1))
    if len(lagged_rows) < 3:
        return first_lags
    rows, lagged_rows = _compact_indices(lagged_rows)
    features = np.hstack([_build_features(table, v, rows) for v in range(n_variables)])
    design = np.hstack([features[indices] for indices in lagged_rows])
    design -= design.mean(axis=0)
    gram = design.T @ design
    n_rows = len(design)
    feature_lags, feature_variables = np.divmod(np.arange(len(gram)) // 2, n_variables)
    # The BIC penalty, and a prior that favors short lags.
    penalties = np.log(n_rows) / 2 + np.log(n_variables) + 2 * np.log(feature_lags.clip(1))
    gains = np.zeros((len(lagged_rows), n_variables))
    for v, use_contemporaneous in product(range(n_variables), (False, True)):
        is_eligible = (feature_lags > 0) | (use_contemporaneous & (feature_variables != v))
        response_features = (2 * v,) if v in table.values else (2 * v, 2 * v + 1)
        for response in response_features:
            selected, selected_gains = _select_forward(gram, n_rows, response, np.where(is_eligible, penalties, np.inf))
            np.maximum.at(gains, (feature_lags[selected], feature_variables[selected]), selected_gains)
    n_extra_lags = min(np.count_nonzero(gains[2:]), max(n_variables, MAX_AUTOMATIC_LAG))
    best = np.argsort(-gains[2:], axis=None, kind="stable")[:n_extra_lags]
    return first_lags + [Lag(table.names[index % n_variables], 2 + index // n_variables) for index in best.tolist()]


def has_autocorrelation(table: EncodedTable) -> bool:
    """Return whether lag-1 differences are much smaller than lag-8 differences in a third of the continuous columns.

    In a table that is only sorted, the two are equally large, except in a monotonic column.
    """
    columns = list(table.values.values())[:LAG_TEST_MAX_COLUMNS]
    if not columns or table.n_rows < 50:
        return False
    values = np.array([column[:1000] for column in columns])
    lag1_differences = np.diff(values)
    lag8_differences = values[:, 8:] - values[:, :-8]
    n_increases = (lag1_differences > 0).sum(axis=1)
    n_decreases = (lag1_differences < 0).sum(axis=1)
    max_ratio = np.minimum(
        0.8, 1 - 4 / np.sqrt(1 + n_increases + n_decreases)
    )  # four standard errors below the ratio of independent rows
    is_autocorrelated = np.nansum(abs(lag1_differences[:, 7:]), axis=1) < max_ratio * np.nansum(
        abs(lag8_differences), axis=1
    )
    # Nearly monotonic columns are excluded: a secondary sort key decreases once for each value of the primary key.
    is_non_monotonic = 4 * np.minimum(n_increases, n_decreases) > np.maximum(n_increases, n_decreases)
    return bool(3 * (is_autocorrelated & is_non_monotonic).sum() >= len(columns))


def _find_lagged_rows(table: EncodedTable, timeline: Timeline, max_lag: int) -> np.ndarray:
    """Return row indices [lag, row] as in `Timeline.earlier`, for a subsample of the rows that have every lag.

    Lags end at `max_lag`, or before a third of the rows that have a predecessor would be dropped.
    """
    lagged_rows = timeline.earlier(max(max_lag, 1), table.rows)
    row_counts = (lagged_rows != NO_ROW).sum(axis=1)
    lagged_rows = lagged_rows[: (3 * row_counts > 2 * row_counts[1]).sum()] if row_counts[1] else lagged_rows[:1]
    lagged_rows = lagged_rows[:, lagged_rows[-1] != NO_ROW]
    step = 1 + lagged_rows.shape[1] // MAX_SELECTION_ROWS
    return lagged_rows[:, timeline.in_order(table.rows[lagged_rows[0]])[::step]]


def _compact_indices(lagged_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows in `lagged_rows`, and `lagged_rows` as indices into them."""
    rows, indices = np.unique(lagged_rows, return_inverse=True)
    return rows, indices.reshape(lagged_rows.shape)


def _assign_bins(table: EncodedTable, v: int, rows: np.ndarray) -> np.ndarray:
    """Return each row's bin: a tercile, or a state's frequency rank capped at the last bin. Negative if missing."""
    codes = table.codes[v, rows]
    if v in table.values:
        values = table.values[v][rows]
        cut_points = (
            np.quantile(values[codes >= 0], np.arange(1, LAG_TEST_BIN_COUNT) / LAG_TEST_BIN_COUNT)
            if codes.max() >= 0
            else np.zeros(1)
        )
        return np.where(codes < 0, codes, cut_points.searchsorted(values))
    ranks = np.argsort(-np.bincount(codes[codes >= 0], minlength=1), kind="stable").argsort()
    return np.where(codes < 0, codes, ranks[codes].clip(0, LAG_TEST_BIN_COUNT - 1))


def _build_features(table: EncodedTable, v: int, rows: np.ndarray) -> np.ndarray:
    """Return [row, 2] features: the centered value and its magnitude, or indicators of the two most frequent states.

    A missing value is replaced by the mean.
    """
    is_observed = table.codes[v, rows] >= 0
    if v not in table.values or not is_observed.any():
        row_bins = _assign_bins(table, v, rows)
        proportions = [(row_bins == k).sum() / len(rows) for k in (0, 1)]
        return np.where(is_observed[:, None], row_bins[:, None] == [0, 1], proportions)
    values = table.values[v][rows]
    centered = np.where(is_observed, values - values[is_observed].mean(), 0)
    centered /= abs(centered).max() or 1
    return np.column_stack([centered, abs(centered)])


def _select_forward(
    gram: np.ndarray, n_rows: int, response: int, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run forward selection for the feature `response` on a Gram matrix.

    Return the selected features whose penalized gain is still positive in the final model, and those gains.
    """
    total_squares = gram.diagonal()
    selected = list[int]()
    residual_squares = total_squares.copy()
    residual_products = gram[response].copy()
    factor = np.empty((0, len(gram)))
    while (
        len(selected) < min(MAX_LAGS_PER_COLUMN, n_rows // MIN_ROWS_PER_TERM)
        and residual_squares[response] > 1e-9 * total_squares[response]
    ):
        partial_r_squared = np.where(
            residual_squares > 1e-9 * total_squares,
            residual_products**2 / (residual_squares.clip(1e-300) * residual_squares[response]),
            0,
        )
        gains = -n_rows / 2 * np.log1p(-partial_r_squared.clip(0, 1 - 1e-9)) - penalties
        best = int(gains.argmax())
        if gains[best] <= 0:
            break
        selected.append(best)
        factor = np.vstack([factor, (gram[best] - factor[:, best] @ factor) / np.sqrt(residual_squares[best])])
        residual_squares = residual_squares - factor[-1] ** 2
        residual_products = residual_products - factor[-1] * factor[-1, response]
    inverse = np.linalg.inv(factor[:, selected])  # of the Cholesky factor of the selected features' Gram matrix
    removal_losses = (inverse @ factor[:, response]) ** 2 / (inverse**2).sum(axis=1)
    residual_sum = max(residual_squares[response], 1e-9 * total_squares[response], 1e-300)
    gains = n_rows / 2 * np.log1p(removal_losses / residual_sum) - penalties[selected]
    return np.array(selected, int)[gains > 0], gains[gains > 0]
