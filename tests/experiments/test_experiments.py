import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numba
import numpy as np
import pandas as pd
import psutil
import pytest

import hbnlib as hb
from hbnlib import experiments
from hbnlib.experiments import grid as grid_module
from hbnlib.experiments import pgmpy_learners
from hbnlib.experiments.hashing import hash_object, hash_table

ASIA = {"asia": experiments.sampled("asia", 2000)}


def sample_collider(seed):
    a, b = np.random.default_rng(seed).integers(2, size=(2, 2000))
    return pd.DataFrame({"a": a, "b": b, "sum": a + b}), [("a", "sum"), ("b", "sum")]


def create_logging_learner(log, arcs=()):
    def learner(table, seed):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return arcs

    return learner


def test_run_anonymizes_columns_and_true_dag():
    def learn_by_cardinality(table):
        assert not {"a", "b", "sum"} & set(table)
        child = table.nunique().idxmax()
        return [(parent, child) for parent in table if parent != child]

    def learn_by_position(table):
        return [(parent, table.columns[-1]) for parent in table.columns[:-1]]

    grid = experiments.run({"collider": sample_collider}, [learn_by_cardinality, learn_by_position], seeds=range(8))
    max_shd = grid.groupby("learner").shd.max()
    assert (grid.status == "finished").all()
    assert max_shd["learn_by_cardinality"] == 0 < max_shd["learn_by_position"]


def test_run_matches_direct_call():
    row = experiments.run(ASIA, {"ours": hb.methods.PC(alpha=0.01)}, seeds=[3]).iloc[0]
    table, truth = experiments.disguise(*ASIA["asia"](3), seed=3)
    result = hb.learn(table, method=hb.methods.PC(alpha=0.01))
    expected = hb.compare(result.cpdag, truth)
    assert row[["missing", "extra", "reversed"]].tolist() == [expected.missing, expected.extra, expected.reversed]
    assert (row.tests, row.highest_order) == (result.stats.tests, result.stats.highest_order)
    assert 0 < row.high_order_tests < row.conditional_tests < row.tests


def test_run_pgmpy_accepts_discrete_and_rejects_continuous_columns():
    def sample_noisy_collider(seed):
        table, truth = sample_collider(seed)
        table["sum"] = np.where(np.arange(len(table)) % 5 == 0, np.arange(len(table)) % 3, table["sum"])
        return table.astype({"a": bool}), truth

    datasets = {"collider": sample_noisy_collider, "pima": hb.datasets.pima()}
    grid = experiments.run(datasets, ["pgmpy-pc", "pgmpy-hc"]).set_index(["dataset", "learner"])
    assert grid.shd["collider", "pgmpy-pc"] == 0 == grid.missing["collider", "pgmpy-hc"]
    assert grid.detail["pima"].str.contains("hb.discretize").all()


def test_run_reports_failures_and_continues():
    def allocate_memory(table):
        array = np.ones(100_000_000)
        time.sleep(600)
        return array

    learners = {
        "raises": lambda table: 1 / 0,
        "exits": lambda table: os._exit(3),
        "allocation fails": lambda table: np.ones(2**50),
        "exceeds limit": allocate_memory,
        "unknown nodes": lambda table: [("smoke", "lung")],
        "prints": lambda table: print("noise", flush=True) or [],
    }
    grid = experiments.run(ASIA, learners, memory_limit=0.6).set_index("learner")
    assert grid.status.tolist() == ["failed", "failed", "out of memory", "out of memory", "failed", "finished"]
    assert "ZeroDivisionError" in grid.detail["raises"] and "code 3" in grid.detail["exits"]
    assert grid.shd.isna().tolist() == [True] * 5 + [False]


def test_run_memory_limit_includes_child_processes():
    def allocate_in_child(table):
        subprocess.run([sys.executable, "-c", "import time; buffer = b'x' * 800_000_000; time.sleep(60)"], check=False)
        return []

    assert experiments.run(ASIA, [allocate_in_child], memory_limit=0.6).status.tolist() == ["out of memory"]


def test_run_time_limit_kills_process_tree(tmp_path):
    def loop_forever(table):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (tmp_path / "pids").write_text(f"{os.getpid()} {child.pid}")
        while True:
            pass

    assert experiments.run(ASIA, [loop_forever], time_limit=2).status.tolist() == ["out of time"]
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_run_reuses_and_terminates_worker(tmp_path):
    experiments.run(ASIA, [create_logging_learner(tmp_path / "log")], seeds=range(4))
    (pid,) = set((tmp_path / "log").read_text().split())
    assert not psutil.pid_exists(int(pid))


def test_run_cache_resumes_and_invalidates_on_change(tmp_path, monkeypatch):
    log = tmp_path / "log"

    def count_new_calls(datasets=ASIA, arcs=(), **options):
        log.write_text("")
        grid = experiments.run(datasets, [create_logging_learner(log, arcs)], store=tmp_path / "cells", **options)
        assert (grid.status == "finished").all()
        return len(log.read_text().split())

    run_trial = grid_module._run_trial

    def interrupt_third_trial(index, *arguments):
        if index == 2:
            raise KeyboardInterrupt
        return run_trial(index, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(grid_module, "_run_trial", interrupt_third_trial)
        count_new_calls(seeds=range(3))
    assert count_new_calls(seeds=range(3)) == 1
    assert count_new_calls(seeds=range(3)) == 0
    assert count_new_calls(arcs=[("c0000", "c0001")]) == 1
    assert count_new_calls(time_limit=599) == 1
    assert count_new_calls({"asia": experiments.sampled("asia", 1999)}) == 1
    monkeypatch.setattr(grid_module, "hash_installed_code", lambda: "after an edit")
    assert count_new_calls() == 1


def test_compute_cache_key_ignores_hbnlib_code_for_pgmpy():
    from hbnlib.experiments.learners import as_learner

    def compute_keys(installed_code):
        learners = ["hc", "tabu", hb.methods.PC(), hb.methods.PC(alpha=0.02), "pgmpy-pc", "pgmpy-hc"]
        return {as_learner(learner).compute_cache_key(installed_code) for learner in learners}

    assert len(compute_keys("before")) == 6
    assert len(compute_keys("before") & compute_keys("after")) == 2


@pytest.mark.parametrize("edit", [("LEVEL = 1", "LEVEL = 2"), ("x + LEVEL", "x - LEVEL"), ("return 5", "return 6")])
def test_hash_object_covers_referenced_globals(edit):
    source = """
LEVEL = 1
class Rule:
    unit: int = 1
    def size(self): return 5
def helper(x): return helper(x) + LEVEL if x else x + LEVEL
def learner(table): return [helper(column) * Rule().size() for column in table]
"""

    def compute_key(text, file):
        names = {"__name__": "__main__"}
        exec(compile(text, file, "exec"), names)
        return hash_object(names["learner"])

    assert compute_key(source, "one session") == compute_key(source, "another")
    assert compute_key(source, "one session") != compute_key(source.replace(*edit), "one session")


def test_hash_object_covers_user_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path(tmp_path, "my_rules.py").write_text("LEVEL = 1")
    my_rules = importlib.import_module("my_rules")
    before = hash_object(lambda table: my_rules.LEVEL)
    Path(tmp_path, "my_rules.py").write_text("LEVEL = 2")
    assert hash_object(lambda table: my_rules.LEVEL) != before


def test_hash_table_covers_values_names_and_dtypes():
    table = pd.DataFrame({"a": [0, 1], "b": [1, 1]})
    variants = [table, table[::-1], table.rename(columns={"a": "c"}), table.astype("category"), table + 1]
    assert len({hash_table(variant) for variant in variants}) == 5
    assert hash_table(table) == hash_table(table.copy())


def test_run_matches_across_threads_and_dask(tmp_path):
    from dask.distributed import Client
    from joblib import parallel_config

    def log_parent_pid(table, seed):
        (tmp_path / str(seed)).write_text(str(os.getppid()))
        return list(nx.utils.pairwise(table.iloc[0].sort_values(kind="stable").index))

    def run_grid(**options):
        return experiments.run(ASIA, ["hc", log_parent_pid], seeds=range(3), **options).drop(columns="seconds")

    serial = run_grid()
    assert (serial.status == "finished").all()
    assert run_grid(n_jobs=2).equals(serial)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**cluster) as client, parallel_config(backend="dask"):
        assert run_grid(n_jobs=-1).equals(serial)
        assert {int(file.read_text()) for file in tmp_path.iterdir()} <= set(client.run(os.getpid).values())


def test_run_hill_climbing_matches_default_cache():
    from pgmpy.causal_discovery import HillClimbSearch

    table = hb.datasets.network("asia").sample(2000)
    baseline = HillClimbSearch(scoring_method="bic-d", return_type="dag", show_progress=False).fit(table)
    assert set(pgmpy_learners.run_hill_climbing(table)) == set(baseline.causal_graph_.edges())


def test_mistakes_accepts_equivalent_dag_and_cycle():
    chain = nx.DiGraph([("a", "b"), ("b", "c")])
    assert experiments.mistakes([("c", "b"), ("b", "a")], chain)["shd"] == 0
    cycle = [("a", "b"), ("b", "c"), ("c", "a")]
    assert experiments.mistakes(cycle, chain) == {"missing": 0, "extra": 1, "reversed": 2, "shd": 3}


def test_summary_labels_unfinished_trials():
    rows = [("x", "$a$", "finished", 1), ("x", "$a$", "finished", 3), ("x", "b", "finished", 0)]
    rows += [("x", "b", "out of time", None), ("y", "$a$", "failed", None)]
    grid = pd.DataFrame(rows, columns=["dataset", "learner", "status", "shd"])
    assert experiments.summary(grid).to_numpy().tolist() == [
        ["2.0 ±1.4", "failed"],
        ["out of time in 1 of 2", "not run"],
    ]
    assert experiments.means(grid, "shd").stack().dropna().to_dict() == {("$a$", "x"): 2}
    figure = experiments.plot(grid, "shd")
    assert [text.get_text() for ax in figure.axes for text in ax.texts] == [
        "out of time in 1 of 2",
        "failed",
        "not run",
    ]
    plt.close(figure)


def test_speedups_uses_common_seeds_and_labels_failures():
    rows = [("a", "ours", 0, "finished", 1), ("a", "ours", 1, "finished", 9), ("a", "peer", 0, "finished", 4)]
    rows += [("b", "ours", 0, "finished", 2), ("b", "peer", 0, "failed", None), ("c", "ours", 0, "finished", 2)]
    rows += [("d", "ours", 0, "out of time", None), ("d", "peer", 0, "out of time", None)]
    grid = pd.DataFrame(rows, columns=["dataset", "learner", "seed", "status", "seconds"]).assign(time_limit=10)
    texts = experiments.speedups(grid, [("peer", "ours")]).iloc[0].tolist()
    assert texts == ["4.0x", "failed", "not run", "ours: out of time"]


def test_verdict_skips_unfinished_trials():
    rows = [("a", "ours", 1), ("a", "peer", 2), ("b", "ours", 1), ("b", "peer", None)]
    shd = experiments.means(pd.DataFrame(rows, columns=["dataset", "learner", "shd"]), "shd")
    assert experiments.verdict(shd.loc["ours"] < shd.loc["peer"]) == "holds; not judged on b"
    assert experiments.verdict(shd.loc["ours"] > shd.loc["peer"]) == "fails; not judged on b"


@pytest.mark.parametrize(
    ("datasets", "learners", "options", "cause"),
    [
        (ASIA, ["pgmpy_pc"], {}, "Did you mean 'pgmpy-pc'"),
        (ASIA, [lambda table: [], lambda table: []], {}, "same name"),
        (ASIA, ["hc"], {"time_limit": 0}, "time_limit"),
        (ASIA, ["hc"], {"seeds": 5}, "range"),
        ({"asia": "asia"}, ["hc"], {}, "sampled"),
        ({"x": (pd.DataFrame({"a": [0], "b": [1]}), [("a", "B")])}, ["hc"], {}, "'B'"),
    ],
)
def test_run_rejects_invalid_input(datasets, learners, options, cause):
    with pytest.raises(ValueError, match=cause):
        experiments.run(datasets, learners, **options)


@pytest.mark.parametrize(("warm_up", "calls"), [(True, "500 600 600 "), (False, "600 ")])
def test_run_repeats_trial_that_compiles_after_warm_up(warm_up, calls, tmp_path):
    def compile_on_first_full_table(table):
        with (tmp_path / "calls").open("a") as log:
            log.write(f"{len(table)} ")
        if (tmp_path / "calls").read_text().count("600") == 1:
            numba.njit(lambda: 1)()
        return []

    learner = hb.experiments.Learner(compile_on_first_full_table, warm_up=warm_up)
    grid = hb.experiments.run({"asia": hb.experiments.sampled("asia", 600)}, {"mine": learner})
    assert grid.status.tolist() == ["finished"] and (tmp_path / "calls").read_text() == calls
