"""Scaling of time and memory with the row count and with a second thread, and the latency of the first call."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import networkx as nx
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench, sample
from benchmarks.peers import Timing
from benchmarks.peers.timing import time_calls
from hbnlib.experiments import clustered, sampled, simulated, with_gaps

SMALL_CALLS = {
    "discrete": "import hbnlib as hb; hb.learn(hb.datasets.college_plans())",
    "mixed with missing values": "import hbnlib as hb; hb.learn(hb.datasets.pima(gaps=True))",
    "the README's first answer": """
import hbnlib as hb
result = hb.learn(hb.datasets.pima(gaps=True), knowledge=hb.Knowledge(roots=["age"]))
result.plot()
result.network.query("diabetes", evidence={"glucose": 150})
""",
}


def run(bench: Bench) -> None:
    for method in hb.methods.NAMES:
        network = "sachs" if method in ("exhaustive", "wang2007") else "child"  # those two would take minutes
        dataset = partial(clustered, network, sd=0.25) if method.startswith("wang") else partial(sampled, network)
        _measure_row_scaling(bench, method, dataset, method)
    _measure_row_scaling(bench, "auto, clusters", partial(clustered, "child", sd=0.25), "auto")
    _measure_row_scaling(bench, "auto, mixed", partial(simulated, columns=15, discrete=0.3), "auto")
    _measure_row_scaling(bench, "auto, missing values", lambda rows: with_gaps(sampled("child", rows), 0.1), "auto")

    thread_cases = product(("auto", "hc", "tabu", "chow-liu", "mmhc", "bnsvo"), (10_000, 100_000))
    for method, rows in [*thread_cases, ("pc-stable", 10_000)]:
        if bench.is_selected(case := f"two threads, {method}, pigs, {rows:,} rows"):
            _measure_thread_scaling(bench, case, partial(_learn_dag, sample("pigs", rows)[0], method=method))
    if bench.is_selected(case := "two threads, auto, 60 mixed columns, 50,000 rows"):
        _measure_thread_scaling(bench, case, partial(_learn_dag, simulated(50_000, columns=60, discrete=0.3)(0)[0]))
    if bench.is_selected(case := "two threads, bootstrap of auto, alarm, 10,000 rows"):
        _measure_thread_scaling(bench, case, partial(_learn_consensus, sample("alarm", 10_000)[0]))

    for kind, code in SMALL_CALLS.items():
        if bench.is_selected(case := f"a new process, {kind}"):
            _measure_startup(bench, case, code)


def _learn_dag(table: pd.DataFrame, **options: Any) -> nx.DiGraph:
    return hb.learn(table, progress=False, **options).dag


def _learn_consensus(table: pd.DataFrame, **options: Any) -> nx.DiGraph:
    return hb.bootstrap(table, resamples=20, progress=False, **options).consensus


def _measure_startup(bench: Bench, case: str, learning_code: str) -> None:
    print(f"\n{case}", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        for program, code in [
            ("first call, compiling", learning_code),
            ("later call", learning_code),
            ("import of pgmpy's search", "from pgmpy.causal_discovery import HillClimbSearch"),
        ]:
            call = partial(subprocess.check_call, [sys.executable, "-W", "ignore", "-c", code])
            seconds = _time_fastest_call(partial(call, env=os.environ | {"NUMBA_CACHE_DIR": cache}))[0]
            bench.record(case, program, Timing("finished", seconds))


def _time_fastest_call(call: Callable[[], Any]) -> tuple[float, Any]:
    return min(time_calls(call), key=lambda run: run[0])


def _measure_row_scaling(bench: Bench, name: str, dataset: Callable[[int], Any], method: str) -> None:
    if not bench.is_selected(case := f"ten times the rows, {name}"):
        return
    print(f"\n{case}", flush=True)
    costs = []
    for rows in (5_000, 50_000):
        call = partial(hb.learn, dataset(rows)(0)[0], method=method, progress=False)
        call()  # compiles, or loads the kernels
        tracemalloc.start()
        call()
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        costs.append((_time_fastest_call(call)[0], megabytes))
    (seconds, megabytes), (large_seconds, large_megabytes) = costs
    growth = {"time_growth": large_seconds / seconds, "memory_growth": large_megabytes / megabytes}
    bench.record(case, "hbnlib", Timing("finished", large_seconds), megabytes=large_megabytes, **growth)


def _measure_thread_scaling(bench: Bench, case: str, learn: Callable[..., nx.DiGraph]) -> None:
    print(f"\n{case}", flush=True)
    learn(time_limit=0.5)  # loads the kernels
    with bench.limit_cores(2):
        (serial_seconds, serial_dag), (parallel_seconds, parallel_dag) = (
            _time_fastest_call(partial(learn, n_jobs=n_jobs)) for n_jobs in (1, 2)
        )
    differences = hb.compare(parallel_dag, serial_dag, by="arcs").shd
    bench.record(case, "hbnlib, two threads", Timing("finished", parallel_seconds))
    bench.record(
        case,
        "hbnlib, one thread",
        Timing("finished", serial_seconds),
        ratio=serial_seconds / parallel_seconds,
        target=1.6,
        differences=differences,
    )
