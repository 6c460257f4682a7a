"""One half of a file round trip: save models, or load them and compare with the saved results.

    python round_trip.py keras save DIRECTORY
    python round_trip.py mlp.keras open DIRECTORY

`check_with_keras.py` runs both directions.
"""

import argparse
import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from building import build_argument
from trace_cases import CASES, Case, make_dense, make_rows

MODEL_SUFFIXES = (".keras", ".h5")
REGRESSION = Case("Rows for the models below.", [make_dense(1)], "adam", "mse")


def build_case_model(case: Case, keras: Any, x: np.ndarray) -> Any:
    model = keras.Sequential(
        [keras.Input(case.row_shape), *build_argument(keras, "layers", case.layers)]
    )
    if case.adapt:
        model.layers[0].adapt(x)
    settings = {"optimizer": case.optimizer, "loss": case.loss, "metrics": case.metrics}
    model.compile(**{key: build_argument(keras, key, value) for key, value in settings.items()})
    return model


def build_nested_model(keras: Any, x: np.ndarray) -> Any:
    """Return a functional model with two nested models, the first partly frozen."""
    layers = keras.layers
    first = keras.Sequential(
        [
            keras.Input((5,)),
            layers.Dense(5, "tanh", trainable=False),
            layers.BatchNormalization(momentum=0.5),
            layers.Dense(5),
        ],
        name="first",
    )
    inputs = keras.Input((5,))
    second = keras.Model(inputs, layers.Dense(4, "relu")(inputs), name="second")
    inputs = keras.Input((5,))
    model = keras.Model(inputs, layers.Dense(1)(second(first(inputs))))
    schedule = keras.optimizers.schedules.CosineDecay(0.02, 20)
    model.compile(keras.optimizers.Nadam(schedule), "mean_absolute_error")
    return model


def build_encoder_decoder(keras: Any, x: np.ndarray) -> Any:
    """Return a Sequential model around a functional model that ends with a nested model."""
    rows, codes, outer = keras.Input((5,)), keras.Input((2,)), keras.Input((5,))
    encoder = keras.Model(rows, keras.layers.Dense(2, "tanh")(rows))
    decoder = keras.Model(codes, keras.layers.Dense(1)(codes))
    model = keras.Sequential([keras.Input((5,)), keras.Model(outer, decoder(encoder(outer)))])
    model.compile("adam", "mean_squared_error")
    return model


def build_scaling_model(keras: Any, x: np.ndarray) -> Any:
    """Return a model with every kind of input scaling layer."""
    layers = keras.layers
    chain = [
        layers.Normalization(axis=None),
        layers.Normalization(mean=[0, 1, 0, 1, 0], variance=[1, 4, 1, 9, 1]),
        layers.Rescaling(2.0, offset=-1.0),
        layers.Dense(1),
    ]
    model = keras.Sequential([keras.Input((5,)), *chain])
    chain[0].adapt(x)
    model.compile(keras.optimizers.Adagrad(0.1), "mean_squared_error")
    return model


# Dropout's masks differ between the libraries, and Keras has no quantile loss.
ONLY_PREDICT = ("dropout_inference", "quantile_cosine_decay")
MODELS: dict[str, tuple[Case, Callable[[Any, np.ndarray], Any]]] = {
    **{name: (case, partial(build_case_model, case)) for name, case in CASES.items()},
    "nested": (REGRESSION, build_nested_model),
    "two_halves": (REGRESSION, build_encoder_decoder),
    "scalers": (REGRESSION, build_scaling_model),
}


def train_epoch(model: Any, x: np.ndarray, y: np.ndarray) -> None:
    model.fit(x, y, batch_size=16, shuffle=False, verbose=0)


def save_with_results(keras: Any, name: str, directory: Path) -> None:
    """Save a model after an epoch, with its results at that point and after a second epoch."""
    case, build_model = MODELS[name]
    rows = make_rows(case, np.random.default_rng(0))
    x, y = rows["x"], rows["y"]
    keras.utils.set_random_seed(0)
    model = build_model(keras, x)
    train_epoch(model, x, y)
    for suffix in MODEL_SUFFIXES:
        model.save(directory / f"{name}{suffix}")
    model.save_weights(directory / f"{name}.weights.h5")
    results = {"pred": model.predict(x, verbose=0), "evaluate": model.evaluate(x, y, verbose=0)}
    train_epoch(model, x, y)
    resumed = model.predict(x, verbose=0)
    np.savez_compressed(directory / f"{name}.npz", x=x, y=y, resumed=resumed, **results)


def save_scaled_target(directory: Path) -> None:
    """Save a model with mlp-only features: target scaling, a constant column, a non-ASCII name."""
    import mlp

    rows = make_rows(REGRESSION, np.random.default_rng(0))
    x, y = rows["x"] * [1, 1, 0, 1, 1], 1e5 + 1e4 * rows["y"]
    network = mlp.MLP(5, [mlp.Normalization(), mlp.Dense(4, "relu", name="은닉 층"), mlp.Dense(1)])
    trainer = mlp.Trainer(network, "mse", "adam", ["rmse", "r2"], scale_target=True, seed=0)
    train_epoch(trainer, x, y)
    for suffix in MODEL_SUFFIXES:
        trainer.save(directory / f"scaled_target{suffix}")
    np.savez(directory / "scaled_target.npz", x=rows["x"], pred=trainer.predict(rows["x"]))


def compare_results(keras: Any, path: Path) -> None:
    """Assert that the model at `path` reproduces the results in the matching .npz file."""
    name = path.name.partition(".")[0]
    expected = np.load(path.with_name(f"{name}.npz"))
    x = expected["x"]

    def assert_close(key: str, actual: Any, tolerance: float) -> None:
        limit = tolerance * np.abs(expected[key]).max()
        np.testing.assert_allclose(actual, expected[key], rtol=0, atol=limit, err_msg=key)

    only_predict = name in ONLY_PREDICT or name not in MODELS
    if path.name.endswith(".weights.h5"):
        model, only_predict = MODELS[name][1](keras, 2 * x), True
        model.load_weights(path)
    else:
        model = keras.models.load_model(path, compile=name not in ONLY_PREDICT)
    assert_close("pred", model.predict(x, verbose=0), 1e-5)
    if not only_predict:
        assert_close("evaluate", model.evaluate(x, expected["y"], verbose=0), 1e-4)
        train_epoch(model, x, expected["y"])
        if path.suffix == ".keras" or keras.__name__ != "keras":  # Keras cannot resume from .h5.
            assert_close("resumed", model.predict(x, verbose=0), 2e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description="Save models, or open and compare them.")
    parser.add_argument("library", choices=["keras", "mlp.keras"])
    parser.add_argument("action", choices=["save", "open"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", help="the models to save; default: all")
    options = parser.parse_args()
    keras = importlib.import_module(options.library)
    if options.action == "save":
        options.directory.mkdir(parents=True, exist_ok=True)
        for name in options.names or MODELS:
            save_with_results(keras, name, options.directory)
        if options.library == "mlp.keras":
            save_scaled_target(options.directory)
        return
    paths = sorted(path for path in options.directory.iterdir() if path.suffix != ".npz")
    failures = 0
    for path in paths:
        try:
            compare_results(keras, path)
        except Exception as error:  # Each failure is reported, and the exit status counts them.
            failures += 1
            print(
                f"FAILED {path.name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
            )
    print(f"{options.library} reproduced {len(paths) - failures} of {len(paths)} files.")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
