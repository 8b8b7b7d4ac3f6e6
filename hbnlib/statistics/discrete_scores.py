"""Scores of discrete families, as sums over blocks of counts. Natural logarithms; higher is better."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hbnlib.statistics.counter import MAX_MASKS, NO_CANDIDATE, Counter, clone_counter, count_observations
from hbnlib.statistics.counting import compute_n_log_n, count_block, get_block_width, stratify_rows
from hbnlib.statistics.joint_bdeu import compute_joint_bdeu
from hbnlib.statistics.scorer import (
    ADDITIONS,
    TOLERANCE_PER_ROW,
    compute_upper_bounds,
    enable_pruning,
    family_score,
    get_joint_score_function,
)
from hbnlib.statistics.set_cache import SetCache, create_set_cache, extend_key, get_cached, set_cached
from hbnlib.utils.jit import jit

PENALIZED, BDEU, K2 = range(3)

_MAX_CONFIGURATIONS = 1e250  # prevents overflow in a family with hundreds of parents

type _Pseudocount = tuple[float, float, float]  # a Dirichlet pseudocount a, ln a and ln Gamma(a)


class CountScorer(NamedTuple):
    """A score on complete discrete data. All formulas share this class, so that a search is compiled once."""

    counter: Counter
    formula: int
    strength: float  # the penalty for each free parameter, or BDeu's equivalent sample size
    arc_penalty: float
    n_variables: int
    tolerance: float
    prunes: bool = False  # see `enable_pruning`
    cache: SetCache = create_set_cache(0)  # the sum of n ln n over the contingency table of each variable set

    def clone_per_thread(self) -> CountScorer:
        return self._replace(counter=clone_counter(self.counter), cache=create_set_cache(len(self.cache.salts)))


def create_count_scorer(counter: Counter, formula: int, strength: float = 0, arc_penalty: float = 0) -> CountScorer:
    n_variables = len(counter.n_states)
    tolerance = TOLERANCE_PER_ROW * count_observations(counter)
    return CountScorer(counter, formula, float(strength), float(arc_penalty), n_variables, tolerance)


@enable_pruning.register
def _enable_count_pruning(scorer: CountScorer) -> CountScorer:
    """Skip candidates that cannot improve the score even with a perfect fit (de Campos and Ji, 2011).

    Also cache the sums over contingency tables, but only if small families are too large for counting on bit planes.
    """
    counter = scorer.counter
    scans_rows = len(counter.weights) > 0 or counter.n_states.mean() ** 3 > MAX_MASKS
    uses_cache = scans_rows and scorer.formula == PENALIZED and not counter.incomplete.any()
    return scorer._replace(prunes=True, cache=create_set_cache(scorer.n_variables if uses_cache else 0))


@compute_upper_bounds.register
def _compute_count_upper_bounds(scorer: CountScorer, child: int, sets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Bound the score by the log-likelihood given all allowed parents, minus the penalty of each parent set."""
    if scorer.formula != PENALIZED or scorer.counter.incomplete.any():
        return np.full(len(sets), np.inf)
    max_log_likelihood = family_score(scorer._replace(strength=0.0, arc_penalty=0.0), child, np.flatnonzero(allowed))
    n_states = scorer.counter.n_states
    n_parameters = np.full(len(sets), n_states[child] - 1.0)
    for parent in np.flatnonzero(allowed):
        n_parameters *= np.where(sets >> parent & 1, n_states[parent], 1)
    return max_log_likelihood - scorer.strength * n_parameters - scorer.arc_penalty * np.bitwise_count(sets)


@get_joint_score_function.register
def _get_joint_bdeu_function(scorer: CountScorer, families: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the joint BDeu function, which is faster once a typical family has more cells than there are rows."""
    counter = scorer.counter
    log_cells = sum(math.log(states) * (families >> v & 1).mean() for v, states in enumerate(counter.n_states))
    if scorer.formula != BDEU or counter.incomplete.any() or math.exp(log_cells) <= counter.codes.shape[1]:
        return None

    def score_sets(sets: np.ndarray) -> np.ndarray:
        out = np.empty(len(sets))
        sizes = np.bitwise_count(sets).astype(float)
        compute_joint_bdeu(counter, scorer.strength, sets, out)
        return out - scorer.arc_penalty * sizes * (sizes - 1) / 2  # the arcs of a complete graph on the set

    return score_sets


@ADDITIONS.register(CountScorer)
@jit(internal=True)
def _score_additions(
    scorer: CountScorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Implement `score_additions`. As in the literature, the child has r states and q parent configurations."""
    counter = scorer.counter
    cache = scorer.cache
    parents_key = 0
    for parent in parents:
        parents_key = extend_key(cache, parents_key, parent)
    n_strata = -1
    r = counter.n_states[child]
    pruning_threshold = -np.inf
    cell_prior = _precompute_pseudocount(1.0)
    column_prior = _precompute_pseudocount(float(r))  # the K2 prior
    for i in range(len(candidates)):
        candidate = candidates[i]
        q = count_configurations(counter, parents, candidate)
        total = -scorer.arc_penalty * (len(parents) + (candidate != NO_CANDIDATE))
        if scorer.formula == PENALIZED:
            total -= scorer.strength * q * (r - 1)
        if total < pruning_threshold:  # the remaining likelihood term is never positive
            out[i] = -np.inf
            continue
        if scorer.formula == BDEU:
            cell_prior = _precompute_pseudocount(scorer.strength / (q * r))
            column_prior = _precompute_pseudocount(scorer.strength / q)
        margin_key = extend_key(cache, parents_key, candidate)
        joint = get_cached(cache, extend_key(cache, margin_key, child))
        margin = get_cached(cache, margin_key)
        if np.isnan(joint - margin):
            if n_strata < 0:
                n_strata = stratify_rows(counter, child, parents, candidates)
            joint = margin = 0.0
            for stratum in range(n_strata):
                height, width = count_block(counter, stratum, candidate)
                if scorer.formula == PENALIZED:
                    cell_terms, column_terms = _sum_n_log_n(counter, height, width)
                    joint += cell_terms
                    margin += column_terms
                else:
                    total += _compute_log_marginal_likelihood(counter.block, height, width, cell_prior, column_prior)
            set_cached(cache, extend_key(cache, margin_key, child), joint)
            set_cached(cache, margin_key, margin)
        out[i] = total = total + (joint - margin)
        if scorer.prunes and candidate == NO_CANDIDATE:
            pruning_threshold = total - scorer.tolerance


@jit(internal=True, inline="llvm")
def count_configurations(counter: Counter, parents: np.ndarray, candidate: int) -> float:
    """Return the number of configurations of the parents and the candidate, including unobserved ones."""
    product = float(get_block_width(counter, candidate))
    for parent in parents:
        product = min(product * counter.n_states[parent], _MAX_CONFIGURATIONS)
    return product


@jit(internal=True, inline="llvm")
def _sum_n_log_n(counter: Counter, height: int, width: int) -> tuple[float, float]:
    """Return the sums of n ln n over the cells and over the column totals of the current block."""
    cell_terms = column_terms = 0.0
    for state in range(width):
        column_sum = terms = 0.0
        for i in range(height):
            count = counter.block[np.uint32(i * width + state)]
            terms += compute_n_log_n(counter, count)
            column_sum += count
        cell_terms += terms
        column_terms += compute_n_log_n(counter, column_sum)
    return cell_terms, column_terms


@jit(internal=True, inline="llvm")
def _precompute_pseudocount(pseudocount: float) -> _Pseudocount:
    return pseudocount, math.log(pseudocount), math.lgamma(pseudocount)


@jit(internal=True, inline="llvm")
def _compute_log_marginal_likelihood(
    block: np.ndarray, height: int, width: int, cell_prior: _Pseudocount, column_prior: _Pseudocount
) -> float:
    """Return the block's log marginal likelihood (Cooper and Herskovits), given the cell and column pseudocounts."""
    total = 0.0
    for state in range(width):
        column_sum = 0.0
        for i in range(height):
            total += _compute_log_rising_factorial(cell_prior, block[i * width + state])
            column_sum += block[i * width + state]
        total -= _compute_log_rising_factorial(column_prior, column_sum)
    return total


@jit(internal=True, inline="llvm")
def _compute_log_rising_factorial(pseudocount: _Pseudocount, count: float) -> float:
    """Return ln Gamma(a + count) - ln Gamma(a) for the pseudocount a. In a large family most counts are 0 or 1."""
    if count == 0 or count == 1:
        return count * pseudocount[1]
    return math.lgamma(pseudocount[0] + count) - pseudocount[2]
