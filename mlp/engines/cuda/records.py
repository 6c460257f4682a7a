"""The records that the host writes and the kernel reads. This module does not import Triton."""

from dataclasses import dataclass

import numpy as np

from mlp.engines.program import encoding
from mlp.optimizers.rules import Constants, Variant

ALIGNMENT = 4  # Rows of buffers and parameters are zero-padded to this many floats: one vector.
TIMEOUT_FLAG = 1 << 30  # In a barrier's counter. It also releases every later barrier.


def align(width: int) -> int:
    return -(-width // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class UpdateOptions:
    """The part of an optimizer that is compiled in."""

    rule: str
    variant: Variant
    slot_count: int
    is_penalized: bool
    clipping: str  # "", "value" or "norm".


@dataclass(frozen=True)
class Handler:
    """A kernel function with its compile-time options. Instructions refer to it by index.

    It works on (rows, columns) tiles, and reduces over `depth` elements at a time.
    """

    function: str
    rows: int
    columns: int
    depth: int = 1
    stage_count: int = 1  # Of the software pipeline of the reduction.
    formula: str = ""
    update: UpdateOptions | None = None

    @property
    def is_backward(self) -> bool:
        return self.function.endswith("backward")

    @property
    def partition(self) -> str:
        """How a run's programs share the work.

        "tiles": by the tiles of a (batch, width) buffer. "rows": by whole rows. "columns": by whole
        columns. "update": by the tiles of a parameter.
        """
        if self.update:
            return "update"
        if self.function.startswith("reduce"):
            return "columns"
        is_rowwise = self.function.startswith(("softmax", "standardize_rows", "compute_loss"))
        return "rows" if is_rowwise else "tiles"


@dataclass(frozen=True)
class KernelVariant:
    """One compilation. Sizes are run-time values, so it serves all programs of these handlers."""

    handlers: tuple[Handler, ...]
    is_cooperative: bool  # Whether any run has several programs, which must be resident together.
    precision: str
    warp_count: int
    source_hash: str


def _name_fields(prefixes: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    return [f"{prefix}_{name}" for prefix in prefixes for name in names]


# Each tile of a parameter has an index in the arrays of partial penalties and squared norms.
INSTRUCTION = np.dtype(
    [
        (name, np.int32)
        for name in (
            *("handler", "waits_for_run", "masks_relu", "first_program"),
            *encoding.INTEGER_FIELDS,
            *_name_fields(("weight", "bias"), ("is_trainable", "first_partial")),
            *("norm_start", "norm_stop"),
        )
    ]
    + [
        (name, np.float32)
        for name in (*encoding.FLOAT_FIELDS, *_name_fields(("weight", "bias"), ("l1", "l2")))
    ]
)

# A run has these for its training rows, and then for its evaluation rows.
_PHASE_FIELDS = (
    *("x", "index", "y", "weights", "row_count", "batch_size", "batch_count"),
    *("instructions", "instruction_count", "order", "order_stride", "losses", "outputs"),
)
PHASE_SIZE = len(_PHASE_FIELDS)
# Arrays are given by their addresses, with 0 for one that is absent.
RUN = np.dtype(
    [
        (name, np.int64)
        for name in (
            *_name_fields(("train", "evaluation"), _PHASE_FIELDS),
            *("row_groups", "column_groups", "workspace", "parameters", "packed_size", "norms"),
            *("values", "value_count", "slots", "slot_count", "parameter_count", "layout"),
            *("epoch_count", "rates", "keys", "is_evaluated"),
            *("penalties", "partial_count", "max_abs", "snapshots"),
        )
    ]
    + [(name, np.float64) for name in (*Constants._fields, "clip_limit")]
)
COUNTER_STRIDE = 32  # Each run's barrier counter has a cache line of its own.
