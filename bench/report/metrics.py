"""The Pareto front, and Pennycook's performance portability."""

import itertools
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from results import Machine, Problem, Result

BEST = "quickest on each"


def pareto_front(results: list[Result]) -> list[Result]:
    """Those that no other beats both in time and in distance from the polar factor."""
    front: list[Result] = []
    finite = [result for result in results if math.isfinite(result.polar_distance)]
    for result in sorted(finite, key=lambda result: (result.seconds, result.polar_distance)):
        if not front or result.polar_distance < front[-1].polar_distance:
            front.append(result)
    return front


@dataclass(frozen=True)
class Portability:
    precision: str
    engine: str
    workloads: int
    architectural: float
    application: float | None  # none where no other engine was timed beside it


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


def portability(machines: list[Machine]) -> list[Portability]:
    """For each precision and engine, the mean of the metric over the workloads that all ran."""
    Workload = tuple[str, str, str, Problem]
    ran: dict[Workload, list[dict[str, Result]]] = defaultdict(lambda: [{} for _ in machines])
    for i, machine in enumerate(machines):
        for result in machine.results:
            case = result.case
            ran[case.precision, case.variant, case.runs, case.problem][i][case.engine] = result

    shares: dict[tuple[str, str], list[float]] = defaultdict(list)
    speeds: dict[tuple[str, str], list[float]] = defaultdict(list)
    has = [{(r.case.precision, r.case.engine) for r in machine.results} for machine in machines]
    for (precision, *_), by_machine in ran.items():
        if precision == "fast" or not all(by_machine):  # `fast` is not one arithmetic everywhere
            continue
        best = [min(engines.values(), key=lambda r: r.seconds) for engines in by_machine]
        shares[precision, BEST].append(pennycook([r.share_of_peak for r in best]))
        for engine in set().union(*by_machine):
            key = precision, engine
            own = [engines[engine] for engines in by_machine if engine in engines]
            if len(own) == len(machines):
                shares[key].append(pennycook([r.share_of_peak for r in own]))
                if any(len(engines) > 1 for engines in by_machine):
                    ratios = [b.seconds / r.seconds for b, r in zip(best, own, strict=True)]
                    speeds[key].append(pennycook(ratios))
            elif not all(key in pairs for pairs in has):
                shares[key].append(0)
                speeds[key].append(0)
    mean = statistics.fmean
    return [
        Portability(*key, len(values), mean(values), mean(speeds[key]) if speeds[key] else None)
        for key, values in sorted(shares.items())
    ]
