"""Atomic file writes: a crash or a full disk leaves the existing file intact."""

import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block raises no exception."""
    target = Path(path).resolve()
    with _create_temporary_file(target) as temporary_path:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        _rename_with_retries(temporary_path, target)


def check_writable(path: PathLike) -> None:
    """Raise `OSError` if `path` is not writable. Creates missing parent directories."""
    target = Path(path).resolve()
    with _create_temporary_file(target) as temporary_path:
        if target.exists():  # On Windows this fails while another program holds the file open.
            _rename_with_retries(target, target)
            return
        # Valid names depend on the file system, so create this one in a temporary directory.
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as directory:
            temporary_path.replace(Path(directory, target.name))
            if not os.listdir(directory):  # Windows treats names such as NUL as devices.
                raise OSError("the name is reserved")


def _rename_with_retries(source: Path, target: Path) -> None:
    """Rename `source` to `target`. On Windows an antivirus or sync client may briefly lock one."""
    for delay_seconds in (0.01, 0.05, 0.2, 0.5):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(delay_seconds)
    source.replace(target)


@contextmanager
def _create_temporary_file(target: Path) -> Iterator[Path]:
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a directory. Add a file name.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {target}: it is read-only. Choose another path.")
    if parent_file := next(
        (directory for directory in target.parents if directory.is_file()), None
    ):
        raise NotADirectoryError(
            f"Cannot write {target}: {parent_file} is a file, not a directory."
        )
    temporary_path = target.with_name(f".{secrets.token_hex(6)}.tmp{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch(exist_ok=False)
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(
            f"Cannot write {target}: {error.strerror or error}. "
            "Choose another path, free some space, or close the program that has it open."
        ) from error
