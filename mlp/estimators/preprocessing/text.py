"""Text features: a ridge regression prediction and truncated SVD components of TF-IDF vectors.

The terms are word unigrams, word bigrams and character 2- to 4-grams. Character n-grams handle
scripts without spaces and heavily inflected languages.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.preprocessing.numeric_encoding import sample_indices
from mlp.utils.statistics import iterate_chunk_slices

_BUCKET_COUNT = 2**20  # Terms are hashed, so the model stores no vocabulary.
_MAX_TERMS = 100_000
_MAX_CHARACTERS = 5000  # Per text.
# Budget for character n-grams, which are taken from a prefix of each text.
_TOTAL_NGRAM_CHARACTERS = 6_000_000
_MIN_NGRAM_CHARACTERS = 30  # Minimum prefix length.
_SVD_COMPONENT_COUNT = 16
_SVD_SAMPLE_ROWS = 10_000
_PENALTIES = (0.1, 0.4, 1.6, 6.4)
_ITERATIONS = 16


@dataclass
class TextModel(ArrayRecord):
    run_characters: np.ndarray = declare_array("int64")  # One element: the n-gram prefix length.
    terms: np.ndarray = declare_array("int64")  # The used hash buckets, sorted.
    rarity: np.ndarray = declare_array("float32")  # Inverse document frequency per term.
    # Per term: ridge weights, then SVD components.
    values: np.ndarray = declare_array("float32", None)

    def is_consistent(self) -> bool:
        return len(self.terms) == len(self.rarity) == len(self.values)

    def transform(self, texts: np.ndarray) -> np.ndarray:
        indices, distinct = pd.factorize(texts)
        chunk_values = [
            self.compute_tfidf(_count_terms(distinct[chunk], int(self.run_characters[0])))
            @ self.values
            for chunk in iterate_chunk_slices(len(distinct), 100)
        ]
        return np.concatenate(chunk_values)[indices]

    def compute_tfidf(self, counts: Any) -> Any:
        """Return TF-IDF rows, with word and character terms L2-normalized separately."""
        from sklearn.preprocessing import normalize

        tfidf = counts[:, self.terms]
        tfidf.data = (1 + np.log(tfidf.data)) * self.rarity[tfidf.indices]
        n_words = self.terms.searchsorted(_BUCKET_COUNT)
        term_groups = tfidf[:, :n_words], tfidf[:, n_words:]
        return sparse.hstack(
            [normalize(group) if group.shape[1] else group for group in term_groups], "csr"
        )


class TextModelFitter:
    """Fits the TF-IDF and SVD of one text column, and ridge regressions on subsets of its rows."""

    def __init__(
        self, texts: np.ndarray, y: np.ndarray, tuning_split: tuple[np.ndarray, ...]
    ) -> None:
        """`tuning_split` holds the training and test indices for selecting the ridge penalty."""
        from sklearn.utils.extmath import randomized_svd

        self._text_indices, distinct = pd.factorize(texts)
        ngram_characters = max(_MIN_NGRAM_CHARACTERS, _TOTAL_NGRAM_CHARACTERS // len(distinct))
        counts = _count_terms(distinct, ngram_characters)
        entry_row_counts = np.bincount(self._text_indices).repeat(np.diff(counts.indptr))
        frequency = np.bincount(counts.indices, entry_row_counts, 2 * _BUCKET_COUNT)
        most_frequent = np.argsort(-frequency, kind="stable")[:_MAX_TERMS]
        terms = np.sort(most_frequent[: max(1, np.count_nonzero(frequency[most_frequent] > 1))])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequency[terms]))
        self._model = TextModel(np.array([ngram_characters]), terms, idf.astype("f4"), np.empty(0))
        self._tfidf = self._model.compute_tfidf(counts)
        sample = self._tfidf[sample_indices(np.arange(len(distinct)), _SVD_SAMPLE_ROWS)]
        self._svd_components = randomized_svd(
            sample, _SVD_COMPONENT_COUNT, n_iter=2, random_state=0
        )[2].T
        self._svd_features = self._tfidf @ self._svd_components
        self._penalty = self._select_penalty(y, *tuning_split)

    def fit(self, rows: np.ndarray, y: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
        """Return ridge weights fitted on `rows`, one array per array of row `weights`."""
        return self._fit_ridge(rows, y, weights, [self._penalty] * len(weights))

    def transform(self, ridge_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        texts = self._text_indices[rows]
        return np.hstack([self._tfidf[texts] @ ridge_weights, self._svd_features[texts]])

    def build_transformer(self, ridge_weights: np.ndarray) -> TextModel:
        self._model.values = np.hstack([ridge_weights, self._svd_components], dtype=np.float32)
        return self._model

    def _select_penalty(
        self, y: np.ndarray, train_indices: np.ndarray, test_indices: np.ndarray
    ) -> float:
        fits = self._fit_ridge(
            train_indices,
            y[train_indices],
            [np.ones(len(train_indices))] * len(_PENALTIES),
            _PENALTIES,
        )
        expected = y[test_indices] - y[train_indices].mean(axis=0)
        errors = [
            (((self._tfidf @ f)[self._text_indices[test_indices]] - expected) ** 2).sum()
            for f in fits
        ]
        return _PENALTIES[int(np.argmin(errors))]

    def _fit_ridge(
        self, rows: np.ndarray, y: np.ndarray, weights: list[np.ndarray], penalties: Any
    ) -> list[np.ndarray]:
        """Solve all ridge regressions as one batch, with one pass over the terms per iteration."""
        indices, text_count = self._text_indices[rows], self._tfidf.shape[0]
        weight_sums, sums = [], []  # By distinct text.
        for row_weights in weights:
            for column in (y - row_weights @ y / (row_weights.sum() or 1)).T:
                weight_sums.append(np.bincount(indices, row_weights, text_count))
                sums.append(np.bincount(indices, row_weights * column, text_count))
        solution = _solve_conjugate_gradient(
            self._tfidf,
            np.stack(weight_sums, axis=1, dtype=np.float32),
            np.stack(sums, axis=1, dtype=np.float32),
            np.repeat(penalties, y.shape[1]).astype(np.float32),
        )
        return np.hsplit(solution, len(weights))


def _solve_conjugate_gradient(
    x: Any, weight_sums: np.ndarray, sums: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Solve (x.T @ diag(weight_sums) @ x + penalties) @ w = x.T @ sums, column by column."""
    residual = x.T @ sums
    solution, direction = np.zeros_like(residual), residual.copy()
    squared_norm = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_ITERATIONS):
        product = x.T @ (weight_sums * (x @ direction)) + penalties * direction
        step = squared_norm / (np.einsum("ij,ij->j", direction, product) + 1e-20)
        solution += step * direction
        residual -= step * product
        squared_norm, previous_norm = np.einsum("ij,ij->j", residual, residual), squared_norm
        direction = residual + squared_norm / (previous_norm + 1e-20) * direction
    return solution


def _count_terms(texts: np.ndarray, ngram_characters: int) -> Any:
    """Return sparse term counts per text: the word buckets, then the character n-gram buckets."""
    from sklearn.feature_extraction.text import HashingVectorizer

    options = {
        "n_features": _BUCKET_COUNT,
        "alternate_sign": False,
        "norm": None,
        "dtype": np.float32,
    }
    words = HashingVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), **options)
    character_ngrams = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), **options)
    counts = [
        words.transform(text[:_MAX_CHARACTERS] for text in texts),
        character_ngrams.transform(
            text[: min(ngram_characters, _MAX_CHARACTERS)] for text in texts
        ),
    ]
    return sparse.hstack(counts, "csr")
