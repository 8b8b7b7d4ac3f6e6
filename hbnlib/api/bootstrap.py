"""`hb.bootstrap`: edge confidence from structure learning on many resamples."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike

from hbnlib.api.confidence import Confidence
from hbnlib.api.problem import build_problem, create_control, run_search
from hbnlib.api.search_table import Lags
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.interventions import Interventions
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath
from hbnlib.data.resampling import is_usable, reorder_variables, resample
from hbnlib.data.schema import Kind
from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.interventions import constrain_by_interventions
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Method, Problem
from hbnlib.methods.registry import resolve_method
from hbnlib.methods.scored import ScoredMethod
from hbnlib.scores import Adaptive, resolve_score
from hbnlib.utils.control import Control, Stop
from hbnlib.utils.validation import check_between, check_choice, check_integer

# A z-score then varies by 0.5 between resamples, so an edge's presence increases with its z-score at about the same
# rate as its probability does.
_DEFAULT_FRACTION = 0.8


class _DiscountedAdaptive(Adaptive):
    """The adaptive score with a reduced `arc_penalty`."""

    def __post_init__(self) -> None:
        """Skip validation, because `arc_penalty` may be negative."""


@dataclass(frozen=True)
class _CancellableControl(Control):
    """Lets the main thread, which alone receives Ctrl-C, cancel the searches of the worker threads."""

    # Non-empty once cancelled. A threading.Event could not be pickled for a cluster.
    cancelled: list[bool] = field(default_factory=list)

    @property
    def expired(self) -> bool:
        return bool(self.cancelled) or super().expired


def bootstrap(
    table: TableOrPath,
    *,
    method: str | Method = "auto",
    resamples: int = 200,
    fraction: float | None = None,
    with_replacement: bool = False,
    knowledge: Knowledge | None = None,
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    cluster: Hashable = "auto",
    interventions: Interventions = None,
    clean: bool = True,
    na_values: NaValues = None,
    lags: Lags = "auto",
    time: Hashable = None,
    groups: Hashable | list[Hashable] = None,
    seed: int = 0,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Confidence:
    """Learn a graph on each of many resamples, and count how often each edge and direction is selected.

    By default a resample is 80% of the rows, drawn without replacement, because the duplicate rows of the classical
    bootstrap cause false edges. The columns are shuffled too. The default learner reduces its arc penalty in
    proportion to the sample size, so that an edge's presence approximates the probability that it is true.
    A time series is resampled in blocks of consecutive rows, each row with its lagged values. Clustered rows are
    resampled as entire clusters.

    Parameters
    ----------
    table
        As in `hb.learn`.
    method, knowledge, kinds, weights, sampling_weights, cluster, interventions, clean, na_values, lags, time, groups
        As in `learn`.
    progress
        Whether to show a progress bar, as in `learn`.
    resamples
        The number of graphs to learn.
    fraction
        The size of a resample as a proportion of the table: by default 0.8, or 1 with replacement.
    with_replacement
        Sample with replacement, as the classical bootstrap does.
    seed
        The same table and seed give the same result, in any order of rows and columns and with any `n_jobs`.
    time_limit
        The timeout in seconds for each resample, after which its best graph so far is used. `cut_short` counts the
        resamples that timed out.
    n_jobs
        The number of threads, or -1 for every core. By default 1, or the setting of an enclosing
        `joblib.parallel_config`, which can also send the resamples to a Dask cluster.

    Returns
    -------
    Confidence
        Each edge's presence and direction, and the consensus graphs.

    Examples
    --------
    >>> import hbnlib as hb
    >>> table = hb.datasets.college_plans()[["SEX", "SES", "PE"]]
    >>> hb.bootstrap(table, method="hc", knowledge=hb.Knowledge(roots=["SEX", "SES"])).table
      source target  presence  direction
    0    SES     PE       1.0        1.0
    1    SEX     PE       1.0        1.0
    """
    method = resolve_method(method)
    control = create_control(time_limit, 1 if n_jobs is None else n_jobs, progress)
    check_integer("resamples", resamples, minimum=1)
    check_choice("value of with_replacement", with_replacement, (False, True))
    if fraction is None:
        fraction = 1.0 if with_replacement else _DEFAULT_FRACTION
    if not (with_replacement and fraction == 1):
        check_between("fraction", fraction, high=1)
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values, cluster, interventions=interventions)
    problem = build_problem(
        to_dataframe(table),
        control,
        options,
        knowledge=knowledge,
        seed=seed,
        method=method,
        lags=lags,
        time=time,
        groups=groups,
    )
    return run_bootstrap(problem, method, resamples, fraction, with_replacement, n_jobs)


def run_bootstrap(
    problem: Problem,
    method: Method,
    resamples: int,
    fraction: float = _DEFAULT_FRACTION,
    with_replacement: bool = False,
    n_jobs: int | None = None,
) -> Confidence:
    """Run `method` on `resamples` resamples of `problem`, and count the edges of the learned CPDAGs."""
    control = problem.control
    worker_control = _CancellableControl(control.time_limit, progress=False)
    problem = prepare_resampling(replace(problem, control=worker_control), method)
    resample_method = method if with_replacement else _discount_arc_penalty(method, fraction, problem.table)
    tasks = (
        delayed(learn_resample)(problem, resample_method, fraction, with_replacement, resample_index)
        for resample_index in range(resamples)
    )
    adjacent_counts, directed_counts = np.zeros((2, *problem.constraints.allowed.shape), np.int32)
    timeout_count = 0
    try:
        results = Parallel(n_jobs, prefer="threads", return_as="generator")(tasks)
        with control.bar("resamples", resamples) as report_progress:
            for cpdag, stop_reason in results:
                adjacent_counts += cpdag | cpdag.T
                directed_counts += cpdag & ~cpdag.T
                timeout_count += stop_reason is Stop.TIME_LIMIT
                report_progress(1)
    finally:
        worker_control.cancelled.append(True)
    return Confidence(adjacent_counts, directed_counts, resamples, timeout_count, problem, method)


def prepare_resampling(problem: Problem, method: Method) -> Problem:
    """Sort the rows and fit the mixtures once, so that every resample has the same variables as the full table."""
    problem = replace(problem, table=problem.table.in_canonical_order())
    table = problem.table
    mixtures = method.find_mixtures(problem) if isinstance(method, ScoredMethod) and table.n_variables > 1 else {}
    return replace(problem, clusters={table.names[variable]: mixture for variable, mixture in mixtures.items()})


def _discount_arc_penalty(method: Method, fraction: float, table: EncodedTable) -> Method:
    """Scale the penalty of an arc by `fraction`, because a subsample has that fraction of the arc's likelihood gain.

    An edge whose gain equals its penalty on the full data has probability 0.5, and is then selected in about 50% of the
    subsamples. The penalty is that of an arc with one parameter. Scores other than `Adaptive`, and independence tests,
    have no such interpretation and are not changed.
    """
    if not isinstance(method, ScoredMethod) or not isinstance(score := resolve_score(method.score), Adaptive):
        return method
    penalty = score.compute_arc_penalty(table)
    parameter_penalty = np.log(max(table.size, 1)) / 2
    discount = min((1 - fraction) * (penalty + parameter_penalty), penalty)
    score_options = vars(score) | {"arc_penalty": score.arc_penalty - discount}
    return replace(method, score=_DiscountedAdaptive(**score_options))


def learn_resample(
    problem: Problem, method: Method, fraction: float, with_replacement: bool, resample_index: int
) -> tuple[np.ndarray, Stop]:
    """Return the adjacency matrix of the CPDAG learned on resample `resample_index`, and why its search stopped."""
    rng = np.random.default_rng([problem.seed, resample_index])
    # Methods break ties by column index. With a fixed order, an arbitrary choice would be the same in every resample.
    order = rng.permutation(problem.table.n_variables)
    table = resample(problem.table, fraction, with_replacement, rng)
    order = order[is_usable(table)[order]]
    control = replace(problem.control, started=time.perf_counter())
    table, constraints = reorder_variables(table, problem.constraints, order)
    search_seed = int(rng.integers(2**31))
    search_result = run_search(Problem(table, constraints, search_seed, control, problem.clusters), method)
    arcs = problem.constraints.required.copy()
    arcs[np.ix_(order, order)] = search_result.arcs
    constraints = constrain_by_interventions(problem.constraints, arcs, problem.table.is_intervened)
    return compute_cpdag(arcs, constraints), search_result.stopped
