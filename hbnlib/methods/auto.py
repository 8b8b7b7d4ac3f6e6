"""The default structure learner. `stages.select_stages` lists its stages."""

from dataclasses import dataclass, replace

import numpy as np

from hbnlib.data.resampling import is_usable
from hbnlib.data.schema import MISSING
from hbnlib.methods import stages
from hbnlib.methods.base import Found, Problem
from hbnlib.methods.scored import BoundedMethod, run_order_search
from hbnlib.scores import Adaptive, Score, ScoreLike, resolve_score
from hbnlib.search.structural_em.imputation import GibbsImputer
from hbnlib.search.structural_em.mixture_detection import detect_mixtures
from hbnlib.statistics.mixtures import Mixture
from hbnlib.statistics.scorer import Scorer
from hbnlib.utils.constants import MAX_SEARCH_ROWS, MAX_SELECTION_ROWS, SERIES_ARC_PENALTY, SWEEPS_PER_ROUND
from hbnlib.utils.validation import check_integer


@dataclass(frozen=True, kw_only=True)
class Auto(BoundedMethod):
    """Order search on a fast approximate score, followed by local search on the penalized likelihood of the CPDs.

    A continuous column that is a Gaussian mixture gets a latent discrete state. Nominal and linear Gaussian tables are
    scored exactly and skip the second step. Any other table of more than 40,000 rows is subsampled to 40,000.

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function. With any score but the adaptive one, this is plain order search.
    max_parents
        The maximum number of parents of a column.
    patience
        The number of perturbations per variable without an improvement after which the iterated local search stops.

    Examples
    --------
    >>> import hbnlib as hb
    >>> hb.learn(hb.datasets.college_plans(), method=Auto(max_parents=1)).dag.number_of_edges()
    4
    """

    score: ScoreLike = "adaptive"
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("patience", self.patience)

    @property
    def detects_lags(self) -> bool:
        return True

    def find_mixtures(self, problem: Problem) -> dict[int, Mixture]:
        # Autocorrelation explains the modes of a time series better than a mixture does, and clusters cause modes too.
        if problem.table.timeline or problem.table.clusters is not None:
            return {}
        # An intervention adds a mode to its target and to the target's descendants.
        observational = problem.table.select_observational_rows()
        return detect_mixtures(observational, problem.control) if is_usable(observational).all() else {}

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        return run_order_search(scorer, problem, start, self.max_parents, self.patience)

    def search_table(
        self, score: Score, problem: Problem, start: np.ndarray | None, is_provisional: bool = False
    ) -> Found:
        if not isinstance(score, Adaptive):
            return super().search_table(score, problem, start)
        table = problem.table
        if table.timeline:
            score = replace(score, arc_penalty=score.arc_penalty + SERIES_ARC_PENALTY)
        needs_cpds = not problem.control.expired and score.requires_cpds(table)
        # Lags triple the variables of a time series, and nearly all of them are weakly dependent.
        max_rows = MAX_SELECTION_ROWS if table.timeline else MAX_SEARCH_ROWS
        if needs_cpds and table.n_rows > max_rows:
            problem, score = stages.draw_subsample(problem, score, max_rows)
        plan = stages.Plan(problem, score, self.max_parents, self.patience, needs_cpds, start, is_provisional)
        return stages.run_stages(plan)

    def _search_with_imputation(self, problem: Problem, mixtures: dict[int, Mixture]) -> Found:
        """With continuous columns, impute only a subsample in which each column is observed MAX_SEARCH_ROWS times."""
        table = problem.table
        score = resolve_score(self.score)
        min_observed_proportion = (table.codes != MISSING).mean(axis=1).min()
        row_count = int(MAX_SEARCH_ROWS / max(min_observed_proportion, 1e-9))
        if not table.values or not isinstance(score, Adaptive) or min(table.n_rows, table.size) <= row_count:
            return super()._search_with_imputation(problem, mixtures)
        subsample, score = stages.draw_subsample(problem, score, row_count)
        found = BoundedMethod._search_with_imputation(replace(self, score=score), subsample, mixtures)
        if not mixtures:
            return found
        imputer = GibbsImputer(table, found.mixtures, problem.seed)
        imputer.run_sweeps(found.arcs, SWEEPS_PER_ROUND, problem.control)
        return replace(found, labels=imputer.get_labels())
