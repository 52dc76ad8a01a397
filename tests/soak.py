#!/usr/bin/env python3
"""Runs a mesh on a bad network and bad disks, kills its parts, and then accounts for every reading.

It needs root, and runs in network, mount and process namespaces of its own, so nothing outlives it.
The seed chooses the faults, and timing decides what they hit.
"""

import argparse
import json
import os
import random
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from wire import Wire, address

LOSS, DELAY = 0.2, 0.3
LINK_PORT, METRICS_PORT = 7400, 7403
METERS = 2
# 2024-01-01, with a reading each minute. Four minutes pass in a second.
FIRST_MINUTE, WRITE_EVERY = 28_401_120, 0.25
# From this many kills on, a run is a long one.
LONG = 100
PATIENCE = 300
LOSSES = ["spool_full", "unfit", "refused", "damaged", "oversized"]
RECORD_HEADER = 28
STARTING = "soak: starting it"


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class Daemon:
    def __init__(self, soak: "Soak", role: str, name: str, folder: Path) -> None:
        self.soak, self.role, self.name, self.folder = soak, role, name, folder
        self.host = soak.wire.add_host()
        self.config, self.log, self.card = folder / f"{role}.toml", folder / f"{name}.log", folder / "card"
        self.process: subprocess.Popen[bytes] | None = None
        self.may_exit = False
        # Of its present life: when, and KiB of resident memory that no file backs.
        self.memory: list[tuple[float, int]] = []

    def configure(self, **settings: object) -> None:
        """Replaces keys at the top of its settings."""
        settings["metrics"] = f"{address(self.host)}:{METRICS_PORT}"
        top, tables = self.config.read_text().split("\n[", 1)
        lines = [f"{key} = {json.dumps(value)}" for key, value in (tomllib.loads(top) | settings).items()]
        self.config.write_text("\n".join([*lines, f"[{tables}"]))

    def mount_card(self, size: str) -> None:
        self.card.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "card", self.card], check=True)
        self.configure(state_dir="card")

    def start(self) -> None:
        program = self.soak.programs / f"wattmesh-{self.role}"
        with self.log.open("a") as log:
            print(STARTING, file=log, flush=True)
            command = [*self.soak.wire.inside(self.host), str(program), "--config", str(self.config)]
            self.process, self.memory = subprocess.Popen(command, stdout=log, stderr=log), []

    def kill(self) -> None:
        self.watch()
        assert self.process is not None
        self.process.kill()
        self.process.wait()

    def watch(self) -> None:
        assert self.process is not None
        if self.process.poll() is not None:
            check(self.may_exit, f"{self.name} ended by itself with {self.process.returncode}")
            self.soak.events["exits of the aggregator on a full disk"] += 1
            self.start()
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text()):
            self.memory.append((time.monotonic(), int(found[1])))

    def metrics(self) -> Counter[str]:
        """Empty while it does not answer."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            page = opener.open(f"http://{address(self.host)}:{METRICS_PORT}/metrics", timeout=10).read().decode()
        except OSError:
            return Counter()
        samples = re.findall(r"^wattmesh_(\S+) (\d+)$", page, re.MULTILINE)
        return Counter({name: int(value) for name, value in samples})

    def fill_card(self) -> None:
        try:
            with (self.card / "filler").open("ab", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 20))
        except OSError:
            self.soak.events["full disks"] += 1

    def free_card(self) -> None:
        (self.card / "filler").unlink(missing_ok=True)


class Agent(Daemon):
    """Reads a file, or a pipe if it is live, to which its meters write."""

    def __init__(self, soak: "Soak", name: str, gateways: list[Daemon], is_live: bool) -> None:
        soak.cli("enrol", name, "--out", name, "--upstream", f"{address(gateways[0].host)}:{LINK_PORT}")
        super().__init__(soak, "agent", name, soak.folder / name)
        self.mount_card("16m")
        self.configure(gateways=[f"{address(gateway.host)}:{LINK_PORT}" for gateway in gateways])
        kind, cap = ("pipe", "64 KB") if is_live else ("file", "256 KB")
        text = self.config.read_text().replace("[batch]\n", '[batch]\ninterval = "1s"\n')
        text = text.replace("[spool]\n", f'[spool]\nmax_size = "{cap}"\n')
        self.config.write_text(f'{text}\n[[source]]\nkind = "{kind}"\npath = "meters.csv"\n')
        if is_live:
            os.mkfifo(self.folder / "meters.csv")
        self.input = os.open(self.folder / "meters.csv", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.write(self.input, b"meter,time,kw\n")
        self.is_live, self.minutes, self.writing = is_live, 0, threading.Lock()
        self.random = random.Random(f"{soak.seed} {name}")
        self.written: dict[tuple[str, str], float] = {}
        # The readings in each spool record that was damaged, by its offset.
        self.damaged: dict[int, int] = {}

    def write(self, minutes: int) -> None:
        with self.writing:
            for _ in range(minutes):
                when = datetime.fromtimestamp((FIRST_MINUTE + self.minutes) * 60, UTC).strftime("%FT%TZ")
                self.minutes += 1
                for number in range(METERS):
                    meter = f"{self.name}-{number}"
                    kw = (10 if self.random.random() < 0.002 else 1) + self.random.random() / 10
                    self.written[meter, when] = kw
                    os.write(self.input, f"{meter},{when},{kw!r}\n".encode())

    def counted(self) -> int:
        """The readings that it says it has dropped."""
        if self.is_live:
            metrics = next(filter(None, (self.metrics() for _ in range(10))))
            return sum(metrics[f'dropped_total{{what="readings",reason="{reason}"}}'] for reason in LOSSES)
        # Its counters go with each kill, and its log stays. It is allowed no more than was damaged.
        told = re.findall(r"spool: skipped a damaged record at offset (\w+), with (\d+) items", self.log.read_text())
        return min(sum(int(items) for _, items in set(told)), sum(self.damaged.values()))


def records(segment: Path) -> Iterator[tuple[int, int, int]]:
    """Where each record of a log's file starts, its size and its items, up to the first that is not whole."""
    content, at = segment.read_bytes(), 0
    while content[at : at + 4] == b"\xf7wmr" and at + RECORD_HEADER <= len(content):
        length, _, items = struct.unpack_from("<IQI", content, at + 4)
        if at + RECORD_HEADER + length > len(content):
            return
        yield at, RECORD_HEADER + length, items
        at += RECORD_HEADER + length


def flip(file: Path, offset: int) -> None:
    with file.open("r+b") as opened:
        byte = os.pread(opened.fileno(), 1, offset)[0]
        os.pwrite(opened.fileno(), bytes([(byte + 1) % 256]), offset)


class Soak:
    def __init__(self, programs: Path, folder: Path, seed: int) -> None:
        self.programs, self.folder, self.seed = programs, folder, seed
        self.random, self.wire = random.Random(seed), Wire(seed)
        self.events: Counter[str] = Counter()
        subprocess.run([programs / "wattmesh", "init", "."], cwd=folder, check=True, capture_output=True)
        self.aggregator = Daemon(self, "aggregator", "aggregator", folder)
        upstream = f"{address(self.aggregator.host)}:{LINK_PORT}"
        self.aggregator.mount_card("128m")
        self.aggregator.configure(listen=upstream)
        self.gateways = []
        for name in ("steady-gateway", "frail-gateway"):
            self.cli("enrol", name, "--role", "gateway", "--upstream", upstream)
            self.gateways.append(gateway := Daemon(self, "gateway", name, folder / name))
            gateway.configure(listen=f"{address(gateway.host)}:{LINK_PORT}")
        # A kill costs a live source its open batch, uncounted, so the one with the pipe is never killed.
        self.steady = Agent(self, "steady", self.gateways[:1], is_live=True)
        self.frail = [Agent(self, f"frail{n}", self.gateways[:: 1 if n else -1], is_live=False) for n in range(3)]
        self.agents = [self.steady, *self.frail]
        self.daemons = [self.aggregator, *self.gateways, *self.agents]
        self.is_over = threading.Event()
        # What ends each fault that lasts, by the number of kills that it lasts until.
        self.cures: list[tuple[int, Callable[[], None]]] = []

    def cli(self, *arguments: str) -> str:
        command = [*self.wire.inside(self.aggregator.host), str(self.programs / "wattmesh"), "--config", "cli.toml"]
        done = subprocess.run([*command, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        check(done.returncode == 0, f"wattmesh {arguments[0]}: {done.stderr}")
        return done.stdout

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 1))
            for daemon in self.daemons:
                daemon.watch()

    def until(self, what: str, holds: Callable[[], object]) -> None:
        start = time.monotonic()
        while not holds():
            check(time.monotonic() - start < PATIENCE, f"gave up waiting for {what}")
            self.sleep(0.5)
        print(f"{time.monotonic() - start:.0f} s until {what}", flush=True)

    def write(self) -> None:
        while not self.is_over.wait(WRITE_EVERY):
            for agent in self.agents:
                agent.write(1)

    def run(self, kills: int) -> None:
        self.wire.start()
        for daemon in self.daemons:
            daemon.start()
        writer = threading.Thread(target=self.write, daemon=True)
        writer.start()
        self.until("readings flow", self.acknowledged)
        self.deliver_without_udp(is_lossy=kills >= LONG)

        self.wire.loss, self.wire.delay = LOSS, DELAY
        faults = [self.fill_agent, self.partition, self.fill_live_agent, self.fill_aggregator, self.block_udp]
        # Each comes once even in the shortest run.
        every = max(min(kills // 10, 5), 1)
        for kill in range(kills):
            # The aggregator is left alone for the second half, so that its memory can be judged.
            is_early = kill < kills // 2
            fault = faults[kill // every % len(faults)]
            if kill % every == 0 and (is_early or fault != self.fill_aggregator):
                self.cures.append((kill + self.random.randint(2, 3 * every), fault()))
            self.sleep((3 if kills >= LONG else 1.5) * self.random.uniform(0.1, 1.9))
            self.kill(kill, is_early)
            self.cure(kill)
        self.is_over.set()
        writer.join()
        self.cure(sys.maxsize)
        self.events["readings acknowledged to the live agent before the network was healed"] = self.acknowledged()
        self.wire.loss = self.wire.delay = 0
        self.until("the spools are empty", self.is_drained)
        for agent in self.agents:
            agent.write(1)
        self.until("the last readings are stored", self.has_last_readings)
        self.until("they are acknowledged", self.is_drained)

    def acknowledged(self) -> int:
        return self.steady.metrics()["readings_acknowledged_total"]

    def deliver_without_udp(self, is_lossy: bool) -> None:
        """Only a long run does it with loss too, since TCP may then take minutes."""
        self.wire.without_udp = {self.steady.host}
        self.wire.loss, self.wire.delay = LOSS if is_lossy else 0, DELAY
        self.until("the live agent is on TCP", lambda: self.steady.metrics()["uplink_over_tcp"])
        written = len(self.steady.written)
        self.until("readings flow with UDP blocked", lambda: self.acknowledged() >= written)
        self.wire.without_udp = set()

    def cure(self, kill: int) -> None:
        for _, cure in (entry for entry in self.cures if entry[0] <= kill):
            cure()
        self.cures = [entry for entry in self.cures if entry[0] > kill]

    def partition(self) -> Callable[[], None]:
        host = self.random.choice(self.daemons).host
        self.events["partitions"] += 1
        self.wire.cut_off.add(host)
        return lambda: self.wire.cut_off.discard(host)

    def block_udp(self) -> Callable[[], None]:
        host = self.random.choice(self.daemons).host
        self.events["blocks of UDP"] += 1
        self.wire.without_udp.add(host)
        return lambda: self.wire.without_udp.discard(host)

    def fill_agent(self) -> Callable[[], None]:
        agent = self.random.choice(self.frail)
        agent.fill_card()
        return agent.free_card

    def fill_live_agent(self) -> Callable[[], None]:
        self.steady.fill_card()
        # More than its memory takes.
        self.steady.write(6000 if self.steady.minutes < 6000 else 0)
        return self.steady.free_card

    def fill_aggregator(self) -> Callable[[], None]:
        self.aggregator.may_exit = True
        self.aggregator.fill_card()

        def cure() -> None:
            self.aggregator.free_card()
            # One that has met the full disk may be about to exit.
            self.aggregator.kill()
            self.aggregator.may_exit = False
            self.aggregator.start()

        return cure

    def kill(self, number: int, is_early: bool) -> None:
        daemon: Daemon = self.random.choice(self.frail)
        if number % 10 == 6:
            daemon = self.gateways[1]
        elif number % 20 == 1 and is_early:
            daemon = self.aggregator
        daemon.kill()
        self.events[f"kills of an {daemon.role}".replace("an g", "a g")] += 1
        if daemon.role != "gateway" and self.random.random() < 0.4:
            self.damage(daemon)
        daemon.start()

    def damage(self, daemon: Daemon) -> None:
        log = "spool" if isinstance(daemon, Agent) else "log"
        name = self.random.choice([log, log, "checkpoint", "spool/released" if log == "spool" else "index/db"])
        # Not the soak's own, whose draws must not depend on what is in the files.
        file, place = daemon.card / name, random.Random(self.random.random())
        if file.is_file() and file.stat().st_size:
            flip(file, place.randrange(file.stat().st_size))
            self.events["damaged files"] += 1
        # Damage to a log's last record looks like a torn write, which nobody can count.
        elif file.is_dir() and (found := list(records(segment := max(file.glob("*.log"))))[:-1][-10:]):
            at, size, items = place.choice(found)
            flip(segment, at + place.randrange(RECORD_HEADER, size))
            self.events["damaged files"] += 1
            if isinstance(daemon, Agent):
                daemon.damaged[int(segment.name[:16], 16) + at] = items

    def is_drained(self) -> bool:
        pages = (agent.metrics() for agent in self.agents)
        is_ready = self.aggregator.log.read_text().rpartition(STARTING)[2].count("is ready")
        return all(page and not page["spool_readings"] and not page["disk_fault"] for page in pages) and is_ready > 0

    def has_last_readings(self) -> bool:
        """A meter's readings come in order, so its last one shows that nothing before it is left."""
        stored = self.stored()
        return all(last in stored for agent in self.agents for last in list(agent.written)[-METERS:])

    def stored(self) -> dict[tuple[str, str], list[float]]:
        stored: dict[tuple[str, str], list[float]] = {}
        for line in self.cli("query").splitlines()[1:]:
            meter, _, when, value, _ = line.split(",")
            stored.setdefault((meter, when), []).append(float(value))
        return stored

    def account(self) -> None:
        stored, uncounted = self.stored(), 0
        for agent in self.agents:
            found = {key: stored.pop(key) for key in agent.written if key in stored}
            wrong = [(key, values) for key, values in found.items() if values != [agent.written[key]]]
            check(not wrong, f"{len(wrong)} readings of {agent.name} are changed or stored twice: {wrong[:5]}")
            missing, counted = len(agent.written) - len(found), agent.counted()
            print(f"{agent.name}: {len(agent.written)} written, {len(found)} stored once, ", end="")
            print(f"{missing} missing, {counted} counted as dropped")
            uncounted += max(missing - counted, 0)
        check(not stored, f"{len(stored)} readings were never written")
        damaged = json.loads(self.cli("status", "--format", "json"))["damaged_readings"]
        print(f"aggregator: {damaged} counted as damaged")
        check(uncounted <= damaged, f"{uncounted - damaged} readings are gone, and nobody counted them")

    def judge_memory(self) -> None:
        for daemon in (self.steady, self.gateways[0], self.aggregator):
            life, sizes = daemon.memory[-1][0] - daemon.memory[0][0], [size for _, size in daemon.memory]
            quarter = len(sizes) // 4
            # An aggregator takes a while to fill its caches.
            if daemon != self.aggregator or life > 120:
                early, late = (statistics.median(part) for part in (sizes[quarter : 2 * quarter], sizes[-quarter:]))
                print(f"{daemon.name}: {early:.0f} KiB in the second quarter of {life:.0f} s, {late:.0f} in the last")
                check(late <= 1.2 * early + 2048, f"the memory of {daemon.name} grows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with wattmesh and its daemons")
    parser.add_argument("--kills", type=int, default=200, choices=range(10, 2001), metavar="10..2000")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        with tempfile.TemporaryDirectory() as folder:
            unshare = ["unshare", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]
            command = ["setpriv", "--pdeathsig", "KILL", *unshare, sys.executable, "-B", *sys.argv, "--inside", folder]
            environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
            sys.exit(subprocess.run(command, env=environment, check=False).returncode)

    check(os.getpid() == 1, "--inside is for the soak's own use")
    start, soak = time.monotonic(), Soak(arguments.programs.resolve(), arguments.inside, arguments.seed)
    try:
        soak.run(arguments.kills)
        soak.account()
        soak.judge_memory()
    except AssertionError:
        for daemon in soak.daemons:
            print(f"--- {daemon.name}", *daemon.log.read_text().splitlines()[-40:], sep="\n")
        raise
    finally:
        print(f"{time.monotonic() - start:.0f} s; {dict(soak.events)}; packets: {dict(soak.wire.counts)}")


if __name__ == "__main__":
    main()
