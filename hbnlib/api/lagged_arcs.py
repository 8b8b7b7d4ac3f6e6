"""Separation of the contemporaneous and the lagged arcs of a time series graph."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbnlib.data.time_types import EXOGENOUS_TYPES, Lag, is_past

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes


def drop_lag_keys[Value](by_name: Mapping[Hashable, Value]) -> dict[Hashable, Value]:
    """Return the items of `by_name` whose key is neither a `Lag` nor a nuisance covariate."""
    return {name: value for name, value in by_name.items() if not isinstance(name, EXOGENOUS_TYPES)}


def tabulate_arcs(names: Sequence[Hashable], arcs: np.ndarray) -> pd.DataFrame:
    """Tabulate the names of the `source` and `target` of `arcs`, which has a pair of indices in each row."""
    return pd.DataFrame(np.fromiter(names, object)[arcs], columns=["source", "target"], dtype=object)


def select_lagged_arcs(arcs: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `arcs` that lead from a lag to a column, with a `lag` column."""
    is_lagged = np.array([isinstance(source, Lag) for source in arcs["source"]], bool)
    return add_lag_column(arcs[is_lagged & ~is_past(arcs["target"])].reset_index(drop=True))


def plot_lagged_graph(
    contemporaneous: nx.DiGraph, lagged: pd.DataFrame, unrolled: bool, options: dict[str, Any]
) -> Axes:
    """Plot the `contemporaneous` graph with the `lagged` arcs, as a summary graph or `unrolled` over time."""
    from hbnlib.plots import graph, lags

    arcs = list(lagged[["source", "target", "lag"]].itertuples(index=False, name=None))
    if unrolled:
        return lags.plot_unrolled_graph(contemporaneous, arcs, **options)
    if arcs:
        return lags.plot_summary_graph(contemporaneous, arcs, **options)
    return graph(contemporaneous, **options)


def add_lag_column(arcs: pd.DataFrame) -> pd.DataFrame:
    """Split each `source` of `arcs` into its column name and a `lag`, which is 0 for a contemporaneous arc."""
    sources = [name if isinstance(name, Lag) else Lag(name, 0) for name in arcs["source"]]
    arcs = arcs.assign(source=pd.Series([lag.column for lag in sources], arcs.index, object))
    arcs.insert(2, "lag", np.array([lag.steps for lag in sources], int))
    return arcs
