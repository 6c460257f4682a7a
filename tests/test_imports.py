"""Imports follow the layer order, and slow libraries are imported lazily."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import mlp

PACKAGE = Path(mlp.__file__).parent
LAYER_ORDER = [
    "cli __main__",
    "serialization",
    "keras",
    "plots",
    "estimators",
    "tables",
    "model_selection",
    "training",
    "serialization.keras_format",
    "callbacks",
    "engines",
    "network",
    "layers losses optimizers metrics",
    "activations constraints regularizers initializers",
    "serialization.container",
    "data",
    "utils",
]


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def iterate_imports(node):
    for child in ast.walk(node):
        if isinstance(child, ast.ImportFrom):
            yield from ((child.module, alias.name) for alias in child.names)
        elif isinstance(child, ast.Import):
            yield from ((alias.name, "") for alias in child.names)


def get_layer_index(module):
    for index, packages in reversed(list(enumerate(LAYER_ORDER))):  # A subpackage may be lower.
        if any(f"{module}.".startswith(f"mlp.{package}.") for package in packages.split()):
            return index
    assert module == "mlp", f"{module} is missing from LAYER_ORDER"
    return len(LAYER_ORDER)


def test_imports_follow_the_layer_order_and_are_acyclic():
    trees = {get_module_name(path): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
    graph = {
        module: {f"{a}.{b}" if f"{a}.{b}" in trees else a for a, b in iterate_imports(tree)}
        & {*trees}
        for module, tree in trees.items()
    }
    graph["mlp"] = set()  # It names the exports, and imports them only on demand.
    graph["mlp.callbacks.base"].remove("mlp.training.trainer")  # The type of `Callback.model`.
    graph["mlp.engines.autograd.step"].remove("mlp.engines.autograd.engine")  # Only a type too.
    assert "mlp.training.loop" in graph["mlp.training.trainer"]
    assert [
        (a, b) for a in graph for b in graph[a] if get_layer_index(b) < get_layer_index(a)
    ] == []
    graphlib.TopologicalSorter(graph).prepare()


def test_trainer_does_not_import_pandas_sklearn_or_matplotlib():
    program = (
        "import sys, mlp; trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), 'mse');"
        "trainer.fit([1, 2], [1, 2], verbose=0);"
        "print({'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_every_export_exists():
    assert all(getattr(mlp, name).__name__ == name for name in mlp.__all__)
