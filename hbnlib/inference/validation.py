"""Validation of a network that was specified manually or read from a file."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hbnlib.data.limits import MAX_STATES
from hbnlib.graphs.knowledge import build_cycle_error
from hbnlib.utils.validation import create_unknown_name_error, format_items

LabelsByNode = dict[Hashable, tuple[Hashable, ...]]  # the states, or the parents, of each node


def validate_parts(
    states: Mapping[Any, Any], parents: Mapping[Any, Any], tables: Mapping[Any, Any], tolerance: float
) -> tuple[LabelsByNode, LabelsByNode, dict[Hashable, np.ndarray]]:
    """Validate and normalize `states`, `parents` and `tables`. A distribution must sum to 1 within `tolerance`."""
    for parameter, argument in ("states", states), ("parents", parents), ("tables", tables):
        if not isinstance(argument, Mapping):
            raise ValueError(f"The {parameter} must be a mapping with nodes as keys, not {type(argument).__name__}.")
        for node in argument:
            if node not in states:
                raise create_unknown_name_error("node", node, states)
    all_states, all_parents = validate_graph(states, parents)
    for node in states:
        if node not in tables:
            raise ValueError(f"Node {node!r} has no table.")
    return all_states, all_parents, validate_tables(all_states, all_parents, tables, tolerance)


def validate_graph(
    states: Mapping[Any, Any], parents: Mapping[Any, Any], continuous: Collection[Hashable] = ()
) -> tuple[LabelsByNode, LabelsByNode]:
    """Return the states and parents of each node as tuples, after checking that they define a DAG."""
    if not states:
        raise ValueError("A network needs at least one node.")
    all_states = {node: _validate_labels("states", node, states[node]) for node in states}
    all_parents = {node: _validate_labels("parents", node, parents.get(node, ())) for node in states}
    for node in states:
        if not 1 <= len(all_states[node]) <= MAX_STATES and node not in continuous:
            raise ValueError(f"Node {node!r} has {len(all_states[node]):,} states; it needs 1 to {MAX_STATES:,}.")
        for parent in all_parents[node]:
            if parent not in states:
                raise create_unknown_name_error(f"parent of {node!r},", parent, states)
    sort_topologically(all_parents)
    return all_states, all_parents


def validate_tables(
    states: LabelsByNode, parents: LabelsByNode, tables: Mapping[Any, Any], tolerance: float
) -> dict[Hashable, np.ndarray]:
    """Return `tables` as normalized arrays with one axis per parent and a last axis for the node."""
    arrays = {node: _reshape_table(node, table, states, parents[node]) for node, table in tables.items()}
    if not arrays:
        return arrays
    for node in _find_unnormalized_nodes(arrays):
        arrays[node] = _normalize_table(node, arrays[node], states, parents[node], tolerance)
    return arrays


def sort_topologically(parents: Mapping[Hashable, Sequence[Hashable]]) -> list[Hashable]:
    """Return the nodes in a topological order that depends only on the order of `parents`."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise build_cycle_error("The arcs", error) from None


def _validate_labels(parameter: str, node: Hashable, labels: Any) -> tuple[Hashable, ...]:
    """Return `labels` as a tuple, after checking that they are ordered, distinct and not missing."""
    if type(labels) in (list, tuple) and set(map(type, labels)) <= {str, int} and len(set(labels)) == len(labels):
        return tuple(labels)
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ValueError(f"The {parameter} of {node!r} must be a list, in the order of the table, not {labels!r}.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if not all(isinstance(label, Hashable) for label in labels) or len(set(labels)) < len(labels):
        raise ValueError(f"The {parameter} of {node!r} must be distinct labels, not {format_items(labels)}.")
    if any(label is None or label is pd.NA or label != label for label in labels):
        raise ValueError(f"One of the {parameter} of {node!r} is a missing value.")
    return labels


def _reshape_table(
    node: Hashable, argument: ArrayLike, states: LabelsByNode, parents: tuple[Hashable, ...]
) -> np.ndarray:
    shape = (*[len(states[parent]) for parent in parents], len(states[node]))
    try:
        table = np.array(argument, float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"The table of {node!r} is not a rectangular numeric array: {error}") from error
    matrix_shape = (prod(shape[:-1]), shape[-1])
    if table.shape not in (shape, matrix_shape):
        raise ValueError(
            f"The table of {node!r} has shape {table.shape}. It needs {matrix_shape}: a row for each configuration "
            f"of the parents ({format_items(parents) or 'none'}) and a column for each state."
        )
    return table.reshape(shape)


def _find_unnormalized_nodes(tables: dict[Hashable, np.ndarray]) -> list[Hashable]:
    """Return the nodes whose tables have a negative or NaN entry, or a row that does not sum to 1.

    One vectorized pass over all tables is much faster than one pass per table.
    """
    nodes = list(tables)
    cells = np.concatenate([table.ravel() for table in tables.values()])
    n_rows = [table.size // table.shape[-1] for table in tables.values()]
    widths = np.repeat([table.shape[-1] for table in tables.values()], n_rows)
    sums = np.add.reduceat(np.where(cells >= 0, cells, np.nan), widths.cumsum() - widths)
    # Rounding error is tolerated, so that a saved table is loaded bit for bit.
    node_indices = np.arange(len(nodes)).repeat(n_rows)[~(abs(sums - 1) <= 1e-12)]
    return [nodes[index] for index in dict.fromkeys(node_indices.tolist())]


def _normalize_table(
    node: Hashable, table: np.ndarray, states: LabelsByNode, parents: tuple[Hashable, ...], tolerance: float
) -> np.ndarray:
    if not table.min() >= 0:
        raise ValueError(f"The table of {node!r} contains {table.min()}, which is not a probability.")
    sums = table.sum(axis=-1, keepdims=True)
    errors = abs(sums - 1)
    if errors.max() > tolerance:
        cell = np.unravel_index(errors.argmax(), errors.shape)
        assignment = ", ".join(
            f"{parent}={states[parent][code]!r}" for parent, code in zip(parents, cell, strict=False)
        )
        condition = f" given {assignment}" if assignment else ""
        raise ValueError(f"The probabilities of {node!r}{condition} sum to {sums[cell]:g}, not 1.")
    return table / sums
