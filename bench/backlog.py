"""Drains a facility's backlog, which has a small spool record for each minute of the outage."""

from collections.abc import Iterator

import polars as pl

import meters
from results import Row, growth
from rig import Setup, mesh, timed

METERS, WEEK = 200, 7 * 1440


def drain(setup: Setup, minutes: int) -> tuple[float, float, float]:
    """The seconds from the agent's start until all is stored, the three tiers' CPU-seconds, and the spool's bytes."""
    with mesh(setup) as site:
        path = site.add_pipe()
        # Each minute is sealed before the next is written, as it would be in real time.
        site.configure("agent", "batch", interval="1ms")
        agent, written = site.start("agent"), 0

        def is_sealed() -> bool:
            return site.metric("agent", "spool_readings") == written

        with path.open("wb", buffering=0) as pipe:
            pipe.write(meters.HEADER)
            for minute in pl.concat(meters.readings(METERS, minutes, 60)).iter_slices(METERS):
                pipe.write(meters.as_csv(minute))
                written += METERS
                site.until(is_sealed, every=0.0005)
        spooled = site.metric("agent", "spool_bytes")
        agent.stop()
        site.edit("agent", 'interval = "1ms"', "")
        tiers = [site.start("aggregator"), site.start("gateway")]
        site.until(lambda: site.metric("gateway", "uplink_connected") == 1)

        def deliver() -> None:
            tiers.append(site.start("agent"))
            site.wait_for(written, every=0.02)

        return timed(deliver)[1], sum(tier.cpu_so_far() for tier in tiers), spooled


def measure(setup: Setup) -> Iterator[Row]:
    minutes = setup.size(WEEK // 10) * 10
    (_, tenth_s, _), (wall_s, cpu_s, spooled) = drain(setup, minutes // 10), drain(setup, minutes)
    readings, days = minutes * METERS, f"{minutes / 1440:.2g} days"
    measured = f"drained in {wall_s:.1f} s, for {cpu_s:.1f} CPU-seconds, from {spooled / 1e6:.0f} MB of spool"
    yield Row(f"A backlog of {days}: {METERS} meters, read each minute", measured)
    yield growth(f"Draining {days}", tenth_s * 1e10 / readings, cpu_s * 1e9 / readings, "ns a reading")
