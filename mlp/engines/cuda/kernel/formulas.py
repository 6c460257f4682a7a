"""The formulas of `program/` and the optimizer rules, compiled by Triton from the same source."""

import inspect
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import triton
import triton.language as tl

from mlp.engines.program import formulas, primitives
from mlp.optimizers import rules
from mlp.utils import random


@triton.jit
def _low_bits_as_exponent(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _select(condition: tl.tensor, chosen: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.where(condition, chosen, other)


@triton.jit
def _compute_abs(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def _compute_log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def compute_sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def compute_maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit
def cast_to_int32(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32)


@triton.constexpr_function
def _round_to_float32(value: float) -> float:
    return float(np.float32(value))


# Triton evaluates annotations, and accepts only its own types.
_ANNOTATIONS = {"tl": tl, "Any": tl.tensor, "Result": tl.tuple}
_PRIMITIVES = {
    "where": _select,
    "abs": _compute_abs,
    "log": _compute_log,
    "sqrt": compute_sqrt,
    "low_bits_as_exponent": _low_bits_as_exponent,
    "F": _round_to_float32,
}


def _compile_module(module: ModuleType, imports: dict[str, Any]) -> Any:
    """Return a copy of `module` with its functions and constants in Triton's form."""
    compiled = ModuleType(module.__name__)
    namespace = vars(compiled)
    namespace |= vars(module)
    for name, value in vars(module).items():
        if isinstance(value, np.float32):
            namespace[name] = tl.constexpr(float(value))
        elif inspect.isfunction(value) and value.__module__ == module.__name__:
            namespace[name] = triton.jit(FunctionType(value.__code__, namespace))
        elif inspect.isfunction(value) and name in imports:
            namespace[name] = imports[name]
    namespace |= _PRIMITIVES | _ANNOTATIONS
    return compiled


_primitives = _compile_module(primitives, {})
_formulas = _compile_module(formulas, vars(_primitives))
_rules = _compile_module(rules, {})

exp = _primitives.exp
hash_int32 = triton.jit(FunctionType(random.hash_int32.__code__, vars(random) | _ANNOTATIONS))
clip_value, compute_penalty = _formulas.clip_value, _formulas.compute_penalty
compute_inverse_std, smooth_label = _formulas.compute_inverse_std, _formulas.smooth_label
compute_categorical_crossentropy = _formulas.compute_categorical_crossentropy


@triton.constexpr_function
def get_activation(name: str, derivative_order: int) -> Any:
    return getattr(_formulas, formulas.ACTIVATIONS[name][derivative_order].__name__)


@triton.constexpr_function
def get_loss(name: str) -> Any:
    return getattr(_formulas, formulas.LOSSES[name].__name__)


@triton.constexpr_function
def get_rule(name: str) -> Any:
    return getattr(_rules, name)
