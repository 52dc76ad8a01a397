"""A million meters that each report every 15 minutes, and the restart of their aggregator."""

from collections.abc import Iterator
from typing import NamedTuple

import meters
from results import Row, design, growth
from rig import Setup, mesh, timed

ROUNDS, STEP_S = 8, 900


class Costs(NamedTuple):
    cpu_s: float
    agent_mib: float
    idle_mib: float
    aggregator_mib: float
    stop_s: float
    start_s: float
    checkpoint: int


def store_and_restart(setup: Setup, count: int) -> Costs:
    """Each round has one reading of every meter, so no batch has two of a series."""
    with mesh(setup) as site:
        site.add_source("file", meters.write(site.folder / "meters.csv", count, ROUNDS, STEP_S))
        aggregator = site.start("aggregator")
        idle_mib, gateway, agent = aggregator.peak_mib(), site.start("gateway"), site.start("agent")
        site.wait_for(count * ROUNDS)
        cpu_s, agent_mib = sum(tier.cpu_so_far() for tier in (aggregator, gateway, agent)), agent.peak_mib()
        agent.kill()
        gateway.kill()
        _, stop_s = timed(aggregator.stop)

        def start() -> float:
            again = site.start("aggregator")
            site.until(lambda: site.ask("status")["series"] == count, every=0.02)
            return again.peak_mib()

        peak_mib, start_s = timed(start)
        checkpoint = (site.folder / "state/aggregator/checkpoint").stat().st_size
        return Costs(cpu_s, agent_mib, idle_mib, max(aggregator.peak, peak_mib), stop_s, start_s, checkpoint)


def measure(setup: Setup) -> Iterator[Row]:
    count = setup.size(100_000) * 10
    tenth, whole = store_and_restart(setup, count // 10), store_and_restart(setup, count)
    yield design("million", whole.aggregator_mib / 1024)
    round_s = whole.cpu_s / ROUNDS
    load = f"{round_s:.1f} CPU-seconds a round in all three tiers, which is {round_s / STEP_S:.1%} of a core"
    yield Row(f"{count:,} meters that report every 15 minutes", load)
    yield Row("One agent that reads them all", f"{whole.agent_mib:,.0f} MiB")
    restart = f"{whole.stop_s:.1f} s to stop and {whole.start_s:.1f} s to start"
    yield Row("Their aggregator's restart", f"{restart}, with a checkpoint of {whole.checkpoint / 1e6:,.0f} MB")
    tenth_kib, whole_kib = (1024 * (one.aggregator_mib - one.idle_mib) for one in (tenth, whole))
    for work, small, large, unit in [
        ("Whole mesh", tenth.cpu_s * 1e9 / ROUNDS, whole.cpu_s * 1e9 / ROUNDS, "ns a reading"),
        ("Aggregator's memory", tenth_kib, whole_kib, "KiB a series"),
        ("Restart", (tenth.stop_s + tenth.start_s) * 1e6, (whole.stop_s + whole.start_s) * 1e6, "µs a series"),
    ]:
        yield growth(f"{work}, {count:,} meters", small / (count // 10), large / count, unit)
