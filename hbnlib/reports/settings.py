"""The parameters of a report."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, get_args

from hbnlib.api.search_table import Lags, check_lags
from hbnlib.data.preparation import NaValues
from hbnlib.data.schema import Kind
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.io.tables.reader import READER_DEFAULTS
from hbnlib.methods.base import Method
from hbnlib.methods.registry import NAMES, resolve_method
from hbnlib.utils.validation import Options, check_between, check_choice, check_integer

# The settings that name one column.
COLUMN_SETTINGS = "target", "treatment", "weights", "sampling_weights", "cluster", "strata", "interventions", "time"
# The settings that are passed to `prepare_search_data`.
DATA_SETTINGS = (
    "kinds",
    "weights",
    "sampling_weights",
    "cluster",
    "strata",
    "interventions",
    "clean",
    "na_values",
    "lags",
    "time",
    "groups",
)


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The parameters of a report. Values are JSON-serializable, so papermill and the record preserve them.

    Parameters
    ----------
    method, options
        One of `hb.methods.NAMES`, and values for its options, such as `{"alpha": 0.01}`.
    knowledge
        An `hb.Knowledge`, or its arguments as a dict.
    kinds, clean, na_values, seed, time_limit
        As in `hb.learn`. The time limit applies to each search: the main one, each fold's and each resample's.
    lags, time, groups
        For a time series, as in `hb.learn`.
    target, folds
        A column to predict, and the number of cross-validation folds.
    treatment
        A column whose effect on the target is estimated, as by `result.effect`.
    weights, sampling_weights
        The name of a column of frequency weights or of sampling weights, as in `hb.learn`.
    interventions
        The name of the column that names the variable set in each row, as in `hb.learn`.
    cluster, strata
        The column that identifies groups of dependent rows, as in `hb.learn`, and the column of a survey's strata,
        which standard errors use.
    resamples
        The number of resamples for `hb.bootstrap`, or 0 to skip it.
    reading
        Options of `hb.read_table`.

    Examples
    --------
    >>> Settings(method="tabu").varied({"seed": 7, "score": "bdeu"}).options
    {'score': 'bdeu'}
    """

    method: str = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)
    knowledge: Any = field(default_factory=dict)
    kinds: Mapping[Any, Kind] = field(default_factory=dict)
    clean: bool = True
    na_values: NaValues = None
    lags: Lags = "auto"
    time: str | None = None
    groups: Any = None
    target: str | None = None
    treatment: str | None = None
    weights: str | None = None
    sampling_weights: str | None = None
    interventions: str | None = None
    cluster: str | None = "auto"
    strata: str | None = None
    seed: int = 0
    resamples: int = 100
    folds: int = 5
    time_limit: float | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.knowledge, Knowledge):
            object.__setattr__(self, "knowledge", asdict(self.knowledge))
        for name in (*COLUMN_SETTINGS, "groups"):  # papermill reads the name 2020 as a number
            if (value := getattr(self, name)) is not None:
                is_list = name == "groups" and isinstance(value, list | tuple)
                object.__setattr__(self, name, list(map(str, value)) if is_list else str(value))
        check_lags(self.lags)
        check_choice("value of clean", self.clean, (False, True))
        for name in ("options", "knowledge", "kinds", "reading"):
            if not isinstance(getattr(self, name), Mapping):
                raise ValueError(f"{name} must be a mapping; got {getattr(self, name)!r}.")
        for name, minimum in (("seed", 0), ("resamples", 0), ("folds", 2)):
            check_integer(name, getattr(self, name), minimum)
        if self.time_limit is not None:
            check_between("time_limit", self.time_limit)
        for kind in self.kinds.values():
            check_choice("kind", kind, get_args(Kind))
        for name in self.reading:
            check_choice("reading option", name, READER_DEFAULTS)
        check_choice("method", self.method, NAMES)
        # These calls validate the options, the knowledge and JSON serializability.
        self.learner()
        self.known()
        self.as_plain()

    def learner(self) -> Method:
        """Build the structure learning method with its `options`."""
        method: Any = resolve_method(self.method)
        return replace(method, **self.options)

    def known(self) -> Knowledge:
        """Build the `hb.Knowledge` from `knowledge`."""
        return Knowledge(**self.knowledge)

    def as_plain(self) -> dict[str, Any]:
        """Return the settings as a dict, after a round trip through JSON."""

        def convert_numpy_value(value: object) -> object:
            if not hasattr(value, "tolist"):
                raise ValueError(f"Settings must be numbers, strings, lists or dicts; got {value!r}.")
            return value.tolist()

        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return json.loads(json.dumps(values, default=convert_numpy_value))

    def varied(self, changes: Mapping[str, Any]) -> Settings:
        """Return a copy with `changes`, whose keys name settings or options of the method."""
        setting_names = [setting.name for setting in fields(self)]
        method: Any = resolve_method(changes.get("method", self.method))
        for name in changes:
            check_choice("parameter", name, [*setting_names, *(option.name for option in fields(method))])
        changed = {name: value for name, value in changes.items() if name in setting_names}
        options = {name: value for name, value in changes.items() if name not in setting_names}
        changed["options"] = {**changed.get("options", self.options), **options}
        return replace(self, **changed)
