"""Each CSV variant yields the same table as the clean file, or an error that names the cause."""

import os
import random
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mlp.tables.cells import MAX_COLUMNS
from mlp.tables.encoding.encoder import Columns
from mlp.tables.io.reading import read_table

DATA = Path(__file__).parents[2] / "data"
LINES = [
    "도시,키,price,paid",
    "서울,170.5,1200,true",
    "부산,165.25,-950,false",
    "서울,180,23000,true",
    "대구,,410,false",
    "부산,158.75,7800,true",
    "서울,172,560,true",
]
CLEAN = "\n".join(LINES) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "도시": ["서울", "부산", "서울", "대구", "부산", "서울"],
        "키": [170.5, 165.25, 180, np.nan, 158.75, 172],
        "price": [1200, -950, 23000, 410, 7800, 560],
        "paid": [True, False, True, False, True, True],
    }
)
CSV_VARIANTS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("23000", "23.000"),
    "thousands commas": CLEAN.replace("23000", '"23,000"'),
    "thousands spaces": CLEAN.replace("23000", "23\xa0000"),
    "accounting format": CLEAN.replace("-950", "($950)").replace("1200", '"$1,200"'),
    "typographic minus": CLEAN.replace("-950", "−950"),
    "missing token": CLEAN.replace(",,", ",#N/A,"),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey;;;\nExported;2024-01-31;;\n;;;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n부산", "\n\n  \n,,,\n부산") + ",,,\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator in the body": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "padding": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "pandas index": "\n".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(LINES)),
    "concatenated files": "\n".join([*LINES[:4], "\ufeff" + LINES[0], *LINES[4:]]),
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="표.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read_content


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_csv_variant_yields_the_same_table(read_content, variant):
    assert_frame_equal(read_content(CSV_VARIANTS[variant]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp949"])
@pytest.mark.parametrize("content", [CLEAN, "키,몸무게\n170,65\n160,52\n"])
def test_korean_reads_the_same_in_every_encoding(read_content, content, encoding):
    assert_frame_equal(
        read_content(content.encode(encoding)), read_content(content, encoding="utf-8")
    )


@pytest.mark.parametrize("name", ["°C", "≥", "€", "×", "café", "면적(㎡)", "등급"])
@pytest.mark.parametrize("n_rows", [3, 400])
def test_encoding_is_detected_from_few_non_ascii_characters(read_content, name, n_rows):
    content = f"id,x,{name}\n" + "".join(f"{i},{i * 0.37:.2f},abc\n" for i in range(n_rows))
    for encoding in ["utf-8", "utf-16"] + ["cp949"] * (name >= "가"):
        assert read_content(content.encode(encoding)).columns[-1] == name


def test_cp1252_is_decoded(read_content):
    frame = read_content("Stadt;Größe\nKöln;1,5\nMünchen;2,5\n".encode("cp1252"))
    assert frame.to_dict("list") == {"Stadt": ["Köln", "München"], "Größe": [1.5, 2.5]}


def test_detected_options_are_recorded_in_attrs(read_content):
    assert read_content(("Survey\n\n" + EUROPEAN + "\n").encode("cp949")).attrs == {
        "encoding": "cp949",
        "sep": ";",
        "decimal": ",",
        "sheet": None,
        "header": True,
        "title_rows": ["Survey"],
        "blank_rows": 1,
        "width": 4,
    }


@pytest.mark.parametrize("name", ["wine", "boston", "sonar", "ames"])
def test_bundled_datasets_match_pandas_read_csv(name):
    path = DATA / f"{name}.csv"
    expected = pd.read_csv(path, keep_default_na=False, na_values="")
    assert_frame_equal(read_table(path), expected.replace("WD ", "WD"), rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "options", "names", "n_rows"),
    [
        ("1.5,2,a\n3,4,b\n", {}, ["column_1", "column_2", "column_3"], 2),
        ("1,5;2,5\n3,5;4,5\n", {}, ["column_1", "column_2"], 2),
        ("Survey,,\nMay,,\n3,4,5\n6,7,8\n", {}, ["column_1", "column_2", "column_3"], 2),
        ("1,,\n3,4,5\n6,7,8\n", {}, ["column_1", "column_2", "column_3"], 3),
        ("x,p\ny,q\nx,q\ny,p\n", {}, ["column_1", "column_2"], 4),
        ("x,p\nx,p\ny,q\nx,q\ny,p\n", {}, ["column_1", "column_2"], 5),
        ("colour,size\nred,big\nblue,big\n", {}, ["colour", "size"], 2),
        ("0,1,2,y\n.5,.1,.7,1\n.2,.4,.1,0\n", {}, ["0", "1", "2", "y"], 2),
        ("a,,c\n1,2,3\n", {}, ["a", "column_2", "c"], 1),
        ("a,b,c\n1,,\n2,,\n", {}, ["a", "b", "c"], 2),
        ("x\n1\n2\n", {}, ["x"], 2),
        ("10,30\n1,2\n", {"header": True}, ["10", "30"], 1),
        ("10,30\n1,2\n", {"names": ["10", "30"]}, ["10", "30"], 1),
        ("a,b\nc,d\n", {"header": False}, ["column_1", "column_2"], 2),
        ("red,\n", {"names": ["column_1", "column_2"]}, ["column_1", "column_2"], 1),
    ],
)
def test_first_row_is_a_header_only_if_it_contains_names(
    read_content, content, options, names, n_rows
):
    frame = read_content(content, **options)
    assert (list(frame), len(frame)) == (names, n_rows)


def test_missing_tokens_are_nan_only_in_numeric_columns(read_content):
    frame = read_content("veneer,area\nNone,1\nNA,NA\n,?\nStone,None\n")
    assert frame["veneer"].fillna("gap").tolist() == ["None", "NA", "gap", "Stone"]
    assert frame["area"].isna().tolist() == [False, True, True, True]


def test_digit_codes_are_preserved_as_strings(read_content):
    content = "zip,card,batch,grade\n00501,12345678901234567891,2020_1,1.0\n10001,1,2020_2,2.50\n"
    assert read_content(content, text=["grade", "absent"]).to_numpy().tolist() == [
        line.split(",") for line in content.split()[1:]
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (LINES[0], {}, "no rows"),
        (CLEAN + "대구,1,2\n", {}, "Line 8 .* 3 cell"),
        (CLEAN + "대구,1,2,000,\n", {}, "Line 8 .* 5 cell"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "Line 2"),
        ("price\n1,200\n3,400\n5,600\n", {}, "Line 2"),
        (CLEAN.replace("false", '"false', 1), {}, "Line 3 .* quotation"),
        ("a,b,a\n1,2,3\n", {}, "named 'a'"),
        (CLEAN + "합계,,32020,\n", {}, "last row.*totals"),
        (CLEAN + "합계,,32020,\n", {"text": ["price"]}, "last row.*totals"),
        (CLEAN + ",846.5,32020,\n", {}, "last row.*totals"),
        (CLEAN.replace("\n", "\nTotal,,32020,\n", 1), {}, "first row.*totals"),
        (CLEAN.replace("\n", "\n,cm,won,\n", 1), {}, "Line 2 .* units"),
        (CLEAN.replace("\n", "\n-,-,-,-\n", 1), {}, "Line 2 .* units"),
        ("a;b\n1.234;5\n", {}, "'1.234'.*Set decimal"),
        ("oops,2,5\n4,5,6\n7,8,9\n", {}, "Set header"),
        (CLEAN, {"encoding": "ascii"}, "Set encoding"),
        (CLEAN, {"encoding": "klingon"}, "Set encoding"),
        (CLEAN, {"sep": "::"}, "one character"),
        (CLEAN, {"decimal": ";"}, "decimal must"),
        (CLEAN, {"sheet": "Data"}, "sheet does not apply"),
        (CLEAN, {"name": "t.xlsx", "sep": ";"}, "sep does not apply"),
        (CLEAN, {"name": "t.parquet", "header": False}, "header does not apply"),
        (CLEAN, {"name": "t.xlsx"}, "not xlsx"),
        (CLEAN, {"name": "t.parquet"}, "Parquet"),
        (CLEAN, {"name": "t.xls"}, "not xls"),
        pytest.param("1," * MAX_COLUMNS + "1", {}, "limit is 20,000", id="too wide"),
    ],
)
def test_invalid_file_or_option_is_rejected_with_its_cause(read_content, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, **options)


def test_workbook_yields_the_same_table_as_csv(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        EXPECTED.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        writer.sheets["Data"]["A1"] = "Survey"
        pd.DataFrame({"id": ["007"]}).to_excel(writer, sheet_name="Codes", index=False)
    assert_frame_equal(read_table(path), EXPECTED)
    assert read_table(path, sheet="Codes")["id"].tolist() == ["007"]
    with pytest.raises(ValueError, match="'Data', 'Codes'"):
        read_table(path, sheet="Other")


def test_parquet_keeps_its_types_and_a_named_index(tmp_path):
    pytest.importorskip("pyarrow")
    EXPECTED.set_index("도시").to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet"), EXPECTED)


@pytest.mark.filterwarnings("error")
def test_corrupt_files_raise_only_value_errors(read_content):
    rng = random.Random(0)
    fragments = [
        *'",;\t\n\r\0 -.',
        "inf",
        "1e999",
        "1e308",
        "2024-01-31",
        "sep=",
        "9" * 400,
        "합계",
    ]
    for _ in range(300):
        tokens = re.split(r"(\W)", rng.choice(list(CSV_VARIANTS.values())))
        for _ in range(rng.randint(1, 5)):
            index = rng.randrange(len(tokens))
            tokens[index : index + rng.choice([0, 1, 1, 30])] = [rng.choice(fragments)]
        content = "".join(tokens).encode() + rng.randbytes(rng.choice([0, 0, 0, 0, 3]))
        try:
            frame = read_content(content, header=rng.choice([None, None, True, False]))
            Columns.learn(frame).encode(frame)
        except ValueError as error:
            assert re.match("Cannot read .*csv\\. [A-Z].*\\.$|Column |No column", str(error), re.S)


@pytest.mark.skipif("MLP_SHARED" not in os.environ, reason="needs the tutorials' files")
def test_tutorial_files_are_read_and_encoded():
    directory = Path(os.environ["MLP_SHARED"]) / "tutorial-files"
    assert np.allclose(read_table(directory / "wine.csv"), read_table(DATA / "wine.csv"))
    columns = Columns.learn(read_table(directory / "house_train.csv").drop(columns="SalePrice"))
    assert columns.left_out == {"Id": "identifier"}
    test = read_table(
        directory / "house_test.csv", text=columns.raw_string_columns, names=columns.names
    )
    with pytest.warns(UserWarning, match="'MSZoning' has unseen 'NA' in 4 rows"):
        columns.encode(test)
