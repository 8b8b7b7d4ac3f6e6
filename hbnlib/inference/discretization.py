"""Approximation of a network with regressions by a network of CPTs, estimated from its samples."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from hbnlib.cpds.base import DiscreteModel, NodeModel
from hbnlib.cpds.discretizers import Bins, Discretizer
from hbnlib.data.binning import MAX_BINNED_CPT_SIZE, allocate_bins, compute_quantile_cuts
from hbnlib.inference import dispatch
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.limits import check_table_size
from hbnlib.inference.network_parts import NetworkParts

_DRAW_COUNT = 200_000
_MAX_FALLBACK_DRAWS = 2**20


def discretize_network(network: NetworkParts, bins: int, rng: np.random.Generator) -> NetworkParts:
    """Discretize each continuous node into `bins` equiprobable intervals, or fewer if a CPT would be too large."""
    numbering = network.numbering
    samples = dispatch.sample_posterior(network, Evidence.create_empty(network, 1), _DRAW_COUNT, rng)
    max_bins = {variable: bins for variable, size in enumerate(numbering.n_states) if not size}
    parents = {variable: family[:-1] for variable, family in enumerate(numbering.families)}
    bin_counts = allocate_bins(parents, dict(enumerate(numbering.n_states)), max_bins, MAX_BINNED_CPT_SIZE)
    bins_by_variable = {
        variable: Bins.fit(samples[variable], compute_quantile_cuts(samples[variable], count))
        for variable, count in bin_counts.items()
    }
    codes = [
        bins_by_variable[variable].encode(column) if variable in bins_by_variable else column
        for variable, column in enumerate(samples)
    ]

    discretizers: dict[Hashable, Discretizer] = dict(network.readings)
    states = dict(network.states)
    tables = dict(network.tables)
    notes = dict(network.notes)
    for variable, discretizer in bins_by_variable.items():
        node = numbering.order[variable]
        discretizers[node] = discretizer
        states[node] = discretizer.states
        notes[node] = f"{len(discretizer.states)} bins"
        if bin_counts[variable] < bins:
            notes[node] += f", reduced from {bins} to limit the size of the CPTs"
    for variable in numbering.without_table:
        family = numbering.families[variable]
        shape = [len(states[numbering.order[member]]) for member in family]
        check_table_size(numbering.order[variable], prod(shape))
        cell_indices = np.ravel_multi_index(tuple(codes[member] for member in family), shape)
        sample_counts = np.bincount(cell_indices, minlength=prod(shape)).reshape(shape)
        fallback_counts = _sample_fallback_counts(numbering.models[variable], family, shape, bins_by_variable, rng)
        totals = sample_counts + fallback_counts
        tables[numbering.order[variable]] = totals / totals.sum(axis=-1, keepdims=True)
    schema = {node: replace(column, states=states[node]) for node, column in network.schema.items()}
    discretized = NetworkParts.from_validated_tables(states, network.parents, tables, discretizers, notes)
    return replace(discretized, schema=schema, timing=network.timing)


def _sample_fallback_counts(
    model: NodeModel,
    family: Sequence[int],
    shape: list[int],
    bins_by_variable: dict[int, Bins],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return counts for every parent configuration, from parent values that are sampled within their bins.

    They determine the CPT for the configurations that forward sampling rarely produces.
    """
    n_configurations = prod(shape[:-1])
    draw_count = int(np.clip(_MAX_FALLBACK_DRAWS // prod(shape), 1, 32))
    configurations = np.indices(shape[:-1]).reshape(len(shape) - 1, n_configurations).repeat(draw_count, axis=1)
    parents = [
        bins_by_variable[member].draw(state_codes, rng) if member in bins_by_variable else state_codes
        for member, state_codes in zip(family, configurations, strict=False)
    ]
    if isinstance(model, DiscreteModel):
        probabilities = np.exp(model.log_probabilities(parents))
    else:
        values = model.from_noise(rng.standard_normal(n_configurations * draw_count), parents)
        probabilities = bins_by_variable[family[-1]].encode(values)[:, None] == np.arange(shape[-1])
    # A regression gives every bin a positive probability.
    return probabilities.reshape(*shape[:-1], draw_count, -1).sum(axis=-2) + 1e-3
