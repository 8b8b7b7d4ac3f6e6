"""Every public query method against a closed form, enumeration or dense quadrature."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import signal, special, stats

import hbnlib as hb
from hbnlib.cpds.base import ContinuousModel
from hbnlib.cpds.discretizers import Clusters
from hbnlib.inference.network_parts import NetworkParts


def fit_linear(arcs, table):
    return hb.fit(arcs, table, nodes="linear")


@dataclass(frozen=True)
class ZeroInflatedLognormal(ContinuousModel):
    """Zero with probability 0.93, else 5 + exp(parent + N(0, 1)). Its quantile function jumps."""

    def compute_mean(self, parents):
        return 0.07 * (5 + np.exp(parents[0] + 0.5))

    def from_noise(self, noise, parents):
        tail = (special.ndtr(-noise) / 0.07).clip(1e-300, 1 - 1e-16)
        return np.where(special.ndtr(-noise) < 0.07, 5 + np.exp(parents[0] - special.ndtri(tail)), 0)


ZeroInflatedLognormal.__abstractmethods__ = frozenset()


def test_predict_with_observed_parents_returns_model_mean():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["x", "y", "z"])
    network = fit_linear([("x", "y"), ("y", "z")], table)
    network = replace(network, models=network.models | {"y": ZeroInflatedLognormal()})
    rows = pd.DataFrame({"x": [-2.0, 0.0, 1.5], "y": np.nan})
    expected = pytest.approx((0.07 * (5 + np.exp(rows.x + 0.5))).tolist(), rel=3e-3)
    assert network.predict(rows, "y").tolist() == expected
    assert network.impute(rows).y.tolist() == expected
    assert [network.query("y", {"x": x}).mean() for x in rows.x] == expected
    assert [network.marginals({"x": x})["y"].mean() for x in rows.x] == expected


def test_predict_with_latent_parent_state_matches_enumeration():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.choice(["a", "b"], 500, p=[0.3, 0.7]), "x": rng.normal(size=500)})
    table["y"] = 3 * (table.g == "b") + table.x + rng.normal(size=500)
    fitted = fit_linear([("g", "y"), ("x", "y")], table)
    mixture = Clusters(np.array([0.0, 2.0]), np.ones(2))
    schema = fitted.schema | {"g": replace(fitted.schema["g"], kind="continuous", states=mixture.states)}
    network = hb.Network.from_parts(NetworkParts(schema, fitted.parents, fitted.models, {"g": mixture}))
    weights = fitted.query("g").to_numpy() * stats.norm([0, 2]).pdf(0.8)
    weights /= weights.sum()
    components = [fitted.query("y", {"g": state, "x": 0.5}) for state in "ab"]
    rows = pd.DataFrame({"g": [0.8], "x": [0.5]})
    predicted = network.predict(rows, "y")
    assert predicted[0] == pytest.approx(weights @ [component.mean() for component in components])
    assert network.query("y", {"g": 0.8, "x": 0.5}).mean() == pytest.approx(predicted[0])
    assert not predicted.attrs
    interval = network.predict_interval(rows, "y").loc[0].to_numpy()
    assert weights @ [component.cdf(interval) for component in components] == pytest.approx([0.05, 0.95], abs=0.003)


def test_query_ignores_d_separated_continuous_block():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(300) < 0.4, "u": rng.normal(size=300)})
    table["b"] = table.a ^ (rng.random(300) < 0.2)
    table["w"] = table.u + rng.normal(size=300)
    network = fit_linear([("a", "b"), ("u", "w")], table)
    joint = network.query(["a", "b"], {"w": 1.0})
    assert joint.tolist() == pytest.approx((network.tables["a"][:, None] * network.tables["b"]).ravel())
    assert not joint.attrs


@pytest.fixture(scope="module")
def mediation():
    """A table and its network: a -> m -> y <- z."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=1000), "z": rng.normal(size=1000)})
    table["m"] = 2 * table.a + rng.normal(size=1000)
    table["y"] = 3 * table.m + table.z + rng.normal(size=1000)
    return table, fit_linear([("a", "m"), ("m", "y"), ("z", "y")], table)


def test_predict_with_do_ignores_observed_descendants(mediation):
    table, network = mediation
    rows = table[:3]
    intercept, a_slope = np.polynomial.polynomial.polyfit(table.a, table.m, 1)
    estimates = np.linalg.lstsq(table[["m", "z"]].assign(intercept=1), table.y)[0]
    expected = estimates[0] * (intercept + a_slope) + estimates[1] * rows.z + estimates[2]
    assert network.predict(rows, "y", do={"a": 1}).tolist() == pytest.approx(expected.tolist())
    posterior = network.query("y", {"z": rows.z[0]}, do={"a": 1})
    interval = network.predict_interval(rows, "y", do={"a": 1}).loc[0]
    assert interval.tolist() == pytest.approx(posterior.quantile([0.05, 0.95]))
    probabilities = network.predict_proba(rows, "y", do={"a": 1}).loc[0]
    assert probabilities.cumsum().tolist() == pytest.approx(posterior.cdf([cell.right for cell in probabilities.index]))


def test_predict_proba_with_do_matches_enumeration():
    asia = hb.datasets.network("asia")
    rows = asia.sample(20)[["smoke", "lung", "either", "tub"]].assign(tub="no")
    expected = asia.table("lung").loc["yes"] @ asia.table("xray")
    actual = asia.predict_proba(rows, "xray", do={"smoke": "yes"})
    assert actual.to_numpy() == pytest.approx(np.tile(expected, (20, 1)))


@pytest.mark.parametrize("name", ["m_mg", "M", "mean m"])
def test_row_methods_reject_column_resembling_absent_node(mediation, name):
    table, network = mediation
    rows = table[:5].rename(columns={"m": name})
    for method in network.predict, network.predict_proba, network.predict_interval:
        with pytest.raises(ValueError, match=f"{name!r}. Did you mean 'm'"):
            method(rows, "y")
    for method in network.impute, network.surprise, network.log_likelihood, network.update:
        with pytest.raises(ValueError, match=f"{name!r}. Did you mean 'm'"):
            method(rows)


def test_predict_accepts_unrelated_columns_and_absent_nodes(mediation):
    table, network = mediation
    rows = table[["a", "z"]][:5]
    assert network.predict(rows.assign(comment="x", y_true=0), "y").equals(network.predict(rows, "y"))
    assert network.predict(pa.table(rows), "y").equals(network.predict(rows, "y"))


@pytest.mark.parametrize("seed", range(3))
def test_sampled_queries_with_distant_evidence_match_quadrature(seed):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({0: rng.normal(size=2000)})
    for node in range(1, 12):
        table[node] = 0.9 * table[node - 1] + rng.normal(0, 0.19**0.5, 2000)
    arcs = [(node, node + 1) for node in range(11)]
    chain = fit_linear(arcs, table)
    network = fit_linear([*arcs, (5, "c")], table.assign(c=table[5] + rng.logistic(size=2000) > 0))
    normal = chain.query(5, {11: 10.0})
    grid, step = np.linspace(-5, 15, 4001, retstep=True)
    weights = stats.norm(normal.mean(), normal.std()).pdf(grid) * step
    weights *= np.exp(network.models["c"].log_density(np.array(0), [grid]))
    expected_mean = np.average(grid, weights=weights)
    expected_log = np.log(weights.sum()) + chain.probability({11: 10.0}, log=True)

    evidence = {11: 10.0, "c": False}
    rows = pd.DataFrame([evidence | {5: np.nan}])
    predicted = network.predict(rows, 5, seed=seed)
    assert abs(predicted[0] - expected_mean) < min(0.25, 5 * predicted.attrs["error"])
    assert network.impute(rows, seed=seed)[5][0] == pytest.approx(expected_mean, abs=0.25)
    assert network.query(5, evidence, seed=seed).mean() == pytest.approx(expected_mean, abs=0.05)
    log_likelihoods = network.log_likelihood(rows, by_row=True, seed=seed)
    assert abs(log_likelihoods[0] - expected_log) < min(0.5, 5 * log_likelihoods.attrs["error"])
    assert network.probability(evidence, log=True, seed=seed) == pytest.approx(expected_log, abs=0.15)


@pytest.mark.parametrize(("mean", "std"), [(7, 0.1), (1, 0.001), (-20, 0.1)])
def test_query_with_narrow_virtual_evidence_matches_closed_form(mediation, mean, std):
    network = mediation[1]
    prior = network.query("a")
    likelihoods = {"a": stats.norm(mean, std).pdf}
    precisions = np.array([prior.std(), std]) ** -2
    expected = [np.average([prior.mean(), mean], weights=precisions), precisions.sum() ** -0.5]
    posterior = network.query("a", likelihoods=likelihoods)
    assert [posterior.mean(), posterior.std()] == pytest.approx(expected, rel=1e-5)
    assert network.sample(500, likelihoods=likelihoods).a.mean() == pytest.approx(expected[0], abs=0.2 * std)
    expected_log = stats.norm(prior.mean(), np.hypot(prior.std(), std)).logpdf(mean)
    assert network.probability({}, likelihoods=likelihoods, log=True) == pytest.approx(expected_log, abs=1e-3)


def test_query_with_distant_indicator_likelihood_matches_truncated_normal(mediation):
    network = mediation[1]
    prior = network.query("m")
    expected = stats.truncnorm((15 - prior.mean()) / prior.std(), np.inf, prior.mean(), prior.std())
    assert network.query("m", likelihoods={"m": lambda m: m > 15}).mean() == pytest.approx(expected.mean(), abs=0.03)
    with pytest.raises(ValueError, match="probability zero"):
        network.query("m", likelihoods={"m": np.zeros_like})


def test_query_rejects_virtual_evidence_outside_support(mediation):
    network = mediation[1]
    network = replace(network, models=network.models | {"m": ZeroInflatedLognormal()})
    with pytest.raises(ValueError, match="probability zero"):
        network.query("m", {"a": 0}, likelihoods={"m": lambda m: m < -1})


@pytest.fixture(scope="module")
def rain():
    """A daily series that is non-zero on 7% of the days, and its network."""
    rng = np.random.default_rng(0)
    amounts = (rng.random(5000) < 0.07) * rng.gamma(1.5, 6, 5000)
    pressure = signal.lfilter([1], [1, -0.8], rng.normal(size=5000))
    table = pd.DataFrame({"rain": amounts, "pressure": pressure}, pd.date_range("2000-01-01", periods=5000))
    return table, hb.learn(table, lags=1).network


def test_forecast_of_zero_inflated_series_matches_column_moments(rain):
    table, network = rain
    draws = network.forecast(table, 10, draws=4000, paths=True).rain
    assert draws.mean() == pytest.approx(table.rain.mean(), rel=0.1)
    assert draws.std() == pytest.approx(table.rain.std(), rel=0.15)
    upper_bounds = network.forecast(table, 3, draws=10_000, level=0.99)["rain", "high"]
    assert upper_bounds.mean() == pytest.approx(table.rain.quantile(0.995), rel=0.2)


def test_sampling_methods_reject_draw_count_above_limit(mediation, rain):
    table, network = mediation
    for request in (
        lambda: network.sample(10**10),
        lambda: hb.datasets.network("asia").sample(10**10),
        lambda: network.estimate("y", draws=10**10),
        lambda: network.impute(table, draws=10**10),
        lambda: rain[1].impute(rain[0], draws=10**10),
        lambda: rain[1].forecast(rain[0], draws=10**10),
        lambda: rain[1].forecast(rain[0], steps=10**10),
    ):
        with pytest.raises(hb.TooLargeError, match="limit is 100,000,000 rows"):
            request()


def test_impute_keeps_duration_dtype(mediation):
    table = mediation[0][["a", "m"]]
    seconds = 1000 + 10 * table.m
    network = fit_linear([("a", "m")], table.assign(m=pd.to_timedelta(seconds, unit="s")))
    rows = pd.DataFrame({"a": [0.0, 1.0], "m": pd.to_timedelta([5, None], unit="s")})
    imputed = network.impute(rows).m
    assert imputed.dtype == rows.m.dtype
    assert imputed.dt.total_seconds().tolist() == pytest.approx([5, np.polyfit(table.a, seconds, 1).sum()], abs=1)


def test_time_series_methods_suggest_nearest_column(rain):
    table, network = rain
    rows = table[:10].rename(columns={"pressure": "pressure_mb"})
    for method in network.forecast, network.surprise, network.log_likelihood, network.impute:
        with pytest.raises(ValueError, match="Did you mean 'pressure"):
            method(rows)


def test_query_with_distant_virtual_evidence_on_child_matches_closed_form(mediation):
    network = mediation[1]
    prior = network.query("m")
    likelihoods = {"m": stats.norm(50, 1).pdf}
    precisions = np.array([prior.std() ** -2, 1])
    expected = [np.average([prior.mean(), 50], weights=precisions), precisions.sum() ** -0.5]
    posterior = network.query("m", likelihoods=likelihoods)
    assert [posterior.mean(), posterior.std()] == pytest.approx(expected, abs=0.05)
    expected_log = stats.norm(prior.mean(), np.hypot(prior.std(), 1)).logpdf(50)
    assert network.probability({}, likelihoods=likelihoods, log=True) == pytest.approx(expected_log, abs=0.15)
