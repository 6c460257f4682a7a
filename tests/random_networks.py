"""Seeded random networks with their data, to compare one engine with another."""

import copy

import numpy as np

import mlp
from mlp.activations import ACTIVATIONS

LOSSES = [
    *("mse", "mae", "huber", "quantile", "log_cosh", "mape", "msle", "poisson"),
    *("bce", "categorical_crossentropy", "sparse_categorical_crossentropy") * 2,
]
OBJECTS = {"huber": mlp.Huber(0.6), "quantile": mlp.losses.Quantile(0.8)}
SMOOTHED = {
    "bce": mlp.losses.BinaryCrossentropy(label_smoothing=0.2),
    "categorical_crossentropy": mlp.losses.CategoricalCrossentropy(label_smoothing=0.2),
}


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def generate_optimizer(rng):
    clip = choose_option(
        rng, [{}, {}, {"clipnorm": 0.1}, {"global_clipnorm": 0.2}, {"clipvalue": 0.02}]
    )
    options = clip | choose_option(rng, [{}, {"weight_decay": 0.1}])
    # With a tiny epsilon, a gradient that is zero but for rounding would become a full step.
    adaptive = options | {"epsilon": 1e-3}
    return choose_option(
        rng,
        [
            mlp.SGD(0.02, **options),
            mlp.SGD(0.01, 0.8, nesterov=rng.random() < 0.5, **options),
            mlp.RMSprop(0.003, **adaptive),
            mlp.RMSprop(0.002, momentum=0.5, centered=rng.random() < 0.5, **adaptive),
            mlp.Adam(0.003, amsgrad=rng.random() < 0.5, **adaptive),
            mlp.AdamW(0.003, beta_2=0.9, **adaptive),
            mlp.Nadam(mlp.optimizers.schedules.CosineDecay(0.003, 9), **adaptive),
            mlp.Adamax(0.003, decay=0.1, **adaptive),
            mlp.Adagrad(0.01, **options),
            mlp.Adadelta(0.1, **adaptive),
        ],
    )


def generate_layer(rng):
    bounded = [name for name in ACTIVATIONS if name != "exponential"]
    activation, trainable = choose_option(rng, [*bounded, mlp.LeakyReLU(0.1)]), rng.random() < 0.85
    penalty = choose_option(rng, [None, None, "l2", mlp.L1L2(0.002, 0.003)])
    width = choose_option(rng, [2, 3, 7, 16, 17, 33, 50, 70, 131])
    dense = mlp.Dense(
        width, activation, True, "he_normal", "uniform", penalty, penalty, trainable=trainable
    )
    return choose_option(
        rng,
        [
            *[dense] * 3,
            mlp.Dense(width, "relu", use_bias=False),
            mlp.Activation(activation),
            mlp.Dropout(rng.uniform(0, 0.6)),
            mlp.BatchNormalization(
                momentum=0.7,
                epsilon=0.1,
                center=rng.random() < 0.7,
                scale=rng.random() < 0.7,
                trainable=trainable,
            ),
            choose_option(
                rng, [mlp.ReLU(), mlp.ReLU(1.5, 0.1), mlp.ELU(0.5), mlp.Softmax(), mlp.Flatten()]
            ),
            mlp.LayerNormalization(epsilon=0.1, center=rng.random() < 0.7, trainable=trainable),
            mlp.Scale(3, penalty, trainable=trainable),
        ],
    )


def generate_problem(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_inputs, loss = (
        rng.integers(20, 260),
        choose_option(rng, [1, 5, 18, 140]),
        LOSSES[seed % len(LOSSES)],
    )
    units = choose_option(rng, [2, 3, 19] if "categorical" in loss else [1, 1, 4])
    output_activation = "softmax" if "categorical" in loss else "sigmoid" if loss == "bce" else None
    from_logits = output_activation and rng.random() < 0.3
    last = None if from_logits else output_activation or choose_option(rng, [None, "tanh", "relu"])
    last = choose_option(rng, ["softplus", "sigmoid"]) if loss in ("poisson", "msle") else last
    layers = [generate_layer(rng) for _ in range(rng.integers(0, 5))]
    layers.insert(choose_option(rng, [0, 0, min(1, len(layers))]), mlp.Normalization())
    layers += choose_option(
        rng, [[mlp.Dense(units, last)], [mlp.Dense(units), mlp.Activation(last)]]
    )
    labels = rng.integers(units, size=n_rows)
    y = {
        "bce": rng.random((n_rows, units)),
        "categorical_crossentropy": 0.9 * np.eye(units)[labels] + 0.1 / units,
        "sparse_categorical_crossentropy": labels,
        "mape": rng.uniform(50, 100, (n_rows, units)),
        **dict.fromkeys(["poisson", "msle"], rng.poisson(1, (n_rows, units))),
    }.get(loss, rng.normal(size=(n_rows, units)))
    options = {
        "loss": (OBJECTS | choose_option(rng, [{}, SMOOTHED])).get(loss, loss),
        "optimizer": generate_optimizer(rng),
    }
    options |= {"from_logits": from_logits, "metrics": ["mae"], "seed": seed}
    fit = {"x": rng.normal(1, 2, (n_rows, n_inputs)), "y": y, "epochs": 2, "verbose": 0}
    fit |= {
        "batch_size": choose_option(
            rng, [n_rows // 9, n_rows // 4 + 1, n_rows - 5, 1000, 1 if n_rows < 50 else 13]
        )
    }
    fit |= {
        "sample_weight": choose_option(rng, [None, rng.uniform(0, 2, n_rows)]),
        "validation_split": 0.1,
    }
    return mlp.MLP(n_inputs, layers, seed=seed), options, fit


def train_problem(problem, **placement):
    model, options, fit = problem
    trainer = mlp.Trainer(copy.deepcopy(model), **options, **{"device": "cpu"} | placement)
    history = trainer.fit(**fit).history
    return [*history.values(), *trainer.get_weights(), trainer.predict(fit["x"])]


def assert_arrays_close(got, expected, tolerance):
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_allclose(
            one, other, rtol=0, atol=tolerance * max(0.1, np.abs(other).max())
        )
