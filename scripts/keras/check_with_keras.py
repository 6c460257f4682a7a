"""Run the test programs on real Keras, and exchange model files with mlp in both directions.

    python scripts/keras/check_with_keras.py [--keras-python PATH]

PATH is a Python that has Keras 3, TensorFlow and pandas. It needs neither mlp nor PyTorch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PROGRAMS = SCRIPT_DIRECTORY.parents[1] / "tests" / "keras" / "programs"


def rewrite_imports(program: str) -> str:
    return program.replace("from mlp import keras", "import keras").replace("mlp.keras", "keras")


def run_command(label: str, command: list[str | Path], directory: str) -> bool:
    """Run a command, print its status, and return whether it passed."""
    environment = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"} | dict(os.environ)
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    print(f"{'FAILED' if process.returncode else 'passed'}: {label}", flush=True)
    if process.returncode:
        print(process.stdout[-4000:], process.stderr[-1000:], sep="\n")
    return process.returncode == 0


def check_programs(python: str) -> list[bool]:
    passed = []
    for path in sorted(PROGRAMS.glob("*.py")):
        program = rewrite_imports(path.read_text(encoding="utf-8"))
        with tempfile.TemporaryDirectory() as directory:
            passed.append(run_command(f"{path.name} on Keras", [python, "-c", program], directory))
    return passed


def check_files(pythons: dict[str, str]) -> list[bool]:
    passed = []
    for writer, reader in (("keras", "mlp.keras"), ("mlp.keras", "keras")):
        with tempfile.TemporaryDirectory() as directory:
            for library, action in ((writer, "save"), (reader, "open")):
                command: list[str | Path] = [
                    pythons[library],
                    SCRIPT_DIRECTORY / "round_trip.py",
                    library,
                ]
                label = f"{library} {action}s the files of {writer}"
                passed.append(run_command(label, [*command, action, directory], directory))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description="Check mlp.keras against real Keras.")
    parser.add_argument("--keras-python", default=sys.executable, help="default: this Python")
    parser.add_argument("--only", choices=["programs", "files"], help="default: both")
    options = parser.parse_args()
    python = os.path.abspath(options.keras_python)
    passed = []
    if options.only != "files":
        passed += check_programs(python)
    if options.only != "programs":
        passed += check_files({"keras": python, "mlp.keras": sys.executable})
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
