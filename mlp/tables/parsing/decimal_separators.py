"""Detection of the decimal separator (1.5 or 1,5) from a sample of each column."""

from mlp.tables.parsing.numerals import is_number, swap_separators
from mlp.utils.exceptions import Option, OptionError


def detect_decimal_separator(
    columns: dict[str, list[str]], training_decimal: str | None
) -> str | None:
    """Return "." or "," by a majority vote of the columns' unambiguous numbers; None for a tie."""
    vote_margin = 0
    for cells in columns.values():
        parse_results = set(map(_try_both_separators, cells))
        vote_margin += ((True, False) in parse_results) - ((False, True) in parse_results)
    if not vote_margin:
        return None
    decimal = "." if vote_margin > 0 else ","
    # In a file of one row, an ambiguous number would be parsed with `training_decimal`.
    if training_decimal and decimal != training_decimal:
        reject_ambiguous_separator(columns)
    return decimal


def _try_both_separators(cell: str) -> tuple[bool, bool] | None:
    """Return whether `cell` parses with a decimal point, and with a decimal comma.

    The result is None if it contains neither character.
    """
    if "." not in cell and "," not in cell:
        return None
    return is_number(cell), is_number(swap_separators(cell))


def reject_ambiguous_separator(columns: dict[str, list[str]]) -> None:
    for name, cells in columns.items():
        if cell := next(
            (cell for cell in cells if _try_both_separators(cell) == (True, True)), None
        ):
            raise OptionError(
                f"In column {name!r}, {cell!r} could have a decimal or a thousands separator. Set ",
                Option("decimal"),
                " to '.' or ','.",
            )
