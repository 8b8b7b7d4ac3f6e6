import csv

import pandas as pd

import hbnlib as hb


def test_save_table_escapes_formulas(tmp_path):
    frame = pd.DataFrame({"=a": pd.Categorical(["@b", "血压"]), "n": [-1.5, 2]}, pd.Index(["+c", "d"], name="-e"))
    hb.save_table(frame, tmp_path / "new", "t")
    rows = list(csv.reader((tmp_path / "new" / "t.csv").read_text("utf-8").splitlines()))
    assert rows == [["'-e", "'=a", "n"], ["'+c", "'@b", "-1.5"], ["d", "血压", "2"]]
    assert frame.iloc[0, 0] == "@b"


def test_save_table_without_directory_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hb.save_table(pd.Series([1]), None, "t")
    assert not list(tmp_path.iterdir())


def test_save_table_preserves_full_precision(tmp_path):
    table = pd.DataFrame({"x": [1700000001.0, 1 / 3, 1e-300, 2.0**53]})
    hb.save_table(table, tmp_path, "t")
    assert pd.read_csv(tmp_path / "t.csv").equals(table)
    assert "\n1700000001\n" in (tmp_path / "t.csv").read_text()
