"""Hugin's NET language, which SamIam, gRain, R bnlearn and pyAgrum also read and write."""

import re
from itertools import pairwise

import numpy as np

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.io.networks.parsing import (
    NetworkBuilder,
    build_node_type_error,
    build_syntax_error,
    decode_text,
    parse_table,
    split_blocks,
)

_STRING_OR_COMMENT = re.compile(r'"((?:[^"\\]++|\\.)*+)("?)|%.*')
_BLOCK = re.compile(r"\s*+([^{};]*+)\{([^{}]*+)\}")
_POTENTIAL = re.compile(r"potential\s*\(\s*([^\s|()]+)\s*(?:\|([^|()]*))?\)\s*")
_PARENTHESES_TO_SPACES = str.maketrans("()", "  ")
_LIST_TO_NET_SYNTAX = str.maketrans("[]", "()", ",")
# Reserved in SamIam's grammar. Such a node gets trailing underscores, and its `label` keeps the name.
_RESERVED_NAMES = ("class", "continuous", "decision", "utility")


def read_net(data: bytes) -> NetworkParts:
    """Read a NET file. As in Hugin, a row need only be proportional to its probabilities."""
    strings: list[str] = []

    def extract_string(match: re.Match[str]) -> str:
        """Drop a comment, or replace a string literal by its index in `strings` so that it is not parsed."""
        if match[1] is None:
            return ""
        strings.append(match[1])
        if not match[2]:
            return "{"  # an unterminated string becomes a syntax error
        return f' "{len(strings) - 1} ' + "\n" * match[1].count("\n")

    # Old files have Latin-1 in their comments and descriptions, which are dropped.
    text = _STRING_OR_COMMENT.sub(extract_string, decode_text(data, errors="replace"))
    if re.match(r"\s*class\s", text):
        raise ValueError("a class cannot be read. Save it as a flat network.")
    blocks = split_blocks(text, _BLOCK, "net, node or potential")
    builder = NetworkBuilder()
    names: dict[str, str] = {}  # by identifier
    for block in sorted(blocks, key=lambda block: block[1].startswith("potential")):
        try:
            if block[1].startswith("potential"):
                _add_potential(builder, block[1], _parse_attributes(block[2]), names)
            elif block[1].strip() != "net":
                _add_node(builder, block[1], _parse_attributes(block[2]), strings, names)
        except ValueError as error:
            raise build_syntax_error(text, block.start(1), error) from error
    return builder.build_network()


def write_net(network: NetworkParts) -> str:
    """Return `network` in the NET language. Its labels must be identifiers, as `sanitize_labels` produces."""
    lines = ["net", "{", "}"]
    identifiers = {node: str(node) for node in network.nodes}
    for node in identifiers.keys() & _RESERVED_NAMES:
        while identifiers[node] in network.nodes:
            identifiers[node] += "_"
    for node, states in network.states.items():
        quoted = " ".join(f'"{state}"' for state in states)
        lines += [f"node {identifiers[node]}", "{", f'  label = "{node}";', f"  states = ( {quoted} );", "}"]
    for node, table in network.tables.items():
        data = str(table.tolist()).replace("], ", "]\n    ").translate(_LIST_TO_NET_SYNTAX)
        parent_names = " ".join(identifiers[parent] for parent in network.parents[node])
        family = f"{identifiers[node]} | {parent_names}" if parent_names else identifiers[node]
        lines += [f"potential ( {family} )", "{", f"  data = {data};", "}"]
    return "\n".join(lines) + "\n"


def _parse_attributes(body: str) -> dict[str, str]:
    """Parse the 'name = value;' statements of a block."""
    attributes: dict[str, str] = {}
    for statement in filter(str.strip, body.split(";")):
        name, *values = map(str.strip, statement.split("="))
        if not values or (name in ("states", "data") and (name in attributes or len(values) > 1)):
            raise ValueError(f"expected one 'name = value;' at {statement.strip()[:30]!r}.")
        attributes[name] = values[0]
    return attributes


def _add_node(
    builder: NetworkBuilder, header: str, attributes: dict[str, str], strings: list[str], names: dict[str, str]
) -> None:
    """Add the node that a block declares to `builder`, and its name to `names`. `strings` holds the string literals."""
    *kind, node = header.split() or [""]
    if not kind:
        raise ValueError(f"expected a net, node or potential block, not {node[:30]!r}.")
    if kind not in (["node"], ["discrete", "node"]):
        raise build_node_type_error(node, " ".join(kind).removesuffix(" node"))
    tokens = attributes.get("states", "").translate(_PARENTHESES_TO_SPACES).split()
    states = [re.sub(r'\\(["\\])', r"\1", strings[int(token[1:])]) if token[0] == '"' else token for token in tokens]
    if not any(states) and "state_values" in attributes:  # numbered and interval nodes need no labels
        values = attributes["state_values"].translate(_PARENTHESES_TO_SPACES).split()
        states = list(map(" - ".join, pairwise(values))) if attributes.get("subtype") == "interval" else values
    if any("\ufffd" in label for label in (node, *states)):
        raise ValueError(f"the name or states of {node!r} are not UTF-8. Save the file as UTF-8.")
    reference = re.fullmatch(r'"(\d+)', attributes.get("label", ""))
    name = node.rstrip("_")
    names[node] = name if name in _RESERVED_NAMES and reference and strings[int(reference[1])] == name else node
    builder.add_node(names[node], states)


def _add_potential(builder: NetworkBuilder, header: str, attributes: dict[str, str], names: dict[str, str]) -> None:
    """Add the parents and the normalized CPT of a potential block to `builder`."""
    family = _POTENTIAL.fullmatch(header)
    if not family:
        raise ValueError("expected 'potential (node | parents)'.")
    node, *parents = (names.get(identifier, identifier) for identifier in " ".join(family.groups("")).split())
    shape = builder.add_family(node, parents)
    if "data" not in attributes:
        raise ValueError(f"the potential of {node!r} has no data. Expressions cannot be read; generate its table.")
    table = parse_table(node, attributes["data"].translate(_PARENTHESES_TO_SPACES), shape)
    sums = table.sum(axis=-1, keepdims=True)
    # Sums within rounding error of 1 are not normalized, so CPTs round-trip exactly. Zero rows are rejected later.
    builder.tables[node] = table / np.where((abs(sums - 1) > 1e-12) & (sums > 0), sums, 1)
