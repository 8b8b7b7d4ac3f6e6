"""Tests of context-specific parents and of the empirical Bayes graph prior."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import hbnlib as hb
from hbnlib.data.encoding import encode
from hbnlib.search import context_parents
from hbnlib.search.graph_prior import estimate_graph_prior

INPUTS = list("abcdef")


def generate_and_gate_table(seed, n_rows=2500):
    """Return a table in which y is likely only if all six inputs are 1, with four irrelevant columns."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((n_rows, 10)) < 0.5, columns=[*INPUTS, *"ghij"])
    return table.assign(y=rng.random(n_rows) < np.where(table[INPUTS].all(axis=1), 0.95, 0.02))


@pytest.mark.parametrize("seed", range(3))
def test_learn_finds_inputs_of_and_gate(seed):
    table = generate_and_gate_table(seed)
    knowledge = hb.Knowledge(tiers=[[*INPUTS, *"ghij"], ["y"]])
    result = hb.learn(table, knowledge=knowledge)
    assert set(result.dag.edges) == {(name, "y") for name in INPUTS}
    assert result.stats.score == pytest.approx(hb.score(result.dag, table, score="adaptive"))


def test_context_parents_respect_knowledge_and_max_parents():
    table = generate_and_gate_table(0)
    assert max(dict(hb.learn(table, method=hb.methods.Auto(max_parents=2)).dag.in_degree).values()) <= 2
    assert not hb.learn(table, knowledge=hb.Knowledge(forbidden=[("a", "y")])).dag.has_edge("a", "y")


@pytest.mark.filterwarnings("ignore:.*a duplicate of")
def test_context_parents_reduce_shd_on_andes():
    network = hb.datasets.network("andes")
    table = network.sample(1000, seed=7)
    baseline = hb.learn(table, method=hb.methods.Order(score="adaptive", patience=5))
    assert hb.compare(hb.learn(table).dag, network.dag).shd < hb.compare(baseline.dag, network.dag).shd


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_find_best_split_matches_brute_force(seed, weighted):
    rng = np.random.default_rng(seed)
    values = pd.DataFrame(rng.integers([3, 3, 3, 4, 5, 6], size=(400, 6)), columns=INPUTS).astype("category")
    weights = rng.integers(1, 4, 400) if weighted else np.ones(400, int)
    table = encode(values.assign(n=weights), weights="n") if weighted else encode(values)
    search = context_parents._ContextSearch(table, 1.0)
    codes = table.codes
    groups, totals, _ = search._group_rows(0, np.array([1]), 9)

    def compute_negative_log_likelihood(rows):
        return weights[rows].sum() * entropy(np.bincount(codes[0, rows], weights[rows]))

    def compute_gain(v, group, state):
        in_group = groups == group
        in_context = codes[v] == state
        return (
            compute_negative_log_likelihood(in_group)
            - compute_negative_log_likelihood(in_group & in_context)
            - compute_negative_log_likelihood(in_group & ~in_context)
        )

    splits = [(v, group, state) for v in range(2, 6) for group, state in product(range(3), range(table.n_states[v]))]
    expected = max(splits, key=lambda split: compute_gain(*split))
    assert search._find_best_split(0, groups, totals, np.arange(2, 6)) == expected


def estimate_prior(graph):
    arcs = nx.to_numpy_array(graph, nodelist=range(len(graph)), dtype=bool)
    return estimate_graph_prior(arcs, ~np.eye(len(arcs), dtype=bool))


def test_estimate_graph_prior_is_zero_for_sparse_uniform_graph():
    graph = nx.empty_graph(20, nx.DiGraph)
    graph.add_edges_from((v, v + 1) for v in range(0, 12, 2))
    assert not any(part.any() for part in estimate_prior(graph))


def test_estimate_graph_prior_favors_hub_as_parent():
    graph = nx.empty_graph(30, nx.DiGraph)
    graph.add_edges_from((0, v) for v in range(1, 15))
    arc_log_prior, _ = estimate_prior(graph)
    assert arc_log_prior[20, 0] > 0 > arc_log_prior[20, 1]


def test_graph_prior_reduces_errors_with_weak_arcs_from_hubs():
    errors = np.zeros(2)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(800, 40))
        truth = nx.DiGraph((v % 2, v) for v in range(2, 40))
        values[:, 2:] += 0.15 * values[:, np.arange(2, 40) % 2]
        for i, method in enumerate(["auto", hb.methods.Order(score="adaptive", patience=5)]):
            skeleton = hb.learn(pd.DataFrame(values), method=method).dag.to_undirected()
            errors[i] += nx.symmetric_difference(skeleton, truth.to_undirected()).number_of_edges()
    assert errors[0] < 0.75 * errors[1]
