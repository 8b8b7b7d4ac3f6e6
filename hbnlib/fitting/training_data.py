"""Preparation of the values to which each CPD is fitted, from a graph and an encoded table."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hbnlib.cpds.base import NodeModel
from hbnlib.cpds.discretizers import Bins, Clusters, Discretizer, Ignored, Normals
from hbnlib.data.binning import allocate_bins, compute_max_bins, compute_variable_cuts
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import MISSING, Column, Schema
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.network_parts import NetworkParts, build_column
from hbnlib.inference.validation import LabelsByNode
from hbnlib.statistics.mixtures import Mixture
from hbnlib.statistics.robust_variance import SamplingUnits

_ROWS_PER_CELL = 10  # minimum average number of rows per cell of a CPT with a binned member


@dataclass
class TrainingData:
    """A network without CPDs, and each node's `cells`: state codes or continuous values. A latent node has none."""

    parents: LabelsByNode
    n_rows: int
    weights: np.ndarray | None
    columns: Schema = field(default_factory=dict)
    cells: dict[Hashable, np.ndarray] = field(default_factory=dict)
    discretizers: dict[Hashable, Discretizer] = field(default_factory=dict)
    notes: dict[Hashable, str] = field(default_factory=dict)
    interventions: dict[Hashable, np.ndarray] = field(default_factory=dict)  # the rows in which each target was set
    units: SamplingUnits | None = None  # None for independent rows without sampling weights
    is_serial: bool = False  # whether `units` are blocks of autocorrelated rows

    @classmethod
    def from_table(
        cls, parents: LabelsByNode, table: EncodedTable, latent: Mapping[Hashable, int] | None = None
    ) -> Self:
        training = cls(parents, table.n_rows, table.weights)
        training.set_interventions(table)
        parent_nodes = set().union(*parents.values())
        for name, column in table.schema.items():
            if column.kind != "ignored":
                training.columns[name] = column
                training.cells[name] = table.cells(name)
            elif parents[name] or name in parent_nodes:
                raise ValueError(f"Column {name!r} has arcs but cannot be fitted: {column.note}.")
            else:
                training.set_discretizer(
                    name, Ignored(), np.zeros(table.n_rows, np.int16), column.states or (Ignored.STATE,)
                )
                training.add_note(name, f"ignored: {column.note}")
        for node, n_states in (latent or {}).items():
            training.columns[node] = Column(node, "discrete", tuple(range(n_states)))
        return training

    @property
    def schema(self) -> Schema:
        return {node: self.columns[node] for node in self.parents}

    @property
    def states(self) -> LabelsByNode:
        return {node: self.columns[node].states for node in self.parents}

    def set_interventions(self, table: EncodedTable) -> None:
        self.interventions = {
            node: mask[table.rows] for node, mask in table.interventions.items() if node in self.parents
        }

    def add_note(self, node: Hashable, text: str) -> None:
        self.notes[node] = f"{self.notes[node]}; {text}" if node in self.notes else text

    def set_discretizer(
        self, node: Hashable, discretizer: Discretizer, codes: np.ndarray, states: tuple[Hashable, ...]
    ) -> None:
        """Replace the values of `node` by the `codes` of its `states`."""
        self.discretizers[node] = discretizer
        self.cells[node] = codes
        if node in self.columns:
            self.columns[node] = replace(self.columns[node], states=states)
        else:
            self.columns[node] = build_column(node, states, discretizer)

    def discretize_by_labels(self, node: Hashable, labels: np.ndarray, mixture: Mixture | None, refit: bool) -> None:
        """Model a column by mixture components: those of `mixture`, or else one Gaussian per label that occurs.

        `refit` re-estimates the components of `mixture` from the labeled rows.
        """
        values = self.cells[node]
        codes = np.full(self.n_rows, MISSING, np.int16)
        observed = ~np.isnan(values) & (labels != MISSING)
        used_labels, label_indices = np.unique(labels[observed], return_inverse=True)
        if len(used_labels) < 2:  # with one state, the column's edges could express no dependence
            return
        if mixture and not refit:
            components: Normals = Clusters(mixture.means[used_labels], mixture.spreads[used_labels])
        else:
            weights = None if self.weights is None else self.weights[observed]
            component_class = Clusters if mixture else Normals
            components = component_class.fit(values[observed], label_indices, weights)
        order = components.means.argsort()
        components = replace(components, means=components.means[order], spreads=components.spreads[order])
        codes[observed] = order.argsort()[label_indices]
        self.set_discretizer(node, components, codes, components.states)
        self.add_note(node, f"{len(used_labels)} latent states, each with a normal distribution")

    def discretize_by_bins(self, table: EncodedTable) -> None:
        """Bin the continuous columns, as finely as the row count supports for their families' CPTs."""
        index = {node: variable for variable, node in enumerate(dict.fromkeys([*table.names, *self.parents]))}
        parents = {
            index[node]: [index[parent] for parent in node_parents] for node, node_parents in self.parents.items()
        }
        sizes = {index[node]: len(states) for node, states in self.states.items()}
        max_bins = compute_max_bins(table.size)
        bin_counts = allocate_bins(parents, sizes, dict.fromkeys(table.values, max_bins), table.size / _ROWS_PER_CELL)
        for variable, cuts in compute_variable_cuts(table, parents, bin_counts).items():
            name = table.names[variable]
            bins = Bins.fit(table.values[variable], cuts, table.weights)
            self.set_discretizer(name, bins, bins.encode(table.values[variable]), bins.states)
            note = f"{len(cuts) + 1} bins"
            if bin_counts[variable] < max_bins:
                note += f", coarsened from {max_bins} so that the rows can fill its families' tables"
            self.add_note(name, note)

    def build_network(self, models: Mapping[Hashable, NodeModel]) -> NetworkParts:
        """Return the network that has `models` as its CPDs."""
        ordered_models = {node: models[node] for node in self.parents if node in models}
        return NetworkParts(self.schema, self.parents, ordered_models, self.discretizers, self.notes)

    def build_evidence(self, network: NetworkParts) -> Evidence:
        evidence = Evidence(np.full((len(self.parents), self.n_rows), MISSING, np.int16))
        for node, cells in self.cells.items():
            evidence.set_observed(network, network.numbering.index[node], cells)
        if self.interventions:
            evidence.is_intervened = np.zeros(evidence.codes.shape, bool)
            for node, mask in self.interventions.items():
                evidence.is_intervened[network.numbering.index[node]] = mask
        return evidence
