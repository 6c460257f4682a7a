"""An editor's completion offers the documented names, and no others."""

import re
from pathlib import Path

import mlp

PACKAGE = Path(mlp.__file__).parent


def test_completion_offers_only_documented_names():
    pages = [*(PACKAGE.parent / "docs").glob("*.md"), PACKAGE.parent / "README.md"]
    manual = " ".join(page.read_text(encoding="utf-8") for page in pages)
    in_code = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))))
    trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse")
    trainer.fit([1, 2], [1, 2], verbose=0)
    offered = {name for name in (*dir(mlp), *dir(trainer)) if not name.startswith("_")}

    assert {"fit", "fresh", "Dense", "plots"} <= offered and offered - in_code == set()
