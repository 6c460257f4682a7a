"""Exported ONNX models give mlp's predictions in onnxruntime."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import mlp
from mlp.serialization.onnx import export_onnx

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("ignore::mlp.utils.exceptions.DataWarning")

FAST_OPTIONS = {"hidden": (8,), "epochs": 3, "ensemble_size": 2, "random_state": 0, "device": "cpu"}


@pytest.fixture
def run_onnx(tmp_path):
    def export_and_run(model, table):
        export_onnx(model, tmp_path / "model.onnx")
        session, feed = onnxruntime.InferenceSession(tmp_path / "model.onnx"), {}
        for model_input in session.get_inputs():
            column = table[model_input.name]
            if column.dtype.kind == "M":
                column = (column - pd.Timestamp(0, tz=column.dt.tz and "UTC")).dt.total_seconds()
            is_text = model_input.type == "tensor(string)"
            feed[model_input.name] = (
                column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)
            )
        return session.run(None, feed)

    return export_and_run


def make_sales_table(n_rows, seed, years=3):
    rng = np.random.default_rng(seed)
    shop, seconds = rng.integers(0, 150, n_rows), rng.integers(0, years * 365 * 86400, n_rows)
    table = pd.DataFrame(
        {
            "when": pd.Timestamp("2019-01-01", tz="Europe/Berlin") + pd.to_timedelta(seconds, "s"),
            "shop": [f"가게 {shop_index}" for shop_index in shop],
            "prediction": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "colour": pd.Series(rng.choice(["red", "blue"], n_rows)).where(
                rng.random(n_rows) < 0.9
            ),
            "size": rng.uniform(0, 10, n_rows),
        }
    )
    season = 1 + 0.3 * np.sin(2 * np.pi * seconds / (365.25 * 86400))
    interaction = np.sin(shop * (table["size"] > 5))  # Only a feature cross captures this.
    interaction += 9 * (table["colour"] == "red") * seconds / 1e8  # A series with its own slope.
    return table, (20 + shop % 7 + table["size"] + 5 * interaction) * season * np.exp(seconds / 1e8)


def make_out_of_distribution_table():
    table = make_sales_table(300, 1, years=12)[0]
    table.loc[:9, "shop"], table.loc[10:19, "colour"] = "new", "green"
    table.loc[20:29, "size"] = [np.nan, -5, 12, 30, 60, 200, 1e9, -1e9, 10.5, -0.1]
    table.loc[30:32, "when"] = pd.NaT
    return table


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (6000, {}),
        (600, {"time": "when"}),
        (600, {"time": "when", "loss": "squared_log_error"}),
        (600, {"time": "when", "loss": "poisson", "ensemble_size": 8}),
    ],
)
def test_regressor_export_handles_unseen_missing_and_out_of_range_values(run_onnx, n_rows, options):
    model = mlp.MLPRegressor(**FAST_OPTIONS | options).fit(*make_sales_table(n_rows, 0))
    assert any(len(each.feature_cross) == 2 for each in model.ensemble_.derived.cells) == (
        n_rows > 600
    )
    assert bool(model.ensemble_.drifts) == ("time" in options)
    for table in (make_out_of_distribution_table(), make_out_of_distribution_table()[:1]):
        np.testing.assert_allclose(
            run_onnx(model, table)[0], model.predict(table), rtol=1e-4, atol=1e-3
        )


@pytest.mark.parametrize(
    ("labels", "threshold"), [(["가", "b", "c"], None), ([3, 7], 0.3), ([False, True], None)]
)
def test_classifier_export_keeps_labels_and_threshold(run_onnx, labels, threshold):
    table, y = make_sales_table(600, 0)
    y = np.array(labels)[pd.qcut(y, len(labels), labels=False)]
    model = mlp.MLPClassifier(threshold=threshold, **FAST_OPTIONS).fit(table, y)
    predicted, probabilities = run_onnx(model, make_out_of_distribution_table())
    np.testing.assert_allclose(
        probabilities, model.predict_proba(make_out_of_distribution_table()), atol=1e-5
    )
    assert predicted.tolist() == model.predict(make_out_of_distribution_table()).tolist()


def test_multi_target_export_handles_categories_and_qualified_numbers(run_onnx):
    table, y = make_sales_table(300, 0)
    qualifiers = np.where(table["size"] < 2, "<", "")
    level = table["size"].clip(2).round(1)
    for x in (table[["colour"]], pd.DataFrame({"level": qualifiers + level.astype(str)})):
        model = mlp.MLPRegressor(**FAST_OPTIONS).fit(x, np.c_[y, -y])
        inputs = x.assign(**{"level": level, "level (mark)": qualifiers})
        np.testing.assert_allclose(run_onnx(model, inputs)[0], model.predict(x), rtol=1e-5)


def test_format_version_1_file_can_be_exported(run_onnx):
    path = Path(__file__).parent / "data" / "format_v1" / "regressor.safetensors"
    case, model = json.loads(path.with_suffix(".json").read_bytes()), mlp.load(path)
    table = pd.DataFrame(case["x"])
    dates = [name for name, kind in model.columns_.kinds.items() if kind == "date"]
    table[dates] = table[dates].apply(pd.to_datetime)
    np.testing.assert_allclose(run_onnx(model, table)[0], case["predict"], rtol=1e-4)


def test_text_column_is_rejected_by_name(tmp_path):
    table, y = make_sales_table(100, 0)
    with pytest.raises(ValueError, match="'shop' cannot be exported"):
        export_onnx(
            mlp.MLPRegressor(text="shop", **FAST_OPTIONS).fit(table, y), tmp_path / "m.onnx"
        )
    assert not list(tmp_path.iterdir())


def test_trainer_export_has_one_input_per_column_name(table, run_onnx):
    x = pd.DataFrame(table[0] * 50 + 200, columns=["a", "x", "prediction", "넓이"])
    layers = [
        mlp.Normalization(),
        mlp.Dense(8, "swish"),
        mlp.BatchNormalization(momentum=0.5),
        mlp.Dropout(0.3),
        mlp.Dense(1),
    ]
    trainer = mlp.Trainer(mlp.MLP(4, layers), "mse", scale_target=True, seed=0, device="cpu")
    trainer.fit(x, table[1] * 1000 + 5000, epochs=5, verbose=0)
    np.testing.assert_allclose(run_onnx(trainer, x)[0], trainer.predict(x), rtol=1e-5)


def test_custom_module_fitted_on_an_array_can_be_exported(table, tmp_path):
    x, _, sign = table
    trainer = mlp.Trainer(nn.Linear(4, 1), "bce", from_logits=True, device="cpu")
    trainer.fit(x, sign, verbose=0)
    export_onnx(trainer, tmp_path / "model.onnx")
    (outputs,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x[:1]})
    np.testing.assert_allclose(outputs, trainer.predict(x[:1]), rtol=1e-5)
