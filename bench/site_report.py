"""Builds kmuon against a site's Kokkos, tests, times and sweeps it, and writes one report.

It installs nothing. Options that start with -D go to CMake, such as -DKokkos_ROOT=PREFIX.
"""

import argparse
import collections
import datetime
import importlib.util
import json
import os
import pathlib
import platform
import re
import shlex
import shutil
import subprocess
import sys
import xml.etree.ElementTree as xml
from collections.abc import Sequence

ROOT = pathlib.Path(__file__).resolve().parents[1]
DEVICE_LISTS = (["nvidia-smi"], ["rocm-smi", "--showproductname"], ["sycl-ls"])
LAST_LINES = 60  # of the output of a failure


def run(command: Sequence[object], shown: bool = True) -> tuple[bool, str]:
    """Whether it succeeded, and all that it printed."""
    words = list(map(str, command))
    if shutil.which(words[0]) is None:
        return False, f"{words[0]} was not found"
    lines = []
    with subprocess.Popen(
        words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if shown:
                print(line, end="", flush=True)
    return process.returncode == 0, "".join(lines)


def block(text: str, last: int = 0) -> str:
    """Indented, which no output can end early as it could a fence."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", text).strip().splitlines()[-last:]
    return "\n".join(f"    {line}" for line in lines)


def machine() -> str:
    commands = [["lscpu"], *(tool for tool in DEVICE_LISTS if shutil.which(tool[0]))]
    return "\n\n".join([platform.platform(), *(run(tool, False)[1] for tool in commands)])


def versions(build: pathlib.Path) -> str:
    cache = (build / "CMakeCache.txt").read_text()
    tools = re.findall(r"^(?:CMAKE_CXX_COMPILER|MPIEXEC_EXECUTABLE):\w+=(.+)", cache, re.MULTILINE)
    commands: list[Sequence[object]] = [[tool, "--version"] for tool in (*tools, "cmake", "nvcc")]
    commands += [
        ["git", "describe", "--always", "--dirty"],
        [sys.executable, "-c", "import torch; print('PyTorch', torch.__version__)"],
        [build / "bin/kmuon", "info"],
    ]
    answers = [run(command, False) for command in commands]
    return "\n".join(text.strip() for succeeded, text in answers if succeeded)


def test_results(junit: pathlib.Path) -> str:
    rows, failures = ["| Test | Result | Seconds |", "|---|---|---|"], []
    counts: collections.Counter[str] = collections.Counter()
    for case in xml.parse(junit).iter("testcase"):
        name, result = case.attrib["name"], "passed" if case.attrib["status"] == "run" else "failed"
        # CTest also files an entry whose program is missing under `skipped`.
        if any(skip.get("message", "").startswith("SKIP_") for skip in case.iter("skipped")):
            result = "skipped"
        counts[result] += 1
        rows.append(f"| `{name}` | {result} | {float(case.attrib['time']):.1f} |")
        if result == "failed":
            failures += [f"### `{name}`", block(case.findtext("system-out", ""), LAST_LINES)]
    summary = ", ".join(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped"))
    return "\n\n".join([summary, "\n".join(rows), *failures])


def module_obstacle(preset: str) -> str:
    """Why the Python module is left out; empty if it is not."""
    if preset == "sycl":
        return "it takes no tensors of a SYCL device"
    missing = [name for name in ("nanobind", "torch") if importlib.util.find_spec(name) is None]
    return f"this Python lacks {' and '.join(missing)}" if missing else ""


def module_options() -> list[str]:
    nanobind = run([sys.executable, "-m", "nanobind", "--cmake_dir"], False)[1].strip()
    python = f"-DPython_EXECUTABLE={sys.executable}"
    return ["-DKMUON_PYTHON_MODULE=ON", python, f"-Dnanobind_DIR={nanobind}"]


def test_module(build: pathlib.Path) -> tuple[bool, str]:
    """It puts the package together in the build folder, where the benchmark then finds it too."""
    package = build / "python/kmuon"
    shutil.copytree(ROOT / "src/python/kmuon", package, dirs_exist_ok=True)
    for module in (build / "src/python").glob("_core*.so"):
        shutil.copy(module, package)
    paths = [str(package.parent), str(ROOT / "tests/python"), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return run([sys.executable, "-B", "-m", "unittest", "-v", "test_device", "on_gpu"])


def sweep(build: pathlib.Path, flags: str) -> tuple[bool, str]:
    """Its results go into the report as one line, where kmuon_report finds them."""
    program, results = build / "bin/kmuon_sweep", build / "sweep.json"
    swept, output = run([program, *shlex.split(flags), f"--benchmark_out={results}"])
    if not swept:
        return False, block(output, LAST_LINES)
    document = json.loads(results.read_bytes())
    rows = [row for row in document["benchmarks"] if row["run_type"] == "iteration"]
    return True, block(json.dumps({"context": document["context"], "benchmarks": rows}))


def check(options: argparse.Namespace, sections: dict[str, str]) -> bool:
    """Fills in the sections as far as it gets."""
    build = options.build
    parts = [f"-DKMUON_{part}=ON" for part in ("TESTS", "BENCHMARKS", "SWEEP")]
    parts.append(f"-DKMUON_PYTHON={sys.executable}")
    obstacle = module_obstacle(options.preset)
    parts += ["-DKMUON_PYTHON_MODULE=OFF"] if obstacle else module_options()
    definitions = [f"-D{definition}" for definition in options.D]
    configure = ["cmake", "--preset", options.preset, "-B", build, *parts, *definitions]
    configured, output = run(configure)
    sections["Configuration"] = block(" ".join(map(str, configure)) + "\n" + output)
    if not configured:
        return False
    built, output = run(["cmake", "--build", build, "--parallel", options.jobs])
    sections["Versions"] = block(versions(build))
    if not built:
        sections["Failed build"] = block(output, LAST_LINES)
        return False

    junit = build / "results.xml"
    junit.unlink(missing_ok=True)
    flags = ["--no-tests=error", "--output-on-failure", "--test-output-size-failed", 1 << 20]
    tested, output = run(
        ["ctest", "--test-dir", build, "-R", options.tests, "--output-junit", junit, *flags]
    )
    sections["Tests"] = test_results(junit) if junit.exists() else block(output, LAST_LINES)

    imported, output = (True, f"Skipped: {obstacle}.") if obstacle else test_module(build)
    sections["Python"] = block(output, 4 * LAST_LINES)

    os.environ["PYTHON"] = sys.executable
    timed, output = run([ROOT / "bench/run", build / "bin/kmuon_bench", *options.workloads])
    sections["Speed"] = block(output)
    swept, sections["Sweep"] = sweep(build, options.sweep)
    return tested and imported and timed and swept


def main() -> None:
    listed = json.loads((ROOT / "CMakePresets.json").read_text())["buildPresets"]
    parser = argparse.ArgumentParser(prog="./dev site", description=__doc__)
    parser.add_argument("preset", choices=[preset["name"] for preset in listed])
    parser.add_argument("-D", action="append", default=[], metavar="NAME=VALUE", help="for CMake")
    parser.add_argument(
        "--out", type=pathlib.Path, default="kmuon-report.md", help="by default, %(default)s"
    )
    parser.add_argument("--build", type=pathlib.Path, help="by default, build/PRESET")
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(8, os.cpu_count() or 1),
        help="of the build; %(default)s here",
    )
    parser.add_argument("--tests", default=".", metavar="REGEX", help="by default, all")
    parser.add_argument("--workloads", nargs="+", default=[], help="such as gpt2, large or 4x64x64")
    parser.add_argument(
        "--sweep", default="", metavar="FLAGS", help="such as --sweep='--machine a100'"
    )
    options = parser.parse_args()
    options.build = (options.build or ROOT / "build" / options.preset).resolve()
    if not os.access(options.out.resolve().parent, os.W_OK) or options.out.is_dir():
        parser.error(f"cannot write {options.out}")

    sections, succeeded = {"Machine": block(machine())}, False
    try:
        succeeded = check(options, sections)
    finally:
        outcome = "All went well." if succeeded else "**Something failed, or was cut short.**"
        title = f"# kmuon with {options.preset}, {datetime.date.today()}\n\n{outcome}\n"
        body = "".join(f"\n## {name}\n\n{text}\n" for name, text in sections.items())
        options.out.write_text(title + body, "utf-8")
        print(f"wrote {options.out}")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
