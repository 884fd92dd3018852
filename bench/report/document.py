"""A report's parts, as one HTML page and as a file for each figure and table."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

import plots
from matplotlib.figure import Figure

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Newton–Schulz sweep</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; height: auto }
div { overflow-x: auto }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #ddd; text-align: left }
td:first-child { white-space: nowrap }
summary { cursor: pointer; margin: .3rem 0 }
</style>
<h1>Newton–Schulz sweep</h1>"""


@dataclass(frozen=True)
class Number:
    """A page rounds it by `style`, and a CSV file does not."""

    value: float
    style: str = ".3g"

    def __str__(self) -> str:
        return "–" if math.isnan(self.value) else format(self.value, self.style)


@dataclass(frozen=True)
class Table:
    name: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str | Number]]
    is_for_program: bool = False  # and so not on the page


@dataclass(frozen=True)
class Plot:
    name: str
    figure: Figure


Part = str | Table | Plot  # a string is HTML


def as_html(part: Part) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    if isinstance(part, Plot):
        return "<svg" + plots.rendered(part.figure, "svg").decode().partition("<svg")[2]
    if isinstance(part, Table):
        lines = [line("th", part.heads), *(line("td", row) for row in part.rows)]
        return "" if part.is_for_program else "\n".join(["<div><table>", *lines, "</table></div>"])
    return part


def page(parts: Sequence[Part]) -> str:
    return "\n".join([HEAD, *map(as_html, parts)])


def as_csv(table: Table) -> bytes:
    def cell(value: str | Number) -> object:
        if isinstance(value, Number):
            return "" if math.isnan(value.value) else format(value.value, ".12g")
        # A spreadsheet would take "=x" for a formula, and "3-4" for a date, even in quotes.
        is_safe = re.match(r"\w|$" if table.is_for_program else r"[^\W\d]|$", value)
        return value if is_safe else f"'{value}"

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in [table.heads, *table.rows])
    return text.getvalue().encode(errors="replace")


def files(parts: Sequence[Part], kind: str) -> Iterator[tuple[str, bytes]]:
    """Their names and bytes. Only letters and digits of a user's names go into a file's."""
    seen: Counter[str] = Counter()
    for part in parts:
        if isinstance(part, str):
            continue
        stem = "-".join(re.findall(r"[a-z0-9]+", part.name.lower().replace(" × ", "x")))[:120]
        ending = "csv" if isinstance(part, Table) else kind
        seen[name := f"{stem}.{ending}"] += 1
        name = name if seen[name] == 1 else f"{stem}_{seen[name]}.{ending}"
        yield name, as_csv(part) if isinstance(part, Table) else plots.rendered(part.figure, kind)
