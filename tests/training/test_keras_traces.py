"""Training runs recorded from Keras, replayed step for step. See tests/data/golden/README.md."""

import json
import os
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import mlp

TRACE_DIRECTORIES = [Path(__file__).parents[1] / "data" / "golden"]
if shared_directory := os.environ.get("MLP_SHARED"):
    TRACE_DIRECTORIES.append(Path(shared_directory) / "keras-golden")
TRACES = [path for directory in TRACE_DIRECTORIES for path in sorted(directory.glob("*.json"))]
NOT_COMPILED = {"activity_regularizer", "constraints", "dropout_inference"}
SHORT_TRACES = {
    "sample_weight_l1_l2",
    "normalization_adapt",
    "categorical_logits",
    "binary_metrics",
}
SIMULATED_TRACES = [
    path
    for path in TRACE_DIRECTORIES[0].glob("*.json")
    if path.stem in SHORT_TRACES
    or ("MLP_SIMULATE_ALL" in os.environ and path.stem not in NOT_COMPILED)
]
GPU = [
    pytest.param("cuda", engine, marks=pytest.mark.gpu)
    for engine in ("autograd", "cuda_graph", "compiled")
]

# The module of an object's class, by the last word of the key that holds the object.
MODULES = {
    "layers": "layers",
    "activation": "layers",
    "loss": "losses",
    "optimizer": "optimizers",
    "rate": "optimizers.schedules",
    "metrics": "metrics",
    "regularizer": "regularizers",
    "constraint": "constraints",
    "initializer": "initializers",
    "callbacks": "callbacks",
}


def deserialize_argument(key, value):
    """Convert the JSON `value` of the argument `key` in a trace to the `mlp` object."""
    if isinstance(value, list):
        return [deserialize_argument(key, item) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {name: deserialize_argument(name, item) for name, item in value.items()}
    class_name = arguments.pop("type", "L1L2")
    if class_name == "LearningRateScheduler":
        return mlp.LearningRateScheduler(lambda epoch: arguments["rates"][epoch])
    if class_name == "EarlyStopping":
        arguments.setdefault("restore_best_weights", False)
    module = MODULES[key.split("_")[-1]]
    return attrgetter(f"{module}.{class_name}")(mlp)(**arguments)


def assert_close(actual, expected, tolerance, label):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, label
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max(), label


@pytest.mark.parametrize(("device", "engine"), [("cpu", "compiled"), ("cpu", "autograd"), *GPU])
@pytest.mark.parametrize("path", TRACES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_training_matches_keras_trace(path, device, engine):
    replay_trace(path, device, engine)


@pytest.mark.gpu_simulation
@pytest.mark.parametrize("path", sorted(SIMULATED_TRACES), ids=lambda path: path.stem)
def test_simulated_kernel_matches_keras_trace(path, simulate_gpu):
    launches = simulate_gpu()
    replay_trace(path, "cpu", "compiled")
    assert launches


def replay_trace(path, device, engine):
    case = json.loads(path.read_text(encoding="utf-8"))
    arrays, expected = np.load(path.with_suffix(".npz")), case["expected"]
    row_shape = case["input_dim"]
    model = mlp.MLP(
        tuple(row_shape) if isinstance(row_shape, list) else row_shape,
        deserialize_argument("layers", case["layers"]),
    )
    model.set_weights(arrays[key] for key in sorted(arrays) if key.startswith("init_"))
    if case.get("adapt"):
        model.layers[0].adapt(arrays["x"])
    if path.stem in NOT_COMPILED and engine != "autograd":
        engine = "auto"  # It must select an engine that supports the model.
    options = {key: deserialize_argument(key, value) for key, value in case["compile"].items()}
    trainer = mlp.Trainer(model, **options, device=device, engine=engine)

    for fit, recorded in zip(case["fits"], expected["fits"], strict=True):
        fit["callbacks"] = deserialize_argument("callbacks", fit.get("callbacks", []))
        if "validation_data" in fit:
            fit["validation_data"] = [arrays[key] for key in fit["validation_data"]]
        if "sample_weight" in fit:
            fit["sample_weight"] = arrays[fit["sample_weight"]]
        if "class_weight" in fit:
            fit["class_weight"] = {int(key): value for key, value in fit["class_weight"].items()}
        history = trainer.fit(arrays["x"], arrays["y"], **fit, verbose=0)

        assert (history.epoch, history.params["steps"]) == (recorded["epoch"], recorded["steps"])
        assert history.history.keys() == recorded["history"].keys()
        for key, values in recorded["history"].items():
            assert_close(history[key], values, 2e-4, key)
        for key in {"stopped_epoch", "best_epoch"} & recorded.keys():
            assert getattr(fit["callbacks"][0], key) == recorded[key]

    assert model.count_params() == expected["count_params"]
    for index, weight in enumerate(model.get_weights()):
        if weight.ndim > 0:  # Keras leaves the row count of a Normalization at 0.
            assert_close(weight, arrays[f"final_{index:02d}"], 1e-3, f"weight {index}")
    assert_close(trainer.predict(arrays["x_test"]), arrays["pred"], 2e-4, "predictions")
    scores = trainer.evaluate(arrays["x_test"], arrays["y_test"])
    for key, value in expected["evaluate"].items():
        assert_close(scores[key], value, 2e-4, key)
