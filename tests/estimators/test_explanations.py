"""Shapley value attributions."""

import numpy as np
import pandas as pd
import pytest
from quick import Classifier, FullRegressor, Regressor
from scipy.special import logit


def make_attribution_data(n_rows, seed):
    """Return a table, and the true attribution of each column."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 5)), columns=["a", "b", "c", "d", "idle"])
    x["colour"] = rng.choice(["red", "green", "blue"], n_rows)
    x["sold"] = pd.Timestamp("2020-01-06") + pd.to_timedelta(rng.integers(0, 700, n_rows), "D")
    x["same"] = 1
    attributions = {
        "a": 3 * x.a,
        "b": x.b**2 - 4 / 3,
        "c": x.c * x.d / 2,  # An interaction is attributed equally.
        "d": x.c * x.d / 2,
        "colour": 3 * (x.colour == "red") - 1,
        "sold": 2 * (x.sold.dt.day_of_week > 4) - 4 / 7,
    }
    return x, pd.DataFrame(attributions).reindex(columns=x.columns, fill_value=0)


def test_attributions_match_known_function_and_sum_to_prediction():
    x, true_attributions = make_attribution_data(1500, 0)
    model = FullRegressor(hidden=(64, 32), ensemble_size=2).fit(
        x, 10 + true_attributions.sum(axis=1)
    )
    x, true_attributions = (part[100:] for part in make_attribution_data(200, 1))
    attributions = model.explain(x)
    assert attributions.index.equals(x.index) and attributions.columns.equals(x.columns)
    assert (attributions - true_attributions).abs().mean().max() < 0.15 and not attributions[
        "same"
    ].any()
    np.testing.assert_allclose(
        attributions.sum(axis=1) + attributions.attrs["base_value"], model.predict(x)
    )
    np.testing.assert_allclose(model.explain(x[5:6]), attributions[5:6], atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_is_explained_in_log_odds(n_classes):
    x, true_attributions = make_attribution_data(200, 0)
    model = Classifier().fit(x, pd.qcut(true_attributions.sum(axis=1), n_classes, labels=False))
    x, log_odds = x[:5], logit(model.predict_proba(x[:5]))
    default = log_odds[:, 1] if n_classes == 2 else log_odds.max(axis=1)
    for output, expected in ((None, default), (0, log_odds[:, 0])):
        attributions = model.explain(x, output)
        total = attributions.sum(axis=1) + attributions.attrs["base_value"]
        np.testing.assert_allclose(total, expected, atol=1e-4)
    with pytest.raises(ValueError, match="must be one of"):
        model.explain(x, "other")


def test_text_and_one_of_several_targets_are_explained():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"note": rng.choice(["very late", "on time"], 200), "n": rng.random(200)})
    y = pd.DataFrame({"fine": 9 * (x.note == "very late") + x.n, "other": x.n**2})
    model = Regressor(text=["note"], epochs=40).fit(x, y)
    attributions = model.explain(x, "fine")
    assert np.ptp(attributions.note) == pytest.approx(9, abs=1)
    assert model.permutation_importance(x, y).index[0] == "note"
    with pytest.raises(ValueError, match="'fine', 'other'"):
        model.explain(x)
