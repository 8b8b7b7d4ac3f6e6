"""Estimates use every row and value, except a row of totals and unambiguous sentinel values."""

import ast
import re
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hbnlib as hb

pytestmark = pytest.mark.filterwarnings("ignore::hbnlib.utils.validation.DataWarning")
ARCS = [("group", "value")]


def make_grouped_table(values):
    return pd.DataFrame({"group": np.arange(len(values)) % 2, "value": values})


def compute_mean_difference(table, treatment="group", outcome="value"):
    return table.groupby(treatment)[outcome].mean().diff().iloc[-1]


def make_normal_table(row_count, column_count):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, column_count))).add_prefix("x")


def test_effect_keeps_rare_expensive_rows():
    rng = np.random.default_rng(0)
    table = make_grouped_table(rng.normal(1000, 200, 5000))
    table["value"] += 200 * table.group
    outlier_rows = [*range(0, 60, 2), 101, 103]
    table.loc[outlier_rows, "value"] += 80_000
    effect = hb.effect(ARCS, table, "group", "value")
    assert effect.estimate == pytest.approx(compute_mean_difference(table), rel=0.01)
    assert effect.estimate < -650
    assert any("Influential rows" in note and "0, 2, 4" in note for note in effect.notes)
    assert hb.learn(table).effect("group", "value").unadjusted == pytest.approx(compute_mean_difference(table))


@pytest.mark.parametrize("period", [263, 2000])
def test_learn_keeps_rare_class(period):
    rng = np.random.default_rng(0)
    is_fraud = np.arange(20_000) % period == 0
    table = pd.DataFrame({"amount": rng.normal(50, 10, 20_000), "distance": rng.normal(5, 2, 20_000)})
    table[is_fraud] *= 40
    table["fraud"] = is_fraud
    result = hb.learn(table[:10_000])
    assert result.data_changes == ()
    assert nx.is_connected(result.dag.to_undirected())
    predicted = result.network.predict(table[10_000:].drop(columns="fraud"), "fraud")
    assert (predicted.to_numpy(bool) == is_fraud[10_000:]).all()


@pytest.mark.parametrize("outlier", [1000, 12, [1000, -1000, *[0] * 18]])
def test_learn_skips_outlying_row_only_for_search(outlier):
    table = make_normal_table(2000, 20)
    table.loc["last"] = outlier
    with pytest.warns(hb.DataWarning, match="Influential rows.*'last'"):
        result = hb.learn(table)
    assert result.dag.number_of_edges() == 0
    assert result.data_changes == (hb.DataChange("outlying_rows", None, ("last",)),)
    assert result.effect("x1", "x0").unadjusted == hb.effect(result, table, "x1", "x0", clean=False).unadjusted


def test_learn_finds_same_chain_with_outlying_row():
    table = (make_normal_table(200, 6) * [1, *[0.05] * 5]).cumsum(axis=1) * [1, -1, 1, 1, -1, 1]
    expected = hb.learn(table).dag.edges
    table.loc["last"] = 1000
    assert hb.learn(table).dag.edges == expected


def test_learn_fits_mixture_to_rows_that_search_skipped():
    rng = np.random.default_rng(0)
    table = make_grouped_table(10 * (np.arange(1000) % 2) + rng.normal(size=1000))
    table.loc[rng.random(1000) < 0.2, "group"] = 0
    table.loc[1, "value"] = 1000
    result = hb.learn(table)
    assert result.labels.value[1] == 1
    expected = table.value.groupby(table.value > 5).mean().to_numpy()
    assert result.network.readings["value"].means == pytest.approx(expected, abs=0.01)


def test_fit_keeps_outlier():
    table = make_normal_table(1000, 2)
    table.loc[5, "x1"] = 12345.6
    with pytest.warns(hb.DataWarning, match="Influential rows, with outliers in 'x1': 5"):
        network = hb.fit([("x0", "x1")], table, nodes="linear")
    assert network.summary().slope.item() == pytest.approx(np.polyfit(table.x0, table.x1, 1)[0], rel=0.01)


def test_learn_finds_no_edges_in_doubled_table():
    table = make_normal_table(1000, 20)
    result = hb.learn(pd.concat([table, table], ignore_index=True))
    assert result.dag.number_of_edges() == 0
    assert result.data_changes == (hb.DataChange("duplicate_rows", None, tuple(range(1000, 2000))),)


def test_learn_reproduces_marginals_of_frequent_patterns():
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, 61)
    patterns = rng.choice(list("abc"), size=(60, 12))
    table = pd.DataFrame(patterns[rng.choice(60, 2000, p=frequencies / frequencies.sum())])
    result = hb.learn(table, method=hb.methods.Auto(max_parents=1))
    assert result.data_changes == ()
    for name, column in table.items():
        expected = column.value_counts(normalize=True).to_dict()
        assert result.network.query(name).to_dict() == pytest.approx(expected, abs=0.005)


def test_effect_masks_certain_sentinels():
    table = make_grouped_table(np.random.default_rng(0).normal(66, 3, 2000).round(1))
    table["value"] += 5 * table.group
    table.loc[: 2 * 118 : 2, "value"] = 9999
    table.loc[1, "value"] = 7777
    with pytest.warns(hb.DataWarning, match="120 of its cells: 7777, 9999"):
        effect = hb.effect(ARCS, table, "group", "value")
    assert effect.estimate == pytest.approx(compute_mean_difference(table[table.value < 100]), abs=0.01)
    result = hb.learn(table)
    (change,) = result.data_changes
    assert effect.data_changes == result.network.data_changes == hb.fit(ARCS, table).data_changes == (change,)
    assert str(change) in effect.sentence
    assert change == hb.DataChange("sentinel", "value", (0, 1, *range(2, 237, 2)), (7777, 9999))


def make_ambiguous_table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "gain": np.where(np.arange(600) % 50, rng.integers(41_000, size=600), 99_999),
            "rating": rng.choice([*range(11), 77, 88], 600),
            "plan": rng.choice([0, 5, 9, 15, 99], 600),
        }
    )


TABLE_FUNCTIONS = {
    "learn": hb.learn,
    "fit": partial(hb.fit, []),
    "score": partial(hb.score, []),
    "bootstrap": partial(hb.bootstrap, resamples=1),
    "structure_posterior": hb.structure_posterior,
    "discretize": hb.discretize,
    "check": partial(hb.check, [("plan", "gain"), ("gain", "rating")]),
    "effect": partial(hb.effect, [("plan", "gain"), ("rating", "gain")], treatment="plan", outcome="gain"),
    "independence_test": partial(hb.independence_test, a="gain", b="plan", given=["rating"]),
    "mutual_information": partial(hb.mutual_information, a="gain", b="plan", given=["rating"]),
}


@pytest.mark.parametrize("name", TABLE_FUNCTIONS)
def test_ambiguous_sentinels_raise_with_usable_na_values(name):
    table = make_ambiguous_table()
    with pytest.raises(ValueError, match="either real or sentinel") as caught:
        TABLE_FUNCTIONS[name](table)
    suggestions = [ast.literal_eval(text) for text in re.findall(r"na_values=(\{.*?\})", str(caught.value))]
    assert suggestions == [{"gain": [99_999], "rating": [77, 88], "plan": [99]}, {"gain": [], "rating": [], "plan": []}]
    for na_values in suggestions:
        TABLE_FUNCTIONS[name](table, na_values=na_values)


@pytest.mark.parametrize("na_values", [[99_999, 77, 88, 99], {"gain": 99_999, "rating": [77, 88], "plan": [99]}])
@pytest.mark.parametrize("clean", [False, True])
def test_score_with_na_values_equals_masked_table(na_values, clean):
    table = make_ambiguous_table()
    masked = table.mask(table.isin([99_999, 77, 88, 99]))
    assert hb.score([], table, na_values=na_values, clean=clean) == pytest.approx(hb.score([], masked))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_fit_with_text_na_values(dtype):
    table = pd.DataFrame({"answer": ["yes", "no", "yes", "refused"] * 5, "other": [0, 1] * 10}).astype(
        {"answer": dtype}
    )
    network = hb.fit([], table, na_values={"answer": ["refused"]}, prior=None)
    assert network.query("answer").to_dict() == pytest.approx({"no": 1 / 3, "yes": 2 / 3})
    assert network.impute(table).answer.isin(["yes", "no"]).all()


def test_effect_reuses_na_values_of_result():
    table = make_ambiguous_table()
    result = hb.learn(table, na_values=[])
    effect = hb.effect(result, table, "plan", "gain", values=(0, 99), resamples=0)
    assert effect.unadjusted == result.effect("plan", "gain", values=(0, 99), resamples=0).unadjusted


@pytest.mark.parametrize(("na_values", "message"), [({"Gain": []}, "Did you mean 'gain'"), ([[1]], "list of values")])
def test_learn_rejects_invalid_na_values(na_values, message):
    with pytest.raises(ValueError, match=message):
        hb.learn(make_ambiguous_table(), na_values=na_values)


@pytest.mark.parametrize(("low", "high", "extreme"), [(50, 400, 30_000), (800, 850, 999)])
def test_effect_and_impute_keep_real_extreme_values(low, high, extreme):
    table = make_grouped_table(np.random.default_rng(0).uniform(low, high, 1000).round(2))
    table.loc[:140:2, "value"] = extreme
    assert hb.effect(ARCS, table, "group", "value").estimate == pytest.approx(compute_mean_difference(table), rel=0.01)
    result = hb.learn(table)
    assert result.data_changes == ()
    assert result.network.impute(table).value.equals(table.value)
    assert result.network.query("group", evidence={"value": extreme})[0] > 0.9


def test_learn_ignores_sparse_serial_number_but_not_meter():
    numbers = np.sort(np.random.default_rng(0).choice(25_000, 1600, replace=False))
    result = hb.learn(pd.DataFrame({"seqn": numbers.astype(float), "odometer": numbers}))
    assert result.kinds == {"seqn": "ignored", "odometer": "continuous"}


def test_learn_records_non_numeric_cells():
    table = make_normal_table(100, 2).astype({"x0": object})
    table.loc[[3, 7], "x0"] = "Bad"
    assert hb.learn(table).data_changes == (hb.DataChange("non_numeric", "x0", (3, 7), ("Bad",)),)


def test_learn_treats_cumulative_meters_as_unrelated():
    increments = np.random.default_rng(0).gamma(4, 3.5, size=(1200, 2))
    table = pd.DataFrame(increments.cumsum(axis=0), pd.date_range("2020", periods=1200, freq="h"), ["gas", "water"])
    result = hb.learn(table[:1000])
    assert result.dag.number_of_edges() == 0
    assert (result.lagged.source == result.lagged.target).all()
    for name in table:
        errors = result.network.predict(table, name)[1000:] - table[name][1000:]
        assert np.sqrt((errors**2).mean()) < 8


@pytest.mark.parametrize("year_count", [10, 70])
def test_learn_treats_dates_of_birth_as_independent_rows(year_count):
    rng = np.random.default_rng(0)
    age = pd.to_timedelta(rng.integers(365 * year_count, size=2000), "D")
    table = pd.DataFrame({"born": pd.Timestamp("2020") - age, "age": age.days / 365})
    table["pressure"] = 100 + 40 * table.age / year_count + rng.normal(0, 10, 2000)
    result = hb.learn(table)
    assert result.lagged.empty
    assert result.dag.to_undirected().has_edge("age", "pressure")


@pytest.mark.parametrize("dtype", ["timedelta64[s]", pd.ArrowDtype(pa.duration("s"))])
def test_fit_treats_duration_as_seconds(dtype):
    rng = np.random.default_rng(0)
    seconds = rng.integers(60, 3000, 500)
    table = pd.DataFrame({"call": pd.to_timedelta(seconds, "s"), "cost": 0.5 * seconds + rng.normal(size=500)})
    table = table.astype({"call": dtype})
    assert hb.learn(table).kinds["call"] == "continuous"
    network = hb.fit([("call", "cost")], table, nodes="linear")
    assert network.predict(table, "cost").to_numpy() == pytest.approx(0.5 * seconds, abs=0.5)


@pytest.mark.parametrize("arrow_type", [pa.date32(), pa.timestamp("s"), pa.timestamp("us", "UTC")])
def test_learn_accepts_arrow_tables_and_dates(arrow_type):
    table = make_normal_table(200, 2).cumsum().assign(day=pd.date_range("2020", periods=200))
    arrow_table = pa.table(table).cast(pa.schema({"x0": pa.float64(), "x1": pa.float64(), "day": arrow_type}))
    arrow_backed = arrow_table.to_pandas(types_mapper=pd.ArrowDtype)
    expected = hb.learn(table)
    for variant in arrow_table, arrow_backed, arrow_backed.set_index("day"):
        assert hb.learn(variant).lagged.equals(expected.lagged)
    forecast = hb.learn(arrow_backed).network.forecast(arrow_backed, 2)
    assert len(forecast) == len(expected.network.forecast(table, 2))


@pytest.mark.parametrize("function", [hb.fit, hb.check, partial(hb.effect, treatment="school", outcome="wage")])
def test_misspelled_node_raises_with_nearest_column(function):
    table = make_normal_table(100, 3).set_axis(["educ", "school", "wage"], axis=1)
    with pytest.raises(ValueError, match="Did you mean 'educ'"):
        function([("Educ", "wage"), ("school", "wage")], table)
