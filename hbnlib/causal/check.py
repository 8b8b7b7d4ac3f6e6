"""`hb.check`: tests of the conditional independencies that a graph implies."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from hbnlib.causal.covariates import Covariate, Weights
from hbnlib.causal.generalized_covariance import ClusteredPairTests, CovarianceStatistics, PairTests, StackedResiduals
from hbnlib.causal.graph_data import check_no_lags, find_latent_nodes, prepare_graph_data
from hbnlib.causal.orientations import as_cpdag, find_consistent_dag
from hbnlib.causal.residuals import MIN_TEST_ROWS, Residuals
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath
from hbnlib.data.schema import Kind
from hbnlib.statistics.robust_variance import SamplingUnits
from hbnlib.utils.control import Control
from hbnlib.utils.validation import check_between, emit_data_warning, format_items

MAX_NODES = 500  # the number of tests is quadratic in the number of nodes

type _ConditioningSet = frozenset[Hashable]
type _Independency = tuple[Hashable, _ConditioningSet, Hashable, _ConditioningSet]  # two nodes, each with its set


def check(
    graph: Any,
    table: TableOrPath,
    *,
    alpha: float = 0.05,
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Hashable = "auto",
    clean: bool = True,
    na_values: NaValues = None,
) -> pd.DataFrame:
    """Test the conditional independence of each non-adjacent pair of columns, given the parents of both.

    The test is the generalized covariance measure, which handles nonlinear relations and mixed column types. Each test
    uses the rows in which all its columns are observed.

    Parameters
    ----------
    graph
        A DAG or a CPDAG, as a networkx graph or a list of arcs; or a result or a network. A node that has no column
        is latent, and only what the graph implies for the others is tested.
    table
        A DataFrame, or the path of a file that `read_table` can read.
    alpha
        The family-wise error rate: the probability that any independence of a true graph is marked as violated.
    kinds, weights, sampling_weights, clean, na_values
        As in `hb.fit`.
    cluster
        The column whose values identify groups of dependent rows. "auto" detects it, and None treats the rows as
        independent.

    Returns
    -------
    DataFrame
        One row per test, by increasing p-value: `a`, `b`, `given`, the chi-squared `statistic` and `dof` of the more
        significant of the test's two components, the `rows` used, the combined `p_value`, the `adjusted_p_value` by
        Holm's method, and whether the independence is `violated`.

    Examples
    --------
    >>> import hbnlib as hb
    >>> arcs = [("SES", "IQ"), ("SES", "PE"), ("PE", "CP"), ("IQ", "CP"), ("SES", "CP")]
    >>> check(arcs, hb.datasets.college_plans())[["a", "b", "given", "violated"]]
        a   b  given  violated
    0  IQ  PE  [SES]      True

    References
    ----------
    Holm (1979), "A simple sequentially rejective multiple test procedure", Scandinavian Journal of Statistics 6.
    """
    check_between("alpha", alpha, high=1)
    check_no_lags(graph)
    dag = find_consistent_dag(as_cpdag(graph))
    if len(dag) > MAX_NODES:
        raise ValueError(f"The graph has {len(dag):,} nodes; check supports at most {MAX_NODES}. Pass a subgraph.")
    variables = [node for node in dag if dag.degree[node]]
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values, cluster, variables=variables)
    encoded = prepare_graph_data(graph, table, options).in_canonical_order()
    latent = find_latent_nodes(dag, encoded)
    if absent := [node for node in latent if node not in encoded.schema]:
        emit_data_warning([f"These nodes have no column, and are treated as latent: {format_items(absent)}."])
    columns = {name: Covariate.from_table(encoded, name) for name in encoded.names}
    independencies = list(_list_implied_independencies(dag, columns, latent))
    units = None if encoded.clusters is None else SamplingUnits.from_table(encoded)
    statistics = _compute_statistics(dag, independencies, columns, Weights.from_table(encoded), units)
    node_indices = {node: index for index, node in enumerate(dag)}
    records = [
        (a, b, sorted(given_a | given_b, key=node_indices.__getitem__)) for a, given_a, b, given_b in independencies
    ]
    statistic, dof, p_values = statistics.compute_p_values()
    tests = pd.DataFrame(records, columns=["a", "b", "given"])
    tests = tests.assign(statistic=statistic, dof=dof.astype(int), rows=statistics.rows, p_value=p_values)
    if n_untested := (statistics.rows < MIN_TEST_ROWS).sum():
        emit_data_warning(
            [f"{n_untested:,} of the {len(independencies):,} independences have too few rows for a test."]
        )
    return _apply_holm_correction(tests[statistics.rows >= MIN_TEST_ROWS], alpha)


def _list_implied_independencies(
    dag: nx.DiGraph, observed: Collection[Hashable], latent: Collection[Hashable]
) -> Iterator[_Independency]:
    """Yield each pair that non-latent nodes d-separate, in topological order, with each node's conditioning set."""
    order = [node for node in nx.lexicographical_topological_sort(dag, key=repr) if node in observed]
    parents = {node: frozenset(dag.pred[node]) for node in order}
    non_latent = set(dag) - set(latent)
    for index, b in enumerate(order):
        for a in (a for a in order[:index] if a not in parents[b]):
            if parents[a] | parents[b] <= non_latent:
                yield a, parents[a], b, parents[b]
            elif (separator := nx.find_minimal_d_separator(dag, {a}, {b}, restricted=non_latent - {a, b})) is not None:
                yield a, frozenset(separator), b, frozenset(separator)


def _compute_statistics(
    dag: nx.DiGraph,
    independencies: list[_Independency],
    columns: Mapping[Hashable, Covariate],
    weights: Weights,
    units: SamplingUnits | None,
) -> CovarianceStatistics:
    """Return the test statistics of `independencies`, which are zero where no test is possible.

    In most pairs of a large graph, neither node is an ancestor of the other and each is conditioned on its parents.
    These are tested in batches and in both directions, because a dependence may cancel over either node's parents.
    With clustered `units`, every pair is tested separately.
    """

    @lru_cache(MAX_NODES)
    def fit_residuals(name: Hashable, given: _ConditioningSet) -> Residuals:
        return Residuals.fit(columns[name], [column for other, column in columns.items() if other in given], weights)

    parents = {name: frozenset(dag.pred[name]) for name in columns}
    ancestors = {name: nx.ancestors(dag, name) for name in columns}
    indices = {name: index for index, name in enumerate(columns)}
    stacked = StackedResiduals([fit_residuals(*family) for family in parents.items()])

    @lru_cache(1)  # consecutive independencies share their second column
    def build_tests(name: Hashable, given: _ConditioningSet) -> PairTests | ClusteredPairTests:
        residuals = fit_residuals(name, given)
        return ClusteredPairTests(residuals, weights, units) if units else PairTests(residuals, weights)

    @cache
    def test_against_all(name: Hashable) -> np.ndarray:
        return PairTests(fit_residuals(name, parents[name]), weights).test_batch(stacked)

    from_later, from_earlier = np.zeros((2, len(independencies), len(CovarianceStatistics._fields)))
    with Control().bar("tests", len(independencies)) as advance:
        for index, (a, given_a, b, given_b) in enumerate(independencies):
            advance(1)
            if not (len(fit_residuals(a, given_a).features) and len(fit_residuals(b, given_b).features)):
                continue
            if units or a in ancestors[b] or (given_a, given_b) != (parents[a], parents[b]):
                from_later[index] = build_tests(b, given_b).test_pair(fit_residuals(a, given_a))
            else:
                from_later[index] = test_against_all(b)[indices[a]]
                from_earlier[index] = test_against_all(a)[indices[b]]
    later = CovarianceStatistics(*from_later.T)
    earlier = CovarianceStatistics(*from_earlier.T)
    return later._replace(
        max_signed_score=np.maximum(later.max_signed_score, earlier.max_signed_score),
        n_signed=later.n_signed + earlier.n_signed,
    )


def _apply_holm_correction(tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Sort `tests` by p-value and add Holm's adjusted p-values."""
    # Small p-values underflow to 0, so the statistic breaks ties.
    order = np.lexsort([tests["dof"] - tests["statistic"], tests["p_value"]])
    tests = tests.iloc[order].reset_index(drop=True)
    adjusted = (tests["p_value"] * np.arange(len(tests), 0, -1)).clip(upper=1).cummax()
    return tests.assign(adjusted_p_value=adjusted, violated=adjusted < alpha)
