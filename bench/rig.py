"""Runs the real programs on loopback and measures what they cost.

Nothing here has a deadline: supervisor.py ends a part that takes too long.
"""

import http.client
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

TIERS = ("aggregator", "gateway", "agent")
API_PORT, KAFKA_PORT, BROKER_PORT = 2, 8, 9
METRICS_PORT = {"agent": 3, "gateway": 4, "aggregator": 5}
PORTS = 30  # Enough for a cluster of three.
T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """What every part is given."""

    binaries: Path
    data: Path
    scale: float
    host: str
    common: Path  # A folder that the parts of one run share.

    def size(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))


class Process:
    def __init__(self, *command: str | Path, **options: Any) -> None:  # noqa: ANN401
        self.name, self.log = Path(command[0]).name, tempfile.TemporaryFile()  # noqa: SIM115
        self.started = time.monotonic()
        self.child = subprocess.Popen(command, stderr=self.log, **{"stdout": subprocess.DEVNULL, **options})
        self.cpu_s = self.wall_s = self.peak = 0.0

    def peak_mib(self) -> float:
        """Read while it runs, since the peak that wait4 gives includes the Python that forked it."""
        if self.child.returncode is None:
            with suppress(IndexError):  # A process that is ending shows no memory.
                status = Path(f"/proc/{self.child.pid}/status").read_text()
                self.peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        return self.peak

    def cpu_so_far(self) -> float:
        """In seconds, only while it runs."""
        # The clock that clock_getcpuclockid gives, which Python does not offer.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def last_words(self) -> str:
        self.log.seek(0)
        return " ".join(self.log.read().decode(errors="replace").splitlines()[-2:])

    def failure(self) -> RuntimeError:
        return RuntimeError(f"{self.name} ended with status {self.child.wait()}: {self.last_words()}")

    def wait(self) -> "Process":
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_s, self.wall_s = usage.ru_utime + usage.ru_stime, time.monotonic() - self.started
        if self.child.returncode != 0:
            raise self.failure()
        return self

    def watch(self) -> "Process":
        """Like `wait`, and follows its peak memory to the end."""
        while not self.has_ended():
            self.peak_mib()
            time.sleep(0.002)
        return self.wait()

    def stop(self) -> "Process":
        self.peak_mib()
        self.child.terminate()
        return self.watch()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Mesh:
    """A mesh as `wattmesh init` makes it, with Mosquitto as its broker."""

    def __init__(self, binaries: Path, folder: Path, cleanup: ExitStack) -> None:
        self.binaries, self.folder, self.cleanup = binaries, folder, cleanup
        self.daemons: list[Process] = []
        self.port = free_ports()
        broker = self.port + BROKER_PORT
        init = ["init", str(folder), "--port", str(self.port), "--mqtt", f"mqtt://127.0.0.1:{broker}"]
        Process(binaries / "wattmesh", *init).wait()
        # The rate cap would only add idle time.
        self.configure("aggregator", "mqtt", max_per_second=100_000)
        settings = f"listener {broker} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
        (folder / "mosquitto.conf").write_text(settings)
        self.serve("mosquitto", "-c", folder / "mosquitto.conf", port=broker)

    def edit(self, tier: str, old: str, new: str) -> None:
        path = self.folder / f"{tier}.toml"
        if old not in (text := path.read_text()):
            raise ValueError(f"{path.name} has no {old!r}")
        path.write_text(text.replace(old, new))

    def configure(self, tier: str, table: str, **keys: object) -> None:
        """Adds keys to a table that `init` wrote."""
        self.edit(tier, f"\n[{table}]\n", f"\n[{table}]\n{as_toml(keys)}")

    def append(self, tier: str, header: str, **keys: object) -> None:
        with (self.folder / f"{tier}.toml").open("a") as settings:
            settings.write(f"\n{header}\n{as_toml(keys)}")

    def add_source(self, kind: str, path: Path) -> None:
        self.append("agent", "[[source]]", kind=kind, path=path)

    def hurry(self) -> None:
        """For a backlog, whose batches are full anyway: its last few readings would wait for a minute."""
        self.configure("agent", "batch", interval="1s")

    def add_pipe(self) -> Path:
        os.mkfifo(pipe := self.folder / "meters")
        self.add_source("pipe", pipe)
        return pipe

    def serve(self, *command: str | Path, port: int | None = None, **options: Any) -> Process:  # noqa: ANN401
        """Starts a program that must last until it is stopped, and waits for it to listen."""
        self.daemons.append(process := Process(*command, **options))
        self.cleanup.callback(process.kill)
        self.until(lambda: port is None or listens(port), every=0.01)
        return process

    def start(self, tier: str) -> Process:
        program, settings = self.binaries / f"wattmesh-{tier}", self.folder / f"{tier}.toml"
        return self.serve(program, "--config", settings, port=self.port + METRICS_PORT[tier])

    def start_all(self) -> list[Process]:
        return [self.start(tier) for tier in TIERS]

    def start_kafka(self) -> str:
        """Tansu, unless WATTMESH_KAFKA names another broker."""
        if address := os.environ.get("WATTMESH_KAFKA"):
            return address
        url, tansu = f"tcp://127.0.0.1:{self.port + KAFKA_PORT}", shutil.which("tansu") or "tansu"
        options = "--storage-engine", "sqlite://tansu.db", "--listener-url", url, "--advertised-listener-url", url
        self.serve(tansu, "broker", *options, port=self.port + KAFKA_PORT, cwd=self.folder, env={})
        return url.removeprefix("tcp://")

    def until(self, done: Callable[[], object], every: float = 0.1) -> None:
        """Fails as soon as a daemon has ended unasked."""
        while True:
            with suppress(OSError, subprocess.CalledProcessError):  # Not ready yet.
                if done():
                    return
            for daemon in self.daemons:
                if daemon.child.returncode is None and daemon.has_ended():
                    raise daemon.failure()
            time.sleep(every)

    def command(self, *arguments: str | Path, **options: Any) -> Process:  # noqa: ANN401
        return Process(self.binaries / "wattmesh", "--config", self.folder / "cli.toml", *arguments, **options).wait()

    def ask(self, *arguments: str) -> dict[str, Any]:
        command = [str(self.binaries / "wattmesh"), "--config", str(self.folder / "cli.toml"), *arguments]
        return dict(json.loads(subprocess.check_output([*command, "--format", "json"], stderr=subprocess.DEVNULL)))

    def create_plan(self, name: str, text: str) -> None:
        (path := self.folder / f"{name}.toml").write_text(text)
        self.command("plan", "create", path)

    def has_finished(self, plan: str, readings: int) -> bool:
        """Whether it has had so many readings, and delivered all that came of them."""
        shown = self.ask("plan", "show", plan)
        stages, (destination,) = shown["stages"], shown["destinations"]
        return bool(stages[0]["in"] == readings and destination["delivered"] == stages[-1]["out"])

    def authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {(self.folder / 'pki/api.token').read_text().strip()}"}

    def metric(self, tier: str, name: str) -> float:
        lines = fetch(self.port + METRICS_PORT[tier], "/metrics").decode().splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"wattmesh_{name} ")), -1)

    def wait_for(self, readings: float, every: float = 0.1) -> None:
        """Until they are stored, and their alerts published."""
        self.until(lambda: self.metric("aggregator", "readings_stored_total") == readings, every)
        self.until(lambda: self.metric("aggregator", "outbox_findings") == 0, every)


@contextmanager
def mesh(setup: Setup) -> Iterator[Mesh]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield Mesh(setup.binaries, Path(folder), cleanup)


def as_toml(keys: dict[str, object]) -> str:
    return "".join(f"{key} = {json.dumps(value, default=str, ensure_ascii=False)}\n" for key, value in keys.items())


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports() -> int:
    """The first of a run, below those that the kernel hands out."""

    def is_free(port: int) -> bool:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return True
        return False

    while True:
        first = random.randrange(20_000, 30_000, PORTS)
        if all(map(is_free, range(first, first + PORTS))):
            return first


def fetch(port: int, path: str, body: bytes | None = None) -> bytes:
    link = http.client.HTTPConnection("127.0.0.1", port)
    try:
        link.request("GET" if body is None else "POST", path, body)
        answer = link.getresponse()
        if answer.status >= 300:
            raise ConnectionError(f"{path}: {answer.status} {answer.read()!r}")
        return answer.read()
    finally:
        link.close()


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
