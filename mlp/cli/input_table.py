"""Open a command's input table, resolve column arguments, and protect inputs from overwriting."""

import difflib
from argparse import Namespace
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from mlp.tables.cells import (
    ROW_NUMBER_INDEX,
    format_row_count,
    get_default_name,
    normalize_text,
    quote_values,
)
from mlp.tables.io.reading import READ_OPTIONS, TableFile, open_table
from mlp.tables.io.training_file import TrainingFile

Report = dict[str, Any]  # JSON-serializable, for --json.


def open_input(
    args: Namespace, names: Collection[str] = (), training_file: TrainingFile | None = None
) -> AbstractContextManager[TableFile]:
    return open_table(
        args.data, {name: getattr(args, name) for name in READ_OPTIONS}, names, training_file
    )


def assign_row_numbers(table: pd.DataFrame, row_offset: int = 0) -> pd.DataFrame:
    """Set the index of `table`, in place, to the 1-based row numbers that messages use."""
    table.index = pd.RangeIndex(row_offset + 1, row_offset + len(table) + 1, name=ROW_NUMBER_INDEX)
    return table


def get_read_metadata(file: TableFile, row_count: int) -> Report:
    """Return the path, row count and detected format of `file`, after it has been read."""
    return {"path": file.name, "rows": row_count} | file.metadata


def format_read_summary(read_metadata: Report) -> str:
    labels = {"encoding": "encoding", "sep": "separator", "decimal": "decimal", "sheet": "sheet"}
    parts = [
        f"{label} {read_metadata[key]!r}" for key, label in labels.items() if read_metadata[key]
    ]
    if other_sheets := read_metadata.get("other_sheets"):
        parts[-1] += f" (not {quote_values(other_sheets)})"
    parts.append("a header" if read_metadata["header"] else "no header")
    if read_metadata["title_rows"]:
        parts.append(f"skipped the title {quote_values(read_metadata['title_rows'])}")
    if read_metadata["blank_rows"]:
        parts.append(f"skipped {format_row_count(read_metadata['blank_rows'])} left blank")
    row_count = format_row_count(read_metadata["rows"])
    return f"Read {row_count} from {read_metadata['path']}: {', '.join(parts)}."


def find_column(argument: str, names: Collection[str], file: TableFile, option: str) -> str:
    """Resolve `argument`, a name or a 1-based index, to one of the column `names` of `file`."""
    if normalize_text(argument) in names:
        return normalize_text(argument)
    has_header, other_sheets = file.metadata["header"], file.metadata.get("other_sheets")
    if not has_header and argument.isdecimal() and get_default_name(int(argument) - 1) in names:
        return get_default_name(int(argument) - 1)
    names_by_lowercase = {name.lower(): name for name in names}
    if not has_header:
        hint = f"It has no header, so pass a column index from 1 to {file.metadata['width']}."
    elif close_matches := difflib.get_close_matches(argument.lower(), names_by_lowercase):
        hint = f"Did you mean {quote_values(names_by_lowercase[name] for name in close_matches)}?"
    else:
        hint = f"Its columns are {quote_values(names, 20)}."
    if other_sheets:
        hint += f" The sheet is {file.metadata['sheet']!r};"
        hint += f" --sheet can choose {quote_values(other_sheets)}."
    raise ValueError(f"{file.name} has no column {argument!r} for {option}. {hint}")


def find_columns(
    arguments: Iterable[str], names: Collection[str], file: TableFile, option: str
) -> list[str]:
    """Resolve column arguments, each of which may be a comma-separated list, to unique names."""
    resolved_names = []
    for argument in arguments:
        parts = [argument] if normalize_text(argument) in names else argument.rstrip(",").split(",")
        resolved_names += [find_column(part, names, file, option) for part in parts]
    return list(dict.fromkeys(resolved_names))


def list_default_names(table: pd.DataFrame) -> list[str]:
    """Return the default column names of a headerless table, up to its last non-empty column."""
    last_name = next(
        (name for name in table.columns[::-1] if table[name].notna().any()), "column_1"
    )
    return [get_default_name(i) for i in range(int(last_name.rpartition("_")[2]))]


def reject_input_overwrite(output: str | Path, *inputs: str) -> None:
    for path in inputs:
        if Path(output).exists() and Path(path).exists() and Path(output).samefile(path):
            raise ValueError(f"Writing {output} would overwrite an input. Choose another --out.")
