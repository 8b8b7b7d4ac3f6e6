"""Bayesian model averaging of queries over a weighted set of graphs."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from hbnlib import priors, scores
from hbnlib.api.network import Network
from hbnlib.cpds.cpt import CPT
from hbnlib.data.encoding import EncodedTable, check_columns
from hbnlib.inference.evidence import encode_case
from hbnlib.inference.exact.queries import compute_exact_posteriors
from hbnlib.inference.limits import check_table_size
from hbnlib.papers.heckerman import average_predictions

MAX_NETWORKS = 2000  # a larger set of graphs is replaced by a systematic sample of this size


class ModelAverager:
    """Averages queries over graphs, and caches the CPT of each family across graphs and queries.

    Graphs are arrays of parent set bitmasks, indexed [graph, child].
    """

    def __init__(self, table: EncodedTable, score: scores.Score) -> None:
        table.require_discrete("An averaged query")
        self._table = table
        self._cpt_cache: dict[tuple[int, int], np.ndarray] = {}
        self._prior = priors.K2() if isinstance(score, scores.K2) else priors.BDeu(getattr(score, "ess", 1.0))

    def query(
        self, graphs: np.ndarray, weights: np.ndarray, target: Any, evidence: Mapping[Any, Any], do: Mapping[Any, Any]
    ) -> pd.Series:
        """Average the posteriors of `target`, with each graph's weight multiplied by its probability of `evidence`.

        This equals averaging the joint distributions and then conditioning.
        """
        index = self._table.index
        kinds = self._table.kinds
        is_node_list = isinstance(target, list) or (isinstance(target, tuple) and target not in kinds)
        targets = list(target) if is_node_list else [target]
        names = [*targets, *evidence, *do]
        check_columns(names, kinds)
        for name in names:
            if name not in index:
                raise ValueError(f"Column {name!r} is not a node of the graphs: {self._table.notes[name]}.")
        query_variables = {index[name] for name in names}
        mutilated_graphs = np.where([name in do for name in index], 0, graphs)
        graphs, weights = _merge_graphs(_restrict_to_ancestors(mutilated_graphs, query_variables), weights)
        # Only the first query is validated and labeled, because that takes several times as long as inference.
        labeled = self._build_network(graphs[0].tolist(), query_variables).query(target, evidence=evidence, do=do)
        posteriors = []
        log_weights = np.log(weights)
        for graph_index, graph in enumerate(graphs.tolist()):
            network = self._build_network(graph, query_variables)
            scope = [network.numbering.index[name] for name in targets]
            (joint,), log_evidence = compute_exact_posteriors(network, encode_case(network, evidence, do), [scope])
            posteriors.append(joint[0])
            log_weights[graph_index] += log_evidence[0]
        return pd.Series(average_predictions(posteriors, log_weights), labeled.index, name=labeled.name)

    def _build_network(self, graph: list[int], query_variables: set[int]) -> Network:
        """Build the network over `query_variables` and the variables that have a child in `graph`."""
        names = self._table.names
        variables = [v for v in range(len(graph)) if v in query_variables or any(mask >> v & 1 for mask in graph)]
        states = {names[v]: self._table.states[v] for v in variables}
        parents = {names[v]: tuple(name for u, name in enumerate(names) if graph[v] >> u & 1) for v in variables}
        cpts = {names[v]: self._get_cpt(v, graph[v]) for v in variables}
        return Network.from_validated_tables(states, parents, cpts)

    def _get_cpt(self, child: int, parent_mask: int) -> np.ndarray:
        """Return the CPT of a family, which is fitted on first use."""
        if (child, parent_mask) not in self._cpt_cache:
            table = self._table
            parents = [v for v in range(table.n_variables) if parent_mask >> v & 1]
            family = [*parents, child]
            check_table_size(table.names[child], prod(len(table.states[v]) for v in family))
            prior = self._prior.family_weights({v: table.states[v] for v in family}, list(family))
            cpt = CPT.fitted(prior, table.codes[child], list(table.codes[parents]), table.weights)
            self._cpt_cache[child, parent_mask] = cpt.table
        return self._cpt_cache[child, parent_mask]


def _restrict_to_ancestors(graphs: np.ndarray, variables: set[int]) -> np.ndarray:
    """Keep only the arcs into `variables` and their ancestors. No other arc affects a query on `variables`."""
    n_variables = graphs.shape[1]
    ancestor_masks = np.full(len(graphs), sum(1 << variable for variable in variables))
    previous_masks = np.zeros(len(graphs), np.int64)
    while (ancestor_masks != previous_masks).any():
        previous_masks = ancestor_masks.copy()
        for child in range(n_variables):
            ancestor_masks |= graphs[:, child] * (ancestor_masks >> child & 1)
    return graphs * (ancestor_masks[:, None] >> np.arange(n_variables) & 1)


def _merge_graphs(graphs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum the weights of equal graphs. If more than MAX_NETWORKS remain, reduce them by systematic resampling."""
    has_weight = weights > 1e-16 * weights.sum()
    totals = pd.Series(weights[has_weight]).groupby([*graphs[has_weight].T]).sum()
    totals = totals.sort_values(ascending=False, kind="stable")
    graphs = totals.index.to_frame().to_numpy()
    weights = totals.to_numpy()
    if len(graphs) <= MAX_NETWORKS:
        return graphs, weights
    sampling_points = (np.arange(MAX_NETWORKS) + 0.5) / MAX_NETWORKS * weights.sum()
    indices, counts = np.unique(weights.cumsum().searchsorted(sampling_points), return_counts=True)
    return graphs[indices], counts.astype(float)
