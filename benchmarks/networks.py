"""Loading, sampling, fitting, predicting, one query, and EM. Peers get the same network as a BIF file."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import hbnlib as hb
from hbnlib.io.networks.identifiers import sanitize_labels

ROWS = 10_000
N_EVIDENCE = 5
PEER_EM_ROUNDS = 4  # pyAgrum stops just below hbnlib's log-likelihood, which favors its timing


def run(bench):
    with tempfile.TemporaryDirectory() as directory:
        for name in ("alarm", "andes", "pigs"):
            path = str(Path(directory, f"{name}.bif"))
            hb.Network.from_parts(sanitize_labels(hb.datasets.network(name))).save(path)
            time_basic_calls(bench, name, path)
        time_em(bench, str(Path(directory, "alarm.bif")))
    bench.run_benchmark("EM, college plans, 40 models with 100 starts each", fit_college_plans, peers={}, evaluate=dict)


def time_basic_calls(bench, name, path):
    network = hb.load(path)
    table = network.sample(ROWS)
    dag = network.dag
    target = max(network.nodes, key=dag.degree)
    leaves = [node for node in network.nodes if not dag.out_degree(node)]
    evidence = table.loc[0, np.random.default_rng(0).choice(leaves, N_EVIDENCE, replace=False)].to_dict()

    def run_benchmark(
        task, label, call, targets=(20, 2), extra_peers=(), table=None, evaluate=lambda value: {}, **options
    ):
        peers = dict(zip((f"pgmpy {task}", f"pyagrum {task}"), targets, strict=True)) | dict.fromkeys(extra_peers)
        bench.run_benchmark(
            f"{label}, {name}", call, peers=peers, table=table, options={"path": path} | options, evaluate=evaluate
        )

    run_benchmark("load", "load BIF", lambda: hb.load(path))
    run_benchmark("sample", f"sample {ROWS:,} rows", lambda: network.sample(ROWS), rows=ROWS)
    run_benchmark(
        "fit", f"fit {ROWS:,} rows", lambda: hb.fit(dag, table), extra_peers=["pyagrum fit-read-already"], table=table
    )
    run_benchmark(
        "predict",
        f"predict {ROWS:,} rows",
        lambda: network.predict(table, target),
        table=table,
        evaluate=lambda output: {"accuracy": float(np.mean(np.array(output) == table[target].to_numpy()))},
        target=target,
    )
    run_benchmark(
        "query",
        f"one query with {N_EVIDENCE} findings",
        lambda: network.query(target, evidence),
        targets=(1, 1),
        evaluate=lambda output: {"first state": next(iter(output))},
        target=target,
        evidence=evidence,
    )


def time_em(bench, path):
    network = hb.load(path)
    table = network.sample(5000)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)

    def evaluate(output):
        if not isinstance(output, hb.Network):
            parents, tables = ({node: output[node][part] for node in output} for part in (0, 1))
            output = hb.Network.from_tables(network.states, parents, tables)
        return {"log-likelihood": output.log_likelihood(table)}

    bench.run_benchmark(
        "EM, alarm, 5,000 rows, a tenth missing",
        lambda: hb.fit(network.dag, table, prior="k2"),
        peers={"pyagrum em": 5},
        table=table,
        options={"path": path, "rounds": PEER_EM_ROUNDS},
        evaluate=evaluate,
    )


def fit_college_plans():
    table = hb.datasets.college_plans()
    prior = hb.priors.BDeu(ess=5)
    families = [  # the parents of IQ and of PE, besides H -> IQ and SEX -> PE
        (["PE"], ["SES"]),
        ([], ["SES", "IQ"]),
        *(
            (iq_parents, ["H", *ses, *pe_parents])
            for ses in ([], ["SES"])
            for iq_parents, pe_parents in [(["PE"], []), ([], ["IQ"]), ([], [])]
        ),
    ]
    scores = []
    for (iq_parents, pe_parents), n_states in product(families, range(2, 7)):
        parents = {"SES": ["H"], "IQ": ["H", *iq_parents], "PE": ["SEX", *pe_parents], "CP": ["SES", "IQ", "PE"]}
        arcs = [(parent, child) for child in parents for parent in parents[child]]
        scores.append(hb.fit(arcs, table, prior=prior, hidden={"H": n_states}, restarts=100).posterior.score)
    return {"best score": max(scores)}
