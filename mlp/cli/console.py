"""Console output (notes, status messages and errors) and SIGINT handling."""

import io
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mlp.cli import arguments
from mlp.utils.exceptions import OptionError

EXIT_INTERRUPTED = 130
_CLEANUP_TIMEOUT_SECONDS = 0.3


def configure_process() -> None:
    """Escape characters that stdout cannot encode, and install the SIGINT handler."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_sigint)


def _handle_sigint(*_: Any) -> None:
    # KeyboardInterrupt removes partial files. The timer also ends threads that are compiling.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Timer(_CLEANUP_TIMEOUT_SECONDS, os._exit, [EXIT_INTERRUPTED]).start()
    raise KeyboardInterrupt


def print_to_stderr(text: str) -> None:
    """Print `text` to stderr as one line, and ignore write errors."""
    with suppress(OSError):
        print(" ".join(text.splitlines()), file=sys.stderr, flush=True)


def print_status(args: Namespace, text: str) -> None:
    """Print a progress message to stderr, unless --quiet is set."""
    if not args.quiet:
        print_to_stderr(text)


def should_show_progress(args: Namespace) -> bool:
    """Return whether to show progress bars: only on a TTY, as a log would keep every redraw."""
    return not args.quiet and sys.stderr.isatty()


def print_training_status(args: Namespace) -> None:
    if not should_show_progress(args):
        print_status(args, "Training. A bar of the epochs is shown only on a terminal.")


def print_note(text: str) -> None:
    print_to_stderr(f"Note: {text}")


@contextmanager
def redirect_warnings() -> Iterator[None]:
    seen_messages: set[str] = set()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        text = str(message)
        if text not in seen_messages:
            seen_messages.add(text)
            print_note(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show_warning
        yield


def print_error(error: Exception) -> None:
    text = (
        error.format_message(arguments.format_option)
        if isinstance(error, OptionError)
        else str(error)
    )
    if isinstance(error, MemoryError):
        text = "There is not enough memory. Use fewer rows or columns, or smaller networks."
    elif isinstance(error, OSError) and error.strerror:
        action = f"open {error.filename}" if error.filename else "write the output"
        text = f"Cannot {action}: {error.strerror}."
    print_to_stderr(f"Error: {text}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would retry the flush at exit and print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
