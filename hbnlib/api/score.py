"""`hb.score`: the score of a given graph on a table."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hbnlib.api.expected_table import build_expected_table
from hbnlib.api.problem import create_control, has_node_list
from hbnlib.data.encoding import EncodedTable, check_columns
from hbnlib.data.interventions import Interventions
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath, prepare_data
from hbnlib.data.schema import IgnoreReason, Kind
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.graphs.matrices import as_dag, to_matrix
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Problem
from hbnlib.scores import ScoreLike, resolve_score
from hbnlib.statistics.interventional_score import create_interventional_scorer
from hbnlib.statistics.scorer import graph_score


def score(
    dag: Any,
    table: TableOrPath,
    *,
    score: ScoreLike = "bic",
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    interventions: Interventions = None,
    clean: bool = True,
    na_values: NaValues = None,
) -> float:
    """Compute the score of a graph on a table.

    Missing values are imputed several times, from a graph that is learned from the table. The imputations do not
    depend on `dag`, so the scores of different graphs on the same columns can be compared.

    Parameters
    ----------
    dag
        A networkx graph, whose nodes are the columns to score; or a list of arcs, over all the table's columns.
    score
        "loglik", "aic", "bic", "bdeu" or "k2", one of `hb.scores` with its options, or a function.
    table, kinds, weights, sampling_weights, interventions, clean, na_values
        As in `learn`.

    Returns
    -------
    float
        The score on the natural log scale; higher is better.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"rain": [0, 0, 1, 1], "wet": [0, 0, 1, 1]})
    >>> round(score([], table, score="loglik"), 3), round(score([("rain", "wet")], table, score="loglik"), 3)
    (-5.545, -2.773)
    """
    resolved_score = resolve_score(score)
    graph = as_dag(dag)
    table = to_dataframe(table)
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values, interventions=interventions)
    encoded = prepare_data(table, options, columns=list(graph) if has_node_list(dag) else None)
    check_columns(graph, encoded.kinds)
    for name, column in encoded.schema.items():
        # A constant column adds nothing to any family's score. Other ignored columns would, if they were encoded.
        if column.ignore_reason not in (None, IgnoreReason.CONSTANT) and name in graph and graph.degree(name):
            raise ValueError(f"Column {name!r} has arcs but cannot be scored: {column.note}.")
    return compute_graph_score(resolved_score, encoded, to_matrix(graph.subgraph(encoded.names), encoded.names))


def compute_graph_score(score: ScoreLike, table: EncodedTable, arcs: np.ndarray) -> float:
    """Compute the score of `arcs`, indexed [parent, child], on all rows of `table`."""
    if table.values or table.has_missing.any():
        constraints = build_empty_constraints(table.n_variables)
        problem = Problem(table.in_canonical_order(), constraints, 0, create_control(progress=False))
        table = build_expected_table(problem)
    return graph_score(create_interventional_scorer(table, resolve_score(score).scorer), arcs)
