"""`TimedNetwork`, compared with the data-generating process."""

import numpy as np
import pandas as pd
import pytest
from naive.series import simulate_series
from scipy.stats import norm

import hbnlib as hb


@pytest.fixture(scope="module")
def network():
    return hb.learn(simulate_series(4000), lags=2).network


def compute_true_residuals(rows):
    a, b, c = rows.a, rows.b, rows.c
    residuals = {
        "a": a - 0.9 * a.shift(),
        "b": b - 0.5 * b.shift() - 0.8 * a.shift(2),
        "c": c - 0.5 * c.shift() - 0.7 * b,
    }
    return pd.DataFrame(residuals)[2:]


def test_log_likelihood_conditions_on_lags(network):
    rows = simulate_series(200, seed=1)
    log_likelihoods = network.log_likelihood(rows.sample(frac=1, random_state=0), by_row=True).sort_index()
    assert log_likelihoods[:2].isna().all()
    assert abs(log_likelihoods[2:] - norm.logpdf(compute_true_residuals(rows)).sum(axis=1)).mean() < 0.08
    assert network.log_likelihood(rows) == pytest.approx(log_likelihoods.sum())


def test_log_likelihood_marginalizes_missing_lags(network):
    rows = simulate_series(20, seed=1)
    complete = network.log_likelihood(rows, by_row=True)
    rows.iloc[10, 2] = np.nan
    noise = compute_true_residuals(simulate_series(20, seed=1)).iloc[9]
    actual = network.log_likelihood(rows, by_row=True)
    assert actual.iloc[14:].tolist() == pytest.approx(complete.iloc[14:].tolist())
    assert norm.logpdf(noise[:2]).sum() - 4 < actual.iloc[11] < norm.logpdf(noise[:2]).sum() - 0.9


def test_surprise_identifies_perturbed_column(network):
    rows = simulate_series(50, seed=1)
    rows.iloc[30, 1:] += [8, 0.7 * 8]
    actual = network.surprise(rows)
    assert actual.iloc[30].b > 15
    assert actual.iloc[30][["a", "c"]].max() < 5


def test_predict_conditions_on_lags(network):
    rows = simulate_series(300, seed=1)
    assert (network.predict(rows, "a") - 0.9 * rows.a.shift())[2:].abs().max() < 0.25
    low, high = network.predict_interval(rows, "a").T.to_numpy()
    assert ((low < rows.a) & (rows.a < high)).mean() == pytest.approx(0.9, abs=0.05)


def test_impute_outperforms_interpolation_and_preserves_observed_values(network):
    rows = simulate_series(300, seed=1)
    incomplete = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1)
    imputed = network.impute(incomplete[::-1])[::-1]
    pd.testing.assert_frame_equal(imputed.where(incomplete.notna()), incomplete)
    assert ((imputed - rows) ** 2).sum(axis=None, skipna=False) < 0.8 * ((incomplete.interpolate() - rows) ** 2).sum(
        axis=None
    )
    first, second = network.impute(incomplete[:40], draws=2)
    assert ((first != second) == incomplete[:40].isna()).all(axis=None)


def test_forecast_matches_autoregression(network):
    recent = simulate_series(10, seed=1)
    actual = network.forecast(recent, steps=6, draws=4000)
    horizons = np.arange(1, 7)
    assert actual.index.equals(pd.date_range("2021-01-01 10:00", periods=6, freq="h"))
    assert actual["a", "mean"].tolist() == pytest.approx(recent.a.iloc[-1] * 0.9**horizons, abs=0.2)
    width = 2 * norm.ppf(0.95) * np.sqrt((1 - 0.81**horizons) / 0.19)
    assert (actual["a", "high"] - actual["a", "low"]).tolist() == pytest.approx(width, rel=0.08)
    paths = network.forecast(recent, steps=6, draws=4000, paths=True)
    assert paths.a.groupby("when").mean().tolist() == pytest.approx(actual["a", "mean"].tolist())


def test_forecast_intervention_acts_after_lag_on_descendants_only(network):
    low, high = (
        network.forecast(simulate_series(10), 4, do={"a": value}).xs("mean", axis=1, level=1) for value in (0, 1)
    )
    assert (high - low).b.tolist() == pytest.approx([0, 0, 0.8, 1.2], abs=0.06)
    pulse = network.forecast(simulate_series(10), 3, do={"c": [None, 50, None]})
    assert pulse["c", "mean"].iloc[1] == 50
    assert pulse["b", "mean"].tolist() == pytest.approx(
        network.forecast(simulate_series(10), 3)["b", "mean"].tolist(), abs=0.25
    )


def test_forecast_mixed_columns_per_group():
    table = pd.concat([simulate_series(150, seed, freq="ME").assign(unit=seed) for seed in (1, 2)]).reset_index()
    table["a"] = np.where(table.a > 0, "up", "down")
    network = hb.learn(table, time="when", groups="unit").network
    table.loc[[149, 299], ["a", "b"]] = [["up", np.nan], ["down", 0]]
    actual = network.forecast(table, 2)
    assert actual.index.tolist() == [(u, pd.Timestamp(day)) for u in (1, 2) for day in ("2033-07-31", "2033-08-31")]
    assert actual["a", "up"].iloc[0] > actual["a", "up"].iloc[2] + 0.4


def test_load_round_trip_and_update(network, tmp_path):
    network.save(tmp_path / "plant.json")
    loaded = hb.load(tmp_path / "plant.json")
    rows = simulate_series(30, seed=1)
    pd.testing.assert_frame_equal(loaded.forecast(rows, 3), network.forecast(rows, 3))
    pd.testing.assert_frame_equal(loaded.surprise(rows), network.surprise(rows))
    slopes = [
        net.summary().set_index(["source", "target", "lag"])
        for net in (loaded, loaded.update(simulate_series(4000, 5)))
    ]
    assert slopes[0].slope["a", "b", 2] == pytest.approx(0.8, abs=0.03)
    assert (slopes[1].standard_error < 0.8 * slopes[0].standard_error).all()


def test_timed_network_invalid_input_raises(network):
    with pytest.raises(ValueError, match="need dates or times"):
        network.surprise(simulate_series(10).reset_index(drop=True))
    with pytest.raises(ValueError, match="last 2 rows"):
        network.forecast(simulate_series(10).iloc[[0, 1, 5]])
    with pytest.raises(ValueError, match="one for each of 3 steps"):
        network.forecast(simulate_series(10), 3, do={"a": [1, 2]})
    with pytest.raises(ValueError, match="lags="):
        hb.datasets.network("asia").forecast(simulate_series(10))


def test_forecast_error_bounded_with_constant_sensor_values():
    mast = hb.datasets.wind_mast()[["Spd40mS", "Spd40mSStd", "Dir38mSStd", "Dir58mSStd"]].loc["2016-06-01":]
    training = mast.loc["2016-11-01":"2016-12-31"]
    origins = np.arange(31_000, 51_000, 200)
    network = hb.learn(training).network
    assert not network.summary()["shape"].str.contains("interaction").any()
    intervals = network.forecast(pd.concat({i: mast[i - 12 : i] for i in origins}), 6, draws=100)
    forecast = intervals["Spd40mS", "mean"][5::6]
    observed = mast.Spd40mS.to_numpy()
    errors = [
        np.sqrt(np.mean((prediction - observed[origins + 5]) ** 2)) for prediction in (forecast, observed[origins - 1])
    ]
    assert errors[0] < 1.2 * errors[1]


def test_learn_series_selects_spline_only_for_strong_nonlinearity():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=3000)})
    lagged = table.x.shift(fill_value=0)
    table["bent"] = lagged**2 + rng.normal(size=3000)
    table["nearly"] = lagged + 0.15 * lagged**2 + rng.normal(size=3000)
    shapes = hb.learn(table, lags=1).network.summary().query("source == 'x'").set_index("target")["shape"]
    assert shapes.to_dict() == {"bent": "spline", "nearly": "linear"}
