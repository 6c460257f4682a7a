"""Optimizers, with Keras's formulas and defaults, and schedules for their learning rate."""

from mlp.optimizers import schedules
from mlp.optimizers.base import Optimizer
from mlp.optimizers.methods import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Nadam, RMSprop
from mlp.utils.validation import validate_choice

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "schedules",
]

OPTIMIZERS: dict[str, type[Optimizer]] = {
    cls.__name__.lower(): cls
    for cls in (SGD, RMSprop, Adam, AdamW, Nadam, Adamax, Adagrad, Adadelta)
}


def resolve_optimizer(optimizer: str | Optimizer) -> Optimizer:
    """Return the `Optimizer` for a name or an instance."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise TypeError(
            "optimizer must be a name, or an mlp optimizer such as mlp.Adam(learning_rate=0.01), "
            f"but is a {type(optimizer).__module__}.{type(optimizer).__name__}."
        )
    return OPTIMIZERS[validate_choice("optimizer", optimizer.lower(), OPTIMIZERS)]()
