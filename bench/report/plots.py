"""The report's figures."""

import io
import math
import warnings
from collections import defaultdict
from textwrap import fill

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from metrics import HEADLINE, NATIVE, pareto_front, pennycook
from results import Machine, Result

MARKERS = {"fast": "*", "int16": "o", "bf16": "v", "fp16": "^", "fp32": "s", "fp64": "D"}
FORMATS = ("svg", "pdf", "eps", "ps", "png", "jpg", "jpeg", "tif", "tiff")
PHASES = ["load", "gram", "polynomial", "deflation", "last_product", "store"]
PALETTE = [matplotlib.colormaps["tab20"](i) for i in [*range(0, 20, 2), *range(1, 20, 2)]]
PALETTE += [matplotlib.colormaps["tab20b"](i) for i in range(0, 20, 2)]

# Text stays text, and a dollar sign in a user's name is no formula.
matplotlib.rcParams.update(
    {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "kmuon"}
)
matplotlib.rcParams.update({"pdf.fonttype": 42, "ps.fonttype": 42})  # publishers refuse Type 3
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
    with warnings.catch_warnings():
        if kind == "svg":  # whose reader brings the fonts
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=kind, metadata=metadata, dpi=200)
    return file.getvalue()


def colour(name: str, names: list[str]) -> str:
    return matplotlib.colors.to_hex(PALETTE[names.index(name) % len(PALETTE)])


def spread(result: Result) -> list[list[float]]:
    """An error bar of its time, in ms."""
    return [
        [1e3 * (result.seconds - min(result.times))],
        [1e3 * (max(result.times) - result.seconds)],
    ]


def time_against_accuracy(results: list[Result], variants: list[str]) -> Figure:
    """The few results that converge get a panel of their own, or they would squeeze the others."""
    figure = Figure(figsize=(10.5, 5.6), layout="constrained")
    panels = figure.subplot_mosaic([["far", "error"], ["near", "error"]], sharex=True)
    for name, axes in panels.items():
        axes.set(xscale="log", yscale="log", ylabel="distance from the polar factor")
        axes.set_xlabel("ms" if name != "far" else "")
    panels["error"].set_ylabel("error against fp64")
    front = pareto_front(results)
    for r in results:
        marker = MARKERS.get(r.case.precision, "x")
        panel = "far" if r.polar_distance > 0.01 else "near"
        for name, value in [(panel, r.polar_distance), ("error", r.error)]:
            if 0 < value < math.inf and not (name == "error" and r.arithmetic == "fp64"):
                panels[name].errorbar(
                    1e3 * r.seconds,
                    value,
                    xerr=spread(r),
                    color=colour(r.case.variant, variants),
                    marker=marker,
                    markersize=10 if marker == "*" else 5,
                    elinewidth=0.8,
                    fillstyle="none" if r.case.engine == "native" else "full",
                )
    times, distances = [1e3 * r.seconds for r in front], [r.polar_distance for r in front]
    for axes in (panels["far"], panels["near"]):
        limits = axes.get_ylim()
        (line,) = axes.step(times, distances, where="post", color="black", linewidth=1, zorder=1)
        axes.set_ylim(limits)

    names = [name for name in variants if any(r.case.variant == name for r in results)]
    precisions = [name for name in MARKERS if any(r.case.precision == name for r in results)]
    handles = [Line2D([], [], color=colour(name, variants), linewidth=5) for name in names]
    handles += [Line2D([], [], color="grey", marker=MARKERS[p], linestyle="") for p in precisions]
    labels = [*names, *precisions]
    if any(r.case.engine == "native" for r in results):
        handles.append(Line2D([], [], color="grey", marker="s", fillstyle="none", linestyle=""))
        labels.append(NATIVE)
    figure.legend(
        [*handles, line],
        [*labels, "Pareto front"],
        loc="outside right center",
        frameon=False,
        labelspacing=0.25,
    )
    return figure


def cascade(efficiencies: dict[str, list[float]], machines: list[str]) -> Figure:
    """Sewall et al.'s plot: each application's efficiency from its best machine to its worst, which
    are numbered at the points, and beside that its performance portability."""
    shown = {name: own for name, own in efficiencies.items() if any(own)}
    figure = Figure(figsize=(10.5, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    key = "; ".join(f"{i + 1} is {name}" for i, name in enumerate(machines))
    left.set(ylim=(0, 1.08), ylabel="application efficiency", xlim=(0.7, len(machines) + 0.3))
    left.set_xlabel(fill(f"machines, in the order of efficiency ({key})", 90))
    left.set_xticks(range(1, len(machines) + 1), [""] * len(machines))
    right.set(xlabel="performance portability", xticks=[])
    for place, (name, own) in enumerate(shown.items()):
        tint, width = colour(name, list(shown)), 2.5 if name in (HEADLINE, NATIVE) else 1
        order = sorted(range(len(own)), key=lambda i: -own[i])
        left.plot(range(1, len(own) + 1), [own[i] for i in order], color=tint, linewidth=width)
        for x, i in enumerate(order, 1):
            badge = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": tint}
            left.annotate(str(i + 1), (x, own[i]), ha="center", va="center", size=7, bbox=badge)
        right.bar_label(
            right.bar(place, pennycook(own), color=tint, label=name), fmt="%.2f", size=7
        )
    figure.legend(*right.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def roofline(machine: Machine, results: list[Result]) -> Figure:
    figure = Figure(figsize=(10.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", title=machine.name)
    axes.set(
        xlabel="useful flops for each byte of the input and the result", ylabel="useful Gflop/s"
    )
    bandwidth = machine.peak("bandwidth")
    precisions = [name for name in MARKERS if any(r.arithmetic == name for r in results)]
    engines = sorted({r.case.engine for r in results})
    intensities = [r.flops / r.bytes for r in results]
    ridges = [machine.peak(name) / bandwidth for name in precisions]
    ends = min(*intensities, *ridges) / 2, max(*intensities, *ridges) * 2
    handles = []
    for name, ridge, style in zip(
        precisions, ridges, ["-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1))], strict=False
    ):
        top = machine.peak(name) / 1e9
        label = f"{name}: {top:,.0f} Gflop/s"
        roof = [ends[0] * bandwidth / 1e9, top, top]
        handles += axes.plot(
            [ends[0], ridge, ends[1]],
            roof,
            color="black",
            linewidth=1,
            linestyle=style,
            label=label,
        )
        handles.append(Line2D([], [], color="grey", marker=MARKERS[name], linestyle="", label=name))
    for r in results:
        rates = [r.flops / seconds / 1e9 for seconds in (max(r.times), r.seconds, min(r.times))]
        axes.errorbar(
            r.flops / r.bytes,
            rates[1],
            yerr=[[rates[1] - rates[0]], [rates[2] - rates[1]]],
            elinewidth=0.8,
            color=colour(r.case.engine, engines),
            marker=MARKERS[r.arithmetic],
            markersize=5,
        )
    handles += [
        Line2D([], [], color=colour(name, engines), linewidth=5, label=name) for name in engines
    ]
    title = f"{bandwidth / 1e9:,.0f} GB/s"
    figure.legend(handles=handles, loc="outside right center", frameon=False, title=title)
    return figure


def phases_in(results: list[Result]) -> list[str]:
    """In the order of a step."""
    found = {name for result in results for name in result.phases}
    return [name for name in PHASES if name in found] + sorted(found - {*PHASES})


def phases(machine: str, results: list[Result]) -> Figure:
    figure = Figure(figsize=(10.5, 1.3 + 0.28 * len(results)), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), xlabel="share of the time", title=machine)
    names, done = phases_in(results), np.zeros(len(results))
    for name in names:
        shares = [r.phases.get(name, 0) for r in results]
        tint = "lightgrey" if name == "other" else colour(name, [*PHASES, *names])
        axes.barh(range(len(results)), shares, left=done, color=tint, label=name)
        done += shares
    titles = [f"{r.case.problem} ({r.case.engine}, {r.arithmetic})" for r in results]
    axes.set_yticks(range(len(results)), titles)
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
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
                (r.flops / r.case.problem.batch / 1e6, r.flops / r.seconds / 1e9)
                for r in results
                if (r.case.problem.batch > 1) == batched
            )
            axes.plot(*zip(*points, strict=True), marker="o", color=colour(name, list(lines)))
    panels[0].set_ylabel("useful Gflop/s")
    handles = [Line2D([], [], color=colour(name, list(lines))) for name in lines]
    figure.legend(handles, list(lines), loc="outside lower center", ncols=2, frameon=False)
    return figure
