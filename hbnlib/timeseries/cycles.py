"""Detection of daily, weekly and yearly cycles, which are modeled by harmonic regression."""

from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import chdtri

from hbnlib.data.time_types import Harmonic, Level, Timeline
from hbnlib.timeseries.time_index import (
    SECONDS_PER_DAY,
    convert_to_absolute_times,
    convert_to_local_times,
    has_calendar,
)
from hbnlib.utils.constants import MAX_AUTOMATIC_LAG, SIGNIFICANCE_LEVEL

PERIOD_DAYS = {"daily": 1, "weekly": 7, "yearly": 365.2425}
HARMONIC_COUNTS = (1, 2, 3, 6, 12)  # the candidates; 12 harmonics fit any profile of 24 hours
MIN_CYCLE_COUNT = 1.9  # with fewer repetitions, a cycle cannot be distinguished from a drift
MAX_TESTED_ROWS = 20_000


def compute_harmonic(harmonic: Harmonic, labels: pd.Index, step: float) -> np.ndarray:
    """Return `harmonic` at the local times `labels`. With a `step` of a month or more, months have equal lengths."""
    if step > 27 * SECONDS_PER_DAY and has_calendar(labels):
        phases = (convert_to_local_times(labels).month - 1) / 12
    else:
        phases = convert_to_absolute_times(labels) / PERIOD_DAYS[harmonic.cycle]
    angles = 2 * np.pi * harmonic.order * np.asarray(phases % 1)
    return (np.sin if harmonic.is_sine else np.cos)(angles).round(9)  # equal phases get equal values


def select_harmonics(features: pd.DataFrame, timeline: Timeline) -> dict[Level, list[Harmonic]]:
    """Return the harmonics of each of `features`, which has `Level`s as columns and is indexed by row in time order.

    A cycle must improve on an autoregression of the feature, so that a drift or a true lag is not mistaken for it.
    """
    if not timeline.timing.dated:
        return {}
    rows = features.index.to_numpy()
    step = timeline.timing.step
    # A systematic sample would alias the cycles.
    sample = np.random.default_rng(0).permutation(len(rows))[:MAX_TESTED_ROWS]
    labels = timeline.labels[rows[sample]]
    terms = {
        harmonic: compute_harmonic(harmonic, labels, step)
        for cycle, days in PERIOD_DAYS.items()
        if MIN_CYCLE_COUNT * step < days * SECONDS_PER_DAY < np.ptp(timeline.times[rows]) / MIN_CYCLE_COUNT
        for order in range(1, min(round(days * SECONDS_PER_DAY / step) // 2, HARMONIC_COUNTS[-1]) + 1)
        for harmonic in (Harmonic(cycle, order, False), Harmonic(cycle, order, True))
    }
    design = np.column_stack([np.ones(len(sample)), *terms.values()])
    # Some terms are linear combinations of earlier ones, as on a calendar without weekends.
    is_independent = abs(np.linalg.qr(design, "r").diagonal()) > 0.1 * len(sample) ** 0.5
    harmonics = list(compress(terms, is_independent[1:]))
    design = np.column_stack([np.ones(len(sample)), *(terms[harmonic] for harmonic in harmonics)])
    lagged_indices = timeline.earlier(min(MAX_AUTOMATIC_LAG, len(rows) // 10), rows)[:, sample]
    for lag in range(1, len(lagged_indices)):  # an absent lag repeats the oldest available one
        lagged_indices[lag] = np.where(lagged_indices[lag] < 0, lagged_indices[lag - 1], lagged_indices[lag])
    groups = timeline.groups[rows]
    centered = features - features.groupby(groups).transform("mean")
    filled = centered.groupby(groups).ffill().fillna(0)
    has_predecessor = lagged_indices[-1] != sample
    selected = {}
    for name, values in centered.items():
        lags = filled[name].to_numpy()[lagged_indices[1:]]
        responses = values.to_numpy()[sample]
        matrix = np.column_stack([design, *lags, responses])[has_predecessor & ~np.isnan(responses)]
        selected[name] = _select_cycles(matrix, harmonics, SIGNIFICANCE_LEVEL / features.shape[1])
    return selected


def _select_cycles(matrix: np.ndarray, harmonics: list[Harmonic], level: float) -> list[Harmonic]:
    """Select the number of harmonics of each cycle in turn, by likelihood ratio tests at `level`.

    The columns of `matrix` are a constant, the `harmonics`, the lags in ascending order, and the response.
    """
    factor = np.linalg.qr(matrix, "r")
    lag_and_response_indices = list(range(len(harmonics) + 1, matrix.shape[1]))

    def compute_cost(indices: list[int]) -> float:
        """Return the deviance of the best autoregression with the terms at `indices`, plus their critical value."""
        if 2 * (len(indices) + len(lag_and_response_indices)) > len(matrix):
            return np.inf
        projections = np.linalg.qr(factor[:, [0, *indices, *lag_and_response_indices]], "r")[:, -1]
        squares = (projections[::-1] ** 2).cumsum()[::-1][len(indices) + 1 :] + 1e-12 * (projections @ projections)
        lag_counts = np.arange(len(squares))
        variances = squares / (len(matrix) - len(indices) - lag_counts - 1)
        deviances = len(matrix) * np.log(variances + 1e-300) + 2 * lag_counts
        return deviances.min() + (chdtri(len(indices), level) if indices else 0)

    selected: list[int] = []
    for cycle in dict.fromkeys(harmonic.cycle for harmonic in harmonics):
        candidates = [
            selected + [k for k, term in enumerate(harmonics, 1) if term.cycle == cycle and term.order <= count]
            for count in (0, *HARMONIC_COUNTS)
        ]
        selected = min(candidates, key=compute_cost)
    return [harmonics[k - 1] for k in selected]
