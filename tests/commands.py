"""What the tests of the commands share."""

import io
import sys

import numpy as np
import pandas as pd

FAST_CLI_OPTIONS = " --epochs 3 --ensemble-size 1 --hidden 8 --device cpu"
TRAIN_CLI_OPTIONS = FAST_CLI_OPTIONS + " --no-plots"
COMMAND = [sys.executable, "-m", "mlp"]


def make_house_table(n=60):
    rng = np.random.default_rng(0)
    area, zone = rng.uniform(30, 200, n).round(1), rng.choice(["01", "02", "10"], n)
    columns = {"Id": [f"{i:03}" for i in range(n)], "area": area, "zone": zone}
    return pd.DataFrame(columns | {"rooms": rng.integers(1, 5, n), "price": area * 1000 + 0.5})


def write_frame_csv(frame, name, **options):
    frame.to_csv(name, index=False, **options)


def parse_stdout_csv(result):
    return pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False)
