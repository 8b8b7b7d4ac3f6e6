"""Conversion of a network's arrays to labeled pandas objects."""

from collections.abc import Hashable, Mapping, Sequence
from math import ceil

import numpy as np
import pandas as pd

from hbnlib.cpds.discretizers import build_intervals
from hbnlib.inference.validation import LabelsByNode
from hbnlib.utils.validation import check_choice


def build_state_index(states: Sequence[Hashable], name: Hashable = None) -> pd.Index:
    """Build a flat index of `states`, even if they are tuples."""
    return pd.Index(list(states), name=name, tupleize_cols=False)


def build_joint_index(states: LabelsByNode, nodes: Sequence[Hashable]) -> pd.Index:
    """Build an index of every configuration of `nodes`, with the last node varying fastest."""
    if len(nodes) < 2:
        return build_state_index(states[nodes[0]], nodes[0]) if nodes else pd.Index([""])
    return pd.MultiIndex.from_product([build_state_index(states[node]) for node in nodes], names=list(nodes))


def build_table_frame(
    states: LabelsByNode, parents: LabelsByNode, tables: Mapping[Hashable, np.ndarray], node: Hashable
) -> pd.DataFrame:
    """Label `tables[node]`, with a row for each parent configuration and a column for each state."""
    check_choice("node", node, states)
    if node not in tables:
        raise ValueError(f"{node!r} has no table. Its regression is in summary() and coefficients({node!r}).")
    cells = tables[node].reshape(-1, len(states[node]))
    return pd.DataFrame(cells, build_joint_index(states, parents[node]), build_state_index(states[node], node))


def merge_bins(probabilities: pd.Series, cuts: np.ndarray, max_bins: int) -> pd.Series:
    """Merge adjacent bins of a distribution until at most `max_bins` remain.

    >>> merge_bins(pd.Series([0.25, 0.5, 0.25]), np.array([1.0, 2.0]), 2).to_dict()
    {Interval(-inf, 2.0, closed='right'): 0.75, Interval(2.0, inf, closed='right'): 0.25}
    """
    starts = np.arange(0, len(probabilities), ceil(len(probabilities) / max_bins))
    return pd.Series(np.add.reduceat(probabilities.to_numpy(), starts), build_intervals(cuts[starts[1:] - 1]))


def attach_standard_error[Labeled: (pd.Series, pd.DataFrame)](result: Labeled, errors: np.ndarray) -> Labeled:
    """Store the largest of `errors` in `result.attrs["error"]`, unless all are 0, as for an exact result."""
    if np.count_nonzero(errors):
        result.attrs["error"] = float(errors.max())
    return result


def fill_cells(column: pd.Series, where: np.ndarray, cells: pd.Index) -> pd.Series:
    """Return a copy of `column` with `cells` assigned at `where`. The dtype is kept if it can hold them."""
    column = column.copy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(cells.unique().difference(column.cat.categories, sort=False))
    try:
        column.iloc[where] = cells.to_numpy()
    except TypeError, ValueError:
        column = column.astype(object)
        column.iloc[where] = cells.to_numpy(object)
    return column


def build_probability_series(posterior: np.ndarray, labels: pd.Index) -> pd.Series:
    """Label `posterior`, which has one row's probabilities and standard errors in the shape (2, 1, n_states)."""
    return attach_standard_error(pd.Series(posterior[0, 0], labels, name="probability"), posterior[1])
