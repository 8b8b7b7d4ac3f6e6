"""Saving and loading networks, in the format that the file suffix selects."""

import gzip
import os
import zlib
from pathlib import Path

from hbnlib.inference.network_parts import NetworkParts
from hbnlib.io.networks.bif import read_bif, write_bif
from hbnlib.io.networks.identifiers import sanitize_labels
from hbnlib.io.networks.json_format import read_json, write_json
from hbnlib.io.networks.net import read_net, write_net
from hbnlib.io.networks.xdsl import read_xdsl, write_xdsl
from hbnlib.io.networks.xmlbif import read_xmlbif, write_xmlbif
from hbnlib.utils.atomic_write import write_atomically
from hbnlib.utils.validation import emit_data_warning, format_items

MAX_BYTES = 4 * 10**9  # after decompression; the largest CPT takes 1 GB in JSON, with its counts and prior

# The reader and the writer for each suffix.
_FORMATS = {
    ".json": (read_json, write_json),
    ".bif": (read_bif, write_bif),
    ".net": (read_net, write_net),
    ".xdsl": (read_xdsl, write_xdsl),
} | dict.fromkeys((".xmlbif", ".bifxml", ".xml"), (read_xmlbif, write_xmlbif))


def load_network(path: str | os.PathLike[str]) -> NetworkParts:
    """Read the network at `path`. An invalid file raises a ValueError that names the path."""
    path = Path(path).expanduser()
    suffix, is_compressed = _parse_suffix(path)
    try:
        with (gzip.open if is_compressed else open)(path, "rb") as file:
            file.seek(MAX_BYTES)  # seeking discards the data, so decompression cannot exhaust the memory
            if file.read(1):
                raise ValueError(f"it has over {MAX_BYTES:,} bytes uncompressed, which is the limit.")
            file.seek(0)
            read, _ = _FORMATS[suffix]
            return read(file.read())
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError) as error:
        expected = "gzipped UTF-8" if is_compressed else "UTF-8"
        raise ValueError(f"Cannot load {path}: it is corrupt, or is not {expected}: {error}") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def save_network(network: NetworkParts, path: str | os.PathLike[str]) -> None:
    """Write `network` to `path` atomically. Every format except JSON requires that all CPDs are tables."""
    suffix, is_compressed = _parse_suffix(Path(path))
    if suffix not in (".json", ".bif"):  # the other formats cannot store arbitrary labels
        network = _sanitize_with_warning(network, suffix)
    _, write = _FORMATS[suffix]
    data = write(network).encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(data, mtime=0) if is_compressed else data)


def is_json_path(path: str | os.PathLike[str]) -> bool:
    return _parse_suffix(Path(path))[0] == ".json"


def _parse_suffix(path: Path) -> tuple[str, bool]:
    """Return the suffix that selects the format of `path`, and whether the file is gzip-compressed."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise ValueError(
            f"The name {path.name!r} must end in one of {format_items(_FORMATS)}, which selects the format."
        )
    return suffix, name.endswith(".gz")


def _sanitize_with_warning(network: NetworkParts, suffix: str) -> NetworkParts:
    """Return `network` with labels that the format `suffix` accepts, and warn about the nodes that change."""
    sanitized = sanitize_labels(
        network, allow_numeric_states=suffix != ".xdsl"
    )  # SMILE's identifiers start with a letter
    if changed := [node for node in network.nodes if sanitized.states.get(node) != network.states[node]]:
        description = f"the labels or discretizers of {format_items(changed)}"
        emit_data_warning([f"A {suffix} file cannot store {description}. JSON and BIF can."])
    return sanitized
