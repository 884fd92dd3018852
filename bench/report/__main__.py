"""Turns result files of the sweep, from any machines, into one self-contained HTML page."""

import argparse
import math
import mimetypes
import pathlib
import re

import document
import plots
import sections
from results import PRECISIONS, BadResults, Machine, read_machines

KINDS = (*PRECISIONS, "bandwidth")


def give_peak(machines: list[Machine], text: str) -> None:
    parts = re.fullmatch(
        r"(?:(.*):)?\s*(\w+)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text, re.DOTALL
    )
    if parts is None or parts[2] not in KINDS or not 0 < float(parts[3]) < math.inf:
        raise BadResults(
            f"--peak {text}: expected MACHINE:KIND=NUMBER, with a kind of {', '.join(KINDS)}, and "
            "Gflop/s or GB/s above 0"
        )
    named = [m for m in machines if parts[1] in (m.name, m.platform[0])]
    if parts[1] is None and len({m.platform[0] for m in machines}) == 1:
        named = machines
    if not named:
        raise BadResults(
            f"--peak {text}: expected it to start with one of {[m.name for m in machines]}"
        )
    for machine in named:
        machine.given_peaks[parts[2]] = 1e9 * float(parts[3])


def first_figure(parts: list[document.Part], kind: str) -> bytes:
    for part in parts:
        if isinstance(part, document.Plot) and part.name.startswith("accuracy"):
            return plots.rendered(part.figure, kind)
    raise BadResults("there is nothing to plot: the files hold no result of a variant")


def main() -> None:
    parser = argparse.ArgumentParser(prog="kmuon_report", description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=pathlib.Path, help="from --benchmark_out, or from ./dev site"
    )
    parser.add_argument("-o", "--out", type=pathlib.Path, default="report.html")
    parser.add_argument(
        "--peak",
        action="append",
        default=[],
        metavar="MACHINE:KIND=X",
        help="the hardware's own Gflop/s in a precision, or its `bandwidth` in GB/s",
    )
    parser.add_argument(
        "--export",
        type=pathlib.Path,
        metavar="FOLDER",
        help="also write each figure, and each table as CSV",
    )
    parser.add_argument(
        "--figures", choices=["svg", "pdf"], default="svg", help="their format there"
    )
    parser.add_argument(
        "--plot",
        type=pathlib.Path,
        help="also save the first plot of accuracy: FILE.pdf, .svg, .png",
    )
    options = parser.parse_args()
    if mimetypes.guess_type(options.out)[0] not in (None, "text/html"):
        parser.error(f"--out {options.out}: the report is HTML; --plot saves a figure")
    kind = options.plot.suffix[1:].lower() if options.plot else ""
    if options.plot and kind not in plots.FORMATS:
        parser.error(
            f"--plot {options.plot}: expected one of the endings {', '.join(plots.FORMATS)}"
        )
    try:
        machines = read_machines(options.results)
        for text in options.peak:
            give_peak(machines, text)
        parts = list(sections.report(machines))
        outputs = {options.out: document.page(parts).encode(errors="replace")}
        if options.plot:
            outputs[options.plot] = first_figure(parts, kind)
        if options.export:
            outputs |= {
                options.export / name: data for name, data in document.files(parts, options.figures)
            }
        for path in outputs:
            if path.resolve() in map(pathlib.Path.resolve, options.results):
                parser.error(f"{path} is one of the result files")
        if options.export:
            options.export.mkdir(parents=True, exist_ok=True)
        for path, data in outputs.items():
            path.write_bytes(data)
    except (BadResults, OSError) as error:
        parser.exit(2, f"report: {error}\n")
    print(
        f"wrote {options.out}"
        + (f", and each figure and table into {options.export}" if options.export else "")
    )


if __name__ == "__main__":
    main()
