"""A report's results and cautions as sentences."""

import math
from collections.abc import Hashable, Iterator, Sequence

import pandas as pd

from hbnlib.reports.edges import MIN_RELIABLE_PRESENCE
from hbnlib.reports.formatting import format_count, format_names, format_percentage, plain, quote_name
from hbnlib.utils.control import Stop
from hbnlib.utils.validation import format_items

_MAX_DESCRIBED_EDGES = 5

STOP_REASON_MESSAGES = {
    Stop.TIME_LIMIT: "The time limit stopped the search, so edges may be missing or wrong. Rerun with a longer limit.",
    Stop.ROUND_LIMIT: (
        "The search did not converge: some edges were still changing in its last round. Use those that are "
        "reliable, or that are also found with another seed."
    ),
    Stop.TOO_FEW_COLUMNS: "Fewer than two columns are usable, so no search was run.",
}


def describe_columns(columns: pd.DataFrame) -> Iterator[str]:
    """Yield the notes of `Report.columns`, one line for each group of columns with equal kind and note."""
    for (kind, note), group in columns[columns.note != ""].groupby(["kind", "note"], sort=False):
        noun = "Columns" if len(group) > 1 else "Column"
        yield f"{noun} {format_items(group.index, 20)} ({kind}): {note}."


def describe_determinants(target: Hashable, determinants: Sequence[Hashable]) -> str:
    """Return the warning for a `target` that is an exact function of `determinants` (target leakage)."""
    return (
        f"The target {quote_name(target)} is an exact function of {format_names(determinants, None)}. "
        "Its edges to those columns, and predictions from them, only repeat its definition, and an effect that "
        "adjusts for all of them is zero by construction. Ignore those that were not known before the target, "
        "and run the analysis again."
    )


def describe_edges(
    edges: pd.DataFrame, column_names: Sequence[Hashable], target: Hashable | None, resample_count: int
) -> Iterator[str]:
    """Yield sentences on the number of edges, the top-ranked edges, and the isolated columns."""
    if edges.empty:
        yield "No two columns were found to depend on each other. Detecting a weak dependence may need more rows."
        return
    edge_count = format_count(len(edges), "edge")
    column_count = format_count(len(column_names), "column")
    summary = f"The analysis found {edge_count} among {column_count}. An edge is a direct dependence of two columns."
    has_bootstrap = edges.reliable.notna().all()
    reliable = edges[edges.reliable.fillna(False)]
    if not has_bootstrap:
        yield f"{summary} Reliability was not tested."
    elif reliable.empty:
        yield f"{summary} None is reliable, so treat each as tentative."
    else:
        subject = "1 is" if len(reliable) == 1 else f"{len(reliable):,} are"
        threshold = (
            f"{math.ceil(MIN_RELIABLE_PRESENCE * resample_count):,} of {format_count(resample_count, 'resample')}"
        )
        yield f"{summary} Of the edges, {subject} reliable: found in at least {threshold} of 80% of the data."
    candidates = reliable if has_bootstrap else edges
    is_incident = (candidates.source == target) | (candidates.target == target)
    yield from pd.concat([candidates[is_incident], candidates[~is_incident]]).meaning[:_MAX_DESCRIBED_EDGES]
    if edges.if_confounded.notna().all():
        yield _describe_directions(edges)
    if isolated := [name for name in column_names if name not in {*edges.source, *edges.target}]:
        yield f"No edge was found for {format_names(isolated)}."


def _describe_directions(edges: pd.DataFrame) -> str:
    """Return a sentence on the edges that still point from a cause if common causes may be unmeasured."""
    cause_count = (edges.if_confounded == "cause").sum()
    if not cause_count:
        return "If some common causes are not in the table, the data does not show which edges are causal."
    return (
        f"Even if some common causes are not in the table, the data suggests a cause and its effect for "
        f"{format_count(cause_count, 'edge')}. Any other direction assumes that no common cause is missing."
    )


def describe_lags(edges: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on the autoregressive and the lagged edges of a time series."""
    is_autoregressive = edges.source == edges.target
    lagged = edges[~is_autoregressive & (edges.lag > 0)]
    column_count = format_count(edges[is_autoregressive].target.nunique(), "column")
    yield f"The rows form a time series. Earlier values of the same column help to predict {column_count}."
    if len(lagged):
        max_lag = format_count(int(lagged.lag.max()), "step")
        yield f"Edges between columns that have a time lag: {len(lagged):,}. The maximum lag is {max_lag}."
    changes = edges[~is_autoregressive].groupby(["source", "target"]).change
    if ((changes.min() < 0) & (changes.max() > 0)).any():
        yield "Where a column has effects of opposite signs at two lags, its change over time predicts the other."


def describe_target(
    target: Hashable, blanket: Sequence[Hashable], errors: pd.DataFrame, is_series: bool
) -> Iterator[str]:
    """Yield sentences on the Markov blanket of `target` and its cross-validated prediction error."""
    if blanket:
        yield f"According to the graph, predicting {quote_name(target)} needs only {format_names(blanket)}."
    else:
        yield f"No other column was found to help predict {quote_name(target)}."
    if "accuracy" in errors:
        metric, baseline_metric = map(format_percentage, errors["accuracy"])
        baseline_name = "last" if is_series else "most frequent"
        outcome = f"is correct for {metric} of rows, against {baseline_metric} for predicting the {baseline_name} value"
    else:
        metric, baseline_metric = map(plain, errors["mean absolute error"])
        baseline_name = "last value" if is_series else "mean"
        outcome = f"has a mean absolute error of {metric}, against {baseline_metric} for predicting the {baseline_name}"
    yield f"On rows excluded from training, the prediction of {quote_name(target)} {outcome}."
