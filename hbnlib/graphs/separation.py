"""D-separation: the conditional independencies that a DAG implies."""

from collections.abc import Hashable, Iterable

import networkx as nx

from hbnlib.graphs.knowledge import as_names
from hbnlib.graphs.matrices import as_dag
from hbnlib.utils.validation import create_unknown_name_error, format_items


def d_separated(dag: object, a: Hashable, b: Hashable, *, given: Iterable[Hashable] = ()) -> bool:
    """Whether `given` blocks every path between `a` and `b`, so that the graph implies their independence.

    Parameters
    ----------
    dag
        A networkx graph, a list of arcs, a result or a network.
    a, b
        Two of its nodes.
    given
        The conditioning set: other nodes, which are observed.

    Returns
    -------
    bool
        True if there is no active path.

    Examples
    --------
    >>> collider = [("rain", "wet"), ("sprinkler", "wet")]
    >>> d_separated(collider, "rain", "sprinkler"), d_separated(collider, "rain", "sprinkler", given=["wet"])
    (True, False)

    References
    ----------
    Pearl (1988), "Probabilistic Reasoning in Intelligent Systems", Morgan Kaufmann.
    """
    graph = as_dag(dag)
    given = as_names(given)
    for name in (a, b, *given):
        if name not in graph:
            raise create_unknown_name_error("node", name, list(graph))
    if a == b or a in given or b in given:
        raise ValueError(f"`a`, `b` and the nodes in `given` must all differ; got {format_items([a, b, *given])}.")
    return nx.is_d_separator(graph, {a}, {b}, set(given))
