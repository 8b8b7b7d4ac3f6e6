"""The sentences, effect sizes and HTML page of a report."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import hbnlib as hb
from hbnlib.cli import main
from hbnlib.cpds.discretizers import Normals
from hbnlib.data.encoding import encode
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.reports import Report, Settings, plain
from hbnlib.reports.edges import compute_edge_sizes


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_houses(n_rows=3000):
    rng = np.random.default_rng(0)
    area = rng.uniform(50, 250, n_rows)
    pool = rng.random(n_rows) < 0.3
    town = rng.integers(3, size=n_rows)
    return pd.DataFrame(
        {
            "area": area,
            "pool": np.where(pool, "yes", "no"),
            "town": np.array(["east", "north", "west"])[town],
            "price": 900_000 + 3000 * area - 80_000 * pool + rng.normal(0, 40_000, n_rows),
            "rent": np.array([900, 500, 700])[town] + rng.normal(0, 150, n_rows),
            "wait": (area - 150) ** 2 / 100 + rng.normal(0, 10, n_rows),
            "leak": np.where(rng.random(n_rows) < np.where(pool, 0.6, 0.1), "yes", "no"),
            "noise": rng.normal(size=n_rows),
        }
    )


def test_edges_recover_true_sign_and_size():
    make_houses().to_csv("houses.csv", index=False)
    report = Report("houses.csv", Settings(knowledge={"roots": ["area", "pool", "town"]}, resamples=3))
    edges = report.edges.set_index(["source", "target"])
    # The central 80% of the areas span 160, and the parabola rises by 80 ** 2 / 100 within them.
    expected = {("area", "price"): 480_000, ("pool", "price"): -80_000, ("town", "rent"): 400, ("area", "wait"): 64}
    assert edges.change.to_dict() == pytest.approx(expected | {("pool", "leak"): 0.5}, rel=0.1)
    assert edges.slope["area", "price"] == pytest.approx(3000, rel=0.02)
    assert edges.reliable.all()
    assert re.fullmatch(
        r"“rent” averages \d+ where “town” is “north”, and \d+ where it is “east”\.", edges.meaning["town", "rent"]
    )
    assert "increases and decreases" in edges.meaning["area", "wait"]
    labels = "\n".join(text.get_text() for text in report.plot().texts)
    for label in (
        r"\+3000 per unit",
        r"-[78]\d,000 if yes",
        r"up to [34]\d0",
        r"up to \d\d",
        r"yes: \+[45]\d points if yes",
    ):
        assert re.search(f"^{label}$", labels, re.MULTILINE)
    assert "5 edges among 8 columns" in report.findings[0]
    assert "“noise”" in report.findings[-1]


def test_edges_compare_mixture_source_at_component_means():
    rng = np.random.default_rng(0)
    rare = rng.random(3000) < 0.08
    table = {"level": 50 * rare + rng.normal(20, 2, 3000), "alarm": rng.random(3000) < np.where(rare, 0.9, 0.1)}
    pd.DataFrame(table).to_csv("levels.csv", index=False)
    report = Report("levels.csv", Settings(knowledge={"roots": ["level"]}, resamples=0))
    (edge,) = report.edges.itertuples()
    assert report.result.network.states["level"]
    assert edge.change == pytest.approx(0.8, abs=0.05)
    assert "where “level” is 20," in edge.meaning
    assert edge.meaning.endswith("where it is 70.")


def test_compute_edge_sizes_matches_query_with_overlapping_components():
    states = {"level": ["low", "high"], "alarm": [False, True]}
    tables = {"level": [0.7, 0.3], "alarm": [[0.99, 0.01], [0.2, 0.8]]}
    latent = hb.Network.from_tables(states, {"alarm": ["level"]}, tables)
    network = hb.Network.from_parts(
        NetworkParts.from_validated_tables(
            latent.states, latent.parents, latent.tables, {"level": Normals([0.0, 1.0], [1.0, 1.0])}
        )
    )
    table = encode(network.sample(5000))
    low, high = (network.query("alarm", {"level": value}).iloc[1] for value in (0.0, 1.0))
    assert compute_edge_sizes(network, table)["level", "alarm"].change == pytest.approx(high - low, abs=0.01)
    assert high - low < 0.3


def test_edges_rank_by_strength_with_duplicate_columns_last():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 4)), columns=["a", "b", "y", "z"])
    table.assign(b=table.b + 0.3 * table.a, z=table.z + 2 * table.y, a2=2 * table.a).to_csv("t.csv", index=False)
    edges = Report("t.csv", Settings(method="hc", resamples=3)).edges
    assert [{edge.source[0], edge.target[0]} for edge in edges.itertuples()] == [{"y", "z"}, {"a", "b"}, {"a"}]


@pytest.mark.parametrize("report", [[], ["--report"]])
def test_learn_with_no_clean_keeps_sentinel_values(report, capsys):
    table = make_houses(300)[["area", "price"]]
    table.loc[:9, "area"] = -999
    table.to_csv("coded.csv", index=False)
    arguments = ["learn", "coded.csv", "--out", "out", "--method", "hc", "--resamples", "0"]
    assert main(arguments) == 0
    assert "sentinel values count as missing in 10" in capsys.readouterr().out
    assert main([*arguments, "--no-clean", *report]) == 0
    assert "sentinel" not in capsys.readouterr().out


def test_plot_names_target_in_label_of_undirected_edge():
    make_houses(500)[["area", "price"]].to_csv("two.csv", index=False)
    report = Report("two.csv", Settings(method="hc", resamples=0))
    (edge,) = report.edges.itertuples()
    assert not edge.directed
    assert report.plot().texts[-1].get_text().startswith(f"{edge.target} +")


@pytest.mark.parametrize(
    ("pool", "label"), [("yes", r"yes: \+\d\d(\.\d)? points if yes"), (1, r"\+\d\d(\.\d)? points")]
)
def test_plot_names_string_states_in_edge_label(pool, label):
    table = make_houses(500)[["pool", "leak"]]
    (table if pool == "yes" else table.eq("yes").astype(int)).to_csv("two.csv", index=False)
    report = Report("two.csv", Settings(method="hc", resamples=0, knowledge={"roots": ["pool"]}))
    assert re.fullmatch(label, report.plot().texts[-1].get_text())


def test_findings_give_effect_in_target_units():
    make_houses().to_csv("houses.csv", index=False)
    settings = {"knowledge": {"roots": ["area", "pool"]}, "treatment": "pool", "target": "price", "resamples": 0}
    finding = Report("houses.csv", Settings(method="hc", **settings)).findings[0]
    assert finding.startswith("Setting pool to yes instead of no changes the mean of price by -")
    estimate, low, high = (float(text.replace(",", "")) for text in re.findall(r"-[\d,]+", finding)[:3])
    assert low < -80_000 < high
    assert estimate == pytest.approx((low + high) / 2, abs=200)
    assert "no effect" not in finding


def test_report_is_identical_with_worker_processes(monkeypatch):
    from hbnlib.reports import report as report_module

    make_houses(300).to_csv("houses.csv", index=False)
    settings = Settings(method="hc", resamples=6, target="price")
    backends = []
    monkeypatch.setattr(report_module, "_MIN_SECONDS_FOR_PROCESSES", 0)
    monkeypatch.setattr(
        report_module, "parallel_config", lambda *a, **k: backends.append(a) or parallel_config(*a, **k)
    )
    serial, parallel = (Report("houses.csv", settings, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert parallel.edges.equals(serial.edges)
    assert parallel.predictions.equals(serial.predictions)
    assert backends == [("loky",)] * 2


@pytest.mark.parametrize("target", ["leak", "price"])
def test_predictions_match_network_learned_without_fold(target):
    table = make_houses(400)[["pool", "leak", "price", "rent"]].round()
    table.loc[::7, "pool"] = None
    table.loc[0, "leak"] = "flood"  # a state that is absent from the other fold
    table.to_csv("houses.csv", index=False)
    arcs = [("pool", "leak"), ("pool", "price")]
    knowledge = {"required": arcs, "roots": ["pool", "rent"], "leaves": ["leak", "price", "rent"]}
    predictions = Report("houses.csv", Settings(method="hc", knowledge=knowledge, target=target, folds=2)).predictions
    table = table.astype({"leak": "category"})
    for fold, fold_predictions in predictions.groupby("fold"):
        network = hb.learn(
            table[predictions.fold.to_numpy() != fold], method="hc", knowledge=hb.Knowledge(**knowledge)
        ).network
        rows = table.iloc[fold_predictions.index - 1]
        if target == "price":
            assert fold_predictions.predicted.to_numpy() == pytest.approx(
                network.predict(rows, target).to_numpy(), rel=1e-3
            )
        else:
            probabilities = network.predict_proba(rows, target)
            expected = [probabilities.loc[row, state] for row, state in rows.leak.items()]
            assert fold_predictions["probability of observed"].to_numpy() == pytest.approx(expected, rel=0.02)


def test_cautions_group_columns_with_equal_notes():
    make_houses(100)[["area", "price"]].assign(a=1, b=2, c=np.nan).to_csv("houses.csv", index=False)
    cautions = Report("houses.csv", Settings(method="hc", resamples=0)).cautions
    assert cautions == ["Columns 'a', 'b' (ignored): constant.", "Column 'c' (ignored): empty."]


def test_cautions_give_advice_at_round_limit():
    table = make_houses(300)[["area", "price", "pool"]]
    table.to_csv("houses.csv", index=False)
    report = Report("houses.csv", Settings(method="wang2007", options={"max_rounds": 0}, resamples=0))
    assert "round limit, so use hb.bootstrap" in repr(report.result)
    assert "another seed" in report.cautions[-1]
    assert "bootstrap" not in repr(hb.learn(table, method="hc"))


def test_write_succeeds_without_edges():
    pd.DataFrame({"a": [0, 1] * 100, "noise": [0, 0, 1, 1] * 50}).to_csv("noise.csv", index=False)
    report = Report("noise.csv", Settings(resamples=2, target="noise"))
    assert report.findings[0].startswith("No two columns")
    assert "edges.csv" in report.write("out")


@pytest.mark.parametrize("options", [["--resamples", "0"], ["--resamples", "2", "--time-limit", "1e-9"]])
def test_learn_html_page_matches_stdout_without_warnings_or_paths(options, capsys):
    table = make_houses(400).rename(columns={"area": "面积"}).assign(same=1, empty=np.nan)
    table.loc[:20, "rent"] = np.nan
    table.to_csv("houses.csv", index=False)
    assert main(["learn", "houses.csv", "--out", "out", "--report", "--target", "price", *options]) == 0
    *stdout_lines, _, _ = capsys.readouterr().out.splitlines()
    (page,) = (path.read_text("utf-8") for path in Path("out").glob("*/report.html"))
    text = html.unescape(re.sub(r"<style.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL))
    assert len(stdout_lines) >= 5
    assert [line for line in stdout_lines if line not in text] == []
    assert ("stopped 2 resamples" in text) == ("stopped 5 folds" in text) == ("--time-limit" in options)
    assert text.index(stdout_lines[0]) < text.index("The graph")
    assert ">面积</text>" in page
    assert not re.search(r"(?i)warning|\bnan\b|<NA>|\.py\b|Axes", text)
    assert str(Path.cwd()) not in text
    assert not re.search(r"\d\.\d+e[+-]\d", text)


def test_render_html_page_omits_stderr():
    from nbformat.v4 import new_code_cell, new_notebook, new_output

    from hbnlib.reports.html_page import render_html_page

    outputs = [new_output("stream", name=name, text=f"on {name}") for name in ("stdout", "stderr")]
    page = render_html_page(new_notebook(cells=[new_code_cell(outputs=outputs)]), "Title")
    assert "on stdout" in page
    assert "on stderr" not in page


def test_plain_round_trips_within_precision():
    rng = np.random.default_rng(0)
    for number in rng.normal(size=200) * 10.0 ** rng.integers(-10, 12, 200):
        assert "e" not in (text := plain(number))
        assert float(text.replace(",", "")) == pytest.approx(number, rel=0.005)
