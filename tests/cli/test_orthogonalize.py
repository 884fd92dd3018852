import numpy as np
from harness import ProgramTest, error, exact_ns, noise


class Orthogonalize(ProgramTest):
    def run_on(self, tensors, *flags):
        self.save("in", tensors)
        self.report = self.succeed("orthogonalize", "in", "out", *flags)["tensors"]
        return self.load("out")

    def test_matrices_are_replaced_and_the_rest_is_copied(self):
        tensors = {
            "wide": noise(70, 200),
            "half": noise(90, 60, dtype=np.float16),
            "conv": noise(8, 3, 3, 3, dtype=np.float64),
            "bias": np.array([1, -0.0], np.float32),
            "ids": np.arange(6).reshape(2, 3),
        }
        result = self.run_on(tensors)
        self.assertEqual(set(self.report), {"wide", "half", "conv"})
        for name, report in self.report.items():
            before, after = tensors[name], result[name]
            self.assertEqual((after.dtype, after.shape), (before.dtype, before.shape))
            exact = exact_ns(before.reshape(len(before), -1))
            self.assertLess(error(after.reshape(exact.shape), exact), 5e-3)
            sigma = np.linalg.svd(exact, compute_uv=False)
            self.assertAlmostEqual(report["residual"], np.sqrt(np.mean((sigma**2 - 1) ** 2)), 2)
            self.assertEqual(report["steps"], 5)
        for name in ("bias", "ids"):
            np.testing.assert_equal(result[name], tensors[name])

    def test_complex_tensors_are_copied_unless_a_flag_asks(self):
        tensors = {"z": noise(9, 20).view(np.complex64), "w": noise(3, 4)}
        np.testing.assert_equal(self.run_on(tensors)["z"], tensors["z"])
        self.assertIn("--complex is not given", self.warnings)
        result = self.run_on(tensors, "--complex", "--out-dtype", "fp64")
        self.assertLess(error(result["z"], exact_ns(tensors["z"])), 1e-4)
        self.assertEqual((result["z"].dtype, result["w"].dtype), (np.complex64, np.float64))
        tensors["z"][1, 2] = complex(0, np.nan)
        self.save("in", tensors)
        self.refuse("a NaN at element 12", *"orthogonalize in new --complex".split())
        self.refuse("unknown scalar type", *"orthogonalize in new --out-dtype complex64".split())

    def test_axes_and_repeats_pick_the_matrices(self):
        w = noise(5, 2, 12)
        flags = "--axes w=2:0 --split w=1,2 --split-repeats w=4 --fold stack".split()
        result = self.run_on({"w": w}, *flags)["w"]
        self.assertLess(error(result[:, 1, ::3], exact_ns(w[:, 1, ::3])), 1e-4)
        for flag, cause in [
            ("--axes=w=2", "has no colon"),
            ("--axes=w=2:", "is not a whole number"),
            ("--axes=w=2:2", "distinct axes"),
            ("--axes=v=0:1", "matches no"),
            ("--split-repeats=w=2", "divides the 5 outputs"),
        ]:
            self.refuse(cause, "orthogonalize", "in", "new", flag)

    def test_flags_reach_the_iteration(self):
        w = noise(20, 50, dtype=np.float64)
        flags = "--precision fp64 --engine portable --steps 3 --runs 1,2".split()
        result = self.run_on(
            {"w": w}, *flags, "--coefficients", "2,-1,0", "--coefficients=1.5, -0.5, 0"
        )
        schedule = [(2, -1, 0), (1.5, -0.5, 0), (1.5, -0.5, 0)]
        self.assertLess(error(result["w"], exact_ns(w, schedule)), 1e-12)
        chosen = [self.report["w"][key] for key in ("engine", "precision", "algorithm", "runs")]
        self.assertEqual(chosen, ["portable", "fp64", "gram", [1, 2]])
        result = self.run_on({"w": w}, "--steps", 0, "--eps", 1000, "--out-dtype", "F32")
        self.assertEqual(result["w"].dtype, np.float32)
        self.assertLess(error(result["w"], w / 1000), 1e-6)

    def test_globs_pick_tensors_and_their_forms(self):
        tensors = {
            "a.qkv": noise(10, 30),
            "a.experts": noise(3, 8, 12),
            "b[0]": noise(9, 4),
            "c": noise(4, 4),
        }
        flags = (
            "--only a.* --only b[0] --fold stack --transposed *qkv --split *qkv=3 --split b*=5,4"
        )
        result = self.run_on(tensors, *flags.split())
        expected = {
            "a.qkv": np.hstack([exact_ns(part) for part in np.hsplit(tensors["a.qkv"], 3)]),
            "a.experts": np.stack([exact_ns(part) for part in tensors["a.experts"]]),
            "b[0]": np.vstack([exact_ns(part) for part in np.vsplit(tensors["b[0]"], [5])]),
            "c": tensors["c"],
        }
        for name, values in expected.items():
            self.assertLess(error(result[name], values), 1e-3, name)

    def test_a_nan_or_infinity_makes_the_file_a_bad_one(self):
        for dtype, value, cause in [
            (np.float32, np.nan, "a NaN"),
            (np.float16, -np.inf, "an infinity"),
        ]:
            bad = noise(600, 1000, dtype=dtype)
            bad[-1, -1] = value
            self.save("in", {"good": noise(4, 4), "late": bad})
            self.refuse(f'"late" has {cause} at element 599999', "orthogonalize", "in", "out")

    def test_only_passes_over_a_mask_of_infinities(self):
        tensors = {"w": noise(4, 4), "mask": np.array([0, -np.inf], np.float32)}
        np.testing.assert_equal(self.run_on(tensors, "--only", "w")["mask"], tensors["mask"])
        self.refuse('"mask" has an infinity', "orthogonalize", "in", "out")

    def test_divergence_is_an_error(self):
        self.save("in", {"w": noise(4, 4)})
        self.refuse("diverges", "orthogonalize", "in", "out", "--coefficients", "3.44,4.78,2.03")

    def test_bad_flags_are_refused_by_cause(self):
        self.save("in", {"w": noise(4, 6)})
        cases = {
            "--precision fp8": "expected one of fast, int16",
            "--engine x86 --precision fp16": "x86 engine cannot multiply in fp16",
            "--deflation on --tolerance 0.1": "deflation is on",
            "--schedule nope": "expected one of jordan",
            "--schedule jordan --coefficients 1,2,3": "excludes",
            "--coefficients 1,2": "expected A,B,C",
            "--coefficients 1,2,nan": "finite",
            "--steps 100": "steps is 100",
            "--steps 2.5": '--steps: "2.5" is not a whole number',
            "--steps +-0": "not a whole number",
            "--steps 99999999999": "out of range",
            "--eps -1": "eps is -1",
            "--eps 0,1": "not a number",
            "--runs 3,3": "add up to 6",
            "--runs 3,2,": "not a whole number",
            "--split w": "GLOB=N",
            "--split w=3": '"w": 4 outputs do not split into 3',
            "--split w=2 --split *=4": "disagree",
            "--only x*": '--only "x*" matches no',
            "--transposed x": '--transposed "x" matches no',
            "--out-dtype I8": "expected one of bf16",
            "--lr 1": "--lr",
        }
        for flags, cause in cases.items():
            with self.subTest(flags):
                self.refuse(cause, "orthogonalize", "in", "out", *flags.split())
        self.refuse("OUT is required", "orthogonalize", "in")
