"""python_runner.py PROGRAM TASK OPTIONS: times one task in the peers' Python, which need not have hbnlib."""

import importlib
import json
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from timing import time_calls


def read_table():
    if not Path("table.csv").exists():
        return None
    import pandas as pd

    discrete = Path("discrete.txt").read_text().splitlines()
    # As text first, or states spelled True and False would come back as booleans.
    table = pd.read_csv("table.csv", dtype=dict.fromkeys(discrete, str), keep_default_na=False, na_values=[""])
    return table.astype(dict.fromkeys(discrete, "category"))


def main(program: str, task: str, options: str) -> None:
    package = {"flop": "flopsearch", "sklearn": "scikit-learn"}.get(program, program)
    try:
        installed = version(package)
    except PackageNotFoundError:
        Path("absent").write_text(f"this Python has no {package}")
        return
    tasks = importlib.import_module(f"with_{program.replace('-', '_')}")
    call = getattr(tasks, task.replace("-", "_"))(read_table(), **json.loads(options))
    Path("started").write_text(installed)
    for seconds, value in time_calls(call):
        with open("runs.jsonl", "a") as runs:
            print(json.dumps({"seconds": seconds, "value": value}), file=runs)


if __name__ == "__main__":
    main(*sys.argv[1:])
