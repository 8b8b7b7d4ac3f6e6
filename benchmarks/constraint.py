"""PC-stable, MMHC and BNSvo against the peers that have them, each with its own defaults."""

import hbnlib as hb
from benchmarks.harness import Bench, sample

PC_PEERS = {f"{program} pc-stable": 20 for program in ("bnlearn", "pyagrum", "pgmpy", "causal-learn")}
MMHC_PEERS = {"bnlearn mmhc": 20}


def run(bench: Bench) -> None:
    for network, rows in [("alarm", 10_000), ("insurance", 5_000), ("hepar2", 5_000), ("alarm", 100_000)]:
        table, truth = sample(network, rows)
        bench.benchmark_learner(
            f"pc-stable, {network}, {rows:,} rows", table, truth, method="pc-stable", peers=PC_PEERS
        )
        bench.benchmark_learner(f"mmhc, {network}, {rows:,} rows", table, truth, method="mmhc", peers=MMHC_PEERS)

    table, truth = sample("pigs", 5_000)
    bench.benchmark_learner("mmhc, pigs, 5,000 rows", table, truth, method="mmhc", peers=MMHC_PEERS)
    bench.run_benchmark(
        "bnsvo, pigs, 5,000 rows",
        lambda: hb.learn(table, method="bnsvo", progress=False).cpdag.edges,
        peers={"bnlearn mmhc": 10},
        table=table,
        evaluate=lambda arcs: hb.experiments.mistakes(map(tuple, arcs), truth),
    )
    peers = dict.fromkeys(["bnlearn pc-stable", "pyagrum pc-stable"])
    bench.benchmark_learner("pc-stable, pigs, 5,000 rows", table, truth, method="pc-stable", peers=peers)

    continuous_table, truth = hb.experiments.disguise(*hb.experiments.simulated(5_000, columns=100)(0))
    for method in ("pc-stable", "mmhc"):
        peers = {f"bnlearn {method}": 20}
        bench.benchmark_learner(
            f"{method}, 100 continuous columns, 5,000 rows", continuous_table, truth, method=method, peers=peers
        )
