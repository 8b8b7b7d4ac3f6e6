"""The components of a network (schema, graph and one CPD per node), and the integer indexing of its nodes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from hbnlib.cpds.base import DiscreteModel, NodeModel
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.discretizers import Bins, Discretizer, Ignored, Normals
from hbnlib.data.changes import DataChange
from hbnlib.data.schema import Column, Order, Schema
from hbnlib.data.time_types import Timing
from hbnlib.inference.factors import DISABLED_FACTOR, Factors, compute_logs
from hbnlib.inference.limits import check_table_size
from hbnlib.inference.validation import LabelsByNode, sort_topologically
from hbnlib.utils.validation import create_unknown_name_error

_MAX_TABULATED_CELLS = 2**16  # a logit with discrete parents is expanded to a CPT up to this size, for exact inference


class Numbering:
    """Nodes as integer variables in topological order: variable i is `order[i]`. A family lists its child last."""

    def __init__(self, network: NetworkParts) -> None:
        parents = network.parents
        self.nodes = network.nodes
        self.order = sort_topologically(parents)
        self.index = {node: variable for variable, node in enumerate(self.order)}
        self.families = [[self.index[member] for member in (*parents[node], node)] for node in self.order]
        self.n_states = [len(network.states[node]) for node in self.order]  # 0 for a continuous variable
        self.constants = np.flatnonzero(np.equal(self.n_states, 1))
        self.models = {self.index[node]: model for node, model in network.models.items()}
        self.without_table = sorted(self.index[node] for node in network.models if node not in network.tables)
        self.discretizers = {
            self.index[node]: discretizer
            for node, discretizer in network.readings.items()
            if isinstance(discretizer, Bins | Normals)
        }
        self._tables = network.tables

    @cached_property
    def log_tables(self) -> np.ndarray:
        """The logarithms of all CPTs, in the layout of `factors`."""
        return compute_logs(self.flatten_tables(self._tables))

    @cached_property
    def factors(self) -> Factors:
        """The layout in which factor i is the CPT of variable i, or a disabled placeholder if it has none."""
        without_cpt = set(self.without_table)
        sizes = [max(1, size) for size in self.n_states]
        families = [[variable] if variable in without_cpt else family for variable, family in enumerate(self.families)]
        for node, family in zip(self.order, families, strict=True):
            check_table_size(node, prod(sizes[member] for member in family))
        factors = Factors.from_families(sizes, families)
        factors.children[self.without_table] = DISABLED_FACTOR
        return factors

    def get_index(self, node: Hashable) -> int:
        if not isinstance(node, Hashable) or node not in self.index:
            raise create_unknown_name_error("node", node, self.nodes)
        return self.index[node]

    def flatten_tables(self, tables: dict[Hashable, np.ndarray]) -> np.ndarray:
        """Concatenate `tables` in the layout of `factors`."""
        node_sizes = zip(self.order, self.n_states, strict=True)
        return np.concatenate(
            [tables[node].ravel() if node in tables else np.ones(max(1, size)) for node, size in node_sizes]
        )

    def split_tables(self, cells: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Split a flat array into one table per node; the inverse of `flatten_tables`."""
        tables = self.factors.split(cells)
        return {node: tables[self.index[node]] for node in self.nodes}


@dataclass(frozen=True)
class FitRecord:
    """Diagnostics of fitting a network of CPTs. `Posterior` documents the fields."""

    score: float | None
    log_likelihood: float
    objective: tuple[float, ...] = ()
    starts: tuple[float, ...] = ()
    converged: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class NetworkParts:
    """The data of a network, as fitted, queried and saved. `hb.Network` adds the query methods."""

    schema: Schema
    parents: LabelsByNode
    models: dict[Hashable, NodeModel]  # the CPDs; that of a discretized column is over its states
    readings: dict[Hashable, Discretizer] = field(default_factory=dict)  # the discretizer of each column that has one
    notes: dict[Hashable, str] = field(default_factory=dict)
    record: FitRecord | None = None
    timing: Timing | None = None  # of a time series, whose nodes include lags
    # Accumulated local effects by edge, from the training rows.
    curves: dict[tuple[Hashable, Hashable], np.ndarray] = field(default_factory=dict)
    data_changes: tuple[DataChange, ...] = ()  # not saved

    @classmethod
    def from_validated_tables(
        cls,
        states: LabelsByNode,
        parents: LabelsByNode,
        tables: Mapping[Hashable, np.ndarray],
        discretizers: Mapping[Hashable, Discretizer] | None = None,
        notes: Mapping[Hashable, str] | None = None,
    ) -> Self:
        """Internal. Build a network from CPTs that are already validated, for example by `validate_parts`."""
        discretizers = discretizers or {}
        schema = {node: build_column(node, states[node], discretizers.get(node)) for node in states}
        return cls(schema, parents, {node: CPT(tables[node]) for node in states}, dict(discretizers), dict(notes or {}))

    @classmethod
    def from_parts(cls, parts: NetworkParts) -> Self:
        """Internal. Build an instance of this class with the fields of `parts`."""
        return cls(*(getattr(parts, part.name) for part in fields(NetworkParts)))

    @cached_property
    def nodes(self) -> tuple[Hashable, ...]:
        """The nodes' names."""
        return tuple(self.schema)

    @cached_property
    def states(self) -> LabelsByNode:
        """The states of each node. A continuous node with a regression has none."""
        return {node: column.states for node, column in self.schema.items()}

    @cached_property
    def tables(self) -> dict[Hashable, np.ndarray]:
        """The CPT of each node that has one, with an axis for each parent and then one for the node."""
        tables = {}
        for node, model in self.models.items():
            if isinstance(model, CPT):
                tables[node] = model.table
            elif isinstance(model, DiscreteModel):
                shape = [len(self.states[member]) for member in (*self.parents[node], node)]
                if 0 < prod(shape) <= _MAX_TABULATED_CELLS:
                    log_probabilities = model.log_probabilities(np.indices(shape[:-1], sparse=True))
                    tables[node] = np.broadcast_to(np.exp(log_probabilities), shape)
        return tables

    @cached_property
    def numbering(self) -> Numbering:
        """Internal. The nodes as numbered variables."""
        return Numbering(self)

    @property
    def has_only_tables(self) -> bool:
        """Whether every node has a CPT, as exact inference and other programs' files need."""
        return len(self.tables) == len(self.schema)


def build_column(
    node: Hashable, states: tuple[Hashable, ...], discretizer: Discretizer | None, order: Order | None = None
) -> Column:
    """Return the schema entry of a node with the given `states` and `discretizer`."""
    if discretizer is None:
        return Column(node, "discrete" if states else "continuous", states, order)
    return Column(node, "ignored" if isinstance(discretizer, Ignored) else "continuous", states)
