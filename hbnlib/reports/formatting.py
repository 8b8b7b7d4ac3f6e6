"""Formatting of numbers and column names for the sentences of a report."""

import math
from collections.abc import Iterable

from hbnlib.data.time_types import Lag

_MAX_EXPONENT = 15  # beyond this decimal exponent, scientific notation is used


def plain(number: float, digits: int = 3, like: float | None = None) -> str:
    """Format a number in positional notation with thousands separators: 328,000 and not 3.28e+05.

    Parameters
    ----------
    number
        Any real number.
    digits
        The number of significant digits.
    like
        A reference value, such as a difference. `number` is rounded to the precision at which `like` has
        `digits` significant digits.

    Returns
    -------
    str
        Scientific notation is used only beyond 15 digits.

    Examples
    --------
    >>> plain(328_123.4), plain(-0.000012345), plain(2019.04, like=12.5), plain(1.5)
    ('328,000', '-0.0000123', '2019', '1.5')
    """
    if not math.isfinite(number):
        return "unknown" if math.isnan(number) else "infinite"
    exponent = math.floor(math.log10(abs(like or number or 1)))
    if abs(exponent) > _MAX_EXPONENT:
        return f"{number:.{digits}g}"
    decimals = digits - 1 - exponent
    rounded = round(number, decimals) + 0.0  # adding 0.0 converts -0.0 to 0.0
    separator = "," if abs(rounded) >= 10_000 else ""  # a year has no thousands separator
    text = f"{rounded:{separator}.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_signed(number: float) -> str:
    text = plain(number, 2)
    return f"+{text}" if number > 0 else text


def format_percentage(proportion: float) -> str:
    """Format `proportion` as an integer percentage, with decimals only near 0% and 100%.

    >>> format_percentage(0.614), format_percentage(0.0042), format_percentage(0.998), format_percentage(0.0002)
    ('61%', '0.4%', '99.8%', '0.02%')
    """
    margin = 100 * min(proportion, 1 - proportion)
    precision = min(max(margin, 0.001), 0.1) if margin < 2 else 1
    return f"{plain(100 * proportion, 1, like=precision)}%"


def format_count(number: int, noun: str) -> str:
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def quote_name(name: object) -> str:
    return f"“{name.column}” {format_count(name.steps, 'step')} earlier" if isinstance(name, Lag) else f"“{name}”"


def format_names(names: Iterable[object], max_count: int | None = 8) -> str:
    """Join the first `max_count` of `names`, or all if it is None, into a quoted list for a sentence.

    >>> print(format_names("abc"), "or", format_names("abcd", max_count=2))
    “a”, “b” and “c” or “a”, “b” and 2 more
    """
    parts = [quote_name(name) for name in names]
    if max_count is not None and len(parts) > max_count:
        parts[max_count:] = [f"{len(parts) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
