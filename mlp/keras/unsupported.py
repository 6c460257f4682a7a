"""Stubs for unsupported Keras names.

Importing a stub succeeds, because programs often have unused imports. Calling it raises an error
that names an alternative.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

CUSTOM_MODULE_HINT = "Write the network as a torch.nn.Module, and train it with mlp.Trainer."
ARRAY_INPUT_HINT = (
    "tf.data, generators and Sequences are not supported. Pass all rows at once to fit, evaluate "
    "or predict; np.memmap keeps them on disk."
)


def reject_options(advice: str, **options: Any) -> None:
    """Raise NotImplementedError, with `advice`, if any of `options` is not None."""
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(f"mlp.keras does not support {name}. {advice}")


def warn_ignored_options(**is_overridden: bool) -> None:
    """Warn about each display option passed as True. An error would be excessive for these."""
    if names := [name for name in is_overridden if is_overridden[name]]:
        warnings.warn(
            f"mlp.keras has a fixed display format and ignores {', '.join(names)}.", stacklevel=3
        )


def make_unsupported_getattr(module: str, advice: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module `__getattr__` of stubs. `advice` maps space-separated names to a hint."""
    by_name = {name: text for names, text in advice.items() for name in names.split()}

    def get_stub(name: str) -> Any:
        if name not in by_name:
            raise AttributeError(f"{module} has no attribute {name!r}.")

        def raise_unsupported(*args: Any, **options: Any) -> NoReturn:
            raise NotImplementedError(f"{module} does not support {name}. {by_name[name]}")

        return type(name, (), {"__new__": raise_unsupported})

    return get_stub
