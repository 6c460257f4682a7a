"""Conversion of rows to typed columns: pandas parses, and its text columns are then re-examined."""

import csv
import io
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlp.tables.cells import (
    BOOLEAN_LITERALS,
    MISSING_TOKENS,
    count_values,
    factorize_texts,
    get_default_name,
    normalize_text,
    validate_column_names,
)
from mlp.tables.encoding.column_types import infer_type_from_texts
from mlp.tables.io import text_files
from mlp.tables.io.header import SAMPLE_ROWS, Layout, Row
from mlp.tables.io.totals import reject_total_rows
from mlp.tables.io.training_file import TrainingFile
from mlp.tables.parsing.decimal_separators import (
    detect_decimal_separator,
    reject_ambiguous_separator,
)
from mlp.tables.parsing.numerals import (
    DIGIT_CODE,
    is_number,
    parse_numbers,
    split_qualifier,
    swap_separators,
)

_NA_VALUES = sorted({*MISSING_TOKENS, *map(str.upper, MISSING_TOKENS), "NaN", "None"})
_EXACT_INTEGER_LIMIT = 2**53  # float64 cannot represent every integer from this magnitude on.
_DITTO_MARKS = frozenset('"〃')
# From this column count, per-column options and pandas's `low_memory` chunks are slow.
_WIDE_TABLE_COLUMNS = 500
_DECIMAL_SAMPLE_SIZE = 1000  # Cells per column sampled to detect the decimal separator.

# Not a DataFrame: assigning many columns one by one is slow.
ParsedColumns = dict[str, pd.Series]


class Parser:
    """Parses the rows of a layout, and sets `decimal` and `blank_rows` in `metadata`."""

    def __init__(
        self,
        layout: Layout,
        metadata: dict[str, Any],
        expected_names: set[str],
        training_file: TrainingFile,
    ) -> None:
        self._layout, self._metadata, self._expected_names = layout, metadata, expected_names
        self.names = [name or get_default_name(i) for i, name in enumerate(layout.names)]
        if self._has_saved_index():
            # Each round trip through pandas adds another index column.
            n_saved = sum(name.startswith("Unnamed: 0") for name in self.names)
            self.names[0] = f"Unnamed: 0.{n_saved}" if n_saved else "Unnamed: 0"  # As in pandas.
        validate_column_names(self.names)
        self._sample = {
            name: [row[i].strip() for row in layout.sample] for i, name in enumerate(self.names)
        }
        self._training_decimal = (
            training_file.decimal if training_file.sep == metadata["sep"] else None
        )
        if metadata["sep"] in (",", None):  # None: a workbook or an ARFF file.
            metadata["decimal"] = metadata["decimal"] or "."
        self._dropped_names: list[str] | None = None

    def parse_all(self, path: Path, text_columns: set[str]) -> pd.DataFrame:
        """Return all non-empty rows as one frame."""
        layout, metadata = self._layout, self._metadata
        header = (metadata["sep"] or "").join(layout.raw_header)
        if layout.sample and text_files.can_parse_directly(
            path, metadata, layout.first_line, header
        ):
            options = {"sep": metadata["sep"], "encoding": metadata["encoding"]}
            columns = self._parse_csv(path, text_columns, skiprows=layout.first_line - 1, **options)
            # Only the raw line shows whether an all-NaN row is empty.
            if not _has_empty_row(columns):
                return self._build_frame(columns, text_columns)
        rows = self._skip_empty_rows(_drop_trailing_empty_rows(layout.body))
        return self._build_frame(self._parse_csv(_serialize_rows(rows), text_columns), text_columns)

    def parse_chunks(self, text_columns: set[str], chunk_size: int) -> Iterator[pd.DataFrame]:
        """Yield frames of `chunk_size` rows, keeping empty rows except trailing ones."""
        if not self._metadata["header"]:
            # A column that is empty in this chunk may have values in a later one.
            self._dropped_names = []
        rows = _drop_trailing_empty_rows(filter(None, self._layout.body))
        while chunk := _serialize_rows(islice(rows, chunk_size)):
            yield self._build_frame(self._parse_csv(chunk, text_columns), text_columns)

    def _skip_empty_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if any(row):
                yield row
            else:
                self._metadata["blank_rows"] += 1

    def _parse_csv(
        self, source: Path | bytes, text_columns: set[str], **options: Any
    ) -> ParsedColumns:
        """Return the columns as numbers or booleans where pandas is lossless, and else as text."""
        is_wide = len(self.names) >= _WIDE_TABLE_COLUMNS

        def read_columns(**extra_options: Any) -> ParsedColumns:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    io.BytesIO(source) if isinstance(source, bytes) else source,
                    names=self.names,
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    low_memory=not is_wide,
                    **options | extra_options,
                )
            return dict(frame.items())

        if not source:
            return {}
        decimal = self._metadata["decimal"] or detect_decimal_separator(
            self._sample, self._training_decimal
        )
        numeric_names = set(self.names)  # Columns that turn out to be text are read again below.
        na_values: Any = _NA_VALUES
        if not is_wide:
            normalize_separators = swap_separators if decimal == "," else str
            numeric_names = {
                name
                for name, cells in self._sample.items()
                if name not in text_columns
                and any(is_number(normalize_separators(cell)) for cell in cells)
            }
            na_values = {name: _NA_VALUES if name in numeric_names else [""] for name in self.names}
        dtypes = {name: str for name in self.names if name in text_columns}
        columns = read_columns(decimal=decimal or ".", dtype=dtypes, na_values=na_values)
        reparse_names = [
            name
            for name, column in columns.items()
            if not (_is_text(column) and name not in numeric_names)
            and not _is_lossless(column, self._sample[name], decimal)
        ]
        if reparse_names:
            columns |= read_columns(usecols=reparse_names, dtype=str, na_values=[""])
        string_names = [name for name, column in columns.items() if _is_text(column)]
        if not self._metadata["decimal"]:
            self._metadata["decimal"] = decimal or self._resolve_decimal_separator(
                {n: columns[n] for n in string_names}
            )
        for name in string_names:  # Replacing one column at a time limits peak memory.
            columns[name] = _normalize_column(
                columns[name], is_normalized=isinstance(source, Path), keep_raw=name in text_columns
            )
        return columns

    def _resolve_decimal_separator(self, texts: dict[str, pd.Series]) -> str | None:
        """Detect the decimal separator from all rows, if the sample did not determine it."""
        cells_with_separator = {
            name: column[column.str.contains("[.,]", na=False)].iloc[:_DECIMAL_SAMPLE_SIZE].tolist()
            for name, column in texts.items()
        }
        if (
            decimal := detect_decimal_separator(cells_with_separator, self._training_decimal)
            or self._training_decimal
        ):
            return decimal
        # Space-separated files are machine-written, without thousands separators.
        if self._metadata["sep"] != " ":
            reject_ambiguous_separator(cells_with_separator)
        return None

    def _build_frame(self, raw_columns: ParsedColumns, text_columns: set[str]) -> pd.DataFrame:
        """Infer the dtypes, drop unnamed empty or row-index columns, and reject total rows."""
        if not raw_columns:
            return pd.DataFrame()
        typed_columns = {
            name: convert_to_inferred_dtype(column, self._metadata["decimal"])
            for name, column in raw_columns.items()
        }
        if self._dropped_names is None:  # The first chunk decides for all chunks.
            self._dropped_names = [
                name
                for name, header_name in zip(self.names, self._layout.names, strict=True)
                if not (header_name or name in self._expected_names or name in text_columns)
                and (typed_columns[name].isna().all() or _is_row_index(typed_columns[name]))
            ]
        for name in self._dropped_names:
            del typed_columns[name]
        reject_total_rows(pd.DataFrame(typed_columns, copy=False))
        typed_columns |= {name: raw_columns[name] for name in text_columns & typed_columns.keys()}
        return pd.DataFrame(typed_columns, copy=False)

    def _has_saved_index(self) -> bool:
        """Return whether the first column is the unnamed row index that pandas and R write."""
        has_no_name = self._metadata["header"] and not self._layout.names[0]
        if not has_no_name or get_default_name(0) in self._expected_names:
            return False
        labels = [row[0].strip() for row in self._layout.sample]
        return all(map(str.isdecimal, labels)) and len(set(labels)) == len(labels)


def _is_row_index(column: pd.Series) -> bool:
    if not str(column.name).startswith("Unnamed: 0") or column.dtype.kind != "i":
        return False
    is_second_index = column.name != "Unnamed: 0"
    return is_second_index or (column.iloc[0] in (0, 1) and (np.diff(column) == 1).all())


def convert_to_inferred_dtype(column: pd.Series, decimal: str | None) -> pd.Series:
    """Convert `column` to numbers or booleans if all its cells parse; else return it unchanged."""
    if column.dtype.kind == "f" and len(column) and float(column.iloc[0]).is_integer():
        is_integral = ((column == column.round()) & (column.abs() < _EXACT_INTEGER_LIMIT)).all()
        return column.astype(np.int64) if is_integral else column
    if column.dtype == object and pd.api.types.infer_dtype(column) == "boolean":
        return column.infer_objects()
    if not _is_text(column):
        return column
    normalize_separators = swap_separators if decimal == "," else str
    sample = [
        normalize_separators(normalize_text(cell)) for cell in column.iloc[:SAMPLE_ROWS].dropna()
    ]
    has_decimal_commas = decimal == "," and any(is_number(c) or split_qualifier(c) for c in sample)
    if (
        parse_numbers(sample) is None
        and sample[0].lower() not in BOOLEAN_LITERALS
        and not has_decimal_commas
    ):
        return column
    text_indices, texts = factorize_texts(column)
    normalized_texts = list(map(normalize_separators, texts))
    values = parse_numbers(normalized_texts)
    if values is not None and not (any(texts) and np.isnan(values).all()):
        if not (np.floor(values) < values).any() and any(map(DIGIT_CODE.fullmatch, texts)):
            return column
        return convert_to_inferred_dtype(
            pd.Series(values[text_indices], column.index, name=column.name), decimal
        )
    if all(text.lower() in BOOLEAN_LITERALS for text in texts if text):
        values = np.array([BOOLEAN_LITERALS.get(text.lower(), np.nan) for text in texts], object)
    elif (
        has_decimal_commas
        and infer_type_from_texts(count_values(text_indices, normalized_texts)) == "number"
    ):
        values = np.array([text or np.nan for text in normalized_texts], object)  # Such as "<1,2".
    else:
        return column
    return pd.Series(values[text_indices], column.index, name=column.name).infer_objects()


def _has_empty_row(columns: ParsedColumns) -> bool:
    is_empty: Any = True
    return all((is_empty := is_empty & column.isna()).any() for column in columns.values())


def _is_text(column: pd.Series) -> bool:
    if column.dtype != object:
        return isinstance(column.dtype, pd.StringDtype)
    return pd.api.types.infer_dtype(column) in ("string", "empty")


def _is_lossless(column: pd.Series, sample: list[str], decimal: str | None) -> bool:
    """Return whether pandas lost no leading zeros or digits, and guessed no decimal separator."""
    if column.dtype.kind not in "if" or (column.dtype.kind == "f" and not decimal):
        return column.dtype.kind == "b"
    if not all(cell.lstrip("-").isdigit() for cell in sample if is_number(cell)):
        return True
    lengths = {len(cell) for cell in sample if cell.isdigit()}
    may_be_padded = len(lengths) == 1 and column.min() < 10 ** (min(lengths) - 1) > 1
    return not (may_be_padded or column.max() >= 1e15 or any(map(DIGIT_CODE.fullmatch, sample)))


def _normalize_column(column: pd.Series, is_normalized: bool, keep_raw: bool) -> pd.Series:
    if not is_normalized and column.isin(_DITTO_MARKS).any() and column.iloc[0] not in _DITTO_MARKS:
        raise ValueError(f"Column {column.name!r} has ditto marks. Replace them with values.")
    if is_normalized or keep_raw:
        column = column.str.strip()
    else:
        text_indices, texts = factorize_texts(column)
        column = pd.Series(np.array(texts, object)[text_indices], column.index, column.dtype)
    is_blank = column == ""
    return column.mask(is_blank) if is_blank.any() else column


def _serialize_rows(rows: Iterable[Row]) -> bytes:
    """Serialise validated rows as fully quoted CSV, which pandas parses unambiguously."""
    with io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
        file.flush()
        return content.getvalue()


def _drop_trailing_empty_rows(rows: Iterable[Row]) -> Iterator[Row]:
    n_empty = 0
    for row in rows:
        if any(row):
            yield from [[""] * len(row)] * n_empty
            n_empty = 0
            yield row
        else:
            n_empty += 1
