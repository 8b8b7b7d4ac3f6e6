"""The report and the command line on a time series."""

import numpy as np
import pandas as pd
import pytest
from naive.series import ARCS, simulate_series

import hbnlib as hb
from hbnlib.cli import main
from hbnlib.reports import Report, Settings


@pytest.mark.parametrize("discrete", [False, True])
def test_report_folds_follow_training_rows(discrete, tmp_path):
    table = simulate_series()
    table["c"] = np.where(table.c > 0, "high", "low") if discrete else table.c
    table.to_csv(tmp_path / "log.csv")
    report = Report(tmp_path / "log.csv", Settings(target="c", resamples=0, folds=2))
    assert report.predictions.fold.is_monotonic_increasing
    assert report.predictions.index[[0, -1]].tolist() == [203, 600]
    current = table.c[202:]
    previous = table.c.shift()[202:]
    if discrete:
        assert report.errors.accuracy.baseline == pytest.approx((current == previous).mean())
    else:
        errors = report.errors["mean absolute error"]
        assert errors.network < errors.baseline == pytest.approx((current - previous).abs().mean())
    assert hb.Lag("c", 1) in report.blanket


@pytest.mark.parametrize("sign", [1, -1])
def test_report_explains_opposite_signs_at_two_lags(sign, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["a", "b"])
    table.assign(b=table.b + table.a.shift(1) + sign * table.a.shift(2)).dropna().to_csv(
        tmp_path / "log.csv", index=False
    )
    report = Report(tmp_path / "log.csv", Settings(method="hc", lags=2, resamples=0))
    assert len(report.edges) == 2 and ("change over time" in report.findings[-1]) == (sign < 0)


def test_main_accepts_time_groups_and_lags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [simulate_series(300, seed).reset_index(drop=True).rename_axis("t").assign(run=seed) for seed in range(2)]
    pd.concat(runs).sample(frac=1, random_state=0).to_csv("log.csv")
    options = "--time t --groups run --lags 2 --method tabu --resamples 5 --target c --folds 2 --report --quiet"
    assert main(["learn", "log.csv", "--out", "out", *options.split()]) == 0
    (page,) = tmp_path.glob("out/*/report.html")
    edges = pd.read_csv(page.with_name("edges.csv")).set_index(["source", "target", "lag"])
    assert set(edges.index) == ARCS
    assert edges.loc["a", "b", 2][["presence", "slope"]].tolist() == pytest.approx([1, 0.8], abs=0.1)
    assert "“a” 2 steps earlier" in page.read_text("utf-8")
    assert hb.load(page.with_name("model.json")).depth == 2
