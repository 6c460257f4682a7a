"""Parsing of formatted numbers: thousands separators, currencies, percentages and qualifiers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from mlp.tables.cells import MISSING_TOKENS, is_missing

# Digit strings that a float cannot preserve: leading zeros, or 16 digits and more.
DIGIT_CODE = re.compile(r"0\d+|\d{16,}")

_SEPARATOR_SWAP = str.maketrans(",.", ".,")
_CHARACTER_NORMALIZATION = {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
} | {  # Full-width forms.
    ord(variant): ord(replacement)
    for variant, replacement in zip("−\xa0\u202f\u2009’￦", "-   '₩", strict=True)
}
_FORMATTED_NUMBER = re.compile(
    # A Korean Windows file stores the won sign as a backslash.
    r"(?P<before>[-+(]?[$€£¥₩\\]? ?[-(]?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?P<group>[, '])\d{3}(?:(?P=group)\d{3})*|\d+)(?:\.\d+)?)"
    r"(?P<after> ?[%$€£¥₩원]?[-)]?)"
)
_QUALIFIED_NUMBER = re.compile(
    r"(?P<before>[<>]=?|[≤≥~≈＜＞]|) ?(?P<number>.{1,30}?) ?"
    r"(?P<after>[+*†]{1,3}|이상|이하|미만|초과|)"
)
_TOKEN_TO_NAN = {variant: "nan" for token in MISSING_TOKENS for variant in (token, token.upper())}


def parse_number(text: str) -> float | None:
    """Return the parsed number, NaN for a missing token, or None if `text` is not a number.

    >>> [parse_number(text) for text in ["1,234.5", "($20)", "50%", "n/a", "12,5", "2020_01"]]
    [1234.5, -20.0, 0.5, nan, None, None]
    """
    text = text.strip() if text.isascii() else text.translate(_CHARACTER_NORMALIZATION).strip()
    try:
        return None if "_" in text else float(text)  # float() would parse "1_0" as 10.
    except ValueError:
        match = _FORMATTED_NUMBER.fullmatch(text)
    if not match:
        return math.nan if is_missing(text) else None
    affixes = match["before"] + match["after"]
    n_negations = affixes.count("-") + affixes.count("(")
    if n_negations > 1 or affixes.count("(") != affixes.count(")"):
        return None
    digits = match["digits"].replace(match["group"] or ",", "")
    return float("-" * n_negations + digits + ("e-2" if "%" in affixes else ""))


def split_qualifier(text: str) -> tuple[str, float] | None:
    """Return the qualifier and the number of a bound or an estimate, or None for other text.

    >>> [split_qualifier(text) for text in ["<1.2", "100+", "5 미만", "12"]]
    [('<', 1.2), ('+', 100.0), ('미만', 5.0), None]
    """
    match = _QUALIFIED_NUMBER.fullmatch(text)
    if not match or not (match["before"] or match["after"]) or not is_number(match["number"]):
        return None
    return match["before"] + match["after"], parse_number(match["number"]) or 0.0


def is_number(text: str) -> bool:
    number = parse_number(text)
    return number is not None and math.isfinite(number)


def parse_numbers(texts: Sequence[str]) -> np.ndarray | None:
    """Return `parse_number` of each text as float64, or None if any text is not a number."""
    if "_" in "".join(texts):
        return None
    try:
        return np.fromiter(map(float, map(_TOKEN_TO_NAN.get, texts, texts)), float, len(texts))
    except ValueError:
        number_by_text: dict[str, float | None] = dict.fromkeys(texts)
    for text in number_by_text:
        number_by_text[text] = parse_number(text)
        if number_by_text[text] is None:
            return None
    return np.fromiter(map(number_by_text.get, texts), float, len(texts))


def swap_separators(text: str) -> str:
    """Swap commas and points: 1.234,5 becomes 1,234.5."""
    return text.translate(_SEPARATOR_SWAP)


def needs_decimal_comma(text: str) -> bool:
    return "," in text and not is_number(text) and is_number(swap_separators(text))
