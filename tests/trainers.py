"""Small trainers and checks that several test files share."""

from types import MethodType

import numpy as np
from torch import nn

import mlp

QUIET = {"verbose": 0}


def make_regressor(optimizer="adam", metrics=None, *, layers=None, **options):
    layers = layers or [mlp.Dense(8, "relu"), mlp.Dense(1)]
    options = {"seed": 0, "device": "cpu"} | options
    return mlp.Trainer(mlp.MLP(4, layers), "mse", optimizer, metrics, **options)


def make_classifier(units=1, metrics=("accuracy",), *, loss=None, **options):
    last = mlp.Dense(units, "sigmoid" if units == 1 or loss == "bce" else "softmax")
    loss = loss or ("bce" if units == 1 else "sparse_categorical_crossentropy")
    model = mlp.MLP(4, [mlp.Dense(8, "tanh"), last])
    options = {"seed": 0, "device": "cpu"} | options
    return mlp.Trainer(model, loss, mlp.Adam(0.02), metrics, **options)


def make_stateful_regressor(optimizer=None, **options):
    """A regressor with every kind of state: scaling, moving averages, dropout and slots."""
    layers = [
        mlp.Normalization(),
        mlp.Dense(8, "relu", kernel_regularizer="l2"),
        mlp.BatchNormalization(momentum=0.8),
        mlp.Dropout(0.2),
        mlp.Dense(1),
    ]
    optimizer = optimizer or mlp.Adam(0.01, amsgrad=True, clipnorm=1.0, weight_decay=0.01)
    return make_regressor(optimizer, ["mae"], layers=layers, **{"scale_target": True} | options)


def make_torch_module(units=1):
    return nn.Sequential(
        nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, units)
    )


def flatten_weights(trainer):
    """Every number in the model, as one vector."""
    entries = trainer.model.state_dict().values()
    return np.concatenate([entry.cpu().numpy().ravel() for entry in entries])


def have_same_weights(first, second):
    return np.array_equal(flatten_weights(first), flatten_weights(second))


class HookCallback(mlp.Callback):
    """A callback made of functions, which get the trainer first: `HookCallback(epoch_end=...)`."""

    def __init__(self, **hooks):
        for name, hook in hooks.items():
            method = MethodType(
                lambda self, *arguments, hook=hook: hook(self.model, *arguments), self
            )
            setattr(self, f"on_{name}", method)


def script_log_values(values, name="val_loss"):
    """Replace one log entry, for the callbacks that come later."""
    return HookCallback(epoch_end=lambda trainer, epoch, logs: logs.update({name: values[epoch]}))
