"""Density plots of continuous distributions, and plots of each arc's fitted effect on its child."""

from collections.abc import Callable, Hashable, Mapping
from math import ceil
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from hbnlib.plots.canvas import truncate_label
from hbnlib.plots.figures import create_subplots
from hbnlib.plots.style import COLOURS, get_literal_text_options

_BIN_COUNT = 96
_QUANTILE_COUNT = 2000
_MIN_POINT_MASS = 0.02  # a single value with at least this probability is a point mass, and is not smoothed

_MAX_PANELS = 100
_MAX_PANELS_PER_ROW = 4
_MAX_LINES = 6
_MAX_TICKS = 8

type ArrayFunction = Callable[[np.ndarray], np.ndarray]


def plot_density(
    name: Hashable,
    quantile: ArrayFunction,
    cdf: ArrayFunction,
    draw_count: float,
    ax: Axes | None,
    label: str | None = None,
    color: str | None = None,
) -> Axes:
    """Draw a smoothed histogram with its central 90% shaded, or a stem plot if point masses hold over 90% of the mass.

    The bandwidth depends on `draw_count`, the effective sample size, which is infinite for an exact distribution.
    """
    ax = ax or create_subplots((5, 2.8))[0]
    levels = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    values, counts = np.unique(quantile(levels), return_counts=True)
    probabilities = counts / _QUANTILE_COUNT
    is_point_mass = probabilities >= _MIN_POINT_MASS
    if probabilities[is_point_mass].sum() > 0.9:
        (markers,) = ax.plot(values, probabilities, "o", color=color, label=label)
        ax.vlines(values, 0, probabilities, color=markers.get_color())
        ax.set_ylabel("probability")
    else:
        x_min, low, high, x_max = quantile(np.array([0.002, 0.05, 0.95, 0.998]))
        bin_width = (x_max - x_min) / _BIN_COUNT
        point_masses = probabilities * is_point_mass
        resolution = bin_width
        if probabilities[counts > 1].sum() > 0.9:  # rounded data: each bin must span equally many possible values
            resolution = np.diff(values).min()
            bin_width = resolution * np.ceil(bin_width / resolution)
            point_masses = np.zeros_like(point_masses)
        bin_edges = np.arange(x_min - resolution / 2 - bin_width, x_max + 2 * bin_width, bin_width)
        bin_centers = bin_edges[:-1] + bin_width / 2
        binned_point_masses = np.histogram(values, bin_edges, weights=point_masses)[0]
        continuous_masses = _smooth_histogram(np.diff(cdf(bin_edges)) - binned_point_masses, draw_count)
        densities = (continuous_masses + binned_point_masses) / bin_width
        (line,) = ax.plot(bin_centers, densities, color=color, label=label)
        is_central = (low <= bin_centers) & (bin_centers <= high)
        ax.fill_between(bin_centers, densities, where=is_central, color=line.get_color(), alpha=0.2, lw=0)
        ax.set_ylabel("density")
    ax.set_xlabel(truncate_label(name), **get_literal_text_options())
    ax.set_ylim(0, 1.05 * ax.dataLim.ymax)
    return ax


def _smooth_histogram(probabilities: np.ndarray, n_draws: float) -> np.ndarray:
    """Apply the Gaussian filter whose bandwidth minimizes Stein's unbiased risk estimate.

    Only the support is filtered, so that its boundaries stay sharp.
    """
    is_positive = probabilities > 1e-9
    support = slice(is_positive.argmax(), len(probabilities) - is_positive[::-1].argmax())
    masses = probabilities[support]

    def estimate_risk(smoother: np.ndarray) -> float:
        return ((masses @ smoother - masses) ** 2 + 2 * smoother.diagonal() * masses / n_draws).sum()

    smoothers = [gaussian_filter1d(np.eye(len(masses)), bandwidth) for bandwidth in np.geomspace(0.1, 10, 21)]
    smoothed = probabilities.copy()
    smoothed[support] = masses @ min(smoothers, key=estimate_risk)
    return smoothed.clip(0)


def plot_partial_dependence(curves: Mapping[tuple[Hashable, Hashable], pd.DataFrame]) -> Figure:
    """Draw `Network.curve` in one panel per arc: the child's mean with a 90% band, or each state's probability."""
    if not 0 < len(curves) <= _MAX_PANELS:
        raise ValueError(f"There are {len(curves)} arcs to draw. Pass 1 to {_MAX_PANELS} pairs in arcs.")
    column_count = min(len(curves), _MAX_PANELS_PER_ROW)
    row_count = ceil(len(curves) / column_count)
    axes = create_subplots((2.25 * column_count, 2 * row_count), len(curves), column_count)
    for ax, ((source, target), curve) in zip(axes, curves.items(), strict=True):
        _draw_panel(ax, curve, truncate_label(target))
        ax.set_xlabel(truncate_label(source), **get_literal_text_options())
    return cast(Figure, axes[0].figure)


def _draw_panel(ax: Axes, curve: pd.DataFrame, target: str) -> None:
    is_categorical = curve.index.dtype.kind != "f" or len(curve) <= _MAX_TICKS
    x = np.arange(len(curve)) if is_categorical else curve.index.to_numpy()
    marker = "o" if is_categorical else ""
    if curve.columns.name is None:  # a continuous target
        ax.plot(x, curve["mean"], marker or "-", color=COLOURS["blue"])
        draw_band = ax.vlines if is_categorical else ax.fill_between
        draw_band(x, curve["low"], curve["high"], color=COLOURS["blue"], alpha=0.2, lw=6 if is_categorical else 0)
        ax.set_ylabel(target, **get_literal_text_options())
    else:
        # The second state of a binary target, or else the most probable states.
        states = [1] if curve.shape[1] == 2 else np.sort(np.argsort(-curve.to_numpy().mean(axis=0))[:_MAX_LINES])
        lines = ax.plot(x, curve.iloc[:, states].to_numpy(), marker=marker)
        labels = [truncate_label(curve.columns[state], 14) for state in states]
        event = f"{target} = {labels[0]}" if len(states) == 1 else target
        ax.set_ylabel(f"P({event})", **get_literal_text_options())
        ax.set_ylim(0, 1)
        if len(states) > 1:
            for text in ax.legend(lines, labels, fontsize="x-small").get_texts():
                text.set(**get_literal_text_options())
    if is_categorical:
        tick_step = ceil(len(x) / _MAX_TICKS)
        tick_labels = [truncate_label(state, 12) for state in curve.index[::tick_step]]
        rotation = 30 if sum(map(len, tick_labels)) > 22 else 0
        ax.set_xticks(x[::tick_step], tick_labels, rotation=rotation, **get_literal_text_options())
        ax.set_xlim(-0.5, len(x) - 0.5)
