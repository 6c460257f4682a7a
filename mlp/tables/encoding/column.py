"""Type inference, fitted statistics and encoding for one column."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlp.tables.cells import (
    BOOLEAN_LITERALS,
    Cells,
    InvalidCellError,
    count_values,
    factorize_texts,
    format_row_count,
    is_missing,
    quote_values,
)
from mlp.tables.encoding import column_types
from mlp.tables.encoding.categories import CategoryEncoder, normalize_category
from mlp.tables.parsing import dates, times
from mlp.tables.parsing.dates import DateFormat
from mlp.tables.parsing.numerals import (
    needs_decimal_comma,
    parse_number,
    parse_numbers,
    split_qualifier,
)
from mlp.utils.exceptions import Option

MAX_CATEGORIES = 1_000_000
TYPES = ("number", "boolean", "date", "time", "category", "text")

# Each row's index into a list of texts, and that list.
Factorized = tuple[np.ndarray, list[str]]


@dataclass
class Column:
    """The fitted state of one input column.

    Attributes:
        kind: The column type, one of `TYPES`. A time is a time of day or a duration.
        left_out: The reason why the column is excluded, or "" if it is used.
        low, high: The range in training. Dates are in days since 1970, and times in seconds.
        levels: The categories, in the order of their codes; "" is the missing value. For numbers,
            dates and times they are the qualifiers, such as "<" or "not sent", and "" is none.
        pooled: Categories encoded as `len(levels)`. Only migrated models have any.
        date_parts: Indices into `dates.PARTS`.
        minutes_first: Whether a time such as 7:30 is minutes and seconds.
    """

    name: str
    kind: str
    left_out: str = ""
    has_missing: bool = False
    low: float = 0.0
    high: float = 0.0
    levels: list[str] = field(default_factory=list)
    pooled: list[str] = field(default_factory=list)
    date_parts: list[int] = field(default_factory=list)
    date_format: DateFormat = field(default_factory=DateFormat)
    minutes_first: bool = False
    n_missing = 0  # For the report of a training run. It is not saved.

    @classmethod
    def learn(cls, name: str, cells: Cells, *, text: bool = False, keep: bool = False) -> "Column":
        """Return a column fitted to `cells`. `text` and `keep` are as for `Columns.learn`."""
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {name!r} into two.")
        if text:
            return cls(name, "text")
        cells = dates.parse_iso_timestamps(cells)
        kind = column_types.infer_type_from_dtype(cells)
        if kind == "category" and keep:
            kind = None
        is_declared_categorical, factorized = kind == "category", None
        if kind in (None, "category"):
            factorized = factorize_texts(cells)
            kind = kind or column_types.infer_type_from_texts(count_values(*factorized))
        column = cls(name, kind)
        if kind != "category":
            column._fit_values(cells, factorized, keep)
        if column.kind == "category":
            column._fit_categories(
                count_values(*(factorized or factorize_texts(cells))), is_declared_categorical
            )
        return column

    def refit_to_subset(self, cells: Cells) -> "Column":
        """Return a copy with the same parsing, and the categories or range refitted to `cells`."""
        if self.left_out or self.kind == "text":
            return self
        subset_column = replace(self)
        numbers, _ = self.encode(cells, warning_messages=[])
        if numbers is None:
            subset_column._fit_categories(
                count_values(*factorize_texts(cells)), is_declared_categorical=True
            )
        else:
            subset_column._fit_range(numbers[0])
        return subset_column

    def to_dict(self) -> dict[str, Any]:
        """Serialise to JSON-compatible data for `from_dict`."""
        data = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return data | {"date_format": asdict(self.date_format)}

    @classmethod
    def from_dict(cls, data: Any) -> "Column":
        """Deserialise and validate untrusted data from a model file."""
        column = cls(**data | {"date_format": DateFormat(**data["date_format"])})
        names, parts = column.levels + column.pooled, column.date_parts
        is_valid = (
            column.to_dict() == data
            and column.kind in TYPES
            and type(names) is type(parts) is list
            and type(column.has_missing) is type(column.minutes_first) is bool
            and set(map(type, (column.name, column.left_out, *names))) == {str}
            and len(set(names)) == len(names) <= MAX_CATEGORIES
            and all(type(x) in (int, float) and math.isfinite(x) for x in (column.low, column.high))
            and column.low <= column.high
            and all(type(part) is int and part in range(len(dates.PARTS)) for part in parts)
            and column.date_format.is_valid()
            and (column.kind != "date" or parts == sorted({0, *parts}))
            and (column.kind != "category" or column.left_out or column.levels)
        )
        if not is_valid:
            raise ValueError(f"invalid fields in column {quote_values([str(column.name)])}")
        return column

    @property
    def n_numbers(self) -> int:
        if self.kind in ("category", "text"):
            return 0
        return len(self.date_parts) if self.kind == "date" else 1

    @property
    def n_levels(self) -> int:
        return len(self.levels) + (1 if self.pooled else 0)

    def encode(
        self, cells: Cells, warning_messages: list[str]
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return numeric features shaped (n_numbers, rows) and category codes shaped (rows,).

        Either is None if the column has none. Values not seen in training are reported in
        `warning_messages`.
        """
        if self.kind == "category":
            return None, self._category_encoder.codes(*factorize_texts(cells), warning_messages)
        if self.kind == "date":
            cells = dates.parse_iso_timestamps(cells)
        values, qualifiers = self._parse_cells(cells, None, allows_words=bool(self.levels))
        numbers = (
            dates.compute_date_features(values, self.date_parts)
            if self.kind == "date"
            else values[None]
        )
        if self.levels:
            return numbers, self._category_encoder.codes(
                *qualifiers or (np.zeros(len(cells), int), [""]), warning_messages
            )
        if qualifiers:
            unseen = quote_values(set(qualifiers[1]) - {""}, 3)
            warning_messages.append(f"{self.name!r} has the unseen qualifier {unseen}")
        return numbers, None

    def format_outlier_warning(self, values: np.ndarray) -> str:
        extreme_value, low, high = (
            str(np.datetime64(math.floor(value), "D")) if self.kind == "date" else f"{value:.10g}"
            for value in (values[np.abs(values - self.low).argmax()], self.low, self.high)
        )
        return (
            f"{self.name!r} has outliers such as {extreme_value} "
            f"(training range: {low} to {high}) in {format_row_count(len(values))}"
        )

    @cached_property
    def _category_encoder(self) -> CategoryEncoder:
        return CategoryEncoder(self.name, self.levels, self.pooled)

    def _fit_values(self, cells: Cells, factorized: Factorized | None, keep: bool) -> None:
        if self.kind == "date" and cells.dtype.kind == "M":
            self.date_format.fit_timestamps(cells)
        elif self.kind == "date":
            factorized = factorized or factorize_texts(cells)
            self.date_format.fit_texts(*factorized)
        elif self.kind == "time" and factorized:
            self.minutes_first = times.has_minutes_first(factorized[1])
        allows_words = factorized is not None and self.kind != "boolean"
        values, qualifiers = self._parse_cells(cells, factorized, allows_words, is_training=True)
        reject_infinite_values(values)
        if qualifiers:
            self.levels = sorted({"", *map(normalize_category, qualifiers[1])})
        if self.kind == "number" and column_types.is_numeric_date(self.name, values):
            self.kind = "date"
            values, _ = self._parse_cells(cells, factorized, allows_words)
        if self.kind == "date":
            parts = dates.compute_date_features(pd.unique(values), range(len(dates.PARTS)))
            varies = np.fmax.reduce(parts, axis=1) > np.fmin.reduce(parts, axis=1)
            self.date_parts = sorted({0, *np.flatnonzero(varies).tolist()})
            values = values / 86400
        self._fit_range(values)
        if keep:
            self.left_out = "empty" if self.left_out == "empty" else ""
        elif self.kind == "number" and len(values) > 1 and not qualifiers:
            if column_types.is_numeric_identifier(self.name, values):
                self.left_out = "identifier"
            elif not self.left_out and column_types.is_numeric_category(self.name, values):
                self.kind, self.low, self.high, self.has_missing = "category", 0.0, 0.0, False

    def _fit_range(self, values: np.ndarray) -> None:
        missing = np.isnan(values)
        self.has_missing, self.n_missing = bool(missing.any()), int(missing.sum())
        if missing.all():
            self.left_out = "empty"
            return
        self.low, self.high = float(np.nanmin(values)), float(np.nanmax(values))
        if self.low == self.high and not (self.has_missing or self.levels):
            # With missing values, as in a checkbox, one value is informative.
            self.left_out = "constant"

    def _fit_categories(self, texts: Counter[str], is_declared_categorical: bool) -> None:
        counts: Counter[str] = Counter()
        for text, count in texts.items():
            name = normalize_category(text)
            counts[name] = counts.get(name, 0) + count
        self.n_missing = counts[""]
        if len(counts) == 1:
            self.left_out = "empty" if "" in counts else "constant"
        elif not is_declared_categorical and column_types.is_free_text(self.name, counts):
            self.kind = "text"
        elif not is_declared_categorical and column_types.is_text_identifier(self.name, counts):
            self.left_out = "identifier"
        elif len(counts) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {self.name!r} has {len(counts):,} categories; the limit is "
                f"{MAX_CATEGORIES:,}. Group them, or drop the column."
            )
        else:
            self.levels = sorted(counts)

    def _parse_cells(
        self,
        cells: Cells,
        factorized: Factorized | None,
        allows_words: bool,
        is_training: bool = False,
    ) -> tuple[np.ndarray, Factorized | None]:
        """Return numbers or seconds shaped (rows,), with NaN for missing, and any qualifiers."""
        if self.kind == "date" and cells.dtype.kind == "M":
            return self.date_format.convert_timestamps_to_seconds(cells), None
        if self.kind != "date" and (values := to_float_array(cells)) is not None:
            return values, None
        text_indices, texts = factorized or factorize_texts(cells)
        values = self._parse_texts(
            text_indices, texts, allows_booleans=self.kind == "boolean" or not is_training
        )
        unparsed_indices = [i for i in np.flatnonzero(np.isnan(values)) if not is_missing(texts[i])]
        if not unparsed_indices:
            return values[text_indices], None
        qualifiers, is_word = [""] * len(texts), np.zeros(len(texts), bool)
        for i in unparsed_indices:
            if self.kind == "number" and (qualified := split_qualifier(texts[i])):
                qualifiers[i], values[i] = qualified
            elif not any(map(str.isdigit, texts[i])):
                qualifiers[i], is_word[i] = texts[i], True
        if is_training and is_word[text_indices].sum() == 1:
            allows_words = False  # A single word is probably a data entry error.
        invalid_mask = np.zeros(len(texts), bool)
        invalid_mask[
            [i for i in unparsed_indices if not qualifiers[i] or (is_word[i] and not allows_words)]
        ] = True
        if invalid_mask.any():
            raise self._make_cell_error(text_indices, texts, invalid_mask)
        return values[text_indices], (text_indices, qualifiers)

    def _parse_texts(
        self, text_indices: np.ndarray, texts: list[str], allows_booleans: bool
    ) -> np.ndarray:
        """Return the parsed value of each text, or NaN, shaped (len(texts),)."""
        if self.kind == "date":
            return self.date_format.convert_texts_to_seconds(text_indices, texts)
        if (numbers := parse_numbers(texts)) is not None:
            return numbers
        values = [parse_number(text) for text in texts]
        for i, text in enumerate(texts):
            if values[i] is None and allows_booleans and text.lower() in BOOLEAN_LITERALS:
                values[i] = BOOLEAN_LITERALS[text.lower()]
            elif values[i] is None and self.kind == "time":
                values[i] = times.parse_seconds(text, self.minutes_first)
        return np.array(values, float)

    def _make_cell_error(
        self, text_indices: np.ndarray, texts: list[str], invalid_mask: np.ndarray
    ) -> InvalidCellError:
        if self.kind not in ("date", "time"):
            return make_non_numeric_error(text_indices, texts, invalid_mask)
        order = self.date_format.order
        expected_type = f"date in the order {'/'.join(order)}" if order else self.kind
        example = "2024-01-31" if self.kind == "date" else "13:05:00"
        problem = f"which is not a {expected_type}. Write it like {example}, or empty the cell."
        return InvalidCellError.from_text_mask(text_indices, texts, invalid_mask, problem)


def to_float_array(cells: Cells) -> np.ndarray | None:
    """Convert numeric or timedelta cells to float64 with NaN for missing; else return None."""
    if cells.dtype.kind == "m" and isinstance(cells.dtype, np.dtype):
        return np.asarray(cells) / np.timedelta64(1, "s")
    if cells.dtype.kind not in "iufb":
        return None
    if isinstance(cells, pd.Series):
        return cells.to_numpy(float, na_value=np.nan)
    return cells.astype(float)


def make_non_numeric_error(
    text_indices: np.ndarray, texts: list[str], invalid_mask: np.ndarray
) -> InvalidCellError:
    """Return the error for the first text in `invalid_mask`, in a numeric column."""
    non_numeric_mask = invalid_mask & ~np.array([needs_decimal_comma(text) for text in texts])
    if not non_numeric_mask.any():
        hint = ("which seems to have a decimal comma. Set ", Option("decimal", ","), ".")
        return InvalidCellError.from_text_mask(text_indices, texts, invalid_mask, *hint)
    return InvalidCellError.from_text_mask(
        text_indices,
        texts,
        non_numeric_mask,
        "which is not a number. Correct or empty the cell, and keep units out of the cells. "
        "If the column is categorical, declare it with ",
        Option("dtype", "category"),
        ".",
    )


def reject_infinite_values(values: np.ndarray) -> None:
    if (infinite := np.isinf(values)).any():
        problem = "which is infinite. Write a finite number, or empty the cell."
        raise InvalidCellError(infinite, str(values[infinite][0]), problem)
