"""A common interface to hbnlib's methods, pgmpy's learners and user-defined functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from pickle import PicklingError
from typing import Any, cast

import pandas as pd
from numba.core import event

import hbnlib as hb
from hbnlib.experiments import pgmpy_learners
from hbnlib.experiments.hashing import hash_object
from hbnlib.io.networks.pgmpy_models import require_pgmpy
from hbnlib.methods.base import Method
from hbnlib.methods.registry import NAMES, resolve_method
from hbnlib.utils.validation import check_choice, format_items

_PGMPY_LEARNERS = {"pgmpy-pc": pgmpy_learners.run_pc, "pgmpy-hc": pgmpy_learners.run_hill_climbing}


@dataclass(frozen=True)
class Learner:
    """A function of a table, and of `seed` if it has that parameter, that returns a graph, arcs or a `Result`.

    Parameters
    ----------
    function
        A plain function in a grid is equivalent to `Learner(function)`.
    warm_up
        If True, each worker first calls `function` on a small slice of the table, so that timings exclude imports
        and compilation. A timed call that still compiles is repeated.

    Examples
    --------
    >>> learners = {"binned": Learner(lambda table: hb.learn(hb.discretize(table, bins=3)), warm_up=True)}
    """

    function: Callable[..., Any]
    warm_up: bool = False

    def build_job(self, table: pd.DataFrame, seed: int) -> Callable[[], dict[str, Any]]:
        """Internal. Return the zero-argument callable that a worker times."""
        parameters = inspect.signature(self.function, annotation_format=Format.STRING).parameters
        options = {"seed": seed} if "seed" in parameters else {}
        return partial(_run_learner, self.function, table, options)

    def compute_cache_key(self, installed_code: str) -> str:
        """Internal. Hash the learner's code and settings.

        The keys of pgmpy's learners exclude `installed_code`, so that edits to hbnlib do not invalidate slow trials.
        """
        if self.function in _PGMPY_LEARNERS.values():
            versions = [version(package) for package in ("pgmpy", "numpy", "pandas", "scipy")]
            return hash_object([self.function.__name__, Path(pgmpy_learners.__file__).read_bytes(), versions])
        try:
            return hash_object([self.function, installed_code])
        except (PicklingError, TypeError) as error:
            raise ValueError(f"store needs a cache key, but {self.function!r} cannot be hashed: {error}.") from error


def as_learner(learner: str | Method | Learner | Callable[..., Any]) -> Learner:
    """Convert a method name, a method or a function to a `Learner`."""
    if isinstance(learner, Learner):
        return learner
    if callable(learner) and not isinstance(learner, type):
        return Learner(learner)
    if isinstance(learner, str):
        check_choice("learner", learner, [*NAMES, *_PGMPY_LEARNERS])
        if learner in _PGMPY_LEARNERS:
            require_pgmpy(f"The learner {learner!r}")
            return Learner(_PGMPY_LEARNERS[learner], warm_up=True)
    method = resolve_method(cast(str | Method, learner))
    return Learner(partial(hb.learn, method=method, progress=False), warm_up=True)


def _run_learner(function: Callable[..., Any], table: pd.DataFrame, options: dict[str, Any]) -> dict[str, Any]:
    """Call `function` and return its output as built-in types, which can be pickled and stored as JSON."""
    with event.install_recorder("numba:compile") as compilations:
        output = function(table, **options)
    return _serialize_output(output, table) | {"compiled": bool(compilations.buffer)}


def _serialize_output(output: Any, table: pd.DataFrame) -> dict[str, Any]:
    """Extract the arcs, and the counts of independence tests if there are any, from a learner's output."""
    graph = getattr(output, "cpdag", output)
    arcs = [(parent, child) for parent, child in getattr(graph, "edges", graph)]
    if unknown_nodes := {node for arc in arcs for node in arc} - set(table.columns):
        raise ValueError(
            f"The learner returned nodes that are not columns of its input table: {format_items(unknown_nodes)}."
        )
    if hasattr(graph, "is_directed") and not graph.is_directed():
        arcs += [(child, parent) for parent, child in arcs]
    serialized: dict[str, Any] = {"arcs": arcs}
    if stats := getattr(output, "stats", None):
        serialized |= {"tests": stats.tests, "highest_order": stats.highest_order}
        if test_counts := output.details.get("tests_by_order"):
            serialized |= {"conditional_tests": sum(test_counts[1:]), "high_order_tests": sum(test_counts[2:])}
    return serialized
