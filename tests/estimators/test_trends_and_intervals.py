"""Trend extrapolation and prediction interval coverage."""

import numpy as np
import pandas as pd
import pytest
from quick import FullRegressor, Regressor, measure_coverage

import mlp
from mlp.utils.exceptions import OutOfDistributionWarning


def test_linear_extrapolation_widens_intervals_and_ignores_extreme_outliers():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (400, 1))
    model = FullRegressor().fit(x, 2 * x[:, 0] + rng.normal(size=400) - 50)
    probe_rows = np.array([[50], [120], [200], [-100]])
    np.testing.assert_allclose(model.predict(probe_rows), 2 * probe_rows[:, 0] - 50, rtol=0.05)
    assert measure_coverage(model, probe_rows[1:], 2 * probe_rows[1:, 0] - 50) == 1
    assert (np.diff(np.diff(model.predict_interval(probe_rows[:3])).ravel()) > 10).all()
    with pytest.warns(OutOfDistributionWarning, match="1000000000"):
        assert -50 < model.predict([[1e9]])[0] < 160


def test_saturated_curve_extrapolates_as_constant():
    x = np.random.default_rng(0).uniform(0, 100, (400, 1))
    model = FullRegressor().fit(x, np.minimum(x[:, 0], 40))
    assert model.predict([[200]])[0] == pytest.approx(40, abs=3)


@pytest.mark.parametrize("as_dates", [True, False])
def test_two_years_of_trend_and_season_forecast_the_next_two(as_dates, tmp_path):
    day = np.arange(1460)
    noise = np.random.default_rng(0).normal(0, 2, 1460)
    y = 100 + 0.1 * day + 10 * np.sin(2 * np.pi * day / 365.25) + noise
    x = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1460) if as_dates else day})
    Regressor(time="day").fit(x[:730], y[:730]).save(tmp_path / "m.safetensors")
    model = mlp.load(tmp_path / "m.safetensors")
    assert model.evaluate(x[730:], y[730:])["rmse"] < 3
    assert model.oof_scores_["rmse"] == pytest.approx(2, abs=0.5)
    assert measure_coverage(model, x[730:], y[730:]) > 0.88
    widths = np.diff(model.predict_interval(x[730:]))
    assert widths[-1] > 1.5 * widths[0]


def test_multiplicative_seasonality_is_extrapolated():
    rng, month = np.random.default_rng(0), np.arange(144)
    season = np.array([9, 8, 10, 10, 10, 11, 13, 13, 11, 9, 8, 9])[month % 12]
    y = (12 + 0.25 * month) * season * rng.normal(1, 0.02, 144)
    x = pd.DataFrame({"month": pd.date_range("1949-01", periods=144, freq="MS").strftime("%Y-%m")})
    model = Regressor(time="month").fit(x[:108], y[:108])
    assert np.abs(model.predict(x[108:]) / y[108:] - 1).mean() < 0.04
    assert measure_coverage(model, x[108:], y[108:]) > 0.85


def test_per_series_drift_is_extrapolated():
    rng, month, shop = np.random.default_rng(0), np.arange(60).repeat(8), np.tile(np.arange(8), 60)
    x = pd.DataFrame({"month": month, "shop": [f"s{index}" for index in shop]})
    y = 200 + (shop - 3) * month / 2 + rng.normal(size=480)
    model = FullRegressor(time="month").fit(x[:384], y[:384])
    assert model.evaluate(x[384:], y[384:])["rmse"] < 4  # A constant forecast gives 8.
    assert model.learning_curve_["val_rmse"][-1] == pytest.approx(model.oof_scores_["rmse"])


def test_final_model_trains_on_latest_rows_and_damps_ended_trend():
    rng, day = np.random.default_rng(0), np.arange(600)
    x = pd.DataFrame({"day": day, "offer": (day > 450) & (day % 2 == 0)})
    y = np.minimum(day, 150) / 10 + 8 * x.offer + 0.3 * rng.normal(size=600)
    model = FullRegressor(time="day").fit(x[:500], y[:500])
    assert model.evaluate(x[500:], y[500:])["rmse"] < 1


@pytest.mark.parametrize(
    ("time", "message"), [("days", "days"), ("name", "dates or numbers"), ("gap", "every row")]
)
def test_invalid_time_column_is_rejected(time, message):
    x = pd.DataFrame({"day": range(20), "name": ["a", "b"] * 10, "gap": [*range(19), None]})
    with pytest.raises(ValueError, match=message):
        Regressor(time=time).fit(x, np.arange(20) % 3)


def test_intervals_cover_each_segment_under_heteroscedastic_noise():
    def make_segments(n_rows, seed):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.normal(size=(n_rows, 3))).add_prefix("x")
        x["calm"] = rng.random(n_rows) < 0.5
        return x, 3 * x.x0 + rng.normal(size=n_rows) * np.where(x.calm, 0.2, 3)

    model, (x, y) = FullRegressor(epochs=25).fit(*make_segments(2000, 0)), make_segments(4000, 1)
    for rows in (x.calm, ~x.calm):
        assert measure_coverage(model, x[rows], y[rows]) == pytest.approx(0.9, abs=0.05)
