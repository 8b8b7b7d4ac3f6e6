"""Residual features of a column given its parents, and residualization on a flexible basis.

The features are uncorrelated and have conditional mean zero under the fitted CPD.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil, comb

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy.special import ndtr

from hbnlib.causal.covariates import Covariate, Weights, assign_strata, find_complete_rows, take_rows
from hbnlib.cpds.base import DiscreteModel
from hbnlib.cpds.glm import compute_gram
from hbnlib.cpds.model_selection import fit_cpd
from hbnlib.cpds.terms import Term, TermShape

MIN_ROWS_PER_FUNCTION = 4  # so that a basis uses at most a quarter of the degrees of freedom
MAX_BASIS_FUNCTIONS = 400  # bounds the run time
MAX_BASIS_CELLS = 2**26  # bounds the memory
MAX_KNOTS = 100  # enough to approximate a non-smooth function
MAX_INTERACTION_COLUMNS = 8  # the conditioning columns that get pairwise products
MAX_CONTRASTS = 7  # enough to distinguish eight states. More degrees of freedom would reduce the power
MAX_FIT_ROWS = 10_000  # for fitting a regression CPD. Residualization removes its error on the other rows
MIN_TEST_ROWS = 20  # below this the chi-squared approximation is invalid

type _Residualizer = Callable[[np.ndarray], np.ndarray]  # maps features [feature, row] to their residuals


def build_residualizer(
    given: Sequence[Covariate],
    prediction: np.ndarray,
    weights: np.ndarray,
    sample_size: float,
    center: _Residualizer | None = None,
) -> tuple[_Residualizer, int]:
    """Return a function that residualizes on a basis of `given` by weighted least squares, and the basis's rank.

    `sample_size` limits the size of the basis. `center` removes fixed effects, from the basis and from the features.
    """
    size = sample_size / MIN_ROWS_PER_FUNCTION
    if not center and all(column.variable.n_states for column in given):
        strata = assign_strata(given, len(weights))
        if (stratum_count := int(strata.max()) + 1) <= size:
            return build_centering(strata, weights), stratum_count
    center = center or np.asarray
    basis = center(_build_basis(given, prediction, int(min(size, MAX_BASIS_FUNCTIONS, MAX_BASIS_CELLS / len(weights)))))
    eigenvalues, eigenvectors = np.linalg.eigh(compute_gram(basis, weights))
    independent = eigenvalues > 1e-9 * weights.sum()
    whitening = (eigenvectors[:, independent] / np.sqrt(eigenvalues[independent])).T
    return lambda x: center(x) - (x * weights) @ basis.T @ whitening.T @ whitening @ basis, len(whitening)


def build_centering(groups: np.ndarray, weights: np.ndarray) -> _Residualizer:
    """Return a function that subtracts the weighted mean of each row's group."""
    group_weights = weights / np.bincount(groups, weights)[groups]
    return lambda features: features - [np.bincount(groups, x * group_weights)[groups] for x in features]


def _compute_fractional_ranks(x: np.ndarray) -> np.ndarray:
    """Return the proportion of the values of `x` below each, with ties counting half."""
    return (pd.Series(x).rank().to_numpy() - 0.5) / len(x)


def _build_basis(given: Sequence[Covariate], prediction: np.ndarray, size: int) -> np.ndarray:
    """Return up to `size` functions: indicators, splines of continuous columns and `prediction`, then products."""
    continuous = [column for column in given if not column.variable.n_states]
    if continuous and len(given) > 1:
        continuous.append(Covariate(prediction))
    blocks = [np.ones((1, len(prediction)))]
    blocks += [_build_column_basis(column, size) for column in given if column.variable.n_states]
    blocks += [_build_column_basis(column, min(size // (2 * len(continuous)), MAX_KNOTS)) for column in continuous]
    paired = given[:MAX_INTERACTION_COLUMNS]
    if n_pairs := comb(len(paired), 2):
        width = int(np.sqrt(max(size - sum(map(len, blocks)), 0) / n_pairs))
        factors = [_build_column_basis(column, width) for column in paired]
        blocks += [(a[:, None] * b).reshape(-1, len(prediction)) for a, b in combinations(factors, 2)]
    return np.vstack(blocks)[: max(size, 1)]


def _build_column_basis(column: Covariate, width: int) -> np.ndarray:
    """Return up to `width` indicators of the most frequent states, or a spline basis of the ranks."""
    if column.variable.n_states:
        frequent_states = np.argsort(-np.bincount(column.values), kind="stable")[: max(width, 1)]
        return (column.values == frequent_states[:, None]).astype(float)
    ranks = _compute_fractional_ranks(column.values)
    if width < 2:
        return ranks[None]
    knots = (1 - np.cos(np.linspace(0, np.pi, width + 1))) / 2  # denser in the tails, where values are sparse
    return Term(0, TermShape.SPLINE, knots=knots).build_columns([ranks])


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residual features [feature, row] of a column. They are zero where it or a conditioning column is missing."""

    features: np.ndarray
    variances: np.ndarray  # the model-based variances of the features
    observed: np.ndarray
    given: list[Covariate]  # in the observed rows
    prediction: np.ndarray  # in the observed rows: the conditional median, or the probability of the first contrast

    @classmethod
    def fit(cls, column: Covariate, given: Sequence[Covariate], weights: Weights) -> Residuals:
        """Fit the CPD of `column` and return its residuals, with no features if rows are fewer than `MIN_TEST_ROWS`."""
        observed = find_complete_rows([column, *given], len(column.values))
        column = column.take(observed)
        parents = take_rows(given, observed)
        weights = weights.take(observed)
        if not observed.any() or (total := weights.scale_to_effective_size().total).sum().round() < MIN_TEST_ROWS:
            return cls(
                np.zeros((0, len(observed))), np.zeros((0, len(observed))), observed, parents, np.zeros(observed.sum())
            )
        # A discrete family is cheap to fit on all rows. Rows are in hash order, so a strided subsample is unbiased.
        is_discrete = all(member.variable.n_states for member in (column, *parents))
        fit_rows = slice(None, None, 1 if is_discrete else ceil(len(total) / MAX_FIT_ROWS))
        features, variances, prediction = _compute_features(column, parents, total, fit_rows)
        padded = np.zeros((2, len(features), len(observed)))
        padded[..., slice(None) if observed.all() else observed] = features, variances
        return cls(padded[0], padded[1], observed, parents, prediction)


def _compute_features(
    column: Covariate, given: list[Covariate], weights: np.ndarray, fit_rows: slice
) -> tuple[np.ndarray, ...]:
    """Return the features, their variances and the prediction in all rows, from a CPD fitted on `fit_rows`."""
    values = column.values
    parents = [parent.values for parent in given]
    variables = [member.variable for member in (*given, column)]
    model = fit_cpd(values[fit_rows], [parent[fit_rows] for parent in parents], variables, weights[fit_rows])
    if not isinstance(model, DiscreteModel):
        cdf_values = ndtr(model.compute_noise_range(values, parents)).mean(axis=0)  # type: ignore[attr-defined]
        # The orthonormal Legendre polynomials of degrees 1 and 2 detect changes in location and in scale.
        features = legvander(2 * _compute_fractional_ranks(cdf_values) - 1, 2).T[1:] * np.sqrt([[3], [5]])
        return features, np.ones(features.shape), model.from_noise(np.zeros(len(values)), parents)

    probabilities = np.exp(model.log_probabilities(parents)).reshape(-1, column.variable.n_states).T
    in_group, in_subset = _build_contrasts(
        np.bincount(values, weights, column.variable.n_states), column.variable.ordered
    )
    expected = in_group[:, values] * (in_subset @ probabilities / np.maximum(in_group @ probabilities, 1e-300))
    return in_subset[:, values] - expected, expected * (1 - expected), np.resize(expected[:1], len(values))


def _build_contrasts(counts: np.ndarray, ordered: bool) -> np.ndarray:
    """Return nested dichotomies of the states as masks [2, contrast, state]: a group, and the subset split from it.

    Each contrast splits a group that the previous ones left undivided, so the residuals are uncorrelated. Ordered
    states are bisected recursively. Nominal states are split off one at a time, by decreasing frequency.
    """
    states = np.flatnonzero(counts) if ordered else np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    groups = deque([states])
    contrasts: list[list[np.ndarray]] = []
    while groups and len(contrasts) < MAX_CONTRASTS:
        if len(group := groups.popleft()) > 1:
            split_index = 1 + abs(counts[group].cumsum()[:-1] - counts[group].sum() / 2).argmin() if ordered else 1
            contrasts.append([np.bincount(subset, minlength=len(counts)) for subset in (group, group[:split_index])])
            groups += [group[:split_index], group[split_index:]]
    return np.array(contrasts, float).reshape(-1, 2, len(counts)).swapaxes(0, 1)
