"""Reading a table from any supported file format, at once or in chunks."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from mlp.tables.cells import as_text, normalize_text, validate_column_names
from mlp.tables.io import archives, text_files, typed_files, workbooks
from mlp.tables.io.header import NumberedRows, find_layout, get_used_width
from mlp.tables.io.training_file import TrainingFile
from mlp.tables.parsing.values import Parser
from mlp.utils.atomic_write import PathLike
from mlp.utils.exceptions import Option, OptionError, get_message_parts

READ_OPTIONS = ("encoding", "sep", "decimal", "sheet", "header")


def read_table(
    path: PathLike,
    *,
    encoding: str | None = None,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Collection[str] = (),
    names: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table into a DataFrame, detecting from the file any options that are None.

    Columns become numbers or booleans only if every cell is one, or is a missing value; the
    others are text, in which only an empty cell is missing. Columns without a name are called
    "column_1", "column_2" and so on. `attrs` records the five options as they were detected (None
    where one does not apply), the `width` of a row in cells, the skipped `title_rows`, and the
    number of `blank_rows` skipped before the last row.

    Args:
        path: Text with separators, ARFF, JSON Lines, a workbook or Parquet, also compressed.
            "-" is standard input.
        encoding: Such as "utf-8", "cp949" or "cp1252".
        sep: The separator: one character, "tab", or "space" for runs of spaces and tabs.
        header: Whether the first row contains column names.
        decimal: "." or ",".
        sheet: A workbook's sheet; by default the first visible one.
        text: Columns to keep as raw strings, if the file has them. By default none.
        names: The columns that a model expects, used to detect the header row. By default none.

    >>> read_table("data/boston.csv").shape
    (506, 14)
    """
    options = {"encoding": encoding, "sep": sep, "decimal": decimal, "sheet": sheet}
    with open_table(path, options | {"header": header}, names) as file:
        frame = file.read(text)
    frame.attrs = file.metadata
    return frame


@contextmanager
def open_table(
    path: PathLike,
    options: dict[str, Any],
    names: Collection[str] = (),
    training_file: TrainingFile | None = None,
) -> Iterator["TableFile"]:
    """Open a table with the options of `read_table`.

    The options in `training_file` are the fallback where detection is ambiguous.
    """
    name = "standard input" if str(path) == "-" else str(path)
    with tempfile.TemporaryDirectory() as directory:
        with _add_name_to_errors(name):
            plain_path = archives.extract_to_plain_file(Path(path), Path(directory))
            file = TableFile(
                name,
                plain_path,
                options,
                set(map(normalize_text, names)),
                training_file or TrainingFile(),
            )
        try:
            yield file
        finally:
            file.close()


class TableFile:
    """An open table, whose columns are known before its rows are read. It can be read once.

    Attributes:
        names: The column names. Unnamed empty columns may still be dropped on reading.
        used_width: The number of columns up to the last non-empty one in the sampled rows.
        metadata: The metadata that `read_table` records in `attrs`.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        options: dict[str, Any],
        names: set[str],
        training_file: TrainingFile,
    ) -> None:
        self.name, self._path, self._suffix = name, path, path.suffix.lower()
        self.metadata = metadata = {option: options[option] for option in READ_OPTIONS}
        self._lines: NumberedRows | None = None
        if metadata["decimal"] not in (None, ".", ","):
            raise OptionError(
                Option("decimal"), f" must be '.' or ',', not {metadata['decimal']!r}."
            )
        with path.open("rb") as file:
            # Standard input has no suffix to identify its format.
            if file.read(2) == b'{"':
                self._suffix = ".json"
        if self._suffix in (".parquet", ".pq", ".json", ".jsonl", ".ndjson"):
            self._reject_options(f"a {self._suffix} file", *READ_OPTIONS)
            self.names: list[str] = []
            self.names = list(next(self._read_typed_chunks(1_000), pd.DataFrame()))
            self.used_width = len(self.names)
            metadata |= {
                "header": True,
                "title_rows": [],
                "blank_rows": 0,
                "width": len(self.names),
            }
            return
        if self._suffix in workbooks.SUFFIXES:
            self._reject_options("a workbook", "encoding", "sep")
            self._lines = workbooks.read_sheet_lines(path, metadata)
        else:
            self._reject_options("a text file", "sheet")
            self._lines = text_files.read_text_lines(path, metadata, training_file)
        layout = find_layout(self._lines, metadata, names)
        self._parser = Parser(layout, metadata, names, training_file)
        self.names = self._parser.names
        self.used_width = max(map(get_used_width, layout.sample), default=0)

    def read(self, text: Collection[str] = ()) -> pd.DataFrame:
        """Return all non-empty rows. Columns in `text` remain raw strings."""
        (frame,) = self.iterate_chunks(text, None)
        return frame

    def iterate_chunks(
        self, text: Collection[str], chunk_size: int | None
    ) -> Iterator[pd.DataFrame]:
        """Yield frames of `chunk_size` rows, keeping empty rows between the first and the last.

        With `chunk_size=None`, yield the result of `read` as one frame.
        """
        text, is_empty = set(map(normalize_text, text)), True
        with _add_name_to_errors(self.name):
            if self._lines is None:
                frames = self._read_typed_chunks(chunk_size)
            elif chunk_size is None:
                frames = iter([self._parser.parse_all(self._path, text)])
            else:
                frames = self._parser.parse_chunks(text, chunk_size)
            for frame in frames:
                if not frame.empty:
                    is_empty = False
                    yield frame
            if is_empty:
                raise ValueError("The file has no rows of data. Export the table again.")

    def close(self) -> None:
        if self._lines is not None:
            self._lines.close()

    def _reject_options(self, file_type: str, *names: str) -> None:
        for name in names:
            if self.metadata[name] is not None:
                raise OptionError(
                    "The option ", Option(name), f" does not apply to {file_type}. Omit it."
                )

    def _read_typed_chunks(self, chunk_size: int | None) -> Iterator[pd.DataFrame]:
        is_json = "json" in self._suffix
        read_chunks = typed_files.read_json_chunks if is_json else typed_files.read_parquet_chunks
        for frame in read_chunks(self._path, chunk_size):
            frame.columns = [normalize_text(as_text(name)) for name in frame.columns]
            validate_column_names(list(frame.columns))
            if is_json:  # JSON objects may omit the keys of missing values.
                frame = frame.reindex(columns=list(dict.fromkeys([*self.names, *frame])))
            yield frame


@contextmanager
def _add_name_to_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise OptionError(f"Cannot read {name}. ", *get_message_parts(error)) from error
