"""Preparation of the table columns that correspond to the nodes of a graph."""

from collections.abc import Hashable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import networkx as nx

from hbnlib.causal.orientations import as_cpdag
from hbnlib.data.encoding import EncodedTable, check_table
from hbnlib.data.preparation import DataOptions, TableOrPath, normalize_na_values, prepare_data
from hbnlib.data.schema import IgnoreReason
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.utils.validation import create_unknown_name_error, format_items

MIN_TYPO_SIMILARITY = 0.85  # difflib's ratio: one wrong letter in seven, or one missing in four


def prepare_graph_data(graph: Any, table: TableOrPath, options: DataOptions) -> EncodedTable:
    """Encode the nodes of `graph` and `options.variables`. A result's kinds, `na_values` and cluster are defaults."""
    check_no_interventions(graph)
    nodes = list(as_cpdag(graph))
    table = to_dataframe(table)
    check_table(table)
    if not (columns := [node for node in nodes if node in table.columns]):
        raise ValueError(f"The table has none of the graph's nodes: {format_items(nodes)}.")
    unused_names = [str(name).casefold() for name in table.columns if name not in nodes]
    for node in nodes:
        # A node such as 'Educ' beside the column 'educ' is a typo, and not a latent variable.
        if node not in table.columns and get_close_matches(
            str(node).casefold(), unused_names, cutoff=MIN_TYPO_SIMILARITY
        ):
            raise ValueError(
                f"{create_unknown_name_error('column', node, table.columns.tolist())} If the node is latent, rename it."
            )
    columns += [name for name in table.columns if name in options.variables]
    kinds = {name: kind for name, kind in getattr(graph, "kinds", {}).items() if name in columns}
    na_values = {name: values for name, values in getattr(graph, "na_values", {}).items() if name in columns}
    kinds |= options.kinds or {}
    na_values |= normalize_na_values(options.na_values, table.columns)
    options = replace(options, kinds=kinds, na_values=na_values)
    cluster = getattr(graph, "cluster", None)
    if options.detects_cluster and cluster is not None and cluster in (*table.columns, *table.index.names):
        options = replace(options, cluster=cluster)
    return prepare_data(table, options, columns=columns, keep_unused=True).narrowed()


def find_latent_nodes(graph: nx.DiGraph, table: EncodedTable) -> list[Hashable]:
    """Return the nodes without a usable column. A constant column is not latent: it is already conditioned on."""
    constants = {name for name, column in table.schema.items() if column.ignore_reason is IgnoreReason.CONSTANT}
    return [node for node in graph if node not in table.index and node not in constants]


def check_no_interventions(graph: Any) -> None:
    if getattr(graph, "intervention_targets", ()):
        raise ValueError(
            "The graph was learned with interventions, but observational rows are required. Pass result.cpdag with "
            "only those rows, or use result.network.query(do=...)."
        )


def check_no_lags(graph: Any) -> None:
    if len(getattr(graph, "lagged", ())):
        raise ValueError(
            "The graph has lags, but independent rows are required. For an effect in a time series, compare "
            "network.forecast(recent, do=...) at two values. If the row order is arbitrary, learn with lags=0."
        )
