"""Convert pandas, Polars and Arrow inputs to pandas, and select columns by name.

pandas and narwhals are imported lazily, so array inputs need neither.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_PASSTHROUGH_LIBRARIES = ("builtins", "numpy", "pandas", "scipy", "torch")


def to_pandas(data: Any) -> Any:
    """Convert `data` to a pandas DataFrame or Series if it has names; otherwise return it as is.

    Converts the frames and series of any library that narwhals supports (Polars, Arrow and
    others), a dict of columns, a dict that is one row, a list of such rows, and a record array.

    >>> to_pandas({"a": 1, "b": "x"}).to_dict("list")
    {'a': [1], 'b': ['x']}
    """
    if isinstance(data, Mapping):
        return _convert_mapping(data)
    if _is_records(data):
        import pandas as pd

        return pd.DataFrame(data if isinstance(data, np.ndarray) else list(map(dict, data)))
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, np.ndarray) or _is_pandas(data) or library in _PASSTHROUGH_LIBRARIES:
        return data
    return _convert_with_narwhals(data)


def get_explicit_column_names(table: Any) -> list[str] | None:
    """Return a DataFrame's column names as strings, or None for the default labels 0, 1, 2."""
    labels = get_column_labels(table)
    return None if are_default_labels(labels) else labels


def get_column_labels(table: Any) -> list[str]:
    """Return a DataFrame's column labels as strings, or an empty list for an array."""
    return [str(column) for column in getattr(table, "columns", ())]


def are_default_labels(labels: Sequence[str]) -> bool:
    """Return whether `labels` are pandas's default labels 0, 1, 2, which are not column names."""
    return all(label == str(index) for index, label in enumerate(labels))


def select_columns_by_name(table: Any, required_names: Sequence[str], argument_name: str) -> Any:
    """Return the `required_names` columns of `table` in order, or all if it has no names."""
    table = to_pandas(table)
    is_series = _is_pandas(table) and table.ndim == 1
    if is_series and (len(required_names) > 1 or required_names[0] in table.index):
        table = table.to_frame().T  # A single row, as returned by `frame.iloc[i]`.
    names = get_column_labels(table)
    if names == list(required_names):
        return table
    counts = Counter(names)
    if missing := [name for name in required_names if name not in counts]:
        if are_default_labels(names) or are_default_labels(required_names):
            return table
        raise ValueError(
            f"{argument_name} lacks the column(s) {missing}, which the model was fitted on. "
            "Add them, or pass an array to match columns by position."
        )
    if duplicates := [name for name in required_names if counts[name] > 1]:
        raise ValueError(
            f"{argument_name} has several columns named {duplicates[0]!r}. Rename them."
        )
    index_by_name = {name: index for index, name in enumerate(names)}
    return table.iloc[:, [index_by_name[name] for name in required_names]]


def check_same_order(x: Any, other: Any, argument_name: str) -> None:
    """Raise if `x` and `other` are pandas objects with the same index in different orders."""
    if not (_is_pandas(x) and _is_pandas(other)) or x.index.equals(other.index):
        return
    if not (x.index.isin(other.index).all() and other.index.isin(x.index).all()):
        return  # The order of different label sets cannot be compared.
    fix = (
        f"Pass {argument_name}.loc[x.index]"
        if x.index.is_unique
        else "Shuffle or sort both together"
    )
    raise ValueError(
        f"x and {argument_name} have the same index in different orders, so their rows may "
        f"not belong together. {fix}, or pass {argument_name}.to_numpy() to match them by position."
    )


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def _is_records(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None and data.ndim == 1
    is_nonempty_list = isinstance(data, list | tuple) and len(data) > 0
    return is_nonempty_list and all(isinstance(row, Mapping) for row in data)


def _convert_mapping(data: Mapping[Any, Any]) -> Any:
    import pandas as pd

    if not any(map(pd.api.types.is_list_like, data.values())):
        return pd.DataFrame([dict(data)])
    return pd.DataFrame({name: to_pandas(column) for name, column in data.items()})


def _convert_with_narwhals(data: Any) -> Any:
    import narwhals as nw
    import pandas as pd

    if type(data).__name__ == "RecordBatch":  # `from_native` rejects Arrow record batches.
        data = nw.from_arrow(data, backend="pyarrow")
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.Series) and frame.dtype != nw.Array:  # An Array series is 2-D.
        return _convert_series(frame)
    if isinstance(frame, nw.DataFrame):
        return pd.DataFrame(
            {column.name: _convert_series(column) for column in frame.iter_columns()}, copy=False
        )
    return data


def _convert_series(column: Any) -> Any:
    """Convert a narwhals Series to pandas via NumPy: its `to_pandas` needs pyarrow for Polars."""
    import narwhals as nw
    import pandas as pd

    name, dtype = column.name or None, column.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return pd.Series(column.cast(nw.String).to_numpy(), name=name, dtype="category")
    if dtype == nw.Datetime and dtype.time_zone:
        # `to_numpy` returns UTC. Arrow's conversion needs the tz database, which Windows lacks.
        utc_times = column.to_numpy()
        return pd.Series(utc_times, name=name).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_nested():
        return pd.Series(column.to_list(), name=name, dtype=object)
    if dtype == nw.Decimal:
        column = column.cast(nw.Float64)
    return pd.Series(column.to_numpy(), name=name)
