"""Networks with regression CPDs, on queries for which discretization is inaccurate."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.datasets import load_wine
from statsmodels.tools.numdiff import approx_hess

import hbnlib as hb

CONFOUNDED_ARCS = [("z", "t"), ("z", "y"), ("t", "y")]


def make_confounded_table(effect, row_count=1000, seed=0):
    z, noise, other_noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return pd.DataFrame({"z": z, "t": z + noise / 2, "y": 2 * z + effect * (z + noise / 2) + other_noise / 2})


@pytest.mark.parametrize("effect", [0, -1])
def test_query_recovers_effect_under_strong_confounding(effect):
    network = hb.fit(CONFOUNDED_ARCS, make_confounded_table(effect))
    high, low = (network.query("y", do={"t": t}).mean() for t in (1, -1))
    assert high - low == pytest.approx(2 * effect, abs=0.25)


def test_fit_and_update_match_least_squares_for_linear_nodes():
    table = make_confounded_table(-1).assign(group=list("abcd") * 250)
    arcs = [*CONFOUNDED_ARCS, ("group", "y")]
    baseline = smf.ols("y ~ z + t + group", table).fit()
    for network in hb.fit(arcs, table, nodes="linear"), hb.fit(arcs, table[:300], nodes="linear").update(table[300:]):
        actual = network.coefficients("y").query("part == 'mean'").set_index("term")
        actual = actual.rename(index=lambda term: term.replace("[", "[T.").replace("intercept", "Intercept"))
        assert actual.estimate.to_dict() == pytest.approx(baseline.params.to_dict())
        assert actual.standard_error.to_dict() == pytest.approx(baseline.bse.to_dict())
        arc = network.summary().set_index(["source", "target"]).loc["t", "y"]
        assert [arc.slope, arc.standard_error] == pytest.approx([baseline.params.t, baseline.bse.t])


def test_fit_weights_equal_repeated_rows():
    table = make_confounded_table(-1, 200)
    counts = np.arange(200) % 3
    weighted = hb.fit(CONFOUNDED_ARCS, table, weights=counts)
    repeated = hb.fit(CONFOUNDED_ARCS, table.loc[table.index.repeat(counts)])
    pd.testing.assert_frame_equal(weighted.summary(), repeated.summary(), rtol=1e-4)


@pytest.mark.parametrize("nodes", ["auto", "linear"])
def test_fit_em_is_unbiased_when_missing_at_random(nodes):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    table = pd.DataFrame({"x": x, "y": x + noise})
    table.loc[(table.y > 0) & (table.index % 4 > 0), "x"] = np.nan
    assert smf.ols("y ~ x", table).fit().params.Intercept < -0.25
    network = hb.fit([("x", "y")], table, nodes=nodes)
    assert [network.query("x").mean(), network.query("y", {"x": 0}).mean()] == pytest.approx([0, 0], abs=0.08)
    assert network.summary().standard_error[0] > 1.15 / 3000**0.5  # imputed values do not count as observed
    pd.testing.assert_frame_equal(network.summary(), hb.fit([("x", "y")], table[::-1], nodes=nodes).summary())


@pytest.mark.parametrize("in_batches", [False, True])
def test_summary_standard_error_matches_observed_information(in_batches):
    rng = np.random.default_rng(0)
    x, noise, other_noise = rng.normal(size=(3, 1500))
    table = pd.DataFrame(
        {"x": x, "y": np.where(rng.random(1500) < 0.6, np.nan, x + noise), "w": x + noise + other_noise}
    )
    complete = table.dropna()
    incomplete = table[table.y.isna()]

    def compute_log_likelihood(parameters):
        a, b, s, c, d, t = parameters
        complete_terms = norm.logpdf(complete.y, a + b * complete.x, s) + norm.logpdf(complete.w, c + d * complete.y, t)
        return (
            complete_terms.sum() + norm.logpdf(incomplete.w, c + d * (a + b * incomplete.x), np.hypot(d * s, t)).sum()
        )

    expected = (
        np.diag(np.linalg.inv(-approx_hess(np.array([0.0, 1, 1, 0, 1, 1]), compute_log_likelihood)))[[1, 4]] ** 0.5
    )
    network = hb.fit([("x", "y"), ("y", "w")], table[:100] if in_batches else table, nodes="linear")
    network = network.update(table[100:]) if in_batches else network
    assert network.summary().standard_error.tolist() == pytest.approx(expected, rel=0.1)


def test_fit_corrects_shape_and_standard_error_for_autocorrelation():
    summaries = []
    for seed in range(40):
        x, noise = lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(2, 1000)))
        summaries.append(hb.fit([("x", "y")], pd.DataFrame({"x": x, "y": x + noise})).summary())
    summaries = pd.concat(summaries)
    assert (summaries["shape"] == "linear").mean() >= 0.9
    assert summaries.standard_error.mean() == pytest.approx(((1 + 0.9**2) / (1 - 0.9**2) / 1000) ** 0.5, rel=0.15)


def test_fit_detects_no_autocorrelation_in_sorted_table():
    table = make_confounded_table(-1)
    pd.testing.assert_frame_equal(
        *(hb.fit(CONFOUNDED_ARCS, rows).summary() for rows in (table, table.sort_values("y")))
    )


def test_predict_interval_has_nominal_coverage_on_small_sample():
    wine = load_wine(as_frame=True).data
    covered = []
    for seed in range(3):
        rows = wine.sample(frac=1, random_state=seed)
        network = hb.learn(rows[:35]).network
        test_rows = rows[35:]
        covered += [
            test_rows[name].between(*network.predict_interval(test_rows, name).to_numpy().T).mean() for name in wine
        ]
    assert 0.86 < np.mean(covered) < 0.94


def test_predict_extrapolates_and_is_invariant_to_parent_sign():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.uniform(0, 50, 99)})
    table["b"] = 3 * table.a + rng.normal(size=99)
    table["d"] = 2 * table.b + rng.normal(size=99)
    rows = pd.DataFrame({"a": [2.0, 10, 70]})
    actual = hb.learn(table).network.predict(rows, "d")
    assert actual.tolist() == pytest.approx([12, 60, 420], abs=3)
    negated = hb.fit([("a", "b"), ("b", "d")], table.assign(a=-table.a)).predict(-rows, "d")
    assert negated.tolist() == pytest.approx(
        hb.fit([("a", "b"), ("b", "d")], table).predict(rows, "d").tolist(), abs=0.1
    )


def test_sample_preserves_correlation_point_mass_and_integers():
    rng = np.random.default_rng(0)
    row_count = 2000
    x = rng.normal(size=row_count)
    table = pd.DataFrame({"x": x, "twin": x + rng.normal(0, 0.06, row_count), "visits": rng.poisson(np.exp(2 + x / 2))})
    table["cost"] = np.where(rng.random(row_count) < 0.7, 0, rng.lognormal(5 + x / 2))
    sample = hb.fit([("x", child) for child in ("twin", "visits", "cost")], table).sample(5000)
    assert sample.x.corr(sample.twin) > 0.99
    assert sample.cost.min() == 0
    assert sample.visits.min() >= 0
    assert (sample.cost == 0).mean() == pytest.approx(0.7, abs=0.03)
    assert (sample.visits % 1 == 0).all()


def test_predict_treats_unobserved_numeric_level_as_continuous():
    rng = np.random.default_rng(0)
    level = rng.binomial(10, 0.5, 3000)
    stars = rng.integers(1, 6, 3000)
    table = pd.DataFrame({"sensor": 120.38 + level / 200, "stars": stars, "y": level + stars + rng.normal(size=3000)})
    network = hb.fit([("sensor", "y"), ("stars", "y")], table)
    rows = pd.DataFrame({"sensor": [120.435, 120.405, 120.405], "stars": [3, 7, 3]})
    assert network.predict(rows, "y").tolist() == pytest.approx([14, 12, 8], abs=0.3)
    assert np.isfinite(network.log_likelihood(rows))
    assert network.surprise(rows).stars[1] > network.surprise(rows).stars[2]
    with pytest.raises(ValueError, match="no state 7"):  # in a discrete network, numbers are labels
        hb.fit([], table[["stars"]]).log_likelihood(rows[["stars"]])


def test_surprise_identifies_conditional_outlier():
    network = hb.fit(CONFOUNDED_ARCS, make_confounded_table(-1))
    rows = pd.DataFrame({"z": 0.0, "t": 0.0, "y": [0, 3.5, np.nan]})
    surprise = network.surprise(rows)
    log_likelihoods = network.log_likelihood(rows, by_row=True)
    assert surprise.loc[1].idxmax() == "y"
    assert surprise.y[1] > 15
    assert log_likelihoods[1] < log_likelihoods[0] - 15
    assert np.isnan(surprise.y[2])


def test_fit_uses_and_preserves_category_order():
    rng = np.random.default_rng(0)
    grades = pd.CategoricalDtype(list("FEDCBA"), ordered=True)
    ability = rng.normal(size=600)
    codes = {name: (2.5 + 1.3 * ability + rng.normal(0, 0.8, 600)).round().clip(0, 5).astype(int) for name in "abcd"}
    table = pd.DataFrame({name: pd.Categorical.from_codes(values, dtype=grades) for name, values in codes.items()})
    arcs = [(parent, "d") for parent in "abc"]
    train = table[:300]
    test = table[300:]
    network = hb.fit(arcs, train)
    assert network.log_likelihood(test) > hb.fit(arcs, train, prior="k2").log_likelihood(test) + 30
    assert network.sample(3).d.dtype == grades
    assert (network.summary().slope > 0).all()
    assert network.predict_interval(pd.DataFrame({"a": ["A"], "b": "A", "c": "A"}), "d").high[0] == "A"


@pytest.mark.parametrize("with_continuous", [False, True])
def test_impute_returns_jointly_possible_states(with_continuous):
    pairs = [("x", "p")] * 40 + [("y", "q")] * 33 + [("z", "q")] * 27
    table = pd.DataFrame(pairs, columns=["a", "b"]).assign(w=np.random.default_rng(0).normal(size=100))
    network = hb.fit([("a", "b")], table if with_continuous else table[["a", "b"]])
    rows = pd.DataFrame({"a": [None, "y"], "b": [None, None]})
    assert (network.predict(rows, "a")[0], network.predict(rows, "b")[0]) == ("x", "q")
    assert list(network.impute(rows).itertuples(index=False)) == [("x", "p"), ("y", "q")]


def test_fit_accepts_high_cardinality_columns(tmp_path):
    codes = np.arange(20_000) % 5000
    table = pd.DataFrame({"a": pd.Categorical(codes), "b": pd.Categorical((codes * 7) % 5000)})
    hb.fit([("a", "b")], table).save(tmp_path / "net.json")
    network = hb.load(tmp_path / "net.json")
    assert network.predict(table[:5], "b").tolist() == [0, 7, 14, 21, 28]
    assert network.query("a", {"b": 14}).idxmax() == 2
    sample = network.sample(2000).astype(int)
    assert (sample.a * 7 % 5000 == sample.b).mean() == pytest.approx(0.8, abs=0.04)


def test_fit_accepts_more_parents_than_rows():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(540, 60)))
    table["sum"] = table.sum(axis=1)
    network = hb.fit([(parent, "sum") for parent in range(60)], table[:40])
    assert len(network.summary()) == 60
    assert network.predict(table[40:], "sum").corr(table["sum"]) > 0.5


def test_network_keeps_mixture_from_search():
    table = hb.datasets.blur(hb.datasets.network("asia").sample(3000), ["bronc", "smoke"], sd=0.2)
    result = hb.learn(table)
    network = result.network
    mixture = result._search_result.mixtures[result._table.index["bronc"]]
    assert network.readings["bronc"].means.tolist() == mixture.means.tolist()
    marginal = network.query("bronc")
    assert [marginal.mean(), marginal.std()] == pytest.approx([table.bronc.mean(), table.bronc.std()], abs=0.02)
    assert network.surprise(table[:1].assign(bronc=4.0)).bronc[0] > 50
    assert network.impute(table[:3].assign(bronc=None)).bronc.all()


def test_save_and_load_preserve_regressions(tmp_path):
    pima = hb.datasets.pima(gaps=True).assign(pregnant=lambda t: pd.cut(t.pregnant, [-1, 0, 2, 5, 20]))
    network = hb.learn(pima, method="hc").network
    network.save(tmp_path / "net.json")
    loaded = hb.load(tmp_path / "net.json")
    assert loaded.sample(50).equals(network.sample(50))
    assert loaded.summary().equals(network.summary())
    assert loaded.notes == network.notes
    assert loaded.update(pima[:50]).log_likelihood(pima[:50]) == network.update(pima[:50]).log_likelihood(pima[:50])


def test_result_is_immutable_and_scored_on_own_columns():
    table = hb.datasets.network("asia").sample(2000)
    result = hb.learn(table.drop(columns="dysp"), method="hc")
    assert hb.score(result, table) == hb.score(result.dag, table) == pytest.approx(result.stats.score)
    arcs = set(result.dag.edges)
    result.dag.clear_edges()
    result.cpdag.clear_edges()
    assert set(result.dag.edges) == set(result.network.dag.edges) == arcs <= set(result.cpdag.edges)


@pytest.mark.parametrize(
    ("kinds", "message"), [({"lung": "nonsense"}, "Unknown kind"), ({"lung": "continuous"}, "prior")]
)
def test_fit_validates_kinds_with_prior_network(kinds, message):
    asia = hb.datasets.network("asia")
    with pytest.raises(ValueError, match=message):
        hb.fit(asia.dag, asia.sample(20), prior=hb.priors.BDe(asia), kinds=kinds)


@pytest.mark.parametrize("nodes", ["auto", "linear"])
def test_query_matches_published_nhefs_effect(nodes):
    confounders = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
    arcs = [("qsmk", "wt82_71"), *((column, child) for column in confounders for child in ("qsmk", "wt82_71"))]
    network = hb.fit(arcs, hb.datasets.nhefs()[[*confounders, "qsmk", "wt82_71"]], nodes=nodes)
    assert 3.3 < network.query("wt82_71", do={"qsmk": 1}).mean() - network.query("wt82_71", do={"qsmk": 0}).mean() < 3.6


def test_query_and_predict_treat_sentinel_as_missing():
    table = make_confounded_table(-1)
    table.loc[::10, "z"] = -999
    with pytest.warns(hb.DataWarning, match="-999"):
        network = hb.fit(CONFOUNDED_ARCS, table)
    assert network.query("y", {"z": -999}).mean() == network.query("y").mean()
    with_sentinel, with_nan = (
        network.discretized(3).predict(pd.DataFrame({"z": [z], "t": 1.0}), "y")[0] for z in (-999, np.nan)
    )
    assert with_sentinel == with_nan
    with pytest.raises(ValueError, match="do needs a value"):
        network.query("y", do={"z": -999})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("prior", ["auto", "k2"])
def test_fit_is_invariant_to_extreme_scales(prior, tmp_path):
    table = make_confounded_table(-1, 300).assign(y=lambda t: np.exp(t.y / 2) + t.z * t.t)
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.1)
    units = pd.Series({"z": 1e-200, "t": 1e200, "y": 1e200})
    hb.fit(CONFOUNDED_ARCS, table * units, prior=prior).save(tmp_path / "net.json")
    unscaled = hb.fit(CONFOUNDED_ARCS, table, prior=prior)
    scaled = hb.load(tmp_path / "net.json")
    for name, unit in units.items():
        bounds = scaled.predict_interval(table[:20] * units, name) / unit
        pd.testing.assert_frame_equal(bounds, unscaled.predict_interval(table[:20], name), atol=1e-3)
        if prior == "auto":
            assert scaled.query(name).std() / unit == pytest.approx(unscaled.query(name).std())
    if prior == "auto":
        expected = unscaled.summary().slope
        assert scaled.summary().slope.tolist() == pytest.approx([*(expected[:2] * np.inf), expected[2]])
        assert scaled.coefficients("t").estimate[0] / 1e200 == pytest.approx(unscaled.coefficients("t").estimate[0])


def test_coefficients_standard_errors_are_valid_with_singleton_level():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        ward = np.append([0, 1], rng.integers(2, 4, 18))
        (x, noise) = rng.normal(size=(2, 20))
        table = pd.DataFrame(
            {"x": np.where(np.arange(20) > 16, np.nan, x), "ward": pd.Categorical(ward), "y": x + noise}
        )
        errors = hb.fit([("x", "y"), ("ward", "y")], table, nodes="linear").coefficients("y").standard_error
        complete_case_errors = smf.ols("y ~ x + ward", table).fit().bse
        assert sorted(errors) == pytest.approx(sorted(complete_case_errors), rel=0.4)
