"""Time mlp and its peers, each in a separate process.

"Cold" is the first run in a process, after imports. "Warm" is the median of the runs after it; a
run of over 20 s is not repeated. The held-out loss shows that the work was the same.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import workloads

TOOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp": ("with_mlp", {}),
    "mlp-compiled": ("with_mlp", {"engine": "compiled"}),
    "mlp-autograd": ("with_mlp", {"engine": "autograd"}),
    "mlp-cuda_graph": ("with_mlp", {"engine": "cuda_graph"}),
    "mlp-bfloat16": ("with_mlp", {"precision": "bfloat16"}),
    "mlp-foreign": ("with_mlp", {"foreign": True}),
    "mlp-keras": ("with_keras", {"library": "mlp.keras"}),
    "mlp-keras-verbose": ("with_keras", {"library": "mlp.keras", "verbose": "auto"}),
    "jax-scan": ("with_jax", {}),
    "torch-loop": ("with_torch", {}),
    "scikit-learn": ("with_sklearn", {}),
    "keras-jax": ("with_keras", {}),
    "keras-tensorflow": ("with_keras", {}),
}
PEERS = [name for name in TOOLS if not name.startswith("mlp")]
_TIME_BUDGET_SECONDS = 20
Measurements = dict[str, float]


def measure_workload(tool: str, name: str, device: str, epoch_divisor: int) -> Measurements:
    """Run one workload in this process, and return its times, loss and peak memory."""
    module, options = TOOLS[tool]
    run_workload, workload = importlib.import_module(module).run, workloads.make(name)
    workload.epochs = max(min(workload.epochs, 3), workload.epochs // epoch_divisor)
    if module in ("with_mlp", "with_torch"):
        options = options | {"device": device}
    if module == "with_keras":  # Importing is not timed.
        importlib.import_module(options.get("library", "keras")).Sequential  # noqa: B018
    seconds: list[float] = []
    while len(seconds) < 8 and sum(seconds) < (
        _TIME_BUDGET_SECONDS if len(seconds) < 2 else _TIME_BUDGET_SECONDS / 4
    ):
        start = time.perf_counter()
        loss = run_workload(workload, **options)
        seconds.append(time.perf_counter() - start)
    warm = statistics.median(seconds[1:] or seconds)
    return {"cold": seconds[0], "warm": warm, "loss": loss, "megabytes": get_peak_megabytes()}


def get_peak_megabytes() -> float:
    """Return the peak RSS in MB, or NaN off Linux. `getrusage` would include the parent's peak."""
    if sys.platform != "linux":
        return float("nan")
    return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure_in_subprocess(tool: str, name: str, args: argparse.Namespace) -> Measurements | None:
    command = [sys.executable, __file__, "--in-process", "--tools", tool, "--workloads", name]
    command += ["--device", args.device, "--shorten", str(args.shorten)]
    backend = {"KERAS_BACKEND": tool.removeprefix("keras-")}
    completed = subprocess.run(command, env=os.environ | backend, capture_output=True, text=True)
    if completed.returncode:
        print(f"{name:<14}{tool:<18}failed: {''.join(completed.stderr.splitlines()[-1:])}")
        return None
    return json.loads(completed.stdout.splitlines()[-1])


def measure_round_robin(name: str, args: argparse.Namespace) -> dict[str, Measurements]:
    """Return each tool's median results. Round-robin order spreads machine noise evenly."""
    runs: dict[str, list[Measurements]] = {tool: [] for tool in args.tools}
    for _ in range(args.processes):
        for tool, results in list(runs.items()):
            if sum(result["cold"] + result["warm"] for result in results) < _TIME_BUDGET_SECONDS:
                if result := measure_in_subprocess(tool, name, args):
                    results.append(result)
                else:
                    del runs[tool]
    return {
        tool: {key: statistics.median(result[key] for result in results) for key in results[0]}
        for tool, results in runs.items()
    }


def draw_chart(results: list[dict[str, Any]], path: Path) -> None:
    import pandas as pd
    from matplotlib.figure import Figure

    table = pd.DataFrame(results).pivot_table("warm", "workload", "tool", sort=False)
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = table.plot.bar(ax=figure.subplots(), logy=True, rot=0, width=0.85, xlabel="")
    axes.set_ylabel("Seconds to train, warm (log scale)")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["mlp", *PEERS])
    parser.add_argument(
        "--workloads",
        nargs="+",
        default=workloads.NAMES,
        help="names, or seeds of random shapes",
    )
    parser.add_argument("--device", default="cpu", help="for mlp and the PyTorch loop")
    parser.add_argument("--processes", type=int, default=5, help="the maximum per measurement")
    parser.add_argument("--shorten", type=int, default=1, help="divide the epochs by this")
    parser.add_argument("--chart", type=Path, help="save a chart of the warm times here")
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.in_process:
        print(
            json.dumps(
                measure_workload(args.tools[0], args.workloads[0], args.device, args.shorten)
            )
        )
        return

    results: list[dict[str, Any]] = []
    print("workload      tool                 cold s   warm s   ratio  peak MB     loss")
    for name in args.workloads:
        print(f"# {workloads.make(name)}")
        medians = measure_round_robin(name, args)
        for tool, result in medians.items():
            ratio = result["warm"] / next(iter(medians.values()))["warm"]
            row_format = "{cold:>9.3f}{warm:>9.3f}{0:>8.2f}{megabytes:>9.0f}{loss:>9.4g}"
            print(f"{name:<14}{tool:<18}{row_format.format(ratio, **result)}", flush=True)
            results.append({"workload": name, "tool": tool, **result})
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
