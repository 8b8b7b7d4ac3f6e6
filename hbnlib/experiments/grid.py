"""Run one trial for each combination of data set, learner and seed, and cache the results."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd
import psutil

from hbnlib.experiments.hashing import hash_installed_code, hash_object, hash_table
from hbnlib.experiments.learners import Learner, as_learner
from hbnlib.experiments.samples import disguise, hardware, mistakes
from hbnlib.experiments.worker import FINISHED, TIMED_OUT, JobResult, WorkerPool
from hbnlib.graphs.matrices import as_dag
from hbnlib.utils.atomic_write import write_atomically
from hbnlib.utils.control import Control
from hbnlib.utils.validation import check_between, check_integer

_WARM_UP_SHAPE = 500, 8
_WARM_UP_TIMEOUT = 600  # seconds; allows for compilation on a slow, loaded machine

_TEST_COLUMNS = ["tests", "conditional_tests", "high_order_tests", "highest_order"]
_COUNT_COLUMNS = ["edges", "missing", "extra", "reversed", "shd", *_TEST_COLUMNS]
_LABEL_COLUMNS = ["dataset", "learner", "seed", "rows", "variables"]
COLUMNS = [*_LABEL_COLUMNS, "status", "seconds", *_COUNT_COLUMNS, "time_limit", "detail", "table"]
DTYPES = {"seconds": "float64", "time_limit": "float64"} | dict.fromkeys(
    ["seed", "rows", "variables", *_COUNT_COLUMNS], "Int64"
)


@dataclass(frozen=True)
class _Trial:
    labels: dict[str, Any]
    learner: Learner
    table: pd.DataFrame
    true_dag: nx.DiGraph | None
    cache_path: Path | None  # None if results are not cached


def run(
    datasets: Mapping[str, Any],
    learners: Mapping[str, Any] | Iterable[Any],
    *,
    seeds: Iterable[int] = (0,),
    time_limit: float | None = 600,
    memory_limit: float | None = None,
    store: str | os.PathLike[str] | None = None,
    n_jobs: int = 1,
    progress: bool | None = None,
    on_cell: Callable[[pd.DataFrame], Any] | None = None,
) -> pd.DataFrame:
    """Run each learner on each data set and seed, in a separate process, on shuffled and renamed columns.

    Parameters
    ----------
    datasets
        By name: a DataFrame, a pair of a DataFrame and its true DAG, or a function of the seed that returns either.
        `sampled` makes such a function.
    learners
        By name, or in a list: a method of `hb.learn`, "pgmpy-pc", "pgmpy-hc", a function of a table, or a `Learner`.
    seeds
        Each seed determines the sample, the permutation of its columns, and the seed passed to the learner.
    time_limit, memory_limit
        Limits per trial in seconds and gigabytes, including child processes. A trial that exceeds either is killed.
        `memory_limit` defaults to the available memory.
    store
        A cache directory for trials that finished or timed out. A later run reuses a result if the code, data,
        settings and hardware are unchanged.
    n_jobs
        The number of concurrent trials (joblib), or -1 for one per core. Concurrent trials distort the timings.
    progress
        Show a progress bar. By default only in a terminal or a live notebook.
    on_cell
        A callback that receives each trial's row on completion, for example to checkpoint a long run.

    Returns
    -------
    DataFrame
        One row per trial. `status` is "finished", "out of time", "out of memory" or "failed", and `detail`
        gives the cause. `table` is a hash of the data.

    Examples
    --------
    >>> from hbnlib.experiments import sampled
    >>> grid = run({"asia": sampled("asia", 1000)}, {"no arcs": lambda table: []}, seeds=[0, 1])
    >>> grid[["seed", "status", "missing", "extra"]].to_numpy().tolist()
    [[0, 'finished', 8, 0], [1, 'finished', 8, 0]]
    """
    from joblib import Parallel, delayed, effective_n_jobs

    for option, limit in [("time_limit", time_limit), ("memory_limit", memory_limit)]:
        if limit is not None:
            check_between(option, limit)
    if n_jobs != -1:
        check_integer("n_jobs", n_jobs, minimum=1)
    trials = _plan_trials(datasets, _resolve_learners(learners), seeds, store, [time_limit, memory_limit])
    rows: dict[int, dict[str, Any]] = {}

    def record_result(index: int, result: JobResult) -> None:
        rows[index] = _build_row(trials[index], result) | {"time_limit": time_limit}
        if on_cell:
            on_cell(_build_frame([rows[index]]))

    for index, trial in enumerate(trials):
        if trial.cache_path and trial.cache_path.exists():
            record_result(index, JobResult(**json.loads(trial.cache_path.read_text())))
    pending = [index for index in range(len(trials)) if index not in rows]
    memory_per_worker = 0.9 * psutil.virtual_memory().available / min(effective_n_jobs(n_jobs), os.cpu_count() or 1)
    max_bytes = memory_per_worker if memory_limit is None else memory_limit * 1e9

    with closing(WorkerPool()) as workers, Control(progress=progress).bar("cells", len(pending)) as report_progress:
        tasks = (delayed(_run_trial)(index, trials[index], workers, time_limit, max_bytes) for index in pending)
        for index, result in Parallel(n_jobs, prefer="threads", batch_size=1, return_as="generator_unordered")(tasks):
            # Failures may be transient, so they are not cached.
            if (cache_path := trials[index].cache_path) and result.status in (FINISHED, TIMED_OUT):
                with write_atomically(cache_path) as temporary_path:
                    temporary_path.write_text(json.dumps(asdict(result)))
            record_result(index, result)
            report_progress(1)
    return _build_frame([rows[index] for index in range(len(trials))])


def _resolve_learners(learners: Mapping[str, Any] | Iterable[Any]) -> dict[str, Learner]:
    if not isinstance(learners, Mapping):
        requested = [learners] if isinstance(learners, str) else list(learners)
        learners = {getattr(learner, "__name__", str(learner)): learner for learner in requested}
        if len(learners) < len(requested):
            raise ValueError("Two learners have the same name. Pass a dict that names each one.")
    return {name: as_learner(learner) for name, learner in learners.items()}


def _plan_trials(
    datasets: Mapping[str, Any],
    learners: dict[str, Learner],
    seeds: Iterable[int],
    store: str | os.PathLike[str] | None,
    limits: list[float | None],
) -> list[_Trial]:
    """Build every trial with its table, so that invalid input raises before any learner runs."""
    if not isinstance(datasets, Mapping):
        raise ValueError("datasets must be a dict from each name to a table, or to a function such as sampled(...).")
    if not isinstance(seeds, Iterable):
        raise ValueError(f"seeds must be an iterable of integers, such as range(5), not {seeds!r}.")
    seeds = list(seeds)
    for seed in seeds:
        check_integer("Each of seeds", seed)
    learner_keys = {}
    if store is not None:
        Path(store).mkdir(parents=True, exist_ok=True)
        installed_code = hash_installed_code()
        learner_keys = {
            name: hash_object([learner.compute_cache_key(installed_code), limits, hardware()])
            for name, learner in learners.items()
        }
    trials = []
    for dataset, source in datasets.items():
        for seed in seeds:
            table, true_dag = disguise(*_load_sample(dataset, source, seed), seed=seed)
            table_hash = hash_table(table)
            labels = {
                "dataset": dataset,
                "seed": seed,
                "rows": len(table),
                "variables": table.shape[1],
                "table": table_hash,
            }
            for name, learner in learners.items():
                cache_path = None if store is None else Path(store, f"{learner_keys[name]}-{table_hash}-{seed}.json")
                trials.append(_Trial(labels | {"learner": name}, learner, table, true_dag, cache_path))
    return trials


def _load_sample(name: str, source: Callable[[int], Any] | Any, seed: int) -> tuple[pd.DataFrame, nx.DiGraph | None]:
    sample = source(seed) if callable(source) else source
    table, true_dag = sample if isinstance(sample, tuple) else (sample, None)
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"Data set {name!r} is a {type(table).__name__}. Pass a DataFrame, or sampled(network, rows).")
    return table, None if true_dag is None else as_dag(true_dag)


def _run_trial(
    index: int, trial: _Trial, workers: WorkerPool, timeout: float | None, max_bytes: float
) -> tuple[int, JobResult]:
    """Run a trial in a worker, after a warm-up if the learner requests one. Return `index` and the result."""
    seed = trial.labels["seed"]
    with workers.acquire_worker() as worker:
        # Warm up once per data set, because different column types need different kernels.
        warm_up_key = (trial.labels["learner"], trial.labels["dataset"])
        if trial.learner.warm_up and warm_up_key not in worker.completed_warm_ups:
            warm_up_table = trial.table.iloc[: _WARM_UP_SHAPE[0], : _WARM_UP_SHAPE[1]]
            result = worker.run_job(trial.learner.build_job(warm_up_table, seed), _WARM_UP_TIMEOUT, max_bytes)
            if not worker.is_running:
                return index, result
            worker.completed_warm_ups.add(warm_up_key)
        result = worker.run_job(trial.learner.build_job(trial.table, seed), timeout, max_bytes)
        if trial.learner.warm_up and result.status == FINISHED and result.value["compiled"]:
            # The warm-up missed a kernel, so the timing includes compilation.
            result = worker.run_job(trial.learner.build_job(trial.table, seed), timeout, max_bytes)
        return index, result


def _build_row(trial: _Trial, result: JobResult) -> dict[str, Any]:
    row = trial.labels | {"status": result.status, "seconds": result.seconds, "detail": result.detail}
    if result.status == FINISHED:
        arcs = list(map(tuple, result.value["arcs"]))  # JSON stores them as lists
        row |= result.value | {"edges": len(set(map(frozenset, arcs)))}
        if trial.true_dag is not None:
            row |= mistakes(arcs, trial.true_dag)
    return row


def _build_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype(DTYPES)
