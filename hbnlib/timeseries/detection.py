"""Detection of a time series, and construction of its lagged table."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from hbnlib.data.encoding import SKIPPED, EncodedTable
from hbnlib.data.limits import check_shape
from hbnlib.data.schema import IgnoreReason
from hbnlib.data.time_types import NO_ROW, Harmonic, Lag, Lags, Timeline
from hbnlib.statistics.autocorrelation import has_autocorrelation, has_lagged_dependence, select_lags
from hbnlib.timeseries.lagged_table import add_lags
from hbnlib.timeseries.nuisance import add_covariates, partial_out_covariates
from hbnlib.timeseries.time_index import build_timeline, find_datetime_level, find_time_level
from hbnlib.utils.validation import format_items

MAX_GROUP_CANDIDATES = 10  # the columns that are tested as `groups`, for a hint in a note
LARGE_SERIES_CELLS = 200_000  # above this the search skips incomplete rows, because imputation repeats it many times
MAX_SKIPPED_PROPORTION = 1 / 3  # the largest proportion of rows that the search skips for that reason


def add_lags_if_series(
    table: pd.DataFrame,
    encoded: EncodedTable,
    lags: Lags,
    time: Hashable,
    groups: list[Hashable],
    requested: bool,
    use_covariates: bool,
) -> EncodedTable:
    """Return `encoded` with lagged variables if it is a time series, and otherwise with at most a note.

    If `requested` is true, the user passed time series options, so an invalid time index raises ValueError.
    """
    time_columns = [name for name, column in encoded.schema.items() if column.ignore_reason is IgnoreReason.TIMES]
    if time is None and find_datetime_level(table) is None:
        if len(time_columns) > 1 and requested:
            raise ValueError(
                f"Columns {time_columns[0]!r} and {time_columns[1]!r} both contain times. Select one with time=."
            )
        time = time_columns[0] if len(time_columns) == 1 else None
        if time is None and not requested and (find_time_level(table) is None or not has_autocorrelation(encoded)):
            return _add_autocorrelation_note(encoded)
    try:
        timeline = build_timeline(table, time, groups, rows=encoded.rows)
    except ValueError:
        if requested:
            raise
        return _add_autocorrelation_note(encoded)
    series = encoded
    if encoded.search_groups is not None:
        row_groups = encoded.search_groups[encoded.rows]
        series = replace(encoded, search_groups=None)  # equal rows at different times are separate observations
        series = series.skip_in_search(row_groups == SKIPPED)
        is_duplicate = pd.MultiIndex.from_arrays(
            [row_groups, timeline.groups[encoded.rows], timeline.times[encoded.rows]]
        ).duplicated()
        if is_duplicate.any():  # one record that was exported twice
            series = series.take(np.flatnonzero(~is_duplicate))
            series = series.add_notes(
                f"{is_duplicate.sum():,} rows duplicate the time and values of another row, and are excluded."
            )
            timeline = build_timeline(table, time, groups, rows=series.rows)
    if requested:
        timeline.check_distinct()
    elif 2 * timeline.repeated.sum() > series.n_rows:
        return _add_groups_note(table, encoded, time)
    elif not timeline.is_regular:
        if not has_autocorrelation(series.take(timeline.in_order(series.rows))):
            return encoded
        return encoded.add_notes(
            "Consecutive rows are autocorrelated, but their times are irregular, so they are treated as independent. "
            "To learn lags, resample the table to regular steps, or pass lags=."
        )
    extended, timeline = add_covariates(series, timeline) if use_covariates else (series, timeline)
    if lags == "auto" and not timeline.covariates and not has_lagged_dependence(series, timeline):
        return encoded
    return _build_lagged_table(series, extended, timeline, lags)


def _build_lagged_table(encoded: EncodedTable, extended: EncodedTable, timeline: Timeline, lags: Lags) -> EncodedTable:
    """Return `extended`, which is `encoded` with its covariates, with lags 1 to `lags`, or selected ones for "auto"."""
    originals = [name for name in encoded.names if encoded.schema[name].copy_of is None]
    if lags == "auto":
        residuals = partial_out_covariates(replace(extended.select_search_rows(), timeline=timeline))
        residuals = residuals.of_variables(list(range(encoded.n_variables)))
        selected = [lag for lag in select_lags(residuals, timeline) if lag.column in originals]
    else:
        check_shape(encoded.n_rows, len(originals) * (lags + 1))
        if lags >= encoded.n_rows or (timeline.earlier(lags, encoded.rows)[-1] != NO_ROW).sum() < 2:
            raise ValueError(
                f"lags={lags} needs runs of more than {lags} rows that are one step "
                f"({timeline.timing.step_description}) apart within a group, and the table has too few."
            )
        selected = [Lag(name, steps) for name in originals for steps in range(1, lags + 1)]
    schema = dict(extended.schema)
    time = timeline.timing.time
    groups = timeline.timing.groups
    for name, note in {time: "the time index", **dict.fromkeys(groups, "identifies each series")}.items():
        if name in schema and schema[name].kind == "ignored":
            schema[name] = replace(schema[name], ignore_reason=IgnoreReason.REQUESTED, note=note)
    lagged = add_lags(replace(extended, schema=schema), timeline, selected)
    complete = (lagged.codes >= 0).all(axis=0)
    n_incomplete = (~complete).sum()
    notes = []
    if lagged.codes.size > LARGE_SERIES_CELLS and 0 < n_incomplete <= MAX_SKIPPED_PROPORTION * lagged.n_rows:
        notes.append(f"The graph search skips {n_incomplete:,} rows with a missing value or a missing lag.")
        lagged = lagged.skip_in_search(~complete)
    notes += _describe_timeline(encoded, timeline, lagged.n_rows, max(lag.steps for lag in selected))
    return lagged.add_notes(*notes)


def _describe_timeline(table: EncodedTable, timeline: Timeline, n_used: int, max_lag: int) -> list[str]:
    """Return notes on defects of the time index, followed by a summary of the lagged table."""
    step = timeline.timing.step_description
    notes = []
    if n_repeated := timeline.repeated.sum():
        notes.append(
            f"{n_repeated:,} rows have duplicate times, starting at {timeline.labels[timeline.repeated].min()}, and "
            "are excluded. If daylight saving time caused this, add a time zone to the times."
        )
    if n_undated := np.isnan(timeline.times[table.rows]).sum():
        notes.append(
            f"Rows without a time or a group, or outside the business days, are excluded: {n_undated:,} in total."
        )
    if not timeline.is_regular:
        n_linked = np.count_nonzero(timeline.previous != NO_ROW)
        notes.append(
            f"The time steps are irregular: only {n_linked:,} of {table.n_rows:,} rows are {step} after "
            "another. To use them all, resample the table to regular steps."
        )
    columns_by_effect: dict[str, set[Hashable]] = {}
    for column, covariate in timeline.covariates:
        effect = f"{covariate.cycle} cycle" if isinstance(covariate, Harmonic) else "persistent level of each group"
        columns_by_effect.setdefault(effect, set()).add(column)
    adjustments = ", and for ".join(
        f"the {effect} in {format_items(sorted(columns, key=str))}"
        for effect, columns in sorted(columns_by_effect.items())
    )
    adjustments = f"It is adjusted for {adjustments}. " if adjustments else ""
    return [
        *notes,
        f"The rows form a time series with a step of {step}. The graph is learned given up to {max_lag} earlier "
        f"{'steps' if max_lag > 1 else 'step'}, from the {n_used:,} rows that have them. "
        f"{adjustments}lags=0 disables this.",
    ]


def _add_autocorrelation_note(table: EncodedTable) -> EncodedTable:
    """Return `table`, with a note if consecutive rows are autocorrelated."""
    note = (
        "Consecutive rows are autocorrelated, as in a time series, which can cause false edges. "
        "If the rows are in time order, pass lags=, such as lags=3, or name the time column in time=. "
        "lags=0 treats them as independent."
    )
    return table.add_notes(note) if has_autocorrelation(table) else table


def _add_groups_note(table: pd.DataFrame, encoded: EncodedTable, time: Hashable) -> EncodedTable:
    """Return `encoded`, with a note if its duplicate times suggest panel data. Duplicates alone get no note."""
    candidates = [name for name, column in encoded.schema.items() if column.kind != "continuous" and name != time]
    for name in candidates[:MAX_GROUP_CANDIDATES]:
        timeline = build_timeline(table, time, [name], rows=encoded.rows)
        if timeline.is_regular and has_lagged_dependence(encoded, timeline):
            note = (
                f"Times are duplicated, and each {name!r} appears to be a separate series. If so, pass groups={name!r}."
            )
            return encoded.add_notes(note)
    return _add_autocorrelation_note(encoded)
