"""A workload through mlp's public interface."""

from typing import Any

import numpy as np
import with_torch
from workloads import Workload

import mlp


def build(work: Workload, foreign: bool = False, **options: Any) -> mlp.Trainer:
    layers: list[Any] = []
    for width in work.hidden:
        layers.append(mlp.Dense(width, "relu"))
        if work.batch_norm:
            layers.append(mlp.BatchNormalization())
        if work.dropout:
            layers.append(mlp.Dropout(work.dropout))
    layers.append(mlp.Dense(work.units, work.activation))
    model = with_torch.build(work) if foreign else mlp.MLP(work.x.shape[1], layers)
    optimizer = (mlp.Adam if work.optimizer == "adam" else mlp.RMSprop)(work.learning_rate)
    from_logits = True if foreign and work.activation else None
    return mlp.Trainer(
        model, work.loss, optimizer, work.metrics, seed=0, from_logits=from_logits, **options
    )


def run(work: Workload, **options: Any) -> float:
    fit: dict[str, Any] = {"epochs": work.epochs, "batch_size": work.batch_size, "verbose": 0}
    if len(work.splits) > 1:
        result = mlp.cross_validate(
            lambda: build(work, **options),
            work.x,
            work.y,
            work.splits,
            curves=work.validates,
            **fit,
        )
        return float(np.mean(result.scores["loss"]))
    trainer, (train, held) = build(work, **options), work.splits[0]
    validation = work.x[held], work.y[held]
    callbacks = [mlp.EarlyStopping(patience=work.epochs)] if work.watches else []
    trainer.fit(
        work.x[train], work.y[train], validation_data=validation, callbacks=callbacks, **fit
    )
    return trainer.evaluate(*validation)["loss"]
