"""The family score: the log-likelihood gain of the child's best model over the null model, minus the BIC penalty."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from threading import Lock

import numpy as np

from hbnlib.cpds.scoring.features import FamilyFit, build_feature_matrix
from hbnlib.cpds.scoring.multinomial_logit import MultinomialLogitScorer
from hbnlib.cpds.scoring.ordered_probit import OrderedProbitScorer
from hbnlib.cpds.scoring.ranks import Ranking
from hbnlib.cpds.scoring.regression import RegressionScorer
from hbnlib.cpds.scoring.term_selection import estimate_variable_gains
from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.covariance_score import encode_indicators
from hbnlib.statistics.scorer import Scorer, family_score
from hbnlib.utils.constants import MODEL_SELECTION_PENALTY
from hbnlib.utils.control import Control

Family = tuple[int, ...]


class ApproximateFamilyScorer:
    """A thread-safe family scorer that caches its results."""

    def __init__(
        self,
        table: EncodedTable,
        rankings: Mapping[int, Ranking],
        build_count_scorer: Callable[[], Scorer],
        control: Control,
    ) -> None:
        """`build_count_scorer()` returns the scorer for discrete families, with no penalty per edge."""
        self.table = table
        self.rankings = rankings
        self._get_count_scorer = cache(build_count_scorer)
        self._count_lock = Lock()
        original = {variable: ranking.values for variable, ranking in rankings.items()}
        normal = {variable: ranking.normal_scores for variable, ranking in rankings.items() if not ranking.is_normal}
        logarithms = {
            variable: ranking.log_values for variable, ranking in rankings.items() if ranking.log_values is not None
        }
        self._scaled_values = {"identity": original}
        for name, transformed in ("normal", normal), ("log", logarithms):
            if transformed:
                self._scaled_values[name] = original | transformed
        matrices = control.map(partial(build_feature_matrix, table, rankings), self._scaled_values.values())
        self._feature_matrices = dict(zip(self._scaled_values, matrices, strict=True))
        self._non_normal_variables = set(normal)
        self._normal_scale = "normal" if normal else "identity"
        self._get_scorers = cache(self._build_scorers)
        self._get_best_fit = cache(self._select_best_fit)

    def compute_gain(self, child: int, parents: Family) -> float:
        """Return the penalized log-likelihood gain of `parents` over no parents."""
        return self._get_best_fit(child, parents).gain - MODEL_SELECTION_PENALTY * len(parents) if parents else 0.0

    def estimate_gains(self, child: int, parents: Family) -> np.ndarray:
        """Estimate each variable's gain as an additional parent, from the Gram matrix alone."""
        _, feature_matrix, features = self._get_best_fit(child, parents)
        cross_covariance = feature_matrix.gram[feature_matrix.starts[child] : feature_matrix.spline_starts[child]]
        return estimate_variable_gains(feature_matrix, features, cross_covariance)

    def estimate_dispersion_gains(self, child: int, parents: Family) -> np.ndarray:
        """Estimate each variable's gain as a predictor of the absolute residuals (Glejser's test).

        The Gram matrix misses a parent that acts only on the variance, or only through a product.
        """
        if child not in self.table.values:
            return np.zeros(self.table.n_variables)
        _, matrix, features = self._get_best_fit(child, parents)
        child_feature = matrix.starts[child]
        slopes, _ = matrix.solve_least_squares(features, matrix.gram[:, [child_feature]])
        magnitudes = np.sqrt(abs(matrix.features[child_feature] - slopes[:, 0] @ matrix.features[features]))
        magnitudes -= magnitudes @ matrix.row_weights
        magnitudes /= np.sqrt(magnitudes**2 @ matrix.row_weights) + 1e-12
        cross_covariance = matrix.features @ (magnitudes * matrix.row_weights).astype(np.float32)
        return estimate_variable_gains(matrix, features[:0], cross_covariance.astype(float)[None])

    def _select_best_fit(self, child: int, parents: Family) -> FamilyFit:
        """Return the best regression or, for a discrete family, the better of that and a CPT."""
        if not parents or any(variable in self.table.values for variable in (child, *parents)):
            return self._fit_regression(child, parents)
        with self._count_lock:  # the scorer has one workspace
            scorer = self._get_count_scorer()
            cpt_gain = family_score(scorer, child, parents) - family_score(scorer, child, [])
        feature_matrix = self._feature_matrices[self._normal_scale]
        cpt_fit = FamilyFit(cpt_gain, feature_matrix, feature_matrix.get_linear_features(np.array(parents)))
        if len(parents) < 2 and not any(variable in self.rankings for variable in (child, *parents)):
            return cpt_fit  # a logit would be the same model
        return max(cpt_fit, self._fit_regression(child, parents), key=lambda fit: fit.gain)

    def _fit_regression(self, child: int, parents: Family) -> FamilyFit:
        scorers = self._get_scorers(child)
        if self._non_normal_variables.isdisjoint((child, *parents)):  # every scale has the same features
            scorers = scorers[:1]
        return max((scorer.fit(np.array(parents, np.int64)) for scorer in scorers), key=lambda fit: fit.gain)

    def _build_scorers(self, child: int) -> list[RegressionScorer | MultinomialLogitScorer | OrderedProbitScorer]:
        """Return the candidate scorers for `child`: one GLM, or one regression per scale."""
        table = self.table
        ranking = self.rankings.get(child)
        normal_matrix = self._feature_matrices[self._normal_scale]
        if ranking is None or len(ranking.values) <= 3:  # a logit with so few states is cheap and exact
            codes = table.codes[child] if ranking is None else ranking.value_indices
            return [MultinomialLogitScorer(child, encode_indicators(codes, codes.max() + 1), normal_matrix)]
        if ranking.is_tied and table.values:  # least squares only approximates the likelihood, which biases orientation
            return [OrderedProbitScorer(ranking, normal_matrix)]
        # If all columns are tied, the error of least squares is similar for all of them.
        names = [self._normal_scale] if ranking.is_tied else list(dict.fromkeys(["identity", self._normal_scale]))
        if ranking.log_values is not None:
            names.append("log")
        return [
            RegressionScorer(
                child, ranking, self._scaled_values[name][child], self._feature_matrices[name], normal_matrix
            )
            for name in names
        ]
