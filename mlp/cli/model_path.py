"""Choose and validate the output paths of `mlp train`."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from mlp.cli import input_table
from mlp.cli.arguments import DEFAULT_MODEL
from mlp.serialization import container
from mlp.tables.io.writing import TABLE_SUFFIXES
from mlp.utils.atomic_write import check_writable

_PLOT_NAMES = ("learning", "predictions")
_MODEL_HEADER_PREFIX = b'{"__metadata__":{"mlp":'  # Follows the 8-byte header length.


def resolve_output_paths(args: Namespace) -> tuple[Path, list[Path]]:
    """Return the model path and the plot paths. Raise if one would overwrite an unrelated file."""
    output_path = Path(DEFAULT_MODEL if args.out is None else args.out)
    input_table.reject_input_overwrite(output_path, args.data)
    if output_path.suffix.lower() in TABLE_SUFFIXES:
        raise ValueError(
            f"--out names the model, but {output_path} is a table. "
            f"Try {output_path.stem}.safetensors."
        )
    container.check_destination(output_path)
    if output_path.exists() and output_path.stat().st_size:
        with output_path.open("rb") as file:
            if file.read(8 + len(_MODEL_HEADER_PREFIX))[8:] != _MODEL_HEADER_PREFIX:
                raise ValueError(
                    f"{output_path} exists and is not an mlp model. Choose another --out."
                )
    plot_paths = [output_path.with_name(f"{output_path.stem}-{name}.png") for name in _PLOT_NAMES]
    for path in plot_paths:
        input_table.reject_input_overwrite(path, args.data)
        if not args.no_plots:
            check_writable(path)
    return output_path, plot_paths


def reject_different_target(output_path: Path, target: str) -> None:
    """Raise if the default output path contains a model whose target is not `target`."""
    existing_target: str | None = target
    with suppress(FileNotFoundError, ValueError):  # A corrupt model may be overwritten.
        existing_target = container.read_container(output_path)[0].get("target_name")
    if existing_target != target:
        description = repr(existing_target) if existing_target else "another target"
        raise ValueError(
            f"{output_path} holds a model of {description}, not of {target!r}. "
            f"Pass another --out, or --out {output_path} to replace it."
        )
