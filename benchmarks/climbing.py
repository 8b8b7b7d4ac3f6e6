"""Hill climbing, tabu search and Chow-Liu against the peers that have them, all on BIC."""

import hbnlib as hb
from benchmarks.harness import Bench, sample


def run(bench: Bench) -> None:
    for network, rows in [("alarm", 10_000), ("insurance", 5_000), ("hepar2", 5_000), ("alarm", 100_000)]:
        table, truth = sample(network, rows)
        for method in ("hc", "tabu"):
            peers = {f"bnlearn {method}": 20, f"pyagrum {method}": 20}
            peers |= {"pgmpy hc": 300} if (method, rows) == ("hc", 10_000) else {}
            bench.benchmark_learner(f"{method}, {network}, {rows:,} rows", table, truth, method=method, peers=peers)

    table, truth = sample("pigs", 5_000)
    bench.benchmark_learner("hc, pigs, 5,000 rows", table, truth, method="hc", peers={"bnlearn hc": 50})
    bench.benchmark_learner(
        "chow-liu, pigs, 5,000 rows", table, truth, method="chow-liu", peers={"bnlearn chow-liu": None}
    )

    table, truth = hb.experiments.disguise(*hb.experiments.simulated(5_000, columns=100)(0))
    bench.benchmark_learner(
        "hc, 100 continuous columns, 5,000 rows", table, truth, method="hc", peers={"bnlearn hc": 20}
    )
    table = hb.experiments.disguise(hb.discretize(hb.datasets.wind_mast(), bins=20), None)[0]
    bench.benchmark_learner(
        "hc, wind mast in 20 bins", table, None, method="hc", peers={"bnlearn hc": 20, "pyagrum hc": 20}
    )
