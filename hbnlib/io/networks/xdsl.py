"""XDSL, the format of GeNIe and SMILE."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement

import networkx as nx
import numpy as np

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.io.networks.parsing import (
    SUM_TOLERANCE,
    NetworkBuilder,
    build_node_type_error,
    format_table,
    get_child_text,
    parse_table,
    parse_xml,
    serialize_xml,
)


def read_xdsl(data: bytes) -> NetworkParts:
    """Read an XDSL file, with identifiers as labels. Deterministic and noisy-MAX nodes become tables."""
    root = parse_xml(data)
    builder = NetworkBuilder()
    if root.tag != "smile" or len(node_lists := root.findall("nodes")) != 1:
        raise ValueError("it is not XDSL, which has one <nodes> inside <smile>.")
    for element in root.findall("dynamic/*"):
        raise build_node_type_error(element.get("id", ""), "temporal")
    for element in node_lists[0]:
        if element.tag not in ("cpt", "deterministic", "noisymax") or element.get("dynamic", "normal") != "normal":
            raise build_node_type_error(
                element.get("id", ""), "temporal" if "dynamic" in element.attrib else element.tag
            )
        builder.add_node(element.get("id", ""), [state.get("id", "") for state in element.findall("state")])
    for node, element in zip(builder.states, node_lists[0], strict=True):
        shape = builder.add_family(node, element.findtext("parents", "").split())
        if element.tag == "cpt":
            builder.tables[node] = parse_table(node, get_child_text(element, "probabilities", repr(node)), shape)
        elif element.tag == "deterministic":
            builder.tables[node] = _build_deterministic_table(node, element, builder.states[node], shape)
        else:
            builder.tables[node] = _build_noisy_max_table(node, element, shape)
    # pyAgrum 3.3.1 varies the first parent fastest, unlike SMILE, and a file does not declare its order.
    is_from_agrum = any(genie.get("app", "").startswith("aGrUM") for genie in root.findall("extensions/genie"))
    if is_from_agrum and any(len(parents) > 1 for parents in builder.parents.values()):
        raise ValueError("pyAgrum wrote it, with a CPT order unlike GeNIe's. Export it as .bifxml or .net instead.")
    return builder.build_network()


def write_xdsl(network: NetworkParts) -> str:
    """Write the nodes in topological order, which SMILE requires."""
    dag = nx.from_dict_of_lists(network.parents, nx.DiGraph).reverse()
    index = {node: i for i, node in enumerate(network.nodes)}
    root = Element("smile", version="1.0", id="unknown", numsamples="10000")
    nodes = SubElement(root, "nodes")
    for node in nx.lexicographical_topological_sort(dag, key=index.get):
        element = SubElement(nodes, "cpt", id=str(node))
        for state in network.states[node]:
            SubElement(element, "state", id=str(state))
        if network.parents[node]:
            SubElement(element, "parents").text = " ".join(map(str, network.parents[node]))
        SubElement(element, "probabilities").text = format_table(network.tables[node])
    _add_layout(SubElement(root, "extensions"), dag)
    return serialize_xml(root)


def _add_layout(extensions: Element, dag: nx.DiGraph) -> None:
    """Add GeNIe's layout, with a row for each topological generation. pyAgrum rejects a file without it."""
    genie = SubElement(extensions, "genie", version="1.0", app="hbnlib", name="unknown")
    for row, generation in enumerate(nx.topological_generations(dag)):
        for column, node in enumerate(generation):
            left = 20 + 120 * column
            top = 20 + 90 * row
            element = SubElement(genie, "node", id=str(node))
            SubElement(element, "name").text = str(node)
            SubElement(element, "interior", color="ffffff")
            SubElement(element, "outline", color="000000")
            SubElement(element, "font", color="000000", name="Arial", size="8")
            SubElement(element, "position").text = f"{left} {top} {left + 100} {top + 40}"


def _build_deterministic_table(
    node: str, element: Element, states: Sequence[str], shape: tuple[int, ...]
) -> np.ndarray:
    """Return the one-hot CPT of a deterministic node."""
    resulting_states = get_child_text(element, "resultingstates", repr(node)).split()
    if len(resulting_states) != np.prod(shape[:-1]) or not set(states).issuperset(resulting_states):
        raise ValueError(f"{node!r} needs one of its own states for each configuration of its parents.")
    return np.equal.outer(resulting_states, states).reshape(shape)


def _build_noisy_max_table(node: str, element: Element, shape: tuple[int, ...]) -> np.ndarray:
    """Expand a noisy-MAX node to a CPT.

    Each parent and the leak independently produce a state, and the node takes the one with the lowest index.
    <strengths> lists each parent's state indices, in the order in which <parameters> gives their distributions.
    """
    *parent_state_counts, n_states = shape
    strengths = element.findtext("strengths", "").split()
    distributions = parse_table(
        node, get_child_text(element, "parameters", repr(node)), (sum(parent_state_counts) + 1, n_states)
    )
    survival = distributions[:, ::-1].cumsum(axis=1)[:, ::-1]  # P(state index >= k)
    if len(strengths) != sum(parent_state_counts) or not np.allclose(survival[:, 0], 1, atol=SUM_TOLERANCE):
        raise ValueError(f"{node!r} needs a strength, and parameters that sum to 1, for each state of each parent.")
    joint_survival = survival[-1]
    for end, size in zip(np.cumsum(parent_state_counts, dtype=int), parent_state_counts, strict=True):
        parent_strengths = strengths[end - size : end]
        if set(parent_strengths) != set(map(str, range(size))):
            raise ValueError(f"the strengths of {node!r} must list each state of each parent once.")
        joint_survival = (
            joint_survival[..., None, :] * survival[end - size : end][np.argsort(list(map(int, parent_strengths)))]
        )
    return abs(np.diff(joint_survival, append=0))
