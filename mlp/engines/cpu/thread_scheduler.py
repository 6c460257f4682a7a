"""Choosing between parallel and serial steps by their measured speed.

Threads wait at several barriers in each step. While other programs keep the cores busy, a barrier
may wait for a thread that is not running, and parallel steps are then many times slower than serial
ones. So their speed is measured, first on a few steps. The results are the same either way.
"""

import math
import time

_BACKOFF_FACTOR = 20  # Time lost in parallel is followed by this many times as long in serial.


class AdaptiveThreadScheduler:
    """Plans runs of steps. `probe` is a number of steps that takes about a millisecond."""

    _serial_until = 0.0  # One for all fits: each short fit would otherwise find out for itself.

    def __init__(self, probe: int) -> None:
        self._probe = self._parallel_step_count = probe
        self._serial_step_seconds = math.nan  # Seconds.

    def plan(self, steps_left: int) -> tuple[bool, int]:
        """Return whether to take the next steps in parallel, and how many."""
        if math.isnan(self._serial_step_seconds):
            return False, min(self._probe, steps_left)
        pause = self._serial_until - time.perf_counter()
        if pause > 0:
            return False, min(math.ceil(pause / self._serial_step_seconds), steps_left)
        return True, min(self._parallel_step_count, steps_left)

    def record(self, is_parallel: bool, steps: int, seconds: float) -> None:
        if not is_parallel:
            self._serial_step_seconds = max(seconds / steps, 1e-9)
        elif (lost := seconds - steps * self._serial_step_seconds) > 0:
            AdaptiveThreadScheduler._serial_until = time.perf_counter() + _BACKOFF_FACTOR * lost
            self._parallel_step_count = self._probe
        else:
            self._parallel_step_count = max(self._parallel_step_count, 2 * steps)
