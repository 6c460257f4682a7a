"""Locate the JSON and the arrays in Keras's file containers. Their contents are untrusted."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import IO, Any

import h5py

from mlp.serialization.keras_format.objects import Config
from mlp.utils.atomic_write import PathLike

METADATA_GROUP = "mlp"  # The HDF5 group that holds mlp's additional metadata.
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_OLD_LAYERS_GROUP = "_layer_checkpoint_dependencies"  # Keras 2.12's name for "layers".
_SIZE_MARGIN = 2**26  # Extra bytes that decompression may yield.


class KerasFile:
    """An open Keras file, whose datasets are indexed but not yet read.

    Keras has two dataset layouts. In a legacy .h5 file, an attribute lists the datasets of
    each group. In a .keras or .weights.h5 file they are numbered.
    """

    def __init__(self, root: h5py.File, size: int, architecture: Config | None) -> None:
        self.items = _index_items(root, size)
        self.architecture = architecture  # None if the file holds only weights.
        self.settings: Config = (architecture or {}).get("compile_config") or {}
        self._layers_prefix = "model_weights/" if "model_weights" in self.items else ""
        layers = self.items.get("model_weights", root)
        self.is_legacy = "layer_names" in layers.attrs
        self.layer_names = [_normalize_path(name) for name in layers.attrs.get("layer_names", ())]
        if "model_config" in root.attrs:
            self.architecture = json.loads(root.attrs["model_config"])
            settings = json.loads(root.attrs.get("training_config", "{}"))
            self.settings = settings | {"optimizer": settings.get("optimizer_config")}

    def get_legacy_weights(self, layer_name: str) -> list[h5py.Dataset]:
        """Return the weights of a layer in a legacy file."""
        return self._get_listed_datasets(self._layers_prefix + layer_name)

    def get_numbered_datasets(self, group_path: str) -> list[h5py.Dataset]:
        names = (f"{group_path}/vars/{index}" for index in count())
        return [self.items[name] for name in takewhile(self.items.__contains__, names)]

    def find_weight_groups(self) -> set[str]:
        """Return the paths of the non-empty layer groups of a non-legacy file."""
        first_datasets = (name for name in self.items if name.endswith("/vars/0"))
        return {
            name.removesuffix("/vars/0") for name in first_datasets if name.startswith("layers/")
        }

    def get_optimizer_state(self) -> list[h5py.Dataset]:
        return (
            self._get_listed_datasets("optimizer_weights")
            if self.is_legacy
            else self.get_numbered_datasets("optimizer")
        )

    def _get_listed_datasets(self, group: str) -> list[h5py.Dataset]:
        names = self.items[group].attrs.get("weight_names", ()) if group in self.items else ()
        return [self.items[f"{group}/{_normalize_path(name)}"] for name in names]


@contextmanager
def open_keras_file(path: PathLike) -> Iterator[KerasFile]:
    with open(path, "rb") as file:
        # The suffix is unreliable: older versions wrote HDF5 under the name .keras.
        signature = file.read(len(_HDF5_SIGNATURE))
        size = file.seek(0, io.SEEK_END)
        if not signature.startswith((_HDF5_SIGNATURE, b"PK")):
            raise ValueError(
                "it is not a Keras file (neither HDF5 nor ZIP). Save it with model.save(...)."
            )
        try:
            architecture, weights, size = (
                (None, file, size) if signature == _HDF5_SIGNATURE else _read_zip(file, size)
            )
            with h5py.File(weights, "r") as root:
                yield KerasFile(root, size, architecture)
        except (EOFError, OSError, json.JSONDecodeError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError("the file is truncated or corrupt. Copy or save it again.") from error


def _read_zip(file: IO[bytes], size: int) -> tuple[Config, IO[bytes], int]:
    """Return the JSON of a .keras file, and the HDF5 file inside it with its size."""
    with zipfile.ZipFile(file) as archive:

        def read_member(name: str) -> bytes:
            if name not in archive.namelist():
                raise ValueError(f"the archive has no {name}. Save it with model.save(...).")
            member = archive.getinfo(name)
            if (
                member.file_size > 4 * size + _SIZE_MARGIN
                or member.compress_type > zipfile.ZIP_DEFLATED
            ):
                raise ValueError(
                    f"{name} has an unexpected size ({member.file_size} bytes) or compression "
                    f"method ({member.compress_type}). Save the model again."
                )
            with archive.open(member) as contents:
                return contents.read(member.file_size)

        architecture = json.loads(read_member("config.json"))
        weights = read_member("model.weights.h5")
    return architecture, io.BytesIO(weights), len(weights)


def _index_items(root: h5py.File, size: int) -> dict[str, Any]:
    """Return the groups and datasets by path. Links to external files are not followed."""
    items: dict[str, Any] = {}
    try:
        root.visititems(lambda name, item: items.update({_normalize_path(name): item}))
    except RuntimeError as error:  # h5py raises this for a corrupt structure.
        raise OSError(error) from error
    datasets = [item for item in items.values() if isinstance(item, h5py.Dataset)]
    if any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise ValueError(
            "external and virtual HDF5 datasets are not supported. Save the model again."
        )
    if sum(dataset.nbytes for dataset in datasets) > size:
        raise ValueError(
            f"the datasets are larger than the file ({size} bytes). Save it again with Keras."
        )
    return items


def _normalize_path(name: str | bytes) -> str:
    """Return an HDF5 path without Keras 2's Windows backslashes or Keras 2.12's group name."""
    text = name.decode() if isinstance(name, bytes) else name
    return text.replace("\\", "/").replace(_OLD_LAYERS_GROUP, "layers")
