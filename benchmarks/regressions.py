"""Regression CPDs: linear CPDs against bnlearn, and the default CPDs against one gradient boosting model."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import hbnlib as hb

ROWS = 5000
COLUMNS = 30
NEW_ROWS = 10_000


def run(bench):
    with tempfile.TemporaryDirectory() as directory:
        time_linear_cpds(bench, Path(directory, "arcs.txt"))
    time_default_cpds(bench)
    measure_scaling(bench)


def time_linear_cpds(bench, arcs):
    table, dag = hb.experiments.simulated(NEW_ROWS, columns=COLUMNS)(0)
    arcs.write_text("".join(f"{parent} {child}\n" for parent, child in dag.edges))
    network = hb.fit(dag, table, nodes="linear")
    target = max(dag, key=dag.degree)

    def run_benchmark(task, label, call, ratio=3, evaluate=lambda value: {}, **options):
        peers = {f"bnlearn {task}-linear": ratio}
        bench.run_benchmark(
            f"{label}, linear", call, peers=peers, table=table, options={"arcs": arcs} | options, evaluate=evaluate
        )

    def compute_rmse(predictions):
        return {"error": float(np.sqrt(np.mean((np.array(predictions) - table[target].to_numpy()) ** 2)))}

    run_benchmark("fit", f"fit {NEW_ROWS:,} rows", lambda: hb.fit(dag, table, nodes="linear"))
    run_benchmark("sample", f"sample {NEW_ROWS:,} rows", lambda: network.sample(NEW_ROWS), rows=NEW_ROWS)
    run_benchmark("log-likelihood", f"likelihood of {NEW_ROWS:,} rows", lambda: network.log_likelihood(table))
    run_benchmark(
        "predict", f"predict {NEW_ROWS:,} rows", lambda: network.predict(table, target), 50, compute_rmse, target=target
    )


def time_default_cpds(bench):
    for effects, noise in ("linear", "normal"), ("curved", "skewed"):
        rows, dag = hb.experiments.simulated(NEW_ROWS, columns=COLUMNS, effects=effects, noise=noise)(0)
        time_default_calls(bench, f"{effects} effects and {noise} noise", rows, dag)


def time_default_calls(bench, name, rows, dag):
    table = rows[:ROWS]
    target = max(dag, key=dag.degree)
    network = hb.fit(dag, table)
    incomplete = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    evidence = rows.loc[0, [node for node in dag if not dag.out_degree(node)][:5]].to_dict()
    boosting = {"peers": {"sklearn boosting": 1}, "table": table, "options": {"target": target, "rows": ROWS}}
    bench.run_benchmark(f"fit {ROWS:,} rows, {name}", lambda: hb.fit(dag, table), **boosting)
    bench.run_benchmark(f"predict {NEW_ROWS:,} rows, {name}", lambda: network.predict(rows, target), **boosting)
    for label, call in {
        "one query with 5 findings": lambda: network.query(target, evidence),
        "all marginals with 5 findings": lambda: network.marginals(evidence),
        f"intervals for {NEW_ROWS:,} rows": lambda: network.predict_interval(rows, target),
        f"surprise of {NEW_ROWS:,} rows": lambda: network.surprise(rows),
        f"fit {ROWS:,} rows, a tenth missing": lambda: hb.fit(dag, incomplete, progress=False),
        f"impute {ROWS:,} rows, a tenth missing": lambda: network.impute(incomplete),
        "discretized": network.discretized,
    }.items():
        bench.run_benchmark(f"{label}, {name}", call, peers={})


def measure_scaling(bench):
    """Ten times the rows should cost at most twelve times the time and memory."""
    rows, dag = hb.experiments.simulated(200_000, columns=COLUMNS, effects="curved")(0)

    def fit_and_predict(table):
        return hb.fit(dag, table).predict(table, max(dag, key=dag.degree))

    def measure_peak_memory(table):
        tracemalloc.start()
        fit_and_predict(table)
        megabytes = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        return {"megabytes": round(megabytes)}

    for table in rows[:20_000], rows:
        case = f"fit and predict {len(table):,} rows"
        bench.run_benchmark(
            case,
            lambda table=table: fit_and_predict(table),
            peers={},
            evaluate=lambda _, table=table: measure_peak_memory(table),
        )
