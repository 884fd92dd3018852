"""Turns result files of the sweep, from any machines, into one self-contained HTML page."""

import argparse
import mimetypes
import pathlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from html import escape

import plots
from metrics import comparable, pareto_front, portability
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
            yield plots.as_svg(plots.time_against_accuracy(results, variants))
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
        <i>application</i> efficiency is the speed beside its quickest engine, over the
        workloads on which engines were compared. Builds on one machine get a table each."""
    heads = ["precision", "engine", "workloads", "architectural", "application"]
    for group in comparable(machines):
        yield f"<h3>{escape('; '.join(machine.name for machine in group))}</h3>"
        if len(group) == 1:
            yield "<p>These results are from one machine, so the metric is just its efficiency."
        rows = [
            [p.precision, p.engine, p.workloads, f"{p.architectural:.0%}"]
            + ["–" if p.application is None else f"{p.application:.0%}"]
            for p in portability(group)
        ]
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
    yield "<h2>What each schedule does to a singular value</h2>"
    yield plots.as_svg(plots.singular_values(machines, list(variants)))

    variant = variants.most_common(1)[0][0]
    yield f"<h2>Throughput against size</h2><p>For {escape(variant)}."
    ran = {r.case.precision for m in machines for r in m.results if r.case.variant == variant}
    for precision in filter(ran.__contains__, plots.MARKERS):
        yield plots.as_svg(plots.throughput(machines, variant, precision))
    yield from portability_section(machines)


def page(machines: list[Machine]) -> Iterator[str]:
    yield HEAD
    rows = ([m.name, *m.context.values(), ", ".join(m.files)] for m in machines)
    yield table(["machine", *CONTEXT, "files"], rows)
    if with_variants := [machine for machine in machines if machine.results]:
        yield from variants_sections(with_variants)
    if with_roots := [machine for machine in machines if machine.roots]:
        yield from roots_section(with_roots)


def first_figure(machines: list[Machine], kind: str) -> bytes:
    for machine in machines:
        for _, results in by_problem(machine):
            figure = plots.time_against_accuracy(results, list(variants_of(machines)))
            return plots.rendered(figure, kind)
    raise BadResults("there is nothing to plot: the files hold only inverse roots")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench report", description=__doc__)
    parser.add_argument("results", nargs="+", type=pathlib.Path, help="from --benchmark_out")
    parser.add_argument("-o", "--out", type=pathlib.Path, default="report.html")
    parser.add_argument(
        "--plot", type=pathlib.Path, help="also save the first figure: FILE.pdf, .svg, .png"
    )
    options = parser.parse_args()
    for out in filter(None, [options.out, options.plot]):
        if out.resolve() in map(pathlib.Path.resolve, options.results):
            parser.error(f"{out} is one of the result files")
    if mimetypes.guess_type(options.out)[0] not in (None, "text/html"):
        parser.error(f"--out {options.out}: the report is HTML; --plot saves a figure")
    kind = options.plot.suffix[1:].lower() if options.plot else ""
    if options.plot and kind not in plots.FORMATS:
        parser.error(
            f"--plot {options.plot}: expected one of the endings {', '.join(plots.FORMATS)}"
        )
    try:
        machines = read_machines(options.results)
        text = "\n".join(page(machines))
        if options.plot:
            options.plot.write_bytes(first_figure(machines, kind))
        options.out.write_text(text, encoding="utf-8", errors="replace")
    except (BadResults, OSError) as error:
        parser.exit(2, f"report: {error}\n")
    print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
