"""The optimizer base class: learning rate, weight decay and gradient clipping.

An optimizer holds only options. Its state is stored with the weights.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from mlp.optimizers.rules import Constants, Rule, Variant
from mlp.optimizers.schedules import SCHEDULES, InverseTimeDecay, LearningRateSchedule
from mlp.utils.per_step import evaluate_at_steps
from mlp.utils.subclasses import reject_keras_methods
from mlp.utils.validation import Configurable, deserialize_object, serialize_object, validate_float

LearningRateLike = float | LearningRateSchedule | dict[str, Any] | None
# Maps the step counts and constants to three columns: the bias correction factors of `rate` and
# `gradient_rate`, and epsilon.
CorrectionFunction = Callable[..., tuple[Any, Any, Any]]
_KERAS_METHODS = ("update_step", "apply_gradients", "get_updates", "_resource_apply_dense")


class LearningRateVariable(float):
    """A learning rate with the `numpy` and `assign` methods of a Keras variable."""

    optimizer: "Optimizer"

    def numpy(self) -> float:
        return float(self)

    def assign(self, value: float) -> None:
        self.optimizer.learning_rate = value

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


class Optimizer(Configurable):
    """The base class. A step clips the gradient, decays the weights, and then applies `rule`.

    Args:
        learning_rate: A number, or a schedule from `mlp.optimizers.schedules`.
        weight_decay: Decoupled weight decay, multiplied by the learning rate. Default None.
        clipnorm: The maximum norm of each weight array's gradient. Default None.
        clipvalue: The maximum absolute value of each gradient element. Default None.
        global_clipnorm: The maximum norm of all gradients together. Default None.
        lr: Legacy Keras alias of `learning_rate`.
        decay: Legacy Keras schedule: the rate is `learning_rate / (1 + decay * step)`.
        name: By default the class name in lower case.

    >>> import mlp
    >>> mlp.SGD(0.1, clipnorm=1.0).clipnorm
    1.0
    """

    rule: Rule
    default_rate = 0.001
    slots = 0  # The number of state values per weight.
    constants, variant = Constants(), Variant()
    epsilon = 0.0
    _excluded_from_config = ("lr", "decay", "name")

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        reject_keras_methods(self, _KERAS_METHODS, "Choose one of the built-in optimizers.")
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError("Pass only one of clipnorm, clipvalue and global_clipnorm.")
        self.weight_decay = (
            None if weight_decay is None else validate_float("weight_decay", weight_decay)
        )
        self.clipnorm = _validate_clip_limit("clipnorm", clipnorm)
        self.clipvalue = _validate_clip_limit("clipvalue", clipvalue)
        self.global_clipnorm = _validate_clip_limit("global_clipnorm", global_clipnorm)
        self.name = name or type(self).__name__.lower()
        self._steps = np.zeros(1, np.int64)

        provided_rates = [rate for rate in (learning_rate, lr) if rate is not None] or [
            self.default_rate
        ]
        if len(provided_rates) > 1:
            raise ValueError("Pass learning_rate or lr, not both.")
        rate: Any = provided_rates[0]
        rate = deserialize_object("schedule", rate, SCHEDULES) if isinstance(rate, dict) else rate
        is_schedule = isinstance(rate, LearningRateSchedule)
        if is_schedule and decay:
            raise ValueError("Pass a schedule or decay, not both.")
        self.schedule: LearningRateSchedule | None = rate if is_schedule else None
        self.decay = validate_float("decay", decay or 0)
        self._rate = self.initial_rate = (
            1.0 if is_schedule else validate_float("learning_rate", rate)
        )

    @property
    def learning_rate(self) -> float:
        """The current rate, before any `decay`. Without a schedule it may be set between steps."""
        rate = LearningRateVariable(
            self.schedule.compute_rates(self._steps)[0] if self.schedule else self._rate
        )
        rate.optimizer = self
        return rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.set_current_rate(value)
        self.initial_rate = self._rate

    lr = learning_rate

    @property
    def base_rate(self) -> float:
        """The last assigned learning rate, before any `decay`; 1 with a schedule."""
        return self._rate

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return int(self._steps[0])

    def bind_step_counter(self, steps: np.ndarray) -> None:
        """Use `steps`, a trainer's one-element array, as the step counter."""
        self._steps = steps

    def set_current_rate(self, rate: float) -> None:
        """Set the learning rate for a callback, leaving `initial_rate` unchanged for `fresh`."""
        self.check_rate_is_settable()
        self._rate = validate_float("learning_rate", rate)

    def check_rate_is_settable(self) -> None:
        if self.schedule:
            raise ValueError(
                f"The learning rate follows the schedule {type(self.schedule).__name__}, so "
                "nothing else can set it. Give the optimizer a number as its learning_rate."
            )

    def fresh(self) -> "Optimizer":
        """Return a copy with the step counter at 0 and the learning rate at `initial_rate`."""
        clone = copy.copy(self)
        clone._rate, clone._steps = self.initial_rate, np.zeros(1, np.int64)
        return clone

    def get_bias_correction(self) -> tuple[Any, ...]:
        """Return the bias correction function, followed by its constant arguments."""
        return get_identity_corrections, self.epsilon

    def build_step_table(self, steps_taken: int, step_count: int) -> np.ndarray:
        """Return the coefficients of the next steps, as float32 shaped (step_count, 4).

        The columns are the fields of `StepCoefficients`.
        """
        arguments = self.weight_decay or 0.0, *self.get_bias_correction()
        table = evaluate_at_steps(_build_unit_rate_table, steps_taken, step_count, *arguments)
        if not (self.schedule or self.decay):
            return table * np.array((self._rate, self._rate, self._rate, 1), np.float32)
        schedule = self.schedule or InverseTimeDecay(self._rate, 1, self.decay)
        table = table.copy()
        table[:, :3] *= schedule.compute_rates(np.arange(steps_taken, steps_taken + step_count))[
            :, None
        ]
        return table

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, without learning rate changes made by callbacks."""
        rate = serialize_object(self.schedule) if self.schedule else self.initial_rate
        decay = {"decay": self.decay} if self.decay else {}
        return super().get_config() | {"learning_rate": rate} | decay

    def __repr__(self) -> str:
        options = self.get_config() | {"learning_rate": self.schedule or self._rate}
        formatted_options = (
            f"{name}={value!r}" for name, value in options.items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(formatted_options)})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name not in ("_rate", "_steps", "initial_rate"):
            raise AttributeError(
                f"Only learning_rate can change. For another {name}, make a new optimizer "
                "and a new Trainer around the same model."
            )
        super().__setattr__(name, value)


def get_identity_corrections(steps_taken: np.ndarray, epsilon: float) -> tuple[Any, Any, Any]:
    return 1, 0, epsilon


def _build_unit_rate_table(
    steps_taken: np.ndarray,
    weight_decay: float,
    compute_corrections: CorrectionFunction,
    *constants: float,
) -> np.ndarray:
    rate, gradient_rate, epsilon = compute_corrections(steps_taken, *constants)
    columns = np.broadcast_arrays(rate, weight_decay, gradient_rate, epsilon, steps_taken)[:-1]
    return np.stack(columns, axis=1).astype(np.float32)


def _validate_clip_limit(name: str, value: float | None) -> float | None:
    return None if value is None else validate_float(name, value, exclusive_minimum=0)
