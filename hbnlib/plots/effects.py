"""Plots of a causal effect: a forest plot of estimates, the dose-response curve, and covariate balance."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from hbnlib.plots.canvas import measure_text_width, truncate_label
from hbnlib.plots.figures import create_subplots
from hbnlib.plots.layout import POINTS_PER_INCH
from hbnlib.plots.style import COLOURS, TEXT_COLOR, get_literal_text_options

MAX_BALANCE_ROWS = 40
BALANCE_THRESHOLD = 0.1  # the customary limit of a negligible standardized difference


def plot_intervals(intervals: Sequence[tuple[str, float, float, float]], measure: str, ax: Axes | None) -> Axes:
    """Draw a forest plot of (label, estimate, lower bound, upper bound). The first, unadjusted estimate is gray."""
    labels = [truncate_label(interval[0], 60) for interval in intervals]
    if ax is None:
        label_width = max(map(measure_text_width, labels)) / POINTS_PER_INCH
        ax = create_subplots((4.5 + label_width, 0.8 + 0.35 * len(intervals)))[0]
    for row, (_, estimate, low, high) in enumerate(intervals):
        color = COLOURS["blue" if row else "grey"]
        ax.plot([low, high], [row, row], color=color, lw=2)
        ax.plot(estimate, row, "o", color=color)
    ax.axvline(0, color=TEXT_COLOR, lw=0.8, zorder=1)
    ax.set_yticks(range(len(intervals)), labels, **get_literal_text_options())
    ax.set_ylim(len(intervals) - 0.5, -0.5)
    ax.set_xlabel(truncate_label(measure, 80), **get_literal_text_options())
    return ax


def plot_dose_response(curve: pd.DataFrame, measure: str, band_label: str, ax: Axes | None) -> Axes:
    """Draw `Effect.curve`: the adjusted mean with its confidence band, and the unadjusted mean."""
    ax = ax or create_subplots((5.5, 3.2))[0]
    ax.plot(curve.index, curve["mean"], color=COLOURS["blue"], label=f"adjusted, with its {band_label}")
    ax.fill_between(curve.index, curve["low"], curve["high"], color=COLOURS["blue"], alpha=0.2, lw=0)
    ax.plot(curve.index, curve["unadjusted"], "--", color=COLOURS["grey"], label="unadjusted")
    ax.set_xlabel(truncate_label(curve.index.name), **get_literal_text_options())
    ax.set_ylabel(truncate_label(measure), **get_literal_text_options())
    ax.legend()
    return ax


def plot_balance(balance: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `Effect.balance` as a Love plot, sorted by the absolute unadjusted difference."""
    balance = balance.sort_values("adjusted", key=abs, ascending=False).head(MAX_BALANCE_ROWS)
    balance = balance.sort_values("unadjusted", key=abs)
    rows = range(len(balance))
    ax = ax or create_subplots((6, 1.2 + 0.2 * len(balance)))[0]
    ax.axvspan(-BALANCE_THRESHOLD, BALANCE_THRESHOLD, color=COLOURS["grey"], alpha=0.15, lw=0)
    ax.axvline(0, color=TEXT_COLOR, lw=0.8, zorder=1)
    ax.plot(balance["unadjusted"], rows, "o", color=COLOURS["grey"], markerfacecolor="none", label="unadjusted")
    ax.plot(balance["adjusted"], rows, "o", color=COLOURS["blue"], label="adjusted")
    ax.set_yticks(rows, list(map(truncate_label, balance.index)), **get_literal_text_options())
    ax.set_xlabel(f"standardized mean difference (shaded: within {BALANCE_THRESHOLD})")
    ax.legend()
    return ax
