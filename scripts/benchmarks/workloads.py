"""The work that every tool is given: the tutorials' networks, a large one, and drawn shapes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "data"
NAMES = ("sonar", "wine", "boston_kfold", "boston_deep", "large", "images_512", "images_100")


@dataclass
class Workload:
    """A ReLU network, trained once for each pair of training and held-out rows."""

    x: np.ndarray
    y: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]
    hidden: tuple[int, ...]
    loss: str  # "mse", "bce" or "sparse_categorical_crossentropy".
    epochs: int
    batch_size: int
    optimizer: str = "adam"
    learning_rate: float = 0.001
    validates: bool = True  # After every epoch, and not just at the end.
    dropout: float = 0.0
    batch_norm: bool = False
    watches: bool = False  # Computes a metric, and keeps the weights of the best epoch.

    @property
    def units(self) -> int:
        return 1 if self.loss in ("mse", "bce") else int(self.y.max()) + 1

    @property
    def activation(self) -> str | None:
        return {"mse": None, "bce": "sigmoid"}.get(self.loss, "softmax")

    @property
    def metrics(self) -> list[str]:
        return ["mae" if self.loss == "mse" else "accuracy"] if self.watches else []

    def __str__(self) -> str:
        widths = "-".join(map(str, (self.x.shape[1], *self.hidden, self.units)))
        extras = {"dropout": self.dropout, "batch norm": self.batch_norm, "callbacks": self.watches}
        return ", ".join([widths, f"batch {self.batch_size}", *filter(extras.get, extras)])


def make(name: str) -> Workload:
    """Return one of NAMES, or for a number the shape drawn from that seed."""
    if name == "sonar":
        x, y = _read("sonar")
        return Workload(x, y, _folds(208, 5), (24, 10), "bce", 200, 10, validates=False)
    if name == "wine":
        x, y = _read("wine")
        return Workload(x, y, _holdout(3897, 1300), (30, 12, 8), "bce", 2000, 500)
    if name == "boston_kfold":
        x, y = _read("boston")
        return Workload(x, y, _folds(404, 4), (64, 64), "mse", 100, 1, "rmsprop")
    if name == "boston_deep":
        x, y = _read("boston")
        return Workload(x, y, _holdout(282, 122), (100, 64, 32), "mse", 300, 32, "adam", 0.01)
    if name == "large":
        x, y = generate(220_000, 100, "mse")
        return Workload(x, y, _holdout(200_000, 20_000), (256, 256), "mse", 3, 1024)
    if name in ("images_512", "images_100"):  # Shaped like the tutorials' networks for digits.
        loss, batch_size = "sparse_categorical_crossentropy", 128 if name == "images_512" else 32
        x = np.random.default_rng(0).random((70_000, 784), np.float32)
        y = x[:, :10].argmax(1).astype(np.float32)
        return Workload(x, y, _holdout(60_000, 10_000), (int(name[-3:]),), loss, 2, batch_size)
    return _draw(np.random.default_rng(int(name)))


def generate(n_rows: int, n_inputs: int, loss: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n_rows, n_inputs), np.float32)
    value = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * rng.standard_normal(n_rows, np.float32)
    edges = [0.0] if loss == "bce" else [-1.5, -0.8, -0.3, 0.3, 0.8, 1.5]
    return x, value if loss == "mse" else np.digitize(value, edges).astype(np.float32)


def _draw(rng: np.random.Generator) -> Workload:
    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    width, batch_size, n_inputs = between(8, 1024), between(1, 4096), between(4, 256)
    hidden = (width, *(between(max(8, width // 2), width) for _ in range(rng.integers(3))))
    loss = str(rng.choice(["mse", "bce", "sparse_categorical_crossentropy"]))
    weights = np.dot((n_inputs, *hidden[:-1]), hidden)
    steps = int(np.clip(2e9 / (weights * (batch_size + 30)), 4, 100))
    n_train = steps * batch_size + (batch_size // 3 if batch_size > 5 else 0)
    n_held = max(20, n_train // 5)
    work = Workload(
        *generate(n_train + n_held, n_inputs, loss),
        _holdout(n_train, n_held),
        hidden,
        loss,
        4,
        batch_size,
    )
    work.optimizer = str(rng.choice(["adam", "rmsprop"]))
    work.dropout, work.watches = float(rng.choice([0, 0.2])), rng.random() < 0.5
    work.batch_norm = batch_size > 5 and rng.random() < 0.4  # PyTorch refuses a batch of one row.
    return work


def _read(name: str) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(DATA / f"{name}.csv", np.float32, delimiter=",", skiprows=1)
    table = np.random.default_rng(0).permutation(table)
    x = table[:, :-1]
    return (x - x.mean(axis=0)) / x.std(axis=0), table[:, -1].copy()


def _holdout(n_train: int, n_held: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(np.arange(n_train), np.arange(n_train, n_train + n_held))]


def _folds(n_rows: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = np.arange(n_rows)
    return [(np.setdiff1d(rows, held), held) for held in np.array_split(rows, count)]
