"""Clustered rows: detection of the identifier, the test of an arc, the search, resamples, folds and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hbnlib as hb
from hbnlib import cli
from hbnlib.data.preparation import DataOptions, prepare_data
from hbnlib.data.resampling import resample
from hbnlib.estimators import NetworkRegressor
from hbnlib.statistics.design_effects import ClusteredArcTest, run_clustered_f_test

pytestmark = pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")


def simulate_trial(seed=0, cluster_count=40, size=25, effect=1.5):
    """Return a trial that assigns `treated` and `placebo` by school. `study` affects `score` within schools."""
    rng = np.random.default_rng(seed)
    school = np.arange(cluster_count).repeat(size)
    treated, placebo = (rng.permutation(cluster_count)[school] % 2 for _ in range(2))
    study = rng.normal(size=len(school))
    score = effect * treated + 0.5 * study + 0.7 * rng.normal(size=cluster_count)[school] + rng.normal(size=len(school))
    return pd.DataFrame({"school": school, "treated": treated, "placebo": placebo, "study": study, "score": score})


def detect_cluster(table, **options):
    design = prepare_data(table, DataOptions(cluster="auto", **options), warn=False).design
    return design and design.cluster


def get_edges(result):
    return {frozenset(arc) for arc in result.dag.edges}


TRIAL = simulate_trial()
TRUE_EDGES = {frozenset({"treated", "score"}), frozenset({"study", "score"})}
SPARSE_CODES = np.random.default_rng(0).choice(np.arange(1000, 9999), 40, replace=False)


@pytest.mark.parametrize("name", ["school", "schid", "countyID", "x7"])
@pytest.mark.parametrize("codes", [np.arange(40), SPARSE_CODES, np.char.add("S", SPARSE_CODES.astype(str))])
def test_prepare_data_detects_identifier_in_any_order(name, codes):
    table = TRIAL.drop(columns="school").assign(**{name: codes[TRIAL.school]})
    shuffled = table.sample(frac=0.9, random_state=0).iloc[:, ::-1]
    assert detect_cluster(table) == detect_cluster(shuffled) == detect_cluster(table.set_index(name)) == name


def test_prepare_data_detects_no_identifier_among_ordinary_variables():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, [20, 80, 60], (5000, 3)), columns=["job", "tenure", "uric_acid"])
    table["school"] = rng.binomial(20, 0.6, 5000)
    table = table.assign(
        tenure_squared=table.tenure**2,
        is_high=table.uric_acid > 40,
        college=table.school > 12,
        job_title=rng.permutation(list("abcdefghijklmnopqrst"))[table.job],
        wage=rng.normal(size=20)[table.job] + np.sin(table.tenure / 10) + table.school + rng.normal(size=5000),
    )
    assert detect_cluster(table) is None


def test_prepare_data_detects_no_identifier_of_independent_or_duplicate_rows():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=list("abc"))
    assert detect_cluster(noise.assign(school=np.arange(400) % 20)) is None
    assert detect_cluster(pd.concat([noise.assign(id=np.arange(400))] * 2)) is None


def test_prepare_data_selects_outer_identifier_and_keeps_cluster_variables():
    table = TRIAL.assign(class_id=np.arange(1000) // 5, size=SPARSE_CODES[TRIAL.school])
    encoded = prepare_data(table, DataOptions(cluster="auto"))
    assert encoded.design.cluster == "school"
    assert encoded.names == ("placebo", "score", "size", "study", "treated")


def test_prepare_data_nests_clusters_in_strata_and_separates_missing_labels():
    table = pd.DataFrame({"stratum": list("aaaabbbb"), "psu": [1, 1, 2, 2, 1, 1, None, None], "x": np.arange(8) / 3})
    encoded = prepare_data(table, DataOptions(cluster="psu", strata="stratum"))
    assert pd.factorize(encoded.clusters)[0].tolist() == [0, 0, 1, 1, 2, 2, 3, 4]
    assert encoded.take(np.array([7, 0])).strata.tolist() == [1, 0]
    with pytest.raises(ValueError, match="strata='psu' is missing"):
        prepare_data(table, DataOptions(strata="psu"))


def test_run_clustered_f_test_equals_t_test_of_cluster_means():
    table = simulate_trial(effect=0.4)
    means = table.groupby("school").mean()
    expected = stats.ttest_ind(means.score[means.treated == 1], means.score[means.treated == 0]).pvalue
    arrays = table.score.to_numpy()[None], table.treated.to_numpy()[None], np.ones((1, 1000))
    p_value, design_effect = run_clustered_f_test(*arrays, table.school.to_numpy(), np.ones(1000))
    assert p_value == pytest.approx(expected)
    assert design_effect == pytest.approx(1 + 24 * 0.49 / 1.74, rel=0.3)


def test_run_clustered_f_test_counts_frequency_weights_as_rows():
    table = simulate_trial(size=5, effect=0.2)
    counts = np.random.default_rng(0).integers(1, 4, len(table))

    def run_test(rows, weights):
        arrays = rows.score.to_numpy()[None], rows[["treated", "study"]].to_numpy().T, np.ones((1, len(rows)))
        return run_clustered_f_test(*arrays, rows.school.to_numpy(), weights)

    expected = run_test(table.loc[table.index.repeat(counts)], np.ones(counts.sum()))
    assert run_test(table, counts.astype(float)) == pytest.approx(expected)


def test_compute_p_value_holds_level_for_independent_random_walks():
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(rng.normal(size=(40, 30, 20)).cumsum(axis=2).reshape(40, -1).T)
    encoded = prepare_data(walks.assign(unit=np.arange(600) // 20), DataOptions(cluster="unit"))
    test = ClusteredArcTest(encoded)
    p_values = np.array([test.compute_p_value(v, (v + step) % 40, ()) for v in range(40) for step in (1, 2)])
    assert (p_values < 0.01).mean() <= 0.05


def test_compute_p_value_skips_intervened_rows_of_child():
    is_set = TRIAL.school >= 20
    table = TRIAL.assign(score=TRIAL.score + 9 * TRIAL.placebo * is_set, target=np.where(is_set, "score", None))
    encoded = prepare_data(table, DataOptions(cluster="school", interventions="target", clean=False))
    assert ClusteredArcTest(encoded).compute_p_value(encoded.index["score"], encoded.index["placebo"], ()) > 0.05


def test_learn_gives_placebo_no_edge():
    tables = [simulate_trial(seed) for seed in range(10)]
    results = [hb.learn(table) for table in tables]
    assert all(get_edges(result) >= TRUE_EDGES for result in results)
    assert sum(result.dag.degree("placebo") > 0 for result in results) <= 1
    assert sum(hb.learn(table.iloc[:, 1:]).dag.degree("placebo") > 0 for table in tables) >= 5


@pytest.mark.parametrize("method", ["auto", "hc", "pc-stable", "bnsvo"])
def test_learn_with_cluster_handles_discrete_table(method):
    table = simulate_trial(3, size=100).assign(study=lambda t: t.study > 0, score=lambda t: t.score > 0.7)
    assert hb.learn(table.iloc[:, 1:], method=method).dag.degree("placebo")
    assert get_edges(hb.learn(table, method=method, cluster="school")) == TRUE_EDGES


def test_learn_keeps_nonlinear_effect_and_required_arc():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)[TRIAL.school] + rng.normal(size=1000)
    table = TRIAL[["school", "placebo"]].assign(x=x, y=abs(x) + rng.normal(size=40)[TRIAL.school])
    table.loc[::9, "x"] = np.nan
    result = hb.learn(table, knowledge=hb.Knowledge(required=[("placebo", "y")]))
    assert get_edges(result) == {frozenset("xy"), frozenset({"placebo", "y"})}


def test_learn_reports_cluster_and_no_time_series():
    with pytest.warns(hb.DataWarning, match="40 clusters, by 'school'") as caught:
        result = hb.learn(simulate_trial(size=4, cluster_count=40, effect=6))
    assert (result.cluster, result.kinds["school"]) == ("school", "ignored")
    assert "autocorrelated" not in str(caught[0].message)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": None},
        {"method": "bnsvo"},
        {"kinds": {"school": "discrete"}},
        {"knowledge": hb.Knowledge(required=[("school", "score")])},
    ],
)
def test_learn_keeps_identifier_as_variable(options):
    table = TRIAL[["school", "treated"]].assign(school=TRIAL.school.astype("category"), score=TRIAL.score > 0)
    result = hb.learn(table, **options)
    assert (result.cluster, result.kinds["school"]) == (None, "discrete")


def test_learn_prefers_time_index_to_detected_cluster():
    series = TRIAL[["school", "score"]].set_axis(pd.date_range("2020-01-01", periods=1000))
    result = hb.learn(series)
    assert result.cluster is None
    assert len(result.lagged)
    assert hb.learn(series, cluster="school").lagged.empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "scool"}, "school"),
        ({"cluster": "one"}, "at least 2"),
        ({"cluster": "school", "lags": 1}, "time series"),
    ],
)
def test_learn_rejects_invalid_cluster(options, message):
    with pytest.raises(ValueError, match=message):
        hb.learn(TRIAL.assign(one=1), **options)


@pytest.mark.parametrize(("fraction", "with_replacement"), [(0.8, False), (1, True)])
def test_resample_keeps_clusters_whole(fraction, with_replacement):
    encoded = prepare_data(TRIAL, DataOptions(cluster="school"))
    rows = resample(encoded, fraction, with_replacement, np.random.default_rng(0)).rows
    multiplicities = np.bincount(rows, minlength=1000).reshape(40, 25)
    assert (multiplicities == multiplicities[:, :1]).all()
    assert len(rows) == 1000 * fraction


def test_bootstrap_with_clusters_ignores_row_order():
    confidence = hb.bootstrap(TRIAL, method="hc", resamples=10)
    shuffled = hb.bootstrap(TRIAL.sample(frac=1, random_state=0), method="hc", resamples=10)
    pd.testing.assert_frame_equal(confidence.table, shuffled.table)
    assert {frozenset(arc) for arc in confidence.consensus.edges} == TRUE_EDGES


def test_network_regressor_ignores_only_named_cluster():
    features = TRIAL.drop(columns="score")
    assert NetworkRegressor(method="hc").fit(features, TRIAL.score).result_.kinds["school"] == "continuous"
    assert get_edges(NetworkRegressor(method="hc", cluster="school").fit(features, TRIAL.score).result_) == TRUE_EDGES


def test_report_keeps_clusters_in_one_fold(tmp_path):
    TRIAL.to_csv(tmp_path / "trial.csv", index=False)
    report = hb.reports.Report(tmp_path / "trial.csv", hb.reports.Settings(method="hc", target="score", resamples=0))
    folds = report.predictions.fold.to_numpy().reshape(40, 25)
    assert (folds == folds[:, :1]).all()
    assert np.bincount(folds[:, 0]).tolist() == [0, 8, 8, 8, 8, 8]
    assert any("40 clusters" in caution for caution in report.cautions)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--no-cluster"], (None, None)), (["--cluster", "school", "--strata", "arm"], ("school", "arm"))],
)
def test_main_passes_cluster_and_strata(tmp_path, flags, expected):
    TRIAL.assign(arm=TRIAL.school % 2).to_csv(tmp_path / "trial.csv", index=False)
    arguments = ["learn", str(tmp_path / "trial.csv"), "--out", str(tmp_path / "out"), "--method", "hc"]
    assert cli.main([*arguments, "--resamples", "0", "--jobs", "1", "--quiet", *flags]) == 0
    (record_path,) = (tmp_path / "out").glob("*/record.json")
    settings = json.loads(record_path.read_text())["settings"]
    assert (settings["cluster"], settings["strata"]) == expected
