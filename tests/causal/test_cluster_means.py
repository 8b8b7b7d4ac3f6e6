"""A learned graph has no node for the cluster, so `effect` must adjust for it where it is a confounder."""

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb

TIERS = hb.Knowledge(tiers=[["x"], ["t"], ["y"]])


def simulate_confounded_schools(seed, is_binary, school_count=60, pupil_count=20):
    """The true effect of t on y is 1. A school's unmeasured level raises x, t and y."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(school_count), pupil_count)
    level = rng.normal(size=school_count)[school]
    x = level + rng.normal(size=len(school))
    t = level + 0.3 * x + rng.logistic(size=len(school))
    t = (t > 0).astype(int) if is_binary else t
    return pd.DataFrame({"school": school, "x": x, "t": t, "y": t + x + 2 * level + rng.normal(size=len(school))})


@pytest.mark.parametrize("is_binary", [True, False])
def test_effect_with_confounding_cluster_matches_fixed_effects(is_binary):
    table = simulate_confounded_schools(0, is_binary)
    with pytest.warns(hb.DataWarning, match="60 clusters"):
        result = hb.learn(table, knowledge=TIERS)
    effect = result.effect("t", "y", values=(0, 1))
    demeaned = table - table.groupby("school").transform("mean")
    expected = np.linalg.lstsq(demeaned[["t", "x"]], demeaned.y)[0][0]
    assert effect.estimate == pytest.approx(expected, abs=effect.standard_error)
    assert effect.interval[0] < 1 < effect.interval[1]
    assert any("cluster means" in note for note in effect.notes)


def test_effect_with_treatment_by_cluster_uses_no_cluster_means():
    table = simulate_confounded_schools(0, is_binary=True)
    table["t"] = table.school % 2
    effect = hb.learn(table, knowledge=TIERS, cluster="school").effect("t", "y")
    expected = hb.effect([("x", "y"), ("t", "y")], table, "t", "y", cluster=None)
    assert effect.estimate == pytest.approx(expected.estimate)
