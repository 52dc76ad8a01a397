"""What `detect` costs for each byte of a file, in many shapes and against the clean case."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

import meters
from results import Row, at_most, growth
from rig import Process, Setup

METERS, ZONE = 100, "Europe/Berlin"
REAL = {
    "Real: London homes": ("london", "*.csv", "UTC"),
    "Real: Cambridge buildings": ("cambridge", "electricity", "UTC"),
    "Real: UMass flats, in local time": ("umass", "Apt*.csv", "America/New_York"),
}


def dated(table: pl.DataFrame, form: str, zone: str = ZONE) -> pl.DataFrame:
    """Formats each time once, which is far quicker than once for each meter."""
    times = table["time"].unique()
    texts = pl.from_epoch(times).dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.strftime(form)
    return table.with_columns(pl.col("time").replace_strict(times, texts))


def clean(table: pl.DataFrame, path: Path) -> None:
    """Like Flink's input: numbers for meters, and Unix seconds."""
    table.with_columns(pl.col("meter").str.slice(-7).cast(pl.Int32)).write_csv(path)


def wide(table: pl.DataFrame, path: Path) -> None:
    columns = table.filter(pl.col("time") == table["time"][0])["meter"] + "_kw"
    values = pl.DataFrame(table["kw"].to_numpy().reshape(-1, len(columns)), schema=list(columns), orient="row")
    values.insert_column(0, table["time"].gather_every(len(columns))).write_csv(path)


def day_in_a_row(table: pl.DataFrame, path: Path) -> None:
    """It takes the values alone, as half hours."""
    days = len(table) // METERS // 48
    values = table["kw"].to_numpy()[: days * 48 * METERS].reshape(days, 48, METERS).swapaxes(1, 2).reshape(-1, 48)
    rows = pl.DataFrame(values, schema=[f"{half // 2:02}:{half % 2 * 30:02}" for half in range(48)], orient="row")
    date = (pl.int_range(pl.len()) // METERS + 16_000).cast(pl.Date)
    rows.select(table["meter"][: len(rows)], date.alias("date"), pl.all()).write_csv(path)


SHAPES: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    "Text ids, ISO times in UTC": lambda table, path: dated(table, "%FT%TZ", "UTC").write_csv(path),
    "Text ids, ISO times with an offset": lambda table, path: dated(table, "%FT%T%.3f%:z").write_csv(path),
    "Text ids, local times": lambda table, path: dated(table, "%F %T").write_csv(path),
    "Day first, semicolons, decimal commas": lambda table, path: dated(table, "%d.%m.%Y %H:%M").write_csv(
        path, separator=";", decimal_comma=True
    ),
    "Month names, every cell quoted": lambda table, path: dated(table, "%b %-d, %Y %-I:%M %p").write_csv(
        path, quote_style="always"
    ),
    "Newest line first": lambda table, path: table.reverse().write_csv(path),
    "JSON lines, ISO times": lambda table, path: dated(table, "%FT%TZ", "UTC").write_ndjson(path),
    f"Wide: {METERS} columns of values": wide,
    "Wide: a day in each row": day_in_a_row,
}


def detect(setup: Setup, *paths: Path, zone: str = ZONE) -> tuple[float, Process]:
    """The best of three runs, and its nanoseconds of CPU for each byte."""
    command: list[str | Path] = [setup.binaries / "wattmesh", "detect", "--timezone", zone, *paths]
    best = min((Process(*command).wait() for _ in range(setup.size(3))), key=lambda run: run.cpu_s)
    if "bad line" in (said := best.last_words()):
        raise RuntimeError(said)
    size = sum(file.stat().st_size for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    return best.cpu_s * 1e9 / size, best


def measure(setup: Setup) -> Iterator[Row]:
    path, minutes = Path(tempfile.mkdtemp(), "meters.txt"), setup.size(5000, least=100) * 10
    readings = METERS * minutes

    def simulated(count: int, each: int) -> pl.DataFrame:
        return pl.concat(meters.readings(count, each, 60))

    def cost(write: Callable[[pl.DataFrame, Path], object], table: pl.DataFrame) -> float:
        write(table, path)
        return detect(setup, path)[0]

    def against_clean(work: str, ns: float) -> Row:
        return Row(work, f"{ns / clean_ns:.2f}× ({ns:.1f} ns a byte)", ns / clean_ns, at_most(3))

    whole = simulated(METERS, minutes)
    tenth = whole.head(readings // 10)
    tenth_ns, clean_ns = cost(clean, tenth), cost(clean, whole)
    yield Row("The clean case: numeric ids, Unix seconds", f"{clean_ns:.1f} ns a byte")
    yield growth(f"`detect`, {readings:,} clean readings", tenth_ns, clean_ns, "ns a byte")
    grown = []
    for work, write in SHAPES.items():
        small, large = cost(write, tenth), cost(write, whole)
        grown.append((large / small, small, large, work))
        yield against_clean(work, large)
    _, small, large, work = max(grown)
    yield growth(f"`detect`, the shape that grows most ({work.split(',')[0]})", small, large, "ns a byte")
    for work, (folder, glob, zone) in REAL.items():
        yield against_clean(work, detect(setup, *(setup.data / folder).resolve(strict=True).glob(glob), zone=zone)[0])

    for work, write, most in [("columns", wide, setup.size(1000, 20)), ("meters", clean, setup.size(100_000, 20))]:
        each = max(50, readings // most)
        small, large = (cost(write, simulated(count, each)) for count in (most // 10, most))
        yield growth(f"`detect`, {most:,} {work}", small, large, "ns a byte")

    clean(simulated(METERS, 4 * minutes), path)
    _, run = detect(setup, path)
    share = run.wall_s / run.cpu_s
    measured = f"{share:.2f}× its CPU time ({run.wall_s:.2f} s against {run.cpu_s:.2f})"
    yield Row(f"Wall time on one file of {4 * readings:,} readings", measured, share, at_most(0.6))
