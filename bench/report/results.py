"""Reads the sweep's result files."""

import json
import math
import pathlib
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

PLATFORM = ("hardware", "backend", "threads")
BUILD = ("kmuon", "commit", "compiler", "flags", "kokkos")
CONTEXT = (*PLATFORM, *BUILD)
OPTIONAL = {"commit": "", "flags": ""}  # a stored file may lack them
COUNTERS = ("flops", "share_of_peak", "error", "polar_distance", "sigma_max", "sigma_min")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
ROOT_COUNTERS = ("share_of_peak", "error", "residual")
NAME = re.compile(r"(ns|root)/([^/]+)/([^/]+)/([^/]+)/(\d+)x(\d+)/(\d+)/(.*)/real_time", re.DOTALL)


class BadResults(Exception):
    pass


@dataclass(frozen=True, order=True)
class Problem:
    rows: int
    cols: int
    batch: int
    input: str

    def __str__(self) -> str:
        count = f"{self.batch} of " if self.batch > 1 else ""
        return f"{count}{self.rows} × {self.cols}, {self.input}"


@dataclass(frozen=True)
class Case:
    variant: str
    precision: str
    engine: str
    problem: Problem
    runs: str  # of an inverse root, its status and steps
    is_root: bool = False  # and then the variant is its p


@dataclass(frozen=True)
class Result:
    case: Case
    seconds: float
    flops: float
    share_of_peak: float
    error: float
    polar_distance: float
    sigma_max: float
    sigma_min: float


@dataclass(frozen=True)
class Root:
    case: Case
    seconds: float
    share_of_peak: float
    error: float
    residual: float


@dataclass
class Machine:
    """One build of kmuon on one platform."""

    name: str
    context: dict[str, str]
    platform: tuple[str, ...]
    files: list[str] = field(default_factory=list)
    responses: dict[str, list[float]] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    roots: list[Root] = field(default_factory=list)


def read_row(row: dict[str, Any]) -> tuple[Case, list[float]]:
    parts = NAME.fullmatch(row["run_name"])
    if parts is None:
        raise ValueError(f"{row['run_name']!r} is not the name of a case")
    kind, variant, precision, engine, rows, cols, batch, source = parts.groups()
    problem = Problem(int(rows), int(cols), int(batch), source)
    numbers = [float(row["real_time"]) * SECONDS[row["time_unit"]]]
    if not 0 < numbers[0] < math.inf:
        raise ValueError(f"{row['run_name']!r} has a time of {numbers[0]}")
    numbers += [float(row[counter]) for counter in (COUNTERS if kind == "ns" else ROOT_COUNTERS)]
    return Case(variant, precision, engine, problem, str(row["label"]), kind == "root"), numbers


def read_document(path: pathlib.Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BadResults(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BadResults(f"{path}: it is cut short, or is not JSON ({error})") from error
    match document:
        case {"context": {"kmuon_sweep": "1"}}:
            return dict(document)
        case {"context": {"kmuon_sweep": version}}:
            raise BadResults(f"{path}: its format is {version!r}; expected '1'")
    raise BadResults(f"{path}: it is JSON, but not a result file of kmuon's sweep")


def name_apart(machines: list[Machine]) -> None:
    """Adds to a name that several have what tells them apart."""
    namesakes = defaultdict(list)
    for machine in machines:
        namesakes[machine.name].append(machine)
    for group in namesakes.values():
        differing = [fact for fact in CONTEXT if len({m.context[fact] for m in group}) > 1]
        needed: list[str] = []
        for fact in differing:
            if count_kinds(group, [*needed, fact]) > count_kinds(group, needed):
                needed.append(fact)
        for machine in group if needed else []:
            facts = (f"{fact} {machine.context[fact] or 'unknown'}" for fact in needed)
            machine.name += f" ({', '.join(facts)})"


def count_kinds(machines: list[Machine], facts: list[str]) -> int:
    return len({tuple(machine.context[fact] for fact in facts) for machine in machines})


def read_machines(paths: list[pathlib.Path]) -> list[Machine]:
    """Files with one context are one machine. A case that it ran again gets the medians."""
    machines: dict[tuple[str, ...], Machine] = {}
    samples: dict[tuple[tuple[str, ...], Case], list[list[float]]] = defaultdict(list)
    for path in paths:
        document = read_document(path)
        try:
            context = OPTIONAL | {name: str(value) for name, value in document["context"].items()}
            facts = {name: context[name] for name in CONTEXT}
            key = (context["machine"], *facts.values())
            machine = machines.setdefault(key, Machine(key[0], facts, key[: 1 + len(PLATFORM)]))
            machine.files.append(path.name)
            for name, text in context.items():
                if name.startswith("response/"):
                    variant, curve = name.partition("/")[2], list(map(float, text.split(",")))
                    if str(machine.responses.setdefault(variant, curve)) != str(curve):  # NaNs too
                        raise BadResults(
                            f"{path}: its variant {variant!r} is not that of an earlier file from "
                            "the same machine; give one sweep another name, with --machine"
                        )
            rows = [r for r in document["benchmarks"] if r["run_type"] == "iteration"]
            rows = rows or [r for r in document["benchmarks"] if r["aggregate_name"] == "median"]
            for case, numbers in map(read_row, rows):
                samples[key, case].append(numbers)
        except KeyError as error:
            raise BadResults(f"{path}: it lacks {error}") from error
        except (TypeError, ValueError, OverflowError) as error:
            raise BadResults(f"{path}: it is damaged ({error})") from error
        if not rows:
            raise BadResults(f"{path}: it holds no results")
    for (key, case), found in samples.items():
        medians = map(statistics.median, zip(*found, strict=True))
        if case.is_root:
            machines[key].roots.append(Root(case, *medians))
        else:
            machines[key].results.append(Result(case, *medians))
    name_apart(list(machines.values()))
    return list(machines.values())
