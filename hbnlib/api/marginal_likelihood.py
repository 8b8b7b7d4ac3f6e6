"""`hb.estimate_marginal_likelihood`: three estimates of ln p(D | S) with latent variables or missing values."""

import warnings
from collections.abc import Hashable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hbnlib.api.cpts import get_dirichlet_parameters
from hbnlib.api.network import Network, create_rng
from hbnlib.data.encoding import encode
from hbnlib.data.preparation import TableOrPath
from hbnlib.fitting.em import EMOptions, FamilyCounts
from hbnlib.inference.dispatch import assign_most_probable_states
from hbnlib.inference.evidence import encode_rows
from hbnlib.inference.network_parts import Numbering
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.papers import heckerman
from hbnlib.utils.validation import check_choice, check_integer

_MODE_OPTIONS = EMOptions(tolerance=1e-12)  # the curvature changes along a ridge on which the objective is nearly flat
_MAX_LAPLACE_CELLS = 5000  # the Hessian is dense
_MAX_STANDARD_ERROR = 0.5  # above it, the importance weights have an effective sample size below about 4


class MarginalLikelihood(NamedTuple):
    """The natural logarithm `score` of a marginal likelihood, and its Monte Carlo `standard_error`, or else 0."""

    score: float
    standard_error: float = 0.0


def estimate_marginal_likelihood(
    network: Network,
    table: TableOrPath,
    *,
    method: Literal["annealing", "laplace", "cheeseman-stutz"] = "annealing",
    weights: ArrayLike | Hashable = None,
    runs: int = 32,
    steps: int = 2000,
    seed: int = 0,
) -> MarginalLikelihood:
    """Estimate the log marginal likelihood of a table under the graph and the prior of a fitted network.

    Every method estimates the integral over all labelings of the latent states, whereas `network.posterior.score`
    covers one. Families without a missing or latent member are scored exactly.

    Parameters
    ----------
    network
        A network of CPTs from `fit`, with a positive pseudocount in every cell.
    table
        The rows, usually those of the fit. They are encoded as in `Network.update`. A node without a column is latent.
    method
        "annealing" is annealed importance sampling, which converges to the exact value. "laplace" and
        "cheeseman-stutz" are faster approximations at the mode that EM reaches from the CPTs of `network`.
    weights
        The number of observations of each row, or the name of the column that has them.
    runs, steps, seed
        The number of independent annealing runs, the number of temperatures in each, and the random seed.

    Returns
    -------
    MarginalLikelihood
        Its `standard_error` is 0 for the two approximations: it does not measure their bias.

    Warns
    -----
    RuntimeWarning
        If a few runs have most of the importance weight.

    Examples
    --------
    >>> import hbnlib as hb
    >>> students = hb.datasets.college_plans()[["SES", "IQ", "PE"]]
    >>> network = hb.fit([("H", column) for column in students], students, hidden={"H": 2})
    >>> round(estimate_marginal_likelihood(network, students, method="laplace").score)
    -34135
    """
    check_choice("method", method, ("annealing", "laplace", "cheeseman-stutz"))
    check_integer("runs", runs, minimum=8)
    check_integer("steps", steps, minimum=1)
    rng = create_rng(seed)
    if not isinstance(network, Network) or network.record is None:
        raise ValueError("network must be a Network with a fitted CPT at every node. Call hb.fit with prior=.")
    numbering = network.numbering
    prior = numbering.flatten_tables(get_dirichlet_parameters(network)[0])
    if not prior.all():
        raise ValueError("The prior of network has a pseudocount of 0. Fit it with a prior such as hb.priors.BDeu().")
    table = to_dataframe(table)
    weighted_rows = encode(table, weights=weights, columns=[])
    evidence = encode_rows(network, table.iloc[weighted_rows.rows])
    codes = assign_most_probable_states(network, evidence, range(len(network.nodes))).codes
    data = FamilyCounts(numbering, codes, weighted_rows.weights)
    cells = data.is_incomplete
    exact_term = heckerman.compute_log_marginal_likelihood(data.layout, prior, data.counts * ~cells)
    if data.incomplete is None:
        return MarginalLikelihood(exact_term)
    if method == "annealing":
        score, error = heckerman.run_annealed_importance_sampling(data.incomplete, prior[cells], runs, steps, rng)
        if error > _MAX_STANDARD_ERROR:
            message = f"A few runs have most of the weight, so the score is probably too low. Increase steps={steps}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return MarginalLikelihood(exact_term + score, error)
    if method == "laplace" and cells.sum() > _MAX_LAPLACE_CELLS:
        raise ValueError(f"{cells.sum():,} CPT cells are too many for method='laplace'. Use method='annealing'.")
    start = numbering.flatten_tables(network.tables)
    theta, counts, record = heckerman.learn_parameters(data, prior, _MODE_OPTIONS, start)
    if method == "laplace":
        score = exact_term + heckerman.compute_laplace(data.incomplete, prior[cells], theta[cells])
    else:
        score = heckerman.compute_cheeseman_stutz(data.layout, prior, counts, theta, record.log_likelihood)
    for variable in data.latent_variables:
        # The mode has one copy per permutation that preserves the prior, except those that preserve the mode too.
        score += _compute_log_symmetry_count(numbering, variable, [prior])
        score -= _compute_log_symmetry_count(numbering, variable, [prior, theta])
    return MarginalLikelihood(score)


def _compute_log_symmetry_count(numbering: Numbering, variable: int, arrays: list[np.ndarray]) -> float:
    """Return ln of the number of permutations of the states of `variable` that leave the flat `arrays` unchanged."""
    slices = [
        np.moveaxis(table, family.index(variable), 0).reshape(numbering.n_states[variable], -1)
        for cells in arrays
        for table, family in zip(numbering.factors.split(cells), numbering.families, strict=True)
        if variable in family
    ]
    states = np.hstack(slices)
    is_equal = np.isclose(states[:, None], states, rtol=0.01, atol=0).all(axis=2)
    return float(np.log(np.tril(is_equal).sum(axis=1)).sum())  # m equal states contribute 1 * 2 * ... * m
