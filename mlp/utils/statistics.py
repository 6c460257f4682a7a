"""Streaming column means and variances, for tables that may not fit in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

_CHUNK_CELLS = 1 << 18


def iterate_chunk_slices(n_rows: int, width: int) -> Iterator[slice]:
    """Yield slices that split `n_rows` rows into chunks of at most `_CHUNK_CELLS` cells."""
    chunk_size = max(1, _CHUNK_CELLS // max(1, width))
    return (slice(start, start + chunk_size) for start in range(0, n_rows, chunk_size))


def compute_mean_and_variance(chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the column means, biased variances and row count over `chunks` of rows.

    Values are shifted by the first row, so a constant column's variance is exactly zero.
    """
    row_count, shifted_sum, squared_sum = 0, np.zeros(1), np.zeros(1)
    for chunk in chunks:
        if not row_count:
            origin = chunk[0].astype(np.float64)
        shifted = chunk - origin
        shifted_sum = shifted_sum + shifted.sum(axis=0)
        squared_sum = squared_sum + np.einsum("ij,ij->j", shifted, shifted)
        row_count += len(chunk)
    shifted_mean = shifted_sum / row_count
    return (
        origin + shifted_mean,
        np.maximum(squared_sum / row_count - shifted_mean * shifted_mean, 0),
        row_count,
    )
