"""What an agent takes of a small device."""

import random
from collections.abc import Iterator

import meters
from results import Row, design
from rig import Setup, mesh


def one_meter(setup: Setup) -> Iterator[Row]:
    yield design("agent binary", (setup.binaries / "wattmesh-agent").stat().st_size / 1e6)
    with mesh(setup) as site:
        (site.folder / "meter.csv").write_text("".join(f"{1_700_000_000 + s},1.{s % 7}\n" for s in range(3600)))
        site.add_source("file", site.folder / "meter.csv")
        *_, agent = site.start_all()
        site.wait_for(3600)
        yield design("agent memory", agent.peak_mib())


def full_spool(setup: Setup) -> Iterator[Row]:
    with mesh(setup) as site:
        path = site.add_pipe()
        site.hurry()
        agent, readings = site.start("agent"), 0
        # Values with every bit in use fill the spool soonest. The @ stands for a time's leading digits.
        lines = "".join(f"@{s:05},{1 + random.random()}\n" for s in range(100_000)).encode()
        with path.open("wb") as pipe:
            while site.metric("agent", "spool_bytes") < min(1e9, 1e9 * setup.scale):
                pipe.write(lines.replace(b"@", b"%d" % (15_000 + readings // 100_000)))
                readings += 100_000
        site.until(lambda: site.metric("agent", "readings_read_total") == readings)
        for tier in ("aggregator", "gateway"):
            site.start(tier)
        site.wait_for(readings)
        yield design("spool", agent.peak_mib())


def peak_alone(setup: Setup, series: int, each: int, step_s: int) -> float:
    """The KiB of an agent with no gateway, which runs all the default detectors itself."""
    with mesh(setup) as site:
        site.edit("agent", "\ngateways =", "\n# gateways =")
        site.add_source("file", meters.write(site.folder / "meters.csv", series, each, step_s))
        agent = site.start("agent")
        site.until(lambda: site.metric("agent", "readings_read_total") == series * each)
        return agent.stop().peak * 1024


def further_series(setup: Setup) -> Iterator[Row]:
    """Five weeks fill the detectors' longest memory, and 70 minutes the window of `sigma`."""
    few, many = setup.size(400), setup.size(4400, least=200)
    for rate, each, step_s in [("slow", 35 * 96, 900), ("fast", 70 * 60, 1)]:
        more = peak_alone(setup, many, each, step_s) - peak_alone(setup, few, each, step_s)
        yield design(f"series {rate}", more / (many - few))
