"""Drawing primitives for a graph layout. Font sizes and line widths scale with the Axes, so labels fit at any size."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import Circle, FancyBboxPatch
from matplotlib.textpath import text_to_path
from matplotlib.typing import LineStyleType

from hbnlib.plots.figures import GraphFigure, create_graph_axes
from hbnlib.plots.layout import POINTS_PER_INCH, Edge, Layout
from hbnlib.plots.style import TEXT_COLOR, get_font_families, get_literal_text_options

FONT_SIZE = 10.0
SMALL_FONT_SIZE = 8.0
_LEGEND_FONT_SIZE = 9.0

# Lengths in points.
_MARGIN = 6.0
_CIRCLE_RADIUS = 2.6
_GRID_CELL_SIZE = 4.0  # the edges that a label would occlude are counted on a grid of this resolution
_LEGEND_HANDLE_WIDTH = 42
_MIN_LEGEND_WIDTH = 300.0  # below a narrow graph, the legend may be this wide before it wraps

_LABEL_FRACTIONS = np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1])  # of an edge's length, in order of preference
_MAX_ZOOM = 1.15  # keeps the font size normal for a small graph in large Axes

_INVALID_IN_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class EdgeStyle:
    """The line properties of an edge."""

    color: str = "#404040"
    width: float = 1.0
    linestyle: LineStyleType = "solid"
    has_arrowhead: bool = True
    source_mark: str = "tail"  # or, in a partial ancestral graph, "arrow" or "circle"

    @property
    def target_mark(self) -> str:
        """A line without an arrowhead is symmetric."""
        return "arrow" if self.has_arrowhead else self.source_mark


def truncate_label(name: Hashable, max_length: int = 40) -> str:
    """Format `name` as one line of valid XML text. Beyond `max_length` characters, an ellipsis replaces its middle."""
    text = _INVALID_IN_XML.sub("\ufffd", " ".join(str(name).split()))
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    return f"{text[:half_length]}…{text[-(half_length - 1) :]}"


def measure_text_width(text: str, size: float = FONT_SIZE, weight: str = "normal") -> float:
    """Return the width of `text` in points, independently of the installed fonts.

    A character that is missing from matplotlib's bundled font counts as one em, the width of a CJK character.
    """
    properties = FontProperties(family=[get_font_families()[0]], size=size, weight=weight)
    font = get_font(findfont(properties))
    supported = "".join(character for character in text if font.get_char_index(ord(character)))
    width = text_to_path.get_text_width_height_descent(supported, properties, ismath=False)[0] if supported else 0.0
    return width + size * (len(text) - len(supported))


class Canvas(Artist):
    """Draws on Axes whose data unit is one point of `layout`.

    It is an invisible artist with the lowest zorder, so its `draw` can rescale the other artists before they render.
    The Axes are at least as wide as the widest of `labels`.
    """

    zorder = -1

    def __init__(self, layout: Layout, ax: Axes | None, title: str | None, labels: Iterable[str] = ()) -> None:
        super().__init__()
        self.layout = layout
        self._scaled_sizes: list[tuple[Callable[[float], object], float]] = []  # (setter, size at zoom 1)
        low, high = layout.compute_bounds()
        max_label_width = max((measure_text_width(label, SMALL_FONT_SIZE) for label in labels), default=0)
        size = np.maximum(high - low, (max_label_width, 0)) + 2 * _MARGIN
        self._has_own_figure = ax is None
        if ax is None:
            ax = create_graph_axes(size / POINTS_PER_INCH)
        else:
            # Keeping the aspect ratio of the Axes aligns the titles of adjacent subplots.
            axes_size = _measure_axes_size(ax)
            size = axes_size / min(_MAX_ZOOM, *(axes_size / size))
        self.ax = ax
        left, bottom = (low + high - size) / 2
        right, top = (low + high + size) / 2
        ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        ax.set_axis_off()
        if title is not None:
            ax.set_title(title, **get_literal_text_options())
        self.set_in_layout(False)
        ax.add_artist(self)
        self._resize_figure()

    def draw(self, renderer: RendererBase) -> None:
        """Scale the registered font sizes and line widths to the current size of the Axes."""
        zoom = self.ax.bbox.width / abs(self.ax.viewLim.width) / cast(float, renderer.points_to_pixels(1))
        for set_size, size in self._scaled_sizes:
            set_size(size * zoom)

    def _register_size(self, set_size: Callable[[float], object], size: float) -> None:
        set_size(size)
        self._scaled_sizes.append((set_size, size))

    def draw_text(self, x: float, y: float, text: str, size: float = FONT_SIZE, **style: Any) -> None:
        """Draw literal text, centered by default. `style` holds matplotlib text properties."""
        style = {"ha": "center", "va": "center_baseline", "color": TEXT_COLOR} | get_literal_text_options() | style
        label = self.ax.text(x, y, text, in_layout=False, clip_on=True, **style)
        self._register_size(label.set_fontsize, size)

    def draw_box(self, node: Hashable, rounding: float, border_width: float = 0.9, **style: Any) -> None:
        """Draw the box of `node` with corner radius `rounding`. `style` holds matplotlib patch properties."""
        size = self.layout.sizes[node]
        corner = self.layout.centers[node] - np.divide(size, 2)
        box = FancyBboxPatch(tuple(corner), *size, f"round,pad=0,rounding_size={rounding}", zorder=2, **style)
        box.set_in_layout(False)
        self.ax.add_artist(box)
        self._register_size(box.set_linewidth, border_width)

    def draw_edges(self, styles: dict[Edge, EdgeStyle]) -> None:
        """Draw each edge along its route, with one line collection per style."""
        lines_by_style = defaultdict(list)
        arrowheads = []
        arrowhead_colors = []
        for edge, style in styles.items():
            line = self.layout.get_route(*edge)
            for mark in style.target_mark, style.source_mark:
                if mark == "arrow":
                    line, arrowhead = _build_arrow(line, head_length=5.5 + 1.4 * style.width)
                    arrowheads.append(arrowhead)
                    arrowhead_colors.append(style.color)
                elif mark == "circle":
                    center = _interpolate_line(line, 1 - _CIRCLE_RADIUS / _compute_arc_lengths(line)[-1])
                    circle = Circle(
                        tuple(center), _CIRCLE_RADIUS, fc="white", ec=style.color, zorder=2.5, in_layout=False
                    )
                    self.ax.add_artist(circle)
                    self._register_size(circle.set_linewidth, style.width)
                line = line[::-1]
            lines_by_style[style].append(line)
        for style, lines in lines_by_style.items():
            collection = LineCollection(lines, colors=style.color, linestyles=style.linestyle, zorder=1)
            self.ax.add_collection(collection, autolim=False)
            self._register_size(collection.set_linewidth, style.width)
        polygons = PolyCollection(arrowheads, facecolors=arrowhead_colors, linewidths=0, zorder=1.5)
        self.ax.add_collection(polygons, autolim=False)

    def draw_edge_labels(self, labels: Mapping[Edge, str], styles: Mapping[Edge, EdgeStyle]) -> None:
        """Position each label greedily on its edge, minimizing its overlap with nodes, other labels and other edges."""
        if not labels:
            return
        obstacle_centers = [self.layout.centers[node] for node in self.layout.sizes]
        obstacle_sizes = list(self.layout.sizes.values())
        left, right = self.ax.get_xlim()
        routes = {edge: self.layout.get_route(*edge) for edge in styles}
        route_cells = {edge: self._find_grid_cells(_resample_line(route)) for edge, route in routes.items()}
        grid_shape = np.add(self._find_grid_cells(np.array(self.ax.viewLim.max)), 1)
        edge_counts = np.zeros(grid_shape, np.int16)
        for cells in route_cells.values():
            edge_counts[cells] += 1
        for edge, label in labels.items():
            size = (measure_text_width(label, SMALL_FONT_SIZE) + 3, SMALL_FONT_SIZE + 3)
            candidates = _interpolate_line(routes[edge], _LABEL_FRACTIONS)
            # The label of an outer edge must not extend beyond the Axes.
            candidates[:, 0] = candidates[:, 0].clip(left + size[0] / 2, right - size[0] / 2)
            distances = abs(candidates[:, None] - np.array(obstacle_centers))
            overlaps = np.maximum(np.add(obstacle_sizes, size) / 2 - distances, 0)
            overlap_areas = overlaps.prod(axis=2).sum(axis=1)

            edge_counts[route_cells[edge]] -= 1  # a label may occlude its own edge
            cell_ranges = (self._find_grid_cells(center + np.outer((-0.5, 0.5), size)) for center in candidates)
            occlusion_counts = [edge_counts[x0 : x1 + 1, y0 : y1 + 1].sum() for (x0, x1), (y0, y1) in cell_ranges]
            edge_counts[route_cells[edge]] += 1

            costs = overlap_areas + _GRID_CELL_SIZE * np.array(occlusion_counts)
            position = candidates[costs.argmin()]
            obstacle_centers.append(position)
            obstacle_sizes.append(size)
            background = {"facecolor": "white", "edgecolor": "none", "boxstyle": "round,pad=0.15"}
            self.draw_text(position[0], position[1], label, SMALL_FONT_SIZE, color=styles[edge].color, bbox=background)

    def draw_legend(self, handles: Sequence[Artist], title: str | None = None) -> None:
        """Draw a legend below the graph, in the smallest number of rows that fits."""
        label_widths = (measure_text_width(str(handle.get_label()), _LEGEND_FONT_SIZE) for handle in handles)
        required_width = sum(width + _LEGEND_HANDLE_WIDTH for width in label_widths)
        available_width = _measure_axes_size(self.ax)[0]
        if self._has_own_figure:
            available_width = max(available_width, _MIN_LEGEND_WIDTH)
        row_count = ceil(required_width / available_width)
        legend = self.ax.legend(
            handles=handles,
            title=title,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            frameon=False,
            fontsize=_LEGEND_FONT_SIZE,
            title_fontsize=_LEGEND_FONT_SIZE,
            ncols=max(2, ceil(len(handles) / row_count)),
        )
        legend.get_title().set(**get_literal_text_options())
        self._resize_figure()

    def _find_grid_cells(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the x and y indices of the grid cells that contain `points`."""
        view = self.ax.viewLim
        return tuple(((points.clip(view.min, view.max) - view.min) // _GRID_CELL_SIZE).astype(int).T)

    def _resize_figure(self) -> None:
        if self._has_own_figure:
            cast(GraphFigure, self.ax.figure).resize_to_contents(self.ax)


def _measure_axes_size(ax: Axes) -> np.ndarray:
    """Return the width and height of `ax` in points."""
    return np.multiply(ax.get_position(original=True).size, ax.figure.bbox.size) / ax.figure.dpi * POINTS_PER_INCH


def _compute_arc_lengths(line: np.ndarray) -> np.ndarray:
    """Return the cumulative length of a polyline at each vertex."""
    return np.append(0, np.hypot(*np.diff(line, axis=0).T).cumsum())


def _interpolate_line(line: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
    """Return the points at `fractions` of the length of a polyline."""
    lengths = _compute_arc_lengths(line)
    return np.array([np.interp(fractions * lengths[-1], lengths, coordinate) for coordinate in line.T]).T


def _resample_line(line: np.ndarray) -> np.ndarray:
    """Return equally spaced points on a polyline, at most one grid cell apart."""
    point_count = 2 + int(_compute_arc_lengths(line)[-1] / _GRID_CELL_SIZE)
    return _interpolate_line(line, np.linspace(0, 1, point_count))


def _build_arrow(line: np.ndarray, head_length: float) -> tuple[np.ndarray, np.ndarray]:
    """Split a polyline into a shaft and a triangular arrowhead."""
    lengths = _compute_arc_lengths(line)
    shaft_length = max(lengths[-1] - head_length, lengths[-1] / 3)
    tip = line[-1]
    base = _interpolate_line(line, shaft_length / lengths[-1])
    normal = 0.38 * (tip - base)[::-1] * (1, -1)
    shaft = np.vstack([line[lengths < shaft_length], base, 0.8 * base + 0.2 * tip])
    return shaft, np.array([tip, base + normal, base - normal])
