"""The benchmark harness reports what happened to each peer."""

import pandas as pd
import pytest

import hbnlib as hb
from benchmarks import ablation, features
from benchmarks.harness import Bench, sample
from benchmarks.peers import Programs, Timing
from hbnlib.experiments import simulated
from hbnlib.methods import stages


def test_run_benchmark_reports_finished_and_absent_peers(tmp_path):
    table, truth = sample("cancer", 20_000)
    bench = Bench(tmp_path / "topic.csv", Programs(rscript=str(tmp_path / "Rscript")))
    skeleton = set(map(frozenset, truth.edges))
    bench.run_benchmark(
        "cancer",
        lambda: list(truth.edges)[1:],
        peers={"pgmpy hc": 1e-9, "bnlearn hc": 20, "tetrad boss-bdeu": None},
        table=table,
        evaluate=lambda arcs: {"true_edges": len(skeleton & set(map(frozenset, arcs)))},
    )
    rows = pd.read_csv(bench.csv, index_col="program")
    assert rows.status.tolist() == ["finished", "finished", "absent", "absent"]
    assert rows.true_edges.dropna().to_dict() == {"hbnlib": 3, "pgmpy hc": 4}
    assert rows.verdict.dropna().to_dict() == {"pgmpy hc": "met"}


def test_programs_time_stops_peer_at_timeout():
    timing = Programs().time("pgmpy hc", sample("pigs", 500)[0], {}, limit=0.1)
    assert (timing.status, timing.seconds) == ("out of time", 0.1)


def test_record_marks_lower_bound_below_target_undecided(tmp_path):
    bench = Bench(tmp_path / "topic.csv")
    for status, ratio in [("finished", 30), ("finished", 10), ("out of time", 30), ("out of time", 10)]:
        bench.record("case", "peer", Timing(status, 1.0), ratio=ratio, target=20)
    assert [row["verdict"] for row in bench.rows] == ["met", "MISSED", "met", "undecided"]


def test_feature_benchmarks_run_without_peers(tmp_path):
    bench = Bench(tmp_path / "features.csv", Programs(python="absent", rscript="absent"))
    case = features.Case(bench, "small", *sample("survey", 300), tmp_path)
    for time_group in (features.time_table_calls, features.time_graph_calls, features.time_network_calls):
        time_group(case)
    statuses = pd.read_csv(bench.csv).groupby("program").status.unique()
    assert statuses.pop("hbnlib").tolist() == ["finished"] and set(statuses.explode()) == {"absent"}


def test_ablation_disables_and_restores_a_stage(tmp_path):
    select_stages = stages.select_stages
    bench = Bench(tmp_path / "ablation.csv", only="independent columns")
    ablation.run(bench)
    errors = pd.read_csv(bench.csv, index_col="program")["errors"]
    assert errors["all stages"] < errors["no prune_sparse_graph"]
    assert stages.select_stages is select_stages


@pytest.mark.parametrize("variant", ablation.VARIANTS)
def test_ablation_variant_patches_an_existing_name(variant):
    with ablation.VARIANTS[variant]():
        assert hb.learn(simulated(200, columns=5)(0)[0]).stats.stopped == "converged"
