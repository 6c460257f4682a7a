"""The one way into this package, so that a failure of Numba leaves the autograd engine."""

import warnings
from collections.abc import Callable
from typing import Any

from mlp.engines.cpu.collector import pause_garbage_collector
from mlp.engines.interface import format_cause
from mlp.utils.exceptions import SpeedWarning

_failures: list[str] = []


def load_compiled(compile_code: Callable[[Any], Any]) -> Any:
    """Return `compile_code(engine_module)`, or a string with the reason why Numba fails.

    Numba is imported here because its import is slow. The kernels use Numba's and LLVM's
    internals, which a new release may change in any way.
    """
    if not _failures:
        try:
            with pause_garbage_collector():
                from mlp.engines.cpu import engine
            return compile_code(engine)
        except MemoryError:
            raise
        except Exception as error:
            _failures.append(f"here, as Numba fails to build it ({format_cause(error)})")
            warnings.warn(
                f"The compiled engine cannot run {_failures[0]}. Autograd gives the same numbers "
                "more slowly. Upgrade mlp, or install an earlier release of numba.",
                SpeedWarning,
                stacklevel=2,
            )
    return _failures[0]
