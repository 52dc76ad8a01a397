"""A cluster of three beside one node, and its two transports beside each other."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from results import Row, at_most
from rig import Mesh, Process, Setup, as_toml, mesh

READINGS = 20_000_000
NODES = 3
METERS = 200
PLANS = {
    "ksample": 'kind = "ksample"\nrate = 0.01',
    "systematic": 'kind = "systematic"\nevery = 100',
    "query": 'kind = "query"\nwhere.value = { above = 1.99 }',
    "bloom": 'kind = "bloom"\nkeywords = ["m7", "m70"]',
}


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


def start_cluster(site: Mesh, transport: str, host: str) -> list[Process]:
    """The first node has the ports of the mesh's own aggregator, so the mesh's commands reach it."""
    kafka, name, nodes = site.start_kafka(), f"bench-{time.time_ns()}", []
    (site.folder / "storage").mkdir()
    ports = [site.port + 10 * number for number in range(NODES)]
    for number, port in enumerate(ports):
        folder = site.folder / f"node-{number}"
        site.command("enrol", folder.name, "--role", "aggregator", "--upstream", kafka, "--out", str(folder))
        single = (site.folder / "aggregator.toml").read_text()
        for offset in (1, 2, 5):
            single = single.replace(f":{site.port + offset}", f":{port + offset}")
        cluster = as_toml({"name": name, "listen": f"{host}:{port + 6}", "transport": transport})
        cluster += as_toml({"storage_dir": "../storage", "kafka.brokers": [kafka]})
        (folder / "aggregator.toml").write_text(f"{single}\n[cluster]\n{cluster}")
        nodes.append(site.serve(site.binaries / "wattmesh-aggregator", "--config", folder / "aggregator.toml"))
    addresses = [f"127.0.0.1:{port + 1}" for port in ports]
    site.edit("gateway", json.dumps(addresses[:1]), json.dumps(addresses))

    def is_shared_evenly() -> bool:
        owners = [partition["node"] for partition in site.ask("status")["cluster"]["partitions"]]
        return all(owners.count(f"node-{number}") == len(owners) // NODES for number in range(NODES))

    site.until(is_shared_evenly)
    return nodes


@contextmanager
def running(setup: Setup, transport: str | None) -> Iterator[tuple[Mesh, Table, list[Process]]]:
    """With no transport, on one node. The agent is not started."""
    with mesh(setup) as site:
        nodes = start_cluster(site, transport, setup.host) if transport else [site.start("aggregator")]
        site.start("gateway")
        yield site, Table(site), nodes


def until_stored(site: Mesh, table: Table) -> None:
    """It asks the agent, which costs the aggregators nothing."""
    site.until(lambda: site.metric("agent", "readings_read_total") == table.readings)
    site.until(lambda: site.metric("agent", "spool_readings") == 0)


def drain(site: Mesh, table: Table, readings: int) -> None:
    table.write(readings // METERS)
    site.start("agent")
    until_stored(site, table)


def trickle(site: Mesh, table: Table, readings: int) -> None:
    """Each frame comes alone, so none shares a write with another."""
    site.configure("agent", "batch", interval="100ms")
    site.start("agent")
    for _ in range(readings // METERS // 60):
        table.write(60)
        time.sleep(0.1)
    until_stored(site, table)


def cpu(setup: Setup) -> Iterator[Row]:
    loads: list[tuple[str, Callable[[Mesh, Table, int], None], int]] = [
        (f"a backlog of {setup.size(READINGS):,}", drain, setup.size(READINGS)),
        ("120,000 a second, in ten frames", trickle, setup.size(READINGS // 10, least=60 * METERS)),
    ]
    for work, load, readings in loads:
        costs = []
        for transport in (None, "quic"):
            with running(setup, transport) as (site, table, nodes):
                before = sum(node.cpu_so_far() for node in nodes)
                load(site, table, readings)
                costs.append((sum(node.cpu_so_far() for node in nodes) - before) / table.readings * 1e9)
        one, three = costs
        measured = f"{three / one:.2f}× one node ({three:.0f} ns a reading against {one:.0f})"
        yield Row(f"The three aggregators' CPU: {work}", measured, three / one, at_most(1.5))


def through_a_plan(setup: Setup, stage: str, transport: str) -> tuple[float, float]:
    """Readings a second until the plan has had them all, and readings per CPU-second of the aggregators."""
    with running(setup, transport) as (site, table, nodes):
        site.create_plan("plan", f'[[stage]]\n{stage}\n[[destination]]\nkind = "file"\npath = "out.csv"\n')
        table.write(setup.size(READINGS) // METERS)
        began, before = time.monotonic(), sum(node.cpu_so_far() for node in nodes)
        drain(site, table, 0)
        site.until(lambda: site.ask("plan", "show", "plan")["stages"][0]["in"] == table.readings)
        wall_s, cpu_s = time.monotonic() - began, sum(node.cpu_so_far() for node in nodes) - before
        return table.readings / wall_s, table.readings / cpu_s


def measure(setup: Setup) -> Iterator[Row]:
    yield from cpu(setup)
    for name, stage in PLANS.items():
        rate, per_cpu = through_a_plan(setup, stage, "quic")
        rates = f"{rate / 1e6:.1f}M readings a second, {per_cpu / 1e6:.1f}M per CPU-second"
        yield Row(f"`{name}` plan over QUIC", rates)
        if setup.host != "127.0.0.1":
            rdma_rate, rdma_per_cpu = through_a_plan(setup, stage, "rdma")
            ratios = f"{rdma_rate / rate:.2f}× QUIC's rate, on {per_cpu / rdma_per_cpu:.2f}× its CPU"
            yield Row(f"`{name}` plan over RDMA", ratios)
