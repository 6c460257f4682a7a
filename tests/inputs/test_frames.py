"""Frames of every library are converted to pandas, and their columns are matched by name."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mlp
from mlp.data.frames import check_same_order, select_columns_by_name, to_pandas
from mlp.tables.encoding.encoder import Columns

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT = 40
TABLE = pd.DataFrame(
    {
        "Id": np.arange(ROW_COUNT),
        "area": pd.array([None, *range(1, ROW_COUNT)], "Int64"),
        "city": ["a", None] * (ROW_COUNT // 2),
        "zone": pd.Categorical([f"z{i}" for i in range(ROW_COUNT)]),
        "paid": pd.array([True, False, None, True] * (ROW_COUNT // 4), "boolean"),
        "sold": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="149h", tz="Europe/Berlin"),
        "born": [datetime.date(1990, 1, 1 + i % 28) for i in range(ROW_COUNT)],
        "wait": pd.to_timedelta(np.arange(ROW_COUNT), "min"),
        "cost": [decimal.Decimal(i) / 4 for i in range(ROW_COUNT)],
    }
)
CONVERTERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "pandas on arrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "dict of lists": lambda table: table.to_dict("list"),
    "list of dicts": lambda table: table.to_dict("records"),
    "records": lambda table: table.to_records(index=False),
}


@pytest.mark.parametrize("table_format", CONVERTERS)
def test_every_table_format_has_the_same_encoding(table_format):
    columns = Columns.learn(TABLE)
    for table in (TABLE.iloc[:, ::-1], TABLE.iloc[:1, ::-1]):
        for actual, expected in zip(
            columns.encode(CONVERTERS[table_format](table)), columns.encode(table), strict=True
        ):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("table_format", ["polars", "arrow", "pandas on arrow"])
def test_every_library_fits_the_same_encoder(table_format):
    assert (
        Columns.learn(CONVERTERS[table_format](TABLE)).pack()[0] == Columns.learn(TABLE).pack()[0]
    )


def test_to_pandas_preserves_series_names_and_returns_arrays_unchanged():
    assert to_pandas(pl.Series("y", [1, 2])).equals(pd.Series([1, 2], name="y"))
    assert to_pandas(pl.DataFrame({"extra": [{"a": 1, "b": 2}]})).shape == (1, 1)
    for data in (np.eye(2), [[1, 2]], None, range(3)):
        assert to_pandas(data) is data


@pytest.mark.parametrize("names", [("a", "b"), (5, 3), (("x", 1), ("x", 2)), (True, False)])
def test_names_of_any_type_are_matched(names):
    table = pd.DataFrame([[1, 2]], columns=list(names))
    assert select_columns_by_name(
        table.iloc[:, ::-1], list(map(str, names)), "x"
    ).to_numpy().tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="lacks the column"):
        select_columns_by_name(table, ["other"], "x")


def test_order_mismatch_is_detected_with_duplicate_index_labels():
    table = pd.concat([TABLE, TABLE])
    shuffled = table.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="different orders"):
        check_same_order(shuffled, table["area"], "y")
    check_same_order(shuffled, shuffled["area"], "y")
    check_same_order(shuffled, shuffled["area"].reset_index(drop=True), "y")
    check_same_order(shuffled.reset_index(drop=True), shuffled["area"], "y")


def fit_trainer(x, y, **options):
    trainer = mlp.Trainer(mlp.MLP(2, [mlp.Dense(2)]), "mse", seed=0, device="cpu")
    trainer.fit(x, y, epochs=2, verbose=0, **options)
    return trainer


NUMERIC_TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(size=(ROW_COUNT, 4)), columns=list("abyz")
)
X, Y = NUMERIC_TABLE[["a", "b"]], NUMERIC_TABLE[["y", "z"]]


@pytest.mark.parametrize("table_format", CONVERTERS)
def test_a_trainer_matches_inputs_and_targets_by_name(table_format):
    convert, array_trainer = CONVERTERS[table_format], fit_trainer(X.to_numpy(), Y.to_numpy())
    trainer = fit_trainer(convert(X), convert(Y))
    assert_array_equal(
        trainer.predict(convert(NUMERIC_TABLE.iloc[:, ::-1])), array_trainer.predict(X.to_numpy())
    )
    swapped = convert(X[["b", "a"]]), convert(Y[["z", "y"]])
    assert trainer.evaluate(*swapped) == array_trainer.evaluate(X.to_numpy(), Y.to_numpy())
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['b'\]"):
        trainer.predict(convert(NUMERIC_TABLE[["a", "y"]]))


def test_trainer_accepts_one_row_as_a_dict():
    trainer = fit_trainer(X, Y)
    assert_array_equal(trainer.predict({"b": 2, "a": 1}), trainer.predict(np.array([[1, 2]])))


def test_default_column_labels_match_by_label_and_fall_back_to_index():
    numbered = pd.DataFrame(X.to_numpy())
    trainer = fit_trainer(numbered, Y)
    for equivalent in (numbered[[1, 0]], X, X.to_numpy()):
        assert_array_equal(trainer.predict(equivalent), trainer.predict(numbered))


def test_every_trainer_method_checks_the_row_order():
    x, y = pd.concat([X, X]), pd.concat([Y, Y])
    shuffled, trainer = x.sample(frac=1, random_state=0), fit_trainer(x, y)
    for call in (
        lambda: fit_trainer(shuffled, y),
        lambda: fit_trainer(x, y, validation_data=(shuffled, y)),
        lambda: fit_trainer(x, y, sample_weight=shuffled["a"].abs()),
        lambda: trainer.evaluate(shuffled, y),
        lambda: mlp.cross_validate(trainer, shuffled, y, folds=2, verbose=0),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    order = np.random.default_rng(0).permutation(
        ROW_COUNT
    )  # A Polars frame has no index to compare.
    assert trainer.evaluate(pl.from_pandas(X.iloc[order]), Y.iloc[order]) == pytest.approx(
        trainer.evaluate(X, Y)
    )


def test_to_pandas_imports_no_frame_library_for_arrays_and_lists():
    program = (
        "import sys, numpy; from mlp.data.frames import to_pandas;"
        "[to_pandas(data) for data in (numpy.eye(2), [[1]], (1,), None)];"
        "print({'pandas', 'narwhals'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_estimator_predictions_are_equal_for_every_table_format():
    model = mlp.MLPRegressor(8, epochs=2, ensemble_size=1, random_state=0, device="cpu")
    with pytest.warns(UserWarning, match="Left out"):
        model.fit(pl.from_pandas(TABLE), pl.from_pandas(Y["y"]))
    assert model.columns_.left_out == {"Id": "identifier"} and model.target_name_ == "y"
    expected = model.predict(TABLE)
    for convert in CONVERTERS.values():
        assert_array_equal(model.predict(convert(TABLE.iloc[:, ::-1])), expected)
    assert model.predict(TABLE.iloc[1].to_dict()) == pytest.approx(expected[1:2])
