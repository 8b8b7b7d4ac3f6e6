"""Helpers for the BIF, NET, XMLBIF and XDSL formats: a network builder, table parsing and safe XML parsing."""

import re
from collections.abc import Sequence
from io import BytesIO, TextIOWrapper
from itertools import count
from math import prod
from xml.etree.ElementTree import Element, TreeBuilder, indent, tostring
from xml.parsers import expat

import numpy as np

from hbnlib.inference.limits import TooLargeError, check_table_size
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.inference.validation import validate_parts
from hbnlib.utils.validation import create_unknown_name_error

SUM_TOLERANCE = 0.0101  # on the sum of a distribution, because some files round to two decimals
MAX_CELLS = 2**27  # 1 GB for all CPTs; a short noisy-MAX definition can expand to any size
# Attributes declared in a DTD, whose defaults cost time for every element; XMLBIF declares two.
MAX_XML_ATTRIBUTES = 100

_XML_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


class NetworkBuilder:
    """Collects the nodes and CPTs of a file. `build_network` checks for cycles, missing CPTs and invalid sums."""

    def __init__(self) -> None:
        self.states: dict[str, Sequence[str]] = {}
        self.parents: dict[str, list[str]] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.n_cells = 0

    def add_node(self, node: str, states: Sequence[str]) -> None:
        if not node:
            raise ValueError("a node has no name.")
        if node in self.states:
            raise ValueError(f"{node!r} is declared twice.")
        if not states:
            raise ValueError(f"{node!r} has no states.")
        self.states[node] = states

    def add_family(self, node: str, parents: list[str]) -> tuple[int, ...]:
        """Record the parents of `node`, and return the shape of the CPT that the caller must store in `tables`."""
        for member in (node, *parents):
            if member not in self.states:
                raise create_unknown_name_error("node", member, self.states)
        if node in self.parents:
            raise ValueError(f"{node!r} has two tables.")
        shape = tuple(len(self.states[member]) for member in (*parents, node))
        check_table_size(node, prod(shape))
        self.parents[node] = parents
        self.n_cells += prod(shape)
        if self.n_cells > MAX_CELLS:
            raise TooLargeError(f"its tables would have over {MAX_CELLS:,} cells, which is the limit.")
        return shape

    def build_network(self) -> NetworkParts:
        return NetworkParts.from_validated_tables(
            *validate_parts(self.states, self.parents, self.tables, SUM_TOLERANCE)
        )


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8 with universal newlines, and drop a byte order mark."""
    return TextIOWrapper(BytesIO(data), "utf-8-sig", errors).read()


def split_blocks(text: str, pattern: re.Pattern[str], expected: str) -> list[re.Match[str]]:
    """Split `text` into consecutive matches of `pattern`. Any other content raises a ValueError that names
    `expected`.
    """
    blocks = []
    end = 0
    while block := pattern.match(text, end):
        blocks.append(block)
        end = block.end()
    if remainder := text[end:].lstrip():
        raise build_syntax_error(
            text, len(text) - len(remainder), f"expected a complete {expected} block at {remainder[:30]!r}."
        )
    return blocks


def build_syntax_error(text: str, position: int, cause: object) -> ValueError:
    """Return a ValueError with `cause` and the line number of the offset `position` in `text`."""
    line = text.count("\n", 0, position) + 1
    return ValueError(f"line {line}: {cause}")


def parse_table(node: str, text: str, shape: tuple[int, ...]) -> np.ndarray:
    """Parse whitespace-separated probabilities into an array of `shape`, with the last axis varying fastest."""
    tokens = text.split()
    if len(tokens) != prod(shape):
        raise ValueError(f"the table of {node!r} has {len(tokens):,} numbers; expected {prod(shape):,}.")
    try:
        table = np.fromiter(map(float, tokens), float, len(tokens))
    except ValueError as error:
        raise ValueError(f"the table of {node!r} contains a non-numeric value: {error}.") from error
    if not 0 <= table.min() <= table.max() < 1e300:  # so that sums stay finite
        raise ValueError(f"the table of {node!r} contains a number that is not a probability.")
    return table.reshape(shape)


def format_table(table: np.ndarray) -> str:
    """The inverse of `parse_table`. The floats round-trip exactly."""
    return " ".join(map(repr, table.ravel().tolist()))


def build_node_type_error(node: str, kind: str) -> ValueError:
    return ValueError(f"the node {node!r} is of type {kind!r}, and only discrete chance nodes can be read.")


def parse_xml(data: bytes) -> Element:
    """Return the root element. Entities are rejected, as they can exhaust memory or read files; no DTD is fetched."""

    def reject_entity(name: str, *_: object) -> None:
        raise ValueError(f"it uses the XML entity {name!r}, and entities are not supported.")

    def count_attribute(*_: object) -> None:
        if next(attribute_counter) > MAX_XML_ATTRIBUTES:
            raise ValueError(f"its DTD declares over {MAX_XML_ATTRIBUTES} attributes, which is the limit.")

    builder = TreeBuilder()
    attribute_counter = count(1)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.specified_attributes = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    parser.AttlistDeclHandler = count_attribute
    declaration = _XML_ENCODING.match(data)
    try:
        # Expat itself decodes no multi-byte encoding other than UTF-8 and UTF-16.
        parser.Parse(data.decode(declaration[1].decode()) if declaration else data, True)
    except (expat.ExpatError, LookupError, UnicodeError) as error:
        raise ValueError(f"it is corrupt, or is not XML: {error}.") from error
    return builder.close()


def get_child_text(element: Element, tag: str, description: str) -> str:
    """Return the text of the only `tag` child of `element`. `description` names the element in the error message."""
    children = element.findall(tag)
    if len(children) != 1 or len(children[0]):
        raise ValueError(f"{description} must have exactly one <{tag}>, containing only text.")
    return (children[0].text or "").strip()


def serialize_xml(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
