"""A graph plot in which each node is a bar chart of its marginal distribution."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from hbnlib.plots.canvas import SMALL_FONT_SIZE, Canvas, measure_text_width, truncate_label
from hbnlib.plots.graphs import as_digraph, build_edge_styles, get_layout_graph
from hbnlib.plots.layout import Edge, compute_layout, sort_nodes
from hbnlib.plots.style import COLOURS, TEXT_COLOR
from hbnlib.utils.validation import create_unknown_name_error, format_items

MAX_BARS = 10

# Lengths in points.
_HEADER_HEIGHT = 18.0
_ROW_HEIGHT = 11.0
_PADDING = 5.0
_BAR_WIDTH = 36.0  # of a bar with probability 1
_PERCENTAGE_WIDTH = 30.0  # of the number beside a bar

type _Bar = tuple[str, float]  # a state's label and its probability


def marginals(
    graph: nx.Graph | Iterable[Edge],
    distributions: Mapping[Any, pd.Series],
    *,
    observed: Collection[Hashable] = (),
    layout: nx.Graph | Sequence[nx.Graph] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a graph with a bar for each state of each node.

    Parameters
    ----------
    graph, layout, title, ax
        As in `graph`.
    distributions
        Each node's probabilities by state. With more than ten states, the least probable are summed in one bar.
    observed
        The evidence nodes, which are shaded and have a thick border.

    Returns
    -------
    Axes
        The axes that contain the plot.

    Examples
    --------
    >>> rain, wet = pd.Series({"no": 0.0, "yes": 1.0}), pd.Series({"no": 0.1, "yes": 0.9})
    >>> ax = marginals([("rain", "wet")], {"rain": rain, "wet": wet}, observed=["rain"])
    >>> [label.get_text() for label in ax.texts][5:]
    ['wet', 'no', '10%', 'yes', '90%']
    """
    digraph = as_digraph(graph)
    if missing_nodes := [node for node in digraph if node not in distributions]:
        raise ValueError(f"distributions has no entry for {format_items(missing_nodes)}.")
    for node in observed:
        if node not in digraph:
            raise create_unknown_name_error("observed node", node, list(digraph))
    bars = {node: _build_bars(node, distributions[node]) for node in sort_nodes(digraph)}
    layout_nodes, layout_edges = get_layout_graph([digraph], layout)
    sizes = {node: _compute_node_size(node, bars.get(node, [])) for node in layout_nodes}
    canvas = Canvas(compute_layout(sizes, layout_edges), ax, title)
    canvas.draw_edges(build_edge_styles(digraph))
    for node in bars:
        _draw_node(canvas, node, bars[node], node in observed)
    return canvas.ax


def _build_bars(node: Hashable, distribution: pd.Series) -> list[_Bar]:
    """Return at most MAX_BARS bars in state order. If there are more states, the last bar sums the least probable."""
    distribution = pd.Series(distribution)
    probabilities = distribution.to_numpy(float)
    if not ((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all():
        raise ValueError(
            f"The probabilities of {node!r} must be from 0 to 1, not {format_items(probabilities.tolist())}."
        )
    ranking = np.argsort(-probabilities, kind="stable")
    shown_count = MAX_BARS - 1 if len(probabilities) > MAX_BARS else MAX_BARS
    shown_states, other_states = np.split(ranking, [shown_count])
    bars = [(truncate_label(distribution.index[state], 24), probabilities[state]) for state in sorted(shown_states)]
    if len(other_states):
        bars.append((f"{len(other_states)} others", probabilities[other_states].sum()))
    return bars


def _compute_node_size(node: Hashable, bars: list[_Bar]) -> tuple[float, float]:
    state_width = max((measure_text_width(state, SMALL_FONT_SIZE) for state, _ in bars), default=0)
    header_width = 1.04 * measure_text_width(truncate_label(node), 9, "bold")
    row_width = 1.04 * state_width + _PADDING + _BAR_WIDTH + _PERCENTAGE_WIDTH
    width = max(header_width, row_width) + 2 * _PADDING
    height = _HEADER_HEIGHT + _ROW_HEIGHT * len(bars) + _PADDING / 2
    return width, height


def _draw_node(canvas: Canvas, node: Hashable, bars: list[_Bar], is_observed: bool) -> None:
    x, y = canvas.layout.centers[node]
    width, height = canvas.layout.sizes[node]
    top = y + height / 2
    right = x + width / 2 - _PADDING
    bar_left = right - _PERCENTAGE_WIDTH - _BAR_WIDTH
    canvas.draw_box(
        node,
        rounding=3,
        border_width=2.0 if is_observed else 0.8,
        facecolor="#FDF0D5" if is_observed else "white",
        edgecolor=TEXT_COLOR,
    )
    canvas.draw_text(x, top - _HEADER_HEIGHT / 2 - 1, truncate_label(node), 9, weight="bold")
    rectangles = []
    for row, (state, probability) in enumerate(bars):
        row_center = top - _HEADER_HEIGHT - _ROW_HEIGHT * (row + 0.5)
        canvas.draw_text(bar_left - _PADDING, row_center, state, SMALL_FONT_SIZE, ha="right")
        canvas.draw_text(right, row_center, _format_percentage(probability), SMALL_FONT_SIZE, ha="right")
        bar_bottom = row_center - 3.5
        bar_top = row_center + 3.5
        # A full-width background and then the bar. The collection cycles through the two colors.
        for bar_right in (bar_left + _BAR_WIDTH, bar_left + _BAR_WIDTH * probability):
            rectangles.append(
                [(bar_left, bar_bottom), (bar_right, bar_bottom), (bar_right, bar_top), (bar_left, bar_top)]
            )
    colors = ["#E8E8E8", COLOURS["red" if is_observed else "blue"]]
    canvas.ax.add_collection(PolyCollection(rectangles, facecolors=colors, linewidths=0, zorder=2.5), autolim=False)


def _format_percentage(probability: float) -> str:
    """Round to an integer percentage, with "<1%" and ">99%" for probabilities that are not exactly 0 or 1."""
    text = f"{probability:.0%}"
    if 1e-12 < probability < 1 - 1e-12:
        return {"0%": "<1%", "100%": ">99%"}.get(text, text)
    return text
