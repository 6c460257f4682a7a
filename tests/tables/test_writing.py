"""Written tables round-trip, and contain no formula that a spreadsheet would evaluate."""

import codecs
import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mlp.tables.io.reading import read_table
from mlp.tables.io.writing import write_table

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "--A1"]
NON_FORMULAS = ["-5", "-", "+", "a=b", "#N/A", "<=50K"]


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet"])
def test_table_round_trips(tmp_path, suffix):
    if suffix == ".parquet":
        pytest.importorskip("pyarrow")
    frame = pd.DataFrame(
        {"번호": ["007", "012"], "note": ['a,"b"\nc', "서울"], "prediction": [-1.5, np.nan]}
    )
    path = tmp_path / "new" / f"결과{suffix}"
    write_table(frame, path)
    assert_frame_equal(read_table(path), frame)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_csv_has_utf8_bom_and_escaped_formulas(tmp_path, dtype):
    frame = pd.DataFrame({"=name": pd.Series(FORMULAS + NON_FORMULAS, dtype=dtype), "x": -1.5})
    original = frame.copy()
    write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(codecs.BOM_UTF8)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert list(texts) == ["'" + text for text in ["=name", *FORMULAS]] + NON_FORMULAS
    assert set(numbers[1:]) == {"-1.5"}
    assert_frame_equal(frame, original)


def test_workbook_preserves_text_and_large_integers(tmp_path):
    timestamp = pd.Timestamp("2024-01-31", tz="Asia/Seoul")
    frame = pd.DataFrame(
        {"=name": FORMULAS + NON_FORMULAS, "x": -1.5, "id": 2**60 + 1, "when": timestamp}
    )
    write_table(frame, tmp_path / "t.xlsx")
    texts, numbers, ids, timestamps = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [cell.value for cell in texts] == ["=name", *FORMULAS, *NON_FORMULAS]
    assert {cell.data_type for cell in texts} == {"s"}
    assert (numbers[1].value, ids[1].value, timestamps[1].value) == (
        -1.5,
        str(2**60 + 1),
        str(timestamp),
    )


@pytest.mark.parametrize(
    ("name", "message"), [("t.xlsx", "control char"), ("t.json", "suffix must be")]
)
def test_failed_write_preserves_the_existing_file(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        write_table(pd.DataFrame({"a": ["\x1b[0m"]}), tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
