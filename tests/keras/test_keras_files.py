import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import mlp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MODEL_DIRECTORY = Path(__file__).parents[1] / "data" / "keras_models"


def parametrize_model_files(directory):
    paths = sorted(path for path in directory.glob("keras*") if path.suffix != ".npz")
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def assert_predicts_as_keras(trainer, source):
    expected = np.load((MODEL_DIRECTORY / source).with_suffix(".npz"))
    np.testing.assert_allclose(trainer.predict(expected["x"]), expected["pred"], atol=1e-5)
    return expected


@pytest.fixture
def edit_model_file(tmp_path):
    """Return a function that copies a .keras file and modifies its JSON and HDF5 contents."""

    def write_edited_copy(change=None, weights=None, source="keras3_mixed.keras"):
        with zipfile.ZipFile(MODEL_DIRECTORY / source) as archive:
            config = json.loads(archive.read("config.json"))
            arrays = io.BytesIO(archive.read("model.weights.h5"))
        if change:
            change(config)
        if weights:
            with h5py.File(arrays, "r+") as file:
                weights(file)
        path = tmp_path / "모델.keras"
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", json.dumps(config))
            archive.writestr("model.weights.h5", arrays.getvalue())
        return path

    return write_edited_copy


def set_layer_config(index, **options):
    return lambda model: model["config"]["layers"][index]["config"].update(options)


def set_layer_entry(index, **fields):
    return lambda model: model["config"]["layers"][index].update(fields)


def set_compile_config(**settings):
    return lambda model: model["compile_config"].update(settings)


def make_keras_entry(class_name, **config):
    return {"module": "keras", "class_name": class_name, "config": config}


@parametrize_model_files(MODEL_DIRECTORY)
def test_weights_predictions_and_metrics_match_keras(path, on):
    trainer = mlp.load(path, **on)
    expected = assert_predicts_as_keras(trainer, path)

    names = sorted(name for name in expected if name.startswith("weight_"))
    for name, array in zip(names, trainer.get_weights(), strict=True):
        np.testing.assert_array_equal(array, expected[name])
    scores = trainer.evaluate(expected["x"], expected["y"])
    assert list(scores.values()) == pytest.approx(expected["evaluate"], rel=1e-5)


@parametrize_model_files(MODEL_DIRECTORY / "resumed")
def test_resumed_training_matches_keras(path, on, tmp_path):
    mlp.load(path, **on).save(tmp_path / "converted.safetensors")
    trainer = mlp.load(tmp_path / "converted.safetensors", **on)
    expected = assert_predicts_as_keras(trainer, path)
    x, y = expected["x"], expected["y"]
    assert list(trainer.evaluate(x, y).values()) == pytest.approx(expected["evaluate"], rel=1e-5)

    trainer.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0)

    np.testing.assert_allclose(trainer.predict(x), expected["resumed"], atol=2e-5)


@pytest.mark.skipif("MLP_SHARED" not in os.environ, reason="needs the tutorial files")
def test_tutorial_house_model_loads():
    trainer = mlp.load(Path(os.environ["MLP_SHARED"], "tutorial-files", "Ch15-house.keras"))

    assert trainer.model.count_params() == 1671
    assert 100_000 < trainer.predict([[7, 1710, 2, 548, 856]]).item() < 300_000


def test_file_saved_on_windows_loads(edit_model_file):
    def use_backslashes(file):
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"layers\\{name}")

    path = edit_model_file(weights=use_backslashes, source="keras2_mixed.keras")
    assert_predicts_as_keras(mlp.load(path), "keras2_mixed")


def test_hdf5_file_loads_with_keras_suffix(tmp_path):
    path = shutil.copyfile(MODEL_DIRECTORY / "keras2_sequential.hdf5", tmp_path / "model.keras")
    assert_predicts_as_keras(mlp.load(path), "keras2_sequential")


def test_uncompiled_model_warns_about_default_loss(edit_model_file):
    path = edit_model_file(lambda model: model.pop("compile_config"))

    with pytest.warns(UserWarning, match="not compiled.*sparse_categorical_crossentropy"):
        assert_predicts_as_keras(mlp.load(path), "keras3_mixed")
    assert mlp.load(path, loss="mae").loss.name == "mae"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_layer_entry(3, class_name="Lambda"), "Lambda"),
        (set_layer_entry(1, module=None), "custom.Dense"),
        (lambda model: model.update(class_name="MyModel"), "MyModel"),
        (set_layer_config(0, batch_shape=[None, 2, 2]), "Put Flatten"),
        (set_layer_config(1, activation="hard_tanh"), "hard_tanh"),
        (set_layer_config(1, activation=make_keras_entry("PReLU")), "PReLU"),
        (set_layer_config(1, kernel_constraint=make_keras_entry("MinMaxNorm")), "MinMaxNorm"),
        (set_layer_config(2, activity_regularizer=make_keras_entry("L2")), "activity_regularizer"),
        (
            set_layer_config(1, kernel_regularizer=make_keras_entry("OrthogonalRegularizer")),
            "OrthogonalRegularizer",
        ),
        (
            set_layer_config(1, dtype=make_keras_entry("DTypePolicy", name="mixed_float16")),
            "mixed_float16",
        ),
        (set_layer_config(1, units=10**8), "wrong shape"),
        (set_layer_config(2, gamma_regularizer=make_keras_entry("L2")), "gamma_regularizer"),
        (set_layer_config(2, renorm=True), "renorm"),
        (set_layer_config(4, noise_shape=[None, 1]), "noise_shape"),
        (set_compile_config(loss="hinge"), "hinge"),
        (set_compile_config(loss="binary_crossentropy"), "sigmoid output, not softmax"),
        (
            set_compile_config(
                loss=make_keras_entry("SparseCategoricalCrossentropy", ignore_class=0)
            ),
            "ignore_class",
        ),
        (
            set_compile_config(loss=make_keras_entry("MeanSquaredError", reduction="sum")),
            "reduction",
        ),
        (set_compile_config(loss_weights=[2.0]), "loss_weights"),
        (set_compile_config(optimizer="lion"), "lion"),
        (set_compile_config(optimizer=make_keras_entry("Adam", use_ema=True)), "use_ema"),
        (
            set_compile_config(
                optimizer=make_keras_entry(
                    "Adam", learning_rate=make_keras_entry("CosineDecayRestarts")
                )
            ),
            "Restarts",
        ),
    ],
)
def test_unsupported_config_raises_error_that_names_it(edit_model_file, change, message):
    with pytest.raises(ValueError, match=f"^Cannot open .*{message}"):
        mlp.load(edit_model_file(change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda graph: graph["layers"][3].update(graph["layers"][2], config={"name": "b"}),
            "inputs of layer",
        ),
        (
            lambda graph: graph["layers"][2]["inbound_nodes"][0].update(kwargs={"training": True}),
            "training",
        ),
        (lambda graph: graph.update(output_layers=[graph["output_layers"]] * 2), "only output"),
    ],
)
def test_non_sequential_graph_is_rejected(edit_model_file, change, message):
    path = edit_model_file(lambda model: change(model["config"]), source="keras3_functional.keras")
    with pytest.raises(ValueError, match=message):
        mlp.load(path)


def test_loss_override_replaces_unsupported_optimizer(edit_model_file):
    path = edit_model_file(set_compile_config(loss="hinge", optimizer="lion"))
    with pytest.warns(UserWarning, match="lion.*new RMSprop"):
        assert_predicts_as_keras(mlp.load(path, loss="mse"), "keras3_mixed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_compile_config(metrics=["accuracy", "cosine_similarity"]), "cosine_similarity"),
        (
            set_compile_config(metrics=[make_keras_entry("AUC", summation_method="minoring")]),
            "minoring",
        ),
        (set_compile_config(weighted_metrics=["accuracy"]), "weighted accuracy"),
        (set_layer_config(1, kernel_initializer=make_keras_entry("Identity")), "Identity"),
        (set_layer_config(1, trainable=False), "is reset"),
    ],
)
def test_ignored_settings_are_named_in_warning(edit_model_file, change, message):
    with pytest.warns(UserWarning, match=message):
        assert_predicts_as_keras(mlp.load(edit_model_file(change)), "keras3_mixed")


@pytest.mark.parametrize("storage_kind", ["link", "storage", "virtual", "unwritten"])
def test_external_and_unallocated_datasets_are_rejected(edit_model_file, tmp_path, storage_kind):
    other, name = tmp_path / "other.h5", "layers/dense/vars/0"
    with h5py.File(other, "w") as file:
        file["kernel"] = np.ones((4, 6), np.float32)

    def replace_kernel(file):
        del file[name]
        if storage_kind == "link":
            file[name] = h5py.ExternalLink(other, "kernel")
        elif storage_kind == "storage":
            file.create_dataset(name, (4, 6), "f4", external=[(other, 0, 96)])
        elif storage_kind == "virtual":
            layout = h5py.VirtualLayout((4, 6), "f4")
            layout[:] = h5py.VirtualSource(other, "kernel", (4, 6))
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, (4, 10**10), "f4")

    with pytest.raises(ValueError, match="missing|external and virtual|larger than the file"):
        mlp.load(edit_model_file(weights=replace_kernel))


@pytest.mark.parametrize("source", ["keras3_mixed.keras", "keras2_mixed.hdf5"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.99])
def test_truncated_file_is_rejected(tmp_path, source, fraction):
    data = (MODEL_DIRECTORY / source).read_bytes()
    (tmp_path / source).write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(ValueError, match="truncated|not a Keras file"):
        mlp.load(tmp_path / source)


def test_invalid_load_arguments_raise_specific_errors(tmp_path):
    h5py.File(tmp_path / "model.weights.h5", "w").close()
    with pytest.raises(ValueError, match="save_weights"):
        mlp.load(tmp_path / "model.weights.h5")
    with pytest.raises(FileNotFoundError):
        mlp.load(tmp_path / "absent.keras")
    with pytest.raises(ValueError, match="leave out model="):
        mlp.load(MODEL_DIRECTORY / "keras3_mixed.h5", model=mlp.MLP(1, [mlp.Dense(1)]))


def test_legacy_sgd_decay_resumes_from_saved_step(edit_model_file):
    def set_ten_steps(file):
        del file["optimizer"]
        file["optimizer/vars/0"] = 10

    def fit_and_predict(optimizer):
        trainer = mlp.load(edit_model_file(set_compile_config(optimizer=optimizer), set_ten_steps))
        expected = np.load(MODEL_DIRECTORY / "keras3_mixed.npz")
        trainer.fit(expected["x"], expected["y"], batch_size=1000, verbose=0)
        return trainer.predict(expected["x"])

    with_decay = fit_and_predict(
        make_keras_entry("SGD", lr=0.6, decay=0.5, momentum=0.0, nesterov=True)
    )
    np.testing.assert_allclose(
        with_decay, fit_and_predict(make_keras_entry("SGD", learning_rate=0.1)), atol=1e-6
    )


def test_compile_false_ignores_unsupported_loss_and_optimizer(edit_model_file):
    path = edit_model_file(set_compile_config(loss="hinge", optimizer="lion", metrics=["hinge"]))
    assert_predicts_as_keras(mlp.load(path, compile=False), "keras3_mixed")
