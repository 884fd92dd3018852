import json
import os
import subprocess
import unittest

import numpy as np
from harness import MPIRUN, PRELOADING, ProgramTest, bf16_file, error, noise
from safetensors.numpy import save

SHAPES = {"w": (60, 90), "v": (120, 50), "conv": (60, 2, 3), "bias": (60,), "gain": ()}
SHARDS = ["replicated", "rows", "cols", "units:3", "flat", "flat-buffer"]
STEP = ("step", "--params", "p", "--out", "out", "--lr", "0.1", "--grads")


@unittest.skipUnless(MPIRUN, "kmuon was built without MPI")
class Ranks(ProgramTest):
    def setUp(self):
        super().setUp()
        for seed, name in enumerate(["p", "g0", "g1"]):
            tensors = {key: np.asarray(noise(*shape, seed=seed)) for key, shape in SHAPES.items()}
            self.save(name, tensors | ({"ids": np.arange(3)} if name == "p" else {}))
        self.exact = self.succeed("info")["fast"]["engine"] in ("x86", "arm")

    def compare(self, *call):
        self.succeed(*call)
        expected = self.load("out")
        for i, shard in enumerate(SHARDS):
            strategy = ["owner", "gram"][i % 2] if call[0] == "step" else ["gram", "owner"][i % 2]
            (self.folder / "out").unlink()
            report = self.succeed(*call, "--shard", shard, "--strategy", strategy, ranks=3)
            actual = self.load("out")
            self.assertEqual(actual.keys(), expected.keys())
            bound = 0 if strategy == "owner" and self.exact else 2e-3
            for name in expected:
                self.assertLessEqual(error(actual[name], expected[name]), bound, (shard, name))
        return report

    def test_step_gives_the_weights_of_one_process(self):
        report = self.compare(*STEP, "g0", "g1", "--split", "v=3")
        self.assertEqual((report["ranks"], len(report["step_seconds"])), (3, 2))

    def test_orthogonalize_gives_the_tensors_of_one_process(self):
        report = self.compare("orthogonalize", "p", "out", "--out-dtype", "fp64")
        self.assertEqual(sorted(report["tensors"]), ["conv", "v", "w"])

    def differ(self, cause, first, second):
        """Two ranks with calls of their own, as if their file systems differed."""
        program = os.environ["KMUON"]
        result = subprocess.run(
            [*MPIRUN, "1", program, *first, ":", "-n", "1", program, *second],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=100,
        )
        self.assertEqual((result.returncode, result.stdout), (2, ""), result.stderr)
        self.assertEqual(result.stderr.count(cause), 1, result.stderr)
        self.assertEqual([p for p in os.listdir(self.folder) if p == "out" or p[0] == "."], [])

    def test_what_one_rank_meets_ends_them_all(self):
        good = (*STEP, "g0")
        self.differ('rank 1: "lost": No such file', good, (*STEP, "lost"))
        self.differ("the lr of group 0: 0.1 on rank 0", good, (*good[:5], "--grads", "g0"))
        self.differ("disagree on the command", good, ("info",))
        self.differ(
            'rank 1: "lost"', ("orthogonalize", "p", "out"), ("orthogonalize", "lost", "out")
        )
        self.save("few", {"w": noise(60, 90)})
        self.differ("has a gradient: [0] on rank 0, but [] on rank 1", good, (*STEP, "few"))
        self.save("other", {"w": noise(60, 91)})
        self.differ(
            'the shape of "w": [60, 90] on rank 0, but [60, 91] on rank 1',
            ("step", "--params", "few", "--grads", "few", "--out", "out"),
            ("step", "--params", "other", "--grads", "other", "--out", "out"),
        )

    def test_rank_0_speaks_for_all(self):
        self.refuse("3 units do not fit a world of 2", *STEP, "g0", "--shard", "units:3", ranks=2)
        self.assertEqual(self.call("--help", ranks=2).stdout.count("Examples:"), 1)
        self.assertTrue(json.loads(self.call("info", "--json", ranks=2).stdout)["mpi"])

    def test_a_run_that_restarts_on_other_ranks_is_the_run_that_never_stopped(self):
        stages = [(1, "replicated"), (3, "rows"), (2, "flat-buffer"), (5, "cols"), (1, "flat")]
        for encode in (save, bf16_file):
            for seed, name in enumerate(["p", *"01234"]):
                tensors = {key: np.asarray(noise(*s, seed=seed)) for key, s in SHAPES.items()}
                (self.folder / name).write_bytes(encode(tensors))
            self.succeed(*STEP, *"01234", "--amsgrad", "--engine", "portable")
            expected = (self.folder / "out").read_bytes()
            source = "--params p --lr 0.1 --amsgrad --engine portable"
            for step, (ranks, shard) in enumerate(stages):
                flags = f"--grads {step} --out out --checkpoint ck --shard {shard} --strategy owner"
                self.succeed("step", *source.split(), *flags.split(), ranks=ranks)
                source = "--resume ck"
            self.assertEqual((self.folder / "out").read_bytes(), expected)
            self.assertEqual(len(os.listdir(self.folder / "ck")), 2)

    def test_a_rank_that_fails_in_a_save_leaves_the_old_checkpoint(self):
        self.succeed(*STEP, "g0", "--checkpoint", "ck")
        resume = "step --resume ck --checkpoint ck --grads g1 --out new --shard rows".split()
        for fault, message in (("full", "rank 1: cannot write"), ("kill", "")):
            env = {"LD_PRELOAD": os.environ["KMUON_FAULTS"], "FAULT": fault, "FAULT_AT": "2"}
            launch = ["env", *map("=".join, (env | PRELOADING).items()), os.environ["KMUON"]]
            result = subprocess.run(
                [*MPIRUN, "1", launch[-1], *resume, ":", "-n", "1", *launch, *resume],
                cwd=self.folder,
                capture_output=True,
                text=True,
                timeout=100,
            )
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(message, result.stderr)
            self.assertEqual(self.succeed("inspect", "ck", "--verify")["steps"], 1)

    def test_the_deadline_covers_a_rank_that_stalls_at_launch(self):
        command = [os.environ["KMUON"], *STEP, "g0", "--deadline", "2"]
        result = subprocess.run(
            [*MPIRUN, "1", *command, ":", "-n", "1", "sleep", "100"],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("rank 0: starting MPI missed its deadline of 2 s", result.stderr)
