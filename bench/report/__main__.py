"""Turns result files of the sweep, from any machines, into one self-contained HTML page."""

import argparse
import pathlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from html import escape

import plots
from metrics import pareto_front, portability
from results import CONTEXT, BadResults, Machine, Problem, Result, read_machines

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Newton–Schulz sweep</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; height: auto }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #ddd; text-align: left }
summary { cursor: pointer; margin: .3rem 0 }
</style>
<h1>Newton–Schulz sweep</h1>"""


def table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(["<table>", line("th", heads), *(line("td", row) for row in rows), "</table>"])


def results_table(results: list[Result]) -> str:
    heads = ["variant", "precision", "engine", "runs", "ms", "of peak", "polar distance", "error"]
    return table(
        [*heads, "singular values"],
        (
            [r.case.variant, r.case.precision, r.case.engine, r.case.runs.removeprefix("runs ")]
            + [f"{1e3 * r.seconds:.4g}", f"{r.share_of_peak:.0%}", f"{r.polar_distance:.3g}"]
            + [f"{r.error:.1e}", f"{r.sigma_min:.3f} to {r.sigma_max:.3f}"]
            for r in sorted(results, key=lambda r: r.seconds)
        ),
    )


def by_problem(machine: Machine) -> list[tuple[Problem, list[Result]]]:
    """The one with the most variants, and of those the largest, comes first."""
    groups = defaultdict(list)
    for result in machine.results:
        groups[result.case.problem].append(result)
    counts = {problem: len({r.case.variant for r in found}) for problem, found in groups.items()}
    return sorted(groups.items(), key=lambda g: (-counts[g[0]], -g[0].rows * g[0].cols, g[0]))


def variants_of(machines: list[Machine]) -> Counter[str]:
    return Counter(result.case.variant for machine in machines for result in machine.results)


def accuracy_section(machines: list[Machine]) -> Iterator[str]:
    yield "<h2>Time against accuracy</h2>"
    yield """<p>Both are relative, in the Frobenius norm. The distance from the polar factor is
        mostly the schedule's; the error, against the same steps in fp64, is the precision's."""
    variants = list(variants_of(machines))
    for machine in machines:
        yield f"<h3>{escape(machine.name)}</h3>"
        for i, (problem, results) in enumerate(by_problem(machine)):
            yield f"<details{' open' if i == 0 else ''}><summary>{escape(str(problem))}</summary>"
            yield plots.time_against_accuracy(results, variants)
            yield f"<p>The Pareto front:{results_table(pareto_front(results))}"
            yield f"<details><summary>All results</summary>{results_table(results)}</details>"
            yield "</details>"


def portability_section(machines: list[Machine]) -> Iterator[str]:
    yield "<h2>Performance portability</h2>"
    yield """<p>Pennycook's metric is the harmonic mean of the efficiency on each machine, and 0
        for an engine of which one machine has no results in that precision. It is averaged here
        over the workloads that every machine ran: the same variant, runs, precision, shape, batch
        and input. So fp32 is compared with true fp32 only, and fp64 with fp64. <i>Architectural</i>
        efficiency is the share of the machine's best measured product in that precision, and
        <i>application</i> efficiency is the speed beside its quickest engine."""
    if len(machines) == 1:
        yield "<p>These results are from one machine, so the metric is just its efficiency."
    rows = [
        [p.precision, p.engine, p.workloads, f"{p.architectural:.0%}", f"{p.application:.0%}"]
        for p in portability(machines)
    ]
    heads = ["precision", "engine", "workloads", "architectural", "application"]
    yield table(heads, rows) if rows else "<p>No workload was run on every machine."


def roots_section(machines: list[Machine]) -> Iterator[str]:
    yield "<h2>Inverse roots</h2>"
    yield "<p>The error is the relative distance from LAPACK's root in fp64, in the Frobenius norm."
    heads = [
        "matrices",
        "p",
        "precision",
        "engine",
        "outcome",
        "ms",
        "of peak",
        "residual",
        "error",
    ]
    for machine in machines:
        yield f"<h3>{escape(machine.name)}</h3>"
        yield table(
            heads,
            (
                [r.case.problem, r.case.variant, r.case.precision, r.case.engine, r.case.runs]
                + [f"{1e3 * r.seconds:.4g}", f"{r.share_of_peak:.0%}"]
                + [f"{r.residual:.1e}", f"{r.error:.1e}"]
                for r in sorted(machine.roots, key=lambda r: (r.case.problem, r.case.variant))
            ),
        )


def variants_sections(machines: list[Machine]) -> Iterator[str]:
    yield from accuracy_section(machines)

    variants = variants_of(machines)
    responses = {n: c for m in machines for n, c in m.responses.items() if n in variants}
    yield "<h2>What each schedule does to a singular value</h2>"
    yield plots.singular_values(
        {n: responses[n] for n in variants if n in responses}, list(variants)
    )

    variant = variants.most_common(1)[0][0]
    yield f"<h2>Throughput against size</h2><p>For {escape(variant)}."
    ran = {r.case.precision for m in machines for r in m.results if r.case.variant == variant}
    yield from (plots.throughput(machines, variant, p) for p in plots.MARKERS if p in ran)
    yield from portability_section(machines)


def page(machines: list[Machine]) -> Iterator[str]:
    yield HEAD
    rows = ([m.name, *m.context.values(), ", ".join(m.files)] for m in machines)
    yield table(["machine", *CONTEXT, "files"], rows)
    if with_variants := [machine for machine in machines if machine.results]:
        yield from variants_sections(with_variants)
    if with_roots := [machine for machine in machines if machine.roots]:
        yield from roots_section(with_roots)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev report", description=__doc__)
    parser.add_argument("results", nargs="+", type=pathlib.Path, help="from --benchmark_out")
    parser.add_argument("-o", "--out", type=pathlib.Path, default="report.html")
    parser.add_argument("--plot", type=pathlib.Path, help="also save the first figure, as SVG")
    options = parser.parse_args()
    for out in filter(None, [options.out, options.plot]):
        if out.resolve() in map(pathlib.Path.resolve, options.results):
            parser.error(f"{out} is one of the result files")
    try:
        machines = read_machines(options.results)
        text = "\n".join(page(machines))
        if options.plot and "<svg" not in text:
            raise BadResults("there is nothing to plot: the files hold only inverse roots")
        options.out.write_text(text, encoding="utf-8", errors="replace")
        if options.plot:
            options.plot.write_text(text[text.index("<svg") : text.index("</svg>") + 6], "utf-8")
    except (BadResults, OSError) as error:
        parser.exit(2, f"report: {error}\n")
    print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
