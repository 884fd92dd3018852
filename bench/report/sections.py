"""What a report says, from top to bottom."""

import math
from collections import defaultdict
from collections.abc import Iterator
from html import escape

import plots
import portability
from document import Number, Part, Plot, Table
from metrics import (
    ACCURACIES,
    architectural_efficiency,
    cases_of,
    first_to_reach,
    main_variant,
    pareto_front,
)
from results import CONTEXT, PRECISIONS, Machine, Problem, Result


def timing(result: Result) -> list[Number]:
    times = result.seconds, min(result.times), max(result.times)
    return [*(Number(1e3 * seconds, ".4g") for seconds in times), Number(len(result.times), "d")]


TIMING = ["ms", "least", "most", "repetitions"]


def judgement(result: Result, machine: Machine) -> list[Number]:
    sigma = [Number(result.sigma_min, ".3f"), Number(result.sigma_max, ".3f")]
    share = Number(architectural_efficiency(result, machine), ".0%")
    return [share, Number(result.polar_distance), Number(result.error, ".1e"), *sigma]


def results_table(name: str, results: list[Result], machine: Machine) -> Table:
    heads = ["variant", "precision", "engine", "how", *TIMING, "of roofline", "polar distance"]
    rows: list[list[str | Number]] = [
        [
            r.case.variant,
            r.case.precision,
            r.case.engine,
            r.label,
            *timing(r),
            *judgement(r, machine),
        ]
        for r in sorted(results, key=lambda r: r.seconds)
    ]
    return Table(name, [*heads, "error", "least σ", "largest σ"], rows)


def winners_table(name: str, results: list[Result]) -> Table:
    rows: list[list[str | Number]] = []
    for accuracy in ACCURACIES:
        if found := first_to_reach(results, accuracy):
            first = found[0]
            rows.append(
                [Number(accuracy, "g"), first.case.variant, first.arithmetic, first.case.engine]
            )
            rows[-1] += timing(first)[:3]
            rows[-1] += [found[1].case.variant, timing(found[1])[0]] if found[1:] else ["", ""]
    heads = ["distance", "first", "precision", "engine", *TIMING[:3], "second", "its ms"]
    return Table(name, heads, rows)


def by_problem(machine: Machine) -> list[tuple[Problem, list[Result]]]:
    """The one with the most variants, and of those the largest, comes first."""
    groups = defaultdict(list)
    for result in machine.results:
        groups[result.case.problem].append(result)
    counts = {problem: len({r.case.variant for r in found}) for problem, found in groups.items()}
    return sorted(groups.items(), key=lambda g: (-counts[g[0]], -g[0].rows * g[0].cols, g[0]))


def variants_of(machines: list[Machine]) -> list[str]:
    return list({result.case.variant: None for machine in machines for result in machine.results})


def provenance(machines: list[Machine]) -> Iterator[Part]:
    rows = [[fact, *(m.context[fact] for m in machines)] for fact in CONTEXT]
    rows.append(["files", *(", ".join(m.files) for m in machines)])
    yield Table("machines", ["machine", *(m.name for m in machines)], rows)


def accuracy(machines: list[Machine]) -> Iterator[Part]:
    yield "<h2>Time against accuracy</h2>"
    yield """<p>Both are relative, in the Frobenius norm. The distance from the polar factor is
        mostly the iteration's; the error, against the same steps in fp64, is the precision's. A
        time is the median of the repetitions, and a bar reaches from the least to the most."""
    for machine in machines:
        yield f"<h3>{escape(machine.name)}</h3>"
        for i, (problem, results) in enumerate(by_problem(machine)):
            where = f"{machine.name} {problem}"
            yield f"<details{' open' * (i == 0)}><summary>{escape(str(problem))}</summary>"
            yield Plot(
                f"accuracy {where}", plots.time_against_accuracy(results, variants_of(machines))
            )
            yield "<p>The iteration that first comes within each distance of the polar factor:"
            yield winners_table(f"first {where}", results)
            yield "<details><summary>The Pareto front</summary>"
            yield results_table(f"pareto {where}", pareto_front(results), machine)
            yield "</details><details><summary>All results</summary>"
            yield results_table(f"results {where}", results, machine)
            yield "</details></details>"


def roofline(machines: list[Machine], variant: str) -> Iterator[Part]:
    yield "<h2>Rooflines</h2>"
    yield f"""<p>For {escape(variant)}. The bytes are those that any implementation must move: it
        reads the input and writes the result once. A measured peak is the quickest large product
        of any engine or of the native BLAS, or the quickest case if that is quicker. The bandwidth
        is that of a copy or a triad."""
    rows: list[list[str | Number]] = [
        [machine.name, "GB/s" if kind == "bandwidth" else f"Gflop/s in {kind}"]
        + [
            Number(peaks.get(kind, math.nan) / 1e9, ".1f")
            for peaks in (machine.measured_peaks, machine.given_peaks)
        ]
        for machine in machines
        for kind in (*PRECISIONS, "bandwidth")
        if math.isfinite(machine.peak(kind))
    ]
    yield Table("peaks", ["machine", "peak", "measured", "given, which counts instead"], rows)
    for machine in machines:
        if own := [
            r for r in machine.results if r.case.variant == variant and r.bytes > 0 < r.flops
        ]:
            yield Plot(f"roofline {machine.name}", plots.roofline(machine, own))


def phases(machines: list[Machine], variant: str) -> Iterator[Part]:
    yield "<h2>Where the time goes</h2>"
    yield f"""<p>For {escape(variant)}, by its Kokkos regions. Where threads take whole matrices,
        these are the calling thread's shares, and its wait for the others is in <i>other</i>.
        A case has no check and no transfers; a Kokkos tool shows those in an optimizer's step."""
    for machine in machines:
        own = [r for r in machine.results if r.case.variant == variant and r.phases]
        names = plots.phases_in(own)
        rows: list[list[str | Number]] = [
            [
                str(r.case.problem),
                r.case.precision,
                r.case.engine,
                timing(r)[0],
                *(Number(r.phases.get(name, 0), ".1%") for name in names),
            ]
            for r in own
        ]
        if shown := [r for r in own if r.case.precision == "fast"] or own[:12]:
            yield Plot(f"phases {machine.name}", plots.phases(machine.name, shown))
            yield f"<details><summary>Each engine and precision on {escape(machine.name)}</summary>"
            yield Table(
                f"phases {machine.name}", ["problem", "precision", "engine", "ms", *names], rows
            )
            yield "</details>"


def of_variants(machines: list[Machine]) -> Iterator[Part]:
    variant = main_variant(machines)
    yield from portability.section(machines)
    yield from accuracy(machines)
    yield from roofline(machines, variant)
    yield from phases(machines, variant)
    yield f"<h2>Throughput against size</h2><p>For {escape(variant)}."
    ran = {r.case.precision for m in machines for r in m.results if r.case.variant == variant}
    for precision in filter(ran.__contains__, plots.MARKERS):
        yield Plot(f"throughput {precision}", plots.throughput(machines, variant, precision))
    if any(name in machine.responses for machine in machines for name in variants_of(machines)):
        yield "<h2>What each schedule does to a singular value</h2>"
        yield Plot("schedules", plots.singular_values(machines, variants_of(machines)))


def roots(machines: list[Machine]) -> Iterator[Part]:
    yield "<h2>Inverse roots</h2>"
    yield "<p>The error is the relative distance from LAPACK's root in fp64, in the Frobenius norm."
    heads = ["matrices", "p", "precision", "engine", "outcome", *TIMING, "of roofline"]
    for machine in machines:
        rows: list[list[str | Number]] = [
            [str(r.case.problem), r.case.variant, r.case.precision, r.case.engine, r.label]
            + [*timing(r), Number(architectural_efficiency(r, machine), ".0%")]
            + [Number(r.residual, ".1e"), Number(r.error, ".1e")]
            for r in sorted(machine.roots, key=lambda r: (r.case.problem, r.case.variant))
        ]
        yield f"<details><summary>{escape(machine.name)}</summary>"
        yield Table(f"roots {machine.name}", [*heads, "residual", "error"], rows)
        yield "</details>"


def failures(machines: list[Machine]) -> Iterator[Part]:
    rows = [
        [machine.name, str(case.problem), case.variant, case.precision, case.engine, message]
        for machine in machines
        for case, message in machine.failures.items()
    ]
    if rows:
        yield "<h2>Cases that failed</h2>"
        yield Table(
            "failures", ["machine", "problem", "variant", "precision", "engine", "why"], rows
        )


def report(machines: list[Machine]) -> Iterator[Part]:
    yield from provenance(machines)
    if any(map(cases_of, machines)):
        yield from of_variants(machines)
    if with_roots := [machine for machine in machines if machine.roots]:
        yield from roots(with_roots)
    yield from failures(machines)
