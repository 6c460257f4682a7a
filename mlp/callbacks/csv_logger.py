"""Logging every epoch to a CSV file."""

import csv
import os
from typing import Self

from mlp.callbacks.base import Callback
from mlp.callbacks.history import Logs
from mlp.callbacks.rates import get_added_log_names
from mlp.callbacks.templates import require_fold_field
from mlp.utils.atomic_write import PathLike, check_writable
from mlp.utils.validation import validate_boolean


class CSVLogger(Callback):
    """Write a row per epoch: `epoch`, from 0, then the logs in alphabetical order.

    Args:
        filename: The file to write.
        separator: Default ",".
        append: Append to an existing file instead of replacing it. Default False.

    >>> callbacks = [CSVLogger("history.csv")]
    """

    def __init__(self, filename: PathLike, separator: str = ",", append: bool = False) -> None:
        self.filename, self.append = os.fspath(filename), validate_boolean("append", append)
        if not isinstance(separator, str) or len(separator) != 1:
            raise ValueError(f"separator must be one character, but is {separator!r}.")
        self.separator = separator

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        check_writable(self.filename)
        self._expected_columns = {*log_names, *get_added_log_names(self, callbacks)}
        self._columns: list[str] = []
        if self.append and os.path.exists(self.filename):
            with open(self.filename, encoding="utf-8-sig", newline="") as file:
                self._columns = next(csv.reader(file, delimiter=self.separator), [])
            if self._columns and (missing := sorted(self._expected_columns - set(self._columns))):
                raise ValueError(
                    f"Cannot append: {self.filename} has no column for {missing}. Use a new file."
                )

    def copy_for_fold(self, fold: int) -> Self:
        require_fold_field(self.filename)
        clone = super().copy_for_fold(fold)
        clone.filename = self.filename.format(fold=fold)
        return clone

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        is_new_file = not self._columns
        self._columns = self._columns or ["epoch", *sorted(self._expected_columns | set(logs))]
        with open(self.filename, "w" if is_new_file else "a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns, "NA", "ignore", delimiter=self.separator)
            if is_new_file:
                writer.writeheader()
            writer.writerow({**logs, "epoch": epoch})
