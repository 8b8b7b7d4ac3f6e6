"""The default learner's refinement: the CPD score, the local search on it, and the orientation of edges."""

from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hbnlib as hb
from hbnlib.cpds.base import Variable
from hbnlib.cpds.model_selection import fit_cpd
from hbnlib.data.encoding import encode
from hbnlib.experiments import sampled, simulated
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.search.noise_orientation import compute_reversal_losses
from hbnlib.utils.constants import MODEL_SELECTION_PENALTY

ROW_COUNT = 3000
rng = np.random.default_rng(0)
x, z, base_noise = rng.normal(size=(3, ROW_COUNT))
CHILDREN = {
    "linear": x - z + base_noise,
    "curved": np.cos(1.5 * x) + z + base_noise / 2,
    "product": x * z + base_noise,
    "spread": x + np.exp(z / 2) * base_noise,
    "log scale": np.exp(x / 2 + z / 2 + base_noise / 2),
    "skewed noise": x + z + rng.gamma(3, size=ROW_COUNT),
    "count": np.floor(np.exp((x + z + base_noise) / 2)),
    "spike": np.where(x + z + base_noise > 1, np.exp((x + z + base_noise) / 4), 0),
    "logit": pd.Categorical(rng.random(ROW_COUNT) < expit(x + z * z - 1)),
}


@pytest.mark.parametrize("name", CHILDREN)
def test_score_adaptive_approximates_fitted_cpd_gain(name):
    child = CHILDREN[name]
    n_states = 2 * (name == "logit")
    values = child.codes.astype(int) if n_states else child

    def compute_bic(*parents):
        model = fit_cpd(values, parents, [Variable()] * len(parents) + [Variable(n_states)])
        return model.log_density(values, parents).sum() - np.log(ROW_COUNT) / 2 * model.n_parameters

    table = pd.DataFrame({"x": x, "z": z, "y": child})
    gain = hb.score([("x", "y"), ("z", "y")], table, score="adaptive") - hb.score([], table, score="adaptive")
    assert gain + 2 * (np.log(3) + MODEL_SELECTION_PENALTY) == pytest.approx(
        compute_bic(x, z) - compute_bic(), rel=0.06
    )


@pytest.mark.parametrize(
    "effect",
    [
        x**2 + base_noise,
        x + rng.uniform(-2, 2, ROW_COUNT),
        np.exp(x / 2) * base_noise,
        x + rng.gamma(2, size=ROW_COUNT),
    ],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_learn_orients_single_edge_by_noise_model(effect, names):
    result = hb.learn(pd.DataFrame(dict(zip(names, (x, effect), strict=True))))
    assert result.edges.to_numpy().tolist() == [[*names, "shape", "undetermined"]]
    assert list(result.dag.edges) == [tuple(names)] and result.cpdag.number_of_edges() == 2
    assert "directed by shape" in [text.get_text() for text in result.plot().get_legend().get_texts()]


def test_learn_leaves_linear_gaussian_edges_undirected_with_skewed_column():
    reasons = []
    for table, _ in map(simulated(1000, columns=15), range(4)):
        reasons += hb.learn(table.assign(skewed=np.exp(z[:1000]))).edges.directed_by.tolist()
    assert reasons.count("shape") <= len(reasons) / 20 and any(map(pd.isna, reasons))


def test_edges_report_orientation_reason():
    u, v, w, t = np.random.default_rng(1).normal(size=(4, ROW_COUNT))
    table = pd.DataFrame({"a": x, "b": z, "c": x + z + base_noise, "p": u, "q": u + v, "r": u + v + w, "s": t})
    edges = hb.learn(table, knowledge=hb.Knowledge(required=[("p", "q")])).edges
    assert edges.directed_by.tolist() == ["independence"] * 2 + ["knowledge"] * 2
    assert hb.learn(table[["p", "q"]]).edges.directed_by.isna().tolist() == [True]
    assert hb.learn(table[["a", "s"]]).edges.shape == (0, 4)


def test_compute_reversal_losses_matches_enumeration():
    def score_family(child, parents):
        return np.random.default_rng([child, *parents]).normal()

    def find_v_structures(graph):
        pairs = ((a, b, c) for c in graph for a, b in combinations(sorted(graph.pred[c]), 2))
        return {(a, b, c) for a, b, c in pairs if not graph.has_edge(a, b) and not graph.has_edge(b, a)}

    def score_graph(graph):
        return sum(score_family(v, tuple(sorted(graph.pred[v]))) for v in graph)

    for seed in range(10):
        arcs = np.triu(np.random.default_rng(seed).random((5, 5)) < 0.65, 1)
        dag = nx.DiGraph(arcs)
        orientations = (nx.DiGraph((arcs | arcs.T) & np.less.outer(rank, rank)) for rank in permutations(range(5)))
        members = [graph for graph in orientations if find_v_structures(graph) == find_v_structures(dag)]
        losses = compute_reversal_losses(score_family, arcs, build_empty_constraints(5))
        assert set(losses) == {(a, b) for a, b in dag.edges if any(graph.has_edge(b, a) for graph in members)}
        for (a, b), loss in losses.items():
            assert any(
                score_graph(dag) - score_graph(graph) == pytest.approx(loss)
                for graph in members
                if graph.has_edge(b, a)
            )


def test_learn_matches_exhaustive_optimum():
    for table, _ in map(simulated(600, columns=5, effects="curved", discrete=0.2), range(3)):
        best = hb.learn(table, method=hb.methods.Exhaustive(score="adaptive"))
        result = hb.learn(table)
        assert result.stats.score == pytest.approx(hb.score(result.dag, table, score="adaptive"), abs=0.5)
        assert result.stats.score == pytest.approx(best.stats.score, abs=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_learn_refinement_respects_knowledge_and_max_parents(seed):
    table, truth = simulated(500, columns=8, effects="curved")(seed)
    arcs = list(truth.edges)
    knowledge = hb.Knowledge(required=[arcs[0][::-1]], forbidden=arcs[1:4])
    dag = hb.learn(table, knowledge=knowledge, method=hb.methods.Auto(max_parents=2)).dag
    assert nx.is_directed_acyclic_graph(dag) and max(degree for _, degree in dag.in_degree) <= 2
    assert dag.has_edge(*arcs[0][::-1]) and not any(dag.has_edge(*arc) for arc in arcs[1:4])


def test_learn_uses_order_of_ratings_but_not_of_codes():
    measured, truth = simulated(600, columns=12)(0)
    ratings = measured.apply(lambda column: np.digitize(column, np.linspace(-1.4, 1.4, 6)))
    missing = [
        hb.compare(hb.learn(table).dag, truth, by="skeleton").missing for table in (ratings, ratings.astype("category"))
    ]
    assert missing[0] <= 2 and missing[1] >= 6
    codes = sampled("alarm", 2000)(0)[0].apply(lambda column: column.cat.codes)
    assert not hb.scores.Adaptive().requires_cpds(encode(codes))


def test_learn_finds_weak_edge_in_large_non_normal_sample():
    cause, noise = np.random.default_rng(0).gamma(2, size=(2, 40_000))
    assert hb.learn(pd.DataFrame({"a": cause, "b": 0.03 * cause + noise})).dag.number_of_edges() == 1


def test_learn_finds_few_edges_among_independent_columns():
    def count_edges(values):
        return hb.learn(pd.DataFrame(values)).dag.number_of_edges()

    generators = [np.random.default_rng(seed) for seed in range(6)]
    assert max(count_edges(rng.normal(size=(30, 200))) for rng in generators[:3]) <= 4
    assert np.mean([count_edges(rng.integers(3, size=(500, 50))) for rng in generators]) < 1


def test_learn_keeps_strongest_edges_after_expired_time_limit():
    values = np.random.default_rng(0).normal(size=(300, 40))
    values[:, 1::2] += values[:, ::2]
    result = hb.learn(pd.DataFrame(values), time_limit=1e-6, knowledge=hb.Knowledge(required=[(0, 2)]))
    assert result.stats.stopped == "time limit" and nx.is_directed_acyclic_graph(result.dag)
    assert set(map(frozenset, result.dag.edges)) >= {frozenset([v, v + 1]) for v in range(4, 40, 2)} | {
        frozenset([0, 2])
    }
    assert result.dag.number_of_edges() <= 21


def test_learn_detects_no_mixture_for_point_mass():
    cost = np.where(x + base_noise > 0.5, np.exp(3 + z / 4), 0)
    assert hb.learn(pd.DataFrame({"x": x, "cost": cost, "paid": (cost > 0) ^ (abs(z) > 1.5)})).labels.columns.empty


def test_learn_recovers_nonlinear_graph_from_large_sample():
    table, truth = simulated(50_000, columns=8, effects="curved")(1)
    assert set(hb.learn(table).dag.edges) == set(truth.edges)


def test_requires_cpds_is_false_for_wide_gaussian_table():
    tables = (pd.DataFrame(np.random.default_rng(seed).normal(size=(500, 300))) for seed in range(6))
    assert not any(hb.scores.Adaptive().requires_cpds(encode(table)) for table in tables)


def test_requires_cpds_is_true_for_sinusoid_with_normal_marginals():
    assert hb.scores.Adaptive().requires_cpds(encode(pd.DataFrame({"x": x, "y": np.sin(2 * x) + 1.5 * base_noise})))
