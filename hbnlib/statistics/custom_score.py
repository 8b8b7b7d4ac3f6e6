"""Adapts a user's score function, which takes a DataFrame and column names, to variable indices."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.function_scorer import FamilyScore

_MAX_EXPANDED_CELLS = 50_000_000  # bounds the memory when weights are expanded to repeated rows


def check_signature(function: Callable[..., float]) -> None:
    """Raise ValueError if `function` cannot be called as a score, so that it fails before the search starts."""
    if not callable(function):
        raise ValueError(f"A score's function must be callable, not {function!r}.")
    try:
        _get_signature(function).bind(None, None, None, **({"weights": None} if _accepts_weights(function) else {}))
    except TypeError as error:
        raise ValueError(
            f"A score's function is called as function(table, child, parents), and this one cannot be: {error}. "
            "It receives the table because resampling and imputation change the rows."
        ) from None


def adapt_to_indices(function: Callable[..., float], table: EncodedTable, arc_penalty: float) -> FamilyScore:
    """Return `function` bound to `table`, taking variable indices, with `arc_penalty` subtracted per parent."""
    if _accepts_weights(function):
        function = partial(function, weights=np.ones(table.n_rows) if table.weights is None else table.weights.copy())
    elif table.weights is not None:
        if (table.weights % 1).any() or table.size * table.n_variables > _MAX_EXPANDED_CELLS:
            raise ValueError(
                "The row weights cannot be expanded to repeated rows, because they are fractional (sampling weights or "
                "imputed rows) or too large. Give the score's function a fourth parameter, named weights."
            )
        table = table.take(np.repeat(np.arange(table.n_rows), table.weights.astype(np.int64)))
    frame = table.to_frame().reset_index(drop=True)
    names = table.names

    def score_family(child: int, parents: tuple[int, ...]) -> float:
        parent_names = [names[parent] for parent in parents]
        value = function(frame, names[child], parent_names)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(
                f"The score of {names[child]!r} given {parent_names} must be a finite number, not {value!r}. "
                "To exclude families, use hb.Knowledge or max_parents."
            )
        return float(value) - arc_penalty * len(parents)

    return score_family


def _accepts_weights(function: Callable[..., float]) -> bool:
    return "weights" in _get_signature(function).parameters


def _get_signature(function: Callable[..., float]) -> inspect.Signature:
    # Annotations stay strings, because they may refer to names that are not imported.
    return inspect.signature(function, annotation_format=Format.STRING)
