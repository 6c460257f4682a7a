"""Argument validation, and serialization of objects by their constructor arguments."""

import difflib
import inspect
import math
import numbers
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from mlp.utils.exceptions import Option, OptionError

_MIN_SIMILARITY = 0.75  # Below this difflib ratio, a name is unlikely to be a typo.


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is in `choices`; otherwise raise `OptionError` with the closest one."""
    if isinstance(value, str) and value in choices:
        return value
    matches = (
        difflib.get_close_matches(value.lower(), choices, 2, _MIN_SIMILARITY)
        if type(value) is str
        else []
    )
    matches.sort(key=lambda name: abs(len(name) - len(value)))
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    raise OptionError(
        "Unknown ", Option(name), f" {value!r}.{hint} Choose from: {', '.join(choices)}."
    )


def validate_integer(name: str, value: Any, minimum: int = 0) -> int:
    """Return `value` as an int, or raise `OptionError` unless it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise OptionError(
            Option(name), f" must be a whole number, {minimum} or more, but is {value!r}."
        )
    return int(value)


def validate_float(
    name: str,
    value: Any,
    *,
    minimum: float = 0.0,
    exclusive_minimum: float | None = None,
    exclusive_maximum: float = math.inf,
) -> float:
    """Return `value` as a float, or raise `OptionError` unless it is finite and in range.

    The upper bound is exclusive. An exclusive lower bound overrides the inclusive one.
    """
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        float_value = float(value)
        if (
            float_value >= minimum if exclusive_minimum is None else float_value > exclusive_minimum
        ) and float_value < exclusive_maximum:
            return float_value
    lower_bound = (
        f"at least {minimum:g}" if exclusive_minimum is None else f"above {exclusive_minimum:g}"
    )
    upper_bound = f" and below {exclusive_maximum:g}" if exclusive_maximum < math.inf else ""
    raise OptionError(
        Option(name), f" must be a finite number, {lower_bound}{upper_bound}, but is {value!r}."
    )


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value` as a bool. Strings are rejected, because "False" would be truthy."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise OptionError(Option(name), f" must be True or False, but is {value!r}.")
    return bool(value)


def validate_row_shape(name: str, value: Any) -> tuple[int, ...]:
    """Return the validated shape of one input row, from a column count or a shape."""
    sizes = value if isinstance(value, tuple | list) and value else [value]
    return tuple(validate_integer(name, size, 1) for size in sizes)


class Configurable:
    """An object that stores each constructor argument in an attribute of the same name."""

    # Aliases of other arguments, and arguments that are saved at the model level.
    _excluded_from_config: tuple[str, ...] = ()

    @classmethod
    @cache
    def get_option_names(cls) -> tuple[str, ...]:
        """Return the constructor's parameter names, including those forwarded by `**kwargs`."""
        names: list[str] = []
        for base_class in cls.__mro__:
            if "__init__" in vars(base_class) and issubclass(base_class, Configurable):
                parameters = list(inspect.signature(base_class.__init__).parameters.values())[1:]
                names += [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
                if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                    break
        return tuple(name for name in dict.fromkeys(names) if name not in cls._excluded_from_config)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments of an equal object as a JSON-serializable dict."""
        values = {name: getattr(self, name) for name in self.get_option_names()}
        return {
            k: serialize_object(v) if isinstance(v, Configurable) else v for k, v in values.items()
        }

    def __repr__(self) -> str:
        values = ((name, getattr(self, name, None)) for name in self.get_option_names())
        options = (f"{name}={value!r}" for name, value in values if value is not None)
        return f"{type(self).__name__}({', '.join(options)})"


class ImmutableConfig(Configurable):
    """A `Configurable` with read-only options: engines copy them and would miss an update."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self.get_option_names() and is_built_in(self):
            raise AttributeError(f"{name} cannot change. Make a new {type(self).__name__}.")
        super().__setattr__(name, value)


def is_built_in(instance: object) -> bool:
    """Return whether the class of `instance` is defined in mlp, and not by the user."""
    return type(instance).__module__.startswith("mlp.")


def serialize_object(instance: Configurable) -> dict[str, Any]:
    """Serialize `instance` to a dict of its class name, under "type", and its config."""
    return {"type": type(instance).__name__, **instance.get_config()}


def deserialize_object(
    argument_name: str, serialized: Mapping[str, Any], classes: Mapping[str, Any]
) -> Any:
    """Deserialize an object from `serialized`, whose "type" must be a key of `classes`."""
    options = dict(serialized)
    return classes[validate_choice(argument_name, options.pop("type"), classes)](**options)


def index_by_class_name[T](*classes: type[T]) -> dict[str, type[T]]:
    return {cls.__name__: cls for cls in classes}


def to_snake_case(name: str) -> str:
    """Convert a class name to snake case, as Keras does for layer and metric names.

    >>> to_snake_case("SparseTopKCategoricalAccuracy")
    'sparse_top_k_categorical_accuracy'
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()
