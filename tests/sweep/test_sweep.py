"""Runs the example's sweep, which $KMUON names, and the report on its results."""

import csv
import html.parser
import importlib.util
import json
import pathlib
import subprocess
import sys
import unittest

import numpy as np
from harness import ProgramTest, error, exact_ns, noise

REPORT = pathlib.Path(__file__).parents[2] / "bench/report"
HOSTILE = "<script>$\\frac$/&</svg>"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@unittest.skipUnless(importlib.util.find_spec("matplotlib"), "matplotlib is not installed")
class Sweep(ProgramTest):
    def sweep(self, flags, *more):
        quick = ["--benchmark_min_time=0.001", "--benchmark_out=a.json"]
        result = self.call(*quick, "--precisions", "fp32", *flags.split(), *more)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads((self.folder / "a.json").read_text())

    def report(self, *files):
        command = [sys.executable, "-B", REPORT, *files]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def write(self, name, document):
        (self.folder / name).write_text(json.dumps(document))

    def test_counters_are_those_of_an_svd_and_names_stay_text(self):
        matrix = noise(20, 50) * np.logspace(0, -3, 20, dtype=np.float32)[:, None]
        self.save("own", {HOSTILE: matrix, "bias": noise(5)})
        results = self.sweep("--matrices own --variants jordan,septic --machine", HOSTILE)
        row, exact = results["benchmarks"][0], exact_ns(matrix)
        u, _, vt = np.linalg.svd(matrix, full_matrices=False)
        sigma = np.linalg.svd(exact, compute_uv=False)
        self.assertAlmostEqual(row["polar_distance"], error(exact, u @ vt), 3)
        np.testing.assert_allclose([row["sigma_max"], row["sigma_min"]], sigma[[0, -1]], 1e-2)
        self.assertTrue(0 < row["error"] < 1e-3)
        self.assertAlmostEqual(row["flops"] * row["real_time"] / 1e3, 6 * 400 * 50 + 14 * 8000, 2)
        septic = np.array(results["context"]["response/septic"].split(","), float)[400:]
        self.assertTrue(0.81 < septic.min() and septic.max() < 1.17)

        self.assertEqual(self.report("a.json", "--plot", "a.PDF").returncode, 0)
        self.assertEqual((self.folder / "a.PDF").read_bytes()[:5], b"%PDF-")
        page = Page(self.folder / "report.html")
        self.assertFalse(page.tags & {"script", "link", "img"})
        self.assertIn(HOSTILE, page.texts)
        self.assertIn(HOSTILE + ": portable", page.texts)

    def test_variants_and_roots_make_one_csv_table_and_one_report(self):
        self.save("own", {'=w,"1"': noise(6, 9)})
        flags = "--matrices own --variants jordan --roots 2,4 --precisions fp32 --engines portable"
        result = self.call(
            *f"{flags} --batches 3 --machine =1+1 --benchmark_min_time=0.001".split(),
            *"--benchmark_format=json --benchmark_out=x.csv --benchmark_out_format=csv".split(),
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        lines = (self.folder / "x.csv").read_text().splitlines()
        variant, *roots = csv.DictReader(lines, strict=True)
        self.assertEqual(variant["name"], r"ns/jordan/fp32/portable/6x9/3/own:=w,\"1\"/real_time")
        self.assertEqual((variant["machine"], variant["time_unit"]), ("'=1+1", "ms"))
        self.assertEqual((variant["residual"], roots[0]["polar_distance"]), ("", ""))
        sigma = np.linalg.svd(exact_ns(noise(6, 9)), compute_uv=False)
        self.assertAlmostEqual(float(variant["sigma_max"]), sigma[0], 3)
        self.assertEqual([row["name"][:7] for row in roots], ["root/2/", "root/4/"])
        for row in roots:
            self.assertTrue(0 < float(row["error"]) < 1e-3 and 0 < float(row["residual"]) < 1e-3)

        results = json.loads(result.stdout)
        self.write("a.json", results | {"benchmarks": results["benchmarks"][1:]})
        self.assertEqual(self.report("a.json").returncode, 0)
        self.assertIn("Inverse roots", Page(self.folder / "report.html").texts)

    def test_portability_is_the_harmonic_mean_over_equal_workloads(self):
        results = self.sweep("--shapes 8x8,9x9 --variants you --engines portable --batches 1")
        results["benchmarks"][0]["share_of_peak"] = 0.6
        self.write("a.json", results)
        results["context"]["machine"] = "other"
        first = {**results["benchmarks"][0], "share_of_peak": 0.2}
        vendor = {**first, "real_time": first["real_time"] / 2, "share_of_peak": 0.4}
        vendor["run_name"] = first["run_name"].replace("portable", "cuda")
        self.write("b.json", {**results, "benchmarks": [first, vendor]})
        # Other builds on the second machine, of which a stored one has no commit and no flags.
        stored = {k: v for k, v in results["context"].items() if k not in ("commit", "flags")}
        self.write("c.json", {"context": stored | {"kmuon": "0.0.9"}, "benchmarks": [first]})
        slower = {**first, "share_of_peak": 0.1}
        self.write(
            "d.json", {"context": results["context"] | {"flags": "-g"}, "benchmarks": [slower]}
        )
        self.assertEqual(self.report("a.json", "b.json", "c.json", "d.json").returncode, 0)
        cells = " ".join(Page(self.folder / "report.html").texts)
        self.assertRegex(cells, r"(?s)other \(kmuon 0.0.9, flags unknown\).*fp32 portable 1 20% –")
        self.assertRegex(cells, r"(?s); other \(kmuon [0-9.]+, flags -g\).*fp32 portable 1 17% –")
        for row in ("cuda 1 0% 0%", "portable 1 30% 67%", "quickest on each 1 48% –"):
            self.assertIn("fp32 " + row, cells)

        whole = (self.folder / "a.json").read_text()
        for text, cause in {
            whole[:-40]: "cut short",
            "": "cut short",
            '{"context": {}, "benchmarks": []}': "not a result file",
            whole.replace('"flops"', '"flips"'): "lacks 'flops'",
            json.dumps({**results, "benchmarks": []}): "no results",
        }.items():
            (self.folder / "bad.json").write_text(text)
            refusal = self.report("b.json", "bad.json", "--out", "never.html")
            self.assertEqual(refusal.returncode, 2)
            self.assertRegex(refusal.stderr, f"^report: bad.json: .*{cause}")
        for flag, cause in (("--plot", "one of the endings svg, pdf"), ("--out", "is HTML")):
            self.assertIn(cause, self.report("b.json", "--out", "never.html", flag, "a.csv").stderr)
        self.assertFalse((self.folder / "never.html").exists())

    def test_bad_calls_are_refused_by_cause(self):
        self.save("nan", {"w": np.full((2, 2), np.nan, np.float32)})
        for flags, cause in {
            "--shapes 4x0": 'a shape is "4x0"',
            "--shapes 99999x99999": "more than 2^30",
            "--variants best": "septic",
            "--matrices nan": '"w" is not finite',
            "--matrices missing": "missing",
            "--engines x86 --precisions fp16": "none of these engines",
            "--benchmark_out_format=csv": "needs --benchmark_out",
            "--benchmark_filter=nothing": "matches no case",
        }.items():
            self.refuse(cause, *flags.split())
