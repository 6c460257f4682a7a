"""Extraction of standard input and compressed files to a plain file."""

import bz2
import gzip
import lzma
import shutil
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from mlp.tables.cells import quote_values

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def extract_to_plain_file(path: Path, directory: Path) -> Path:
    """Return the path of an uncompressed, seekable file, extracted to `directory` if necessary.

    Unlike a stream or an archive, that file can be read several times.
    """

    def copy_stream(source: IO[bytes], name: str) -> Path:
        output_path = directory / f"table{Path(name).suffix}"
        with output_path.open("wb") as file:
            shutil.copyfileobj(source, file)
        return output_path

    if str(path) == "-":
        return copy_stream(sys.stdin.buffer, "")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix in _DECOMPRESSORS:
                return copy_stream(_DECOMPRESSORS[suffix](file), path.stem)
            if suffix == ".zip":
                archive = zipfile.ZipFile(file)
                member = _get_single_member(archive)
                return copy_stream(archive.open(member), member)
        except _DECOMPRESSION_ERRORS as error:
            raise ValueError(
                f"The file cannot be decompressed ({error}). Compress it again."
            ) from error
        return path if file.seekable() else copy_stream(file, path.name)


def _get_single_member(archive: zipfile.ZipFile) -> str:
    """Return the only data file's name, ignoring macOS's hidden files, READMEs and licences."""
    member_names = [name for name in archive.namelist() if not name.endswith("/")]
    ignored_prefixes = (".", "readme", "license")
    member_names = [
        name for name in member_names if not Path(name).name.lower().startswith(ignored_prefixes)
    ]
    if len(member_names) != 1:
        raise ValueError(
            f"The archive contains {len(member_names)} files ({quote_values(member_names)}); "
            "expected 1. Extract the table file."
        )
    return member_names[0]
