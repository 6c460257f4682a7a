"""Copying a run's state between the layout of its `ParameterStore` and the kernel's padded one."""

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import ProgramContext, read_run_integer, read_run_pointer

_BLOCK_SIZE = tl.constexpr(1024)


@triton.jit
def copy_state(
    program: ProgramContext, values: tl.tensor, slots: tl.tensor, packs: tl.constexpr
) -> tl.tensor:
    """Copy this program's part from `values` and `slots` if it `packs`, and otherwise into them.

    Returns the bits of that part's `max_abs`. As integers they order NaN above all numbers.
    """
    run = program.run
    value_count, slot_count = (
        read_run_integer(run, "value_count"),
        read_run_integer(run, "slot_count"),
    )
    parameter_count = read_run_integer(run, "parameter_count")
    layout = read_run_pointer(run, "layout", tl.int32)
    max_bits = tl.zeros((_BLOCK_SIZE,), tl.int32)
    for start in range(program.rank * _BLOCK_SIZE, value_count, program.grid_size * _BLOCK_SIZE):
        indices = start + tl.arange(0, _BLOCK_SIZE)
        is_value = indices < value_count
        packed = program.parameters + tl.load(layout + indices, is_value, other=0)
        block = tl.load(values + indices if packs else packed, is_value, other=0.0)
        tl.store(packed if packs else values + indices, block, is_value)
        magnitudes = tl.where(indices < parameter_count, block, 0.0) + block * 0.0
        max_bits = tl.maximum(max_bits, magnitudes.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
        for slot in range(slot_count):
            flat_slots = slots + slot * parameter_count + indices
            packed_slots = packed + (slot + 1) * program.packed_size
            has_slot = indices < parameter_count
            state = tl.load(flat_slots if packs else packed_slots, has_slot)
            tl.store(packed_slots if packs else flat_slots, state, has_slot)
    return tl.max(max_bits)
