"""Schema inference from a training table, and encoding of tables with that schema."""

import difflib
import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from mlp.data import frames
from mlp.tables.cells import (
    SMALL_TABLE_ROWS,
    Cells,
    InvalidCellError,
    as_text,
    factorize_texts,
    get_default_name,
    normalize_text,
    quote_values,
    validate_column_names,
)
from mlp.tables.encoding import column_types
from mlp.tables.encoding.categories import format_missing_warning
from mlp.tables.encoding.column import Column, reject_infinite_values
from mlp.tables.io.training_file import TrainingFile
from mlp.utils.exceptions import Option, OptionError, OutOfDistributionWarning

# A value is an outlier if it is this many training ranges outside the training range.
OUTLIER_MARGIN = 3
MAX_REPORTED_ITEMS = 10
_MAX_METADATA_CATEGORY_CHARS = 100_000  # safetensors limits the size of its header.

type Table = pd.DataFrame | np.ndarray
type Name = Any  # A column's name, of any type, or its index.


class Columns:
    """The columns of a training table: their types, categories and ranges.

    >>> columns = Columns.learn(pd.DataFrame({"area": ["1,200", "-", "950"], "roof": list("bab")}))
    >>> numbers, codes = columns.encode(pd.DataFrame({"roof": ["b"], "area": [1000]}))
    >>> numbers.tolist(), codes.tolist()
    ([[1000.0]], [[1]])

    Attributes:
        names: Every input column, in order.
        named: Whether the names came from the table; if not, columns match by position.
        kinds: The type of each column that is used: "number", "boolean", "date", "time",
            "category" or "text".
        left_out: "identifier", "empty" or "constant", for each of the others.
        used: The columns that are used, by their index in `names`.
        identifier: The best key column, if there is one.
        raw_string_columns: The columns that a file reader must return as raw strings.
        file: The metadata of the training file.
        number_sources, category_sources, text_sources: For each output column, its source's
            index in `names`. Numbers with qualifiers, such as "<1.2", are in the first two.
        level_counts: For each column of codes, the number of levels.
    """

    def __init__(self, columns: list[Column], named: bool, file: TrainingFile) -> None:
        self._columns, self.named, self.file = columns, named, file
        self.used = {i: column for i, column in enumerate(columns) if not column.left_out}
        self.names = [column.name for column in columns]
        self.kinds = {column.name: column.kind for column in self.used.values()}
        self.left_out = {column.name: column.left_out for column in columns if column.left_out}
        identifiers = [name for name, reason in self.left_out.items() if reason == "identifier"]
        self.identifier = column_types.select_key_column(identifiers)
        self.raw_string_columns = [
            column.name
            for column in columns
            if column.kind in ("category", "text") or column.left_out == "identifier"
        ]
        self.number_sources = [i for i, c in self.used.items() for _ in range(c.n_numbers)]
        self.category_sources = [i for i, column in self.used.items() if column.n_levels]
        self.text_sources = [i for i, column in self.used.items() if column.kind == "text"]
        self.level_counts = [columns[i].n_levels for i in self.category_sources]
        is_all_numeric = set(self.kinds.values()) <= {"number", "boolean"}
        self._is_all_numeric = is_all_numeric and not self.category_sources
        # Only a date's first feature is range-checked: the calendar features derive from it.
        self._range_check_mask = np.diff(self.number_sources, prepend=-1) != 0
        low = np.array([columns[i].low for i in self.number_sources], float)
        high = np.array([columns[i].high for i in self.number_sources], float)
        with np.errstate(over="ignore"):
            margin = OUTLIER_MARGIN * np.where(high > low, high - low, np.maximum(np.abs(low), 1))
            self._lower_bounds, self._upper_bounds = low - margin, high + margin

    @classmethod
    def learn(
        cls, table: Any, *, text: Iterable[Name] = (), keep: Iterable[Name] = ()
    ) -> "Columns":
        """Infer the schema of training rows. Raises ValueError on a cell invalid for its column.

        Args:
            table: A frame of any library, or an array.
            text: Columns to treat as free text, regardless of their values.
            keep: Columns to treat as numbers or dates if they parse as such, even if they
                resemble identifiers or codes.
        """
        table = as_table(table)
        if 0 in table.shape:
            empty_axis = "feature(s)" if len(table) else "sample(s)"
            raise ValueError(
                f"The table has 0 {empty_axis} (shape={table.shape}) "
                "while a minimum of 1 is required."
            )
        labels = _get_column_labels(table)
        names = labels or [get_default_name(i) for i in range(table.shape[1])]
        validate_column_names(names)
        text_column_indices = {
            _find_column_index(names, name, "text") for name in _to_name_list(text)
        }
        keep_indices = {_find_column_index(names, name, "time") for name in _to_name_list(keep)}
        columns, get_cells = [], _make_column_getter(table)
        for i, name in enumerate(names):
            try:
                columns.append(
                    Column.learn(
                        name, get_cells(i), text=i in text_column_indices, keep=i in keep_indices
                    )
                )
            except InvalidCellError as error:
                raise error.to_located_error(name, table) from None
        if all(column.left_out for column in columns):
            if any(c.left_out != "constant" or c.kind == "category" for c in columns):
                reasons = ", ".join(
                    f"{c.name!r} ({c.left_out})" for c in columns[:MAX_REPORTED_ITEMS]
                )
                raise ValueError(
                    f"No column is usable as a feature: {reasons}. "
                    "Add columns of numbers, of text, or of categories that repeat."
                )
            for column in columns:
                column.left_out = ""
        return cls(columns, labels is not None, TrainingFile.of(getattr(table, "attrs", {})))

    def refit_to_subset(self, table: Table) -> "Columns":
        """Return the columns refitted to a subset of the training rows, such as a fold.

        Types, qualifiers and date orders are kept, because the subset may not determine them.
        """
        get_cells = _make_column_getter(table)
        columns = [column.refit_to_subset(get_cells(i)) for i, column in enumerate(self._columns)]
        is_usable = not all(column.left_out for column in columns)
        return Columns(columns, self.named, self.file) if is_usable else self

    def position(self, name: Name, option: str) -> int:
        """Return the index in `names` of a column name or index. Errors name `option`."""
        return _find_column_index(self.names, name, option)

    def encode(self, table: Any, *, warn: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return float64 numbers with NaN for missing ones, and int32 codes with -1 for unseen.

        Shapes: (rows, len(number_sources)) and (rows, len(category_sources)). With `warn`,
        unseen categories, new missing values and outliers are listed in one warning.
        """
        table = as_table(table)
        table_indices = self._match_columns(table)
        warning_messages: list[str] = []
        if self._is_all_numeric and len(table) and _has_only_numeric_dtypes(table):
            numbers = np.asarray(table).take(list(table_indices.values()), axis=1)
            numbers = np.ascontiguousarray(numbers, dtype=float)
            codes = np.empty((len(table), 0), np.int32)
        else:
            numbers, codes = self._encode_columns(table, table_indices, warning_messages)
        if len(table):
            warning_messages += self._check_numeric_values(numbers, table, warn)
        if warning_messages and warn:
            overflow_text = (
                f"; and {len(warning_messages) - MAX_REPORTED_ITEMS} more"
                if len(warning_messages) > MAX_REPORTED_ITEMS
                else ""
            )
            warnings.warn(
                "Some rows are unlike the training rows, so their predictions are less certain: "
                f"{'; '.join(warning_messages[:MAX_REPORTED_ITEMS])}{overflow_text}.",
                OutOfDistributionWarning,
                stacklevel=2,
            )
        return numbers, codes

    def texts(self, table: Any) -> np.ndarray:
        """Return the free texts as objects shaped (rows, len(text_sources)); "" is missing."""
        table = as_table(table)
        result = np.empty((len(table), len(self.text_sources)), object)
        if result.size:
            table_indices, get_cells = self._match_columns(table), _make_column_getter(table)
            for j, source in enumerate(self.text_sources):
                text_indices, texts = factorize_texts(get_cells(table_indices[source]))
                result[:, j] = np.array(texts, object)[text_indices]
        return result

    def pack(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """Serialise to a model file's metadata and tensors. Long category lists become tensors."""
        columns, tensors = [column.to_dict() for column in self._columns], {}
        remaining_chars = _MAX_METADATA_CATEGORY_CHARS
        for i, column in enumerate(columns):
            if (size := sum(map(len, column["levels"]))) <= remaining_chars:
                remaining_chars -= size
                continue
            names = json.dumps(column["levels"], ensure_ascii=False).encode(errors="surrogatepass")
            tensors[f"categories.{i}"] = torch.frombuffer(bytearray(names), dtype=torch.uint8)
            column["levels"] = None
        return {"named": self.named, "columns": columns, "file": asdict(self.file)}, tensors

    @classmethod
    def unpack(cls, data: Any, tensors: Mapping[str, torch.Tensor]) -> "Columns":
        """Deserialise the result of `pack`. Raises ValueError if it is malformed."""
        try:
            columns = []
            for i, entry in enumerate(data["columns"]):
                if entry["levels"] is None:
                    names = tensors[f"categories.{i}"].numpy().tobytes()
                    entry = entry | {"levels": json.loads(names)}
                columns.append(Column.from_dict(entry))
            if not isinstance(data["named"], bool) or all(column.left_out for column in columns):
                raise ValueError("it has no usable column")
            validate_column_names([column.name for column in columns])
            file = TrainingFile.from_dict(data["file"])
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(
                f"The saved description of the columns is malformed ({error}). Retrain the model."
            ) from error
        return cls(columns, data["named"], file)

    def _match_columns(self, table: Table) -> dict[int, int]:
        """Map each used column's index in `names` to its index in `table`."""
        labels = _get_column_labels(table)
        if labels is None or not self.named:
            if table.shape[1] != len(self.names):
                raise ValueError(
                    f"The table has {table.shape[1]} columns, but training had {len(self.names)}. "
                    "Without names, the same columns must come in the same order."
                )
            if labels is None or set(labels) != set(map(str, range(len(labels)))):
                return {i: i for i in self.used}
            return {i: labels.index(str(i)) for i in self.used}  # pandas's 0, 1, 2, reordered.
        labels = [normalize_text(label) for label in labels]
        index_by_label = {label: i for i, label in enumerate(labels)}
        required = {normalize_text(column.name): i for i, column in self.used.items()}
        if len(index_by_label) < len(labels):
            validate_column_names([label for label in labels if label in required])
        if missing := [name for name in required if name not in index_by_label]:
            unused_labels = {label.lower(): label for label in labels if label not in required}
            close_matches = difflib.get_close_matches(missing[0].lower(), unused_labels, n=1)
            fix = (
                f"Rename {unused_labels[close_matches[0]]!r}, if that is {missing[0]!r}."
                if close_matches
                else "Add it."
            )
            raise ValueError(
                f"The table has no column {quote_values(missing)}, used in training. {fix}"
            )
        return {i: index_by_label[name] for name, i in required.items()}

    def _encode_columns(
        self, table: Table, table_indices: dict[int, int], warning_messages: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.empty((len(table), len(self.number_sources)))
        codes = np.empty((len(table), len(self.category_sources)), np.int32)
        if isinstance(table, pd.DataFrame) and len(table) <= SMALL_TABLE_ROWS:
            get_cells = _make_column_getter(table.to_numpy(object))
        else:
            get_cells = _make_column_getter(table)
        n_numbers = n_codes = 0
        for i, column in self.used.items():
            if column.kind == "text" or not len(table):
                continue
            try:
                column_numbers, column_codes = column.encode(
                    get_cells(table_indices[i]), warning_messages
                )
            except InvalidCellError as error:
                raise error.to_located_error(column.name, table) from None
            if column_numbers is not None:
                numbers[:, n_numbers : n_numbers + len(column_numbers)] = column_numbers.T
                n_numbers += len(column_numbers)
            if column_codes is not None:
                codes[:, n_codes] = column_codes
                n_codes += 1
        return numbers, codes

    def _check_numeric_values(self, numbers: np.ndarray, table: Table, warn: bool) -> list[str]:
        """Return warnings for new missing values and outliers. Infinity always raises."""
        if not warn and not np.isinf(numbers).any():
            return []
        # NaN propagates through min and max, so these two comparisons find missing values too.
        is_in_range = (numbers.min(axis=0) >= self._lower_bounds) & (
            numbers.max(axis=0) <= self._upper_bounds
        )
        warning_messages = []
        for j in np.flatnonzero(self._range_check_mask & ~is_in_range):
            column, values = self._columns[self.number_sources[j]], numbers[:, j].copy()
            try:
                reject_infinite_values(values)
            except InvalidCellError as error:
                raise error.to_located_error(column.name, table) from None
            if not column.has_missing and (n_missing := int(np.isnan(values).sum())):
                warning_messages.append(format_missing_warning(column.name, n_missing))
            if (
                outlier_mask := (values < self._lower_bounds[j]) | (values > self._upper_bounds[j])
            ).any():
                warning_messages.append(column.format_outlier_warning(values[outlier_mask]))
        return warning_messages


def as_table(table: Any) -> Table:
    """Return a pandas DataFrame if the columns have names, and otherwise an array."""
    if hasattr(table, "toarray"):
        raise TypeError("Sparse matrices are not supported. Pass table.toarray().")
    if isinstance(table, np.ma.MaskedArray):
        # Unlike NumPy, pandas converts masked cells to NaN.
        table = pd.DataFrame(table)
    table = frames.to_pandas(table)
    if not isinstance(table, pd.DataFrame):
        # With dtype=object, the numbers in mixed-type rows are not converted to strings.
        table = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if table.ndim != 2:
        raise ValueError(
            f"The table must be 2-dimensional, but has shape {table.shape}. Reshape your data: "
            "reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        )
    return table


def _to_name_list(names: Any) -> list[Name]:
    """Convert None, a single name or an iterable of names to a list."""
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) else [names]


def _find_column_index(names: list[str], name: Name, option: str) -> int:
    normalized_names = [normalize_text(candidate) for candidate in names]
    if (requested := normalize_text(as_text(name))) in normalized_names:
        return normalized_names.index(requested)
    if isinstance(name, int | np.integer) and -len(names) <= name < len(names):
        return int(name) % len(names)
    raise OptionError(
        f"The table has no column {name!r} for ",
        Option(option),
        f". It has {quote_values(names, 20)}.",
    )


def _get_column_labels(table: Table) -> list[str] | None:
    """Return the column names, or None for an array or default integer labels."""
    if not isinstance(table, pd.DataFrame):
        return None
    labels = table.columns.tolist()
    return None if labels == list(range(len(labels))) else [as_text(label) for label in labels]


def _has_only_numeric_dtypes(table: Table) -> bool:
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(dtypes))


def _make_column_getter(table: Table) -> Callable[[int], Cells]:
    if isinstance(table, pd.DataFrame):
        return lambda i: table.iloc[:, i]
    return lambda i: table[:, i]
