import gzip
import json
import os
import re
import shutil
import subprocess
from datetime import date
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyagrum as gum
import pytest

import hbnlib as hb

FIXTURE = Path(__file__).parents[1] / "fixtures" / "network-v1.json"
PGMPY_BIF_PATHS = sorted(Path(find_spec("pgmpy").origin).parent.rglob("*.bif.gz"))
CANCER = hb.datasets.network("cancer")


def build_special_label_network():
    states = {
        "a b": [pd.Interval(1.5, 2), "Asy/Patch", "<5", "/* x", 'a"b\n'],
        3: [0, 1, -1, 2.5, np.inf],
        "年龄": ["是", "否"],
        "table": ["table", "NA", "None", "1e5", ""],
        "A": ["a", "A"],
        "a": [True, False],
        ("t", 1): [(1, "x"), (2, "y")],
        "one": ["only"],
        "when": [pd.Timestamp("2020-01-01", tz="Europe/Paris"), pd.Timedelta(1, "h"), date(2020, 1, 2), Decimal("1.1")],
    }
    parents = {3: ["a b"], "table": ["年龄", 3], "A": ["one", "a"], "one": ["a"], "when": [("t", 1)]}
    rng = np.random.default_rng(0)
    shapes = {node: [len(states[parent]) for parent in parents.get(node, [])] for node in states}
    tables = {node: rng.dirichlet(np.full(len(states[node]), 0.3), shapes[node]) for node in states}
    return hb.Network.from_tables(states, parents, tables)


def assert_networks_equal(first, second, tolerance=0):
    assert first.parents == second.parents and first.notes == second.notes
    for node in first.nodes:
        assert repr(first.states[node]) == repr(second.states[node])
        np.testing.assert_allclose(first.tables[node], second.tables[node], rtol=0, atol=tolerance)


def save_and_load(network, path):
    network.save(path)
    return hb.load(path)


@pytest.mark.parametrize("name", ["n.json", "n.bif", "n.json.gz", "N.BIF.GZ"])
def test_save_round_trips_labels_tables_and_discretizers(name, tmp_path):
    assert_networks_equal(build_special_label_network(), save_and_load(build_special_label_network(), tmp_path / name))
    network = hb.load(FIXTURE)
    loaded = save_and_load(network, tmp_path / name)
    assert_networks_equal(network, loaded)
    assert loaded.nodes == network.nodes
    assert loaded.sample(50).equals(network.sample(50)) and os.listdir(tmp_path) == [name]


@pytest.mark.filterwarnings("ignore::hbnlib.utils.validation.DataWarning")
@pytest.mark.parametrize("name", ["n.json", "n.bif"])
def test_save_round_trips_sentinel_values_and_state_order(name, tmp_path):
    stars = np.random.default_rng(0).choice([1, 2, 4, 99], 400)
    network = hb.fit(
        [("stars", "liked")], pd.DataFrame({"stars": stars, "liked": pd.Categorical(stars > 2, ordered=True)})
    )
    loaded = save_and_load(network, tmp_path / name)
    rows = pd.DataFrame({"stars": [99, 1]})
    np.testing.assert_allclose(loaded.predict_proba(rows, "liked"), network.predict_proba(rows, "liked"))
    np.testing.assert_allclose(loaded.query("liked", {"stars": 99}), loaded.query("liked"))
    assert loaded.predict_interval(rows, "liked").equals(network.predict_interval(rows, "liked"))


def test_save_json_preserves_posterior_for_update(tmp_path):
    rows = CANCER.sample(400).mask(np.random.default_rng(0).random((400, 5)) < 0.1)
    network = hb.fit(CANCER.dag, rows[:200])
    loaded = save_and_load(network, tmp_path / "n.json")
    assert (loaded.posterior.score, loaded.posterior.objective) == (
        network.posterior.score,
        network.posterior.objective,
    )
    assert_networks_equal(network.update(rows[200:]), loaded.update(rows[200:]))


def test_load_json_version_1():
    network = hb.load(FIXTURE)
    entries = {entry["name"]: entry for entry in json.loads(FIXTURE.read_text())["nodes"]}
    assert network.nodes == ("dose", "marker", "cured", "site")
    assert [type(discretizer).__name__ for discretizer in network.readings.values()] == ["Bins", "Normals", "Ignored"]
    assert network.query("cured", do={"dose": 1e6, "marker": -5}).tolist() == pytest.approx(
        entries["cured"]["table"][-2]
    )
    assert network.posterior.counts("cured").sum(axis=None) == 40


def test_save_bif_readable_by_pgmpy_and_pyagrum(tmp_path):
    from pgmpy.readwrite import BIFReader

    network = build_special_label_network()
    path = str(tmp_path / "n.bif")
    network.save(path)
    expected = network.query("table").tolist()
    assert hb.Network.from_pgmpy(BIFReader(path).get_model()).query("table_").tolist() == pytest.approx(expected)
    assert gum.getPosterior(gum.loadBN(path), target="table_").tolist() == pytest.approx(expected, abs=1e-6)


def test_save_bif_readable_by_bnlearn(tmp_path):
    rscript = shutil.which(os.environ.get("HBNLIB_RSCRIPT", "Rscript"))
    if not rscript or subprocess.run([rscript, "-e", "library(bnlearn)"], capture_output=True).returncode:
        pytest.skip("needs R with bnlearn; set HBNLIB_RSCRIPT")
    network = build_special_label_network()
    network.save(tmp_path / "n.bif")
    script = 'network <- bnlearn::read.bif("n.bif"); cat(length(network), aperm(network$table_$prob, c(1, 3, 2)))'
    stdout = subprocess.run([rscript, "-e", script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert list(map(float, stdout.split())) == pytest.approx([9, *network.tables["table"].ravel()], abs=1e-6)


@pytest.mark.parametrize("path", PGMPY_BIF_PATHS, ids=lambda path: path.name)
def test_load_bif_bundled_with_pgmpy(path):
    assert len(hb.load(path).nodes) == gzip.decompress(path.read_bytes()).count(b"\nvariable ")


@pytest.mark.parametrize("suffix", ["bifxml", "net", "xdsl"])
def test_save_sanitizes_labels_for_pyagrum(suffix, tmp_path):
    with pytest.warns(UserWarning, match="cannot store the labels"):
        loaded = save_and_load(build_special_label_network(), path := tmp_path / f"n.{suffix}")
    assert loaded.states["x3"][0] == ("s0" if suffix == "xdsl" else "0")
    assert loaded.query("table_").tolist() == pytest.approx(build_special_label_network().query("table").tolist())
    reference = gum.loadBN(str(path))
    assert {node: reference.variable(node).labels() for node in reference.names()} == loaded.states


def test_load_bif_from_first_release():
    network = hb.load(FIXTURE)
    saved = hb.load(FIXTURE.with_suffix(".bif"))
    assert_networks_equal(network, saved)
    assert saved.query("cured", {"dose": 5.5, "marker": 2.4}).equals(
        network.query("cured", {"dose": 5.5, "marker": 2.4})
    )


def test_to_pgmpy_matches_queries_and_round_trips():
    from pgmpy.inference import VariableElimination

    network = hb.datasets.network("alarm")
    evidence = {"BP": "LOW", "SAO2": "LOW", "HRBP": "HIGH"}
    reference = VariableElimination(network.to_pgmpy()).query(["INTUBATION"], evidence, show_progress=False)
    assert network.query("INTUBATION", evidence).tolist() == pytest.approx(reference.values.tolist())
    for original in network, build_special_label_network():
        assert_networks_equal(original, hb.Network.from_pgmpy(original.to_pgmpy()))
    with pytest.raises(ValueError, match="DiscreteBayesianNetwork"):
        hb.Network.from_pgmpy(network.dag)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("n.json", lambda data: data[:-40], "corrupt"),
        ("n.json", lambda data: data.replace(b'"version": 3', b'"version": 4'), "newer hbnlib"),
        ("n.json", lambda data: data.replace(b'"table"', b'"tabel"'), "corrupt: the key 'table' is missing"),
        ("n.json", lambda data: data.replace(b'"table": [[0.', b'"table": [[3.'), "corrupt.*sum to"),
        ("n.json", lambda data: data.replace(b'"cuts": [', b'"cuts": [-9, '), "corrupt.*do not agree"),
        ("n.json", lambda data: data.replace(b'"parents": [0, 1]', b'"parents": [0, 9]'), "corrupt"),
        ("n.json", lambda data: b"[1, 2]", "not a network"),
        ("n.json", lambda data: b"\x80\x04pickle", "not UTF-8"),
        ("n.json.gz", lambda data: data[:-40], "corrupt"),
        ("n.bif", lambda data: data[:-10], r"line \d+"),
        ("n.bif", lambda data: data[: data.rindex(b"probability")], "has no table"),
        ("n.bif", lambda data: data.replace(b"False", b"Failed"), "comment.*states of 'cured' differ"),
        ("n.bif", lambda data: data.replace(b"near_5_13) ", b"near_0_02) "), "twice"),
        ("n.bif", lambda data: b"", "at least one node"),
    ],
)
def test_load_rejects_corrupted_or_newer_file(name, corrupt, message, tmp_path):
    path = tmp_path / name
    hb.load(FIXTURE).save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=f"Cannot load .*{name}: .*{message}"):
        hb.load(path)


@pytest.mark.parametrize(
    "entries",
    [
        "(x, u) 0.1, 0.9; (x, v) 0.2, 0.8; (y, u) 0.3, 0.7; (y, v) 0.4, 0.6;",
        "(x, u) 0.1, 0.9; (y, u) 0.3, 0.7; (x, v) 0.2, 0.8; (y, v) 0.4, 0.6;",
        '(y,v) 0.4 0.6; /* any order */ ("x" "v") .2 .8; (y, u) 3e-1, 0.7; default 0.1, 0.9;',
        "table 0.1, 0.2, 0.3, 0.4, 0.9, 0.8, 0.7, 0.6; property note = (any text);",
    ],
)
def test_load_bif_table_layouts_equivalent(entries, tmp_path):
    path = tmp_path / "n.bif"
    path.write_text(
        "variable a { type discrete [2] {x, y}; } variable b { type discrete [2] {u, v}; }\n"
        "variable c { type discrete [2] {no, yes}; }\n"
        "probability (a) { table 0.5, 0.5; } probability (b) { table 0.5, 0.5; }\n"
        f"probability (c | a, b) {{ {entries} }}"
    )
    assert hb.load(path).table("c")["no"].tolist() == [0.1, 0.2, 0.3, 0.4]


def test_load_accepts_bom_and_crlf(tmp_path):
    for path in tmp_path / "n.bif", tmp_path / "n.json":
        build_special_label_network().save(path)
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        assert_networks_equal(build_special_label_network(), hb.load(path))


def test_save_failure_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "n.json"
    CANCER.save(path)
    with pytest.raises(ValueError, match="cannot be saved"):
        hb.Network.from_tables({"x": [1j, 2j]}, {}, {"x": [1, 0]}).save(path)
    with pytest.raises(ValueError, match="must end in one of"):
        CANCER.save(tmp_path / "n.pickle")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        build_special_label_network().save(path)
    assert_networks_equal(CANCER, hb.load(path))
    assert os.listdir(tmp_path) == ["n.json"]


def test_load_json_version_2_matches_recorded_answers():
    network = hb.load(FIXTURE.with_name("network-v2.json"))
    row = {"dose": 0.5, "ward": "west", "level": 1.2, "visits": 9, "cost": 20, "gain": 1, "cured": True, "grade": "B"}
    assert network.probability(row, log=True) == pytest.approx(-11.098979481585065)
    assert network.query("gain", {"dose": 1, "ward": "west"}).mean() == pytest.approx(1.424309176628755, rel=1e-4)
    assert network.summary().standard_error.sum() == pytest.approx(1.7608704242190476)
    assert network.sample(1).grade.cat.ordered and network.schema["dose"].missing_codes == (-999,)


def test_load_corrupted_regression_raises_only_value_error(tmp_path):
    text = FIXTURE.with_name("network-v2.json").read_text()
    rng = np.random.default_rng(0)
    values = list(re.finditer(r'(?<=": )(-?[0-9.e-]+|null|true|false|"\w+")', text))
    rejected_count = 0
    for match in rng.choice(np.array(values, object), 150):
        replacement = rng.choice(["null", "-1", "1e999", '"Scale"', "[]", "99"])
        (tmp_path / "network.json").write_text(text[: match.start()] + replacement + text[match.end() :])
        try:
            with np.errstate(all="ignore"):
                hb.load(tmp_path / "network.json")
        except ValueError:
            rejected_count += 1
    assert rejected_count > 75


def test_load_version_2_regressions_matches_recorded_answers(tmp_path):
    """The fixtures hold every kind of regression that version 0.2.0 saved, and its likelihoods and query means."""
    rows = pd.read_csv(FIXTURE.with_name("regressions-v2.csv"))
    loaded = hb.load(FIXTURE.with_name("regressions-v2.json"))
    loaded.save(tmp_path / "migrated.json")
    for network in loaded, hb.load(tmp_path / "migrated.json"):
        log_likelihoods = network.log_likelihood(rows[list(network.nodes)], by_row=True)
        assert log_likelihoods.to_numpy() == pytest.approx(rows.log_likelihood, rel=1e-9)
        for node in "monotone", "outliers", "hurdle", "rating", "wave":
            expected = rows[f"predicted_{node}"]
            assert network.predict(rows[["x", "group"]], node).to_numpy() == pytest.approx(expected, rel=3e-3, abs=1e-3)
        assert network.summary()[["slope", "standard_error"]].sum().tolist() == pytest.approx(
            [9.39279460619866, 0.6772306239125]
        )
