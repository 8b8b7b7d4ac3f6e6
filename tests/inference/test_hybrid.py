"""Queries on networks with regressions."""

from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive import hybrid as naive
from scipy import stats

import hbnlib as hb
from hbnlib.cpds.regression import Regression


def fit_random_linear_network(seed, n_nodes=7):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(index=range(200))
    dag = nx.empty_graph(n_nodes, nx.DiGraph)
    for node in range(n_nodes):
        parents = rng.permutation(node)[: rng.integers(1, 4)].tolist()
        dag.add_edges_from((parent, node) for parent in parents)
        table[node] = table[parents].to_numpy() @ rng.normal(size=len(parents)) + rng.normal(
            3, rng.uniform(0.2, 2), 200
        )
    return table, hb.fit(dag, table, nodes="linear")


@cache
def fit_nonlinear_network():
    """Return a table and its network: g -> a -> b -> d, a -> c -> d, and c -> e. The nodes g and e are discrete."""
    rng = np.random.default_rng(0)
    row_count = 2000
    g = rng.random(row_count) < 0.3
    a = rng.normal(2 * g - 0.5, 1)
    b = a**2 / 2 + rng.normal(0, 0.5, row_count)
    c = np.tanh(a) * 2 + rng.normal(0, 0.6, row_count)
    table = pd.DataFrame({"g": g, "a": a, "b": b, "c": c, "d": b + c + rng.normal(0, 0.4, row_count)})
    table["e"] = np.where(c + rng.logistic(size=row_count) > 1, "high", "low")
    return table, hb.fit([("g", "a"), ("a", "b"), ("a", "c"), ("b", "d"), ("c", "d"), ("c", "e")], table)


GRIDS = {"g": np.arange(2), "a": np.linspace(-6, 7, 131), "b": np.linspace(-3, 16, 120), "c": np.linspace(-6, 6, 81)}


@pytest.fixture(params=["closed form", "numerically"])
def tolerance(request, monkeypatch):
    """The tolerance in standard deviations. Unsetting `linear_in` routes the same queries to quadrature and SMC."""
    if request.param == "numerically":
        monkeypatch.setattr(Regression, "linear_in", None)
    return 1e-8 if request.param == "closed form" else 0.08


@pytest.mark.parametrize("seed", range(6))
def test_query_on_linear_network_matches_joint_normal(seed, tolerance):
    (table, network) = fit_random_linear_network(seed)
    rng = np.random.default_rng(seed)
    intervened, *observed = rng.permutation(7)[: 2 + seed % 5].tolist()
    do = {intervened: 1.5} if seed % 2 else {}
    evidence = network.sample(1, do=do, seed=seed).loc[0, observed].to_dict()
    means, covariance, log_density = naive.condition_normal(
        *naive.fit_joint_normal(table, network.parents, do), evidence
    )
    assert network.probability(evidence, do=do, log=True) == pytest.approx(log_density, abs=2 * tolerance)
    marginals = network.marginals(evidence, do=do)
    samples = network.sample(4000, evidence=evidence, do=do)
    for node in set(range(7)) - {*observed, *do}:
        expected = stats.norm(means[node], covariance[node, node] ** 0.5)
        for posterior in network.query(node, evidence, do=do), marginals[node]:
            actual = [posterior.mean(), posterior.std(), posterior.quantile(0.9)]
            assert actual == pytest.approx(
                [expected.mean(), expected.std(), expected.ppf(0.9)], abs=tolerance * expected.std()
            )
            assert posterior.cdf(expected.ppf(0.3)) == pytest.approx(0.3, abs=tolerance / 3)
            assert abs(posterior.mean() - expected.mean()) <= 6 * posterior.error + 1e-6 * expected.std()
    unobserved = sorted(set(range(7)) - {*observed, *do})
    stds = np.sqrt(covariance.diagonal()[unobserved])
    assert (samples[unobserved].cov().to_numpy() - covariance[np.ix_(unobserved, unobserved)]) / np.outer(
        stds, stds
    ) == pytest.approx(0, abs=0.12)


def test_row_methods_with_missing_values_match_joint_normal(tolerance):
    table, network = fit_random_linear_network(1)
    rows = table[:40].mask(np.random.default_rng(0).random((40, 7)) < 0.3).set_axis(np.arange(40) // 2)
    joint = naive.fit_joint_normal(table, network.parents)
    row_tolerance = 4 * tolerance
    predicted = network.predict(rows, 2)
    interval = network.predict_interval(rows, 2, level=0.8)
    imputed = network.impute(rows)
    log_likelihoods = network.log_likelihood(rows, by_row=True)
    assert predicted.index.equals(rows.index) and imputed.index.equals(rows.index)
    for i, (_, row) in enumerate(rows.iterrows()):
        means, covariance, log_density = naive.condition_normal(*joint, row.dropna().to_dict())
        assert log_likelihoods.iloc[i] == pytest.approx(log_density, abs=2 * row_tolerance)
        assert (abs(imputed.iloc[i] - means) <= row_tolerance * np.sqrt(abs(covariance.diagonal())) + 1e-8).all()
        means, covariance, _ = naive.condition_normal(*joint, row.drop(2).dropna().to_dict())
        expected = stats.norm(means[2], covariance[2, 2] ** 0.5)
        assert predicted.iloc[i] == pytest.approx(expected.mean(), abs=row_tolerance * expected.std())
        assert interval.iloc[i].tolist() == pytest.approx(
            expected.interval(0.8), abs=1.5 * row_tolerance * expected.std()
        )
    assert network.predict(rows[5:9], 2).tolist() == pytest.approx(predicted[5:9].tolist())


@pytest.mark.parametrize("n_causes", [1, 3])
def test_query_with_precise_extreme_evidence_matches_joint_normal(n_causes, tolerance):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(500, n_causes))
    loadings = rng.normal(size=(n_causes, 10))
    table = pd.DataFrame(np.hstack([causes, causes @ loadings + rng.normal(0, 0.01, (500, 10))]))
    network = hb.fit([(a, b) for a in range(n_causes) for b in range(n_causes, n_causes + 10)], table, nodes="linear")
    evidence = dict(enumerate(np.array([9.0, -6, 5])[:n_causes] @ loadings, n_causes))
    means, covariance, log_density = naive.condition_normal(*naive.fit_joint_normal(table, network.parents), evidence)
    posterior = network.query(0, evidence)
    std = covariance[0, 0] ** 0.5
    assert [posterior.mean(), posterior.std()] == pytest.approx([means[0], std], abs=(tolerance + 1e-4) * std)
    assert network.probability(evidence, log=True) == pytest.approx(log_density, abs=4 * tolerance + 1e-5)


@pytest.mark.parametrize("evidence", [{}, {"d": 2.0}, {"d": 7.5, "e": "high"}, {"e": "low"}, {"d": 1.0, "e": "low"}])
def test_query_on_nonlinear_network_matches_grid_integration(evidence):
    network = fit_nonlinear_network()[1]
    weights, log_density = naive.compute_grid_posterior(network, GRIDS, evidence)
    assert network.probability(evidence, log=True) == pytest.approx(log_density, abs=0.08)
    for axis, node in enumerate("gabc"):
        mean, std = naive.compute_moments(weights, GRIDS[node], axis)
        posterior = network.query(node, evidence)
        if node == "g":
            assert posterior[True] == pytest.approx(mean, abs=0.015)
            assert network.estimate("g", evidence, draws=20_000).probability[True] == pytest.approx(mean, abs=0.015)
        else:
            assert [posterior.mean(), posterior.std()] == pytest.approx([mean, std], abs=0.06 * std)
            assert posterior.error < 0.025 * std
            assert (posterior.error > 0) == (bool(evidence) or node != "a")


@pytest.mark.parametrize("b", [0.3, 2.0, 6.0, 25.0])
def test_query_with_bimodal_posterior_matches_grid_integration(b):
    rng = np.random.default_rng(0)
    a = rng.normal(size=3000)
    network = hb.fit([("a", "b")], pd.DataFrame({"a": a, "b": a**2 + rng.normal(0, 0.1, 3000)}))
    grid = np.linspace(-15, 15, 300_001)
    weights, log_density = naive.compute_grid_posterior(network, {"a": grid}, {"b": b})
    mean, std = naive.compute_moments(weights, grid, 0)
    posterior = network.query("a", {"b": b})
    rows = pd.DataFrame({"b": [b]})
    assert [posterior.mean(), posterior.std(), posterior.error] == pytest.approx([mean, std, 0], abs=1e-3 * std)
    assert posterior.cdf(0) == pytest.approx(weights[grid <= 0].sum(), abs=1e-3)
    assert network.predict(rows, "a")[0] == pytest.approx(mean, abs=0.02 * std)
    assert network.log_likelihood(rows) == pytest.approx(log_density, abs=0.02)


def test_query_standard_error_matches_std_across_seeds():
    posteriors = [fit_nonlinear_network()[1].query("a", {"d": 2.0}, seed=seed) for seed in range(20)]
    empirical_std = np.std([posterior.mean() for posterior in posteriors], ddof=1)
    assert empirical_std == pytest.approx(np.mean([posterior.error for posterior in posteriors]), rel=0.5)


def test_query_with_many_unobserved_discrete_nodes_is_exact():
    alarm = hb.datasets.network("alarm")
    table = alarm.sample(3000).assign(dose=lambda t: np.random.default_rng(0).normal(3 * (t.BP == "LOW")))
    network = hb.fit([*alarm.dag.edges, ("BP", "dose")], table)
    tables = hb.fit(list(alarm.dag.edges), table.drop(columns="dose"))
    densities = np.exp(network.models["dose"].log_density(np.array([2.0]), [np.arange(3)]))
    likelihoods = {"BP": dict(zip(network.states["BP"], densities, strict=True))}
    actual = network.query("HYPOVOLEMIA", {"dose": 2.0, "HR": "HIGH"})
    assert actual.tolist() == pytest.approx(
        tables.query("HYPOVOLEMIA", {"HR": "HIGH"}, likelihoods=likelihoods).tolist()
    )
    assert network.probability({"dose": 2.0}) == pytest.approx(tables.probability({}, likelihoods=likelihoods))
    assert not actual.attrs


def test_query_with_virtual_evidence_matches_observed_child():
    asia = hb.datasets.network("asia")
    xray_likelihoods = {"yes": 0.8, "no": 0.2}
    joint = asia.query(["lung", "xray"]).unstack() @ pd.Series(xray_likelihoods)
    assert asia.query("lung", likelihoods={"xray": xray_likelihoods}).to_dict() == pytest.approx(
        (joint / joint.sum()).to_dict()
    )
    network = fit_nonlinear_network()[1]
    noisy = network.query("a", {"g": True}, likelihoods={"a": stats.norm(3, 0.5).pdf})
    prior = network.query("a", {"g": True})
    assert noisy.mean() == pytest.approx(np.average([prior.mean(), 3], weights=[prior.std() ** -2, 4]), abs=1e-3)
    for likelihoods, message in [
        ({"e": {"high": 1}}, "a number for each"),
        ({"e": {"high": 0, "low": 0}}, "not all zero"),
        ({"a": 3}, "function"),
        ({"g": {True: 1, False: 2}}, "is in evidence or do"),
    ]:
        with pytest.raises(ValueError, match=message):
            network.query("c", {"g": True}, likelihoods=likelihoods)


def test_query_methods_accept_continuous_node():
    table, network = fit_nonlinear_network()
    assert network.predict_proba(table[:5], "a").sum(axis=1).tolist() == pytest.approx([1] * 5)
    joint = network.query(["g", "a"], {"d": 2.0})
    assert joint.groupby("g").sum()[True] == pytest.approx(network.query("g", {"d": 2.0})[True], abs=0.02)
    assert network.query("a", {"a": 1.5}).quantile(0.3) == 1.5 and network.predict(table[:0], "a").empty
    assert network.predict(table[["g"]][:3], "b", do={"a": 2}).tolist() == pytest.approx([2] * 3, abs=0.15)
    assert network.curve("a", "b")["mean"].to_numpy() == pytest.approx(network.curve("a", "b").index ** 2 / 2, abs=0.2)
    assert len(network.plot_curves().axes) == 6 and network._repr_html_() and network.query("b")._repr_png_()
    with pytest.raises(ValueError, match="no order"):
        network.predict_interval(table, "e")
    with pytest.raises(ValueError, match="no table"):
        network.table("a")


def test_predict_interval_and_surprise_are_calibrated():
    network = fit_nonlinear_network()[1]
    rows = network.sample(3000, seed=5)
    interval = network.predict_interval(rows, "a")
    assert rows.a.between(interval.low, interval.high).mean() == pytest.approx(0.9, abs=0.02)
    tails = np.exp(-network.surprise(rows.assign(note="x")))
    assert stats.kstest(tails.d, "uniform").pvalue > 0.01 and tails.note.isna().all()
    assert (network.surprise(rows.assign(b=np.nan)).d > 3).mean() < 0.05


def test_impute_with_draws_preserves_joint_distribution():
    table, network = fit_nonlinear_network()
    rows = table.mask(np.random.default_rng(0).random(table.shape) < 0.3)
    first, second = network.impute(rows, draws=2)
    assert first.notna().all(axis=None) and first.where(rows.notna()).equals(rows) and not first.equals(second)
    assert first[list("abcd")].corr().to_numpy() == pytest.approx(table[list("abcd")].corr().to_numpy(), abs=0.04)


def test_discretized_approximates_original_network(tmp_path):
    table, network = fit_nonlinear_network()
    tables = network.discretized(bins=12)
    assert tables.has_only_tables and len(tables.states["a"]) == 12 and tables.discretized() is tables
    assert tables.query("g", {"d": 2.0})[True] == pytest.approx(network.query("g", {"d": 2.0})[True], abs=0.07)
    assert tables.predict(table, "d").corr(network.predict(table, "d")) > 0.93
    with pytest.warns(hb.DataWarning, match="'a'.*discretized"):
        network.save(tmp_path / "net.bif")
    assert hb.load(tmp_path / "net.bif").query("e", {"a": 1.0}).equals(network.discretized().query("e", {"a": 1.0}))
