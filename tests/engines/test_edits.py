"""However a model is edited and its rows lie in memory, it gives its own numbers or an error."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from trainers import QUIET, HookCallback, flatten_weights, have_same_weights, make_regressor

import mlp
from mlp import activations
from mlp.data.rows import Rows
from mlp.engines.interface import RunSpec
from mlp.training.trainer import get_learner

REFUSALS = (ValueError, TypeError)
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 5)).astype(np.float32), RNG.random(60) > 0.5


def create_network():
    layers = [mlp.Normalization(), mlp.Dense(20, "relu"), mlp.BatchNormalization(epsilon=0.1)]
    layers += [mlp.Dense(20, "tanh", kernel_regularizer="l2"), mlp.Dense(6), mlp.LeakyReLU()]
    return mlp.MLP(5, [*layers, mlp.Dense(1, "sigmoid")], seed=0)


def choose_dense(model, rng, last=False):
    found = [layer for layer in model.layers if isinstance(layer, mlp.Dense)]
    return found[rng.integers(len(found) - (not last and len(found) > 1))]


def choose_index(model, rng):
    return int(rng.integers(len(model.layers)))


def build_layer(layer, width):
    return mlp.MLP(width, [layer], seed=0).layers[0]


def prune_a_unit(model, rng):
    *_, before, after = (layer for layer in model.layers if isinstance(layer, mlp.Dense))
    before.kernel, before.bias = nn.Parameter(before.kernel[:, 1:]), nn.Parameter(before.bias[1:])
    if rng.random() < 0.7:
        after.kernel.data = after.kernel.data[1:]


def change_data(name, change):
    def edit(model, rng):
        weight = getattr(choose_dense(model, rng, last=True), name)
        weight.data = change(weight.data)

    return edit


def set_on_dense(name, value):
    return lambda model, rng: setattr(choose_dense(model, rng), name, value)


def create_insertion(make):
    return lambda model, rng: model.layers.create_insertion(choose_index(model, rng), make())


def swap_layers(model, rng):
    i, j = choose_index(model, rng), choose_index(model, rng)
    model.layers[i], model.layers[j] = model.layers[j], model.layers[i]


def replace_forward(model, rng):
    layer = choose_dense(model, rng, last=True)
    layer.forward = lambda x: 0.5 * mlp.Dense.forward(layer, x)


EDITS = {
    "delete": lambda model, rng: model.layers.__delitem__(choose_index(model, rng)),
    "swap": swap_layers,
    "repeat a layer": lambda model, rng: model.layers.create_insertion(3, model.layers[3]),
    "prune a unit": prune_a_unit,
    "narrow a kernel in place": change_data("kernel", lambda w: w[:, :-1]),
    "shorten a kernel in place": change_data("kernel", lambda w: w[:-1]),
    "transpose in place": change_data("kernel", torch.t),
    "expand one column": change_data("kernel", lambda w: w[:, :1].expand_as(w)),
    "one bias for all": change_data("bias", lambda w: w[:1]),
    "no bias": set_on_dense("bias", None),
    "other activation": set_on_dense("activation", "elu"),
    "no activation": set_on_dense("activation", None),
    "a module as activation": set_on_dense("activation", nn.Tanh()),
    "a regulariser by name": set_on_dense("kernel_regularizer", "l1"),
    "weight norm": lambda m, rng: parametrizations.weight_norm(choose_dense(m, rng), "kernel"),
    "other regulariser": set_on_dense("kernel_regularizer", mlp.L1L2(0.01)),
    "a constraint": set_on_dense("kernel_constraint", mlp.constraints.MaxNorm(0.5)),
    "freeze": set_on_dense("trainable", False),
    "a spare parameter": lambda m, rng: setattr(
        choose_dense(m, rng), "w", nn.Parameter(torch.ones(3))
    ),
    "tie biases": lambda model, rng: setattr(
        choose_dense(model, rng), "bias", choose_dense(model, rng).bias
    ),
    "other slope": lambda model, rng: setattr(model.layers[-2], "negative_slope", 0.9),
    "no beta": lambda model, rng: setattr(model.layers[2], "beta", None),
    "insert an activation": create_insertion(lambda: mlp.Activation("swish")),
    "insert an unbuilt layer": create_insertion(lambda: mlp.Dense(20)),
    "insert a built layer": create_insertion(lambda: build_layer(mlp.Dense(20, "gelu"), 20)),
    "insert a torch module": create_insertion(nn.Tanh),
    "append a wider head": lambda model, rng: model.layers.append(
        build_layer(mlp.Dense(9, "sigmoid"), 1)
    ),
    "hook a layer": lambda m, rng: m.layers[-1].register_forward_hook(lambda *a: a[2] * 0.5),
    "hook the model": lambda m, rng: m.register_forward_pre_hook(lambda _, a: a[0] + 1),
    "hook a gradient": lambda m, rng: choose_dense(m, rng).kernel.register_hook(lambda g: g * 0),
    "replace forward": replace_forward,
    "torch's pruning": lambda m, rng: prune.l1_unstructured(choose_dense(m, rng), "kernel", 0.3),
    "parametrise": lambda m, rng: parametrize.register_parametrization(
        choose_dense(m, rng), "kernel", nn.Tanh()
    ),
    "double": lambda model, rng: choose_dense(model, rng).double(),
}


def train_edited_model(names, seed, hook, engine, path):
    """Return the weights after training on with these edits, or None if that is refused."""

    def edit(trainer, *_):
        rng = np.random.default_rng(seed)
        while pending:
            try:
                EDITS[pending.pop()](trainer.model, rng)
            except (AttributeError, LookupError, RuntimeError, *REFUSALS):
                continue  # An earlier edit has removed what this one needs.

    pending, model = list(names), create_network()
    trainer = mlp.Trainer(
        model, "bce", mlp.SGD(0.05, 0.5), ["acc"], seed=0, device="cpu", engine=engine
    )
    fit = {"batch_size": 25, "epochs": 2, "validation_data": (X, Y)} | QUIET
    trainer.fit(X, Y, **fit)
    callbacks = (
        [HookCallback(**{hook: edit}), mlp.EarlyStopping(patience=9)] if hook else edit(trainer)
    )
    try:
        trainer.fit(X, Y, callbacks=callbacks, **fit)
        predicted = trainer.predict(X)
    except REFUSALS:
        return None
    except RuntimeError:  # With hooks, only torch can tell that the layers do not fit.
        with pytest.raises(RuntimeError):
            model(torch.tensor(X))
        return None
    assert predicted == pytest.approx(model(torch.tensor(X)).detach().numpy(), abs=1e-5)
    trainer.save(path)
    try:
        loaded = mlp.load(path, device="cpu")
    except ValueError as error:
        assert "pass model=" in str(error)
        loaded = mlp.load(path, device="cpu", model=model)
    if not {"hook a layer", "hook the model"} & set(names):  # A file holds no hooks.
        assert loaded.predict(X) == pytest.approx(predicted, abs=1e-5)
    return flatten_weights(trainer)


HOOKS = [None, "epoch_begin", "epoch_end", "train_batch_end", "test_begin", "train_end"]


@pytest.mark.parametrize("seed", range(4 * len(EDITS)))
def test_an_edited_model_trains_as_on_autograd_and_predicts_as_its_forward(seed, tmp_path):
    rng = np.random.default_rng(seed)
    others = rng.choice(list(EDITS), 0 if seed < 2 * len(EDITS) else rng.integers(1, 3))
    names, hook = [list(EDITS)[seed % len(EDITS)], *others], HOOKS[rng.integers(len(HOOKS))]
    got, expected = (
        train_edited_model(names, seed, hook, e, tmp_path / "m") for e in ("auto", "autograd")
    )

    assert (got is None) == (expected is None), names
    if got is not None:
        assert got == pytest.approx(expected, abs=2e-4), names


def test_a_pruned_model_stays_compiled_and_a_broken_one_names_its_layer(tmp_path):
    trainer = mlp.Trainer(create_network(), "bce", device="cpu")
    prune_a_unit(trainer.model, np.random.default_rng(0))
    trainer.fit(X, Y, **QUIET)
    assert (trainer.engine, trainer.model.layers[4].units) == ("compiled", 5)

    del trainer.model.layers[4]
    for call in (lambda: trainer.predict(X), lambda: trainer.save(tmp_path / "m")):
        with pytest.raises(ValueError, match="'dense_3'.*20 inputs"):
            call()
    assert not list(tmp_path.iterdir())


def test_options_that_are_set_later_are_read_as_the_constructor_reads_them():
    layer = create_network().layers[1]
    layer.activation, layer.kernel = "silu", nn.Parameter(layer.kernel)
    with pytest.raises(ValueError, match="Unknown activation"):
        layer.activation = nn.Tanh()

    assert layer.activation == "swish"


def packed(x, path, dtype):
    records = np.zeros(len(x), [("flag", "u1"), ("x", dtype, x.shape[1:])])
    records["x"] = x
    np.save(path, records)
    return np.load(path, mmap_mode="r")["x"]


def offset_by_a_byte(x, path, dtype):
    path.write_bytes(b"!" + x.astype(dtype).tobytes())
    return np.memmap(path, dtype, "r", offset=1, shape=x.shape)


def every_other(x, path, dtype):
    np.save(path, np.repeat(x[::-1], 2, axis=-1).astype(dtype))
    return np.load(path, mmap_mode="r")[::-1, ::2]


@pytest.mark.parametrize("dtype", ["<f4", "<f8", ">f4"])
@pytest.mark.parametrize("lay_out", [packed, offset_by_a_byte, every_other])
@pytest.mark.parametrize("view", [lambda a: a, np.asarray], ids=["map", "array"])
def test_every_memory_layout_gives_the_same_numbers(view, lay_out, dtype, table, on, tmp_path):
    x, y = table[0], table[1][:, None]
    odd_x, odd_y = (view(lay_out(a, tmp_path / f"{a.size}.npy", dtype)) for a in (x, y))
    trainer, plain = make_regressor(**on), make_regressor(**on)
    trainer.fit(odd_x, odd_y, sample_weight=abs(odd_y), validation_data=(odd_x, odd_y), **QUIET)
    plain.fit(x, y, sample_weight=abs(y), validation_data=(x, y), **QUIET)

    assert have_same_weights(trainer, plain) and trainer.history.history == plain.history.history
    for rows in (slice(None), slice(7, 8)):
        assert np.array_equal(trainer.predict(odd_x[rows]), plain.predict(x[rows]))


@pytest.mark.parametrize(
    "change",
    [
        {"x": X[:, :4]},
        {"index": np.arange(60) + 1},
        {"index": np.arange(60, dtype=np.int32)},
        {"y": np.full((60, 1), 3, np.float32)},
        {"y": np.zeros((60, 3), np.float32)},
        {"y": np.zeros((60, 2), np.float32)[:, :1]},
        {"weights": np.ones(59, np.float32)},
    ],
)
def test_the_engine_itself_refuses_rows_that_its_kernels_would_misread(change):
    model = mlp.MLP(5, [mlp.Dense(3, "softmax")])
    trainer = mlp.Trainer(model, "sparse_categorical_crossentropy", device="cpu", engine="compiled")
    engine = get_learner(trainer).engine(trains=True)
    rows = Rows(**{"x": X, "index": np.arange(60), "y": np.zeros((60, 1), np.float32)} | change)
    run = RunSpec(engine, rows, batch_size=8, shuffle=True, recorded_units=3)
    for call in (lambda: engine.create_scorer(rows), lambda: engine.create_executor([run])):
        with pytest.raises(ValueError, match="model"):
            call()


# The first step of each recipe in docs/architecture.md.


class Shift(mlp.layers.Layer):
    def __init__(self, start=1.0, *, name=None, trainable=True):
        super().__init__(name=name, trainable=trainable)
        self.start = start

    def shapes(self, n_inputs):
        return {"offset": (n_inputs,)}

    def reset(self, rng):
        nn.init.constant_(self.offset, self.start)

    def logits(self, x):
        return x + self.offset


@pytest.mark.parametrize("module", [__name__, "mlp.layers.dense"])
def test_a_new_layer_runs_on_autograd_and_once_listed_is_saved(module, monkeypatch, tmp_path):
    monkeypatch.setattr(Shift, "__module__", module)
    monkeypatch.setitem(mlp.layers.LAYERS, "Shift", Shift)
    trainer = mlp.Trainer(mlp.MLP(5, [Shift(2.0)]), "mse", mlp.SGD(0.5), device="cpu")
    assert trainer.predict(X) == pytest.approx(X + 2)
    trainer.fit(X, X - 1, epochs=30, **QUIET)
    trainer.save(tmp_path / "m")

    assert trainer.engine == "autograd"
    assert mlp.load(tmp_path / "m").predict(X) == pytest.approx(X - 1, abs=1e-3)


def test_a_new_activation_runs_on_autograd(monkeypatch):
    monkeypatch.setitem(activations.ACTIVATIONS, "sine", torch.sin)
    trainer = mlp.Trainer(mlp.MLP(5, [mlp.Activation("sine")]), "mse", device="cpu")

    assert trainer.predict(X) == pytest.approx(np.sin(X), abs=1e-6)


class Fourth(mlp.losses.Loss):
    name = "fourth"

    def __call__(self, outputs, y):
        return (outputs - y).pow(4).mean(1)


@pytest.mark.parametrize("scale_target", [False, True])
@pytest.mark.parametrize("module", [__name__, "mlp.losses.regression"])
def test_a_new_loss_runs_on_autograd(module, scale_target, monkeypatch, table):
    monkeypatch.setattr(Fourth, "__module__", module)
    monkeypatch.setitem(mlp.losses.LOSSES, "fourth", Fourth)
    x, y, _ = table
    trainer = mlp.Trainer(make_regressor().model, "fourth", device="cpu", scale_target=scale_target)
    losses = trainer.fit(x, y, epochs=3, **QUIET)["loss"]

    expected = ((trainer.predict(x)[:, 0] - y) ** 4).mean()
    assert trainer.evaluate(x, y)["loss"] == pytest.approx(expected) and losses[-1] < losses[0]


class SignDescent(mlp.optimizers.Optimizer):
    @staticmethod
    def rule(gradient, slots, step, fixed, variant, sqrt, maximum):
        return gradient / abs(gradient) * step.rate, slots


@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential])
def test_a_new_optimizer_runs_on_autograd_and_is_passed_again_on_loading(wrap, tmp_path):
    model = wrap(mlp.MLP(1, [mlp.Dense(1, use_bias=False, kernel_initializer="ones")]))
    trainer = mlp.Trainer(model, "mse", SignDescent(0.125), device="cpu")
    trainer.fit([1], [9], epochs=3, **QUIET)
    trainer.save(tmp_path / "m")
    loaded = mlp.load(tmp_path / "m", model=copy.deepcopy(model), optimizer=SignDescent(0.125))
    loaded.fit([1], [9], **QUIET)

    assert (trainer.predict([1]).item(), loaded.predict([1]).item()) == (1.375, 1.5)
    with pytest.warns(UserWarning, match="pass optimizer="):
        mlp.load(tmp_path / "m", model=model)


def test_a_new_metric_is_known_by_its_name(monkeypatch, table):
    monkeypatch.setitem(mlp.metrics.METRICS, "worst", lambda y, outputs: abs(y - outputs).max())
    x, y, _ = table
    trainer = make_regressor(metrics=["worst"])

    assert trainer.evaluate(x, y)["worst"] == abs(trainer.predict(x)[:, 0] - y).max()
