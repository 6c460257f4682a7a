"""The CPU's cost model, in multiply-adds, of which a core does some 10 to 100 per nanosecond."""

from mlp.engines.program.operations import Dense, Program

MAX_CALL_COST = 2 * 10**9  # Python checks for Ctrl-C this often.
WAKEUP_COST = 2 * 10**7  # A thread is not woken for less than this,
BARRIER_COST = 10**6  # nor given less than this in each step.
PARALLEL_INFERENCE_COST = 4 * WAKEUP_COST
PROBE_COST = 10**8  # The speed of parallel steps is first measured on this much.
_UPDATE_ROW_COUNT = 16  # An update costs about as much as the forward pass of this many rows.
_INFERENCE_ROW_COUNT = 96  # At a time, so that all layers' outputs stay in the cache.


def estimate_row_cost(program: Program) -> int:
    """Return the cost of one row's forward pass."""
    dense = (operation for operation in program.forward if isinstance(operation, Dense))
    products = sum(each.input.width * (each.output.width + 8) for each in dense)
    return products + 4 * sum(buffer.width for buffer in program.buffers)


def estimate_step_cost(program: Program, batch_size: int) -> int:
    return estimate_row_cost(program) * (3 * batch_size + _UPDATE_ROW_COUNT)


def select_inference_capacity(row_count: int, batch_size: int | None) -> int:
    """Return how many rows to infer at a time, a multiple of 16."""
    return (min(row_count, batch_size or row_count, _INFERENCE_ROW_COUNT) + 15) // 16 * 16
