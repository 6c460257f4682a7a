"""How each optimizer turns a weight's gradient into a change, which is subtracted from it.

A rule is elementwise. The autograd engine calls it on tensors, and the compiled engine on float32
scalars, each with its own `sqrt` and `maximum`. `slots` are the weight's three numbers of state,
of which an optimizer uses the first few. `+=` and `*=` change a tensor in place but only rebind a
scalar, so a rule returns its slots as well.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Result = tuple[Any, tuple[Any, Any, Any]]
Rule = Callable[..., Result]


class StepCoefficients(NamedTuple):
    """The numbers that may change from one step to the next."""

    rate: Any  # The learning rate, with any bias correction.
    decay: Any  # The share of each weight that weight decay removes.
    gradient_rate: Any  # Nadam's rate for the newest gradient.
    epsilon: Any


class Constants(NamedTuple):
    """The numbers that stay. Complements are taken here: `1 - rho` would compile to float64."""

    one_minus_beta_1: float = 0.0  # The new gradient's share of its running mean.
    one_minus_beta_2: float = 0.0  # The same for its square.
    momentum: float = 0.0  # The share of the old velocity, or of the old peak, that is kept.


class Variant(NamedTuple):
    """A rule's switches. The compiled engine has a loop for each setting."""

    momentum: bool = False
    nesterov: bool = False
    centered: bool = False
    amsgrad: bool = False


def sgd(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    velocity = slots[0]
    change = gradient * step.rate
    if variant.momentum:
        velocity *= fixed.momentum
        velocity += change
        change = velocity * fixed.momentum + change if variant.nesterov else velocity
    return change, (velocity, slots[1], slots[2])


def rmsprop(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    square, velocity, mean = slots
    square += (gradient * gradient - square) * fixed.one_minus_beta_2
    variance = square
    if variant.centered:
        mean += (gradient - mean) * fixed.one_minus_beta_2
        variance = abs(square - mean * mean)
    change = gradient * step.rate / sqrt(variance + step.epsilon)
    if variant.momentum:
        velocity *= fixed.momentum
        velocity += change
        change = velocity
    return change, (square, velocity, mean)


def adam(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    mean, square, largest_square = slots
    mean += (gradient - mean) * fixed.one_minus_beta_1
    square += (gradient * gradient - square) * fixed.one_minus_beta_2
    if variant.amsgrad:
        largest_square = maximum(largest_square, square)
    change = mean * step.rate
    if variant.nesterov:
        change += gradient * step.gradient_rate
    size = sqrt(largest_square if variant.amsgrad else square)
    return change / (size + step.epsilon), (mean, square, largest_square)


def adamax(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    mean, peak, unused = slots
    mean += (gradient - mean) * fixed.one_minus_beta_1
    peak *= fixed.momentum
    peak = maximum(peak, abs(gradient))
    return mean * step.rate / (peak + step.epsilon), (mean, peak, unused)


def adagrad(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    sum_of_squares = slots[0]
    sum_of_squares += gradient * gradient
    change = gradient * step.rate / sqrt(sum_of_squares + step.epsilon)
    return change, (sum_of_squares, slots[1], slots[2])


def adadelta(
    gradient: Any,
    slots: Any,
    step: StepCoefficients,
    fixed: Constants,
    variant: Variant,
    sqrt: Any,
    maximum: Any,
) -> Result:
    square, squared_move, unused = slots
    square += (gradient * gradient - square) * fixed.one_minus_beta_2
    move = gradient * sqrt((squared_move + step.epsilon) / (square + step.epsilon))
    squared_move += (move * move - squared_move) * fixed.one_minus_beta_2
    return move * step.rate, (square, squared_move, unused)


RULES = sgd, rmsprop, adam, adamax, adagrad, adadelta
