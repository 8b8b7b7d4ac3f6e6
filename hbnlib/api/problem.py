"""Building a validated `Problem` from the arguments of a public function, and running a search on it."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hbnlib.api.search_table import prepare_search_data
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.preparation import DataOptions
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.graphs.matrices import sort_topologically
from hbnlib.methods.base import Found, Method, Problem
from hbnlib.methods.clustered_search import run_clustered_search
from hbnlib.methods.duplicate_columns import constrain_duplicate_columns
from hbnlib.timeseries.lagged_table import add_temporal_constraints
from hbnlib.timeseries.nuisance import partial_out_covariates
from hbnlib.utils.control import Control, Stop
from hbnlib.utils.validation import check_between, check_integer


def has_node_list(dag: object) -> bool:
    """Whether `dag` lists its nodes, as a graph, a result or a network does. A list of arcs covers all columns."""
    return hasattr(getattr(dag, "dag", dag), "nodes")


def create_control(time_limit: float | None = None, n_jobs: int = 1, progress: bool | None = None) -> Control:
    """Validate the execution options and start the timer. `n_jobs=-1` means every core."""
    if time_limit is not None:
        check_between("time_limit", time_limit)
    if n_jobs == -1:
        from joblib import cpu_count

        n_jobs = cpu_count()
    check_integer("n_jobs", n_jobs, minimum=1)
    return Control(time_limit, int(n_jobs), progress)


def build_problem(
    table: pd.DataFrame,
    control: Control,
    options: DataOptions | None = None,
    *,
    knowledge: Knowledge | None = None,
    seed: int = 0,
    method: Method | None = None,
    **time_options: Any,
) -> Problem:
    """Validate the arguments, encode `table` and build the constraints. `time_options` go to `prepare_search_data`."""
    check_integer("seed", seed)
    if not isinstance(knowledge, Knowledge | None):
        raise ValueError(f"knowledge must be an hb.Knowledge, not {type(knowledge).__name__}.")
    options = replace(options or DataOptions(), variables=list_required_columns(knowledge or Knowledge()))
    encoded = prepare_search_data(table, method, **vars(options), **time_options)
    return build_problem_from_encoded(encoded, control, knowledge, seed)


def list_required_columns(knowledge: Knowledge) -> list[Hashable]:
    """Return the endpoints of the required arcs."""
    return [name for arc in knowledge.required for name in arc]


def build_problem_from_encoded(
    encoded: EncodedTable, control: Control, knowledge: Knowledge | None, seed: int
) -> Problem:
    """Build the constraints and the search table. If that differs from `encoded`, the problem's `data` is `encoded`."""
    ignored = {name: encoded.notes[name] for name, kind in encoded.kinds.items() if kind == "ignored"}
    constraints = (knowledge or Knowledge()).build_constraints(encoded.names, ignored=ignored)
    if encoded.timeline:
        constraints = add_temporal_constraints(constraints, encoded, knowledge or Knowledge())
    if encoded.values or encoded.has_missing.any():
        encoded = encoded.in_canonical_order()
    search_table = partial_out_covariates(encoded.select_search_rows())
    if search_table is encoded:
        return Problem(encoded, constraints, int(seed), control)
    return Problem(search_table.in_canonical_order(), constraints, int(seed), control, data=encoded)


def run_search(problem: Problem, method: Method) -> Found:
    """Run `method` on `problem`, with duplicate columns constrained if it requests that, and validate the result."""
    if problem.table.n_variables < 2:
        return Found(problem.constraints.required.copy(), stopped=Stop.TOO_FEW_COLUMNS)
    constraints = problem.constraints
    original_by_duplicate: dict[int, int] = {}
    if method.merges_duplicate_columns:
        constraints, original_by_duplicate = constrain_duplicate_columns(problem.table, constraints)
    constrained = replace(problem, constraints=constraints)
    result = method.run(constrained) if problem.table.clusters is None else run_clustered_search(constrained, method)
    _check_search_result(result, problem, type(method).__name__)
    for duplicate, original in original_by_duplicate.items():
        result.read_as[duplicate] = f"adjacent only to {problem.table.names[original]!r}"
    return result


def _check_search_result(result: Found, problem: Problem, method_name: str) -> None:
    """Require a DAG within the constraints: a method may be user-defined, and the kernels do not validate graphs."""
    allowed, required = problem.constraints
    arcs = getattr(result, "arcs", None)
    if not isinstance(arcs, np.ndarray) or arcs.dtype != bool or arcs.shape != allowed.shape:
        raise ValueError(f"{method_name} must return a Found whose arcs are a bool array of shape {allowed.shape}.")
    if (arcs > allowed).any() or (required > arcs).any():
        raise ValueError(f"{method_name} returned arcs that are not within problem.constraints.")
    if len(sort_topologically(np.ascontiguousarray(arcs))) < len(arcs):
        raise ValueError(f"{method_name} returned a graph with a cycle.")
