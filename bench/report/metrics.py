"""What the report works out from results: Pareto fronts, efficiencies, and portability."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from results import Case, Machine, Problem, Result

ACCURACIES = (0.5, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12)
LARGEST_ERROR = 0.05  # that the accuracy promise allows
HEADLINE, NATIVE = "kmuon", "native BLAS"


def pareto_front(results: list[Result]) -> list[Result]:
    """Those that no other beats both in time and in distance from the polar factor."""
    front: list[Result] = []
    finite = [result for result in results if math.isfinite(result.polar_distance)]
    for result in sorted(finite, key=lambda result: (result.seconds, result.polar_distance)):
        if not front or result.polar_distance < front[-1].polar_distance:
            front.append(result)
    return front


def first_to_reach(results: list[Result], accuracy: float) -> list[Result]:
    """Each variant's quickest result that gets so near the polar factor, in the order of time."""
    reaching = sorted((r for r in results if r.polar_distance <= accuracy), key=lambda r: r.seconds)
    return [
        r
        for i, r in enumerate(reaching)
        if all(r.case.variant != x.case.variant for x in reaching[:i])
    ]


def architectural_efficiency(result: Result, machine: Machine) -> float:
    """The time that the lower of the two roofs allows, over the time taken."""
    bounds = (
        result.flops / machine.peak(result.arithmetic),
        result.bytes / machine.peak("bandwidth"),
    )
    return max(filter(math.isfinite, bounds), default=math.nan) / result.seconds


def pennycook(efficiencies: list[float]) -> float:
    """The harmonic mean over machines, which is 0 if one of them cannot run the work."""
    return statistics.harmonic_mean(efficiencies) if all(e > 0 for e in efficiencies) else 0


def comparable(machines: list[Machine]) -> list[list[Machine]]:
    """The sets that the metric is taken over: one version of kmuon, and one build a platform."""
    versions: dict[str, dict[tuple[str, ...], list[Machine]]] = defaultdict(dict)
    for machine in machines:
        versions[machine.context["kmuon"]].setdefault(machine.platform, []).append(machine)
    return [
        list(one) for builds in versions.values() for one in itertools.product(*builds.values())
    ]


def main_variant(machines: list[Machine]) -> str:
    """kmuon's default, if it was swept."""
    counts = Counter(case.variant for machine in machines for case in cases_of(machine))
    return "jordan" if "jordan" in counts else counts.most_common(1)[0][0]


def cases_of(machine: Machine) -> list[Case]:
    return [r.case for r in machine.results] + [
        case for case in machine.failures if not case.is_root
    ]


@dataclass(frozen=True)
class Score:
    """Of one application on one machine. Without a result, it could not solve the problem."""

    result: Result | None = None
    application: float = 0
    architectural: float = 0
    obstacle: str = ""  # if it has tried


def applications_of(case: Case) -> list[str]:
    if case.precision == "fast":
        return [HEADLINE]
    return [NATIVE] * (case.engine == "native") + [f"{case.engine} in {case.precision}"]


def score(machine: Machine, problem: Problem, variant: str, application: str) -> Score | None:
    """None if the machine has not tried."""

    def is_own(case: Case) -> bool:
        is_same = case.problem == problem and case.variant == variant
        return is_same and application in applications_of(case)

    def takes_same_steps(other: str) -> bool:
        return other == variant or machine.responses.get(other, 0) == machine.responses.get(variant)

    tried = [r for r in machine.results if is_own(r.case)]
    if solved := [r for r in tried if r.error <= LARGEST_ERROR]:
        own = min(solved, key=lambda r: r.seconds)
        rivals = (
            r for r in machine.results if r.case.problem == problem and r.error <= LARGEST_ERROR
        )
        best = min(r.seconds for r in rivals if takes_same_steps(r.case.variant))
        return Score(own, best / own.seconds, architectural_efficiency(own, machine))
    if tried:
        return Score(obstacle=f"its error is {tried[0].error:.2g}")
    if messages := [message for case, message in machine.failures.items() if is_own(case)]:
        return Score(obstacle=messages[0])
    engine = application.replace(" in ", "/")
    if engine != application and machine.engines and engine not in machine.engines:
        return Score()
    return None


Scores = dict[str, list[Score | None]]  # by application, and then by machine


def scores(machines: list[Machine], variant: str) -> dict[Problem, Scores]:
    """Of each problem that a machine has tried, the largest first."""
    cases = [case for machine in machines for case in cases_of(machine) if case.variant == variant]
    problems = sorted({c.problem for c in cases}, key=lambda p: (-p.rows * p.cols, -p.batch, p))
    others = {name for case in cases for name in applications_of(case)} - {HEADLINE, NATIVE}
    return {
        problem: {
            name: [score(machine, problem, variant, name) for machine in machines]
            for name in (HEADLINE, NATIVE, *sorted(others))
        }
        for problem in problems
    }
