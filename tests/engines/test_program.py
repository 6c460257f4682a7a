"""The lowering, and programs that no chain of layers gives."""

import numpy as np
import pytest
import torch
from trainers import QUIET

import mlp
from mlp.engines import selection
from mlp.engines.program import operations
from mlp.engines.program.lowering import ProgramBuilder, lower_network
from mlp.training.trainer import get_learner


def test_a_layer_without_a_lowering_raises():
    trainer = mlp.Trainer(mlp.MLP(2, [mlp.AlphaDropout(0.1), mlp.Dense(1)]), "mse", device="cpu")
    with pytest.raises(TypeError, match="AlphaDropout has no lowering"):
        lower_network(get_learner(trainer).engine().config)


def test_a_residual_program_trains_as_autograd_does(compiled, table, monkeypatch):
    def lower_residual(config):
        builder, layers = ProgramBuilder(config.state, 4), config.network.layers
        hidden = builder.add_layer(layers[0], 0, builder.buffers[0])
        total = builder.add_operation(operations.Copy, builder.add_layer(layers[1], 1, hidden))
        builder.add_operation(operations.Copy, hidden, output=total, accumulate=True)
        program = builder.build(
            builder.add_layer(layers[2], 2, total), config.loss, from_logits=False
        )
        assert any(backward.accumulate for backward in program.backward)
        return program

    model = mlp.MLP(4, [mlp.Dense(6, "relu"), mlp.Dense(6, "tanh"), mlp.Dense(1)], seed=0)
    weights = [torch.tensor(array, requires_grad=True) for array in model.get_weights()]
    x, y = torch.tensor(table[0][:20]), torch.tensor(table[1][:20])
    hidden = (x @ weights[0] + weights[1]).relu()
    outputs = (hidden + (hidden @ weights[2] + weights[3]).tanh()) @ weights[4] + weights[5]
    gradients = torch.autograd.grad((outputs[:, 0] - y).square().mean(), weights)

    monkeypatch.setattr(selection, "lower_network", lower_residual)
    monkeypatch.setattr("mlp.engines.cuda.self_check.verify_executor", lambda *_, **__: None)
    mlp.Trainer(model, "mse", mlp.SGD(0.1), **compiled).fit(x, y, **QUIET)

    for actual, weight, gradient in zip(model.get_weights(), weights, gradients, strict=True):
        np.testing.assert_allclose(actual, (weight - 0.1 * gradient).detach(), atol=1e-6)
