"""Steps run in parallel only while that is faster than one thread. The clock is simulated."""

import pytest

from mlp.engines.cpu import thread_scheduler


def simulate_seconds(n_steps, parallel_step, monkeypatch, per_fit):
    """Return the time for so many steps, if one takes 1 ms alone and `parallel_step(now)` else."""
    now = 0.0
    monkeypatch.setattr(thread_scheduler.time, "perf_counter", lambda: now)
    monkeypatch.setattr(thread_scheduler.AdaptiveThreadScheduler, "_serial_until", 0.0)
    while n_steps:
        if n_steps % per_fit == 0:
            scheduler = thread_scheduler.AdaptiveThreadScheduler(probe=1)
        is_parallel, count = scheduler.plan(min(20, n_steps % per_fit or per_fit))
        seconds = count * (parallel_step(now) if is_parallel else 0.001)
        now, n_steps = now + seconds, n_steps - count
        scheduler.record(is_parallel, count, seconds)
    return now


@pytest.mark.parametrize(
    ("parallel_step", "max_seconds"),
    [
        (lambda now: 0.0005, 2.51),
        (lambda now: 0.018, 5.3),
        (lambda now: 0.018 if now < 1 else 0.0005, 3.3),
        (lambda now: 0.0005 if now < 1 else 0.018, 4.4),
    ],
    ids=["idle", "busy", "busy at first", "busy later"],
)
def test_five_seconds_of_work_never_take_much_longer_in_parallel(
    parallel_step, max_seconds, monkeypatch
):
    assert simulate_seconds(5000, parallel_step, monkeypatch, per_fit=5000) < max_seconds


def test_short_fits_on_busy_cores_do_not_each_pay_for_a_trial(monkeypatch):
    assert simulate_seconds(5000, lambda now: 0.018, monkeypatch, per_fit=10) < 5.3
