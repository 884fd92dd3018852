"""The include rules of docs/architecture.md."""

import functools
import pathlib
import re
import unittest

ROOT = pathlib.Path(__file__).parents[2]
LAYERS = (
    "core exec algebra kernels functions batch plans partition comm distributed io optim tape"
).split()
FOR_HIGHER_LAYERS = {
    *("arena.hpp", "backends.hpp", "catalog.hpp", "engine.hpp", "hardware.hpp", "gpu/nccl.hpp"),
    *("portable/normalize.hpp", "portable/packing.hpp", "portable/tabulate.hpp"),
    "tensors/task.hpp",
}
LOAD_AND_STORE = {
    *("batch/load_store.hpp", "batch/masters.hpp", "batch/segments.hpp"),
    "distributed/moves.hpp",
}


def layer_of(path):
    return next((part for part in path.parts if part in LAYERS), None)


@functools.cache
def included_by(header):
    path = ROOT / "include/kmuon" / header  # CMake writes config.hpp
    names = re.findall(r"#include <kmuon/(.*)>", path.read_text()) if path.exists() else []
    return {header}.union(*map(included_by, names))


def code_of(layer):
    """Each file's text, without its comments."""
    paths = [p for top in ("include/kmuon", "src") for p in ROOT.glob(f"{top}/{layer}/**/*.?pp")]
    assert paths
    return {path: re.sub(r"//.*", "", path.read_text()) for path in paths}


class Layers(unittest.TestCase):
    def test_each_includes_only_those_before_it(self):
        checked = 0
        for path in (
            p for top in ("include", "kernels", "src") for p in ROOT.glob(f"{top}/**/*.?pp")
        ):
            own = layer_of(path.relative_to(ROOT))
            for name in re.findall(r'#include (?:<kmuon/|"\.\./)(.*)[>"]', path.read_text()):
                used = layer_of(pathlib.Path(name))
                if own is None:
                    continue
                with self.subTest(f"{path} includes {name}"):
                    checked += 1
                    self.assertIn(used, LAYERS[: LAYERS.index(own) + 1])
                    if used == "kernels" != own:
                        self.assertIn(name.removeprefix("kernels/"), FOR_HIGHER_LAYERS)
        self.assertGreater(checked, 100)

    def test_the_functions_know_no_processor(self):
        for path, code in code_of("functions").items():
            with self.subTest(path):
                self.assertNotRegex(code, r"Processor::|runs_on_host|RunsBlocks|DeviceExecutor")

    def test_the_batch_runtime_names_no_algorithm(self):
        for path, code in code_of("batch").items():
            with self.subTest(path):
                used = set(re.findall(r"#include <kmuon/functions/(.*)>", code))
                self.assertLessEqual(used, {"matrix_function.hpp"})
                self.assertNotRegex(code, r"(?i)polar|deflat|newton|variant|root|soap")

    def test_only_load_and_store_are_kernels_by_hand(self):
        with_kernels = {
            f"{layer}/{path.name}"
            for layer in LAYERS[LAYERS.index("kernels") + 1 :]
            for path, code in code_of(layer).items()
            if re.search(r"class (Update, class )?Team>", code)
        }
        self.assertEqual(
            with_kernels, LOAD_AND_STORE | {"functions/in_teams.hpp", "optim/decide.hpp"}
        )

    def test_the_optimizer_includes_no_tape(self):
        self.assertIn("tape/tape.hpp", included_by("kmuon.hpp"))
        self.assertNotIn("tape/tape.hpp", included_by("optim/optimizer.hpp"))

    def test_only_the_optimizer_needs_mpi(self):
        self.assertIn("comm/mpi.hpp", included_by("kmuon.hpp"))
        for header in (
            "algebra.hpp",
            "orthogonalize.hpp",
            "optim/rule.hpp",
            "ns/variant.hpp",
            "sweep.hpp",
        ):
            self.assertGreater(len(included_by(header)), 1)
            self.assertNotIn("comm/mpi.hpp", included_by(header))
