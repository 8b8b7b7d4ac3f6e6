"""XMLBIF 0.3, which JavaBayes, Weka, pyAgrum and pgmpy read and write. Version 0.2 is also read."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.io.networks.parsing import (
    NetworkBuilder,
    build_node_type_error,
    format_table,
    get_child_text,
    parse_table,
    parse_xml,
    serialize_xml,
)

_STATE_TAGS = ("OUTCOME", "VALUE")  # the second is the tag in version 0.2


def read_xmlbif(data: bytes) -> NetworkParts:
    """Read an XMLBIF file. Properties are dropped."""
    root = parse_xml(data)
    builder = NetworkBuilder()
    if root.tag != "BIF" or len(networks := root.findall("NETWORK")) != 1:
        raise ValueError("it is not XMLBIF, which has one <NETWORK> inside <BIF>.")
    version = root.get("VERSION", "0.3" if networks[0].find("PROBABILITY") is None else "0.2")
    definition_tag = "PROBABILITY" if version == "0.2" else "DEFINITION"
    _check_children(networks[0], ("NAME", "PROPERTY", "VARIABLE", definition_tag), version)
    for variable in networks[0].findall("VARIABLE"):
        node = get_child_text(variable, "NAME", "a <VARIABLE>")
        if (kind := variable.get("TYPE", "nature")).lower() not in ("nature", "chance", "discrete"):
            raise build_node_type_error(node, kind)
        builder.add_node(node, _get_child_texts(variable, _STATE_TAGS))
    for definition in networks[0].findall(definition_tag):
        _check_children(definition, ("FOR", "GIVEN", "TABLE", "PROPERTY"), version)
        node = get_child_text(definition, "FOR", f"a <{definition_tag}>")
        shape = builder.add_family(node, _get_child_texts(definition, ("GIVEN",)))
        table = parse_table(node, get_child_text(definition, "TABLE", repr(node)), shape)
        if version == "0.2":  # the node's own state varies slowest, as in a BIF `table` entry
            table = table.reshape(shape[-1], -1).T.reshape(shape)
        builder.tables[node] = table
    return builder.build_network()


def write_xmlbif(network: NetworkParts) -> str:
    """Return `network` as XMLBIF 0.3."""
    root = Element("BIF", VERSION="0.3")
    element = SubElement(root, "NETWORK")
    _add_children(element, NAME=["unknown"])
    for node, states in network.states.items():
        _add_children(SubElement(element, "VARIABLE", TYPE="nature"), NAME=[node], OUTCOME=states)
    for node, table in network.tables.items():
        text = format_table(table)
        _add_children(SubElement(element, "DEFINITION"), FOR=[node], GIVEN=network.parents[node], TABLE=[text])
    return serialize_xml(root)


def _check_children(element: Element, tags: tuple[str, ...], version: str) -> None:
    for child in element:
        if child.tag not in tags:
            raise ValueError(f"<{child.tag}> is not supported inside <{element.tag}> in XMLBIF {version}.")


def _get_child_texts(element: Element, tags: tuple[str, ...]) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def _add_children(element: Element, **children: Iterable[object]) -> None:
    """Add a child to `element` for each value, with the keyword as its tag."""
    for tag, values in children.items():
        for value in values:
            SubElement(element, tag).text = str(value)
