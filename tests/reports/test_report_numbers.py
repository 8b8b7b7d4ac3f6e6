"""The numbers and sentences of a report agree with its table and its network."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from scipy.special import expit

import hbnlib as hb
from hbnlib.reports import Report, Settings, plain
from hbnlib.reports.html_page import render_html_page


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_report(columns, **settings):
    pd.DataFrame(columns).to_csv("table.csv", index=False)
    return Report("table.csv", Settings(**{"resamples": 0, "folds": 2} | settings))


def get_edge(report, source, target):
    return report.edges.set_index(["source", "target"]).loc[source, target]


def test_edges_with_collinear_parents_show_only_possible_values():
    rng = np.random.default_rng(0)
    before = rng.normal(70, 15, 1000)
    gain = rng.uniform(-4, 6, 1000)
    columns = {"before": before, "after": before + gain, "gain": gain + rng.normal(0, 0.1, 1000)}
    report = build_report(columns, knowledge={"required": [("before", "gain"), ("after", "gain")]})
    for source in ("before", "after"):
        levels = re.findall(r"(-?[\d.]+) where", get_edge(report, source, "gain").meaning)
        assert len(levels) == 2
        assert all(-4.5 <= float(level) <= 6.5 for level in levels)


def test_edges_agree_with_curve_and_name_the_fixed_variables():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 3)).cumsum(axis=1), columns=["age", "glucose", "mass"])
    table["diabetes"] = rng.random(1000) < expit(table.sum(axis=1) / 2)
    report = build_report(table, knowledge={"required": [(name, "diabetes") for name in ("age", "glucose", "mass")]})
    edge = get_edge(report, "mass", "diabetes")
    assert edge.meaning.startswith("With “age” and “glucose” held fixed, the probability that “diabetes” is")
    curve = report.result.network.curve("mass", "diabetes")
    low, high = np.interp(table.mass.quantile([0.1, 0.9], interpolation="nearest"), curve.index, curve.iloc[:, -1])
    assert edge.change == pytest.approx(high - low)


def test_edges_describe_counts_between_typical_values():
    rng = np.random.default_rng(0)
    children = rng.poisson(2, 3000).clip(max=8)
    children[0] = 11
    visits = rng.binomial(4, expit(0.5 * children - 2))
    visits[1] = 9
    report = build_report({"children": children, "visits": visits}, knowledge={"required": [("children", "visits")]})
    edge = get_edge(report, "children", "visits")
    assert re.fullmatch(r"The probability that “visits” is “0” is .* “children” is “0”, .* it is “4”\.", edge.meaning)
    expected = np.mean(visits[children == 4] == 0) - np.mean(visits[children == 0] == 0)
    assert edge.change == pytest.approx(expected, abs=0.05)


def test_edges_give_no_size_for_a_function_of_another_parent():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 500)
    columns = {"age": age, "older": age > 50, "cost": age + 20 * (age > 50) + rng.normal(0, 5, 500)}
    report = build_report(columns, knowledge={"required": [("age", "cost"), ("older", "cost")]})
    edge = get_edge(report, "older", "cost")
    assert np.isnan(edge.change)
    assert edge.meaning == "No effect size is given: “older” cannot vary with “age” held fixed."


def test_edges_skip_a_rare_unordered_state():
    rng = np.random.default_rng(0)
    town = rng.choice(["east", "north", "west"], 2000, p=[0.5, 0.005, 0.495])
    rent = pd.Series(town).map({"east": 500, "north": 900, "west": 600}) + rng.normal(0, 80, 2000)
    report = build_report({"town": town, "rent": rent}, knowledge={"required": [("town", "rent")]})
    assert get_edge(report, "town", "rent").change == pytest.approx(100, abs=10)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("a - b", "“a” and “b”"), ("a / b ** 2", "“a” and “b”"), ("a > 70", "“a”"), ("a - b + noise", None)],
)
def test_cautions_name_the_determinants_of_the_target(formula, expected):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(70, 10, (300, 3)), columns=["a", "b", "incomplete"])
    table.loc[::2, "incomplete"] = np.nan
    table["y"] = table.assign(noise=rng.normal(0, 0.2, 300)).eval(formula)
    cautions = " ".join(build_report(table, method="hc", target="y").cautions)
    assert re.findall(r"“y” is an exact function of (.*?)\.", cautions) == ([expected] if expected else [])


def test_findings_list_each_alternative_and_the_resample_count():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    t = z + rng.normal(size=1000)
    columns = {"z": z, "t": t, "y": t + 2 * z + rng.normal(size=1000)}
    report = build_report(columns, method="pc-stable", treatment="t", target="y", resamples=2)
    summary, *alternatives = report.effect_findings
    assert "3 estimates" in summary
    assert "3 estimates" in report.effect.sentence
    for sentence, expected in zip(alternatives, report.effect.alternatives.itertuples(), strict=True):
        assert all(f"{parent} acts on {child}" in sentence for parent, child in expected.assumes)
        if expected.estimate:
            numbers = re.search(r"estimate is (\S+) \(95% confidence interval (\S+) to (\S+)\), ", sentence)
            assert list(map(float, numbers.groups())) == pytest.approx(expected[2:5], abs=0.06)
    assert "at least 2 of 2 resamples" in " ".join(report.findings)


def test_findings_name_every_adjusted_column_and_the_level():
    rng = np.random.default_rng(0)
    confounders = pd.DataFrame(rng.normal(size=(1000, 10)), columns=list("abcdefghij"))
    table = confounders.assign(t=confounders.sum(axis=1) + rng.normal(0, 3, 1000))
    table["y"] = table.sum(axis=1) + rng.normal(size=1000)
    knowledge = {"tiers": [list(confounders), ["t"], ["y"]]}
    (finding,) = build_report(table, method="hc", knowledge=knowledge, treatment="t", target="y").effect_findings
    assert "95% confidence interval" in finding
    assert f"adjusted for {', '.join(confounders)}." in finding


def test_write_keeps_every_digit():
    rng = np.random.default_rng(0)
    timestamps = 1_700_000_001 + rng.integers(0, 1000, 200) / 2
    report = build_report({"reading": timestamps, "x": timestamps % 1000 + rng.normal(0, 50, 200)}, target="reading")
    report.write("out")
    assert pd.read_csv("out/predictions.csv").observed.tolist() == timestamps.tolist()
    assert report.columns.loc["reading", "values"].startswith(plain(timestamps.min(), 10))


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("pdftotext")), reason="needs chromium and poppler")
def test_render_html_page_prints_large_graph_on_one_page():
    names = [f"column{index:02}" for index in range(56)]
    arcs = [(names[(index - 1) // 4], names[index]) for index in range(1, 56)]
    output = new_output("display_data", {"text/html": hb.plots.html(hb.plots.graph(arcs))})
    Path("page.html").write_text(
        render_html_page(new_notebook(cells=[new_code_cell(outputs=[output])]), "Title"), "utf-8"
    )
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update", "disable-sync"]
    flags += ["no-first-run", "user-data-dir=profile", "print-to-pdf=page.pdf"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    subprocess.run(["chromium", *(f"--{flag}" for flag in flags), "page.html"], check=True, timeout=120)
    pages = subprocess.check_output(["pdftotext", "-raw", "page.pdf", "-"], text=True).split("\f")
    assert set(re.findall(r"column\d\d", pages[0])) == set(names)
