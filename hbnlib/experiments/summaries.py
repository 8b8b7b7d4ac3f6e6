"""Summary tables and plots of experiment results. Unfinished trials are labeled with their status."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import TYPE_CHECKING

import pandas as pd

from hbnlib.experiments.worker import FINISHED, TIMED_OUT
from hbnlib.utils.validation import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ERROR_COLUMNS = ["missing", "extra", "reversed"]
_MAX_SUBPLOT_COLUMNS = 4


def means(grid: pd.DataFrame, column: str) -> pd.DataFrame:
    """Average `column` over seeds.

    The mean is missing unless every trial finished, because a mean over the fast trials alone would be biased.

    Parameters
    ----------
    grid
        The result of `run`.
    column
        A numeric column of `grid`.

    Returns
    -------
    DataFrame
        A row for each learner and a column for each data set.

    Examples
    --------
    >>> grid = pd.DataFrame({"learner": list("aab"), "dataset": "asia", "shd": [1, 2, 4], "status": "finished"})
    >>> means(grid, "shd").asia.tolist()
    [1.5, 4.0]
    """
    check_choice("column", column, list(grid))
    return _aggregate_trials(grid, lambda trials: trials[column].astype(float).mean(skipna=False)).astype("Float64")


def summary(grid: pd.DataFrame, column: str = "shd") -> pd.DataFrame:
    """Format the mean and standard deviation of `column` over seeds, for each learner and data set.

    Parameters
    ----------
    grid
        The result of `run`.
    column
        A numeric column of `grid`, or "errors" for the means of missing/extra/reversed.

    Returns
    -------
    DataFrame
        A row for each learner and a column for each data set.

    Examples
    --------
    >>> grid = pd.DataFrame({"learner": list("aab"), "dataset": "asia", "shd": [1, 2, None]})
    >>> summary(grid.assign(status=["finished", "finished", "out of time"])).asia.tolist()
    ['1.5 ±0.7', 'out of time']
    """
    check_choice("column", column, ["errors", *grid])

    def format_summary(trials: pd.DataFrame) -> str:
        if failures := _describe_failures(trials):
            return failures
        values = trials[_ERROR_COLUMNS if column == "errors" else [column]].astype(float)
        if values.isna().any(axis=None):
            return "-"  # the learner or the data set does not provide this metric
        if column == "errors":
            return "/".join(map(_format_number, values.mean()))
        mean = values[column].mean()
        std = values[column].std()
        if column == "seconds":
            return f"{mean:,.1f} s" if mean >= 1 else f"{1000 * mean:.1f} ms"
        return _format_number(mean) + (f" ±{_format_number(std)}" if len(trials) > 1 else "")

    return _aggregate_trials(grid, format_summary).fillna("not run")


def speedups(grid: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """Format the ratio of run times for each pair of learners and each data set, over their common seeds.

    If the first learner timed out, its time limit gives a lower bound on the ratio.

    Parameters
    ----------
    grid
        The result of `run`.
    pairs
        Names of learners, the slower one first.

    Returns
    -------
    DataFrame
        A row for each pair and a column for each data set.

    Examples
    --------
    >>> grid = pd.DataFrame({"learner": list("abc"), "seconds": [2, 5, None], "dataset": "asia", "seed": 0})
    >>> grid = grid.assign(status=["finished", "finished", "out of time"], time_limit=60)
    >>> speedups(grid, [("b", "a"), ("c", "a")]).asia.to_dict()
    {'b / a': '2.5x', 'c / a': 'over 30.0x'}
    """

    def format_speedup(dataset_trials: pd.DataFrame, slower: str, faster: str) -> str:
        slow = dataset_trials[dataset_trials.learner == slower]
        fast = dataset_trials[dataset_trials.learner == faster]
        if not (common_seeds := set(slow.seed) & set(fast.seed)):
            return "not run"
        slow = slow[slow.seed.isin(common_seeds)]
        fast = fast[fast.seed.isin(common_seeds)]
        timed_out = slow.status == TIMED_OUT
        if failures := _describe_failures(slow[~timed_out]):
            return failures
        if failures := _describe_failures(fast):
            return f"{faster}: {failures}"
        ratio = slow.seconds.mask(timed_out, slow.time_limit).sum() / fast.seconds.sum()
        return f"{'over ' if timed_out.any() else ''}{ratio:,.1f}x"

    datasets = dict(list(grid.groupby("dataset", sort=False)))
    texts = {
        f"{a} / {b}": {name: format_speedup(dataset_trials, a, b) for name, dataset_trials in datasets.items()}
        for a, b in pairs
    }
    return pd.DataFrame(texts).T


def verdict(holds: pd.Series) -> str:
    """Summarize a boolean claim that was evaluated on each data set.

    Parameters
    ----------
    holds
        True or False by data set, and missing where the claim could not be evaluated.

    Returns
    -------
    str
        "holds", "fails", or the data sets on which it holds.

    Examples
    --------
    >>> verdict(pd.Series({"asia": True, "child": False, "alarm": False, "pigs": None}))
    'holds on 1 of 3: asia; not judged on pigs'
    """
    evaluated = holds.dropna().astype(bool)
    if evaluated.empty:
        return "not judged"
    if evaluated.all() or not evaluated.any():
        text = "holds" if evaluated.all() else "fails"
    else:
        text = f"holds on {evaluated.sum()} of {len(evaluated)}: {', '.join(map(str, evaluated.index[evaluated]))}"
    unevaluated = ", ".join(map(str, holds.index[holds.isna()]))
    return f"{text}; not judged on {unevaluated}" if unevaluated else text


def plot(grid: pd.DataFrame, column: str = "errors") -> Figure:
    """Plot `column` with one subplot per data set, one row per learner and one marker per seed.

    Parameters
    ----------
    grid
        The result of `run`.
    column
        A numeric column of `grid`. "errors" stacks the mean numbers of missing, extra and reversed edges, and
        "seconds" has a logarithmic axis.

    Returns
    -------
    Figure
        A new matplotlib figure.

    Examples
    --------
    >>> grid = pd.DataFrame({"learner": list("aab"), "dataset": "asia", "shd": [1, 2, 4], "status": "finished"})
    >>> [ax.get_title() for ax in plot(grid, "shd").axes]
    ['asia']
    """
    check_choice("column", column, ["errors", *grid])
    import matplotlib.pyplot as plt

    learners = list(grid.learner.unique())
    n_panels = grid.dataset.nunique()
    n_columns = min(n_panels, _MAX_SUBPLOT_COLUMNS)
    n_rows = ceil(n_panels / n_columns)
    size = 2.2 + 2.3 * n_columns, 0.4 + n_rows * (0.8 + 0.22 * len(learners))
    figure, panels = plt.subplots(n_rows, n_columns, figsize=size, sharey=True, squeeze=False, layout="constrained")
    for ax, (dataset, rows) in zip(panels.flat, grid.groupby("dataset", sort=False), strict=False):
        for position, learner in enumerate(learners):
            _plot_learner(ax, position, rows[rows.learner == learner], column)
        ax.set_title(str(dataset), parse_math=False)
        ax.set_xlabel("edges in error" if column == "errors" else column.replace("_", " "))
        ax.set_yticks(range(len(learners)), map(str, learners), parse_math=False)
        ax.set_ylim(len(learners) - 0.4, -0.6)
        ax.grid(visible=True, axis="x")
        ax.grid(visible=column == "seconds", axis="y")
        if column == "seconds" and len(positive := grid[column][grid[column] > 0]):
            ax.set(xscale="log", xlim=(positive.min() / 2, positive.max() * 2))
            ax.minorticks_off()
        else:
            ax.locator_params(axis="x", nbins=4)
    for ax in panels.flat[n_panels:]:
        ax.remove()
    handles = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=len(handles))
    return figure


def _plot_learner(ax: Axes, position: int, trials: pd.DataFrame, column: str) -> None:
    from hbnlib.plots import COLOURS

    failures = "not run" if trials.empty else _describe_failures(trials)
    if failures:
        ax.text(
            0.98,
            position,
            failures,
            transform=ax.get_yaxis_transform(),
            ha="right",
            va="center",
            size=8,
            style="italic",
        )
        return
    if column == "errors":
        lengths = trials[_ERROR_COLUMNS].astype(float).mean()
        for kind, color in zip(_ERROR_COLUMNS, ("blue", "orange", "sky"), strict=True):
            left = lengths.cumsum()[kind] - lengths[kind]
            ax.barh(position, lengths[kind], left=left, height=0.7, color=COLOURS[color], label=kind)
    elif column != "seconds":
        ax.barh(position, trials[column].astype(float).mean(), height=0.7, color=COLOURS["sky"], label="mean")
    values = trials["shd" if column == "errors" else column].astype(float)
    ax.plot(values, [position] * len(values), "o", color="black", markersize=3, alpha=0.7, label="one seed")


def _aggregate_trials(grid: pd.DataFrame, aggregate: Callable[[pd.DataFrame], object]) -> pd.DataFrame:
    """Apply `aggregate` to the trials of each learner (rows) and data set (columns)."""
    aggregates = {key: aggregate(trials) for key, trials in grid.groupby(["learner", "dataset"])}
    table = pd.Series(aggregates, dtype=object).unstack()
    return table.reindex(index=grid.learner.unique(), columns=grid.dataset.unique())


def _describe_failures(trials: pd.DataFrame) -> str:
    """List the statuses of the unfinished trials. Return an empty string if all finished."""
    statuses = trials.status[trials.status != FINISHED]
    count_suffix = f" in {len(statuses)} of {len(trials)}" if 0 < len(statuses) < len(trials) else ""
    return ", ".join(statuses.unique()) + count_suffix


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}"
