"""`hb.learn_pag`: structure learning that allows unmeasured confounders."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbnlib.api.graph_result import GraphResult
from hbnlib.api.lagged_arcs import add_lag_column, tabulate_arcs
from hbnlib.api.learn import learn
from hbnlib.causal.ancestral_graphs import ARROW, CIRCLE, TAIL
from hbnlib.causal.pag_independence import DataTests
from hbnlib.causal.pag_search import search_pag
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.preparation import TableOrPath
from hbnlib.data.time_types import is_past
from hbnlib.graphs.knowledge import Arc, Knowledge
from hbnlib.methods.base import Found, Problem
from hbnlib.methods.duplicate_columns import constrain_duplicate_columns
from hbnlib.utils.control import Stop

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An edge is tentative if both of its variables are in at least this many triangles. A latent cause of many columns
# creates a clique, and the marks in a clique depend on which of its weakest edges the tests miss.
MIN_TENTATIVE_TRIANGLES = 3

# The name and the meaning of each kind of edge, by the marks at its source and at its target.
_EDGE_KINDS = {
    (TAIL, ARROW): ("cause", "{0} is a cause of {1}, directly or not."),
    (CIRCLE, ARROW): ("cause or confounded", "{0} is a cause of {1}, or they share an unmeasured cause, or both."),
    (ARROW, ARROW): ("confounded", "{0} and {1} share an unmeasured cause, and neither is a cause of the other."),
    (CIRCLE, CIRCLE): ("undetermined", "{0} and {1} are related: either may cause the other, or they share a cause."),
}


class PAG(GraphResult):
    """A partial ancestral graph: the causal relations that hold whether or not some common causes are unmeasured.

    Attributes
    ----------
    edges : DataFrame
        The `source`, `target`, `source_mark` and `target_mark` of each edge. A "tail" says that this column is a cause
        of the other, an "arrow" that it is not, and a "circle" that the data does not decide. `tentative` is
        True in a dense part of the graph, where the marks are often wrong. A time series also has the source's `lag`.
    kinds, notes, row_notes, data_changes
        As in `hb.Result`.
    stopped : str
        Why the search stopped, as in `result.stats.stopped`.
    """

    def __init__(
        self, table: EncodedTable, problem: Problem, found: Found, tiers: Sequence[Sequence[Hashable]]
    ) -> None:
        """Search from the DAG `found` of `problem`. `table` has all the rows, including those that a search skips."""
        if table.interventions:
            raise ValueError("A PAG needs observational rows. Omit interventions=, and the rows that it marks.")
        super().__init__(table)
        self._tiers = tiers
        is_present = ~is_past(table.names)
        arcs = found.arcs & is_present
        # A duplicate column gets no further edge, and neither does a lag from another lag.
        allowed = constrain_duplicate_columns(problem.table, problem.constraints)[0].allowed & is_present
        marks = search_pag(arcs, DataTests(problem, found), problem.constraints, allowed, problem.control)
        self.stopped = Stop.TIME_LIMIT if problem.control.expired else found.stopped
        triangle_counts = [sum(len(row.keys() & marks[b].keys()) for b in row) // 2 for row in marks]
        pairs = [
            (a, b)
            for a, row in enumerate(marks)
            for b, mark in row.items()
            # An edge with equal marks is listed once, and a lag is always the source.
            if (marks[b][a], mark) in _EDGE_KINDS and (marks[b][a] != mark or (is_present[a], a) < (is_present[b], b))
        ]
        indices = np.array(pairs, int).reshape(-1, 2)
        self._edges = tabulate_arcs(table.names, indices).assign(
            source_mark=pd.array([marks[b][a] for a, b in pairs], "str"),
            target_mark=pd.array([marks[a][b] for a, b in pairs], "str"),
            tentative=np.take(triangle_counts, indices).min(axis=1) >= MIN_TENTATIVE_TRIANGLES,
        )
        self.edges = add_lag_column(self._edges) if table.timeline else self._edges.copy()

    def describe(self) -> list[str]:
        """Return a sentence on the meaning of each row of `edges`."""
        return [
            ("Tentatively, " if is_tentative else "")
            + _EDGE_KINDS[source_mark, target_mark][1].format(repr(source), repr(target))
            for source, target, source_mark, target_mark, is_tentative in self._edges.itertuples(index=False)
        ]

    def classify_arcs(self, arcs: Iterable[Arc]) -> list[str]:
        """Internal. Return `Result.edges.if_confounded` for each of `arcs`, whose source may be a `Lag`."""
        kinds = {}
        for source, target, source_mark, target_mark, _ in self._edges[~self._edges.tentative].itertuples(index=False):
            kinds[source, target] = _EDGE_KINDS[source_mark, target_mark][0]
            if source_mark == target_mark:
                kinds[target, source] = kinds[source, target]
        return [kinds.get(arc, "undetermined") for arc in arcs]

    def plot(self, **options: Any) -> Axes:
        """Plot the graph with its end marks. The `options` are `tiers`, `layout`, `legend`, `title` and `ax`."""
        from hbnlib.plots.graphs import plot_marked_graph

        kinds = {name: self._table.kinds[name] for name in [*self.kinds, *self._edges.source]}
        edges = list(self._edges.itertuples(index=False, name=None))
        options.setdefault("tiers", self._tiers)
        return plot_marked_graph(edges, kinds, **options)

    def __repr__(self) -> str:
        return f"<PAG: {len(self.kinds)} columns, {len(self.edges)} edges; {self.stopped}>"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.describe()])


def learn_pag(table: TableOrPath, *, knowledge: Knowledge | None = None, **options: Any) -> PAG:
    """Learn a partial ancestral graph (PAG), which allows for common causes that are not in the table.

    It starts from the graph of `hb.learn`, removes and adds edges by conditional independence tests, and orients them
    by Zhang's rules. It assumes that there is no feedback and no selection bias.

    Parameters
    ----------
    table
        As in `hb.learn`.
    knowledge
        Constrains the edges a -> b. A required arc is such an edge. Where the arc a -> b is forbidden, also by roots,
        leaves or tiers, any edge has an arrowhead at a. A pair whose arcs are both forbidden has no edge.
    **options
        Any other keyword of `hb.learn`. A PAG is refused with `interventions`. `time_limit` covers the tests too.

    Returns
    -------
    PAG
        The `edges` with their end marks. `plot()` draws them, and `describe()` or `print` says what each means.

    Examples
    --------
    >>> import hbnlib as hb
    >>> table = hb.datasets.network("earthquake").sample(20_000)
    >>> learn_pag(table).describe()[0]
    "'Alarm' is a cause of 'JohnCalls', directly or not."

    References
    ----------
    Ramsey, Andrews and Spirtes (2025), arXiv:2510.04263: FCI with targeted testing (FCIT).
    Zhang (2008), "On the completeness of orientation rules for causal discovery in the presence of latent confounders
    and selection bias", Artificial Intelligence 172.
    """
    return learn(table, knowledge=knowledge, **options).pag
