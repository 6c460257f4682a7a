"""Writing tables for spreadsheets, preserving text cells and preventing formula injection."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import date, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlp.data import frames
from mlp.tables.cells import as_text, quote_values
from mlp.tables.parsing.numerals import is_number
from mlp.utils.atomic_write import PathLike, check_writable, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767  # Excel's limits.

_FORMULA = re.compile(r"\s*[-+=@－＋＝＠][-+\s]*[^-+\s]")  # Grades such as "+" and "--" are not.
_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_table_path(path: PathLike) -> None:
    """Raise an error early if `write_table` could not write to `path`."""
    suffix = Path(path).suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise ValueError(f"Cannot write {path}: the suffix must be .csv, .tsv, .xlsx or .parquet.")
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise ValueError(f"Cannot write {path}: Parquet files require pyarrow: pip install pyarrow")
    check_writable(path)


def write_table(frame: Any, path: PathLike) -> None:
    """Write a table, without its index. An existing file is replaced atomically.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is prefixed with an
    apostrophe.

    Args:
        frame: A frame of pandas, Polars or Arrow, or a dict of columns.
        path: Its suffix selects the format: .csv, .tsv, .xlsx or .parquet.

    >>> write_table({"Id": [1, 2], "price": [3.5, 4.0]}, "prices.csv")  # doctest: +SKIP
    """
    write_chunks([frames.to_pandas(frame)], path)


def write_chunks(chunks: Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write frames with the same columns as one table, holding one at a time in memory."""
    check_table_path(path)
    suffix = Path(path).suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            _write_parquet(chunks, temporary_path)
        elif suffix == ".xlsx":
            _write_workbook(chunks, temporary_path)
        else:
            # Without the byte-order mark, Excel assumes the system's code page.
            with temporary_path.open("w", encoding="utf-8-sig", newline="") as file:
                file.writelines(as_csv(chunks, "\t" if suffix == ".tsv" else ",", "\r\n"))


def as_csv(chunks: Iterable[pd.DataFrame], sep: str, line_end: str) -> Iterator[str]:
    """Yield the CSV text of each chunk, the first with the header."""
    for i, chunk in enumerate(chunks):
        yield escape_formulas(chunk).to_csv(
            sep=sep, index=False, header=i == 0, lineterminator=line_end
        )


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with an apostrophe before each text that a spreadsheet would evaluate."""

    def escape_cell(cell: object) -> object:
        is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell)
        return f"'{cell}" if is_formula else cell

    escaped = frame.rename(columns=escape_cell)
    for i, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU":
            escaped.isetitem(i, np.fromiter(map(escape_cell, column), object))
    return escaped


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write chunks to one Parquet file, buffering them on disk until the schema is known."""
    import pyarrow
    from pyarrow import parquet

    with tempfile.TemporaryDirectory() as directory:
        files: list[Path] = []
        for chunk in chunks:
            files.append(Path(directory, str(len(files))))
            chunk.to_parquet(files[-1], index=False)
        schemas = [parquet.read_schema(file) for file in files]
        schema = schemas[0]
        if any(other != schema for other in schemas):
            schema = pyarrow.schema(map(_unify_fields, zip(*schemas, strict=True)))
        with parquet.ParquetWriter(path, schema) as writer:
            for file in files:
                writer.write_table(parquet.read_table(file).cast(schema))


def _unify_fields(fields: tuple[Any, ...]) -> Any:
    import pyarrow

    try:
        schemas = [pyarrow.schema([field]) for field in fields]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0)
    except pyarrow.ArrowException:  # Numbers in one chunk, and text in another.
        return fields[0].with_type(pyarrow.large_string())


def _write_workbook(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet, row_count = workbook.create_sheet("Sheet1"), 0

    def append_row(values: Iterable[object]) -> None:
        cells = [
            openpyxl.cell.WriteOnlyCell(sheet, _convert_to_sheet_value(value)) for value in values
        ]
        for cell in cells:
            if isinstance(cell.value, str):  # openpyxl would store "=1+1" as a formula.
                cell.data_type = "s"
        sheet.append(cells)

    with closing(sheet):
        for i, chunk in enumerate(chunks):
            row_count += len(chunk)
            if row_count > MAX_SHEET_ROWS or chunk.shape[1] > MAX_SHEET_COLUMNS:
                raise ValueError(
                    f"A sheet can have at most {MAX_SHEET_ROWS:,} rows and "
                    f"{MAX_SHEET_COLUMNS:,} columns. Write a .csv file."
                )
            if i == 0:
                append_row(chunk.columns)
            for row in chunk.to_numpy(object):
                append_row(row)
    workbook.save(path)


def _convert_to_sheet_value(cell: object) -> object:
    if isinstance(cell, str) and (
        len(cell) > MAX_CELL_LENGTH or _INVALID_XML_CHARACTER.search(cell)
    ):
        raise ValueError(
            f"A sheet cannot store {quote_values([cell])}: it is longer than "
            f"{MAX_CELL_LENGTH:,} characters or has control characters. Write a .csv file."
        )
    # Excel has no time zones, and rounds numbers to 15 digits.
    if getattr(cell, "tzinfo", None) or (
        isinstance(cell, int | np.integer) and abs(int(cell)) >= 1e15
    ):
        return as_text(cell)
    if pd.isna(cell) is True:
        return None
    is_supported_type = isinstance(
        cell, str | int | date | time | timedelta | Decimal | np.integer | np.bool_
    )
    if is_supported_type or (isinstance(cell, float | np.floating) and np.isfinite(cell)):
        return cell.item() if isinstance(cell, np.generic) else cell
    return str(cell)
