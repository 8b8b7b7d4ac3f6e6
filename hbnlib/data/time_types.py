"""The types that describe a time series: lagged variables, time options and the temporal order of rows."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

Lags = int | Literal["auto"]

NO_ROW = -1
MIN_REGULAR_PROPORTION = 0.7


@dataclass(frozen=True)
class Lag:
    """A lagged variable: a column's value some time steps earlier. A time series network has such nodes.

    Parameters
    ----------
    column
        The column's name.
    steps
        The lag, in time steps.

    Examples
    --------
    >>> print(Lag("flow", 2))
    flow[t-2]
    """

    column: Hashable
    steps: int

    def __str__(self) -> str:
        return f"{self.column}[t-{self.steps}]"


@dataclass(frozen=True)
class Harmonic:
    """A covariate: the sine or cosine that repeats `order` times in each "daily", "weekly" or "yearly" `cycle`."""

    cycle: str
    order: int
    is_sine: bool

    def __str__(self) -> str:
        return f"{self.cycle} {'sin' if self.is_sine else 'cos'} {self.order}"


@dataclass(frozen=True)
class Level:
    """A covariate: a group's persistent level in `column`, or in the frequency of its state at index `state`."""

    column: Hashable
    state: int | None = None
    is_factor: bool = False  # whether it multiplies the column, instead of being added to it

    def __str__(self) -> str:
        return f"{self.column}[level{'' if self.state is None else f' of state {self.state}'}]"


EXOGENOUS_TYPES = (Lag, Harmonic, Level)  # the nodes that a time series network conditions on


class LevelModel(NamedTuple):
    """The `levels` of the training groups by key, and the parameters that estimate the level of a new group."""

    level: Level
    levels: tuple[tuple[tuple[Hashable, ...], float], ...]
    terms: tuple[Harmonic | Level, ...]  # a Level here stands for the value of a column that is constant within groups
    coefficients: tuple[float, ...]  # of a constant and `terms`; the level is the shrunken mean of the residuals
    trend: tuple[float, float]  # the slope and the origin in time of a linear trend that is added to every level
    prior_size: float  # the weight of the prior mean of 0, in rows


@dataclass(frozen=True)
class Timing:
    """The time column, group columns and step length of a time series. They also apply to new rows."""

    time: Hashable = None  # a column or index level; None for the index itself, or else the row order
    groups: tuple[Hashable, ...] = ()
    step: float = 1.0
    dated: bool = False  # whether the step is in seconds
    weekmask: str = ""  # the business days from Monday, as in "1111100"; empty if every day is a step
    levels: tuple[LevelModel, ...] = field(default=(), repr=False)

    @property
    def step_description(self) -> str:
        """The step length as text, such as "2 days"."""
        if self.weekmask:
            return "1 business day"
        if not self.dated:
            return f"{self.step:g}"
        units = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
        unit = next((unit for unit, seconds in units.items() if self.step >= seconds), "second")
        suffix = "" if self.step == units[unit] else "s"
        return f"{self.step / units[unit]:.3g} {unit}{suffix}"


@dataclass(frozen=True, eq=False)
class Timeline:
    """The temporal order of a table's rows. Each array has an entry for each row of the DataFrame, in its order."""

    timing: Timing
    labels: pd.Index = field(repr=False)  # the times, parsed
    times: np.ndarray  # as numbers; NaN where missing
    keys: list[pd.Index] = field(repr=False)  # the labels that identify the groups
    groups: np.ndarray  # group indices, in the order of `keys`
    previous: np.ndarray  # the row one step earlier in the same group, or NO_ROW
    repeated: np.ndarray  # whether another row of the group has the same time
    covariates: Collection[tuple[Hashable, Hashable]] = ()  # pairs of a column and one of its nuisance covariates

    def get_keys(self, rows: np.ndarray) -> list[tuple[Hashable, ...]]:
        """Return the labels of the group of each of `rows`."""
        return list(zip(*(key[rows] for key in self.keys), strict=True)) or [()] * len(rows)

    @property
    def n_distinct(self) -> int:
        """The number of distinct (group, time) pairs."""
        return np.unique(np.array([self.groups, self.times])[:, ~np.isnan(self.times)], axis=1).shape[1]

    @property
    def is_regular(self) -> bool:
        """Whether most rows are one step after another row, as in a regularly sampled process but not in birth
        dates.
        """
        successor_count = np.count_nonzero(~np.isnan(self.times)) - len(np.unique(self.groups))
        return bool(np.count_nonzero(self.previous != NO_ROW) >= MIN_REGULAR_PROPORTION * successor_count)

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """Return the permutation that sorts `rows` by group and then by time."""
        return np.lexsort((self.times[rows], self.groups[rows]))

    def earlier(self, depth: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Return an array whose entry [lag, i] is the index in `rows` of the row `lag` steps before `rows[i]`.

        Lags run from 0 to `depth`. The entry is NO_ROW where `rows` has no such row.
        """
        rows = np.arange(len(self.times)) if rows is None else rows
        row_indices = np.full(len(self.times) + 1, NO_ROW)
        row_indices[rows] = np.arange(len(rows))
        predecessors = np.append(row_indices[self.previous[rows]], NO_ROW)
        indices_by_lag = [np.arange(len(rows))]
        for _ in range(depth):
            indices_by_lag.append(predecessors[indices_by_lag[-1]])
        return np.array(indices_by_lag)

    def check_distinct(self) -> None:
        """Raise a ValueError if most rows have duplicate times, which indicates several series in one table.

        A few duplicates, as at the end of daylight saving time, are treated as gaps in the time index.
        """
        if 2 * self.repeated.sum() > len(self.repeated):
            raise ValueError(
                f"{self.repeated.sum():,} rows have duplicate times, such as {self.labels[self.repeated][0]}. "
                "If the table contains several series, pass the column that identifies them as groups=."
            )


def is_past(names: Iterable[Hashable]) -> np.ndarray:
    """Return, for each name, whether it is exogenous: a lagged variable or a nuisance covariate."""
    return np.array([isinstance(name, EXOGENOUS_TYPES) for name in names], bool)
