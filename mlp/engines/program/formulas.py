"""Elementwise formulas, which Numba compiles for the CPU and Triton for CUDA.

They use only the arithmetic of `primitives.py`. An activation takes `x` and its operation's three
options; its derivative may use the value `y` too. A loss returns its value and its gradient for one
output.
"""

from typing import Any

import numpy as np

from mlp.engines.program.primitives import (
    HALF,
    ONE,
    TWO,
    ZERO,
    F,
    exp,
    expm1,
    log,
    log1p,
    normal_cdf,
    sigmoid,
    sign,
    sqrt,
    where,
)
from mlp.losses.base import EPSILON

_SELU_SCALE, _SELU_DEPTH = F(1.0507009873554805), F(1.0507009873554805 * 1.6732632423543772)
_MAX_EXPONENT = F(88)  # `exp` stops growing here, where float32 is about to overflow.
_NORMAL_PEAK = F(0.3989422804)
_EPSILON, _LOG_2, _INFINITY = F(EPSILON), F(np.log(2)), F(np.inf)


def _compute_rectifier(x: Any, options: Any) -> Any:
    negative_slope, threshold, max_value = options
    value = where(x > threshold, x, negative_slope * (x - threshold))
    return where(value > max_value, max_value, value)


def _compute_rectifier_derivative(x: Any, y: Any, options: Any) -> Any:
    negative_slope, threshold, max_value = options
    return where(x > threshold, where(x > max_value, ZERO, ONE), negative_slope)


def _compute_sigmoid(x: Any, options: Any) -> Any:
    return sigmoid(x)


def _compute_sigmoid_derivative(x: Any, y: Any, options: Any) -> Any:
    return y * (ONE - y)


def _compute_tanh(x: Any, options: Any) -> Any:
    rise = expm1(-TWO * abs(x))
    return where(x < ZERO, rise, -rise) / (rise + TWO)


def _compute_tanh_derivative(x: Any, y: Any, options: Any) -> Any:
    return ONE - y * y


def _compute_swish(x: Any, options: Any) -> Any:
    return x * sigmoid(x)


def _compute_swish_derivative(x: Any, y: Any, options: Any) -> Any:
    return y + sigmoid(x) * (ONE - y)


def _compute_elu(x: Any, options: Any) -> Any:
    return where(x > ZERO, x, options[0] * expm1(x))


def _compute_elu_derivative(x: Any, y: Any, options: Any) -> Any:
    return where(x > ZERO, ONE, options[0] * exp(x))


def _compute_selu(x: Any, options: Any) -> Any:
    return where(x > ZERO, _SELU_SCALE * x, _SELU_DEPTH * expm1(x))


def _compute_selu_derivative(x: Any, y: Any, options: Any) -> Any:
    return where(x > ZERO, _SELU_SCALE, _SELU_DEPTH * exp(x))


def _compute_gelu(x: Any, options: Any) -> Any:
    return x * normal_cdf(x)


def _compute_gelu_derivative(x: Any, y: Any, options: Any) -> Any:
    return normal_cdf(x) + x * _NORMAL_PEAK * exp(-HALF * x * x)


def _compute_softplus(x: Any, options: Any) -> Any:
    return where(x < ZERO, ZERO, x) + log1p(exp(-abs(x)))


def _compute_softplus_derivative(x: Any, y: Any, options: Any) -> Any:
    return sigmoid(x)


def _compute_softsign(x: Any, options: Any) -> Any:
    return x / (ONE + abs(x))


def _compute_softsign_derivative(x: Any, y: Any, options: Any) -> Any:
    return ONE / ((ONE + abs(x)) * (ONE + abs(x)))


def _compute_exponential(x: Any, options: Any) -> Any:
    return where(x > _MAX_EXPONENT, _INFINITY, exp(x))


def _compute_exponential_derivative(x: Any, y: Any, options: Any) -> Any:
    return y


def _compute_tanh_of_softplus(x: Any) -> Any:
    power = exp(where(x > F(20), F(20), x))  # Beyond it the result is 1 in float32.
    rise = power * (power + TWO)
    return rise / (rise + TWO)


def _compute_mish(x: Any, options: Any) -> Any:
    return x * _compute_tanh_of_softplus(x)


def _compute_mish_derivative(x: Any, y: Any, options: Any) -> Any:
    gate = _compute_tanh_of_softplus(x)
    return gate + x * sigmoid(x) * (ONE - gate * gate)


def _compute_rescaling(x: Any, options: Any) -> Any:
    scale, offset, _ = options
    return x * scale + offset


def _compute_rescaling_derivative(x: Any, y: Any, options: Any) -> Any:
    return options[0]


def _compute_mse(logit: Any, output: Any, target: Any, option: Any) -> Any:
    error = output - target
    return error * error, TWO * error


def _compute_mae(logit: Any, output: Any, target: Any, option: Any) -> Any:
    return abs(output - target), sign(output - target)


def _compute_huber(logit: Any, output: Any, target: Any, delta: Any) -> Any:
    error = output - target
    inner = where(abs(error) > delta, delta, abs(error))
    return inner * (abs(error) - HALF * inner), inner * sign(error)


def _compute_quantile(logit: Any, output: Any, target: Any, quantile: Any) -> Any:
    error, tilt = output - target, HALF - quantile
    return HALF * abs(error) + tilt * error, HALF * sign(error) + tilt


def _compute_log_cosh(logit: Any, output: Any, target: Any, option: Any) -> Any:
    error = output - target
    fall = exp(-TWO * abs(error))
    return abs(error) + log1p(fall) - _LOG_2, sign(error) * (ONE - fall) / (ONE + fall)


def _clamp_to_epsilon(x: Any) -> Any:
    return where(x < _EPSILON, _EPSILON, x)


def _compute_log_of_one_plus(x: Any) -> Any:
    """For any x from 0 up."""
    return where(x < ONE, log1p(x), log(ONE + x))


def _compute_mape(logit: Any, output: Any, target: Any, option: Any) -> Any:
    per_cent = F(100) / _clamp_to_epsilon(abs(target))
    return abs(output - target) * per_cent, sign(output - target) * per_cent


def _compute_msle(logit: Any, output: Any, target: Any, option: Any) -> Any:
    predicted = _clamp_to_epsilon(output)
    error = _compute_log_of_one_plus(predicted) - _compute_log_of_one_plus(
        _clamp_to_epsilon(target)
    )
    return error * error, where(output < _EPSILON, ZERO, TWO * error / (ONE + predicted))


def _compute_poisson(logit: Any, output: Any, target: Any, option: Any) -> Any:
    rate = output + _EPSILON
    return output - target * log(rate), ONE - target / rate


def _compute_binary_crossentropy(logit: Any, output: Any, target: Any, option: Any) -> Any:
    linear_part = where(logit < ZERO, ZERO, logit) - logit * target
    return linear_part + log1p(exp(-abs(logit))), output - target


def compute_categorical_crossentropy(
    logit: Any, output: Any, target: Any, max_logit: Any, log_max_output: Any, target_sum: Any
) -> Any:
    """Return one class's loss and gradient. The row's largest output never underflows."""
    return target * (max_logit - logit - log_max_output), target_sum * output - target


def smooth_label(target: Any, label_smoothing: Any, class_count: Any) -> Any:
    return target * (ONE - label_smoothing) + label_smoothing / class_count


def compute_inverse_std(variance: Any, epsilon: Any, scale: Any) -> Any:
    """Return `scale` over the standard deviation. A constant column is only centered."""
    total = variance + epsilon
    return scale / sqrt(where(total == ZERO, ONE, total))


def compute_penalty(weight: Any, l1: Any, l2: Any) -> Any:
    """Return one weight's penalty and its gradient."""
    return l1 * abs(weight) + l2 * weight * weight, l1 * sign(weight) + TWO * l2 * weight


def clip_value(x: Any, limit: Any) -> Any:
    return where(x > limit, limit, where(x < -limit, -limit, x))


ACTIVATIONS = {
    "rectifier": (_compute_rectifier, _compute_rectifier_derivative),
    "elu": (_compute_elu, _compute_elu_derivative),
    "sigmoid": (_compute_sigmoid, _compute_sigmoid_derivative),
    "tanh": (_compute_tanh, _compute_tanh_derivative),
    "swish": (_compute_swish, _compute_swish_derivative),
    "selu": (_compute_selu, _compute_selu_derivative),
    "gelu": (_compute_gelu, _compute_gelu_derivative),
    "softplus": (_compute_softplus, _compute_softplus_derivative),
    "softsign": (_compute_softsign, _compute_softsign_derivative),
    "exponential": (_compute_exponential, _compute_exponential_derivative),
    "mish": (_compute_mish, _compute_mish_derivative),
    "rescaling": (_compute_rescaling, _compute_rescaling_derivative),
}
LOSSES = {
    "mse": _compute_mse,
    "mae": _compute_mae,
    "huber": _compute_huber,
    "quantile": _compute_quantile,
    "log_cosh": _compute_log_cosh,
    "mape": _compute_mape,
    "msle": _compute_msle,
    "poisson": _compute_poisson,
    "binary_crossentropy": _compute_binary_crossentropy,
}
