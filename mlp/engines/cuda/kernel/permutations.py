"""The row orders of `seeds.PermutationGenerator`, generated on the device.

PCG64 is a 128-bit linear congruential generator, `state = A * state + increment`. After `n` steps
its state has grown by `(1 + A + ... + A ** (n - 1))` times the first step's difference, so every
key can be computed on its own.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from mlp.engines.devices import upload
from mlp.engines.interface import RunSpec
from mlp.utils.random import GOLDEN_JUMP

_MULTIPLIER, _MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 1 << 128
_BLOCK_SIZE = 512


def generate_orders(requests: Sequence[tuple[RunSpec, int]], device: torch.device) -> Tensor:
    """Return the orders of each run's next epochs, shaped (all epochs, rows).

    `requests` are runs with the same number of rows, each with its number of epochs.
    """
    words: list[int] = []
    row_count = len(requests[0][0].train)
    for run, epoch_count in requests:
        initial = run.permutations.initial_state["state"]
        state, increment = initial["state"], initial["inc"]
        series = _sum_powers(int(run.engine.state.steps[0]) * GOLDEN_JUMP)
        state = (state + series * ((_MULTIPLIER - 1) * state + increment)) % _MODULUS
        series = _sum_powers(run.batch_count * GOLDEN_JUMP)
        for _ in range(epoch_count):
            difference = ((_MULTIPLIER - 1) * state + increment) % _MODULUS
            words += state, difference
            state = (state + series * difference) % _MODULUS
    keys = torch.empty(len(words) // 2, row_count, dtype=torch.int64, device=device)
    block_count = triton.cdiv(row_count, _BLOCK_SIZE)
    states = upload(_split_words([*_get_jumps(), *words]), device)
    generate_keys[(len(keys) * block_count,)](
        keys, states, row_count, row_count.bit_length(), _BLOCK_SIZE, enable_fp_fusion=True
    )
    return keys.sort().indices


@lru_cache(maxsize=1024)
def _sum_powers(count: int) -> int:
    """Return `1 + A + ... + A ** (count - 1)`, modulo 2 ** 128."""
    power = pow(_MULTIPLIER, count % _MODULUS, (_MULTIPLIER - 1) * _MODULUS)
    return (power - 1) // (_MULTIPLIER - 1)


@cache
def _get_jumps() -> list[int]:
    """Return `A ** n` and `_sum_powers(n)` for the first 32 powers of two."""
    counts = [1 << bit for bit in range(32)]
    return [x for n in counts for x in (pow(_MULTIPLIER, n, _MODULUS), _sum_powers(n))]


def _split_words(words: list[int]) -> np.ndarray:
    """Return 128-bit integers as their low and high halves."""
    return np.frombuffer(bytearray().join([w.to_bytes(16, "little") for w in words]), np.int64)


@triton.jit
def _load_word(pointer: tl.tensor) -> Any:
    return tl.load(pointer).to(tl.uint64, bitcast=True), tl.load(pointer + 1).to(
        tl.uint64, bitcast=True
    )


@triton.jit
def _multiply_add(a: tl.tuple, b: tl.tuple, c: tl.tuple) -> Any:
    """Return `a * b + c` modulo 2 ** 128. Each is a (low, high) pair."""
    low = a[0] * b[0] + c[0]
    high = tl.umulhi(a[0], b[0]) + a[0] * b[1] + a[1] * b[0] + c[1]
    return low, high + (low < c[0]).to(tl.uint64)


@triton.jit(do_not_specialize=["row_count", "bit_count"])
def generate_keys(
    keys: tl.tensor, states: tl.tensor, row_count: tl.tensor, bit_count: tl.tensor,
    block_size: tl.constexpr,
) -> None:  # fmt: skip
    """Write sort keys. `states` holds the 32 jumps, and then each epoch's state and difference."""
    block_count = tl.cdiv(row_count, block_size)
    epoch = (tl.program_id(0) // block_count).to(tl.int64)
    rows = tl.program_id(0) % block_count * block_size + tl.arange(0, block_size)
    low, high = tl.zeros((block_size,), tl.uint64), tl.zeros((block_size,), tl.uint64)
    for bit in range(bit_count):
        jump = states + 4 * bit
        new_low, new_high = _multiply_add((low, high), _load_word(jump), _load_word(jump + 2))
        is_set = ((rows + 1) >> bit) & 1 == 1
        low, high = tl.where(is_set, new_low, low), tl.where(is_set, new_high, high)
    start = states + 4 * (32 + epoch)
    low, high = _multiply_add((low, high), _load_word(start + 2), _load_word(start))
    word, rotation = high ^ low, high >> 58
    bits = ((word >> rotation) | (word << ((64 - rotation) & 63))).to(tl.int64, bitcast=True)
    tl.store(
        keys + epoch * row_count + rows, (bits >> bit_count << bit_count) | rows, rows < row_count
    )
