"""Readings per CPU-second, beside Flink and on Flink's input."""

import json
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp

from results import Row, at_least, design, growth
from rig import TIERS, Process, Setup, mesh

HERE = Path(__file__).resolve().parent
# What flink/Generate.java writes.
ROWS_IN_A_FILE, JSON_LINES = 57 * 122 * 1440, 2_000_000


def copy_start(source: Path, target: Path, lines: int) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as whole, target.open("wb") as start:
        start.writelines(islice(whole, lines))


def flink_input(setup: Setup, share: float = 1) -> Path:
    """All of it, or the start of each file."""
    whole, share = Path(subprocess.check_output([HERE / "flink/run", "input"], text=True).strip()), share * setup.scale
    if share >= 1:
        return whole
    if not (start := setup.common / f"flink-{share}").exists():
        for file in whole.glob("csv/*.csv"):
            copy_start(file, start / "csv" / file.name, 1 + round(ROWS_IN_A_FILE * share))
        copy_start(whole / "readings.jsonl", start / "readings.jsonl", round(JSON_LINES * share))
        (start / "model.csv").symlink_to(whole / "model.csv")
    return start


def flink(setup: Setup, job: str = "sigma") -> tuple[int, float]:
    """The readings, and the best rate of three tries. The parts of one run share them."""
    if not (kept := setup.common / f"flink-{job}.json").exists():
        command: list[str | Path] = [HERE / "flink/run", job, flink_input(setup)]
        tries = [json.loads(subprocess.check_output(command)) for _ in range(setup.size(3))]
        kept.write_text(json.dumps(min(tries, key=lambda one: one["cpu_s"])))
    best = json.loads(kept.read_text())
    return best["records"], best["records"] / best["cpu_s"]


def beside_flink(setup: Setup, rate: float, job: str = "sigma") -> tuple[float, str]:
    _, peer = flink(setup, job)
    return rate / peer, f" Flink `{job}` ({rate / 1e6:.1f}M against {peer / 1e6:.1f}M)"


def aside(setup: Setup, work: str, rate: float) -> Row:
    return Row(work, "{:.1f}×{}".format(*beside_flink(setup, rate)))


def detect(setup: Setup) -> Iterator[Row]:
    (readings, _), wattmesh, plan = flink(setup), setup.binaries / "wattmesh", Path(mkdtemp(), "plan.toml")
    folders = [flink_input(setup, share) / "csv" for share in (1, 0.1)]
    for kind, job in [("sigma", "sigma"), ("three_day", "threshold"), ("default", "sigma")]:
        plan.write_text("" if kind == "default" else f'[[stage]]\nkind = "{kind}"\n')
        whole, tenth = (Process(wattmesh, "detect", "--plan", plan, folder).watch() for folder in folders)
        yield design(f"detect {kind}", *beside_flink(setup, readings / whole.cpu_s, job))
        yield Row(f"`detect`, {kind} plan: peak MiB", f"{whole.peak:.1f}, and {tenth.peak:.1f} on a tenth of the input")
    yield aside(setup, "`read`", readings / Process(wattmesh, "read", *sorted(folders[0].iterdir())).wait().cpu_s)


def whole_mesh(setup: Setup) -> Iterator[Row]:
    readings, _ = flink(setup)
    with mesh(setup) as site:
        site.add_source("file", flink_input(setup) / "csv/*.csv")
        tiers = dict(zip(TIERS, site.start_all(), strict=True))
        site.wait_for(readings)
        cpu_s = sum(process.stop().cpu_s for process in reversed(tiers.values()))
        yield design("mesh", *beside_flink(setup, readings / cpu_s))
        yield Row("Whole mesh: CPU-seconds", ", ".join(f"{tier} {one.cpu_s:.2f}" for tier, one in tiers.items()))
        yield Row("Whole mesh: peak MiB", ", ".join(f"{tier} {one.peak:.1f}" for tier, one in tiers.items()))

        aggregator = site.start("aggregator")
        everything, one = site.command("query"), site.command("query", "--meter", "7")
        yield aside(setup, "`query`, with the aggregator", readings / (everything.cpu_s + aggregator.stop().cpu_s))
        yield Row("`query --meter`, 1 of 114", f"{one.wall_s / everything.wall_s:.1%} of the time for all")

    few = 2 * round(ROWS_IN_A_FILE * (0.1 * setup.scale))
    with mesh(setup) as site:
        site.add_source("file", flink_input(setup, 0.1) / "csv/*.csv")
        processes = site.start_all()
        site.wait_for(few)
        few_s = sum(process.stop().cpu_s for process in reversed(processes))
    yield growth(f"Whole mesh, {readings:,} readings", few_s / few * 1e9, cpu_s / readings * 1e9, "ns a reading")


def json_lines(setup: Setup) -> Iterator[Row]:
    lines = min(JSON_LINES, setup.size(JSON_LINES))
    with mesh(setup) as site:
        site.add_source("file", flink_input(setup) / "readings.jsonl")
        *_, agent = site.start_all()
        site.wait_for(lines)
        rate = lines / agent.stop().cpu_s
    yield design("json", *beside_flink(setup, rate))


def stages(setup: Setup) -> Iterator[Row]:
    # A trial is not worth an optimised build.
    profile = "bench" if setup.scale >= 1 else "dev"
    command = ["cargo", "bench", "--quiet", "--package", "wattmesh-analytics", "--bench", "stages"]
    command += ["--profile", profile, "--", str(setup.size(4_000_000))]
    ratios: dict[str, list[float]] = {}
    for line in subprocess.check_output(command, cwd=HERE, text=True).splitlines():
        name, _series, rate = line.split(", ")
        ratios.setdefault(name, []).append(beside_flink(setup, float(rate))[0])
    for name, (few, many) in ratios.items():
        kind, space, variant = name.partition(" ")
        measured = f"{few:.1f}× on 100 series, {many:.1f}× on 100,000"
        yield Row(f"`{kind}`{space}{variant}", measured, few, at_least(10))
