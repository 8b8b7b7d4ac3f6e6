"""Clustered rows: how often a placebo assigned by cluster gets an edge, and how often the true edges are found."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench
from benchmarks.peers import Timing

RUN_COUNT = 40
CASES: dict[str, dict[str, Any]] = {
    "40 clusters of 50": {"cluster_count": 40, "size": 50},
    "200 clusters of 4": {"cluster_count": 200, "size": 4, "correlation": 0.7},
    "25 clusters of unequal size": {"cluster_count": 25, "size": 40, "size_dispersion": 0.7},
    "60 clusters of 30, discrete": {"cluster_count": 60, "size": 30, "is_discrete": True},
}


def run(bench: Bench) -> None:
    warnings.simplefilter("ignore", hb.DataWarning)
    for case, options in CASES.items():
        if bench.is_selected(case):
            print(f"\n{case}", flush=True)
            tables = [simulate_trial(seed, **options) for seed in range(RUN_COUNT)]
            bench.record(case, "hbnlib", Timing("finished"), **count_edges(tables))
            pooled_tables = [table.drop(columns="site") for table in tables]
            bench.record(case, "without the identifier", Timing("finished"), **count_edges(pooled_tables))


def simulate_trial(seed, cluster_count, size, correlation=0.2, size_dispersion=0.0, is_discrete=False):
    """Simulate a trial that randomizes `treated` and `placebo` by site, with an intraclass `correlation`."""
    rng = np.random.default_rng(seed)
    sizes = np.ceil(size * rng.lognormal(0, size_dispersion, cluster_count)).astype(int)
    site = np.arange(cluster_count).repeat(sizes)
    treated, placebo = rng.integers(2, size=(2, cluster_count))[:, site]
    noise = np.sqrt(correlation) * rng.normal(size=(3, cluster_count))[:, site]
    noise += np.sqrt(1 - correlation) * rng.normal(size=noise.shape)
    measurements = {"baseline": noise[0], "outcome": treated + 0.5 * noise[0] + noise[1], "unrelated": noise[2]}
    if is_discrete:
        measurements = {name: np.digitize(values, [0, 1]) for name, values in measurements.items()}
    return pd.DataFrame({"site": site, "treated": treated, "placebo": placebo, **measurements})


def count_edges(tables: list[pd.DataFrame]) -> dict[str, float]:
    """Count the runs in which the placebo has an edge, and those with each true edge."""
    graphs = [hb.learn(table, progress=False).dag.to_undirected() for table in tables]
    counts = {name: sum(graph.has_edge(name, "outcome") for graph in graphs) for name in ("treated", "baseline")}
    return {"placebo": sum(graph.degree("placebo") > 0 for graph in graphs), **counts}
