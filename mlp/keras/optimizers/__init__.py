"""Keras's optimizers. They are the classes that `mlp` exports."""

from mlp.keras.module_aliases import register_submodule_aliases
from mlp.keras.optimizers import legacy, schedules
from mlp.keras.unsupported import make_unsupported_getattr
from mlp.optimizers import (
    OPTIMIZERS,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Nadam,
    Optimizer,
    RMSprop,
)
from mlp.optimizers import resolve_optimizer as get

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
    "get",
    "legacy",
    "schedules",
]

globals().update(OPTIMIZERS)  # Keras 2.2 also had them in lower case, such as `adam`.

__getattr__ = make_unsupported_getattr(
    __name__, {"Adafactor Ftrl Lamb Lion Muon": "Use Adam or AdamW."}
)
register_submodule_aliases(__name__, "experimental")
