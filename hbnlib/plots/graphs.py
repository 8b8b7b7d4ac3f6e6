"""Plots of a graph, alone or compared with the true graph."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import networkx as nx
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from hbnlib.graphs.distance import compare
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.graphs.matrices import as_graph
from hbnlib.plots.canvas import Canvas, EdgeStyle, measure_text_width, truncate_label
from hbnlib.plots.layout import Edge, compute_layout, sort_nodes
from hbnlib.plots.style import COLOURS, TEXT_COLOR
from hbnlib.utils.validation import check_choice, create_unknown_name_error

_NODE_HEIGHT = 22.0

# Node kinds differ in shape and edge errors in line style, so color is a redundant encoding.
_NODE_STYLES: dict[str, dict[str, Any]] = {
    "discrete": {"rounding": 1.5, "facecolor": "white", "edgecolor": TEXT_COLOR},
    "continuous": {"rounding": _NODE_HEIGHT / 2, "facecolor": "#D6EAF8", "edgecolor": COLOURS["blue"]},
    "hidden": {"rounding": _NODE_HEIGHT / 2, "facecolor": "white", "edgecolor": TEXT_COLOR, "linestyle": "--"},
    "ignored": {"rounding": 1.5, "facecolor": "#F2F2F2", "edgecolor": COLOURS["grey"], "linestyle": ":"},
}
_RELIABLE_COLOR = COLOURS["blue"]
_ORIENTATION_LINESTYLES: dict[str, LineStyleType] = {
    "independence": "solid",
    "intervention": (0, (6, 1.2, 1, 1.2)),
    "shape": (0, (4, 2)),
    "knowledge": (0, (1, 1.4)),
}
_COMPARISON_STYLES = {
    "right": EdgeStyle("#8C8C8C"),
    "missing": EdgeStyle(COLOURS["blue"], 1.7, (0, (1, 1.4))),
    "extra": EdgeStyle(COLOURS["red"], 2.6),
    "reversed": EdgeStyle(TEXT_COLOR, 1.7, (0, (4, 1.6))),
}
_TENTATIVE_LINESTYLE = (0, (3, 2))
_MARKED_EDGES = {
    ("tail", "arrow"): (EdgeStyle(COLOURS["blue"], 1.4), "→ cause"),
    ("circle", "arrow"): (EdgeStyle(source_mark="circle"), "o→ cause or confounded"),
    ("arrow", "arrow"): (EdgeStyle(COLOURS["red"], 1.4, source_mark="arrow"), "↔ confounded"),
    ("circle", "circle"): (EdgeStyle("#8C8C8C", has_arrowhead=False, source_mark="circle"), "o-o undetermined"),
}


def graph(
    graph: nx.Graph | Iterable[Edge],
    *,
    kinds: Mapping[Any, str] | None = None,
    widths: Mapping[Any, float] | None = None,
    widths_mean: str | None = None,
    reliable: Collection[Edge] = (),
    directed_by: Mapping[Any, str] | None = None,
    labels: Mapping[Any, str] | None = None,
    two_way: Collection[Edge] = (),
    tiers: Sequence[Iterable[Hashable]] = (),
    around: Hashable | None = None,
    layout: nx.Graph | Sequence[nx.Graph] | None = None,
    legend: bool = True,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a graph in layers, parents above children. A pair of opposite arcs is drawn as an undirected edge.

    Parameters
    ----------
    graph
        A networkx graph, or a list of arcs.
    kinds
        Each node's kind: "discrete" (a box), "continuous" (rounded and shaded), "hidden" (latent) or "ignored".
    widths
        A number from 0 to 1 for each edge `(a, b)`, such as the confidence in it.
    widths_mean
        What the widths measure, for the legend.
    reliable
        Edges to draw in blue, labeled "reliable" in the legend.
    directed_by
        For some arcs `(a, b)`, the source of the orientation: "independence" (solid), "intervention" (dash-dotted),
        "shape" (the additive noise
        model; dashed) or "knowledge" (dotted). An undirected edge is drawn in this direction.
    labels
        Text to write on some edges `(a, b)`.
    two_way
        Edges to draw as two opposite arcs, as in feedback over time.
    tiers
        Groups of nodes, from the top. Each is one row, or several consecutive rows if it is too wide.
    around
        Draw only this node and its Markov blanket: its neighbors, and the other parents of its children.
    layout
        The graph or graphs that determine the node positions. Pass the same value to align a series of plots.
    legend
        Whether to draw a legend of the edge styles and, if there are several, the node kinds.
    title
        The title of the plot.
    ax
        The axes to draw on. By default, a new figure sized to the graph.

    Returns
    -------
    Axes
        The axes that contain the plot. A notebook displays a new figure as SVG, which scrolls if it is large.

    Examples
    --------
    >>> ax = graph([("rain", "wet")], kinds={"rain": "continuous"})
    >>> [label.get_text() for label in ax.texts]
    ['rain', 'wet']
    """
    digraph = as_digraph(graph)
    if around is not None:
        digraph = _extract_markov_blanket(digraph, around)
    feedback_arcs = [arc for a, b in two_way for arc in ((a, b), (b, a)) if arc in digraph.edges]
    reasons = {
        arc: reason for arc, reason in (directed_by or {}).items() if arc in digraph.edges and arc not in feedback_arcs
    }
    for reason in reasons.values():
        check_choice("directed_by", reason, _ORIENTATION_LINESTYLES)
    digraph = nx.DiGraph(nx.restricted_view(digraph, [], [(b, a) for a, b in reasons]))

    styles = build_edge_styles(digraph) | {arc: EdgeStyle() for arc in feedback_arcs}
    for arc in styles.keys() & reasons.keys():
        styles[arc] = replace(styles[arc], linestyle=_ORIENTATION_LINESTYLES[reasons[arc]])
    handles: list[Artist] = []
    if widths is not None:
        for edge, weight in widths.items():
            if not 0 <= weight <= 1:
                raise ValueError(f"The width of {edge!r} must be from 0 to 1, not {weight!r}.")
        for (a, b), style in styles.items():
            weight = widths.get((a, b), widths.get((b, a), -1))
            if weight >= 0:
                styles[a, b] = replace(style, width=_compute_line_width(weight))
        for weight in (0.25, 0.5, 1):
            handles.append(_create_edge_handle(EdgeStyle(width=_compute_line_width(weight)), f"{weight:.0%}"))
    if reliable_pairs := {frozenset(edge) for edge in reliable}:
        for edge, style in styles.items():
            if frozenset(edge) in reliable_pairs:
                styles[edge] = replace(style, color=_RELIABLE_COLOR)
        handles.append(_create_edge_handle(EdgeStyle(_RELIABLE_COLOR, _compute_line_width(1)), "reliable"))
    used_reasons = set(reasons.values())
    if used_reasons != {"independence"}:
        for reason, linestyle in _ORIENTATION_LINESTYLES.items():
            if reason in used_reasons:
                handles.append(_create_edge_handle(EdgeStyle(linestyle=linestyle), f"directed by {reason}"))

    labels = labels or {}
    texts = {(a, b): labels.get((a, b), labels.get((b, a))) for a, b in styles}
    edge_labels = {edge: truncate_label(text) for edge, text in texts.items() if text}
    canvas, node_handles = _draw_graph([digraph], styles, kinds, layout, title, ax, edge_labels, tiers)
    handles += node_handles
    if legend and handles:
        canvas.draw_legend(handles, widths_mean and f"Width: {widths_mean}")
    return canvas.ax


def comparison(
    learned: nx.Graph | Iterable[Edge],
    truth: nx.Graph | Iterable[Edge],
    *,
    by: Literal["class", "arcs", "skeleton"] = "class",
    knowledge: Knowledge | None = None,
    kinds: Mapping[Any, str] | None = None,
    layout: nx.Graph | Sequence[nx.Graph] | None = None,
    legend: bool = True,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a learned graph with the errors that `hb.compare` finds in it.

    Missing edges are dotted, extra ones thick, and those whose direction differs dashed, as they were learned.

    Parameters
    ----------
    learned, truth, by, knowledge
        As in `hb.compare`. Each tier of the knowledge is drawn as a row.
    kinds, layout, legend, title, ax
        As in `graph`.

    Returns
    -------
    Axes
        The axes that contain the plot.

    Examples
    --------
    >>> ax = comparison([("a", "b"), ("a", "c")], [("a", "b"), ("b", "c")])
    >>> [entry.get_text() for entry in ax.get_legend().get_texts()]
    ['right (1)', 'missing (1)', 'extra (1)', 'reversed (0)']
    """
    errors = compare(learned, truth, by=by, knowledge=knowledge)
    learned = as_digraph(errors.learned)
    truth = as_digraph(errors.truth)
    incorrect_edges = {"missing": errors.missing_edges, "extra": errors.extra_edges, "reversed": errors.reversed_edges}
    categories = {frozenset(edge): category for category, edges in incorrect_edges.items() for edge in edges}
    missing_styles = build_edge_styles(nx.difference(truth, learned.to_undirected().to_directed()))
    styles = {}
    counts: Counter[str] = Counter()
    for edge, style in (build_edge_styles(learned) | missing_styles).items():
        category = categories.get(frozenset(edge), "right")
        styles[edge] = replace(_COMPARISON_STYLES[category], has_arrowhead=style.has_arrowhead)
        counts[category] += 1
    handles = [
        _create_edge_handle(style, f"{category} ({counts[category]})") for category, style in _COMPARISON_STYLES.items()
    ]
    tiers = () if knowledge is None else knowledge.tiers
    canvas, node_handles = _draw_graph([truth, learned], styles, kinds, layout, title, ax, {}, tiers)
    if legend:
        canvas.draw_legend(handles + node_handles)
    return canvas.ax


def plot_marked_graph(
    edges: Sequence[tuple[Hashable, Hashable, str, str, bool]],
    kinds: Mapping[Hashable, str],
    *,
    tiers: Sequence[Iterable[Hashable]] = (),
    layout: nx.Graph | Sequence[nx.Graph] | None = None,
    legend: bool = True,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a PAG of the nodes in `kinds`. Each of `edges` is a row of `PAG.edges`."""
    digraph = nx.empty_graph(kinds, nx.DiGraph)
    styles = {}
    for source, target, source_mark, target_mark, is_tentative in edges:
        style, _ = _MARKED_EDGES[source_mark, target_mark]
        styles[source, target] = replace(style, linestyle=_TENTATIVE_LINESTYLE) if is_tentative else style
        digraph.add_edge(source, target)
        if source_mark == target_mark:  # the edge does not determine which node is above the other
            digraph.add_edge(target, source)
    canvas, node_handles = _draw_graph([digraph], styles, kinds, layout, title, ax, {}, tiers)
    used_marks = {edge[2:4] for edge in edges}
    handles = [_create_edge_handle(*entry) for marks, entry in _MARKED_EDGES.items() if marks in used_marks]
    if any(is_tentative for *_, is_tentative in edges):
        handles.append(_create_edge_handle(EdgeStyle(linestyle=_TENTATIVE_LINESTYLE), "tentative"))
    if legend and handles:
        canvas.draw_legend(handles + node_handles)
    return canvas.ax


def as_digraph(graph: nx.Graph | Iterable[Edge]) -> nx.DiGraph:
    """Return a validated copy of `graph`, with each undirected edge as two opposite arcs."""
    digraph = as_graph(graph)
    for node in nx.nodes_with_selfloops(digraph):
        raise ValueError(f"Node {node!r} has an arc to itself.")
    return digraph


def build_edge_styles(graph: nx.DiGraph) -> dict[Edge, EdgeStyle]:
    """Return the default style of each adjacent pair, in sorted order. An undirected edge has no arrowhead."""
    index = {node: i for i, node in enumerate(sort_nodes(graph))}
    edges = sorted(graph.edges, key=lambda edge: (index[edge[0]], index[edge[1]]))
    return {
        (a, b): EdgeStyle(has_arrowhead=not graph.has_edge(b, a))
        for a, b in edges
        if not graph.has_edge(b, a) or index[a] < index[b]
    }


def get_layout_graph(
    graphs: list[nx.DiGraph], layout: nx.Graph | Sequence[nx.Graph] | None
) -> tuple[set[Hashable], set[Edge]]:
    """Return the nodes and edges to lay out: those of `layout`, or of `graphs` if `layout` is None."""
    layout_graphs = graphs
    if layout is not None:
        layout_graphs = [
            as_digraph(layout_graph) for layout_graph in ([layout] if isinstance(layout, nx.Graph) else layout)
        ]
    layout_nodes = {node for layout_graph in layout_graphs for node in layout_graph}
    for node in sort_nodes({node for graph in graphs for node in graph} - layout_nodes):
        raise create_unknown_name_error("node of the layout", node, sort_nodes(layout_nodes))
    # If graphs orient an edge differently, the first graph takes precedence.
    edges: set[Edge] = set()
    for layout_graph in layout_graphs:
        edges |= {(a, b) for a, b in layout_graph.edges if (b, a) not in edges}
    return layout_nodes, edges


def _extract_markov_blanket(graph: nx.DiGraph, node: Hashable) -> nx.DiGraph:
    check_choice("node", node, sort_nodes(graph))
    children = [child for child in graph.succ[node] if not graph.has_edge(child, node)]
    blanket = {node, *nx.all_neighbors(graph, node)}.union(*(graph.pred[child] for child in children))
    return nx.DiGraph(graph.subgraph(blanket))


def _draw_graph(
    graphs: list[nx.DiGraph],
    styles: dict[Edge, EdgeStyle],
    kinds: Mapping[Hashable, str] | None,
    layout: nx.Graph | Sequence[nx.Graph] | None,
    title: str | None,
    ax: Axes | None,
    labels: Mapping[Edge, str],
    tiers: Sequence[Iterable[Hashable]],
) -> tuple[Canvas, list[Artist]]:
    """Draw the union of `graphs`. Return the canvas and, if there are several node kinds, their legend handles."""
    nodes = sort_nodes({node for graph in graphs for node in graph})
    node_kinds = {node: (kinds or {}).get(node, "discrete") for node in nodes}
    for kind in node_kinds.values():
        check_choice("kind", kind, _NODE_STYLES)
    if isinstance(tiers, str) or any(isinstance(tier, str) for tier in tiers):
        raise ValueError(f"tiers must be a list of lists of nodes, not {tiers!r}.")
    layout_nodes, edges = get_layout_graph(graphs, layout)
    sizes = {
        node: (max(28.0, 1.04 * measure_text_width(truncate_label(node)) + 16), _NODE_HEIGHT) for node in layout_nodes
    }
    # A shared `layout` must give the same positions with and without labels.
    reserve_label_space = bool(labels) and layout is None
    positions = compute_layout(sizes, edges, tiers, reserve_label_space).separate_opposite_arcs(styles)
    canvas = Canvas(positions, ax, title, labels.values() if reserve_label_space else ())
    canvas.draw_edges(styles)
    for node in nodes:
        canvas.draw_box(node, **_NODE_STYLES[node_kinds[node]])
        x, y = canvas.layout.centers[node]
        canvas.draw_text(x, y, truncate_label(node))
    canvas.draw_edge_labels(labels, styles)
    used_kinds = [kind for kind in _NODE_STYLES if kind in node_kinds.values()]
    handles = [_create_node_handle(kind) for kind in used_kinds] if len(used_kinds) > 1 else []
    return canvas, handles


def _compute_line_width(weight: float) -> float:
    return round(0.3 + 3.2 * weight**2, 2)  # squared, because the relevant differences are near 1


def _create_edge_handle(style: EdgeStyle, label: str) -> Artist:
    return Line2D([], [], color=style.color, linewidth=style.width, linestyle=style.linestyle, label=label)


def _create_node_handle(kind: str) -> Artist:
    style = _NODE_STYLES[kind]
    marker = "o" if style["rounding"] == _NODE_HEIGHT / 2 else "s"
    label = "latent" if kind == "hidden" else kind
    return Line2D([], [], ls="none", marker=marker, ms=9, mfc=style["facecolor"], mec=style["edgecolor"], label=label)
