"""Type inference and encoding of text, times, qualifiers, time zones and categories."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from numpy.testing import assert_array_equal

from mlp.serialization.migrations.columns import migrate_columns_from_version_1
from mlp.tables.encoding.encoder import Columns

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
ROW_COUNT = 200


def make_frame(values, name="x"):
    return pd.DataFrame({name: values})


def fit_and_encode(values):
    return Columns.learn(make_frame(values)).encode(make_frame(values))


def generate_phrases(words, length, separator=" "):
    return [separator.join(RNG.choice(words, length)) for _ in range(ROW_COUNT)]


ENGLISH = [
    "good",
    "bad",
    "slow",
    "fast",
    "box",
    "late",
    "price",
    "nice",
    "broken",
    "works",
    "very",
    "not",
    "the",
    "it",
    "was",
    "ok",
    "fit",
]
KOREAN = [
    "배송",
    "빨라요",
    "정말",
    "좋아요",
    "별로",
    "가격",
    "품질",
    "최고",
    "느려요",
    "포장",
    "만족",
    "다시는",
    "안사요",
    "추천",
    "색상",
]
FIRST_NAMES = [f"{a}{b}n" for a in "ABCDEFGHJKLM" for b in "aeiou"]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("review", generate_phrases(ENGLISH, 8), "text"),
        ("review", generate_phrases(ENGLISH, 2), "text"),
        ("후기", generate_phrases(KOREAN, 3), "text"),
        ("후기", generate_phrases(KOREAN, 5, ""), "text"),
        ("评论", generate_phrases(list("很好不错太差了快递质量价格便宜"), 14, ""), "text"),
        ("answer", generate_phrases(ENGLISH, 6)[:5] * 40, "category"),
        ("shop", [f"shop {i % 60}" for i in range(ROW_COUNT)], "category"),
        ("shopId", np.arange(ROW_COUNT) % 60, "category"),
        ("customer", generate_phrases(FIRST_NAMES, 2), "identifier"),
        ("Name", generate_phrases(FIRST_NAMES, 4), "identifier"),
        ("contact", [f"user{i}@example.com" for i in range(ROW_COUNT)], "identifier"),
        ("token", [RNG.bytes(16).hex() for _ in range(ROW_COUNT)], "identifier"),
        ("Id", pd.Categorical([f"a{i}" for i in range(ROW_COUNT)]), "category"),
        ("season", [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2015)], "category"),
        ("decade", [f"{year}s" for year in range(1900, 2020, 10)], "category"),
        ("price", RNG.integers(190_000, 220_000, ROW_COUNT), "number"),
    ],
)
def test_free_text_is_detected_and_identifiers_are_excluded(name, values, kind):
    columns = Columns.learn(make_frame(values, name).assign(other=np.arange(len(values))))
    assert (columns.kinds | columns.left_out)[name] == kind


def test_text_and_keep_override_type_inference():
    table = pd.DataFrame({"id": [1, 2, 3], "note": [" a ", None, "b"]})
    columns = Columns.learn(table, text=["note"], keep="id")
    assert columns.kinds == {"id": "number", "note": "text"}
    assert columns.texts(table.iloc[:, ::-1]).tolist() == [["a"], [""], ["b"]]
    with pytest.raises(ValueError, match="no column 'notes' for text"):
        Columns.learn(table, text=["notes"])


@pytest.mark.parametrize(
    "pattern",
    [
        *["%Y-%m", "%Y/%m", "%b %Y", "%B %Y", "%Y %b", "%b-%y", "%m/%Y", "%YM%m", "%Y년 %m월"],
        *["%Y. %m.", "%Y%m", "%Y%m%d", "%Y%m%dT000000", "%Y%m%d 00:00", "%Y%m%d0000", "%d%b%Y"],
        *["%a, %d %b %Y", "%a %b %d 00:00:00 %Y", "%B 1st, %Y", "%b. %d, %Y 12am"],
        *["%Y년 %m월 %d일 (월)", "%Y년 %m월 %d일 월요일 오전 12시 0분"],
    ],
)
def test_common_date_formats_are_parsed(pattern):
    days = pd.date_range("2013-08-01", periods=18, freq="MS")
    assert_array_equal(fit_and_encode(days.strftime(pattern))[0], fit_and_encode(days)[0])


@pytest.mark.parametrize("pattern", ["{0}Q{1}", "{0}-Q{1}", "Q{1} {0}", "{0}년 {1}분기"])
def test_quarter_is_parsed_as_its_first_day(pattern):
    days = pd.date_range("2013-01-01", periods=8, freq="QS")
    texts = [pattern.format(day.year, day.quarter) for day in days]
    assert_array_equal(fit_and_encode(texts)[0], fit_and_encode(days)[0])


def test_yyyymmdd_integers_are_parsed_as_dates():
    days = pd.date_range("2014-10-13", periods=30, freq="5D")
    assert_array_equal(
        fit_and_encode(days.strftime("%Y%m%d").astype(int))[0], fit_and_encode(days)[0]
    )


@pytest.mark.parametrize(
    ("texts", "minutes"),
    [
        (["07:30", "13:05", "0:00"], [450, 785, 0]),
        (["7:30 AM", "12:15 pm", "오후 1:05", "오전 7시 30분"], [450, 735, 785, 450]),
        (["1:05:00", "26:00:30", "1 days 00:01:00"], [65, 1560.5, 1441]),
        (["59:30", "1:05:00"], [59.5, 65]),
        (["1h 5m", "45 min", "1시간 30분", "PT2H1M", "5m"], [65, 45, 90, 121, 5]),
    ],
)
def test_times_and_durations_encode_as_seconds_row_by_row(texts, minutes):
    columns = Columns.learn(make_frame(texts))
    assert columns.kinds == {"x": "time"}
    assert [columns.encode(make_frame([text]))[0][0, 0] / 60 for text in texts] == minutes


def test_two_digit_years_map_to_one_century_window():
    columns = Columns.learn(make_frame(["15/03/55", "25/12/70"]))
    days = columns.encode(make_frame(["15/03/55", "01/01/68", "25/12/70"]))[0][:, 0]
    assert pd.to_datetime(days, unit="D").year.tolist() == [1955, 1968, 1970]


def test_qualifiers_and_words_are_encoded_as_categories():
    numbers, codes = fit_and_encode([str(i) for i in range(18)] + ["<1.2", "<1.2", "100+"])
    assert numbers[-4:, 0].tolist() == [17, 1.2, 1.2, 100]
    assert codes[-4:, 0].tolist() == [0, 2, 2, 1]
    days = pd.date_range("2024-01-01", periods=30)
    numbers, codes = fit_and_encode([*days.strftime("%Y-%m-%d"), *["not sent yet"] * 10, None])
    assert_array_equal(numbers, fit_and_encode([*days, *[pd.NaT] * 11])[0])
    assert codes[:, 0].tolist() == [0] * 30 + [1] * 10 + [0]


@pytest.mark.parametrize("convert_times", [lambda times: times, lambda times: times.astype(str)])
def test_local_time_is_preserved_across_daylight_saving_time(convert_times):
    berlin = pd.date_range("2024-01-01 00:30", periods=60, freq="149h", tz="Europe/Berlin")
    columns = Columns.learn(make_frame(convert_times(berlin)))
    expected = columns.encode(make_frame(berlin.tz_localize(None)))[0]
    assert_array_equal(expected[:, -1], berlin.hour + 0.5)
    for input_values in (berlin, berlin.astype(str), berlin[:1]):
        assert_array_equal(
            columns.encode(make_frame(input_values))[0], expected[: len(input_values)]
        )


@pytest.mark.parametrize(
    ("training_values", "input_values"),
    [
        ([False, True], [0, 1]),
        ([False, True], ["0.0", "TRUE"]),
        ([0, 1], [False, True]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), ["2024-01-01", "2024-01-02"]),
    ],
)
def test_category_code_is_independent_of_dtype(training_values, input_values):
    columns = Columns.learn(make_frame(pd.Categorical(training_values)))
    assert columns.encode(make_frame(input_values))[1].tolist() == [[0], [1]]


def test_long_category_lists_are_serialized_as_tensors():
    table = make_frame(pd.Categorical([f"{'가' * 100} {i}" for i in range(5000)]))
    metadata, tensors = Columns.learn(table).pack()
    assert len(text := json.dumps(metadata)) < 1000
    restored = Columns.unpack(
        json.loads(text), safetensors.torch.load(safetensors.torch.save(tensors))
    )
    assert_array_equal(restored.encode(table)[1][:, 0], table["x"].cat.codes)
    with pytest.raises(ValueError, match="malformed"):
        Columns.unpack(metadata, {})


def test_version_1_migration_preserves_pooled_categories_and_utc_offset():
    defaults = {"left_out": "", "has_gaps": False, "low": 0, "high": 1e5, "date_order": None}
    shop = {"name": "shop", "kind": "category", "levels": ["a", "b"], "pooled": ["c", "d"]}
    when = {"name": "when", "kind": "date", "levels": [], "pooled": [], "date_parts": [0, 4]}
    version_1_columns = [
        defaults | shop | {"date_parts": [], "utc_offset": None},
        defaults | when | {"utc_offset": 3600},
    ]
    columns = Columns.unpack(
        migrate_columns_from_version_1({"columns": {"named": True, "columns": version_1_columns}})[
            "columns"
        ],
        {},
    )
    table = pd.DataFrame({"shop": ["b", "d", "new"], "when": "2024-07-01T12:00+02:00"})
    numbers, codes = columns.encode(table, warn=False)
    assert (codes[:, 0].tolist(), numbers[0, 1]) == ([1, 2, 2], 11)
