"""Detection of a column that is an exact function of other columns, such as a change of units or a difference."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from hbnlib.causal.covariates import Covariate

MAX_RELATIVE_ERROR = 2e-3  # root mean squared residual, in standard deviations; it allows for rounding in the file
MIN_COEFFICIENT = 1e-2  # standardized; a smaller one only fits that rounding
MIN_REDUNDANT_ROWS = 10  # rows beyond the parameter count, so that an exact fit does not arise by chance


def is_function_of(column: Covariate, argument: Covariate) -> bool:
    """Whether `argument` determines `column` in the rows that have both.

    For a continuous `argument` the function must be a categorization into intervals, or a linear combination of a
    cubic and a logarithm. Equal values at equal arguments do not suffice: any cluster-level confounder has those.
    """
    observed = column.observed & argument.observed
    x = argument.values[observed]
    y = column.values[observed]
    if not len(y) or not np.ptp(y):
        return False
    if argument.variable.n_states:
        y_by_state = np.empty(argument.variable.n_states, y.dtype)
        y_by_state[x] = y
        return _has_redundancy(x) and bool((y_by_state[x] == y).all())
    if column.variable.n_states:
        intervals = pd.Series(x).groupby(y).agg(["min", "max"]).sort_values("min").to_numpy()
        return _has_redundancy(y) and bool((intervals[1:, 0] > intervals[:-1, 1]).all())
    basis = [(x - x.mean()) ** power for power in (1, 2, 3)]
    if x.min() > 0:
        basis.append(np.log(x))
    return bool(_find_linear_terms(y, np.array(basis)))


def find_determinants(target: Hashable, columns: dict[Hashable, Covariate]) -> list[Hashable]:
    """The `columns` of which `target` is an exact function, or an empty list.

    It finds a function of one column, and a sum, difference, product or ratio of continuous ones. The arguments of a
    function are observed wherever its value is, so only such columns are candidates.
    """
    column = columns[target]
    observed = column.observed
    candidates = {name: other for name, other in columns.items() if name != target and other.observed[observed].all()}
    for name, other in candidates.items():
        if is_function_of(column, other):
            return [name]
    if column.variable.n_states:
        return []
    names = [name for name, other in candidates.items() if not other.variable.n_states]
    values = column.values[observed]
    arguments = np.array([candidates[name].values[observed] for name in names]).reshape(len(names), len(values))
    indices = _find_linear_terms(values, arguments)
    if not indices and values.min() > 0:
        is_positive = (arguments > 0).all(axis=1, keepdims=True)
        indices = _find_linear_terms(np.log(values), np.log(np.where(is_positive, arguments, 1)))
    return [names[index] for index in indices]


def _has_redundancy(states: np.ndarray) -> bool:
    """Whether enough rows outside the most frequent state repeat a state."""
    repeats = np.maximum(np.bincount(states) - 1, 0)
    return bool(repeats.sum() - repeats.max() >= MIN_REDUNDANT_ROWS)


def _find_linear_terms(values: np.ndarray, terms: np.ndarray) -> list[int]:
    """The indices of `terms` [term, row] in an exact least squares fit of `values`, or none if the fit is inexact."""
    indices = np.flatnonzero(np.ptp(terms, axis=1))
    mode_count = np.unique_counts(values).counts.max()
    if not len(indices) or len(values) - mode_count < len(indices) + MIN_REDUNDANT_ROWS:
        return []
    design, response = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (terms[indices].T, values))
    coefficients = np.linalg.lstsq(design, response, rcond=MAX_RELATIVE_ERROR / 10)[0]
    if np.std(response - design @ coefficients) > MAX_RELATIVE_ERROR:
        return []
    return indices[np.abs(coefficients) > MIN_COEFFICIENT].tolist()
