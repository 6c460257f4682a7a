"""Custom modules, losses and metrics."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, r2_score
from torch import nn
from trainers import (
    QUIET,
    flatten_weights,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_torch_module,
    script_log_values,
)

import mlp

CPU = {"device": "cpu", "seed": 0}


def test_a_module_trains_as_in_a_plain_torch_loop(table):
    x, y = map(torch.tensor, table[:2])
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    reference = copy.deepcopy(module)
    optimizer = torch.optim.SGD(reference.parameters(), 0.05, momentum=0.5)
    for rows in torch.arange(120).split(50) * 2:
        optimizer.zero_grad()
        nn.functional.mse_loss(reference(x[rows])[:, 0], y[rows]).backward()
        optimizer.step()

    trainer = mlp.Trainer(module, "mse", mlp.SGD(0.05, momentum=0.5), **CPU)
    trainer.fit(x, y, 50, 2, shuffle=False, validation_data=(x, y), **QUIET)
    assert trainer.engine == "autograd" and not module.training
    assert trainer.predict(x) == pytest.approx(reference.eval()(x).detach().numpy(), abs=1e-4)


def test_trainer_seed_determines_torch_dropout(table):
    def train_model(seed):
        torch.rand(1)
        state = torch.get_rng_state()
        trainer = mlp.Trainer(copy.deepcopy(module), "mse", seed=seed, device="cpu")
        trainer.fit(*table[:2], shuffle=False, **QUIET)
        assert torch.equal(torch.get_rng_state(), state)
        return trainer

    module = make_torch_module()
    assert have_same_weights(train_model(0), train_model(0)) and not have_same_weights(
        train_model(0), train_model(1)
    )


def test_early_stopping_restores_a_module_s_buffers_too(table):
    stopped = mlp.Trainer(make_torch_module(), "mse", **CPU)
    two_epoch_trainer = copy.deepcopy(stopped)
    callbacks = [script_log_values([3, 1, 2], "loss"), mlp.EarlyStopping("loss")]
    stopped.fit(*table[:2], epochs=3, callbacks=callbacks, **QUIET)
    two_epoch_trainer.fit(*table[:2], epochs=2, **QUIET)

    assert have_same_weights(stopped, two_epoch_trainer)


def test_a_module_resumes_exactly_from_its_file(table, tmp_path):
    def make_module():
        module = make_torch_module()
        module.register_buffer("mask", torch.tensor([-torch.inf]))
        return module

    trainer, path = (
        mlp.Trainer(make_module(), "mse", "adam", scale_target=True, **CPU),
        tmp_path / "m",
    )
    trainer.fit(*table[:2], epochs=2, **QUIET)
    trainer.save(path)
    loaded = mlp.load(path, model=make_module(), device="cpu")
    for each in (trainer, loaded):
        each.fit(*table[:2], epochs=2, **QUIET)

    assert np.array_equal(loaded.predict(table[0]), trainer.predict(table[0]))
    with pytest.raises(ValueError, match="pass model="):
        mlp.load(path)
    with pytest.raises(ValueError, match="does not fit the model"):
        mlp.load(path, model=make_torch_module(2))


@pytest.mark.parametrize(
    ("units", "loss", "activation"),
    [(1, "bce", nn.Sigmoid()), (2, "sparse_categorical_crossentropy", nn.Softmax(1))],
)
def test_logits_and_probabilities_give_the_same_classifier(units, loss, activation, table):
    x, _, y = table
    linear = nn.Linear(4, units)
    activated = nn.Sequential(copy.deepcopy(linear), activation)
    with pytest.raises(ValueError, match="from_logits is required"):
        mlp.Trainer(linear, loss)

    trainers = [
        mlp.Trainer(m, loss, "sgd", from_logits=m is linear, **CPU) for m in (linear, activated)
    ]
    for trainer in trainers:
        trainer.fit(x, y, epochs=2, **QUIET)
        expected = log_loss(y, trainer.predict(x)[:, -1])
        assert trainer.evaluate(x, y)["loss"] == pytest.approx(expected, rel=1e-4)
    assert trainers[0].predict(x) == pytest.approx(trainers[1].predict(x), abs=1e-5)


@pytest.mark.parametrize(
    ("units", "custom"),
    [
        (1, nn.BCELoss()),
        (1, nn.BCEWithLogitsLoss()),
        (2, nn.CrossEntropyLoss()),
        (2, nn.functional.cross_entropy),
        (2, lambda p, y: -p[torch.arange(len(y)), y].log()),
    ],
)
def test_torch_cross_entropies_do_not_apply_the_activation_twice(units, custom, table):
    x, _, y = table
    trainer, built_in = make_classifier(units, loss=custom), make_classifier(units)
    histories = [each.fit(x, y, 50, 2, **QUIET) for each in (trainer, built_in)]

    assert histories[0]["loss"] == pytest.approx(histories[1]["loss"], rel=1e-4)
    assert trainer.predict(x) == pytest.approx(built_in.predict(x), abs=1e-4)


def test_custom_per_row_loss_supports_sample_weights_and_target_scaling(table):
    def make_trainer(loss):
        return mlp.Trainer(mlp.MLP(4, [mlp.Dense(1)]), loss, "sgd", scale_target=True, **CPU)

    x, y, weights = table[0], 100 * table[1], np.linspace(0, 2, 120)
    custom, built_in = (
        make_trainer(lambda prediction, target: abs(prediction - target)),
        make_trainer("mae"),
    )
    losses = [t.fit(x, y, sample_weight=weights, **QUIET)["loss"] for t in (custom, built_in)]

    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert flatten_weights(custom) == pytest.approx(flatten_weights(built_in), abs=1e-5)
    with pytest.raises(ValueError, match="a value per row"):
        make_trainer(nn.L1Loss()).fit(x, y, sample_weight=weights)


def test_custom_loss_and_metrics_must_be_passed_to_load(table, tmp_path):
    def max_error(target, prediction):
        return abs(target - prediction).max()

    trainer = mlp.Trainer(make_regressor().model, nn.L1Loss(), metrics=["mae", max_error], **CPU)
    trainer.save(path := tmp_path / "model.safetensors")

    with pytest.raises(ValueError, match="pass loss="):
        mlp.load(path)
    with pytest.warns(UserWarning, match="max_error"):
        mlp.load(path, loss=nn.L1Loss())
    loaded = mlp.load(path, loss=nn.L1Loss(), metrics=["mae", max_error], device="cpu")
    assert loaded.evaluate(*table[:2]) == trainer.evaluate(*table[:2])
    with pytest.raises(ValueError, match="higher or a lower 'max_error'"):
        trainer.fit(*table[:2], callbacks=[mlp.EarlyStopping("max_error")])


class HalvedMLP(mlp.MLP):
    def forward(self, x):
        return super().forward(x) / 2


@pytest.mark.parametrize(
    "wrap", [lambda layers: HalvedMLP(4, layers), lambda layers: nn.Sequential(mlp.MLP(4, layers))]
)
def test_an_mlp_inside_a_module_is_seeded_adapted_and_scaled_once(wrap, table):
    def train_model():
        model = wrap([mlp.Normalization(), mlp.Dense(1)])
        trainer = mlp.Trainer(model, "mse", mlp.SGD(0.2), scale_target=True, **CPU)
        trainer.fit(x, y, epochs=10, **QUIET)
        return trainer

    x, y = 1000 + 50 * table[0], 200_000 + 30_000 * table[1]
    assert r2_score(y, train_model().predict(x)) > 0.95
    assert have_same_weights(train_model(), train_model())


class PostprocessedLinear(nn.Linear):
    def __init__(self, postprocess):
        super().__init__(4, 1)
        self.postprocess = postprocess

    def forward(self, x):
        return self.postprocess(super().forward(x))


def test_a_module_may_return_a_vector(table):
    x, y, _ = table
    trainer = mlp.Trainer(PostprocessedLinear(torch.ravel), "mse", **CPU)

    assert trainer.evaluate(x, y)["loss"] == pytest.approx(
        ((trainer.predict(x)[:, 0] - y) ** 2).mean()
    )


@pytest.mark.parametrize(
    ("module", "loss", "options", "message"),
    [
        (nn.Linear(3, 1), "mse", {}, "cannot take rows of 4 columns"),
        (nn.Linear(4, 1).double(), "mse", {}, r"model.float\(\)"),
        (nn.LazyLinear(1), "mse", {}, "Call the module once"),
        (nn.Sequential(mlp.Dense(1)), "mse", {}, "Wrap it in mlp.MLP"),
        (nn.ReLU(), lambda p, y: p.sum(), {}, "nothing to train"),
        (PostprocessedLinear(lambda out: (out, out)), "mse", {}, "must return a tensor"),
        (
            PostprocessedLinear(lambda out: out + 99),
            "bce",
            {"from_logits": False},
            "not probabilities",
        ),
        (nn.Linear(4, 1), lambda p, y: 1.0, {}, "must return a tensor"),
        (nn.Linear(4, 1), lambda p, y: (p - y[:, 0]) ** 2, {}, "must return a tensor"),
        (make_torch_module(), "mse", {}, "a batch has one row.*batch_size"),
    ],
)
def test_invalid_modules_and_losses_are_rejected_before_training(
    module, loss, options, message, table
):
    with pytest.raises(ValueError, match=message):
        trainer = mlp.Trainer(module, loss, **options)
        trainer.fit(table[0], table[2], 17, callbacks=[script_log_values([])], **QUIET)
