import numpy as np
from harness import ProgramTest, error, exact_ns, noise

STEP = ("step", "--params", "p", "--out", "out", "--grads")


class Step(ProgramTest):
    def test_tensors_go_to_muon_adamw_or_neither(self):
        params = {
            "w": noise(40, 10),
            "embedding": noise(6, 5),
            "bias": noise(5, dtype=np.float64),
            "frozen": noise(3, 3),
            "ids": np.arange(3),
        }
        grads = {name: noise(*params[name].shape, seed=1) for name in ("w", "embedding", "bias")}
        self.save("p", params, {"format": "pt"})
        self.save("g", grads)
        flags = "--lr 0.5 --weight-decay 0.2 --adamw emb* --adamw-lr 0.1 --adamw-weight-decay 0.3"
        report = self.succeed(*STEP, "g", *flags.split(), "--parameter-norms")
        result = self.load("out")

        self.assertLess(error(result["w"], 0.9 * params["w"] - exact_ns(grads["w"])), 1e-4)
        for name in ("embedding", "bias"):
            self.assertLess(
                error(result[name], 0.97 * params[name] - 0.1 * np.sign(grads[name])), 1e-6
            )
        for name in ("frozen", "ids"):
            np.testing.assert_equal(result[name], params[name])
        self.assertEqual((len(report["step_seconds"]), report["skipped"]), (1, []))
        self.assertAlmostEqual(
            report["parameter_norms"][0]["w"]["weight"], np.linalg.norm(result["w"]), 4
        )
        self.assertEqual(self.succeed("inspect", "out")["metadata"], {"format": "pt"})

    def test_a_skipped_step_warns_and_changes_nothing(self):
        self.save("p", {"w": noise(4, 6)})
        self.save("good", {"w": noise(4, 6, seed=1)})
        self.save("bad", {"w": np.full((4, 6), np.inf, np.float16)})
        self.succeed(*STEP, "good", "good")
        expected = self.load("out")
        report = self.succeed(*STEP, "bad", "good", "bad", "good")
        self.assertEqual((report["skipped"], len(report["step_seconds"])), ([0, 2], 4))
        self.assertIn('step 2 ("bad") is skipped: the gradient of "w"', self.warnings)
        np.testing.assert_equal(self.load("out"), expected)

    def test_results_are_bit_identical_on_any_number_of_threads(self):
        shapes = [(700, 300), (257, 257), (130, 520), (33, 97), (33, 97), (3, 17, 50), (40000,)]
        for seed, name in enumerate(["p", "g0", "g1"]):
            self.save(name, {str(i): noise(*shape, seed=seed) for i, shape in enumerate(shapes)})
        fast = self.succeed("info")["fast"]["engine"]
        variants = ["--engine portable --precision fp64", "--precision bf16"]
        if fast in ("x86", "arm"):
            variants += ["--precision fast", "--precision fp32", "--precision fp64"]
        for flags in variants:
            outputs = set()
            for threads in (1, 2, 3):
                self.succeed(
                    *STEP, "g0", "g1", "--clip", 1, "--lr", 1, *flags.split(), threads=threads
                )
                outputs.add((self.folder / "out").read_bytes())
            self.assertEqual(len(outputs), 1, flags)

    def test_weights_that_are_not_finite_are_neither_read_nor_written(self):
        self.save("p", {"w": noise(4, 6), "mask": np.full(2, -np.inf, np.float32)})
        self.save("g", {"w": noise(4, 6)})
        self.succeed(*STEP, "g")
        self.refuse("the schedule diverges", *STEP, "g", "--coefficients", "9,9,9")
        self.refuse('"w" has diverged', *STEP, "g", "--lr", "1e39", status=1)
        self.save("g", {"mask": noise(2)})
        self.refuse('"mask" has an infinity', *STEP, "g")

    def test_bad_calls_are_refused_by_cause(self):
        self.save("p", {"w": noise(4, 6), "ids": np.arange(3)})
        self.save("g", {"w": noise(4, 6)})
        for cause, gradients in {
            '"bad": gradient "v" has no parameter': {"v": noise(4, 6)},
            '"w" has shape [6, 4]; expected [4, 6]': {"w": noise(6, 4)},
            '"w" is I64': {"w": np.zeros((4, 6), np.int64)},
            "cannot be trained": {"ids": noise(3)},
        }.items():
            self.save("bad", gradients)
            self.refuse(cause, *STEP, "g", "bad")
        for flags, cause in {
            "--lr -1": "lr is -1",
            "--lr nan": "lr is nan",
            "--momentum 1.5": "momentum is 1.5",
            "--adamw-beta2 1": "beta2 is 1",
            "--clip -1": "clip is -1",
            "--adjust-lr best": "expected one of original, match_rms_adamw",
            "--adamw x": '--adamw "x" matches no',
        }.items():
            self.refuse(cause, *STEP, "g", *flags.split())
