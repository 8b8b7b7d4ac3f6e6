"""Record the public API's outputs on many kinds of table, or compare them with a recording.

Usage: python -m tools.snapshot record|compare FILE [CASE ...]

A refactoring should leave every output unchanged. Recordings depend on the processor, so none is committed.
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hbnlib as hb

type Outputs = Iterator[tuple[str, Any]]

TOLERANCE = 1e-6


def list_arcs(result: Any) -> list[str]:
    return sorted(f"{source} -> {target}" for source, target in result.dag.edges)


def flatten_numbers(values: Any) -> list[float]:
    frame = pd.get_dummies(pd.DataFrame(values))
    return frame.to_numpy(float).ravel().tolist()


def sample_table(name: str, row_count: int, missing_proportion: float = 0.0) -> pd.DataFrame:
    table = hb.datasets.network(name).sample(row_count)
    return table.mask(np.random.default_rng(0).random(table.shape) < missing_proportion)


def generate_mixed_table(kind: str) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, first, second, third = rng.normal(size=(4, 1000))
    group = rng.integers(3, size=1000)
    if kind == "linear":
        return pd.DataFrame({"x": x, "y": x + first, "z": second - x, "w": first + second + third})
    if kind == "mixture":
        return pd.DataFrame({"group": group.astype(str), "level": 6 * ((group + (x > 1)) % 3) + first})
    return pd.DataFrame(
        {
            "x": x,
            "group": group.astype(str),
            "wave": np.sin(2 * x) + 0.3 * first,
            "cost": np.exp(x / 2 + second / 2) * (third > -0.5),
            "visits": rng.poisson(np.exp(1.5 + x / 3 + group / 3)),
            "rating": pd.cut(x + group + third, [-np.inf, 0, 1, 2, np.inf], labels=list("dcba")),
        }
    )


def record_default_learner(load_table: Callable[[], pd.DataFrame]) -> Outputs:
    table = load_table()
    result = hb.learn(table)
    yield "arcs", list_arcs(result)
    yield "score", [result.stats.score]
    network = result.network
    rows = table[:20]
    yield "log_likelihood", flatten_numbers(network.log_likelihood(rows, by_row=True))
    yield "predict", flatten_numbers(network.predict(rows, table.columns[1]))
    yield "impute", flatten_numbers(network.impute(rows.mask(np.eye(len(rows), rows.shape[1], dtype=np.bool_))))
    yield "sample", flatten_numbers(network.sample(5))
    yield "summary", flatten_numbers(network.summary()[["slope", "standard_error"]])
    yield "curve", flatten_numbers(network.curve(*min(network.dag.edges)))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "network.json")
        network.save(path)
        yield "reloaded", flatten_numbers(hb.load(path).log_likelihood(rows, by_row=True))


def record_methods() -> Outputs:
    for table_name, table in ("child", sample_table("child", 2000)), ("pima", hb.datasets.pima()):
        for method in hb.methods.NAMES:
            yield f"{table_name} {method}", list_arcs(hb.learn(table.iloc[:, :12], method=method))


def record_discrete_inference() -> Outputs:
    network = hb.datasets.network("alarm")
    yield "query", flatten_numbers(network.query("HYPOVOLEMIA", {"BP": "LOW"}, do={"HR": "HIGH"}))
    table = sample_table("alarm", 500, 0.1)
    yield "em", flatten_numbers(hb.fit(network.dag, table).log_likelihood(table[:20], by_row=True))
    yield "scores", [hb.score(network.dag, table, score=score) for score in ("bic", "bdeu", "k2")]


def record_causal_analysis() -> Outputs:
    table = generate_mixed_table("nonlinear")
    result = hb.learn(table, knowledge=hb.Knowledge(roots=["x", "group"]))
    yield "effect", [hb.effect(result.dag, table, "x", "visits").estimate]
    yield "test", [hb.independence_test(table, "wave", "cost", given=["x"]).p_value]
    yield "bootstrap", flatten_numbers(hb.bootstrap(table, resamples=4).table.select_dtypes("number"))


def record_time_series() -> Outputs:
    table = hb.datasets.wind_mast().select_dtypes("float").iloc[:3000, :5]
    result = hb.learn(table)
    yield "arcs", list_arcs(result)
    yield "lagged", sorted(map(str, result.lagged.iloc[:, :3].to_numpy().tolist()))
    yield "forecast", flatten_numbers(result.network.forecast(table, 3).select_dtypes("number"))


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "alarm": partial(sample_table, "alarm", 3000),
    "incomplete": partial(sample_table, "child", 1500, 0.1),
    "pima": partial(hb.datasets.pima, gaps=True),
} | {kind: partial(generate_mixed_table, kind) for kind in ("linear", "nonlinear", "mixture")}
CASES: dict[str, Callable[[], Outputs]] = {name: partial(record_default_learner, load) for name, load in TABLES.items()}
CASES |= {
    "methods": record_methods,
    "inference": record_discrete_inference,
    "causal": record_causal_analysis,
    "series": record_time_series,
}


def is_equal(actual: list[Any], expected: list[Any]) -> bool:
    if len(actual) != len(expected) or any(isinstance(value, str) for value in expected):
        return actual == expected
    return np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)


def main(command: str, filename: str, *case_names: str) -> int:
    warnings.simplefilter("ignore")
    outputs = {f"{name}: {key}": value for name in case_names or CASES for key, value in CASES[name]()}
    if command == "record":
        Path(filename).write_text(json.dumps(outputs), "utf-8")
        return 0
    recording = json.loads(Path(filename).read_text("utf-8"))
    changed = [key for key, value in outputs.items() if not is_equal(value, recording[key])]
    print(f"{len(changed)} of {len(outputs)} outputs changed.", *changed, sep="\n")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
