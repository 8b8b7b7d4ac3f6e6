"""The dynamic Bayesian network: a network over the columns and their lags, which derives the lags from the rows."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from hbnlib.api.fit import fit_learned_graph
from hbnlib.api.lagged_arcs import add_lag_column, drop_lag_keys
from hbnlib.api.network import Network, NodeValues, create_rng
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.time_types import NO_ROW, Lag, is_past
from hbnlib.inference import dispatch, imputation
from hbnlib.inference.evidence import Evidence, encode_rows
from hbnlib.inference.hybrid.posteriors import AccuracyOptions
from hbnlib.inference.limits import check_draw_count
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Found
from hbnlib.timeseries import forecasting
from hbnlib.timeseries.lagged_table import select_variables
from hbnlib.timeseries.nuisance import find_covariate_arcs
from hbnlib.timeseries.rows import TimeSeriesRows
from hbnlib.timeseries.transition import add_lag_chains, extend_lag_chains, unroll_next_step
from hbnlib.utils.validation import check_between, check_integer


class TimedNetwork(Network):
    """A dynamic Bayesian network. Its nodes are the columns, some `Lag`s and any nuisance covariates.

    `rows` must have a time index. Each row is evaluated conditional on the preceding rows, its time and its group.
    A row with fewer than `depth` predecessors, at the start or after a gap in the time index, has a `surprise` and a
    `log_likelihood` of NaN, and adds nothing to the total.

    Examples
    --------
    >>> import hbnlib as hb
    >>> mast = hb.datasets.wind_mast()[["Spd80mN", "T2m"]]
    >>> network = hb.learn(mast[:2000], lags=1).network
    >>> network.surprise(mast[2000:2003]).isna().all(axis=1).tolist()
    [True, False, False]
    """

    @property
    def depth(self) -> int:
        """The maximum lag of any arc."""
        return max((lag.steps for lag in self._parent_lags), default=0)

    @property
    def dag(self) -> nx.DiGraph:
        """A copy of the graph of the arcs into the columns, from columns and from lags."""
        dag = super().dag
        dag.remove_edges_from([arc for arc in dag.edges if isinstance(arc[1], Lag)])
        dag.remove_nodes_from((self._lag_nodes - self._parent_lags) | self._covariates)
        return dag

    def summary(self) -> pd.DataFrame:
        """Return `Network.summary` with each arc's `lag`, which is 0 for a contemporaneous arc."""
        arcs = super().summary()
        arcs = arcs[~is_past(arcs["target"]) & ~arcs["source"].isin(self._covariates)]
        return add_lag_column(arcs.reset_index(drop=True))

    def update(self, rows: pd.DataFrame, *, weights: Any = None, seed: int = 0) -> Network:
        """Internal. Update the parameters from the rows that have `depth` predecessors."""
        indices, lagged = self._select_rows_with_history(rows)
        if not len(indices):
            raise ValueError(f"No row in rows has the {self.depth} preceding steps that the network requires.")
        weights = weights if weights is None or isinstance(weights, Hashable) else np.asarray(weights)[indices]
        return super().update(lagged, weights=weights, seed=seed)

    def forecast(
        self,
        recent: pd.DataFrame,
        steps: int = 1,
        *,
        do: NodeValues = None,
        level: float = 0.9,
        draws: int = 1000,
        paths: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Internal. See `Network.forecast`."""
        check_integer("steps", steps, minimum=1)
        check_integer("draws", draws, minimum=1)
        check_between("level", level, 0, 1)
        series = self._index_by_time(recent)
        rng = create_rng(seed)
        last_indices = series.find_last_rows()
        if not len(last_indices) or (series.lagged_indices[max(self.depth - 1, 0), last_indices] == NO_ROW).any():
            raise ValueError(
                f"A forecast needs the last {self.depth} rows of each series, one step "
                f"({series.timing.step_description}) apart and without duplicate times."
            )
        check_draw_count("draws", draws, int(steps) * (len(last_indices) if paths else 1), len(self._columns))
        forecast_index = series.build_forecast_index(last_indices, steps)
        batches = forecasting.simulate_forecast(
            self, series, self._columns, last_indices, forecast_index, do, draws, rng
        )
        if not paths:
            return pd.concat(forecasting.tabulate_intervals(self, *batch, level) for batch in batches)
        samples = [batch_samples for batch_samples, _ in batches]
        merged = {name: np.vstack([batch[name] for batch in samples]) for name in self._columns}
        return forecasting.tabulate_paths(self, merged, forecast_index)

    def __repr__(self) -> str:
        arcs = self.dag.edges
        n_lagged = sum(isinstance(source, Lag) for source, _ in arcs)
        return f"<Dynamic network: {len(self._columns):,} columns, {len(arcs):,} arcs, {n_lagged:,} of them lagged>"

    @cached_property
    def _lag_nodes(self) -> set[Lag]:
        return {node for node in self.nodes if isinstance(node, Lag)}

    @cached_property
    def _parent_lags(self) -> set[Lag]:
        return self._lag_nodes.intersection(parent for name in self._columns for parent in self.parents[name])

    @cached_property
    def _columns(self) -> list[Hashable]:
        return [name for name, column in self.schema.items() if column.kind != "ignored" and not column.is_past]

    @cached_property
    def _covariates(self) -> set[Hashable]:
        return set(self.nodes) - self._lag_nodes - drop_lag_keys(self.schema).keys()

    @cached_property
    def _unrolled_network(self) -> Network:
        # Wang's method discretizes each lag separately, so a column cannot then substitute for its lag.
        return Network.from_parts(self if self._lag_nodes & self.readings.keys() else unroll_next_step(self))

    def _index_by_time(self, rows: pd.DataFrame) -> TimeSeriesRows:
        assert self.timing
        depth = max((lag.steps for lag in self._lag_nodes), default=1)
        return TimeSeriesRows(to_dataframe(rows), self.timing, self.schema, depth)

    def _encode_rows(self, rows: pd.DataFrame, target: Hashable, do: NodeValues) -> Evidence:
        """Encode `rows` with their lags. Rows that already have lag columns need no time index."""
        if not (isinstance(rows, pd.DataFrame) and is_past(rows.columns).any()):
            rows = self._index_by_time(rows).add_shifted_columns(self.nodes)
        return super()._encode_rows(rows, target, do)

    def _compute_log_likelihoods(self, rows: pd.DataFrame, accuracy: AccuracyOptions) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-likelihood conditional on its lags, and its standard error."""
        joint, joint_errors = super()._compute_log_likelihoods(rows, accuracy)
        lags = encode_rows(self, rows, excluded=self._columns)
        marginal, marginal_errors = dispatch.compute_log_likelihoods(self, lags, accuracy)
        return joint - marginal, np.hypot(joint_errors, marginal_errors)

    def _select_rows_with_history(self, rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the indices of the rows that have `depth` predecessors, and those rows with their lag columns."""
        series = self._index_by_time(rows)
        indices = np.flatnonzero(series.lagged_indices[self.depth] != NO_ROW)
        return indices, series.add_shifted_columns(self.nodes, indices)

    def _impute_columns(
        self, rows: pd.DataFrame, columns: Iterable[Hashable], draws: int | None, seed: int
    ) -> list[pd.DataFrame]:
        """Impute in time order, each row conditional on its imputed predecessors and the next row."""
        series = self._index_by_time(rows)
        network = self._unrolled_network
        rng = create_rng(seed)
        missing = imputation.find_missing_cells(encode_rows(self, rows), self._get_present_variables(columns))
        tables = [rows.copy() for _ in range(draws or 1)]
        for table in tables:
            series.rows = table  # later batches read the imputed values as lags
            for indices in series.schedule_imputation_batches(missing, self.depth):
                masks = {
                    name: mask
                    for name, mask in zip(self.numbering.order, missing[:, indices], strict=True)
                    if mask.any()
                }
                batch = series.add_shifted_columns(network.nodes, indices)
                (imputed,) = network._impute_columns(batch, masks, draws and 1, int(rng.integers(2**31)))
                for name, mask in masks.items():
                    table[name] = forecasting.fill_imputed_values(self, table[name], indices[mask], imputed[name][mask])
        return tables


def fit_dynamic_network(table: EncodedTable, found: Found, seed: int) -> TimedNetwork:
    """Fit the network of a graph that was learned with lags. Lags without children are omitted."""
    assert table.timeline
    # A column needs the covariates that were partialled out of itself and of its parents.
    covariate_arcs = find_covariate_arcs(table)
    arcs = add_lag_chains(table.names, found.arcs | covariate_arcs | (covariate_arcs @ found.arcs))
    retained = np.flatnonzero(~is_past(table.names) | arcs.any(axis=1)).tolist()
    # Labels that discretize residuals do not apply to the original values.
    labels = {i: found.labels[v] for i, v in enumerate(retained) if v in found.labels and not covariate_arcs.any()}
    network = fit_learned_graph(select_variables(table, retained), arcs[np.ix_(retained, retained)], labels, seed=seed)
    return TimedNetwork.from_parts(
        replace(extend_lag_chains(network, table), record=None, timing=table.timeline.timing)
    )
