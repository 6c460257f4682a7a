"""The fitted state of an estimator, and its serialization to and from a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.ensemble import config
from mlp.estimators.ensemble.prediction import Ensemble
from mlp.estimators.extrapolation import Extrapolation
from mlp.estimators.inspection.intervals import ConformalIntervals, ResidualModel
from mlp.estimators.preprocessing.feature_engineering import EngineeredFeatures
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, InputEncoder
from mlp.estimators.preprocessing.target_encoding import TargetEncoding
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.estimators.preprocessing.text import TextModel
from mlp.estimators.targets import ClassificationTarget, RegressionTarget, Scores, Target
from mlp.estimators.time_series.drift import Drift
from mlp.estimators.time_series.trend import Trend
from mlp.serialization.container import Metadata, Tensors, add_prefix, select_by_prefix
from mlp.tables.encoding.encoder import Columns
from mlp.training import loading, saving
from mlp.training.trainer import get_learner, wrap_learner
from mlp.utils.validation import validate_boolean, validate_float, validate_integer


@dataclass
class Background(ArrayRecord):
    """Synthetic rows with each column's training distribution, for Shapley values."""

    numbers: np.ndarray = declare_array("float64", None)
    missing: np.ndarray = declare_array("bool", None)
    codes: np.ndarray = declare_array("int32", None)

    def to_table(self, n_texts: int) -> EncodedTable:
        texts = np.full((len(self.numbers), n_texts), "", object)
        return EncodedTable.from_arrays(
            np.where(self.missing, np.nan, self.numbers), self.codes, texts
        )


@dataclass(kw_only=True)
class FittedState:
    columns: Columns
    target: Target
    target_name: str | None
    ensemble: Ensemble
    background: Background
    n_rows: int | None
    duplicate_count: int
    oof_scores: Scores = field(default_factory=dict)
    intervals: ConformalIntervals | None = None


def pack(kind: str, options: dict[str, Any], state: FittedState) -> tuple[Metadata, Tensors]:
    columns, tensors = state.columns.pack()
    document = {
        "kind": kind,
        "options": {name: _to_json_value(value) for name, value in options.items()},
        "columns": columns,
        "target": state.target.to_dict(),
        "target_name": state.target_name,
        "rows": state.n_rows,
        "copies": state.duplicate_count,
        "oof_scores": state.oof_scores,
    }
    tensors |= state.background.pack("background/")
    if intervals := state.intervals:
        for j, residual_model in enumerate(intervals.targets):
            tensors |= residual_model.pack(f"intervals/{j}/")
        if intervals.features:
            tensors |= intervals.features.pack("intervals/features/")
    return document | _pack_ensemble(state.ensemble, tensors), tensors


def unpack(
    document: Metadata, tensors: Tensors, device: Any, engine: str
) -> tuple[dict[str, Any], FittedState]:
    """Return the constructor options and the fitted state. The file is validated as untrusted."""
    options = dict(document["options"])
    if isinstance(options.get("class_weight"), list):
        options["class_weight"] = dict(options["class_weight"])
    target_type = ClassificationTarget if document["kind"] == "classifier" else RegressionTarget
    target = target_type.from_dict(document["target"])
    name, n_rows = document["target_name"], document["rows"]
    state = FittedState(
        columns=Columns.unpack(document["columns"], tensors),
        target=target,
        target_name=None if name is None else str(name),
        ensemble=_unpack_ensemble(document, tensors, target, device, engine),
        background=Background.unpack("background/", tensors),
        n_rows=None if n_rows is None else validate_integer("rows", n_rows),
        duplicate_count=validate_integer("copies", document["copies"]),
        oof_scores={name: float(value) for name, value in document["oof_scores"].items()},
    )
    if isinstance(target, RegressionTarget):
        residual_models = [
            ResidualModel.unpack(f"intervals/{j}/", tensors) for j in range(target.n_targets)
        ]
        state.intervals = ConformalIntervals(
            residual_models, _unpack_optional(InputEncoder, "intervals/features/", tensors)
        )
    _validate_state(state)
    return options, state


def _pack_ensemble(ensemble: Ensemble, tensors: Tensors) -> Metadata:
    """Add the ensemble's tensors to `tensors`, and return its document entries."""
    trainers: list[list[Metadata]] = [[] for _ in ensemble.trainers]
    for member, features in enumerate(ensemble.features):
        tensors |= features.pack(f"{member}/features/")
        for fold, trainer in enumerate(ensemble.trainers[member]):
            document, weights = saving.pack(get_learner(trainer), optimizer=False)
            trainers[member].append(document)
            tensors |= add_prefix(f"{member}/{fold}/", weights)
    derived, target_scaler = ensemble.derived, ensemble.target_scaler
    for name, records in (
        ("cells", derived.cells),
        ("texts", derived.texts),
        ("drifts", ensemble.drifts),
    ):
        for j, record in enumerate(records):
            tensors |= record.pack(f"{name}/{j}/")
    if ensemble.extrapolation:
        tensors |= ensemble.extrapolation.pack("extrapolation/")
    if target_scaler and target_scaler.trend:
        tensors |= target_scaler.trend.pack("trend/")
    return {
        "trainers": trainers,
        "blend": ensemble.blend_weights.tolist(),
        "offset": ensemble.offset.tolist(),
        "clock": ensemble.time_column_index,
        "drifts": len(ensemble.drifts),
        "derived": {
            "seasons": derived.seasons,
            "cells": len(derived.cells),
            "texts": len(derived.texts),
        },
        "scaling": target_scaler
        and {
            "mean": target_scaler.mean.tolist(),
            "scale": target_scaler.scale.tolist(),
            "never_negative": (target_scaler.lower_bound == 0).tolist(),
        },
    }


def _unpack_ensemble(
    document: Metadata, tensors: Tensors, target: Target, device: Any, engine: str
) -> Ensemble:
    trainer_options = config.resolve_trainer_options(device, engine, benefits_from_gpu=False)
    features, trainers = [], []
    for member, folds in enumerate(document["trainers"]):
        features.append(InputEncoder.unpack(f"{member}/features/", tensors))
        packed_trainers = (
            (saved, select_by_prefix(f"{member}/{fold}/", tensors))
            for fold, saved in enumerate(folds)
        )
        trainers.append(
            [wrap_learner(loading.unpack(*packed, **trainer_options)) for packed in packed_trainers]
        )
    counts, time_column_index = document["derived"], document["clock"]
    derived = EngineeredFeatures(
        [
            (validate_integer("season", j), validate_float("period", period, exclusive_minimum=0))
            for j, period in counts["seasons"]
        ],
        [TargetEncoding.unpack(f"cells/{j}/", tensors) for j in range(counts["cells"])],
        [TextModel.unpack(f"texts/{j}/", tensors) for j in range(counts["texts"])],
    )
    blend_weights, offset = (
        np.array(document[name], float).reshape(-1) for name in ("blend", "offset")
    )
    ensemble = Ensemble(target.objective, derived, features, trainers, blend_weights, offset)
    ensemble.time_column_index = (
        None if time_column_index is None else validate_integer("clock", time_column_index)
    )
    ensemble.drifts = [Drift.unpack(f"drifts/{j}/", tensors) for j in range(document["drifts"])]
    if isinstance(target, RegressionTarget):
        saved = document["scaling"]
        lower_bounds = [
            0 if validate_boolean("never_negative", item) else -np.inf
            for item in saved["never_negative"]
        ]
        arrays = np.array([saved["mean"], saved["scale"], lower_bounds], float)
        mean, scale, lower_bound = arrays.reshape(3, target.n_targets)
        trend = _unpack_optional(Trend, "trend/", tensors)
        if (trend is None) != (time_column_index is None):
            raise ValueError("it must have both trend tensors and a 'clock' entry, or neither.")
        ensemble.target_scaler = TargetScaler(
            mean, scale, lower_bound, target.loss == "squared_log_error", trend
        )
        ensemble.extrapolation = _unpack_optional(Extrapolation, "extrapolation/", tensors)
    return ensemble


def _unpack_optional(record_type: Any, prefix: str, tensors: Tensors) -> Any:
    return record_type.unpack(prefix, tensors) if select_by_prefix(prefix, tensors) else None


def _validate_state(state: FittedState) -> None:
    """Raise `ValueError` unless a test prediction shows that all components are compatible."""
    columns, ensemble, target = state.columns, state.ensemble, state.target
    background = state.background.to_table(len(columns.text_sources))
    widths = background.numeric_features.shape[1], background.category_codes.shape[1]
    if widths != (len(columns.number_sources), len(columns.category_sources)):
        raise ValueError(f"its background rows have the widths {widths}, unlike its columns.")
    row = background.take(np.arange(1))
    outputs = ensemble.predict(row, 1)
    width = target.n_targets if isinstance(target, RegressionTarget) else target.n_classes
    if outputs.shape != (1, width) or not np.isfinite(outputs).all():
        raise ValueError(f"its networks do not predict {width} finite output(s) per row.")
    if state.intervals:
        state.intervals.validate(ensemble, row)


def _to_json_value(option: Any) -> Any:
    """Convert `option` to a JSON value. A `RandomState` becomes None."""
    if isinstance(option, Mapping):
        return [[_to_json_value(key), _to_json_value(value)] for key, value in option.items()]
    if isinstance(option, np.random.RandomState) or option is None:
        return None
    if isinstance(option, str | np.generic | int | float):
        return option.item() if isinstance(option, np.generic) else option
    return [_to_json_value(item) for item in option] if np.iterable(option) else str(option)
