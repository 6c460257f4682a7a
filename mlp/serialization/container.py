"""The model file container: safetensors, with JSON metadata."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mlp import __version__
from mlp.utils.atomic_write import PathLike, check_writable, write_atomically

FORMAT_VERSION = 2
KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
Metadata = dict[str, Any]
Tensors = dict[str, Tensor]


def check_destination(path: PathLike) -> None:
    """Raise if `path` has a Keras suffix or is not writable."""
    _reject_keras_suffix(path)
    check_writable(path)


def write_container(path: PathLike, metadata: Metadata, tensors: Tensors) -> None:
    _reject_keras_suffix(path)
    versions = {"format_version": FORMAT_VERSION, "mlp_version": __version__}
    metadata_json = json.dumps(metadata | versions, allow_nan=False)
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    copies["checksum"] = compute_checksum(metadata_json, copies)
    content = safetensors.torch.save(copies, {"mlp": metadata_json})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_container(path: PathLike) -> tuple[Metadata, Tensors]:
    with open(path, "rb") as file:
        header = file.read(9)
    if header.startswith((b"PK\x03\x04", b"\x80")) and not header.endswith(b"{"):
        raise ValueError(
            f"{path} is a pickle or a zip archive, which mlp does not open: it could run code."
        )
    try:
        with safetensors.safe_open(path, "pt") as reader:
            metadata_json = (reader.metadata() or {}).get("mlp", "")
            # Copies, because the tensors memory-map the file, which a later checkpoint may replace.
            names = reader.keys() if metadata_json else []
            tensors = {name: reader.get_tensor(name).clone() for name in names}
        metadata = json.loads(metadata_json or "{}", parse_constant=int)  # `int` rejects NaN.
    except (safetensors.SafetensorError, ValueError, RecursionError):
        raise ValueError(f"{path} is cut off, damaged or not an mlp model file.") from None
    version = metadata.get("format_version") if isinstance(metadata, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is a safetensors file, but mlp did not write it.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, so upgrade mlp to open it."
        )
    has_checksum = version > 1 or "checksum" in tensors
    stored_checksum = tensors.pop("checksum", None)
    if has_checksum and (
        stored_checksum is None
        or stored_checksum.tolist() != compute_checksum(metadata_json, tensors).tolist()
    ):
        raise ValueError(f"{path} is damaged, as its checksum shows, so copy or save it again.")
    return metadata, tensors


def compute_checksum(metadata_json: str, tensors: Tensors) -> Tensor:
    """Return the CRC-32 of `metadata_json` and of each tensor's name, dtype, shape and bytes."""
    crc = zlib.crc32(metadata_json.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return torch.tensor(crc)


def select_by_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def is_keras_path(path: PathLike) -> bool:
    return Path(path).suffix.lower() in KERAS_SUFFIXES


def _reject_keras_suffix(path: PathLike) -> None:
    if is_keras_path(path):
        raise ValueError(
            "Keras's format holds one network, and cannot store the encoding of a table. "
            f"Save as {Path(path).with_suffix('.safetensors').name}."
        )
