"""The mlp.keras facade: Keras's argument forms and aliases, and errors for unsupported features."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch

import mlp
from mlp import keras
from mlp.keras import Input, Model, Sequential
from mlp.keras.layers import Dense, Dropout, Flatten, Rescaling

X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
Y = X[:, 0] - X[:, 1]


def make_compiled_model(*hidden_layers, activation=None, loss="mse", **options):
    keras.utils.set_random_seed(0)
    layers = [Dense(5, "tanh"), *hidden_layers, Dense(1, activation, name="out")]
    model = Sequential([Input((4,), name="rows"), *layers])
    model.compile(loss=loss, **options)
    return model


def test_model_training_matches_trainer():
    model = make_compiled_model(optimizer="adam", metrics=["mae"])
    trainer = mlp.Trainer(mlp.MLP(4, model.layers), "mse", "adam", ["mae"])
    options = {"epochs": 3, "shuffle": False, "validation_split": 0.25, "verbose": 0}

    assert model.fit(X, Y, **options).history == trainer.fit(X, Y, **options).history
    assert model.evaluate(X, Y) == list(trainer.evaluate(X, Y).values())
    assert model.metrics_names == ["loss", "mae"]


def test_seed_determines_weights_shuffling_and_dropout():
    first, second = (
        make_compiled_model(Dropout(0.5)).fit(X, Y, 8, verbose=0).history for _ in range(2)
    )
    assert first == second


def test_predict_with_shared_layers_in_callback_does_not_affect_training():
    baseline, monitored = (
        make_compiled_model(optimizer="adam"),
        make_compiled_model(optimizer="adam"),
    )
    encoder, encodings = Model(monitored.input, monitored.layers[0].output), []
    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: encodings.append(encoder.predict(X))
    )

    baseline.fit(X, Y, epochs=3, shuffle=False, verbose=0)
    monitored.fit(X, Y, epochs=3, shuffle=False, verbose=0, callbacks=[callback])

    np.testing.assert_equal(monitored.get_weights(), baseline.get_weights())
    kernel, bias = baseline.layers[0].get_weights()
    np.testing.assert_allclose(encodings[-1], np.tanh(X @ kernel + bias), atol=1e-6)


def test_custom_schedule_trains_and_loads_uncompiled(tmp_path):
    class Halving(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 / keras.ops.power(2.0, step)

    built_in = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    model, reference = (
        make_compiled_model(optimizer=keras.optimizers.SGD(s)) for s in (Halving(), built_in)
    )
    for candidate in (model, reference):
        candidate.fit(X, Y, 8, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")

    with pytest.raises(ValueError, match="compile=False"):
        keras.models.load_model(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_allclose(loaded.predict(X), reference.predict(X), atol=1e-6)


def test_lr_and_decay_match_keras_2():
    model = Sequential([Dense(1, use_bias=False, kernel_initializer="zeros", input_dim=1)])
    model.compile(keras.optimizers.SGD(lr=0.1, decay=1.0, name="SGD"), "MAE")
    model.fit([1.0], [9.0], epochs=3, verbose=0)
    assert model.get_weights()[0].item() == pytest.approx(0.1 + 0.1 / 2 + 0.1 / 3)
    assert keras.regularizers.l2(l=0.5).l2 == 0.5


@pytest.mark.parametrize(
    ("x", "y"), [([X], [Y]), ({"rows": X}, {"out": Y}), (X.tolist(), Y.tolist())]
)
def test_single_input_and_output_accept_list_or_dict(x, y):
    expected = make_compiled_model(metrics=["mae"]).fit(X, Y, validation_data=(X, Y), verbose=0)
    model = make_compiled_model(loss={"out": "mse"}, metrics={"out": ["mae"]})
    history = keras.callbacks.History()
    model.fit(x, y, validation_data=(x, y), callbacks=[[history]], verbose=3, steps_per_epoch=2)
    assert history.history == expected.history


def test_predict_classes_thresholds_probabilities_and_logits():
    with_sigmoid = make_compiled_model(activation="sigmoid", loss="binary_crossentropy")
    with_logits = make_compiled_model(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    expected = with_sigmoid.predict_proba(X) > 0.5
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(with_sigmoid.predict_classes(X), expected)
    np.testing.assert_array_equal(with_logits.predict_classes(X), expected)


def test_rescaling_layer_matches_prescaled_inputs(on):
    def train_first_kernel(first, x):
        layers = [*first, Flatten(), Dense(3), Rescaling(-2.0, 0.5), Dense(1)]
        trainer = mlp.Trainer(mlp.MLP((2, 2), layers), "mse", "sgd", seed=0, **on)
        trainer.fit(x.reshape(-1, 2, 2), Y, shuffle=False, verbose=0)
        return trainer.get_weights()[0]

    np.testing.assert_allclose(
        train_first_kernel([Rescaling(0.5, 1)], X), train_first_kernel([], X / 2 + 1)
    )


def test_both_engines_backpropagate_through_rescaling():
    models = [
        make_compiled_model(Rescaling(-3.0, 1.0), run_eagerly=eager) for eager in (False, True)
    ]
    for model in models:
        model.fit(X, Y, shuffle=False, verbose=0)
    np.testing.assert_allclose(*(model.get_weights()[0] for model in models), atol=1e-6)


def test_deepcopy_pickle_and_json_preserve_predictions():
    model = make_compiled_model(Dense(2, keras.layers.LeakyReLU(0.1)))
    model.fit(X, Y, verbose=0)
    from_json = keras.models.model_from_json(model.to_json())
    from_json.set_weights(model.get_weights())
    for other in (from_json, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(X), model.predict(X))


def test_loaded_model_accepts_new_layers(tmp_path):
    keras.backend.clear_session()
    make_compiled_model().save(tmp_path / "model")
    keras.backend.clear_session()
    model = keras.models.load_model(tmp_path / "model")
    model.add(Dense(2))
    assert [layer.name for layer in model.layers] == ["dense", "out", "dense_1"]


def test_checkpoint_period_skips_epochs(tmp_path):
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.hdf5", period=2)
    make_compiled_model().fit(X, Y, epochs=5, callbacks=[checkpoint], verbose=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2.hdf5", "4.hdf5"]


def test_boston_split_matches_keras():
    (x_train, y_train), (x_test, y_test) = keras.datasets.boston_housing.load_data(seed=111)
    assert (x_train.shape, x_test.shape) == ((404, 13), (102, 13))
    assert (y_train[:2].tolist(), y_test[:2].tolist()) == ([25.0, 30.1], [20.5, 14.4])


def test_plot_model_writes_png(tmp_path):
    with pytest.warns(UserWarning, match="rankdir"):
        keras.utils.plot_model(make_compiled_model(), tmp_path / "model.png", rankdir="TB", dpi=30)
    assert (tmp_path / "model.png").read_bytes().startswith(b"\x89PNG")


def test_backend_crossentropy_is_elementwise():
    target, output = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.5, 0.75]])
    np.testing.assert_allclose(
        keras.backend.binary_crossentropy(target, output), np.log([[2, 4]]), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("path", "name", "expected"),
    [
        ("layers.core", "Dense", Dense),
        ("layers.experimental.preprocessing", "Normalization", mlp.Normalization),
        ("utils.np_utils", "to_categorical", keras.utils.to_categorical),
        ("optimizers", "adam", mlp.Adam),
    ],
)
def test_legacy_module_paths_resolve(path, name, expected):
    assert getattr(importlib.import_module(f"mlp.keras.{path}"), name) is expected


def make_subclass(base, method):
    return type("Custom", (base,), {method: lambda *args: None})


def make_scaled_model():
    model = make_compiled_model(scale_target=True)
    model.fit(X, Y, verbose=0)
    return model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: keras.layers.Conv2D(8, 3), "Conv2D.*torch.nn.Module"),
        (lambda: keras.layers.concatenate([]), "concatenate.*one chain"),
        (lambda: Input((2,)) + Input((2,)), "one chain"),
        (lambda: Model([Input((2,)), Input((2,))], Dense(1)(Input((2,)))), "one input"),
        (lambda: keras.datasets.mnist.load_data(), "fetch_openml"),
        (lambda: keras.wrappers.scikit_learn.KerasClassifier(), "MLPClassifier"),
        (lambda: make_compiled_model().fit(iter([(X, Y)])), "tf.data, generators"),
        (lambda: make_compiled_model().fit_generator, "fit_generator.*all rows"),
        (lambda: make_compiled_model().fit(X, Y, steps_per_epoch=1), "steps_per_epoch"),
        (lambda: make_compiled_model(loss_weights=[2]), "loss_weights"),
        (lambda: make_compiled_model(weighted_metrics=["mae"]), "weighted_metrics"),
        (lambda: make_compiled_model().save("model", save_format="tf"), "SavedModel"),
        (lambda: make_compiled_model().save(".", overwrite=False), "exists"),
        (lambda: make_subclass(Dropout, "call")(0.5), "Keras's call"),
        (lambda: make_subclass(Sequential, "train_step")(), "Keras's train_step"),
        (lambda: make_subclass(keras.metrics.Metric, "update_state")(), "Keras's update_state"),
        (lambda: make_subclass(keras.optimizers.SGD, "update_step")(), "Keras's update_step"),
        (lambda: Sequential([make_scaled_model(), Dense(1)]), "scales its target"),
        (lambda: make_scaled_model().add(Dense(1)), "scales its target"),
        (lambda: Sequential([Dense(1)]).fit(X, Y), "compile"),
        (lambda: make_compiled_model(metrics=["accuracy"]).fit(X, Y), "For a regression"),
        (lambda: make_compiled_model().fit(X * np.nan, Y), "NaN|missing"),
    ],
)
def test_unsupported_usage_raises_error(call, message):
    with pytest.raises((AttributeError, NotImplementedError, OSError, ValueError), match=message):
        call()
