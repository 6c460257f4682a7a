"""Every file format yields the same table as CSV, read at once or in chunks."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mlp.tables.io.reading import open_table, read_table
from mlp.tables.io.training_file import TrainingFile

pytestmark = pytest.mark.filterwarnings("error")

TABLE = pd.DataFrame(
    {
        "city": ["New York", "서울", "Oslo", "서울"],
        "area": [1.5, np.nan, 30.25, 4],
        "rooms": [1, 2, 3, 12],
    }
)
CSV = TABLE.to_csv(index=False).encode()
ARFF = """% Houses, 2024
@RELATION houses
@attribute city {'New York', 서울, Oslo}
@Attribute 'area' real
@attribute rooms\tinteger
@data
'New York', 1.5,1
% A remark.
서울,?,2
"Oslo",30.25,3
서울,4,12
"""
AUTODETECT_OPTIONS = dict.fromkeys(["encoding", "sep", "decimal", "sheet", "header"])


def create_zip(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


FILES = {
    "t.csv.gz": gzip.compress(CSV),
    "t.csv.bz2": bz2.compress(CSV),
    "t.csv.xz": lzma.compress(CSV),
    "t.zip": create_zip(**{"data/t.csv": CSV, "__MACOSX/._t.csv": "x", "README.txt": "Houses"}),
    "t.arff": ARFF,
    "t.jsonl": TABLE.to_json(orient="records", lines=True),
    "t.json": TABLE.to_json(orient="records", indent=1),
    "columns.json": TABLE.to_json(),
    "lines.txt": TABLE.to_json(orient="records", lines=True),
    "spaces.data": 'city area rooms\n "New York"   1.5 1\n서울 NA\t2\nOslo\t30.25  3 \n서울 4 12\n',
    "r.txt": '"city" "area" "rooms"\n"1" "New York" 1.5 1\n"2" "서울" NA 2\n"3" "Oslo" 30.25 3\n'
    '"4" "서울" 4 12\n',
    "r.tsv": TABLE.to_csv(sep="\t", index_label=False),
    "r.csv": TABLE.rename(index=str).to_csv(index_label=False, quoting=2),
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(rows, modify_sheet=lambda sheet: None):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        modify_sheet(workbook.active)
        workbook.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write_workbook


def read_in_chunks(path, chunk_size, training_file=None):
    with open_table(path, AUTODETECT_OPTIONS, training_file=training_file) as file:
        return pd.concat(file.iterate_chunks((), chunk_size), ignore_index=True)


@pytest.mark.parametrize("name", FILES)
def test_every_file_format_yields_the_same_table(write_file, name):
    path = write_file(FILES[name], name)
    assert_frame_equal(read_table(path), TABLE)
    assert_frame_equal(read_in_chunks(path, 3), TABLE, check_dtype=False)


def test_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV), encoding="utf-8"))
    assert_frame_equal(read_table("-"), TABLE)


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        (" 0.006  18.00   2.310\n 0.027   0.00   7.070\n", (2, 3)),
        ('18.0   8   307.0\t"buick skylark"\n15.0   8   350.0\t"ford torino"\n', (2, 4)),
        ("1.5\t2\t3\n4\t\t5\t6\n7\t8\t9\n", (3, 3)),
        ("full name\tage\nJohn Smith\t30\nAnn Lee\t41\n", (2, 2)),
        ("name   city\nAnn    Oslo\nBob    Rome\n", (2, 2)),
        ("weight\n12 kg\n14 kg\n", (2, 1)),
        ("full name\nJohn Smith\nAnn Lee\n", (2, 1)),
    ],
)
def test_whitespace_is_the_separator_only_as_a_fallback(write_file, content, shape):
    assert read_table(write_file(content)).shape == shape


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.zip", create_zip(a="1", b="2"), "2 files"),
        ("t.csv.gz", gzip.compress(CSV)[:30], "cannot be decompressed"),
        ("t.jsonl", '{"a": 1}\n[2]\n', "an object for each row"),
        ("t.tsv", "a\tb\n1.250\t1\n950\t2\n12.125\t3\n", "'1.250'.*Set decimal"),
        ("t.tsv", "a\tb\n" + "950\t2\n" * 200 + "1.250\t1\n", "'1.250'.*Set decimal"),
        ("t.csv", 'a,b,c\nx,1,2\n",3,4\n",5,6\ny,7,8\n', "Line 3.*ditto"),
        ("t.csv", 'a,b\n1,x\n2,"\n3,"\n4,y\n', "Line 3.*ditto"),
        ("t.csv", 'a,b\nx,1\n"""",2\n', "'a' has ditto marks"),
        ("t.csv", "a,b\n서울,1\n〃,2\n", "'a' has ditto marks"),
        ("t.csv", "a,b,c\n" + "1,2,3\n" * 200 + "4,5\r,6\n", "Line 202"),
        ("t.csv", "지역,2020,2020\n,남,여\n서울,1,2\n부산,3,4\n", "second header"),
        ("t.csv", "a,b\n" + "1,2\n" * 200 + "3\n4,5\n", "Line 202 .* 1 cell"),
        ("t.csv", "a,b\nx,1\ny,2\nSubtotal,3\nz,4\nw,9\n", "Row 3.*'Subtotal'.*totals"),
        ("t.csv", "a,b,c\n서울,x,1\n서울,y,2\n서울,소계,3\n부산,x,5\n", "Row 3.*'소계'"),
        ("t.csv", "a,b\nx,1\nx,2\nx Total,3\ny,4\ny,5\ny Total,9\nz,1\n", "'x Total'"),
        (
            "t.csv",
            "shop,sales,,cost\n,2020,2021,2021\na,1,2,3\nb,4,5,6\nc,7,8,9\n",
            "second header",
        ),
        ("t.csv", "q1,q2\nDo you agree?,Why not?\n" + "yes,cost\nno,time\n" * 20, "second header"),
    ],
)
def test_malformed_or_ambiguous_file_is_rejected(write_file, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content, name))


def test_category_named_total_is_not_a_total_row(write_file):
    assert (
        len(read_table(write_file("brand,litres\nBP,4\nShell,7\nTotal,5\nBP,3\nTotal,2\nBP,1\n")))
        == 6
    )


@pytest.mark.parametrize(
    ("first_cell", "last_cell", "expected"),
    [
        ("12345", "00501", "00501"),
        ("7", "12345678901234567", "12345678901234567"),
        ("7", "seven", "seven"),
        ("1.5", "$2", 2.0),
        ("NA", "2.5", 2.5),
        ("true", "maybe", "maybe"),
    ],
)
def test_dtype_inference_uses_rows_beyond_the_sample(write_file, first_cell, last_cell, expected):
    assert (
        read_table(write_file("a,b\n" + f"{first_cell},1\n" * 300 + f"{last_cell},1\n"))["a"].iloc[
            -1
        ]
        == expected
    )


def test_text_may_contain_line_breaks_and_quotes(write_file):
    table = pd.DataFrame({"review": ['a, "b"\nc', ", d", "e"], "stars": [1, 2, 3]})
    assert_frame_equal(read_table(write_file(table.to_csv(index=False))), table)


def test_malformed_row_is_detected_after_multiline_cells(write_file):
    rows = "a,b\n" + '"one,\ntwo ""2""",1\n' * 30_000
    assert read_table(write_file(rows))["a"].value_counts().to_dict() == {'one,\ntwo "2"': 30_000}
    for last_lines, message in {
        "x\n": "1 cell",
        '",1\n",2\n': "ditto",
        '"x,1\n"y,2\n': "unescaped",
    }.items():
        with pytest.raises(ValueError, match=f"Line 60002 .*{message}"):
            read_table(write_file(rows + last_lines))


def test_wide_and_narrow_tables_parse_identically(write_file):
    narrow = "a,b,c\nNA,NA,007\nx,1.5,010\n"
    lines = zip(
        narrow.split(), ("".join(f",g{i}" for i in range(600)), ",1" * 600, ",2" * 600), strict=True
    )
    wide = read_table(write_file("\n".join(map("".join, lines))))
    assert_frame_equal(wide.iloc[:, :3], read_table(write_file(narrow)))


def test_qualified_numbers_use_the_decimal_comma(write_file):
    cells = [f"{i},5" for i in range(20)] + ["<1,2", "1.000"]
    frame = read_table(write_file("a;b\n" + "".join(f"{cell};1\n" for cell in cells)))
    assert frame["a"].tolist()[-3:] == ["19.5", "<1.2", "1,000"]


def test_chunks_keep_interior_empty_rows(write_file):
    frame = read_in_chunks(write_file("a,b\n,\n1,2\n,\n\n3,4\n,\n\n"), 2)
    assert frame["a"].isna().tolist() == [False, True, False]
    assert read_in_chunks(write_file("a\n1\n\n3\n"), 2)["a"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("word", ["Århus", "O’Brien", "20°C"])
def test_ambiguous_encoding_error_shows_both_decodings(write_file, word):
    path = write_file(f"a,b\n{word},1\nx,2\n".encode("cp1252"))
    with pytest.raises(ValueError, match=f"in cp949 and '{word}' in cp1252. Set encoding"):
        read_table(path)
    assert read_table(path, encoding="cp1252")["a"][0] == word
    assert read_in_chunks(path, 5, TrainingFile(encoding="cp1252"))["a"][0] == word


@pytest.mark.parametrize("n_rows", [1, 2000])
@pytest.mark.parametrize("word", ["서울", "café"])
def test_invalid_byte_raises_an_encoding_error(write_file, word, n_rows):
    with pytest.raises(ValueError, match="Set encoding"):
        read_table(write_file(f"a,b\n{word},1\n".encode() * n_rows + b"x\xe9,2\n"))


def test_first_visible_sheet_is_read_with_merged_cells_filled(write_workbook):
    def modify_sheet(sheet):
        sheet.parent.create_sheet("Old", 0).sheet_state = "hidden"
        sheet.parent.active = 1
        for cells in ("A1:C1", "A3:A4", "B5:C5"):
            sheet.merge_cells(cells)

    rows = [["Sales"], ["city", "a", "b"], ["Seoul", 1, 2], [None, 3, 4], ["Busan", 5]]
    assert read_table(write_workbook(rows, modify_sheet)).to_dict("list") == {
        "city": ["Seoul", "Seoul", "Busan"],
        "a": [1, 3, 5],
        "b": [2, 4, 5],
    }


@pytest.mark.parametrize(
    ("rows", "modify_sheet", "message"),
    [
        ([["a", "b"], [1, "=A2*2"]], lambda sheet: None, "B2 has no saved value"),
        ([["Read me"]], lambda sheet: sheet.parent.create_sheet("Data"), "Set sheet.*'Data'"),
        ([["a", "b"], [1, 2]], lambda sheet: sheet.cell(1048576, 256, " "), "IV1048576"),
    ],
)
def test_invalid_workbook_is_rejected(write_workbook, rows, modify_sheet, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_workbook(rows, modify_sheet))


def test_an_opendocument_sheet_is_read(write_file):
    def format_row(*cells):
        type_attribute = 'office:value-type="string"'
        cells_xml = "".join(
            f"<table:table-cell {type_attribute}><text:p>{c}</text:p></table:table-cell>"
            for c in cells
        )
        return f"<table:table-row>{cells_xml}</table:table-row>"

    rows_xml = format_row("a", "b") + format_row(1, 2)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="S">{rows_xml}</table:table>',
    }
    assert read_table(write_file(create_zip(**members), "t.ods")).to_dict("list") == {
        "a": [1],
        "b": [2],
    }
