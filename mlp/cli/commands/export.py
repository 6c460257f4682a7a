"""`mlp export`."""

from argparse import Namespace
from pathlib import Path

from mlp.cli import input_table
from mlp.cli.saved_model import load_without_code
from mlp.serialization.onnx import export_onnx
from mlp.utils.atomic_write import check_writable


def run_command(args: Namespace) -> None:
    output_path = Path(args.model).with_suffix(".onnx") if args.out is None else Path(args.out)
    input_table.reject_input_overwrite(output_path, args.model)
    if output_path.suffix.lower() != ".onnx":
        raise ValueError(
            f"--out must end in .onnx, but is {output_path}. Try {output_path.stem}.onnx."
        )
    check_writable(output_path)
    export_onnx(load_without_code(args.model, "cpu"), output_path)
    print(f"Saved the model to {output_path}")
