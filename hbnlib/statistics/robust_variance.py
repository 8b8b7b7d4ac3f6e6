"""Sandwich covariances for independent rows, clusters and stratified samples.

An estimate's error is approximately the sum of the rows' influence values. Its covariance is estimated from their
totals in the independent sampling units: by the jackknife (CR3), or within strata by Taylor linearization.

References
----------
Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with multi-stage samples, Survey
Methodology 28.
Binder (1983), On the variances of asymptotically normal estimators from complex surveys, International Statistical
Review 51.
Carter, Schnepel and Steigerwald (2017), Asymptotic behavior of a t-test robust to cluster heterogeneity, Review of
Economics and Statistics 99.
Imbens and Kolesár (2016), Robust standard errors in small samples: some practical advice, Review of Economics and
Statistics 98.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.weights import are_counts

MAX_LEVERAGE = 0.9  # a unit that alone determines a parameter is fitted exactly, and says nothing about the noise
_NEGLIGIBLE_LEVERAGE = 1e-3  # bounds the number of decompositions at 1,000 per parameter


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The independent units of a sample: its clusters, or else its rows."""

    indices: np.ndarray  # [row]: the unit of each row
    frequencies: np.ndarray  # [unit]: the number of identical units that it represents
    strata: np.ndarray | None  # [unit]
    is_clustered: bool

    @classmethod
    def from_rows(
        cls, frequencies: np.ndarray, clusters: np.ndarray | None = None, strata: np.ndarray | None = None
    ) -> SamplingUnits:
        """Build the units from each row's frequency weight and integer codes. Clusters must be nested in strata."""
        if clusters is None:
            return cls(np.arange(len(frequencies)), frequencies, strata, False)
        _, first_rows, indices = np.unique(clusters, return_index=True, return_inverse=True)
        return cls(indices, np.ones(len(first_rows)), None if strata is None else strata[first_rows], True)

    @classmethod
    def from_table(cls, table: EncodedTable) -> SamplingUnits:
        frequencies = table.weights if are_counts(table.weights) else None
        return cls.from_rows(
            np.ones(table.n_rows) if frequencies is None else frequencies, table.clusters, table.strata
        )

    def take(self, rows: np.ndarray | slice) -> SamplingUnits:
        """Select a subpopulation. A unit without rows still counts in its stratum, with a total of zero."""
        return replace(self, indices=self.indices[rows])

    def compute_totals(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` [statistic, row] to [statistic, unit]."""
        return np.array([np.bincount(self.indices, x, len(self.frequencies)) for x in values])

    def compute_size_dof(self, weights: np.ndarray) -> float:
        """Return Kish's effective number of units minus 1, given the rows' `weights`. It ignores the regressors."""
        sizes = np.bincount(self.indices, weights)
        return max(float(sizes.sum() ** 2 / (sizes @ sizes)) - 1, 1.0)

    def compute_t_factor(self, weights: np.ndarray) -> float:
        """Return the factor by which few clusters widen a normal 95% interval (Imbens and Kolesár 2016).

        It is 1 in a stratified sample, whose standard errors are customarily reported without it.
        """
        if self.strata is not None or not self.is_clustered:
            return 1.0
        return float(stdtrit(self.compute_size_dof(weights), 0.975) / ndtri(0.975))


def estimate_covariance(
    influence: np.ndarray, units: SamplingUnits, regressors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance of the sums of `influence` [statistic, row], and each variance's degrees of freedom.

    The arguments are those of `compute_deviations`.

    >>> units = SamplingUnits.from_rows(np.ones(4), clusters=np.array([0, 0, 1, 1]))
    >>> estimate_covariance(np.array([[1.0, 1.0, -1.0, -1.0]]) / 4, units)
    (array([[2.]]), array([1.]))
    """
    deviations = compute_deviations(influence, units, regressors)
    return deviations @ deviations.T, estimate_dof(influence, units)


def compute_deviations(influence: np.ndarray, units: SamplingUnits, regressors: np.ndarray | None = None) -> np.ndarray:
    """Return D [statistic, unit], such that D @ D.T is the covariance of the sums of `influence`.

    Parameters
    ----------
    influence
        [statistic, row]: each row's term in an estimating equation, or in an estimate's error. It includes the row's
        frequency and sampling weights, and sums to zero.
    units
        With strata, the totals are centered in each stratum and no leverage is used. The only unit of a stratum is
        centered at zero, the overall mean, which is conservative.
    regressors
        [statistic, row]: the design matrix of the estimating equations, times the square root of the working weights.
        It gives the exact jackknife of a linear regression: CR3, or HC3 for independent rows. Without it, a cluster's
        leverage is its proportion of the squared influence values, and independent rows get no correction.
    """
    totals = units.compute_totals(influence)
    if units.strata is not None:
        counts = np.bincount(units.strata, units.frequencies)[units.strata]
        means = np.array([np.bincount(units.strata, x) for x in totals])[:, units.strata] / counts
        totals = (totals - (counts > 1) * units.frequencies * means) * np.sqrt(counts / np.maximum(counts - 1, 1))
    elif regressors is not None:
        totals += _compute_jackknife_corrections(totals, units, regressors)
    elif units.is_clustered:
        totals /= 1 - np.minimum(_normalize(units.compute_totals(influence**2)), MAX_LEVERAGE)
    return totals / np.sqrt(units.frequencies)


def estimate_dof(influence: np.ndarray, units: SamplingUnits) -> np.ndarray:
    """Return the degrees of freedom of each statistic's variance, which are few if a few units dominate it.

    For clusters they are the effective number of clusters minus 1, and for independent rows Satterthwaite's. A
    stratified sample has the customary number of units minus the number of strata.
    """
    if units.strata is not None:
        is_used = np.bincount(units.indices, minlength=len(units.strata)) > 0
        dof = units.frequencies @ is_used - len(np.unique(units.strata[is_used]))
        return np.full(len(influence), max(dof, 1.0))
    proportions = _normalize(units.compute_totals(abs(influence)) ** 2 / units.frequencies)
    effective_counts = 1 / np.maximum(proportions**2 @ (1 / units.frequencies), 1e-300)
    return np.maximum(effective_counts - 1, 1) if units.is_clustered else 2 * effective_counts


def _normalize(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.sum(axis=1, keepdims=True), 1e-300)


def _compute_jackknife_corrections(totals: np.ndarray, units: SamplingUnits, regressors: np.ndarray) -> np.ndarray:
    """Return A (A - A_g)⁻¹ t_g - t_g for each unit's total t_g and its part A_g of the information A."""
    eigenvalues, eigenvectors = np.linalg.eigh(regressors @ regressors.T)
    is_identified = eigenvalues > 1e-10 * eigenvalues[-1]
    root = eigenvectors[:, is_identified] * np.sqrt(eigenvalues[is_identified])
    whitening = (root / eigenvalues[is_identified]).T
    whitened = whitening @ regressors / np.sqrt(units.frequencies[units.indices])
    sizes = np.bincount(units.indices, minlength=len(units.frequencies))
    is_influential = units.compute_totals((whitened**2).sum(axis=0, keepdims=True))[0] > _NEGLIGIBLE_LEVERAGE
    row_order = units.indices.argsort(kind="stable")
    starts = sizes.cumsum() - sizes
    corrections = np.zeros(totals.shape)
    for size in np.unique(sizes[is_influential]):  # units of one size are decomposed in one call
        batch = np.flatnonzero(is_influential & (sizes == size))
        blocks = whitened.T[row_order[starts[batch, None] + np.arange(size)]]
        _, singular_values, directions = np.linalg.svd(blocks, full_matrices=False)
        leverages = np.minimum(singular_values**2, MAX_LEVERAGE)
        components = np.matvec(directions, (whitening @ totals[:, batch]).T) * leverages / (1 - leverages)
        corrections[:, batch] = root @ np.vecmat(components, directions).T
    return corrections
