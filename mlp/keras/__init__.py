"""The Keras API for dense networks. Change the import to `from mlp import keras`.

This is a facade over `MLP` and `Trainer`, with no numerical code or training loop of its own. Its
layers, optimizers and callbacks are the classes that `mlp` exports.

>>> from mlp import keras
>>> model = keras.Sequential([keras.layers.Dense(1, input_dim=1)])
>>> model.compile(keras.optimizers.SGD(0.1), "mse")
>>> history = model.fit([0, 1, 2, 3], [0, 2, 4, 6], epochs=300, verbose=0)
>>> model.predict([[5]], verbose=0).round(2).tolist()
[[10.0]]
"""

import importlib
from typing import TYPE_CHECKING, Any

from mlp import __version__ as __version__

if TYPE_CHECKING:
    from mlp.keras.models import Input as Input
    from mlp.keras.models import Model as Model
    from mlp.keras.models import Sequential as Sequential

# The submodules are imported lazily, since a program uses few of them.
_MODULES = (
    *("activations", "backend", "callbacks", "constraints", "datasets", "initializers", "layers"),
    *("losses", "metrics", "models", "ops", "optimizers", "regularizers", "saving", "utils"),
    *("preprocessing", "wrappers"),
)
__all__ = ["Input", "Model", "Sequential", *_MODULES]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return importlib.import_module(f"mlp.keras.{name}")
        if name in __all__:
            return getattr(importlib.import_module("mlp.keras.models"), name)
        raise AttributeError(
            f"mlp.keras has no attribute {name!r}. It supports dense networks, with: "
            f"{', '.join(__dir__())}."
        )

    def __dir__() -> list[str]:
        return sorted(__all__)
