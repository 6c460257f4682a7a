"""Saving and loading, and the rejection of invalid files."""

import copy
import json
import os
import pickle
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from trainers import (
    QUIET,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
)

import mlp

FORMAT_V1_PATH = Path(__file__).parents[1] / "data" / "format_v1" / "trainer.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "모델.safetensors"


@pytest.fixture(params=["trainer", "classifier", "regressor"])
def file_contents(request):
    """The metadata and the tensors of a valid file of each kind."""
    source = FORMAT_V1_PATH.with_stem(request.param)
    with safetensors.safe_open(source, "pt") as file:
        return json.loads(file.metadata()["mlp"]), safetensors.torch.load_file(source)


def load_case(kind):
    """Return the inputs and the recorded outputs for the version 1 file of this `kind`."""
    return json.loads(FORMAT_V1_PATH.with_name(f"{kind}.json").read_text(encoding="utf-8"))


def write_model_file(path, document, tensors):
    path.write_bytes(safetensors.torch.save(tensors, {"mlp": json.dumps(document)}))


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_predicts_and_resumes_as_when_it_was_written(version, on):
    file = FORMAT_V1_PATH.parent.with_name(f"format_v{version}") / FORMAT_V1_PATH.name
    case = json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))
    x, trainer = pd.DataFrame(case["x"]).iloc[:, ::-1], mlp.load(file, **on)

    assert trainer.predict(x)[:, 0] == pytest.approx(case["predictions"], rel=1e-5)
    trainer.fit(x, case["y"], 5, 2, **QUIET)
    assert trainer.predict(x)[:, 0] == pytest.approx(case["after_two_more_epochs"], rel=1e-4)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_an_estimator_in_format_version_1_predicts_as_when_it_was_written(kind, on):
    case, model = load_case(kind), mlp.load(FORMAT_V1_PATH.with_stem(kind), **on)
    x = pd.DataFrame(case.pop("x")).iloc[:, ::-1]
    for method, expected in case.items():
        with pytest.warns(UserWarning, match="thatch"):
            result = getattr(model, method)(x)
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-4)
        else:
            assert result.tolist() == expected


@pytest.mark.parametrize(
    "optimizer",
    [None, "sgd", "adamw", mlp.SGD(0.01, 0.9, True), mlp.RMSprop(momentum=0.5, centered=True)],
    ids=str,
)
def test_five_epochs_save_load_and_five_more_equal_ten(optimizer, table, on, path):
    def fit(trainer, epochs):
        halving = mlp.LearningRateScheduler(lambda epoch, rate: rate / 2)
        split = {"validation_split": 0.2, "validation_rows": "random"}
        trainer.fit(*table[:2], 50, epochs, callbacks=[halving], **split, **QUIET)
        return trainer

    fit(make_stateful_regressor(optimizer, **on), 5).save(path)
    resumed, uninterrupted = (
        fit(mlp.load(path, **on), 5),
        fit(make_stateful_regressor(optimizer, **on), 10),
    )

    assert have_same_weights(resumed, uninterrupted)
    assert resumed.history["val_loss"] == uninterrupted.history["val_loss"][5:]


def test_all_options_round_trip(table, path):
    layers = [
        mlp.Dense(3, "gelu", False, "he_normal", name="첫째", trainable=False),
        mlp.BatchNormalization(center=False, epsilon=0.1),
        mlp.Activation("swish"),
        mlp.Dense(1, bias_regularizer=mlp.L1L2(0.1, 0.2), bias_initializer="ones"),
    ]
    optimizer = mlp.AdamW(0.03, 0.2, beta_2=0.95, global_clipnorm=2)
    trainer = mlp.Trainer(
        mlp.MLP(4, layers), mlp.Huber(0.3), optimizer, ["R2"], precision="bfloat16"
    )
    trainer.save(path)
    loaded = mlp.load(path)

    for name in ("model", "loss", "optimizer", "metrics", "seed", "precision"):
        assert repr(getattr(loaded, name)) == repr(getattr(trainer, name))
    assert loaded.evaluate(*table[:2]) == trainer.evaluate(*table[:2])


def test_loaded_model_is_independent_of_its_file(table, path):
    make_classifier(3).save(path)
    loaded = mlp.load(path, device="cpu")
    path.write_bytes(bytes(path.stat().st_size))
    loaded.save(path)

    assert np.array_equal(
        mlp.load(path, device="cpu").predict(table[0]), make_classifier(3).predict(table[0])
    )
    assert os.listdir(path.parent) == [path.name]


def test_nan_weights_are_not_saved(path):
    trainer = make_regressor()
    trainer.model.layers[0].bias.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        trainer.save(path)
    assert not os.listdir(path.parent)


def test_save_retries_if_the_file_is_briefly_locked(path, monkeypatch):
    def fail_once(source, target):
        monkeypatch.undo()
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "replace", fail_once)
    make_regressor().save(path)
    assert have_same_weights(mlp.load(path), make_regressor())


def assert_rejected_in_one_sentence(path, message):
    with pytest.raises(ValueError, match=message) as caught:
        mlp.load(path)
    text = str(caught.value)
    assert str(path) in text and text.endswith(".") and ". " not in text and "\n" not in text


def test_bit_flips_are_rejected_or_do_not_change_the_weights(table, path):
    trainer = make_stateful_regressor()
    trainer.fit(*table[:2], **QUIET)
    trainer.save(path)
    content, rejected_count = path.read_bytes(), 0
    for offset in range(0, len(content), 7):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        try:
            assert have_same_weights(mlp.load(path), trainer)
        except ValueError:
            rejected_count += 1
    assert rejected_count > 0.99 * len(content) / 7
    path.write_bytes(content[:-64] + bytes(64))
    assert_rejected_in_one_sentence(path, "checksum")


def test_truncated_file_is_rejected(path):
    content = FORMAT_V1_PATH.read_bytes()
    for size in [*range(10), *range(10, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:size])
        assert_rejected_in_one_sentence(path, "cut off|pickle")


class MkdirPayload:
    def __init__(self, directory):
        self.directory = str(directory)

    def __reduce__(self):
        return os.mkdir, (self.directory,)


def test_pickles_are_rejected_without_execution(path):
    payload = MkdirPayload(path.parent / "ran")
    torch.save(payload, path)
    assert_rejected_in_one_sentence(path, "pickle")
    for protocol in (0, 2, 5):
        path.write_bytes(pickle.dumps(payload, protocol))
        assert_rejected_in_one_sentence(path, "pickle" if protocol else "not an mlp model")
    assert not os.path.exists(payload.directory)


def test_other_formats_and_newer_versions_are_rejected(file_contents, path):
    path.write_text("a,b\n1,2\n", encoding="utf-8")
    assert_rejected_in_one_sentence(path, "not an mlp model file")
    path.write_bytes(safetensors.torch.save(file_contents[1]))
    assert_rejected_in_one_sentence(path, "mlp did not write it")
    path.write_bytes(safetensors.torch.save(file_contents[1], {"mlp": "[" * 100_000}))
    assert_rejected_in_one_sentence(path, "damaged")
    write_model_file(path, file_contents[0] | {"format_version": 3}, file_contents[1])
    assert_rejected_in_one_sentence(path, "newer format version 3, so upgrade")
    with pytest.raises(FileNotFoundError):
        mlp.load(path.with_name("absent"))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda tensor: None,
        lambda tensor: tensor[..., None],
        lambda tensor: tensor * np.nan,
        lambda tensor: tensor.half(),
        lambda tensor: tensor.double() + 1e300 if tensor.dtype == torch.float32 else None,
    ],
)
def test_each_tensor_is_checked_before_it_is_used(corrupt, file_contents, path):
    document, tensors = file_contents
    for name in tensors:
        changed = {
            k: t for k, t in (tensors | {name: corrupt(tensors[name])}).items() if t is not None
        }
        write_model_file(path, document, changed)
        assert_rejected_in_one_sentence(path, "Cannot open")


def iterate_entries(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    for key in keys if isinstance(node, dict) else keys[:12]:
        yield node, key
        yield from iterate_entries(node[key])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:overflow")
def test_fuzzed_metadata_loads_a_working_model_or_raises_with_the_path(file_contents, path):
    values = [None, True, -1, 0, 1, 3, 0.5, 2**63 - 1, 10**30, 1e300, np.nan, "", "relu", "Dense"]
    values += [[], [[]], [1], ["a"], {}, {"type": "Dense"}, {"l1": "x"}]
    rng, x = random.Random(0), pd.DataFrame(load_case(file_contents[0]["kind"])["x"]).to_numpy()
    outcomes = set()
    for _ in range(int(os.environ.get("MLP_FUZZ_ROUNDS", 400))):
        document = copy.deepcopy(file_contents[0])
        node, key = rng.choice(list(iterate_entries(document)))
        node[key] = rng.choice(values)
        if rng.random() < 0.15:
            del node[key]
        write_model_file(path, document, file_contents[1])
        try:
            model = mlp.load(path, device="cpu")
        except ValueError as error:
            assert str(path) in str(error) or "custom" in str(error), document
            outcomes.add("rejected")
        else:
            if isinstance(model, mlp.Trainer):
                assert np.isfinite(model.predict(x)).all(), document
            else:
                with suppress(ValueError):  # A column may have become one of another kind.
                    for method in ("predict_proba", "predict_interval", "predict"):
                        if hasattr(model, method):
                            assert not pd.isna(getattr(model, method)(x)).any(), document
            model.save(path.with_name("again"))
            outcomes.add("loaded")
    assert outcomes == {"rejected", "loaded"}
