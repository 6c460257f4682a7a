"""Format inference, time zone conversion and calendar features for a date column."""

import math
import re
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd

from mlp.tables.cells import SMALL_TABLE_ROWS, Cells, InvalidCellError, as_text
from mlp.tables.parsing.date_formats import DEFAULT_FIRST_YEAR, ORDERS, parse_date

PARTS = ("days since 1970", "month", "day", "weekday", "hour")

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d)?")
_EPOCH = datetime(1970, 1, 1)
_MAX_INFERRED_YEAR = 2040  # Upper bound for the years inferred from two digits.
Dates = list[datetime | None]


@dataclass
class DateFormat:
    """The date format inferred in training, which makes later dates parse consistently.

    Attributes:
        order: The order of year, month and day, if the texts are ambiguous without it.
        first_year: Two-digit years map to the 100 years that begin with this one.
        zone: The time zone's name, if it has one. Times in other zones are converted to it.
        offsets: Without a name, the offsets from UTC in seconds, most frequent first. Times with
            any other offset are converted to the first.
    """

    order: str | None = None
    first_year: int = DEFAULT_FIRST_YEAR
    zone: str | None = None
    offsets: list[float] = field(default_factory=list)

    def fit_timestamps(self, cells: Cells) -> None:
        """Infer the time zone and UTC offsets from cells of a datetime dtype."""
        name = str(pd.DatetimeIndex(cells).tz)
        self.zone = name if _is_zone(name) else None
        self._fit_offsets(_split_timestamp_offsets(cells)[1])

    def fit_texts(self, text_indices: np.ndarray, texts: list[str]) -> None:
        """Infer the field order, century and UTC offsets from the result of `factorize_texts`."""
        dates, self.order = _parse_with_inferred_order(text_indices, texts, self.first_year)
        self.first_year = _infer_first_year(texts, dates)
        if any(date and date.tzinfo for date in dates):
            self._fit_offsets(_split_date_offsets(dates)[1][text_indices])

    def convert_timestamps_to_seconds(self, cells: Cells) -> np.ndarray:
        """Return local time in seconds since 1970, shaped (rows,), with NaN for missing values."""
        return self._to_local_time(*_split_timestamp_offsets(cells))

    def convert_texts_to_seconds(self, text_indices: np.ndarray, texts: list[str]) -> np.ndarray:
        """Return local time in seconds since 1970 for each text, or NaN if it is not a date."""
        if self.order:
            dates = [parse_date(text, self.order, self.first_year) for text in texts]
        else:
            dates, _ = _parse_with_inferred_order(text_indices, texts, self.first_year)
        return self._to_local_time(*_split_date_offsets(dates))

    def is_valid(self) -> bool:
        return (
            self.order in (None, *ORDERS)
            and type(self.first_year) is int
            and 1000 <= self.first_year <= 9000
            and (self.zone is None or _is_zone(self.zone))
            and type(self.offsets) is list
            and all(type(offset) in (int, float) and abs(offset) < 86400 for offset in self.offsets)
        )

    def _fit_offsets(self, offset: np.ndarray) -> None:
        values, counts = np.unique(offset[~np.isnan(offset)], return_counts=True)
        self.offsets = values[np.argsort(-counts, kind="stable")].tolist()

    def _to_local_time(self, local_time: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Convert seconds since 1970 to the training time zone. Naive times are unchanged."""
        has_zone = ~np.isnan(offset)
        if not (self.offsets and has_zone.any()):
            return local_time
        if self.zone:
            utc_time = np.where(has_zone, local_time - offset, 0).astype("datetime64[s]")
            timestamps = pd.DatetimeIndex(utc_time, tz="UTC").tz_convert(self.zone)
            target_offset = _split_timestamp_offsets(timestamps)[1]
        else:
            target_offset = np.where(np.isin(offset, self.offsets), offset, self.offsets[0])
        return local_time + np.nan_to_num(target_offset - offset)


def parse_iso_timestamps(cells: Cells) -> Cells:
    """Convert to a datetime dtype if all texts are like 2024-01-31 13:05:00; else return `cells`.

    pandas parses that format many times faster than `parse_date`, with the same result.
    """
    if len(cells) <= SMALL_TABLE_ROWS or cells.dtype.kind != "O" or cells.dtype.name == "category":
        return cells
    texts = pd.Series(cells)
    first_match = _ISO.fullmatch(as_text(texts.iloc[texts.notna().argmax()]))
    # pandas would parse these as dates.
    if not first_match or texts.isin(["now", "today"]).any():
        return cells
    pattern = "%Y-%m-%d" + (f"{first_match[1]}%H:%M:%S" if first_match[1] else "")
    with suppress(ValueError, TypeError):
        if pd.api.types.infer_dtype(texts) == "string":
            return pd.to_datetime(texts, format=pattern)
    return cells


def compute_date_features(seconds: np.ndarray, parts: Sequence[int]) -> np.ndarray:
    """Return the calendar features of times in seconds since 1970.

    Shape: (rows,) -> (len(parts), rows), where `parts` index `PARTS`.
    """
    epoch_days, seconds_of_day = np.divmod(np.nan_to_num(seconds), 86400)
    day = epoch_days.astype(np.int64).astype("datetime64[D]")
    month = day.astype("datetime64[M]")
    features = (
        seconds / 86400,
        month.astype(np.int64) % 12 + 1,
        (day - month).astype(np.int64) + 1,
        (epoch_days + 3) % 7,  # 1970 began on a Thursday; Monday is 0.
        seconds_of_day / 3600,
    )
    return np.where(np.isnan(seconds), np.nan, [features[part] for part in parts])


def _parse_with_inferred_order(
    text_indices: np.ndarray, texts: list[str], first_year: int
) -> tuple[Dates, str | None]:
    """Return the dates in the field order with the fewest failures, and that order if unique."""
    dates_by_order = {"ymd": [parse_date(text, "ymd", first_year) for text in texts]}
    if all(text[:4].isdigit() or not text for text in texts):
        return dates_by_order["ymd"], None
    for order in ORDERS[1:]:
        dates_by_order[order] = [parse_date(text, order, first_year) for text in texts]
    failure_counts = {order: dates.count(None) for order, dates in dates_by_order.items()}
    best_order, *tied_orders = (
        order for order in ORDERS if failure_counts[order] == min(failure_counts.values())
    )
    for tied_order in tied_orders:
        if dates_by_order[tied_order] != dates_by_order[best_order]:
            mismatch_mask = np.array(dates_by_order[tied_order]) != np.array(
                dates_by_order[best_order]
            )
            problem = (
                f"which is ambiguous: the dates could be in the order {'/'.join(best_order)} or "
                f"{'/'.join(tied_order)}. Write them year first, like 2024-01-31."
            )
            raise InvalidCellError.from_text_mask(text_indices, texts, mismatch_mask, problem)
    return dates_by_order[best_order], None if tied_orders else best_order


def _infer_first_year(texts: list[str], dates: Dates) -> int:
    """Return the start of the 100-year window that minimises the span of the two-digit years."""
    pairs = zip(texts, dates, strict=True)
    years = sorted({date.year % 100 for text, date in pairs if date and str(date.year) not in text})
    if not years:
        return DEFAULT_FIRST_YEAR
    years_to_next = np.diff(years, append=years[0] + 100)
    last_year, span = years[years_to_next.argmax()], 100 - int(years_to_next.max())
    last_year = _MAX_INFERRED_YEAR - (_MAX_INFERRED_YEAR - last_year) % 100
    unused_years = 99 - span
    return last_year - span - unused_years // 2


def _is_zone(name: str) -> bool:
    with suppress(KeyError, ValueError, OSError, TypeError):
        return bool(zoneinfo.ZoneInfo(name))
    return False


def _split_timestamp_offsets(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return local time in seconds since 1970, and the UTC offsets, which are NaN if naive."""
    timestamps = pd.DatetimeIndex(cells)
    local_time = _to_epoch_seconds(timestamps.tz_localize(None))
    utc_time = _to_epoch_seconds(timestamps.tz_convert(None)) if timestamps.tz else math.nan
    return local_time, (local_time - utc_time).round()


def _to_epoch_seconds(timestamps: pd.DatetimeIndex) -> np.ndarray:
    return (timestamps.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _split_date_offsets(dates: Dates) -> tuple[np.ndarray, np.ndarray]:
    local_time, offset = np.full((2, len(dates)), np.nan)
    for i, date in enumerate(dates):
        if date and (utc_offset := date.utcoffset()) is not None:
            offset[i], date = utc_offset.total_seconds(), date.replace(tzinfo=None)
        if date:
            local_time[i] = (date - _EPOCH).total_seconds()
    return local_time, offset
