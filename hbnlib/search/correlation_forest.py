"""The fallback graph after an early timeout: each column's parent is the column most correlated with it."""

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.graphs.knowledge import Constraints

_MAX_ROWS = 2000


def build_correlation_forest(table: EncodedTable, constraints: Constraints) -> np.ndarray:
    """Return the required arcs plus a forest of significant correlations. `table` must have no missing values."""
    n = table.n_variables
    rows = slice(None, None, table.n_rows // _MAX_ROWS + 1)
    columns = np.array([table.values.get(v, table.codes[v])[rows] for v in range(n)], float)
    columns -= columns.mean(axis=1, keepdims=True)
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    columns_float32 = columns.astype(np.float32)
    correlations = columns_float32 @ columns_float32.T
    np.abs(correlations, out=correlations)
    correlations *= constraints.allowed & constraints.allowed.T
    variables = np.arange(n)
    best_parents = correlations.argmax(axis=1)
    n_rows = columns.shape[1]
    gains = -n_rows / 2 * np.log1p(-(correlations[variables, best_parents].clip(max=0.999) ** 2))
    # The absolute correlation increases along a chain of best parents, so a cycle is either a mutual pair or contains a
    # required arc.
    avoids_cycle = (best_parents[best_parents] != variables) | (best_parents < variables)
    has_parent = (gains > np.log(n_rows) / 2 + 2 * np.log(n)) & avoids_cycle
    has_parent &= ~constraints.required.any(axis=0) & ~constraints.required.any(axis=1)
    arcs = constraints.required.copy()
    arcs[best_parents[has_parent], has_parent] = True
    return arcs
