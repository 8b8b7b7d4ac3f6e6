"""Standard errors of `hb.fit`, and the tests of `hb.check`, for clustered and stratified rows."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hbnlib as hb

ARCS = [("t", "y"), ("x", "y")]


def make_clustered_table(kind="normal", cluster_count=40, size=15, seed=0):
    """`t` is assigned by school and has no effect, and `x` varies within schools."""
    rng = np.random.default_rng(seed)
    school = np.arange(cluster_count).repeat(size)
    x, noise, amount = rng.normal(size=(3, len(school)))
    level = rng.normal(size=cluster_count)[school]
    latent = level + x + noise
    outcomes = {
        "normal": latent,
        "skewed": np.exp(latent / 2),
        "heteroscedastic": x + (level + noise) * np.exp(x / 2),
        "binary": latent > 0,
        "nominal": np.array(list("abc"))[np.digitize(latent, [-1, 1])],
        "ordinal": pd.cut(latent, [-99, -1, 0, 1, 99]),
        "hurdle": np.where(latent > 0, 5 + level + amount / 2, 0),
    }
    return pd.DataFrame({"school": school, "t": school % 2, "x": x, "y": outcomes[kind]})


@pytest.mark.parametrize("kind", ["normal", "skewed", "heteroscedastic", "binary", "nominal", "ordinal", "hurdle"])
def test_fit_cluster_errors_match_jackknife_refits(kind, tmp_path):
    table = make_clustered_table(kind)
    network = hb.fit(ARCS, table, cluster="school")
    model = network.models["y"]
    child = table.y.astype("category").cat.codes.to_numpy(int) if model.n_states else table.y.to_numpy()

    def refit_estimates(weights):
        refit = model.refitted(child, [table.t.to_numpy(), table.x.to_numpy()], weights)
        return [arc.slope for arc in refit.arcs()] if kind != "nominal" else [c.estimate for c in refit.coefficients()]

    refits = np.array([refit_estimates(1.0 * (table.school != school).to_numpy()) for school in range(40)])
    actual = network.coefficients("y") if kind == "nominal" else network.summary()
    np.testing.assert_allclose(actual.standard_error, refits.std(axis=0) * 40**0.5, rtol=0.15)
    network.save(tmp_path / "network.json")
    loaded = hb.load(tmp_path / "network.json")
    pd.testing.assert_frame_equal(loaded.summary(), network.summary())
    pd.testing.assert_frame_equal(loaded.coefficients("y"), network.coefficients("y"))


@pytest.mark.parametrize("missing_proportion", [0, 0.3])
def test_fit_cluster_changes_no_estimate(missing_proportion):
    table = make_clustered_table("skewed")
    table["x"] = table.x.mask(np.random.default_rng(0).random(len(table)) < missing_proportion)
    table = table.set_index("school")
    clustered, independent = (hb.fit(ARCS, table, cluster=cluster) for cluster in ("school", None))
    assert clustered.summary().slope.tolist() == independent.summary().slope.tolist()
    assert clustered.summary().standard_error[0] > 1.8 * independent.summary().standard_error[0]
    assert "cluster='school'" in clustered.notes["y"]


def test_update_keeps_estimates_and_design_effect():
    table = make_clustered_table(cluster_count=200, size=6)
    actual = hb.fit(ARCS, table[:600], cluster="school", nodes="linear").update(table[600:].drop(columns="school"))
    expected = hb.fit(ARCS, table, cluster="school", nodes="linear")
    np.testing.assert_allclose(actual.summary().slope, expected.summary().slope)
    np.testing.assert_allclose(actual.summary().standard_error, expected.summary().standard_error, rtol=0.15)


@pytest.mark.parametrize("is_stratified", [False, True])
def test_fit_survey_errors_match_sandwich_formula(is_stratified):
    table = make_clustered_table("heteroscedastic")
    table = table.assign(stratum=table.school // 2, psu=table.school % 2, weight=np.exp(table.x / 2))
    design = {"cluster": "psu", "strata": "stratum"} if is_stratified else {"cluster": None}
    network = hb.fit([("x", "y")], table, nodes="linear", sampling_weights="weight", **design)
    x = np.column_stack([np.ones(len(table)), table.x])
    projection = np.linalg.solve(x.T * table.weight.to_numpy() @ x, x.T * table.weight.to_numpy())
    influence = projection[1] * (table.y - x @ projection @ table.y)
    if is_stratified:  # with two units, a stratum's variance is the squared difference of their totals
        terms = (influence * (2 * table.psu - 1)).groupby(table.stratum).sum()
    else:
        terms = influence / (1 - np.diag(x @ projection))
    assert network.summary().standard_error.item() == pytest.approx(np.linalg.norm(terms), rel=1e-3)


def test_fit_cluster_with_more_coefficients_than_clusters():
    table = make_clustered_table(cluster_count=4)
    table["copy"] = table.x
    arcs = [("school", "y"), ("x", "y"), ("copy", "y")]
    errors = hb.fit(arcs, table, cluster="school", nodes="linear").coefficients("y").standard_error
    assert errors.between(0.1, np.inf, inclusive="left").all()


def test_posterior_interval_counts_identical_rows_once():
    table = pd.DataFrame({"school": np.arange(200).repeat(10)})
    table["y"] = table.school < 60
    interval = hb.fit([], table, cluster="school").posterior.interval("y").iloc[1]
    assert interval.tolist() == pytest.approx([0.3, *stats.beta.interval(0.95, 60, 140)], abs=0.003)


def test_check_cluster_holds_level_and_finds_within_cluster_dependence():
    graph = nx.empty_graph(["t", "x", "y", "c"], nx.DiGraph)
    false_positive_counts = []
    for seed in range(10):
        table = make_clustered_table(cluster_count=30, size=20, seed=seed)
        cluster_effects = np.random.default_rng([seed, 1]).normal(size=(3, 30))[:, table.school]
        table["c"] = cluster_effects[0]
        table[["x", "y"]] += 3 * cluster_effects[1:].T
        violated = hb.check(graph, table, cluster="school").set_index(["a", "b"]).violated
        assert violated["x", "y"]
        false_positive_counts.append(violated.sum() - 1)
    assert sum(false_positive_counts) <= 1
    assert hb.check(graph, table, cluster=None).violated.sum() > 2
