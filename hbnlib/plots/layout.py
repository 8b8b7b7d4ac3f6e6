"""Layered graph layout: node positions and edge routes, in points.

Graphviz's dot computes the layout from numbered boxes, so it never parses a node's name. The layers are assigned here
instead of by dot when they must follow tiers or fit a maximum width.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from math import ceil

import networkx as nx
import numpy as np
import pygraphviz
from matplotlib.bezier import BezierSegment
from numpy.typing import ArrayLike

Edge = tuple[Hashable, Hashable]
type _Routes = dict[tuple[int, int], np.ndarray]

POINTS_PER_INCH = 72

# Lengths in points.
_NODE_GAP = 14.0
_LAYER_GAP = 28.0
_LABEL_WIDTH = 66.0  # reserved for an edge label
_LABEL_HEIGHT = 30.0
_SCREEN_WIDTH = 900.0  # 1,200 pixels; a wider layout is recomputed with narrower layers
_MIN_LAYER_WIDTH_LIMIT = 620.0  # with the edges that pass between the nodes, about the width of a screen

# dot cannot be interrupted, and its run time grows much faster than the number of layers that the edges span.
_MAX_COST_FOR_FULL_EFFORT = 1500  # above this `_estimate_dot_cost`, dot gets fewer iterations
_MAX_COST_FOR_DOT = 6000  # above this, `_position_by_barycenter` replaces dot

_CURVE_OFFSETS = (0.0, 0.075, -0.075, 0.15, -0.15, 0.25, -0.25)  # of an unrouted edge's midpoint, per unit length
_MAX_NODES_FOR_CURVES = 60  # with more nodes, an unrouted edge is straight


@dataclass(frozen=True)
class Layout:
    """The center and size of each node, and the polylines of the routed edges, from border to border."""

    centers: dict[Hashable, np.ndarray]
    sizes: Mapping[Hashable, tuple[float, float]]
    routes: dict[Edge, np.ndarray]

    def get_route(self, source: Hashable, target: Hashable) -> np.ndarray:
        """Return the polyline of an edge. An unrouted edge gets the curve that overlaps the nodes least."""
        if (source, target) in self.routes:
            return self.routes[source, target]
        if (target, source) in self.routes:
            return self.routes[target, source][::-1]
        offsets = _CURVE_OFFSETS if len(self.centers) <= _MAX_NODES_FOR_CURVES else _CURVE_OFFSETS[:1]
        normal = (self.centers[target] - self.centers[source])[::-1] * (1, -1)
        lines = [self.compute_curve(source, target, offset * normal) for offset in offsets]
        return min(lines, key=self._count_covered_points) if len(lines) > 1 else lines[0]

    def separate_opposite_arcs(self, arcs: Collection[Edge]) -> Layout:
        """Return a layout in which each pair of opposite `arcs` is offset to opposite sides of their common route."""
        routes = dict(self.routes)
        for source, target in arcs:
            if (target, source) in arcs:
                line = self.get_route(source, target)
                unit_normal = (line[-1] - line[0])[::-1] * (1, -1) / np.hypot(*(line[-1] - line[0]))
                offsets = 3 + 5 * np.sin(np.linspace(0, np.pi, len(line)))
                routes[source, target] = line + np.outer(offsets, unit_normal)
        return Layout(self.centers, self.sizes, routes)

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower left and upper right corners of the bounding box."""
        corners = [self.centers[node] + np.outer((-0.5, 0.5), self.sizes[node]) for node in self.centers]
        points = np.concatenate([*corners, *self.routes.values()]) if corners else np.zeros((1, 2))
        return points.min(axis=0), points.max(axis=0)

    @property
    def width(self) -> float:
        low, high = self.compute_bounds()
        return high[0] - low[0]

    def compute_curve(self, source: Hashable, target: Hashable, offset: ArrayLike) -> np.ndarray:
        """A parabola between the borders of two nodes, whose midpoint is `offset` away from the straight line."""
        start = self.centers[source]
        end = self.centers[target]
        control_point = (start + end) / 2 + 2 * np.asarray(offset)
        line = BezierSegment([start, control_point, end])(np.linspace(0, 1, 200))
        is_outside = ~self._contains_points(source, line) & ~self._contains_points(target, line)
        return line[is_outside] if is_outside.sum() > 1 else line

    def _contains_points(self, node: Hashable, line: np.ndarray) -> np.ndarray:
        return (abs(line - self.centers[node]) <= np.divide(self.sizes[node], 2)).all(axis=1)

    def _count_covered_points(self, line: np.ndarray) -> int:
        return sum(int(self._contains_points(node, line).sum()) for node in self.centers)


def sort_nodes(nodes: Iterable[Hashable]) -> list[Hashable]:
    """Sort nodes of any types by name, independently of their input order."""
    return sorted(nodes, key=lambda node: (str(node), repr(node)))


def compute_layout(
    sizes: Mapping[Hashable, tuple[float, float]],
    edges: Iterable[Edge],
    tiers: Sequence[Iterable[Hashable]] = (),
    has_edge_labels: bool = False,
) -> Layout:
    """Compute a layered layout with parents above children and `tiers` in order, independently of the input order.

    With `has_edge_labels`, the gaps between nodes are larger.
    """
    names = sort_nodes(sizes)
    index = {name: i for i, name in enumerate(names)}
    tier_members = (sorted(index[name] for name in tier if name in index) for tier in tiers)
    indexed_tiers = [members for members in tier_members if members]
    tier_indices = {node: i for i, tier in enumerate(indexed_tiers) for node in tier}
    dag = _orient_acyclically(len(names), {(index[a], index[b]) for a, b in edges}, tier_indices)
    box_sizes = np.array([sizes[name] for name in names]).reshape(-1, 2)

    def build_layout(centers: np.ndarray, routes: _Routes) -> Layout:
        named_routes = {(names[a], names[b]): line for (a, b), line in routes.items()}
        return Layout(dict(zip(names, centers, strict=True)), sizes, named_routes)

    layer_gap = _LAYER_GAP + _LABEL_HEIGHT if has_edge_labels else _LAYER_GAP
    padded_sizes = box_sizes + np.array([_NODE_GAP, layer_gap])
    # The limit grows with the square root of the area, so that a large graph grows in both dimensions.
    max_width = max(_MIN_LAYER_WIDTH_LIMIT, 1.3 * np.sqrt(padded_sizes.prod(axis=1).sum()))
    layers = _assign_layers(dag, padded_sizes[:, 0], max_width, indexed_tiers)
    # The second attempt has a narrow gap, because each edge that passes through a layer adds a gap too.
    wide_gap, narrow_gap = _NODE_GAP * np.array((3, 0.75) if has_edge_labels else (1, 0.5))
    attempts = [(layers if indexed_tiers else [], wide_gap), (layers, narrow_gap)]
    candidates = []
    for fixed_layers, node_gap in attempts:
        cost = _estimate_dot_cost(dag, fixed_layers or list(nx.topological_generations(dag)))
        if names and cost <= _MAX_COST_FOR_DOT:
            candidates.append(build_layout(*_run_dot(dag, box_sizes, has_edge_labels, cost, fixed_layers, node_gap)))
        elif node_gap == narrow_gap:
            candidates.append(build_layout(_position_by_barycenter(dag, layers, padded_sizes), {}))
        if candidates and candidates[-1].width <= _SCREEN_WIDTH:
            break
    return min(candidates, key=lambda layout: layout.width)


def _orient_acyclically(node_count: int, edges: set[tuple[int, int]], tier_indices: dict[int, int]) -> nx.DiGraph:
    """Return a DAG with one arc per adjacent pair. Undirected edges and cycles follow a topological order."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(node_count))
    graph.add_edges_from(sorted((a, b) for a, b in edges if (b, a) not in edges))
    components = nx.condensation(graph)  # single nodes, unless the user's graph has a cycle
    members = {component: sorted(components.nodes[component]["members"]) for component in components}
    component_order = nx.lexicographical_topological_sort(
        components, key=lambda component: min((tier_indices.get(v, 0), v) for v in members[component])
    )
    node_order = (node for component in component_order for node in members[component])
    rank = {node: i for i, node in enumerate(node_order)}
    graph.clear_edges()
    graph.add_edges_from(sorted({(a, b) if rank[a] < rank[b] else (b, a) for a, b in edges if a != b}))
    return graph


def _assign_layers(
    dag: nx.DiGraph, widths: np.ndarray, max_width: float, tiers: Sequence[Sequence[int]]
) -> list[list[int]]:
    """Return the layers from the top, with parents above their children and each tier above the next.

    A tier that fits in `max_width` is one layer, regardless of the arcs within it. A node that does not fit in a layer
    moves to a lower one. An arc back to an earlier tier, which can occur through a node without a tier, points upward.
    """
    groups = nx.condensation(_add_tier_constraints(dag, widths, max_width, tiers))  # a cycle's nodes get one layer
    members = {group: sorted(v for v in groups.nodes[group]["members"] if v in dag) for group in groups}
    layer_widths: defaultdict[int, float] = defaultdict(float)
    layer_indices: dict[int, int] = {}

    def assign_first_fit(group: int, candidates: Iterable[int]) -> None:
        width = widths[members[group]].sum()
        layer_indices[group] = next(
            layer
            for layer in candidates
            if not layer_widths[layer] or layer_widths[layer] + width <= max(max_width, width)
        )
        layer_widths[layer_indices[group]] += width

    # Depth-first order assigns a family before unrelated nodes fill its layers.
    for group in _sort_depth_first(groups, members):
        parent_layer = max((layer_indices[parent] for parent in groups.pred[group]), default=-1)
        if members[group]:
            assign_first_fit(group, count(parent_layer + 1))
        else:
            layer_indices[group] = parent_layer  # a separator between tiers occupies no layer
    # Moving a node with more children than parents down toward its children reduces the total edge length.
    for group in sorted(groups, key=lambda group: -layer_indices[group]):
        is_movable = all(members[other] for other in (group, *nx.all_neighbors(groups, group)))
        if is_movable and groups.out_degree(group) > groups.in_degree(group):
            layer_widths[layer_indices[group]] -= widths[members[group]].sum()
            child_layer = min(layer_indices[child] for child in groups.succ[group])
            assign_first_fit(group, range(child_layer - 1, -1, -1))
    layers: defaultdict[int, list[int]] = defaultdict(list)
    for group, layer in layer_indices.items():
        layers[layer] += members[group]
    return [sorted(layers[layer]) for layer in sorted(layers) if layers[layer]]


def _add_tier_constraints(
    dag: nx.DiGraph, widths: np.ndarray, max_width: float, tiers: Sequence[Sequence[int]]
) -> nx.DiGraph:
    """Return `dag` with a separator node between consecutive tiers, and a cycle through each tier that fits one layer.

    An arc of `dag` that would close any other cycle is omitted.
    """
    tier_graph = nx.DiGraph()
    for separator, (upper, lower) in enumerate(pairwise(tiers), start=len(dag)):
        tier_graph.add_edges_from([*((v, separator) for v in upper), *((separator, v) for v in lower)])
    for tier in tiers:
        if len(tier) > 1 and widths[list(tier)].sum() <= max_width:
            nx.add_cycle(tier_graph, tier)
    component = nx.condensation(nx.compose(dag, tier_graph)).graph["mapping"]
    cyclic_arcs = [(a, b) for a in nx.topological_sort(dag) for b in dag.succ[a] if component[a] == component[b]]
    constrained = nx.compose(nx.restricted_view(dag, [], cyclic_arcs), tier_graph)
    for a, b in cyclic_arcs:
        if not nx.has_path(constrained, b, a):
            constrained.add_edge(a, b)
    return constrained


def _sort_depth_first(groups: nx.DiGraph, members: dict[int, list[int]]) -> list[int]:
    """Return a topological order with ties broken by depth-first preorder. Isolated nodes come last."""
    skeleton = nx.Graph()
    skeleton.add_nodes_from(sorted(groups, key=lambda group: (-groups.degree(group), members[group])))
    skeleton.add_edges_from(groups.edges)
    rank = {group: i for i, group in enumerate(nx.dfs_preorder_nodes(skeleton))}
    return list(nx.lexicographical_topological_sort(groups, key=rank.get))


def _estimate_dot_cost(graph: nx.DiGraph, layers: list[list[int]]) -> int:
    """Return the total number of layers that the edges span, plus a quarter of the node count."""
    depth = {node: i for i, layer in enumerate(layers) for node in layer}
    return len(graph) // 4 + sum(abs(depth[b] - depth[a]) for a, b in graph.edges)


def _run_dot(
    graph: nx.DiGraph,
    box_sizes: np.ndarray,
    has_edge_labels: bool,
    cost: int,
    layers: Sequence[list[int]],
    node_gap: float,
) -> tuple[np.ndarray, _Routes]:
    """Return the node centers and edge routes from Graphviz's dot. If `layers` is empty, dot assigns the layers."""
    iteration_limits = (
        {"mclimit": 4} if cost <= _MAX_COST_FOR_FULL_EFFORT else {"mclimit": 0.2, "nslimit": 2, "nslimit1": 2}
    )
    layer_gap = _LAYER_GAP
    if layers:
        layer_gap += _NODE_GAP  # edges need space to bend between fixed layers
    if has_edge_labels:
        layer_gap += _LABEL_HEIGHT
    dot_graph = pygraphviz.AGraph(
        directed=True, nodesep=node_gap / POINTS_PER_INCH, ranksep=layer_gap / POINTS_PER_INCH, **iteration_limits
    )
    if layers:
        dot_graph.graph_attr.update(ratio="compress", size=f"{_SCREEN_WIDTH / POINTS_PER_INCH},1000")
    elif max(map(len, nx.weakly_connected_components(graph))) + 12 < len(graph):
        # Without packing, dot puts all connected components in one very wide row.
        dot_graph.graph_attr.update(pack=int(_NODE_GAP), packmode="graph")
    for node, (width, height) in enumerate(box_sizes / POINTS_PER_INCH):
        dot_graph.add_node(node, label="", shape="box", fixedsize=True, width=f"{width:.3f}", height=f"{height:.3f}")

    depth = {node: i for i, layer in enumerate(layers) for node in layer}
    edges = [(b, a) if layers and depth[a] > depth[b] else (a, b) for a, b in graph.edges]
    horizontal_length = _LAYER_GAP + _LABEL_WIDTH if has_edge_labels else _LAYER_GAP
    for a, b in edges:
        is_horizontal = bool(layers) and depth[a] == depth[b]  # dot measures such an edge in units of `node_gap`
        dot_graph.add_edge(a, b, dir="none", minlen=ceil(horizontal_length / node_gap) if is_horizontal else 1)
    for i, layer in enumerate(layers):  # a path of invisible nodes keeps the layers in order
        dot_graph.add_node(f"row{i}", label="", shape="point", width=0, style="invis")
        dot_graph.add_subgraph([*layer, f"row{i}"], name=f"same{i}", rank="same")
    dot_graph.add_edges_from(pairwise(f"row{i}" for i in range(len(layers))), style="invis")

    dot_graph.layout("dot")
    centers = np.array([_parse_points(dot_graph.get_node(node).attr["pos"])[0] for node in graph])
    splines = {(a, b): dot_graph.get_edge(a, b).attr["pos"] for a, b in edges}
    return centers, {edge: _sample_spline(_parse_points(spline)) for edge, spline in splines.items() if spline}


def _position_by_barycenter(graph: nx.DiGraph, layers: list[list[int]], sizes: np.ndarray) -> np.ndarray:
    """Return the node centers after one pass that sorts each layer by the mean x coordinate of the parents."""
    centers = np.zeros((len(sizes), 2))
    top = 0.0
    for layer in layers:
        nodes = sorted(layer, key=lambda node: centers[list(graph.pred[node]) or [node], 0].mean())
        widths = sizes[nodes, 0]
        height = sizes[nodes, 1].max()
        centers[nodes, 0] = widths.cumsum() - (widths + widths.sum()) / 2
        centers[nodes, 1] = top - height / 2
        top -= height
    return centers


def _parse_points(text: str) -> np.ndarray:
    return np.array([pair.split(",") for pair in text.split()], float)


def _sample_spline(control_points: np.ndarray) -> np.ndarray:
    """Points on a Graphviz spline: cubic Bézier segments that share their end points."""
    segments = (BezierSegment(control_points[start : start + 4]) for start in range(0, len(control_points) - 1, 3))
    return np.concatenate([segment(np.linspace(0, 1, 16)) for segment in segments])
