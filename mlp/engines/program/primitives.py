"""Float32 functions as plain arithmetic, which vectorises; calls into the C library do not.

For the same reason choices are made by `where`, which computes both sides and needs no branch.
The first four functions are Numba's; `cuda/kernel/formulas.py` substitutes Triton's for them.
"""

from typing import Any

import numpy as np

F = np.float32
ZERO, HALF, ONE, TWO = F(0), F(0.5), F(1), F(2)
_ROUNDER = F(1.5 * 2**23 + 127)  # Adding it rounds to a whole number, and biases an exponent.


def where(condition: Any, chosen: Any, other: Any) -> Any:
    return chosen if condition else other


def log(x: Any) -> Any:
    return np.log(x)


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


def low_bits_as_exponent(x: Any) -> Any:
    """Return the float32 whose exponent field is the low bits of `x`."""
    return np.int32(F(x).view(np.int32) << 23).view(np.float32)


def _split_exp(x: Any) -> Any:
    """Return (2 ** n, e ** r - 1), where x = n * log(2) + r and r is small."""
    x = where(x < F(-87), F(-87), x)
    x = where(x > F(88), F(88), x)
    biased = x * F(1.442695041) + _ROUNDER
    n = biased - _ROUNDER
    r = x - n * F(0.693359375) + n * F(2.12194440e-4)
    series = F(1 / 24) + r * (F(1 / 120) + r * (F(1 / 720) + r * F(1 / 5040)))
    return low_bits_as_exponent(biased), r + r * r * (HALF + r * (F(1 / 6) + r * series))


def exp(x: Any) -> Any:
    power, rest = _split_exp(x)
    return power * rest + power


def expm1(x: Any) -> Any:
    power, rest = _split_exp(x)
    return power * rest + (power - ONE)


def log1p(x: Any) -> Any:
    """For x from 0 to 1, as the series of 2 * atanh(x / (2 + x))."""
    s = x / (TWO + x)
    t = s * s
    series = F(1 / 7) + t * (F(1 / 9) + t * (F(1 / 11) + t * F(1 / 13)))
    return TWO * s * (ONE + t * (F(1 / 3) + t * (F(1 / 5) + t * series)))


def sigmoid(x: Any) -> Any:
    return ONE / (ONE + exp(-x))


def normal_cdf(x: Any) -> Any:
    """To within 1e-7, by Abramowitz and Stegun's formula 7.1.26."""
    t = ONE / (ONE + F(0.3275911 / 2**0.5) * abs(x))
    series = F(1.421413741) + t * (F(-1.453152027) + t * F(1.061405429))
    tail = HALF * t * (F(0.254829592) + t * (F(-0.284496736) + t * series)) * exp(-HALF * x * x)
    return where(x < ZERO, tail, ONE - tail)


def sign(x: Any) -> Any:
    return where(x > ZERO, ONE, where(x < ZERO, -ONE, ZERO))
