"""Parsing of the times and groups of a table, and linking of each row to its predecessor."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from hbnlib.data.sampling_design import get_column_or_level
from hbnlib.data.time_types import NO_ROW, Timeline, Timing
from hbnlib.utils.validation import format_items

# Relative to the step. It accepts unequal months, timestamp jitter and a 23-hour day, but not a skipped row.
STEP_TOLERANCE = 0.25
SECONDS_PER_DAY = 86_400
MIN_CALENDAR_DAYS = 10  # the distinct dates that show which weekdays are business days
MAX_CLOSED_PROPORTION = (
    0.1  # of holidays among business days, and of a closed weekday's dates relative to an open one's
)
MAX_HOLIDAY_RUN = 3  # in business days; a longer absence is a gap in the time index


def build_timeline(
    table: pd.DataFrame,
    time: Hashable = None,
    groups: Sequence[Hashable] = (),
    *,
    timing: Timing | None = None,
    rows: np.ndarray | None = None,
) -> Timeline:
    """Order the rows, or those at the indices `rows`, in time. A trained `timing` fixes the step and the calendar.

    >>> build_timeline(pd.DataFrame({"year": [2003, 2000, 2001, 2005, 2004]}), "year").previous.tolist()
    [-1, -1, 1, 4, 0]
    """
    index = table.index
    keys = [get_column_or_level(table, name) for name in groups]
    if time is None:
        time_level = find_time_level(table)
    elif time in index.names:
        time_level = index.names.index(time)
    else:
        time_level = None
    if time_level is not None:  # the other levels of the index identify the series
        keys += [
            index.get_level_values(k) for k, name in enumerate(index.names) if k != time_level and name not in groups
        ]
    group_codes = np.zeros(len(table), np.intp)
    used = np.full(len(table), rows is None)
    if rows is not None:
        used[rows] = True
    for key in keys:
        codes, distinct = pd.factorize(key, sort=True)
        group_codes = pd.factorize(group_codes * (len(distinct) + 1) + codes, sort=True)[0]
        used = used & (codes >= 0)
    if time is not None:
        values = get_column_or_level(table, time)
    elif time_level is not None:
        values = index.get_level_values(time_level)
    elif not keys and index.dtype.kind == "i" and index.is_monotonic_increasing and index.is_unique:
        values = index  # dropped rows leave gaps in it
    else:
        values = pd.Index(pd.Series(group_codes).groupby(group_codes).cumcount())
    labels = _parse_times(values, used)
    times, dated = _convert_to_numbers(labels)
    times = np.where(used, times, np.nan)
    order, differences = _sort_times(times, group_codes)
    step = timing.step if timing else _infer_step(differences)
    weekmask = timing.weekmask if timing else _infer_weekmask(labels[np.isfinite(times)], step)
    if weekmask and has_calendar(labels):
        step = SECONDS_PER_DAY
        times = step * _count_business_days(labels.where(used), weekmask)
        order, differences = _sort_times(times, group_codes)

    repeated = np.zeros(len(table), bool)
    previous = np.full(len(table), NO_ROW)
    repeated[order[1:][differences == 0]] = repeated[order[:-1][differences == 0]] = True
    linked = _matches_step(differences, step) & ~repeated[order[1:]] & ~repeated[order[:-1]]
    previous[order[1:][linked]] = order[:-1][linked]
    timing = Timing(time, tuple(groups), step, dated, weekmask)
    return Timeline(timing, labels, times, keys, group_codes, previous, repeated)


def _sort_times(times: np.ndarray, group_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order by group and time, and the differences of consecutive times, which are NaN between groups."""
    order = np.lexsort((times, group_codes))
    return order, np.where(np.diff(group_codes[order]) == 0, np.diff(times[order]), np.nan)


def has_calendar(labels: pd.Index) -> bool:
    """Return whether `labels` are dates or periods, and not durations or numbers."""
    return labels.dtype.kind == "M" or isinstance(labels, pd.PeriodIndex)


def convert_to_local_times(labels: pd.Index) -> pd.DatetimeIndex:
    """Return the dates or periods `labels` as local times without a time zone."""
    return labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels.tz_localize(None)


def convert_to_absolute_times(labels: pd.Index) -> np.ndarray:
    """Return `labels` as numbers that do not depend on the other labels: days since 2001 if they are dates."""
    if has_calendar(labels):
        labels = convert_to_local_times(labels) - pd.Timestamp("2001")
    return (labels / pd.Timedelta(days=1) if labels.dtype.kind == "m" else labels).to_numpy(float, na_value=np.nan)


def _infer_weekmask(labels: pd.Index, step: float) -> str:
    """Return the weekdays that occur in a series with a `step` of one to three days, or "" if all of them do."""
    if not has_calendar(labels) or not 1 - STEP_TOLERANCE < step / SECONDS_PER_DAY < 3 + STEP_TOLERANCE:
        return ""
    counts = np.bincount(convert_to_local_times(labels).normalize().unique().day_of_week, minlength=7)
    is_open = counts > MAX_CLOSED_PROPORTION * counts.max()
    return "" if is_open.all() or counts.sum() < MIN_CALENDAR_DAYS else "".join(map(str, is_open.astype(int)))


def _count_business_days(labels: pd.Index, weekmask: str) -> np.ndarray:
    """Return the index of each label among the business days, or NaN on a closed weekday.

    Business days on which no group has a row are holidays, unless they are too many.
    """
    dates = convert_to_local_times(labels).to_numpy().astype("datetime64[D]")
    is_open = np.is_busday(dates, weekmask)
    days, indices = np.unique(np.busday_count("2001-01-01", dates[is_open], weekmask), return_inverse=True)
    absences = np.diff(days, prepend=days[:1] - 1) - 1
    holiday_counts = np.where(absences <= MAX_HOLIDAY_RUN, absences, 0)
    if holiday_counts.sum() <= MAX_HOLIDAY_RUN + MAX_CLOSED_PROPORTION * len(days):
        days -= holiday_counts.cumsum()
    counts = np.full(len(labels), np.nan)
    counts[is_open] = days[indices]
    return counts


def find_time_level(table: pd.DataFrame) -> int | None:
    """Return the datetime level of the index, or else the last level of a MultiIndex if it has integers."""
    if (level := find_datetime_level(table)) is not None:
        return level
    return table.index.nlevels - 1 if _has_multi_index(table) and table.index.levels[-1].dtype.kind == "i" else None


def find_datetime_level(table: pd.DataFrame) -> int | None:
    levels = table.index.levels if _has_multi_index(table) else [table.index]
    datetime_levels = [index for index, level in enumerate(levels) if _contains_dates(level)]
    return datetime_levels[0] if len(datetime_levels) == 1 else None


def _has_multi_index(table: pd.DataFrame) -> bool:
    return isinstance(table.index, pd.MultiIndex)


def _contains_dates(values: pd.Index) -> bool:
    if values.dtype.kind != "O" or isinstance(values, pd.PeriodIndex):
        return values.dtype.kind in "mMO"
    sample = values[:: len(values) // 3 + 1].dropna()
    return len(sample) > 0 and all(not str(value).isdigit() and _guess_formats(str(value)) for value in sample)


def _parse_times(values: pd.Index, used: np.ndarray) -> pd.Index:
    """Parse text as dates or numbers. If the order of day and month is ambiguous, prefer the more regular steps."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind in "mM":
        values = pd.Index(values.array.__arrow_array__().to_pandas(date_as_object=False), name=values.name)
    values = pd.Index(values.to_numpy()) if isinstance(values, pd.CategoricalIndex) else values
    if values.dtype.kind != "O" or isinstance(values, pd.PeriodIndex):
        return values
    texts = values.astype(str).str.strip()
    texts = texts.where(used & values.notna() & (texts != ""))
    first = str(texts.dropna().min())
    has_time_zone = any("%z" in date_format.lower() for date_format in _guess_formats(first))
    formats = ["ISO8601"] if first[:4].isdigit() and first[4:5] == "-" else _guess_formats(first)
    attempts = [
        pd.to_datetime(texts, format=date_format, utc=has_time_zone, errors="coerce") for date_format in formats
    ]
    successful = [dates for dates in attempts if dates.isna().sum() == texts.isna().sum()]
    if not successful and (numbers := pd.to_numeric(texts, errors="coerce")).isna().sum() == texts.isna().sum():
        return numbers
    if not successful:
        unparsable = texts[min(attempts, key=lambda dates: dates.isna().sum()).isna()].dropna() if attempts else [first]
        source = "The index" if values.name is None else f"Column {values.name!r}"
        raise ValueError(
            f"{source} is not a valid time index: {format_items(unparsable, 3)} cannot be read as a date or a number."
        )

    def count_regular_steps(dates: pd.Index) -> int:
        differences = np.diff(np.unique(_convert_to_numbers(dates)[0]))
        return int(_matches_step(differences, _infer_step(differences)).sum())

    return max(successful, key=count_regular_steps)


def _guess_formats(text: str) -> list[str]:
    """Return the datetime formats that match `text`, month first and day first."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # pandas warns if `dayfirst` is impossible
        formats = [guess_datetime_format(text, dayfirst=dayfirst) for dayfirst in (False, True)]
    return [date_format for date_format in dict.fromkeys(formats) if date_format]


def _convert_to_numbers(labels: pd.Index) -> tuple[np.ndarray, bool]:
    """Return the times as floats, and whether they are elapsed seconds since the earliest datetime."""
    labels = labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels
    if labels.dtype.kind in "mM":
        return (labels - labels.min()).total_seconds().to_numpy(), True
    numbers = labels.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan), False


def _infer_step(differences: np.ndarray) -> float:
    """Return the step that links the most rows."""
    differences = differences[differences > 0]
    if not len(differences):
        return 1.0
    candidates = np.quantile(differences, [0.1, 0.25, 0.5, 0.75], method="lower")
    linked = max((_matches_step(differences, candidate) for candidate in candidates), key=np.sum)
    return float(np.quantile(differences[linked], 0.5, method="lower"))


def _matches_step(differences: np.ndarray, step: float) -> np.ndarray:
    return abs(differences - step) < STEP_TOLERANCE * step
