"""The estimands, subgroups, ratios and diagnostics of `hb.effect`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom
from statsmodels.stats.contingency_tables import Table2x2

import hbnlib as hb

FORK = [("z", "t"), ("z", "y"), ("t", "y")]


def generate_table(row_count=4000):
    """Return a table with shuffled labels, in which the propensity is `e` and the effect is 1 + z + 2 * (s == "m")."""
    rng = np.random.default_rng(3)
    z = rng.normal(size=row_count)
    s = rng.choice(["f", "m"], row_count)
    e = expit(1.2 * z - 1.5)
    t = (rng.random(row_count) < e) * 1
    effect = 1 + z + 2 * (s == "m")
    columns = {"z": z, "s": s, "e": e, "t": t, "effect": effect, "y": t * effect + z + rng.normal(size=row_count)}
    return pd.DataFrame(columns).set_axis([f"row {index}" for index in rng.permutation(row_count)])


def build_count_table(treated_events, treated_count, control_events, control_count):
    counts = [treated_events, treated_count - treated_events, control_events, control_count - control_events]
    return pd.DataFrame(np.repeat([(1, 1), (1, 0), (0, 1), (0, 0)], counts, axis=0), columns=["t", "y"])


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_effect_estimand_matches_weighted_true_effect(estimand):
    table = generate_table(12_000)
    weights = {"ate": None, "att": table.t, "overlap": table.e * (1 - table.e)}[estimand]
    effect = hb.effect([*FORK, ("s", "y")], table, "t", "y", estimand=estimand)
    assert abs(effect.estimate - np.average(table.effect, weights=weights)) < 3 * effect.standard_error < 0.13


def test_effect_estimands_match_stratified_estimates_with_three_treatment_states():
    table = hb.datasets.college_plans()
    arcs = [("SEX", "IQ"), ("SES", "IQ"), ("SES", "CP"), ("IQ", "CP")]
    low, *_, high = table.IQ.cat.categories
    groups = (table.CP == "yes").groupby([table.SES, table.IQ])
    means, counts = groups.mean().unstack(), groups.size().unstack()
    for estimand, weights in ("att", counts[high]), ("overlap", 1 / (1 / counts[low] + 1 / counts[high])):
        effect = hb.effect(arcs, table, "IQ", "CP", values=(low, high), estimand=estimand)
        assert effect.estimate == pytest.approx(np.average(means[high] - means[low], weights=weights), abs=2e-3)
    assert effect.propensities.to_numpy() == pytest.approx(
        table.IQ.eq(high).groupby(table.SES).transform("mean"), abs=2e-3
    )


def test_effect_subgroups_match_separate_calls_and_interaction_test():
    table = generate_table(600).assign(y=lambda rows: rows.y - 1.7 * rows.t * (rows.s == "m"))
    subgroups = hb.effect([("t", "y")], table, "t", "y", by="s").subgroups
    for state, rows in table.groupby("s"):
        expected = hb.effect([("t", "y")], rows, "t", "y")
        actual = subgroups.loc[state, ["low", "high", "rows"]].tolist()
        assert actual == pytest.approx([*expected.interval, len(rows)])
    expected = smf.ols("y ~ t * s", table).fit(cov_type="HC3").pvalues["t:s[T.m]"]
    assert subgroups.interaction_p_value.tolist() == pytest.approx([expected] * 2, abs=0.01)


def test_result_effect_subgroups_recover_effect_modification():
    table = generate_table(1500)[["z", "s", "t", "y"]]
    result = hb.learn(table, method="hc", knowledge=hb.Knowledge(tiers=[["z", "s"], ["t"], ["y"]]))
    effect = result.effect("t", "y", by="s")
    assert (abs(effect.subgroups["estimate"] - [1, 3]) < 3 * effect.subgroups.standard_error).all()
    assert effect.subgroups.interaction_p_value.iloc[0] < 1e-6
    assert effect.plot().get_yticklabels()[-1].get_text() == "s = m"


def test_effect_subgroup_without_treated_rows_is_nan():
    table = generate_table(400)
    table.loc[table.index[table.t == 0][:9], "s"] = "x"
    effect = hb.effect(FORK, table, "t", "y", by="s")
    assert effect.subgroups["estimate"].isna().tolist() == [False, False, True]
    assert any("too few rows for an estimate: 'x'" in note for note in effect.notes)


@pytest.mark.parametrize(
    ("arcs", "options", "message"),
    [
        (FORK, {"estimand": "atc"}, "Unknown estimand"),
        (FORK, {"by": "e"}, "must be a discrete column"),
        (FORK, {"by": "t"}, "must differ"),
        (FORK, {"by": "sex"}, "Unknown column"),
        (FORK, {"by": ["s", "z"]}, "Unknown column"),
        ([*FORK, ("t", "s")], {"by": "s"}, "descendant"),
        ([*FORK, ("u", "t"), ("u", "s"), ("v", "s"), ("v", "y")], {"by": "s"}, "opens a back-door path"),
        ([("z", "y")], {"estimand": "att", "treatment": "z"}, "requires a discrete treatment"),
    ],
)
def test_effect_invalid_estimand_or_by_raises(arcs, options, message):
    with pytest.raises(ValueError, match=message):
        hb.effect(arcs, generate_table(200), **{"treatment": "t", "outcome": "y"} | options)


def test_effect_ratios_match_statsmodels_with_many_events():
    effect = hb.effect([("t", "y")], build_count_table(300, 1000, 510, 2000), "t", "y")
    expected = Table2x2([[300, 700], [510, 1490]])
    assert (effect.risk_ratio, effect.odds_ratio) == pytest.approx((expected.riskratio, expected.oddsratio), rel=1e-4)
    assert effect.risk_ratio_interval == pytest.approx(expected.riskratio_confint(), rel=3e-3)
    assert effect.odds_ratio_interval == pytest.approx(expected.oddsratio_confint(), rel=3e-3)
    assert effect.p_value == pytest.approx(expected.riskratio_pvalue(), rel=0.15)
    assert hb.effect(FORK, generate_table(200), "t", "y").risk_ratio is None


def test_effect_without_treated_events_includes_zero():
    table = build_count_table(0, 20, 10, 200)
    effect = hb.effect([("t", "y")], table, "t", "y")
    assert effect.interval[0] < effect.estimate < 0 < effect.interval[1] and effect.p_value > 0.3
    assert effect.risk_ratio_interval[0] == 0 and 1 < effect.risk_ratio_interval[1] < effect.odds_ratio_interval[1]
    mid_p_limit = brentq(lambda risk: binom.pmf(0, 20, risk) / 2 - 0.025, 0, 1)
    assert effect.curve.high[1] == pytest.approx(mid_p_limit, abs=2e-3)
    assert hb.effect([("t", "y")], table, "t", "y", level=1 - effect.p_value).interval[1] == pytest.approx(0, abs=1e-5)
    assert hb.effect([("t", "y")], table, "t", "y", values=(1, 0)).risk_ratio_interval[1] == np.inf


def test_effect_interval_coverage_with_rare_treatment_and_events():
    rng = np.random.default_rng(0)
    tables = (pd.DataFrame((rng.random((1500, 2)) < [0.01, 0.02]) * 1, columns=["t", "y"]) for _ in range(40))
    assert np.mean([hb.effect([("t", "y")], table, "t", "y").p_value > 0.05 for table in tables]) >= 0.92


def test_effect_row_diagnostics_use_table_index():
    table = generate_table()
    table.loc[table.index[:5], "t"] = np.nan
    effect = hb.effect(FORK, table, "t", "y")
    assert effect.propensities.index.equals(table.index) and effect.propensities[:5].isna().all()
    assert abs(effect.propensities - table.e).mean() < 0.02
    assert 0 < table[~effect.has_overlap].e.max() < 0.03
    assert effect.has_overlap.mean() == pytest.approx(effect.overlap, abs=1e-3)


def test_effect_balance_matches_weighted_means():
    table = generate_table()
    effect = hb.effect([*FORK, ("s", "y")], table, "t", "y", estimand="overlap")
    groups = table.groupby("t").z
    expected = groups.mean().diff()[1] / np.sqrt(groups.var(ddof=0).mean())
    assert effect.balance.unadjusted["z"] == pytest.approx(expected)
    assert abs(effect.balance.adjusted).max() < 0.01  # overlap weights balance the terms of a logit exactly
    assert [label.get_text() for label in effect.plot_balance().get_yticklabels()] == ["s = m", "z"]
    with pytest.raises(ValueError, match="discrete treatment"):
        hb.effect([("z", "y")], table, "z", "y").plot_balance()
