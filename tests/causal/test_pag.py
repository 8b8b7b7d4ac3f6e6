"""Partial ancestral graphs: exact with an oracle, valid with any test results, and right on data."""

from functools import cache

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.patches import Circle
from naive import pag as naive
from naive.graphs import generate_random_dag, to_digraph

import hbnlib as hb
from hbnlib.causal.ancestral_graphs import convert_mag_to_pag, select_mag
from hbnlib.causal.pag_search import search_pag
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.utils.control import Control

# x -> a <- latent -> b <- y, and b -> c
CONFOUNDED_ARCS = [("x", "a"), ("latent", "a"), ("latent", "b"), ("y", "b"), ("b", "c")]
CONFOUNDED_PAG = {
    ("a", "b", "arrow", "arrow"),
    ("b", "c", "tail", "arrow"),
    ("x", "a", "circle", "arrow"),
    ("y", "b", "circle", "arrow"),
}


class Oracle:
    """Answers tests by d-separation in `dag`."""

    def __init__(self, dag):
        self.confirm_independence = cache(lambda a, b, given: nx.is_d_separator(dag, a, b, set(given)))

    def compute_p_value(self, a, b, given):
        return float(self.confirm_independence(a, b, given))

    def compute_gain(self, a, b, given):
        return 0.0 if self.confirm_independence(a, b, given) else np.inf

    def compute_residual_z_score(self, a, b, given, mediators):
        return self.compute_gain(a, b, given)


class RandomTests:
    """Gives answers that no graph implies."""

    def __init__(self, rng):
        self.compute_p_value = lambda *_: max(rng.normal() - 0.5, 0)
        self.confirm_independence = lambda *_: True
        self.compute_gain = lambda *_: np.inf
        self.compute_residual_z_score = cache(lambda *_: 2 * rng.normal())


def to_edges(marks):
    return {(a, b): (marks[b][a], mark) for a, row in enumerate(marks) for b, mark in row.items() if a < b}


def to_marks(edges, variable_count):
    marks = [{} for _ in range(variable_count)]
    for (a, b), ends in edges.items():
        marks[b][a], marks[a][b] = ends
    return marks


def search_with_oracle(dag, observed_count, rng):
    """Search from the minimal I-map of a random order of the observed variables."""
    oracle = Oracle(dag)
    order = rng.permutation(observed_count).tolist()
    arcs = np.zeros((observed_count, observed_count), bool)
    for index, child in enumerate(order):
        for parent in order[:index]:
            arcs[parent, child] = not oracle.confirm_independence(parent, child, frozenset(order[:index]) - {parent})
    constraints = build_empty_constraints(observed_count)
    return to_edges(search_pag(arcs, oracle, constraints, constraints.allowed, Control()))


def simulate(arcs, row_count=4000, seed=0, transform=lambda x: x):
    rng = np.random.default_rng(seed)
    dag = nx.DiGraph(arcs)
    columns = {}
    for name in nx.topological_sort(dag):
        columns[name] = sum(transform(columns[parent]) for parent in dag.pred[name]) + rng.normal(size=row_count)
    return pd.DataFrame(columns).drop(columns="latent", errors="ignore")


def get_edge_set(pag):
    return set(pag.edges[["source", "target", "source_mark", "target_mark"]].itertuples(index=False, name=None))


def test_search_pag_with_oracle_equals_enumeration():
    rng = np.random.default_rng(0)
    observed = list(range(5))
    dags = (to_digraph(generate_random_dag(rng, 7, 0.4)) for _ in range(20))
    for dag in (dag for dag in dags if len(naive.find_mag(dag, observed)) <= 6):
        assert search_with_oracle(dag, 5, rng) == naive.find_pag(dag, observed)


@pytest.mark.parametrize(
    "arcs",
    [
        pytest.param([(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)], id="R3"),
        pytest.param([(0, 1), (2, 1), (1, 3), (2, 3)], id="R4 tail"),
        pytest.param([(0, 1), (4, 1), (4, 2), (5, 2), (5, 3), (1, 3)], id="R4 collider"),
        pytest.param([(0, 1), (0, 2), (1, 3), (2, 3)], id="R9"),
        pytest.param([(0, 1), (0, 2), (0, 3), (1, 3), (2, 3), (3, 4), (0, 4)], id="R8"),
    ],
)
def test_search_pag_with_oracle_applies_rule(arcs):
    dag = nx.DiGraph(arcs)
    observed_count = 5 if (3, 4) in arcs else 4
    actual = search_with_oracle(dag, observed_count, np.random.default_rng(0))
    assert actual == naive.find_pag(dag, list(range(observed_count)))


def test_search_pag_with_oracle_equals_true_pag_of_larger_graphs():
    rng = np.random.default_rng(1)
    for _ in range(15):
        dag = to_digraph(generate_random_dag(rng, 13, 0.22))
        mag = to_marks(naive.find_mag(dag, list(range(9))), 9)
        assert search_with_oracle(dag, 9, rng) == to_edges(convert_mag_to_pag(mag, build_empty_constraints(9)))


def test_search_pag_with_contradictory_tests_is_valid():
    rng = np.random.default_rng(2)
    constraints = build_empty_constraints(8)
    for _ in range(40):
        pag = search_pag(
            generate_random_dag(rng, 8, 0.4), RandomTests(rng), constraints, constraints.allowed, Control()
        )
        mag = select_mag(pag)
        assert naive.is_mag(to_edges(mag), list(range(8)))
        assert convert_mag_to_pag(mag, constraints) == pag


def test_search_pag_with_contradictory_tests_satisfies_knowledge():
    rng = np.random.default_rng(3)
    for _ in range(40):
        arcs = generate_random_dag(rng, 8, 0.4)
        required = arcs & (rng.random(arcs.shape) < 0.15)
        allowed = (arcs | (rng.random(arcs.shape) < 0.7)) & ~required.T & ~np.eye(8, dtype=bool)
        constraints = build_empty_constraints(8)._replace(allowed=allowed, required=required)
        pag = search_pag(arcs, RandomTests(rng), constraints, allowed, Control())
        assert all((pag[b][a], pag[a][b]) == ("tail", "arrow") for a, b in np.argwhere(required))
        assert all(pag[b].get(a, "arrow") == "arrow" for a, b in np.argwhere(~allowed))
        assert not any(b in pag[a] for a, b in np.argwhere(~allowed & ~allowed.T))


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(simulate(CONFOUNDED_ARCS), id="linear"),
        pytest.param(simulate(CONFOUNDED_ARCS, transform=lambda x: np.abs(x) * 1.5), id="nonlinear"),
        pytest.param(simulate(CONFOUNDED_ARCS).assign(x=lambda t: t.x > 0, c=lambda t: t.c > 0), id="mixed"),
        pytest.param(simulate(CONFOUNDED_ARCS).mask(np.random.default_rng(1).random((4000, 5)) < 0.05), id="missing"),
    ],
)
def test_learn_pag_finds_confounder(table):
    assert get_edge_set(hb.learn_pag(table)) == CONFOUNDED_PAG


def test_learn_pag_weights_equal_repeated_rows():
    table = hb.datasets.college_plans()
    counts = table.value_counts().reset_index(name="students")
    pd.testing.assert_frame_equal(hb.learn_pag(counts, weights="students").edges, hb.learn_pag(table).edges)


def test_learn_pag_ignores_order_of_rows_and_columns():
    table = hb.datasets.network("insurance").sample(1500).drop(columns="SocioEcon")
    assert hb.learn_pag(table).edges.equals(hb.learn_pag(table.iloc[::-1, ::-1]).edges)


def test_learn_pag_adds_edge_behind_proxy():
    """The column `proxy` nearly equals the latent cause, so the DAG makes it the cause of `effect`."""
    table = simulate([("x", "cause"), ("y", "cause"), ("cause", "effect")], 2000)
    table["proxy"] = table.pop("cause") + np.random.default_rng(1).normal(0, 0.7, len(table))
    result = hb.learn(table, method=hb.methods.Auto(score=hb.scores.Adaptive(arc_penalty=100)))
    assert list(result.dag.pred["effect"]) == ["proxy"]
    assert {("x", "effect"), ("y", "effect")} <= {edge[:2] for edge in get_edge_set(result.pag)}


def test_learn_pag_cluster_prevents_false_additions():
    """A correlation of 0.25 is significant in 1,500 independent rows, but not in 30 clusters."""
    rng = np.random.default_rng(0)
    school = np.arange(1500) % 30
    levels = np.linalg.qr(np.c_[np.ones(30), rng.normal(size=(30, 2))]).Q.T[1:] * np.sqrt(30)
    x, noise = levels[:, school] + 0.3 * rng.normal(size=(2, 1500))
    m = x + rng.normal(size=1500)
    table = pd.DataFrame({"x": x, "m": m, "y": 2 * m + 0.25 * x + noise})
    options = {"method": hb.methods.Auto(max_parents=1), "knowledge": hb.Knowledge(tiers=[["x"], ["m"], ["y"]])}
    assert len(hb.learn_pag(table, cluster=None, **options).edges) == 3
    assert len(hb.learn_pag(table.assign(school=school), cluster="school", **options).edges) == 2


def test_learn_pag_knowledge_orients_marks():
    table = simulate([("a", "b"), ("b", "c")])
    assert {edge[2:] for edge in get_edge_set(hb.learn_pag(table))} == {("circle", "circle")}
    pag = hb.learn_pag(table, knowledge=hb.Knowledge(roots=["a"]))
    assert get_edge_set(pag) == {("a", "b", "circle", "arrow"), ("b", "c", "tail", "arrow")}
    assert pag.describe()[1] == "'b' is a cause of 'c', directly or not."


def test_learn_pag_time_series_has_lags():
    table = simulate([("a", "b")], 1500).assign(x=np.random.default_rng(1).normal(size=1500))
    table[["a", "b"]] += table.x.shift(fill_value=0).to_numpy()[:, None]
    pag = hb.learn_pag(table, lags=1)
    expected = [["a", "b", 0, "tail", "arrow"], ["x", "a", 1, "circle", "arrow"]]
    assert pag.edges.drop(columns="tentative").to_numpy().tolist() == expected
    plt.close(pag.plot().figure)


@pytest.mark.parametrize("columns", [[], ["a"], ["a", "b"]])
def test_learn_pag_without_edges(columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, len(columns))), columns=columns).assign(constant=1)
    with pytest.warns(hb.DataWarning, match="constant"):
        pag = hb.learn_pag(table)
    assert list(pag.edges) == ["source", "target", "source_mark", "target_mark", "tentative"]
    assert pag.edges.empty
    plt.close(pag.plot().figure)


def test_learn_pag_reports_timeout():
    assert hb.learn_pag(simulate(CONFOUNDED_ARCS), time_limit=1e-9).stopped == "time limit"


def test_learn_pag_refuses_interventions():
    table = simulate([("a", "b")], 400).assign(intervened=["a", None] * 200)
    with pytest.raises(ValueError, match="observational rows"):
        hb.learn_pag(table, interventions="intervened")
    assert hb.learn(table, interventions="intervened").edges.if_confounded.isna().all()


def test_pag_clique_is_tentative():
    pag = hb.learn_pag(simulate([("latent", name) for name in "abcd"] + [("d", "e")]))
    assert pag.edges.tentative.tolist() == [True] * 6 + [False]
    assert pag.describe()[0].startswith("Tentatively, ")


def test_pag_plot_draws_each_mark():
    ax = hb.learn_pag(simulate(CONFOUNDED_ARCS)).plot()
    (arrowheads,) = [collection for collection in ax.collections if isinstance(collection, PolyCollection)]
    assert len(arrowheads.get_paths()) == 5
    assert sum(isinstance(patch, Circle) for patch in ax.patches) == 2
    plt.close(ax.figure)


def test_result_edges_if_confounded():
    edges = hb.learn(simulate(CONFOUNDED_ARCS)).edges
    kinds = {(edge.source, edge.target): edge.if_confounded for edge in edges.itertuples()}
    pag_kinds = {"bc": "cause", "ab": "confounded", "ba": "confounded"}
    pag_kinds |= dict.fromkeys(["xa", "yb"], "cause or confounded")
    assert kinds == {arc: pag_kinds.get("".join(arc), "undetermined") for arc in kinds}
    assert {"cause", "confounded", "undetermined"} <= set(kinds.values())
