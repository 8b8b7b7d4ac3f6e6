"""The default learner with each stage disabled in turn. docs/ablation.md has the method and the results."""

import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks import series
from benchmarks.harness import Bench
from benchmarks.peers import Timing
from hbnlib.experiments import disguise, sampled, simulated
from hbnlib.experiments.samples import Dataset
from hbnlib.methods import stages
from hbnlib.search import order_search

SEEDS = (201, 202, 203)  # not used to choose any constant

type Variant = Callable[[], AbstractContextManager[object]]


def disable_stages(*disabled: stages.Stage) -> AbstractContextManager[object]:
    select_stages = stages.select_stages
    return mock.patch.object(
        stages, select_stages.__name__, lambda plan: [stage for stage in select_stages(plan) if stage not in disabled]
    )


def disable_graph_prior() -> AbstractContextManager[object]:
    return mock.patch.object(order_search, order_search.estimate_graph_prior.__name__, return_value=(0, 0))


def generate_noise(seed: int) -> tuple[pd.DataFrame, nx.DiGraph]:
    table = pd.DataFrame(np.random.default_rng(seed).lognormal(size=(30, 100)))
    return table, nx.empty_graph(table.columns, nx.DiGraph)


def generate_dense_graph(seed: int) -> tuple[pd.DataFrame, nx.DiGraph]:
    """1,000 rows of 10 columns. Half of all pairs are joined, each by a random smooth function."""
    rng = np.random.default_rng(seed)
    truth = nx.DiGraph(np.triu(rng.random((10, 10)) < 0.5, k=1))
    values = 0.6 * rng.normal(size=(10, 1000))
    for child in truth:
        for parent in truth.predecessors(child):
            fourier_features = np.cos(np.outer(values[parent], rng.normal(size=20)) + rng.uniform(0, 2 * np.pi, 20))
            effect = fourier_features @ rng.normal(size=20)
            values[child] += rng.uniform(0.4, 1) * effect / effect.std()
        values[child] = (values[child] - values[child].mean()) / values[child].std()
    return pd.DataFrame(values.T), truth


def count_errors(dataset: Dataset, seed: int) -> dict[str, int]:
    """The SHD between CPDAGs, and how many true edges `result.edges` directs correctly and incorrectly."""
    table, truth = disguise(*dataset(seed), seed=seed)
    result = hb.learn(table, progress=False)
    directed = result.edges.dropna(subset="directed_by")
    arcs = list(zip(directed["source"], directed["target"], strict=True))
    return {
        "errors": hb.compare(result.dag, truth).shd,
        "correct directions": sum(truth.has_edge(source, target) for source, target in arcs),
        "wrong directions": sum(truth.has_edge(target, source) for source, target in arcs),
    }


def count_experiment_errors(seed: int, off_target_scale: float) -> dict[str, int]:
    """The SHD between DAGs, on 1,500 observational rows of Alarm and 500 for each of 8 targets.

    In each experiment, half of the other variables get normal offsets of `off_target_scale` in their log-probabilities.
    """
    rng = np.random.default_rng(seed)
    network = hb.datasets.network("alarm")
    targets = rng.choice(sorted(network.nodes), 8, replace=False)
    experiments = np.repeat(np.arange(11), 500)  # the last three are observational
    intervened = np.array([*targets.tolist(), None, None, None])[experiments]
    codes: dict[str, np.ndarray] = {}
    for node in nx.topological_sort(network.dag):
        probabilities = network.tables[node][tuple(codes[parent] for parent in network.parents[node])]
        is_affected = (rng.random(11) < 0.5) & (np.arange(11) < len(targets))
        offsets = off_target_scale * rng.normal(size=(11, probabilities.shape[-1])) * is_affected[:, None]
        odds = np.where((intervened == node)[:, None], 1, probabilities * np.exp(offsets)[experiments])
        codes[node] = (odds / rng.exponential(size=odds.shape)).argmax(axis=1)
    table = pd.DataFrame(codes).astype("str").assign(intervened=intervened)
    arcs = hb.learn(table, interventions="intervened", progress=False).dag.edges
    return {"errors": len({frozenset(arc) for arc in arcs ^ network.dag.edges})}


def count_series_errors(seed: int, **options: float) -> dict[str, float]:
    table, truth = series.simulate_series(seed=seed, **options)
    return series.count_arc_errors(truth, series.learn_arcs(table))


VARIANTS: dict[str, Variant] = {
    "all stages": nullcontext,
    "search_all_rows": partial(disable_stages, stages.search_all_rows),
    "search_subsample": partial(disable_stages, stages.search_subsample),
    "refine_on_all_rows": partial(disable_stages, stages.refine_on_all_rows),
    "refine_with_cpds": partial(
        disable_stages, stages.refine_with_cpds, stages.prune_sparse_graph, stages.perturb_graph
    ),
    "prune_sparse_graph": partial(disable_stages, stages.prune_sparse_graph),
    "perturb_graph": partial(disable_stages, stages.perturb_graph),
    "add_context_parents": partial(disable_stages, stages.add_context_parents),
    "prune_overdispersed_families": partial(disable_stages, stages.prune_overdispersed_families),
    "orient_by_noise_model": partial(disable_stages, stages.orient_by_noise_model),
    "graph prior": disable_graph_prior,
    "series penalty": partial(mock.patch, "hbnlib.methods.auto.SERIES_ARC_PENALTY", 0),
}
CPD_STAGES = ("search_all_rows", "refine_with_cpds", "perturb_graph", "orient_by_noise_model")
TALL_STAGES = ("search_subsample", "refine_on_all_rows")

# For each case: its data set, and the variants that apply to it.
CASES: dict[str, tuple[Dataset, tuple[str, ...]]] = {
    "curved, mixed": (simulated(1000, columns=14, effects="curved", discrete=0.3), CPD_STAGES),
    "heteroscedastic, mixed": (simulated(1000, columns=14, noise="uneven", discrete=0.3), CPD_STAGES),
    "joint effects, survey": (simulated(1000, columns=14, effects="joint", recorded="survey"), CPD_STAGES),
    "dense": (generate_dense_graph, CPD_STAGES),
    "linear, 300 rows": (simulated(300, columns=40), ("graph prior",)),
    "linear, 2,000 rows": (simulated(2000, columns=40), ("graph prior",)),
    "independent columns": (generate_noise, ("prune_sparse_graph",)),
    "water": (sampled("water", 5000), ("add_context_parents",)),
    "munin1": (sampled("munin1", 500), ("add_context_parents",)),
    "andes": (sampled("andes", 5000), ("add_context_parents",)),
    "hepar2, 100,000 rows": (sampled("hepar2", 100_000), TALL_STAGES),
}


def run(bench: Bench) -> None:
    warnings.simplefilter("ignore", hb.DataWarning)
    for case, (dataset, variants) in CASES.items():
        run_case(bench, case, partial(count_errors, dataset), variants)
    for scale in (0, 0.5, 1):
        evaluate = partial(count_experiment_errors, off_target_scale=scale)
        run_case(bench, f"experiments, off-target scale {scale}", evaluate, ("prune_overdispersed_families",))
    run_case(
        bench,
        "random walks",
        partial(count_series_errors, rows=300, columns=20, autocorrelation=1, mean_in_degree=0),
        ("series penalty",),
    )


def run_case(bench: Bench, case: str, evaluate: Callable[[int], dict], variants: tuple[str, ...]) -> None:
    """Record the sums of `evaluate` over SEEDS, with all stages and without each of `variants`."""
    if not bench.is_selected(case):
        return
    print(f"\n{case}", flush=True)
    for variant in ("all stages", *variants):
        totals: Counter[str] = Counter()
        start_time = time.process_time()
        with VARIANTS[variant]():
            for seed in SEEDS:
                totals.update(evaluate(seed))
        timing = Timing("finished", time.process_time() - start_time, detail="CPU time, with sampling and compilation")
        bench.record(case, variant if variant == "all stages" else f"no {variant}", timing, **totals)
