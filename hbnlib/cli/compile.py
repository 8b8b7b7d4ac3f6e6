"""`hbnlib compile`: fill the kernel cache by calling each algorithm on small tables."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import hbnlib as hb
from hbnlib.utils.jit import CACHE_DIRECTORY


def main(options: Namespace) -> int:
    if CACHE_DIRECTORY is None:
        raise ValueError("There is no cache directory for compiled code. Set NUMBA_CACHE_DIR to a writable directory.")
    steps: dict[str, Callable[[pd.DataFrame], object]] = {
        **{method: partial(hb.learn, method=method, progress=False) for method in hb.methods.NAMES},
        "scores and tests": _run_scores_and_tests,
        "fitting and inference": _run_fitting_and_inference,
        "the posterior over graphs": _run_model_averaging,
    }
    tables = _build_tables()
    for name, run_step in steps.items():
        start_time = time.perf_counter()
        for table in tables:
            # Some algorithms reject some column types, or missing values.
            with warnings.catch_warnings(action="ignore"), suppress(ValueError):
                run_step(table)
        print(f"{name:<28}{time.perf_counter() - start_time:6.1f} s", flush=True)
    print(f"The compiled code is in {CACHE_DIRECTORY}.")
    return 0


def _build_tables() -> list[pd.DataFrame]:
    """Build discrete, continuous, mixed and Gaussian mixture tables, each complete and with missing values."""
    discrete = hb.datasets.network("survey").sample(600).iloc[:, :5]
    pima = hb.datasets.pima().iloc[:, -5:]
    complete = [discrete, pima.drop(columns="diabetes"), pima, hb.datasets.blur(discrete, sd=0.1)]
    return [*complete, *(table.mask(np.random.default_rng(0).random(table.shape) < 0.05) for table in complete)]


def _run_scores_and_tests(table: pd.DataFrame) -> None:
    a, b, c, *_ = table.columns
    hb.independence_test(table, a, b, given=[c])
    hb.mutual_information(table, a, b)
    hb.score([(a, b)], table)
    hb.learn(table, method=hb.methods.HillClimbing(score=lambda table, child, parents: 0.0), progress=False)


def _run_fitting_and_inference(table: pd.DataFrame) -> None:
    a, b, c, *_ = table.columns
    network = hb.learn(table, progress=False).network
    rows = table.dropna()
    network.query(a, evidence={b: rows[b].iloc[0]})
    network.marginals()
    network.predict(table, a)
    network.sample(10)
    network.impute(table)
    network.discretized().marginals()
    network.log_likelihood(table)
    network.estimate(a, evidence={b: rows[b].iloc[0]}, draws=100)
    hb.fit([("latent", a), ("latent", b), (b, c)], table, hidden={"latent": 2}, restarts=1)


def _run_model_averaging(table: pd.DataFrame) -> None:
    hb.bootstrap(table, resamples=2, progress=False)
    hb.structure_posterior(table.iloc[:, :3])
    hb.structure_posterior(table, method="mcmc", draws=100)
