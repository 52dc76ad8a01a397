"""What a part reports, the design's targets, and the files that keep results between runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

# Of cost per unit at ten times the size. Linear is 1, and the rest allows for noise and caches.
GROWTH = 1.25


@dataclass(frozen=True)
class Target:
    limit: float
    unit: str
    is_floor: bool = False

    def __str__(self) -> str:
        return f"{'≥' if self.is_floor else '≤'} {self.limit:,g}{self.unit}"

    def margin(self, value: float) -> float:
        """How many times better than the target a value is."""
        value = max(value, 1e-9)
        return value / self.limit if self.is_floor else self.limit / value


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    value: float | None = None
    target: Target | None = None
    table: str | None = None  # By default, its part's.

    def margin(self) -> float | None:
        return None if self.value is None or self.target is None else self.target.margin(self.value)


def at_least(times: float) -> Target:
    return Target(times, "×", is_floor=True)


def at_most(times: float) -> Target:
    return Target(times, "×")


# By a key that starts with the name of the part that measures it.
DESIGN = {
    "detect sigma": ("`detect`, `sigma` alone", at_least(5)),
    "detect three_day": ("`detect`, `three_day` alone", at_least(2)),
    "detect default": ("`detect`, default plan", at_least(3)),
    "mesh": ("Whole mesh", at_least(2)),
    "json": ("Agent alone on JSON lines", at_least(1)),
    "agent memory": ("Agent, one meter", Target(5, " MiB")),
    "spool": ("Agent, one meter, with a 1 GB backlog", Target(5, " MiB")),
    "agent binary": ("Agent's binary", Target(5, " MB")),
    "series slow": ("Each further series, read every 15 minutes", Target(8, " KiB")),
    "series fast": ("Each further series, read every second", Target(8, " KiB")),
    "p1 payload": ("P1 uplink, payload for each reading", Target(0.39, " B")),
    "p1 traffic": ("P1 uplink, all IP traffic for each reading", Target(1, " B")),
    "p1 writes": ("P1 card writes in a day", Target(25, " MB")),
    "storage cambridge": ("History of Cambridge buildings, for each reading", Target(1.7, " B")),
    "storage london": ("History of London homes, for each reading", Target(1.7, " B")),
    "latency": ("Reading to edge alert at a subscriber, p99", at_most(3)),
    "fleet": ("10,000 agents on a gateway", Target(1024, " MiB")),
    "million": ("1,000,000 series on an aggregator", Target(12, " GiB")),
}


def design(key: str, value: float, beside: str = "") -> Row:
    work, target = DESIGN[key]
    return Row(work, f"{figure(value)}{target.unit}{beside}", value, target, "design")


def growth(work: str, small: float, large: float, unit: str) -> Row:
    """From the cost for each unit at one size, and at ten times that."""
    measured = f"{large / small:.2f}× ({figure(large)} against {figure(small)} {unit})"
    return Row(work, measured, large / small, at_most(GROWTH), "growth")


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Result:
    """Of one run of one part."""

    machine: str
    scale: float
    rows: list[Row] = field(default_factory=list)
    failure: str | None = "it was interrupted"
    seconds: float = 0

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False))
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> "Result":
        saved = json.loads(path.read_text())
        rows = [Row(**row | {"target": row["target"] and Target(**row["target"])}) for row in saved["rows"]]
        return Result(**saved | {"rows": rows})
