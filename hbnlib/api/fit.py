"""`hb.fit`: parameter estimation for a given graph."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hbnlib.api.cpts import fit_cpts
from hbnlib.api.network import Network
from hbnlib.api.problem import has_node_list
from hbnlib.data.encoding import EncodedTable, check_table
from hbnlib.data.interventions import Interventions
from hbnlib.data.limits import MAX_STATES
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath, prepare_data
from hbnlib.data.schema import Kind, Order, match_values
from hbnlib.fitting.dependent_rows import assign_sampling_units, discount_cpt_counts
from hbnlib.fitting.em import EMOptions
from hbnlib.fitting.regressions import ModelSelector, fit_models
from hbnlib.fitting.training_data import TrainingData
from hbnlib.graphs.matrices import as_dag
from hbnlib.inference.dispatch import assign_most_probable_states
from hbnlib.inference.evidence import encode_rows
from hbnlib.inference.limits import MAX_TABLE_CELLS, check_table_size
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.inference.validation import LabelsByNode
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.priors import BDe, BDeu, Prior, resolve_prior
from hbnlib.statistics.mixtures import Mixture
from hbnlib.utils.control import Control
from hbnlib.utils.validation import check_between, check_choice, check_integer, create_unknown_name_error, format_items

_LATENT_RESTARTS = 20
# For a learned graph: the cells of one E step over all rows, above which only observed values are counted.
_MAX_E_STEP_CELLS = 2**28
_LEARNED_EM_OPTIONS = EMOptions(tolerance=1e-6, max_steps=30)


def fit(
    dag: Any,
    table: TableOrPath,
    *,
    nodes: Literal["auto", "linear"] = "auto",
    prior: str | Prior | None = "auto",
    hidden: Mapping[Hashable, int] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    cluster: Hashable = "auto",
    strata: Hashable = None,
    interventions: Interventions = None,
    clean: bool = True,
    na_values: NaValues = None,
    kinds: Mapping[Hashable, Kind] | None = None,
    restarts: int | None = None,
    tolerance: float = 1e-9,
    max_steps: int = 5000,
    seed: int = 0,
    progress: bool | None = None,
) -> Network:
    """Fit the conditional distribution of each node of a graph. Missing values and latent variables are handled by EM.

    Parameters
    ----------
    dag
        A networkx graph, whose nodes are the columns to fit; or a list of arcs, over all the table's columns.
    table
        A DataFrame, or the path of a file that `read_table` can read.
    nodes
        "auto" gives unordered categories a conditional probability table (CPT), and any other family the regression
        selected for its data. "linear" is the textbook model: linear Gaussian, and logistic for discrete nodes.
    prior
        The Dirichlet prior of the CPTs: one of `hb.priors`, "bdeu", "k2", or None for maximum likelihood. "auto" is
        `BDeu(ess=1)`. An explicit prior requests a CPT at every node, so continuous columns are then binned.
    hidden
        The number of states of each latent variable: a node that has no column. The states are labeled from 0.
        Such a network has a CPT at every node too.
    weights, sampling_weights, interventions, clean, na_values, kinds
        As in `learn`.
    cluster
        The column whose values identify groups of dependent rows, such as schools or patients. Standard errors are
        then cluster-robust, and no estimate changes. "auto" detects such a column, or else autocorrelated rows.
        None treats the rows as independent.
    strata
        The column of a survey's strata, within which `cluster` has the primary sampling units. Standard errors are
        then design-based, by Taylor linearization.
    restarts
        The number of EM runs for CPTs, of which the best is kept. By default 20 with latent variables, and otherwise 1.
    tolerance, max_steps
        A run stops when an iteration gains less than `tolerance` per observation, or after `max_steps` iterations.
    seed
        The random seed of EM's initializations and imputations.
    progress
        Whether a long fit shows a progress bar. By default it does in a terminal or an interactive notebook.

    Returns
    -------
    Network
        Its `summary` has the slopes and their standard errors, and its `posterior` has the counts of the CPTs.

    Examples
    --------
    >>> import hbnlib as hb
    >>> tosses = pd.DataFrame({"coin": ["heads", "heads", "tails"]})
    >>> fit([], tosses, prior=hb.priors.BDeu(ess=2)).query("coin").round(2).to_dict()
    {'heads': 0.6, 'tails': 0.4}
    >>> fit([("age", "glucose")], hb.datasets.pima(gaps=True).dropna(), nodes="linear").summary().round(2)
      source   target   shape  slope  standard_error
    0    age  glucose  linear   1.04            0.14
    """
    check_choice("value of nodes", nodes, ("auto", "linear"))
    is_default_prior = isinstance(prior, str) and prior == "auto"
    resolved_prior: Prior | None = None
    if prior is not None:
        resolved_prior = BDeu() if is_default_prior else resolve_prior(prior)
    table = to_dataframe(table)
    check_table(table)
    hidden = _validate_hidden(hidden, table)
    options = DataOptions(
        kinds, weights, sampling_weights, clean, na_values, cluster, strata, interventions=interventions
    )
    graph = _build_graph(dag, table, hidden, options)
    check_integer("restarts", 1 if restarts is None else restarts, minimum=1)
    check_between("tolerance", tolerance)
    check_integer("max_steps", max_steps, minimum=1)
    check_integer("seed", seed)
    only_cpts = bool(hidden or (resolved_prior and not is_default_prior))
    if only_cpts and nodes == "linear":
        raise ValueError("nodes='linear' fits regressions, which take neither a Dirichlet prior nor hidden nodes.")

    parents = {node: tuple(graph.pred[node]) for node in graph}
    em_options = EMOptions(restarts or (_LATENT_RESTARTS if hidden else 1), tolerance, max_steps, seed, progress)
    options = replace(options, variables=[node for node in graph if graph.degree[node]])
    if isinstance(resolved_prior, BDe):
        training = _encode_with_prior_network(resolved_prior.network, parents, table, options, hidden)
        return _fit_network(training, None, resolved_prior, em_options)
    columns = [node for node in graph if node not in hidden]
    encoded = prepare_data(table, options, columns=columns, keep_unused=True)
    if encoded.has_missing.any():
        # The imputations depend on the row order, and the design must not change an estimate.
        encoded = replace(replace(encoded, design=None).in_canonical_order(), design=encoded.design)
    training = TrainingData.from_table(parents, encoded, hidden)
    if only_cpts and encoded.values:
        training.discretize_by_bins(encoded)
    assign_sampling_units(training, encoded, not only_cpts and nodes == "auto" and cluster is not None)
    selector = None if only_cpts else ModelSelector(nodes == "linear", pseudocount=1.0 if resolved_prior else 0.0)
    network = _fit_network(training, selector, resolved_prior, em_options)
    return replace(network, data_changes=encoded.changes)


def fit_learned_graph(
    table: EncodedTable,
    arcs: np.ndarray,
    labels: Mapping[int, np.ndarray] | None = None,
    mixtures: Mapping[int, Mixture] | None = None,
    seed: int = 0,
    refit_mixtures: bool = False,
) -> Network:
    """Fit a learned graph. Where `fit` would raise a size error, this approximates and records that in `notes`.

    `labels` has the mixture component of each row, for the continuous variables that have components. Labels without
    `mixtures` are a paper's discretization, and get that paper's network: a CPT at every node. `refit_mixtures`
    estimates the components from the labeled rows of `table`, for a search that did not use all rows.
    """
    names = table.names
    labels = labels or {}
    mixtures = mixtures or {}
    parents: LabelsByNode = dict.fromkeys(table.schema, ())
    input_order = np.array([table.index[name] for name in table.schema if name in table.index], int)
    for child, name in enumerate(names):
        parents[name] = tuple(names[parent] for parent in input_order[arcs[input_order, child]].tolist())
    training = TrainingData.from_table(parents, table)
    assign_sampling_units(training, table, detects_autocorrelation=True)
    if mixtures and len(mixtures) <= len(table.values) / 2:
        # If most columns are unimodal, a mixture is rarely a discrete variable observed with noise, and discretizing it
        # would discard the variation within its components.
        labels = {}
    for variable, codes in labels.items():
        training.discretize_by_labels(names[variable], codes, mixtures.get(variable), refit_mixtures)
    only_cpts = labels and not mixtures and all(training.states.values())
    max_cells_per_row = max(2**12, _MAX_E_STEP_CELLS // table.n_rows)
    selector = None if only_cpts else ModelSelector(is_graph_learned=True)
    network = _fit_network(training, selector, BDeu(), replace(_LEARNED_EM_OPTIONS, seed=seed), max_cells_per_row)
    return replace(network, data_changes=tuple(change for change in table.changes if change.affects_estimates))


def _fit_network(
    training: TrainingData,
    selector: ModelSelector | None,
    prior: Prior | None,
    em_options: EMOptions,
    max_cells_per_row: int | None = None,
) -> Network:
    """Fit the CPD of every node. Without a `selector`, each is a CPT.

    `max_cells_per_row` limits the cost of EM. If it is given, a large network is approximated instead of rejected.
    """
    regression_nodes = selector.find_regression_nodes(training) if selector else set()
    states = training.states
    needs_sparse_cpt = False
    for node, column in training.schema.items():
        if column.order is Order.NUMERIC and node not in regression_nodes:  # a CPT treats the numbers as nominal codes
            training.columns[node] = replace(column, order=None)
        family = [training.columns[member] for member in (*training.parents[node], node)]
        n_cells = prod(len(member.states) for member in family)
        if n_cells > MAX_TABLE_CELLS and (not selector or selector.uses_cpt(family)):
            # A few high-cardinality columns get a sparse CPT. Too many parent configurations indicate a wrong graph.
            n_configurations = n_cells // len(column.states)
            if not selector or (max_cells_per_row is None and n_configurations > MAX_TABLE_CELLS):
                check_table_size(node, n_cells)
            needs_sparse_cpt = True
    if selector and (regression_nodes or needs_sparse_cpt):
        parts = fit_models(training, selector, em_options.seed, Control(progress=em_options.progress))
    else:
        pseudocounts = prior.weights(states, training.parents) if prior else None
        parts = fit_cpts(training, pseudocounts, em_options, max_cells_per_row)
    return Network.from_parts(discount_cpt_counts(parts, training))


def _encode_with_prior_network(
    model: NetworkParts,
    parents: LabelsByNode,
    table: pd.DataFrame,
    options: DataOptions,
    hidden: Mapping[Hashable, int],
) -> TrainingData:
    """Encode `table` with the states and discretizers of `model`, the network of a BDe prior."""
    prepared = prepare_data(table, options, columns=[])
    variables = [model.numbering.get_index(node) for node in parents]
    for node, n_states in hidden.items():
        if n_states != len(model.states[node]):
            raise ValueError(f"{node!r} has {len(model.states[node])} states in the prior network, not {n_states}.")
    for node, kind in (options.kinds or {}).items():
        if node in parents and kind != model.schema[node].kind:
            raise ValueError(f"{node!r} is {model.schema[node].kind} in the prior network, so it cannot be {kind}.")
    rows = table.iloc[prepared.rows][[node for node in parents if node in table.columns]]
    for node in rows.columns.intersection(list(prepared.na_values)):
        rows[node] = rows[node].mask(match_values(rows[node], prepared.na_values[node]))
    evidence = assign_most_probable_states(model, encode_rows(model, rows), variables)
    codes = dict(zip(parents, evidence.codes[variables], strict=True))
    discretizers = {node: discretizer for node, discretizer in model.readings.items() if node in parents}
    training = TrainingData(parents, prepared.n_rows, prepared.weights, dict(model.schema), codes, discretizers)
    training.set_interventions(prepared)
    if names := [node for node, mask in training.interventions.items() if (codes[node][mask] < 0).any()]:
        raise ValueError(f"A BDe prior needs the values that interventions sets, which {format_items(names)} lacks.")
    assign_sampling_units(training, prepared, detects_autocorrelation=False)
    return training


def _validate_hidden(hidden: Mapping[Hashable, int] | None, table: pd.DataFrame) -> dict[Hashable, int]:
    if not isinstance(hidden, Mapping | None):
        raise ValueError(f"hidden must map each hidden node to its number of states, as in {{'H': 2}}, not {hidden!r}.")
    for node, n_states in (hidden or {}).items():
        check_integer(f"The number of states of {node!r}", n_states, minimum=1)
        check_between(f"The number of states of {node!r}", n_states, 0, MAX_STATES + 1)
        if node in table.columns:
            raise ValueError(f"{node!r} cannot be hidden, as the table has such a column. Drop the column first.")
    return dict(hidden or {})


def _build_graph(dag: Any, table: pd.DataFrame, hidden: Mapping[Hashable, int], options: DataOptions) -> nx.DiGraph:
    """Validate `dag` and return it with all its nodes, in the order in which the network will list them."""
    graph = as_dag(dag)
    weights = options.sampling_weights if options.weights is None else options.weights
    weight_column = weights if isinstance(weights, Hashable) else None
    for node in hidden:
        if node not in graph:
            raise create_unknown_name_error("hidden node", node, list(graph))
    for node in graph:
        if node not in hidden and node not in table.columns:
            error = create_unknown_name_error("column", node, table.columns.tolist())
            raise ValueError(f"{error} Declare a latent variable in hidden=.")
    if weight_column in graph:
        raise ValueError(f"Column {weight_column!r} holds the weights, so it cannot be a node.")
    if not has_node_list(dag):
        arcs = graph.edges
        design_options = options.cluster, options.strata, options.interventions
        design_columns = {name for name in design_options if isinstance(name, Hashable)} - {"auto"}
        nodes = [name for name in table.columns if name in graph or name not in {weight_column, *design_columns}]
        graph = nx.DiGraph()
        graph.add_nodes_from([*nodes, *hidden])
        graph.add_edges_from((parent, child) for parent in list(graph) for _, child in arcs([parent]))
    if len(graph) == len(hidden):
        raise ValueError("The graph has no node that is a column of the table.")
    return graph
