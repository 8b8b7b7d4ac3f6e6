"""Conversion to and from pgmpy's `DiscreteBayesianNetwork`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.inference.validation import validate_parts
from hbnlib.io.networks.parsing import SUM_TOLERANCE

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork


def require_pgmpy(feature: str) -> None:
    """Raise a ModuleNotFoundError that names `feature` if pgmpy is not installed."""
    if find_spec("pgmpy") is None:
        raise ModuleNotFoundError(
            f"{feature} requires pgmpy, which is not installed. pgmpy 1.1 does not support Python 3.15 or later; "
            "install hbnlib under Python 3.14 to get it.",
            name="pgmpy",
        )


def to_pgmpy(network: NetworkParts) -> DiscreteBayesianNetwork:
    """Convert a network whose CPDs are all tables to a pgmpy model."""
    require_pgmpy("Network.to_pgmpy")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork()
    model.add_nodes_from(network.nodes)
    model.add_edges_from((parent, node) for node in network.nodes for parent in network.parents[node])
    for node, table in network.tables.items():
        parents = list(network.parents[node])
        *parent_state_counts, state_count = table.shape
        state_names = {member: list(network.states[member]) for member in (node, *parents)}
        model.add_cpds(
            TabularCPD(
                node,
                state_count,
                table.reshape(-1, state_count).T.copy(),
                parents,
                parent_state_counts,
                state_names=state_names,
            )
        )
    return model


def from_pgmpy(model: DiscreteBayesianNetwork) -> NetworkParts:
    """Convert a pgmpy model, and validate its CPTs against its graph."""
    require_pgmpy("Network.from_pgmpy")
    from pgmpy.models import DiscreteBayesianNetwork

    if not isinstance(model, DiscreteBayesianNetwork):
        raise ValueError(f"`model` must be a DiscreteBayesianNetwork; got {type(model).__name__}.")
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    for node in model.nodes:
        if node not in cpds:
            raise ValueError(f"Node {node!r} of the pgmpy model has no table.")
    states = {node: list(cpds[node].state_names[node]) for node in model.nodes}
    parents = {}
    tables = {}
    for node, cpd in cpds.items():
        parents[node] = cpd.variables[1:]
        table = np.moveaxis(np.asarray(cpd.values), 0, -1)
        if set(parents[node]) != set(model.predecessors(node)):
            raise ValueError(f"The CPD of {node!r} in the pgmpy model does not match its parents in the graph.")
        for axis, parent in enumerate(parents[node]):  # each CPD has its own order of a parent's states
            cpd_states = list(cpd.state_names[parent])
            if set(cpd_states) != set(states[parent]):
                raise ValueError(
                    f"The table of {node!r} gives {parent!r} the states {cpd_states}, not {states[parent]}."
                )
            table = table.take([cpd_states.index(state) for state in states[parent]], axis=axis)
        tables[node] = table
    return NetworkParts.from_validated_tables(*validate_parts(states, parents, tables, SUM_TOLERANCE))
