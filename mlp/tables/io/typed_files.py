"""Chunked readers for Parquet and JSON, whose values are already typed."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pandas as pd


def read_parquet_chunks(path: Path, chunk_size: int | None) -> Iterator[pd.DataFrame]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise ValueError("Parquet files require pyarrow: pip install pyarrow") from None
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(chunk_size) if chunk_size else [file.read()]:
                frame = batch.to_pandas()
                has_no_key = all(name in (None, *frame) for name in frame.index.names)
                yield frame.reset_index(drop=has_no_key)
    except (ArrowException, OSError) as error:
        raise ValueError(f"The file is corrupt or not Parquet ({error}). Save it again.") from error


def read_json_chunks(path: Path, chunk_size: int | None) -> Iterator[pd.DataFrame]:
    """Yield frames of `chunk_size` rows. Nested objects are flattened to names like "a.b"."""
    with path.open(encoding="utf-8-sig") as file:
        try:
            rows = _iterate_json_rows(file)
            while chunk := list(islice(rows, chunk_size)):
                if not all(isinstance(row, dict) for row in chunk):
                    raise ValueError("a row is not an object")
                yield pd.json_normalize(chunk)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"The file is not JSON with an object for each row ({error}). Export it again."
            ) from error


def _iterate_json_rows(file: IO[str]) -> Iterator[Any]:
    """Iterate over the rows of JSON Lines, a list of objects, or an object of columns."""
    lines = filter(str.strip, file)
    first_lines = list(islice(lines, 2))
    if len(first_lines) != 1 and all(
        line.strip()[0] == "{" and len(line.strip()) > 1 for line in first_lines
    ):
        return map(json.loads, chain(first_lines, lines))
    document = json.loads("".join(chain(first_lines, lines)))
    if isinstance(document, dict) and all(
        isinstance(value, list | dict) for value in document.values()
    ):
        document = pd.DataFrame(document).to_dict("records")
    return iter(document if isinstance(document, list) else [document])
