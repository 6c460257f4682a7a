"""Precompute and cache values that depend only on the step index.

A training step of a small network takes a few microseconds, as long as one NumPy call.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

_BLOCK_SIZE = 2048


def evaluate_at_steps(
    function: Callable[..., np.ndarray], first_step: int, step_count: int, *arguments: Hashable
) -> np.ndarray:
    """Return `function(steps, *arguments)` for `step_count` steps from `first_step`.

    The result may be a view of a cached array, so it must not be modified.
    """
    block_index, offset = divmod(first_step, _BLOCK_SIZE)
    if step_count > _BLOCK_SIZE // 4:
        return function(np.arange(first_step, first_step + step_count), *arguments)
    return _compute_block(function, block_index, arguments)[offset : offset + step_count]


@lru_cache(maxsize=128)
def _compute_block(
    function: Callable[..., np.ndarray], block_index: int, arguments: tuple
) -> np.ndarray:
    return function(
        block_index * _BLOCK_SIZE + np.arange(_BLOCK_SIZE + _BLOCK_SIZE // 4), *arguments
    )
