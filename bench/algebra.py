"""Times the tensor algebra beside plain loops, a copy and PyTorch, on the same threads."""

import argparse
import functools
import json
import pathlib
import re
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable

import torch
from potential import Potential

SECONDS = 0.2  # for each measurement
POTENTIAL = "the potential's loss and gradient"


def run_kmuon(program: pathlib.Path) -> tuple[list[dict[str, str | float]], int]:
    flags = ["--benchmark_format=json", f"--benchmark_min_time={SECONDS}"]
    report = json.loads(subprocess.run([program, *flags], check=True, capture_output=True).stdout)
    return report["benchmarks"], int(report["context"]["threads"])


def torch_work(name: str) -> Callable[[], object] | None:
    if name == "layer/tanh":
        x, weight, bias = (torch.randn(shape) / 10 for shape in [(4096, 256), (256, 256), (256,)])
        return lambda: torch.nn.functional.linear(x, weight, bias).tanh_()
    if not name.startswith("einsum/"):
        return None
    _, equation, *extents = name.split("/")
    sizes = {extent[0]: int(extent[2:]) for extent in extents}
    operands = equation.partition("->")[0].split(",")
    tensors = [torch.randn([sizes[letter] for letter in letters]) for letters in operands]
    return functools.partial(torch.einsum, equation, *tensors)


def milliseconds(work: Callable[[], object]) -> float:
    work()
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        work()
        calls += 1
    return 1e3 * (time.perf_counter() - start) / calls


def seconds_to_compile(build: pathlib.Path, files: str) -> float:
    """On one core, with no cache."""
    commands = json.loads((build / "compile_commands.json").read_text())
    start = time.perf_counter()
    for entry in commands:
        if re.search(files, entry["file"]):
            subprocess.run(entry["command"], shell=True, check=True, cwd=entry["directory"])
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench algebra", description=__doc__)
    parser.add_argument("build", type=pathlib.Path)
    parser.add_argument("--turns", type=int, default=5, help="of which the median counts")
    arguments = parser.parse_args()

    samples = defaultdict(list)
    for _ in range(arguments.turns):
        results, threads = run_kmuon(arguments.build / "bin/kmuon_algebra")
        torch.set_num_threads(threads)
        for result in results:
            name = str(result["name"]).removesuffix("/real_time")
            samples[name, "ms"].append(float(result["real_time"]))
            samples[name, "GB/s"].append(float(result.get("bytes", 0)) / 1e9)
            if work := torch_work(name):
                samples[name, "torch"].append(milliseconds(work))
        model = Potential(arguments.build / "bin/kmuon_potential", SECONDS)
        samples[POTENTIAL, "ms"].append(model.kmuon["ms"])
        samples[POTENTIAL, "torch"].append(milliseconds(model.loss_and_gradients))
    median = {key: statistics.median(values) for key, values in samples.items()}

    print("| Work | kmuon, ms | Beside | Ratio |\n|---|---|---|---|")
    gains = []
    for name in (name for name, unit in median if unit == "ms"):
        kind = name.partition("/")[0]
        own = median[name, "ms"]
        others = {
            other.rpartition("/")[2]: value
            for (other, unit), value in median.items()
            if unit == "ms" and other.startswith(f"beside/{name}/")
        } | {
            "PyTorch": median.get((name, "torch")),
            "the bare product": median["layer/bare", "ms"] if name == "layer/tanh" else None,
        }
        for other, time_taken in others.items():
            if time_taken:
                ratio = time_taken / own
                print(f"| {name} | {own:.3g} | {other}, {time_taken:.3g} ms | {ratio:.2f}× |")
                gains += [ratio] if kind == "einsum" else []
        if kind == "pass":
            copy = median["copy", "GB/s"]
            share = median[name, "GB/s"] / copy
            print(f"| {name} | {own:.3g} | a copy, {copy:.1f} GB/s | {share:.0%} |")
    print(f"\nThe contractions' geometric mean is {statistics.geometric_mean(gains):.2f}×.")
    for what, files in (
        ("Their file", "algebra/cases.cpp"),
        ("The potential", "examples/.*potential"),
    ):
        print(f"{what} compiles in {seconds_to_compile(arguments.build, files):.1f} s.")


if __name__ == "__main__":
    main()
