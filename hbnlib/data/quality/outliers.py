"""Detection of a row of totals, and of univariate outliers.

Heavy tails also produce extreme values, so each value is tested against its own column's tail: the logarithms of the
largest distances from the median are modeled as exponential, at the rate of the Hill (1975) estimator.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

MAX_TAIL_SIZE = 50  # order statistics for the Hill estimator; also the maximum number of outliers in a column
MIN_TAIL_SIZE = 5
MIN_TAIL_RATE = 0.15  # that of a normal sample of a few thousand values; a lower bound for bounded columns
MIN_GAP_RATIO = 1.4  # between consecutive distances: about five standard deviations among 2,000 normal values
MIN_SURPRISAL = 12  # -ln of a row's tail probability, summed over its columns
TOTAL_TOLERANCE = 1e-4  # relative, for a total that was rounded


def find_total_row(columns: Sequence[np.ndarray]) -> int | None:
    """Return the index of the row that is the sum of all other rows, or None.

    It must match in at least two columns, and in at least half of those where it has a value.

    >>> find_total_row([np.array([1.0, 2, 3, 4, 10]), np.array([5.0, 1, 1, 7, 14])])
    4
    """
    match_counts: Counter[int] = Counter()
    for column in columns:
        values = np.where(np.isnan(column), 0, column)
        row = int(np.abs(values).argmax())
        if abs(values.sum() - 2 * values[row]) < TOTAL_TOLERANCE * abs(values[row]) and np.count_nonzero(values) > 4:
            match_counts[row] += 1
    for row, match_count in match_counts.most_common(1):
        if match_count >= max(2, sum(not np.isnan(column[row]) for column in columns) / 2):
            return row
    return None


def find_outliers(columns: Mapping[int, np.ndarray]) -> dict[int, list[int]]:
    """Return the row indices of the outliers, for each column that has any. NaN is skipped.

    >>> values = np.random.default_rng(0).normal(size=500)
    >>> values[7] = 1000
    >>> find_outliers({0: values})
    {0: [7]}
    """
    surprisals = {variable: _compute_surprisals(values) for variable, values in columns.items()}
    row_totals: Counter[int] = Counter()
    for by_row in surprisals.values():
        row_totals.update(by_row)
    outliers = {v: sorted(row for row in rows if row_totals[row] >= MIN_SURPRISAL) for v, rows in surprisals.items()}
    return {variable: rows for variable, rows in outliers.items() if rows}


def _compute_surprisals(column: np.ndarray) -> dict[int, float]:
    """For each row beyond a gap in the column's tail, -ln of the probability that the tail reaches its value."""
    rows = np.flatnonzero(~np.isnan(column))
    if len(rows) < 4 * MIN_TAIL_SIZE:
        return {}
    max_outliers = np.clip(len(rows) // 100, 1, MAX_TAIL_SIZE)
    tail_size = np.clip(len(rows) // 10, MIN_TAIL_SIZE, MAX_TAIL_SIZE)
    values = column[rows]
    deviations = np.abs(values - values.mean())
    largest = np.sort(deviations[deviations > deviations.max() / 2])[-max_outliers - 1 :]
    if len(largest) > max_outliers and (largest[1:] < MIN_GAP_RATIO**0.5 * largest[:-1]).all():
        return {}  # most columns have no gap, and skip the cost of the median
    distances = np.abs(values - np.median(values))
    extreme_indices = np.argpartition(-distances, max_outliers + tail_size)[: max_outliers + tail_size + 1]
    extreme_indices = extreme_indices[np.argsort(-distances[extreme_indices])]
    log_distances = np.log(distances[extreme_indices][distances[extreme_indices] > 0])
    gaps = np.flatnonzero(-np.diff(log_distances[: max_outliers + 1]) > np.log(MIN_GAP_RATIO))
    outlier_count = gaps[-1] + 1 if len(gaps) else 0
    tail = log_distances[outlier_count : outlier_count + tail_size + 1]
    if not outlier_count or len(tail) <= MIN_TAIL_SIZE:
        return {}
    rate = max((tail[:-1] - tail[-1]).mean(), MIN_TAIL_RATE)
    size = len(tail) - 1
    surprisals = size * np.log1p(
        (log_distances[:outlier_count] - tail[0]) / (rate * size)
    )  # Lomax: the rate is an estimate
    return dict(zip(rows[extreme_indices[:outlier_count]].tolist(), surprisals.tolist(), strict=True))
