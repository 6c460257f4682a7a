"""The training runs that `record_traces.py` records from Keras, and their synthetic rows.

A case is plain data, so that Keras and `mlp` can both build it. An object is written as
`{"type": its Keras class, **its arguments}`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Spec = dict[str, Any]

N_TRAINING, N_VALIDATION, N_TEST = 44, 12, 24  # 44 leaves a short last batch.


def make_spec(class_name: str, **arguments: Any) -> Spec:
    return {"type": class_name, **arguments}


def make_dense(units: int, activation: str | Spec = "linear", **arguments: Any) -> Spec:
    return make_spec("Dense", units=units, activation=activation, **arguments)


def make_fit_spec(epochs: int = 4, batch_size: int = 12, **arguments: Any) -> Spec:
    return {"epochs": epochs, "batch_size": batch_size, "shuffle": False, **arguments}


@dataclass
class Case:
    description: str
    layers: list[Spec]
    optimizer: str | Spec
    loss: str | Spec
    metrics: list[str | Spec] = field(default_factory=list)
    fits: list[Spec] = field(default_factory=lambda: [make_fit_spec()])
    target: str = "real"  # See `make_rows`.
    row_shape: tuple[int, ...] = (5,)
    input_scale: float = 1.0
    input_shift: float = 0.0
    target_scale: float = 1.0
    adapt: bool = False  # Whether to adapt the first layer to `x` before training.


def make_rows(case: Case, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return training, validation and test rows whose target is a noisy function of the inputs."""
    n_rows = N_TRAINING + N_VALIDATION + N_TEST
    n_outputs = [layer["units"] for layer in case.layers if "units" in layer][-1]
    x = rng.normal(size=(n_rows, *case.row_shape)).round(2)
    flat = x.reshape(n_rows, -1)
    signal = flat @ rng.normal(size=(flat.shape[1], n_outputs)) / np.sqrt(flat.shape[1])
    signal += 0.5 * rng.normal(size=signal.shape)
    targets = {
        "real": signal.round(2),
        "positive": (0.5 + np.exp(signal / 2)).round(2),
        "count": rng.poisson(np.exp(signal / 2)),
        "binary": signal > 0,
        "class": signal.argmax(axis=1),
        "one_hot": np.eye(n_outputs)[signal.argmax(axis=1)],
    }
    x = (x * case.input_scale + case.input_shift).astype(np.float32)
    y = (targets[case.target] * case.target_scale).astype(np.float32)
    training, validation = slice(N_TRAINING), slice(N_TRAINING, -N_TEST)
    arrays = {"x": x[training], "y": y[training], "x_test": x[-N_TEST:], "y_test": y[-N_TEST:]}
    if any("validation_data" in call for call in case.fits):
        arrays |= {"x_val": x[validation], "y_val": y[validation]}
    if any("sample_weight" in call for call in case.fits):
        arrays["sample_weight"] = rng.uniform(0.2, 3, N_TRAINING).round(1).astype(np.float32)
    return arrays


VALIDATION = ["x_val", "y_val"]

TRAINING_LOOP = {
    "regression_adam": Case(
        "The default batch size, validation_data, and a second fit that goes on from the first.",
        [make_dense(12, "relu"), make_dense(8, "relu"), make_dense(1)],
        "adam",
        "mean_squared_error",
        fits=[
            {"epochs": 5, "shuffle": False, "validation_data": VALIDATION},
            make_fit_spec(epochs=2),
        ],
    ),
    "house_adam_raw": Case(
        "Unscaled features and target, as of house prices: losses near 1e10.",
        [make_dense(6, "relu"), make_dense(10, "relu"), make_dense(1)],
        "adam",
        "mean_squared_error",
        fits=[make_fit_spec(5, 16, validation_split=0.25)],
        target="positive",
        input_scale=500,
        input_shift=1500,
        target_scale=1e5,
    ),
    "early_stopping_restore": Case(
        "EarlyStopping fires and restores the best weights.",
        [make_dense(16, "tanh"), make_dense(1)],
        make_spec("Adam", learning_rate=0.05),
        "mse",
        fits=[
            make_fit_spec(
                epochs=40,
                validation_split=0.4,
                callbacks=[make_spec("EarlyStopping", patience=3, restore_best_weights=True)],
            )
        ],
    ),
    "reduce_lr_on_plateau": Case(
        "ReduceLROnPlateau with cooldown and min_lr. Tiny inputs make Adam's epsilon matter.",
        [make_dense(8, "tanh"), make_dense(1)],
        make_spec("Adam", learning_rate=0.02),
        "mse",
        fits=[
            make_fit_spec(
                epochs=14,
                validation_split=0.25,
                callbacks=[
                    make_spec(
                        "ReduceLROnPlateau",
                        factor=0.4,
                        patience=2,
                        cooldown=2,
                        min_delta=0.01,
                        min_lr=0.002,
                    )
                ],
            )
        ],
        input_scale=1e-5,
    ),
    "sample_weight_l1_l2": Case(
        "sample_weight is split with the rows; penalties count in loss and val_loss; Nesterov.",
        [
            make_dense(9, "relu", kernel_regularizer={"l2": 0.01}),
            make_dense(1, "sigmoid", kernel_regularizer={"l1": 0.005, "l2": 0.02}),
        ],
        make_spec("SGD", learning_rate=0.05, momentum=0.8, nesterov=True),
        "binary_crossentropy",
        ["accuracy", make_spec("AUC", name="auc")],
        fits=[make_fit_spec(validation_split=0.3, sample_weight="sample_weight")],
        target="binary",
    ),
    "sgd_momentum_schedule": Case(
        "SGD's momentum while the rate changes; global_clipnorm; two outputs.",
        [make_dense(9, "tanh"), make_dense(6, "elu"), make_dense(2)],
        make_spec("SGD", learning_rate=0.05, momentum=0.9, global_clipnorm=1.0),
        "mse",
        ["mae"],
        fits=[
            make_fit_spec(
                5,
                8,
                callbacks=[
                    make_spec("LearningRateScheduler", rates=[0.05, 0.05, 0.02, 0.005, 0.03])
                ],
            )
        ],
    ),
    "adamw_huber_clipnorm": Case(
        "AdamW decays every weight; Huber's loss; clipnorm, which is per array.",
        [make_dense(10, "gelu"), make_dense(7, "selu"), make_dense(1)],
        make_spec("AdamW", learning_rate=0.01, weight_decay=0.1, clipnorm=0.2),
        "huber",
        ["mae"],
    ),
    "batch_norm_class_weight": Case(
        "BatchNormalization, Activation, class_weight, plain RMSprop and clipvalue.",
        [
            make_dense(8, use_bias=False),
            make_spec("BatchNormalization", momentum=0.8),
            make_spec("Activation", activation="swish"),
            make_spec("Dropout", rate=0.0),
            make_dense(3, "softmax"),
        ],
        make_spec("RMSprop", learning_rate=0.01, clipvalue=0.1),
        "sparse_categorical_crossentropy",
        ["accuracy"],
        fits=[
            make_fit_spec(validation_data=VALIDATION, class_weight={"0": 2.0, "1": 0.5, "2": 1.0})
        ],
        target="class",
    ),
}

LAYERS = {
    "relu_layers": Case(
        "LeakyReLU and every option of ReLU; plain SGD.",
        [
            make_dense(8),
            make_spec("LeakyReLU"),
            make_dense(8),
            make_spec("ReLU", max_value=0.6),
            make_dense(8),
            make_spec("ReLU", negative_slope=0.2, threshold=0.1),
            make_dense(8),
            make_spec("ReLU", max_value=0.5, negative_slope=0.1, threshold=0.2),
            make_dense(8),
            make_spec("ReLU", threshold=0.05),
            make_dense(8),
            make_spec("ReLU"),
            make_dense(1),
        ],
        make_spec("SGD", learning_rate=0.1),
        make_spec("MeanSquaredError"),
    ),
    "elu_softmax_layers": Case(
        "ELU's alpha, a LeakyReLU object as an activation, a last Softmax layer; Nadam.",
        [
            make_dense(8),
            make_spec("ELU", alpha=0.5),
            make_dense(8, make_spec("LeakyReLU", negative_slope=0.1)),
            make_dense(3),
            make_spec("Softmax"),
        ],
        make_spec("Nadam", learning_rate=0.02),
        "categorical_crossentropy",
        ["accuracy"],
        target="one_hot",
    ),
    "activations": Case(
        "The rarer activations, a softmax inside the network, and AMSGrad.",
        [
            make_dense(7, "relu6"),
            make_dense(7, "softsign"),
            make_dense(7, "mish"),
            make_dense(7, "leaky_relu"),
            make_dense(7, "softplus"),
            make_dense(7, "softmax"),
            make_dense(7, "sigmoid"),
            make_dense(1),
        ],
        make_spec("Adam", learning_rate=0.03, beta_2=0.8, amsgrad=True),
        make_spec("MeanAbsoluteError"),
        input_scale=6,
    ),
    "layer_norm": Case(
        "LayerNormalization, also without gamma or beta; centred RMSprop; log-cosh.",
        [
            make_dense(8, "relu"),
            make_spec("LayerNormalization"),
            make_dense(6),
            make_spec("LayerNormalization", epsilon=0.1, center=False),
            make_dense(6, "tanh"),
            make_spec("LayerNormalization", scale=False),
            make_dense(2),
        ],
        make_spec("RMSprop", learning_rate=0.005, centered=True),
        make_spec("LogCosh"),
        fits=[make_fit_spec(validation_data=VALIDATION)],
    ),
    "normalization_adapt": Case(
        "Normalization, adapted to more rows than are trained on; RMSprop with momentum.",
        [make_spec("Normalization"), make_dense(8, "relu"), make_dense(1)],
        make_spec("RMSprop", learning_rate=0.005, rho=0.8, momentum=0.7),
        make_spec("Huber", delta=0.4),
        fits=[make_fit_spec(validation_split=0.25)],
        input_scale=20,
        input_shift=50,
        adapt=True,
    ),
    "flatten_images": Case(
        "Flatten of rows with two axes; the metrics of class numbers; Adamax.",
        [make_spec("Flatten"), make_dense(8, "relu"), make_dense(4, "softmax")],
        make_spec("Adamax", learning_rate=0.02),
        make_spec("SparseCategoricalCrossentropy"),
        [
            make_spec("SparseCategoricalAccuracy", name="right"),
            make_spec("SparseTopKCategoricalAccuracy", k=2, name="top_2"),
            make_spec("SparseCategoricalCrossentropy", name="entropy"),
        ],
        fits=[make_fit_spec(validation_split=0.25)],
        target="class",
        row_shape=(3, 4),
    ),
    "flatten_channels": Case(
        "Flatten of rows with three axes; sparse cross-entropy from logits; Adagrad.",
        [make_spec("Flatten"), make_dense(6, "tanh"), make_dense(3)],
        make_spec("Adagrad", learning_rate=0.1),
        make_spec("SparseCategoricalCrossentropy", from_logits=True),
        ["accuracy", make_spec("SparseCategoricalCrossentropy", from_logits=True, name="entropy")],
        target="class",
        row_shape=(2, 3, 2),
    ),
    "dropout_inference": Case(
        "Dropout and AlphaDropout do nothing outside training.",
        [
            make_dense(8, "selu"),
            make_spec("AlphaDropout", rate=0.3),
            make_dense(8, "relu"),
            make_spec("Dropout", rate=0.5),
            make_dense(1),
        ],
        "sgd",
        "mse",
        fits=[],
    ),
}

LOSSES_AND_METRICS = {
    "mape_regression_metrics": Case(
        "The percentage error as a loss; the metric objects of regression; Adadelta.",
        [make_dense(8, "tanh"), make_dense(2, "softplus")],
        make_spec("Adadelta", learning_rate=1.0, rho=0.9, epsilon=1e-4),
        make_spec("MeanAbsolutePercentageError"),
        [
            make_spec("MeanAbsoluteError", name="absolute"),
            make_spec("MeanSquaredError", name="squared"),
            make_spec("RootMeanSquaredError", name="root"),
            make_spec("MeanAbsolutePercentageError", name="percent"),
            make_spec("MeanSquaredLogarithmicError", name="logarithmic"),
            make_spec("R2Score", name="explained"),
        ],
        fits=[make_fit_spec(validation_data=VALIDATION)],
        target="positive",
    ),
    "msle_exponential_decay": Case(
        "MSLE, which clips negative predictions; a staircase of ExponentialDecay over two fits.",
        [make_dense(8, "tanh"), make_dense(1)],
        make_spec(
            "Adam",
            learning_rate=make_spec(
                "ExponentialDecay",
                initial_learning_rate=0.05,
                decay_steps=5,
                decay_rate=0.6,
                staircase=True,
            ),
        ),
        "msle",
        ["mape", "msle"],
        fits=[make_fit_spec(epochs=3), make_fit_spec(epochs=2)],
        target="positive",
    ),
    "poisson_inverse_time_decay": Case(
        "Poisson's loss after an exponential; InverseTimeDecay under SGD's momentum.",
        [make_dense(8, "tanh"), make_dense(1, "exponential")],
        make_spec(
            "SGD",
            learning_rate=make_spec(
                "InverseTimeDecay", initial_learning_rate=0.05, decay_steps=3, decay_rate=0.5
            ),
            momentum=0.8,
        ),
        make_spec("Poisson"),
        target="count",
    ),
    "quantile_cosine_decay": Case(
        "The quantile loss; weight decay under CosineDecay with a warm-up, run past its end.",
        [make_dense(8, "relu"), make_dense(1)],
        make_spec(
            "AdamW",
            learning_rate=make_spec(
                "CosineDecay",
                initial_learning_rate=0.002,
                decay_steps=9,
                alpha=0.1,
                warmup_target=0.04,
                warmup_steps=4,
            ),
            weight_decay=0.5,
        ),
        make_spec("Quantile", quantile=0.9),
    ),
    "binary_metrics": Case(
        "The confusion counts and the other metric objects of two classes; label smoothing.",
        [make_dense(8, "relu"), make_dense(1, "sigmoid")],
        make_spec("Adam", learning_rate=0.02),
        make_spec("BinaryCrossentropy", label_smoothing=0.2),
        [
            make_spec("TruePositives", name="tp"),
            make_spec("FalsePositives", name="fp"),
            make_spec("TrueNegatives", name="tn"),
            make_spec("FalseNegatives", name="fn"),
            make_spec("Precision", name="precision"),
            make_spec("Recall", name="recall"),
            make_spec("Recall", thresholds=0.3, name="recall_at_30"),
            make_spec("AUC", name="roc"),
            make_spec("AUC", curve="PR", name="prc"),
            make_spec("AUC", num_thresholds=10, name="coarse_roc"),
            make_spec("BinaryAccuracy", name="right"),
            make_spec("BinaryAccuracy", threshold=0.7, name="right_at_70"),
            make_spec("BinaryCrossentropy", name="entropy"),
            make_spec("MeanSquaredError", name="brier"),
        ],
        fits=[make_fit_spec(validation_data=VALIDATION, class_weight={"0": 0.6, "1": 1.5})],
        target="binary",
    ),
    "binary_logits_piecewise": Case(
        "Smoothed binary cross-entropy from logits, and its metrics; PiecewiseConstantDecay.",
        [make_dense(8, "relu"), make_dense(1)],
        make_spec(
            "RMSprop",
            learning_rate=make_spec(
                "PiecewiseConstantDecay", boundaries=[3, 9], values=[0.03, 0.01, 0.002]
            ),
        ),
        make_spec("BinaryCrossentropy", from_logits=True, label_smoothing=0.1),
        [
            make_spec("BinaryCrossentropy", from_logits=True, name="entropy"),
            make_spec("AUC", from_logits=True, name="roc"),
        ],
        target="binary",
    ),
    "categorical_metrics": Case(
        "The metric objects of one-hot rows; label smoothing; PolynomialDecay, run past its end.",
        [make_dense(8, "relu"), make_dense(4, "softmax")],
        make_spec(
            "Adam",
            learning_rate=make_spec(
                "PolynomialDecay",
                initial_learning_rate=0.05,
                decay_steps=12,
                end_learning_rate=0.005,
                power=2.0,
            ),
        ),
        make_spec("CategoricalCrossentropy", label_smoothing=0.2),
        [
            make_spec("CategoricalAccuracy", name="right"),
            make_spec("TopKCategoricalAccuracy", k=2, name="top_2"),
            make_spec("CategoricalCrossentropy", name="entropy"),
            make_spec("F1Score", average="macro", name="macro_f1"),
        ],
        fits=[make_fit_spec(validation_data=VALIDATION)],
        target="one_hot",
    ),
    "categorical_logits": Case(
        "Smoothed categorical cross-entropy from logits; Nadam under CosineDecay, in two fits.",
        [make_dense(8, "tanh"), make_dense(3)],
        make_spec(
            "Nadam",
            learning_rate=make_spec("CosineDecay", initial_learning_rate=0.05, decay_steps=30),
            beta_1=0.8,
            weight_decay=0.1,
        ),
        make_spec("CategoricalCrossentropy", from_logits=True, label_smoothing=0.1),
        ["accuracy"],
        fits=[make_fit_spec(epochs=3), make_fit_spec(epochs=2)],
        target="one_hot",
    ),
    "pooled_metrics": Case(
        "After a softmax, the objects Precision, Recall and AUC pool all outputs.",
        [make_dense(8, "relu"), make_dense(3, "softmax")],
        make_spec(
            "Adagrad",
            learning_rate=make_spec(
                "ExponentialDecay", initial_learning_rate=0.3, decay_steps=5, decay_rate=0.7
            ),
            initial_accumulator_value=0.02,
        ),
        "categorical_crossentropy",
        [
            make_spec("Precision", name="p"),
            make_spec("Recall", name="r"),
            make_spec("AUC", name="roc"),
        ],
        target="one_hot",
    ),
}

PENALTIES = {
    "regularizer_objects": Case(
        "L1, L2 and L1L2 on kernels and biases; a staircase of InverseTimeDecay; Adamax's decay.",
        [
            make_dense(
                8,
                "tanh",
                kernel_regularizer=make_spec("L1", l1=0.02),
                bias_regularizer=make_spec("L2"),
            ),
            make_dense(
                6,
                "tanh",
                kernel_regularizer=make_spec("L2", l2=0.05),
                bias_regularizer=make_spec("L1"),
            ),
            make_dense(1, kernel_regularizer=make_spec("L1L2", l1=0.01, l2=0.03)),
        ],
        make_spec(
            "Adamax",
            learning_rate=make_spec(
                "InverseTimeDecay",
                initial_learning_rate=0.02,
                decay_steps=4,
                decay_rate=0.5,
                staircase=True,
            ),
            weight_decay=0.2,
        ),
        "mae",
        fits=[make_fit_spec(validation_data=VALIDATION)],
    ),
    "activity_regularizer": Case(
        "Penalties on the outputs of layers, in training and validation; AlphaDropout at rate 0.",
        [
            make_dense(8, "tanh", activity_regularizer=make_spec("L1", l1=0.01)),
            make_spec("AlphaDropout", rate=0.0),
            make_dense(6, "relu", activity_regularizer=make_spec("L2", l2=0.02)),
            make_dense(1),
        ],
        make_spec("Adam", learning_rate=0.01),
        "mse",
        ["mse"],
        fits=[make_fit_spec(batch_size=10, validation_data=VALIDATION)],
    ),
    "constraints": Case(
        "MaxNorm, NonNeg and UnitNorm, applied after each step.",
        [
            make_dense(8, "tanh", kernel_constraint=make_spec("MaxNorm", max_value=0.8)),
            make_dense(
                6,
                "tanh",
                kernel_constraint=make_spec("UnitNorm"),
                bias_constraint=make_spec("NonNeg"),
            ),
            make_dense(6, "tanh", bias_constraint=make_spec("MaxNorm", max_value=0.1)),
            make_dense(1, kernel_constraint=make_spec("NonNeg")),
        ],
        make_spec("SGD", learning_rate=0.1, momentum=0.5),
        "mse",
    ),
}

CASES = TRAINING_LOOP | LAYERS | LOSSES_AND_METRICS | PENALTIES
