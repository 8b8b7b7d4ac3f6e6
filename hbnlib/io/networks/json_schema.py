"""The schema of the JSON format: each saved object's type tag and keys, and the migration from version 2.

Tags and keys are frozen. To rename a class or a field, change only the right-hand sides of `SCHEMA`.
"""

import math
from typing import Any

import numpy as np

from hbnlib.cpds.coefficients import Slopes
from hbnlib.cpds.cpt import SparseCPT
from hbnlib.cpds.cumulative_logit import CumulativeLogit
from hbnlib.cpds.discretizers import Bins, Clusters, Ignored, Normals
from hbnlib.cpds.hurdle import HurdleModel
from hbnlib.cpds.location_scale import DispersionModel
from hbnlib.cpds.logit import Discriminant, Logit
from hbnlib.cpds.noise import NoiseMixture
from hbnlib.cpds.regression import Regression
from hbnlib.cpds.terms import Design, Product, Term
from hbnlib.cpds.transforms import ResponseTransform, Rounding
from hbnlib.data.time_types import Timing
from hbnlib.inference.network_parts import FitRecord


def _map_keys(keys: str, **renamed: str) -> dict[str, str]:
    """Map each JSON key to its field, which has the same name unless it is in `renamed`."""
    return {key: renamed.get(key, key) for key in keys.split()}


SCHEMA: dict[str, tuple[type, dict[str, str]]] = {
    "Regression": (
        Regression,
        _map_keys(
            "design scale estimates precision sd df noise spread rounding slopes textbook location_range design_effect",
            scale="transform",
            spread="dispersion",
        ),
    ),
    "Spiked": (
        HurdleModel,
        _map_keys("value chance rest slopes cross_design_effect", chance="point_mass_model", rest="conditional_model"),
    ),
    "Logit": (Logit, _map_keys("design estimates precision slopes textbook design_effect")),
    "CumulativeLogit": (CumulativeLogit, _map_keys("design thresholds estimates precision slopes design_effect")),
    "Discriminant": (Discriminant, _map_keys("design sums products")),
    "SparseCPT": (SparseCPT, _map_keys("shape cells counts")),
    "Design": (Design, _map_keys("terms")),
    "Term": (
        Term,
        _map_keys(
            "parent shape centre unit low high n_states ordered knots pooled spent",
            centre="center",
            spent="pooling_dof",
        ),
    ),
    "Product": (Product, _map_keys("first second")),
    "Scale": (ResponseTransform, _map_keys("kind knots values bend depth", bend="log_threshold")),
    "Rounding": (Rounding, _map_keys("step origin decimals low high")),
    "Mixture": (NoiseMixture, _map_keys("shares means sds", shares="weights")),
    "Spread": (DispersionModel, _map_keys("design estimates covariance low high")),
    "Slopes": (Slopes, _map_keys("gradients offsets units")),
    "bins": (Bins, _map_keys("cuts edges sizes lows means highs")),
    "normals": (Normals, _map_keys("means spreads")),
    "clusters": (Clusters, _map_keys("means spreads")),
    "ignored": (Ignored, {}),
    "timing": (Timing, _map_keys("time groups step dated weekmask levels")),
    "fit": (FitRecord, _map_keys("score log_likelihood objective starts converged")),
}
TAGS = {saved_class: tag for tag, (saved_class, _) in SCHEMA.items()}
_ARRAY_DTYPES = {"f": float, "i": np.int64, "b": bool}


def get_saved_values(instance: object) -> dict[str, Any]:
    """Return the fields of `instance` by JSON key."""
    return {key: getattr(instance, name) for key, name in SCHEMA[TAGS[type(instance)]][1].items()}


def build_instance(tag: str, values: dict[str, Any]) -> Any:
    """The inverse of `get_saved_values`."""
    saved_class, field_names = SCHEMA[tag]
    if unknown_keys := sorted(values.keys() - field_names.keys()):
        raise ValueError(f"a {tag} has the unknown key {unknown_keys[0]!r}.")
    return saved_class(**{field_names[key]: value for key, value in values.items()})


def serialize_value(value: Any) -> Any:
    """Convert a model, one of its components or an array to JSON types."""
    if isinstance(value, np.ndarray):
        return {"type": value.dtype.kind, "shape": value.shape, "cells": value.ravel().tolist()}
    if isinstance(value, tuple):
        return list(map(serialize_value, value))
    if type(value) in TAGS:
        return {"type": TAGS[type(value)]} | {key: serialize_value(v) for key, v in get_saved_values(value).items()}
    return value.item() if isinstance(value, np.generic) else value


def deserialize_value(content: Any) -> Any:
    """The inverse of `serialize_value`, for every format version."""
    if isinstance(content, list):
        return tuple(map(deserialize_value, content))
    if isinstance(content, float) and not math.isfinite(content):
        raise ValueError("a model contains a non-finite number.")
    if not isinstance(content, dict):
        return content
    tag = content["type"]
    if tag in _ARRAY_DTYPES:
        array = np.array(content["cells"], _ARRAY_DTYPES[tag]).reshape(content["shape"])
        deserialize_value(float(array.sum()))
        return array
    values = {key: deserialize_value(value) for key, value in content.items() if key != "type"}
    return build_instance(tag, _migrate_version_2(values))


def _migrate_version_2(values: dict[str, Any]) -> dict[str, Any]:
    """Drop a regression's flag for weighted fitting, and merge the slopes of a hurdle model's two parts."""
    values.pop("reweighted", None)
    if "through_chance" in values:
        hurdle_slopes = values.pop("through_chance")
        conditional_slopes = values["rest"].slopes
        weight = values.pop("share")
        factors = np.broadcast_to(weight * hurdle_slopes.units / conditional_slopes.units, hurdle_slopes.offsets.shape)
        gradients = np.hstack([hurdle_slopes.gradients, factors[:, None] * conditional_slopes.gradients])
        values["slopes"] = Slopes(
            gradients, hurdle_slopes.offsets + factors * conditional_slopes.offsets, hurdle_slopes.units
        )
    return values
