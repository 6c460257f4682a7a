"""Load files that Keras saved and write them again. Keras's output is the oracle for both."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import mlp
from mlp import keras
from mlp.keras.layers import BatchNormalization, Dense, Dropout

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MODEL_DIRECTORY = Path(__file__).parents[1] / "data" / "keras_models" / "round_trip"
MODELS = sorted(
    path.name for path in MODEL_DIRECTORY.iterdir() if path.suffixes in ([".keras"], [".h5"])
)
SUFFIXES = [".keras", ".h5", ".hdf5", ".weights.h5"]


def load_expected(name):
    return np.load(MODEL_DIRECTORY / f"{name.partition('.')[0]}.npz")


def read_keras_archive(path):
    """Return the JSON of a .keras file, and the arrays that Keras reads."""
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
        with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as root:
            names = []
            root.visit(names.append)
            keras_paths = [name for name in names if name.startswith(("layers", "optimizer"))]
            return config, {
                n: root[n][()] for n in keras_paths if isinstance(root[n], h5py.Dataset)
            }


def assert_config_subset(actual, expected, key_path=""):
    """Assert that every option in `actual` equals that in `expected`, which may have more."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in actual.keys() - {"inbound_nodes", "build_config", "axis", "registered_name"}:
            assert_config_subset(actual[key], expected.get(key), f"{key_path}/{key}")
    elif isinstance(actual, list):
        for actual_item, expected_item in zip(actual, expected or [], strict=True):
            assert_config_subset(actual_item, expected_item, key_path)
    elif not (isinstance(actual, dict) and isinstance(expected, str)):  # Keras wrote a name.
        assert actual == pytest.approx(expected), key_path


def make_small_model(seed, *hidden_layers, name="last"):
    keras.utils.set_random_seed(seed)
    first = Dense(3, "tanh", input_dim=4, name="first")
    return keras.Sequential([first, *hidden_layers, Dense(1, name=name)])


@pytest.mark.parametrize("via_mlp_file", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_evaluation_and_resumed_training_match_keras(name, via_mlp_file, tmp_path):
    model, expected = keras.models.load_model(MODEL_DIRECTORY / name), load_expected(name)
    if via_mlp_file:
        model.save(tmp_path / name)
        model = keras.models.load_model(tmp_path / name)

    np.testing.assert_allclose(model.predict(expected["x"]), expected["pred"], atol=1e-5)
    np.testing.assert_allclose(
        model.evaluate(expected["x"], expected["y"]), expected["evaluate"], rtol=1e-4
    )
    model.fit(expected["x"], expected["y"], batch_size=16, shuffle=False, verbose=0)
    np.testing.assert_allclose(model.predict(expected["x"]), expected["resumed"], atol=2e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith(".keras")])
def test_written_config_and_arrays_match_keras(name, tmp_path):
    keras.models.load_model(MODEL_DIRECTORY / name).save(tmp_path / name)
    (actual_config, actual), (expected_config, expected) = (
        read_keras_archive(tmp_path / name),
        read_keras_archive(MODEL_DIRECTORY / name),
    )

    assert_config_subset(actual_config, expected_config)
    assert actual.keys() == expected.keys()
    for key in actual:
        assert (actual[key].shape, actual[key].dtype) == (
            expected[key].shape,
            expected[key].dtype,
        ), key
        if not key.endswith("normalization/vars/2"):  # Keras leaves the row count at 0.
            np.testing.assert_allclose(actual[key], expected[key], rtol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["nested.keras", "nested.h5", "nested.weights.h5"])
def test_nested_model_loads_weights_from_every_format(name):
    model = keras.models.clone_model(keras.models.load_model(MODEL_DIRECTORY / "nested.keras"))
    assert [layer.name for layer in model.layers[1:3]] == ["first", "second"]
    model.load_weights(MODEL_DIRECTORY / name)
    np.testing.assert_allclose(
        model.predict(load_expected(name)["x"]), load_expected(name)["pred"], atol=1e-5
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_trainer_resumes_exactly_from_keras_file(suffix, table, tmp_path):
    x, y = pd.DataFrame(table[0], columns=list("abcd")).assign(d=7.0), table[1]
    layers = [mlp.Normalization(), Dense(6, "relu", name="은닉/층"), Dropout(0.2), Dense(1)]
    options = {"seed": 3, "scale_target": suffix != ".weights.h5"}
    optimizer = mlp.SGD(0.01, momentum=0.9, decay=0.1)
    trainer = mlp.Trainer(mlp.MLP(4, layers), "mse", optimizer, ["r2"], **options)
    trainer.fit(x, y, verbose=0)
    trainer.save(tmp_path / f"모델{suffix}")
    loaded = mlp.load(tmp_path / f"모델{suffix}")

    for candidate in (trainer, loaded):
        candidate.fit(x, y, verbose=0)
    shuffled = x.assign(d=8.0)[list("dcba")]
    np.testing.assert_allclose(loaded.predict(shuffled), trainer.predict(shuffled), atol=1e-5)
    assert list(loaded.metrics) == ["r2"] and loaded.model.layers[1].name == "은닉/층"


def test_target_scaling_is_exported_as_rescaling_layer(table, tmp_path):
    x, y = table[0], 100 + 10 * table[1]
    trainer = mlp.Trainer(
        mlp.MLP(4, [Dense(1)]), mlp.losses.Quantile(0.9), scale_target=True, seed=0
    )
    trainer.fit(x, y, verbose=0)
    trainer.save(tmp_path / "model.keras")

    config, arrays = read_keras_archive(tmp_path / "model.keras")
    last = config["config"]["layers"][-1]
    outputs = x @ arrays["layers/dense/vars/0"] + arrays["layers/dense/vars/1"]
    expected = outputs * last["config"]["scale"] + last["config"]["offset"]
    assert last["class_name"] == "Rescaling" and config["compile_config"] is None
    np.testing.assert_allclose(expected, trainer.predict(x), atol=1e-4)
    assert mlp.load(tmp_path / "model.keras").loss.quantile == 0.9


@pytest.mark.parametrize(
    ("layers", "name", "message"),
    [
        ([mlp.layers.Scale(), Dense(1)], "best.keras", "Keras has no Scale"),
        ([Dense(1)], "best.weights.h5", "target's scaling"),
    ],
)
def test_unexportable_model_is_rejected_before_training(layers, name, message, table, tmp_path):
    trainer = mlp.Trainer(mlp.MLP(4, layers), "mse", scale_target=True)
    with pytest.raises(ValueError, match=message):
        trainer.fit(*table[:2], callbacks=[mlp.ModelCheckpoint(tmp_path / name)], verbose=0)
    assert trainer.history is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".ckpt"])
def test_resuming_from_weights_keeps_best_checkpoint(suffix, table, tmp_path):
    path, (x, y, _) = tmp_path / f"best{suffix}", table

    def fit_with_checkpoint(model, rate):
        model.compile(keras.optimizers.SGD(rate), "mae")
        best = keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True)
        return model.fit(x, y, epochs=5, verbose=0, validation_data=(x, y), callbacks=[best])

    best_loss = min(fit_with_checkpoint(make_small_model(0), 0.2).history["val_loss"])
    model = make_small_model(1, Dropout(0.0))
    model.load_weights(path)
    assert min(fit_with_checkpoint(model, 20.0).history["val_loss"]) > best_loss
    model.load_weights(path)
    assert model.evaluate(x, y) == pytest.approx(best_loss)


@pytest.mark.parametrize("suffix", [".h5", ".weights.h5", ".ckpt"])
def test_mismatched_weights_leave_model_unchanged(suffix, tmp_path):
    shallow, deep = make_small_model(0), make_small_model(1, BatchNormalization())
    for source, model in ((shallow, deep), (deep, shallow)):
        source.save_weights(tmp_path / f"other{suffix}")
        before = model.get_weights()
        with pytest.raises(ValueError, match="Both need the same layers"):
            model.load_weights(tmp_path / f"other{suffix}")
        np.testing.assert_equal(model.get_weights(), before)


def test_by_name_and_skip_mismatch_load_matching_layers(tmp_path):
    source = make_small_model(0)
    source.save_weights(tmp_path / "source.h5")
    renamed, wider = make_small_model(1, name="other"), make_small_model(1, Dense(5))
    last = renamed.get_weights()[2:]

    renamed.load_weights(tmp_path / "source.h5", by_name=True)
    with pytest.warns(UserWarning, match="no matching weights for .*last"):
        wider.load_weights(tmp_path / "source.h5", skip_mismatch=True)

    np.testing.assert_equal(renamed.get_weights(), source.get_weights()[:2] + last)
    np.testing.assert_equal(wider.get_weights()[:2], source.get_weights()[:2])


def test_custom_objects_restore_loss_and_metric_order(table, tmp_path):
    def cubic(y_true, y_pred):
        return abs(y_true - y_pred) ** 3

    model, path = make_small_model(0), tmp_path / "custom.h5"
    model.compile("adam", cubic, ["mae", cubic, "mse"])
    model.save(path)

    with pytest.raises(ValueError, match="custom_objects={'cubic'"):
        keras.models.load_model(path)
    assert not keras.models.load_model(path, compile=False).compiled
    assert mlp.load(path, compile=False).loss.name == "mse"
    loaded = keras.models.load_model(path, {"cubic": cubic})
    assert loaded.evaluate(*table[:2]) == model.evaluate(*table[:2])


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model.keras"
    make_small_model(0).save(path)
    before = path.read_bytes()

    def raise_disk_full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        make_small_model(1).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
