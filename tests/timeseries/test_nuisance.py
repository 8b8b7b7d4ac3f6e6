"""Cycles, unit levels and business calendars, compared with the data-generating process."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from naive.series import ARCS, get_lagged_arcs, simulate_series
from scipy.stats import norm

import hbnlib as hb
from hbnlib.api.search_table import prepare_search_data
from hbnlib.data.time_types import Level
from hbnlib.timeseries import forecasting
from hbnlib.timeseries.nuisance import estimate_levels_from_past

pytestmark = pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")

PANEL_OPTIONS = {"time": "year", "groups": "firm"}


def simulate_panel(firm_count=400, year_count=5, autocorrelation=0.0, effect=0.0, level_sd=2.0, seed=0):
    """Return three columns that share each firm's level, with a -> b at lag 1, and the level of each row."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(year_count + 20, firm_count, 3))
    for t in range(1, len(states)):
        states[t] += autocorrelation * states[t - 1]
        states[t, :, 1] += effect * states[t - 1, :, 0]
    levels = np.tile(10 + level_sd * rng.normal(size=firm_count), year_count)
    table = pd.DataFrame(states[20:].reshape(-1, 3) + levels[:, None], columns=list("abc"))
    table["year"] = np.repeat(2000 + np.arange(year_count), firm_count)
    table["firm"] = np.tile([f"firm {k}" for k in range(firm_count)], year_count)
    return table, pd.Series(levels)


def simulate_cycles(row_count, freq, periods):
    """Return four unrelated columns with standard normal noise, and their true means."""
    rng = np.random.default_rng(0)
    steps = np.arange(row_count)[:, None]
    means = sum(2 * np.sin(2 * np.pi * steps / period + rng.uniform(0, 6, 4)) for period in periods)
    means = pd.DataFrame(means, pd.date_range("2001", periods=row_count, freq=freq), list("abcd"))
    return means + rng.normal(size=means.shape), means


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((np.asarray(actual) - np.asarray(expected)) ** 2))


@pytest.fixture(scope="module")
def panel_network():
    return hb.learn(simulate_panel(year_count=6)[0].query("year < 2005"), **PANEL_OPTIONS).network


@pytest.mark.parametrize(
    "transform",
    [
        lambda values: values,
        lambda values: values > 10,
        lambda values: values.mask(np.random.default_rng(0).random(values.shape) < 0.1),
        lambda values: np.exp(values / 3),
    ],
    ids=["continuous", "binary", "missing", "multiplicative"],
)
def test_learn_unit_levels_create_no_arcs(transform):
    table, _ = simulate_panel()
    result = hb.learn(table.assign(**transform(table[list("abc")])), **PANEL_OPTIONS)
    assert not get_lagged_arcs(result)
    assert "persistent level of each group in 'a', 'b', 'c'" in result.row_notes[-1]
    assert list(result.dag) == list(table)


def test_learn_short_panel_has_no_nickell_bias():
    table, _ = simulate_panel(1000, autocorrelation=0.5, effect=0.4)
    slopes = hb.learn(table, **PANEL_OPTIONS).network.summary().set_index(["source", "target", "lag"]).slope
    expected = {("a", "a", 1): 0.5, ("b", "b", 1): 0.5, ("c", "c", 1): 0.5, ("a", "b", 1): 0.4}
    assert slopes.to_dict() == pytest.approx(expected, abs=0.07)  # the within estimator gives about 0.08 for 0.5


def test_learn_panel_keeps_effect_of_constant_column():
    table, _ = simulate_panel()
    for name, is_treated in zip(["drug", "placebo"], np.random.default_rng(1).random((2, 400)) < 0.5, strict=True):
        table[name] = np.tile(is_treated, 5)
    table["a"] += 2 * table.drug
    arcs = get_lagged_arcs(hb.learn(table, **PANEL_OPTIONS))
    assert {arc for arc in arcs if arc[0] != arc[1]} == {("drug", "a", 0)}


@pytest.mark.parametrize("autocorrelation", [0.6, 1])
def test_learn_panel_without_levels_has_no_covariates(autocorrelation):
    table, _ = simulate_panel(autocorrelation=autocorrelation, level_sd=0)
    assert "adjusted" not in hb.learn(table, **PANEL_OPTIONS).row_notes[-1]


@pytest.mark.parametrize("is_new_group", [False, True])
def test_forecast_keeps_unit_levels(panel_network, is_new_group):
    table, levels = simulate_panel(year_count=6)
    table["firm"] += " (new)" * is_new_group
    recent = table.query("year < 2005")
    means = panel_network.forecast(recent, 3, draws=300)["a", "mean"]
    expected = levels.groupby(table.firm).first()
    assert compute_rmse(means.xs(2007, level="year"), expected) < 1.1 / np.sqrt(5)  # the error of a mean of five years
    predicted = panel_network.predict(table, "a")[table.year == 2005].groupby(table.firm).first()
    assert compute_rmse(means.xs(2005, level="year"), predicted) < 0.08


def test_predict_new_group_uses_only_earlier_rows(panel_network):
    rows = simulate_panel(2)[0].replace({"firm 0": "x", "firm 1": "y"})
    changed = rows.assign(a=rows.a + 50 * (rows.year >= 2003))
    actual, expected = (panel_network.predict(table, "a")[rows.year <= 2003] for table in (changed, rows))
    pd.testing.assert_series_equal(actual, expected)


def test_load_keeps_unit_levels(panel_network, tmp_path):
    panel_network.save(tmp_path / "panel.json")
    rows = simulate_panel(3)[0].replace({"firm 0": "new"})
    pd.testing.assert_frame_equal(
        hb.load(tmp_path / "panel.json").forecast(rows, 2), panel_network.forecast(rows, 2), check_exact=True
    )


def test_forecast_memory_is_bounded_by_batch(panel_network, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_BATCH_CELLS", 2**16)
    table, levels = simulate_panel(year_count=6)
    tracemalloc.start()
    actual = panel_network.forecast(table, 2, draws=400)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 400 * 2 * 400 * 3 * 8  # the size of all the draws
    assert compute_rmse(actual["a", "mean"], levels.groupby(table.firm).first().repeat(2)) < 0.5


@pytest.mark.parametrize(
    ("row_count", "freq", "periods", "cycles"),
    [(240, "ME", [12], ["yearly"]), (600, "h", [24], ["daily"]), (1100, "D", [7, 365.25], ["weekly", "yearly"])],
)
def test_learn_cycles_create_no_arcs_and_are_forecast(row_count, freq, periods, cycles, tmp_path):
    table, means = simulate_cycles(row_count + 30, freq, periods)
    result = hb.learn(table[:row_count])
    assert not get_lagged_arcs(result)
    assert [cycle for cycle in ("daily", "weekly", "yearly") if cycle in result.row_notes[-1]] == cycles
    result.network.save(tmp_path / "cycles.json")
    forecast = hb.load(tmp_path / "cycles.json").forecast(table[:row_count], 30).xs("mean", axis=1, level=1)
    assert forecast.index.equals(table.index[row_count:])
    assert compute_rmse(forecast, means[row_count:]) < 0.25


def test_network_methods_agree_on_cycle():
    table, means = simulate_cycles(700, "h", [24])
    network = hb.learn(table[:600]).network
    rows = table[600:]
    residuals = rows - means[600:]
    assert compute_rmse(network.log_likelihood(rows, by_row=True), norm.logpdf(residuals).sum(axis=1)) < 0.3
    assert compute_rmse(network.surprise(rows), -np.log(2 * norm.sf(abs(residuals)))) < 0.2
    predicted = network.predict(rows, "a")
    assert compute_rmse(predicted, means.a[600:]) < 0.15
    assert network.impute(rows.assign(a=np.nan)).a.tolist() == pytest.approx(predicted.tolist(), abs=0.01)


def test_learn_finds_true_arcs_beside_cycle():
    table = simulate_series() + simulate_cycles(600, "h", [24])[1].to_numpy()[:, :3]
    assert get_lagged_arcs(hb.learn(table)) == ARCS


def test_learn_discrete_cycles_create_no_arcs():
    table = simulate_cycles(600, "h", [24])[0] > 0
    assert not get_lagged_arcs(hb.learn(table))
    assert get_lagged_arcs(hb.learn(table, method=hb.methods.Tabu(score="bdeu"), lags=1))  # it takes no covariates


@pytest.mark.parametrize("method", hb.methods.NAMES)
def test_forecast_keeps_cycle_with_every_method(method):
    table, means = simulate_cycles(252, "MS", [12])
    forecast = hb.learn(table[["a", "b"]][:240], method=method, lags=1).network.forecast(table[:240], 12, draws=200)
    assert compute_rmse(forecast["a", "mean"], means.a[240:]) < 0.4


@pytest.mark.parametrize("weekmask", ["1111100", "1111001"])
def test_learn_steps_follow_business_days(weekmask, tmp_path):
    rng = np.random.default_rng(0)
    days = pd.bdate_range(end="2024-05-30", periods=520, freq="C", weekmask=weekmask, tz="Asia/Tokyo")
    table = pd.DataFrame(rng.normal(size=(500, 2)), days.delete(np.arange(20) * 25 + 3), ["a", "b"])
    table["b"] += 0.7 * table.a.shift(5, fill_value=0)
    result = hb.learn(table.sample(frac=1, random_state=0))
    assert get_lagged_arcs(result) == {("a", "b", 5)}
    assert "1 business day" in result.row_notes[-1]
    result.network.save(tmp_path / "days.json")
    network = hb.load(tmp_path / "days.json")
    assert network.surprise(table)[5:].notna().all(axis=None)
    expected = pd.bdate_range("2024-05-31", periods=4, freq="C", weekmask=weekmask, tz="Asia/Tokyo")
    assert network.forecast(table[-5:], 4).index.equals(expected)


def test_forecast_skips_holidays_of_index_frequency():
    offset = pd.offsets.CustomBusinessDay(holidays=["2021-06-18"])
    table = simulate_series(121, freq=offset)
    assert hb.learn(table).network.forecast(table[:-1], 1).index.tolist() == [pd.Timestamp("2021-06-21")]


def test_forecast_follows_common_trend_of_levels():
    table, levels = simulate_panel(100)
    table["a"] += 0.5 * (table.year - 2000)
    forecast = hb.learn(table, **PANEL_OPTIONS).network.forecast(table, 3, draws=200)["a", "mean"]
    assert compute_rmse(forecast.xs(2007, level="year"), levels.groupby(table.firm).first() + 3.5) < 0.6


def test_estimate_levels_from_past_ignores_later_rows():
    table, _ = simulate_panel(100)
    lagged = prepare_search_data(table, None, lags=1, **PANEL_OPTIONS)
    is_late = table.year.to_numpy()[lagged.rows] >= 2003
    changed = replace(lagged, values=lagged.values | {lagged.index["a"]: lagged.cells("a") + 50 * is_late})
    actual, expected = (estimate_levels_from_past(rows).cells(Level("a")) for rows in (changed, lagged))
    assert ((actual - expected > 1) == (table.year.to_numpy()[lagged.rows] == 2004)).all()
