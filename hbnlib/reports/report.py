"""The `Report` class: reads one data file, analyzes it and writes the output files."""

import os
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from joblib.parallel import get_active_backend, parallel_config

from hbnlib.api.bootstrap import run_bootstrap
from hbnlib.api.confidence import Confidence
from hbnlib.api.lagged_arcs import drop_lag_keys
from hbnlib.api.problem import build_problem_from_encoded, create_control, list_required_columns
from hbnlib.api.result import Result
from hbnlib.api.search_table import prepare_search_data
from hbnlib.causal.aipw import TooFewRowsError
from hbnlib.causal.covariates import Covariate
from hbnlib.causal.derived_columns import find_determinants
from hbnlib.causal.effect import DEFAULT_EFFECT_RESAMPLES
from hbnlib.causal.effect_query import build_effect_query
from hbnlib.causal.effect_result import Effect
from hbnlib.causal.orientations import TooManyAlternativesError
from hbnlib.data.encoding import EncodedTable, check_columns
from hbnlib.graphs.knowledge import Arc
from hbnlib.io.tables.reader import READER_DEFAULTS, read_with_notes
from hbnlib.methods.base import Method, Problem
from hbnlib.reports import summaries
from hbnlib.reports.cross_validation import cross_validate
from hbnlib.reports.edges import EdgeSize, build_edge_table, compute_edge_sizes
from hbnlib.reports.formatting import format_count, plain
from hbnlib.reports.output_files import write_output_files
from hbnlib.reports.settings import DATA_SETTINGS, Settings
from hbnlib.utils.control import Control, Stop
from hbnlib.utils.provenance import get_versions, hash_file
from hbnlib.utils.validation import format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The minimum total search time for using processes, since each takes seconds to import hbnlib and load its kernels.
_MIN_SECONDS_FOR_PROCESSES = 15


class Report:
    """The analysis of one file. The constructor reads and validates it; each result is computed on first access.

    Parameters
    ----------
    file
        Read as `hb.read_table` does.
    settings
        The parameters of the analysis. By default `Settings()`.
    n_jobs, progress
        As in `hb.learn`.

    Attributes
    ----------
    table : DataFrame
        The file's table. Column names are strings.
    notes : list of str
        Omitted rows and data quality issues of the file, apart from the notes in `columns`.

    Examples
    --------
    >>> from hbnlib.bundled import DATA
    >>> report = Report(DATA / "pima.csv.gz", Settings(method="chow-liu", resamples=0))
    >>> report.table.shape, len(report.edges) <= 8
    ((768, 9), True)
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        settings: Settings | None = None,
        *,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> None:
        self.file = Path(file).expanduser()
        self.settings = settings or Settings()
        self._control = create_control(None, n_jobs, progress)
        self._method = self.settings.learner()
        table, self.notes = read_with_notes(file, **{**READER_DEFAULTS, **self.settings.reading})
        self.sha256 = hash_file(self.file)
        self.table = table = table.rename(columns=str)
        data_options = {name: getattr(self.settings, name) for name in DATA_SETTINGS}
        if isinstance(table.index, pd.RangeIndex):  # notes count rows from 1, as `predictions` does
            table = table.set_axis(table.index + 1)
        variables = [self.settings.target, self.settings.treatment, *list_required_columns(self.settings.known())]
        self._encoded = prepare_search_data(table, self._method, warn=False, variables=variables, **data_options)
        self.notes += self._encoded.row_notes
        if (target := self.settings.target) is not None:
            check_columns([target], self._encoded.schema)
            if self._encoded.kinds[target] == "ignored":
                raise ValueError(f"The target {target!r} cannot be predicted: {self._encoded.notes[target]}.")
        if (treatment := self.settings.treatment) is not None:
            if target in (None, treatment):
                raise ValueError(f"The treatment {treatment!r} needs a different column as the target.")
            if self._encoded.interventions:
                raise ValueError("An effect needs observational rows, so treatment cannot be used with interventions.")
            if self.is_series:
                raise ValueError("An effect needs independent rows. If the row order is arbitrary, set lags to 0.")
            build_effect_query(self._encoded, treatment, target, None, None)

    @cached_property
    def result(self) -> Result:
        """The result of `hb.learn` on the full table."""
        return _learn_structure(self.table.index, self._method, self.settings, self._control, self._encoded)

    @cached_property
    def confidence(self) -> Confidence | None:
        """The result of `hb.bootstrap`, or None if `settings.resamples` is 0."""
        if not self.settings.resamples:
            return None
        problem = _build_problem(self._encoded, self.settings, self._control)
        with self._configure_backend(self.settings.resamples):
            return run_bootstrap(problem, self._method, self.settings.resamples, n_jobs=self._control.n_jobs)

    @property
    def effect(self) -> Effect | None:
        """The result of `result.effect` for the treatment and the target. None, with a caution, if it fails."""
        return self._effect_and_notes[0]

    @property
    def is_series(self) -> bool:
        """Whether the rows are modeled as a time series."""
        return self._encoded.timeline is not None

    @cached_property
    def columns(self) -> pd.DataFrame:
        """Each column's kind, states or range, number of missing values (`gaps`), and preprocessing note."""
        encoded = self._encoded
        rows = []
        for name, kind in drop_lag_keys(encoded.kinds).items():
            domain = ""
            n_missing = self.table[name].isna().sum()
            if (index := encoded.index.get(name)) is not None:
                n_missing = (encoded.codes[index] < 0).sum()
                if (values := encoded.values.get(index)) is None:
                    domain = format_items(encoded.states[index], 6)
                else:
                    bounds = np.nanquantile(values, [0, 1])
                    domain = " to ".join(plain(bound, 6, like=min(abs(bound), 1e5)) for bound in bounds)
            rows.append((name, kind, domain, n_missing, encoded.notes.get(name, "")))
        return pd.DataFrame(rows, columns=["column", "kind", "values", "gaps", "note"]).set_index("column")

    @property
    def complete_rows(self) -> int:
        """The number of rows without a missing value in any modeled column."""
        column_indices = list(drop_lag_keys(self._encoded.index).values())
        return int((self._encoded.codes[column_indices] >= 0).all(axis=0).sum())

    @cached_property
    def readings(self) -> pd.DataFrame:
        """The representation (such as a discretizer) of each continuous column in the search and in the network."""
        names = self.columns.index[self.columns["kind"] == "continuous"]
        searched = [self.result.read_as.get(name, "") for name in names]
        fitted = [self.result.network.notes[name] for name in names]
        return pd.DataFrame({"in the search": searched, "in the model": fitted}, index=names)

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The edges learned from the full table, by decreasing bootstrap frequency and then effect size.

        `directed` is as in the CPDAG, and `directed_by` and `if_confounded` as in `Result.edges`. `presence` and
        `direction` are as in `hb.bootstrap`, and `reliable` is a presence of 0.9 or more. `shape`, `slope` and
        `standard_error` are as in `Network.summary`. `meaning` compares the target at two values of the source, and
        `change` is that difference: in the target's units, or as a probability if it has states.
        A time series also has `lag`: the number of time steps by which the source precedes the target.
        """
        return build_edge_table(self.result, self.confidence, self._edge_sizes)

    @cached_property
    def findings(self) -> list[str]:
        """The main results, in sentences."""
        target = self.settings.target
        target_sentences: Iterable[str] = []
        if target is not None:
            target_sentences = summaries.describe_target(target, self.blanket, self.errors, self.is_series)
        lag_sentences = summaries.describe_lags(self.edges) if self.is_series else []
        cross_column_edges = self.edges[self.edges.source != self.edges.target]
        column_names = list(drop_lag_keys(self._encoded.index))
        edge_sentences = summaries.describe_edges(cross_column_edges, column_names, target, self.settings.resamples)
        return [*self.effect_findings, *edge_sentences, *lag_sentences, *target_sentences]

    @property
    def effect_findings(self) -> list[str]:
        """The sentences of `findings` on the effect: a summary, then one for each alternative estimate."""
        if self.effect is None:
            return []
        caveat = "This holds only if every common cause of the two is in the table."
        low, high = self.effect.interval
        if low < 0 < high:
            caveat += " The interval includes 0, so there may be no effect."
        return [f"{self.effect.sentence} {caveat}", *self.effect.describe_alternatives()]

    @cached_property
    def cautions(self) -> list[str]:
        """The warnings for the reader. The terminal, the HTML page and the record show this same list."""
        messages = [*self.notes, *summaries.describe_columns(self.columns)]
        # The other kinds of change already have notes.
        messages += [str(change) for change in self._encoded.changes if change.kind == "na_values"]
        if (target := self.settings.target) is not None:
            columns = {name: Covariate.from_table(self._encoded, name) for name in drop_lag_keys(self._encoded.index)}
            if determinants := find_determinants(target, columns):
                messages.insert(0, summaries.describe_determinants(target, determinants))
        if (stopped := Stop(self.result.stats.stopped)) in summaries.STOP_REASON_MESSAGES:
            messages.append(summaries.STOP_REASON_MESSAGES[stopped])
        if self.confidence is not None and (n_resamples := self.confidence.cut_short):
            messages.append(
                f"The time limit stopped {format_count(n_resamples, 'resample')}, so edges may appear less reliable."
            )
        if self.settings.target is not None and (n_folds := self._cross_validation[2]):
            messages.append(f"The time limit stopped {format_count(n_folds, 'fold')}, so errors may be overestimated.")
        return messages + self._effect_and_notes[1]

    def plot(self, **options: Any) -> Axes:
        """Draw the CPDAG, with effect sizes as labels and presence as width. `options` go to `hb.plots.graph`.

        A time series shows each edge's lags instead of its effect size.
        """
        edges = self.edges.drop_duplicates(["source", "target"]).set_index(["source", "target"])
        defaults: dict[str, Any] = {}
        if not self.is_series:  # the label of an undirected edge names the column that gives its units
            defaults["labels"] = {
                arc: f"{arc[1]} {size.label}" if pd.isna(edges.directed_by[arc]) else size.label
                for arc, size in self._edge_sizes.items()
                if size.label
            }
        if self.confidence is not None:
            defaults["widths"] = edges.presence.to_dict()
            defaults["widths_mean"] = "proportion of resamples with the edge"
            defaults["reliable"] = edges.index[edges.reliable]
        return self.result.plot(**defaults | options)

    @cached_property
    def blanket(self) -> list[Hashable]:
        """The target's Markov blanket: its parents, its children and their other parents."""
        dag = self.result.network.dag if self.is_series else self.result.dag
        return sorted(nx.moral_graph(dag)[self._target], key=str)

    @property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold prediction of the target for each row. Rows are numbered from 1."""
        return self._cross_validation[0]

    @property
    def errors(self) -> pd.DataFrame:
        """The errors of `predictions` and of a baseline without predictors. For a series that is the last value."""
        return self._cross_validation[1]

    @cached_property
    def record(self) -> dict[str, Any]:
        """The settings and versions that reproduce the analysis, and its main metrics. It has no path or timestamp."""
        figures: dict[str, Any] = {"rows": len(self.table), "columns": len(self.columns), "edges": len(self.edges)}
        if self.confidence is not None:
            figures["reliable edges"] = int(self.edges.reliable.sum())
        if self.settings.target is not None:
            figures |= self.errors.loc["network"].round(6).to_dict()
        if self.effect:
            low, high = self.effect.interval
            figures |= {"effect": self.effect.estimate, "effect low": low, "effect high": high}
        return {
            "input": {"name": self.file.name, "sha256": self.sha256},
            "settings": self.settings.as_plain(),
            "learner": repr(self.result.method),
            "versions": get_versions(),
            "figures": figures | {"stopped": self.result.stats.stopped},
            "findings": self.findings,
            "notes": self.cautions,
        }

    def write(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write the tables, figures, model and record, each atomically, to the output directory `folder`.

        Returns
        -------
        list of str
            The names of the files.

        Raises
        ------
        ValueError
            If `folder` has a different file under one of those names. Nothing is written then.
        """
        tables = {"edges": self.edges, "columns": self.columns.join(self.readings)}
        if self.confidence is not None:
            tables["confidence"] = self.confidence.table
            if self.is_series:
                parts = [self.confidence.table.assign(lag=0), self.confidence.lagged.assign(direction=1.0)]
                tables["confidence"] = pd.concat(parts, ignore_index=True)
        if self.settings.target is not None:
            tables["predictions"] = self.predictions
        return write_output_files(Path(folder).expanduser(), self.record, self.result.network, self.plot, tables)

    @cached_property
    def _effect_and_notes(self) -> tuple[Effect | None, list[str]]:
        """The effect estimate and its notes. A failed estimation gives None, so that the report can be written."""
        if (treatment := self.settings.treatment) is None:
            return None, []
        try:
            n_resamples = min(self.settings.resamples, DEFAULT_EFFECT_RESAMPLES)
            effect = self.result.effect(treatment, self._target, resamples=n_resamples)
        except (TooFewRowsError, TooManyAlternativesError) as error:
            return None, [f"The effect could not be estimated. {error}"]
        return effect, [f"About the effect: {note}" for note in effect.notes if note not in self.notes]

    @cached_property
    def _edge_sizes(self) -> dict[Arc, EdgeSize]:
        return compute_edge_sizes(self.result.network, self._encoded)

    def _configure_backend(self, n_searches: int) -> AbstractContextManager[object]:
        """Select worker processes for a long workload, since the GIL serializes the uncompiled parts of a search."""
        n_jobs = self._control.n_jobs
        backend, _ = get_active_backend(prefer="threads")
        is_distributed = not getattr(backend, "uses_threads", False)
        if is_distributed or n_jobs == 1 or n_searches * self.result.stats.seconds < _MIN_SECONDS_FOR_PROCESSES:
            return nullcontext()
        # Memory-mapped arrays are read-only, a different numba type for which every kernel would be recompiled.
        return parallel_config("loky", n_jobs=n_jobs, max_nbytes=None)

    @property
    def _target(self) -> str:
        if self.settings.target is None:
            raise ValueError("This report has no target.")
        return self.settings.target

    @cached_property
    def _cross_validation(self) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        """The out-of-fold predictions, their errors, and the number of folds that reached the time limit."""
        settings = self.settings
        control = self._control
        learn = partial(_learn_structure, self.table.index, self._method, settings, control.inner())
        with self._configure_backend(settings.folds):
            return cross_validate(self._encoded, self._target, learn, settings.folds, settings.seed, control)


def _build_problem(table: EncodedTable, settings: Settings, control: Control) -> Problem:
    """Build the search problem for `table`. The time limit is measured from this call."""
    timed_control = create_control(settings.time_limit, control.n_jobs, control.progress)
    return build_problem_from_encoded(table, timed_control, settings.known(), settings.seed)


def _learn_structure(
    index: pd.Index, method: Method, settings: Settings, control: Control, table: EncodedTable
) -> Result:
    return Result(_build_problem(table, settings, control), method, index, settings.known())
