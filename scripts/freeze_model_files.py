"""Write every kind of model file with the installed release, and record its results.

    python scripts/freeze_model_files.py tests/data/release_X_Y_Z

Each subdirectory gets model files and an `expected.json`, which maps each file name to its inputs
and results. tests/test_released_files.py compares later releases with those results. It imports
the custom code and the Keras architectures from here, because a model file contains no code.
"""

import argparse
import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

import mlp
import mlp.cli
from mlp import keras
from mlp.keras import layers, optimizers, utils
from mlp.optimizers import schedules

type Record = dict[str, Any]
type Records = Iterator[tuple[str, Record]]

ROW_COUNT = 20
COLUMN_NAMES = ["width", "height", "depth", "무게"]
# batch_size does not divide ROW_COUNT, so each epoch ends with a partial batch.
INITIAL_FIT: Record = {"batch_size": 8, "epochs": 3, "verbose": 0}
RESUMED_FIT: Record = INITIAL_FIT | {"initial_epoch": 3, "epochs": 5, "shuffle": True}
ESTIMATOR_OPTIONS: Record = {
    "hidden": (4,),
    "epochs": 20,
    "learning_rate": 0.03,
    "ensemble_size": 2,
    "random_state": 0,
    "device": "cpu",
    "n_jobs": 1,
}


# Released files depend on the definitions up to and including `build_keras_model`.


class ResidualModule(nn.Module):
    """Has parameters and buffers. It has no `nn.Dropout`, whose masks depend on the torch build."""

    def __init__(self) -> None:
        super().__init__()
        self.normalization = nn.BatchNorm1d(4)
        self.hidden = nn.Linear(4, 4)
        self.output = nn.Linear(4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.output(x + self.hidden(self.normalization(x)).tanh())


class WarmUpSchedule(schedules.LearningRateSchedule):
    def __call__(self, step: int) -> float:
        return 0.02 * min(1, (step + 1) / 20)


def compute_cauchy_loss(y_true: torch.Tensor, y_pred: torch.Tensor) -> torch.Tensor:
    return torch.log1p((y_true - y_pred) ** 2).mean()


def compute_max_error(y_true: Any, y_pred: Any) -> Any:
    return abs(y_true - y_pred).max()


CUSTOM_OBJECTS = {each.__name__: each for each in (compute_cauchy_loss, compute_max_error)}


def build_load_arguments(file_name: str) -> Record:
    """Return the custom code that `mlp.load` requires for the trainer file `file_name`."""
    match file_name.partition(".")[0]:
        case "custom_module":
            return {"model": ResidualModule()}
        case "custom_loss":
            return {"loss": compute_cauchy_loss, "metrics": [compute_max_error, "mae"]}
        case "custom_schedule":
            return {"optimizer": mlp.Adam(WarmUpSchedule())}
    return {}


def build_keras_model(architecture: str) -> keras.Model:
    """Return an uncompiled model: "functional", "nested", or for any other name a Sequential."""
    output = layers.Dense(1, name="output")
    if architecture == "functional":
        inputs = keras.Input((4,), name="features")
        hidden = layers.Dense(3, "tanh", name="hidden")(inputs)
        hidden = layers.LayerNormalization(name="layer_norm")(hidden)
        return keras.Model(inputs, output(hidden), name=architecture)
    if architecture == "nested":
        frozen = layers.Dense(3, "tanh", name="frozen", trainable=False)
        base = keras.Sequential([keras.Input((4,)), frozen], name="base")
        body = [base, layers.Dense(3, "swish", name="hidden")]
    else:
        body = [
            layers.Normalization(name="normalization"),
            layers.Dense(3, "tanh", kernel_regularizer="l2", name="hidden"),
            layers.BatchNormalization(momentum=0.8, name="batch_norm"),
            layers.Dropout(0.25, name="dropout"),
        ]
    return keras.Sequential([keras.Input((4,)), *body, output], name=architecture)


def generate_rows(target_kind: str = "real") -> Record:
    """Return the inputs `x` and the targets `y` of ROW_COUNT synthetic rows."""
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, 4)).round(2)
    value = x @ [0.5, -1, 0.25, 0] + np.sin(x[:, 3])
    class_index = np.digitize(value, np.quantile(value, [1 / 3, 2 / 3]))
    targets = {
        "real": value,
        "positive": np.exp(value / 2),
        "price": 200 + 50 * value,
        "binary": (value > 0).astype(int),
        "class_index": class_index,
        "one_hot": np.eye(3)[class_index],
    }
    return {"x": x, "y": targets[target_kind].round(2)}


def get_inputs(record: Record) -> Any:
    """Return `record["x"]` as a DataFrame if the record has `columns`, otherwise as an array."""
    if "columns" in record:
        return pd.DataFrame(record["x"], columns=record["columns"])
    return np.array(record["x"])


def get_state_arrays(trainer: mlp.Trainer) -> list[np.ndarray]:
    """Return copies of the weights and buffers of an `MLP` or a custom module."""
    if isinstance(trainer.model, mlp.MLP):
        return trainer.get_weights()
    return [tensor.numpy().copy() for tensor in trainer.model.state_dict().values()]


def build_trainer(
    loss: Any = "mse",
    optimizer: Any = None,
    metrics: Any = None,
    *,
    model: nn.Module | None = None,
    output: mlp.Dense | None = None,
    **options: Any,
) -> mlp.Trainer:
    if model is None:
        model = mlp.MLP(4, [mlp.Dense(3, "tanh"), output or mlp.Dense(1)])
    optimizer = optimizer or mlp.Adam(0.02)
    return mlp.Trainer(model, loss, optimizer, metrics, seed=7, device="cpu", **options)


def build_all_layers_model(*, autograd_only: bool) -> mlp.MLP:
    """With `autograd_only`, add the layer and the options that the compiled engine refuses."""
    body = [
        mlp.Flatten(),
        mlp.Rescaling(0.5, offset=0.25),
        mlp.Normalization(),
        mlp.Scale(2.0, mlp.L1L2(0.001, 0.01)),
        mlp.Dense(6, use_bias=False, kernel_initializer="he_normal", kernel_regularizer="l2"),
        mlp.BatchNormalization(momentum=0.8, epsilon=0.01),
        mlp.ReLU(max_value=1.5, negative_slope=0.1),
        mlp.Dropout(0.25),
        mlp.Dense(5, mlp.LeakyReLU(0.2), bias_initializer=mlp.initializers.Constant(0.1)),
        mlp.LayerNormalization(epsilon=0.01),
        mlp.LeakyReLU(0.15),
        mlp.Dropout(0.1, seed=3),
        mlp.Dense(4, trainable=False, name="frozen"),
        mlp.ELU(0.7),
        mlp.Activation("gelu"),
    ]
    if autograd_only:
        body += [
            mlp.Dense(
                4,
                "selu",
                activity_regularizer=mlp.L1L2(0, 0.01),
                kernel_constraint=mlp.constraints.MaxNorm(0.9),
                bias_constraint=mlp.constraints.NonNeg(),
            ),
            mlp.AlphaDropout(0.2),
            mlp.Dense(4, kernel_constraint=mlp.constraints.UnitNorm()),
        ]
    return mlp.MLP((2, 2), [*body, mlp.Dense(3), mlp.Softmax()])


def build_trainer_cases() -> Iterator[tuple[str, mlp.Trainer, Record]]:
    """Yield the file name, an untrained trainer and the training rows of each case."""
    losses, metrics = mlp.losses, mlp.metrics
    matrix_rows = generate_rows("class_index")
    matrix_rows["x"] = matrix_rows["x"].reshape(-1, 2, 2)
    for name, autograd_only in (("all_layers", True), ("compiled_layers", False)):
        trainer = build_trainer(
            "sparse_categorical_crossentropy",
            mlp.AdamW(schedules.CosineDecay(0.02, 30, alpha=0.1), weight_decay=0.05),
            ["accuracy"],
            model=build_all_layers_model(autograd_only=autograd_only),
        )
        yield f"{name}.safetensors", trainer, matrix_rows

    # Each optimizer's slots, each schedule and each loss occur at least once.
    trainers = {
        "sgd": build_trainer("mae", mlp.SGD(0.05, decay=0.1)),
        "sgd_nesterov": build_trainer(
            mlp.Huber(0.5),
            mlp.SGD(schedules.PiecewiseConstantDecay([5, 11], [0.1, 0.05, 0.02]), 0.9, True),
        ),
        "rmsprop": build_trainer("log_cosh", mlp.RMSprop(0.02, clipvalue=0.1)),
        "rmsprop_centered": build_trainer(
            losses.Quantile(0.8),
            mlp.RMSprop(schedules.ExponentialDecay(0.02, 4, 0.7, True), 0.8, 0.5, centered=True),
        ),
        "adam_amsgrad": build_trainer(
            losses.BinaryCrossentropy(label_smoothing=0.1),
            mlp.Adam(schedules.InverseTimeDecay(0.05, 4, 0.5), beta_2=0.8, amsgrad=True),
            ["auc", metrics.AUC(curve="PR", name="prc"), metrics.Precision(0.4)],
            output=mlp.Dense(1, "sigmoid"),
        ),
        "nadam": build_trainer(
            losses.CategoricalCrossentropy(from_logits=True),
            mlp.Nadam(schedules.PolynomialDecay(0.05, 20, power=2), global_clipnorm=0.3),
            ["accuracy"],
            output=mlp.Dense(3),
        ),
        "adamax": build_trainer(
            "poisson", mlp.Adamax(0.03, clipnorm=0.2), output=mlp.Dense(1, "exponential")
        ),
        "adagrad": build_trainer("msle", mlp.Adagrad(0.1, 0.05), output=mlp.Dense(1, "softplus")),
        "adadelta": build_trainer("mape", mlp.Adadelta(1.0, rho=0.9, epsilon=1e-4)),
        "bfloat16": build_trainer(precision="bfloat16"),
        "custom_module": build_trainer(
            "bce", metrics=["accuracy"], from_logits=True, model=ResidualModule()
        ),
        "custom_loss": build_trainer(**build_load_arguments("custom_loss")),
        "custom_schedule": build_trainer(**build_load_arguments("custom_schedule")),
    }
    target_kinds = {"adam_amsgrad": "binary", "custom_module": "binary", "nadam": "one_hot"}
    target_kinds |= dict.fromkeys(("adamax", "adagrad", "adadelta"), "positive")
    for name, trainer in trainers.items():
        yield f"{name}.safetensors", trainer, generate_rows(target_kinds.get(name, "real"))

    for suffix in (".safetensors", ".keras", ".h5"):
        model = mlp.MLP(
            4, [mlp.Normalization(), mlp.Dense(3, "tanh", name="은닉 층"), mlp.Dense(1)]
        )
        trainer = build_trainer(metrics=["mae", "r2"], model=model, scale_target=True)
        yield f"scaled_target{suffix}", trainer, generate_rows("price") | {"columns": COLUMN_NAMES}


def record_trainer(path: Path, rows: Record) -> Record:
    """Load the trainer at `path`, and return its results before and after RESUMED_FIT."""
    trainer = mlp.load(path, device="cpu", **build_load_arguments(path.name))
    x, y = get_inputs(rows), rows["y"]
    record = rows | {
        "attributes": {
            name: getattr(trainer, name)
            for name in ("seed", "scale_target", "from_logits", "precision")
        },
        "weights": get_state_arrays(trainer),
        "predictions": trainer.predict(x),
        "scores": trainer.evaluate(x, y),
        "fit_arguments": RESUMED_FIT,
    }
    history = trainer.fit(x, y, **RESUMED_FIT)
    return record | {
        "resumed_losses": history.history["loss"],
        "resumed_weights": get_state_arrays(trainer),
    }


def check_round_trip(name: str, loaded: list[np.ndarray], original: list[np.ndarray]) -> None:
    """Raise if the results of the loaded file `name` differ from those of the saved object."""
    for actual, expected in zip(loaded, original, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7, err_msg=name)


def write_trainers(directory: Path) -> Records:
    for name, trainer, rows in build_trainer_cases():
        x, y = get_inputs(rows), rows["y"]
        # The current learning rate then differs from the optimizer's initial one.
        scheduler = mlp.LearningRateScheduler(lambda epoch, rate: 0.8 * rate)
        callbacks = [scheduler] if name.startswith("scaled_target") else []
        trainer.fit(x, y, callbacks=callbacks, **INITIAL_FIT)
        trainer.save(directory / name)
        record = record_trainer(directory / name, rows)
        trainer.fit(x, y, **RESUMED_FIT)
        check_round_trip(name, record["resumed_weights"], get_state_arrays(trainer))
        yield name, record

    # The validation targets are negated, so val_loss is lowest after the first epoch.
    rows = generate_rows()
    validation_data = rows["x"], -rows["y"]
    checkpoint_options: dict[str, Record] = {
        "best_checkpoint.safetensors": {"save_best_only": True},
        "best_checkpoint.keras": {"save_best_only": True},
        "last_checkpoint.safetensors": {},
        "weights_only_checkpoint.safetensors": {"save_weights_only": True},
    }
    checkpoints = [
        mlp.ModelCheckpoint(directory / name, **options)
        for name, options in checkpoint_options.items()
    ]
    history = build_trainer(optimizer=mlp.Adam(0.05)).fit(
        rows["x"], rows["y"], validation_data=validation_data, callbacks=checkpoints, **INITIAL_FIT
    )
    validation = {
        "validation_data": validation_data,
        "best_val_loss": min(history.history["val_loss"]),
    }
    for name in checkpoint_options:
        yield name, record_trainer(directory / name, rows) | validation


def write_keras_models(directory: Path) -> Records:
    rows = generate_rows()
    x, y = rows["x"], rows["y"]
    suffixes = {
        "sequential": (".keras", ".h5", ".weights.h5", ".safetensors"),
        "functional": (".keras", ".h5", ".weights.h5", ".safetensors"),
        "nested": (".keras", ".h5", ".weights.h5", ".safetensors"),
        "uncompiled": (".keras", ".h5", ".safetensors"),
        "custom_loss": (".keras", ".safetensors"),
    }
    for architecture in suffixes:
        utils.set_random_seed(0)
        model = build_keras_model(architecture)
        record = rows | {"architecture": architecture}
        if architecture == "uncompiled":
            model.get_layer("normalization").adapt(x)
        else:
            is_custom = architecture == "custom_loss"
            model.compile(
                optimizers.Adam(schedules.ExponentialDecay(0.03, 10, 0.5)),
                compute_cauchy_loss if is_custom else "mse",
                [compute_max_error, "mae"] if is_custom else ["mae"],
                device="cpu",
            )
            model.fit(x, y, **INITIAL_FIT)
            record["scores"] = model.evaluate(x, y, verbose=0, return_dict=True)
        record |= {
            "is_sequential": isinstance(model, keras.Sequential),
            "layer_names": [layer.name for layer in model.layers],
            "weights": model.get_weights(),
            "predictions": model.predict(x, verbose=0),
        }
        names = [architecture + suffix for suffix in suffixes[architecture]]
        for name in names:
            save = model.save_weights if name.endswith(".weights.h5") else model.save
            save(directory / name)
        resumed: Record = {}
        if architecture != "uncompiled":
            model.fit(x, y, **RESUMED_FIT)
            resumed = {"fit_arguments": RESUMED_FIT, "resumed_weights": model.get_weights()}
        for name in names:  # `load_weights` does not restore the optimizer state.
            yield name, record if name.endswith(".weights.h5") else record | resumed


def generate_table(row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of numbers, booleans, categories and missing values, and a noisy target."""
    rng = np.random.default_rng(row_count)
    area, age = rng.uniform(20, 120, row_count).round(1), rng.uniform(0, 40, row_count).round(1)
    zone, has_garden = rng.integers(3, size=row_count), rng.random(row_count) < 0.4
    table = pd.DataFrame(
        {
            "area": area,
            "age": np.where(np.arange(row_count) % 9 == 2, np.nan, age),
            "zone": np.array(["north", "south", "서울"])[zone],
            "has_garden": has_garden,
            "constant": 1,
        }
    )
    value = area / 25 - age / 30 + zone / 2 + has_garden / 2 - 2.8
    return table, value + rng.normal(size=row_count) * area / 300


def build_estimator_cases() -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, a fitted estimator and the rows to predict of each case."""
    rng = np.random.default_rng(0)

    def build_classifier(**options: Any) -> mlp.MLPClassifier:
        return mlp.MLPClassifier(**ESTIMATOR_OPTIONS | options)

    def build_regressor(**options: Any) -> mlp.MLPRegressor:
        return mlp.MLPRegressor(**ESTIMATOR_OPTIONS | options)

    table, value = generate_table(200)
    # The last rows have an area beyond the training range and an unseen zone.
    new_rows = table.head(8).copy()
    new_rows.loc[6, "area"], new_rows.loc[7, "zone"] = 200.0, "west"
    price = pd.Series(np.exp(value / 3) * 100, name="price")
    labels = pd.Series(np.where(value > 0.9, "churn", "stay"), name="status")
    grades = np.array([10, 20, 30])[np.digitize(value, [-0.5, 0.8])]

    yield "binary_threshold", build_classifier(threshold="f1").fit(table, labels), new_rows
    multiclass = build_classifier(class_weight={10: 1.0, 20: 2.0, 30: 1.5})
    yield "multiclass", multiclass.fit(table, grades), new_rows
    # ensemble_size=12 gives each of the three member designs four folds.
    yield "regression", build_regressor(ensemble_size=12).fit(table, price), new_rows
    targets = pd.DataFrame({"price": price, "margin": value + rng.normal(size=200)})
    yield "multiple_targets", build_regressor().fit(table, targets), new_rows
    for loss in ("absolute_error", "squared_log_error", "poisson", "quantile"):
        regressor = build_regressor(loss=loss, quantile=0.8 if loss == "quantile" else None)
        yield loss, regressor.fit(table[["area", "zone"]], price), new_rows[["area", "zone"]]
    grouped = build_classifier().fit(table, value > 0, groups=np.arange(200) // 5)
    yield "groups", grouped, new_rows
    numbers = table[["area", "age"]].to_numpy()
    yield "unnamed_columns", build_regressor().fit(numbers, value), numbers[:8]

    words = rng.choice(["good", "bad", "fast", "slow", "cheap", "late", "좋다"], (200, 5))
    reviews = pd.DataFrame({"review": [" ".join(row) for row in words], "area": table["area"]})
    rating = (words == "good").sum(axis=1) - (words == "bad").sum(axis=1) + value / 3
    new_reviews = reviews.head(8).copy()
    new_reviews.loc[6:, "review"] = ["", "good but unseen words"]
    yield "text", build_regressor(text=["review"]).fit(reviews, rating), new_reviews

    moments = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(20_000, size=200), "h")
    formats = pd.DataFrame(
        {
            "ordered": moments.strftime("%Y-%m-%dT%H:%M:%S+09:00"),
            "shipped": (moments + pd.to_timedelta(rng.integers(90, size=200), "D")).strftime(
                "%d/%m/%Y"
            ),
            "opens": [f"{hour:02d}:30" for hour in rng.integers(6, 20, 200)],
            "amount": [f"${amount:,.0f}" for amount in price * 20],
            "level": [f"{each:.1f}" if each > 10 else "<10" for each in rng.uniform(0, 40, 200)],
        }
    )
    delay = value + moments.month.to_numpy() / 4 + (moments.day_of_week.to_numpy() > 4)
    yield "dates", build_regressor().fit(formats, delay), formats.head(8)

    # With name_length=900 the names exceed 100,000 characters, and are stored as a tensor.
    for name, name_length in (("high_cardinality", 8), ("long_category_names", 900)):
        codes = rng.permutation(np.arange(600) % 120)
        shops = pd.DataFrame({"shop": [f"s{code}".ljust(name_length, "x") for code in codes]})
        shops["area"] = rng.uniform(20, 120, 600).round(1)
        sales = rng.normal(size=120)[codes] + shops["area"] / 50 + rng.normal(size=600) / 4
        new_shops = shops.head(4).copy()
        new_shops.loc[3, "shop"] = "unseen"
        yield name, build_regressor().fit(shops.astype({"shop": "category"}), sales), new_shops

    # From 5,000 rows, the estimator searches for pairs of columns that explain the residuals.
    cells = rng.integers(12, size=(5000, 2))
    grid = pd.DataFrame({"latitude": cells[:, 0], "longitude": cells[:, 1]})
    grid["area"] = rng.uniform(20, 120, 5000).round(1)
    is_sold = rng.normal(size=(12, 12))[*cells.T] + rng.normal(size=5000) / 2 > 0
    yield "column_pairs", build_classifier(epochs=3).fit(grid, is_sold), grid.head(8)

    # Three shops with different slopes: 60 months of training rows, and four months to forecast.
    month, shop = np.divmod(np.arange(64 * 3), 3)
    series = pd.DataFrame(
        {
            "month": [f"{2015 + index // 12}-{index % 12 + 1:02d}-01" for index in month],
            "shop": np.array(["east", "north", "south"])[shop],
        }
    )
    sales = 100 + month * (1 + shop / 3) + 20 * np.sin(month * np.pi / 6) + rng.normal(size=192)
    forecaster = build_regressor(time="month").fit(series[:180], sales[:180])
    yield "time_series", forecaster, series[180:]
    steps = pd.DataFrame({"step": np.arange(128)})
    demand = np.exp(np.arange(128) / 60 + np.sin(np.arange(128) * 2 * np.pi / 7) / 4)
    demand *= 1 + rng.normal(size=128) / 50
    forecaster = build_regressor(time="step").fit(steps[:120], demand[:120])
    yield "exponential_trend", forecaster, steps[120:]
    balance = np.arange(128) / 4 - 10 + 5 * np.sin(np.arange(128) * np.pi / 6)
    balance += rng.normal(size=128) / 2
    forecaster = build_regressor(time="step").fit(steps[:120], balance[:120])
    yield "additive_trend", forecaster, steps[120:]


def record_estimator(estimator: Any, x: Any) -> Record:
    """Return the results of `estimator` on the rows `x`, and its public attributes."""
    record: Record = {"x": x}
    if isinstance(x, pd.DataFrame):
        record = {"columns": list(x), "x": x.astype(object).to_numpy()}
    x = get_inputs(json.loads(serialize_record(record)))
    method_names = ["predict", "explain"]
    attribute_names = ["n_rows_", "n_copies_", "oof_scores_"]
    if isinstance(estimator, mlp.MLPClassifier):
        method_names.append("predict_proba")
        attribute_names += ["classes_", "threshold_"]
        attribute_names += ["positive_class_"] if len(estimator.classes_) == 2 else []
    else:
        method_names.append("predict_interval")
    explained_output = "margin" if estimator.predict(x).ndim == 2 else None
    results = {
        name: estimator.explain(x, explained_output)
        if name == "explain"
        else getattr(estimator, name)(x)
        for name in method_names
    }
    parameters = estimator.get_params()
    for unsaved_name in ("device", "engine", "n_jobs", "verbose"):
        del parameters[unsaved_name]
    return record | {
        "type": type(estimator).__name__,
        "parameters": parameters,
        "attributes": {name: getattr(estimator, name) for name in attribute_names},
        "column_kinds": estimator.columns_.kinds,
        "left_out_columns": list(estimator.columns_.left_out),
        "explained_output": explained_output,
        "results": {name: np.asarray(result) for name, result in results.items()},
    }


def write_estimators(directory: Path) -> Records:
    for name, estimator, x in build_estimator_cases():
        path = directory / f"{name}.safetensors"
        estimator.save(path)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unseen categories.
            record = record_estimator(estimator, x)
        yield path.name, record


def run_command(*arguments: str | Path) -> str:
    """Run the `mlp` command line in this process, and return its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_status = mlp.cli.main([str(argument) for argument in arguments])
    if exit_status:
        raise RuntimeError(f"mlp {arguments[0]} exited with status {exit_status}.")
    return output.getvalue()


def write_command_line_models(directory: Path) -> Records:
    table, value = generate_table(120)
    table.insert(0, "Id", np.arange(1001, 1121))
    table["price"] = (np.exp(value / 3) * 100).round(2)
    table["grade"] = np.where(value > 0.5, "01", "02")
    cases: dict[str, tuple[str, str, Record]] = {
        "regression": (
            "--target price --drop grade --loss squared_log_error",
            "--interval 0.8",
            {"sep": ";", "decimal": ",", "encoding": "cp949"},
        ),
        "classification": ("--target grade --drop price --threshold f1", "", {}),
    }
    common_options = "--hidden 4 --epochs 20 --learning-rate 0.03 --ensemble-size 2 "
    common_options += "--device cpu --jobs 1 --no-plots --quiet"
    for name, (train_options, predict_options, csv_options) in cases.items():
        model_path, input_path = directory / f"{name}.safetensors", directory / f"{name}.csv"
        table.to_csv(input_path, index=False, lineterminator="\n", **csv_options)
        options = f"{train_options} {common_options}".split()
        run_command("train", input_path, "--out", model_path, *options)
        # Only the rows to predict are kept.
        table.head(12).to_csv(input_path, index=False, lineterminator="\n", **csv_options)
        predict_arguments = [*predict_options.split(), "--device", "cpu"]
        info = json.loads(run_command("info", model_path, "--json"))
        del info["model"]  # It contains the output directory.
        evaluation = run_command("evaluate", model_path, input_path, "--json", "--device", "cpu")
        record = {
            "input_file": input_path.name,
            "predict_arguments": predict_arguments,
            "predictions": run_command("predict", model_path, input_path, *predict_arguments),
            "scores": json.loads(evaluation)["scores"],
            "info": info,
        }
        yield model_path.name, record


def serialize_record(record: Record) -> str:
    """Return `record` as JSON, with float32 values in their shortest exact representation."""

    def convert_array(array: np.ndarray | np.generic) -> Any:
        return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()

    return json.dumps(record, default=convert_array, ensure_ascii=False)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path, help="must not contain fixtures already")
    output_directory = parser.parse_args(argv).output_directory
    writers = {
        "trainers": write_trainers,
        "keras": write_keras_models,
        "estimators": write_estimators,
        "command_line": write_command_line_models,
    }
    for name in writers:
        if (output_directory / name).exists():
            parser.error(f"{output_directory / name} exists. Choose another output_directory.")

    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name, write_files in writers.items():
        directory = output_directory / name
        directory.mkdir(parents=True)
        lines = [
            f"{json.dumps(file_name)}: {serialize_record(record)}"
            for file_name, record in write_files(directory)
        ]
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        (directory / "expected.json").write_text(text, encoding="utf-8", newline="\n")
        print(f"mlp {mlp.__version__} wrote {len(lines)} model files to {directory}.")


if __name__ == "__main__":
    main()
