"""Causal effects: NHEFS against DoWhy, ACIC 2016 against DoubleML, interval coverage, and the level of `hb.check`."""

import subprocess
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

import hbnlib as hb
from benchmarks.harness import Bench
from benchmarks.peers import Timing

BASELINE = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
TEXTBOOK = [*product(BASELINE, ["qsmk", "wt82_71"]), ("qsmk", "wt82_71")]
TABLES = 200
ROWS = 1000

NONLINEAR_FUNCTIONS: list[Callable[[np.ndarray], np.ndarray]] = [
    lambda z: (z * z - 1) / 1.4,
    lambda z: 1.4 * np.sin(2 * z),
    lambda z: 1.2 * np.tanh(3 * z),
    lambda z: (abs(z) - 0.8) / 0.6,
    lambda z: (np.exp(z / 2) - 1.13) / 0.6,
]
STRONG = ["z0", "z1", "z2", "group"]
WEAK = ["w0", "w1", "w2", "w3"]
ARCS = [*product([*STRONG, *WEAK], "ty"), ("t", "m"), ("m", "y"), ("t", "y"), ("t", "c"), ("y", "c")]
KNOWLEDGE = {
    "tiers": hb.Knowledge(tiers=[[*STRONG, *WEAK], ["t"], ["m", "y", "c"]]),
    "no knowledge": None,
}


def simulate_confounded_table(seed: int, continuous: bool, rows: int = ROWS) -> tuple[pd.DataFrame, float]:
    """Simulate a table from `ARCS`. Return it with the true effect on y of raising t from 0 to 1.

    Three confounders have nonlinear effects and an interaction, and four are too weak for structure learning to detect.
    The effect is heterogeneous across groups and partly mediated by m. c is a collider. The noise of y is skewed and
    heteroscedastic.
    """
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(3, rows))
    w = rng.normal(size=(4, rows))
    group = rng.random(rows) < 0.4
    confounder_terms = np.array(
        [
            NONLINEAR_FUNCTIONS[shape](values)
            for shape, values in zip(rng.choice(len(NONLINEAR_FUNCTIONS), 3), z, strict=True)
        ]
    )
    linear_predictor = rng.uniform(0.3, 0.7, 3) @ confounder_terms + 0.3 * z[0] * z[1] + 0.5 * group
    if continuous:
        t = 0.3 + linear_predictor + 0.06 * w.sum(axis=0) + rng.normal(size=rows)
    else:
        t = (rng.random(rows) < expit(linear_predictor - 0.4 + 0.12 * w.sum(axis=0))).astype(int)
    m = 0.8 * t + rng.normal(size=rows)
    y = rng.uniform(0.5, 1.5, 3) @ confounder_terms + 0.5 * z[0] * z[1] + group + 0.08 * w.sum(axis=0) + 0.5 * m
    y += np.tanh(t) + 0.5 * t * group + (rng.gamma(4, size=rows) - 4) / 2 * (1 + 0.5 * group)
    c = t + y + rng.normal(size=rows)
    table = pd.DataFrame(dict(zip([*STRONG, *WEAK, *"tmyc"], [*z, group, *w, t, m, y, c], strict=True)))
    return table, np.tanh(1) + 0.5 * 0.4 + 0.8 * 0.5


def simulate_clustered_table(
    seed: int, cluster_count: int, is_by_cluster: bool = True, covariate_count: int = 2, size_sd: float = 0.7
) -> pd.DataFrame:
    """Simulate schools of about 20 pupils, in which t has no effect on y on average.

    The confounders c0, c1, ... are constant within a school, and x is not. The sizes are lognormal with `size_sd`.
    Half of the schools are treated, or else pupils are, with an effect that differs between schools.
    """
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(cluster_count), np.ceil(rng.lognormal(np.log(16), size_sd, cluster_count)).astype(int))
    covariates = rng.normal(size=(covariate_count, cluster_count))
    confounding = 0.5 * covariates.sum(axis=0)
    x = rng.normal(size=len(school))
    tendency = confounding + rng.logistic(size=cluster_count)
    y = (confounding + 0.6 * rng.normal(size=cluster_count))[school] + 0.5 * x + rng.normal(size=len(school))
    if is_by_cluster:
        t = (tendency > np.median(tendency))[school]
    else:
        t = rng.random(len(school)) < expit(0.5 * (tendency[school] + x))
        y += (t - 0.5) * 0.5 * rng.normal(size=cluster_count)[school]
    table = pd.DataFrame(covariates.T[school]).add_prefix("c")
    return table.assign(school=[f"S{index}" for index in school], x=x, t=t * 1, y=y)


def build_confounder_arcs(confounders: list[str]) -> list[tuple[str, str]]:
    return [*product(confounders, "ty"), ("t", "y")]


def run(bench: Bench) -> None:
    nhefs = hb.datasets.nhefs()[[*BASELINE, "qsmk", "wt82_71"]]
    complete_cases = nhefs.dropna()  # DoWhy does not accept missing outcomes

    bench.run_benchmark(
        "NHEFS, textbook graph",
        partial(estimate_effect, TEXTBOOK, complete_cases, "qsmk", "wt82_71"),
        peers={"dowhy regression": 10, "dowhy weighting": 10},
        table=complete_cases,
        options={"arcs": TEXTBOOK, "treatment": "qsmk", "outcome": "wt82_71"},
        evaluate=lambda effect: dict(zip(["estimate", "low", "high"], np.round(effect, 3), strict=True)),
    )
    record_metrics(bench, "NHEFS, learned from tiers, ten seeds", partial(estimate_across_seeds, nhefs))
    for graph, continuous in product(["given", *KNOWLEDGE], [False, True]):
        treatment = "continuous" if continuous else "binary"
        tables = TABLES // 10 if graph == "no knowledge" else TABLES  # each is then learned 21 times
        record_metrics(
            bench,
            f"coverage, {graph}, {treatment}, {tables} tables",
            partial(estimate_coverage, graph, continuous, tables),
        )
    for cluster_count, is_by_cluster in product([20, 50, 200], [True, False]):
        case = f"clusters, {cluster_count} schools, treated by {'school' if is_by_cluster else 'pupil'}"
        record_metrics(bench, case, partial(estimate_cluster_coverage, cluster_count, is_by_cluster))
    for rows in 1000, 5000:
        record_metrics(bench, f"rare events, {rows} rows", partial(estimate_rare_event_coverage, rows))
    record_metrics(bench, "level of check", estimate_type_one_error)
    compare_on_acic(bench)


def compare_on_acic(bench: Bench) -> None:
    """Run the ten ACIC 2016 tables of causallib, which the peers' Python must have, and summarize each program."""
    cases = {number: case for number in range(1, 11) if bench.is_selected(case := f"ACIC 2016, table {number}")}
    if not cases:
        return
    script = "from importlib.util import find_spec; print(find_spec('causallib').submodule_search_locations[0])"
    process = subprocess.run([bench.programs.python, "-c", script], capture_output=True, text=True, check=False)
    if process.returncode:
        bench.record("ACIC 2016", "hbnlib", Timing("absent", detail="the peers' Python has no causallib; see --help"))
        return
    directory = Path(process.stdout.strip()) / "datasets" / "data" / "acic_challenge_2016"
    covariates = pd.read_csv(directory / "x.csv")
    arcs = build_confounder_arcs(list(covariates))
    first_row = len(bench.rows)
    for number, case in cases.items():
        outcomes = pd.read_csv(directory / f"zymu_{number}.csv")
        table = covariates.assign(t=outcomes.z, y=outcomes.y1.where(outcomes.z == 1, outcomes.y0))
        bench.run_benchmark(
            case,
            partial(estimate_effect, arcs, table, "t", "y"),
            peers={"doubleml boosting": 5},
            table=table,
            options={"treatment": "t", "outcome": "y"},
            evaluate=partial(evaluate_interval, truth=(outcomes.mu1 - outcomes.mu0).mean()),
        )
    print("\nACIC 2016, all tables")
    for program, rows in pd.DataFrame(bench.rows[first_row:]).dropna(subset="error").groupby("program"):
        timing = Timing("finished", rows.seconds.sum())
        rmse = round((rows.error**2).mean() ** 0.5, 3)
        bench.record("ACIC 2016, all tables", program, timing, covered=rows.covered.sum(), rmse=rmse)


def estimate_effect(arcs: list[tuple[str, str]], table: pd.DataFrame, treatment: str, outcome: str) -> list[float]:
    effect = hb.effect(arcs, table, treatment, outcome)
    return [effect.estimate, *effect.interval]


def evaluate_interval(effect: list[float], truth: float) -> dict[str, float]:
    estimate, low, high = effect
    return {"error": round(estimate - truth, 3), "covered": int(low <= truth <= high)}


def summarize_null_effects(effects: list[list[float]]) -> dict[str, float]:
    estimates, lows, highs = np.transpose(effects)
    metrics = {
        "covered": np.mean(lows * highs <= 0),
        "width": np.median(highs - lows),
        "rmse": np.mean(estimates**2) ** 0.5,
    }
    return {name: round(float(value), 3) for name, value in metrics.items()}


def estimate_cluster_coverage(
    cluster_count: int, is_by_cluster: bool = True, tables: int = TABLES, cluster: str = "auto"
) -> dict[str, float]:
    effects = []
    with warnings.catch_warnings(action="ignore", category=hb.DataWarning):
        for seed in range(tables):
            table = simulate_clustered_table(seed, cluster_count, is_by_cluster)
            effect = hb.effect(build_confounder_arcs(["x", "c0", "c1"]), table, "t", "y", cluster=cluster)
            effects.append([effect.estimate, *effect.interval])
    return summarize_null_effects(effects)


def estimate_rare_event_coverage(rows: int) -> dict[str, float]:
    """Estimate the coverage with about 1% treated rows, 2% events, one confounder and no effect."""
    effects = []
    for seed in range(TABLES):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=rows)
        t, y = (rng.random((2, rows)) < expit(0.5 * z - [[4.7], [4.0]])) * 1
        effects.append(estimate_effect(build_confounder_arcs(["z"]), pd.DataFrame({"z": z, "t": t, "y": y}), "t", "y"))
    return summarize_null_effects(effects)


def record_metrics(bench: Bench, case: str, evaluate: Callable[[], dict[str, float]]) -> None:
    if bench.is_selected(case):
        print(f"\n{case}", flush=True)
        start_time = time.perf_counter()
        metrics = evaluate()
        bench.record(
            case, "hbnlib", Timing("finished", time.perf_counter() - start_time, version=hb.__version__), **metrics
        )


def estimate_across_seeds(nhefs: pd.DataFrame) -> dict[str, float]:
    tiers = hb.Knowledge(tiers=[BASELINE, ["qsmk"], ["wt82_71"]])
    estimates = [hb.learn(nhefs, knowledge=tiers, seed=seed).effect("qsmk", "wt82_71").estimate for seed in range(10)]
    return {"least": round(min(estimates), 3), "most": round(max(estimates), 3)}


def estimate_coverage(graph: str, continuous: bool, tables: int = TABLES) -> dict[str, float]:
    records = []
    for seed in range(tables):
        table, truth = simulate_confounded_table(seed, continuous)
        if graph == "given":
            effect = hb.effect(ARCS, table, "t", "y", values=(0, 1))
        else:
            effect = hb.learn(table, knowledge=KNOWLEDGE[graph], progress=False).effect("t", "y", values=(0, 1))
        (low, high) = effect.interval
        error = np.nan if effect.estimate is None else effect.estimate - truth
        unadjusted = effect.unadjusted_interval
        records.append(
            (low <= truth <= high, high - low, error, np.isnan(error), unadjusted[0] <= truth <= unadjusted[1])
        )
    means = pd.DataFrame(
        records, columns=["covered", "width", "bias", "with alternatives", "unadjusted covered"]
    ).mean()
    return means.round(3).to_dict()


def estimate_type_one_error(tables: int = TABLES) -> dict[str, float]:
    """Estimate the family-wise and per-test type I error, and how often a removed arc is the top violation."""
    graph_rejected = []
    rejection_rates = []
    arc_identified = []
    for seed in range(tables):
        table = simulate_confounded_table(seed, continuous=bool(seed % 2))[0]
        tests = hb.check(ARCS, table)
        graph_rejected.append(tests["violated"].any())
        rejection_rates.append((tests["p_value"] < 0.05).mean())
        top_violation = hb.check(nx.restricted_view(nx.DiGraph(ARCS), [], [("z2", "y")]), table).iloc[0]
        arc_identified.append(top_violation["violated"] and {top_violation["a"], top_violation["b"]} == {"z2", "y"})
    metrics = {
        "true graph rejected": graph_rejected,
        "tests under 0.05": rejection_rates,
        "dropped arc first": arc_identified,
    }
    return {name: round(float(np.mean(outcomes)), 3) for name, outcomes in metrics.items()}
