"""ONNX graph inputs and their encoding, equivalent to `Columns.encode`."""

import numpy as np
import pandas as pd

from mlp.serialization.onnx.graph import Graph, Value
from mlp.tables.cells import BOOLEAN_LITERALS, MISSING_TOKENS, quote_values
from mlp.tables.encoding.categories import UNSEEN_CODE, CategoryEncoder
from mlp.tables.encoding.column import Column
from mlp.tables.encoding.encoder import Columns

_SECONDS_PER_DAY = 86400
_TIME_ZONE_MARGIN_YEARS = (
    30  # UTC offset transitions are listed this far around the training range.
)
_MAX_ALIASED_CATEGORIES = 1000  # Up to this count, aliases such as "1.0" for "1" are accepted.


def encode_columns(graph: Graph, columns: Columns) -> tuple[list[Value], list[Value]]:
    """Add the graph inputs; return a vector per numeric feature and per categorical column."""
    if texts := [columns.names[source] for source in columns.text_sources]:
        raise ValueError(
            f"ONNX cannot reproduce mlp's text features, so the column(s) {quote_values(texts)} "
            "cannot be exported. Train without them, or serve the model with mlp."
        )
    numeric_features, codes = [], []
    for column in columns.used.values():
        if column.kind == "category":
            codes.append(_encode_categories(graph.add_input(column.name, object), column))
            continue
        values = graph.add_input(column.name, np.float64)
        if column.kind == "date":
            parts = _compute_date_parts(_to_local_time(values, column))
            numeric_features += [parts[part] for part in column.date_parts]
        else:
            numeric_features.append(values)
        if column.levels:
            qualifiers = graph.add_input(graph.reserve_name(f"{column.name} (mark)"), object)
            codes.append(_encode_categories(qualifiers, column))
    return numeric_features, codes


def _encode_categories(texts: Value, column: Column) -> Value:
    """Map `texts` to category codes, and common aliases as `CategoryEncoder` does."""
    names = [*column.levels, *column.pooled]
    tokens = [*MISSING_TOKENS, *BOOLEAN_LITERALS, "NaN", "NaT", "0", "1"]
    aliases = {alias for token in tokens for alias in (token, token.upper(), token.capitalize())}
    if len(names) <= _MAX_ALIASED_CATEGORIES:
        aliases |= {f"{name}.0" for name in names if name.lstrip("-").isdecimal()}
    keys = list(dict.fromkeys([*names, *sorted(aliases)]))
    codes = CategoryEncoder(column.name, column.levels, column.pooled).codes(
        np.arange(len(keys)), keys, []
    )
    return texts.map_values(keys, codes, len(column.levels) if column.pooled else UNSEEN_CODE)


def _to_local_time(seconds: Value, column: Column) -> Value:
    """Add the UTC offset of the column's training time zone, if any, to Unix `seconds`."""
    if not column.date_format.offsets:
        return seconds
    margin = 366 * _TIME_ZONE_MARGIN_YEARS
    start = int(max(column.low, column.high - 200 * 366) - margin) * _SECONDS_PER_DAY
    timestamps = np.arange(start, (column.high + margin) * _SECONDS_PER_DAY, 1800).astype(np.int64)
    in_utc = pd.Series(pd.DatetimeIndex(timestamps.astype("datetime64[s]"), tz="UTC"))
    offsets = column.date_format.convert_timestamps_to_seconds(in_utc) - timestamps
    if not column.date_format.zone:
        return seconds + column.date_format.offsets[0]
    transitions = np.r_[0, 1 + np.flatnonzero(np.diff(offsets))]
    is_after_transition = (
        seconds.to_column() >= np.r_[-np.inf, timestamps[transitions[1:]]]
    ).astype(np.float64)
    return seconds + (
        is_after_transition @ np.diff(offsets[transitions], prepend=0)[:, None]
    ).select_columns(0)


def _compute_date_parts(seconds: Value) -> list[Value]:
    """Return the date parts in the order of `dates.PARTS`. NaN propagates to all of them."""
    days = (seconds / _SECONDS_PER_DAY).floor()
    # Years are counted from March, so that a leap day comes last; 400 of them have 146,097 days.
    since_year_0 = days + 719_468
    day_of_era = since_year_0 - 146_097 * (since_year_0 / 146_097).floor()
    leap_days = (
        (day_of_era / 1460).floor() - (day_of_era / 36_524).floor() + (day_of_era / 146_096).floor()
    )
    year = ((day_of_era - leap_days) / 365).floor()
    day_of_year = day_of_era - (365 * year + (year / 4).floor() - (year / 100).floor())
    # Any five months in a row have 153 days.
    months_since_march = ((5 * day_of_year + 2) / 153).floor()
    return [
        seconds / _SECONDS_PER_DAY,
        months_since_march + 3 - 12 * (months_since_march / 10).floor(),
        day_of_year - ((153 * months_since_march + 2) / 5).floor() + 1,
        days + 3 - 7 * ((days + 3) / 7).floor(),
        (seconds - days * _SECONDS_PER_DAY) / 3600,
    ]
