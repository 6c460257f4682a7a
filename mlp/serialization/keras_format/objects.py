"""Keras's JSON serialization of objects. It is parsed as data and never executed."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

Config = dict[str, Any]
AllowedValues = dict[str, tuple[Any, ...]]

_WRAPPED_VALUES = ("__numpy__", "__tensor__", "__tuple__")


def parse_entry(entry: Any) -> tuple[str, Config]:
    """Return the name of a class or function, and its options.

    A custom class is prefixed with its module, so that it cannot match a Keras class.
    """
    if isinstance(entry, str):
        return entry, {}
    name, config, module = entry["class_name"], entry.get("config"), entry.get("module", "keras")
    if name == "function" and isinstance(config, str):
        return config, {}
    if not str(module).startswith(("keras", "tf_keras", "builtins")):
        name = f"{module or 'custom'}.{name}"
    return name, config if isinstance(config, dict) else {}


def unwrap_value(value: Any) -> Any:
    """Return an array or a tuple, which Keras wraps in an object, as a list or a number."""
    if isinstance(value, dict) and value.get("class_name") in _WRAPPED_VALUES:
        return value["items"] if "items" in value else value["config"]["value"]
    return value


def select_options(constructor: type, config: Config) -> Config:
    """Return the options that `constructor` accepts. The caller must validate the others."""
    names = inspect.signature(constructor).parameters
    return {name: unwrap_value(config[name]) for name in names if config.get(name) is not None}


def build_object(kind: str, entry: Any, classes: Mapping[str, type]) -> Any:
    """Instantiate the mlp class for a Keras entry without nested objects, such as a regularizer."""
    class_name, config = parse_entry(entry)
    if class_name not in classes:
        raise ValueError(f"the {kind} {class_name} is not supported, only {', '.join(classes)}.")
    return classes[class_name](**select_options(classes[class_name], config))


def make_keras_entry(module: str, description: Config) -> Config:
    """Convert mlp's `{"type": ..., options}` into Keras's form, for a class in `keras.<module>`."""
    config = {name: value for name, value in description.items() if name != "type"}
    return {
        "module": f"keras.{module}".rstrip("."),
        "class_name": description["type"],
        "config": config,
        "registered_name": None,
    }


def find_unsupported_options(config: Config, allowed: AllowedValues) -> Iterator[str]:
    """Yield "option=value" for each option that is neither None nor among its `allowed` values."""
    for option, values in allowed.items():
        value = unwrap_value(config.get(option))
        if value is not None and value not in values:
            is_object = isinstance(value, dict) and "class_name" in value
            yield f"{option}={parse_entry(value)[0] if is_object else repr(value)[:60]}"


def reject_unsupported_options(subject: str, config: Config, allowed: AllowedValues) -> None:
    if unsupported := ", ".join(find_unsupported_options(config, allowed)):
        raise ValueError(f"{subject} has {unsupported}, which mlp does not support.")
