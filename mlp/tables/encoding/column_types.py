"""Inference of a column's type from its values and its name."""

import re
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from mlp.tables.cells import BOOLEAN_LITERALS, Cells, is_missing, normalize_text
from mlp.tables.parsing.date_formats import is_date
from mlp.tables.parsing.numerals import (
    DIGIT_CODE,
    needs_decimal_comma,
    parse_number,
    split_qualifier,
)
from mlp.tables.parsing.times import is_time

LOW_CARDINALITY_LIMIT = 20  # Up to this many distinct values, a column has low cardinality.
DOMINANT_FRACTION = 0.9

_SAMPLE_SIZE = 1000  # Distinct texts sampled for type inference.
_MAX_ORDINAL_LEVELS = 10  # Levels of an ordinal scale such as 0, 1, 2, "3+".
# A value in fewer rows than this, or in under 1% of them, may be a data entry error.
_MIN_LEVEL_ROWS = 3
_MIN_PHRASE_WORDS = 3  # Fewer are usually a name or a label.
_MIN_SENTENCE_WORDS = 5  # Even a long personal name has fewer.
_LETTERS_PER_WORD = 3  # In scripts that are, or can be, written without spaces.
_MIN_DISTINCT_DATES = 4  # Fewer numbers than this can look like dates by chance.

_DTYPE_TYPES = {"b": "boolean", "M": "date", "m": "time"} | dict.fromkeys("iuf", "number")
_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|(row|user|customer|cust|passenger|patient|order|item)id"
    r"|((row|serial|sl|sr|s|case|record|customer|order) ?)?(no|nr|num|number)"
    r"|index|idx|key|row|rownames|serial|unnamed \d+|level 0|.*(번호|아이디|[가-힣]id)|[순연학사]번"
)
_CODE_NAME = re.compile(
    r"(.* )?(id|code|zip|zipcode|postcode|sku)|(user|customer|item|shop|store|movie|product)id"
    r"|.*(코드|번호|아이디|[가-힣]id)"
)
_PERSON_NAME = re.compile(r"(.* )?(name|surname)|.*(이름|성명|고객명)")
_NUMBER_WITH_UNIT = re.compile(r"-?\d[\d.,]* ?([^\d.,]{1,10}[23]?)")
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff가-힣]")
_WORD = re.compile(r"\W*[^\W\d_]\D*")


def infer_type_from_dtype(cells: Cells) -> str | None:
    """Return the column type that the dtype determines, or None if the cells must be parsed."""
    if cells.dtype.type is pd.CategoricalDtype.type:  # Arrow's dictionaries have it too.
        return "category"
    return _DTYPE_TYPES.get(cells.dtype.kind)


def infer_type_from_texts(counts: Counter[str]) -> str:
    """Return the type of the majority of cells; parsing the column then reports the others."""
    present_counts = {text: counts[text] for text in _sample_texts(counts) if not is_missing(text)}
    if not present_counts or _are_digit_codes(present_counts):
        return "category"
    if all(text.lower() in BOOLEAN_LITERALS for text in present_counts):
        return "boolean"
    if _is_majority(
        _is_numeral
        if len(present_counts) <= _MAX_ORDINAL_LEVELS
        else _is_qualified_or_plain_numeral,
        present_counts,
    ):
        return "number"
    if _is_majority(is_date, present_counts, LOW_CARDINALITY_LIMIT) and not all(
        map(_is_season, present_counts)
    ):
        return "date"
    if _is_majority(is_time, present_counts, LOW_CARDINALITY_LIMIT):
        return "time"
    # As categories, "12 kg" and "13 kg" would silently lose their order.
    units = Counter(match[1] for match in map(_NUMBER_WITH_UNIT.fullmatch, present_counts) if match)
    has_unit = max(units.values(), default=0) > max(
        LOW_CARDINALITY_LIMIT, DOMINANT_FRACTION * len(present_counts)
    )
    return "number" if has_unit else "category"


def is_identifier_name(name: str) -> bool:
    """Return whether `name` is a conventional name for a row identifier.

    >>> [is_identifier_name(name) for name in ["PassengerId", "No.", "학번", "paid", "price_index"]]
    [True, True, True, False, False]
    """
    return name == "#" or bool(_IDENTIFIER.fullmatch(_normalize_name(name)))


def select_key_column(names: list[str]) -> str | None:
    """Return the best key of identifier columns: prefer an ID name, and avoid personal names."""

    def get_priority(name: str) -> tuple[bool, bool]:
        return is_identifier_name(name), not _PERSON_NAME.fullmatch(_normalize_name(name))

    return max(names, key=get_priority, default=None)


def is_numeric_identifier(name: str, values: np.ndarray) -> bool:
    """Return whether `values` are almost all unique integers under an identifier's name.

    The name is required because years and areas can be unique too.
    """
    return (
        is_identifier_name(name)
        and bool((np.floor(values) == values).all())
        and len(pd.unique(values)) > DOMINANT_FRACTION * len(values)
    )


def is_numeric_category(name: str, values: np.ndarray) -> bool:
    """Return whether `values` are repeating integers under a name such as `shop_id` or `zip`."""
    if not _CODE_NAME.fullmatch(_normalize_name(name)):
        return False
    present_values = values[~np.isnan(values)]
    return bool((np.floor(present_values) == present_values).all()) and 2 * len(
        pd.unique(present_values)
    ) <= len(present_values)


def is_numeric_date(name: str, values: np.ndarray) -> bool:
    """Return whether all `values` are dates such as 201410, 20141013 or 20141013093000."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (low >= 190001 and is_date(f"{low:.0f}")) or is_identifier_name(name):
        return False
    unique_values = pd.unique(values[~np.isnan(values)])
    return (
        len(unique_values) >= _MIN_DISTINCT_DATES
        and len(f"{low:.0f}") == len(f"{high:.0f}")
        and all(value % 1 == 0 and is_date(f"{value:.0f}") for value in unique_values.tolist())
    )


def is_free_text(name: str, counts: Counter[str]) -> bool:
    """Return whether a column should be encoded as free text rather than as categories."""
    if len(counts) <= LOW_CARDINALITY_LIMIT or is_identifier_name(name):
        return False
    # Good-Turing estimate of the fraction of new rows with a text unseen in training.
    unseen_fraction = list(counts.values()).count(1) / (counts.total() - counts[""])
    texts = [text for text in _sample_texts(counts) if text]
    mean_word_count = sum(map(_count_words, texts)) / len(texts)
    if mean_word_count >= _MIN_SENTENCE_WORDS:
        return unseen_fraction > 1 - DOMINANT_FRACTION or len(counts) > _SAMPLE_SIZE
    if _PERSON_NAME.fullmatch(_normalize_name(name)) and unseen_fraction > DOMINANT_FRACTION:
        return False
    if mean_word_count >= _MIN_PHRASE_WORDS:
        return unseen_fraction > 1 - DOMINANT_FRACTION
    # Short texts must have words in common, and not be in title case as names are.
    words = " ".join(texts).lower().split()
    is_title_case = sum(map(str.istitle, texts)) > DOMINANT_FRACTION * len(texts)
    are_phrases = mean_word_count >= _MIN_PHRASE_WORDS / 2 and 2 * len(set(words)) < len(words)
    return are_phrases and unseen_fraction > 1 / 2 and not is_title_case


def is_text_identifier(name: str, counts: Counter[str]) -> bool:
    """Return whether almost all texts are unique.

    Without an identifier's name, the column must also be dense: missingness is informative.
    """
    n_unique, n_present = len(counts) - ("" in counts), counts.total() - counts[""]
    if n_unique <= DOMINANT_FRACTION * n_present:
        return False
    is_dense = n_present > DOMINANT_FRACTION * counts.total()
    return is_identifier_name(name) or (n_unique > LOW_CARDINALITY_LIMIT and is_dense)


def _normalize_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", normalize_text(name)).lower().strip()


def _count_words(text: str) -> float:
    n_spaced_words = sum(1 for token in text.split() if _WORD.fullmatch(token))
    return max(n_spaced_words, len(_UNSPACED_SCRIPT.findall(text)) / _LETTERS_PER_WORD)


def _sample_texts(texts: Collection[str]) -> Collection[str]:
    """Return a sample of `texts` that is independent of the row order."""
    if len(texts) <= 2 * _SAMPLE_SIZE:
        return texts
    return sorted(texts)[:: len(texts) // _SAMPLE_SIZE]


def _is_numeral(text: str) -> bool:
    return parse_number(text) is not None or needs_decimal_comma(text)


def _is_qualified_or_plain_numeral(text: str) -> bool:
    return _is_numeral(text) or split_qualifier(text) is not None


def _is_season(text: str) -> bool:
    """Return whether `text` is two consecutive years, such as 2011-12, which resembles a month."""
    match = _SEASON.fullmatch(text)
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def _are_digit_codes(texts: Collection[str]) -> bool:
    """Return whether `texts` are postcodes or account numbers; one "05" is not sufficient."""
    if not all(map(str.isdigit, texts)):
        return False
    n_codes = sum(1 for text in texts if DIGIT_CODE.fullmatch(text))
    return 2 * n_codes > len(texts) or (n_codes > 0 and len(set(map(len, texts))) == 1)


def _is_majority(
    predicate: Callable[[str], bool],
    counts: dict[str, int],
    max_ordinal_levels: int = _MAX_ORDINAL_LEVELS,
) -> bool:
    mismatch_counts = [count for text, count in counts.items() if not predicate(text)]
    n_cells, n_matching = sum(counts.values()), len(counts) - len(mismatch_counts)
    has_ordinal_level = max(mismatch_counts, default=0) >= max(_MIN_LEVEL_ROWS, n_cells / 100)
    if len(counts) <= max_ordinal_levels and has_ordinal_level:
        return False
    if (
        len(mismatch_counts) > LOW_CARDINALITY_LIMIT
    ):  # Partly alphanumeric codes, such as ticket numbers.
        return sum(mismatch_counts) <= (1 - DOMINANT_FRACTION) * n_cells
    return 2 * sum(mismatch_counts) < n_cells or n_matching > max(
        LOW_CARDINALITY_LIMIT, 2 * len(mismatch_counts)
    )
