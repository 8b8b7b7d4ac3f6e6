"""Automatic checking of answers to the course's exercises."""

from collections.abc import Iterable, Iterator, Set
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

RIGHT = "Right."
_WRONG = "Not yet."
TO_DO = "Still to do: put your answer in place of the ... and run both cells again."
_ROUNDING_TOLERANCE = 0.03  # the relative error that rounding intermediate values to two digits can explain
_ARRAY = np.ndarray | pd.Series | pd.Index | pd.DataFrame


def check(answer: Any, expected: Any, *, hint: str, tolerance: float = 0.001) -> None:
    """Print whether `answer` is correct. It neither raises nor reveals `expected`, so a notebook runs to its end.

    A type mismatch and a nearly correct answer get specific feedback. Any other wrong answer gets only `hint`.

    Parameters
    ----------
    answer
        The student's answer, or `...` for none yet. A set of arcs may come as a list, a graph or `dag.edges`.
    expected
        The correct answer. Lists, arrays and dicts are compared item by item.
    hint
        The text to print for a wrong answer.
    tolerance
        The absolute tolerance for numbers.

    Examples
    --------
    >>> check([0.333, True], [1 / 3, True], hint="Count again.")
    Right.
    >>> check(0.5, 1 / 3, hint="Count again.")
    Not yet. Count again.
    >>> check("1/3", 1 / 3, hint="Count again.")
    Not yet. The form is wrong: where a number belongs, you have text.
    """
    if _contains_ellipsis(answer):
        print(TO_DO)
        return
    try:
        pairs = list(_iter_leaf_pairs(answer, expected))
    except _TypeMismatchError as error:
        print(f"{_WRONG} The form is wrong: {error}.")
        return
    mismatches = [pair for pair in pairs if not _is_close(*pair, tolerance)]
    if mismatches:
        print(f"{_WRONG} {_build_feedback(mismatches, len(pairs), hint, tolerance)}")
    else:
        print(RIGHT)


class _TypeMismatchError(Exception):
    """The answer's type or shape differs from that of the expected value."""


def _contains_ellipsis(answer: object) -> bool:
    if isinstance(answer, list | tuple | dict | set):
        return any(map(_contains_ellipsis, answer.values() if isinstance(answer, dict) else answer))
    return answer is ...


def _describe_type(value: object) -> str:
    if isinstance(value, list | tuple | range):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, _ARRAY):
        name = "a DataFrame" if isinstance(value, pd.DataFrame) else "a Series" if hasattr(value, "loc") else "an array"
        return f"{name} of shape {value.shape}"
    descriptions = {bool | np.bool_: "True or False", Real: "a number", str: "text", type(None): "None"}
    matches = (description for value_type, description in descriptions.items() if isinstance(value, value_type))
    return next(matches, f"a {type(value).__name__}")


def _iter_leaf_pairs(answer: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each scalar or set in `answer` with its counterpart in `expected`."""
    # The error describes both values before any conversion, as the student sees them.
    error = _TypeMismatchError(f"where {_describe_type(expected)} belongs, you have {_describe_type(answer)}")
    if isinstance(answer, _ARRAY) and isinstance(expected, _ARRAY) and answer.shape != expected.shape:
        raise error
    answer = _to_builtin(answer)
    expected = _to_builtin(expected)
    if isinstance(expected, set) and (isinstance(answer, list | set) or (isinstance(answer, dict) and not answer)):
        yield _to_set(answer, expected), expected
    elif isinstance(expected, dict) and isinstance(answer, dict):
        if answer.keys() != expected.keys():
            raise _TypeMismatchError(f"the keys should be {', '.join(map(repr, expected))}")
        for key in expected:
            yield from _iter_leaf_pairs(answer[key], expected[key])
    elif isinstance(expected, list) and isinstance(answer, list) and len(answer) == len(expected):
        for actual_item, expected_item in zip(answer, expected, strict=True):
            yield from _iter_leaf_pairs(actual_item, expected_item)
    elif _describe_type(answer) == _describe_type(expected) or (
        isinstance(answer, Real) and isinstance(expected, Real)
    ):
        yield answer, expected  # 1 is accepted for True
    else:
        raise error


def _to_builtin(value: Any) -> Any:
    """Convert the outermost level of `value` to a built-in list, set or scalar."""
    if isinstance(value, _ARRAY | np.generic):
        array = np.asarray(value)
        return list(array) if array.ndim else array.item()
    if isinstance(value, nx.Graph | Set):
        return set(getattr(value, "edges", value))
    return list(value) if isinstance(value, tuple | range) else value


def _to_set(members: Iterable[Any], expected: set[Any]) -> set[Any]:
    """Convert `members` to a set, and check that they have the types of the members of `expected`."""
    try:
        answer = {tuple(member) if isinstance(member, list | np.ndarray) else member for member in members}
    except TypeError:
        raise _TypeMismatchError("the members of your set are nested too deeply") from None
    expected_types = set(map(_describe_type, expected))
    if expected and (other_types := set(map(_describe_type, answer)) - expected_types):
        raise _TypeMismatchError(f"each member should be {min(expected_types)}, and one of yours is {min(other_types)}")
    return answer


def _is_close(answer: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, Real):
        return abs(float(answer) - float(expected)) <= tolerance
    return bool(answer == expected)


def _build_feedback(mismatches: list[tuple[Any, Any]], n_values: int, hint: str, tolerance: float) -> str:
    if all(isinstance(expected, float) for _, expected in mismatches):
        if all(abs(e) <= 1 < abs(a) and _is_close(a / 100, e, tolerance) for a, e in mismatches):
            return "The idea is right. Give a proportion from 0 to 1, and not a percentage."
        # The limit is independent of `tolerance`, which allows for sampling error and not for rounding.
        if all(_is_close(a, e, _ROUNDING_TOLERANCE * abs(e)) or a == round(e, 2) != 0 for a, e in mismatches):
            return f"You are close. If you rounded, keep more digits. If not: {hint}"
    if len(mismatches) < n_values:
        return f"Of the {n_values} values, you have {n_values - len(mismatches)} right. {hint}"
    actual, expected = mismatches[0]
    if isinstance(expected, set) and n_values == 1:
        if _to_undirected(actual) == _to_undirected(expected):
            return f"You join the right pairs, but not all in the right direction. {hint}"
        if len(actual ^ expected) == 1 and actual & expected:
            return f"You are close: one member is {'missing' if actual < expected else 'too many'}. {hint}"
    return hint


def _to_undirected(members: set[Any]) -> set[Any]:
    return {frozenset(member) if isinstance(member, tuple) else member for member in members}
