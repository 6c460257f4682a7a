"""Detect subclasses written for Keras, whose methods mlp would never call."""

from typing import Any


def reject_keras_methods(instance: Any, method_names: tuple[str, ...], hint: str) -> None:
    """Raise if a user-defined class of `instance` defines one of `method_names`."""
    for cls in type(instance).__mro__:
        for name in method_names:
            if name in vars(cls) and not cls.__module__.startswith("mlp."):
                raise NotImplementedError(
                    f"{cls.__name__} defines Keras's {name}, which mlp does not call. {hint}"
                )
