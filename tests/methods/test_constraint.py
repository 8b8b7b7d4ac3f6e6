"""PC, MMHC and BNSvo, against d-separation, pgmpy and naive implementations."""

import pickle
import signal
import threading
from dataclasses import replace
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive import constraint as naive
from naive.graphs import generate_random_dag, to_digraph

import hbnlib as hb
from hbnlib.api.problem import build_problem
from hbnlib.data.encoding import encode
from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.methods import MMHC, PC, BNSvo
from hbnlib.methods.registry import resolve_method
from hbnlib.search.orientation import orient_skeleton
from hbnlib.search.skeleton import initialize_skeleton
from hbnlib.statistics.covariance_score import build_rank_features, create_covariance_scorer
from hbnlib.statistics.independence import STATISTIC, compute_test_statistics, create_cached_tests, run_in_parallel
from hbnlib.statistics.partial_correlation import create_rank_test
from hbnlib.utils.control import Control

METHODS = ["pc", "pc-stable", "mmhc", "bnsvo", "ibnsvo", BNSvo(orientation="score")]
parametrize_methods = pytest.mark.parametrize("method", METHODS, ids=[*METHODS[:-1], "bnsvo-by-score"])


def build_oracle_test(arcs):
    """A d-separation oracle: Fisher's z on the true correlations of a linear network, as if from 1e12 rows."""
    n = len(arcs)
    rng = np.random.default_rng(0)
    effects = np.linalg.inv(np.eye(n) - arcs * rng.uniform(0.5, 1, (n, n)))
    covariance = effects.T @ effects
    deviations = np.sqrt(covariance.diagonal())
    table = encode(pd.DataFrame(rng.normal(size=(50, n))))
    exact = covariance / np.outer(deviations, deviations)
    scorer = create_covariance_scorer(build_rank_features(table), table, 0)._replace(correlations=exact, size=1e12)
    return create_rank_test(table, 0)._replace(scorer=scorer)


@pytest.fixture(scope="module")
def oracles():
    rng = np.random.default_rng(0)
    return [
        (arcs, build_oracle_test(arcs))
        for arcs in (generate_random_dag(rng, 7, rng.uniform(0.15, 0.7)) for _ in range(100))
    ]


@pytest.fixture(scope="module")
def alarm():
    return hb.datasets.network("alarm").sample(3000, seed=1)


def build_empty_problem(n, knowledge=None):
    return build_problem(pd.DataFrame(np.eye(n, dtype=bool)), Control(), knowledge=knowledge)


def get_skeleton(graph):
    return set(map(frozenset, graph.edges))


def sample_codes(network, n_rows, seed):
    """Return a sample as integers [row, variable], and as a table whose names sort in that order."""
    sample = hb.datasets.network(network).sample(n_rows, seed=seed)
    rows = np.column_stack([pd.factorize(sample[name])[0] for name in sample])
    return rows, pd.DataFrame(rows).astype("category").rename(columns="{:02}".format)


def to_integer_edges(edges):
    return {frozenset(map(int, edge)) for edge in edges}


def test_build_oracle_test_matches_d_separation(oracles):
    for arcs, test in oracles[:20]:
        graph = to_digraph(arcs)
        for given in naive.list_subsets(range(1, 7), range(4)):
            others = np.setdiff1d(range(1, 7), given).astype(np.int64)
            separated = compute_test_statistics(test, 0, np.array(given, np.int64), others)[:, STATISTIC] < 1
            assert separated.tolist() == [nx.is_d_separator(graph, 0, y, set(given)) for y in others.tolist()]


def test_pc_recovers_alarm_with_oracle():
    arcs = nx.to_numpy_array(hb.datasets.network("alarm").dag, dtype=bool)
    problem = build_empty_problem(37)
    found = PC(max_sets=None).run_with_test(build_oracle_test(arcs), problem)
    assert (compute_cpdag(found.arcs, problem.constraints) == compute_cpdag(arcs, problem.constraints)).all()


@pytest.mark.parametrize(("stable", "orientation"), list(product([True, False], ["separating-sets", "checked-sets"])))
def test_pc_recovers_cpdag_with_oracle(oracles, stable, orientation):
    problem = build_empty_problem(7)
    for arcs, test in oracles:
        found = PC(stable=stable, orientation=orientation).run_with_test(test, problem)
        assert (compute_cpdag(found.arcs, problem.constraints) == compute_cpdag(arcs, problem.constraints)).all()


def test_pc_recovers_cpdag_with_oracle_and_knowledge(oracles):
    rng = np.random.default_rng(1)
    for arcs, test in oracles:
        forbidden = np.argwhere(~arcs & ~np.eye(7, dtype=bool) & (rng.random((7, 7)) < 0.4)).tolist()
        required = np.argwhere(arcs & (rng.random((7, 7)) < 0.2)).tolist()
        problem = build_empty_problem(7, hb.Knowledge(forbidden=forbidden, required=required))
        found = PC().run_with_test(test, problem)
        assert (compute_cpdag(found.arcs, problem.constraints) == compute_cpdag(arcs, problem.constraints)).all()


def test_find_edges_keeps_true_edges_with_oracle(oracles):
    def find_edges(method, test):
        testers = create_cached_tests(test, 0.05)
        return method.find_edges(
            testers, initialize_skeleton(testers, build_empty_constraints(7).required, Control()), Control()
        )

    for arcs, test in oracles:
        assert (find_edges(MMHC(max_sets=None), test) == arcs | arcs.T).all()
        assert find_edges(BNSvo(), test)[arcs].all()


@pytest.mark.parametrize(("network", "max_order"), [("asia", 5), ("sachs", 1), ("sachs", 3)])
def test_pc_stable_skeleton_matches_pgmpy(network, max_order):
    from pgmpy.causal_discovery import PC as PgmpyPC

    rows, table = sample_codes(network, 500, seed=2)
    p_value = naive.build_p_value_function(rows, rows_per_dof=5)

    def is_independent(a, b, given, significance_level):
        return (p_value(int(a), int(b), map(int, given)) or 0) > significance_level

    baseline = PgmpyPC("stable", is_independent, significance_level=0.05, max_cond_vars=max_order, show_progress=False)
    actual = hb.learn(table, method=PC(alpha=0.05, dof="nominal", rows_per_dof=5, max_order=max_order))
    assert get_skeleton(actual.dag) == get_skeleton(baseline.fit(table).skeleton_)


@pytest.mark.parametrize("network", ["asia", "sachs", "child"])
def test_bnsvo_matches_naive_implementation(network):
    rows, table = sample_codes(network, 600, seed=3)
    p_value = naive.build_p_value_function(rows, rows_per_dof=10)
    for depth, improved in product(range(3), [False, True]):
        edges, orders = naive.run_bnsvo(rows, p_value, 0.05, depth, improved)
        result = hb.learn(table, method=BNSvo(depth=depth, improved=improved))
        assert to_integer_edges(result.dag.edges) == edges
        assert result.details["tests_by_order"] == np.bincount(orders).tolist()
        assert (result.stats.tests, result.stats.highest_order) == (len(orders), max(orders))


@pytest.mark.parametrize("network", ["asia", "sachs", "child"])
def test_mmhc_skeleton_matches_naive_implementation(network):
    rows, table = sample_codes(network, 600, seed=4)
    edges = naive.run_mmpc(rows.shape[1], naive.build_p_value_function(rows, rows_per_dof=5, adjusted=True), 0.05)
    result = hb.learn(table, method=MMHC(alpha=0.05, rows_per_dof=5, max_sets=None, test="g-squared", score="bic"))
    assert to_integer_edges(result.details["separating_sets"].skeleton(20).edges) == edges
    assert to_integer_edges(result.dag.edges) <= edges
    assert result.stats.score == pytest.approx(hb.score(result.dag, table))


def test_bnsvo_keeps_false_edge_on_theorem_4_counterexample():
    def compute_probability(value, probability_of_one):
        return probability_of_one if value else 1 - probability_of_one

    table = pd.DataFrame(product([0, 1], repeat=4), columns=list("XZWY"))
    w_is_one = [0.05, 0.8, 0.95, 0.1]
    y_is_one = [0.1, 0.7, 0.9, 0.2]
    weights = [
        1e6
        * compute_probability(x, 0.3)
        * compute_probability(z, 0.4)
        * compute_probability(w, w_is_one[2 * x + z])
        * compute_probability(y, y_is_one[2 * w + z])
        for x, z, w, y in table.to_numpy()
    ]
    found = [hb.mutual_information(table, "X", b, given=given, weights=weights) for b, *given in ["Z", "W", "Y", "YZW"]]
    assert found == pytest.approx([0, 0.029, 0.148, 0], abs=5e-4)

    # Z is marginally independent of X and W is weaker than Y, yet together they separate X from Y.
    # BNSvo never tests that set.
    true_edges = set(map(frozenset, ["XW", "ZW", "WY", "ZY"]))
    assert get_skeleton(hb.learn(table, method="pc-stable", weights=weights).dag) == true_edges
    assert get_skeleton(hb.learn(table, method="bnsvo", weights=weights).dag) == true_edges | {frozenset("XY")}


def test_learn_returns_extendable_cpdag_with_latent_confounders():
    rng = np.random.default_rng(5)
    n_edges = 0
    for index in range(200):
        # Latent confounders, so that no DAG fits and the tests contradict each other.
        values = rng.normal(size=(100, 14)) @ (rng.normal(size=(14, 10)) * (rng.random((14, 10)) < 0.25))
        table = pd.DataFrame(np.digitize(values + rng.normal(0, 0.3, (100, 10)), [-0.5, 0.5][: 1 + index % 2]))
        for method in METHODS:
            result = hb.learn(table, method=method)
            assert nx.is_directed_acyclic_graph(result.dag)
            assert set(hb.equivalence_class(hb.extend_to_dag(result.cpdag)).edges) == set(result.cpdag.edges)
            n_edges += result.dag.number_of_edges()
    assert n_edges > 5 * 200 * len(METHODS)


def test_orient_skeleton_prefers_first_conflicting_collider():
    path = nx.to_numpy_array(nx.path_graph(4), dtype=bool)
    for colliders in ([(0, 1, 2), (1, 2, 3)], [(1, 2, 3), (0, 1, 2)]):
        a, c, b = colliders[0]
        assert orient_skeleton(path, np.array(colliders), build_empty_constraints(4))[[a, b], c].all()


@parametrize_methods
def test_learn_satisfies_knowledge_that_contradicts_data(method):
    rng = np.random.default_rng(6)
    a, b, d = rng.random((3, 2000)) < 0.5
    table = pd.DataFrame({"A": a, "B": b, "C": rng.random(2000) < 0.1 + 0.4 * a + 0.4 * b, "D": d})
    assert set(hb.learn(table, method=method).cpdag.edges) == {("A", "C"), ("B", "C")}
    result = hb.learn(table, method=method, knowledge=hb.Knowledge(tiers=["C", ["A", "B"]], required=[("D", "A")]))
    assert set(result.dag.edges) == set(result.cpdag.edges) == {("C", "A"), ("C", "B"), ("D", "A")}


@parametrize_methods
def test_learn_satisfies_random_knowledge(method):
    rng = np.random.default_rng(7)
    table = sample_codes("sachs", 500, seed=7)[1]
    names = table.columns.to_numpy()
    for _ in range(15):
        required_mask = generate_random_dag(rng, 11, 0.1)
        forbidden_mask = ~required_mask & ~np.eye(11, dtype=bool) & (rng.random((11, 11)) < 0.4)
        required, forbidden = (set(map(tuple, names[np.argwhere(mask)])) for mask in (required_mask, forbidden_mask))
        result = hb.learn(table, method=method, knowledge=hb.Knowledge(required=required, forbidden=forbidden))
        assert nx.is_directed_acyclic_graph(result.dag)
        assert required <= set(result.dag.edges) and not forbidden & set(result.cpdag.edges)


@parametrize_methods
def test_learn_is_invariant_to_n_jobs_and_table_order(alarm, method):
    first = hb.learn(alarm, method=method)
    second = hb.learn(alarm.sample(frac=1, random_state=0).iloc[:, ::-1], method=method, n_jobs=3)
    assert set(first.dag.edges) == set(second.dag.edges)
    assert first.details["tests_by_order"] == second.details["tests_by_order"]
    assert dict(first.details["separating_sets"]) == dict(second.details["separating_sets"])


def test_pc_stable_skeleton_is_invariant_to_column_names(alarm):
    table = alarm.head(500)
    names = dict(zip(table, np.random.default_rng(8).permutation(37).tolist(), strict=True))
    renamed = hb.learn(table.rename(columns=names), method="pc-stable")
    assert get_skeleton(renamed.dag) == get_skeleton(nx.relabel_nodes(hb.learn(table, method="pc-stable").dag, names))


@parametrize_methods
@pytest.mark.parametrize("missing_proportion", [0, 0.15])
@pytest.mark.parametrize("discrete_columns", ["", "ae", "abcde"])
def test_learn_recovers_mixed_graph_with_missing_values(method, discrete_columns, missing_proportion):
    rng = np.random.default_rng(10)
    table = pd.DataFrame(rng.normal(size=(3000, 5)), columns=list("abcde"))
    for name, causes in {"a": "", "b": "", "c": "ab", "d": "c", "e": "d"}.items():
        table[name] += table[list(causes)].sum(axis=1)
        if name in discrete_columns:
            table[name] = np.digitize(table[name], [-0.5, 0.7]) - 1
    table = table.assign(d=np.exp(table.d)).mask(rng.random(table.shape) < missing_proportion)
    strict = replace(resolve_method(method), alpha=0.001)  # at 0.05, some of these many runs would have a type I error
    first, second = (hb.learn(table, method=strict, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert set(first.cpdag.edges) == set(second.cpdag.edges) == set(map(tuple, ["ac", "bc", "cd", "de"]))


@parametrize_methods
def test_learn_treats_weights_as_row_counts(method):
    table = hb.datasets.college_plans()
    counted = hb.learn(table.value_counts().reset_index(), method=method, weights="count")
    assert set(counted.cpdag.edges) == set(hb.learn(table, method=method).cpdag.edges)


@parametrize_methods
def test_learn_handles_collinear_and_tiny_tables(method):
    rng = np.random.default_rng(11)
    x, y = rng.normal(size=(2, 200))
    collinear = pd.DataFrame({"x": x, "y": y, "half": x / 2, "sum": x + y, "sign": x > 0, "same sign": x > 0})
    assert nx.has_path(hb.learn(collinear, method=method).dag.to_undirected(), "x", "half")
    for table in (pd.DataFrame(rng.normal(size=(4, 30))), pd.DataFrame([[True, False], [False, True]])):
        assert nx.is_directed_acyclic_graph(hb.learn(table, method=method).dag)


def test_pc_max_sets_bounds_test_count_for_hub():
    rng = np.random.default_rng(12)
    hub = rng.normal(size=(5000, 1))
    table = pd.DataFrame(np.hstack([hub, hub + 2 * rng.normal(size=(5000, 40))]))
    result = hb.learn(table, method=PC(max_sets=50, alpha=0.001))
    assert result.dag.degree(0) == 40
    assert result.history.tests[2:].max() <= 51 * 40


def test_pc_history_matches_truncated_runs(alarm):
    method = PC(orientation="separating-sets")
    result = pickle.loads(pickle.dumps(hb.learn(alarm, method=method)))
    sets = result.details["separating_sets"]
    history = result.history
    assert history.tests.sum() == result.stats.tests and history.tests[0] == 666 == len(get_skeleton(sets.skeleton(-1)))
    assert history.removed.tolist() == np.bincount(sets.to_frame().order, minlength=len(history)).tolist()
    for order, n_edges in zip(history.order, history.edges, strict=True):
        truncated = hb.learn(alarm, method=PC(max_order=order))
        assert get_skeleton(sets.skeleton(order)) == get_skeleton(truncated.dag)
        assert truncated.dag.number_of_edges() == n_edges
    for (a, b), given in list(sets.items())[::-5]:
        assert sets[b, a] == given
        assert hb.independence_test(alarm, a, b, given=given, test=method.test).p_value > method.alpha
    assert not any(arc in sets for arc in result.dag.edges)
    assert all(c not in sets[a, b] for a, c, b in result.details["colliders"])


@parametrize_methods
def test_learn_returns_required_arcs_on_immediate_timeout(alarm, method):
    result = hb.learn(alarm, method=method, time_limit=1e-9, knowledge=hb.Knowledge(required=[("HR", "CO")]))
    assert (result.stats.stopped, list(result.dag.edges)) == ("time limit", [("HR", "CO")])


def test_learn_stops_exponential_search_at_time_limit():
    rng = np.random.default_rng(13)
    table = pd.DataFrame(rng.normal(size=(20_000, 1)) + 2 * rng.normal(size=(20_000, 60)))
    for method in (PC(max_sets=None), MMHC(max_sets=None), BNSvo(depth=20)):
        hb.learn(table.iloc[:, :3], method=method)
        result = hb.learn(table, method=method, time_limit=0.5)
        assert result.stats.stopped == "time limit"
        assert nx.is_directed_acyclic_graph(result.dag) and result.dag.number_of_edges() <= 8 * 60


def test_run_in_parallel_cancels_on_keyboard_interrupt(oracles):
    def interrupt_and_wait(tester, items):
        if len(items):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while not tester.cancelled[0]:
                pass

    # A background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_in_parallel(interrupt_and_wait, 100, create_cached_tests(oracles[0][1], 0.05), Control(), "items")
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (PC, {"alpha": 1}, "alpha must be"),
        (PC, {"max_order": 21}, "max_order must be"),
        (PC, {"stable": "no"}, "stable"),
        (PC, {"max_set": 3}, "Did you mean 'max_sets'"),
        (MMHC, {"max_sets": 0}, "max_sets must be"),
        (MMHC, {"score": "bix"}, "Did you mean 'bic'"),
        (BNSvo, {"depth": -1}, "depth must be"),
        (BNSvo, {"rows_per_dof": -1}, "rows_per_dof must be"),
        (BNSvo, {"orientation": "scores"}, "Did you mean 'score'"),
    ],
)
def test_constructor_rejects_invalid_options(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(**options)


def test_pc_conditions_on_two_high_cardinality_columns():
    rng = np.random.default_rng(0)
    left, right = rng.integers(8, size=(2, 2500))  # given both: 0.6 rows per cell, 0.8 per degree of freedom
    children = {name: np.where(rng.random(2500) < 0.5, left, right) for name in "ab"}
    table = pd.DataFrame({"left": left, "right": right, **children}).astype("category")
    result = hb.learn(table, method="pc-stable")
    assert set(result.details["separating_sets"]["a", "b"]) == {"left", "right"}
    assert set(result.dag.edges) == set(product(["left", "right"], "ab"))
    small_sample_result = hb.learn(table.head(2047), method="pc-stable")  # under half a row for each of 8**4 cells
    assert small_sample_result.history["order"].max() == 1
