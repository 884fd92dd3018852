"""The report's section on performance portability."""

import math
from collections.abc import Iterator
from html import escape

import plots
from document import Number, Part, Plot, Table
from metrics import (
    HEADLINE,
    LARGEST_ERROR,
    NATIVE,
    Score,
    Scores,
    comparable,
    main_variant,
    pennycook,
    scores,
)
from results import Machine, Problem

KINDS = ("application", "architectural")


def efficiencies(found: list[Score | None], kind: str) -> list[Number]:
    """Each machine's, and then the metric, which needs them all."""
    each = [math.nan if score is None else getattr(score, kind) for score in found]
    metric = math.nan if any(map(math.isnan, each)) and 0 not in each else pennycook(each)
    return [Number(value, ".0%") for value in (*each, metric)]


def heads(machines: list[Machine]) -> list[str]:
    return [
        f"{kind}: {name}"
        for kind in KINDS
        for name in (*(m.name for m in machines), "harmonic mean")
    ]


def row(title: object, found: list[Score | None]) -> list[str | Number]:
    return [str(title), *(cell for kind in KINDS for cell in efficiencies(found, kind))]


def gaps(machines: list[Machine], by_problem: dict[Problem, Scores]) -> Iterator[Part]:
    rows = []
    for i, machine in enumerate(machines):
        for problem, found in by_problem.items():
            untried = [name for name, own in found.items() if own[i] is None]
            if untried:
                rows.append([machine.name, str(problem), ", ".join(untried), "not tried"])
            for name, own in found.items():
                if (one := own[i]) and one.obstacle:
                    rows.append([machine.name, str(problem), name, one.obstacle])
    if rows:
        yield "<p>These were not tried, or have failed."
        yield Table("not run", ["machine", "problem", "application", "why"], rows)


def p3_table(machines: list[Machine], by_problem: dict[Problem, Scores]) -> Table:
    """For the P3 Analysis Library, to which an empty figure of merit is an efficiency of 0."""
    rows: list[list[str | Number]] = [
        [str(problem), name, machine.name, Number(one.result.seconds if one.result else math.nan)]
        for problem, found in by_problem.items()
        for name, own in found.items()
        for machine, one in zip(machines, own, strict=True)
        if one is not None
    ]
    return Table("p3", ["problem", "application", "platform", "fom"], rows, is_for_program=True)


def of_group(machines: list[Machine], variant: str) -> Iterator[Part]:
    by_problem = scores(machines, variant)
    yield f"<h3>{escape('; '.join(machine.name for machine in machines))}</h3>"
    if len(machines) == 1:
        yield "<p>These results are from one machine, so the metric is just its efficiency."
    yield "<p><b>kmuon as a user runs it</b>, with the precision <code>fast</code>:"
    headline = [row(problem, found[HEADLINE]) for problem, found in by_problem.items()]
    yield Table("portability", ["problem", *heads(machines)], headline)
    for i, machine in enumerate(machines):
        if any(found[HEADLINE][i] and not found[NATIVE][i] for found in by_problem.values()):
            yield f"""<p><b>{escape(machine.name)} lacks a baseline</b> for some of these. There its
                application efficiency is only against kmuon's own engines."""
    yield from gaps(machines, by_problem)
    yield p3_table(machines, by_problem)
    for i, (problem, found) in enumerate(by_problem.items()):
        yield f"<details{' open' * (i == 0)}><summary>All on {escape(str(problem))}</summary>"
        tried = {name: [s.application for s in own if s] for name, own in found.items() if all(own)}
        yield Plot(f"cascade {problem}", plots.cascade(tried, [m.name for m in machines]))
        rows = [row(name, own) for name, own in found.items()]
        yield Table(f"portability {problem}", ["application", *heads(machines)], rows)
        yield "</details>"


def section(machines: list[Machine]) -> Iterator[Part]:
    variant = main_variant(machines)
    yield "<h2>Performance portability</h2>"
    yield f"""<p>A problem is the steps of {escape(variant)} on one input, with an error of at most
        {LARGEST_ERROR}. <i>Application</i> efficiency is the speed beside the machine's quickest
        implementation of those steps, the native BLAS included. <i>Architectural</i> efficiency is
        the share of the roofline. The metric of Pennycook, Sewall and Lee is their harmonic mean
        over the machines. A machine that cannot solve a problem scores 0, and a dash is for one
        that has not tried. Builds on one machine get a table each."""
    for group in comparable(machines):
        yield from of_group(group, variant)
