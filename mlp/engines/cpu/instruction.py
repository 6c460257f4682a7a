"""One operation as the CPU kernels read it, and the routines that compute it."""

from typing import NamedTuple

import numba
import numpy as np

from mlp.engines.cpu.batch import BATCH
from mlp.engines.cpu.jit import FunctionPointerType, Routine
from mlp.engines.program.encoding import FLOAT_FIELDS, INTEGER_FIELDS

_ADDRESS_FIELDS = "routine", "loss_routine"
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in (*_ADDRESS_FIELDS, "is_trainable", *INTEGER_FIELDS)]
    + [(name, np.float32) for name in FLOAT_FIELDS],
    align=True,
)
INSTRUCTION_RECORD = numba.from_dtype(INSTRUCTION)

PASS = FunctionPointerType(INSTRUCTION_RECORD, BATCH)
run_pass = PASS.call


class Passes(NamedTuple):
    """An operation's routines: for its output, and for its gradients."""

    forward: Routine
    backward: Routine
