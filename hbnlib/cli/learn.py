"""`hbnlib learn`: run a batch of reports from the parsed arguments, and print its summary."""

import glob
import json
import os
import shlex
import sys
import tomllib
from argparse import Namespace
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from hbnlib import batches
from hbnlib.data.preparation import AmbiguousSentinelError
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.io.tables.reader import READER_DEFAULTS
from hbnlib.reports.output_files import read_record
from hbnlib.reports.settings import COLUMN_SETTINGS, Settings
from hbnlib.utils.validation import parse_value


def main(options: Namespace) -> int:
    def print_run_status(row: dict[str, Any], completed_count: int, run_count: int) -> None:
        position = f"[{completed_count}/{run_count}]" if run_count > 1 else "hbnlib:"
        if error := row["exception"]:
            message = error.format_message(_format_na_values) if isinstance(error, AmbiguousSentinelError) else error
            prefix = f"{position} failed: {row['file']}:" if run_count > 1 else position
            print(prefix, message, file=sys.stderr)
        elif run_count > 1 and not options.quiet:
            print(position, f"{row['status']}: {row['folder']}", file=sys.stderr)

    os.environ["MPLBACKEND"] = "agg"  # a non-interactive backend, which the workers inherit
    settings = _build_settings(options)
    grid = {
        name: [_parse_grid_value(name, item) for item in text.split(",")]
        for name, text in _parse_assignments("--grid", options.grid).items()
    }
    with _connect_to_cluster(options.scheduler):
        summary = batches.run(
            [file for pattern in options.files for file in _expand_glob(pattern)],
            options.out,
            grid=grid,
            report=options.report,
            n_jobs=options.jobs,
            progress=False if options.quiet else None,
            on_end=print_run_status,
            **settings,
        )
    if not options.quiet:
        print_summary = _print_run_summary if len(summary) == 1 else _print_batch_summary
        print_summary(summary, Path(options.out))
    return int((summary["status"] == "failed").any())


def _expand_glob(pattern: str) -> list[str]:
    """Return the paths that match `pattern`, or `pattern` itself if none does. Windows shells do not expand globs."""
    if os.path.lexists(pattern):
        return [pattern]
    return sorted(glob.glob(os.path.expanduser(pattern))) or [pattern]


def _build_settings(options: Namespace) -> dict[str, Any]:
    kinds: dict[str, str] = {}
    columns_by_kind = {"discrete": options.discrete, "continuous": options.continuous, "ignored": options.ignore}
    for kind, columns in columns_by_kind.items():
        for column in columns:
            if kinds.setdefault(column, kind) != kind:
                raise ValueError(f"Column {column!r} cannot be both {kinds[column]} and {kind}.")
    stored_knowledge = asdict(_read_knowledge(Path(options.knowledge)) if options.knowledge else Knowledge())
    knowledge = {name: [*constraints, *getattr(options, name)] for name, constraints in stored_knowledge.items()}
    explicit = {name: value for name, value in vars(options).items() if value is not None}
    settings = {name: value for name, value in explicit.items() if name in Settings.__dataclass_fields__}
    return settings | {
        "options": {name: parse_value(text) for name, text in _parse_assignments("--option", options.option).items()},
        "knowledge": {name: constraints for name, constraints in knowledge.items() if constraints},
        "kinds": kinds,
        "cluster": options.cluster,
        "na_values": _parse_na_values(options.na_values) or None,
        "reading": {name: value for name, value in explicit.items() if name in READER_DEFAULTS},
    }


def _parse_na_values(arguments: list[str]) -> dict[str, list[Any]]:
    na_values: dict[str, list[Any]] = {}
    for argument in arguments:
        column, _, text = argument.rpartition("=")
        if not column:
            raise ValueError(f"--na-values takes COLUMN=A,B, or COLUMN= to keep every value; got {argument!r}.")
        na_values.setdefault(column, []).extend(parse_value(item.strip()) for item in text.split(",") if item.strip())
    return na_values


def _format_na_values(na_values: dict[Hashable, list[Hashable]]) -> str:
    """Format `na_values` as the command-line options that set it."""
    arguments = (f"{column}={','.join(map(str, values))}" for column, values in na_values.items())
    return " ".join(f"--na-values {shlex.quote(argument)}" for argument in arguments)


def _read_knowledge(file: Path) -> Knowledge:
    try:
        text = file.expanduser().read_text("utf-8-sig")
        constraints = tomllib.loads(text) if file.suffix.lower() == ".toml" else json.loads(text)
        if not isinstance(constraints, dict):
            raise ValueError('The file must contain a mapping, such as {"roots": ["age"]}.')
        return Knowledge(**constraints)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot use the knowledge in {file}: {getattr(error, 'strerror', error)}") from error


def _parse_assignments(flag: str, arguments: list[str]) -> dict[str, str]:
    pairs = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        name = name.strip().replace("-", "_")
        if not text or name in pairs:
            raise ValueError(f"{flag} takes NAME=VALUE, once for each name, and got {argument!r}.")
        pairs[name] = text
    return pairs


def _parse_grid_value(name: str, text: str) -> Any:
    return text.strip() if name in COLUMN_SETTINGS else parse_value(text.strip())


@contextmanager
def _connect_to_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from dask.distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler requires Dask. Install hbnlib with the extra: hbnlib[dask].") from error
    with Client(address), joblib.parallel_config(backend="dask"):
        yield


def _print_run_summary(summary: pd.DataFrame, output_directory: Path) -> None:
    if (row := summary.iloc[0])["error"]:
        return
    run_directory = output_directory / row["folder"]
    record = read_record(run_directory)
    print(*record["findings"], *record["notes"], sep="\n")
    print("Already finished:" if row["status"] == "skipped" else "Wrote", run_directory)
    print("   ", *sorted(file.name for file in run_directory.iterdir()))


def _print_batch_summary(summary: pd.DataFrame, output_directory: Path) -> None:
    visible_columns = summary.drop(columns=["folder", "stopped", "error"], errors="ignore")
    print(visible_columns.fillna("").to_string(index=False))
    counts = ", ".join(f"{number} {status}" for status, number in summary["status"].value_counts().items())
    print(f"{counts}. Output directories and errors are listed in {output_directory / summary.attrs['path'].name}")
