"""Time-indexed rows for inference, with the indices of their predecessors."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from hbnlib.data.encoding import check_table
from hbnlib.data.schema import Schema
from hbnlib.data.time_types import NO_ROW, Harmonic, Lag, Timing
from hbnlib.timeseries.cycles import compute_harmonic
from hbnlib.timeseries.nuisance import compute_levels
from hbnlib.timeseries.time_index import SECONDS_PER_DAY, build_timeline, find_datetime_level
from hbnlib.timeseries.transition import Lead

MAX_IMPUTATION_BATCHES = 64  # each batch requires one inference call, however few rows it has


class TimeSeriesRows:
    """Rows in any order, whose times and groups are parsed like those of the training table."""

    def __init__(self, rows: pd.DataFrame, timing: Timing, schema: Schema, depth: int) -> None:
        check_table(rows)
        available_names = {*rows.columns, *rows.index.names}
        if timing.time not in available_names and find_datetime_level(rows) is None and timing.time is not None:
            raise ValueError(f"The rows need the time column {timing.time!r}, as in the training table.")
        self.time = timing.time if timing.time in available_names else None
        self.groups = [name for name in timing.groups if name in available_names]
        self.timeline = build_timeline(rows, self.time, self.groups, timing=timing)
        if self.timeline.timing.dated != timing.dated:
            kind = "dates or times" if timing.dated else "numbers"
            raise ValueError(f"The rows need {kind} in their time index, as in the training table.")
        self.timeline.check_distinct()
        self.rows = rows
        self.lagged_indices = self.timeline.earlier(depth)
        self.timing = replace(timing, time=self.time, groups=tuple(self.groups))
        self.schema = schema
        self.covariates = self.compute_covariates(np.arange(len(rows)))

    def compute_covariates(
        self, indices: np.ndarray, future_times: pd.Index | None = None
    ) -> dict[Hashable, np.ndarray]:
        """Return the covariates of the rows at `indices`, or those of their groups at `future_times`."""
        times = self.timeline.labels[indices] if future_times is None else future_times
        covariates: dict[Hashable, np.ndarray] = {
            node: compute_harmonic(node, times, self.timing.step) for node in self.schema if isinstance(node, Harmonic)
        }
        for model in self.timing.levels:
            covariates[model.level] = compute_levels(
                model, self.rows, self.schema, self.timeline, indices, future_times
            )
        return covariates

    def add_shifted_columns(self, nodes: Iterable[Hashable], indices: np.ndarray | None = None) -> pd.DataFrame:
        """Return the rows at `indices`, by default all, with the covariates and each `Lag` and `Lead` in `nodes`."""
        indices = np.arange(len(self.rows)) if indices is None else indices
        next_indices = np.full(len(self.rows) + 1, NO_ROW)
        next_indices[self.timeline.previous] = np.arange(len(self.rows))
        arrays = {name: column.array for name, column in self.rows.items()} | self.covariates
        columns = {name: array.take(indices) for name, array in arrays.items()}
        for node in nodes:
            if isinstance(node, Lag | Lead) and node.column in columns:
                source = self.lagged_indices[node.steps] if isinstance(node, Lag) else next_indices
                columns[node] = pd.api.extensions.take(arrays[node.column], source[indices], allow_fill=True)
        return pd.DataFrame(columns, self.rows.index[indices], copy=False)

    def schedule_imputation_batches(self, missing: np.ndarray, depth: int) -> list[np.ndarray]:
        """Batch the incomplete rows of `missing` [variable, row], each after its incomplete predecessors."""
        batch_indices = np.full(len(self.rows) + 1, -1)
        rows = np.flatnonzero(missing.any(axis=0))
        for row in rows[self.timeline.in_order(rows)].tolist():
            batch_indices[row] = batch_indices[self.lagged_indices[1 : depth + 1, row]].max(initial=-1) + 1
        return [
            rows[batch_indices[rows] % MAX_IMPUTATION_BATCHES == batch]
            for batch in range(min(batch_indices.max() + 1, MAX_IMPUTATION_BATCHES))
        ]

    def find_last_rows(self) -> np.ndarray:
        """Return the index of the latest row of each group."""
        order = self.timeline.in_order(np.arange(len(self.rows)))
        order = order[~np.isnan(self.timeline.times[order])]
        return order[np.diff(self.timeline.groups[order], append=np.inf) != 0]

    def build_forecast_index(self, last_indices: np.ndarray, steps: int) -> pd.Index:
        """Return the index of the `steps` rows after each of `last_indices`: groups, if any, and times."""
        labels = self.timeline.labels
        step = self.timing.step
        offset = None
        if isinstance(getattr(labels, "freq", None), pd.offsets.BusinessDay | pd.offsets.BusinessHour):
            offset = labels.freq  # it may have future holidays
        elif self.timing.weekmask:
            offset = pd.offsets.CustomBusinessDay(weekmask=self.timing.weekmask)
        generate_times = cache(partial(_generate_future_times, step=step, steps=steps, business_offset=offset))
        times = list(map(generate_times, labels[last_indices]))
        future = times[0].append(times[1:]).rename(labels.name)
        keys = [key[last_indices].repeat(steps) for key in self.timeline.keys]
        return pd.MultiIndex.from_arrays([*keys, future]) if keys else future


def _generate_future_times(time: Any, step: float, steps: int, business_offset: pd.DateOffset | None) -> pd.Index:
    """Return the `steps` times after `time`. Calendar offsets preserve the hour and the day of the month."""
    counts = np.arange(1, steps + 1)
    if isinstance(time, pd.Period):
        return _generate_future_times(time.start_time, step, steps, business_offset).to_period(time.freq)
    if business_offset:
        return pd.Index([time + k * business_offset for k in counts.tolist()])
    if isinstance(time, pd.Timestamp) and step % SECONDS_PER_DAY == 0:
        days = int(step // SECONDS_PER_DAY)
        months = round(step / SECONDS_PER_DAY / 30.44)
        if not months or abs(days - 30.44 * months) > 1.6 + 0.01 * months:
            return pd.Index([time + pd.DateOffset(days=days * k) for k in counts.tolist()])
        offset = pd.offsets.MonthEnd if time.is_month_end else lambda n: pd.DateOffset(months=n)
        return pd.Index([time + offset(months * k) for k in counts.tolist()])
    if isinstance(time, pd.Timestamp | pd.Timedelta):
        return time + pd.to_timedelta(counts * step, unit="s")
    return pd.Index(time + counts * (int(step) if step.is_integer() else step))
