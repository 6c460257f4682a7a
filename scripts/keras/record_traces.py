"""Record training runs from real Keras, for tests/training/test_keras_traces.py to replay.

    pip install keras tensorflow
    python scripts/keras/record_traces.py [CASE ...]

This does not import `mlp`. tests/data/golden/README.md describes the files that it writes.
"""

import argparse
import json
import zlib
from pathlib import Path

import keras
import numpy as np
from building import build_argument
from trace_cases import CASES, Case, Spec, make_rows

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "tests" / "data" / "golden"


def set_initial_weights(model: keras.Model, rng: np.random.Generator) -> None:
    """Set each trainable weight to a random multiple of 1/64, which keeps the files small."""
    for weight in model.trainable_weights:
        std = 1 / np.sqrt(weight.shape[0]) if weight.name == "kernel" else 0.1
        mean = 1 if weight.name == "gamma" else 0
        weight.assign(np.round(rng.normal(mean, std, weight.shape) * 64) / 64)


def run_fit(model: keras.Model, call: Spec, arrays: dict[str, np.ndarray]) -> Spec:
    """Call `fit` with the arguments in `call`, and return its history and stopping epochs."""
    arguments = dict(call, callbacks=build_argument(keras, "callbacks", call.get("callbacks", [])))
    if "validation_data" in call:
        arguments["validation_data"] = tuple(arrays[name] for name in call["validation_data"])
    if "sample_weight" in call:
        arguments["sample_weight"] = arrays[call["sample_weight"]]
    if "class_weight" in call:
        arguments["class_weight"] = {int(key): value for key, value in call["class_weight"].items()}
    history = model.fit(arrays["x"], arrays["y"], **arguments, verbose=0)
    report = {
        "epoch": history.epoch,
        "steps": history.params["steps"],
        "history": {key: [float(v) for v in values] for key, values in history.history.items()},
    }
    for callback in arguments["callbacks"]:
        if isinstance(callback, keras.callbacks.EarlyStopping):
            report |= {"stopped_epoch": callback.stopped_epoch, "best_epoch": callback.best_epoch}
    return report


def name_weights(prefix: str, weights: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}_{index:02d}": weight for index, weight in enumerate(weights)}


def record_case(name: str, case: Case, directory: Path) -> None:
    keras.backend.clear_session()
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    arrays = make_rows(case, rng)
    model = keras.Sequential(
        [keras.Input(case.row_shape), *build_argument(keras, "layers", case.layers)]
    )
    set_initial_weights(model, rng)
    arrays |= name_weights("init", model.get_weights())
    if case.adapt:
        model.layers[0].adapt(arrays["x"])
    settings = {"optimizer": case.optimizer, "loss": case.loss, "metrics": case.metrics}
    model.compile(**{key: build_argument(keras, key, value) for key, value in settings.items()})

    fits = [run_fit(model, call, arrays) for call in case.fits]
    scores = model.evaluate(arrays["x_test"], arrays["y_test"], return_dict=True, verbose=0)
    arrays |= name_weights("final", model.get_weights())
    arrays["pred"] = model.predict(arrays["x_test"], verbose=0)

    document = {
        "name": name,
        "about": case.description,
        "data": "synthetic",
        "input_dim": case.row_shape if len(case.row_shape) > 1 else case.row_shape[0],
        "layers": case.layers,
        "adapt": case.adapt,
        "compile": settings,
        "fits": case.fits,
        "recorded_with": f"keras-{keras.__version__}-{keras.backend.backend()}",
        "expected": {
            "count_params": model.count_params(),
            "fits": fits,
            "evaluate": {key: float(value) for key, value in scores.items()},
        },
    }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items()]
    (directory / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    np.savez_compressed(directory / f"{name}.npz", allow_pickle=False, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description="Record training runs from real Keras.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all of them")
    parser.add_argument(
        "--out", type=Path, default=GOLDEN_DIRECTORY, help="default: tests/data/golden"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"unknown cases {sorted(unknown)}; choose from {', '.join(CASES)}")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.cases or CASES:
        record_case(name, CASES[name], options.out)
        print("Recorded", name)


if __name__ == "__main__":
    main()
