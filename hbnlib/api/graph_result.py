"""The base class of the results that have a graph."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from hbnlib.api.lagged_arcs import drop_lag_keys
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import Kind
from hbnlib.graphs.matrices import to_networkx

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes


class GraphResult(ABC):
    """Records how `table` was prepared, and displays as its plot in a notebook."""

    def __init__(self, table: EncodedTable) -> None:
        self._table = table
        self.kinds: dict[Hashable, Kind] = drop_lag_keys(table.kinds)
        self.notes: dict[Hashable, str] = drop_lag_keys(table.notes)
        self.row_notes = list(table.row_notes)
        self.cluster = table.design.cluster if table.design else None
        self.intervention_targets = list(table.interventions)
        self.data_changes = table.changes

    @abstractmethod
    def plot(self) -> Axes: ...

    def _to_networkx(self, arcs: np.ndarray) -> nx.DiGraph:
        """Convert the adjacency matrix `arcs` to a graph of every column, without the lags."""
        graph = to_networkx(arcs, self._table.names, list(self._table.schema))
        graph.remove_nodes_from(self._table.schema.keys() - self.kinds.keys())
        return graph

    def _repr_html_(self) -> str:
        from hbnlib import plots

        return plots.html(self.plot())
