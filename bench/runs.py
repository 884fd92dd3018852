"""Finds the longest Gram runs that stay accurate, for each named schedule and precision.

With --momenta, it instead sets each schedule's error under `fast` beside PyTorch's with `jordan`.
"""

import argparse
import json
import pathlib
import subprocess
import tempfile
from collections.abc import Iterator

import torch
from safetensors.torch import load_file, save_file
from torch.optim._muon import _zeropower_via_newtonschulz

Tensors = dict[str, torch.Tensor]

SCHEDULES = "jordan classic quintic you polar-express cans deepseek cubic5 aol".split()
VARIANTS = [["--schedule", name] for name in SCHEDULES] + [["--scaling", "aol"]]
BOUNDS = {"int16": 0.05, "bf16": 0.05, "fp16": 0.05, "fp32": 5e-3, "fp64": 1e-9}


def hard_inputs(rows: int, cols: int) -> list[Tensors]:
    """In two lots. The first is where long runs fail, so most candidates never see the second."""
    noise = torch.randn(rows, cols, generator=torch.Generator().manual_seed(0)).double()
    u, _, vt = torch.linalg.svd(noise, full_matrices=False)
    rank = torch.arange(rows, dtype=torch.float64)
    one, row, col = torch.ones_like(noise), rank[:, None], torch.arange(cols)
    spectra = {
        "1/k": 1 / (rank + 1),
        "1/k^2": 1 / (rank + 1) ** 2,
        "geometric": 1e-6 ** (rank / (rows - 1)),
        "rank 8": rank < 8,
        "rank 1": rank < 1,
    }
    few_values = {
        "ones": one,
        "one row tripled": one + 2 * (row == 0),
        "4 rows repeated": noise[torch.arange(rows) % 4],
    }
    others = {name: u * sigma @ vt for name, sigma in spectra.items()} | {
        "gaussian": noise,
        "1% zeros": one * (noise < 2.326),
        "40 columns": noise * (col % 39 == 0),
        "falling rows": noise * 1e-4 ** (row / (rows - 1)),
        "falling columns": noise * 1e-4 ** (col / (cols - 1)),
        "one huge entry": torch.where(row + col == 0, noise.norm(), noise),
    }
    return [{name: x.float() for name, x in lot.items()} for lot in (few_values, others)]


def error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual.double() - exact).norm() / exact.norm())


def largest_singular_value(x: torch.Tensor) -> float:
    return float(torch.linalg.eigvalsh(x @ x.T)[-1].sqrt())


class Lot:
    """Matrices in a file, for the program to orthogonalize."""

    def __init__(self, program: str, path: pathlib.Path, inputs: Tensors):
        self.program, self.path, self.steps = program, path, 0
        self.known: dict[tuple[str, ...], Tensors] = {}
        save_file(inputs, path)
        exact = self.exact([])
        self.pytorch = {
            name: error(
                _zeropower_via_newtonschulz(x, (3.4445, -4.775, 2.0315), 5, 1e-7), exact[name]
            )
            for name, x in inputs.items()
        }

    def run(self, *flags: str) -> Tensors | None:
        """Nothing if the iteration diverges."""
        out = self.path.with_suffix(".out")
        files = [str(self.path), str(out), "--out-dtype", "fp64", "--json"]
        done = subprocess.run([self.program, "orthogonalize", *files, *flags], capture_output=True)
        if b"diverged" in done.stderr:
            return None
        if done.returncode != 0:
            raise SystemExit(done.stderr.decode())
        self.steps = max(tensor["steps"] for tensor in json.loads(done.stdout)["tensors"].values())
        return {name: x.clone() for name, x in load_file(out).items()}

    def stepwise(self, variant: list[str], precision: str) -> Tensors:
        flags = (*variant, "--precision", precision, "--algorithm", "standard")
        if flags not in self.known:
            self.known = {key: x for key, x in self.known.items() if key[:2] == flags[:2]}
            self.known[flags] = self.run(*flags) or {}
        return self.known[flags]

    def exact(self, variant: list[str]) -> Tensors:
        return self.stepwise(variant, "fp64")

    def is_accurate(self, variant: list[str], precision: str, runs: list[int]) -> bool:
        results = self.run(*variant, "--precision", precision, "--runs", ",".join(map(str, runs)))
        if results is None:
            return False
        for name, exact in self.exact(variant).items():
            missed = error(results[name], exact)
            allowed = max(BOUNDS[precision], self.pytorch[name] if "16" in precision else 0)
            if missed > allowed:
                # Runs of two pass where single steps miss as well. Longer ones could pass by luck.
                single = self.stepwise(variant, precision).get(name) if max(runs) == 2 else None
                if single is None or missed > 1.25 * error(single, exact):
                    return False
            elif largest_singular_value(results[name]) > largest_singular_value(exact) + 0.05:
                return False
        return True


def candidates(steps: int) -> Iterator[list[int]]:
    """A first run and then equal ones: the fewest runs first, and of those the shortest."""
    found = {
        (first, *(min(later, steps - done) for done in range(first, steps, later)))
        for first in range(1, steps + 1)
        for later in range(1, steps + 1)
    }
    return map(list, sorted(found, key=lambda runs: (len(runs), max(runs), -runs[0])))


def longest_runs(lots: list[Lot], variant: list[str], precision: str) -> str:
    lots[0].exact(variant)
    for runs in candidates(lots[0].steps):
        if max(runs) == 1 or all(lot.is_accurate(variant, precision, runs) for lot in lots):
            break
    return ", ".join(map(str, runs))


def beside_pytorch(lot: Lot, variant: list[str]) -> str:
    results, exact = lot.run(*variant), lot.exact(variant)
    if results is None:
        return "diverged"
    errors = {name: error(results[name], exact[name]) for name in exact}
    return f"{max(errors.values()):.4f} | {max(errors[n] / lot.pytorch[n] for n in exact):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench runs", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--momenta", type=pathlib.Path, help="a safetensors file of matrices")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = (
            [load_file(options.momenta)]
            if options.momenta
            else hard_inputs(200, 1000)[:1] + hard_inputs(384, 1536)
        )
        lots = [Lot(options.program, pathlib.Path(folder, str(i)), x) for i, x in enumerate(inputs)]
        columns = ["worst error", "worst share of PyTorch's"] if options.momenta else list(BOUNDS)
        print(f"| variant | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
        for variant in VARIANTS:
            if options.momenta:
                cells = [beside_pytorch(lots[0], variant)]
            else:
                cells = [longest_runs(lots, variant, precision) for precision in BOUNDS]
            print(f"| {' '.join(variant)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
