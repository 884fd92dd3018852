"""SOAP and rcond in the program."""

import unittest

import numpy as np
from harness import MPIRUN, ProgramTest, error, noise

FLAGS = "--soap w* --soap-lr 0.5 --soap-precondition-frequency 2 --soap-max-precond-dim 40".split()


class Soap(ProgramTest):
    def setUp(self):
        super().setUp()
        shapes = {"w": (12, 12), "wide": (6, 50), "muon": (5, 7), "w_bias": (9,)}
        self.save("p", {name: np.zeros(shape) for name, shape in shapes.items()})
        for i in range(5):
            self.save(f"g{i}", {n: noise(*s, seed=i, dtype=float) for n, s in shapes.items()})

    def start(self, *gradients, more=(), **options):
        flags = "step --params p --out out --checkpoint ck".split()
        return self.succeed(*flags, *FLAGS, *more, "--grads", *gradients, **options)

    def test_the_first_update_is_the_sign_in_the_first_gradients_bases(self):
        roles = {name: t["optimizer"] for name, t in self.start("g0", "g1")["tensors"].items()}
        self.assertEqual(roles, {"w": "soap", "wide": "soap", "muon": "muon", "w_bias": "adamw"})
        first, second, out = self.load("g0"), self.load("g1"), self.load("out")
        u, _, vt = np.linalg.svd(first["w"])
        self.assertLess(error(out["w"], -0.5 * u @ np.sign(u.T @ second["w"] @ vt.T) @ vt), 1e-4)
        u = np.linalg.svd(first["wide"])[0]
        self.assertLess(error(out["wide"], -0.5 * u @ np.sign(u.T @ second["wide"])), 1e-4)

    def test_the_newer_rules_take_their_steps_and_resume(self):
        self.save("p", {name: noise(*a.shape, dtype=float) for name, a in self.load("p").items()})
        more = (
            "--soap-kl --soap-orthogonalize --hyperball --schedule polar-express --steps 9".split()
        )
        self.start("g0", "g1", more=[*more, "--soap-weight-decay", "0"])
        start, out = self.load("p"), self.load("out")
        sigma = np.linalg.svd(out["wide"] - start["wide"], compute_uv=False)
        np.testing.assert_allclose(sigma, 0.5 * np.sqrt(50), rtol=1e-3)
        self.assertAlmostEqual(np.linalg.norm(out["muon"]), np.linalg.norm(start["muon"]), 12)
        self.start("g0", "g1", "g2", "g3", "g4", more=more)
        expected = self.load("out")
        self.start("g0", "g1", "g2", more=more)
        np.testing.assert_equal(self.resumed(), expected)

    def resumed(self, **options):
        self.succeed(*"step --resume ck --out out --grads g3 g4".split(), **options)
        return self.load("out")

    def test_it_resumes_with_its_settings_after_a_reshard(self):
        self.start("g0", "g1", "g2", "g3", "g4")
        expected = self.load("out")
        self.start("g0", "g1", "g2")
        self.succeed(*"reshard ck ck --world 4 --shard flat".split())
        np.testing.assert_equal(self.resumed(), expected)

    @unittest.skipUnless(MPIRUN, "kmuon was built without MPI")
    def test_a_checkpoint_moves_to_another_number_of_ranks(self):
        self.start("g0", "g1", "g2", "g3", "g4")
        expected = self.load("out")
        self.start("g0", "g1", "g2", more=["--shard", "rows"], ranks=3)
        resumed = self.resumed(ranks=2)
        for name in ("w", "wide"):
            self.assertLess(error(resumed[name], expected[name]), 1e-12)

    def test_the_plan_counts_its_state(self):
        self.save("one", {"w": noise(30, 50)})
        plan = self.succeed("plan", "one", "--world", 1, *FLAGS[:2], *FLAGS[4:])
        self.assertEqual(plan["state_bytes"], 4 * (2 * 30 * 50 + 2 * 30 * 30))

    def test_bad_calls_are_refused_by_cause(self):
        for flags, cause in {
            "--soap absent": "--soap",
            "--hyperball": 'parameter "muon" is all zeros',
            "--soap w_bias": "matrix",
            "--soap w --soap-beta2 1": "SOAP's beta2",
            "--soap w --soap-precondition-frequency 0": "precondition_frequency is 0",
        }.items():
            self.refuse(cause, *"step --params p --grads g0 --out out".split(), *flags.split())

    def test_rcond_reports_the_rank_of_each_matrix(self):
        stack = np.stack([noise(20, rank) @ noise(rank, 30, seed=1) for rank in (3, 8)])
        self.save("in", {"w": stack})
        report = self.succeed(*"orthogonalize in out --rcond 1e-4 --fold stack".split())
        self.assertEqual((report["tensors"]["w"]["ranks"], self.warnings), ([3, 8], ""))
        u, sigma, vt = np.linalg.svd(stack.astype(float), full_matrices=False)
        self.assertLess(error(self.load("out")["w"], u * (sigma > 1e-3)[:, None] @ vt), 1e-5)
        self.succeed(*"orthogonalize in out --rcond 1e-4 --tolerance 1e-40".split())
        self.assertIn("has no rank after 99 steps", self.warnings)
