"""Lipčák et al.'s scenario: densified UMass readings, the `three_day` model, and its anomalies to a Kafka topic."""

import math
import time
from collections.abc import Iterator

from results import Row, Target
from rig import Process, Setup, bytes_in, mesh

READINGS, THEIR_RATE = 512_000_000, 438_000
PLAN = """
delivery = {{ start = "beginning", replayed = true }}
stage = [{{ kind = "three_day" }}, {{ kind = "query", where.flags.has = "outlier" }}]
destination = [{{ kind = "kafka", topic = "{topic}", brokers = ["{broker}"], format = "csv" }}]
"""


def measure(setup: Setup) -> Iterator[Row]:
    folder = (setup.data / "umass").resolve(strict=True)
    files = sorted(folder.glob("Apt*.csv"))
    steps = sum(len(file.read_bytes().splitlines()) - 1 for file in files)
    factor = math.ceil(setup.size(READINGS) / steps)
    readings = steps * factor + len(files)
    with mesh(setup) as site:
        broker, topic = site.start_kafka(), f"anomalies-{time.time_ns()}"
        Process("tansu", "topic", "create", topic, "--partitions", "3", "--broker", f"tcp://{broker}").wait()
        weather = {"path": folder / "weather_2015.csv", "value_column": "temperature", "unit": "F"}
        site.append("aggregator", "[weather]", **weather)
        aggregator = site.start("aggregator")
        site.until(lambda: site.metric("aggregator", "weather_hours") > 8000)
        site.create_plan("anomalies", PLAN.format(topic=topic, broker=broker))

        hints = "--timezone", "America/New_York", "--unit", "kW"
        replay = site.command("replay", *files, *hints, "--densify", str(factor))
        site.until(lambda: site.has_finished("anomalies", readings))
        wall_s, aggregator_s = time.monotonic() - replay.started, aggregator.cpu_so_far()
        anomalies = site.ask("plan", "show", "anomalies")["destinations"][0]["delivered"]
        assert anomalies > 0, "it found no anomaly"

        rate = readings / wall_s
        measured = f"{rate:,.0f}, which is {rate / THEIR_RATE:.1f}× theirs ({readings:,} in {wall_s:.0f} s)"
        yield Row("Readings a second", measured, rate, Target(THEIR_RATE, "", is_floor=True))
        yield Row("Anomalies that Kafka acknowledged", f"{anomalies:,}")
        yield Row("CPU-seconds", f"`replay` {replay.cpu_s:.0f}, aggregator {aggregator_s:.0f}")
        peak_mib = aggregator.stop().peak
        yield Row("The aggregator", f"{peak_mib:,.0f} MiB, and {bytes_in(site.folder / 'state') / 1e9:.1f} GB on disk")
