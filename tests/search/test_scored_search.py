"""Tests of hill climbing, tabu search, Chow-Liu and order search against naive implementations and exact search."""

from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive import scores as naive_scores
from naive.bayesian import generate_dependent_table

import hbnlib as hb
from hbnlib.experiments import sampled, simulated
from hbnlib.methods import Exhaustive, HillClimbing, Order, Tabu
from hbnlib.search import greedy_parents
from hbnlib.utils import control


def apply_move(dag, move, source, target):
    if move == "add":
        dag.add_edge(source, target)
    else:
        dag.remove_edge(source, target)
    if move == "reverse":
        dag.add_edge(target, source)


def generate_neighbors(dag):
    for a, b in permutations(dag, 2):
        changed = dag.copy()
        if dag.has_edge(a, b):
            changed.remove_edge(a, b)
            yield changed.copy()
            changed.add_edge(b, a)
        else:
            changed.add_edge(a, b)
        if nx.is_directed_acyclic_graph(changed):
            yield changed


@pytest.mark.parametrize("seed", range(4))
def test_hill_climbing_applies_best_move_until_local_optimum(seed):
    table = generate_dependent_table(seed, 5, 300)
    result = hb.learn(table, method="hc")
    dag = nx.empty_graph(table.columns, nx.DiGraph)

    def compute_best_neighbor_score():
        return max(naive_scores.score_graph("bic", other, table) for other in generate_neighbors(dag))

    for move, source, target, score in result.history.itertuples(index=False):
        assert score == pytest.approx(compute_best_neighbor_score())
        apply_move(dag, move, source, target)
    assert set(dag.edges) == set(result.dag.edges)
    assert compute_best_neighbor_score() <= result.stats.score + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_tabu_applies_best_non_tabu_move(seed):
    table = generate_dependent_table(seed, 4, 600)
    length = 6
    result = hb.learn(table, method=Tabu(length=length, patience=15))
    dag = nx.empty_graph(table.columns, nx.DiGraph)
    visited = [set()]
    for move, source, target, score in result.history.itertuples(index=False):
        legal = [other for other in generate_neighbors(dag) if set(other.edges) not in visited[-length:]]
        assert score == pytest.approx(max(naive_scores.score_graph("bic", other, table) for other in legal))
        apply_move(dag, move, source, target)
        visited.append(set(dag.edges))
    assert result.stats.score == pytest.approx(result.history.score.max())
    assert result.history.score.iloc[-1] < result.stats.score + 1e-6 and len(visited) > 15


@pytest.mark.parametrize("names", list(permutations("abc")))
def test_hill_climbing_orients_tied_arc_into_collider(names):
    rng = np.random.default_rng(0)
    left, right, noise = rng.random((3, 2000)) < [[0.3], [0.3], [0.05]]
    table = pd.DataFrame(dict(zip(names, [left, right, (left | right) ^ noise], strict=True)))
    assert hb.learn(table, method="hc").history.target.tolist() == [names[2], names[2]]


@pytest.mark.parametrize("method", ["hc", "tabu"])
@pytest.mark.parametrize("dataset", [sampled("child", 1500), simulated(500, columns=12, discrete=0.3)])
def test_hill_climbing_independent_of_thread_count(method, dataset):
    table, _ = dataset(0)
    expected = hb.learn(table, method=method).history
    pd.testing.assert_frame_equal(hb.learn(table, method=method, n_jobs=3).history, expected)


def test_learn_scores_increase_from_hc_to_tabu_to_order():
    table = hb.datasets.network("alarm").sample(3000)
    results = [hb.learn(table, method=method) for method in ("hc", "tabu", "order")]
    scores = [hb.score(result.dag, table) for result in results]
    assert scores == pytest.approx([result.stats.score for result in results])
    assert scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize("seed", range(3))
def test_chow_liu_matches_maximum_spanning_tree(seed):
    table = generate_dependent_table(seed, 7, 400)
    complete = nx.Graph(
        [(a, b, {"weight": naive_scores.compute_information(table, a, b)}) for a, b in combinations(table, 2)]
    )
    dag = hb.learn(table, method="chow-liu").dag
    assert set(map(frozenset, dag.edges)) == set(map(frozenset, nx.maximum_spanning_tree(complete).edges))
    assert max(dict(dag.in_degree).values()) == 1


def test_order_search_finds_optimum_of_small_networks():
    """Local search may miss a global optimum whose score is almost tied with a local optimum."""
    score_gaps = []
    for network, score, seed in product(
        ["asia", "sachs", "survey"], ["bic", "aic", "bdeu", "k2", "adaptive"], range(3)
    ):
        table = hb.datasets.network(network).sample(1000, seed=seed)
        best = hb.learn(table, method=Exhaustive(score=score)).stats.score
        score_gaps.append(best - hb.learn(table, method=Order(score=score)).stats.score)
    assert np.count_nonzero(np.abs(score_gaps) > 1e-6) <= 1
    assert max(score_gaps) < 0.5


@pytest.mark.parametrize("seed", range(10))
def test_order_search_finds_optimum_with_interacting_parents(seed):
    table = generate_dependent_table(seed, 7, 500)
    best = hb.learn(table, method="exhaustive").stats.score
    assert hb.learn(table, method="order").stats.score == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_order_search_finds_optimum_with_continuous_columns(seed):
    table, _ = hb.experiments.simulated(500, columns=9, discrete=0.3)(seed)
    best = hb.learn(table, method="exhaustive").stats.score
    assert hb.learn(table, method="order").stats.score == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("method", [HillClimbing, Tabu, Order])
@pytest.mark.parametrize("seed", range(5))
def test_learn_respects_random_knowledge_and_max_parents(method, seed):
    table = generate_dependent_table(seed, 9, 400, noise=0.2)
    rng = np.random.default_rng(seed)
    names = rng.permutation(table.columns).tolist()
    required = [(names[0], names[3]), (names[3], names[5]), (names[1], names[5])]
    forbidden = [arc for arc in permutations(names, 2) if arc not in required and rng.random() < 0.3]
    knowledge = hb.Knowledge(required=required, forbidden=forbidden)
    result = hb.learn(table, method=method(max_parents=2), knowledge=knowledge, seed=seed)
    dag = result.dag
    assert nx.is_directed_acyclic_graph(dag)
    assert set(required) <= set(dag.edges) and not set(forbidden) & set(dag.edges)
    assert max(dict(dag.in_degree).values()) <= 2
    assert result.stats.score == pytest.approx(hb.score(dag, table))


@pytest.mark.parametrize("method", ["tabu", "order"])
def test_learn_independent_of_time_slice_and_cache_size(method, monkeypatch):
    table = hb.datasets.network("child").sample(1000)
    expected = set(hb.learn(table, method=method).dag.edges)
    monkeypatch.setattr(control, "SLICE_SECONDS", 0)
    monkeypatch.setattr(greedy_parents, "MAX_CACHED_SETS_PER_VARIABLE", 1)
    assert set(hb.learn(table, method=method).dag.edges) == expected


@pytest.mark.parametrize("n_timeout_checks", [1, 30, 60, 200, 600])
def test_order_search_returns_dag_and_score_after_timeout(n_timeout_checks, monkeypatch):
    table = hb.datasets.network("child").sample(1000)
    clock = iter(range(10**9))
    monkeypatch.setattr(control, "SLICE_SECONDS", 0)
    monkeypatch.setattr(control.Control, "expired", property(lambda self: next(clock) >= n_timeout_checks))
    result = hb.learn(table, method="order")
    assert result.stats.stopped == "time limit"
    assert nx.is_directed_acyclic_graph(result.dag)
    assert result.stats.score == pytest.approx(hb.score(result.dag, table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: hb.learn(table, method="tabbu"), "Did you mean 'tabu'"),
        (lambda table: hb.learn(table, sed=1), "Did you mean 'seed'"),
        (lambda table: hb.learn(table, method="hc", max_parents=1), r"HillClimbing\(max_parents="),
        (lambda table: Tabu(lenght=3), "Did you mean 'length'"),
        (lambda table: Order(patience=-1), "patience must be an integer"),
        (lambda table: hb.learn(table, method=Tabu), "instance"),
        (
            lambda table: hb.learn(table, method=Order(max_parents=0), knowledge=hb.Knowledge(required=[("a", "b")])),
            "'b'",
        ),
    ],
)
def test_learn_rejects_invalid_options(call, message):
    with pytest.raises(ValueError, match=message):
        call(generate_dependent_table(0, 3, 20))


@pytest.mark.parametrize("seed", range(6))
def test_chow_liu_k2_matches_maximum_arborescence(seed):
    table = generate_dependent_table(seed, 8, 60)
    required = [("h", "a")][: seed % 2]
    forbidden = [("b", "c"), ("d", "c")][: seed % 3]
    candidates = nx.DiGraph()
    for parent, child in permutations(table, 2):
        gain = naive_scores.score_family("k2", table, child, [parent]) - naive_scores.score_family(
            "k2", table, child, []
        )
        if (parent, child) not in forbidden:
            candidates.add_edge(parent, child, weight=gain + 1000 * ((parent, child) in required))
    expected = hb.score(list(nx.maximum_spanning_arborescence(candidates).edges), table, score="k2")
    knowledge = hb.Knowledge(required=required, forbidden=forbidden)
    dag = hb.learn(table, method=hb.methods.ChowLiu(score="k2"), knowledge=knowledge).dag
    assert nx.is_arborescence(dag)
    assert hb.score(dag, table, score="k2") == pytest.approx(expected)
