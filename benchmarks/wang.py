"""Wang's method on ALARM with noise on every second variable. Peers run their own methods for mixed data."""

import hbnlib as hb
from benchmarks.harness import Bench

PEERS = dict.fromkeys(["pyagrum miic-binned", "bnlearn hc", "bnlearn tabu-binned", "tetrad boss-dg"])


def run(bench: Bench) -> None:
    alarm = hb.datasets.network("alarm")
    for method, rows, noise, peers in [
        ("wang2007-repaired", 5000, 0.25, PEERS),
        ("wang2007-repaired", 5000, 0.5, PEERS),
        ("wang2007-repaired", 50_000, 0.25, {}),
        ("wang2007", 5000, 0.25, {}),
    ]:
        table, truth = hb.experiments.disguise(hb.datasets.blur(alarm.sample(rows), sd=noise), alarm.dag)
        bench.benchmark_learner(
            f"{method}, ALARM, {rows:,} rows, noise {noise}", table, truth, method=method, peers=peers
        )
