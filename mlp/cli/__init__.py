"""The command line. A command's libraries are imported only after its arguments are parsed."""

import gc
import importlib
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from mlp.cli import arguments, console

_GC_THRESHOLD = 50_000  # Numba is imported later, and allocates many objects.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    if argv is None:
        console.configure_process()
        gc.disable()  # Until the libraries are imported, which collections slow by 20%.
    try:
        with console.redirect_warnings():
            exit_status = _dispatch_command(
                sys.argv[1:] if argv is None else argv, owns_process=argv is None
            )
        sys.stdout.flush()
        return exit_status
    except KeyboardInterrupt:
        console.print_to_stderr("Interrupted.")
        return console.EXIT_INTERRUPTED
    except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
        # torch raises RuntimeError when a device is out of memory.
        console.print_error(error)
        return 1


def _dispatch_command(argv: Sequence[str], owns_process: bool) -> int:
    try:
        args = arguments.parse_arguments(argv)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        command = importlib.import_module(f"mlp.cli.commands.{args.command}")
        if owns_process:
            gc.freeze()  # Later collections, and the one at exit, skip the libraries' objects.
            gc.set_threshold(_GC_THRESHOLD)
            gc.enable()
        results = command.run_command(args)
    if owns_process:
        gc.freeze()
    if args.json:
        without_nan = json.loads(json.dumps(results), parse_constant=lambda _: None)
        print(json.dumps(without_nan, indent=2))
    return 0
