"""Duplicate columns: a code and its label, or one measurement in two units.

Given either, the other is independent of everything. So tests remove the edges of both, and a score picks one at
random. Pairs are compared on the rows that have both.
"""

import math

import numpy as np

from hbnlib.data.encoding import EncodedTable

INITIAL_ROW_COUNT = 64  # rows in the first comparison of all pairs; matching pairs are compared on more
FALSE_POSITIVE_RATE = 1e-4  # for a table of independent columns
MIN_RANK_CORRELATION = 0.999  # rounding preserves this much, and clipping 5% of the values does not
FLOAT32_ERROR = 1e-6  # relative
MAX_VON_NEUMANN_RATIO = 0.5  # mean squared successive difference over variance, which is 2 for white noise


def find_duplicate_columns(table: EncodedTable) -> list[list[int]]:
    """Return the groups of variables that duplicate each other.

    Each group starts with its preferred member: discrete, then with the fewest missing cells, then the most distinct
    values.
    """
    if table.n_variables < 2:
        return []
    # The entropy, in nats, that a column needs for a match to be significant.
    min_entropy = math.log(table.n_variables**2 / FALSE_POSITIVE_RATE)
    pairs = _find_candidate_pairs(table)

    def get_priority(v: int) -> tuple[bool, int, int, int]:
        cells = _get_cells(table, v)
        return v in table.values, np.isnan(cells).sum(), -len(np.unique(cells)), v

    groups: dict[int, list[int]] = {}
    for v in sorted({v for pair in pairs for v in pair}, key=get_priority):
        originals = (u for u in groups if (min(u, v), max(u, v)) in pairs and _are_copies(table, u, v, min_entropy))
        groups.setdefault(next(originals, v), []).append(v)
    return [group for group in groups.values() if len(group) > 1]


def _find_candidate_pairs(table: EncodedTable) -> set[tuple[int, int]]:
    """Return the pairs of variables whose successive differences all agree, or are all opposite.

    Two continuous variables are compared by the sign of each difference, and other pairs by whether the value
    changes.
    """
    variables = np.arange(table.n_variables)
    row_count = INITIAL_ROW_COUNT
    while True:
        sample = table.take(np.arange(0, table.n_rows, max(1, table.n_rows // row_count)))
        signs = np.sign(np.diff([_get_cells(sample, v) for v in variables.tolist()])).astype(np.float32)
        is_continuous = table.is_continuous[variables]
        is_candidate = np.where(
            np.outer(is_continuous, is_continuous), _are_proportional(signs), _are_proportional(1 - 2 * abs(signs))
        )
        pairs = variables[np.argwhere(np.triu(is_candidate, 1))]
        if not len(pairs) or row_count >= min(table.n_rows, INITIAL_ROW_COUNT**2):
            return set(map(tuple, pairs.tolist()))
        variables = np.unique(pairs)
        row_count *= 8


def _are_proportional(signs: np.ndarray) -> np.ndarray:
    """For each pair of rows of `signs`, whether they are equal or opposite wherever neither is 0 or NaN."""
    signs = np.nan_to_num(signs)
    return abs(signs @ signs.T) == abs(signs) @ abs(signs).T


def _get_cells(table: EncodedTable, v: int) -> np.ndarray:
    return table.values[v] if v in table.values else np.where(table.codes[v] < 0, np.nan, table.codes[v])


def _are_copies(table: EncodedTable, a: int, b: int, min_entropy: float) -> bool:
    """Return whether variables `a` and `b` are a relabeling or a smooth monotone function of each other."""
    x = _get_cells(table, a)
    y = _get_cells(table, b)
    observed = ~np.isnan(x), ~np.isnan(y)
    both_observed = observed[0] & observed[1]
    if 2 * both_observed.sum() < max(map(np.sum, observed)):
        return False
    x_values, x, x_counts = np.unique(x[both_observed], return_inverse=True, return_counts=True)
    y_values, y, y_counts = np.unique(y[both_observed], return_inverse=True, return_counts=True)
    entropy = math.lgamma(len(x) + 1) - sum(map(math.lgamma, (y_counts + 1).tolist()))  # ln(permutations of y)
    if a not in table.values or b not in table.values:
        is_bijection = len(x_counts) == len(y_counts) == len(np.unique(x * len(y_counts) + y))
        return is_bijection and entropy - math.lgamma(len(y_counts) + 1) > min_entropy  # discounted by ln(relabelings)
    if entropy < min_entropy:
        return False
    ranks = [(counts.cumsum() - counts / 2)[z] for z, counts in ((x, x_counts), (y, y_counts))]
    correlation = np.corrcoef(ranks[0], ranks[1])[0, 1]
    y_increasing = y if correlation > 0 else -y
    order = np.lexsort((y_increasing, x))
    is_monotone = abs(correlation) > MIN_RANK_CORRELATION and (np.diff(y_increasing[order]) >= 0).all()
    return bool(is_monotone and _is_smooth_function(x_values[x[order]], y_values[y[order]]))


def _is_smooth_function(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether `y` is affine in the sorted `x` up to rounding, or has a slope that varies smoothly.

    Two cumulative meters also have equal ranks, but the ratios of their increments are noise.
    """
    x_steps = np.diff(x)
    y_steps = np.abs(np.diff(y))
    slope, intercept = np.polyfit(x - x[0], y, 1)
    resolution = abs(slope) * x_steps[x_steps > 0].min() + y_steps[y_steps > 0].min()
    if np.abs(intercept + slope * (x - x[0]) - y).max() <= resolution + FLOAT32_ERROR * np.abs(y).max():
        return True
    both_increase = (x_steps > 0) & (y_steps > 0)
    log_slopes = np.log(y_steps[both_increase] / x_steps[both_increase])
    return len(log_slopes) > 2 and np.mean(np.diff(log_slopes) ** 2) < MAX_VON_NEUMANN_RATIO * log_slopes.var()
