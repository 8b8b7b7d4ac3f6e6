"""Repeated timing of a call. The R and Java runners use the same stopping rule."""

import time
from collections.abc import Callable, Iterator
from typing import Any

MAX_REPEATS = 5
TIME_BUDGET_SECONDS = 3.0


def time_calls(call: Callable[[], Any]) -> Iterator[tuple[float, Any]]:
    """Yield the duration and return value of up to MAX_REPEATS calls, until TIME_BUDGET_SECONDS have elapsed."""
    total_seconds = 0.0
    for _ in range(MAX_REPEATS):
        start_time = time.perf_counter()
        value = call()
        seconds = time.perf_counter() - start_time
        yield seconds, value
        total_seconds += seconds
        if total_seconds >= TIME_BUDGET_SECONDS:
            return
