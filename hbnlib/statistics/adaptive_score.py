"""The default score of discrete families: the log marginal likelihood under a mixture of Dirichlet priors.

No single Dirichlet prior suits both a nearly deterministic CPT and one whose parent has a weak effect. The score is
therefore the logarithm of the mean marginal likelihood under four priors. The mixture is itself a fixed prior, so the
score is consistent and rarely selects an arc by chance.
"""

import math
from typing import NamedTuple

import numpy as np

from hbnlib.statistics.counter import NO_CANDIDATE, Counter, clone_counter, count_observations, count_states
from hbnlib.statistics.counting import count_block, get_child_state, stratify_rows
from hbnlib.statistics.discrete_scores import count_configurations
from hbnlib.statistics.scorer import ADDITIONS, TOLERANCE_PER_ROW
from hbnlib.utils.constants import CONFIGURATION_PENALTY, DIRICHLET_PSEUDOCOUNTS, SPARSE_TABLE_PENALTY
from hbnlib.utils.jit import jit

_N_PRIORS = len(DIRICHLET_PSEUDOCOUNTS)
_MAX_LOOKUP_LENGTH = 256  # the maximum length of a lookup table of log rising factorials
_MAX_LOOKUP_ENTRIES = 2**20  # in all lookup tables of one prior, so more states get shorter tables

type _Totals = tuple[float, float, float, float]  # one per prior; unlike an array, a tuple stays in registers


class AdaptiveScorer(NamedTuple):
    """The pseudocounts and lookup tables of the adaptive score.

    Each variable has consecutive entries: one for the total over its states, and then one for each state.
    """

    counter: Counter
    first_entry: np.ndarray  # the index of each variable's first entry
    pseudocounts: np.ndarray  # [entry, prior]: the pseudocount a
    log_gammas: np.ndarray  # [entry, prior]: ln Gamma(a)
    log_rising_factorials: np.ndarray  # [entry, count, prior]: ln Gamma(a + count) - ln Gamma(a), for small counts
    arc_penalty: float
    quadratic_penalty: float  # the coefficient of the squared number of parent configurations
    n_variables: int
    tolerance: float

    def clone_per_thread(self) -> AdaptiveScorer:
        return self._replace(counter=clone_counter(self.counter))


def create_adaptive_scorer(counter: Counter, arc_penalty: float) -> AdaptiveScorer:
    n_states = counter.n_states
    sample_size = count_observations(counter)
    first_entry = np.cumsum(n_states + 1) - n_states - 1
    is_state_entry = np.ones((n_states + 1).sum(), bool)
    is_state_entry[first_entry] = False
    pseudocounts = np.tile(DIRICHLET_PSEUDOCOUNTS, (len(is_state_entry), 1))
    pseudocounts[first_entry] *= n_states[:, None]
    # The last prior is proportional to the variable's marginal distribution, with add-one smoothing.
    pseudocounts[is_state_entry, -1] *= (count_states(counter) + 1) * (n_states / (sample_size + n_states)).repeat(
        n_states
    )
    log_gammas = np.array([math.lgamma(pseudocount) for pseudocount in pseudocounts.ravel().tolist()]).reshape(
        pseudocounts.shape
    )

    table_length = max(
        16, min(counter.codes.shape[1] + 1, _MAX_LOOKUP_LENGTH, _MAX_LOOKUP_ENTRIES // len(pseudocounts))
    )
    log_rising_factorials = np.zeros((len(pseudocounts), 1 if len(counter.weights) else table_length, _N_PRIORS))
    terms = pseudocounts[:, :, None] + np.arange(log_rising_factorials.shape[1] - 1)
    np.log(terms, out=terms).cumsum(axis=2, out=log_rising_factorials[:, 1:].transpose(0, 2, 1))
    return AdaptiveScorer(
        counter,
        first_entry,
        pseudocounts,
        log_gammas,
        log_rising_factorials,
        arc_penalty=float(arc_penalty),
        quadratic_penalty=SPARSE_TABLE_PENALTY / sample_size,
        n_variables=len(first_entry),
        tolerance=TOLERANCE_PER_ROW * sample_size,
    )


@ADDITIONS.register(AdaptiveScorer)
@jit(internal=True)
def score_adaptive_additions(
    scorer: AdaptiveScorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Implement `score_additions` for the adaptive score."""
    counter = scorer.counter
    total_entry = scorer.first_entry[child]
    n_strata = stratify_rows(counter, child, parents, candidates)
    for i in range(len(candidates)):
        totals = (0.0, 0.0, 0.0, 0.0)
        for stratum in range(n_strata):
            height, width = count_block(counter, stratum, candidates[i])
            if not height:
                continue
            for state in range(width):
                column_sum = 0.0
                for block_row in range(height):
                    count = counter.block[np.uint32(block_row * width + state)]
                    state_entry = total_entry + 1 + get_child_state(counter, stratum, block_row)
                    totals = _add_log_rising_factorial(totals, scorer, state_entry, count, 1.0)
                    column_sum += count
                totals = _add_log_rising_factorial(totals, scorer, total_entry, column_sum, -1.0)
        max_total = max(totals[0], totals[1], totals[2], totals[3])
        exp_sum = 0.0
        for total in totals:
            exp_sum += math.exp(total - max_total) if total > max_total - 40 else 0.0
        penalty = scorer.arc_penalty * (len(parents) + (candidates[i] != NO_CANDIDATE))
        n_extra_configurations = count_configurations(counter, parents, candidates[i]) - 1
        penalty += n_extra_configurations * (
            CONFIGURATION_PENALTY + scorer.quadratic_penalty * min(n_extra_configurations, 1e20)
        )
        out[i] = max_total + math.log(exp_sum / _N_PRIORS) - penalty


@jit(internal=True, inline="llvm")
def _add_log_rising_factorial(
    totals: _Totals, scorer: AdaptiveScorer, entry: int, count: float, sign: float
) -> _Totals:
    """Add `sign` * (ln Gamma(a + count) - ln Gamma(a)) to each prior's total, where a is the entry's pseudocount."""
    index = np.uint32(entry)
    lookup_table = scorer.log_rising_factorials
    pseudocounts = scorer.pseudocounts
    log_gammas = scorer.log_gammas
    if count < lookup_table.shape[1] and (lookup_table.shape[1] > 1 or count == 0):
        integer_count = np.uint32(count)
        a = lookup_table[index, integer_count, 0]
        b = lookup_table[index, integer_count, 1]
        c = lookup_table[index, integer_count, 2]
        d = lookup_table[index, integer_count, 3]
    else:
        a = _log_gamma(pseudocounts[index, 0] + count) - log_gammas[index, 0]
        b = _log_gamma(pseudocounts[index, 1] + count) - log_gammas[index, 1]
        c = _log_gamma(pseudocounts[index, 2] + count) - log_gammas[index, 2]
        d = _log_gamma(pseudocounts[index, 3] + count) - log_gammas[index, 3]
    return totals[0] + sign * a, totals[1] + sign * b, totals[2] + sign * c, totals[3] + sign * d


@jit(internal=True, inline="llvm")
def _log_gamma(x: float) -> float:
    """Compute ln Gamma(x), by Stirling's series where that is exact to rounding: it is three times as fast."""
    if x < 100:
        return math.lgamma(x)
    return (x - 0.5) * math.log(x) - x + 0.5 * math.log(2 * math.pi) + (1 / 12 - 1 / (360 * x * x)) / x
