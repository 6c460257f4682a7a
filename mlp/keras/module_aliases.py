"""The module paths of earlier Keras versions, such as `keras.layers.core`."""

import sys


def register_submodule_aliases(module_name: str, *submodules: str) -> None:
    """Register `submodules` as aliases of the module, for imports and attribute access."""
    module = sys.modules[module_name]
    for submodule in submodules:
        sys.modules[f"{module_name}.{submodule}"] = module
        setattr(module, submodule.rpartition(".")[2], module)
