"""`hb.Network`: a fitted Bayesian network and its inference methods."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, cast

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hbnlib.api.cpts import update_cpts
from hbnlib.api.dirichlet_posterior import Posterior, build_posterior
from hbnlib.api.distribution import Distribution
from hbnlib.api.frames import (
    attach_standard_error,
    build_joint_index,
    build_probability_series,
    build_state_index,
    build_table_frame,
    fill_cells,
    merge_bins,
)
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.discretizers import Bins, Clusters, Ignored, Normals, build_intervals
from hbnlib.data.binning import compute_quantile_cuts
from hbnlib.data.encoding import encode
from hbnlib.data.limits import MAX_STATES
from hbnlib.fitting.regressions import update_models
from hbnlib.inference import dispatch, imputation
from hbnlib.inference.discretization import discretize_network
from hbnlib.inference.distribution import Marginals
from hbnlib.inference.evidence import Evidence, encode_case, encode_rows
from hbnlib.inference.exact import sampling
from hbnlib.inference.exact.sampling import MIN_EFFECTIVE_SAMPLE_SIZE
from hbnlib.inference.hybrid.posteriors import BATCH_ACCURACY, QUERY_ACCURACY, AccuracyOptions
from hbnlib.inference.hybrid.virtual_evidence import build_log_likelihood
from hbnlib.inference.limits import TooLargeError, check_draw_count, check_table_size
from hbnlib.inference.local_effects import compute_response_curve
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.inference.validation import validate_parts
from hbnlib.io.networks import files, pgmpy_models
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.utils.validation import check_between, check_integer, emit_data_warning, format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NodeValues = Mapping[Any, Any] | None
_N_INTERVALS = 6  # for a continuous node whose distribution is returned as a vector of probabilities
_PRIOR_DRAW_COUNT = 2048
_INTERVAL_GRID_POINTS = 129  # quantiles need a finer grid than means
_MAX_DISPLAYED_NODES = 80  # a notebook does not plot a larger network automatically


class Network(NetworkParts):
    """An immutable Bayesian network: a DAG with a conditional probability distribution (CPD) for each node.

    `hb.fit`, `Result.network`, `hb.load` and `Network.from_tables` create one. Its methods share these parameters:

    - `evidence` maps nodes to observed values. For a continuous column, a number is a measurement in its own units.
    - `do` maps nodes to the values that an intervention sets. The arcs into those nodes are removed.
    - `likelihoods` is virtual evidence. It maps a node to a number for each of its states, or a continuous node to a
      function of an array of its values.
    - `rows` is a DataFrame. Missing values and absent columns are marginalized out. A column whose name resembles that
      of an absent node is an error.
    - `seed` affects only results that are computed by sampling.

    Attributes
    ----------
    nodes : tuple
    states, parents : dict
        A tuple for each node. A continuous node with a regression has no states.
    models : dict
        The CPD of each node. For a discretized column it is the CPD of the states.
    tables : dict
        The conditional probability table (CPT) of each node that has one, with an axis for each parent and then one
        for the node.
    readings : dict
        The discretizer of each discretized or ignored column, which maps its values to states.
    notes : dict
        Text that describes each CPD other than a plain CPT, and anything that was coarsened or omitted.
    data_changes : tuple of DataChange
        The changes made to the training data. A saved file does not keep them.

    Examples
    --------
    >>> net = Network.from_tables(
    ...     states={"rain": ["no", "yes"], "grass": ["dry", "wet"]},
    ...     parents={"grass": ["rain"]},
    ...     tables={"rain": [0.8, 0.2], "grass": [[0.75, 0.25], [0.0, 1.0]]},
    ... )
    >>> net.query("rain", evidence={"grass": "wet"}).round(3).to_dict()
    {'no': 0.5, 'yes': 0.5}
    >>> net.query("rain", do={"grass": "wet"}).round(3).to_dict()
    {'no': 0.8, 'yes': 0.2}
    """

    @classmethod
    def from_tables(
        cls,
        states: Mapping[Any, Sequence[Hashable]],
        parents: Mapping[Any, Sequence[Hashable]],
        tables: Mapping[Any, Any],
    ) -> Network:
        """Build a network from the `states`, `parents` and CPTs (`tables`) of its nodes.

        A table has a row for each parent configuration, with the last parent varying fastest.
        """
        return cls.from_validated_tables(*validate_parts(states, parents, tables, tolerance=1e-3))

    @classmethod
    def from_pgmpy(cls, model: Any) -> Network:
        """Convert `model`, a pgmpy `DiscreteBayesianNetwork`."""
        return cls.from_parts(pgmpy_models.from_pgmpy(model))

    def to_pgmpy(self) -> Any:
        """Convert to a pgmpy `DiscreteBayesianNetwork`. A network with regressions is `discretized` first."""
        return pgmpy_models.to_pgmpy(self._discretize_for_export("A pgmpy model"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to `path` a lossless .json file, or a .bif, .xmlbif, .net or .xdsl file for other programs.

        The other formats store only CPTs, so a network with regressions is `discretized` for them, with a warning.
        """
        network = self if files.is_json_path(path) else self._discretize_for_export("This format")
        files.save_network(network, path)

    @property
    def dag(self) -> nx.DiGraph:
        """A copy of the graph."""
        dag = nx.DiGraph()
        dag.add_nodes_from(self.nodes)
        dag.add_edges_from((parent, node) for node in self.nodes for parent in self.parents[node])
        return dag

    @cached_property
    def posterior(self) -> Posterior | None:
        """The Dirichlet posterior of the CPTs, or None if no CPT was fitted."""
        return build_posterior(self)

    def table(self, node: Hashable) -> pd.DataFrame:
        """Return the CPT of `node`, with a row for each parent configuration."""
        return build_table_frame(self.states, self.parents, self.tables, node)

    def summary(self) -> pd.DataFrame:
        """Summarize the effect of each parent on its child.

        Returns
        -------
        DataFrame
            A row for each arc: `source`, `target`, `shape`, `slope` and `standard_error`. The slope is the average
            change in the child, or in its log odds, for one unit or one state of the parent, with the other parents
            held fixed. It is NaN if no single number describes the arc, as between unordered categories.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> net.summary().round(2)
          source   target   shape  slope  standard_error
        0    age  glucose  linear   0.69            0.09
        """
        rows = []
        for node, model in self.models.items():
            for parent, arc in zip(self.parents[node], model.arcs(), strict=True):
                # The slope of a discretized node refers to its states, and not to the column's values.
                estimate = (np.nan, np.nan) if node in self.readings else (arc.slope, arc.standard_error)
                rows.append((parent, node, str(arc.shape), *estimate))
        return pd.DataFrame(rows, columns=["source", "target", "shape", "slope", "standard_error"])

    def coefficients(self, node: Hashable) -> pd.DataFrame:
        """Return the regression coefficients of `node`, one a row: `part`, `term`, `estimate` and `standard_error`."""
        model = self.numbering.models[self.numbering.get_index(node)]
        if not hasattr(model, "coefficients"):
            raise ValueError(f"{node!r} has no coefficients: its model is a {model.describe()}.")
        parents = self.parents[node]
        parent_states = [self.states[parent] or None for parent in parents]
        rows = []
        for term in model.coefficients():
            part = term.part if term.state is None else f"{term.part} of {self.states[node][term.state]}"
            rows.append((part, term.label(parents, parent_states), term.estimate, term.standard_error))
        return pd.DataFrame(rows, columns=["part", "term", "estimate", "standard_error"])

    def query(
        self,
        target: Hashable | list[Any],
        evidence: NodeValues = None,
        *,
        do: NodeValues = None,
        likelihoods: NodeValues = None,
        seed: int = 0,
    ) -> Any:
        """Compute the posterior distribution of `target`: a node, or a list of nodes for their joint distribution.

        Returns
        -------
        Series or Distribution
            Probabilities by state; if they were sampled, `attrs["error"]` is the largest standard error. A continuous
            node gives a `Distribution`, or probabilities by interval if it is in a list.

        Raises
        ------
        ValueError
            For an unknown node or state, and for evidence of probability zero.
        TooLargeError
            If exact inference on a network of CPTs would not fit in memory. `estimate` still works then.

        Examples
        --------
        >>> import hbnlib as hb
        >>> net = hb.datasets.network("asia")
        >>> net.query("lung", {"smoke": "yes"}, likelihoods={"xray": {"yes": 0.8, "no": 0.2}}).round(2).to_dict()
        {'yes': 0.27, 'no': 0.73}
        """
        case = self._encode_case(evidence, do, likelihoods)
        accuracy = QUERY_ACCURACY.replace_seed(seed)
        if self._is_node_list(target):
            scope, cuts, labels = self._resolve_targets(target)
            joint = dispatch.compute_joint_posterior(self, case, scope, accuracy, cuts=cuts)
            return build_probability_series(joint, labels)
        node = cast(Hashable, target)
        *_, (_, posterior) = dispatch.compute_posteriors(self, case, [self._get_variable(node)], accuracy)
        return self._label_posterior(node, case, posterior)

    def marginals(
        self, evidence: NodeValues = None, *, do: NodeValues = None, likelihoods: NodeValues = None, seed: int = 0
    ) -> dict[Hashable, Any]:
        """Compute the posterior marginal of every node, in the form that `query` returns."""
        case = self._encode_case(evidence, do, likelihoods)
        posteriors = dispatch.compute_all_marginals(self, case, QUERY_ACCURACY.replace_seed(seed))
        return {node: self._label_posterior(node, case, posteriors[self.numbering.index[node]]) for node in self.nodes}

    def estimate(
        self,
        target: Hashable | list[Any],
        evidence: NodeValues = None,
        *,
        do: NodeValues = None,
        likelihoods: NodeValues = None,
        draws: int = 100_000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Approximate `query` by sampling: each state or interval of `target` has a `probability` and standard `error`.

        A network of CPTs uses likelihood weighting, and `attrs["effective_draws"]` is the effective sample size of
        its `draws`.
        """
        check_integer("draws", draws, minimum=MIN_EFFECTIVE_SAMPLE_SIZE)
        check_draw_count("draws", draws, 1, len(self.nodes))
        case = self._encode_case(evidence, do, likelihoods)
        scope, cuts, labels = self._resolve_targets(target)
        if not self.has_only_tables or case.positions:
            sampler_settings = replace(QUERY_ACCURACY.sampler_schedule[1], particle_count=2 * max(16, draws // 16))
            accuracy = replace(QUERY_ACCURACY, sampler_schedule=(sampler_settings,)).replace_seed(seed)
            joint = dispatch.compute_joint_posterior(self, case, scope, accuracy, cuts=cuts)
            return pd.DataFrame({"probability": joint[0, 0], "error": joint[1, 0]}, labels)
        probabilities, errors, effective_size = sampling.run_likelihood_weighting(
            self, case, scope, draws, create_rng(seed)
        )
        estimates = pd.DataFrame({"probability": probabilities, "error": errors}, labels)
        estimates.attrs["effective_draws"] = effective_size
        return estimates

    def probability(
        self,
        evidence: NodeValues,
        *,
        do: NodeValues = None,
        likelihoods: NodeValues = None,
        log: bool = False,
        seed: int = 0,
    ) -> float:
        """Compute the probability of `evidence`, or its density if it has measurements. `log` gives the logarithm."""
        case = self._encode_case(evidence, do, likelihoods)
        log_likelihoods, _ = dispatch.compute_log_likelihoods(self, case, QUERY_ACCURACY.replace_seed(seed))
        return float(log_likelihoods[0] if log else np.exp(log_likelihoods[0]))

    def predict_proba(
        self, rows: pd.DataFrame, target: Hashable, *, do: NodeValues = None, seed: int = 0
    ) -> pd.DataFrame:
        """Compute the distribution of `target` given the other values of each row, by state or by interval."""
        rows = to_dataframe(rows)
        scope, cuts, labels = self._resolve_targets([target])
        accuracy = replace(BATCH_ACCURACY.replace_seed(seed), grid_points=_INTERVAL_GRID_POINTS)
        evidence = self._encode_rows(rows, target, do)
        probabilities, errors = dispatch.compute_joint_posterior(self, evidence, scope, accuracy, rows.index, cuts)
        return attach_standard_error(pd.DataFrame(probabilities, rows.index, labels), errors)

    def predict(self, rows: pd.DataFrame, target: Hashable, *, do: NodeValues = None, seed: int = 0) -> pd.Series:
        """Predict for each row the most probable state of `target`, or its expected value if it is continuous.

        `do` replaces the rows' own values of the nodes that it sets. The values of their descendants are not used as
        evidence, because they were observed without the intervention.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> net.predict(pd.DataFrame({"age": [25, 60]}), "glucose").round().tolist()
        [116.0, 140.0]
        """
        rows = to_dataframe(rows)
        variable = self._get_variable(target)
        accuracy = BATCH_ACCURACY.replace_seed(seed)
        evidence = self._encode_rows(rows, target, do)
        if self.schema[target].kind == "continuous":
            means, errors = dispatch.compute_means(self, evidence, variable, accuracy, rows.index)
            return attach_standard_error(pd.Series(means, rows.index, name=target), errors)
        probabilities = dispatch.compute_joint_posterior(self, evidence, [variable], accuracy, rows.index)[0]
        return pd.Series(self._get_labels(target).take(probabilities.argmax(axis=1)), rows.index, name=target)

    def predict_interval(
        self, rows: pd.DataFrame, target: Hashable, *, level: float = 0.9, do: NodeValues = None, seed: int = 0
    ) -> pd.DataFrame:
        """Compute for each row the `low` and `high` bounds of the central prediction interval of `target` at `level`.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> net.predict_interval(pd.DataFrame({"age": [25, 60]}), "glucose").round()
            low   high
        0  68.0  164.0
        1  92.0  189.0
        """
        check_between("level", level, 0, 1)
        rows = to_dataframe(rows)
        variable = self._get_variable(target)
        quantile_levels = np.array([1 - level, 1 + level]) / 2
        column = self.schema[target]
        if column.kind == "continuous":
            accuracy = replace(BATCH_ACCURACY.replace_seed(seed), grid_points=_INTERVAL_GRID_POINTS)
            evidence = self._encode_rows(rows, target, do)
            bounds = np.empty((len(rows), 2))
            errors = np.empty(len(rows))
            for indices, posterior in dispatch.compute_distributions(self, evidence, variable, accuracy, rows.index):
                bounds[indices] = posterior.compute_quantiles(quantile_levels)
                errors[indices] = posterior.standard_errors
            return attach_standard_error(pd.DataFrame(bounds, rows.index, ["low", "high"]), errors)
        if not column.order:
            raise ValueError(f"The states of {target!r} have no order, so it has no interval. Use predict_proba.")
        cdfs = self.predict_proba(rows, target, do=do, seed=seed).to_numpy().cumsum(axis=1)[:, :-1]
        labels = self._get_labels(target)
        low, high = (labels.take((cdfs < quantile_level).sum(axis=1)) for quantile_level in quantile_levels)
        return pd.DataFrame({"low": low, "high": high}, rows.index)

    def impute(self, rows: pd.DataFrame, *, draws: int | None = None, seed: int = 0) -> Any:
        """Return a copy of `rows` in which each missing value is imputed given the rest of its row.

        Returns
        -------
        DataFrame, or a list of `draws` of them
            A single table has expected values, and states that are probable and jointly possible. The tables of a
            list are drawn from the posterior, for multiple imputation.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> rows = pd.DataFrame({"age": [25, 60], "glucose": [None, 220]})
        >>> net.impute(rows).round()
           age  glucose
        0   25    116.0
        1   60    220.0
        """
        rows = to_dataframe(rows)
        if draws is not None:
            check_integer("draws", draws, minimum=1)
            check_draw_count("draws", draws, max(1, len(rows)), len(self.nodes))
        check_integer("seed", seed)
        tables = self._impute_columns(rows, rows.columns, draws, seed)
        return tables if draws else tables[0]

    def surprise(self, rows: pd.DataFrame, *, seed: int = 0) -> pd.DataFrame:
        """Compute each cell's surprisal: -ln of the probability of a value at least as extreme, given its parents.

        3 is one in 20, and 7 is one in 1,000. It is NaN for a missing value and for a column that is not a node.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> rows = pd.DataFrame({"age": [25, 60], "glucose": [None, 220]})
        >>> net.surprise(rows).round(1)
           age  glucose
        0  0.7      NaN
        1  3.8      5.0
        """
        rows = to_dataframe(rows)
        check_integer("seed", seed)
        indices, evaluated_rows = self._select_rows_with_history(rows)
        cells = np.full(rows.shape, np.nan)
        evidence = encode_rows(self, evaluated_rows)
        variables = self._get_present_variables(rows.columns)
        for node, surprisals in imputation.compute_surprisals(self, evidence, variables, seed).items():
            cells[indices, rows.columns.get_loc(node)] = surprisals
        return pd.DataFrame(cells, rows.index, rows.columns)

    def log_likelihood(self, rows: pd.DataFrame, *, by_row: bool = False, seed: int = 0) -> Any:
        """Compute the natural logarithm of the probability or density of `rows`: the total, or a Series if `by_row`.

        An impossible row gives -inf.
        """
        rows = to_dataframe(rows)
        indices, evaluated_rows = self._select_rows_with_history(rows)
        log_likelihoods = np.full(len(rows), np.nan)
        accuracy = BATCH_ACCURACY.replace_seed(seed)
        log_likelihoods[indices], errors = self._compute_log_likelihoods(evaluated_rows, accuracy)
        if by_row:
            return attach_standard_error(pd.Series(log_likelihoods, rows.index, name="log_likelihood"), errors)
        return float(log_likelihoods[indices].sum())

    def sample(
        self,
        n: int,
        *,
        evidence: NodeValues = None,
        do: NodeValues = None,
        likelihoods: NodeValues = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Draw `n` rows. Discrete nodes give categories, and continuous ones give numbers.

        Examples
        --------
        >>> import hbnlib as hb
        >>> net = hb.datasets.network("asia")
        >>> net.sample(3, do={"smoke": "no"}).smoke.tolist()
        ['no', 'no', 'no']
        """
        check_integer("n", n)
        check_draw_count("n", n, 1, len(self.nodes))
        case = self._encode_case(evidence, do, likelihoods)
        rng = create_rng(seed)
        samples = dispatch.sample_posterior(self, case, n, rng)
        columns = {}
        for node, states in self.states.items():
            variable = self.numbering.index[node]
            discretizer = self.readings.get(node)
            if variable in case.values:
                columns[node] = case.values[variable].repeat(n)
            elif not states:
                columns[node] = samples[variable]
            elif isinstance(discretizer, Bins | Normals):
                columns[node] = discretizer.draw(samples[variable], rng)
            elif states == (Ignored.STATE,):
                columns[node] = np.full(n, np.nan)
            else:
                dtype = self._get_dtype(node)
                columns[node] = pd.Categorical.from_codes(samples[variable], dtype=dtype, validate=False)
        return pd.DataFrame(columns, copy=False)

    def forecast(
        self,
        recent: pd.DataFrame,
        steps: int = 1,
        *,
        do: NodeValues = None,
        level: float = 0.9,
        draws: int = 1000,
        paths: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """For a time series, simulate `draws` paths over the `steps` that follow the `recent` rows of each group.

        `do` maps a column to one value, or to a list with a value for each step, in which None means no intervention.

        Returns
        -------
        DataFrame
            A row for each future time. A continuous column has its `mean` and the `low` and `high` bounds of its
            central interval at `level`, and a discrete column has the probability of each state.
            With `paths`, it holds the simulated values, indexed by path and time.
        """
        raise ValueError("Only the network of a time series can forecast. Learn one with hb.learn(table, lags=...).")

    def update(self, rows: pd.DataFrame, *, weights: ArrayLike | Hashable = None, seed: int = 0) -> Network:
        """Return the network updated with more `rows`. States, cut points and the form of each regression are kept.

        For complete rows, CPTs and linear regressions equal those of fitting all rows at once.
        `weights` are frequency weights: the number of observations of each row.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> net.update(pima).summary().standard_error.round(2).tolist()
        [0.06]
        """
        if any(isinstance(model, CPT) and model.counts is None for model in self.models.values()):
            raise ValueError(
                "This network has no counts to update, because it was not fitted by hbnlib. "
                "Use it as a prior: hb.fit(network.dag, rows, prior=hb.priors.BDe(network, ess=...))."
            )
        rows = to_dataframe(rows)
        weighted_rows = encode(rows, weights=weights, columns=[])
        evidence = encode_rows(self, rows.iloc[weighted_rows.rows])
        evidence = dispatch.assign_most_probable_states(self, evidence, range(len(self.nodes)))
        if self.record:
            parts = update_cpts(self, evidence.codes, weighted_rows.weights)
        else:
            parts = update_models(self, replace(evidence, log_likelihoods={}), weighted_rows.weights, create_rng(seed))
        return self.from_parts(replace(parts, timing=self.timing))

    def discretized(self, bins: int = 8, *, seed: int = 0) -> Network:
        """Approximate this network by a network of CPTs, for exact inference and for other programs.

        Each continuous node gets up to `bins` equiprobable intervals; fewer if a CPT would exceed 65,536 cells.
        Binning weakens every dependence, so compute effects and predictions from the network with regressions.

        Examples
        --------
        >>> import hbnlib as hb
        >>> pima = hb.datasets.pima(gaps=True)[["age", "glucose"]].dropna()
        >>> net = hb.fit([("age", "glucose")], pima, nodes="linear")
        >>> net.discretized(bins=4).table("glucose").shape
        (4, 4)
        """
        check_integer("bins", bins, minimum=2)
        check_between("bins", bins, 1, MAX_STATES + 1)
        if self.has_only_tables:
            return self
        return self.from_parts(discretize_network(self, bins, create_rng(seed)))

    def curve(self, source: Hashable, target: Hashable) -> pd.DataFrame:
        """Compute an arc's accumulated local effects (ALE): the response of `target` to `source`.

        The other parents are held fixed at values that occur together with each value of `source`. The curve ends
        where it would leave the observed range of `target`.

        Returns
        -------
        DataFrame
            By value of `source`: the target's `mean` and the `low` and `high` bounds of its central 90%, or the
            probability of each of its states.
        """
        parent = self._get_variable(source)
        child = self._get_variable(target)
        if source not in self.parents[target]:
            raise ValueError(f"There is no arc from {source!r} to {target!r}.")
        source_values, responses = compute_response_curve(self, self._prior_draws, parent, child)
        index = self._get_labels(source) if self.states[source] else pd.Index(source_values, name=source)
        is_continuous = self.schema[target].kind == "continuous"
        columns = pd.Index(["mean", "low", "high"]) if is_continuous else self._get_labels(target)
        return pd.DataFrame(responses, index, columns)

    def plot(
        self, evidence: NodeValues = None, *, do: NodeValues = None, likelihoods: NodeValues = None, **options: Any
    ) -> Axes:
        """Plot the graph with each node's posterior marginal. The `options` are those of `hb.plots.marginals`."""
        from hbnlib import plots

        bars = self._compute_bars(evidence, do, likelihoods)
        dag = self.dag
        intervened = [] if do is None else list(do.keys())
        observed = [] if evidence is None else [node for node, value in evidence.items() if pd.isna(value) is not True]
        dag.remove_edges_from(list(dag.in_edges(intervened)))
        return plots.marginals(dag, bars, observed=[*observed, *intervened], **options)

    def plot_curves(self, arcs: Iterable[tuple[Hashable, Hashable]] | None = None) -> Figure:
        """Plot the `curve` of each of `arcs`, by default of every arc."""
        from hbnlib.plots.distributions import plot_partial_dependence

        if arcs is None:
            arcs = self.dag.edges
        return plot_partial_dependence({(source, target): self.curve(source, target) for source, target in arcs})

    def __repr__(self) -> str:
        n_arcs = sum(map(len, self.parents.values()))
        n_parameters = sum(model.n_parameters for model in self.models.values())
        return f"<Network: {len(self.nodes):,} nodes, {n_arcs:,} arcs, {n_parameters:,} parameters>"

    def _repr_html_(self) -> str | None:
        from hbnlib import plots

        try:
            return plots.html(self.plot()) if len(self.nodes) <= _MAX_DISPLAYED_NODES else None
        except TooLargeError:
            return plots.html(plots.graph(self.dag))

    def _encode_case(self, evidence: NodeValues, do: NodeValues, likelihoods: NodeValues) -> Evidence:
        """Encode the arguments of a single query as one row of evidence."""
        case = encode_case(self, evidence, do, likelihoods)
        case.likelihood_functions = {
            variable: build_log_likelihood(function, self._prior_draws[variable])
            for variable, function in case.likelihood_functions.items()
        }
        return dispatch.assign_most_probable_states(self, case, case.intervened)

    def _encode_rows(self, rows: pd.DataFrame, target: Hashable, do: NodeValues) -> Evidence:
        """Encode `rows` as evidence in which `target` is unobserved."""
        evidence = encode_rows(self, rows, [target], do)
        return dispatch.assign_most_probable_states(self, evidence, evidence.intervened)

    def _select_rows_with_history(self, rows: pd.DataFrame) -> tuple[np.ndarray | slice, pd.DataFrame]:
        """Return the indices of the rows that have every lag of the network, and those rows. Here that is all rows."""
        return slice(None), rows

    def _compute_log_likelihoods(self, rows: pd.DataFrame, accuracy: AccuracyOptions) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-likelihood and its standard error."""
        return dispatch.compute_log_likelihoods(self, encode_rows(self, rows), accuracy)

    def _compute_bars(self, evidence: NodeValues, do: NodeValues, likelihoods: NodeValues) -> dict[Hashable, pd.Series]:
        """Compute each node's posterior marginal, in few enough intervals for a bar chart if it is continuous."""
        from hbnlib.plots.bars import MAX_BARS

        case = encode_case(self, evidence, do)
        bars = self.marginals(evidence, do=do, likelihoods=likelihoods)
        for node, marginal in bars.items():
            variable = self.numbering.index[node]
            discretizer = self.readings.get(node)
            if isinstance(marginal, Distribution) and variable in case.values:
                bars[node] = pd.Series({f"{case.values[variable][0]:g}": 1.0})
            elif isinstance(marginal, Distribution):
                cuts = self._compute_cuts(node)
                probabilities = np.diff(marginal.cdf(cuts), prepend=0, append=1).clip(0)
                bars[node] = pd.Series(probabilities, build_intervals(cuts))
            elif isinstance(discretizer, Bins):
                bars[node] = merge_bins(marginal, discretizer.cuts, MAX_BARS)
        return bars

    def _impute_columns(
        self, rows: pd.DataFrame, columns: Iterable[Hashable], draws: int | None, seed: int
    ) -> list[pd.DataFrame]:
        """Return a copy of `rows` per draw, with only `columns` imputed. Every column is used as evidence."""
        evidence = encode_rows(self, rows)
        variables = self._get_present_variables(columns)
        missing = imputation.find_missing_cells(evidence, variables)
        imputations = imputation.impute_cells(self, evidence, missing, draws, seed, rows.index)
        tables = [rows.copy() for _ in range(draws or 1)]
        for variable, cells in imputations.items():
            node = self.numbering.order[variable]
            for table, imputed in zip(tables, cells.T, strict=True):
                if rows[node].dtype.kind == "m" and variable in evidence.values:
                    durations = pd.to_timedelta(imputed, unit="s").as_unit(rows[node].dt.unit)
                    table[node] = fill_cells(rows[node], missing[variable], durations)
                elif variable in evidence.values or not self.states[node]:
                    measurements = pd.Series(evidence.get_measurements(variable), rows.index)
                    table[node] = fill_cells(measurements, missing[variable], pd.Index(imputed))
                else:
                    table[node] = fill_cells(rows[node], missing[variable], self._get_labels(node).take(imputed))
        return tables

    def _label_posterior(
        self, node: Hashable, case: Evidence, posterior: Marginals | np.ndarray
    ) -> Distribution | pd.Series:
        """Convert the posterior of `node` to the object that `query` returns."""
        if isinstance(posterior, Marginals):
            return Distribution(node, posterior)
        discretizer = self.readings.get(node)
        if not isinstance(discretizer, Clusters):
            return build_probability_series(posterior, self._get_labels(node))
        observed_value = case.values.get(self.numbering.index[node])
        if observed_value is None:
            return Distribution(node, dispatch.build_mixture_marginals(discretizer, *posterior))
        return Distribution(node, Marginals.from_constants(observed_value))

    def _get_present_variables(self, names: Iterable[Hashable]) -> list[int]:
        """Return the indices of the nodes that are in `names` and are not ignored."""
        columns = map(self.schema.get, names)
        return [self.numbering.index[column.name] for column in columns if column and column.kind != "ignored"]

    def _get_variable(self, node: Hashable) -> int:
        """Return the index of `node`. Raise ValueError if it is unknown or has no distribution."""
        variable = self.numbering.get_index(node)
        if self.states[node] == (Ignored.STATE,):
            raise ValueError(f"Node {node!r} has no distribution: it is {self.notes.get(node, 'ignored')}.")
        return variable

    def _is_node_list(self, target: object) -> bool:
        """A tuple is a list of nodes unless it is itself the name of a node."""
        return isinstance(target, list) or (isinstance(target, tuple) and target not in self.numbering.index)

    def _resolve_targets(self, target: Any) -> tuple[list[int], dict[int, np.ndarray], pd.Index]:
        """Return the target variables, the cut points of those without states, and the labels of the joint states."""
        nodes = list(target) if self._is_node_list(target) else [target]
        states = self.states
        scope = [self._get_variable(node) for node in nodes]
        if not scope or len(set(scope)) < len(scope):
            raise ValueError(f"The targets must be one or more distinct nodes, not {target!r}.")
        cuts = {self.numbering.index[node]: self._compute_cuts(node) for node in nodes if not states[node]}
        if len(nodes) == 1 and not cuts:
            return scope, cuts, self._get_labels(nodes[0])
        labels = {node: states[node] or tuple(build_intervals(cuts[self.numbering.index[node]])) for node in nodes}
        check_table_size(tuple(nodes), prod(map(len, labels.values())))
        return scope, cuts, build_joint_index(labels, nodes)

    def _compute_cuts(self, node: Hashable) -> np.ndarray:
        """Compute quantiles of the marginal of `node`, rounded to two digits of its mean absolute deviation."""
        values = self._prior_draws[self.numbering.index[node]]
        discretizer = self.readings.get(node)
        if isinstance(discretizer, Normals):
            values = discretizer.draw(values, create_rng(0))
        mean_deviation = abs(values - values.mean()).mean()
        decimals = 1 - int(np.floor(np.log10(mean_deviation or 1)))
        return np.unique(compute_quantile_cuts(values, _N_INTERVALS).round(decimals))

    @cached_property
    def _prior_draws(self) -> list[np.ndarray]:
        """A fixed sample from the joint distribution without evidence, indexed [variable][draw]."""
        return list(dispatch.sample_posterior(self, Evidence.create_empty(self, 1), _PRIOR_DRAW_COUNT, create_rng(0)))

    def _get_labels(self, node: Hashable) -> pd.Index:
        return self._get_dtype(node).categories.rename(node)

    def _get_dtype(self, node: Hashable) -> pd.CategoricalDtype:
        """Return the dtype of `node`. It is cached, because pandas takes longer to build it than a query takes."""
        if node not in self._dtype_cache:
            column = self.schema[node]
            self._dtype_cache[node] = pd.CategoricalDtype(build_state_index(column.states), ordered=bool(column.order))
        return self._dtype_cache[node]

    @cached_property
    def _dtype_cache(self) -> dict[Hashable, pd.CategoricalDtype]:
        return {}

    def _discretize_for_export(self, destination: str) -> Network:
        """Return a network of CPTs. If nodes must be discretized, warn and name `destination` as the reason."""
        if not self.has_only_tables:
            nodes = format_items(node for node in self.nodes if node not in self.tables)
            emit_data_warning(
                [f"{destination} stores only CPTs, so {nodes} are discretized. A .json file keeps the regressions."]
            )
        return self.discretized()


def create_rng(seed: int) -> np.random.Generator:
    """Validate `seed` and create a random generator from it."""
    check_integer("seed", seed)
    return np.random.default_rng(seed)
