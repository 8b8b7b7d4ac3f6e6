"""Time every public function and the command line on six types of table, against peers with an equivalent."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx

import hbnlib as hb
from benchmarks.harness import Bench
from hbnlib.experiments import disguise, sampled, simulated, with_gaps
from hbnlib.io.networks.identifiers import sanitize_labels

SEED = 200
PEER_TIMEOUT = 20
ROWS = 10_000  # for sampling, prediction and updating
RESAMPLES = 10


def generate_high_cardinality_table(seed):
    table, truth = simulated(50_000, columns=20)(seed)
    return hb.discretize(table, bins=16).apply(lambda column: column.cat.rename_categories(range(16))), truth


def generate_wide_table(seed):
    return sampled(hb.tile(hb.datasets.network("hailfinder"), copies=8), 2000)(seed)


TABLES = {
    "small": sampled("survey", 500),
    "tall": sampled("water", 200_000),
    "wide": generate_wide_table,
    "many states": generate_high_cardinality_table,
    "mixed": simulated(20_000, columns=30, discrete=0.4, noise="skewed"),
    "missing values": with_gaps(sampled("win95pts", 5000), 0.05),
}


def run(bench: Bench) -> None:
    plt.switch_backend("agg")
    bench = replace(bench, limit=min(bench.limit, PEER_TIMEOUT))
    for kind, dataset in TABLES.items():
        table, truth = disguise(*dataset(SEED), seed=SEED)
        table = table.loc[:, table.nunique() > 1]  # bnlearn rejects constant columns
        with tempfile.TemporaryDirectory() as directory:
            case = Case(bench, kind, table, truth.subgraph(table).copy(), Path(directory))
            for time_group in (
                time_table_calls,
                time_learning_calls,
                time_graph_calls,
                time_network_calls,
                time_command_line,
            ):
                time_group(case)


class Case:
    """A table and its DAG. The DAG and the fitted network are written to `directory` for the peers."""

    def __init__(self, bench, kind, table, dag, directory):
        self.bench = bench
        self.kind = kind
        self.table = table
        self.dag = dag
        self.directory = directory
        self.complete = table.notna().all(axis=None)
        self.discrete = (table.dtypes == "category").all()
        self.network = hb.fit(dag, table)
        self.csv = directory / "table.csv"
        self.target = max(dag, key=dag.degree)
        self.arc = max(dag.edges, key=lambda arc: dag.in_degree(arc[0]))
        self.neighbor, *self.given = sorted(nx.moral_graph(dag)[self.target])[:3]
        self.test_arguments = {
            "a": self.target,
            "b": self.neighbor,
            "given": ",".join(self.given),
        }  # formatted for bnlearn.R
        self.discrete_network = hb.Network.from_parts(sanitize_labels(self.network.discretized()))
        table.to_csv(self.csv, index=False)
        self.discrete_network.save(directory / "plain.bif")
        (directory / "arcs.txt").write_text("".join(f"{parent} {child}\n" for parent, child in dag.edges))

    def run_benchmark(self, name, call, peers="", table=None, **options):
        """Time `call` against the comma-separated `peers`, which receive `table` and `options`."""
        peers = dict.fromkeys(filter(None, peers.split(", ")))
        self.bench.run_benchmark(f"{self.kind}: {name}", call, peers=peers, table=table, options=options)


def time_table_calls(case):
    table = case.table
    dag = case.dag
    run_benchmark = partial(case.run_benchmark, table=case.table)
    arcs = case.directory / "arcs.txt"
    run_benchmark("read_table", lambda: hb.read_table(case.csv), "pandas read, bnlearn read")
    if not case.discrete:
        run_benchmark("discretize", lambda: hb.discretize(table), "bnlearn discretize")
        run_benchmark("discretize, mdl", lambda: hb.discretize(table, method="mdl"))
    test = partial(hb.independence_test, table, case.target, case.neighbor, given=case.given)
    run_benchmark("independence_test", test, "bnlearn test", **case.test_arguments)
    run_benchmark(
        "mutual_information", lambda: hb.mutual_information(table, case.target, case.neighbor, given=case.given)
    )
    # bnlearn allows no arc from a continuous column to a discrete one.
    run_benchmark(
        "score", lambda: hb.score(dag, table), "bnlearn score" if case.discrete and case.complete else "", arcs=arcs
    )
    run_benchmark("check", lambda: hb.check(dag, table))
    values = case.network.states[case.arc[0]][:2] or None
    run_benchmark("effect", lambda: hb.effect(dag, table, *case.arc, values=values))
    run_benchmark(
        "fit", lambda: hb.fit(dag, table), "bnlearn fit" if case.discrete and case.complete else "", arcs=arcs
    )


def time_learning_calls(case):
    table = case.table
    programs = ("bnlearn", "pyagrum") if case.discrete and case.complete else ("bnlearn",)
    baselines = {method: {f"{program} {method}": 20 for program in programs} for method in ("hc", "tabu", "pc-stable")}
    baselines["mmhc"] = {"bnlearn mmhc": 20}
    if case.discrete and case.complete:
        baselines["chow-liu"] = {"bnlearn chow-liu": None}
    for method in ("auto", "order", "hc", "tabu", "chow-liu", "pc-stable", "mmhc", "bnsvo"):
        peers = baselines.get(method, {})
        case.bench.benchmark_learner(f"{case.kind}: learn, {method}", table, case.dag, method=method, peers=peers)
    resampling = partial(hb.bootstrap, table, method="hc", resamples=RESAMPLES, progress=False)
    case.run_benchmark("bootstrap, hc", resampling, "bnlearn bootstrap", table=table, resamples=RESAMPLES)
    small_table = table[list(nx.bfs_tree(case.dag.to_undirected(), case.target))[:10]]
    case.run_benchmark("learn, exhaustive, 10 columns", lambda: hb.learn(small_table, method="exhaustive"))
    case.run_benchmark("structure_posterior, 10 columns", lambda: hb.structure_posterior(small_table, progress=False))


def time_graph_calls(case):
    dag = case.dag
    run_benchmark = partial(case.run_benchmark, arcs=case.directory / "arcs.txt")
    cpdag = hb.equivalence_class(dag)
    sparser_dag = nx.restricted_view(dag, [], list(dag.edges)[::2]).copy()
    run_benchmark("equivalence_class", lambda: hb.equivalence_class(dag), "bnlearn class")
    run_benchmark("extend_to_dag", lambda: hb.extend_to_dag(cpdag), "bnlearn extend")
    run_benchmark("compare", lambda: hb.compare(sparser_dag, dag), "bnlearn compare")
    run_benchmark(
        "d_separated",
        lambda: hb.d_separated(dag, case.target, case.neighbor, given=case.given),
        "bnlearn dsep",
        **case.test_arguments,
    )
    run_benchmark("to_dot", lambda: hb.to_dot(dag))
    run_benchmark("plots.graph", lambda: hb.plots.png(hb.plots.graph(dag)))
    run_benchmark("plots.comparison", lambda: hb.plots.png(hb.plots.comparison(sparser_dag, dag)))


def time_network_calls(case):
    network = case.network
    target = case.target
    rows = case.table.head(ROWS)
    run_benchmark = partial(case.run_benchmark, path=case.directory / "plain.bif")
    discrete_network = case.discrete_network
    evidence = discrete_network.sample(1).loc[0, [case.neighbor, *case.given]].to_dict()
    query_options = {"target": target, "evidence": evidence}
    run_benchmark("Network.sample", lambda: network.sample(ROWS), "bnlearn sample, pyagrum sample", rows=ROWS)
    run_benchmark("Network.query", lambda: discrete_network.query(target, evidence), "pyagrum query", **query_options)
    run_benchmark(
        "Network.marginals", lambda: discrete_network.marginals(evidence), "pyagrum marginals", evidence=evidence
    )
    run_benchmark(
        "Network.probability", lambda: discrete_network.probability(evidence), "pyagrum probability", evidence=evidence
    )
    r_query_options = {"target": target, "evidence": ",".join(f"{node}:{state}" for node, state in evidence.items())}
    run_benchmark(
        "Network.estimate", lambda: discrete_network.estimate(target, evidence), "bnlearn estimate", **r_query_options
    )
    samples = discrete_network.sample(ROWS) if case.discrete and case.complete else None
    predict_peers = "" if samples is None else "pyagrum predict"
    likelihood_peers = "" if samples is None else "bnlearn log-likelihood"
    run_benchmark("Network.predict", lambda: network.predict(rows, target), predict_peers, table=samples, target=target)
    run_benchmark("Network.log_likelihood", lambda: network.log_likelihood(rows), likelihood_peers, table=samples)
    run_benchmark("Network.update", lambda: network.update(rows))
    run_benchmark("Network.impute", lambda: network.impute(rows.assign(**{target: None})))
    run_benchmark("Network.surprise", lambda: network.surprise(rows))
    if network.posterior and target in network.posterior.observed:
        run_benchmark("Posterior.interval", lambda: network.posterior.interval(target))
    run_benchmark("Network.to_pgmpy and back", lambda: hb.Network.from_pgmpy(discrete_network.to_pgmpy()))
    run_benchmark("tile, 4 copies", lambda: hb.tile(discrete_network, copies=4))
    run_benchmark("Network.plot", lambda: hb.plots.png(network.plot()))
    for suffix, model, peers in [("bif", discrete_network, "pyagrum {0}, bnlearn {0}"), ("json", network, "")]:
        path = case.directory / f"saved.{suffix}"
        model.save(path)
        run_benchmark(f"Network.save, {suffix}", partial(model.save, path), peers.format("save"))
        run_benchmark(f"load, {suffix}", partial(hb.load, path), peers.format("load"))


def time_command_line(case):
    def learn(*options):
        with tempfile.TemporaryDirectory() as output_directory:
            command = [
                sys.executable,
                "-m",
                "hbnlib",
                "learn",
                case.csv,
                "--out",
                output_directory,
                "--quiet",
                *options,
            ]
            subprocess.run(command, check=True)

    case.run_benchmark("hbnlib learn --resamples 0", partial(learn, "--resamples", "0"))
    if case.kind == "small":
        case.run_benchmark("hbnlib learn", learn)
        case.run_benchmark("hbnlib learn --target --report", partial(learn, "--target", case.target, "--report"))
