"""The result of `hb.bootstrap`."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from hbnlib.api.graph_result import GraphResult
from hbnlib.api.lagged_arcs import plot_lagged_graph, select_lagged_arcs, tabulate_arcs
from hbnlib.data.time_types import is_past
from hbnlib.graphs.equivalence import extend_pdag
from hbnlib.methods.base import Method, Problem
from hbnlib.utils.validation import check_between

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Confidence(GraphResult):
    """The selection frequency of each edge and direction over the resamples.

    Attributes
    ----------
    resamples : int
        The number of graphs learned.
    cut_short : int
        The number of searches that timed out. Their edges are counted too, so presence may then be too low.
    method : Method
        The method, with all its options.
    kinds : dict
        Each column's type, inferred once on the full table.
    notes, row_notes, data_changes, cluster : dict, list, tuple, Hashable
        What was excluded or changed, and the name of the cluster identifier, as in a `Result`.
    """

    def __init__(
        self,
        adjacent_counts: np.ndarray,
        directed_counts: np.ndarray,
        resamples: int,
        cut_short: int,
        problem: Problem,
        method: Method,
    ) -> None:
        """At [a, b], `adjacent_counts` counts the resamples with that edge, and `directed_counts` those with a -> b."""
        super().__init__(problem.table)
        self.resamples = resamples
        self.cut_short = cut_short
        self.method = method
        self.seed = problem.seed
        self._constraints = problem.constraints
        margins = directed_counts - directed_counts.T
        self._presence = adjacent_counts / resamples
        self._direction = (adjacent_counts + margins) / np.where(adjacent_counts, 2 * adjacent_counts, np.nan)
        self._directed_counts = directed_counts
        self._has_majority = 2 * directed_counts > adjacent_counts
        # Each edge is listed once, in its more frequent direction.
        is_listed = (adjacent_counts > 0) & ((margins > 0) | np.triu(margins == 0))
        self._edges = np.argwhere(is_listed)[np.lexsort([-margins[is_listed], -adjacent_counts[is_listed]])]
        self._contemporaneous_edges = self._edges[~is_past(problem.table.names)[self._edges].any(axis=1)]

    def get_support(self, source: Hashable, target: Hashable) -> tuple[float, float]:
        """Internal. Return the `presence` and `direction` of any arc, as defined in `table`."""
        arc = self._table.index[source], self._table.index[target]
        return self._presence.item(arc), self._direction.item(arc)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each edge that occurs in any resample, the most frequent first.

        `presence` is the proportion of resamples with the edge. `direction` is the proportion of those in which it
        points from `source` to `target`, counting an undirected edge as half: 1 is unanimous, and 0.5 is undetermined.
        """
        edges = self._contemporaneous_edges
        table = tabulate_arcs(self._table.names, edges)
        return table.assign(presence=self._presence[*edges.T], direction=self._direction[*edges.T])

    @cached_property
    def lagged(self) -> pd.DataFrame:
        """For a time series, the `source`, `target`, `lag` and `presence` of each lagged arc of any resample."""
        arcs = tabulate_arcs(self._table.names, self._edges)
        return select_lagged_arcs(arcs.assign(presence=self._presence[*self._edges.T]))

    @cached_property
    def consensus(self) -> nx.DiGraph:
        """A DAG of the edges that at least half of the resamples have: `dag(0.5)`."""
        return self.dag()

    def pattern(self, threshold: float = 0.5) -> nx.DiGraph:
        """Return the partially directed graph of the edges whose presence is at least `threshold`.

        An edge is undirected, and appears in both directions, unless most of its resamples orient it the same way.

        Parameters
        ----------
        threshold
            The minimum presence of an edge, from 0 to 1.

        Returns
        -------
        networkx.DiGraph
            Its arcs have the attributes "presence" and "direction".

        Examples
        --------
        >>> import hbnlib as hb
        >>> confidence = hb.bootstrap(hb.datasets.college_plans()[["PE", "CP"]], method="hc", resamples=5)
        >>> sorted(confidence.pattern(0.9).edges)
        [('CP', 'PE'), ('PE', 'CP')]
        """
        return self._to_networkx(self._build_pdag(threshold))

    def dag(self, threshold: float = 0.5) -> nx.DiGraph:
        """Extend `pattern(threshold)` to a DAG that satisfies the knowledge.

        Parameters
        ----------
        threshold
            The minimum presence of an edge, from 0 to 1.

        Returns
        -------
        networkx.DiGraph
            A graph for `hb.fit`.

        Examples
        --------
        >>> import hbnlib as hb
        >>> confidence = hb.bootstrap(hb.datasets.college_plans()[["PE", "CP"]], method="hc", resamples=5)
        >>> confidence.dag(0.9).number_of_edges()
        1
        """
        return self._to_networkx(extend_pdag(self._build_pdag(threshold), self._constraints))

    def plot(self, threshold: float = 0.5, **options: Any) -> Axes:
        """Plot `pattern(threshold)`, with presence as line width. The `options` are those of `hb.plots.graph`.

        Parameters
        ----------
        threshold
            The minimum presence of an edge, from 0 to 1.

        Returns
        -------
        Axes
            The axes of the plot.

        Examples
        --------
        >>> import hbnlib as hb
        >>> confidence = hb.bootstrap(hb.datasets.college_plans()[["PE", "CP"]], method="hc", resamples=5)
        >>> axes = confidence.plot(0.9)
        """
        pattern = self.pattern(threshold)
        lagged = self.lagged[self.lagged.presence >= threshold]
        widths = nx.get_edge_attributes(pattern, "presence")
        for source, target, _, presence in lagged.itertuples(index=False):
            widths[source, target] = max(presence, widths.get((source, target), 0))
        defaults = {"kinds": self.kinds, "widths": widths, "widths_mean": "proportion of resamples with the edge"}
        return plot_lagged_graph(pattern, lagged, unrolled=False, options=defaults | options)

    def _build_pdag(self, threshold: float) -> np.ndarray:
        """Orient the edges in order of decreasing support, so that the weakest arc of a cycle stays undirected."""
        if threshold != 1:
            check_between("threshold", threshold, high=1, include_low=True)
        allowed = self._constraints.allowed
        pdag = np.zeros_like(allowed)
        directed_graph = nx.empty_graph(len(allowed), nx.DiGraph)
        for a, b in sorted(self._contemporaneous_edges.tolist(), key=lambda edge: -self._directed_counts[*edge]):
            if self._presence[a, b] < threshold:
                continue
            if self._has_majority[a, b] and not nx.has_path(directed_graph, b, a):
                directed_graph.add_edge(a, b)
                pdag[a, b] = True
            elif allowed[b, a]:
                pdag[a, b] = pdag[b, a] = True
        return pdag

    def _to_networkx(self, arcs: np.ndarray) -> nx.DiGraph:
        graph = super()._to_networkx(arcs)
        for source, target, attributes in graph.edges(data=True):
            attributes["presence"], attributes["direction"] = self.get_support(source, target)
        return graph

    def __repr__(self) -> str:
        n_likely, n_reliable = ((self.table["presence"] >= threshold).sum() for threshold in (0.5, 0.9))
        timeouts = f" ({self.cut_short} timed out)" if self.cut_short else ""
        return (
            f"<Confidence from {self.resamples} resamples{timeouts}: "
            f"{n_likely} edges with presence >= 0.5, {n_reliable} with presence >= 0.9>"
        )
