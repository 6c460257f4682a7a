"""Parsing of a single date in common English, numeric and Korean formats."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from mlp.tables.parsing import times

ORDERS = ("ymd", "dmy", "mdy")
DEFAULT_FIRST_YEAR = 1969  # By POSIX's rule, two-digit years run from 1969 to 2068.

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_TIME = rf"(?:,?(?:[ t_]| at )(?P<time>{times.TIME_OF_DAY.pattern})"
_ZONE = r" ?(?:z|utc|gmt)?(?P<zone>(?<=[zct])|[-+]\d\d(?::?\d\d)?)?)?"
_FULL_DATE = re.compile(
    rf"(\d{{1,4}}|{_MONTH})(?:[-/.년] ?| )(\d\d?|{_MONTH})(?:[-/.,월] ?| )(\d{{1,4}})[.일]?"
    + _TIME
    + _ZONE
)
_VERSION = re.compile(r"\d\.\d+\.\d+")
_MAX_DATE_LENGTH = 60
# Each rewrites a format to one that `_FULL_DATE` matches. A period maps to its first day.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? | ?\([월화수목금토일]\)| .요일", ""),
        (r"(?<=\d)(st|nd|rd|th)\b( of)?", ""),
        (rf"^({_MONTH}) +(\d\d?) ([\d:]+(?: utc| gmt| [-+]\d{{4}})?) (\d{{4}})$", r"\1 \2 \4 \3"),
        (rf"^(\d\d?)({_MONTH})(\d\d|\d{{4}})(?::|$)", r"\1 \2 \3 "),
        (rf"^({_YEAR})(\d\d)(\d\d)[ t_-]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
        (rf"^({_YEAR})(\d\d)(\d\d)[ t_-]?(\d\d)(\d\d)(?!\d)", r"\1-\2-\3 \4:\5"),
        (rf"^({_YEAR})-?(\d\d)-?(\d\d)[ t_]?(\d\d)$", r"\1-\2-\3 \4:00"),
        (rf"^({_YEAR})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3"),
        (rf"^({_YEAR})(?:[-/m]|\. |(?=\d\d$)|\.(?=\d+\.))(\d\d?)\.?$", r"\1-\2-1"),
        (r"^(\d\d|\d{4})년 ?(\d\d?)월$", r"\1년 \2월 1일"),
        (rf"^({_YEAR})[-/ ]?({_MONTH})$", r"\1-\2-1"),
        (rf"^(\d\d?)[-/]({_YEAR})$", r"\2-\1-1"),
        (rf"^({_MONTH})(?:[-/.,]? ?(?=\d{{4}})|[-/]| ')(\d\d|{_YEAR})$", r"\1 1 \2"),
        (rf"^q([1-4])[-/ ]?({_YEAR})$", r"\2q\1"),
        (rf"^({_YEAR})년? ?([1-4])(?:/4)?분기$", r"\1q\2"),
    ]
]
_QUARTER = re.compile(rf"({_YEAR})[-/ ]?q([1-4])")


def parse_date(text: str, order: str, first_year: int = DEFAULT_FIRST_YEAR) -> datetime | None:
    """Return the parsed date, or None. `order` applies only if the field order is ambiguous.

    A two-digit year maps to the 100 years that begin with `first_year`.

    >>> print(parse_date("2024. 1. 5. 오후 3:20", "dmy"), parse_date("01/05/2024", "dmy"), sep=", ")
    2024-01-05 15:20:00, 2024-05-01 00:00:00
    """
    with suppress(ValueError):
        if (text[4:5] == text[7:8] == "-" and text[10:11] in " T") or text[4:6] == "-W":
            return datetime.fromisoformat(text)
    if len(text) > _MAX_DATE_LENGTH:
        return None
    text = text.lower()
    if not (match := _FULL_DATE.fullmatch(text)):
        for pattern, replacement in _REWRITES:
            if pattern.search(text):
                text = pattern.sub(replacement, text).strip()
        if quarter := _QUARTER.fullmatch(text):
            return datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
        match = _FULL_DATE.fullmatch(text)
    return _convert_match_to_date(match, order, first_year) if match else None


def is_date(text: str) -> bool:
    return any(parse_date(text, order) for order in ORDERS)


def _convert_match_to_date(match: re.Match[str], order: str, first_year: int) -> datetime | None:
    fields = match.group(1, 2, 3)
    if fields[0].isalpha():
        order = "mdy"
    elif len(fields[0]) == 4 or "년" in match[0]:
        order = "ymd"
    elif fields[1].isalpha():
        order = "dmy"
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    if len(year) == 2 and not _VERSION.fullmatch(match[0]):
        year = str(first_year + (int(year) - first_year) % 100)
    if month.isalpha():
        month = str(_MONTHS.index(month[:3]) + 1)
    seconds = times.convert_match_to_seconds(match) if match["time"] else 0
    zone = "" if match["zone"] is None else match["zone"] or "Z"
    with suppress(ValueError, OverflowError):
        if len(year) == 4 and seconds <= 86400:
            midnight = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T00:00{zone}")
            return midnight + timedelta(seconds=seconds)
    return None
