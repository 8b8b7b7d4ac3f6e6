"""Six repairs of the method of Wang, Li and Hou (2007). Each replaces one of the `Steps` in `wang2007.py`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hbnlib.papers.wang2007 import compute_label_weights
from hbnlib.papers.wang2007_primitives import ALL_ROWS, Clusters, ContinuousColumn, Information, move_row
from hbnlib.utils.jit import jit


def select_state_count_by_bic(column: ContinuousColumn, max_states: int) -> list[int]:
    """Try only the state count of the best Gaussian mixture. Equation 4 has no density term, so it favors 2 states."""
    return [max(range(2, max_states + 1), key=lambda n_states: column.fit_mixture(n_states).bic)]


def initialize_from_mixture(column: ContinuousColumn, n_states: int, rng: np.random.Generator) -> np.ndarray:
    """Start from the components of a Gaussian mixture. Random labels give nearly equal normals, which part slowly."""
    return column.fit_mixture(n_states).most_probable(column.raw_values)


def pool_configurations(configurations: np.ndarray) -> np.ndarray:
    """Fit one normal distribution for each label, so that a label means the same under every parent configuration."""
    return np.full_like(configurations, ALL_ROWS)


@jit()
def run_most_probable_sweep(clusters: Clusters, draws: np.ndarray) -> None:
    """Give each row its most probable label. Draws keep changing the labels where clusters overlap."""
    for row, label in enumerate(clusters.labels):
        weights = compute_label_weights(clusters, row)
        best = label
        for candidate, weight in enumerate(weights):  # argmax would need reference counting, which is slower
            if weight > weights[best]:
                best = candidate
        move_row(clusters, row, best)


def subtract_bias[Number: (float, np.ndarray)](information: Information[Number]) -> Number:
    """Subtract the expected information of independent variables, df / (2 N ln 2) bits, which epsilon ignores."""
    return information.bits - information.dof / (2 * math.log(2) * np.maximum(information.size, 1e-9))


def sort_weakest_first(edges: list[tuple[int, int]], strengths: np.ndarray) -> list[tuple[int, int]]:
    """Test weak edges first. An indirect edge is weaker than the true path, and would enter that path's cut sets."""
    return sorted(edges, key=lambda edge: round(strengths[edge], 10))


class Repair(NamedTuple):
    value: str | bool  # the value of the option that selects the repair
    step: str  # a field of `Steps`
    replacement: Callable


# By option of `hb.methods.Wang2007`.
REPAIRS = {
    "states_by": Repair("mixture", "list_state_counts", select_state_count_by_bic),
    "start": Repair("mixture", "initialize_labels", initialize_from_mixture),
    "normals": Repair("shared", "group_rows", pool_configurations),
    "label": Repair("most-probable", "run_sweep", run_most_probable_sweep),
    "correct_bias": Repair(True, "measure_dependence", subtract_bias),
    "edge_order": Repair("weakest-first", "sort_edges", sort_weakest_first),
}
