"""Plots of a time series graph: the summary graph with the lags of each arc, and the graph unrolled over time."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hbnlib.plots.canvas import FONT_SIZE, Canvas, EdgeStyle, measure_text_width, truncate_label
from hbnlib.plots.graphs import build_edge_styles, graph
from hbnlib.plots.layout import Edge, Layout, sort_nodes
from hbnlib.plots.style import COLOURS, TEXT_COLOR
from hbnlib.utils.validation import check_choice

type LaggedArc = tuple[Hashable, Hashable, int]  # source, target, lag

# Lengths in points.
_ROW_HEIGHT = 17.0
_MAX_STEP_WIDTH = 130.0
_NODE_DIAMETER = 7.0
_MAX_AXIS_LENGTH = 520.0  # with the row labels and the contemporaneous arcs, about the width of a screen

_AUTOREGRESSIVE_STYLE = EdgeStyle("#B5B5B5", 0.8)
_LAGGED_STYLE = EdgeStyle(COLOURS["blue"], 0.9)
_CONTEMPORANEOUS_STYLE = EdgeStyle(TEXT_COLOR, 0.9)


def plot_summary_graph(contemporaneous: nx.DiGraph, lagged_arcs: Iterable[LaggedArc], **options: Any) -> Axes:
    """Draw one node per column, and label each arc with its lags unless it is only contemporaneous.

    Autoregressive arcs are omitted, because nearly every column has one. `plot_unrolled_graph` shows them.
    """
    lags: dict[Edge, list[int]] = {arc: [0] for arc in contemporaneous.edges}
    for source, target, lag in sorted(lagged_arcs, key=lambda arc: arc[2]):
        if source != target:
            lags.setdefault((source, target), []).append(lag)
    summary = nx.DiGraph(contemporaneous)
    summary.add_edges_from(lags)
    labels = {arc: ", ".join(map(str, arc_lags)) for arc, arc_lags in lags.items() if arc_lags != [0]}
    feedback_arcs = [(a, b) for a, b in lags if (b, a) in lags and ((a, b) in labels or (b, a) in labels)]
    labels |= {arc: "0" for arc in feedback_arcs if arc not in labels}
    defaults: dict[str, Any] = {"labels": labels, "two_way": feedback_arcs, "title": "Numbers are lags, in time steps"}
    return graph(summary, **(defaults | options))


def plot_unrolled_graph(
    contemporaneous: nx.DiGraph,
    lagged_arcs: Iterable[LaggedArc],
    *,
    around: Hashable | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row per column and one node per time step. By stationarity, only the arcs into time t are needed."""
    lagged_arcs = list(lagged_arcs)
    if around is not None:
        check_choice("node", around, sort_nodes(contemporaneous))
        lagged_arcs = [arc for arc in lagged_arcs if around in arc[:2]]
        lagged_neighbors = (name for arc in lagged_arcs for name in arc[:2])
        neighborhood = {around, *nx.all_neighbors(contemporaneous, around), *lagged_neighbors}
        contemporaneous = nx.DiGraph([arc for arc in contemporaneous.edges if around in arc])
        contemporaneous.add_nodes_from(neighborhood)

    names = _order_rows(contemporaneous, lagged_arcs)
    lags = sorted({0, *(lag for *_, lag in lagged_arcs)})
    step_width = min(_MAX_STEP_WIDTH, _MAX_AXIS_LENGTH / len(lags))
    first_step_padding = len(names) / 30  # arcs that span many rows need a wider first step
    x = {lag: -step_width * (index + first_step_padding if index else 0.0) for index, lag in enumerate(lags)}
    centers: dict[Hashable, np.ndarray] = {
        (name, lag): np.array([x[lag], -_ROW_HEIGHT * row]) for row, name in enumerate(names) for lag in lags
    }
    sizes = dict.fromkeys(centers, (_NODE_DIAMETER, _NODE_DIAMETER))
    layout = Layout(centers, sizes, {})

    styles: dict[Edge, EdgeStyle] = {}
    for source, target, lag in lagged_arcs:
        edge = ((source, lag), (target, 0))
        styles[edge] = _AUTOREGRESSIVE_STYLE if source == target else _LAGGED_STYLE
        vertical_offset = 9 if source == target and lag > 1 else 0  # to pass the nodes of smaller lags
        layout.routes[edge] = layout.compute_curve(*edge, (0, vertical_offset))
    for (source, target), style in build_edge_styles(contemporaneous).items():
        edge = ((source, 0), (target, 0))
        height = abs(centers[target, 0] - centers[source, 0])[1]
        styles[edge] = replace(_CONTEMPORANEOUS_STYLE, has_arrowhead=style.has_arrowhead)
        layout.routes[edge] = layout.compute_curve(*edge, (6 * np.sqrt(height), 0))

    # An invisible node extends the bounds of the layout to include the row and time labels.
    label_width = max(measure_text_width(truncate_label(name)) for name in names)
    label_right = x[lags[-1]] - _NODE_DIAMETER - 4
    centers["margin"] = np.array([label_right - label_width / 2, _ROW_HEIGHT])
    sizes["margin"] = (label_width, 2 * FONT_SIZE)

    canvas = Canvas(layout, ax, title)
    canvas.draw_edges(styles)
    sources = {source for source, _ in styles}
    for name in names:
        y = centers[name, 0][1]
        canvas.draw_text(label_right, y, truncate_label(name), ha="right")
        canvas.ax.plot([label_right + 3, 0], [y, y], color="#EFEFEF", linewidth=0.6, zorder=0)
        for lag in lags:
            if lag == 0 or (name, lag) in sources:
                color = "#D6EAF8" if lag else TEXT_COLOR
                canvas.draw_box((name, lag), _NODE_DIAMETER / 2, facecolor=color, edgecolor=TEXT_COLOR)
    for lag in lags:
        canvas.draw_text(x[lag], _ROW_HEIGHT, f"t-{lag}" if lag else "t")
    legend_styles = {
        "autoregressive": _AUTOREGRESSIVE_STYLE,
        "lagged": _LAGGED_STYLE,
        "same time step": _CONTEMPORANEOUS_STYLE,
    }
    canvas.draw_legend([Line2D([], [], color=style.color, label=label) for label, style in legend_styles.items()])
    return canvas.ax


def _order_rows(contemporaneous: nx.DiGraph, lagged_arcs: list[LaggedArc]) -> list[Hashable]:
    """Return the columns in Cuthill-McKee order, which keeps arcs short. It does not depend on the input order."""
    names = sort_nodes(contemporaneous)
    index = {name: i for i, name in enumerate(names)}
    arcs = [*contemporaneous.edges, *lagged_arcs]
    skeleton = nx.empty_graph(len(names))
    skeleton.add_edges_from(sorted((index[a], index[b]) for a, b, *_ in arcs if a != b))
    return [names[i] for i in nx.utils.cuthill_mckee_ordering(skeleton)]
