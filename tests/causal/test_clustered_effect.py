"""Cluster-robust and design-based standard errors of `hb.effect`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import hbnlib as hb
from benchmarks import effects as benchmark

ARC = [("t", "y")]


def test_effect_standard_error_matches_cluster_jackknife():
    table = benchmark.simulate_clustered_table(0, 40, covariate_count=0, size_sd=0)
    effect = hb.effect(ARC, table, "t", "y", cluster="school")
    deleted = [
        rows.groupby("t").y.mean().diff()[1] for rows in (table[table.school != k] for k in table.school.unique())
    ]
    assert effect.standard_error == pytest.approx(np.linalg.norm(np.subtract(deleted, effect.estimate)), rel=0.01)
    fit = smf.ols("y ~ t", table).fit(cov_type="cluster", cov_kwds={"groups": table.school.factorize()[0]})
    assert 1 < effect.standard_error / fit.bse["t"] < 1.07


@pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")
@pytest.mark.parametrize("is_by_cluster", [False, True])
def test_effect_detected_cluster_widens_interval_and_keeps_estimate(is_by_cluster):
    table = benchmark.simulate_clustered_table(1, 30, is_by_cluster=is_by_cluster)
    arcs = benchmark.build_confounder_arcs(["x", "c0", "c1"])
    detected, independent = (hb.effect(arcs, table, "t", "y", cluster=cluster) for cluster in ("auto", None))
    assert detected.estimate == independent.estimate and detected.standard_error > 1.3 * independent.standard_error
    assert any("30 clusters, by 'school'" in note for note in detected.notes)


def test_effect_cluster_level_covariates_keep_coverage_and_precision():
    metrics = benchmark.estimate_cluster_coverage(20, tables=20, cluster="school")
    assert metrics["covered"] >= 0.9 and metrics["rmse"] < 0.6  # interpolating splines would give over 1


def test_effect_stratified_standard_error_matches_linearization():
    rng = np.random.default_rng(0)
    stratum, psu = rng.integers([[12], [3]], size=(2, 3000))
    y = stratum + rng.normal(size=(12, 3))[stratum, psu] + rng.normal(size=3000)
    t = (rng.random(3000) < rng.random((12, 3))[stratum, psu]) * 1
    table = pd.DataFrame({"stratum": stratum, "psu": psu, "w": rng.uniform(1, 5, 3000), "t": t, "y": y})
    effect = hb.effect(ARC, table, "t", "y", cluster="psu", strata="stratum", sampling_weights="w")
    proportions = table.w / table.groupby("t").w.transform("sum")
    scores = (2 * t - 1) * proportions * (y - (proportions * y).groupby(t).transform("sum"))
    variance = 3 * scores.groupby([stratum, psu]).sum().groupby(level=0).var().sum()
    assert effect.standard_error == pytest.approx(np.sqrt(variance), rel=3e-3)
    assert np.ptp(effect.interval) / 2 / effect.standard_error == pytest.approx(2.0639, abs=1e-4)  # 24 df


def test_effect_subgroups_within_clusters_match_statsmodels():
    table = benchmark.simulate_clustered_table(2, 80, covariate_count=0, size_sd=0)
    table["s"] = np.arange(len(table)) % 2
    table["y"] += 0.15 * table.t * table.s
    subgroups = hb.effect(ARC, table, "t", "y", by="s", cluster="school").subgroups
    fit = smf.ols("y ~ t * s", table).fit(cov_type="cluster", cov_kwds={"groups": table.school.factorize()[0]})
    assert subgroups.interaction_p_value[0] == pytest.approx(fit.pvalues["t:s"], abs=0.025)


def test_effect_single_treated_cluster_raises():
    table = benchmark.simulate_clustered_table(0, 10)
    with pytest.raises(ValueError, match="in one cluster"):
        hb.effect(ARC, table.assign(t=table.school == table.school[0]), "t", "y", cluster="school")
