"""Files that a release saved load completely, predict as they did and resume as they did.

scripts/freeze_model_files.py writes each `data/release_*` directory with that release.
"""

import io
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from freeze_model_files import (
    CUSTOM_OBJECTS,
    build_keras_model,
    build_load_arguments,
    get_inputs,
    get_state_arrays,
    run_command,
)

import mlp
from mlp import keras

DATA_DIRECTORY = Path(__file__).parent / "data"
RECORDS = {
    index_path.with_name(file_name): record
    for index_path in sorted(DATA_DIRECTORY.glob("release_*/*/expected.json"))
    for file_name, record in json.loads(index_path.read_text(encoding="utf-8")).items()
}
# Relative to the largest expected magnitude. Rounding differs between processors and engines.
TOLERANCE = 1e-4
RESUMED_TOLERANCES = {"float32": 2e-4, "bfloat16": 2e-2}

# A warning on loading means that part of the file, such as the optimizer state, was discarded.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def parametrize_files(pattern, required_key=None):
    """Run a test on each model file that matches `pattern` and whose record has `required_key`."""
    cases = [
        pytest.param(path, record, id=path.relative_to(DATA_DIRECTORY).as_posix())
        for path, record in RECORDS.items()
        if path.match(pattern) and (required_key is None or required_key in record)
    ]
    assert cases, f"No model file matches pattern={pattern!r}, required_key={required_key!r}."
    return pytest.mark.parametrize(("path", "record"), cases)


def assert_close(actual, expected, tolerance=TOLERANCE):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())
    else:
        assert actual.tolist() == expected.tolist()


def assert_weights_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, np.float32(expected_array))


def assert_weights_close(actual, expected, tolerance):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, tolerance, tolerance)


def assert_scores_close(actual, expected):
    """A later release may report additional scores."""
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-5)


def get_reordered_inputs(record):
    """Reverse named columns, so that predictions match only if the column names were loaded."""
    x = get_inputs(record)
    return x.iloc[:, ::-1] if "columns" in record else x


def load_trainer(path, engine="auto"):
    return mlp.load(path, device="cpu", engine=engine, **build_load_arguments(path.name))


def load_keras_model(path, record):
    if not path.name.endswith(".weights.h5"):
        return keras.models.load_model(path, CUSTOM_OBJECTS, device="cpu")
    model = build_keras_model(record["architecture"])
    model.load_weights(path)
    return model


def test_every_model_file_has_a_record():
    paths = DATA_DIRECTORY.glob("release_*/*/*")
    assert {path for path in paths if path.suffix in (".safetensors", ".keras", ".h5")} == {
        *RECORDS
    }


@parametrize_files("trainers/*")
def test_trainer_loads_and_predicts(path, record):
    trainer, x = load_trainer(path), get_reordered_inputs(record)

    assert {name: getattr(trainer, name) for name in record["attributes"]} == record["attributes"]
    assert_weights_equal(get_state_arrays(trainer), record["weights"])
    assert_close(trainer.predict(x), record["predictions"])
    assert_scores_close(trainer.evaluate(x, record["y"]), record["scores"])


@pytest.mark.parametrize("engine", ["auto", "autograd"])
@parametrize_files("trainers/*")
def test_trainer_resumes_training(path, record, engine):
    trainer = load_trainer(path, engine)
    tolerance = RESUMED_TOLERANCES[record["attributes"]["precision"]]

    history = trainer.fit(get_reordered_inputs(record), record["y"], **record["fit_arguments"])

    assert_close(history.history["loss"], record["resumed_losses"], tolerance)
    assert_weights_close(get_state_arrays(trainer), record["resumed_weights"], tolerance)


@parametrize_files("trainers/best_checkpoint.*")
def test_best_checkpoint_is_not_overwritten_by_worse_epochs(path, record, tmp_path):
    checkpoint_path = Path(shutil.copy(path, tmp_path))
    trainer = load_trainer(path.with_name("last_checkpoint.safetensors"))

    history = trainer.fit(
        get_inputs(record),
        record["y"],
        validation_data=tuple(map(np.array, record["validation_data"])),
        callbacks=[mlp.ModelCheckpoint(checkpoint_path, save_best_only=True)],
        **record["fit_arguments"],
    )

    assert min(history.history["val_loss"]) > record["best_val_loss"]
    assert checkpoint_path.read_bytes() == path.read_bytes()


@parametrize_files("keras/*")
def test_keras_model_loads_and_predicts(path, record):
    model = load_keras_model(path, record)

    assert model.name == record["architecture"]
    assert isinstance(model, keras.Sequential) == record["is_sequential"]
    assert [layer.name for layer in model.layers] == record["layer_names"]
    assert_weights_equal(model.get_weights(), record["weights"])
    assert_close(model.predict(get_inputs(record), verbose=0), record["predictions"])


@parametrize_files("keras/*", required_key="resumed_weights")
def test_keras_model_resumes_training(path, record):
    model, x, y = load_keras_model(path, record), get_inputs(record), np.array(record["y"])

    assert_scores_close(model.evaluate(x, y, verbose=0, return_dict=True), record["scores"])
    model.fit(x, y, **record["fit_arguments"])

    tolerance = RESUMED_TOLERANCES["float32"]
    assert_weights_close(model.get_weights(), record["resumed_weights"], tolerance)


@parametrize_files("keras/uncompiled.*")
def test_uncompiled_keras_model_stays_uncompiled(path, record):
    model = load_keras_model(path, record)

    with pytest.raises((RuntimeError, ValueError), match="compile"):
        model.fit(get_inputs(record), np.array(record["y"]), verbose=0)


@parametrize_files("estimators/*")
def test_estimator_loads_and_predicts(path, record):
    estimator, x = mlp.load(path, device="cpu"), get_reordered_inputs(record)

    assert type(estimator) is getattr(mlp, record["type"])
    parameters = json.loads(json.dumps(estimator.get_params()))
    assert {name: parameters[name] for name in record["parameters"]} == record["parameters"]
    for name, expected in record["attributes"].items():
        np.testing.assert_equal(getattr(estimator, name), expected, err_msg=name)
    assert estimator.columns_.kinds == record["column_kinds"]
    assert list(estimator.columns_.left_out) == record["left_out_columns"]
    for method_name, expected in record["results"].items():
        arguments = [record["explained_output"]] if method_name == "explain" else []
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unseen categories.
            actual = getattr(estimator, method_name)(x, *arguments)
        assert_close(actual, expected)


@parametrize_files("command_line/*")
def test_command_line_predicts(path, record):
    input_path = path.with_name(record["input_file"])

    output = run_command("predict", path, input_path, *record["predict_arguments"])

    # The key and the labels are compared as text, so that "01" differs from "1".
    text_columns = ["Id", "prediction"] if "classes" in record["info"] else ["Id"]
    actual, expected = (
        pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(text_columns, str))
        for text in (output, record["predictions"])
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)


@parametrize_files("command_line/*")
def test_command_line_evaluates_and_describes(path, record):
    input_path = path.with_name(record["input_file"])

    evaluation = json.loads(run_command("evaluate", path, input_path, "--json", "--device", "cpu"))
    info = json.loads(run_command("info", path, "--json"))

    assert_scores_close(evaluation["scores"], record["scores"])
    expected_info = dict(record["info"])
    assert info["options"].items() >= expected_info.pop("options").items()
    assert list(info["left_out"]) == list(expected_info.pop("left_out"))
    assert {name: info[name] for name in expected_info} == expected_info
