"""The report's figures."""

import io
import math
from collections import defaultdict
from textwrap import fill

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from metrics import pareto_front
from results import Machine, Result

MARKERS = {"fast": "*", "int16": "o", "bf16": "v", "fp16": "^", "fp32": "s", "fp64": "D"}
FORMATS = ("svg", "pdf", "eps", "ps", "png", "jpg", "jpeg", "tif", "tiff")
NEAREST = 0.001  # or the few converged results would squeeze all others into a line
PALETTE = [matplotlib.colormaps["tab20"](i) for i in [*range(0, 20, 2), *range(1, 20, 2)]]

# Text stays text, and a dollar sign in a user's name is no formula.
matplotlib.rcParams.update(
    {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "kmuon"}
)
matplotlib.rcParams.update({"axes.grid": True, "grid.alpha": 0.25, "axes.axisbelow": True})


def logarithmic(axis: matplotlib.axis.Axis) -> None:
    """With plain labels, as matplotlib's own are formulas."""
    low, high = axis.get_view_interval()
    digits = (1, 2, 5) if high < 2000 * low else (1,)
    if high < 5 * low:
        axis.set_major_locator(matplotlib.ticker.MaxNLocator(6))
    else:
        axis.set_major_locator(matplotlib.ticker.LogLocator(subs=digits))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(matplotlib.ticker.NullFormatter())


def rendered(figure: Figure, kind: str) -> bytes:
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                logarithmic(axis)
    file = io.BytesIO()
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"]) if kind == "svg" else None
    figure.savefig(file, format=kind, metadata=metadata, dpi=200)
    return file.getvalue()


def as_svg(figure: Figure) -> str:
    """To put into a page."""
    return "<svg" + rendered(figure, "svg").decode().partition("<svg")[2]


def colour(name: str, names: list[str]) -> str:
    return matplotlib.colors.to_hex(PALETTE[names.index(name) % len(PALETTE)])


def time_against_accuracy(results: list[Result], variants: list[str]) -> Figure:
    figure = Figure(figsize=(10.5, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.set(
        xscale="log",
        yscale="log",
        xlabel="ms",
        ylabel=f"distance from the polar factor, down to {NEAREST}",
    )
    right.set(xscale="log", yscale="log", xlabel="ms", ylabel="error against fp64")
    for r in results:
        marker = MARKERS.get(r.case.precision, "x")
        style = {
            "color": colour(r.case.variant, variants),
            "marker": marker,
            "markersize": 10 if marker == "*" else 5,
        }
        for axes, value in [(left, max(r.polar_distance, NEAREST)), (right, r.error)]:
            if 0 < value < math.inf and not (axes is right and r.case.precision == "fp64"):
                axes.plot(1e3 * r.seconds, value, **style)
    front = pareto_front(results)
    times, distances = (
        [1e3 * r.seconds for r in front],
        [max(r.polar_distance, NEAREST) for r in front],
    )
    (line,) = left.step(times, distances, where="post", color="black", linewidth=1, zorder=1)

    names = [name for name in variants if any(r.case.variant == name for r in results)]
    precisions = [name for name in MARKERS if any(r.case.precision == name for r in results)]
    handles = [Line2D([], [], color=colour(name, variants), linewidth=5) for name in names]
    handles += [Line2D([], [], color="grey", marker=MARKERS[p], linestyle="") for p in precisions]
    labels = [*names, *precisions, "Pareto front"]
    figure.legend([*handles, line], labels, loc="outside right center", frameon=False)
    return figure


def singular_values(machines: list[Machine], variants: list[str]) -> Figure:
    """A variant that differs between machines gets a panel for each of its curves."""
    alike = defaultdict(list)
    for name in variants:
        curves = {tuple(m.responses[name]): m.name for m in machines if name in m.responses}
        for curve, machine in curves.items():
            alike[curve].append(
                (name, fill(f"{name} on {machine}", 36) if len(curves) > 1 else name)
            )
    rows = math.ceil(len(alike) / 4)
    figure = Figure(figsize=(10.5, 0.5 + 2 * rows), layout="constrained")
    for i, (values, names) in enumerate(alike.items()):
        axes = figure.add_subplot(rows, 4, i + 1, xscale="log", ylim=(0, 1.4), xlim=(1e-5, 1))
        axes.axhline(1, color="black", linewidth=0.5)
        name, title = names[0]
        axes.plot(np.logspace(-5, 0, len(values)), values, color=colour(name, variants))
        axes.set_title(title + (f" and {len(names) - 1} more" if len(names) > 1 else ""))
    figure.supxlabel("singular value after scaling")
    figure.supylabel("after the steps")
    return figure


def throughput(machines: list[Machine], variant: str, precision: str) -> Figure:
    figure = Figure(figsize=(10.5, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    lines: dict[str, list[Result]] = defaultdict(list)
    for machine in machines:
        for r in machine.results:
            if (r.case.variant, r.case.precision) == (variant, precision) and r.flops > 0:
                lines[f"{machine.name}: {r.case.engine}"].append(r)
    for axes, batched in zip(panels, (False, True), strict=True):
        title = f"{precision}, {'in a batch' if batched else 'one matrix'}"
        axes.set(xscale="log", yscale="log", title=title, xlabel="useful Mflop a matrix")
        for name, results in lines.items():
            points = sorted(
                (r.flops * r.seconds / r.case.problem.batch / 1e6, r.flops / 1e9)
                for r in results
                if (r.case.problem.batch > 1) == batched
            )
            axes.plot(*zip(*points, strict=True), marker="o", color=colour(name, list(lines)))
    panels[0].set_ylabel("useful Gflop/s")
    handles = [Line2D([], [], color=colour(name, list(lines))) for name in lines]
    figure.legend(handles, list(lines), loc="outside lower center", ncols=2, frameon=False)
    return figure
