"""Converting node names and states to identifiers that other programs' parsers accept."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hbnlib.inference.network_parts import NetworkParts

_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "table", "default"}
_KEYWORDS |= {"net", "node", "potential", "data", "states", "NA"}  # of the NET format, and of R
_SYMBOL_NAMES = str.maketrans({"<": "lt_", ">": "gt_", "=": "eq_", "+": "_plus", "≤": "le_", "≥": "ge_"})


def sanitize_labels(network: NetworkParts, allow_numeric_states: bool = True) -> NetworkParts:
    """Return the same CPTs, in the same order, with labels of ASCII letters, digits and underscores.

    pyAgrum rejects a node with one state and R bnlearn drops it, so such a node gets a second state of probability
    zero.
    """
    # pgmpy treats node names that differ only in case as equal.
    names = dict(zip(network.nodes, _make_unique_identifiers(network.nodes, "x", key=str.lower), strict=True))
    return NetworkParts.from_validated_tables(
        {names[node]: sanitize_states(states, allow_numeric_states) for node, states in network.states.items()},
        {names[node]: tuple(names[parent] for parent in parents) for node, parents in network.parents.items()},
        {names[node]: _pad_single_states(table) for node, table in network.tables.items()},
    )


def sanitize_states(states: tuple[Hashable, ...], allow_numbers: bool = True) -> tuple[str, ...]:
    """Return unique identifiers for `states`. A single state is followed by the padding state "never"."""
    return _make_unique_identifiers((*states, "never") if len(states) == 1 else states, "s", allow_numbers)


def _pad_single_states(table: np.ndarray) -> np.ndarray:
    """Extend each axis of length 1 to length 2. The node's own added state has probability zero."""
    if table.shape[-1] == 1:
        table = np.concatenate([table, np.zeros_like(table)], axis=-1)
    return np.broadcast_to(table, [max(size, 2) for size in table.shape])


def _make_unique_identifiers(
    labels: Sequence[Hashable], prefix: str, allow_numbers: bool = False, key: Callable[[str], str] = str
) -> tuple[str, ...]:
    """Return an identifier for each label, unique under `key`. A label that is already valid is preserved."""
    identifiers = [_make_identifier(label, prefix, allow_numbers) for label in labels]
    used_keys = set()
    for i in sorted(range(len(identifiers)), key=lambda i: identifiers[i] != labels[i]):
        stem = f"s{identifiers[i]}" if identifiers[i].isdigit() else identifiers[i]
        suffix = 1
        while key(identifiers[i]) in used_keys:
            suffix += 1
            identifiers[i] = f"{stem}_{suffix}"
        used_keys.add(key(identifiers[i]))
    return tuple(identifiers)


def _make_identifier(label: Hashable, prefix: str, allow_numbers: bool) -> str:
    """Convert `label` to an ASCII identifier that is no keyword. `prefix` is added if it needs an initial letter."""
    text = str(label)
    if not re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII):
        text = re.sub(r"(?<!\w)-(?=\d|inf)", "minus_", text.translate(_SYMBOL_NAMES))
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        text = re.sub(r"[\W_]+", "_", text).strip("_")
    if not (text[:1].isalpha() or (re.fullmatch(r"0|[1-9]\d{0,8}", text) and allow_numbers)):
        text = prefix + text
    return f"{text}_" if text in _KEYWORDS else text
