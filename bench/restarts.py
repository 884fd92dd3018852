"""Times saving and loading beside plain I/O, and measures how `kmuon reshard` grows."""

import argparse
import json
import math
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

Shapes = dict[str, tuple[int, ...]]

# In a process of its own: a child inherits its parent's peak memory.
WRITE_MODEL = """
import json, sys, numpy, safetensors.numpy
shapes = json.load(sys.stdin)
safetensors.numpy.save_file({k: numpy.ones(s, "f4") for k, s in shapes.items()}, sys.argv[1])
"""


def gpt2(copies: int, width: int) -> Shapes:
    """GPT-2's 148 tensors at any width, several times over."""
    shapes: Shapes = {"wte": (50257 * width // 768, width), "wpe": (1024, width)}
    shapes |= {"ln_f.weight": (width,), "ln_f.bias": (width,)}
    for layer in range(12):
        for name, inputs, outputs in [("qkv", 1, 3), ("proj", 1, 1), ("up", 1, 4), ("down", 4, 1)]:
            shapes[f"h.{layer}.{name}.weight"] = (inputs * width, outputs * width)
            shapes[f"h.{layer}.{name}.bias"] = (outputs * width,)
        for name in ("ln_1.weight", "ln_1.bias", "ln_2.weight", "ln_2.bias"):
            shapes[f"h.{layer}.{name}"] = (width,)
    return {f"{copy}.{name}": shape for copy in range(copies) for name, shape in shapes.items()}


def run(*command: object) -> tuple[float, int]:
    """The seconds and the peak bytes of a command."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def reshard_row(kmuon: pathlib.Path, folder: pathlib.Path, shapes: Shapes) -> str:
    model, old, new = folder / "model", folder / "old", folder / "new"
    subprocess.run(
        [sys.executable, "-c", WRITE_MODEL, model], input=json.dumps(shapes), text=True, check=True
    )
    files = ["--params", model, "--grads", model, "--out", model, "--checkpoint", old]
    run(kmuon, "step", *files, "--steps", 0, "--adamw", "*.w?e")
    run(kmuon, "reshard", old, old, "--world", 8, "--shard", "rows")
    runs = []
    for _ in range(3):
        runs.append(run(kmuon, "reshard", old, new, "--world", 5, "--shard", "cols"))
        shutil.rmtree(new)
    total = sum(path.stat().st_size for path in old.iterdir())
    shutil.rmtree(old)
    largest = 4 * max(math.prod(shape) for shape in shapes.values())
    seconds, peak = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
    memory = f"{largest / 1e6:.1f} | {peak / 1e6:.0f}"
    return f"| {len(shapes)} | {total / 1e6:.0f} | {seconds:.2f} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench restarts", description=__doc__)
    parser.add_argument("programs", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--folder", default="build", help="where to write about 4 GB for a while")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        subprocess.run([options.programs / "kmuon_saving", name], check=True)
    print(
        "\n| parameters | MB | reshard, s | largest tensor, MB | peak memory, MB |\n"
        + "|---" * 5
        + "|"
    )
    for copies, width in [(1, 192), (1, 384), (1, 768), (10, 192), (1, 16), (10, 16), (100, 16)]:
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            print(
                reshard_row(options.programs / "kmuon", pathlib.Path(name), gpt2(copies, width)),
                flush=True,
            )


if __name__ == "__main__":
    main()
