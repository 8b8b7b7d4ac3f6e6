"""Bias, interval coverage and diagnostics of `hb.effect`."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import hbnlib as hb
from benchmarks import effects as benchmark

FORK = [("z", "t"), ("z", "y"), ("t", "y")]


def generate_confounded_table(row_count=3000, seed=0):
    """Return a table with nonlinear confounding, and its generator. The effect is 1 + z, with mean 1."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    t = (rng.random(row_count) < expit(z + 0.5 * z * z - 0.5)).astype(int)
    return pd.DataFrame({"z": z, "t": t, "y": t * (1 + z) + z * z + rng.normal(size=row_count)}), rng


def is_bias_removed(effect, expected):
    """Return whether `expected` is within three standard errors of the estimate, but not of the unadjusted one."""
    return abs(effect.estimate - expected) < 3 * effect.standard_error < abs(effect.unadjusted - expected)


def test_effect_matches_nhefs_reference():
    table = hb.datasets.nhefs()[[*benchmark.BASELINE, "qsmk", "wt82_71"]]
    given = hb.effect(benchmark.TEXTBOOK, table, "qsmk", "wt82_71")
    assert 3.2 < given.estimate < 3.7 and given.interval == pytest.approx((2.5, 4.4), abs=0.15)
    assert given.unadjusted == pytest.approx(table.groupby("qsmk").wt82_71.mean().diff().iloc[1], abs=1e-6)
    result = hb.learn(table, knowledge=hb.Knowledge(tiers=[benchmark.BASELINE, ["qsmk"], ["wt82_71"]]))
    learned = result.effect("qsmk", "wt82_71")
    assert 3.0 < learned.estimate < 3.8 and set(learned.adjustment) > set(result.dag.pred["qsmk"])
    assert hb.effect(result, table[::-1], "qsmk", "wt82_71").interval == pytest.approx(learned.interval)


@pytest.mark.parametrize("continuous", [False, True])
def test_effect_interval_coverage_with_nonlinear_confounding(continuous):
    metrics = benchmark.estimate_coverage("given", continuous, tables=20)
    assert metrics["covered"] >= 0.85 and metrics["width"] < 0.6 and metrics["unadjusted covered"] < 0.2


@pytest.mark.parametrize("continuous", [False, True])
def test_effect_unbiased_with_nonlinear_interaction(continuous):
    z, u, e, f = np.random.default_rng(0).normal(size=(4, 2000))
    t = np.sin(z + u) + f if continuous else (np.sin(z + u) + f > 0) * 1
    table = pd.DataFrame({"z": z, "u": u, "t": t, "y": t + 2 * np.sin(z + u) + e})
    assert is_bias_removed(hb.effect([*FORK, ("u", "t"), ("u", "y")], table, "t", "y", values=(0, 1)), 1)


def test_effect_unbiased_with_misspecified_outcome_model(monkeypatch):
    from hbnlib.causal import aipw

    fit_mean = aipw.fit_mean

    def fit_misspecified_mean(target, covariates, weights, extra=()):
        """Fits the outcome with z shuffled."""
        if len(covariates) == 2:
            covariates = [covariates[0].take(np.random.default_rng(0).permutation(len(target))), covariates[1]]
        return fit_mean(target, covariates, weights)

    monkeypatch.setattr(aipw, "fit_mean", fit_misspecified_mean)
    assert is_bias_removed(hb.effect(FORK, generate_confounded_table(10_000)[0], "t", "y"), 1)


def test_effect_matches_stratified_estimate():
    table = hb.datasets.college_plans()
    arcs = [(z, end) for z in ("SEX", "SES", "IQ") for end in ("PE", "CP")] + [("PE", "CP")]
    proportions = (table.CP == "yes").groupby([table.SEX, table.SES, table.IQ, table.PE]).mean().unstack()
    expected = (proportions.high - proportions.low) @ table.groupby(["SEX", "SES", "IQ"]).size() / len(table)
    effect = hb.effect(arcs, table, "PE", "CP")
    assert (effect.values, effect.state) == (("low", "high"), "yes")
    assert effect.estimate == pytest.approx(expected, abs=2e-3)
    reversed_effect = hb.effect(arcs, table, "PE", "CP", values=("high", "low"), state="no")
    assert reversed_effect.interval == pytest.approx(effect.interval, abs=1e-3)


def test_effect_with_high_cardinality_confounder():
    rng = np.random.default_rng(0)
    site = rng.integers(150, size=1500)
    levels = rng.normal(size=150)
    t = (levels[site] + rng.normal(size=1500) > 0) * 1
    table = pd.DataFrame({"z": pd.Categorical(site), "t": t, "y": 3 * t + levels[site] + rng.normal(size=1500)})
    assert is_bias_removed(hb.effect(FORK, table, "t", "y"), 3)


def test_effect_matches_exact_inference():
    network = hb.datasets.network("survey")
    effect = hb.effect(network, network.sample(20_000), "A", "T", values=("young", "old"), state="car")
    exact = [network.query("T", do={"A": age})["car"] for age in ("young", "old")]
    assert (effect.curve.low < exact).all() and (exact < effect.curve.high).all()


def test_effect_continuous_treatment_defaults_and_scale_invariance():
    z, e, f = np.random.default_rng(1).normal(size=(3, 3000))
    table = pd.DataFrame({"z": z, "t": z + f, "y": np.sin(z + f) + 2 * z + 0.5 * e})
    effect = hb.effect(FORK, table, "t", "y")
    assert effect.values == pytest.approx(table.t.quantile([0.25, 0.75]), abs=0.01) and "quartiles" in effect.notes[0]
    errors = abs(effect.curve["mean"] - np.sin(effect.curve.index))
    assert errors.median() < 0.1 and errors.max() < 0.3 < np.ptp(effect.curve.unadjusted - effect.curve["mean"])
    assert is_bias_removed(effect, np.diff(np.sin(effect.values))[0])
    scaled = hb.effect(FORK, table * [1e-6, 1e3, 1e8] + [5, -7, 0], "t", "y")
    assert scaled.interval == pytest.approx(np.multiply(effect.interval, 1e8), rel=1e-3)
    assert "extrapolation" in hb.effect(FORK, table, "t", "y", values=(0, 50)).notes[0]


@pytest.mark.parametrize("offset", [5, 1_700_000_000])
def test_effect_rounds_default_quartiles_in_note_and_sentence(offset):
    table = generate_confounded_table(300)[0]
    effect = hb.effect([("z", "y")], table.assign(z=table.z + offset), "z", "y")
    first, second = (round(value, 3) for value in effect.values)
    assert effect.notes[0].endswith(f"quartiles of 'z': {first}, {second}.")
    assert effect.sentence.startswith(f"Setting z to {second} instead of {first} ")


def test_effect_learned_graph_adjusts_for_weak_confounders_only():
    rng = np.random.default_rng(0)
    weak = pd.DataFrame(rng.normal(size=(1500, 20))).add_prefix("w")
    t = 0.06 * weak.sum(axis=1) + rng.normal(size=1500)
    m = t + rng.normal(size=1500)
    y = m + 0.1 * weak.sum(axis=1) + rng.normal(size=1500)
    table = weak.assign(t=t, m=m, y=y, c=t + y + rng.normal(size=1500))
    strict = hb.methods.Auto(score=hb.scores.Adaptive(arc_penalty=5))  # omits some weak arcs
    result = hb.learn(table, method=strict, knowledge=hb.Knowledge(tiers=[list(weak), ["t"], ["m"], ["y"], ["c"]]))
    effect = result.effect("t", "y", values=(-1, 1))
    assert len(effect.adjustment) >= max(18, len(hb.effect(result.dag, table, "t", "y").adjustment) + 3)
    assert set(effect.adjustment) <= set(weak) and effect.interval[0] < 2 < effect.interval[1]


def test_effect_respects_tiers_despite_path_through_untiered_column():
    z, e, f, g = np.random.default_rng(0).normal(size=(4, 500))
    table = pd.DataFrame({"z": z, "t": z + e, "y": z + f, "free": z + g})
    knowledge = hb.Knowledge(tiers=[["z"], ["t"], ["y"]], required=[("t", "free"), ("free", "z")])
    assert "z" in hb.learn(table, method="hc", knowledge=knowledge).effect("t", "y", resamples=0).adjustment


def test_effect_with_omitted_arc_respects_tiers():
    z, e, f = np.random.default_rng(0).normal(size=(3, 500))
    table = pd.DataFrame({"z": z, "t": z + f, "y": z + e})
    result = hb.learn(table, knowledge=hb.Knowledge(tiers=[["z"], ["t"], ["y"]]))
    assert not result.dag.has_edge("t", "y") and result.effect("t", "y").standard_error > 0.03
    assert result.effect("y", "t").interval == hb.effect(result.dag, table, "t", "y").interval == (0, 0)


def test_effect_interval_widens_with_structural_uncertainty():
    a, b, e, f = np.random.default_rng(0).normal(size=(4, 400))
    t = a + 0.25 * b + e  # only the weak arc from b directs the others
    result = hb.learn(pd.DataFrame({"a": a, "b": b, "t": t, "y": t + f}), method="hc")
    narrow = result.effect("t", "y", resamples=0)
    wide = result.effect("t", "y")
    assert narrow.estimate == wide.estimate and wide.interval[0] < 0.1 < 1 < narrow.interval[0]


def test_effect_learned_reverse_order_is_one_alternative():
    a, b, e, f = np.random.default_rng(0).normal(size=(4, 400))
    table = pd.DataFrame({"a": a, "b": b, "y": a + b + e, "t": a + b + e + f})
    effect = hb.learn(table, method="hc").effect("t", "y", resamples=4)
    assert effect.estimate is None and effect.interval[0] == 0 and "tiers" in effect.notes[1]
    *forward, backward = effect.alternatives.itertuples()
    assert (backward.assumes, backward.estimate) == ([("y", "t")], 0)
    assert forward and all(row.assumes[0] == ("t", "y") and row.low > 0 for row in forward)
    known = hb.learn(table, method="hc", knowledge=hb.Knowledge(required=[("y", "t")]))
    assert known.effect("t", "y").interval == (0, 0)


def test_effect_undirected_edges_give_alternatives():
    z, e, f = np.random.default_rng(0).normal(size=(3, 5000))
    table = pd.DataFrame({"z": z, "t": z + e, "y": 2 * z + (z + e) + f})
    effect = hb.effect(hb.equivalence_class(FORK), table, "t", "y", values=(0, 1))
    assert effect.estimate is None and effect.adjustment is None and "'t' - 'z'" in effect.notes[0]
    by_arcs = {tuple(map("".join, row.assumes)): row.estimate for row in effect.alternatives.itertuples()}
    assert by_arcs == pytest.approx({("ty", "tz"): 2, ("ty", "zt"): 1, ("yt",): 0}, abs=0.2)
    assert hb.effect(FORK, table, "t", "y").alternatives.empty


def test_effect_reports_poor_overlap():
    table, rng = generate_confounded_table()
    assert not any("overlap" in note for note in hb.effect(FORK, table, "t", "y").notes)
    effect = hb.effect(FORK, table.assign(t=(table.z + 0.1 * rng.normal(size=len(table)) > 0) * 1), "t", "y")
    assert effect.overlap < 0.3 and any("overlap" in note for note in effect.notes)
    censored = hb.effect(FORK, table.assign(y=table.y.where(table.z < 0.5)), "t", "y")
    assert censored.overlap == pytest.approx((table.z < 0.5).mean(), abs=0.07) and "complete" in censored.notes[2]
    copied = hb.effect(FORK, table.assign(z=table.t), "t", "y")
    assert copied.adjustment == [] and any("functions of 't'" in note for note in copied.notes)


def test_effect_robustness_value_matches_partial_r_squared():
    z, u, e, f = np.random.default_rng(0).normal(size=(4, 20_000))
    table = pd.DataFrame({"z": z, "u": u, "t": (0.6 * u + e > 0) * 1, "y": z + 0.49 * u + f})
    restricted_ssr, full_ssr = (smf.ols(formula, table).fit().ssr for formula in ("y ~ t + z", "y ~ t + z + u"))
    proportions = smf.ols("t ~ u", table).fit().rsquared, 1 - full_ssr / restricted_ssr
    assert proportions[0] == pytest.approx(proportions[1], abs=0.01)
    assert hb.effect(FORK, table, "t", "y").robustness_value == pytest.approx(np.mean(proportions), abs=0.015)


@pytest.mark.parametrize(("column", "cause"), [("y", "z"), ("y", "c"), ("z", "y"), ("t", "y")])
def test_effect_unbiased_with_values_missing_at_random(column, cause):
    table, rng = generate_confounded_table(8000)
    table["c"] = table.y + rng.normal(size=len(table))
    table[column] = table[column].mask(rng.random(len(table)) < 0.7 * expit(2 * table[cause] - 2))
    effect = hb.effect([*FORK, ("y", "c")], table, "t", "y")
    assert abs(effect.estimate - 1) < 3 * effect.standard_error < 0.25 and any("lack" in note for note in effect.notes)
    assert abs(hb.effect(FORK, table.dropna(), "t", "y").estimate - 1) > 3 * effect.standard_error


def test_effect_frequency_weights_match_repeated_rows():
    table = hb.datasets.college_plans()
    arcs = [("SES", "PE"), ("SES", "CP"), ("PE", "CP")]
    aggregated = table.value_counts().reset_index()
    effect = hb.effect(arcs, aggregated, "PE", "CP", weights="count")
    assert effect.interval == pytest.approx(hb.effect(arcs, table, "PE", "CP").interval)


def test_effect_sampling_weights_match_population():
    table, rng = generate_confounded_table(8000)
    table = table.assign(w=np.where(table.z > 0, 1000, 4000))[rng.random(8000) < np.where(table.z > 0, 1, 0.25)]
    effect = hb.effect(FORK, table, "t", "y", sampling_weights="w")
    assert abs(effect.estimate - 1) < 3 * effect.standard_error < hb.effect(FORK, table, "t", "y").estimate - 1
    survey = smf.wls("y ~ t", table, weights=table.w).fit(cov_type="HC1").conf_int().loc["t"]
    assert effect.unadjusted_interval == pytest.approx(survey, abs=1e-3)


def test_effect_with_latent_node():
    table = generate_confounded_table()[0]
    assert is_bias_removed(hb.effect([("z", "t"), ("u", "z"), ("u", "y"), ("t", "y")], table, "t", "y"), 1)
    with pytest.raises(ValueError, match="Measuring 'u'"):
        hb.effect([*FORK, ("u", "t"), ("u", "y")], table, "t", "y")


def test_effect_time_series_raises():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["t", "y"]).ewm(alpha=0.3).mean()
    result = hb.learn(table, lags=1)
    for call in (lambda: result.effect("t", "y"), lambda: hb.check(result, table)):
        with pytest.raises(ValueError, match="forecast"):
            call()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"values": (0, 2)}, "Unknown state of 't'"),
        ({}, {"values": (1, 1)}, "two different values"),
        ({}, {"state": "high"}, "continuous, and has no state"),
        ({}, {"level": 95}, "level must be"),
        ({"t": 1}, {}, "cannot be the treatment: it is constant"),
        ({"t": [1] + [0] * 99}, {}, "second value"),
        ({"z": [0.5, 1.5, 2.5] + [np.nan] * 97}, {}, "Only 3 rows"),
    ],
)
@pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")
def test_effect_invalid_input_raises(changes, options, message):
    with pytest.raises(ValueError, match=message):
        hb.effect(FORK, generate_confounded_table(100)[0].assign(**changes), "t", "y", **options)


@pytest.mark.parametrize("treatment", ["t", "z"])
def test_repr_html_escapes_column_names(treatment):
    names = {"t": "<b>$t", "z": r"$\z$", "y": "y&$"}
    graph = nx.relabel_nodes(nx.DiGraph(FORK), names)
    table = generate_confounded_table(300)[0].rename(columns=names)
    page = hb.effect(graph, table, names[treatment], names["y"])._repr_html_()
    assert "y&amp;$" in page and "<b>$t" not in page and "unadjusted" in page


def test_effect_unbiased_with_subsampled_term_selection(monkeypatch):
    table, expected = benchmark.simulate_confounded_table(0, continuous=True, rows=8000)
    full = hb.effect(benchmark.ARCS, table, "t", "y", values=(0, 1))
    monkeypatch.setattr("hbnlib.causal.mean_models.MAX_SELECTION_CELLS", 2**15)
    sampled = hb.effect(benchmark.ARCS, table, "t", "y", values=(0, 1))
    assert 0 < abs(sampled.estimate - full.estimate) < full.standard_error
    assert is_bias_removed(sampled, expected)
