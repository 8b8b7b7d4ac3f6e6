"""The method of Wang et al. (2007), against a naive implementation of its equations."""

from dataclasses import replace
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive import wang as naive

import hbnlib as hb
from hbnlib.api.problem import build_problem
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.methods import Wang2007
from hbnlib.papers import wang2007
from hbnlib.papers.wang2007 import Sweeps, relabel_columns, update_skeleton
from hbnlib.papers.wang2007_primitives import ChainGraph, ContinuousColumn, LabelTable
from hbnlib.papers.wang2007_repairs import REPAIRS, subtract_bias
from hbnlib.utils.control import Control

parametrize_methods = pytest.mark.parametrize(
    "method", [Wang2007(max_rounds=3), Wang2007.repaired()], ids=["published", "repaired"]
)


def generate_dependent_codes(seed, n_variables=7, n_rows=300, missing_proportion=0.0):
    """Each variable is a noisy function of up to two earlier ones."""
    rng = np.random.default_rng(seed)
    codes = np.zeros((n_variables, n_rows), np.int16)
    for v in range(n_variables):
        n_states = rng.integers(2, 4)
        parents = rng.permutation(v)[:2]
        function = rng.integers(n_states, size=5)[codes[parents].sum(axis=0)]
        codes[v] = np.where(rng.random(n_rows) < (0.3 if v > 1 else 1), rng.integers(n_states, size=n_rows), function)
    codes[rng.random(codes.shape) < missing_proportion] = -1
    codes = rng.permutation(codes)
    return codes, [tuple(row) for row in codes.T.tolist()]


def build_label_table(codes):
    return LabelTable(codes, codes.max(axis=1) + 1, {}, None, Control())


def get_skeleton(graph):
    return {frozenset(edge) for edge in graph.edges}


@pytest.fixture(scope="module")
def asia():
    return hb.datasets.blur(hb.datasets.network("asia").sample(600), sd=0.2)


@pytest.mark.parametrize("normals", ["per-cell", "shared"])
@pytest.mark.parametrize("label", ["drawn", "most-probable"])
@pytest.mark.parametrize("seed", range(3))
def test_sweep_matches_naive_implementation(normals, label, seed):
    rng = np.random.default_rng(seed)
    parent = rng.choice(4, 50, p=[0.5, 0.3, 0.15, 0.05])  # the rare configurations have empty and single-row cells
    table = pd.DataFrame({"x": 40 * rng.normal(parent % 2, 0.3) + 7, "parent": parent})
    sweeps = Wang2007(normals=normals, label=label).sweeps(table, "x", n_states=3, parents=["parent"], seed=seed)
    reference_rng = np.random.default_rng(seed)
    labels = reference_rng.integers(3, size=50).tolist()
    for _ in range(4):
        previous = labels
        draws = reference_rng.random(50) if label == "drawn" else None
        labels = naive.run_gibbs_sweep(table.x.tolist(), parent.tolist(), labels, 3, normals == "shared", draws)
        assert sweeps.sweep() == pytest.approx(np.mean(np.not_equal(previous, labels)))
        assert sweeps.labels.tolist() == labels


def test_sweeps_stop_at_eta_or_max_sweeps(asia):
    changes = list(Wang2007(normals="shared", label="most-probable").sweeps(asia, "bronc", n_states=2))
    assert changes[-1] < 0.05 <= min(changes[:-1])
    assert len(list(Wang2007(eta=0, max_sweeps=7).sweeps(asia, "bronc", n_states=2))) == 7


@pytest.mark.parametrize("missing_proportion", [0, 0.1])
def test_label_table_matches_naive_counts(missing_proportion):
    codes, rows = generate_dependent_codes(0, n_variables=5, missing_proportion=missing_proportion)
    table = build_label_table(codes)
    matrix = subtract_bias(table.compute_pairwise_information())
    for i, j, *others in list(permutations(range(5)))[::7]:
        assert matrix[i, j] == pytest.approx(naive.compute_corrected_information(rows, i, j))
        for given in (others[:0], others[:1], others):
            information = table.compute_information(i, j, given)
            assert information.bits == pytest.approx(naive.compute_information(rows, i, j, given))
            assert subtract_bias(information) == pytest.approx(naive.compute_corrected_information(rows, i, j, given))
            with_source, without_source = table.count_correct_predictions(j, given, i)
            assert with_source / without_source - 1 == pytest.approx(naive.compute_predictive_power(rows, i, j, given))


@pytest.mark.parametrize("seed", range(4))
def test_relabel_columns_minimizes_description_length(seed):
    rng = np.random.default_rng(seed)
    state = rng.integers(4, size=400)
    codes = np.array([rng.integers(2, size=400), 0 * state, state, state], np.int16)
    arcs = nx.to_numpy_array(nx.DiGraph([(0, 1), (1, 2), (1, 3)]), dtype=bool)
    column = ContinuousColumn(rng.normal(state, 0.1 + 0.1 * seed))
    settings = Wang2007(start="mixture", normals="shared")
    lengths = {}
    for n_states, generator in enumerate(np.random.default_rng(0).spawn(4), start=2):
        sweeps = Sweeps(column, n_states, codes[0].astype(np.intp), settings, generator)
        list(sweeps)
        rows = list(zip(codes[0].tolist(), sweeps.labels.tolist(), state.tolist(), strict=True))
        lengths[n_states] = naive.compute_description_length(rows, 1, [0]) + 2 * naive.compute_description_length(
            rows, 2, [1]
        )
    table = LabelTable(codes, np.array([2, 5, 4, 4]), {1: column}, None, Control())
    records = relabel_columns(table, arcs, settings, np.random.default_rng(0))
    assert [record.n_states for record in records if record.is_kept] == [min(lengths, key=lengths.get)]
    assert sum(table.compute_description_length(v, [v > 1]) for v in (1, 2, 3)) == pytest.approx(min(lengths.values()))


@pytest.mark.parametrize("order", ["columns", "weakest-first"])
@pytest.mark.parametrize("seed", range(8))
def test_update_skeleton_matches_naive_implementation(order, seed):
    codes, rows = generate_dependent_codes(seed)
    corrected = seed % 2 == 1
    previous = np.eye(7, k=3, dtype=bool)
    settings = Wang2007(edge_order=order, correct_bias=corrected)
    found = update_skeleton(build_label_table(codes), previous, settings, build_empty_constraints(7))
    measure = naive.compute_corrected_information if corrected else naive.compute_information
    assert get_skeleton(nx.Graph(found.list_undirected_edges())) == get_skeleton(
        naive.learn_skeleton(rows, [(0, 3), (1, 4), (2, 5), (3, 6)], 0.01, measure, order)
    )


@pytest.mark.parametrize("rule", ["mdl", "power"])
@pytest.mark.parametrize("seed", range(8))
def test_orient_remaining_edges_matches_naive_implementation(rule, seed):
    codes, rows = generate_dependent_codes(seed)
    skeleton = nx.gnm_random_graph(7, 10, seed=seed)
    tie_rng = np.random.default_rng(seed)
    graph = ChainGraph(nx.to_numpy_array(skeleton, dtype=bool), build_empty_constraints(7))
    score_arc = wang2007.compute_mdl_gain if rule == "mdl" else wang2007.compute_relative_predictive_power
    wang2007.orient_colliders(graph, build_label_table(codes), 2.0)
    wang2007.orient_remaining_edges(graph, build_label_table(codes), score_arc, np.random.default_rng(seed))
    assert set(nx.DiGraph(graph.arcs).edges) == set(
        naive.orient_edges(rows, skeleton, 2.0, rule, lambda: tie_rng.random() < 0.5).edges
    )


def test_run_starts_from_maximum_spanning_tree():
    pima = hb.datasets.pima()
    numbers = pima.drop(columns="diabetes")
    split = (numbers > numbers.mean()).assign(diabetes=pima.diabetes.cat.codes).astype(int)
    rows = split.to_numpy().tolist()
    complete = nx.Graph()
    for (i, a), (j, b) in permutations(enumerate(split), 2):
        complete.add_edge(a, b, weight=naive.compute_information(rows, i, j))
    result = hb.learn(pima, method=Wang2007(max_rounds=0))
    assert (
        get_skeleton(result.details["tree"])
        == get_skeleton(result.dag)
        == get_skeleton(nx.maximum_spanning_tree(complete))
    )
    assert (result.labels == split[result.labels.columns]).all(axis=None)


def test_run_orients_only_colliders_in_polytree():
    a, b, flip = np.random.default_rng(0).random((3, 2000)) < [[0.4], [0.4], [0.1]]
    table = pd.DataFrame({"a": a, "b": b, "either": a | b, "echo": (a | b) ^ flip})
    polytree = hb.learn(table, method=Wang2007(max_rounds=0)).details["polytree"]
    assert set(polytree.edges) == {("a", "either"), ("b", "either"), ("either", "echo"), ("echo", "either")}


@pytest.mark.parametrize("option", REPAIRS)
def test_steps_differ_from_printed_in_one_step_per_repair(option):
    printed = wang2007.Steps()
    repaired = Wang2007(**{option: REPAIRS[option].value}).steps
    assert Wang2007().steps == printed
    assert sum(actual is not expected for actual, expected in zip(repaired, printed, strict=True)) == 1


def test_run_converges_on_pima_without_round_limit():
    limited, unlimited = (hb.learn(hb.datasets.pima(), method=Wang2007(max_rounds=limit)) for limit in (10, 1000))
    assert limited.stats.stopped == "round limit"
    assert unlimited.stats.stopped == "converged"


def test_repaired_recovers_blurred_alarm():
    alarm = hb.datasets.network("alarm")
    states = alarm.sample(5000)
    result = hb.learn(hb.datasets.blur(states, sd=0.25), method="wang2007-repaired")
    assert hb.compare(result.cpdag, alarm.dag).shd <= 15
    assert np.mean([result.labels[name] == states[name].cat.codes for name in result.labels]) > 0.97


@parametrize_methods
def test_run_history_matches_graphs(asia, method):
    result = hb.learn(asia, method=method)
    graphs = [get_skeleton(graph) for graph in (result.details["start"], *result.details["rounds"])]
    changed = [len(graphs[n] ^ graphs[n - 1]) for n in range(1, len(graphs))]
    assert result.history.query("step == 'round'").edges_changed.tolist() == changed
    assert (result.stats.stopped == "converged") == (changed[-1] < 4) and min(changed[:-1], default=4) >= 4
    assert set(result.history.query("step == 'sweep'").column) == set(result.labels)


@parametrize_methods
def test_run_is_invariant_to_order_units_and_n_jobs(asia, method):
    other = asia.sample(frac=1, random_state=0).iloc[:, ::-1].assign(bronc=lambda table: 1e6 * table.bronc - 3)
    first = hb.learn(asia, method=method)
    second = hb.learn(other, method=method, n_jobs=2)
    assert set(first.dag.edges) == set(second.dag.edges)
    assert first.labels.equals(second.labels.sort_index())


def test_run_labels_depend_on_seed(asia):
    first, second = (hb.learn(asia, method=Wang2007(max_rounds=1), seed=seed).labels for seed in (0, 1))
    assert not first.equals(second)


@pytest.mark.parametrize("seed", range(15))
def test_run_satisfies_knowledge_in_every_round(asia, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(asia.columns).tolist()
    required = [(names[0], names[1]), (names[1], names[2])]
    forbidden = [arc for arc in permutations(names, 2) if arc not in required and rng.random() < 0.4]
    knowledge = hb.Knowledge(required=required, forbidden=forbidden)
    result = hb.learn(asia, method=Wang2007(max_rounds=2, max_sweeps=3, epsilon=0.001), knowledge=knowledge, seed=seed)
    for dag in (result.details["start"], *result.details["rounds"]):
        assert set(required) <= set(dag.edges) and not set(forbidden) & set(dag.edges)
        assert nx.is_directed_acyclic_graph(dag)


@parametrize_methods
def test_run_skips_sweeps_for_discrete_table(method):
    chain = np.logical_xor.accumulate(np.random.default_rng(0).random((500, 4)) < [0.5, 0.15, 0.15, 0.5], axis=1)
    result = hb.learn(pd.DataFrame(chain, columns=[*"abcd"]), method=method)
    assert get_skeleton(result.dag) == get_skeleton(nx.path_graph("abc"))
    assert set(result.history.step) == {"round"} and result.labels.columns.empty


def test_run_accepts_weights_with_missing_values(asia):
    table = asia.mask(np.random.default_rng(0).random(asia.shape) < 0.1)
    light, heavy = (hb.learn(table, method=Wang2007(max_rounds=2), weights=np.full(600, w)) for w in (1.0, 50.0))
    assert (heavy.labels == -1).equals(table[heavy.labels.columns].isna())
    assert get_skeleton(light.details["tree"]) == get_skeleton(heavy.details["tree"])
    first_half = hb.learn(table, method=Wang2007(max_rounds=0), weights=1.0 * (np.arange(600) < 300))
    assert get_skeleton(first_half.dag) == get_skeleton(hb.learn(table[:300], method=Wang2007(max_rounds=0)).dag)


def test_run_treats_weights_as_row_counts(asia):
    repeats = np.arange(len(asia)) % 3 + 1
    weighted = hb.learn(asia, method="wang2007-repaired", weights=repeats)
    repeated = hb.learn(asia.loc[asia.index.repeat(repeats)], method="wang2007-repaired")
    assert get_skeleton(weighted.dag) == get_skeleton(repeated.dag)
    assert (weighted.labels == repeated.labels.groupby(level=0).first()).mean(axis=None) > 0.995


@pytest.mark.parametrize("method", [Wang2007.repaired(), Wang2007(start="mixture")], ids=["repaired", "drawn"])
def test_run_recovers_chain_without_complete_rows(method):
    rng = np.random.default_rng(0)
    chain = np.logical_xor.accumulate(rng.random((2000, 4)) < [0.5, 0.15, 0.15, 0.15], axis=1)
    table = hb.datasets.blur(pd.DataFrame(chain.astype(int), columns=[*"abcd"]), sd=0.15)
    table = table.mask(np.arange(2000)[:, None] % 4 == np.arange(4))
    result = hb.learn(table, method=method)
    assert get_skeleton(result.dag) == get_skeleton(nx.path_graph("abcd"))
    assert (result.labels == -1).equals(table[["b", "d"]].isna())


@pytest.mark.parametrize("check_count", [0, 3, 40, 200])
def test_run_returns_last_finished_round_on_timeout(asia, check_count):
    counter = iter(range(10**6))

    class Countdown(Control):
        expired = property(lambda self: next(counter) >= check_count)

    method = Wang2007(n0=0, max_sweeps=2)
    problem = build_problem(asia, Control())
    found = method.run(replace(problem, control=Countdown()))
    assert found.stopped == "time limit" and nx.is_directed_acyclic_graph(nx.DiGraph(found.arcs))
    expected = replace(method, max_rounds=len(found.details["rounds"])).run(problem)
    assert ((found.arcs | found.arcs.T) == (expected.arcs | expected.arcs.T)).all()
    assert all((found.labels[v] == expected.labels[v]).all() for v in expected.labels)


def test_run_satisfies_knowledge_on_timeout_in_initial_graph(asia):
    knowledge = hb.Knowledge(required=[("xray", "smoke")], roots=["either"])
    result = hb.learn(asia, method="wang2007", knowledge=knowledge, time_limit=1e-9)
    assert result.stats.stopped == "time limit"
    assert get_skeleton(result.dag) == get_skeleton(result.details["tree"])
    assert result.dag.has_edge("xray", "smoke")
    assert result.dag.in_degree("either") == 0


@parametrize_methods
@pytest.mark.parametrize("n_rows", [2, 3, 60])
def test_run_handles_tiny_tables_duplicates_and_outliers(method, n_rows):
    x = np.random.default_rng(0).normal(size=n_rows)
    table = pd.DataFrame({"x": x, "half": x / 2, "spike": np.append(x[1:] * 1e-9, 1e9), "sign": np.arange(n_rows) % 2})
    result = hb.learn(table, method=method, kinds=dict.fromkeys(["x", "half", "spike"], "continuous"))
    assert nx.is_directed_acyclic_graph(result.dag) and result.labels.min(axis=None) == 0


@pytest.mark.parametrize(
    "options", [{"max_states": 1}, {"max_states": 500}, {"epsilon": 0}, {"eta": 5}, {"start": "mixed"}, {"etta": 0.1}]
)
def test_repaired_rejects_invalid_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Wang2007.repaired(**options)


def test_sweeps_rejects_continuous_parent(asia):
    with pytest.raises(ValueError, match="'either'"):
        Wang2007().sweeps(asia, "bronc", n_states=2, parents=["either"])
