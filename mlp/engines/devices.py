"""Choosing a device, and moving arrays to it and back with few waits."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from mlp.data.rows import Rows, ensure_aligned
from mlp.engines.cuda.streams import use_private_stream
from mlp.utils.exceptions import SpeedWarning
from mlp.utils.statistics import iterate_chunk_slices

_upload_lock = threading.Lock()


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to use: "auto" is CUDA when there is a GPU that works."""
    if device == "auto":
        return _select_default_device() if torch.cuda.is_available() else torch.device("cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"Unknown device {device!r}. Use 'auto', 'cpu' or 'cuda'.") from None
    if chosen.type == "cuda":
        chosen = _find_gpu(chosen.index)
    if chosen.type != "cpu" and (failure := _get_device_error(chosen)):
        raise ValueError(
            f"PyTorch cannot compute on {str(device)!r} here ({failure}), so use the device 'cpu' "
            "or install a build of torch that supports it."
        )
    return chosen


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Train in this block: on a GPU, on a private stream, and with a clear out-of-memory error."""
    try:
        with use_private_stream(device):
            yield
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(
            f"The device {str(device)!r} has too little free memory for the table, the model and "
            "one batch. Lower batch_size, stop other programs on the GPU, or use the device 'cpu'."
        ) from error


def count_free_bytes(device: torch.device) -> int:
    """Return the GPU memory that torch could still allocate. Other devices count as 4 GiB."""
    if device.type != "cuda":
        return 1 << 32
    statistics = torch.cuda.memory_stats_as_nested_dict(device)
    reserved, allocated = (
        statistics[f"{kind}_bytes"]["all"]["current"] for kind in ("reserved", "allocated")
    )
    return torch.cuda.mem_get_info(device)[0] + reserved - allocated


def allows_threads(device: torch.device) -> bool:
    """Whether several threads may use the device at once. On Apple's, two abort the process."""
    return device.type in ("cpu", "cuda")


def _select_default_device() -> torch.device:
    gpu = _find_gpu(None)
    if failure := _get_device_error(gpu):
        warnings.warn(
            f"This build of torch cannot run on the GPU ({failure}), so the CPU is used. "
            "Install a build that supports the card.",
            SpeedWarning,
            stacklevel=2,
        )
        return torch.device("cpu")
    return gpu


def _find_gpu(index: int | None) -> torch.device:
    if not torch.cuda.is_available():
        if not torch.backends.cuda.is_built():
            raise ValueError(
                "CUDA was asked for, but this PyTorch is a CPU-only build, so install a CUDA "
                "build of torch or use the device 'cpu'."
            )
        raise ValueError(
            "CUDA was asked for, but PyTorch finds no GPU, so check the driver (on Colab, the "
            "runtime type) or use the device 'cpu'."
        )
    if (index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"There is no cuda:{index}: the GPUs are numbered 0 to {count - 1}.")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def _get_device_error(device: torch.device) -> str | None:
    """Return what goes wrong. A card that is too old for the torch build counts as available."""
    try:
        _run_test_kernel(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0][:100]
    return None


@cache
def _run_test_kernel(device: torch.device) -> None:
    (torch.ones(1, device=device) + 1).cpu()


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send a small array without waiting for the device to finish its work."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Fetch float32 tensors in one transfer, as each transfer makes the host wait."""
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).cpu().numpy()
    parts = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors[:-1]]))
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def download_pinned(tensor: Tensor) -> np.ndarray:
    """Fetch a large tensor, through page-locked memory, which is several times as fast."""
    return torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda).copy_(tensor).numpy()


def split_rows[Array: (Tensor, np.ndarray)](rows: Array, size: int) -> list[Array]:
    """Return views of `size` consecutive rows each. The last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def concatenate(parts: list[Tensor]) -> Tensor:
    """Concatenate tensors along their first axis, without copying a single one."""
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class UploadCache:
    """Keeps one copy of each array on a device, for all threads. A pickle holds none."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, torch.device], tuple[np.ndarray, Tensor]] = {}

    def upload(self, array: np.ndarray, device: torch.device) -> Tensor:
        with _upload_lock:
            if (key := (id(array), device)) not in self._copies:
                self._copies[key] = array, torch.from_numpy(array.copy()).to(device)
        return self._copies[key][1]

    def __reduce__(self) -> tuple:
        return UploadCache, ()


class DeviceRows:
    """Rows that stay on the device. The table is there once, for all folds and splits."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        with _upload_lock:
            if device not in rows.uploads:
                rows.uploads[device] = _upload_table(device, ensure_aligned(rows.x))
        self.x, self.index = rows.uploads[device], torch.tensor(rows.index).to(device)
        self.y = torch.tensor(rows.y).to(device)
        self.weights = None if rows.weights is None else torch.tensor(rows.weights).to(device)

    def inputs(self, batch: Tensor) -> Tensor:
        return self.x.index_select(0, self.index.index_select(0, batch)).float()


def _upload_table(device: torch.device, x: np.ndarray) -> Tensor:
    if device.type == "cpu" and min(x.strides) >= 0:
        return _view_as_tensor(x)
    table = torch.empty(x.shape, dtype=torch.float32, device=device)
    # The copies block, because other streams read the table.
    for part in iterate_chunk_slices(len(x), x.shape[1] // 16):
        table[part].copy_(_view_as_tensor(np.ascontiguousarray(x[part], np.float32)))
    return table


def _view_as_tensor(x: np.ndarray) -> Tensor:
    """torch warns of a read-only array, so that flag is dropped: the tensor is only read."""
    interface = {**x.__array_interface__, "data": (x.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, x=x)))
