"""Reads the sweep's result files."""

import codecs
import json
import math
import pathlib
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

PLATFORM = ("hardware", "backend", "threads")
BUILD = ("kmuon", "commit", "compiler", "flags", "kokkos", "libraries")
CONTEXT = (*PLATFORM, *BUILD)
OPTIONAL = {"commit": "", "flags": "", "libraries": ""}  # a stored file may lack them
PRECISIONS = ("int16", "bf16", "fp16", "fp32", "fp64")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
COUNTERS = {
    "ns": ("flops", "share_of_peak", "error", "polar_distance", "sigma_max", "sigma_min"),
    "root": ("flops", "share_of_peak", "error", "residual"),
}
NAME = re.compile(r"(ns|root)/([^/]+)/([^/]+)/([^/]+)/(\d+)x(\d+)/(\d+)/(.*)/real_time", re.DOTALL)
IN_SITE_REPORT = re.compile(rb'^## Sweep\s+(\{"context".*)$', re.MULTILINE)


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
        return f"{self.input}, {count}{self.rows} × {self.cols}"


@dataclass(frozen=True)
class Case:
    variant: str  # of an inverse root, its p
    precision: str
    engine: str
    problem: Problem
    is_root: bool = False


@dataclass(frozen=True)
class Result:
    """The medians of a case's repetitions. What it does not have is a NaN."""

    case: Case
    label: str
    times: list[float]  # of each repetition, in seconds
    flops: float  # of one call, as are the bytes
    bytes: float
    peak: float  # flops a second, as this run measured them
    bandwidth: float
    error: float
    polar_distance: float
    sigma_max: float
    sigma_min: float
    residual: float
    phases: dict[str, float]  # each one's share of the time

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def arithmetic(self) -> str:
        """The precision that `fast` came to."""
        named = self.label.rpartition(", in ")[2]
        return named if named in PRECISIONS else self.case.precision


@dataclass
class Machine:
    """One build of kmuon on one platform."""

    name: str
    context: dict[str, str]
    platform: tuple[str, ...]
    files: list[str] = field(default_factory=list)
    responses: dict[str, list[float]] = field(default_factory=dict)
    engines: set[str] = field(default_factory=set)  # each ENGINE/PRECISION, if its files say
    results: list[Result] = field(default_factory=list)
    roots: list[Result] = field(default_factory=list)
    failures: dict[Case, str] = field(default_factory=dict)
    measured_peaks: dict[str, float] = field(default_factory=dict)  # by precision, or "bandwidth"
    given_peaks: dict[str, float] = field(default_factory=dict)

    def peak(self, kind: str) -> float:
        return self.given_peaks.get(kind, self.measured_peaks.get(kind, math.nan))

    def add(self, result: Result) -> None:
        (self.roots if result.case.is_root else self.results).append(result)
        if self.engines:
            self.engines.add(f"{result.case.engine}/{result.arithmetic}")
        self.failures.pop(result.case, None)
        rates = [(result.arithmetic, result.peak), ("bandwidth", result.bandwidth)]
        if result.label.startswith("runs"):  # its flops are counted, and so it shows a peak too
            rates.append((result.arithmetic, result.flops / result.seconds))
        for kind, rate in rates:
            if rate > self.measured_peaks.get(kind, 0):
                self.measured_peaks[kind] = rate


Sample = dict[str, float]


def case_of(row: dict[str, Any]) -> Case:
    parts = NAME.fullmatch(row["run_name"])
    if parts is None:
        raise ValueError(f"{row['run_name']!r} is not the name of a case")
    kind, variant, precision, engine, rows, cols, batch, source = parts.groups()
    problem = Problem(int(rows), int(cols), int(batch), source)
    return Case(variant, precision, engine, problem, kind == "root")


def sample_of(row: dict[str, Any], case: Case) -> Sample:
    seconds = float(row["real_time"]) * SECONDS[row["time_unit"]]
    if not 0 < seconds < math.inf:
        raise ValueError(f"{row['run_name']!r} has a time of {seconds}")
    names = [*COUNTERS["root" if case.is_root else "ns"]]
    names += [
        name for name in row if name in ("bytes", "peak_bandwidth") or name.startswith("phase/")
    ]
    sample = {name: float(row[name]) for name in names} | {"seconds": seconds}
    if sample["share_of_peak"] > 0:
        sample["peak"] = sample["flops"] / sample["share_of_peak"]
    return sample | {name: sample[name] * seconds for name in ("flops", "bytes") if name in sample}


def result_of(case: Case, label: str, samples: list[Sample]) -> Result:
    def median(name: str) -> float:
        return statistics.median(
            [sample[name] for sample in samples if name in sample] or [math.nan]
        )

    phases = sorted({name for sample in samples for name in sample if name.startswith("phase/")})
    names = "flops bytes peak peak_bandwidth error polar_distance sigma_max sigma_min residual"
    flops, moved, peak, bandwidth, error, distance, largest, least, residual = map(
        median, names.split()
    )
    return Result(
        case,
        label,
        [sample["seconds"] for sample in samples],
        flops,
        moved,
        peak,
        bandwidth,
        error,
        distance,
        largest,
        least,
        residual,
        {name.removeprefix("phase/"): median(name) for name in phases},
    )


def read_document(path: pathlib.Path) -> dict[str, Any]:
    try:
        text = path.read_bytes()
        if text.removeprefix(codecs.BOM_UTF8).startswith(b"# kmuon with "):
            if not (found := IN_SITE_REPORT.search(text)):
                raise BadResults(f"{path}: it is a site's report, but has no sweep")
            text = found[1]
        document = json.loads(text)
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
    samples: dict[tuple[tuple[str, ...], Case, str], list[Sample]] = defaultdict(list)
    for path in paths:
        document = read_document(path)
        try:
            context = OPTIONAL | {name: str(value) for name, value in document["context"].items()}
            facts = {name: context[name] for name in CONTEXT}
            key = (context["machine"], *facts.values())
            machine = machines.setdefault(key, Machine(key[0], facts, key[: 1 + len(PLATFORM)]))
            machine.files.append(path.name)
            machine.engines.update(filter(None, context.get("engines", "").split(",")))
            for name, text in context.items():
                if name.startswith("response/"):
                    variant, curve = name.partition("/")[2], list(map(float, text.split(",")))
                    if str(machine.responses.setdefault(variant, curve)) != str(curve):  # NaNs too
                        raise BadResults(
                            f"{path}: its variant {variant!r} is not that of an earlier file from "
                            "the same machine; give one sweep another name, with --machine"
                        )
            rows = [r for r in document["benchmarks"] if r["run_type"] == "iteration"]
            repeated = {row["run_name"] for row in rows}
            medians = (r for r in document["benchmarks"] if r.get("aggregate_name") == "median")
            rows += [row for row in medians if row["run_name"] not in repeated]
            for row, case in zip(rows, map(case_of, rows), strict=True):
                if "error_message" in row:
                    machine.failures[case] = str(row["error_message"])
                else:
                    samples[key, case, str(row["label"])].append(sample_of(row, case))
        except KeyError as error:
            raise BadResults(f"{path}: it lacks {error}") from error
        except (TypeError, ValueError, OverflowError) as error:
            raise BadResults(f"{path}: it is damaged ({error})") from error
        if not rows:
            raise BadResults(f"{path}: it holds no results")
    for (key, case, label), found in samples.items():
        machines[key].add(result_of(case, label, found))
    name_apart(list(machines.values()))
    return list(machines.values())
