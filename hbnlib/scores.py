"""Decomposable scores of a graph. All use natural logarithms, and higher is better.

Pass one as `hb.score(dag, table, score=...)`, or as a method's `score` option. A name selects that score with default
parameters, and a function is wrapped as `Custom(function)`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hbnlib.cpds.scoring.family_scorer import ApproximateFamilyScorer
from hbnlib.cpds.scoring.ranks import Ranking, compute_rankings, is_rank_regression_better
from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics import discrete_scores
from hbnlib.statistics.adaptive_score import AdaptiveScorer, create_adaptive_scorer
from hbnlib.statistics.counter import Counter, create_counter
from hbnlib.statistics.covariance_score import (
    CovarianceScorer,
    build_rank_features,
    create_covariance_scorer,
    encode_indicators,
)
from hbnlib.statistics.custom_score import adapt_to_indices, check_signature
from hbnlib.statistics.function_scorer import function_scorer
from hbnlib.statistics.mixed_score import create_mixed_scorer
from hbnlib.statistics.normality import passes_jarque_bera, passes_linearity_test, standardize
from hbnlib.statistics.scorer import TOLERANCE_PER_ROW, Scorer, family_score, graph_score
from hbnlib.utils.constants import MAX_REFINEMENT_COLUMNS
from hbnlib.utils.control import Control
from hbnlib.utils.validation import Options, check_between, check_choice

__all__ = [
    "AIC", "BIC", "K2", "Adaptive", "BDeu", "Custom", "LogLikelihood", "Penalised", "Score",
    "family_score", "graph_score",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Score(Options, ABC):
    """A decomposable score: a sum over families. `arc_penalty` is subtracted for each arc, as a sparsity prior."""

    arc_penalty: float = 0.0
    _is_score_equivalent = False  # whether Markov equivalent graphs are known to have equal scores

    def __post_init__(self) -> None:
        check_between("arc_penalty", self.arc_penalty, include_low=True)

    @abstractmethod
    def scorer(self, table: EncodedTable) -> Scorer:
        """Internal. Create the scorer for a table without missing values."""


class _CountScore(Score):
    """A score that is computed from the contingency tables of discrete variables."""

    @abstractmethod
    def create_scorer_from_counter(self, counter: Counter, size: float) -> Scorer:
        """Internal. Create the scorer for `size` complete discrete observations."""

    def scorer(self, table: EncodedTable) -> Scorer:
        table.require_discrete(f"The {type(self).__name__} score")
        return self.create_scorer_from_counter(create_counter(table.codes, table.n_states, table.weights), table.size)


class Penalised(_CountScore):
    """Penalized likelihood: the maximum log-likelihood minus a penalty for each free parameter.

    With continuous columns, the likelihood is that of linear regressions on rank-based normal scores, relative to the
    empty graph. With interventions, the regressions use the values themselves.
    """

    _is_score_equivalent = True

    @abstractmethod
    def penalty(self, size: float) -> float:
        """Return the penalty per parameter for the sample size `size`. Subclasses implement this."""

    def create_scorer_from_counter(self, counter: Counter, size: float) -> Scorer:
        return discrete_scores.create_count_scorer(
            counter, discrete_scores.PENALIZED, self.penalty(size), self.arc_penalty
        )

    def scorer(self, table: EncodedTable) -> Scorer:
        if not table.values:
            return super().scorer(table)
        features = build_rank_features(table)
        if table.interventions:  # the ranks of a mixture of experiments would distort linear relations
            for v, values in table.values.items():
                features[v] = standardize(values, table.weights)[None]
        return create_covariance_scorer(features, table, self.penalty(table.size), self.arc_penalty)


@dataclass(frozen=True)
class LogLikelihood(Penalised):
    """The maximum log-likelihood without a penalty. Adding an arc never lowers it."""

    def penalty(self, size: float) -> float:
        return 0.0


@dataclass(frozen=True)
class AIC(Penalised):
    """The Akaike information criterion: a penalty of 1 per parameter.

    References
    ----------
    Akaike (1974), "A new look at the statistical model identification", IEEE Transactions on Automatic Control 19(6).
    """

    def penalty(self, size: float) -> float:
        return 1.0


@dataclass(frozen=True)
class BIC(Penalised):
    """The Bayesian information criterion: a penalty of (ln N) / 2 per parameter.

    References
    ----------
    Schwarz (1978), "Estimating the dimension of a model", The Annals of Statistics 6(2).
    """

    def penalty(self, size: float) -> float:
        return math.log(max(size, 1)) / 2


@dataclass(frozen=True)
class BDeu(_CountScore):
    """The log marginal likelihood under a uniform Dirichlet prior with equivalent sample size `ess`.

    References
    ----------
    Heckerman, Geiger and Chickering (1995), "Learning Bayesian networks: the combination of knowledge and statistical
    data", Machine Learning 20(3).
    """

    ess: float = 1.0
    _is_score_equivalent = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("ess", self.ess)

    def create_scorer_from_counter(self, counter: Counter, size: float) -> Scorer:
        return discrete_scores.create_count_scorer(counter, discrete_scores.BDEU, self.ess, self.arc_penalty)


@dataclass(frozen=True)
class K2(_CountScore):
    """The log marginal likelihood with a pseudocount of 1 in every cell. It is not score equivalent.

    References
    ----------
    Cooper and Herskovits (1992), "A Bayesian method for the induction of probabilistic networks from data", Machine
    Learning 9(4).
    """

    def create_scorer_from_counter(self, counter: Counter, size: float) -> Scorer:
        return discrete_scores.create_count_scorer(counter, discrete_scores.K2, arc_penalty=self.arc_penalty)


@dataclass(frozen=True)
class Adaptive(_CountScore):
    """The default learner's score, for columns of any type. Each arc is penalized by ln(columns) + `arc_penalty`.

    A discrete family scores its log marginal likelihood under a mixture of four Dirichlet priors, which range from
    nearly deterministic to nearly independent of the parents. With continuous or ordered columns, a family scores the
    BIC of its conditional probability distribution (CPD), relative to having no parents. It is not score equivalent.
    """

    def create_scorer_from_counter(self, counter: Counter, size: float) -> Scorer:
        return create_adaptive_scorer(counter, math.log(max(len(counter.n_states), 1)) + self.arc_penalty)

    def scorer(self, table: EncodedTable) -> Scorer:
        if table.values or table.ordered.any():
            table = table.in_canonical_order()  # tie-breaking and the linearity test depend on row order
        if not self.requires_cpds(table):
            return self.create_simple_scorer(table)
        if table.n_variables > MAX_REFINEMENT_COLUMNS:
            return self.create_linear_scorer(table, compute_rankings(table))
        family_scorer = self.create_family_scorer(table, compute_rankings(table), Control())
        arc_penalty = self.compute_arc_penalty(table)
        return function_scorer(
            lambda child, parents: family_scorer.compute_gain(child, parents) - arc_penalty * len(parents),
            len(table.names),
            tolerance=1e-2,
        )

    def compute_arc_penalty(self, table: EncodedTable) -> float:
        """Internal. Return the total penalty per arc."""
        return math.log(max(table.n_variables, 1)) + self.arc_penalty

    def requires_cpds(self, table: EncodedTable) -> bool:
        """Internal. Return False if the table is linear Gaussian, or discrete with uninformative state orders."""
        if not table.values:
            return is_rank_regression_better(table, lambda subtable: _CountScore.scorer(self, subtable))
        columns = list(table.values.values())
        if len(columns) < table.n_variables or not all(
            passes_jarque_bera(column, table.weights, len(columns)) for column in columns
        ):
            return True
        return len(columns) <= MAX_REFINEMENT_COLUMNS and not passes_linearity_test(columns, table.weights)

    def create_simple_scorer(self, table: EncodedTable) -> Scorer:
        """Internal. Create the scorer of a table for which `requires_cpds` is False."""
        if not table.values:
            return super().scorer(table)
        features = [standardize(table.values[v], table.weights)[None] for v in range(len(table.names))]
        return self._create_regression_scorer(features, table)

    def create_linear_scorer(self, table: EncodedTable, rankings: Mapping[int, Ranking]) -> Scorer:
        """Internal. Create a compiled surrogate of the CPD score, from counts and regressions on normal scores."""
        features = [
            rankings[v].normal_scores[rankings[v].value_indices][None]
            if v in rankings
            else encode_indicators(table.codes[v], n_states)
            for v, n_states in enumerate(table.n_states)
        ]
        regression_scorer = self._create_regression_scorer(features, table)
        is_ranked = np.isin(np.arange(len(features)), list(rankings))
        if (~is_ranked).sum() < 2:  # no family is purely categorical
            return regression_scorer
        return create_mixed_scorer(
            _create_discrete_scorer(table, self.compute_arc_penalty(table)), regression_scorer, is_ranked
        )

    def create_family_scorer(
        self, table: EncodedTable, rankings: Mapping[int, Ranking], control: Control
    ) -> ApproximateFamilyScorer:
        """Internal. Create the scorer of the CPDs' gains, which excludes the arc penalty."""
        return ApproximateFamilyScorer(table, rankings, lambda: _create_discrete_scorer(table, 0), control)

    def _create_regression_scorer(self, features: list[np.ndarray], table: EncodedTable) -> CovarianceScorer:
        return create_covariance_scorer(
            features, table, BIC().penalty(table.size), self.compute_arc_penalty(table), small_sample=True
        )


def _create_discrete_scorer(table: EncodedTable, arc_penalty: float) -> AdaptiveScorer:
    return create_adaptive_scorer(create_counter(table.codes, table.n_states, table.weights), arc_penalty)


@dataclass(frozen=True)
class Custom(Score):
    """A score defined by a Python function. Every score-based method accepts it, as do `hb.score` and `hb.bootstrap`.

    Parameters
    ----------
    function
        `function(table, child, parents)` returns one family's score, a finite number for which higher is better.
        `table` is a complete DataFrame of categories and floats, `child` is a column's name, and `parents` is a list
        of names. If the function has a parameter `weights`, it also receives the row weights. Results are cached.

    Examples
    --------
    >>> import hbnlib as hb
    >>> def count_correct(table, child, parents):  # rows that equal the mode given their parents
    ...     counts = table.groupby([*parents, child]).size()
    ...     return counts.groupby(parents).max().sum() if parents else counts.max()
    >>> plans = hb.datasets.college_plans()[["SEX", "PE", "CP"]]
    >>> result = hb.learn(plans, method=hb.methods.HillClimbing(score=Custom(count_correct, arc_penalty=1000)))
    >>> sorted(result.cpdag.edges)
    [('CP', 'PE'), ('PE', 'CP')]
    """

    function: Callable[..., float]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_signature(self.function)

    def scorer(self, table: EncodedTable) -> Scorer:
        score_by_index = adapt_to_indices(self.function, table, self.arc_penalty)
        return function_scorer(score_by_index, table.n_variables, TOLERANCE_PER_ROW * table.size)


type ScoreLike = str | Score | Callable[..., float]

_SCORES_BY_NAME: dict[str, Score] = {
    "adaptive": Adaptive(),
    "loglik": LogLikelihood(),
    "aic": AIC(),
    "bic": BIC(),
    "bdeu": BDeu(),
    "k2": K2(),
}


def resolve_score(score: ScoreLike) -> Score:
    """Internal. Convert a score's name or a function to a `Score`. A `Score` is returned unchanged."""
    if isinstance(score, Score):
        return score
    if isinstance(score, type):
        raise ValueError(f"Pass an instance, {score.__name__}(), and not the class.")
    if callable(score):
        return Custom(score)
    check_choice("score", score, _SCORES_BY_NAME)
    return _SCORES_BY_NAME[score]
