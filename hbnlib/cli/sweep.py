"""`hbnlib sweep`: execute a notebook over a parameter grid, and print the status of each run."""

import sys
from argparse import Namespace
from typing import Any

from hbnlib import batches
from hbnlib.utils.validation import parse_value


def main(options: Namespace) -> int:
    grid: dict[str, list[Any]] = {}
    for name, *values in options.parameters:
        if not values or name in grid:
            raise ValueError(f"-p takes NAME VALUE..., once for each name; got -p {' '.join([name, *values])}.")
        grid[name] = list(map(parse_value, values))

    def print_run_status(row: dict[str, Any], completed_count: int, run_count: int) -> None:
        parameters = {name: row[name] for name in grid}
        print(f"[{completed_count}/{run_count}] {row['status']}: {parameters}", row["error"], file=sys.stderr)

    summary = batches.sweep(
        options.notebook, options.out, grid, table=options.table, n_jobs=options.jobs, on_end=print_run_status
    )
    print("Wrote", summary.attrs["path"])
    return int((summary["status"] == "failed").any())
