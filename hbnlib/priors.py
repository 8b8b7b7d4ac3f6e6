"""Dirichlet priors for the parameters of a network's CPTs. Pass one as `hb.fit(dag, table, prior=...)`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from hbnlib.inference.evidence import Evidence
from hbnlib.inference.exact.queries import compute_exact_posteriors
from hbnlib.inference.limits import check_table_size
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.utils.validation import Options, check_between, check_choice, create_unknown_name_error, format_items

States = Mapping[Hashable, Sequence[Hashable]]


class Prior(Options, ABC):
    """A Dirichlet prior, which assigns a pseudocount to each cell of each CPT."""

    def weights(self, states: States, parents: States) -> dict[Hashable, np.ndarray]:
        """Return the pseudocounts of each node in `parents`, with an axis for each parent and a last for the node."""
        return {node: self.family_weights(states, [*node_parents, node]) for node, node_parents in parents.items()}

    @abstractmethod
    def family_weights(self, states: States, family: list[Hashable]) -> np.ndarray:
        """Return the pseudocounts of one CPT. `family` lists the parents and then the child."""


@dataclass(frozen=True)
class BDeu(Prior):
    """The BDeu prior: the equivalent sample size `ess` is divided uniformly among the cells of each CPT.

    >>> BDeu(ess=6).weights({"die": range(6)}, {"die": []})
    {'die': array([1., 1., 1., 1., 1., 1.])}
    """

    ess: float = 1.0

    def __post_init__(self) -> None:
        check_between("ess", self.ess)

    def family_weights(self, states: States, family: list[Hashable]) -> np.ndarray:
        shape = [len(states[member]) for member in family]
        return np.full(shape, self.ess / prod(shape))


@dataclass(frozen=True)
class K2(Prior):
    """The K2 prior: a pseudocount of 1 in every cell."""

    def family_weights(self, states: States, family: list[Hashable]) -> np.ndarray:
        return np.ones([len(states[member]) for member in family])


@dataclass(frozen=True)
class BDe(Prior):
    """The BDe prior: `ess` times a prior network's joint probabilities (Heckerman, Geiger and Chickering 1995).

    `ess` is the equivalent sample size. The graph of `network` may differ from the fitted graph. The fitted network
    inherits its states and discretizers.
    """

    network: NetworkParts
    ess: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.network, NetworkParts):
            raise ValueError(f"BDe needs a Network, not {type(self.network).__name__}.")
        if not self.network.has_only_tables:
            raise ValueError("BDe needs a network of tables. Network.discretized makes one.")
        check_between("ess", self.ess)

    def family_weights(self, states: States, family: list[Hashable]) -> np.ndarray:
        prior_states = self.network.states
        for member in family:
            if member not in prior_states:
                raise create_unknown_name_error("node of the prior network,", member, prior_states)
            if unknown_states := [state for state in states[member] if state not in prior_states[member]]:
                raise ValueError(f"In the prior network, {member!r} has no state {format_items(unknown_states)}.")
        shape = [len(prior_states[member]) for member in family]
        scope = [self.network.numbering.index[member] for member in family]
        check_table_size(family[-1], prod(shape))
        evidence = Evidence.create_empty(self.network, 1)
        joint = compute_exact_posteriors(self.network, evidence, [scope])[0][0].reshape(shape)
        state_indices = [[prior_states[member].index(state) for state in states[member]] for member in family]
        return self.ess * joint[np.ix_(*state_indices)]


_PRIORS_BY_NAME: dict[str, Prior] = {"bdeu": BDeu(), "k2": K2()}


def resolve_prior(prior: str | Prior) -> Prior:
    """Return `prior` if it is a `Prior`, or else the prior of that name with default parameters."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Options):
        raise ValueError(f"The prior must be one of hb.priors, not {type(prior).__module__}.{type(prior).__name__}.")
    check_choice("prior", prior, _PRIORS_BY_NAME)
    return _PRIORS_BY_NAME[prior]
