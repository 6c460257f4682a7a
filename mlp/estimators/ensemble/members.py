"""Hyperparameters of the ensemble members."""

import math
from dataclasses import dataclass, replace

from mlp.estimators.preprocessing.numeric_encoding import EncodingConfig
from mlp.layers import Dense, Dropout, Layer, Scale
from mlp.optimizers import AdamW
from mlp.optimizers.schedules import CosineDecay
from mlp.regularizers import L1L2

_WARMUP_FRACTION = 0.05  # Of the training steps.


@dataclass(frozen=True, kw_only=True)
class MemberConfig:
    """The configuration of one ReLU network, which is trained once per fold."""

    encoding_config: EncodingConfig
    hidden: tuple[int, ...]
    epochs: int  # For 4,000 rows; smaller tables get more.
    learning_rate: float
    weight_decay: float
    input_speed: float = 6.0
    input_dropout: float = 0.0
    input_l1: float = 0.0  # The L1 penalties are for 1,000 rows, and scale with 1 / sqrt(rows).
    kernel_l1: float = 0.0

    def create_layers(self, units: int, activation: str | None, n_rows: int) -> list[Layer]:
        def create_l1_penalty(strength: float) -> L1L2 | None:
            return L1L2(strength * math.sqrt(1000 / n_rows)) if strength else None

        layers: list[Layer] = [
            Scale(self.input_speed, create_l1_penalty(self.input_l1 * self.input_speed))
        ]
        if self.input_dropout:
            layers.append(Dropout(self.input_dropout))
        for index, width in enumerate(self.hidden):
            penalty = create_l1_penalty(self.kernel_l1) if index == 0 else None
            layers.append(Dense(width, "relu", kernel_regularizer=penalty))
        return [*layers, Dense(units, activation, kernel_initializer="zeros")]

    def multiply_epochs(self, factor: int) -> "MemberConfig":
        return replace(self, epochs=factor * self.epochs)

    def create_optimizer(self, steps: int) -> AdamW:
        """Return AdamW with linear warmup and cosine decay over `steps` steps."""
        warmup_steps = math.ceil(_WARMUP_FRACTION * steps)
        schedule = CosineDecay(
            self.learning_rate / 10,
            max(1, steps - warmup_steps),
            warmup_target=self.learning_rate,
            warmup_steps=warmup_steps,
        )
        return AdamW(schedule, self.weight_decay, beta_2=0.95)


# Each member is best on different tables; the blend weights adapt to the table.
DEFAULT_MEMBERS = (
    # Fine bins, for sharp thresholds.
    MemberConfig(
        encoding_config=EncodingConfig(bins=48, bin_gain=1.0),
        hidden=(64, 64),
        epochs=60,
        learning_rate=0.003,
        weight_decay=0.3,
        input_dropout=0.05,
        kernel_l1=5e-5,
    ),
    # Coarse bins and L1 feature selection, for smooth functions of a few columns.
    MemberConfig(
        encoding_config=EncodingConfig(bins=8, bin_gain=0.3),
        hidden=(64, 64),
        epochs=60,
        learning_rate=0.012,
        weight_decay=0.02,
        input_speed=12,
        input_l1=2e-3,
    ),
    # Deeper and heavily regularised, for rules among many noisy columns.
    MemberConfig(
        encoding_config=EncodingConfig(bins=32, bin_gain=0.5, one_hot_gain=2.0),
        hidden=(64, 64, 64),
        epochs=70,
        learning_rate=0.008,
        weight_decay=0.1,
        input_dropout=0.2,
        input_l1=6e-4,
        kernel_l1=2e-4,
    ),
)
