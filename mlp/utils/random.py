"""Every random choice, derived from one seed and never from a global generator."""

import enum
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from mlp.utils.per_step import evaluate_at_steps
from mlp.utils.validation import validate_integer

GOLDEN_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # The golden section of PCG64's period.


class RandomStream(enum.IntEnum):
    """Independent streams. Saved models resume by these numbers, so they never change."""

    WEIGHTS = 0
    SPLIT = 1
    ORDER = 2
    DROPOUT = 3
    FOLD = 4
    TORCH = 5


def resolve_seed(seed: int | None) -> int:
    """Return the seed that was given, or a new one."""
    return secrets.randbits(31) if seed is None else validate_integer("seed", seed)


def create_generator(seed: int, use: RandomStream, index: int = 0) -> np.random.Generator:
    """Return the generator for the occurrence `index` of one stream."""
    return np.random.default_rng((int(use), index, seed))


def derive_seed(seed: int, use: RandomStream, index: int = 0) -> int:
    """Return a new seed for the occurrence `index` of one stream."""
    return int(create_generator(seed, use, index).integers(2**31))


class PermutationGenerator:
    """Generates each epoch's row order from the seed and the step at which the epoch begins."""

    def __init__(self, seed: int, row_count: int) -> None:
        self._bits = np.random.PCG64(derive_seed(seed, RandomStream.ORDER))
        self.initial_state, self._rows = self._bits.state, np.arange(row_count)[None]
        self._index_mask = np.int64(2 ** row_count.bit_length() - 1)
        self._random_mask = ~self._index_mask

    def generate(self, first_step: int, steps_per_epoch: int, epoch_count: int) -> np.ndarray:
        """Return the orders of consecutive epochs, shaped (epoch_count, row_count)."""
        # Jumping costs a fifth of seeding anew. Jumps by powers of two would be correlated.
        self._bits.state, jump, parts = self.initial_state, first_step * GOLDEN_JUMP, []
        for _ in range(epoch_count):
            self._bits.advance(jump)
            parts.append(self._bits.random_raw(self._rows.shape))
            jump = steps_per_epoch * GOLDEN_JUMP - self._rows.size
        keys = (np.concatenate(parts) if epoch_count > 1 else parts[0]).view(np.int64)
        # Sorting random keys that end in their row's index is faster than NumPy's shuffle.
        keys &= self._random_mask
        keys |= self._rows
        keys.sort()
        keys &= self._index_mask
        return keys


def hash_int32(h: Any, int32: Any) -> Any:
    """Hash 32-bit integers (Wellons's lowbias32), so that a counter serves as random numbers.

    This runs on arrays, on tensors and on compiled scalars, which gives every engine and device
    the same dropout masks. `int32` cuts a result back to 32 bits where it has grown.
    """
    h = int32((h ^ ((h >> 16) & 0xFFFF)) * 0x7FEB352D)
    h = int32((h ^ ((h >> 15) & 0x1FFFF)) * -0x7B935975)
    return int32(h ^ ((h >> 16) & 0xFFFF))


def compute_dropout_keys(start: int, first_step: int, count: int) -> np.ndarray:
    """Return the int32 key of each of `count` steps; `start` is derived from the seed."""
    return evaluate_at_steps(_hash_counters, start + first_step, count)


def _hash_counters(counter: np.ndarray) -> np.ndarray:
    return hash_int32(counter.astype(np.int32), np.asarray)


_torch_lock = threading.RLock()


@contextmanager
def fork_torch_rng(seed: int, device: torch.device) -> Iterator[Callable[[int], None]]:
    """Seed torch's global generator for users' modules, one thread at a time, then put it back.

    Yields a function that seeds it again.
    """
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])

    def reseed(value: int) -> None:
        for each in generators:
            each.manual_seed(value)

    with _torch_lock:
        states = [each.get_state() for each in generators]
        try:
            reseed(seed)
            yield reseed
        finally:
            for each, state in zip(generators, states, strict=True):
                each.set_state(state)
