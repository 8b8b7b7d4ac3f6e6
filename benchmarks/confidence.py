"""Bootstrap speed against bnlearn's boot.strength, and the calibration of edge frequencies."""

import time
from collections.abc import Iterable
from itertools import product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench, sample
from benchmarks.peers import Timing
from hbnlib.experiments import sampled, simulated

RESAMPLES = 100
SCHEMES = {"subsamples": False, "with replacement": True}
NETWORKS = ("alarm", "child", "insurance", "hailfinder", "win95pts", "hepar2")
PRESENCE_BINS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, np.inf)


def run(bench: Bench) -> None:
    # Sampling with replacement matches bnlearn's workload; subsampling is hbnlib's default.
    for rows, (scheme, with_replacement) in product((2000, 10_000), SCHEMES.items()):
        compare_with_bnlearn(bench, f"hc, ALARM, {rows:,} rows, {scheme}", rows, with_replacement)
    for name, method, (scheme, with_replacement) in product(NETWORKS, ("auto", "hc"), SCHEMES.items()):
        case = f"calibration of {method}, {name}, 3,000 rows, {scheme}"
        # Duplicate rows make the default learner select dense graphs, which is very slow.
        if bench.is_selected(case) and not (method == "auto" and with_replacement):
            print(f"\n{case}", flush=True)
            (table, truth) = sample(name, 3000)
            start_time = time.perf_counter()
            edges = hb.bootstrap(
                table, method=method, resamples=RESAMPLES, with_replacement=with_replacement, progress=False
            )
            timing = Timing("finished", time.perf_counter() - start_time, version=hb.__version__)
            bench.record(case, "hbnlib", timing, **count_edges_by_threshold(edges.table.to_numpy(), truth))
    if bench.is_selected(case := "calibration curve of auto"):
        print(f"\n{case}", flush=True)
        for interval, metrics in compute_calibration_curve().iterrows():
            bench.record(case, f"presence {interval}", Timing("finished"), **metrics.round(2))


def compute_calibration_curve() -> pd.DataFrame:
    """Return the proportion of true edges per bin of presence. Small tables give the most uncertain edges."""
    datasets = [sampled(name, rows) for name in NETWORKS if name != "hailfinder" for rows in (300, 1000)]
    edge_tables = []
    for dataset, seed in product([*datasets, simulated(100), simulated(300)], (3, 4, 5)):
        table, truth = dataset(seed)
        edges = hb.bootstrap(table, resamples=20, seed=seed, progress=False).table
        edge_tables.append(
            edges.assign(true=list(map(truth.to_undirected().has_edge, edges.source, edges.target, strict=True)))
        )
    edges = pd.concat(edge_tables, ignore_index=True)
    bins = edges.groupby(pd.cut(edges.presence, PRESENCE_BINS, right=False))
    return bins.agg(presence=("presence", "mean"), true=("true", "mean"), edges=("true", "size"))


def compare_with_bnlearn(bench: Bench, case: str, rows: int, with_replacement: bool) -> None:
    table, truth = sample("alarm", rows)
    options = {"method": "hc", "resamples": RESAMPLES, "with_replacement": with_replacement, "progress": False}
    bench.run_benchmark(
        case,
        lambda: hb.bootstrap(table, **options).table.to_numpy(),
        peers={"bnlearn bootstrap": 30},
        table=table,
        options={"resamples": RESAMPLES},
        evaluate=lambda edges: count_edges_by_threshold(edges, truth),
    )


def count_edges_by_threshold(edges: Iterable[Any], truth: nx.DiGraph) -> dict[str, float]:
    """Count true and false positives at each threshold, from rows of (source, target, presence, direction)."""
    presence = {frozenset((a, b)): frequency for a, b, frequency, _ in edges}
    true_edges = set(map(frozenset, truth.edges))
    metrics: dict[str, float] = {"true edges": len(true_edges)}
    for threshold in (0.9, 0.5):
        selected = {edge for edge, frequency in presence.items() if frequency >= threshold}
        metrics |= {
            f"true at {threshold}": len(selected & true_edges),
            f"false at {threshold}": len(selected - true_edges),
        }
    return metrics
