"""Time reading tables against pandas, and loading network files against pyAgrum."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hbnlib as hb
from benchmarks.harness import Bench
from hbnlib.io.networks.identifiers import sanitize_labels

ROWS = 100_000
COLUMNS = 25
COLUMN_GENERATORS = {
    "measurements": lambda rng: rng.normal(size=ROWS),
    "two decimals": lambda rng: rng.normal(50, 10, ROWS).round(2),
    "codes": lambda rng: rng.integers(0, 4, ROWS),
    "words": lambda rng: pd.Categorical(rng.choice(["LOW", "NORMAL", "HIGH"], ROWS)),
}


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as directory:
        time_table_reading(bench, Path(directory, "table.csv"))
        time_network_loading(bench, Path(directory))


def time_table_reading(bench: Bench, path: Path) -> None:
    rng = np.random.default_rng(0)
    for name, column_types in {
        "mixed": list(COLUMN_GENERATORS),
        **{column_type: [column_type] for column_type in COLUMN_GENERATORS},
    }.items():
        if bench.is_selected(case := f"read_table, {ROWS:,} rows, {name}"):
            table = pd.DataFrame(
                {f"x{c}": COLUMN_GENERATORS[column_types[c % len(column_types)]](rng) for c in range(COLUMNS)}
            )
            table.to_csv(path, index=False)
            bench.run_benchmark(case, partial(hb.read_table, path), peers={"pandas read": 1 / 1.5}, table=table)


def time_network_loading(bench: Bench, directory: Path) -> None:
    for name in ("alarm", "hepar2", "pigs", "water"):
        for suffix in ("net", "bifxml", "xdsl"):
            if bench.is_selected(case := f"load, {name}.{suffix}"):
                sanitized = sanitize_labels(hb.datasets.network(name), allow_numeric_states=False)
                path = directory / f"{name}.{suffix}"
                hb.Network.from_parts(sanitized).save(path)
                bench.run_benchmark(case, partial(hb.load, path), peers={"pyagrum load": 1 / 2}, options={"path": path})
