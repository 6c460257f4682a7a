"""`keras.backend`, which programs import as `K`: the operations, and a few settings."""

from typing import Any

from mlp.keras.graph import reset_name_counters
from mlp.keras.ops import *  # noqa: F403
from mlp.keras.unsupported import make_unsupported_getattr
from mlp.losses.base import EPSILON


def clear_session() -> None:
    """Reset the counters of the automatic layer names. There is no other global state."""
    reset_name_counters()


def backend() -> str:
    return "torch"


def epsilon() -> float:
    return EPSILON


def floatx() -> str:
    return "float32"


def get_value(variable: Any) -> Any:
    """Return the value of a tensor, or of `model.optimizer.learning_rate`."""
    return variable.numpy()


def set_value(variable: Any, value: float) -> None:
    """Set `model.optimizer.learning_rate`."""
    variable.assign(value)


eval = get_value

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "function": "Use Model(model.input, layer.output).predict(x) for a layer's outputs.",
        "gradients": "model.network is a torch.nn.Module, so use torch.autograd.grad.",
        "get_session set_session tensorflow_backend": "There is no session. Remove these lines.",
    },
)
