"""Networks as scikit-learn estimators. They take DataFrames with categories, text and missing values, or arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from hbnlib.api.learn import learn
from hbnlib.cpds.discretizers import Ignored
from hbnlib.data.preparation import NaValues, normalize_na_values
from hbnlib.data.schema import UNKNOWN, IgnoreReason, Kind, encode_states, match_values, parse_floats
from hbnlib.data.type_inference import infer_column_type
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Method
from hbnlib.methods.registry import resolve_method
from hbnlib.utils.validation import emit_data_warning, format_items

__all__ = ["NetworkClassifier", "NetworkImputer", "NetworkRegressor"]


class _NetworkEstimator(BaseEstimator):
    """The parameters, input validation and structure learning that the estimators share."""

    def __init__(
        self,
        *,
        method: str | Method = "auto",
        knowledge: Knowledge | None = None,
        kinds: Mapping[Hashable, Kind] | None = None,
        cluster: Hashable = None,
        clean: bool = True,
        na_values: NaValues = None,
        time_limit: float | None = None,
        seed: int = 0,
    ) -> None:
        self.method = method
        self.knowledge = knowledge
        self.kinds = kinds
        self.cluster = cluster
        self.clean = clean
        self.na_values = na_values
        self.time_limit = time_limit
        self.seed = seed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, include the options of a method object, as `method__<option>`."""
        parameters = super().get_params(deep)
        if deep and is_dataclass(self.method):
            parameters |= {
                f"method__{option.name}": getattr(self.method, option.name) for option in fields(self.method)
            }
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. `method__<option>` replaces `method`, which is immutable, by a copy with that option."""
        nested_names = [name for name in parameters if name.startswith("method__")]
        options = {name.removeprefix("method__"): parameters.pop(name) for name in nested_names}
        super().set_params(**parameters)
        if options:
            self.method = replace(resolve_method(self.method), **options)  # type: ignore[type-var]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_network(
        self, table: pd.DataFrame, sample_weight: ArrayLike | None, target_kinds: Mapping[Hashable, Kind]
    ) -> Self:
        """Learn `result_` and `network_`. `target_kinds` has the type of the target column, if `table` has one."""
        options = self.get_params(deep=False)
        # The caller selected the features, so none is ignored because its numbers resemble identifiers or timestamps.
        numeric_kinds = {
            name: "continuous"
            for name, cells in table.items()
            if cells.dtype.kind in "iuf"
            and name != self.cluster
            and infer_column_type(cells)[0].ignore_reason in (IgnoreReason.IDENTIFIER, IgnoreReason.TIMES)
        }
        options["kinds"] = {**numeric_kinds, **(self.kinds or {}), **target_kinds}
        # A classifier's target holds indices into `classes_`, to which `na_values` must not apply.
        maskable_columns = table.columns.drop([name for name, kind in target_kinds.items() if kind == "discrete"])
        options["na_values"] = normalize_na_values(self.na_values, maskable_columns)
        if sample_weight is not None:
            options["weights"] = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
        # No lags, because the target's past values are not available at prediction time.
        self.result_ = learn(table, progress=False, lags=0, **options)
        self.network_ = self.result_.network
        return self

    def _fit_supervised(
        self, x: ArrayLike, y: ArrayLike, target_values: ArrayLike, target_kind: Kind, sample_weight: ArrayLike | None
    ) -> Self:
        """Learn a network of the features `x` and a column of `target_values`, which is named after `y`."""
        table = self._validate_features(x, reset=True)
        check_consistent_length(table, target_values)
        self.target_ = getattr(y, "name", None) or "y"
        while self.target_ in table.columns:
            self.target_ = f"{self.target_}_"
        table[self.target_] = target_values
        return self._fit_network(table, sample_weight, {self.target_: target_kind})

    def _validate_features(self, x: Any, reset: bool) -> pd.DataFrame:
        """Convert `x` to a DataFrame with the column names of the training data, which `reset` records."""
        if hasattr(x, "__arrow_c_stream__"):  # a pandas or polars DataFrame
            x = to_dataframe(x)
        if isinstance(x, pd.DataFrame):
            table = validate_data(self, x, reset=reset, skip_check_array=True).copy(deep=False)
        else:
            table = pd.DataFrame(validate_data(self, x, reset=reset, dtype=float, ensure_all_finite="allow-nan"))
        if reset:
            self.columns_ = table.columns
        return table.set_axis(self.columns_, axis=1)

    def _prepare_rows(self, x: ArrayLike) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return `x` as a DataFrame, and a copy in which states absent from the training data are missing.

        Such states are not an error, because the test fold of a cross-validation can contain them.
        """
        check_is_fitted(self)
        table = self._validate_features(x, reset=False)
        masked = table.copy(deep=False)
        for name, cells in table.items():
            column = self.network_.schema[name]
            if column.kind != "discrete":
                continue
            is_unknown = (encode_states(cells, column.states) == UNKNOWN) & ~match_values(cells, column.missing_codes)
            if column.interpolates_states:
                is_unknown = is_unknown & np.isnan(parse_floats(cells))
            if is_unknown.any():
                unknown_states = format_items(cells[is_unknown].unique())
                emit_data_warning(
                    [f"In column {name!r}, {unknown_states} are not in the training data and are treated as missing."]
                )
                masked[name] = cells.mask(is_unknown)
        return table, masked


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """Learns a network of the features and the class, and predicts the class from each row's observed features.

    Parameters
    ----------
    method, knowledge, kinds, cluster, clean, na_values, time_limit, seed
        As in `hb.learn`. The class is the column that `y` names, or else "y".

    Attributes
    ----------
    result_, network_
        The result of `hb.learn` and its network. The states of the class are indices into `classes_`.

    Examples
    --------
    >>> import hbnlib as hb
    >>> pima = hb.datasets.pima(gaps=True)
    >>> x, y = pima[["glucose", "mass"]], pima["diabetes"]
    >>> NetworkClassifier().fit(x, y).score(x, y) > 0.7
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the network. `sample_weight` is `weights` of `hb.learn`."""
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return self._fit_supervised(X, y, pd.Categorical(codes), "discrete", sample_weight)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the probability of each of `classes_` for each row of `X`."""
        _, rows = self._prepare_rows(X)
        return self.network_.predict_proba(rows, self.target_, seed=self.seed).to_numpy(copy=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most probable class for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """Learns a network of the features and the target, and predicts the target from each row's observed features.

    Parameters
    ----------
    method, knowledge, kinds, cluster, clean, na_values, time_limit, seed
        As in `hb.learn`. The target is the column that `y` names, or else "y".

    Attributes
    ----------
    result_, network_
        The result of `hb.learn` and its network.

    Examples
    --------
    >>> import hbnlib as hb
    >>> pima = hb.datasets.pima(gaps=True).dropna(subset="mass")
    >>> x, y = pima[["triceps", "diabetes"]], pima["mass"]
    >>> NetworkRegressor().fit(x, y).score(x, y) > 0.3
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the network. `sample_weight` is `weights` of `hb.learn`."""
        values = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        return self._fit_supervised(X, y, values, "continuous", sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the expected value of the target for each row of `X`."""
        _, rows = self._prepare_rows(X)
        return self.network_.predict(rows, self.target_, seed=self.seed).to_numpy(float, copy=True)


class NetworkImputer(OneToOneFeatureMixin, TransformerMixin, _NetworkEstimator):
    """Learns a network of the features, and imputes each missing value from the rest of its row.

    The output for a DataFrame is a DataFrame. A constant column is filled with its value. Any other column that
    learning ignored, such as an empty one, is unchanged.

    Parameters
    ----------
    method, knowledge, kinds, cluster, clean, na_values, time_limit, seed
        As in `hb.learn`.

    Attributes
    ----------
    result_, network_
        The result of `hb.learn` and its network.

    Examples
    --------
    >>> import hbnlib as hb
    >>> pima = hb.datasets.pima(gaps=True)[["glucose", "insulin"]]
    >>> int(NetworkImputer().fit_transform(pima).isna().sum(axis=None))
    0
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the network. `sample_weight` is `weights` of `hb.learn`."""
        return self._fit_network(self._validate_features(X, reset=True), sample_weight, {})

    def transform(self, X: ArrayLike) -> pd.DataFrame | np.ndarray:
        """Return `X` with its missing values imputed."""
        table, masked = self._prepare_rows(X)
        imputed = self.network_.impute(masked, seed=self.seed)
        # Restore the unknown states, which were masked only for inference.
        for name in table.columns[(masked.isna() & table.notna()).any()]:
            imputed[name] = imputed[name].mask(table[name].notna(), table[name])
        for name, column in self.network_.schema.items():
            if column.kind == "ignored" and column.states != (Ignored.STATE,):  # a constant
                is_missing = table[name].isna() | match_values(table[name], self.result_.na_values.get(name, ()))
                imputed[name] = table[name].mask(is_missing, column.states[0])
        return imputed if hasattr(X, "columns") else imputed.to_numpy(float, copy=True)
