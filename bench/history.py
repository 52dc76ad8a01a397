"""The console's pages and a one-meter query on a large history, beside DuckDB on the same files."""

import http.client
import json
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import duckdb

import meters
from results import Row, at_most
from rig import API_PORT, Mesh, Setup, mesh, timed

EACH, STEP_S = 1000, 900
# An agent passes on each meter's last two hours at once.
TOGETHER = 8
TRIALS = 21


def median_ms(work: Callable[[str], object], count: int) -> float:
    """Each trial asks for another meter."""
    return 1000 * statistics.median(timed(partial(work, meters.name(random.randrange(count))))[1] for _ in range(TRIALS))


def query(site: Mesh, count: int) -> Iterator[Row]:
    headers, api = site.authorization(), http.client.HTTPConnection("127.0.0.1", site.port + API_PORT)

    def get(path: str) -> bytes:
        api.request("GET", path, headers=headers)
        answer = api.getresponse()
        assert answer.status == 200, (path, answer.status)
        return answer.read()

    # At its best: one connection, which keeps the footers.
    database, files = duckdb.connect(), str(site.folder / "state/aggregator/history/readings/*/*.parquet")
    database.execute("SET parquet_metadata_cache = true")

    def with_duckdb(meter: str) -> None:
        query = "SELECT meter, channel, epoch_ms(time), value, unit FROM read_parquet(?) WHERE meter = ? ORDER BY time"
        assert len(database.execute(query, [files, meter]).fetchall()) == EACH

    assert get("/api/v1/readings?meter=meter-0000001").count(b"\n") == EACH + 1
    alerts = get("/api/v1/alerts").splitlines()
    paths = ["/api/v1/readings?meter={}", "/", "/alerts", "/alerts?state=all", "/meters", "/meters?search=none"]
    paths += ["/meters/show?meter={}", "/meters/show?meter={}&last=365d", "/mesh", "/plans", "/datasets", "/grid"]
    works: dict[str, Callable[[str], object]] = {
        "`wattmesh query --meter`, from start to exit": lambda meter: site.command("query", "--meter", meter)
    }
    for path in paths:
        works[f"`{path.format('M')}`"] = lambda meter, path=path: get(path.format(meter))  # type: ignore[misc]
    works["`/alerts/ID`"] = lambda _: get(f"/alerts/{json.loads(alerts[-1])['id']}")
    peer = median_ms(with_duckdb, count)
    yield Row("Alerts", f"{len(alerts):,}")
    yield Row(f"DuckDB {duckdb.__version__}, one meter", f"{peer:.1f} ms")
    for name, work in works.items():
        took = median_ms(work, count)
        yield Row(name, f"{took / peer:.2f}× DuckDB ({took:.1f} ms)", took / peer, at_most(1))


def measure(setup: Setup) -> Iterator[Row]:
    count = setup.size(100_000, least=100)
    readings = count * EACH
    with mesh(setup) as site:
        pipe = site.add_pipe()
        site.hurry()
        site.configure("aggregator", "history", every="10s")  # Only the last readings wait for it.
        aggregator, *_ = site.start_all()
        meters.write(pipe, count, EACH, STEP_S, TOGETHER)
        site.wait_for(readings)
        site.until(lambda: site.ask("status")["history"]["readings"] == readings)
        history = site.ask("status")["history"]
        files = f"{history['files']} files, {history['bytes'] / readings:.2f} B a reading"
        yield Row(f"{readings:,} readings of {count:,} meters", files)
        yield Row("The aggregator", f"{aggregator.cpu_so_far():.0f} CPU-seconds, {aggregator.peak_mib():,.0f} MiB")
        yield from query(site, count)
