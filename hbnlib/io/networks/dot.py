"""Exporting graphs in Graphviz's DOT language."""

from collections.abc import Hashable, Mapping
from typing import Any

from hbnlib.graphs.distance import list_edges
from hbnlib.graphs.matrices import as_graph

# Graphviz interprets backslashes and entities such as &lt; in a label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\r": "\\r"})


def to_dot(graph: Any, *, kinds: Mapping[Hashable, str] | None = None) -> str:
    """Return `graph` in the DOT language. An edge that is present in both directions is drawn undirected.

    Parameters
    ----------
    graph
        A graph, or a result, whose `cpdag` is used.
    kinds
        The kind of each column, by default from the result. Discrete columns are drawn as boxes.

    Returns
    -------
    str
        Text for Graphviz.

    Examples
    --------
    >>> print(to_dot([("rain", "wet")]))
    digraph {
        0 [label="rain"];
        1 [label="wet"];
        0 -> 1;
    }
    """
    kinds = kinds or getattr(graph, "kinds", {})
    graph = as_graph(getattr(graph, "cpdag", graph))
    # Nodes are identified by index, because distinct names such as 1 and "1" have equal strings.
    node_indices = {node: index for index, node in enumerate(graph)}
    lines = []
    for node in graph:
        label = str(node).translate(_ESCAPES)
        shape = ", shape=box" if kinds.get(node) == "discrete" else ""
        lines.append(f'{node_indices[node]} [label="{label}"{shape}];')
    for source, target in list_edges(graph):
        attributes = " [dir=none]" if source != target and graph.has_edge(target, source) else ""
        lines.append(f"{node_indices[source]} -> {node_indices[target]}{attributes};")
    return "\n    ".join(["digraph {", *lines]) + "\n}"
