"""Other libraries, each timed in a process of its own. All are optional.

A peer is named "program task". The programs and the files that define their tasks are:

    pgmpy, pyagrum, causal-learn, flop, pandas,  with_<program>.py; a task's dash is an underscore in its function
    sklearn, tigramite, lingam, causalchange,
    dowhy, doubleml
    bnlearn                                      bnlearn.R
    tetrad                                       Tetrad.java; a task is search-score, such as boss-bdeu

A task gets the table and the options, prepares what should not be timed, and returns the call to time. That call
returns a JSON-serializable value: for a structure learner its arcs, with an undirected edge both ways.

Each runner works in a directory that contains table.csv. It writes `absent` if its library is missing. Otherwise it
writes the library's version to `started`, and appends one line to `runs.jsonl` after each call.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.peers.timing import MAX_REPEATS, TIME_BUDGET_SECONDS

PEERS_DIRECTORY = Path(__file__).resolve().parent
STARTUP_TIMEOUT = 120  # for loading the library and the table, which the limit does not cover


@dataclass(frozen=True)
class Timing:
    status: str  # finished, out of time, refused, failed or absent
    seconds: float | None = None
    value: Any = None
    version: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Programs:
    """Paths of the executables that run the peers."""

    python: str = sys.executable
    rscript: str = "Rscript"
    java: str = "java"
    tetrad: str | None = None

    def time(self, peer: str, table: pd.DataFrame | None, options: Mapping[str, Any], limit: float) -> Timing:
        """Time one task. Columns of dtype `category` reach the peer as discrete, all others as numbers."""
        program, task = peer.split()
        if program == "tetrad" and not (self.tetrad and Path(self.tetrad).is_file()):
            return Timing("absent", detail="give the path of Tetrad's jar with --tetrad")
        executable, *arguments = self._build_command(program, task, options)
        if not (executable_path := shutil.which(executable)):
            return Timing("absent", detail=f"there is no {executable}; see --help")
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            if table is not None:
                _write_table(table, directory, use_codes=program == "tetrad")
            return _run_with_timeout([os.path.abspath(executable_path), *arguments], directory, limit)

    def _build_command(self, program: str, task: str, options: Mapping[str, Any]) -> list[str]:
        repeats = [str(MAX_REPEATS), str(TIME_BUDGET_SECONDS)]
        if program == "bnlearn":
            pairs = [f"{name}={value}" for name, value in options.items()]
            return [self.rscript, str(PEERS_DIRECTORY / "bnlearn.R"), task, *repeats, *pairs]
        if program == "tetrad":
            # Some of Tetrad's comparators break the contract that Java's default sort checks.
            flags = ["-Xmx8g", "-XX:+UseSerialGC", "-Djava.util.Arrays.useLegacyMergeSort=true"]
            jar = os.path.abspath(self.tetrad or "")
            return [self.java, *flags, "-cp", jar, str(PEERS_DIRECTORY / "Tetrad.java"), *task.split("-"), *repeats]
        return [self.python, str(PEERS_DIRECTORY / "python_runner.py"), program, task, json.dumps(options, default=str)]


def _write_table(table: pd.DataFrame, directory: Path, use_codes: bool) -> None:
    discrete = table.select_dtypes("category").columns
    (directory / "discrete.txt").write_text("".join(f"{name}\n" for name in discrete))
    if use_codes:
        table = table.assign(
            **{name: table[name].cat.codes.astype("Int16").where(table[name].notna()) for name in discrete}
        )
    table.to_csv(directory / "table.csv", index=False)


def _run_with_timeout(command: list[str], directory: Path, limit: float) -> Timing:
    """Run `command` until it exits, or until `limit` seconds after it writes the file `started`."""
    start_marker = directory / "started"
    runs_path = directory / "runs.jsonl"
    log = directory / "log"
    launch_time = time.time()
    # pgmpy's hill climbing changes with the hash seed.
    environment = os.environ | {"PYTHONHASHSEED": "0", "TMPDIR": str(directory)}
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output)
    try:
        while process.poll() is None:
            deadline = start_marker.stat().st_mtime + limit if start_marker.exists() else launch_time + STARTUP_TIMEOUT
            if time.time() > deadline:
                break
            time.sleep(0.25)  # poll rarely, because this process shares the peer's core
        timed_out = process.poll() is None
    finally:
        process.kill()
        process.wait()

    if (directory / "absent").exists():
        return Timing("absent", detail=f"{(directory / 'absent').read_text().strip()}; see --help")
    version = start_marker.read_text().strip() if start_marker.exists() else ""
    # Text after the last newline is a record that the timeout truncated.
    finished = runs_path.read_text().split("\n")[:-1] if runs_path.exists() else []
    if finished:
        best = min(map(json.loads, finished), key=lambda run: run["seconds"])
        return Timing("finished", best["seconds"], best["value"], version)
    if timed_out and start_marker.exists():
        return Timing("out of time", limit, version=version)
    cause = "it did not start in time" if timed_out else " ".join(log.read_text(errors="replace").split())[-300:]
    return Timing("failed", version=version, detail=cause)
