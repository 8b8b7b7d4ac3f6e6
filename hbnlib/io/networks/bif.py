"""Reading and writing the Bayesian Interchange Format (BIF)."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.inference.validation import validate_parts
from hbnlib.io.networks.identifiers import sanitize_labels, sanitize_states
from hbnlib.io.networks.json_format import deserialize_columns, serialize_column
from hbnlib.io.networks.parsing import SUM_TOLERANCE, NetworkBuilder, build_syntax_error, decode_text, split_blocks

_METADATA_COMMENT = re.compile(r"^// hbnlib (\w+) (\{.*)$", re.MULTILINE)
_QUOTED_OR_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PROPERTY = re.compile(r'([{;]\s*)(?:property\s(?:"[^"\n]*"|[^;"])*+;\s*)+')
_BLOCK = re.compile(r"\s*(network|variable|probability)\b([^{}]*)\{([^{}]*+(?:\{[^{}]*+\}[^{}]*+)?)\}")
_STATES = re.compile(r"\s*type\s+discrete\s*\[\s*(\d+)\s*\]\s*\{([^}]*)\}\s*;?\s*")
_TOKEN = re.compile(r'"([^"]*)"|([^\s,|"]+)')
_ENTRY = re.compile(r"\s*(?:\(([^;]*)\)|(table|default))([^;()]*);")


def write_bif(network: NetworkParts) -> str:
    """Return `network` as BIF, with sanitized labels.

    Comments store the metadata that `read_bif` restores, such as the original labels and the discretizers.
    """
    sanitized = sanitize_labels(network)
    lines = ["network unknown {", "}"]
    for node, (name, states) in zip(network.nodes, sanitized.states.items(), strict=True):
        if (metadata := serialize_column(network, node)) != serialize_column(sanitized, name):
            lines.append(f"// hbnlib {name} {json.dumps(metadata)}")
        lines += [f"variable {name} {{", f"  type discrete [ {len(states)} ] {{ {_join_items(states)} }};", "}"]
    for name, parents in sanitized.parents.items():
        family = f"{name} | {_join_items(parents)}" if parents else name
        lines.append(f"probability ( {family} ) {{")
        rows = sanitized.tables[name].reshape(-1, len(sanitized.states[name])).tolist()
        for labels, row in zip(product(*(sanitized.states[parent] for parent in parents)), rows, strict=True):
            prefix = f"({_join_items(labels)})" if parents else "table"
            lines.append(f"  {prefix} {_join_items(row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def read_bif(data: bytes) -> NetworkParts:
    """Parse a BIF file, and restore the column metadata from the comments that `write_bif` adds."""
    text = decode_text(data)
    parsed = _read_blocks(text)
    if "// hbnlib" not in text:
        return parsed
    try:
        metadata = {name: json.loads(entry) for name, entry in _METADATA_COMMENT.findall(text)}
        schema, discretizers, notes = deserialize_columns(
            [metadata.get(name) or serialize_column(parsed, name) for name in parsed.nodes]
        )
        states = {node: column.states for node, column in schema.items()}
        original_names = dict(zip(parsed.nodes, states, strict=True))
        parents = {
            original_names[name]: [original_names[parent] for parent in parent_names]
            for name, parent_names in parsed.parents.items()
        }
        tables = {
            node: parsed.tables[name][tuple(slice(len(states[member])) for member in (*parents[node], node))]
            for name, node in original_names.items()
        }
        for name in metadata.keys() & original_names.keys():
            if sanitize_states(states[original_names[name]]) != parsed.states[name]:
                raise ValueError(f"the states of {name!r} differ.")
        restored = NetworkParts.from_validated_tables(
            *validate_parts(states, parents, tables, SUM_TOLERANCE), discretizers, notes
        )
        return replace(restored, schema=schema)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise ValueError(f"a '// hbnlib' comment is corrupt, or no longer matches its variable: {error}") from error


def _join_items(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _read_blocks(text: str) -> NetworkParts:
    """Parse the variable and probability blocks of `text`, ignoring comments and properties."""
    if "//" in text or "/*" in text:
        text = _QUOTED_OR_COMMENT.sub(lambda match: match[0] if match[0][0] == '"' else _keep_newlines(match[0]), text)
    if "property" in text:
        text = _PROPERTY.sub(lambda match: match[1][0] + _keep_newlines(match[0]), text)
    blocks = split_blocks(text, _BLOCK, "network, variable or probability")
    builder = NetworkBuilder()
    for block in sorted(blocks, key=lambda block: block[1] == "probability"):
        kind, header, body = block.groups()
        try:
            if kind == "variable":
                builder.add_node(header.strip().strip('"'), _read_states(body))
            elif kind == "probability":
                node, *parents = _split_tokens(header.strip().removeprefix("(").removesuffix(")")) or [""]
                builder.add_family(node, parents)
                builder.tables[node] = _read_table(body, [*parents, node], builder.states)
        except ValueError as error:
            raise build_syntax_error(text, block.start(1), error) from error
    return builder.build_network()


def _keep_newlines(text: str) -> str:
    """Return the whitespace that replaces removed `text`, so that errors report the correct line number."""
    return "\n" * text.count("\n") or " "


def _split_tokens(text: str) -> list[str]:
    return [quoted or bare for quoted, bare in _TOKEN.findall(text)]


def _split_labels(text: str) -> tuple[str, ...]:
    """Split `text` at commas if it has any, in which case labels may contain spaces, and otherwise at whitespace."""
    return tuple(map(str.strip, text.split(",")) if "," in text and '"' not in text else _split_tokens(text))


def _read_states(body: str) -> tuple[str, ...]:
    declaration = _STATES.fullmatch(body)
    if not declaration:
        raise ValueError("expected 'type discrete [ n ] { states };'.")
    states = _split_labels(declaration[2])
    if len(states) != int(declaration[1]):
        raise ValueError(f"{declaration[1]} states are declared and {len(states)} listed.")
    return states


def _read_table(body: str, family: list[str], states: dict[str, Sequence[str]]) -> np.ndarray:
    """Parse the body of a probability block. `family` lists the parents and then the node."""
    *parent_states, node_states = (states[member] for member in family)
    n_rows = prod(map(len, parent_states))
    entries = _ENTRY.findall(body)
    if len(entries) != body.count(";"):
        raise ValueError(f"the table of {family[-1]!r} has an entry that is not '(states) numbers;'.")
    rows: dict[str | tuple[str, ...], list[str]] = {}  # by keyword or by parent configuration
    for labels, keyword, text in entries:
        key = keyword or (_split_labels(labels) if len(parent_states) > 1 else (labels.strip(' "'),))
        row = text.replace(",", " ").split()
        if len(row) != len(node_states) * (n_rows if keyword == "table" else 1):
            raise ValueError(f"the entry ({labels or keyword}) of {family[-1]!r} has {len(row)} numbers.")
        if rows.setdefault(key, row) is not row and keyword != "table":
            raise ValueError(f"the table of {family[-1]!r} has the entry ({labels or keyword}) twice.")
    if "table" in rows:  # in this form, the node's own state varies slowest
        if len(entries) > 1:
            raise ValueError(f"{family[-1]!r} has a 'table' entry and other entries. Keep only one form.")
        return np.array(rows["table"], float).reshape(-1, n_rows).T
    default = rows.pop("default", [])
    numbers: list[str] = []
    for configuration in product(*parent_states):
        if not (row := rows.pop(configuration, default)):
            raise ValueError(f"the table of {family[-1]!r} lacks the entry ({_join_items(configuration)}).")
        numbers += row
    if rows:
        raise ValueError(f"the table of {family[-1]!r} has an unexpected entry ({_join_items(next(iter(rows)))}).")
    return np.fromiter(map(float, numbers), float).reshape(n_rows, -1)
