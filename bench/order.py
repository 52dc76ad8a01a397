#!/usr/bin/env python3
"""Writes agent/order.ld from the functions that an agent runs. See docs/developing.md."""

import argparse
import re
import subprocess
import time
from bisect import bisect
from collections.abc import Callable, Iterable
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory

import meters
from rig import Mesh, Setup, mesh

READINGS = 400_000
HEAD = """/* Written by bench/order.py. Most of an agent's resident memory is its file, which the kernel maps 64 KB at
   a time. So the functions that a use runs lie together. An old list costs memory and nothing else. */
"""
# Every agent runs these, which the trace does not show.
UNSEEN = "*crt*.o(.text)\n*(.text*.*vdso*)\n"


def with_a_gateway(site: Mesh) -> None:
    (path := site.folder / "meter.csv").write_text("".join(f"{1_700_000_000 + s},{s % 7}.5\n" for s in range(9000)))
    site.add_source("file", path)
    site.start_all()
    site.wait_for(9000)
    time.sleep(3)  # For its timers.


def after_an_outage(site: Mesh) -> None:
    path = site.add_pipe()
    site.hurry()
    agent = site.start("agent")
    with path.open("w") as pipe:
        pipe.writelines(f"{1_500_000_000 + s},{s**0.5 % 1}\n" for s in range(2 * READINGS))
    site.until(lambda: site.metric("agent", "readings_read_total") == 2 * READINGS)
    for tier in ("aggregator", "gateway"):
        site.start(tier)
    site.wait_for(2 * READINGS)
    time.sleep(2)
    agent.kill()


def with_alerts_and_a_restart(site: Mesh) -> None:
    site.add_source("file", meters.write(site.folder / "meters.csv", 10, READINGS // 10, 900))
    *_, agent = site.start_all()
    site.wait_for(READINGS)
    agent.stop()
    site.start("agent").stop()


def alone_with_home_assistant(site: Mesh) -> None:
    site.edit("agent", "\ngateways =", "\n# gateways =")
    site.append("agent", "[home_assistant]")
    site.add_source("file", meters.write(site.folder / "meters.csv", 10, READINGS // 10, 900))
    site.start("agent")
    site.until(lambda: site.metric("agent", "readings_read_total") == READINGS)
    time.sleep(3)


def stems(symbols: Iterable[str]) -> set[str]:
    """Without the hashes, which change from build to build."""
    return {re.sub(r"(?<=17h)[0-9a-f]{16}E.*", "", symbol) for symbol in symbols if symbol.startswith("_")}


def functions_run(use: Callable[[Mesh], None], agent: Path, others: Path) -> set[str]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for program in ("wattmesh", "wattmesh-gateway", "wattmesh-aggregator"):
            (folder / program).symlink_to(others / program)
        traced = f"#!/bin/sh\nexec qemu-x86_64 -cpu max -d in_asm -D '{folder}'/$$.log '{agent}' \"$@\"\n"
        (folder / "wattmesh-agent").write_text(traced)
        (folder / "wattmesh-agent").chmod(0o755)
        with mesh(Setup(folder, folder, 1, "", folder)) as site:
            use(site)
        return stems(name for log in folder.glob("*.log") for name in re.findall(r"IN: (\S+)", log.read_text()))


def patterns(wanted: set[str], unwanted: list[str]) -> list[str]:
    """The shortest starts that tell them apart."""

    def start(stem: str) -> str:
        place = bisect(unwanted, stem)
        shared = max(len(commonprefix([stem, other])) for other in unwanted[max(place - 1, 0) : place + 1])
        return re.sub(r"Cs[0-9A-Za-z]+(_|$)", r"Cs*\1", stem[: shared + 1])

    return sorted(set(map(start, wanted)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", type=Path, help="a folder with the other three programs")
    parser.add_argument("agents", type=Path, nargs="+", help="releases with their symbols")
    arguments = parser.parse_args()
    agents, others = [agent.resolve() for agent in arguments.agents], arguments.others.resolve()
    left, text = stems(re.findall(r" [tT] (\S+)", subprocess.check_output(["nm", *agents], text=True))), HEAD
    for use in (with_a_gateway, after_an_outage, with_alerts_and_a_restart, alone_with_home_assistant):
        new = {stem for agent in agents for stem in functions_run(use, agent, others)} & left
        left -= new
        lines = "".join(f"*(.text*.{start}*)\n" for start in patterns(new, sorted(left)))
        unseen = UNSEEN if use == with_a_gateway else ""
        text += f"SECTIONS {{ .text.{use.__name__} : {{\n{unseen}{lines}}} }} INSERT AFTER .text;\n"
    (Path(__file__).parent / "../agent/order.ld").write_text(text)


if __name__ == "__main__":
    main()
