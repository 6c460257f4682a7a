"""A CUDA stream for each worker, which no other worker has at the same time.

`torch.cuda.Stream()` hands out the same 32 streams in turn, so two callers can get one stream.
Work would then land in the other's CUDA graph, and destroying one graph would free the cuBLAS
workspace of the other.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

MAX_STREAM_COUNT = 16  # Further workers wait for a stream.

_available = threading.Semaphore(MAX_STREAM_COUNT)
_lock = threading.Lock()
_held: dict[int, Any] = {}  # By thread.
_idle: dict[torch.device, list[Any]] = {}


@contextmanager
def use_private_stream(device: torch.device) -> Iterator[None]:
    """Run the block on this thread's own stream. On other devices, or nested, it does nothing."""
    thread = threading.get_ident()
    if device.type != "cuda" or thread in _held:
        yield
        return
    with _available:
        with _lock:
            idle = _idle.setdefault(device, [])
            stream = _held[thread] = idle.pop() if idle else _create_stream(device)
        try:
            stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(stream):  # It also makes the stream's device the current one.
                yield
        finally:
            try:
                stream.synchronize()  # Before the next holder may begin a capture on it.
            finally:
                with _lock:
                    idle.append(_held.pop(thread))


def _create_stream(device: torch.device) -> Any:
    while (stream := torch.cuda.Stream(device)) in _held.values():
        pass
    return stream
