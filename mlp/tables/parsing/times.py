"""Parsing of times of day and durations to seconds."""

import re

_NUMBER = r"\d+(?:\.\d+)?"
TIME_OF_DAY = re.compile(
    r"(?P<korean_ampm>오전|오후)? ?(?P<hour>\d{1,4})"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?P<fraction>[.,]\d+)?|(?= ?[ap]\.?m)"
    r"|시(?: ?(?P<korean_minute>\d\d?)분)?(?: ?(?P<korean_second>\d\d?)초)?)"
    r" ?(?P<ampm>[ap]\.?m\.?)?"
)
_DAYS_AND_TIME = re.compile(r"(-?\d+) days?,? \+?(.+)")  # As pandas and Python write durations.
_DURATION_WITH_UNITS = re.compile(
    rf"p?(?:({_NUMBER}) ?(?:d|days?|일),? ?)?t?(?:({_NUMBER}) ?(?:h|hrs?|hours?|시간),? ?)?"
    rf"(?:({_NUMBER}) ?(?:m|mins?|minutes?|분),? ?)?(?:({_NUMBER}) ?(?:s|secs?|seconds?|초))?"
)
_UNIT_SECONDS = (86400, 3600, 60, 1)
_ONE_LETTER_UNIT = re.compile(rf"p?{_NUMBER} ?[dhms]")  # "5m" may be metres, and "1990s" a decade.
_TWO_FIELDS = re.compile(r"(\d+):\d\d([.,]\d+)?")
_THREE_FIELDS = re.compile(r"(\d+):\d\d:\d\d([.,]\d+)?")


def parse_seconds(text: str, minutes_first: bool = False) -> float | None:
    """Return a time of day or a duration in seconds, or None if `text` is neither.

    With `minutes_first`, 7:30 is minutes and seconds.

    >>> [parse_seconds(text) for text in ["07:30", "1:05:00", "오후 3시 20분", "1h 5m", "soon"]]
    [27000.0, 3900.0, 55200.0, 3900.0, None]
    """
    text = text.lower()
    if time_match := TIME_OF_DAY.fullmatch(text.removeprefix("-")):
        seconds = convert_match_to_seconds(time_match, minutes_first)
        return -seconds if text.startswith("-") else seconds
    if (units := _DURATION_WITH_UNITS.fullmatch(text)) and any(units.groups()):
        amounts = zip(units.groups(), _UNIT_SECONDS, strict=True)
        return sum(float(amount or 0) * unit for amount, unit in amounts)
    if (days := _DAYS_AND_TIME.fullmatch(text)) and (time_match := TIME_OF_DAY.fullmatch(days[2])):
        return float(days[1]) * 86400 + convert_match_to_seconds(time_match)
    return None


def convert_match_to_seconds(time_match: re.Match[str], minutes_first: bool = False) -> float:
    """Return the seconds in a match of `TIME_OF_DAY`."""
    hour, minute = (
        int(time_match["hour"]),
        int(time_match["minute"] or time_match["korean_minute"] or 0),
    )
    second = int(time_match["second"] or time_match["korean_second"] or 0)
    fraction = float((time_match["fraction"] or "0").replace(",", "."))
    if meridiem := time_match["korean_ampm"] or time_match["ampm"]:
        hour = hour % 12 + (12 if meridiem.startswith(("오후", "p")) else 0)
    elif (
        time_match["minute"]
        and not time_match["second"]
        and (minutes_first or time_match["fraction"])
    ):
        hour, minute, second = 0, hour, minute
    return hour * 3600 + minute * 60 + second + fraction


def is_time(text: str) -> bool:
    return parse_seconds(text) is not None and not _ONE_LETTER_UNIT.fullmatch(text.lower())


def has_minutes_first(texts: list[str]) -> bool:
    """Return whether two-field times are mm:ss, as in race times where 59:30 precedes 1:05:00."""
    leading_fields = [int(match[1]) for match in map(_TWO_FIELDS.fullmatch, texts) if match]
    hours = [int(match[1]) for match in map(_THREE_FIELDS.fullmatch, texts) if match]
    return (
        bool(leading_fields and hours) and max(leading_fields) > max(hours) + 1 and min(hours) <= 1
    )
