"""Simulated time series whose arcs are known."""

import numpy as np
import pandas as pd

ARCS = {("a", "a", 1), ("b", "b", 1), ("c", "c", 1), ("a", "b", 2), ("b", "c", 0)}


def simulate_series(n=600, seed=0, start="2021-01-01", freq="h", **date_range_options):
    """Simulate a VAR process with a -> b at lag 2, b -> c at lag 0, and standard normal noise."""
    x = np.random.default_rng(seed).normal(size=(n + 50, 3))
    for t in range(2, len(x)):
        x[t, 0] += 0.9 * x[t - 1, 0]
        x[t, 1] += 0.5 * x[t - 1, 1] + 0.8 * x[t - 2, 0]
        x[t, 2] += 0.5 * x[t - 1, 2] + 0.7 * x[t, 1]
    return pd.DataFrame(
        x[50:], pd.date_range(start, periods=n, freq=freq, name="when", **date_range_options), list("abc")
    )


def get_lagged_arcs(result):
    return {*result.lagged.itertuples(index=False, name=None), *((a, b, 0) for a, b in result.dag.edges)}
