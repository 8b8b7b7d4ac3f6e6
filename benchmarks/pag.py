"""`hb.learn_pag` on tables without some common causes: its time and errors against Tetrad's FCIT, and its precision."""

from collections import Counter
from functools import partial
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench
from benchmarks.peers import Timing
from hbnlib.causal.ancestral_graphs import ARROW, TAIL, Marks, convert_mag_to_pag
from hbnlib.experiments import disguise, sampled, simulated
from hbnlib.experiments.samples import Dataset
from hbnlib.graphs.knowledge import build_empty_constraints

# Each data set, with the score that suits it in Tetrad.
DATASETS = {
    "linear": (simulated(2000, columns=24), "sem"),
    "mixed": (simulated(3000, columns=24, discrete=0.3), "basis"),
    "nonlinear": (simulated(3000, columns=20, effects="curved", discrete=0.2), "basis"),
    "ALARM": (sampled("alarm", 5000), "bdeu"),
    "Insurance": (sampled("insurance", 5000), "bdeu"),
}
LATENT_COUNT = 3
PRECISION_SEEDS = range(101, 105)
MARK_COLUMNS = ["source", "target", "source_mark", "target_mark"]
SACHS_NAMES = ["Raf", "Mek", "Plcg", "PIP2", "PIP3", "Erk", "Akt", "PKA", "PKC", "P38", "Jnk"]
SACHS_OBSERVATIONAL_ROWS = 1755  # the first two conditions have no target


def run(bench: Bench) -> None:
    for name, (dataset, score) in DATASETS.items():
        table, dag = hide_confounders(dataset, seed=100)
        bench.run_benchmark(
            f"time, {name}",
            lambda table=table: hb.learn_pag(table, progress=False).edges[MARK_COLUMNS].to_numpy(),
            peers={f"tetrad fcit-{score}": 2},
            table=table,
            evaluate=partial(count_errors, dag=dag, names=list(table)),
        )
    cells = hb.datasets.sachs().set_axis(SACHS_NAMES, axis=1)
    reference = hb.datasets.network("sachs").dag
    samples = {
        "generated": (hide_confounders(dataset, seed) for dataset, _ in DATASETS.values() for seed in PRECISION_SEEDS),
        "Sachs, observational cells": [(cells[:SACHS_OBSERVATIONAL_ROWS], reference)],
        "Sachs, all cells": [(cells, reference)],
    }
    for name, tables in samples.items():
        if bench.is_selected(case := f"precision, {name}"):
            print(f"\n{case}", flush=True)
            counts = Counter(claim for table, dag in tables for claim in judge_claims(table, dag))
            for kind in sorted({kind for kind, _ in counts}):
                true_count = counts[kind, True]
                bench.record(case, kind, Timing("finished"), true=true_count, claims=true_count + counts[kind, False])


def hide_confounders(dataset: Dataset, seed: int) -> tuple[pd.DataFrame, nx.DiGraph]:
    """Return a table without `LATENT_COUNT` of the columns that have several children, and the whole DAG."""
    table, dag = disguise(*dataset(seed), seed=seed)
    confounders = sorted(name for name, child_count in dag.out_degree if child_count > 1)
    return table.drop(columns=np.random.default_rng(seed).choice(confounders, LATENT_COUNT, replace=False)), dag


def count_errors(edges: Any, dag: nx.DiGraph, names: list[str]) -> dict[str, float]:
    """Count the pairs whose edge differs from the true PAG's, from rows of `MARK_COLUMNS`."""
    ancestors = [nx.ancestors(dag, name) for name in names]
    mag: Marks = [{} for _ in names]
    for a, b in combinations(range(len(names)), 2):
        given = (ancestors[a] | ancestors[b]).intersection(names) - {names[a], names[b]}
        if not nx.is_d_separator(dag, names[a], names[b], given):
            mag[a][b] = TAIL if names[b] in ancestors[a] else ARROW
            mag[b][a] = TAIL if names[a] in ancestors[b] else ARROW
    pag = convert_mag_to_pag(mag, build_empty_constraints(len(names)))
    expected = {(names[a], names[b], mark) for a, row in enumerate(pag) for b, mark in row.items()}
    actual = {end for a, b, mark_a, mark_b in edges for end in ((a, b, mark_b), (b, a, mark_a))}
    return {"errors": len({frozenset(end[:2]) for end in expected ^ actual})}


def judge_claims(table: pd.DataFrame, dag: nx.DiGraph) -> list[tuple[str, bool]]:
    """Return the kind of each directed edge of the DAG and the PAG, and whether its claim holds in `dag`."""
    result = hb.learn(table, progress=False)
    claims = []
    for edge in result.edges.dropna(subset="directed_by").itertuples():
        is_cause = nx.has_path(dag, edge.source, edge.target)
        claims += [(f"DAG, by {edge.directed_by}", is_cause), (f"DAG, {edge.if_confounded}", is_cause)]
    for edge in result.pag.edges.query("target_mark == 'arrow'").itertuples():
        is_cause = nx.has_path(dag, edge.source, edge.target)
        is_effect = nx.has_path(dag, edge.target, edge.source)
        symbol, is_true = {
            "tail": ("->", is_cause),
            "circle": ("o->", not is_effect),
            "arrow": ("<->", not is_cause and not is_effect),
        }[edge.source_mark]
        claims.append((f"PAG, {symbol}{', tentative' if edge.tentative else ''}", is_true))
    return claims
