"""`MLP` as a torch module, and as a Keras model."""

import copy
import io

import numpy as np
import pytest
import torch
from scipy import special, stats
from trainers import QUIET, have_same_weights, make_regressor, make_stateful_regressor

import mlp

FORMULAS = {
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "swish": lambda z: z * special.expit(z),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "selu": lambda z: 1.05070098 * np.where(z > 0, z, 1.67326324 * np.expm1(z)),
    "gelu": lambda z: z * stats.norm.cdf(z),
    "softmax": lambda z: special.softmax(z, axis=1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_dense_applies_its_activation_to_x_times_the_kernel(name, table, on):
    x = table[0]
    model = mlp.MLP(4, [mlp.Dense(3, name, bias_initializer="uniform")], seed=0)
    kernel, bias = model.get_weights()
    expected = pytest.approx(FORMULAS[name](x @ kernel + bias), abs=1e-5)

    assert model(torch.tensor(x)).detach().numpy() == expected
    assert model.logits(torch.tensor(x)).detach().numpy() == pytest.approx(
        x @ kernel + bias, abs=1e-5
    )
    assert mlp.Trainer(model, "mse", **on).predict(x) == expected


@pytest.mark.parametrize(
    ("name", "stddev", "bound"),
    [
        ("glorot_uniform", (2 / 400) ** 0.5, 3**0.5),
        ("he_uniform", (2 / 100) ** 0.5, 3**0.5),
        ("lecun_uniform", (1 / 100) ** 0.5, 3**0.5),
        ("glorot_normal", (2 / 400) ** 0.5, 2 / 0.87962566),
        ("he_normal", (2 / 100) ** 0.5, 2 / 0.87962566),
        ("lecun_normal", (1 / 100) ** 0.5, 2 / 0.87962566),
        ("truncated_normal", 0.05 * 0.87962566, 2 / 0.87962566),
        ("random_uniform", 0.05 / 3**0.5, 3**0.5),
        ("random_normal", 0.05, 4.2),
    ],
)
def test_initializers_match_keras_stddev_and_bounds(name, stddev, bound):
    kernel, bias = mlp.MLP(100, [mlp.Dense(300, kernel_initializer=name)], seed=0).get_weights()

    assert kernel.shape == (100, 300) and not bias.any()
    assert kernel.std() == pytest.approx(stddev, rel=0.02)
    assert abs(kernel).max() / stddev == pytest.approx(bound, rel=0.2 if bound > 4 else 0.01)


def test_summary_matches_keras_layer_names_and_parameter_counts():
    layers = [mlp.Dense(24), mlp.BatchNormalization(), mlp.Dense(10, name="dense"), mlp.Dense(1)]
    lines = []
    mlp.MLP(60, layers).summary(lines.append)

    rows = [(line.split()[0], line.split()[-1]) for line in lines[2:6]]
    names = ["dense_1", "batch_normalization", "dense", "dense_2"]
    assert rows == list(zip(names, ["1,464", "96", "250", "11"], strict=True))
    assert [line.split()[2] for line in lines[-3:]] == ["1,821", "1,773", "48"]


def test_set_weights_is_atomic():
    model = mlp.MLP(2, [mlp.Dense(3, use_bias=False), mlp.Dense(1)], seed=0)
    before = model.get_weights()
    valid = [np.ones((2, 3)), np.ones((3, 1)), [5]]

    for invalid in (valid[:2], [valid[0], np.ones((1, 3)), [5]], [*valid[:2], [np.nan]]):
        with pytest.raises(ValueError, match="rray"):
            model.set_weights(invalid)
    assert all(map(np.array_equal, model.get_weights(), before))
    model.set_weights(valid)
    assert model(torch.ones(1, 2)).item() == 11


def test_model_seed_takes_precedence_over_trainer_seed():
    def get_initial_kernel(model_seed, trainer_seed):
        model = mlp.MLP(4, [mlp.Dense(2)], seed=model_seed)
        return mlp.Trainer(model, "mse", seed=trainer_seed).get_weights()[0].tolist()

    assert (
        get_initial_kernel(1, None)
        == get_initial_kernel(None, 1)
        == get_initial_kernel(1, 2)
        != get_initial_kernel(2, 1)
    )
    assert get_initial_kernel(None, None) != get_initial_kernel(None, None)


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: model.set_weights(model.get_weights()),
        lambda model: torch.nn.init.ones_(model.layers[0].kernel),
        lambda model: model.layers[0].kernel.data.copy_(model.layers[0].kernel.data.flip(0)),
    ],
)
def test_trainer_seed_preserves_modified_weights(modify):
    model = mlp.MLP(4, [mlp.Dense(2)])
    modify(model)
    before = copy.deepcopy(model).get_weights()[0]

    assert np.array_equal(mlp.Trainer(model, "mse", seed=3).get_weights()[0], before)


@pytest.mark.parametrize("read", [mlp.MLP.get_weights, mlp.MLP.state_dict, lambda m: m([[1] * 4])])
def test_reading_weights_has_no_side_effects(read):
    read_first, untouched = (mlp.MLP(4, [mlp.Dense(2)]) for _ in range(2))
    read(read_first)

    assert have_same_weights(
        *(mlp.Trainer(model, "mse", seed=0) for model in (read_first, untouched))
    )


@pytest.mark.parametrize("scale_target", [False, True])
def test_weights_include_target_scaling_after_a_file_round_trip(scale_target, table, tmp_path):
    x, y, _ = table
    source, other = (
        make_stateful_regressor(),
        make_stateful_regressor(scale_target=scale_target, seed=1),
    )
    source.fit(x, 30 + 5 * y, **QUIET)
    np.savez(tmp_path / "weights.npz", *source.get_weights())
    other.set_weights(np.load(tmp_path / "weights.npz").values())

    assert np.array_equal(other.predict(x), source.predict(x)) and other.scale_target
    with pytest.raises(ValueError, match="scales its target"):
        source.set_weights(make_stateful_regressor(scale_target=False).get_weights())


@pytest.mark.parametrize("get_owner", [lambda trainer: trainer, lambda trainer: trainer.model])
def test_trainable_freezes_and_unfreezes_every_layer(get_owner, table):
    trainer = make_stateful_regressor()
    get_owner(trainer).trainable = False
    assert not any(layer.trainable for layer in trainer.model.layers) and not trainer.trainable
    with pytest.raises(ValueError, match="nothing to train"):
        trainer.fit(*table[:2], **QUIET)
    get_owner(trainer).trainable = True
    trainer.fit(*table[:2], **QUIET)
    assert trainer.optimizer.iterations == 4


def test_multidimensional_rows_train_like_flattened_rows(table, on):
    x, y, _ = table
    layers = [mlp.Dropout(0.1), mlp.Flatten(), mlp.Dense(1)]
    multidimensional, flat = (
        mlp.Trainer(mlp.MLP(n, layers), "mse", seed=0, **on) for n in [(2, 2), 4]
    )
    multidimensional.fit(x.reshape(-1, 2, 2, 1), y, **QUIET)
    flat.fit(x, y, **QUIET)

    assert np.array_equal(multidimensional.predict(x.reshape(-1, 2, 2)), flat.predict(x))
    assert multidimensional.model(x.reshape(-1, 2, 2)).numpy() == pytest.approx(
        flat.predict(x), abs=1e-6
    )
    with pytest.raises(ValueError, match=r"Put Flatten\(\) before it"):
        mlp.MLP((2, 2), [mlp.Dense(1)])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: make_regressor().model.compile(loss="mse"), "mlp.Trainer.*mlp.keras.Sequential"),
        (lambda: make_regressor().model.compile(), "mlp.Trainer"),
        (lambda: make_regressor().model.fit, "mlp.Trainer"),
        (lambda: make_regressor().model.add, "mlp.keras.Sequential"),
        (lambda: mlp.Sequential, "from mlp import keras"),
        (lambda: mlp.MLP([mlp.Dense(1)]), "number of input columns first"),
        (lambda: make_regressor().fit((np.ones((9, 2)), np.ones((9, 2))), np.ones(9)), "one input"),
        (lambda: mlp.Dense(1, kernel_initializer=None), "None. Choose from"),
    ],
)
def test_keras_idioms_raise_errors_that_name_the_mlp_equivalent(invalid_call, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        invalid_call()


def test_models_copy_their_layers_and_built_layers_keep_weights(table):
    layers = [mlp.Dense(8, "relu"), mlp.Dense(1)]
    first, second = make_regressor(layers=layers), make_regressor(layers=layers)
    first.fit(*table[:2], **QUIET)
    reused = make_regressor(layers=[first.model.layers[0], mlp.Dense(1)], seed=9)

    assert np.array_equal(second.get_weights()[0], make_regressor().get_weights()[0])
    assert np.array_equal(reused.get_weights()[0], first.get_weights()[0])


def test_module_and_state_dict_preserve_target_scaling(table):
    x, y, _ = table
    trainer = make_stateful_regressor()
    trainer.fit(x, 200_000 + 1000 * y, **QUIET)
    file = io.BytesIO()
    torch.save(trainer.model.state_dict(), file)
    restored = make_stateful_regressor(scale_target=False, seed=1).model.eval()
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))

    for model in (trainer.model, restored):
        assert model(torch.tensor(x)).detach().numpy() == pytest.approx(trainer.predict(x))
    with pytest.raises(RuntimeError, match="target_scale"):
        restored.load_state_dict(make_stateful_regressor().model.state_dict())


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "at least one layer"),
        ([mlp.Dropout(0.1)] * 1001, "at most 1,000"),
        ([mlp.Dense(10**6), mlp.Dense(10**6)], "limit is 500,000,000"),
        ([mlp.Dense(1, name="a"), mlp.Dense(1, name="a")], "Two layers are named 'a'"),
        ([torch.nn.Linear(4, 1)], "not an mlp layer"),
        (list(mlp.MLP(3, [mlp.Dense(1)]).layers), "built for 3 inputs"),
    ],
)
def test_invalid_architectures_are_rejected(layers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mlp.MLP(4, layers)
