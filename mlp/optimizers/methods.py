"""The optimizers, with Keras's formulas and defaults. `rules` contains their update rules."""

from typing import Any

import numpy as np

from mlp.optimizers import rules
from mlp.optimizers.base import LearningRateLike, Optimizer, get_identity_corrections
from mlp.optimizers.rules import Constants, Variant
from mlp.utils.validation import validate_boolean, validate_float

_EPSILON = 1e-7
_NADAM_WARMUP_STEPS = 1000  # After this many steps, 0.96 ** step is negligible.


class SGD(Optimizer):
    """Stochastic gradient descent. Unlike in `torch.optim`, the velocity includes the rate.

    Args:
        learning_rate: Default 0.01.
        momentum: The decay rate of the velocity. Default 0.
        nesterov: Whether to use Nesterov momentum. Default False.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> SGD(0.1, momentum=0.9).learning_rate
    0.1
    """

    rule = staticmethod(rules.sgd)
    default_rate = 0.01

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        momentum: float = 0.0,
        nesterov: bool = False,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.momentum = validate_float("momentum", momentum, exclusive_maximum=1)
        self.nesterov = validate_boolean("nesterov", nesterov)
        if nesterov and not momentum:
            raise ValueError("nesterov=True does nothing without momentum. Set momentum too.")
        self.slots = 1 if momentum else 0
        self.constants = Constants(momentum=self.momentum)
        self.variant = Variant(momentum=self.momentum > 0, nesterov=self.nesterov)


class RMSprop(Optimizer):
    """Divide each gradient by its moving root mean square.

    Unlike in `torch.optim`, epsilon is added inside the square root.

    Args:
        learning_rate: Default 0.001.
        rho: The decay rate of the moving average of squared gradients. Default 0.9.
        momentum: The decay rate of the velocity. Default 0.
        epsilon: Prevents division by zero. Default 1e-7.
        centered: Divide by the gradient's standard deviation instead. Default False.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> RMSprop().learning_rate
    0.001
    """

    rule = staticmethod(rules.rmsprop)

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float | None = _EPSILON,
        centered: bool = False,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.rho = validate_float("rho", rho, exclusive_maximum=1)
        self.momentum = validate_float("momentum", momentum, exclusive_maximum=1)
        self.epsilon = _validate_epsilon(epsilon)
        self.centered = validate_boolean("centered", centered)
        if centered:
            self.slots = 3
        else:
            self.slots = 2 if momentum else 1
        self.constants = Constants(one_minus_beta_2=1 - self.rho, momentum=self.momentum)
        self.variant = Variant(momentum=self.slots > 1, centered=self.centered)


class _MomentOptimizer(Optimizer):
    """An optimizer with moving estimates of the gradient's first moment and magnitude."""

    slots = 2

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = _EPSILON,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.beta_1 = validate_float("beta_1", beta_1, exclusive_maximum=1)
        self.beta_2 = validate_float("beta_2", beta_2, exclusive_maximum=1)
        self.epsilon = _validate_epsilon(epsilon)
        self.constants = Constants(1 - self.beta_1, 1 - self.beta_2, momentum=self.beta_2)


class Adam(_MomentOptimizer):
    """Adaptive moment estimation: the gradient's moving mean over its moving root mean square.

    Unlike in `torch.optim`, epsilon is added before the bias correction.

    Args:
        learning_rate: Default 0.001.
        beta_1: The decay rate of the first moment estimate. Default 0.9.
        beta_2: The decay rate of the second moment estimate. Default 0.999.
        epsilon: Prevents division by zero. Default 1e-7.
        amsgrad: Whether to use the maximum second moment so far (AMSGrad). Default False.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> Adam(0.01).learning_rate
    0.01
    """

    rule = staticmethod(rules.adam)

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = _EPSILON,
        amsgrad: bool = False,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            beta_1,
            beta_2,
            epsilon,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.amsgrad = validate_boolean("amsgrad", amsgrad)
        self.slots = 3 if amsgrad else 2
        self.variant = Variant(amsgrad=self.amsgrad)

    def get_bias_correction(self) -> tuple[Any, ...]:
        return _compute_adam_corrections, self.beta_1, self.beta_2, self.epsilon


class AdamW(Adam):
    """Adam with decoupled weight decay.

    Args:
        learning_rate: Default 0.001.
        weight_decay: The decay of all weights, including biases, multiplied by the learning rate.
            Default 0.004.
        beta_1: The decay rate of the first moment estimate. Default 0.9.
        beta_2: The decay rate of the second moment estimate. Default 0.999.
        epsilon: Prevents division by zero. Default 1e-7.
        amsgrad: Whether to use the maximum second moment so far (AMSGrad). Default False.
        clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> AdamW(0.01, weight_decay=0.1).weight_decay
    0.1
    """

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = _EPSILON,
        amsgrad: bool = False,
        *,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            beta_1,
            beta_2,
            epsilon,
            amsgrad,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )


class Nadam(_MomentOptimizer):
    """Adam with Nesterov's momentum.

    Args:
        learning_rate: Default 0.001.
        beta_1: The decay rate of the first moment estimate. Default 0.9.
        beta_2: The decay rate of the second moment estimate. Default 0.999.
        epsilon: Prevents division by zero. Default 1e-7.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> Nadam().learning_rate
    0.001
    """

    rule = staticmethod(rules.adam)
    variant = Variant(nesterov=True)

    def get_bias_correction(self) -> tuple[Any, ...]:
        return _compute_nadam_corrections, self.beta_1, self.beta_2, self.epsilon


class Adamax(_MomentOptimizer):
    """Adam with an exponentially weighted infinity norm instead of the second moment.

    Args:
        learning_rate: Default 0.001.
        beta_1: The decay rate of the first moment estimate. Default 0.9.
        beta_2: The decay rate of the infinity norm. Default 0.999.
        epsilon: Prevents division by zero. Default 1e-7.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> Adamax().learning_rate
    0.001
    """

    rule = staticmethod(rules.adamax)

    def get_bias_correction(self) -> tuple[Any, ...]:
        return _compute_adamax_corrections, self.beta_1, self.epsilon


class Adagrad(Optimizer):
    """Divide each gradient by the square root of its accumulated squares.

    Args:
        learning_rate: Default 0.001.
        initial_accumulator_value: The initial sum of squares. Default 0.1.
        epsilon: Prevents division by zero. Default 1e-7.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> Adagrad(0.1).learning_rate
    0.1
    """

    rule = staticmethod(rules.adagrad)
    slots = 1

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        initial_accumulator_value: float = 0.1,
        epsilon: float | None = _EPSILON,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.initial_accumulator_value = validate_float(
            "initial_accumulator_value", initial_accumulator_value
        )
        self.epsilon = _validate_epsilon(epsilon)

    def get_bias_correction(self) -> tuple[Any, ...]:
        # Like every slot, the sum starts at zero, so its initial value is added with epsilon.
        return get_identity_corrections, self.epsilon + self.initial_accumulator_value


class Adadelta(Optimizer):
    """Scale each gradient by the ratio of the moving root mean squares of updates and gradients.

    Args:
        learning_rate: Default 0.001. The original paper uses 1.
        rho: The decay rate of both moving averages. Default 0.95.
        epsilon: Added to both moving averages. Default 1e-7.
        weight_decay, clipnorm, clipvalue, global_clipnorm, lr, decay, name: See `Optimizer`.

    >>> Adadelta(1.0).learning_rate
    1.0
    """

    rule = staticmethod(rules.adadelta)
    slots = 2

    def __init__(
        self,
        learning_rate: LearningRateLike = None,
        rho: float = 0.95,
        epsilon: float | None = _EPSILON,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        lr: LearningRateLike = None,
        decay: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay=weight_decay,
            clipnorm=clipnorm,
            clipvalue=clipvalue,
            global_clipnorm=global_clipnorm,
            lr=lr,
            decay=decay,
            name=name,
        )
        self.rho = validate_float("rho", rho, exclusive_maximum=1)
        self.epsilon = _validate_epsilon(epsilon)
        self.constants = Constants(one_minus_beta_2=1 - self.rho)


def compute_nadam_momentum_product(beta_1: float, steps: Any) -> Any:
    """Return the product of Nadam's momentum schedule over `steps`, which Keras saves as state."""
    warmup_products = np.cumprod(1 - 0.5 * 0.96 ** np.arange(1, _NADAM_WARMUP_STEPS + 1))
    return beta_1**steps * np.append(1, warmup_products)[np.minimum(steps, _NADAM_WARMUP_STEPS)]


def _compute_bias_correction(beta: float, steps_taken: np.ndarray) -> np.ndarray:
    """Return the bias correction `1 - beta ** step`. Keras rounds `beta` to float32 first."""
    return 1 - float(np.float32(beta)) ** (steps_taken + 1)


def _compute_adam_corrections(
    steps_taken: np.ndarray, beta_1: float, beta_2: float, epsilon: float
) -> tuple:
    return (
        np.sqrt(_compute_bias_correction(beta_2, steps_taken))
        / _compute_bias_correction(beta_1, steps_taken),
        0,
        epsilon,
    )


def _compute_adamax_corrections(steps_taken: np.ndarray, beta_1: float, epsilon: float) -> tuple:
    return 1 / _compute_bias_correction(beta_1, steps_taken), 0, epsilon


def _compute_nadam_corrections(
    steps_taken: np.ndarray, beta_1: float, beta_2: float, epsilon: float
) -> tuple:
    momentum, next_momentum = (beta_1 * (1 - 0.5 * 0.96 ** (steps_taken + n)) for n in (1, 2))
    product, sqrt_correction = (
        compute_nadam_momentum_product(beta_1, steps_taken + 1),
        np.sqrt(_compute_bias_correction(beta_2, steps_taken)),
    )
    mean_rate = sqrt_correction * next_momentum / (1 - product * next_momentum)
    return mean_rate, sqrt_correction * (1 - momentum) / (1 - product), sqrt_correction * epsilon


def _validate_epsilon(value: float | None) -> float:
    """Return the validated epsilon. In legacy Keras programs, None means the default."""
    return _EPSILON if value is None else validate_float("epsilon", value, exclusive_minimum=0)
