"""High-cardinality categories, feature crosses, text features and large tables."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from quick import Classifier, FullRegressor, Regressor
from sklearn.linear_model import Ridge

import mlp
from mlp.estimators.ensemble import networks
from mlp.estimators.preprocessing.text import TextModelFitter

pytestmark = pytest.mark.filterwarnings("ignore::mlp.utils.exceptions.OutOfDistributionWarning")

WORDS = {
    "English": ("great lovely superb", "awful broken poor", "the box came today and it was a"),
    "Korean": (
        "좋아요 훌륭합니다 만족해요",
        "별로예요 실망입니다 나빠요",
        "배송이 제품은 오늘 정말 그리고 가격도",
    ),
    "Chinese": ("很好 满意 喜欢", "太差 失望 坏了", "这个 东西 今天 收到 包装 真的"),
}


def make_reviews(language, n_rows, seed):
    rng = np.random.default_rng(seed)
    good, bad, neutral = (words.split() for words in WORDS[language])
    liked, space = rng.random(n_rows) < 0.5, "" if language == "Chinese" else " "
    texts = [
        space.join(
            rng.permutation([rng.choice(good if is_positive else bad), *rng.choice(neutral, 7)])
        )
        for is_positive in liked
    ]
    return pd.DataFrame({"review": texts}), liked


def make_shops(seed):
    rng, shop = np.random.default_rng(seed), np.tile(np.arange(300), 10)
    x = pd.DataFrame({"shop": [f"s{index}" for index in shop], "price": rng.normal(size=3000)})
    effects = np.random.default_rng(9).normal(0, 5, 300)
    return x, effects[shop] + 2 * x.price + 0.9 * rng.normal(size=3000)


def test_high_cardinality_category_is_learned_and_saved(tmp_path):
    FullRegressor(epochs=15).fit(*make_shops(0)).save(tmp_path / "m.safetensors")
    model = mlp.load(tmp_path / "m.safetensors")
    assert model.score(*make_shops(1)) > 0.95
    assert model.oof_score_ == pytest.approx(model.score(*make_shops(1)), abs=0.02)
    assert model.predict({"shop": "new", "price": 0.0})[0] == pytest.approx(0, abs=1.5)


def test_feature_cross_search_finds_interaction():
    rng = np.random.default_rng(0)
    user, genre = rng.integers(0, 150, 8000), rng.integers(0, 4, 8000)
    x = pd.DataFrame({"user": user, "genre": genre}).astype("category")
    y = rng.normal(size=(150, 4))[user, genre] + 0.3 * rng.normal(size=8000)
    assert Regressor(epochs=5).fit(x[:6000], y[:6000]).score(x[6000:], y[6000:]) > 0.85


@pytest.mark.parametrize("language", WORDS)
def test_a_table_of_only_text_is_learned_and_saved(language, tmp_path):
    model, (x, liked) = (
        Classifier().fit(*make_reviews(language, 300, 0)),
        make_reviews(language, 200, 1),
    )
    assert model.score(x, liked) > 0.95
    model.save(tmp_path / "m.safetensors")
    x.loc[:1, "review"] = [None, "???"]
    loaded = mlp.load(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    np.testing.assert_allclose(loaded.predict_proba(x[:1]), model.predict_proba(x)[:1], atol=1e-6)


def test_text_ridge_matches_sklearn():
    x, liked = make_reviews("English", 200, 0)
    texts, y, rows = x.review.to_numpy(object), liked[:, None] * 1.0, np.arange(200)
    fitter = TextModelFitter(texts, y, (rows[:150], rows[150:]))
    (ridge,) = fitter.fit(rows, y, [np.ones(200)])
    terms = fitter._tfidf[fitter._text_indices].toarray()
    expected = Ridge(fitter._penalty, fit_intercept=False).fit(terms, y - y.mean()).predict(terms)
    np.testing.assert_allclose(
        fitter.build_transformer(ridge).transform(texts)[:, 0], expected, atol=0.03
    )


def test_predict_proba_peak_memory_is_close_to_output_size():
    rng = np.random.default_rng(0)
    model = Classifier(hidden=4, epochs=1).fit(rng.normal(size=(900, 2)), np.arange(900) % 300)
    x = rng.normal(size=(20_000, 2))
    tracemalloc.start()
    size = model.set_params(n_jobs=1).predict_proba(x).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * size


def test_large_table_is_trained_in_chunks(monkeypatch):
    for name in ("MAX_UNCHUNKED_ELEMENTS", "CHUNK_ELEMENTS"):
        monkeypatch.setattr(networks, name, 50_000)
    model = Regressor(epochs=15).fit(*make_shops(0))
    assert len(model.ensemble_.networks[0].history.epoch) == 1
    assert model.score(*make_shops(1)) > 0.95


def test_trial_selects_more_epochs_for_low_noise_target():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (5000, 3))
    epochs = [
        mlp.MLPRegressor(8, random_state=0, device="cpu").fit(x, y).learning_curve_.params["epochs"]
        for y in (x[:, 0] + 3 * rng.normal(size=5000), np.sin(x[:, 0] * x[:, 1]) * x[:, 2])
    ]
    assert epochs[1] > 2 * epochs[0]
