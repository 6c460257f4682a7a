"""Convert user inputs to validated arrays, and select rows without copying the table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from mlp.data.frames import (
    check_same_order,
    get_explicit_column_names,
    select_columns_by_name,
    to_pandas,
)
from mlp.data.schema import Schema
from mlp.utils.statistics import iterate_chunk_slices

_ESTIMATOR_HINT = "mlp.MLPClassifier and mlp.MLPRegressor take such tables as they are."
_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)
_MAX_ROUNDING_FRACTION = 0.01  # Of float32 rounding error, relative to the column's std.
_FLOAT64_NOISE = 1e-13  # A std below this fraction of the values is float64 rounding error.
_PRECISION_SAMPLE_SIZE = 1000


@dataclass
class Rows:
    """A row subset. `x` is the full table; `index`, `y` and `weights` have one entry per row."""

    x: np.ndarray
    index: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    # Copies of `x` on other devices, shared by all subsets of one table.
    uploads: dict[torch.device, torch.Tensor] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, indices: np.ndarray) -> "Rows":
        """Select rows by an index array. The copies are contiguous, as the kernels require."""
        weights = None if self.weights is None else self.weights[indices]
        return Rows(self.x, self.index[indices], self.y[indices], weights, self.uploads)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "uploads"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copy joblib's read-only memory maps, which the kernels accept only for `x`."""
        copies = {name: np.array(a) for name, a in state.items() if name != "x" and a is not None}
        vars(self).update(state, **copies, uploads={})

    def iterate_input_chunks(self) -> Iterator[np.ndarray]:
        """Yield the selected rows of `x` in float32 chunks."""
        for chunk in iterate_chunk_slices(len(self), self.x.shape[1]):
            yield self.x[self.index[chunk]].astype(np.float32, copy=False)


def concatenate_rows(subsets: list[Rows]) -> Rows:
    """Concatenate subsets of one table. Either all or none of them must have weights."""
    first = subsets[0]
    assert all(subset.x is first.x for subset in subsets)
    if len(subsets) == 1:
        return first
    index, y = np.concatenate([p.index for p in subsets]), np.concatenate([p.y for p in subsets])
    weights = [subset.weights for subset in subsets if subset.weights is not None]
    return Rows(first.x, index, y, np.concatenate(weights) if weights else None, first.uploads)


def convert_to_rows(x: Any, y: Any, sample_weight: Any, schema: Schema) -> Rows:
    """Validate `x`, `y` and `sample_weight` against `schema`, and return them as `Rows`."""
    inputs = convert_inputs(x, schema)
    has_multiple_targets = schema.targets and len(schema.targets) > 1
    named_y = _align_columns(y, schema.targets if has_multiple_targets else None, "y")
    targets = _to_float_array(named_y, "y")
    targets = targets[:, None] if targets.ndim == 1 else targets
    if targets.ndim != 2 or len(targets) != len(inputs):
        raise ValueError(
            f"x has {len(inputs)} rows, so y must be shaped ({len(inputs)},) or "
            f"({len(inputs)}, outputs), but it is {targets.shape}."
        )
    _check_finite(targets, "y", named_y)
    check_same_order(x, y, "y")
    check_same_order(x, sample_weight, "sample_weight")
    weights = None if sample_weight is None else convert_sample_weight(sample_weight, len(inputs))
    return Rows(inputs, np.arange(len(inputs)), np.array(targets, np.float32, order="C"), weights)


def convert_inputs(x: Any, schema: Schema) -> np.ndarray:
    """Return `x` as a finite (rows, columns) array, in the order of the model's columns."""
    x = _align_columns(x, schema.columns, "x")
    if isinstance(x, tuple | list) and len(x) in range(1, 9) and _are_tables(x, schema):
        if len(x) > 1:
            raise ValueError(
                f"x holds {len(x)} tables, but a model here has one input. Join their columns, "
                "with np.hstack or pd.concat(axis=1)."
            )
        return convert_inputs(x[0], schema)
    array = _to_float_array(x, "x")
    shape = schema.row_shape or ()
    if len(shape) > 1 and _squeeze_shape(array.shape[1:]) == _squeeze_shape(shape):
        array = array.reshape(len(array), math.prod(shape))
    if array.ndim == 1 and array.size:
        array = array[:, None] if schema.n_inputs in (1, None) else array[None]
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"x must be a table with rows and columns, but its shape is {array.shape}. "
            "For multidimensional rows, pass their shape as input_dim and start with Flatten()."
        )
    if schema.n_inputs not in (None, array.shape[1]):
        raise ValueError(
            f"The model takes {schema.n_inputs} inputs, but x has {array.shape[1]} columns. "
            "Check that x holds every input and not the target."
        )
    _check_finite(array, "x", x)
    return array


def check_precision(data: Any, argument_name: str, names: list[str] | None = None) -> None:
    """Raise if float32 rounding destroys the variation of a column, such as timestamps.

    `data` must be numeric. In a frame, only the columns in `names` are checked.
    """
    if getattr(data, "dtype", None) in (np.float32, torch.float32):
        return
    data = _align_columns(data, names, argument_name)
    sample_slice = slice(None, None, 1 + len(data) // _PRECISION_SAMPLE_SIZE)
    sample = data.iloc[sample_slice] if hasattr(data, "iloc") else data[sample_slice]
    sample = sample.detach().cpu().double() if isinstance(sample, torch.Tensor) else sample
    exact = np.asarray(sample, float).reshape(len(sample), -1)
    rounding_std, column_std = (exact - exact.astype(np.float32)).std(axis=0), exact.std(axis=0)
    loses_precision = (rounding_std > _MAX_ROUNDING_FRACTION * column_std) & (
        column_std > _FLOAT64_NOISE * abs(exact[0])
    )
    if loses_precision.any():
        column, names = int(loses_precision.argmax()), get_explicit_column_names(data)
        name = repr(names[column]) if names else getattr(data, "name", None) or column
        raise ValueError(
            f"Column {name} of {argument_name} varies by about {column_std[column]:.3g} around "
            f"{exact[0, column]:.10g}, which float32 cannot tell apart. "
            "Subtract a constant from it, such as its smallest value."
        )


def _are_tables(items: tuple | list, schema: Schema) -> bool:
    """Return whether `items` are separate tables, as for a multi-input Keras model, not rows."""
    row_ndim = len(schema.row_shape or (1,))
    return all(getattr(item, "ndim", 0) > row_ndim for item in items)


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def convert_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Validate `sample_weight`, and return it as a float32 array shaped (n_rows,)."""
    weights = _to_float_array(to_pandas(sample_weight), "sample_weight")
    if weights.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"sample_weight needs one value for each of {n_rows} rows, "
            f"but its shape is {weights.shape}."
        )
    _check_finite(weights.reshape(-1, 1), "sample_weight", None)
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero.")
    return np.array(weights.ravel(), np.float32)


def _align_columns(data: Any, names: list[str] | None, argument_name: str) -> Any:
    """Convert a frame to pandas and select the columns in `names`, if any. Arrays are unchanged."""
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        return data
    return select_columns_by_name(data, names, argument_name) if names else to_pandas(data)


def _to_float_array(data: Any, argument_name: str) -> np.ndarray:
    """Convert `data` to a float32 array. A float64 memory map is not copied or converted."""
    if type(data) is np.ndarray and data.dtype == _FLOAT_DTYPES[0] and data.flags.c_contiguous:
        return ensure_aligned(data)
    if isinstance(data, np.memmap) and data.dtype in _FLOAT_DTYPES:
        return ensure_aligned(np.asarray(data))
    if isinstance(data, torch.Tensor):
        data = data.detach().to("cpu", None if data.is_complex() else torch.float32).numpy()
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float32), np.nan)
    elif hasattr(data, "toarray"):
        raise TypeError(f"{argument_name} is a sparse matrix. Pass {argument_name}.toarray().")
    elif data is None:
        raise ValueError(f"{argument_name} is missing.")
    _check_numeric_dtypes(data, argument_name)
    try:
        with np.errstate(over="ignore"):  # Reported later, as infinite, with its row.
            if hasattr(data, "iloc"):
                data = data.to_numpy(np.float32, na_value=np.nan)
            return ensure_aligned(np.asarray(data, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{argument_name} must hold only numbers, in rows of equal length ({error}). "
            f"{_ESTIMATOR_HINT}"
        ) from None


def ensure_aligned(array: np.ndarray) -> np.ndarray:
    """Return `array` if it is an aligned float array, and otherwise a float32 copy.

    The kernels and torch require strides that are multiples of the item size. A field of packed
    records, or an array at an unaligned file offset, is not valid for them.
    """
    has_element_strides = math.gcd(*array.strides) % array.itemsize == 0
    if has_element_strides and array.flags.aligned and array.dtype in _FLOAT_DTYPES:
        return array
    with np.errstate(over="ignore"):
        return np.array(array, np.float32, order="C")


def _check_numeric_dtypes(data: Any, argument_name: str) -> None:
    """Raise for string columns, and for complex or time dtypes, which NumPy would cast silently."""
    if not hasattr(data, "columns"):
        if getattr(getattr(data, "dtype", None), "kind", "f") in "cmM":
            raise ValueError(f"{argument_name} holds {data.dtype} values, not real numbers.")
        return
    for column_index, dtype in enumerate(data.dtypes):
        kind = getattr(dtype, "kind", "f")
        has_strings = kind in "OU" and any(isinstance(v, str) for v in data.iloc[:, column_index])
        if kind in "cmM" or has_strings:
            raise ValueError(
                f"Column {data.columns[column_index]!r} of {argument_name} is not numeric "
                f"(its type is {dtype}). Encode or drop it; {_ESTIMATOR_HINT}"
            )


def _check_finite(array: np.ndarray, argument_name: str, source: Any) -> None:
    is_small = array.size < 4096 and array.itemsize == 4  # Fast path for single-row latency.
    if is_small and np.count_nonzero(np.isfinite(array)) == array.size:
        return
    for chunk in iterate_chunk_slices(*array.shape):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[chunk].astype(np.float32, copy=False))
        if not finite.all():
            row, column = np.argwhere(~finite)[0] + (chunk.start, 0)
            names = get_explicit_column_names(source)
            location = f"row {row}, column {repr(names[column]) if names else column}"
            is_missing = math.isnan(array[row, column])
            problem = "NaN (missing)" if is_missing else "infinite, or too large for float32,"
            raise ValueError(
                f"{argument_name} is {problem} at {location}. "
                "Fill or drop such values; the estimators fill missing values in x by themselves."
            )
