"""Conversion of cells to canonical text, independent of their dtype and file format."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

import numpy as np
import pandas as pd

from mlp.utils.exceptions import Option, OptionError

MAX_COLUMNS = 20_000
SMALL_TABLE_ROWS = 32  # Up to this row count, a Python loop is faster than a call into pandas.
ROW_NUMBER_INDEX = (
    "row number"  # An index with this name contains the row numbers used in messages.
)
BOOLEAN_LITERALS = {"true": True, "false": False}
# Missing values in numeric and date columns only: as a category, NA may be North America.
MISSING_TOKENS = frozenset(
    {"", "-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
    | {"null", "\\n", "none", "missing"}
)

type Cells = pd.Series | np.ndarray


def as_text(cell: object) -> str:
    """Format a cell as in a text file: NaN is empty, 3.0 is "3", and a duration is in seconds."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else repr(float(cell)).removesuffix(".0")
    if isinstance(cell, int):
        return str(cell)
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, timedelta | np.timedelta64):
        return as_text(pd.Timedelta(cell) / pd.Timedelta(seconds=1))
    return str(cell.start_time if isinstance(cell, pd.Period) else cell)


def normalize_text(text: str) -> str:
    """Normalise to NFC (macOS writes NFD), replace no-break spaces, and strip padding."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\u200b\ufeff")
    return text.strip()


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_TOKENS


def factorize_texts(cells: Cells) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into a list of normalised texts, and that list.

    The indices are shaped (rows,). The list may contain duplicates.
    """
    if len(cells) <= SMALL_TABLE_ROWS:
        return np.arange(len(cells)), [normalize_text(as_text(cell)) for cell in cells]
    try:
        text_indices, values = pd.factorize(cells)
    except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
        text_indices, values = pd.factorize(
            np.array([as_text(cell) for cell in cells], dtype=object)
        )
    texts = [normalize_text(as_text(value)) for value in np.asarray(values.astype(object))]
    if text_indices.min() < 0:
        text_indices[text_indices < 0] = len(texts)
        texts.append("")
    return text_indices, texts


def count_values(text_indices: np.ndarray, texts: list[str]) -> Counter[str]:
    """Return the row count of each text, given the result of `factorize_texts`."""
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(text_indices).tolist(), strict=True):
        counts[text] = counts.get(text, 0) + count
    return counts


def format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def get_default_name(index: int) -> str:
    return f"column_{index + 1}"


def validate_column_names(names: list[str]) -> None:
    """Raise ValueError if `names` has duplicates or more than `MAX_COLUMNS` entries."""
    if len(names) > MAX_COLUMNS:
        raise ValueError(
            f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. "
            "Drop columns, or transpose the table if its columns are the examples."
        )
    if duplicates := [
        name for name, count in Counter(map(normalize_text, names)).items() if count > 1
    ]:
        raise ValueError(
            f"More than one column is named {quote_values(duplicates)}. Use unique column names."
        )


def quote_values(texts: Iterable[str], limit: int = 5) -> str:
    """Format the first `limit` texts for a message, each quoted and truncated to 50 characters."""
    texts = list(texts)
    listing = ", ".join(
        repr(text if len(text) <= 50 else text[:50] + "...") for text in texts[:limit]
    )
    return listing + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


class InvalidCellError(Exception):
    """A cell that is invalid for its column's type. The caller adds the column name and the row."""

    def __init__(self, row_mask: np.ndarray, text: str, *problem: str | Option) -> None:
        self.row, self.text, self.problem = int(row_mask.argmax()), text, problem

    @classmethod
    def from_text_mask(
        cls,
        text_indices: np.ndarray,
        texts: list[str],
        invalid_mask: np.ndarray,
        *problem: str | Option,
    ) -> Self:
        """Return the error for the first row whose text is selected by `invalid_mask`."""
        return cls(
            invalid_mask[text_indices],
            texts[text_indices[invalid_mask[text_indices].argmax()]],
            *problem,
        )

    def to_located_error(self, name: str, table: object) -> ValueError:
        location = f"row {self.row + 1}"
        if isinstance(table, pd.DataFrame | pd.Series):
            label = table.index[self.row]
            location = (
                f"row {label}"
                if table.index.name == ROW_NUMBER_INDEX
                else f"{location} (index {label})"
            )
        return OptionError(
            f"Column {name!r} holds {quote_values([self.text])} in {location}, ", *self.problem
        )
