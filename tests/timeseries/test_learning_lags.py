"""Detection of time series, construction of lags, and the learned lagged arcs."""

import warnings

import numpy as np
import pandas as pd
import pytest
from naive.series import ARCS, get_lagged_arcs, simulate_series

import hbnlib as hb
from hbnlib.api.search_table import prepare_search_data
from hbnlib.data.resampling import resample
from hbnlib.data.time_types import is_past
from hbnlib.timeseries.lagged_table import add_temporal_constraints

pytestmark = pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")


def generate_random_walks(row_count=500, columns=8):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, columns)).cumsum(axis=0)).add_prefix("w")


def learn_without_warnings(table, **options):
    with warnings.catch_warnings(action="error", category=hb.DataWarning):
        return hb.learn(table, **options)


def test_learn_detects_datetime_index_and_warns():
    with pytest.warns(hb.DataWarning, match="time series with a step of 1 hour.*up to 2 earlier steps"):
        result = hb.learn(simulate_series())
    assert get_lagged_arcs(result) == ARCS
    assert list(result.dag) == list(result.kinds) == list("abc")
    assert list(result.cpdag.edges) == [("b", "c")]


def test_learn_independent_random_walks_have_no_cross_arcs():
    table = generate_random_walks().set_axis(pd.date_range("2020", periods=500))
    assert get_lagged_arcs(hb.learn(table)) == {(name, name, 1) for name in table}
    assert hb.learn(table, lags=0).dag.number_of_edges() > 10


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("per_day", [1, 3])
def test_learn_ignores_dates_of_independent_rows(seed, per_day):
    table = hb.datasets.pima().sample(300, random_state=seed)
    dated = table.set_axis(pd.date_range("2020", periods=300 // per_day).repeat(per_day))
    result = learn_without_warnings(dated)
    assert result.lagged.empty
    assert list(result.dag.edges) == list(hb.learn(table).dag.edges)


@pytest.mark.parametrize("method", hb.methods.NAMES)
def test_learn_lags_with_every_method(method):
    result = hb.learn(simulate_series(300), method=method, lags=2)
    assert ("a", "b", 2) in get_lagged_arcs(result)
    assert result.network.forecast(simulate_series(300), 2, draws=20).notna().all(axis=None)
    assert hb.learn(simulate_series(300), method=method).lagged.empty == (method != "auto")


@pytest.mark.parametrize(
    "reformat",
    [
        lambda table: table,
        lambda table: table.reset_index(),
        lambda table: table.to_period(),
        lambda table: table.set_axis(table.index - table.index[0]),
        lambda table: table.set_axis(table.index.strftime("%d/%m/%Y %H:%M")),
        lambda table: table.set_axis(table.index.strftime("%m/%d/%Y %H:%M")).reset_index(),
        lambda table: table.set_axis(pd.date_range("1970", periods=len(table), freq="MS").strftime("%d/%m/%Y")),
        lambda table: table.set_axis(pd.date_range("2021-10-20", periods=len(table), freq="h", tz="Europe/Paris")),
        lambda table: table.set_axis(pd.date_range("2021", periods=len(table), tz="Europe/Paris").astype(str)),
        lambda table: table.set_axis(table.index + pd.to_timedelta(np.arange(len(table)) % 3, unit="min")),
    ],
)
def test_learn_with_any_time_format_and_row_order(reformat):
    result = hb.learn(reformat(simulate_series()).sample(frac=1, random_state=0))
    assert get_lagged_arcs(result) == ARCS
    assert "the 598 rows" in result.row_notes[-1]


def test_learn_parses_dates_in_csv(tmp_path):
    simulate_series().to_csv(tmp_path / "log.csv")
    assert get_lagged_arcs(hb.learn(tmp_path / "log.csv")) == ARCS


def test_prepare_search_data_lags_respect_groups_and_gaps():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"run": np.repeat(["x", "y"], 60), "t": np.tile(np.arange(60), 2), "v": rng.normal(size=120)})
    table = table.sample(frac=0.85, random_state=0)
    values_by_time = table.set_index(["run", "t"]).v.to_dict()
    expected = {
        (v, values_by_time[run, t - 1], values_by_time[run, t - 2])
        for (run, t), v in values_by_time.items()
        if (run, t - 1) in values_by_time and (run, t - 2) in values_by_time
    }
    for rows, options in ((table, {"time": "t", "groups": "run"}), (table.set_index(["run", "t"]), {})):
        actual = prepare_search_data(rows, None, lags=2, **options).to_frame()[["v", hb.Lag("v", 1), hb.Lag("v", 2)]]
        assert set(actual.itertuples(index=False, name=None)) == expected


def test_learn_skips_outlying_row_only_in_search():
    table = simulate_series()
    table.iloc[300] = 1e4
    result = hb.learn(table)
    assert get_lagged_arcs(result) == ARCS
    assert "the 598 rows" in result.row_notes[-1]


def test_learn_excludes_ambiguous_daylight_saving_hour():
    table = simulate_series(start="2021-10-20", tz="Europe/Paris").tz_localize(None)
    with pytest.warns(hb.DataWarning, match="2 rows have duplicate times.*2021-10-31 02:00.*time zone"):
        assert get_lagged_arcs(hb.learn(table)) == ARCS


def test_learn_deduplicates_repeated_records():
    assert get_lagged_arcs(hb.learn(pd.concat([simulate_series(), simulate_series()]))) == ARCS


def test_learn_with_panel_data():
    table = pd.concat([simulate_series(200, seed).assign(unit=f"u{seed}") for seed in range(3)])
    with pytest.warns(hb.DataWarning, match="groups='unit'"):
        assert hb.learn(table).lagged.empty
    with pytest.raises(ValueError, match=r"duplicate times.*groups="):
        hb.learn(table, lags=2)
    assert get_lagged_arcs(learn_without_warnings(table, groups="unit")) == ARCS
    assert get_lagged_arcs(hb.learn(table.set_index("unit", append=True))) == ARCS


def test_learn_warns_on_irregular_steps():
    with pytest.warns(hb.DataWarning, match="irregular"):
        hb.learn(simulate_series(2000).sample(frac=0.4, random_state=0))


def test_learn_warns_on_autocorrelation_but_not_on_sorted_rows():
    with pytest.warns(hb.DataWarning, match="lags="):
        assert hb.learn(generate_random_walks()).lagged.empty
    assert len(learn_without_warnings(generate_random_walks(), lags=1).lagged) == 8
    learn_without_warnings(generate_random_walks(), lags=0)
    shuffled = simulate_series().sample(frac=1, random_state=0).reset_index(drop=True)
    for table in shuffled.sort_values("b"), hb.datasets.pima().sort_values(["pregnant", "age", "mass"]):
        learn_without_warnings(table)


def test_learn_applies_knowledge_to_lags():
    def learn_arcs(**constraints):
        return get_lagged_arcs(hb.learn(simulate_series(), knowledge=hb.Knowledge(**constraints)))

    assert learn_arcs(roots=["b"]) == learn_arcs(tiers=[["b"], ["a", "c"]]) == ARCS
    assert ("b", "c", 0) not in learn_arcs(roots=["c"])
    assert not {arc for arc in learn_arcs(forbidden=[("a", "b")]) if arc[:2] == ("a", "b")}


def test_learn_does_not_deduplicate_persistent_states():
    rng = np.random.default_rng(0)
    flips = rng.random((3000, 14)) < 0.02
    table = pd.DataFrame(flips.cumsum(axis=0) % 2, pd.date_range("2020", periods=3000)).add_prefix("s")
    table["alarm"] = np.where((table.s0.shift(3) == 1) ^ (rng.random(3000) < 0.1), "on", "off")
    result = hb.learn(table)
    assert get_lagged_arcs(result) == {("s0", "alarm", 3), *((name, name, 1) for name in table.columns[:-1])}
    assert len(result.row_notes) == 1


@pytest.mark.parametrize("transform", [np.abs, lambda x: np.sin(2 * x)])
def test_learn_finds_nonlinear_lagged_effect(transform):
    table = simulate_series(1500)
    table["d"] = transform(table.a.shift(fill_value=0) / 2) + np.random.default_rng(1).normal(0, 0.7, 1500)
    assert get_lagged_arcs(hb.learn(table)) == ARCS | {("a", "d", 1)}


def test_learn_series_with_missing_values():
    table = simulate_series(1000)
    assert get_lagged_arcs(hb.learn(table.mask(np.random.default_rng(1).random(table.shape) < 0.1))) == ARCS


def test_prepare_search_data_skips_incomplete_rows_only_in_search():
    table = generate_random_walks(2000, 60)
    table.iloc[[100, 900], 0] = np.nan
    lagged = prepare_search_data(table, None, lags=1)
    assert lagged.n_rows == len(table) - 1
    lagged = lagged.select_search_rows()
    assert sorted({*range(2000)} - {*lagged.rows}) == [0, 100, 101, 900, 901]
    assert "skips 4 rows" in lagged.row_notes[0]


def test_add_temporal_constraints_with_complete_search_rows():
    table = generate_random_walks(2000, 60)
    table.iloc[100, 0] = np.nan
    lagged = prepare_search_data(table, None, lags=1)
    knowledge = hb.Knowledge()
    constraints = add_temporal_constraints(knowledge.build_constraints(lagged.names), lagged, knowledge)
    assert not constraints.allowed[:, is_past(lagged.names)].any()


def test_bootstrap_resamples_blocks_and_counts_lagged_arcs():
    table = prepare_search_data(simulate_series(), None, lags=1).in_canonical_order()
    rows = np.sort(resample(table, 0.5, False, np.random.default_rng(0)).rows)
    assert 280 < len(rows) < 320
    assert (np.diff(rows) == 1).mean() > 0.9
    confidence = hb.bootstrap(simulate_series(), resamples=10)
    assert set(confidence.lagged.query("presence > 0.8").iloc[:, :3].itertuples(index=False)) == ARCS - {("b", "c", 0)}
    assert list(confidence.consensus.edges) == [("b", "c")]
    assert confidence.table.iloc[0].tolist() == ["b", "c", 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": -1}, "must be an integer"),
        ({"lags": "all"}, "'auto'"),
        ({"lags": 600}, "too few"),
        ({"time": "whem"}, "Did you mean 'when'"),
        ({"groups": "run"}, "Unknown column"),
        ({"time": "note"}, "'late' cannot be read as a date"),
    ],
)
def test_learn_invalid_time_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        hb.learn(simulate_series().assign(note="late"), **options)


def test_plot_shows_lags():
    result = hb.learn(simulate_series())
    assert sorted(text.get_text() for text in result.plot().texts) == ["2", "a", "b", "c"]
    assert {text.get_text() for text in result.plot(unrolled=True).texts} == {*"abc", "t", "t-1", "t-2"}
