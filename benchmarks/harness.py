"""Time hbnlib and its peers on the same input in the same run.

A topic is a module with a function `run(bench)`::

    def run(bench):
        table, truth = sample("alarm", 10_000)
        bench.benchmark_learner("hc, ALARM", table, truth, method="hc", peers={"pgmpy hc": 300, "bnlearn hc": 20})

`Bench.run_benchmark` times any other call. A peer is named "program task"; `benchmarks.peers` says how to add a task.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

import hbnlib as hb
from benchmarks.peers import Programs, Timing
from benchmarks.peers.timing import time_calls
from hbnlib.inference.limits import TooLargeError
from hbnlib.utils.provenance import get_versions

ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

Evaluator = Callable[[Any], Mapping[str, float]]


def sample(network: str | hb.Network, rows: int, seed: int = 0) -> tuple[pd.DataFrame, nx.DiGraph]:
    """Sample a table from `network`. Return it with the true DAG, with columns permuted and renamed."""
    return hb.experiments.disguise(*hb.experiments.sampled(network, rows)(seed), seed=seed)


@dataclass
class Bench:
    """One topic's run. Each row is printed and saved as soon as it is measured."""

    csv: Path
    programs: Programs = field(default_factory=Programs)
    limit: float = 120
    only: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def is_selected(self, case: str) -> bool:
        return self.only.casefold() in case.casefold()

    def benchmark_learner(
        self,
        case: str,
        table: pd.DataFrame,
        truth: nx.DiGraph | None,
        *,
        peers: Mapping[str, float | None],
        **options: Any,
    ) -> None:
        """Time `hb.learn(table, **options)` against peers that return arcs, and evaluate each graph."""
        self.run_benchmark(
            case,
            lambda: hb.learn(table, progress=False, **options),
            peers=peers,
            table=table,
            evaluate=lambda output: evaluate_graph(getattr(output, "cpdag", output), table, truth),
        )

    def run_benchmark(
        self,
        case: str,
        call: Callable[[], Any],
        *,
        peers: Mapping[str, float | None],
        table: pd.DataFrame | None = None,
        options: Mapping[str, Any] | None = None,
        evaluate: Evaluator = lambda value: {},
    ) -> None:
        """Time `call()`, then each peer's task on `table` and `options`.

        `peers` maps "program task" to the speed ratio that is our target against it, or to None.
        `evaluate` maps the return value of each program to the metrics that are reported with its time.
        """
        if not self.is_selected(case):
            return
        print(f"\n{case}", flush=True)
        try:
            call()  # warm-up: compile or load the kernels
        except TooLargeError as error:
            self.record(case, "hbnlib", Timing("refused", detail=str(error)))
            return
        seconds, value = min(time_calls(call), key=lambda run: run[0])
        self.record(case, "hbnlib", Timing("finished", seconds, version=hb.__version__), **evaluate(value))
        for peer, target in peers.items():
            baseline = self.programs.time(peer, table, options or {}, self.limit)
            metrics = evaluate(baseline.value) if baseline.status == "finished" else {}
            ratio = None if baseline.seconds is None else baseline.seconds / seconds
            self.record(case, peer, baseline, ratio=ratio, target=target, **metrics)

    def record(
        self,
        case: str,
        program: str,
        timing: Timing,
        ratio: float | None = None,
        target: float | None = None,
        **metrics: float,
    ) -> None:
        """Print and save one row. For a peer that timed out, its seconds and ratio are lower bounds."""
        bound_prefix = "over " if timing.status == "out of time" else ""
        verdict = ""
        if ratio is not None and target is not None:
            shortfall_verdict = "undecided" if bound_prefix else "MISSED"
            verdict = "met" if ratio >= target else shortfall_verdict
        parts = [
            f"{timing.status}: {timing.detail}" if timing.seconds is None else f"{bound_prefix}{timing.seconds:.4g} s"
        ]
        if ratio is not None:
            parts.append(f"{bound_prefix}{ratio:,.1f}x our time")
        if verdict:
            parts.append(f"target {target:g}x {verdict}")
        parts += [f"{name} {value:,.7g}" for name, value in metrics.items()]
        print(f"  {program:<26}" + ", ".join(parts), flush=True)

        row = {"case": case, "program": program, "status": timing.status, "seconds": timing.seconds}
        row |= {"ratio": ratio, "target": target, "verdict": verdict, **metrics}
        self.rows.append(row | {"detail": timing.detail, "version": timing.version})
        frame = pd.DataFrame(self.rows).assign(
            limit=self.limit,
            stack=", ".join(f"{name} {version}" for name, version in get_versions().items()),
            hardware=hb.experiments.hardware(),
            date=date.today(),
        )
        hb.save_table(frame, self.csv.parent, self.csv.stem)

    @contextmanager
    def limit_cores(self, count: int) -> Iterator[None]:
        """Restrict this thread and its future threads and processes to `count` cores. A no-op except on Linux."""
        if not ALL_CORES:
            yield
            return
        previous_affinity = os.sched_getaffinity(0)
        os.sched_setaffinity(0, ALL_CORES[-count:])
        try:
            yield
        finally:
            os.sched_setaffinity(0, previous_affinity)


def evaluate_graph(arcs: Any, table: pd.DataFrame, truth: nx.DiGraph | None) -> dict[str, float]:
    """Return the edge count, the SHD if `truth` is given, and the BIC if `table` is discrete and complete."""
    graph = arcs if isinstance(arcs, nx.DiGraph) else nx.DiGraph([tuple(arc) for arc in arcs])
    graph.add_nodes_from(table.columns)
    metrics: dict[str, float] = {"edges": graph.to_undirected().number_of_edges()}
    if truth is not None:
        metrics["shd"] = hb.experiments.mistakes(graph.edges, truth)["shd"]
    if (table.dtypes == "category").all() and table.notna().all(axis=None):
        with suppress(ValueError):  # a peer's PDAG may have no consistent extension, and thus no score
            metrics["bic"] = round(hb.score(hb.extend_to_dag(graph), table, score="bic"), 1)
    return metrics
