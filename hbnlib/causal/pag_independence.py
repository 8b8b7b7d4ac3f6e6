"""The independence tests of the PAG search, for columns of any type.

The default learner's score detects nonlinear and heteroscedastic dependence, but its penalty grows with the number of
states. The generalized covariance measure (Shah and Peters 2020) has few degrees of freedom, and allows for clusters.
"""

import math
from functools import cache, lru_cache, partial

import numpy as np
from scipy.special import chdtrc

from hbnlib.cpds.scoring.features import build_feature_matrix
from hbnlib.cpds.scoring.ranks import compute_rankings
from hbnlib.data.interventions import label_distinct_rows
from hbnlib.methods.base import Found, Problem
from hbnlib.methods.stages import Plan, draw_subsample
from hbnlib.scores import Adaptive
from hbnlib.search.noise_orientation import FamilyScore
from hbnlib.search.structural_em.imputation import GibbsImputer
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations
from hbnlib.statistics.scorer import family_score
from hbnlib.utils.constants import MAX_REFINEMENT_COLUMNS, MAX_SEARCH_ROWS, RIDGE, SWEEPS_PER_ROUND

REMOVAL_SIGNIFICANCE_LEVEL = 0.02
MAX_TESTED_FEATURES = 8  # of one variable, which bounds the number of products
MIN_VARIANCE = 1e-3  # in units of rows. A smaller one is rounding error, as where a variable is determined


class DataTests:
    """Tests on the table of `problem`. Missing values and latent states are imputed given the graph of `found`."""

    def __init__(self, problem: Problem, found: Found) -> None:
        score = Adaptive()
        if problem.table.n_rows > MAX_SEARCH_ROWS:
            problem, score = draw_subsample(problem, score, MAX_SEARCH_ROWS)
        table = problem.table
        if found.mixtures or table.has_missing.any():
            imputer = GibbsImputer(table, found.mixtures, problem.seed)
            imputer.run_sweeps(found.arcs, 2 * SWEEPS_PER_ROUND, problem.control)
            table = imputer.copy_table()
        self._table = table
        self._weights = np.ones(table.n_rows) if table.weights is None else table.weights
        self._units = SamplingUnits.from_table(table)
        plan = Plan(
            Problem(table, problem.constraints, problem.seed, problem.control),
            score,
            max_parents=None,
            patience=0,
            needs_cpds=score.requires_cpds(table),
            start=None,
            is_provisional=False,
        )
        self._arc_penalty = plan.arc_penalty
        self._score_quickly = cache(lambda child, parents: family_score(plan.scorer, child, parents))
        uses_cpds = plan.needs_cpds and table.n_variables <= MAX_REFINEMENT_COLUMNS
        self._score_exactly = plan.score_cpd if uses_cpds else self._score_quickly
        self._get_features = lru_cache(256)(self._build_features)
        self._get_residuals = lru_cache(64)(self._compute_residuals)
        self.compute_residual_z_score = cache(self._compute_residual_z_score)

    def confirm_independence(self, a: int, b: int, given: frozenset[int]) -> bool:
        """Whether neither variable improves the score of the other's CPD."""
        return max(self.compute_gain(a, b, given), self.compute_gain(b, a, given)) <= 0

    def compute_gain(self, a: int, b: int, given: frozenset[int], score: FamilyScore | None = None) -> float:
        """Return the gain of `a` as a further parent of `b`, without the arc penalty. By default it is the CPD's."""
        score = score or self._score_exactly
        return score(b, tuple(sorted({a, *given}))) - score(b, tuple(sorted(given))) + self._arc_penalty

    def compute_p_value(self, a: int, b: int, given: frozenset[int]) -> float:
        """Test that the products of the residual features have mean zero. A continuous `b` has only its linear one."""
        if any(self.compute_gain(*pair, given, self._score_quickly) > 0 for pair in ((a, b), (b, a))):
            return 0.0
        residuals = self._get_residuals(b, given)[: 1 if b in self._table.values else None]
        products = (self._get_residuals(a, given)[:, None] * residuals).reshape(-1, self._table.n_rows) * self._weights
        deviations = compute_deviations(products, self._units)
        variances, directions = np.linalg.eigh(deviations @ deviations.T)
        is_valid = variances > MIN_VARIANCE
        statistic = ((products.sum(axis=1) @ directions[:, is_valid]) ** 2 / variances[is_valid]).sum()
        p_value = chdtrc(max(is_valid.sum(), 1), statistic)
        return p_value if p_value > REMOVAL_SIGNIFICANCE_LEVEL else 0.0

    def _compute_residual_z_score(self, a: int, b: int, given: frozenset[int], mediators: frozenset[int]) -> float:
        """Test for a dependence given `given` that has the pattern of the one that its `mediators` explain.

        It remains if a mediator is only a proxy of a latent variable. The test has one degree of freedom.
        """
        first, second, first_total, second_total = (
            self._get_residuals(v, conditions) for conditions in (given, given - mediators) for v in (a, b)
        )
        pattern = (first_total * self._weights) @ second_total.T - (first * self._weights) @ second.T
        pattern /= np.linalg.norm(pattern) + MIN_VARIANCE
        products = (pattern.T @ first * second).sum(axis=0, keepdims=True) * self._weights
        return products.sum() / math.sqrt((compute_deviations(products, self._units) ** 2).sum() + MIN_VARIANCE)

    def _build_features(self, v: int) -> np.ndarray:
        """Return orthonormal features [feature, row]: indicators, or the normal scores and a spline basis of them."""
        column = self._table.of_variables([v])
        rankings = compute_rankings(column) if column.values else {}
        normal_scores = {index: ranking.normal_scores for index, ranking in rankings.items()}
        return build_feature_matrix(column, rankings, normal_scores).features

    def _compute_residuals(self, v: int, given: frozenset[int]) -> np.ndarray:
        """Regress the features of `v` on the joint state of the discrete `given`, and on splines of the others."""
        table = self._table
        cells = label_distinct_rows(table.codes[sorted(given - table.values.keys())])
        targets = self._get_features(v)[:MAX_TESTED_FEATURES]
        features = np.vstack([targets, *map(self._get_features, sorted(given & table.values.keys()))], dtype=float)
        if cells.any():  # features are centered already
            sum_by_cell = partial(np.bincount, cells)
            means = np.array(list(map(sum_by_cell, features * self._weights))) / sum_by_cell(self._weights)
            features -= means.take(cells, axis=1)
        targets, regressors = np.split(features, [len(targets)])
        weighted = regressors * self._weights
        gram = weighted @ regressors.T + RIDGE * np.eye(len(regressors))
        return targets - np.linalg.solve(gram, weighted @ targets.T).T @ regressors
