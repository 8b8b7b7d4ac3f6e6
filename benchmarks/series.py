"""Time series: structure against PCMCI+ and VARLiNGAM (given the maximum lag), and forecasts against a VAR."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench
from benchmarks.peers import Timing

SEED = 100
LAGS = 3
NONLINEAR_FUNCTIONS = (np.abs, lambda x: np.tanh(2 * x), lambda x: np.sin(2 * x))
CASES: dict[str, dict[str, Any]] = {
    "linear": {},
    "200 rows": {"rows": 200, "autocorrelation": 0.6},
    "long memory": {"rows": 2000, "autocorrelation": 0.98},
    "heavy tails": {"heavy_tailed": True},
    "curved": {"rows": 2000, "nonlinear": True},
    "30 columns": {"columns": 30},
    "random walks": {"autocorrelation": 1, "mean_in_degree": 0},
}
HORIZON = 6
N_ORIGINS = 500  # six steps of the wind mast are one hour
ROW_RANGES = {  # one wind vane is permanently stuck from about row 30,000
    "no vane sticks": (0, 15_000, 29_900),
    "a vane sticks after learning": (0, 30_000, 60_000),
    "a vane sticks halfway through learning": (15_000, 45_000, 60_000),
}


def run(bench: Bench) -> None:
    warnings.simplefilter("ignore", hb.DataWarning)
    for case, options in CASES.items():
        table, truth = simulate_series(**options)
        peers = {"tigramite pcmciplus": 20 if case == "30 columns" else None, "lingam var": None}
        evaluate = partial(count_arc_errors, truth)
        bench.run_benchmark(
            case, partial(learn_arcs, table), peers=peers, table=table, options={"lags": LAGS}, evaluate=evaluate
        )
    for name, rows in ROW_RANGES.items():
        if bench.is_selected(case := f"wind mast, an hour ahead, {name}"):
            print(f"\n{case}", flush=True)
            for program, metrics in compute_forecast_errors(*rows).items():
                bench.record(case, program, Timing("finished", detail="root mean squared errors"), **metrics)


def simulate_series(
    rows=1000, columns=10, autocorrelation=0.8, mean_in_degree=1.5, nonlinear=False, heavy_tailed=False, seed=SEED
):
    """Simulate AR(1) columns with `mean_in_degree` other parents on average. Return the table and its arcs."""
    rng = np.random.default_rng(seed)
    n = rows + 200
    names = [f"x{number}" for number in rng.permutation(columns)]
    candidate_arcs = [(a, b, lag) for b in range(columns) for a in range(b) for lag in range(LAGS + 1)]
    arcs = [candidate_arcs[k] for k in rng.choice(len(candidate_arcs), round(mean_in_degree * columns), replace=False)]
    x = rng.standard_t(4, (columns, n)) if heavy_tailed else rng.normal(size=(columns, n))
    for b in range(columns):
        for a, _, lag in (arc for arc in arcs if arc[1] == b):
            cause = x[a, : n - lag] / x[a].std()
            x[b, lag:] += (
                rng.choice([-1, 1])
                * rng.uniform(0.4, 1)
                * (2 * rng.choice(NONLINEAR_FUNCTIONS)(cause) if nonlinear else cause)
            )
        ar_coefficient = 1 if autocorrelation == 1 else rng.uniform(autocorrelation - 0.2, autocorrelation)
        for t in range(1, n):
            x[b, t] += ar_coefficient * x[b, t - 1]
    table = pd.DataFrame(x.T[-rows:], pd.date_range("2020", periods=rows, freq="h"), names).sort_index(axis=1)
    return table, {(names[a], names[b], lag) for a, b, lag in arcs} | {(name, name, 1) for name in names}


def learn_arcs(table: pd.DataFrame) -> list[tuple]:
    result = hb.learn(table, progress=False)
    return [*result.lagged.itertuples(index=False, name=None), *((a, b, 0) for a, b in result.dag.edges)]


def count_arc_errors(truth: set[tuple], arcs: list) -> dict[str, float]:
    """Count missing and extra arcs. A reversed or undirected contemporaneous arc counts once."""
    mismatches = truth.symmetric_difference(map(tuple, arcs))
    return {"errors": len({(a, b, lag) if lag else frozenset((a, b)) for a, b, lag in mismatches})}


def compute_forecast_errors(start: int, stop: int, end: int) -> dict[str, dict[str, float]]:
    """Train on rows `start` to `stop` of the wind mast, and forecast from evenly spaced origins up to `end`."""
    from statsmodels.tsa.api import VAR

    mast = hb.datasets.wind_mast().loc["2016-06-01":]  # no row is missing after that
    mast = mast.loc[:, mast[start:stop].nunique() > 1]
    training = mast[start:stop]
    origins = np.linspace(stop + 12, end - HORIZON, N_ORIGINS).astype(int)
    windows = {origin: mast[origin - 12 : origin] for origin in origins}
    network = hb.learn(training, progress=False).network
    var = VAR(training.to_numpy()).fit(6, ic="bic")
    intervals = network.forecast(pd.concat(windows), HORIZON, draws=200)[HORIZON - 1 :: HORIZON]
    forecasts = {
        "hbnlib": intervals.xs("mean", axis=1, level=1).reindex(columns=mast.columns).to_numpy(),
        "statsmodels VAR": [var.forecast(window.to_numpy(), HORIZON)[-1] for window in windows.values()],
        "the last value": mast.iloc[origins - 1].to_numpy(),
    }
    truth = mast.iloc[origins + HORIZON - 1]
    metrics = {}
    for program, values in forecasts.items():
        rmse = ((truth - np.array(values)) ** 2).mean() ** 0.5
        metrics[program] = {"Spd80mN": rmse["Spd80mN"], "all columns in spreads": (rmse / training.std()).mean()}
    low, high = (intervals["Spd80mN", end].to_numpy() for end in ("low", "high"))
    metrics["hbnlib"]["within the 90% band"] = truth.Spd80mN.between(low, high).mean()
    return metrics
