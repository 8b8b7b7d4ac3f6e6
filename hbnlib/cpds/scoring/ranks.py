"""Rank statistics of the columns whose order the score uses: continuous columns, and some ordinal ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.covariance_score import compute_correlations, encode_indicators
from hbnlib.statistics.normality import passes_jarque_bera
from hbnlib.statistics.scorer import Scorer, family_score
from hbnlib.utils.constants import MAX_DETECTION_ROWS, MAX_TIE_VARIANCE_LOSS, MIN_COLUMN_PROPORTION


@dataclass(frozen=True, eq=False)
class Ranking:
    """A column's sorted distinct values and their weighted counts."""

    values: np.ndarray
    counts: np.ndarray
    value_indices: np.ndarray  # for each row, the index into `values`

    @classmethod
    def from_column(cls, column: np.ndarray, weights: np.ndarray | None) -> Ranking:
        values, value_indices = np.unique(column, return_inverse=True)
        return cls(values.astype(float), np.bincount(value_indices, weights), value_indices)

    @cached_property
    def cumulative_proportions(self) -> np.ndarray:
        """The proportion of rows below each value, followed by 1."""
        cumulative_counts = np.append(0, self.counts.cumsum())
        return cumulative_counts / cumulative_counts[-1]

    @cached_property
    def normal_scores(self) -> np.ndarray:
        """The rank-based inverse normal transform: the mean of a standard normal over each value's quantile range."""
        densities = np.exp(-(ndtri(self.cumulative_proportions) ** 2) / 2) / np.sqrt(2 * np.pi)
        return -np.diff(densities) / np.maximum(np.diff(self.cumulative_proportions), 1e-300)

    @cached_property
    def is_tied(self) -> bool:
        """Whether there are too many ties to estimate the noise distribution."""
        return bool(np.diff(self.cumulative_proportions) @ self.normal_scores**2 < 1 - MAX_TIE_VARIANCE_LOSS)

    @cached_property
    def is_normal(self) -> bool:
        return not self.is_tied and passes_jarque_bera(self.values, self.counts)

    @cached_property
    def log_values(self) -> np.ndarray | None:
        """The logarithms, signed to be increasing, if the values have one sign and this halves their skewness."""
        if self.is_tied or self.is_normal or self.values[0] <= 0 <= self.values[-1]:
            return None
        log_values = np.sign(self.values) * np.log(abs(self.values))
        return (
            log_values
            if self._compute_absolute_skewness(log_values)
            < self._compute_absolute_skewness(self.values / abs(self.values).max()) / 2
            else None
        )

    def _compute_absolute_skewness(self, x: np.ndarray) -> float:
        proportions = np.diff(self.cumulative_proportions)
        centered = x - proportions @ x
        return abs(proportions @ centered**3) / (proportions @ centered**2) ** 1.5


def compute_bic_penalty(table: EncodedTable) -> float:
    """Return the BIC penalty per parameter, with the AIC penalty as the minimum."""
    return max(np.log(max(table.size, 1)) / 2, 1)


def compute_bounded_information[Variance: (float, np.ndarray)](residual_variance: Variance, entropy: float) -> Variance:
    """Approximate a regression's mutual information in nats: the Gaussian value, bounded by the child's `entropy`."""
    return -np.log(residual_variance + np.exp(-2 * entropy) * (1 - residual_variance) ** 2) / 2


def is_rank_regression_better(table: EncodedTable, build_count_scorer: Callable[[EncodedTable], Scorer]) -> bool:
    """Return whether regressions on ranks fit the ordinal columns of a discrete table better than CPTs do.

    Integers are often nominal codes. Both models are fitted to each tested column, on its most correlated columns.
    """
    ordered = _find_ordinal_columns(table)
    rank_gain = 0.0
    cpt_gain = 0.0
    if len(ordered) < MIN_COLUMN_PROPORTION * table.n_variables or not len(ordered):
        return False
    table = table.representative(MAX_DETECTION_ROWS) if table.n_rows > MAX_DETECTION_ROWS else table
    count_scorer = build_count_scorer(table)
    correlations = compute_correlations([table.codes], table.weights)
    penalty = compute_bic_penalty(table) + np.log(table.n_variables)
    for variable in ordered[:: len(ordered) // 16 + 1]:  # at most 16 columns are tested
        nearest = [
            other for other in np.argsort(-abs(correlations[variable]).round(9), kind="stable")[:4] if other != variable
        ]
        factor = np.linalg.cholesky(correlations[np.ix_([*nearest, variable], [*nearest, variable])])
        residual_variances = np.maximum(1 - (factor[-1, :-1] ** 2).cumsum(), 1e-6)
        scores = [family_score(count_scorer, variable, nearest[:k]) for k in range(len(nearest) + 1)]
        information = compute_bounded_information(residual_variances, -scores[0] / table.size)
        gains = table.size * information - penalty * np.arange(1, len(residual_variances) + 1)
        rank_gain += gains.max(initial=0)
        cpt_gain += max(scores) - scores[0]
    return bool(rank_gain > cpt_gain)


def compute_rankings(table: EncodedTable) -> dict[int, Ranking]:
    """Rank each continuous column, and each ordinal one whose rank predicts other columns as well as its states do."""
    columns = {variable: table.values.get(variable, table.codes[variable]) for variable in range(table.n_variables)}
    ordered = _find_ordinal_columns(table).tolist()
    rankings = {
        variable: Ranking.from_column(columns[variable], table.weights)
        for variable in (columns if ordered else table.values)
    }
    if not ordered:
        return rankings
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    penalty = compute_bic_penalty(table)
    scores = np.array([ranking.normal_scores[ranking.value_indices] for ranking in rankings.values()], np.float32)
    weights = (weights / table.size).astype(np.float32)
    scores /= np.sqrt(scores**2 @ weights + 1e-9)[:, None]

    def is_rank_sufficient(variable: int) -> bool:
        indicators = encode_indicators(table.codes[variable], table.n_states[variable])
        if len(indicators) + 1 < len(rankings[variable].values):
            return True
        indicators = np.vstack([indicators, ~indicators.any(axis=0)]) * weights
        explained_by_rank = (scores @ (scores[variable] * weights)) ** 2
        explained_by_state = (scores @ indicators.T) ** 2 @ (1 / indicators.sum(axis=1))
        rank_gain, state_gain = (
            np.maximum(table.size / 2 * np.delete(variances, variable) - penalty * width, 0).sum()
            for variances, width in ((explained_by_rank, 1), (explained_by_state, len(indicators) - 1))
        )
        return bool(rank_gain >= state_gain)

    return {
        variable: ranking
        for variable, ranking in rankings.items()
        if variable in table.values or (variable in ordered and is_rank_sufficient(variable))
    }


def _find_ordinal_columns(table: EncodedTable) -> np.ndarray:
    return np.flatnonzero(table.ordered & (table.n_states > 2))
