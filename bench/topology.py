"""Stores a large grid and many small versions in a real aggregator, and traces it beside NetworkX."""

import http.client
import json
import random
import statistics
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import urlencode

import networkx as nx

from results import Row, at_least
from rig import API_PORT, Mesh, Setup, bytes_in, mesh, timed

FEEDER = 1000
SUBSTATIONS = 10
# A pair of feeders stays radial with any one of its three switches open.
SWITCHES = ("a", "b", "tie")
MB = 1e6


def when(hour: int) -> str:
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hour)).isoformat()


class Grid:
    """Substations with pairs of feeders. Each feeder is a random tree of buses and loads, tied to the other's end."""

    def __init__(self, vertices: int, chance: random.Random) -> None:
        self.pairs = max(1, vertices // (2 * FEEDER))
        self.kinds = {"source": "source"}
        self.edges: list[tuple[str, str]] = []
        self.buses: list[str] = []
        for number in range(SUBSTATIONS):
            self.add(f"substation{number}", "substation", "source")
        for pair in range(self.pairs):
            ends = [self.add_feeder(f"{pair}{side}", f"substation{pair % SUBSTATIONS}", chance) for side in "ab"]
            self.add(f"{pair}tie", "switch", ends[0])
            self.edges.append((f"{pair}tie", ends[1]))

    def add(self, vertex: str, kind: str, parent: str) -> str:
        self.kinds[vertex] = kind
        self.edges.append((parent, vertex))
        return vertex

    def add_feeder(self, name: str, substation: str, chance: random.Random) -> str:
        buses = [self.add(f"{name}.0", "bus", self.add(name, "switch", substation))]
        for number in range(1, FEEDER - 1):
            kind = "load" if number % 3 == 0 else "bus"
            vertex = self.add(f"{name}.{number}", kind, chance.choice(buses[-20:]))
            if kind == "bus":
                buses.append(vertex)
        self.buses += buses[::10]
        return buses[-1]

    def snapshot(self) -> bytes:
        def attributes(vertex: str, kind: str) -> dict[str, Any]:
            return {"closed": not vertex.endswith("tie")} if kind == "switch" else {"kv": 0.4}

        vertices = [{"id": one, "kind": kind, "attributes": attributes(one, kind)} for one, kind in self.kinds.items()]
        edges = [
            {"id": f"l{number}", "kind": "line", "from": start, "to": end, "attributes": {"km": 0.03}}
            for number, (start, end) in enumerate(self.edges)
        ]
        return json.dumps({"vertices": vertices, "edges": edges}, separators=(",", ":")).encode()


class Api:
    def __init__(self, site: Mesh) -> None:
        self.port, self.headers = site.port + API_PORT, site.authorization()

    def call(self, path: str, body: bytes | None = None, **query: str) -> tuple[bytes, float]:
        """The answer, and the seconds that the aggregator says a trace took."""
        link = http.client.HTTPConnection("127.0.0.1", self.port)
        link.request("POST" if body else "GET", f"/api/v1/{path}?{urlencode(query)}", body, self.headers)
        answer = link.getresponse()
        text = answer.read()
        link.close()
        if answer.status != 200:
            raise RuntimeError(text)
        return text, float(answer.getheader("server-timing", "=0").split("=")[1]) / 1e3


def longest_stall(api: Api, work: Callable[[], object]) -> tuple[float, float]:
    """How long the work takes, and the longest wait meanwhile for the thread that stores readings."""
    waits, is_done = [0.0], threading.Event()

    def probe() -> None:
        while not is_done.wait(0.05):
            waits.append(timed(lambda: api.call("status"))[1])

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        return timed(work)[1], max(waits)
    finally:
        is_done.set()
        prober.join()


def store(site: Mesh, grid: Grid, versions: dict[int, tuple[int, str]]) -> Iterator[Row]:
    api, state, snapshot = Api(site), site.folder / "state/aggregator", grid.snapshot()
    aggregator = site.start("aggregator")
    took, stall = longest_stall(api, lambda: api.call("topology/imports", snapshot, at=when(0)))
    first, index = bytes_in(state / "control"), bytes_in(state / "topology")
    measured = f"{took:.1f} s, in {aggregator.peak_mib():,.0f} MiB. Readings wait for up to {stall:.1f} s."
    yield Row(f"An import of {len(grid.kinds):,} vertices, {len(snapshot) / MB:.0f} MB of JSON", measured)
    yield Row("Its storage", f"{first / MB:.0f} MB of control log, {index / MB:.0f} MB of index")

    def switch() -> None:
        for hour, (pair, opened) in versions.items():
            edit = {"put": {f"{pair}{one}": {"closed": one != opened} for one in SWITCHES}}
            api.call("topology/edits", json.dumps(edit).encode(), at=when(hour))

    took, count = timed(switch)[1], len(versions)
    second = bytes_in(state / "control")
    measured = f"{took / count * 1e3:.1f} ms, {(second - first) / count:.0f} B"
    yield Row(f"A version of three switches, of {count:,} out of order", measured)
    took = timed(lambda: api.call("topology/imports", snapshot, at=when(count + 1)))[1]
    yield Row("The first snapshot again, after those", f"{took:.1f} s, {bytes_in(state / 'control') - second:,} B")
    aggregator.stop()
    aggregator, took = timed(lambda: site.start("aggregator"))
    yield Row("A restart", f"{took:.1f} s, in {aggregator.peak_mib():,.0f} MiB")


def trace(
    api: Api, grid: Grid, versions: dict[int, tuple[int, str]], rounds: int, chance: random.Random
) -> Iterator[Row]:
    """NetworkX is given the graph as of the time before its clock starts."""
    graph, switched = nx.Graph(grid.edges), {vertex for vertex, kind in grid.kinds.items() if kind == "switch"}
    at_switches = {switch: list(graph.edges(switch)) for switch in switched}
    cases: dict[str, tuple[str, int, Callable[[], str]]] = {
        "upstream of a bus": ("upstream", rounds, lambda: chance.choice(grid.buses)),
        "downstream of a bus": ("downstream", rounds, lambda: chance.choice(grid.buses)),
        "downstream of a feeder's first bus": ("downstream", rounds, lambda: f"{chance.randrange(grid.pairs)}a.0"),
        "downstream of a substation": ("downstream", 5, lambda: f"substation{chance.randrange(min(grid.pairs, 10))}"),
        "downstream of the source": ("downstream", 3, lambda: "source"),
    }
    api.call("topology/trace", id="source", direction="upstream")
    for name, (direction, count, choose) in cases.items():
        rows = []
        for _ in range(count):
            hour, start = chance.randrange(len(versions) + 1), choose()
            opened = dict.fromkeys(range(grid.pairs), "tie") | dict(versions[one] for one in range(1, hour + 1))
            cut = [edge for pair, one in opened.items() for edge in at_switches[f"{pair}{one}"]]
            graph.remove_edges_from(cut)
            expected, theirs, guided = networkx_trace(graph, start, direction)
            graph.add_edges_from(cut)
            query = {"id": start, "direction": direction, "at": when(hour)}
            (answer, ours), whole = timed(partial(api.call, "topology/trace", None, **query))
            if {stop["id"] for stop in json.loads(answer) if stop["kind"] != "line"} != expected:
                raise RuntimeError(f"the two disagree on {query}")
            rows.append((len(expected), ours, theirs, guided, whole))
        vertices, ours, theirs, guided, whole = map(statistics.mean, zip(*rows, strict=True))
        measured = f"{theirs / ours:.1f}× NetworkX ({ours * 1e3:.3f} ms against {theirs * 1e3:.3f}), or"
        measured += f" {guided / ours:.1f}× were it told the way up; {whole * 1e3:.1f} ms with HTTP and JSON"
        yield Row(f"A trace {name}, {vertices:,.0f} vertices", measured, theirs / ours, at_least(20))


def networkx_trace(graph: "nx.Graph[str]", start: str, direction: str) -> tuple[set[str], float, float]:
    """The vertices and the time, with and without the search for the way up that a downstream trace needs."""
    way, climb = timed(lambda: nx.shortest_path(graph, start, "source"))
    if direction == "upstream":
        return set(way), climb, climb
    above = [(start, parent) for parent in way[1:2]]
    graph.remove_edges_from(above)
    below, took = timed(lambda: nx.node_connected_component(graph, start))
    graph.add_edges_from(above)
    return below, climb + took, took


def measure(setup: Setup) -> Iterator[Row]:
    chance, count = random.Random(1), setup.size(1000)
    grid, hours = Grid(setup.size(1_000_000), chance), chance.sample(range(1, count + 1), count)
    versions = {hour: (chance.randrange(grid.pairs), chance.choice(SWITCHES)) for hour in hours}
    with mesh(setup) as site:
        yield from store(site, grid, versions)
        yield from trace(Api(site), grid, versions, setup.size(100), chance)
