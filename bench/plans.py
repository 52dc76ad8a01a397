"""Ten plans at once beside one, on the same stored readings."""

from collections.abc import Iterator

import meters
from results import Row, growth
from rig import Mesh, Process, Setup, mesh, timed

METERS = 200
PLAN = """
delivery.start = "beginning"
stage = [{ kind = "sigma" }, { kind = "ksample", rate = 0.01 }]
destination = [{ kind = "file", path = "%s.csv" }]
"""


def run(site: Mesh, aggregator: Process, names: list[str], readings: int) -> tuple[float, float]:
    """The seconds until all have finished, and the aggregator's CPU-seconds."""

    def finish() -> None:
        for name in names:
            site.create_plan(name, PLAN % name)
        site.until(lambda: all(site.has_finished(name, readings) for name in names), every=0.05)

    before = aggregator.cpu_so_far()
    return timed(finish)[1], aggregator.cpu_so_far() - before


def measure(setup: Setup) -> Iterator[Row]:
    each = setup.size(50_000)
    readings = METERS * each
    with mesh(setup) as site:
        site.add_source("file", meters.write(site.folder / "meters.csv", METERS, each, 60))
        # So the plans read the log, as those that keep up do.
        site.configure("aggregator", "history", keep_log="4GiB")
        tiers = site.start_all()
        site.wait_for(readings)
        for tier in reversed(tiers):
            tier.stop()
        aggregator = site.start("aggregator")
        one_s, one_cpu_s = run(site, aggregator, ["alone"], readings)
        ten_s, ten_cpu_s = run(site, aggregator, [f"plan-{number}" for number in range(10)], readings)
        measured = f"{ten_s:.1f} s against {one_s:.1f} s for one, in {aggregator.peak_mib():.0f} MiB"
    yield Row(f"Ten plans at once, each over {readings:,} readings", measured)
    yield growth("Ten plans", one_cpu_s * 1e9 / readings, ten_cpu_s * 1e8 / readings, "ns a reading and plan")
