"""Detection of the title rows, the header and the body in the rows of a file."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from mlp.tables.cells import (
    get_default_name,
    is_missing,
    normalize_text,
    quote_values,
    validate_column_names,
)
from mlp.tables.parsing.date_formats import is_date
from mlp.tables.parsing.numerals import is_number, parse_number, swap_separators
from mlp.utils.exceptions import Option, OptionError

SAMPLE_ROWS = 100

Row = list[str]
NumberedRows = Generator[tuple[int, Row], None, None]  # Each row with its line number.


@dataclass
class Layout:
    """The location of the table in a file. Rows of `sample` and `body` are as long as `names`."""

    names: Row  # Empty where a column has no name.
    raw_header: Row
    first_line: int  # Of the body.
    sample: list[Row]  # The first rows of the body.
    body: Iterator[Row]  # A blank line without separators is an empty list.


def find_layout(
    lines: NumberedRows, metadata: dict[str, Any], expected_names: Collection[str]
) -> Layout:
    """Split `lines` into titles, header and body, and record the result in `metadata`.

    A row that contains the `expected_names` is evidence of a header.
    """
    head, non_empty_lines = [], []
    for line in lines:
        head.append(line)
        if get_used_width(line[1]):
            non_empty_lines.append(line)
        if len(non_empty_lines) == SAMPLE_ROWS:
            break
    if not non_empty_lines:
        raise ValueError("The file is empty. Export the table again.")
    validate_column_names(
        [get_default_name(i) for i in range(get_used_width(non_empty_lines[0][1]))]
    )
    rows = [[normalize_text(cell) for cell in row] for _, row in non_empty_lines]
    start, header = _find_start(rows, metadata["header"], expected_names)
    may_have_header = header or (metadata["header"] is None and _is_all_words(rows[start + 1 :]))
    if may_have_header and _has_second_header(rows[start], rows[start + 1 :]):
        raise ValueError(
            f"Line {non_empty_lines[start + 1][0]} "
            f"({quote_values(filter(None, rows[start + 1]), 3)}) looks like units or a "
            "second header. Keep one row of column names, directly above the data."
        )
    first_numbered_row = non_empty_lines[start]
    data = non_empty_lines[start + 1 if header else start :]
    n_lines_above_body = head.index(data[0]) if data else len(head)
    titles = [" ".join(filter(None, row)) for row in rows[:start]]
    metadata |= {"header": header, "title_rows": titles, "width": len(first_numbered_row[1])}
    metadata["blank_rows"] = n_lines_above_body - (len(non_empty_lines) - len(data))
    # Some programs end every data row with a separator but not the header, or the reverse.
    modal_width = Counter(len(row) for _, row in data or [first_numbered_row]).most_common(1)[0][0]
    return Layout(
        names=rows[start] if header else [""] * len(first_numbered_row[1]),
        raw_header=first_numbered_row[1] if header else [],
        first_line=data[0][0] if data else first_numbered_row[0] + 1,
        sample=list(
            filter(None, _iterate_body(iter(data), first_numbered_row, header, modal_width))
        ),
        body=_iterate_body(
            chain(head[n_lines_above_body:], lines), first_numbered_row, header, modal_width
        ),
    )


def _find_start(
    rows: list[Row], header: bool | None, expected_names: Collection[str]
) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header."""
    n_used = sum(map(any, zip_longest(*rows[len(rows) // 2 :])))
    start = next((i for i, row in enumerate(rows) if 2 * sum(map(bool, row)) > n_used), 0)
    if header is None:
        header = _is_header(rows[start], rows[start + 1 :], expected_names)
        if not (header or all(_is_padded_title(row, rows[start:]) for row in rows[:start])):
            return 0, _is_header(rows[0], rows[1:], expected_names)
    elif not header:
        start = next(i for i, row in enumerate(rows) if i == start or len(row) == len(rows[start]))
    return start, header


def _is_all_words(rows: list[Row]) -> bool:
    """Return whether the first row has no number or date, and several words above such values."""
    return (
        bool(rows)
        and not any(map(_is_value, rows[0]))
        and _count_words_above_values(rows[0], rows[1:]) > 1
    )


def _has_second_header(header: Row, rows: list[Row]) -> bool:
    if len(rows) < 3:
        return _is_all_words(rows)
    second_row, rows_below = rows[0], rows[1:]
    if len(second_row) > 1 and set("".join(second_row)) == {"-"}:
        return True
    n_words, n_values = (
        _count_words_above_values(second_row, rows_below),
        sum(map(_is_value, second_row)),
    )
    if n_words > max(1, n_values):
        return True
    # Names that span columns leave empty cells in the first row, and the other names leave them in
    # the second.
    columns = zip(header, second_row, zip_longest(*rows_below), strict=False)
    pairs = [(bool(name), bool(cell)) for name, cell, column in columns if all(column)]
    if (True, False) in pairs and ((False, True) in pairs[1:] or (n_words and not n_values)):
        return True
    # In low-cardinality columns, the cells of a second header never recur.
    if n_values:
        return False
    recurrence_flags = [
        cell in column
        for cell, column in zip(second_row, zip_longest(*rows_below), strict=False)
        if len(set(column)) <= len(column) / 10
    ]
    return len(recurrence_flags) + n_words >= 2 and not any(recurrence_flags)


def _iterate_body(
    lines: Iterator[tuple[int, Row]],
    first_numbered_row: tuple[int, Row],
    header: bool,
    modal_width: int,
) -> Iterator[Row]:
    first_line, first_row = first_numbered_row
    width = len(first_row)
    for line, row in lines:
        if not "".join(row).strip():
            yield [""] * width if len(row) > 1 or width == 1 else []
        elif header and row == first_row:  # Concatenated files repeat the header.
            continue
        elif len(row) == width:
            yield row
        elif (
            len(row) == modal_width
            and get_used_width(row) <= width
            and get_used_width(first_row) <= len(row)
        ):
            yield (row + [""] * width)[:width]
        else:
            raise OptionError(
                f"Line {line} ({quote_values(row, 3)}) has {len(row)} cell(s), "
                f"but line {first_line} has {width}. Complete or delete the line, quote cells "
                "that contain the separator, replace ditto marks with their values, or set ",
                Option("sep"),
                ".",
            )


def get_used_width(row: Row) -> int:
    """Return the number of cells up to and including the last non-empty one."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_number(swap_separators(cell)) or is_date(cell)


def _count_words_above_values(first_row: Row, rows_below: list[Row]) -> int:
    """Count the words in `first_row` that are above a column of numbers or dates."""
    count = 0
    for cell, column in zip(first_row, zip_longest(*rows_below[:20], fillvalue=""), strict=False):
        if not (is_missing(cell) or _is_value(cell)):
            value_flags = [_is_value(other) for other in column if not is_missing(other)]
            count += 2 * sum(value_flags) > len(value_flags) and cell not in column
    return count


def _is_padded_title(row: Row, data: list[Row]) -> bool:
    """Return whether `row` is a title padded with separators to the width of `data`.

    An unpadded row could be the header of rows that unquoted commas have split.
    """
    return len(row) == len(data[0]) and _count_words_above_values(row, data) > 0


def _is_header(first_row: Row, rows_below: list[Row], expected_names: Collection[str]) -> bool:
    cells = list(filter(None, first_row))
    if 2 * sum(cell in expected_names for cell in cells) > min(len(cells), len(expected_names)):
        return True
    n_words = _count_words_above_values(first_row, rows_below)
    values = [cell for cell in cells if _is_value(cell)]
    if (
        not n_words
        and get_default_name(0) in expected_names
        and get_default_name(1) in expected_names
    ):
        return False
    if not values:
        # In text columns, a data cell tends to recur further down its column.
        columns = zip(
            first_row, zip_longest(*(row for row in rows_below if row != first_row)), strict=False
        )
        n_recurring = sum(cell in column for cell, column in columns if cell)
        return bool(n_words) or 2 * n_recurring <= len(cells)
    # Evenly spaced numbers can be names: years, wavelengths, or pandas's 0, 1, 2.
    numbers = [parse_number(cell) or 0 for cell in values]
    steps = {b - a for a, b in zip(numbers, numbers[1:], strict=False)}
    is_consecutive = steps == {1} and (numbers[0] == 0 or 1900 <= numbers[0] <= 2100)
    is_evenly_spaced = len(numbers) >= 5 and len(steps) == 1 and min(steps) > 0
    if (
        n_words >= len(values)
        or (n_words and (is_consecutive or is_evenly_spaced))
        or (is_consecutive and is_evenly_spaced)
    ):
        return True
    if n_words or is_consecutive or is_evenly_spaced:
        raise OptionError(
            f"The first row ({quote_values(cells)}) could be column names or data. Set ",
            Option("header"),
            " explicitly.",
        )
    return False
