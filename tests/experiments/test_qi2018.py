"""The experiments of Qi et al.: learners, intervals, verdicts, and the recorded run."""

import pandas as pd
import pytest
from scipy import stats

import hbnlib as hb
from hbnlib import experiments
from hbnlib.experiments import grid
from notebooks import qi2018
from tools import record_qi2018


@pytest.fixture
def only_asia(monkeypatch):
    """Restrict the recording to a small Asia sample, with two fast stubs for pgmpy's learners."""
    for name in "tiled_alarm_samples", "plant_samples":
        monkeypatch.setattr(qi2018, name, dict)
    monkeypatch.setattr(qi2018, "network_samples", lambda: {"Asia": experiments.sampled("asia", 500)})
    learners = {"pgmpy PC": lambda table: [], "pgmpy hill climbing": lambda table: [tuple(table.columns[:2])]}
    monkeypatch.setattr(qi2018, "STAGES", {"pgmpy": [(["Asia"], learners)]})


def test_record_qi2018_resumes_after_interrupt(only_asia, tmp_path, monkeypatch):
    path = tmp_path / "record.csv"
    run_trial = grid._run_trial
    executed = []
    arguments = ["--out", str(path), "--store", str(tmp_path / "cells"), "--limit", "700"]

    def interrupt_second_trial(index, trial, *args):
        executed.append(trial.labels["learner"])
        if len(executed) == 2:
            raise KeyboardInterrupt
        return run_trial(index, trial, *args)

    monkeypatch.setattr(grid, "_run_trial", interrupt_second_trial)
    absent = qi2018.recorded(["Asia"], path)
    assert experiments.summary(absent, "errors").Asia.tolist() == ["not recorded"] * 2
    assert qi2018.provenance(absent, absent).startswith("Nothing is recorded")

    with pytest.raises(KeyboardInterrupt):
        record_qi2018.main(arguments)
    partial = qi2018.recorded(["Asia"], path)
    assert experiments.summary(partial, "errors").Asia.tolist() == ["8.0/0.0/0.0", "not recorded"]
    provenance = qi2018.provenance(partial, live=partial)
    assert "Not recorded: pgmpy hill climbing on Asia" in provenance
    assert "700 seconds" in provenance and "pgmpy 1." in provenance and experiments.hardware() in provenance
    assert "another sample" not in provenance
    assert "another sample" in qi2018.provenance(partial, live=partial.assign(table="other"))

    record_qi2018.main(arguments)
    assert executed == ["pgmpy PC", "pgmpy hill climbing", "pgmpy hill climbing"]
    assert pd.read_csv(path).command.str.endswith("--limit 700").all()
    assert pd.read_csv(path).status.tolist() == ["finished"] * 2
    assert qi2018.recorded(["Asia"], path).seconds[0] == partial.seconds[0]


def test_recorded_lists_each_dataset_once_per_learner(tmp_path):
    names = [*qi2018.network_samples(), *qi2018.tiled_alarm_samples(), *qi2018.plant_samples()]
    trials = qi2018.recorded(names, tmp_path / "absent.csv")
    for learner in qi2018.PGMPY:
        assert trials.dataset[trials.learner == learner].tolist() == names


def test_record_qi2018_rejects_unknown_dataset(capsys):
    with pytest.raises(SystemExit):
        record_qi2018.main(["--only", "asia"])
    assert "choose from Asia" in capsys.readouterr().err


def build_trials(errors):
    """Return a grid from {(dataset, learner): the errors of each seed}. None is a timeout."""
    rows = [
        (dataset, learner, seed, "out of time" if shd is None else "finished", shd)
        for (dataset, learner), values in errors.items()
        for seed, shd in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["dataset", "learner", "seed", "status", "shd"])


def test_tabulate_matches_scipy_interval():
    errors = [3, 9, 4, 8]
    trials = build_trials({("x", "a"): errors, ("x", "b"): [1, None], ("y", "a"): [1200]})
    table = qi2018.tabulate(trials, {"total": "shd"})
    margin = stats.ttest_1samp(errors, 0).confidence_interval().high - 6
    assert table.loc["x", "total"].tolist() == [f"6.0 ± {margin:.1f}", "out of time in 1 of 2"]
    assert table.loc["y", "total"].tolist() == ["1,200", "not run"]


def test_compare_learners_pairs_by_seed():
    baseline = [10, 50, 90]
    errors = {"fewer": [8, 48, 87], "noisy": [5, 52, 88], "equal": baseline, "more": [11, 51, 91], "slow": [1, 1, None]}
    trials = build_trials(
        {(dataset, "BNSvo, c=1"): values for dataset, values in errors.items()}
        | {(dataset, name): baseline for dataset in errors for name in ("PC, c=1", "MMHC, c=10")}
    )
    signs = qi2018.compare_learners(trials, "BNSvo, c=1", "PC, c=1")
    assert signs.dropna().to_dict() == {"fewer": -1, "noisy": 0, "equal": 0, "more": 1}
    assert qi2018.count_outcomes(trials).to_dict() == {"PC": {"BNSvo, c=1": "1 / 2 / 1"}}
    verdicts = qi2018.describe_claims(trials, {"claim": ("shd", "errors", [("BNSvo, c=1", "PC, c=1")])})
    assert verdicts.verdict["claim"].endswith(
        "has fewer errors on fewer; no clear difference on noisy, equal; more errors on more."
    )


def test_build_learners_shares_settings_within_suffix():
    learners = qi2018.build_learners(test="chi-squared", alpha=0.2, depth=3)
    assert learners["BNSvo, c=1"].depth == 3
    for suffix, alpha in [("c=10", 0.2), ("c=1", 0.2), ("adjusted", 0.01)]:
        group = {name: method for name, method in learners.items() if name.endswith(suffix)}
        assert {method.alpha for method in group.values()} == {alpha}
        assert len({(method.test, method.dof, method.rows_per_dof) for method in group.values()}) == 1
        assert len({getattr(method, "orientation", "score") for method in group.values()} - {"score"}) == 1


def test_textbook_pc_stable_finds_same_skeleton_with_more_tests():
    table = hb.datasets.network("alarm").sample(2000, seed=0)
    textbook = hb.learn(table, method=qi2018.TextbookPC())
    sorted_pc = hb.learn(table, method=hb.methods.PC())
    assert set(map(frozenset, textbook.dag.edges)) == set(map(frozenset, sorted_pc.dag.edges))
    assert textbook.stats.tests > sorted_pc.stats.tests


def test_compare_with_record_reports_only_wrong_results():
    datasets = {"Asia": experiments.sampled("asia", 10_000)}
    record = qi2018.recorded(datasets)
    live = qi2018.rerun_pgmpy(datasets, seed=0, max_seconds=60, store=None)
    assert live.status.tolist() == ["finished"] * 2
    agreement = "No live trial differs from its recorded counterpart."
    assert qi2018.compare_with_record(live, record) == agreement
    assert qi2018.compare_with_record(live.assign(status="out of time", edges=None), record) == agreement
    assert "pgmpy PC on Asia: edges is 0, recorded 8" in qi2018.compare_with_record(live.assign(edges=0), record)
    assert "status is failed" in qi2018.compare_with_record(live.assign(status="failed"), record)
