"""Candidate regression terms, and stepwise selection among them on one precomputed Gram matrix."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from hbnlib.cpds.base import Variable
from hbnlib.cpds.family_data import FamilyData, compute_capped_quantiles, count_values
from hbnlib.cpds.glm import compute_gram
from hbnlib.cpds.terms import Design, Product, Term, TermShape
from hbnlib.utils.constants import MAX_INTERACTION_WIDTH, SPLINE_KNOT_QUANTILES

MAX_INDICATORS = 100  # the Gram matrix is quadratic in this count; a parent with more states is pooled
_MAX_TEXTBOOK_INDICATORS = 500
_MAX_PRODUCTS = 10  # only the pairs with the highest score statistics get columns
_WIDE_SPLINE_PENALTY = 5.0  # in nats. Under AIC alone, a spline of over 8 columns too often fits noise
_ROWS_BEYOND_KNOTS = 25  # at each end, if the data allow: they determine the slope of the extrapolation


def compute_knot_levels(row_count: float, width: int = 8) -> np.ndarray:
    """Return the quantile levels of `width` + 1 knots. They are denser in the tails, where values are far apart."""
    outer_level = np.clip(_ROWS_BEYOND_KNOTS / row_count, 0.005, 0.05)
    levels = np.interp(
        np.linspace(0, 1, width + 1), np.linspace(0, 1, len(SPLINE_KNOT_QUANTILES)), SPLINE_KNOT_QUANTILES
    )
    return outer_level + (1 - 2 * outer_level) * levels


def build_linear_design(
    rows: FamilyData, variables: Sequence[Variable], textbook: bool = False, max_indicators: int = MAX_INDICATORS
) -> Design:
    """Return the design with each parent as a linear, indicator or pooled term. `variables` ends with the child."""
    max_indicators = _MAX_TEXTBOOK_INDICATORS if textbook else max_indicators
    terms = []
    for parent, (x, variable) in enumerate(zip(rows.parents, variables[:-1], strict=True)):
        state_count = variable.n_states
        if not state_count or (variable.ordered and state_count > (max_indicators if textbook else 2)):
            shape = TermShape.RANK if state_count else TermShape.LINEAR
            center, unit = rows.compute_mean_and_sd(x)
            terms.append(
                Term(parent, shape, center, unit, float(x.min()), float(x.max()), state_count, bool(state_count))
            )
        elif state_count <= max_indicators:
            terms.append(Term(parent, TermShape.INDICATORS, n_states=state_count, ordered=variable.ordered))
        else:
            terms.append(_build_pooled_term(parent, state_count, rows, variables[-1]))
    return Design(tuple(terms))


def _build_pooled_term(parent: int, n_states: int, rows: FamilyData, child: Variable) -> Term:
    """Build a target encoding: each state's mean of the child, shrunk as in a random effects model."""
    targets = [rows.child]
    if child.n_states > 2 and not child.ordered:
        targets = [rows.child == state for state in np.argsort(-np.bincount(rows.child, rows.weights))[:8]]
    states = rows.parents[parent]
    scores = []
    pooling_dof = 0.0
    counts = np.bincount(states, rows.weights, n_states)
    observed_count = int(np.count_nonzero(counts))
    for target in targets:
        center, unit = rows.compute_mean_and_sd(target)
        sums = np.bincount(states, rows.weights * (target - center) / unit, n_states)
        between_squares = float((sums**2 / np.maximum(counts, 1e-300)).sum())
        within_variance = (
            max(rows.total_weight - between_squares, 1e-9) / (rows.total_weight - observed_count)
            if rows.total_weight > observed_count + 1
            else np.inf
        )
        excess_squares = max(between_squares - (observed_count - 1) * min(within_variance, rows.total_weight), 0)
        effect_variance = excess_squares / max(rows.total_weight - float(counts @ counts) / rows.total_weight, 1e-9)
        shrinkage_factor = effect_variance / (counts * effect_variance + within_variance)
        scores.append(sums * shrinkage_factor)
        pooling_dof = max(pooling_dof, float(counts @ shrinkage_factor))
    return Term(parent, TermShape.POOLED, n_states=n_states, pooled=np.array(scores), pooling_dof=float(pooling_dof))


class TermOption(NamedTuple):
    """A term, or none, and the indices of the selector's columns that span it."""

    term: Term | Product | None = None
    indices: tuple[int, ...] = ()
    penalty: float = 0.0  # in nats, for the selection among many candidates


class TermSelector:
    """Stepwise selection on one Gram matrix. A design takes one option from each slot, and starts with the first.

    `weights` are those of the least squares problem, and by default those of `rows`.
    """

    def __init__(self, rows: FamilyData, weights: np.ndarray | None = None) -> None:
        self.rows = rows
        self.weights = rows.weights if weights is None else weights
        self.slots: list[list[TermOption]] = []
        self._columns = [np.ones(len(rows.child))]

    def add_main_terms(self, linear_design: Design, spline_widths: Sequence[int] = (2, 4, 8)) -> None:
        """Add a slot for each parent, with each of its forms. Each of `spline_widths` divides the next."""
        for term in linear_design.main_terms:
            option = self._add_option(term)
            self.slots.append(
                [option, *(self._list_nonlinear_options(term, option, spline_widths) if term.is_linear else [])]
            )

    def add_optional_terms(self, terms: Iterable[Term | Product], candidate_count: int) -> None:
        """Add a slot that includes or omits each of `terms`, which are the best of `candidate_count` candidates."""
        self.slots += [[TermOption(), self._add_option(term, np.log(candidate_count))] for term in terms]

    def add_products(self, factors: Design, residuals: np.ndarray) -> None:
        """Add the products of two `factors` that correlate most with `residuals` [target, row]."""
        columns = self.rows.get_design_columns(factors)
        centered = columns - (columns @ self.rows.weights / self.rows.total_weight)[:, None]
        scores = sum(((centered * (self.rows.weights * row)) @ centered.T) ** 2 for row in residuals)
        gains = scores / (compute_gram(centered**2, self.rows.weights) + 1e-9)
        indices = dict(factors.term_slices)
        pairs = [
            (first, second)
            for first, second in combinations(factors.main_terms, 2)
            if 0 < first.width * second.width <= MAX_INTERACTION_WIDTH
        ]
        pairs.sort(key=lambda pair: -gains[indices[pair[0]], indices[pair[1]]].mean())
        products = [Product(*sorted(pair, key=lambda term: -term.width)) for pair in pairs[:_MAX_PRODUCTS]]
        self.add_optional_terms(products, len(pairs))

    def select(self, targets: np.ndarray, known_variance: bool = False) -> Design:
        """Change one slot at a time while the penalized likelihood of `targets` [target, row] increases."""
        gram = compute_gram(np.vstack([*self._columns, targets]), self.weights)
        gram += np.diag(1e-10 * gram.diagonal() + 1e-12 * self.weights.sum())  # a ridge for invertibility
        total_weight = self.rows.total_weight

        def compute_cost(options: list[TermOption]) -> float:
            indices = [0, *(index for option in options for index in option.indices)]
            width = len(indices)
            indices += range(len(self._columns), len(gram))
            factor, failed = dpotrf(gram.take(indices, 0).take(indices, 1))
            if failed:
                return np.inf
            squares = (factor[width:, width:] ** 2).sum()
            loss = squares / 2 if known_variance else total_weight / 2 * np.log(squares + 1e-9 * total_weight)
            parameter_count = (
                len(targets) * width * total_weight / max(total_weight - width - 1, 1e-9)
            )  # corrected as in AICc
            return loss + self.rows.parameter_penalty * parameter_count + sum(option.penalty for option in options)

        selected = [slot[0] for slot in self.slots]
        cost = compute_cost(selected)
        previous = None
        while selected is not previous:
            previous = selected
            for index, slot in enumerate(self.slots):
                for option in slot:
                    candidate = [*selected[:index], option, *selected[index + 1 :]]
                    if option is not selected[index] and (candidate_cost := compute_cost(candidate)) < cost - 1e-6:
                        cost = candidate_cost
                        selected = candidate
        return Design(tuple(option.term for option in selected if option.term))

    def _add_columns(self, columns: np.ndarray) -> tuple[int, ...]:
        start = len(self._columns)
        self._columns.extend(columns)
        return tuple(range(start, len(self._columns)))

    def _add_option(self, term: Term | Product, penalty: float = 0.0) -> TermOption:
        return TermOption(term, self._add_columns(term.build_columns(self.rows.parents)), penalty)

    def _list_nonlinear_options(
        self, term: Term, linear_option: TermOption, spline_widths: Sequence[int]
    ) -> list[TermOption]:
        """Return the indicator, logarithmic and spline alternatives to the linear `term`, and add their columns."""
        rows = self.rows
        x = rows.parents[term.parent]
        options = []
        if 2 < term.n_states <= MAX_INTERACTION_WIDTH:
            options.append(
                self._add_option(Term(term.parent, TermShape.INDICATORS, n_states=term.n_states, ordered=True))
            )
        if term.shape == TermShape.LINEAR and term.low * term.high > 0:
            center, unit = rows.compute_mean_and_sd(np.log(x / term.log_reference))
            options.append(
                self._add_option(
                    replace(term, shape=TermShape.LOG, center=center, unit=unit), rows.parameter_penalty / 2
                )
            )
        splines = build_splines(term, rows, spline_widths)
        if splines := [spline for spline, width in zip(splines, spline_widths, strict=True) if spline.width == width]:
            assert splines[-1].knots is not None
            indices = self._add_columns(build_spline_basis((x - term.center) / term.unit, splines[-1].knots))
            for spline in splines:  # their knots are nested, so they share columns
                stride = splines[-1].width // spline.width
                penalty = _WIDE_SPLINE_PENALTY if spline.width > 8 else 0
                options.append(TermOption(spline, linear_option.indices + indices[stride - 1 :: stride], penalty))
        return options


def build_splines(term: Term, rows: FamilyData, widths: Sequence[int]) -> list[Term]:
    """Return the linear `term` as a spline of up to each of `widths` columns, or unchanged for too few values."""
    values, counts = count_values((rows.parents[term.parent] - term.center) / term.unit, rows.weights)
    splines = []
    for width in widths:
        levels = compute_knot_levels(rows.total_weight, width)
        knots = np.unique(compute_capped_quantiles(values, counts, levels).round(6))
        is_supported = len(knots) > 2 and width <= min(len(values) / 2, rows.total_weight / 5)
        splines.append(replace(term, shape=TermShape.SPLINE, knots=knots) if is_supported else term)
    return splines


def build_spline_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return one natural cubic spline per interior knot, in the truncated power basis.

    Together with `x` they span the natural splines on `knots`, and any subset spans those on fewer knots.
    """
    hinges = np.maximum(x - knots[:, None], 0)
    cubes = hinges * hinges * hinges
    knot_weights = ((knots[-1] - knots[1:-1]) / (knots[-1] - knots[0]))[:, None]
    return (cubes[1:-1] - knot_weights * cubes[0] - (1 - knot_weights) * cubes[-1]) / (knots[-1] - knots[0]) ** 3
