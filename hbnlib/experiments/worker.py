"""Worker processes that run one job at a time and are killed when a job exceeds its time or memory limit.

Code that never checks a deadline can only be stopped by killing its process. Interpreter startup and imports take much
longer than a fast learner, so a worker is reused until it has to be killed.

Existing pools do not fit: pebble does not kill a job's child processes and reimports the user's script, and loky has no
limits and restarts a process whose memory grows, which would discard its warm-up.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import cloudpickle
import psutil

FINISHED = "finished"
TIMED_OUT = "out of time"
OUT_OF_MEMORY = "out of memory"
FAILED = "failed"

_STARTED = "started"
_CLOSED = "closed"
_POLL_SECONDS = 0.05
_SIGKILL = 9
# One thread keeps timings comparable. pgmpy's hill climbing depends on the hash seed.
_WORKER_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")} | {
    "PYTHONHASHSEED": "0"
}


@dataclass(frozen=True)
class JobResult:
    status: str
    seconds: float | None = None
    value: Any = None
    detail: str = ""


class Worker:
    def __init__(self) -> None:
        self.completed_warm_ups: set[Any] = set()  # keys maintained by the caller
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115, it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve_jobs; serve_jobs()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._replies = _start_reader(self._process.stdout)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def run_job(
        self, job: Callable[[], Any], timeout: float | None = None, max_bytes: float | None = None
    ) -> JobResult:
        """Run `job()`. `timeout` is in seconds after the job is unpickled; `max_bytes` includes child processes."""
        assert self._process.stdin is not None
        try:
            message = cloudpickle.dumps(job)
        except (pickle.PicklingError, TypeError) as error:
            return JobResult(FAILED, detail=f"it cannot be sent to another process: {error}")
        with suppress(BrokenPipeError):  # the loop below reports the exit status
            _send_message(self._process.stdin, message)
        deadline = None
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if deadline is not None and time.perf_counter() > deadline:
                    return self._kill_and_return(JobResult(TIMED_OUT, detail=f"stopped after {timeout:g} s"))
                if max_bytes is not None and self._measure_memory() > max_bytes:
                    return self._kill_and_return(
                        JobResult(OUT_OF_MEMORY, detail=f"stopped above {max_bytes / 1e9:.3g} GB")
                    )
                continue
            if reply == _STARTED:
                deadline = None if timeout is None else time.perf_counter() + timeout
            elif reply == _CLOSED:
                return self._kill_and_return(self._get_exit_status())
            else:
                return reply

    def kill(self) -> None:
        """Kill the worker process and its descendants."""
        if self.is_running:
            for process in self._list_process_tree():
                with suppress(psutil.Error):
                    process.kill()
        self._process.wait()
        for stream in filter(None, (self._process.stdin, self._stderr_file)):
            with suppress(OSError):
                stream.close()

    def _kill_and_return(self, result: JobResult) -> JobResult:
        self.kill()
        return result

    def _list_process_tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            return [process, *process.children(recursive=True)]
        return []

    def _measure_memory(self) -> int:
        total = 0
        for process in self._list_process_tree():
            with suppress(psutil.Error):
                total += (
                    process.memory_info().rss if process.pid == self._process.pid else _measure_unique_memory(process)
                )
        return total

    def _get_exit_status(self) -> JobResult:
        exit_code = self._process.wait()
        if exit_code == -_SIGKILL:
            return JobResult(OUT_OF_MEMORY, detail="killed by the system, which does so when memory runs out")
        stderr_tail = ""
        with suppress(ValueError, IndexError):  # the log is closed, or empty
            self._stderr_file.seek(0)
            stderr_tail = ": " + self._stderr_file.read().decode(errors="replace").splitlines()[-1]
        return JobResult(FAILED, detail=f"the process ended with code {exit_code}{stderr_tail}")


def _measure_unique_memory(child: psutil.Process) -> int:
    """Return the unique set size in bytes, so that pages shared with the parent after a fork are counted once."""
    try:
        return child.memory_full_info().uss
    except psutil.AccessDenied:  # macOS requires root for this
        return child.memory_info().rss


class WorkerPool:
    """A pool with one worker per thread. Unpickling it, as Dask does, returns the receiving process's own pool."""

    def __init__(self) -> None:
        self._idle_workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._workers: list[Worker] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_process_pool, ()

    @contextmanager
    def acquire_worker(self) -> Iterator[Worker]:
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = Worker()
            self._workers.append(worker)
        yield worker
        if worker.is_running:
            self._idle_workers.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()


@cache
def _get_process_pool() -> WorkerPool:
    return WorkerPool()


def serve_jobs() -> None:
    """Run the main loop of a worker process: read jobs from stdin and write results to stdout."""
    # Redirect stdin and stdout, so that I/O in a job cannot corrupt the message pipes.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # EOF means that the parent has exited and can no longer enforce the limits.
    jobs = _start_reader(requests, on_eof=lambda: os._exit(0))
    while True:
        message = jobs.get()
        try:
            job = pickle.loads(message)
            _send_message(replies, _STARTED)
            start_time = time.perf_counter()
            value = job()
            _send_message(replies, JobResult(FINISHED, time.perf_counter() - start_time, value))
        except Exception as error:
            status = OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED
            _send_message(replies, JobResult(status, detail=f"{type(error).__name__}: {error}"))


def _send_message(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _start_reader(pipe: Any, on_eof: Callable[[], Any] = lambda: None) -> queue.SimpleQueue[Any]:
    """Read messages from `pipe` into a queue in a thread, because pipe reads have no portable timeout."""
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_messages() -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        on_eof()
        messages.put(_CLOSED)

    threading.Thread(target=read_messages, daemon=True).start()
    return messages
