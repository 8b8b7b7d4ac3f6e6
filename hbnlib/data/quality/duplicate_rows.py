"""Rows that are duplicated beyond chance, as after a faulty join or a file that was appended twice.

A search takes each duplicate as further evidence, but in a table of few states most rows recur by chance. Three
criteria separate the two cases without a model of the columns:

- every row's count is a multiple of one number;
- entire rows recur, while different rows hardly ever agree on half of the columns;
- many rows occur k times and far too few k + 1 times, which no mixture of Poisson counts allows.
"""

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.interventions import label_distinct_rows

MIN_RECURRING_ROWS = 30  # the probability that this many counts are all even is 1e-9
MIN_RECURRING_PROPORTION = 0.05  # of the distinct rows; fewer duplicates raise a test statistic by under a tenth
MIN_DEFICIT_RATIO = 5  # expected over observed, for partial matches or for the next count
MAX_MULTIPLICITY = 10  # a row that occurs more often is a frequent pattern, such as all zeros


def group_duplicate_rows(table: EncodedTable) -> np.ndarray | None:
    """Return a group index for each row, where a group is one observation, or None if duplicates are due to chance."""
    halves = _hash_halves(table)
    keys = halves.sum(axis=0) + (0 if table.weights is None else _mix_bits(table.weights))
    if table.is_intervened is not None:  # equal rows of different experiments are distinct observations
        keys += label_distinct_rows(table.is_intervened)
    if len(keys) - _count_distinct(keys) < MIN_RECURRING_ROWS:
        return None
    counts = np.unique(keys, return_counts=True)[1]
    if not _has_many_recurring(counts):
        return None
    if (factor := np.gcd.reduce(counts)) > 1:
        group_sizes = np.full(len(keys) // factor, factor)
    elif counts.mean() <= MAX_MULTIPLICITY and (
        (_violates_poisson_mixture(counts) and _is_sparse(table, counts))
        or _lacks_partial_matches(table, halves, counts)
    ):
        is_pattern = counts > MAX_MULTIPLICITY * np.median(counts[counts > 1])
        group_sizes = np.where(is_pattern, 1, counts).repeat(np.where(is_pattern, counts, 1))
    else:
        return None
    groups = np.empty(len(keys), np.intp)
    groups[keys.argsort(kind="stable")] = np.arange(len(group_sizes)).repeat(group_sizes)
    return groups


def has_implausible_counts(table: EncodedTable) -> bool:
    """Whether the rows would be duplicated beyond chance if the integer weights were frequencies."""
    halves = _hash_halves(table)
    counts = np.bincount(np.unique(halves.sum(axis=0), return_inverse=True)[1], table.weights)
    if not _has_many_recurring(counts):
        return False
    # Without singletons, unobserved rows have almost no probability (Good 1953), which contradicts a sparse table.
    return bool(counts.min() > 1 and _is_sparse(table, counts)) or _lacks_partial_matches(table, halves, counts)


def _has_many_recurring(counts: np.ndarray) -> bool:
    return int(np.count_nonzero(counts > 1)) >= max(MIN_RECURRING_ROWS, MIN_RECURRING_PROPORTION * len(counts))


def _is_sparse(table: EncodedTable, counts: np.ndarray) -> bool:
    """Whether under 1% of the possible rows occur. A designed experiment, whose counts are not random, has more."""
    sizes = [*table.n_states, *(len(np.unique(values)) for values in table.values.values())]
    return bool(np.log(sizes).sum() > np.log(100 * len(counts)))


def _lacks_partial_matches(table: EncodedTable, halves: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether distinct rows agree on half of the variables far less often than entire rows recur."""
    if table.n_variables < 4:  # one column may determine two others
        return False
    recurring_count = np.count_nonzero(counts > 1)
    return all(MIN_DEFICIT_RATIO * (len(counts) - _count_distinct(half)) < recurring_count for half in halves)


def _violates_poisson_mixture(counts: np.ndarray) -> bool:
    """If f(k) rows occur k times, a mixture has f(k)² k <= f(k - 1) f(k + 1) (k + 1), by Cauchy-Schwarz."""
    frequencies = np.bincount(counts, minlength=3)
    k = 2 + frequencies[2:].argmax()
    if min(frequencies[1], frequencies[k]) < MIN_RECURRING_ROWS:
        return False
    bound = (frequencies[k - 1] + 3) * (frequencies[k + 1 : k + 2].sum() + 3) * (k + 1)  # 3 covers sampling error
    return bool(frequencies[k] ** 2 * k > MIN_DEFICIT_RATIO * bound)


def _count_distinct(keys: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _hash_halves(table: EncodedTable) -> np.ndarray:
    """Return two hashes for each row, of shape (2, n_rows): one of the even variables and one of the odd variables."""
    salts = np.random.default_rng(0).integers(2**63, size=table.n_variables) | 1
    halves = np.array([np.einsum("v,vr->r", salts[half::2], table.codes[half::2]) for half in (0, 1)])
    for v, values in table.values.items():
        halves[v % 2] += _mix_bits(values) * salts[v]
    return halves


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Fold the high bits of floats into the low bits. Round numbers differ only in high bits, which a product loses."""
    bits = np.ascontiguousarray(values).view(np.int64)
    return bits ^ (bits >> 32)
