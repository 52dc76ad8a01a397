"""Many agents on one gateway, which then restarts. The program in agents/ plays them."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from results import Row, design, growth
from rig import Setup, mesh

PATIENCE_S = 150


class Costs(NamedTuple):
    idle_mib: float
    steady_mib: float
    peak_mib: float
    aggregator_mib: float
    half_back_s: float
    all_back_s: float
    cpu_s: float
    back: int


def connect_and_restart(setup: Setup, agents: int) -> Costs:
    with mesh(setup) as site, (site.folder / "sessions").open("wb") as sessions:
        aggregator, gateway = site.start("aggregator"), site.start("gateway")
        site.until(lambda: site.metric("gateway", "uplink_connected") == 1)
        idle_mib, address = gateway.peak_mib(), f"127.0.0.1:{site.port}"
        site.serve(setup.binaries / "bench-agents", site.folder / "pki", address, str(agents), stdout=sessions)

        def delivering(skip: int = 0) -> int:
            """The agents that have had a batch stored, in a session that began after those bytes of the list."""
            return len(set((site.folder / "sessions").read_bytes()[skip:].split()))

        site.until(lambda: delivering() == agents)
        steady_mib, began = gateway.peak_mib(), time.monotonic()
        old = gateway.stop()
        skip, gateway = sessions.tell(), site.start("gateway")

        def seconds_until(count: float) -> float:
            site.until(lambda: delivering(skip) >= count or time.monotonic() - began > PATIENCE_S)
            return time.monotonic() - began

        times = seconds_until(agents / 2), seconds_until(agents)
        memory = idle_mib, steady_mib, max(old.peak, gateway.peak_mib()), aggregator.peak_mib()
        return Costs(*memory, *times, gateway.cpu_so_far(), delivering(skip))


def measure(setup: Setup) -> Iterator[Row]:
    agents = setup.size(1000, least=5) * 10
    tenth, whole = connect_and_restart(setup, agents // 10), connect_and_restart(setup, agents)
    yield design("fleet", whole.peak_mib, f" ({whole.steady_mib:,.0f} before its restart)")
    if whole.back < agents or tenth.back < agents // 10:
        raise TimeoutError(f"{whole.back:,} of {agents:,} and {tenth.back:,} of a tenth were back in {PATIENCE_S} s")
    back = f"half are back in {whole.half_back_s:.0f} s and all in {whole.all_back_s:.0f} s"
    yield Row(f"{agents:,} agents, after a gateway's restart", f"{back}, for {whole.cpu_s:.1f} s of its CPU")
    yield Row("Their aggregator, with three series for each", f"{whole.aggregator_mib:,.0f} MiB")

    def each(small: float, large: float) -> tuple[float, float]:
        return small / (agents // 10), large / agents

    memory = each(*(1024 * (one.peak_mib - one.idle_mib) for one in (tenth, whole)))
    yield growth(f"Gateway's memory, {agents:,} agents", *memory, "KiB an agent")
    yield growth(f"Gateway's CPU as {agents:,} come back", *each(tenth.cpu_s * 1e3, whole.cpu_s * 1e3), "ms an agent")
    waits = each(tenth.all_back_s * 1e3, whole.all_back_s * 1e3)
    yield growth(f"Time until {agents:,} are back", *waits, "ms an agent")
