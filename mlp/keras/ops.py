"""Common tensor operations for custom losses and metrics, implemented with torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mlp.keras import losses

_ELEMENTWISE = (
    *("abs", "exp", "log", "log1p", "round", "sign", "sqrt", "square", "sigmoid", "tanh"),
    *("relu", "floor", "ceil", "logical_and", "logical_or", "logical_not"),
    *("maximum", "minimum", "pow", "subtract", "add", "multiply", "divide", "where"),
    *("greater", "greater_equal", "less", "less_equal", "not_equal", "ones_like", "zeros_like"),
)


def _wrap_elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *values: function(*map(torch.as_tensor, values))


def _wrap_reduction(function: Callable[..., Tensor], **options: Any) -> Callable[..., Tensor]:
    def reduce_tensor(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
        x = torch.as_tensor(x)
        axes = tuple(range(x.dim())) if axis is None else axis
        return function(
            x if x.is_floating_point() else x.float(), axes, keepdim=keepdims, **options
        )

    return reduce_tensor


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    return torch.as_tensor(x).clamp(x_min, x_max)


def cast(x: Any, dtype: str) -> Tensor:
    return torch.as_tensor(x).to(getattr(torch, "float32" if dtype == "float" else dtype))


def argmax(x: Any, axis: int = -1) -> Tensor:
    return torch.as_tensor(x).argmax(axis)


def reshape(x: Any, newshape: Any) -> Tensor:
    return torch.as_tensor(x).reshape(newshape)


def flatten(x: Any) -> Tensor:
    return reshape(x, (-1,))


def convert_to_tensor(x: Any, dtype: str = "float32") -> Tensor:
    return cast(x, dtype)


def binary_crossentropy(target: Tensor, output: Tensor, from_logits: bool = False) -> Tensor:
    """Return the element-wise loss; `losses.binary_crossentropy` returns the mean per row."""
    return losses.binary_crossentropy(
        target.reshape(-1, 1), output.reshape(-1, 1), from_logits=from_logits
    ).reshape(output.shape)


_PUBLIC: dict[str, Any] = {name: _wrap_elementwise(getattr(torch, name)) for name in _ELEMENTWISE}
_PUBLIC |= {"power": _PUBLIC["pow"], "equal": _wrap_elementwise(torch.eq)}
_PUBLIC |= {"mean": _wrap_reduction(torch.mean), "sum": _wrap_reduction(torch.sum)}
_PUBLIC |= {"max": _wrap_reduction(torch.amax), "min": _wrap_reduction(torch.amin)}
_PUBLIC |= {
    "std": _wrap_reduction(torch.std, correction=0),
    "var": _wrap_reduction(torch.var, correction=0),
}
_PUBLIC |= {"array": convert_to_tensor, "constant": convert_to_tensor}
_PUBLIC |= {"categorical_crossentropy": losses.categorical_crossentropy}
globals().update(_PUBLIC)
__all__ = [
    "argmax",
    "binary_crossentropy",
    "cast",
    "clip",
    "convert_to_tensor",
    "flatten",
    "reshape",
    *_PUBLIC,
]
