"""Reading a workbook's sheet as rows of cells, with python-calamine for every format."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlp.tables.cells import as_text, quote_values
from mlp.tables.io.header import NumberedRows
from mlp.utils.exceptions import Option, OptionError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# calamine allocates the entire bounding range of the cells, however sparse it is.
_LARGE_RANGE_CELLS, _MAX_EMPTY_CELL_RATIO = 5_000_000, 100
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>/]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_sheet_lines(path: Path, metadata: dict[str, Any]) -> NumberedRows:
    """Yield (row number, row) pairs, and set `sheet` and `other_sheets` in `metadata`."""
    import python_calamine as calamine

    try:
        with path.open("rb") as file, calamine.load_workbook(file) as workbook:
            sheets = [
                s for s in workbook.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            names = [sheet.name for sheet in sheets]
            visible = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
            name = metadata["sheet"] or next(iter(visible + names), "")
            if name not in names:
                raise ValueError(
                    f"The workbook has no sheet {name!r}. Choose {quote_values(names, 20)}."
                )
            _validate_sheet_cells(path, names.index(name) + 1)
            has_merges = path.suffix.lower() != ".ods"
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    except calamine.CalamineError as error:
        file_format = path.suffix[1:].lower()
        raise ValueError(
            f"The file is corrupt, password-protected or not {file_format} ({error}). "
            "Save it again."
        ) from error
    other_sheets = [other for other in visible if other != name]
    if other_sheets and not metadata["sheet"] and min(sheet.width, sheet.height) < 2:
        raise OptionError(
            f"The first sheet, {name!r}, contains no table. Set ",
            Option("sheet"),
            f" to one of {quote_values(visible, 20)}.",
        )
    metadata |= {"sheet": name, "other_sheets": other_sheets}
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        _fill_merged_range(rows[top : bottom + 1], left, right)
    for row_number, row in enumerate(rows, 1):
        yield row_number, [_format_cell(value, metadata["decimal"]) for value in row]


def _format_cell(value: object, decimal: str | None) -> str:
    text = as_text(value)
    return text.replace(".", ",") if decimal == "," and isinstance(value, float) else text


def _fill_merged_range(rows: list[list[Any]], left: int, right: int) -> None:
    """Copy a merged range's first cell to the rest of it. Titles are not copied horizontally."""
    if not rows or left >= len(rows[0]):
        return
    value = rows[0][left]
    is_data = any(isinstance(cell, int | float) for cell in rows[0])
    for row in rows:
        for column in range(left, min(right + 1, len(row)) if is_data else left + 1):
            row[column] = value


def _validate_sheet_cells(path: Path, sheet_number: int) -> None:
    """Reject xlsx formulas without a cached value, and very large sparse ranges.

    calamine would silently skip the former, and allocate gigabytes for the latter.
    """
    xml = b""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        xml = archive.read(f"xl/worksheets/sheet{sheet_number}.xml")
    if b"<f" in xml and (formula := _UNSAVED_FORMULA.search(xml)):
        raise ValueError(
            f"The formula in cell {formula[1].decode()} has no saved value. "
            "Open the workbook in a spreadsheet program, and save it again."
        )
    if cells := _FILLED_CELL.findall(xml):
        letters = max({letters for letters, _ in cells}, key=lambda text: (len(text), text))
        width = sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(letters[::-1]))
        if width * int(cells[-1][1]) > max(_LARGE_RANGE_CELLS, _MAX_EMPTY_CELL_RATIO * len(cells)):
            raise ValueError(
                f"The sheet has isolated cells up to {(letters + cells[-1][1]).decode()}. "
                "Delete the rows and columns outside the table."
            )
