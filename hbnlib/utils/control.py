"""The execution context of a search (time limit, threads, progress and Ctrl-C), and the reasons why it stops."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TextIO

SLICE_SECONDS = 0.05  # the target duration of a kernel call, which Ctrl-C cannot interrupt
_MAX_BUDGET = 2**20  # prevents overflow of the budget when steps take no measurable time
PROGRESS_DELAY_SECONDS = 2.0  # shorter work shows no progress bar

_is_inside_map = ContextVar("is_inside_map", default=False)


def is_interactive() -> bool:
    """Return whether the process runs in a terminal or a live notebook, and not as a batch job."""
    if os.environ.get("HBNLIB_QUIET"):
        return False
    if "ipykernel" in sys.modules:
        # The Jupyter server sets this variable; papermill and nbval do not.
        return "JPY_SESSION_NAME" in os.environ
    return sys.stderr is not None and sys.stderr.isatty()


def get_progress_stream() -> TextIO:
    """Return stderr, or stdout in a notebook, where stderr's red background would outlast the progress bar."""
    return sys.stdout if "ipykernel" in sys.modules else sys.stderr


@dataclass(frozen=True)
class Control:
    """The execution context of one call. It does not affect the result unless the time limit is reached."""

    time_limit: float | None = None
    n_jobs: int = 1
    progress: bool | None = None  # None shows a progress bar only in an interactive session
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def expired(self) -> bool:
        return self.time_limit is not None and self.seconds >= self.time_limit

    def inner(self) -> Control:
        """Return a context for a nested task: the same deadline, one thread and no progress bar."""
        return replace(self, n_jobs=1, progress=False)

    @contextmanager
    def bar(self, unit: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
        """Open a progress bar, and yield a function that advances it by a number of units."""
        show_progress = is_interactive() if self.progress is None else self.progress
        if not show_progress:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(
            total=total, unit=f" {unit}", file=get_progress_stream(), delay=PROGRESS_DELAY_SECONDS, leave=False
        ) as bar:
            yield bar.update

    def drive(self, advance: Callable[[int], bool], unit: str, total: int | None = None) -> bool:
        """Run until complete: call `advance(budget)` until it returns True. Return False on a timeout.

        `advance` does at most `budget` units of work. Its result must not depend on how the work is divided.
        """
        budget = 1
        with self.bar(unit, total) as report_progress:
            while not self.expired:
                start_time = time.perf_counter()
                if advance(budget):
                    return True
                report_progress(budget)
                scale_factor = SLICE_SECONDS / max(time.perf_counter() - start_time, 1e-6)
                budget = min(max(1, int(budget * min(scale_factor, 4))), _MAX_BUDGET)
        return False

    def map[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
        """Apply `function` to each item on up to `n_jobs` threads, and return the results in order.

        A nested call runs serially, because it would wait for pool threads that are all waiting for it.
        """
        items = list(items)
        if self.n_jobs == 1 or len(items) < 2 or _is_inside_map.get():
            return [function(item) for item in items]

        def run_task(item: Item) -> Output:
            with _is_inside_map.set(True):
                return function(item)

        if len(items) > self.n_jobs:
            return list(self.threads.map(run_task, items))
        other_results = self.threads.map(run_task, items[1:])  # the first item runs here, which saves waking a thread
        return [run_task(items[0]), *other_results]

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        """The thread pool. It is reused, since starting a thread takes longer than many tasks, and ends with `self`."""
        return ThreadPoolExecutor(self.n_jobs)


class Stop(StrEnum):
    """The reason why a search stopped. Each member equals its string value and is displayed as that string.

    "round limit" means that a search that alternates with imputing missing values or latent states still changed an
    edge in its last round. `hb.bootstrap` shows which edges are stable.

    Examples
    --------
    >>> Stop.TIME_LIMIT
    'time limit'
    """

    CONVERGED = "converged"
    TIME_LIMIT = "time limit"
    ROUND_LIMIT = "round limit"
    TOO_FEW_COLUMNS = "fewer than two usable columns"

    @classmethod
    def after(cls, finished: bool) -> Stop:
        """Internal. Return the reason for a search that either converges or reaches the time limit."""
        return cls.CONVERGED if finished else cls.TIME_LIMIT

    def __repr__(self) -> str:
        return repr(self.value)
