"""The native JSON format, which stores a network without loss."""

import json
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from hbnlib.cpds.base import NodeModel
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.discretizers import Discretizer, Ignored
from hbnlib.data.schema import Order, Schema
from hbnlib.data.time_types import Lag, LevelModel, Timing
from hbnlib.inference.network_parts import FitRecord, NetworkParts, build_column
from hbnlib.inference.validation import LabelsByNode, validate_graph, validate_tables
from hbnlib.io.networks.json_schema import TAGS, build_instance, deserialize_value, get_saved_values, serialize_value
from hbnlib.io.networks.labels import deserialize_label, serialize_label

FORMAT = "hbnlib network"
VERSION = 3  # version 1 holds only tables; `json_schema` migrates the models of version 2

_CPT_ARRAYS = ("table", "prior", "counts", "imputed")


def write_json(network: NetworkParts) -> str:
    """Return `network` as JSON text, with one line for each node."""
    node_indices = {node: v for v, node in enumerate(network.nodes)}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if record := network.record:
        values = get_saved_values(record)
        header["fit"] = values | {key: serialize_label(values[key]) for key in ("score", "log_likelihood")}
    if timing := network.timing:
        header["timing"] = {key: serialize_label(value) for key, value in get_saved_values(timing).items()}
    lines = []
    for node, model in network.models.items():
        entry = serialize_column(network, node) | {
            "parents": [node_indices[parent] for parent in network.parents[node]]
        }
        if isinstance(model, CPT):
            arrays = {key: array for key in _CPT_ARRAYS if (array := getattr(model, key)) is not None}
            entry |= {key: array.reshape(-1, model.n_states).tolist() for key, array in arrays.items()}
        else:
            entry["model"] = serialize_value(model)
        curves = [network.curves.get((parent, node)) for parent in network.parents[node]]
        if any(curve is not None for curve in curves):
            entry["curves"] = serialize_value(tuple(curves))
        lines.append(json.dumps(entry, ensure_ascii=False, allow_nan=False))
    return json.dumps(header, allow_nan=False)[:-1] + ', "nodes": [\n' + ",\n".join(lines) + "\n]}\n"


def read_json(data: bytes) -> NetworkParts:
    """Parse a JSON file of any released format version. An invalid file raises a ValueError."""
    try:
        content = json.loads(data.decode("utf-8-sig"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is corrupt, or is not JSON: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError("it is JSON, but not a network that hbnlib saved.")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it has format version {version}, from a newer hbnlib; this one reads up to {VERSION}.")
    try:
        if version not in range(1, VERSION + 1):
            raise ValueError(f"unknown format version {version!r}")
        return _deserialize_network(content)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        AssertionError,
        RecursionError,
    ) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"it is corrupt: {cause}") from error


def serialize_column(network: NetworkParts, node: Hashable) -> dict[str, Any]:
    """Return the JSON entry for a node's column schema, discretizer and note, without its parents and CPD."""
    column = network.schema[node]
    entry = {"name": serialize_label(node), "states": list(map(serialize_label, column.states))}
    if column.order:
        entry["order"] = column.order
    if column.missing_codes:
        entry["missing_codes"] = list(map(serialize_label, column.missing_codes))
    if discretizer := network.readings.get(node):
        arrays = {key: array.tolist() for key, array in get_saved_values(discretizer).items()}
        entry["reading"] = {"kind": TAGS[type(discretizer)]} | arrays
    if node in network.notes:
        entry["note"] = network.notes[node]
    return entry


def deserialize_columns(
    entries: list[dict[str, Any]],
) -> tuple[Schema, dict[Hashable, Discretizer], dict[Hashable, str]]:
    """Return the schema, discretizers and notes from the entries that `serialize_column` produced."""
    schema = {}
    discretizers = {}
    notes = {}
    for entry in entries:
        node = deserialize_label(entry["name"])
        if node in schema:
            raise ValueError(f"{node!r} is declared twice.")
        states = tuple(map(deserialize_label, entry["states"]))
        if "reading" in entry:
            arrays = dict(entry["reading"])
            discretizer = build_instance(arrays.pop("kind"), arrays)
            discretizers[node] = discretizer
            if len(states) != (1 if isinstance(discretizer, Ignored) else len(discretizer.state_means)):
                raise ValueError(f"the discretizer of {node!r} does not match its states.")
        if "note" in entry:
            notes[node] = str(entry["note"])
        order = Order(entry["order"]) if "order" in entry else None
        column = build_column(node, states, discretizers.get(node), order)
        schema[node] = replace(column, missing_codes=tuple(map(deserialize_label, entry.get("missing_codes", ()))))
    return schema, discretizers, notes


def _deserialize_network(content: dict[str, Any]) -> NetworkParts:
    schema, discretizers, notes = deserialize_columns(content["nodes"])
    states: LabelsByNode = {node: column.states for node, column in schema.items()}
    entries = dict(zip(states, content["nodes"], strict=True))
    names = dict(enumerate(states))
    parent_names = {node: [names[parent] for parent in entry["parents"]] for node, entry in entries.items()}
    non_tabular_nodes = {node for node, entry in entries.items() if "model" in entry}
    states, parents = validate_graph(
        states, parent_names, continuous={node for node in non_tabular_nodes if not states[node]}
    )
    tables = {node: entry["table"] for node, entry in entries.items() if node not in non_tabular_nodes}
    tables = validate_tables(states, parents, tables, 1e-9)
    models = {}
    curves = {}
    for node, entry in entries.items():
        if node in non_tabular_nodes:
            model = _validate_model(node, deserialize_value(entry["model"]), states, parents[node])
        else:
            array_keys = ["prior", "counts"] if "fit" in content or "counts" in entry else []
            if "imputed" in entry:
                array_keys.append("imputed")
            model = CPT(
                tables[node], *(_deserialize_cpt_array(node, key, entry[key], tables[node].shape) for key in array_keys)
            )
        if "error_scale" in entry and node in non_tabular_nodes:
            model = model.less_sure(float(entry["error_scale"]) ** 2 * np.eye(model.n_parameters))
        models[node] = model
        for parent, curve in zip(parents[node], deserialize_value(entry.get("curves", [])), strict=False):
            if curve is not None:
                curves[parent, node] = curve.reshape(len(curve), 1 + (model.n_states or 3))
    record = _deserialize_fit_record(content["fit"]) if content.get("fit") else None
    timing = _deserialize_timing(content["timing"], schema) if "timing" in content else None
    return NetworkParts(schema, parents, models, discretizers, notes, record, timing, curves)


def _deserialize_timing(content: dict[str, Any], schema: Schema) -> Timing:
    timing = build_instance("timing", {key: deserialize_label(value) for key, value in content.items()})
    lags = (node for node in schema if isinstance(node, Lag))
    if not 0 < timing.step < math.inf or any(lag.steps < 1 or lag.column not in schema for lag in lags):
        raise ValueError(f"its time step, {timing.step}, or one of its lags is invalid.")
    levels = tuple(map(LevelModel._make, timing.levels))
    return replace(timing, groups=tuple(timing.groups), step=float(timing.step), levels=levels)


def _deserialize_fit_record(fit: dict[str, Any]) -> FitRecord:
    return FitRecord(
        None if fit["score"] is None else float(deserialize_label(fit["score"])),
        float(deserialize_label(fit["log_likelihood"])),
        tuple(map(float, fit["objective"])),
        tuple(map(float, fit["starts"])),
        bool(fit["converged"]),
    )


def _deserialize_cpt_array(node: Hashable, key: str, numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(numbers, float).reshape(shape)
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"the {key} of {node!r} must be finite and non-negative.")
    return array


def _validate_model(node: Hashable, model: object, states: LabelsByNode, parents: tuple[Hashable, ...]) -> NodeModel:
    """Return `model` if it is a CPD that matches the states and parents of `node`, and otherwise raise an error."""
    if not isinstance(model, NodeModel) or (model.n_states, len(model.arcs())) != (len(states[node]), len(parents)):
        raise ValueError(f"the model of {node!r} does not match its states and parents.")
    parent_values = [np.array([len(states[parent]) - 1 if states[parent] else 0.0]) for parent in parents]
    # Evaluate the CPD once, so that inconsistent components fail at load time and not in a later query.
    model.from_noise(np.zeros(1), parent_values)
    return model
