"""One Keras program, on Keras or on mlp.keras. KERAS_BACKEND chooses Keras's back end."""

import importlib
from typing import Any

import numpy as np
from workloads import Workload


def run(work: Workload, library: str = "keras", verbose: int | str = 0) -> float:
    keras = importlib.import_module(library)
    keras.utils.set_random_seed(0)
    return float(np.mean([_fit_split(keras, verbose, work, *split) for split in work.splits]))


def _fit_split(
    keras: Any, verbose: int | str, work: Workload, train: np.ndarray, holdout: np.ndarray
) -> float:
    model = keras.Sequential([keras.Input(work.x.shape[1:])])
    for width in work.hidden:
        model.add(keras.layers.Dense(width, "relu"))
        if work.batch_norm:
            model.add(keras.layers.BatchNormalization())
        if work.dropout:
            model.add(keras.layers.Dropout(work.dropout))
    model.add(keras.layers.Dense(work.units, work.activation))
    optimizer = keras.optimizers.Adam if work.optimizer == "adam" else keras.optimizers.RMSprop
    loss = "binary_crossentropy" if work.loss == "bce" else work.loss
    model.compile(optimizer(work.learning_rate), loss, metrics=work.metrics)
    validation = work.x[holdout], work.y[holdout]
    early_stopping = keras.callbacks.EarlyStopping(patience=work.epochs, restore_best_weights=True)
    model.fit(
        *(work.x[train], work.y[train], work.batch_size, work.epochs),
        verbose=verbose,
        validation_data=validation if work.validates else None,
        validation_batch_size=8192,
        callbacks=[early_stopping] if work.watches else [],
    )
    return model.evaluate(*validation, batch_size=8192, verbose=0, return_dict=True)["loss"]
