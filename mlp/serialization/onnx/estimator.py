"""ONNX export of an estimator. Each function mirrors the method that its docstring names."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from mlp.estimators.ensemble.prediction import Ensemble
from mlp.estimators.extrapolation import EXTRAPOLATED_DISTANCES, RANGE_DISTANCES, Extrapolation
from mlp.estimators.files import FittedState
from mlp.estimators.preprocessing.feature_engineering import EngineeredFeatures
from mlp.estimators.preprocessing.numeric_encoding import HARD_LIMIT, SOFT_LIMIT, InputEncoder
from mlp.estimators.preprocessing.target_encoding import TargetEncoding
from mlp.estimators.targets import ClassificationTarget
from mlp.estimators.time_series.seasonality import PHASE_SHIFT
from mlp.estimators.time_series.trend import (
    ADDITIVE,
    EXPONENTIAL,
    MAX_EXPONENT,
    MAX_HORIZON,
    MIN_FACTOR,
    MULTIPLICATIVE,
    Trend,
    TrendExtrapolation,
)
from mlp.layers import Dense, Dropout, Scale
from mlp.network import MLP
from mlp.serialization.onnx.columns import encode_columns
from mlp.serialization.onnx.graph import Graph, Value

_ACTIVATIONS = {"linear": "Identity", "relu": "Relu", "exponential": "Exp"}


def convert_estimator_to_onnx(state: FittedState) -> Any:
    graph, ensemble, target = Graph(state.columns.names), state.ensemble, state.target
    numeric_features, codes = encode_columns(graph, state.columns)
    outputs = _emit_outputs(graph, ensemble, numeric_features, codes)
    if isinstance(target, ClassificationTarget):
        labels = target.labels
        labels = labels.astype(str).astype(object) if labels.dtype.kind in "UOM" else labels
        graph.add_output("prediction", _emit_class_indices(outputs, target).gather_from(labels))
        graph.add_output("probabilities", outputs, target.n_classes)
        return graph.build_model({"labels": json.dumps(labels.tolist(), ensure_ascii=False)})
    values = _emit_decoded_targets(graph, ensemble, outputs, numeric_features, codes)
    if target.n_targets == 1:
        graph.add_output("prediction", values.select_columns(0))
    else:
        graph.add_output("prediction", values, target.n_targets)
    return graph.build_model()


def _emit_outputs(
    graph: Graph, ensemble: Ensemble, numeric_features: list[Value], codes: list[Value]
) -> Value:
    """Emit `Ensemble.predict_scaled`."""
    parts = [item.to_column() for item in numeric_features] + _emit_engineered_features(
        ensemble.derived, numeric_features, codes
    )
    numeric_matrix = graph.concatenate_columns(parts) if parts else None
    code_matrix = graph.concatenate_columns([item.to_column() for item in codes]) if codes else None
    inputs = [
        _emit_inputs(graph, features, numeric_matrix, code_matrix) for features in ensemble.features
    ]
    fold_outputs = []
    for trainers in zip(*ensemble.trainers, strict=True):
        members = zip(ensemble.blend_weights, trainers, inputs, strict=True)
        blended = sum(
            _emit_network(trainer.model, x).astype(float) * weight for weight, trainer, x in members
        )
        blended = blended + ensemble.offset
        if ensemble.objective.n_classes == 2:
            blended = blended * np.array([0, 1])
        fold_outputs.append(
            blended.apply_operator("Softmax", axis=1) if ensemble.objective.n_classes else blended
        )
    return sum(fold_outputs[1:], fold_outputs[0]) / len(fold_outputs)


def _emit_engineered_features(
    engineered: EngineeredFeatures, numeric_features: list[Value], codes: list[Value]
) -> list[Value]:
    """Emit `EngineeredFeatures.transform`."""
    parts = [
        _emit_phase(numeric_features[j], period).to_column().astype("f4")
        for j, period in engineered.seasons
    ]
    if cells := [_emit_target_encoding(item, numeric_features, codes) for item in engineered.cells]:
        effects = [
            item.select_columns(np.arange(engineered.cells[0].values.shape[1] // 2))
            for item in cells
        ]
        parts += [sum(effects[1:], effects[0]), *cells]
    return [part.astype(float) for part in parts]


def _emit_phase(time: Value, period: float) -> Value:
    cycles = time / period + PHASE_SHIFT
    return cycles - cycles.floor()


def _emit_target_encoding(
    encoding: TargetEncoding, numeric_features: list[Value], codes: list[Value]
) -> Value:
    """Emit `TargetEncoding.transform`. Index 0 holds the zeros for unseen cells."""
    cells = None
    for axis in encoding.feature_cross:
        if axis.is_numeric:
            bin_indices = ((numeric_features[axis.column] - axis.start) / axis.step).floor()
            axis_cells = bin_indices.graph.where(
                (bin_indices >= 0) & (bin_indices < axis.size), bin_indices, -1
            ).astype(np.int64)
        else:
            axis_cells = codes[axis.column]
        if cells is not None:
            axis_cells = axis_cells.graph.where(
                (cells >= 0) & (axis_cells >= 0), cells * axis.size + axis_cells, -1
            )
        cells = axis_cells
    assert cells is not None
    indices = cells.map_values(encoding.cells.tolist(), range(len(encoding.cells)), 0)
    return indices.gather_from(encoding.values)


def _emit_inputs(
    graph: Graph, features: InputEncoder, numeric_features: Value | None, codes: Value | None
) -> Value:
    """Emit `InputEncoder.transform`."""
    input_groups = []
    if numeric_features is not None:
        imputed_value, minimum, maximum, center, scale = features.numbers.T
        clipped = numeric_features.fill_nan(imputed_value).clip(minimum, maximum)
        scaled = ((clipped - center) / scale).clip(-HARD_LIMIT, HARD_LIMIT).astype(np.float32)
        input_groups.append(
            scaled / (1 + (scaled / SOFT_LIMIT) * (scaled / SOFT_LIMIT)).apply_operator("Sqrt")
        )
        if len(features.missing):
            input_groups.append(
                numeric_features.select_columns(features.missing).is_nan().astype(np.float32)
            )
        if len(features.bins):
            sources, starts, slopes = features.bins.T
            input_groups.append(((scaled.select_columns(sources) - starts) * slopes).clip(0, 1))
    if codes is not None and len(features.levels):
        sources, category_codes = features.levels.T
        input_groups.append(codes.select_columns(sources).equals(category_codes).astype(np.float32))
    offsets, gains = features.outputs.T
    return (graph.concatenate_columns(input_groups) - offsets) * gains


def _emit_network(network: MLP, x: Value) -> Value:
    for layer in network.layers:
        weights = layer.get_weights()
        if isinstance(layer, Scale):
            x = x * (weights[0] * layer.speed)
        elif isinstance(layer, Dense) and layer.use_bias and layer.activation in _ACTIVATIONS:
            x = (x @ weights[0] + weights[1]).apply_operator(_ACTIVATIONS[str(layer.activation)])
        elif not isinstance(layer, Dropout):
            raise ValueError(f"Cannot export layer {layer.name!r}: estimators do not use its type.")
    return x


def _emit_class_indices(probabilities: Value, classes: ClassificationTarget) -> Value:
    """Emit `ClassificationTarget.select_classes`."""
    if classes.threshold is None:
        return probabilities.apply_operator("ArgMax", np.int64, axis=1, keepdims=0)
    is_positive = (probabilities.select_columns(classes.positive) >= classes.threshold).astype(
        np.int64
    )
    return is_positive if classes.positive else 1 - is_positive


def _emit_decoded_targets(
    graph: Graph,
    ensemble: Ensemble,
    outputs: Value,
    numeric_features: list[Value],
    codes: list[Value],
) -> Value:
    """Emit the extrapolation, the drifts and `TargetScaler.decode`."""
    target_scaler = ensemble.target_scaler
    assert target_scaler is not None
    if ensemble.extrapolation and numeric_features:
        table = graph.concatenate_columns([item.to_column() for item in numeric_features])
        outputs = outputs + _emit_shifts(ensemble.extrapolation, table)
    if target_scaler.trend and ensemble.time_column_index is not None:
        (end, span, _) = target_scaler.trend.times
        drift_damping = TrendExtrapolation(*target_scaler.trend.future).drift_damping
        horizon = (
            ((numeric_features[ensemble.time_column_index].fill_nan(end) - end) / span)
            .clip(0, MAX_HORIZON)
            .to_column()
        )
        for drift in ensemble.drifts:
            indices = codes[drift.column[0]].minimum(len(drift.slopes) - 1)
            outputs = outputs + indices.gather_from(drift_damping * drift.slopes) * horizon
    y = outputs * target_scaler.scale + target_scaler.mean
    if target_scaler.trend and ensemble.time_column_index is not None:
        y = _emit_trend(
            graph, target_scaler.trend, numeric_features[ensemble.time_column_index].to_column(), y
        )
    if target_scaler.is_logarithmic:
        y = y.minimum(MAX_EXPONENT).apply_operator("Exp") - 1
    return y.maximum(target_scaler.lower_bound)


def _emit_shifts(extrapolation: Extrapolation, numeric_features: Value) -> Value:
    """Emit `Extrapolation.compute_shifts`."""
    low, high = extrapolation.ranges.T
    imputed = numeric_features.fill_nan(low)
    distances = (imputed - imputed.clip(low, high)) / np.where(high > low, high - low, np.inf)

    def emit_extrapolated_distance(excess: Value) -> Value:
        segments = zip(
            pairwise(RANGE_DISTANCES),
            np.diff(EXTRAPOLATED_DISTANCES) / np.diff(RANGE_DISTANCES),
            strict=True,
        )
        parts = [(excess.clip(start, stop) - start) * slope for (start, stop), slope in segments]
        return sum(parts[1:], parts[0])

    return (
        emit_extrapolated_distance(distances) @ extrapolation.above
        + emit_extrapolated_distance(0 - distances) @ extrapolation.below
    )


def _emit_trend(graph: Graph, trend: Trend, time: Value, detrended: Value) -> Value:
    """Emit `Trend.compute_level` and `Trend.compute_offset_and_factor`."""
    (end, span, period), (form, last_value, slope) = trend.times, trend.lines.T
    slope_damping, is_compounding, _ = trend.future
    time = time.fill_nan(end)
    relative_time = ((time - end) / span).clip(-1 - MAX_HORIZON, MAX_HORIZON)
    clipped_time = relative_time.clip(-1, 0)
    excess = (relative_time - clipped_time) * (slope * slope_damping)
    if not is_compounding:
        linear_growth = (1 + excess.maximum(0)).apply_operator("Log") + excess.minimum(0)
        excess = graph.where(form == EXPONENTIAL, linear_growth, excess)
    line = clipped_time * slope + last_value + excess
    level = graph.where(form == EXPONENTIAL, line.minimum(MAX_EXPONENT).apply_operator("Exp"), line)
    level = graph.where(form == MULTIPLICATIVE, level.maximum(MIN_FACTOR * last_value), level)
    season = 0 * level
    if n_harmonics := trend.season.shape[1] // 2:
        frequencies = np.tile(2 * np.pi * np.arange(1, n_harmonics + 1), 2)
        shifts = np.repeat([0, np.pi / 2], n_harmonics)  # A cosine is a shifted sine.
        season = (_emit_phase(time, period) * frequencies + shifts).apply_operator(
            "Sin"
        ) @ trend.season.T
    multiplied = level * (1 + season).maximum(MIN_FACTOR) * detrended
    return graph.where(form == ADDITIVE, level + season + detrended, multiplied)
