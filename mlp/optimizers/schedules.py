"""Per-step learning rate schedules. Pass one to an optimizer as its `learning_rate`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlp.utils.validation import (
    ImmutableConfig,
    index_by_class_name,
    is_built_in,
    validate_boolean,
    validate_float,
)


class LearningRateSchedule(ImmutableConfig):
    """The base class. A subclass defines `__call__(step)`, which returns the learning rate.

    >>> class WarmUp(LearningRateSchedule):
    ...     def __call__(self, step):
    ...         return 0.01 * min(1, (step + 1) / 100)
    """

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError

    def compute_rates(self, steps: np.ndarray) -> np.ndarray:
        """Return the learning rate at each index in `steps`."""
        if is_built_in(self):
            return self(steps)
        return np.array(
            [validate_float("The scheduled learning rate", float(self(int(s)))) for s in steps]
        )


class _Decay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        self.initial_learning_rate = validate_float("initial_learning_rate", initial_learning_rate)
        self.decay_steps = validate_float("decay_steps", decay_steps, exclusive_minimum=0)
        self.decay_rate = validate_float("decay_rate", decay_rate)
        self.staircase = validate_boolean("staircase", staircase)

    def _count_periods(self, step: Any) -> Any:
        return step // self.decay_steps if self.staircase else step / self.decay_steps


class ExponentialDecay(_Decay):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period.
        decay_rate: The factor for each period.
        staircase: Change only after whole periods. Default False.

    >>> ExponentialDecay(0.1, 100, 0.5)(200)
    0.025
    """

    def __call__(self, step: Any) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._count_periods(step)


class InverseTimeDecay(_Decay):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period.
        decay_rate: How much each period adds to the divisor.
        staircase: Change only after whole periods. Default False.

    >>> InverseTimeDecay(0.1, 100, 0.5)(200)
    0.05
    """

    def __call__(self, step: Any) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._count_periods(step))


class CosineDecay(LearningRateSchedule):
    """Cosine decay from the peak learning rate, after an optional linear warmup.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of decay steps.
        alpha: The final rate, as a fraction of the peak rate. Default 0.
        warmup_target: The peak rate after the warmup. By default there is no warmup.
        warmup_steps: The number of warmup steps. Default 0.

    >>> float(CosineDecay(0.1, 100)(50))
    0.05
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: float = 0,
    ) -> None:
        self.initial_learning_rate = validate_float("initial_learning_rate", initial_learning_rate)
        self.decay_steps = validate_float("decay_steps", decay_steps, exclusive_minimum=0)
        self.alpha, self.warmup_steps = (
            validate_float("alpha", alpha),
            validate_float("warmup_steps", warmup_steps),
        )
        if warmup_target is None and warmup_steps:
            raise ValueError("warmup_steps does nothing without warmup_target. Set that too.")
        self.warmup_target = warmup_target and validate_float("warmup_target", warmup_target)

    def __call__(self, step: Any) -> Any:
        start = self.initial_learning_rate
        peak_rate = start if self.warmup_target is None else self.warmup_target
        warmup_rate = start + (peak_rate - start) * step / (self.warmup_steps or 1)
        progress = np.minimum((step - self.warmup_steps) / self.decay_steps, 1)
        decayed_rate = peak_rate * (
            self.alpha + (1 - self.alpha) * (1 + np.cos(np.pi * progress)) / 2
        )
        return np.where(step < self.warmup_steps, warmup_rate, decayed_rate)[()]


class PolynomialDecay(LearningRateSchedule):
    """Polynomial decay from the initial to the final learning rate, linear by default.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of decay steps.
        end_learning_rate: The rate after `decay_steps`. Default 0.0001.
        power: The exponent of the remaining fraction of steps. Default 1.
        cycle: Whether to extend the decay by `decay_steps` each time it ends. Default False.

    >>> float(PolynomialDecay(0.1, 100, 0)(50))
    0.05
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
    ) -> None:
        self.initial_learning_rate = validate_float("initial_learning_rate", initial_learning_rate)
        self.decay_steps = validate_float("decay_steps", decay_steps, exclusive_minimum=0)
        self.end_learning_rate = validate_float("end_learning_rate", end_learning_rate)
        self.power, self.cycle = validate_float("power", power), validate_boolean("cycle", cycle)

    def __call__(self, step: Any) -> Any:
        periods = np.maximum(np.ceil(step / self.decay_steps), 1) if self.cycle else 1
        remaining_fraction = 1 - np.minimum(step / (self.decay_steps * periods), 1)
        end = self.end_learning_rate
        return end + (self.initial_learning_rate - end) * remaining_fraction**self.power


class PiecewiseConstantDecay(LearningRateSchedule):
    """A piecewise constant learning rate.

    Args:
        boundaries: The last step of each rate but the last, in ascending order.
        values: The rates, one more than there are boundaries.

    >>> PiecewiseConstantDecay([100], [0.1, 0.01])(np.array([100, 101])).tolist()
    [0.1, 0.01]
    """

    def __init__(self, boundaries: Sequence[float], values: Sequence[float]) -> None:
        self.boundaries = [validate_float("Each boundary", step) for step in boundaries]
        self.values = [validate_float("Each rate in values", rate) for rate in values]
        if len(values) != len(boundaries) + 1 or any(a > b for a, b in pairwise(boundaries)):
            raise ValueError(
                "boundaries must be in ascending order, with one more value than boundaries, but "
                f"boundaries={self.boundaries} and values={self.values}."
            )

    def __call__(self, step: Any) -> Any:
        return np.take(self.values, np.searchsorted(self.boundaries, step))


SCHEDULES: dict[str, type[LearningRateSchedule]] = index_by_class_name(
    ExponentialDecay, InverseTimeDecay, CosineDecay, PolynomialDecay, PiecewiseConstantDecay
)
