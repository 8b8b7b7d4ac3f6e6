"""Validation and parsing of arguments, and formatting of errors and warnings."""

import ast
import dis
import os
import traceback
import warnings
from collections.abc import Collection, Hashable, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class DataWarning(UserWarning):
    """Part of a table was dropped, or was interpreted in a way that the user should verify."""


def emit_data_warning(lines: list[str]) -> None:
    """Emit one `DataWarning` with `lines`, if there are any, attributed to the first caller outside the package."""
    if lines:
        warnings.warn("\n".join(lines), DataWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))


def is_input_error(error: Exception) -> bool:
    """Return whether `error` is a ValueError from a `raise` statement in this package, which reports invalid input.

    A ValueError from another library, or from an operation such as unpacking, is an internal error.
    """
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or not isinstance(error, ValueError):
        return False
    code = entry.tb_frame.f_code
    operation = dis.opname[code.co_code[entry.tb_lasti]]
    return code.co_filename.startswith(_PACKAGE_PREFIX) and operation == "RAISE_VARARGS"


def describe_error(error: Exception) -> str:
    """Return the message of an input error or an OSError, or the traceback of an internal error."""
    if is_input_error(error) or isinstance(error, OSError):
        return str(error)
    return "Internal error. Please report it with this traceback.\n" + "".join(traceback.format_exception(error))


def format_items(items: Iterable[object], max_items: int = 8) -> str:
    """Join the reprs of the first `max_items` items, and append the number of omitted items.

    >>> format_items("abc", max_items=2)
    "'a', 'b' and 1 more"
    """
    items = list(items)
    suffix = f" and {len(items) - max_items} more" if len(items) > max_items else ""
    return ", ".join(map(repr, items[:max_items])) + suffix


def create_unknown_name_error(kind: str, name: object, known: Collection[Hashable]) -> ValueError:
    """Create the error for a `name` that is not in `known`, suggesting the closest match.

    >>> print(create_unknown_name_error("column", "Age", ["age", "mass"]))
    Unknown column 'Age'. Did you mean 'age'? Known: 'age', 'mass'.
    """
    names_by_casefold = {str(known_name).casefold(): known_name for known_name in known}
    matches = get_close_matches(str(name).casefold(), names_by_casefold, n=1)
    hint = f" Did you mean {names_by_casefold[matches[0]]!r}?" if matches else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} Known: {format_items(known, max_items=15)}.")


def check_choice(option: str, value: object, choices: Collection[Hashable]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if not isinstance(value, Hashable) or value not in choices:
        raise create_unknown_name_error(option, value, choices)


def check_integer(option: str, value: object, minimum: int = 0) -> None:
    """Raise ValueError unless `value` is an integer of at least `minimum`. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{option} must be an integer of at least {minimum}, not {value!r}.")


def check_between(
    option: str, value: object, low: float = 0, high: float = float("inf"), include_low: bool = False
) -> None:
    """Raise ValueError unless `low` < `value` < `high`. With `include_low`, `value` may equal `low`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else float("nan")
    if not (low < number < high or (include_low and number == low)):
        bounds = f"at least {low}" if include_low else f"above {low}"
        if high < float("inf"):
            bounds += f" and below {high}"
        raise ValueError(f"{option} must be a number {bounds}, not {value!r}.")


class Options:
    """The base of methods, scores and priors. An unknown keyword raises a ValueError that names the closest field."""

    def __new__(cls, *values: object, **options: object) -> Self:
        known = list(getattr(cls, "__dataclass_fields__", options))
        for name in options:
            if name not in known:
                raise create_unknown_name_error(f"{cls.__name__} option", name, known)
        return super().__new__(cls)


def parse_value(text: str) -> Any:
    """Parse a command-line value as a Python literal, or return `text` unchanged if it is not one.

    >>> [parse_value(text) for text in ("7", "True", "[0.1, 0.5]", "alarm")]
    [7, True, [0.1, 0.5], 'alarm']
    """
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text
