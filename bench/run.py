#!/usr/bin/env python3
"""Measure wattmesh beside Flink, in one run and on Flink's input, and print a table.

Needs Mosquitto, a JDK (17) and pip. Build first with `cargo build --release`.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from rig import Process, mesh, wait_until

HERE = Path(__file__).resolve().parent
JSON_LINES = 2_000_000
Row = tuple[str, str, str]


@dataclass
class Flink:
    records: int
    per_cpu_s: float
    data: Path


@cache
def flink(job: str) -> Flink:
    """The best of three runs."""
    runs = [json.loads(subprocess.check_output([HERE / "flink/run", job])) for _ in range(3)]
    best = min(runs, key=lambda run: run["cpu_s"])
    return Flink(best["records"], best["records"] / best["cpu_s"], Path(best["data"]))


def speed(work: str, readings: float, cpu_s: float, target: str, job: str = "sigma") -> Row:
    rate, peer = readings / cpu_s, flink(job).per_cpu_s
    return work, f"{rate / peer:.1f}× Flink `{job}` ({rate / 1e6:.1f}M against {peer / 1e6:.1f}M)", target


def whole_mesh(binaries: Path) -> Iterator[Row]:
    peer = flink("sigma")
    with mesh(binaries) as site:
        site.add_source("file", peer.data / "csv/*.csv")
        tiers = {tier: site.start(tier) for tier in ("aggregator", "gateway", "agent")}
        site.wait_for(peer.records)
        peaks = ", ".join(f"{tier} {process.peak_mib():.1f}" for tier, process in tiers.items())
        cpu_s = {tier: process.stop().cpu_s for tier, process in reversed(tiers.items())}
        yield speed("Whole mesh", peer.records, sum(cpu_s.values()), "2×")
        yield "CPU-seconds of each tier in it", ", ".join(f"{tier} {s:.2f}" for tier, s in cpu_s.items()), ""
        yield "Peak MiB of each tier in it (114 series)", peaks, ""

        aggregator = site.start("aggregator")
        everything, one = site.command("query"), site.command("query", "--meter", "7")
        yield speed("`query`, with the aggregator", peer.records, everything.cpu_s + aggregator.stop().cpu_s, "")
        yield "`query --meter`, 1 of 114", f"{one.wall_s / everything.wall_s:.1%} of the time for all", ""


def json_lines(binaries: Path) -> Iterator[Row]:
    with mesh(binaries) as site:
        site.add_source("file", flink("sigma").data / "readings.jsonl")
        *_, agent = (site.start(tier) for tier in ("aggregator", "gateway", "agent"))
        site.wait_for(JSON_LINES)
        yield speed("Agent alone on JSON lines", JSON_LINES, agent.stop().cpu_s, "1×")


def read(binaries: Path) -> Iterator[Row]:
    peer = flink("sigma")
    cpu_s = Process(binaries / "wattmesh", "read", *sorted(peer.data.glob("csv/*.csv"))).wait().cpu_s
    yield speed("`read`", peer.records, cpu_s, "")


def run_watched(*command: str | Path) -> tuple[float, float]:
    """The CPU-seconds and the peak MiB of a command that ends by itself."""
    process, peak = Process(*command), 0.0
    with suppress(IndexError):  # A process that has ended shows no memory.
        while True:
            peak = process.peak_mib()
            time.sleep(0.002)
    return process.wait().cpu_s, peak


def detect(binaries: Path) -> Iterator[Row]:
    peer = flink("sigma")
    with tempfile.TemporaryDirectory() as folder:
        plan, tenth, parts = Path(folder, "plan.toml"), Path(folder, "tenth"), list(peer.data.glob("csv/*.csv"))
        tenth.mkdir()
        for part in parts:
            with part.open("rb") as lines, (tenth / part.name).open("wb") as start:
                start.writelines(islice(lines, peer.records // len(parts) // 10))
        for kind, job, target in [("sigma", "sigma", "5×"), ("three_day", "threshold", "2×"), ("", "sigma", "3×")]:
            plan.write_text(f'[[stage]]\nkind = "{kind}"\n' if kind else "")
            command = binaries / "wattmesh", "detect", "--plan", plan
            (cpu_s, peak), (_, small_peak) = (run_watched(*command, data) for data in (peer.data / "csv", tenth))
            work = f"`detect`, `{kind}` alone" if kind else "`detect`, default plan"
            yield speed(work, peer.records, cpu_s, target, job)
            yield "Its peak MiB", f"{peak:.1f}, and {small_peak:.1f} on a tenth of the input", ""


def footprint(binaries: Path) -> Iterator[Row]:
    with mesh(binaries) as site:
        (site.folder / "meter.csv").write_text("".join(f"{1_700_000_000 + s},1.{s % 7}\n" for s in range(3600)))
        site.add_source("file", site.folder / "meter.csv")
        *_, agent = (site.start(tier) for tier in ("aggregator", "gateway", "agent"))
        site.wait_for(3600)
        yield "Agent, one meter", f"{agent.peak_mib():.1f} MiB", "5 MiB"

    with mesh(binaries) as site:
        os.mkfifo(site.folder / "meter")
        site.add_source("pipe", site.folder / "meter")
        agent, readings = site.start("agent"), 0
        # Values with every bit in use fill the spool soonest. The @ stands for a time's leading digits.
        lines = "".join(f"@{s:05},{1 + random.random()}\n" for s in range(100_000)).encode()
        with (site.folder / "meter").open("wb") as pipe:
            while site.metric("agent", "spool_bytes") < 1e9:
                pipe.write(lines.replace(b"@", b"%d" % (15_000 + readings // 100_000)))
                readings += 100_000
        wait_until(lambda: site.metric("agent", "readings_read_total") == readings)
        for tier in ("aggregator", "gateway"):
            site.start(tier)
        site.wait_for(readings)
        yield "Agent, one meter, filling and draining a 1 GB spool", f"{agent.peak_mib():.1f} MiB", "5 MiB"
    yield "Agent's binary", f"{(binaries / 'wattmesh-agent').stat().st_size / 1e6:.1f} MB", "5 MB"


def stages(_: Path) -> Iterator[Row]:
    command = ["cargo", "bench", "--quiet", "--package", "wattmesh-analytics", "--bench", "stages"]
    ratios: dict[str, list[float]] = {}
    for line in subprocess.check_output(command, cwd=HERE, text=True).splitlines():
        name, _series, rate = line.split(", ")
        ratios.setdefault(name, []).append(float(rate) / flink("sigma").per_cpu_s)
    for name, (few, many) in ratios.items():
        yield f"Stage: {name}", f"{few:.0f}× Flink `sigma` on 100 series, {many:.1f}× on 100,000", "10× on 100"


BENCHES: dict[str, Callable[[Path], Iterator[Row]]] = {
    "mesh": whole_mesh,
    "json": json_lines,
    "read": read,
    "detect": detect,
    "footprint": footprint,
    "stages": stages,
}


def main() -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=BENCHES, help="may be repeated")
    parser.add_argument("--binaries", type=Path, default=target / "release")
    arguments = parser.parse_args()
    print("| Work | Measured | Target |\n|---|---|---|")
    for name in arguments.only or BENCHES:
        for row in BENCHES[name](arguments.binaries):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
