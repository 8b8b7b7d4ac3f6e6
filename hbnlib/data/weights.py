"""Row weights: frequency weights count identical observations, and sampling weights give a row's representation.

An encoded table holds frequency weights as integers, and sampling weights scaled to sum to the effective sample
size.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def validate_weights(weights: ArrayLike, table: pd.DataFrame) -> np.ndarray:
    """Return `weights` as an array with one finite, non-negative number for each row of `table`."""
    if isinstance(weights, pd.Series) and not weights.index.equals(table.index):
        raise ValueError("The index of the weights Series differs from the table's index.")
    try:
        values = np.array(weights, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The weights must be numbers: {error}.") from error
    if values.shape != (len(table),):
        raise ValueError(f"There must be one weight for each of the {len(table)} rows, not shape {values.shape}.")
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise ValueError(
            f"Weights must be finite and non-negative; row {is_invalid.argmax()} has {values[is_invalid][0]}."
        )
    if not values.any():
        raise ValueError("All weights are zero.")
    # Counts that were computed as a proportion times a total have floating-point error.
    return values.round() if np.allclose(values, values.round(), rtol=1e-12, atol=0) else values


def are_counts(weights: np.ndarray | None) -> bool:
    """Return whether `weights` are frequency weights, which means that all are integers."""
    return weights is not None and not (weights % 1).any()


def scale_to_effective_size(weights: np.ndarray) -> np.ndarray | None:
    """Scale sampling weights to sum to (sum w)² / sum w², or return None if they are all equal.

    That sum is the effective sample size: the number of unweighted rows whose mean is as precise as the weighted
    mean (Kish 1965, "Survey Sampling").

    >>> scale_to_effective_size(np.array([100.0, 100.0, 200.0])).sum().round(2).item()
    2.67
    """
    relative_weights = weights / weights.max()
    if relative_weights.min() == 1:
        return None
    sorted_weights = np.sort(relative_weights)  # makes the rounding error independent of the row order
    return relative_weights * (sorted_weights.sum() / (sorted_weights**2).sum())
