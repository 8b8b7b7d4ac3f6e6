"""End-to-end tests of the command line, batches and reports."""

import errno
import hashlib
import io
import json
import ntpath
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import hbnlib as hb
from hbnlib.bundled import NOTEBOOKS
from hbnlib.cli import main
from hbnlib.reports import Report, Settings
from hbnlib.utils import provenance

FAST_OPTIONS = ["--method", "hc", "--resamples", "4", "--jobs", "1"]
SPECIAL_NAMES = ["<script>alert(1)</script>", "$x$", 'a"b', "=1+1", "{pm}"]


def make_chain(seed=0, n_rows=400):
    """Sample the chain rain -> wet -> slip, with an independent column and a constant column."""
    rng = np.random.default_rng(seed)
    flips = rng.random((4, n_rows)) < [[0.5], [0.1], [0.1], [0.5]]
    rain, wet, slip = np.logical_xor.accumulate(flips[:3])
    return pd.DataFrame({"rain": rain, "wet": np.where(wet, "yes", "no"), "slip": slip * 1, "coin": flips[3], "k": 1})


@pytest.fixture(autouse=True)
def use_temporary_directory_with_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_chain().to_csv("a.csv", index=False)


def run_learn(*arguments, out="out"):
    return main(["learn", *FAST_OPTIONS, "--out", out, *arguments])


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()
    }


def get_run_directory(out="out"):
    (directory,) = (path for path in Path(out).iterdir() if path.is_dir())
    return directory


def test_learn_writes_outputs_that_match_library(capsys):
    Path("known.toml").write_text('forbidden = [["rain", "slip"]]')
    assert run_learn("--root", "rain", "a.csv", "--knowledge", "known.toml", "--target", "wet", "--seed", "3") == 0
    directory = get_run_directory()
    edges = pd.read_csv(directory / "edges.csv").iloc[:, :6].to_numpy().tolist()
    assert edges == [["rain", "wet", True, 1, 1, True], ["wet", "slip", True, 1, 1, True]]
    record = json.loads((directory / "record.json").read_text())
    assert record["input"] == {"name": "a.csv", "sha256": hashlib.sha256(Path("a.csv").read_bytes()).hexdigest()}
    assert record["settings"]["knowledge"] == {"roots": ["rain"], "forbidden": [["rain", "slip"]]}
    assert (record["settings"]["seed"], record["versions"]["hbnlib"]) == (3, hb.__version__)
    probability = hb.load(directory / "model.json").query("wet", evidence={"rain": True})["yes"]
    assert probability == pytest.approx((make_chain().query("rain").wet == "yes").mean(), abs=0.01)
    predictions = pd.read_csv(directory / "predictions.csv")
    assert predictions.observed.tolist() == make_chain().wet.tolist()
    assert record["figures"]["accuracy"] == (predictions.observed == predictions.predicted).mean() > 0.85
    assert (directory / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert "'k' (ignored): constant" in capsys.readouterr().out


def test_learn_with_treatment_and_weights_matches_library_effect(capsys):
    plans = hb.datasets.college_plans().astype(str)
    plans.value_counts().reset_index().to_csv("plans.csv", index=False)
    tiers = [["SEX", "SES", "IQ"], ["PE"], ["CP"]]
    arguments = [argument for tier in tiers for argument in ("--tier", *tier)]
    assert run_learn("plans.csv", "--treatment", "PE", "--target", "CP", "--weights", "count", *arguments) == 0
    figures = json.loads((get_run_directory() / "record.json").read_text())["figures"]
    result = hb.learn(plans, knowledge=hb.Knowledge(tiers=tiers))
    expected = result.effect("PE", "CP")
    assert (figures["effect low"], figures["effect high"]) == pytest.approx(expected.interval)
    finding = r"Setting PE to low instead of high changes the probability that CP is yes by (\S+)"
    assert float(re.search(finding, capsys.readouterr().out)[1]) == pytest.approx(expected.estimate, abs=6e-4)
    assert figures["accuracy"] == pytest.approx((result.network.predict(plans, "CP") == plans.CP).mean(), abs=0.01)


def test_errors_use_sampling_weights():
    table = make_chain().assign(w=lambda t: np.where(t.wet == "yes", 9, 1))
    table.to_csv("b.csv", index=False)
    report = Report("b.csv", Settings(target="wet", sampling_weights="w", resamples=0))
    assert report.errors.accuracy["baseline"] == pytest.approx(np.average(table.wet == "yes", weights=table.w))
    assert "w" not in report.columns.index


def test_predictions_are_out_of_fold():
    # Where each state of x has two rows, a network trained on both would have an accuracy of 75%.
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": np.arange(400) // 2, "y": rng.integers(2, size=400)}).to_csv("noise.csv", index=False)
    knowledge = hb.Knowledge(required=[("x", "y")])
    report = Report("noise.csv", Settings(method="hc", target="y", knowledge=knowledge, kinds={"x": "discrete"}))
    assert report.errors.accuracy["network"] < 0.6
    assert (report.result.network.predict(report.table, "y") == report.table.y).mean() > 0.7


def test_predictions_with_missing_continuous_target_and_singleton_state():
    table = make_chain().assign(depth=lambda t: 5.0 * t.rain + np.random.default_rng(1).normal(size=400))
    table.loc[:9, "depth"] = np.nan
    table.loc[20, "wet"] = "soaked"
    table.to_csv("b.csv", index=False)
    report = Report("b.csv", Settings(target="depth", knowledge={"roots": ["k"]}))
    assert report.predictions.index.tolist() == list(range(11, 401))
    network, baseline = report.errors["root mean squared error"]
    assert network < 1.3
    assert baseline == pytest.approx(table.depth.std(), rel=0.02)
    assert "rain" in report.blanket
    assert "coin" not in report.blanket


def test_learn_batch_continues_after_failure_and_resumes(capsys):
    Path("other").mkdir()
    shutil.copy("a.csv", "other/a.csv")
    Path("bad.csv").write_text("x,x\n1,2\n")
    arguments = ["a.csv", "bad.csv", "absent.csv", "other/a.csv", "--grid", "score=bic,bdeu"]
    assert run_learn(*arguments) == 1
    summary = pd.read_csv("out/summary.csv")
    assert summary.status.tolist() == ["done"] * 2 + ["failed"] * 4 + ["done"] * 2
    assert summary.folder.nunique() == 4
    assert "more than one column is named 'x'" in summary.error[2]
    assert "bdeu" in json.loads(Path("out", summary.folder[1], "record.json").read_text())["learner"].lower()
    assert "[8/8]" in capsys.readouterr().err

    before = read_files("out")
    shutil.rmtree(Path("out", summary.folder[0]))
    assert run_learn(*arguments) == 1
    assert capsys.readouterr().err.count("skipped") == 3
    assert read_files("out") == before

    make_chain(seed=1).to_csv("a.csv", index=False)
    assert run_learn("a.csv", "--grid", "score=bic,bdeu") == 0
    assert read_files("out").items() > before.items()
    assert pd.read_csv("out/summary-2.csv").status.tolist() == ["done"] * 2


def test_run_repeats_after_source_code_change(tmp_path, monkeypatch):
    (source := tmp_path / "package" / "search.py").parent.mkdir()
    monkeypatch.setattr(provenance, "PACKAGE_DIRECTORY", source.parent)
    statuses = []
    for code in ("LEVEL = 1", "LEVEL = 1", "LEVEL = 2"):
        source.write_text(code)
        statuses += hb.batches.run("a.csv", "out", method="hc", resamples=0).status.tolist()
    assert statuses == ["done", "skipped", "done"]


def test_run_resumes_with_input_on_another_drive(monkeypatch):
    def relpath_across_drives(path, start):
        return ntpath.relpath(r"D:\sites\a.csv", r"C:\results")

    monkeypatch.setattr(
        hb.batches, "os", SimpleNamespace(**vars(os) | {"path": SimpleNamespace(relpath=relpath_across_drives)})
    )
    statuses = [hb.batches.run("a.csv", "out", method="hc", resamples=0).status[0] for _ in range(2)]
    assert statuses == ["done", "skipped"]


def test_learn_expands_glob_patterns():
    Path("sites").mkdir()
    for name in ("b.csv", "[b].csv", "c.txt"):
        shutil.copy("a.csv", Path("sites", name))
    assert run_learn("sites/*.csv", "none/*.csv", "--resamples", "0") == 1
    summary = pd.read_csv("out/summary.csv")
    assert [Path(file).name for file in summary.file] == ["[b].csv", "b.csv", "*.csv"]
    assert summary.status.tolist() == ["done", "done", "failed"]
    assert run_learn("sites/[b].csv", "--resamples", "0", out="one") == 0
    assert pd.read_csv("one/summary.csv").file.tolist() == ["sites/[b].csv"]


def test_run_keeps_staging_directory_of_concurrent_batch():
    blocking_script = (
        "import hbnlib as hb; hb.batches.run('absent.csv', 'out', on_end=lambda *_: print(flush=True) or input())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", blocking_script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        staging_directory = get_run_directory()
        assert run_learn("a.csv") == 0
        assert staging_directory.is_dir()
        process.communicate(b"\n")
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("error_code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_run_without_file_locks(monkeypatch, error_code):
    def refuse_lock(*_):
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse_lock)
    assert run_learn("a.csv", "--resamples", "0") == 0
    assert (get_run_directory() / "edges.csv").exists()
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("report_option", [[], ["--report"]])
def test_learn_with_ambiguous_sentinel_suggests_working_options(report_option, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"plan-a size": rng.choice([0, 5, 9, 15, 99], 400), "x": rng.normal(size=400)})
    table.to_csv("plans.csv", index=False)
    arguments = ["plans.csv", "--resamples", "0"]
    assert run_learn(*arguments, *report_option) == 1
    message = capsys.readouterr().err
    as_missing, as_real = re.findall(r"--na-values '[^']*'", message)
    assert "na_values" not in message

    assert run_learn(*arguments, *report_option, *shlex.split(as_missing), out="missing") == 0
    sentinel_count = table["plan-a size"].eq(99).sum()
    assert f"In {sentinel_count} rows of 'plan-a size'" in capsys.readouterr().out
    assert run_learn(*arguments, *shlex.split(as_real), out="real") == 0
    missing_counts = [pd.read_csv(next(Path(out).glob("*/columns.csv"))).gaps[0] for out in ("missing", "real")]
    assert missing_counts == [sentinel_count, 0]


def test_learn_with_malformed_na_values(capsys):
    assert run_learn("a.csv", "--na-values", "99") == 2
    assert "--na-values takes COLUMN=A,B" in capsys.readouterr().err


def test_learn_and_write_never_overwrite_input():
    shutil.copy("a.csv", "summary.csv")
    shutil.copy("a.csv", "edges.csv")
    assert run_learn("summary.csv", out=".") == 0
    with pytest.raises(ValueError, match=r"already contains a different 'edges\.csv'"):
        Report("edges.csv", Settings(method="hc", resamples=0)).write(".")
    assert Path("summary.csv").read_bytes() == Path("edges.csv").read_bytes() == Path("a.csv").read_bytes()
    assert not Path("record.json").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--sed", "1"], 2, "Did you mean '--seed'"),
        (["--seed", "x"], 2, "invalid int value"),
        (["--seed", "-1"], 2, "seed must be an integer"),
        (["--method", "tabbu"], 2, "Did you mean 'tabu'"),
        (["--grid", "sead=1,2"], 2, "Did you mean 'seed'"),
        (["--grid", "seed=1,x"], 2, "seed must be an integer"),
        (["--grid", "seed"], 2, "NAME=VALUE"),
        (["--option", "scor=bic"], 2, "Did you mean 'score'"),
        (["--knowledge", "a.csv"], 2, "Cannot use the knowledge in a.csv"),
        (["--require", "rain", "wet", "--root", "wet"], 2, "'wet' is a root"),
        (["--discrete", "k", "--ignore", "k"], 2, "both"),
        (["--out", "a.csv"], 2, "Cannot write to the output directory"),
        (["--target", "Wet"], 1, "Did you mean 'wet'"),
        (["--target", "k"], 1, "cannot be predicted: constant"),
        (["--treatment", "rain"], 1, "needs a different column as the target"),
        (["--treatment", "k", "--target", "wet"], 1, "cannot be the treatment"),
        (["--sampling-weights", "wet"], 1, "must be numbers"),
        (["--root", "Rain"], 1, "Did you mean 'rain'"),
        (["--header", "900"], 1, "line 900"),
    ],
)
def test_main_prints_one_line_for_input_error(arguments, code, cause, capsys):
    assert run_learn("a.csv", *arguments) == code
    captured = capsys.readouterr()
    assert cause in captured.err
    assert captured.err.count("\n") == 1
    assert not captured.out


@pytest.mark.parametrize(
    ("function", "replacement", "cause"),
    [
        ("hbnlib.reports.report.compute_edge_sizes", lambda *_: np.ones(3).reshape(2), "cannot reshape"),
        ("hbnlib.reports.report.compute_edge_sizes", lambda *_: pd.Series([1], [1, 2]), "Length of values"),
        ("hbnlib.reports.report.read_with_notes", lambda *_, **__: (), "not enough values to unpack"),
        ("hbnlib.batches.hash_source_code", lambda: int("x"), "invalid literal"),
    ],
)
def test_main_prints_traceback_for_internal_value_error(function, replacement, cause, monkeypatch, capsys):
    monkeypatch.setattr(function, replacement)
    assert run_learn("a.csv") == 1
    stderr = capsys.readouterr().err
    assert stderr.startswith("hbnlib: Internal error.")
    assert "Traceback (most recent call last)" in stderr
    assert f"ValueError: {cause}" in stderr


def test_main_prints_no_traceback_for_input_error_in_worker_process(capsys):
    assert run_learn("a.csv", "--grid", "target=Wet,Rain", "--jobs", "2") == 1
    stderr = capsys.readouterr().err
    assert stderr.count("Did you mean") == stderr.count("\n") == 2


def test_main_prints_no_traceback_for_input_error_in_fold(capsys):
    make_chain().assign(rare=np.arange(400) == 7).to_csv("rare.csv", index=False)
    assert run_learn("rare.csv", "--target", "rare") == 1
    assert capsys.readouterr().err == "hbnlib: The target 'rare' varies in too few rows to be cross-validated.\n"


def test_main_escapes_findings_on_ascii_stream(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run_learn("a.csv") == 0
    assert rb"\u201crain\u201d" in stream.buffer.getvalue()


def test_main_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "hbnlib", "learn", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--resamples" in process.stdout
    assert "numpy" not in process.stderr


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_learn_with_report_adds_html_page_and_escapes_names(capsys):
    name = '<i>{pm} "é".csv'
    make_chain().set_axis(SPECIAL_NAMES, axis=1).to_csv(name, index=False)
    arguments = [name, "--target", 'a"b', "--root", SPECIAL_NAMES[0]]
    assert run_learn(*arguments, out="plain") == run_learn(*arguments, "--report") == 0
    files = read_files(get_run_directory())
    page = PageParser(files.pop("report.html").decode())
    assert json.loads(files.pop("report.ipynb"))["nbformat"] == 4
    assert files == read_files(get_run_directory("plain"))
    assert not {"script", "link", "i"} & page.tags
    assert "svg" in page.tags
    assert not page.links
    assert {*SPECIAL_NAMES, f"Report on {name}"} <= set(page.texts)
    assert os.getcwd() not in "".join(page.texts)
    assert b"\n'=1+1," in files["columns.csv"]

    capsys.readouterr()
    assert run_learn("absent.csv", "--report") == 1
    assert capsys.readouterr().err.endswith("absent.csv: No such file or directory.\n")


def test_learn_writes_identical_files_with_processes_and_dask():
    from dask.distributed import LocalCluster

    arguments = ["a.csv", "--grid", "seed=0,1,2", "--jobs", "2"]
    assert run_learn(*arguments, "--jobs", "1", out="alone") == run_learn(*arguments, out="processes") == 0
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        assert run_learn(*arguments, "--scheduler", cluster.scheduler_address, out="cluster") == 0
        assert cluster.scheduler.n_tasks >= 3
    assert read_files("alone") == read_files("processes") == read_files("cluster")


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_main_leaves_no_process_or_partial_output_after_sigint():
    arguments = ["learn", "a.csv", "--out", "out", "--method", "hc", "--resamples", "100000000", "--report"]
    process = psutil.Popen(
        [sys.executable, "-m", "hbnlib", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    while not any(sum(child.cpu_times()[:2]) > 2 for child in process.children()):
        assert process.poll() is None
        time.sleep(0.2)
    kernels = process.children()
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=120)
    assert (process.returncode, stderr.count("\n")) == (130, 1)
    assert not psutil.wait_procs(kernels, timeout=60)[1]
    assert not list(Path("out").iterdir())


def test_notebooks_keeps_edited_files(capsys):
    assert main(["notebooks", "mine"]) == 0
    copy = Path("mine/12_report.ipynb")
    assert copy.read_bytes() == (NOTEBOOKS / copy.name).read_bytes()
    copy.write_text("edited")
    assert main(["notebooks", "mine"]) == 0
    assert copy.read_text() == "edited"
    assert f"Skipped {copy}" in capsys.readouterr().out


def test_record_notes_resamples_stopped_by_time_limit():
    record = Report("a.csv", Settings(method="hc", resamples=2, time_limit=1e-12)).record
    assert "The time limit stopped 2 resamples" in record["notes"][-1]


def test_learn_module_does_not_import_nbformat():
    code = "import sys, hbnlib.cli.learn; sys.exit('nbformat' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(hb.__file__).parents[1], check=False).returncode == 0
