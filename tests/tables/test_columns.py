"""Columns encode identically in training and prediction, regardless of their dtype."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlp.tables.cells import MAX_COLUMNS
from mlp.tables.encoding.encoder import Columns
from mlp.tables.io.reading import read_table
from mlp.tables.target import parse_target

pytestmark = pytest.mark.filterwarnings("error")

AMES = Path(__file__).parents[2] / "data" / "ames.csv"
ROW_COUNT = 60


@pytest.fixture
def table():
    i = np.arange(ROW_COUNT)
    return pd.DataFrame(
        {
            "name": [f"person {k}" for k in i],
            "Id": i + 1,
            "year": i + 1950,
            "area": np.where(i % 7, i * 1.5, np.nan),
            "rooms": pd.array([None, 1, 2] * 20, dtype="Int64"),
            "colour": ["red", "None", None] * 20,
            "zone": pd.Categorical([1, 2, 3] * 20),
            "pool": i % 2 == 0,
            "paid": pd.array([True, False, None] * 20, dtype="boolean"),
            "sold": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="29h", tz="Asia/Seoul"),
            "wait": pd.to_timedelta(np.where(i % 9, i, np.nan), unit="min"),
            "review": [f"this is what buyer {k} had to say" for k in i],
            "blank": None,
            "country": "KR",
        }
    )


def make_frame(values, name="x"):
    return pd.DataFrame({name: values})


def assert_encodings_equal(first, second):
    for a, b in zip(first, second, strict=True):
        assert_array_equal(a, b, strict=True)


def test_column_types_are_inferred_and_excluded_columns_reported(table):
    columns = Columns.learn(table)
    assert columns.kinds == (
        dict.fromkeys(["year", "area", "rooms"], "number")
        | {"wait": "time", "review": "text"}
        | dict.fromkeys(["colour", "zone"], "category")
        | {"pool": "boolean", "paid": "boolean", "sold": "date"}
    )
    assert columns.left_out == {
        "name": "identifier",
        "Id": "identifier",
        "blank": "empty",
        "country": "constant",
    }
    assert columns.identifier == "Id"
    assert {"Id", "colour", "zone"} <= set(columns.raw_string_columns)
    assert columns.number_sources == [2, 3, 4, 7, 8, 9, 9, 9, 9, 9, 10]
    assert (columns.category_sources, columns.level_counts) == ([5, 6], [3, 3])
    numbers, codes = columns.encode(table)
    assert (numbers.dtype, codes.dtype) == (np.float64, np.int32)
    assert numbers.flags.c_contiguous and codes.flags.c_contiguous
    assert_allclose(numbers[1], [1951, 1.5, 1, 0, 0, 19724 + 5 / 24, 1, 2, 1, 5, 60])
    assert codes[:3].tolist() == [[2, 0], [1, 1], [0, 2]]


@pytest.mark.parametrize("rows", [slice(None), slice(0, 1), slice(2, 9), slice(0, 0)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda t: t,
        lambda t: t.iloc[:, ::-1].assign(extra=1).drop(columns=["Id", "name"]),
        lambda t: t.rename(columns=" {} ".format),
        lambda t: t.astype(object),
        lambda t: t.to_numpy(object),
        lambda t: t.convert_dtypes(),
        lambda t: t.astype("category"),
        lambda t: t.assign(zone=t.zone.astype(float), pool=t.pool.astype(int)),
        lambda t: t.assign(zone=t.zone.map("{}.0".format), pool=t.pool.map(str).map(str.upper)),
        lambda t: t.assign(sold=t.sold.dt.tz_convert("America/New_York")),
        lambda t: t.assign(sold=t.sold.dt.tz_localize(None)),
        lambda t: t.assign(sold=t.sold.dt.tz_convert("UTC").astype(str)),
    ],
)
def test_encoding_is_independent_of_representation_and_row_count(table, transform, rows):
    columns = Columns.learn(table)
    expected = [array[rows] for array in columns.encode(table)]
    assert_encodings_equal(columns.encode(transform(table)[rows]), expected)


def test_schema_is_independent_of_row_order(table):
    shuffled = table.sample(frac=1, random_state=0)
    assert Columns.learn(shuffled).pack()[0] == Columns.learn(table).pack()[0]


def test_unmatched_columns_are_rejected(table):
    columns = Columns.learn(table)
    with pytest.raises(ValueError, match="no column 'area'.*Rename 'Area'"):
        columns.encode(table.rename(columns={"area": "Area"}))
    with pytest.raises(ValueError, match="named 'area'"):
        columns.encode(pd.concat([table, table["area"]], axis=1))
    with pytest.raises(ValueError, match="13 columns, but training had 14"):
        columns.encode(table.to_numpy()[:, 1:])


def test_arrays_match_by_position_and_are_copied():
    x = np.random.default_rng(0).normal(size=(50, 3))
    columns = Columns.learn(x)
    assert not columns.named
    for variant in (
        x,
        x.tolist(),
        x.astype(object),
        np.asfortranarray(x),
        pd.DataFrame(x)[[2, 0, 1]],
    ):
        numbers, codes = columns.encode(variant)
        assert_array_equal(numbers, x)
        assert codes.shape == (50, 0) and not np.shares_memory(numbers, x)


def test_masked_cells_are_missing():
    x = np.ma.masked_equal([[1, 2], [-99, 4], [5, 6]], -99)
    assert_array_equal(Columns.learn(x).encode(x)[0][:, 0], [1, np.nan, 5])


def test_unseen_missing_and_outlier_values_are_listed_in_one_warning(table):
    new_rows = table[:3].assign(
        colour=["green", "green", "red"], year=[19990, 1960, np.nan], zone=None
    )
    with pytest.warns(UserWarning) as caught:
        numbers, codes = Columns.learn(table).encode(new_rows)
    (warning,) = caught
    for fragment in (
        "'colour' has unseen 'green' in 2 rows",
        "'zone' had no missing values but is empty in 3 rows",
        "'year' had no missing values but is empty in 1 row",
        "'year' has outliers such as 19990",
    ):
        assert fragment in str(warning.message)
    assert codes.tolist() == [[-1, -1], [-1, -1], [2, -1]]
    assert_array_equal(numbers[:, 0], new_rows["year"])


def test_warning_length_is_bounded():
    columns = Columns.learn(np.array([["a"] * 100, ["b"] * 100], dtype=object))
    with pytest.warns(UserWarning) as caught:
        columns.encode(np.array([[f"{i}" * 500] * 100 for i in range(9)], dtype=object))
    assert len(str(caught[0].message)) < 3000


def test_holdout_rows_of_skewed_columns_are_not_outliers():
    ames = read_table(AMES).select_dtypes("number").fillna(0).sample(frac=1, random_state=0)
    Columns.learn(ames[:2000]).encode(ames[2000:])


def test_na_token_and_nan_encode_identically():
    with_token, with_nan = make_frame(["NA", "Pave", "Grvl"]), make_frame([np.nan, "Pave", "Grvl"])
    columns = Columns.learn(with_nan)
    assert_encodings_equal(columns.encode(with_token), columns.encode(with_nan))
    columns = Columns.learn(with_token)
    expected = columns.encode(with_token)
    with pytest.warns(UserWarning, match="encoded as 'NA'"):
        assert_encodings_equal(columns.encode(with_nan), expected)


def test_digit_codes_are_categories_and_match_without_leading_zeros():
    columns = Columns.learn(make_frame(["01", "02", "10"]))
    assert columns.encode(make_frame([10, 1]))[1].tolist() == [[2], [0]]


def test_every_category_has_a_unique_code():
    table = make_frame([f"shop {i}" for i in range(3000)] * 2 + [f"rare {i}" for i in range(50)])
    columns = Columns.learn(table)
    codes = columns.encode(table)[1].ravel()
    assert columns.level_counts == [3050]
    assert_array_equal(codes, np.unique(table["x"], return_inverse=True)[1])
    with pytest.warns(UserWarning, match="unseen 'new'"):
        assert columns.encode(make_frame(["new"]))[1].tolist() == [[-1]]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", np.arange(ROW_COUNT), "number"),
        ("price_index", np.arange(ROW_COUNT), "number"),
        ("store_id", np.arange(ROW_COUNT) % 5, "category"),
        ("PassengerId", np.arange(ROW_COUNT) * 7, "identifier"),
        ("Unnamed: 0", np.arange(ROW_COUNT), "identifier"),
        ("학번", [f"0{i:04}" for i in range(ROW_COUNT)], "identifier"),
        ("tick", [1, np.nan] * 30, "number"),
        ("children", ["0", "1", "2", "0", "1", "3+"] * 10, "category"),
        ("ticket", [f"{'' if i % 4 else 'PC '}{i}" for i in range(100)] * 2, "category"),
        ("amount", ["05", *map(str, range(100, 159))], "number"),
        ("version", ["1.2.10", "2.1.11"], "category"),
        ("month", pd.period_range("2020-01", periods=ROW_COUNT, freq="M"), "date"),
        ("flag", ["TRUE", "false", "NA"], "boolean"),
    ],
)
def test_column_type_is_inferred_from_values_and_name(name, values, kind):
    columns = Columns.learn(make_frame(values, name).assign(other=np.arange(len(values))))
    assert (columns.kinds | columns.left_out)[name] == kind


def test_encoder_and_read_table_parse_formatted_numbers_identically(tmp_path):
    table = make_frame(["1,234", " 5", "-", "?", "N/A", "null", "12%", "(7)", "₩3,000", "１２"])
    table.to_csv(tmp_path / "t.csv", index=False)
    for variant in (table, read_table(tmp_path / "t.csv")):
        numbers, _ = Columns.learn(variant).encode(variant)
        assert_array_equal(numbers.ravel(), [1234, 5, *[np.nan] * 4, 0.12, -7, 3000, 12])


@pytest.mark.parametrize("n_rows", [3, ROW_COUNT])
@pytest.mark.parametrize("invalid_cell", ["about 5", "12,5", "#DIV/0!", "1_0", "inf", -np.inf])
def test_invalid_numeric_cell_error_names_column_value_and_row(n_rows, invalid_cell):
    valid_table = make_frame(np.arange(n_rows) / 2)
    table = make_frame([0.5, invalid_cell, *valid_table["x"][2:]])
    for operation in (
        Columns.learn,
        Columns.learn(valid_table).encode,
        lambda t: parse_target(t["x"]),
    ):
        with pytest.raises(ValueError, match=f"'x' holds '{invalid_cell}' in row 2"):
            operation(table)


def test_numbers_with_units_are_rejected():
    with pytest.raises(ValueError, match="'0 kg' in row 1.*units"):
        Columns.learn(make_frame([f"{i} kg" for i in range(ROW_COUNT)]))


@pytest.mark.parametrize(
    "pattern",
    [
        *["%Y-%m-%d", "%Y/%m/%d 00:00", "%Y. %m. %d. 오전 12:00", "%Y년 %m월 %d일", "%d/%m/%Y"],
        *["%d.%m.%Y", "%m/%d/%y 12:00 AM", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"],
    ],
)
def test_text_dates_equal_timestamps_and_keep_the_training_field_order(pattern):
    days = pd.to_datetime(["2024-01-02", "2023-12-31", "2024-02-29"])
    texts = make_frame([*(day.strftime(pattern) for day in days), "-"])
    timestamps = make_frame([*days, pd.NaT])
    columns = Columns.learn(texts)
    expected = Columns.learn(timestamps).encode(timestamps)
    assert_encodings_equal(columns.encode(texts), expected)
    assert_encodings_equal(columns.encode(texts[:1]), [array[:1] for array in expected])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in row 1.*ambiguous"),
        (["24/01/15", "23/12/31"], "ambiguous"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "row 3.*not a date in the order d/m/y"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "'2024-02-30' in row 2.*not a date"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(texts, message):
    with pytest.raises(ValueError, match=message):
        Columns.learn(make_frame(texts))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"id": [1, 2], "k": "a"}), r"'id' \(identifier\), 'k' \(constant\)"),
        (np.empty((0, 2)), "0 sample"),
        (np.empty((2, 0)), "0 feature"),
        (np.ones(3), "Reshape"),
        (np.eye(2) * 1j, "Complex"),
        (np.ones((2, MAX_COLUMNS + 1)), "limit is 20,000"),
        (pd.DataFrame([[1, 2]], columns=["a", "a "]), "named 'a'"),
    ],
)
def test_unusable_table_is_rejected(table, message):
    with pytest.raises(ValueError, match=message):
        Columns.learn(table)


def test_constant_numeric_columns_are_used_if_no_other_column_is_usable():
    assert Columns.learn(np.ones((5, 2))).encode(np.ones((1, 2)))[0].tolist() == [[1, 1]]


def test_deserialized_columns_encode_identically(table):
    columns = Columns.learn(table)
    expected = columns.encode(table)
    saved = json.loads(json.dumps(columns.pack()[0], allow_nan=False))
    for restored in (Columns.unpack(saved, {}), pickle.loads(pickle.dumps(columns))):
        assert_encodings_equal(restored.encode(table), expected)


def test_malformed_serialized_columns_are_rejected(table):
    saved = Columns.learn(table[["sold", "colour"]]).pack()[0]
    malformed = [None, [], {}, {"named": True, "columns": []}, {"named": True, "columns": [{}]}]
    for i, entry in enumerate(saved["columns"]):
        for key in entry:
            for value in (float("nan"), [[]], {}, [9], 10**400):
                malformed.append(copy.deepcopy(saved))
                malformed[-1]["columns"][i][key] = value
    for data in malformed:
        with pytest.raises(ValueError, match="malformed"):
            Columns.unpack(data, {})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,200", "?", " 5"], [1200, np.nan, 5]),
        (["1", "2"], [1, 2]),
        (["합격 ", "None", "", None], ["합격", "None", np.nan, np.nan]),
        (["01", "02"], ["01", "02"]),
        ([3, 5], [3, 5]),
        ([True, None], [True, np.nan]),
        (pd.array([1, None], dtype="Int64"), [1, np.nan]),
        (pd.array([True, False], dtype="boolean"), [True, False]),
        (pd.Categorical([2, 1]), [2, 1]),
    ],
)
def test_target_is_parsed_as_numbers_or_labels(values, expected):
    index = np.arange(len(values)) + 10
    parsed = parse_target(pd.Series(values, index, name="y"))
    assert parsed.astype(object).equals(pd.Series(expected, index, dtype=object))
    assert parsed.name == "y"
