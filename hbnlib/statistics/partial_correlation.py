"""Independence tests that involve a continuous variable, on normal scores and indicators (see `covariance_score`).

If both tested variables have one feature, the statistic is the square of Fisher's z. Otherwise it is Wilks's likelihood
ratio with Bartlett's correction. Each test uses the rows that are complete for its variables.
"""

from typing import NamedTuple

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.contingency import CountTest, create_count_test, measure_counts
from hbnlib.statistics.counter import NO_CANDIDATE, create_counter
from hbnlib.statistics.covariance_score import CovarianceScorer, build_rank_features, create_covariance_scorer
from hbnlib.statistics.independence import DOF, INFORMATION, MEASURE, ROWS, STATISTIC, IndependenceTest
from hbnlib.statistics.scorer import score_additions
from hbnlib.utils.constants import RIDGE
from hbnlib.utils.jit import jit

_BLOCK_SIZE = 512  # rows that are gathered into contiguous memory at a time


class AvailableCases(NamedTuple):
    """Data for test-wise deletion: cross products over all rows, from which each test subtracts its incomplete rows."""

    incomplete: np.ndarray
    missing_rows: np.ndarray  # those of variable v are at missing_offsets[v] : missing_offsets[v + 1]
    missing_offsets: np.ndarray
    features: np.ndarray  # [feature, row] times sqrt(weight); 0 if missing; the last feature is the intercept
    gram: np.ndarray  # the Gram matrix of `features`
    scorer: CovarianceScorer  # its `correlations` are overwritten by each test
    sums: np.ndarray  # this and the following fields are workspace
    block: np.ndarray
    feature_indices: np.ndarray
    dropped_rows: np.ndarray
    is_dropped: np.ndarray

    def clone_per_thread(self) -> AvailableCases:
        scorer = self.scorer.clone_per_thread()._replace(correlations=np.empty_like(self.scorer.correlations))
        return AvailableCases(*self[:5], scorer, *map(np.zeros_like, self[6:]))


class RankTest(NamedTuple):
    """The partial correlation test on normal scores and indicators."""

    scorer: CovarianceScorer  # unpenalized, so a gain is the sample size times the mutual information
    cases: AvailableCases
    rows_per_dof: float  # the minimum rows per regression coefficient for a conditional test
    n_variables: int
    pair: np.ndarray  # workspace for NO_CANDIDATE and one candidate, and for their scores
    scores: np.ndarray

    def clone_per_thread(self) -> RankTest:
        scorer = self.scorer.clone_per_thread()
        cases = self.cases.clone_per_thread()
        return self._replace(scorer=scorer, cases=cases, pair=self.pair.copy(), scores=np.empty(2))


class MixedTest(NamedTuple):
    """Uses `counts` if all variables of a test are discrete, and `ranks` otherwise."""

    counts: CountTest
    ranks: RankTest
    continuous: np.ndarray
    n_variables: int

    def clone_per_thread(self) -> MixedTest:
        return self._replace(counts=self.counts.clone_per_thread(), ranks=self.ranks.clone_per_thread())


def create_independence_test(
    table: EncodedTable, *, pearson: bool, adjusted: bool, rows_per_dof: float | None
) -> IndependenceTest:
    """Create the test for the column types of `table`. `pearson` and `adjusted` apply only to discrete tests."""
    if len(table.values) == table.n_variables:
        return create_rank_test(table, rows_per_dof)
    counts = create_count_test(
        create_counter(table.codes, table.n_states, table.weights), pearson, adjusted, rows_per_dof
    )
    if not table.values:
        return counts
    return MixedTest(counts, create_rank_test(table, rows_per_dof), table.is_continuous, table.n_variables)


def create_rank_test(table: EncodedTable, rows_per_dof: float | None) -> RankTest:
    features = [np.nan_to_num(variable_features, copy=False) for variable_features in build_rank_features(table)]
    scorer = create_covariance_scorer(features, table, 0)
    n_rows = table.n_rows if table.has_missing.any() else 0  # a complete table needs no test-wise deletion
    variables, missing_rows = np.nonzero(table.codes[:, :n_rows] < 0)
    weighted_features = np.vstack([*(variable_features[:, :n_rows] for variable_features in features), np.ones(n_rows)])
    if table.weights is not None:
        weighted_features *= np.sqrt(table.weights[:n_rows])
    gram = weighted_features @ weighted_features.T
    cases = AvailableCases(
        incomplete=table.has_missing,
        missing_rows=missing_rows.astype(np.uint32),
        missing_offsets=variables.searchsorted(np.arange(table.n_variables + 1)),
        features=weighted_features,
        gram=gram,
        scorer=scorer,
        sums=gram,  # `clone_per_thread` replaces the workspace fields by arrays of zeros
        block=np.empty((len(gram), _BLOCK_SIZE)),
        feature_indices=np.empty(len(gram), np.int64),
        dropped_rows=np.empty(n_rows + 1, np.uint32),
        is_dropped=np.empty(n_rows, bool),
    )
    pair = np.full(2, NO_CANDIDATE, np.int64)
    min_rows_per_dof = 1.0 if rows_per_dof is None else float(rows_per_dof)
    return RankTest(scorer, cases.clone_per_thread(), min_rows_per_dof, table.n_variables, pair, np.empty(2))


@MEASURE.register(RankTest)
@jit(internal=True)
def _measure_ranks(test: RankTest, x: int, given: np.ndarray, candidates: np.ndarray, out: np.ndarray) -> None:
    """Implement `measure`. p, q and k are the numbers of features of x, the candidate and `given`."""
    first_feature = test.scorer.first_feature
    incomplete = test.cases.incomplete[x]
    p = first_feature[x + 1] - first_feature[x]
    k = 0
    for z in given:
        k += first_feature[z + 1] - first_feature[z]
        incomplete |= test.cases.incomplete[z]
    for i in range(len(candidates)):
        y = test.pair[1] = candidates[i]
        q = first_feature[y + 1] - first_feature[y]
        scorer = test.scorer
        n_rows = test.scorer.size
        if incomplete or test.cases.incomplete[y]:
            scorer = test.cases.scorer
            n_rows = _correlate_available_cases(test.cases, x, y, given)
        score_additions(scorer, x, given, test.pair, test.scores)
        information = max(test.scores[1] - test.scores[0], 0.0) / scorer.size
        if p * q == 1:
            residual_dof = n_rows - k - 3
            statistic_per_dof = np.arctanh(min(np.sqrt(-np.expm1(-2 * information)), 1 - 1e-12)) ** 2
        else:
            residual_dof = n_rows - k - 1 - (p + q + 1) / 2
            statistic_per_dof = 2 * information
        if n_rows <= k + p + q:  # the regression is saturated
            residual_dof = 0.0
        has_too_few_rows = len(given) > 0 and (residual_dof <= 0 or n_rows < test.rows_per_dof * p * q * (k + 1))
        out[i, STATISTIC] = np.nan if has_too_few_rows else max(residual_dof, 0.0) * statistic_per_dof
        out[i, DOF] = p * q
        out[i, ROWS] = n_rows
        out[i, INFORMATION] = information


@jit(internal=True)
def _correlate_available_cases(cases: AvailableCases, x: int, y: int, given: np.ndarray) -> float:
    """Update the correlations of x, y and `given` on their complete rows, and return the total weight of those."""
    first_feature = cases.scorer.first_feature
    feature_indices = cases.feature_indices
    sums = cases.sums
    n_features = 0
    n_dropped = 0
    for i in range(len(given) + 2):
        variable = x if i == 0 else y if i == 1 else given[i - 2]
        for row in cases.missing_rows[cases.missing_offsets[variable] : cases.missing_offsets[variable + 1]]:
            cases.dropped_rows[n_dropped] = row
            n_dropped += not cases.is_dropped[row]
            cases.is_dropped[row] = True
        for feature in range(first_feature[variable], first_feature[variable + 1]):
            feature_indices[n_features] = feature
            n_features += 1
    feature_indices[n_features] = len(cases.gram) - 1
    for i in range(n_features + 1):
        for j in range(i + 1):
            sums[i, j] = cases.gram[feature_indices[i], feature_indices[j]]
    for start in range(0, n_dropped, _BLOCK_SIZE):
        rows = cases.dropped_rows[start : min(start + _BLOCK_SIZE, n_dropped)]
        for row in rows:
            cases.is_dropped[row] = False
        for i in range(n_features + 1):
            gathered = cases.block[i]
            column = cases.features[feature_indices[i]]
            for index in range(len(rows)):
                gathered[index] = column[rows[index]]
            for j in range(i + 1):
                sums[i, j] -= _compute_dot_product(cases.block[i, : len(rows)], cases.block[j, : len(rows)])

    sample_size = np.rint(sums[n_features, n_features] * 1e6) / 1e6
    correlations = cases.scorer.correlations
    for i in range(n_features):
        for j in range(i + 1):
            sums[i, j] -= sums[n_features, i] * sums[n_features, j] / max(sample_size, 1e-6)
        # The floor makes a feature that is constant on these rows uncorrelated with all others.
        sums[i, i] = np.sqrt(max(sums[i, i], 1e-10 * cases.scorer.size))
        correlations[feature_indices[i], feature_indices[i]] = 1 + RIDGE
        for j in range(i):
            correlation = sums[i, j] / (sums[i, i] * sums[j, j])
            correlations[feature_indices[i], feature_indices[j]] = correlations[
                feature_indices[j], feature_indices[i]
            ] = correlation
    return sample_size


@jit(allocates=True, reassociate=True)
def _compute_dot_product(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@MEASURE.register(MixedTest)
@jit(internal=True)
def _measure_mixed(test: MixedTest, x: int, given: np.ndarray, candidates: np.ndarray, out: np.ndarray) -> None:
    """Implement `measure` by choosing the test for each candidate."""
    continuous = test.continuous[x]
    for z in given:
        continuous |= test.continuous[z]
    if not continuous:
        measure_counts(test.counts, x, given, candidates, out)
    for i in range(len(candidates)):
        if continuous or test.continuous[candidates[i]]:
            _measure_ranks(test.ranks, x, given, candidates[i : i + 1], out[i:])
