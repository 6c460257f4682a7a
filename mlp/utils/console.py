"""Console output during training."""

import sys
from typing import TextIO


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")  # If it is not imported, it is not running.
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def get_progress_stream() -> TextIO | None:
    """Return the stream for progress bars: stderr, or stdout in a notebook, where stderr is red.

    Returns None in a process without a console, such as pythonw.
    """
    return sys.stdout if is_in_notebook() else sys.stderr


def print_message(line: str) -> None:
    """Print `line` to stdout, above any active progress bar."""
    from tqdm import tqdm

    if sys.stdout is not None:
        tqdm.write(line)
