"""The lagged table of a time series, and the structural constraints that time implies."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from hbnlib.data.encoding import SKIPPED, EncodedTable
from hbnlib.data.time_types import NO_ROW, Lag, Timeline, is_past
from hbnlib.graphs.knowledge import Constraints, Knowledge
from hbnlib.timeseries.nuisance import find_covariate_arcs


def add_lags(table: EncodedTable, timeline: Timeline, lags: Iterable[Lag]) -> EncodedTable:
    """Return `table` with `lags` as additional variables, on the rows that have enough predecessors."""
    lags = list(lags)
    lagged_indices = timeline.earlier(max(lag.steps for lag in lags), table.rows)
    lagged_indices = lagged_indices[:, lagged_indices[-1] != NO_ROW]
    lagged_indices = lagged_indices[:, timeline.in_order(table.rows[lagged_indices[0]])]
    present = table.take(lagged_indices[0])
    sources = [(table.index[lag.column], lagged_indices[lag.steps]) for lag in lags]
    values = {table.n_variables + i: table.values[v][rows] for i, (v, rows) in enumerate(sources) if v in table.values}
    if table.search_groups is not None:  # a skipped row also makes the search skip the rows that have it as a lag
        is_skipped = table.search_groups[table.rows] == SKIPPED
        present = present.skip_in_search(is_skipped[lagged_indices].any(axis=0))
    return replace(
        present,
        names=(*table.names, *lags),
        states=(*table.states, *(table.states[v] for v, _ in sources)),
        codes=np.vstack([present.codes, *(table.codes[v, rows] for v, rows in sources)]),
        values=present.values | values,
        schema=table.schema | {lag: replace(table.schema[lag.column], name=lag, note="") for lag in lags},
        timeline=timeline,
    ).narrowed()


def select_variables(table: EncodedTable, variables: list[int]) -> EncodedTable:
    """Return the table of `variables`, with the other exogenous variables removed from the schema too."""
    subtable = table.of_variables(variables)
    schema = {name: column for name, column in table.schema.items() if name in subtable.index or not column.is_past}
    return replace(subtable, schema=schema)


def add_temporal_constraints(constraints: Constraints, table: EncodedTable, knowledge: Knowledge) -> Constraints:
    """Add the temporal order to `constraints`, which treat the lags as unconstrained columns.

    The model is conditional on the lags, so they have no parents. A lag with missing values may have other lags as
    parents: if it were imputed independently of them, they would remain informative and would get spurious arcs.
    """
    allowed = constraints.allowed.copy()
    is_lag = is_past(table.names)
    allowed[:, is_lag] &= is_lag[:, None] & table.select_search_rows().has_missing[is_lag]
    forbidden: dict[Hashable, list[int]] = {}
    for parent, child in knowledge.forbidden:
        forbidden.setdefault(parent, []).extend([table.index[child]] if child in table.index else [])
    for v, lag in enumerate(table.names):
        if isinstance(lag, Lag):
            allowed[v, ~is_lag] = True  # a root has no contemporaneous parent, but may have lagged ones
            if lag.column in table.index and np.array_equal(table.cells(lag), table.cells(lag.column), equal_nan=True):
                # The column is constant within groups, so its effects on other columns are contemporaneous.
                allowed[v] &= np.arange(len(is_lag)) == table.index[lag.column]
            allowed[v, forbidden.get(lag.column, [])] = False
    is_covariate = is_lag & [not isinstance(name, Lag) for name in table.names]
    allowed[is_covariate] = find_covariate_arcs(table)[is_covariate] & (~is_lag | allowed.any(axis=0))
    return Constraints(allowed, constraints.required)
