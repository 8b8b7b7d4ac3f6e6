"""The Dirichlet posterior of a network's conditional probability tables."""

from collections.abc import Hashable
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv, xlogy

from hbnlib.api.cpts import get_dirichlet_parameters
from hbnlib.api.frames import build_joint_index, build_table_frame
from hbnlib.inference.network_parts import FitRecord, NetworkParts
from hbnlib.inference.validation import LabelsByNode
from hbnlib.utils.validation import check_between


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A Dirichlet distribution for each row of each conditional probability table (CPT).

    With missing values or latent variables, the counts are expected counts.

    Attributes
    ----------
    prior, observed, imputed : dict
        For each node that has a CPT: the prior's pseudocounts, the counts, and the part of the counts that comes from
        rows in which the node or a parent is missing. With clusters or strata, `imputed` also has the part that the
        design effect discounts. Each array has the shape of the CPT.
    score : float or None
        The log marginal likelihood of the states; after EM, its Cheeseman-Stutz approximation for one labeling of
        the latent states. `hb.estimate_marginal_likelihood` has more accurate estimates.
        None if there is no prior, or if any node has a regression.
    log_likelihood : float
        The log-likelihood of the observed states under the fitted CPTs. After an update it covers the last batch. If
        any node has a regression, it covers only the counts in the CPTs.
    objective, starts : tuple
        The objective of EM at each iteration of the best restart, and at the end of every restart. Empty if EM was
        not needed.
    converged : bool
        False if the best restart reached the iteration limit.
    """

    states: LabelsByNode
    parents: LabelsByNode
    prior: dict[Hashable, np.ndarray]
    observed: dict[Hashable, np.ndarray]
    imputed: dict[Hashable, np.ndarray]
    score: float | None
    log_likelihood: float
    objective: tuple[float, ...] = ()
    starts: tuple[float, ...] = ()
    converged: bool = True

    def counts(self, node: Hashable) -> pd.DataFrame:
        """Return the count of each state of `node` under each parent configuration."""
        return build_table_frame(self.states, self.parents, self.observed, node)

    def weights(self, node: Hashable) -> pd.DataFrame:
        """Return the posterior Dirichlet parameters of `node`: the counts plus the prior's pseudocounts."""
        return self.counts(node) + self.prior[node].reshape(-1, len(self.states[node]))

    def means(self, node: Hashable) -> pd.DataFrame:
        """Return the posterior mean of the CPT of `node`. A row without counts or pseudocounts is uniform."""
        weights = self.weights(node)
        return weights.div(weights.sum(axis=1).to_numpy(), axis=0).fillna(1 / weights.shape[1])

    def interval(self, node: Hashable, level: float = 0.95) -> pd.DataFrame:
        """Return the `mean` of each CPT entry of `node`, and the `low` and `high` bounds of its credible interval.

        The interval is central, with probability `level`. Only rows in which the node and all its parents are observed
        narrow it, so after EM it is conservative. Clusters widen it by their design effect.
        """
        check_between("level", level, 0, 1)
        weights = self.weights(node).to_numpy()
        totals = weights.sum(axis=1, keepdims=True)
        imputed_totals = self.imputed[node].sum(axis=-1).reshape(-1, 1)
        observed_proportions = np.maximum(1 - imputed_totals / np.maximum(totals, 1e-300), 1e-9)
        # Each component of a Dirichlet distribution has a Beta(alpha, beta) marginal.
        alpha = weights * observed_proportions
        beta = (alpha.sum(axis=1, keepdims=True) - alpha).clip(0)
        low = np.select([alpha == 0, beta == 0], [0, 1], betaincinv(alpha, beta, (1 - level) / 2))
        high = np.select([beta == 0, alpha == 0], [1, 0], betaincinv(alpha, beta, (1 + level) / 2))
        columns = {"mean": self.means(node).to_numpy().ravel(), "low": low.ravel(), "high": high.ravel()}
        return pd.DataFrame(columns, build_joint_index(self.states, [*self.parents[node], node]))

    def __repr__(self) -> str:
        score = "no prior" if self.score is None else f"score {self.score:.2f}"
        convergence = "" if self.converged else ", not converged"
        return f"<Posterior: log-likelihood {self.log_likelihood:.2f}, {score}{convergence}>"


def build_posterior(network: NetworkParts) -> Posterior | None:
    """Build the posterior of `network`, or return None if it has no fitted CPT."""
    prior, counts, imputed = get_dirichlet_parameters(network)
    if not counts:
        return None
    record = network.record or FitRecord(None, sum(xlogy(counts[node], network.tables[node]).sum() for node in counts))
    return Posterior(network.states, network.parents, prior, counts, imputed, *astuple(record))
