"""`hb.learn`: structure learning from a table."""

from collections.abc import Hashable, Mapping

from numpy.typing import ArrayLike

from hbnlib.api.problem import build_problem, create_control
from hbnlib.api.result import Result
from hbnlib.api.search_table import Lags
from hbnlib.data.interventions import Interventions
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath
from hbnlib.data.schema import Kind
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Method
from hbnlib.methods.registry import resolve_method
from hbnlib.utils.validation import create_unknown_name_error


def learn(
    table: TableOrPath,
    *,
    method: str | Method = "auto",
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
    n_jobs: int = 1,
    progress: bool | None = None,
    **misplaced: object,
) -> Result:
    """Learn the graph of a Bayesian network from a table.

    Parameters
    ----------
    table
        A pandas or polars DataFrame, or the path of a file that `read_table` can read.
    method
        One of `hb.methods.NAMES`, or a method with options, such as `hb.methods.Tabu(score="bdeu")`.
    knowledge
        Arcs that must or must not appear.
    kinds
        Column types that override type inference: "discrete", "continuous" or "ignored".
    weights
        Frequency weights: an integer number of observations for each row, or the name of a column of them.
    sampling_weights
        Alternatively, survey weights on any scale. The sample size is then Kish's effective sample size. Fractional
        `weights` are treated as sampling weights.
    cluster
        The column, or level of the index, that identifies groups of dependent rows, such as schools or patients. An
        edge must then pass a cluster-robust test. "auto" detects such an identifier, and None treats rows as
        independent.
    interventions
        For rows from experiments: the column that names the variable set in each row, missing in observational rows;
        or a boolean DataFrame with the table's index and a column for each target. It needs a score-based method.
    clean
        Exclude a row of totals, and treat unambiguous sentinel values such as -999 as missing. The graph search, and
        no estimate, also skips isolated outliers and duplicate rows and columns. A `DataWarning` names each change.
    na_values
        Values that count as missing: a list for all columns, or a list for each of some columns, as in
        `{"height": [7777, 9999], "gain": []}`. It replaces sentinel detection there, so [] keeps every value.
    lags
        For a time series, the maximum lag; 0 treats the rows as independent. "auto" selects it if the rows have times
        and are autocorrelated. Methods other than the default do so only if `time` or `groups` is given.
    time
        The column, or level of the index, that holds dates or step numbers. By default a time index or the only column
        of dates; or else, if `lags` or `groups` is given, the order of the rows.
    groups
        The column or level, or a list of them, that identifies each of several series. Lags do not cross groups.
    seed
        The same table and seed give the same graph, in any order of rows and columns and with any `n_jobs`.
    time_limit
        The timeout in seconds, after which the best graph so far is returned. `result.stats.stopped` reports it.
    n_jobs
        The number of threads, or -1 for every core.
    progress
        Whether a long search shows a progress bar. By default it does in a terminal or an interactive notebook.

    Returns
    -------
    Result
        The graph as `dag` and `cpdag`, the search statistics, and the fitted `network`.

    Raises
    ------
    ValueError
        For invalid input, an ambiguous sentinel value or an unknown keyword, before the search starts.

    Examples
    --------
    >>> import hbnlib as hb
    >>> table = hb.datasets.network("cancer").sample(20_000)
    >>> sorted(hb.learn(table, method="tabu").dag.predecessors("Xray"))
    ['Cancer']
    """
    control = create_control(time_limit, n_jobs, progress)
    method = resolve_method(method)
    for name in misplaced:
        if name in getattr(method, "__dataclass_fields__", ()):
            raise ValueError(
                f"{name} is the method's option: pass method=hb.methods.{type(method).__name__}({name}=...)."
            )
        raise create_unknown_name_error("option", name, list(learn.__kwdefaults__ or ()))
    table = to_dataframe(table)
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values, cluster, interventions=interventions)
    problem = build_problem(
        table, control, options, knowledge=knowledge, seed=seed, method=method, lags=lags, time=time, groups=groups
    )
    return Result(problem, method, table.index, knowledge)
