"""`hb.discretize`: binning of the continuous columns of a table."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy.special import entr

from hbnlib.data.binning import (
    assign_bins,
    bin_coarsely,
    compute_entropy_cuts,
    compute_neighbor_cuts,
    compute_quantile_cuts,
    compute_uniform_cuts,
)
from hbnlib.data.encoding import EncodedTable, check_table
from hbnlib.data.limits import MAX_STATES
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath, prepare_data
from hbnlib.data.schema import MISSING, Kind, Order
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.utils.validation import check_choice, check_integer, create_unknown_name_error

_N_NEIGHBORS = 3
_MAX_SCREENING_ROWS = 5000  # enough to rank the columns by dependence


def discretize(
    table: TableOrPath,
    *,
    bins: int = 10,
    method: str = "quantile",
    target: Hashable | None = None,
    kinds: Mapping[Hashable, Kind] | None = None,
    clean: bool = True,
    na_values: NaValues = None,
) -> pd.DataFrame:
    """Return a copy of `table` in which each continuous column is binned into at most `bins` intervals.

    Discrete columns become categorical too. Missing values stay missing, and ignored columns are unchanged.
    The outer intervals are unbounded, so `pd.cut(new[column], binned[column].cat.categories)` bins new rows alike.

    Parameters
    ----------
    table, kinds, clean, na_values
        As in `hb.learn`. A row of totals becomes a row of missing values.
    bins
        The maximum number of intervals for each column.
    method
        "quantile": equal frequencies; ties can leave fewer bins. "uniform": equal widths. "mdl": only the cut points
        that reduce the description length, and possibly none. With a `target` this is Fayyad and Irani's method.
        Without one, each column is binned to predict its neighbors: the (at most three) most dependent columns.
    target
        A discrete column, for "mdl".

    Returns
    -------
    DataFrame
        The same rows and columns. Each continuous column is a categorical of intervals.

    Examples
    --------
    >>> table = pd.DataFrame({"dose": np.arange(40) / 2, "cured": np.arange(40) >= 10})
    >>> [str(interval) for interval in discretize(table, method="mdl", target="cured")["dose"].cat.categories]
    ['(-inf, 4.75]', '(4.75, inf]']
    """
    table = to_dataframe(table)
    check_table(table)
    check_choice("method", method, ("quantile", "uniform", "mdl"))
    check_integer("bins", bins, minimum=2)
    if bins > MAX_STATES:
        raise ValueError(f"bins must be at most {MAX_STATES:,}, not {bins:,}.")
    if target is not None and method != "mdl":
        raise ValueError(f"Only method='mdl' uses a target, and the method is {method!r}.")
    if target is not None and target not in table.columns:
        raise create_unknown_name_error("target", target, table.columns.tolist())
    encoded = prepare_data(table, DataOptions(kinds, clean=clean, na_values=na_values), keep_unused=True)
    if target is not None and encoded.kinds[target] != "discrete":
        raise ValueError(f"The target must be discrete, and {target!r} is {encoded.kinds[target]}.")

    if method != "mdl":
        compute_cuts = compute_quantile_cuts if method == "quantile" else compute_uniform_cuts
        cuts = {variable: compute_cuts(values, bins) for variable, values in encoded.values.items()}
    elif target is not None:
        classes = encoded.codes[encoded.index[target]]
        cuts = {variable: compute_entropy_cuts(values, classes, bins) for variable, values in encoded.values.items()}
    else:
        cuts = _compute_unsupervised_cuts(encoded.in_canonical_order(), bins)

    binned = table.copy(deep=False)
    for variable, name in enumerate(encoded.names):
        codes = np.full(len(table), MISSING)
        if variable in cuts:
            codes[encoded.rows] = assign_bins(encoded.values[variable], cuts[variable])
            intervals = pd.IntervalIndex.from_breaks([-np.inf, *cuts[variable], np.inf])
            binned[name] = pd.Categorical.from_codes(codes, intervals, ordered=True)
        elif not isinstance(table[name].dtype, pd.CategoricalDtype) or name in encoded.na_values:
            codes[encoded.rows] = encoded.codes[variable]
            is_ordered = encoded.schema[name].order is Order.DECLARED
            binned[name] = pd.Categorical.from_codes(codes, encoded.states[variable], is_ordered)
    return binned


def _compute_bic_gain(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the BIC gain of an edge between two columns of codes, on the rows in which both are observed."""
    is_observed = (first != MISSING) & (second != MISSING)
    if not is_observed.any():
        return 0.0
    first = first[is_observed].astype(np.intp)
    second = second[is_observed]
    n_rows = len(first)
    counts = [np.bincount(codes) for codes in (first, second, first * (int(second.max()) + 1) + second)]
    first_entropy, second_entropy, joint_entropy = (entr(count / n_rows).sum() for count in counts)
    dof = (np.count_nonzero(counts[0]) - 1) * (np.count_nonzero(counts[1]) - 1)
    return n_rows * (first_entropy + second_entropy - joint_entropy) - dof * np.log(n_rows) / 2


def _compute_unsupervised_cuts(table: EncodedTable, bins: int) -> dict[int, np.ndarray]:
    """Compute the cut points of each continuous variable that best predict the columns most dependent on it."""
    codes = bin_coarsely(table)[0]
    screening_codes = codes[:, :_MAX_SCREENING_ROWS]
    cuts = {}
    for variable, values in table.values.items():
        gains = {
            other: _compute_bic_gain(screening_codes[variable], screening_codes[other])
            for other in range(table.n_variables)
            if other != variable
        }
        neighbors = sorted(gains, key=gains.__getitem__, reverse=True)[:_N_NEIGHBORS]
        cuts[variable] = compute_neighbor_cuts(values, [codes[other] for other in neighbors if gains[other] > 0], bins)
    return cuts
