"""Release freed memory to the operating system."""

import ctypes
import sys

_MIN_CELL_COUNT = 1_000_000  # A release takes milliseconds, which is significant for small tables.


def release_unused_memory(n_cells: int) -> None:
    """Release the allocators' free memory after processing a table of `n_cells` cells.

    Arrow and glibc retain freed chunks for reuse, but large allocations cannot use them.
    """
    if n_cells < _MIN_CELL_COUNT:
        return
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
