"""Sentinel values: numbers such as -999 that encode a missing value.

Only a conventional code outside the range of the column's other values is a candidate. Any other number, such as a
timeout of 30000, is a real value however extreme or frequent it is.
"""

import numpy as np

_NINES = [10**digits - 1 for digits in range(2, 11)]
_POSITIVE_CODES = {
    *(nines - offset for nines in _NINES for offset in range(4)),  # 96 to 99: "refused", "don't know" and so on
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
    *(float(f"{nines}.{'9' * decimals}") for nines in _NINES for decimals in (1, 2)),
    *(2**bits - 1 for bits in (15, 16, 31, 32)),
}
SENTINEL_CODES = frozenset(
    {*_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES), -7, -8, -9, -(2**15), -(2**31), -999.25}
)

# Distances beyond the other values, in multiples of their range.
MIN_CERTAIN_DISTANCE = 20
MIN_SINGLETON_DISTANCE = 5  # a heavy tail sometimes produces one 97, so a code that occurs once must be further out
MIN_SENTINELS_PER_OUTLIER = 10


def find_sentinels(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Return the certain and the ambiguous sentinel values in `values`. NaN is skipped.

    >>> find_sentinels(np.array([*range(20, 60), -999, 999, 9999]))
    ([-999.0, 999.0, 9999.0], [])
    >>> find_sentinels(np.array([0, 5, 9, 15, 99, 99]))
    ([], [99.0])
    >>> find_sentinels(np.array([*range(50, 200), 6800, *[9999] * 20]))
    ([], [9999.0])
    """
    if SENTINEL_CODES.isdisjoint([np.fmin.reduce(values), np.fmax.reduce(values)]):
        return [], []
    distinct, counts = np.unique(values[~np.isnan(values)].astype(float), return_counts=True)
    is_code = np.isin(distinct, list(SENTINEL_CODES))
    regular = distinct[~is_code]
    if len(regular) < 2:
        return [], []
    low, high = regular[[0, -1]]
    excess = np.maximum(low - distinct, distinct - high)
    distance = excess / (high - low)
    # The range is extended to zero, so that a list price of 999 is not far from discounted prices of 800 to 850.
    is_far = excess > max(high, 0) - min(low, 0)
    is_repeated = counts > 1
    has_wrong_sign = (distinct < 0) & (low >= 0) & (is_repeated | (distinct <= -99))
    is_certain = is_code & (has_wrong_sign | (is_far & (distance >= MIN_CERTAIN_DISTANCE)))
    is_candidate = is_far & (is_repeated | (distance >= MIN_SINGLETON_DISTANCE))
    is_candidate |= is_repeated & (distinct <= -999) & (excess > 0)
    # A few outliers, such as a mistyped height of 6800, must not hide a code that is far more frequent.
    cells = regular.repeat(counts[~is_code])
    outlier_counts = (counts // MIN_SENTINELS_PER_OUTLIER).clip(max=len(cells) // 100)
    is_candidate |= is_repeated & (distinct > 2 * cells[-1 - outlier_counts] - min(low, 0)) & (distinct > max(high, 0))
    return distinct[is_certain].tolist(), distinct[is_code & is_candidate & ~is_certain].tolist()
