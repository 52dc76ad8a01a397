"""Draws how far each figure is from its target, as SVG."""

import math
from html import escape

from results import Row, figure

WIDTH, LINE = 980, 20
LABELS_END, TARGET_AT, FIGURES_AT = 400, 590, 785
# Pixels for each doubling, and how many doublings fit on each side.
STEP, REACH = 56, 3
INK, FAINT, MET, MISSED = "#1f2328", "#d8dee4", "#2a78b5", "#c9372c"


def label(x: float, y: float, text: str, anchor: str = "start", colour: str = INK, weight: int = 400) -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-weight="{weight}"'
    return f'<text x="{x}" y="{y}" {style}>{escape(text.replace("`", ""))}</text>'


def bar(row: Row, y: int) -> list[str]:
    name, margin = label(LABELS_END, y, row.work, "end"), row.margin()
    if margin is None or row.value is None or row.target is None:
        return [name, label(FIGURES_AT, y, "no figure", colour=MISSED)]
    length, is_met = max(2, STEP * min(REACH, abs(math.log2(margin)))), margin >= 1
    x, colour = (TARGET_AT, MET) if is_met else (TARGET_AT - length, MISSED)
    figures = f"{figure(row.value)}{row.target.unit} ({row.target})"
    return [
        name,
        f'<rect x="{x:.1f}" y="{y - 11}" width="{length:.1f}" height="13" fill="{colour}"/>',
        label(FIGURES_AT, y, figures) if is_met else label(FIGURES_AT, y, f"{figures} missed", colour=MISSED),
    ]


def draw(groups: dict[str, list[Row]]) -> str:
    """Bars start at the target, on a logarithmic scale, and are cut off at its ends."""
    marks, y = [], 44
    for title, rows in groups.items():
        marks.append(label(12, y := y + LINE + 6, title, weight=700))
        for row in rows:
            if row.target:
                marks += bar(row, y := y + LINE)
    axis = [label(TARGET_AT - 12, 20, "← worse", "end", MISSED), label(TARGET_AT + 12, 20, "better →", colour=MET)]
    for step in range(-REACH, REACH + 1):
        x = TARGET_AT + STEP * step
        axis.append(f'<path d="M{x} 48V{y + 8}" stroke="{FAINT if step else INK}"/>')
        axis.append(label(x, 40, f"{2 ** abs(step)}×" if step else "target", "middle"))
    size = f'width="{WIDTH}" height="{y + LINE}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y + LINE}"'
    start += ' font-family="Helvetica, Arial, sans-serif" font-size="12">'
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *axis, *marks, "</svg>\n"])
