#!/usr/bin/env python3
"""Measure a cluster of three beside one node, and its two transports beside each other, and print a table.

Needs Mosquitto, and Tansu or WATTMESH_KAFKA=host:port. Build first with `cargo build --release --all-features`.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import Mesh, Process, listens, mesh, wait_until

HERE = Path(__file__).resolve().parent
NODES = 3
METERS = 200
PLANS = {
    "KSample": 'kind = "ksample"\nrate = 0.01',
    "systematic": 'kind = "systematic"\nevery = 100',
    "query": 'kind = "query"\nwhere.value = { above = 1.99 }',
    "Bloom": 'kind = "bloom"\nkeywords = ["m7", "m70"]',
}
Row = tuple[str, str, str]


class Table:
    """One reading a minute from each meter, appended to a file that the agent follows."""

    def __init__(self, site: Mesh) -> None:
        self.path, self.minute, self.readings = site.folder / "meters.csv", 28_000_000, 0
        self.path.write_text("meter,time,kw\n")
        site.add_source("file", self.path)
        noise = random.Random(1)
        self.minutes = ["".join(f"m{n},@,{1 + noise.random():.3f}\n" for n in range(METERS)) for _ in range(997)]

    def write(self, minutes: int) -> None:
        with self.path.open("a") as table:
            for minute in range(self.minute, self.minute + minutes):
                table.write(self.minutes[minute % len(self.minutes)].replace("@", str(60 * minute)))
        self.minute += minutes
        self.readings += minutes * METERS


def start_kafka(site: Mesh) -> str:
    if address := os.environ.get("WATTMESH_KAFKA"):
        return address
    url, tansu = f"tcp://127.0.0.1:{site.port + 8}", shutil.which("tansu") or "tansu"
    options = "--storage-engine", "sqlite://tansu.db", "--listener-url", url, "--advertised-listener-url", url
    broker = subprocess.Popen([tansu, "broker", *options], cwd=site.folder, env={}, stdout=subprocess.DEVNULL)
    site.cleanup.callback(broker.wait)
    site.cleanup.callback(broker.kill)
    wait_until(lambda: listens(site.port + 8))
    return url.removeprefix("tcp://")


def start_cluster(site: Mesh, transport: str, host: str) -> list[Process]:
    """The first node has the ports of the mesh's own aggregator, so the mesh's commands reach it."""
    kafka, name, nodes = start_kafka(site), f"bench-{time.time_ns()}", []
    (site.folder / "storage").mkdir()
    ports = [site.port + 10 * number for number in range(NODES)]
    for number, port in enumerate(ports):
        folder = site.folder / f"node-{number}"
        site.command("enrol", folder.name, "--role", "aggregator", "--upstream", kafka, "--out", str(folder))
        single = (site.folder / "aggregator.toml").read_text()
        for offset in (1, 2, 5):
            single = single.replace(f":{site.port + offset}", f":{port + offset}")
        cluster = f'name = "{name}"\nlisten = "{host}:{port + 6}"\ntransport = "{transport}"\nstorage_dir = "../storage"'
        (folder / "aggregator.toml").write_text(f'{single}\n[cluster]\n{cluster}\nkafka.brokers = ["{kafka}"]\n')
        nodes.append(Process(site.binaries / "wattmesh-aggregator", "--config", folder / "aggregator.toml"))
        site.cleanup.callback(nodes[-1].stop)
    gateway, addresses = site.folder / "gateway.toml", [f"127.0.0.1:{port + 1}" for port in ports]
    gateway.write_text(gateway.read_text().replace(json.dumps(addresses[:1]), json.dumps(addresses)))

    def is_shared_evenly() -> bool:
        owners = [partition["node"] for partition in site.ask("status")["cluster"]["partitions"]]
        return all(owners.count(f"node-{number}") == len(owners) // NODES for number in range(NODES))

    wait_until(is_shared_evenly)
    return nodes


@contextmanager
def running(binaries: Path, transport: str | None, host: str) -> Iterator[tuple[Mesh, Table, list[Process]]]:
    """With no transport, on one node. The agent is not started."""
    with mesh(binaries) as site:
        nodes = start_cluster(site, transport, host) if transport else [site.start("aggregator")]
        site.start("gateway")
        yield site, Table(site), nodes


def until_stored(site: Mesh, table: Table) -> None:
    """It asks the agent, which costs the aggregators nothing."""
    wait_until(lambda: site.metric("agent", "readings_read_total") == table.readings)
    wait_until(lambda: site.metric("agent", "spool_readings") == 0)


def drain(site: Mesh, table: Table, readings: int) -> None:
    table.write(readings // METERS)
    site.start("agent")
    until_stored(site, table)


def trickle(site: Mesh, table: Table, readings: int) -> None:
    """Each frame comes alone, so none shares a write with another."""
    agent = site.folder / "agent.toml"
    agent.write_text(agent.read_text().replace("\n[batch]", '\n[batch]\ninterval = "100ms"'))
    site.start("agent")
    for _ in range(readings // METERS // 60):
        table.write(60)
        time.sleep(0.1)
    until_stored(site, table)


def cpu(arguments: argparse.Namespace) -> Iterator[Row]:
    loads: list[tuple[str, Callable[[Mesh, Table, int], None], int]] = [
        ("a backlog", drain, arguments.readings),
        ("ten frames a second", trickle, arguments.readings // 10),
    ]
    for work, load, readings in loads:
        costs = []
        for transport in (None, "quic"):
            with running(arguments.binaries, transport, arguments.host) as (site, table, nodes):
                before = sum(node.cpu_so_far() for node in nodes)
                load(site, table, readings)
                costs.append((sum(node.cpu_so_far() for node in nodes) - before) / table.readings * 1e9)
        measured = f"{costs[1] / costs[0]:.2f}× one node ({costs[1]:.0f} ns a reading against {costs[0]:.0f})"
        yield f"The three aggregators' CPU, {work}", measured, "1.5×"


def through_a_plan(arguments: argparse.Namespace, stage: str, transport: str) -> tuple[float, float]:
    """The seconds until the plan has had every reading, and the aggregators' CPU-seconds."""
    with running(arguments.binaries, transport, arguments.host) as (site, table, nodes):
        plan = site.folder / "plan.toml"
        plan.write_text(f'[[stage]]\n{stage}\n[[destination]]\nkind = "file"\npath = "out.csv"\n')
        site.command("plan", "create", str(plan))
        table.write(arguments.readings // METERS)
        began, before = time.monotonic(), sum(node.cpu_so_far() for node in nodes)
        drain(site, table, 0)
        wait_until(lambda: site.ask("plan", "show", "plan")["stages"][0]["in"] == table.readings)
        return time.monotonic() - began, sum(node.cpu_so_far() for node in nodes) - before


def transports(arguments: argparse.Namespace) -> Iterator[Row]:
    for name, stage in PLANS.items():
        wall_s, cpu_s = through_a_plan(arguments, stage, "quic")
        rates = f"{arguments.readings / wall_s / 1e6:.2f}M readings a second, {arguments.readings / cpu_s / 1e6:.2f}M"
        yield f"{name} plan over QUIC", f"{rates} per CPU-second", ""
        if arguments.host != "127.0.0.1":
            rdma_wall_s, rdma_cpu_s = through_a_plan(arguments, stage, "rdma")
            ratios = f"{wall_s / rdma_wall_s:.2f}× QUIC's rate, on {rdma_cpu_s / cpu_s:.2f}× its CPU"
            yield f"{name} plan over RDMA", ratios, ""


BENCHES: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {"cpu": cpu, "transports": transports}


def main() -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=BENCHES, help="may be repeated")
    parser.add_argument("--binaries", type=Path, default=target / "release")
    parser.add_argument("--readings", type=int, default=20_000_000)
    parser.add_argument("--host", default="127.0.0.1", help="this machine's address on an RDMA device")
    arguments = parser.parse_args()
    print("| Work | Measured | Target |\n|---|---|---|")
    for name in arguments.only or BENCHES:
        for row in BENCHES[name](arguments):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
