#!/usr/bin/env python3
"""Time the console's pages and a one-meter query on a large history, beside DuckDB on the same files.

Needs Mosquitto, and duckdb, numpy and polars from PyPI. Build first with `cargo build --release`.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from rig import Mesh, mesh, wait_until

STEP_S = 900
# An agent passes on each meter's last two hours at once.
TOGETHER = 8
TRIALS = 21


def feed(site: Mesh, meters: int, each: int) -> None:
    """Quarter-hourly power with a daily rhythm, three decimals and a rare spike, up to now."""
    noise, first = np.random.default_rng(1), (int(time.time()) // STEP_S - each) * STEP_S
    numbers, sizes = np.repeat(np.arange(meters), TOGETHER), np.repeat(noise.uniform(0.2, 2, meters), TOGETHER)
    names = pl.Series(numbers).cast(pl.String).str.zfill(7).str.replace("^", "meter-")
    with (site.folder / "meters").open("wb") as pipe:
        pipe.write(b"meter,time,kw\n")
        for start in range(0, each, TOGETHER):
            times = first + STEP_S * np.tile(np.arange(start, start + TOGETHER), meters)
            kw = sizes * (1.5 + np.sin(times * 2 * np.pi / 86_400)) * noise.uniform(0.9, 1.1, len(times))
            kw[noise.random(len(kw)) < 1e-4] *= 20
            table = pl.DataFrame({"meter": names, "time": times, "kw": kw.round(3)})
            pipe.write(table.write_csv(include_header=False).encode())


def median_ms(work: Callable[[str], object], meters: int) -> float:
    """Each trial asks for another meter."""
    times = []
    for _ in range(TRIALS):
        started = time.perf_counter()
        work(f"meter-{random.randrange(meters):07}")
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def measure(site: Mesh, meters: int, each: int) -> None:
    token, api = (site.folder / "pki/api.token").read_text().strip(), http.client.HTTPConnection("127.0.0.1", site.port + 2)

    def get(path: str) -> bytes:
        api.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        answer = api.getresponse()
        assert answer.status == 200, (path, answer.status)
        return answer.read()

    # At its best: one connection, which keeps the footers.
    database, files = duckdb.connect(), str(site.folder / "state/aggregator/history/readings/*/*.parquet")
    database.execute("SET parquet_metadata_cache = true")

    def with_duckdb(meter: str) -> None:
        query = "SELECT meter, channel, epoch_ms(time), value, unit FROM read_parquet(?) WHERE meter = ? ORDER BY time"
        assert len(database.execute(query, [files, meter]).fetchall()) == each

    assert get("/api/v1/readings?meter=meter-0000001").count(b"\n") == each + 1
    alerts = get("/api/v1/alerts").splitlines()
    paths = ["/api/v1/readings?meter={}", "/", "/alerts", "/alerts?state=all", "/meters", "/meters?search=none"]
    paths += ["/meters/show?meter={}", "/meters/show?meter={}&last=365d", "/mesh", "/plans", "/datasets", "/grid"]
    paths += [f"/alerts/{json.loads(alert)['id']}" for alert in alerts[-1:]]
    works: dict[str, Callable[[str], object]] = {"`wattmesh query --meter`": lambda meter: site.command("query", "--meter", meter)}
    for path in paths:
        works[f"`{path.format('M')}`"] = lambda meter, path=path: get(path.format(meter))  # type: ignore[misc]
    peer = median_ms(with_duckdb, meters)
    print(f"| Alerts | {len(alerts):,} | |\n| DuckDB, one meter | {peer:.1f} ms | |")
    for name, work in works.items():
        took = median_ms(work, meters)
        print(f"| {name} | {took / peer:.2f}× DuckDB ({took:.1f} ms) | 1× |", flush=True)


def main() -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=100_000)
    parser.add_argument("--each", type=int, default=1000, help=f"readings of each meter, a multiple of {TOGETHER}")
    parser.add_argument("--binaries", type=Path, default=target / "release")
    arguments = parser.parse_args()
    readings = arguments.meters * arguments.each
    with mesh(arguments.binaries) as site:
        os.mkfifo(site.folder / "meters")
        site.add_source("pipe", site.folder / "meters")
        aggregator, *_ = (site.start(tier) for tier in ("aggregator", "gateway", "agent"))
        feed(site, arguments.meters, arguments.each)
        site.wait_for(readings)
        wait_until(lambda: site.ask("status")["history"]["readings"] == readings)
        history = site.ask("status")["history"]
        print("| Work | Measured | Target |\n|---|---|---|")
        print(f"| History | {history['files']} files, {history['bytes'] / readings:.2f} B a reading | |")
        print(f"| Aggregator | {aggregator.cpu_so_far():.0f} CPU-seconds, {aggregator.peak_mib():.0f} MiB at most | |")
        measure(site, arguments.meters, arguments.each)


if __name__ == "__main__":
    main()
