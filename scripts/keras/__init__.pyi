# mypy resolves this directory as the `keras` package, which has no type annotations of its own.
from typing import Any

def __getattr__(name: str) -> Any: ...
