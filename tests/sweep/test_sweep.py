"""Runs the example's sweep, which $KMUON names, and the report on its results."""

import csv
import html.parser
import importlib.util
import json
import pathlib
import subprocess
import sys
import unittest
import xml.etree.ElementTree as xml

import numpy as np
from harness import ProgramTest, error, exact_ns, noise

REPORT = pathlib.Path(__file__).parents[2] / "bench/report"
HOSTILE = "<script>$\\frac$/&</svg>"
QUICK = ["--benchmark_min_time=0.001", "--benchmark_repetitions=1"]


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
        quick = [*QUICK, "--benchmark_out=a.json"]
        result = self.call(*quick, "--precisions", "fp32", *flags.split(), *more)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads((self.folder / "a.json").read_text())

    def report(self, *files):
        command = [sys.executable, "-B", REPORT, *files]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def table(self, name):
        with open(self.folder / "out" / f"{name}.csv", newline="") as file:
            return list(csv.DictReader(file, strict=True))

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
        self.assertAlmostEqual(row["bytes"] * row["real_time"] / 1e3, 8 * 20 * 50, 2)
        shares = {name[6:]: share for name, share in row.items() if name.startswith("phase/")}
        self.assertEqual(
            {*shares}, {"load", "gram", "polynomial", "last_product", "store", "other"}
        )
        self.assertAlmostEqual(sum(shares.values()), 1)
        self.assertTrue(all(results["context"][fact] for fact in ("commit", "flags", "libraries")))
        septic = np.array(results["context"]["response/septic"].split(","), float)[400:]
        self.assertTrue(0.81 < septic.min() and septic.max() < 1.17)

        self.assertEqual(self.report("a.json", "--plot", "a.PDF", "--export", "out").returncode, 0)
        self.assertEqual((self.folder / "a.PDF").read_bytes()[:5], b"%PDF-")
        page = Page(self.folder / "report.html")
        self.assertFalse(page.tags & {"script", "link", "img"})
        self.assertIn(HOSTILE, page.texts)
        self.assertIn(HOSTILE + ": portable", page.texts)
        self.assertEqual({row["platform"] for row in self.table("p3")}, {"'" + HOSTILE})
        for path in (self.folder / "out").iterdir():
            self.assertRegex(path.name, r"^[a-z0-9-]+\.(csv|svg)$")
        (roofline,) = (self.folder / "out").glob("roofline*.svg")
        self.assertIn(HOSTILE, xml.parse(roofline).getroot().itertext())

    def test_the_native_baseline_takes_the_same_steps(self):
        flags = "--shapes 12x40,40x12,9x9 --variants jordan,cubic5 --engines native --batches 1,40"
        rows = self.sweep(flags, "--precisions", "fp64")["benchmarks"]
        self.assertEqual(len(rows), 24)
        self.assertEqual(
            {row["label"] for row in rows if "jordan/fp64" in row["name"]},
            {"runs 5", "runs 1,1,1,1,1"},
        )
        listed = self.call(*"--variants qdwh,jordan --shapes 8x8 --benchmark_list_tests".split())
        self.assertRegex(listed.stdout, r"(?s)jordan/fast/.*jordan/fp32/native")
        for row in rows:
            self.assertLess(row["error"], 1e-10 if "fp64" in row["name"] else 1e-3, row["name"])

    def test_a_warm_start_is_judged_on_a_run_and_the_first_to_each_accuracy_is_named(self):
        sigma = np.logspace(0, -1, 6)[:, None]
        turn = np.linalg.qr(noise(6, 6))[0]
        for step in range(12):
            self.save(
                f"m{step}",
                {
                    "w": (turn @ (sigma * noise(6, 90)) + 1e-5 * noise(6, 90, seed=step)).astype(
                        np.float32
                    )
                },
            )
        flags = "--variants warm-start,qdwh-1e-4,jordan --engines portable --batches 1 --matrices"
        cold = self.sweep(flags, "m11")["benchmarks"]
        results = self.sweep(flags, *(f"m{step}" for step in range(12)), "--consecutive")
        warm, qdwh, _ = results["benchmarks"]
        self.assertLess(warm["polar_distance"], 0.5 * cold[0]["polar_distance"])
        self.assertTrue(qdwh["polar_distance"] < 1e-4 and qdwh["label"] in ("3 steps", "4 steps"))

        for row, ms, distance in zip(
            results["benchmarks"], (2, 3, 1), (0.05, 1e-5, 0.2), strict=True
        ):
            row.update(real_time=ms, polar_distance=distance)
        results["benchmarks"] += [qdwh | {"real_time": ms} for ms in (2.5, 9)]
        results["context"]["machine"] = "one"
        self.write("a.json", results)
        self.assertEqual(self.report("a.json", "--export", "out", "--figures", "pdf").returncode, 0)
        rows = self.table("first-one-m0-and-11-more-w-6x90")
        self.assertEqual(
            [row["first"] for row in rows], ["jordan"] * 2 + ["warm-start"] + ["qdwh-1e-4"] * 3
        )
        self.assertEqual([float(rows[-1][key]) for key in ("ms", "least", "most")], [3, 2.5, 9])
        self.assertEqual((self.folder / "out/roofline-one.pdf").read_bytes()[:5], b"%PDF-")

    def test_variants_and_roots_make_one_csv_table_and_one_report(self):
        self.save("own", {'=w,"1"': noise(6, 9)})
        flags = "--matrices own --variants jordan --roots 2,4 --precisions fp32 --engines portable"
        result = self.call(
            *f"{flags} --batches 3 --machine =1+1".split(),
            *QUICK,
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

    def test_portability_is_the_harmonic_mean_of_each_machines_efficiency(self):
        results = self.sweep("--shapes 8x8 --variants jordan --engines portable --batches 1")
        template = results["benchmarks"][0]

        def row(case, side, ms, **more):
            """A million flops and a million bytes, under roofs of 4 Gflop/s and 2 GB/s."""
            rates = {"flops": 1e9 / ms, "bytes": 1e9 / ms, "share_of_peak": 0.25 / ms}
            name = f"ns/jordan/{case}/{side}x{side}/1/x/real_time"
            fixed = {
                "run_name": name,
                "real_time": ms,
                "label": "runs 5, in fp32",
                "peak_bandwidth": 2e9,
            }
            return template | rates | fixed | more

        def machine(name, engines, rows, **facts):
            context = results["context"] | {"machine": name, "engines": engines} | facts
            return {"context": context, "benchmarks": rows}

        on_a = [row("fast/x86", side, 1) for side in (7, 8, 9)]
        on_a += [
            row("fp32/native", 9, 2),
            row("fp32/x86", 9, 1),
            row("bf16/x86", 9, 0.1, error=0.2),
        ]
        on_b = [row("fast/cuda", 9, 4), row("fp32/native", 9, 1)]
        on_b += [{**row("fast/cuda", 8, 1), "error_message": "out of memory"}]
        self.write("a.json", machine("a", "x86/fp32,x86/bf16,native/fp32", on_a))
        # As ./dev site writes it, and as Windows saves that.
        line = json.dumps(machine("b", "native/fp32", on_b))
        site = f"# kmuon with cuda\n\n## Sweep\n\n    {line}\n"
        (self.folder / "b.md").write_text(site, "utf-8-sig", newline="\r\n")
        made = self.report("a.json", "b.md", "--export", "out", "--peak", "b:bandwidth=0.5")
        self.assertEqual(made.returncode, 0, made.stderr)

        def numbers(name):
            cells = ([*row.values()] for row in self.table(name))
            return {title: [x and round(float(x), 3) for x in rest] for title, *rest in cells}

        expected = {
            "x, 9 × 9": [1, 0.25, 0.4, 0.5, 0.5, 0.5],
            "x, 8 × 8": [1, 0, 0, 0.5, 0, 0],
            "x, 7 × 7": [1, "", "", 0.5, "", ""],
        }
        self.assertEqual(numbers("portability"), expected)
        each = numbers("portability-x-9x9")
        self.assertEqual(each["native BLAS"][:3], [0.5, 1, 0.667])
        self.assertEqual((each["x86 in fp32"][:3], each["x86 in bf16"][:3]), ([1, 0, 0], [0, 0, 0]))
        gaps = {
            (r["machine"], r["problem"], r["application"][:5], r["why"])
            for r in self.table("not-run")
        }
        self.assertLessEqual(
            {("b", "x, 7 × 7", "kmuon", "not tried"), ("b", "x, 8 × 8", "kmuon", "out of memory")},
            gaps,
        )
        merits = {
            (r["problem"], r["platform"]): r["fom"]
            for r in self.table("p3")
            if r["application"] == "kmuon"
        }
        self.assertEqual(
            (merits["x, 9 × 9", "b"], merits["x, 8 × 8", "b"], len(merits)), ("0.004", "", 5)
        )
        self.assertIn(
            "expected it to start with", self.report("a.json", "b.md", "--peak", "fp32=1").stderr
        )

        # Another version on the first machine, whose file lacks the newer facts and counters.
        newer = ("commit", "flags", "libraries", "engines", "bytes", "peak_bandwidth")
        stored = machine("a", "", [row("fp32/x86", 9, 1)], kmuon="0.0.9")
        for part in (stored["context"], stored["benchmarks"][0]):
            for key in newer:
                part.pop(key, None)
        stored["benchmarks"].append(row("fast/x86", 8, 1))
        self.write("b.json", stored)
        self.assertEqual(self.report("a.json", "b.json").returncode, 0)
        cells = " ".join(Page(self.folder / "report.html").texts)
        self.assertRegex(cells, r"a \(kmuon 0.0.9\) x, 8 × 8 [^\n]*x86 in fp32 not tried")
        self.assertIn("a (kmuon 0.0.9) lacks a baseline", cells)
        self.assertRegex(cells, r"(?s)a \(kmuon 0.0.9\).*x86 in fp32 100% 100% 25% 25%")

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
        self.save("first", {"w": noise(2, 3)})
        self.save("second", {"w": noise(3, 2)})
        self.save("nan", {"w": np.full((2, 2), np.nan, np.float32)})
        for flags, cause in {
            "--shapes 4x0": 'a shape is "4x0"',
            "--shapes 99999x99999": "more than 2^30",
            "--variants best": "septic",
            "--matrices nan": '"w" is not finite',
            "--matrices first --consecutive": "at least two files",
            "--matrices first second --consecutive": 'lacks the first file\'s matrix "w" of 2x3',
            "--matrices missing": "missing",
            "--engines x86 --precisions fp16": "none of these engines",
            "--benchmark_out_format=csv": "needs --benchmark_out",
            "--benchmark_filter=nothing": "matches no case",
        }.items():
            self.refuse(cause, *flags.split())
