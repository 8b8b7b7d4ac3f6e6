"""Columns that are functions of the treatment, and the data changes that `Effect.sentence` reports."""

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb

pytestmark = pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")


def generate_births(row_count=2000):
    """One pack lowers the weight by 10: by 4 directly, and by 6 through oxygen."""
    rng = np.random.default_rng(0)
    income = rng.normal(size=row_count)
    cigs = (20 - 6 * income + rng.normal(0, 8, row_count)).round().clip(0)
    oxygen = -0.3 * cigs + rng.normal(size=row_count)
    weight = 120 + 5 * income - 0.2 * cigs + oxygen + rng.normal(0, 5, row_count)
    return pd.DataFrame({"income": income, "cigs": cigs, "packs": cigs / 20, "oxygen": oxygen, "weight": weight})


@pytest.mark.parametrize("transform", [np.positive, np.square, lambda cigs: cigs > 20])
def test_effect_does_not_adjust_for_function_of_treatment(transform):
    table = generate_births()
    table["cigs"] = transform(table.cigs)
    arcs = [("income", "cigs"), ("income", "weight"), ("cigs", "packs"), ("cigs", "oxygen"), ("oxygen", "weight")]
    effect = hb.effect([*arcs, ("cigs", "weight"), ("packs", "weight")], table, "packs", "weight", values=(0.5, 1.5))
    assert effect.adjustment == ["income"]
    assert effect.estimate == pytest.approx(-10, abs=1.5)
    assert any("functions of 'packs'" in note and "'cigs'" in note for note in effect.notes)


def test_effect_with_copy_of_treatment_in_earlier_tier():
    knowledge = hb.Knowledge(tiers=[["income"], ["cigs"], ["packs"], ["weight"]])
    result = hb.learn(generate_births().drop(columns="oxygen"), knowledge=knowledge)
    effect = result.effect("packs", "weight", values=(0.5, 1.5))
    assert effect.adjustment == ["income"]
    assert effect.estimate == pytest.approx(-10, abs=1.5)


def test_effect_adjusts_for_confounder_that_is_constant_at_each_dose():
    rng = np.random.default_rng(0)
    budget = rng.normal(size=40)
    table = pd.DataFrame({"budget": budget.repeat(30), "dose": (budget + rng.normal(size=40)).repeat(30)})
    table["score"] = table.dose + 3 * table.budget + rng.normal(size=len(table))
    arcs = [("budget", "dose"), ("budget", "score"), ("dose", "score")]
    effect = hb.effect(arcs, table, "dose", "score", values=(-1, 1))
    assert effect.adjustment == ["budget"]
    assert effect.estimate == pytest.approx(2, abs=0.5)


def test_sentence_lists_relevant_changes_and_influential_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"drug": rng.integers(2, size=500), "cost": rng.gamma(20, 50, 500)})
    table["age"] = rng.uniform(20, 60, 500)
    table.loc[[3, 4], ["cost", "age"]] = -999
    table.loc[17, "cost"] = 81_234
    effect = hb.effect([("drug", "cost"), ("drug", "age")], table, "drug", "cost")
    (change,) = effect.data_changes
    assert (change.column, change.rows) == ("cost", (3, 4))
    assert str(change) in effect.sentence
    assert "of the variance of 'cost': 17." in effect.sentence
    assert repr(effect).count("Influential rows") == 1
