"""Sorts results into tables, and puts those between the markers in docs/performance.md."""

import re
from pathlib import Path

import chart
from results import DESIGN, Result, Row
from supervisor import Part

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
TITLES = {
    "design": "The design's targets",
    "speed": "Speed in detail",
    "shapes": "Shapes of files",
    "scale": "Fleets, backlogs and plans",
    "growth": "Growth: cost for each unit at ten times the size",
    "lipcak": "Lipčák et al.'s scenario",
    "history": "History",
    "cluster": "A cluster",
    "topology": "Grids",
    "stages": "Stages",
}
CHARTED = ("design", "shapes", "growth")
FAILED, NOT_RUN = "FAILED: ", "not run"
Tables = dict[str, list[Row]]


def tables(parts: list[Part], results: dict[str, Result]) -> Tables:
    """The design's has all its rows, measured or not. Any other is there only if it has some."""
    found: Tables = {name: [] for name in TITLES}
    for part in parts:
        if result := results.get(part.name):
            for row in result.rows:
                found[row.table or part.table].append(row)
            if result.failure and part.table != "design":
                found[part.table].append(Row(part.about, FAILED + result.failure))
    measured = {row.work: row for row in found.pop("design")}
    design = []
    for key, (work, target) in DESIGN.items():
        result = results.get(key.split()[0])
        design.append(measured.get(work, Row(work, f"{FAILED}{result.failure}" if result else NOT_RUN, None, target)))
    return {"design": design} | {name: rows for name, rows in found.items() if rows}


def verdict(row: Row) -> str:
    if (margin := row.margin()) is not None:
        return "met" if margin >= 1 else "**MISSED**"
    return "**FAILED**" if row.measured.startswith(FAILED) else ""


def markdown(rows: list[Row]) -> str:
    lines = ["| Work | Measured | Target | Result |", "|---|---|---|---|"]
    for row in rows:
        measured = " ".join(row.measured.removeprefix(FAILED).replace("|", "/").split())
        lines.append(f"| {row.work} | {measured} | {row.target or ''} | {verdict(row)} |")
    return "\n".join(lines)


def text(found: Tables) -> str:
    return "\n\n".join(f"## {TITLES[name]}\n\n{markdown(rows)}" for name, rows in found.items())


def svg(found: Tables) -> str:
    return chart.draw({TITLES[name]: found[name] for name in CHARTED if name in found})


def write_docs(found: Tables, results: dict[str, Result]) -> None:
    """A table with no results keeps what the page has."""
    if small := [name for name, result in results.items() if result.scale != 1]:
        raise SystemExit(f"not written, since these ran at another scale: {', '.join(small)}")
    blocks = {name: markdown(rows) for name, rows in found.items()}
    blocks["machine"] = f"Measured on {'; and on '.join(sorted({result.machine for result in results.values()}))}."
    blocks["chart"] = "![Each figure against its target](performance.svg)"
    page = PAGE.read_text()
    for name, block in blocks.items():
        before, _, after = re.split(f"<!-- /?{name} -->", page)
        page = f"{before}<!-- {name} -->\n\n{block}\n\n<!-- /{name} -->{after}"
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(svg(found))
