"""`mlp predict`."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator

import pandas as pd

from mlp.cli import input_table, match_columns
from mlp.cli.console import print_note, print_status
from mlp.cli.output_columns import OutputColumns
from mlp.cli.saved_model import SavedModel
from mlp.cli.target import convert_if_lossless
from mlp.tables.cells import format_row_count, quote_values
from mlp.tables.io.reading import TableFile
from mlp.tables.io.writing import as_csv, check_table_path, write_chunks
from mlp.utils.exceptions import OutOfDistributionWarning

CELLS_PER_CHUNK = 1_000_000  # Input plus output cells. This bounds peak memory.
_MAX_CHUNKS_WITH_WARNINGS = 3


def run_command(args: Namespace) -> None:
    if args.out is not None:
        input_table.reject_input_overwrite(args.out, args.data, args.model)
        check_table_path(args.out)
    model = SavedModel(args)
    output = OutputColumns(model, args)
    with match_columns.open_model_input(model, args) as file:
        chunks: Iterable[pd.DataFrame] = _predict_chunks(file, model, output, args)
        if args.sort:
            all_rows = pd.concat(chunks)
            chunks = [all_rows.sort_values(output.sort_column, ascending=False, kind="stable")]
        if args.out is None:
            _write_stdout(as_csv(chunks, ",", "\n"))
        else:
            write_chunks(chunks, args.out)
            print_status(
                args,
                f"Saved predictions for {format_row_count(file.metadata['rows'])} to {args.out}",
            )


def _predict_chunks(
    file: TableFile, model: SavedModel, output: OutputColumns, args: Namespace
) -> Iterator[pd.DataFrame]:
    """Yield the output rows for each chunk of `file`."""
    mapping = match_columns.ColumnMapping(model, file, args)
    kept_names = mapping.select_passthrough_columns(
        args.keep or mapping.find_key_column(), "--keep"
    )
    if duplicate_names := [name for name in kept_names if name in output.names]:
        raise ValueError(
            f"Two columns would be named {quote_values(duplicate_names)}. Change --keep or --name."
        )
    chunk_size = 1 + CELLS_PER_CHUNK // (
        len(file.names) + len(output.names) + model.target.n_classes
    )
    row_offset = warned_chunk_count = 0
    for chunk in file.iterate_chunks(mapping.raw_string_columns, chunk_size):
        inputs, passthrough = mapping.split_columns(
            input_table.assign_row_numbers(chunk, row_offset)
        )
        with warnings.catch_warnings(record=True) as caught_warnings:
            predictions = output.compute_columns(inputs)
        is_only_chunk = len(chunk) < chunk_size and not row_offset
        prefix = (
            "" if is_only_chunk else f"In rows {row_offset + 1:,} to {row_offset + len(chunk):,}: "
        )
        warned_chunk_count += _forward_warnings(
            caught_warnings, prefix, is_muted=warned_chunk_count >= _MAX_CHUNKS_WITH_WARNINGS
        )
        row_offset += len(chunk)
        yield pd.concat(
            [*(convert_if_lossless(passthrough[name]) for name in kept_names), predictions], axis=1
        )
    if warned_chunk_count > _MAX_CHUNKS_WITH_WARNINGS:
        print_note("Some later rows are unlike the training rows too.")
    file.metadata["rows"] = row_offset
    print_status(
        args, input_table.format_read_summary(input_table.get_read_metadata(file, row_offset))
    )


def _forward_warnings(
    caught_warnings: list[warnings.WarningMessage], prefix: str, is_muted: bool
) -> bool:
    """Re-emit a chunk's warnings, and return whether any is an `OutOfDistributionWarning`."""
    for warning in caught_warnings:
        if warning.category is not OutOfDistributionWarning:
            warnings.warn(warning.message, stacklevel=1)
        elif not is_muted:
            warnings.warn(f"{prefix}{warning.message}", OutOfDistributionWarning, stacklevel=1)
    return any(warning.category is OutOfDistributionWarning for warning in caught_warnings)


def _write_stdout(texts: Iterable[str]) -> None:
    """Write CSV text to stdout. A file or pipe switches to UTF-8 rather than receive escapes."""
    stream, is_all_ascii = sys.stdout, True
    for text in texts:
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            try:
                text.encode(stream.encoding)
            except UnicodeEncodeError:
                if not is_all_ascii:  # It is too late to change the encoding.
                    message = f"{stream.encoding} cannot encode later rows. Pass --out."
                    raise ValueError(message) from None
                print_note(f"The output is UTF-8: {stream.encoding} cannot encode it.")
                stream.reconfigure(encoding="utf-8")
        is_all_ascii = is_all_ascii and text.isascii()
        # One long write can be silently truncated by a closed pipe or a full disk.
        stream.writelines(text.splitlines(keepends=True))
