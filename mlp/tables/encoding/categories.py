"""Normalisation and ordinal encoding of categories."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mlp.tables.cells import (
    BOOLEAN_LITERALS,
    count_values,
    format_row_count,
    is_missing,
    quote_values,
)
from mlp.tables.parsing.date_formats import parse_date
from mlp.tables.parsing.numerals import parse_number

UNSEEN_CODE = -1

_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")
_PANDAS_NA_TOKENS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")


def normalize_category(text: str) -> str:
    """Return the canonical name of a category: "1.0" becomes "1", and "TRUE" becomes "True"."""
    if text.endswith("0") and (match := _INTEGRAL_FLOAT.fullmatch(text)):
        return match[1]
    return text.capitalize() if text.lower() in BOOLEAN_LITERALS else text


def get_canonical_value(text: str) -> object:
    """Return the parsed number or date, equal for all representations of a value, or `text`.

    >>> get_canonical_value("True") == get_canonical_value("1.0") == get_canonical_value("01")
    True
    >>> get_canonical_value("a")
    'a'
    """
    number = BOOLEAN_LITERALS.get(text.lower(), parse_number(text))
    if number is not None and abs(number) < 2**53:
        # A non-integer may have been rounded to float32.
        return number if number % 1 == 0 else float(np.float32(number))
    if text[4:5] == "-" and (date := parse_date(text, "ymd")):
        return date
    return text


class CategoryEncoder:
    """Ordinal encoder: a category's code is its index in `levels`.

    If `pooled` is not empty, its categories and unseen ones get the code `len(levels)`.
    """

    def __init__(self, column_name: str, levels: Sequence[str], pooled: Sequence[str]) -> None:
        self._column_name = column_name
        self._code_by_name = dict(zip(levels, range(len(levels)), strict=True))
        self._code_by_name |= dict.fromkeys(pooled, len(levels))
        self._unseen_code = len(levels) if pooled else UNSEEN_CODE

    def codes(
        self, text_indices: np.ndarray, texts: list[str], warning_messages: list[str]
    ) -> np.ndarray:
        """Return int32 codes shaped (rows,), given the result of `factorize_texts`.

        Unseen categories and new missing values are reported in `warning_messages`.
        """
        codes = np.fromiter(map(self._get_code, texts), np.int32, len(texts))
        if (codes != UNSEEN_CODE).all():
            return codes[text_indices]
        counts = count_values(text_indices, texts)
        unseen = {texts[i]: counts[texts[i]] for i in np.flatnonzero(codes == UNSEEN_CODE)}
        if n_missing := unseen.pop("", 0):
            warning_messages.append(format_missing_warning(self._column_name, n_missing))
            # pandas reads as missing a token such as NA, which was a category in training.
            if token := next(
                (token for token in _PANDAS_NA_TOKENS if token in self._code_by_name), None
            ):
                warning_messages[-1] += f", encoded as {token!r}"
                codes[[not text for text in texts]] = self._code_by_name[token]
        if unseen:
            values = quote_values(sorted(unseen, key=lambda text: (-counts[text], text)), 3)
            row_count_text = format_row_count(sum(unseen.values()))
            warning_messages.append(
                f"{self._column_name!r} has unseen {values} in {row_count_text}"
            )
        codes[codes == UNSEEN_CODE] = self._unseen_code
        return codes[text_indices]

    def _get_code(self, text: str) -> int:
        code = self._code_by_name.get(text)
        if code is None:
            code = self._code_by_name.get("" if is_missing(text) else normalize_category(text))
        if code is not None:
            return code
        value = get_canonical_value(text)
        return (
            UNSEEN_CODE if isinstance(value, str) else self._code_by_value.get(value, UNSEEN_CODE)
        )

    @cached_property
    def _code_by_value(self) -> dict[object, int]:
        """Codes by canonical value, so that 1 matches "01"; an ambiguous value is unseen."""
        codes: dict[object, int] = {}
        for name, code in self._code_by_name.items():
            if not isinstance(value := get_canonical_value(name), str):
                codes[value] = code if codes.get(value, code) == code else UNSEEN_CODE
        return codes


def format_missing_warning(column_name: str, count: int) -> str:
    return f"{column_name!r} had no missing values but is empty in {format_row_count(count)}"
