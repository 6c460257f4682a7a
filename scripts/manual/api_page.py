"""Write docs/api.md from the docstrings of the public classes and functions."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[2] / "docs" / "api.md"
MODULES = (
    *("mlp", "mlp.plots", "mlp.layers", "mlp.losses", "mlp.optimizers"),
    *("mlp.optimizers.schedules", "mlp.metrics", "mlp.initializers", "mlp.regularizers"),
    *("mlp.constraints", "mlp.callbacks", "mlp.keras", "mlp.keras.models", "mlp.keras.utils"),
    "mlp.keras.datasets.boston_housing",
)
# The classes whose methods users call. Other classes' methods are internal.
CLASSES_WITH_METHODS = (
    *("Trainer", "MLP", "History", "CrossValidation", "MLPClassifier", "MLPRegressor"),
    *("Model", "Sequential"),
)
PAGE_HEADER = """# API

Every public class and function, as `help()` shows it. `python scripts/manual/api_page.py` writes
this page from the docstrings.
"""


def iterate_public_objects() -> Iterator[tuple[str, str, Any]]:
    """Yield (module name, name, object) once per public class or function, at its first export."""
    seen: set[Any] = set()
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in sorted(getattr(module, "__all__", None) or _list_defined_names(module)):
            api_object = getattr(module, name)
            if (
                inspect.isclass(api_object) or inspect.isfunction(api_object)
            ) and api_object not in seen:
                seen.add(api_object)
                yield module_name, name, api_object


def get_public_methods(cls: type) -> dict[str, Any]:
    """Return the documented methods of `cls`, except those inherited from a public base class."""
    methods_by_name: dict[str, Any] = {}
    for owner in cls.__mro__ if cls.__name__ in CLASSES_WITH_METHODS else ():
        if owner is not cls and owner.__name__ in CLASSES_WITH_METHODS:
            break
        if owner.__module__.startswith("mlp."):
            for name, member in vars(owner).items():
                is_method = inspect.isfunction(member) or isinstance(member, property)
                if is_method and member.__doc__ and not name.startswith("_"):
                    methods_by_name.setdefault(name, member)
    return methods_by_name


def get_parameters(api_object: Any) -> list[inspect.Parameter]:
    if (
        isinstance(api_object, property)
        or inspect.isclass(api_object)
        and issubclass(api_object, Exception)
    ):
        return []
    return [p for p in inspect.signature(api_object).parameters.values() if p.name != "self"]


def page() -> str:
    parts, last_module = [PAGE_HEADER], ""
    for module, name, api_object in iterate_public_objects():
        if module != last_module:
            parts.append(f"## `{module}`\n")
            last_module = module
        parts.append(_format_entry("###", name, api_object))
        if inspect.isclass(api_object):
            methods = get_public_methods(api_object).items()
            parts += [
                _format_entry("####", f"{name}.{method_name}", method)
                for method_name, method in methods
            ]
    return "\n".join(parts)


def _list_defined_names(module: Any) -> list[str]:
    """Return the public class names of a module without `__all__`, or else its function names."""
    defined_objects = {
        name: api_object
        for name, api_object in vars(module).items()
        if getattr(api_object, "__module__", None) == module.__name__ and not name.startswith("_")
    }
    return [name for name in defined_objects if inspect.isclass(defined_objects[name])] or list(
        defined_objects
    )


def _format_entry(heading: str, name: str, api_object: Any) -> str:
    blocks = [f"{heading} {name}"]
    if arguments := get_parameters(api_object):
        unannotated = [p.replace(annotation=p.empty) for p in arguments]
        signature = re.sub(
            r"<built-in function (\w+)>", r"\1", f"{name}{inspect.Signature(unannotated)}"
        )
        blocks.append(f"```py\n{textwrap.fill(signature, 96, subsequent_indent='    ')}\n```")
    blocks += map(_format_paragraph, (inspect.getdoc(api_object) or "").split("\n\n"))
    return "\n\n".join(blocks) + "\n"


def _format_paragraph(text: str) -> str:
    if text.lstrip().startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith("Example:\n"):
        code = textwrap.dedent(text.removeprefix("Example:\n"))
        return f"```py\n{code}\n```"
    if not text.startswith(("Args:", "Attributes:")):
        return text
    title, _, body = text.partition("\n")
    items = [item.partition(": ") for item in re.split(r"\n(?=\S)", textwrap.dedent(body))]
    lines = [f"- `{name}`: {' '.join(description.split())}" for name, _, description in items]
    return "\n".join(lines if title == "Args:" else [title, "", *lines])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
