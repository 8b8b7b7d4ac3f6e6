"""`hb.independence_test` and `hb.mutual_information`: conditional dependence between two columns."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath, prepare_data
from hbnlib.data.schema import IgnoreReason, Kind
from hbnlib.graphs.knowledge import as_names
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.constraint import Dof, Statistic, check_test_options, create_test_from_options
from hbnlib.statistics.independence import DOF, INFORMATION, ROWS, STATISTIC, compute_test_statistics
from hbnlib.utils.validation import format_items


@dataclass(frozen=True)
class Independence:
    """The result of a test. Under independence, `statistic` is chi-squared with `dof` degrees of freedom."""

    statistic: float
    dof: int
    p_value: float
    rows: float  # the number of observations that are complete in the tested columns
    test: str  # "g-squared", "chi-squared", "fisher-z" (the statistic is z squared) or "wilks"


def independence_test(
    table: TableOrPath,
    a: Hashable,
    b: Hashable,
    *,
    given: Iterable[Hashable] = (),
    test: Statistic = "g-squared",
    dof: Dof = "adjusted",
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    clean: bool = True,
    na_values: NaValues = None,
) -> Independence:
    """Test whether columns `a` and `b` are independent given the columns `given`, on the rows complete in them all.

    If any of the columns is continuous, the test is on ranks: Fisher's z, or Wilks's lambda if `a` or `b` has more
    than two states.

    Parameters
    ----------
    table
        As in `hb.learn`.
    a, b, given
        The two columns, and the conditioning set.
    test
        For discrete columns: "g-squared", or Pearson's "chi-squared" without Yates's correction.
    dof
        For discrete columns: "nominal" counts all states and configurations, and "adjusted" those that occur.
    kinds, weights, sampling_weights, clean, na_values
        As in `hb.learn`.

    Returns
    -------
    Independence
        The statistic and its p-value.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"rain": [0, 0, 1, 1], "wet": [0, 1, 0, 1], "days": [30, 10, 10, 30]})
    >>> result = independence_test(table, "rain", "wet", test="chi-squared", weights="days")
    >>> result.statistic, result.dof, round(result.p_value, 6)
    (20.0, 1, 8e-06)
    """
    from scipy.special import chdtrc

    check_test_options(test, dof)
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values)
    statistics, uses_ranks = _compute_statistics(table, a, b, given, test, dof, options)
    statistic = float(statistics[STATISTIC])
    degrees_of_freedom = int(statistics[DOF])
    n_rows = float(statistics[ROWS])
    if np.isnan(statistic):
        raise ValueError(f"{n_rows:g} rows are too few to test {a!r} against {b!r}. Pass fewer columns in given.")
    test_name: str = test
    if uses_ranks:
        test_name = "fisher-z" if degrees_of_freedom == 1 else "wilks"
    p_value = float(chdtrc(float(degrees_of_freedom), statistic)) if degrees_of_freedom else 1.0
    return Independence(statistic, degrees_of_freedom, p_value, n_rows, test_name)


def mutual_information(
    table: TableOrPath,
    a: Hashable,
    b: Hashable,
    *,
    given: Iterable[Hashable] = (),
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    clean: bool = True,
    na_values: NaValues = None,
) -> float:
    """Compute the mutual information of columns `a` and `b` conditional on `given`, on the rows complete in them all.

    If any of the columns is continuous, it is -ln(1 - r²) / 2 for the partial correlation r after a rank-based inverse
    normal transform, summed over the canonical correlations if `a` or `b` has more than two states.

    Parameters
    ----------
    table, kinds, weights, sampling_weights, clean, na_values
        As in `hb.learn`.
    a, b, given
        The two columns, and the conditioning set.

    Returns
    -------
    float
        The conditional mutual information in nats.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [0, 1, 1, 0]})
    >>> round(mutual_information(table, "a", "b"), 3), round(mutual_information(table, "a", "b", given=["xor"]), 3)
    (0.0, 0.693)
    """
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values)
    statistics, _ = _compute_statistics(table, a, b, given, "g-squared", "nominal", options)
    return float(statistics[INFORMATION])


def _compute_statistics(
    table: TableOrPath,
    a: Hashable,
    b: Hashable,
    given: Iterable[Hashable],
    test: Statistic,
    dof: Dof,
    options: DataOptions,
) -> tuple[np.ndarray, bool]:
    """Return the statistics of the test, indexed by STATISTIC, DOF, ROWS and INFORMATION, and whether it used ranks."""
    names = [a, b, *as_names(given)]
    if not all(isinstance(name, Hashable) for name in names):
        raise ValueError(f"a, b and each item of given must be the name of one column, not {format_items(names)}.")
    if len(set(names)) < len(names):
        raise ValueError(f"a, b and the columns in given must be distinct: {format_items(names)}.")
    encoded = prepare_data(to_dataframe(table), options, columns=names)
    for name in names:
        if name not in encoded.kinds:
            raise ValueError(f"Column {name!r} contains the weights, so it cannot be tested.")
        if name not in encoded.index and encoded.schema[name].ignore_reason is not IgnoreReason.CONSTANT:
            raise ValueError(f"Column {name!r} cannot be tested: {encoded.notes[name]}.")
    if a not in encoded.index or b not in encoded.index:  # a constant is independent of everything
        return np.array([0, 0, encoded.size, 0]), False
    x, y, *conditioning_set = (encoded.index[name] for name in names if name in encoded.index)
    tester = create_test_from_options(encoded, test, dof)
    statistics = compute_test_statistics(tester, x, np.array(conditioning_set, np.int64), np.array([y]))[0]
    if not statistics[ROWS]:
        raise ValueError(f"No row has a value in all of {format_items(names)}.")
    return statistics, bool(encoded.values)
