"""JSON serialization of node names and state labels of various types."""

import math
from collections.abc import Callable, Hashable
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from hbnlib.data.time_types import Harmonic, Lag, Level

_DESERIALIZERS: dict[str, Callable[[Any], Hashable]] = {
    "float": float,
    "decimal": Decimal,
    "tuple": lambda parts: tuple(map(deserialize_label, parts)),
    "interval": lambda parts: pd.Interval(*map(deserialize_label, parts)),
    "timestamp": lambda parts: pd.Timestamp(parts[0]).tz_convert(parts[1]) if parts[1] else pd.Timestamp(parts[0]),
    "timedelta": pd.Timedelta,
    "period": lambda parts: pd.Period(*parts),
    "lag": lambda parts: Lag(deserialize_label(parts[0]), int(parts[1])),
    "harmonic": lambda parts: Harmonic(*parts),
    "level": lambda parts: Level(*map(deserialize_label, parts)),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
}


def serialize_label(label: Any) -> Any:
    """Return `label` itself if JSON has its type, and otherwise a {type tag: components} object."""
    match label.item() if isinstance(label, np.generic) else label:
        case float() as number:
            return number if math.isfinite(number) else {"float": str(number)}
        case str() | int() | None as scalar:
            return scalar
        case tuple():
            return {"tuple": list(map(serialize_label, label))}
        case Lag(column, steps):
            return {"lag": [serialize_label(column), steps]}
        case Harmonic(cycle, order, is_sine):
            return {"harmonic": [cycle, order, is_sine]}
        case Level(column, state, is_factor):
            return {"level": [serialize_label(column), state, is_factor]}
        case pd.Interval():
            return {"interval": [serialize_label(label.left), serialize_label(label.right), label.closed]}
        case pd.Timestamp():
            return {"timestamp": [label.isoformat(), label.tz and str(label.tz)]}
        case pd.Timedelta():
            return {"timedelta": label.isoformat()}
        case pd.Period():
            return {"period": [str(label), label.freqstr]}
        case _ if type(label) in (date, time, Decimal):
            return {type(label).__name__.lower(): str(label)}
    raise ValueError(
        f"The label {label!r} cannot be saved: its type {type(label).__name__} is unsupported. Use a string."
    )


def deserialize_label(content: Any) -> Any:
    """The inverse of `serialize_label`."""
    if not isinstance(content, dict):
        return content
    ((tag, parts),) = content.items()
    return _DESERIALIZERS[tag](parts)
