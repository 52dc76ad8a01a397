"""Runs the real binaries on loopback and measures what they cost."""

import json
import os
import random
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

DEADLINE_S = 600
METRICS_PORT = {"agent": 3, "gateway": 4, "aggregator": 5}
BROKER_PORT = 9


def wait_until(done: Callable[[], bool]) -> None:
    give_up = time.monotonic() + DEADLINE_S
    while time.monotonic() < give_up:
        try:
            if done():
                return
        except (OSError, subprocess.CalledProcessError):
            pass  # Not ready yet.
        time.sleep(0.1)
    raise TimeoutError


class Process:
    def __init__(self, *command: str | Path) -> None:
        self.child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.started = time.monotonic()
        self.cpu_s = self.wall_s = 0.0

    def peak_mib(self) -> float:
        """Only while it runs: the peak that wait4 gives includes the Python that forked it."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def cpu_so_far(self) -> float:
        """In seconds, only while it runs."""
        # The clock that clock_getcpuclockid gives, which Python does not offer.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def wait(self) -> "Process":
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_s, self.wall_s = usage.ru_utime + usage.ru_stime, time.monotonic() - self.started
        if self.child.returncode != 0:
            raise subprocess.CalledProcessError(self.child.returncode, self.child.args)
        return self

    def stop(self) -> "Process":
        if self.child.returncode is not None:
            return self
        self.child.terminate()
        return self.wait()


class Mesh:
    """A mesh as `wattmesh init` makes it, with Mosquitto as its broker."""

    def __init__(self, binaries: Path, folder: Path, cleanup: ExitStack) -> None:
        self.binaries, self.folder, self.cleanup = binaries, folder, cleanup
        self.port = random.randrange(2000, 3000) * 10
        broker = self.port + BROKER_PORT
        init = ["init", str(folder), "--port", str(self.port), "--mqtt", f"mqtt://127.0.0.1:{broker}"]
        Process(binaries / "wattmesh", *init).wait()
        # The rate cap would only add idle time.
        self.configure("aggregator", "max_per_second = 100000", after="[mqtt]\nurl")
        (folder / "mosquitto.conf").write_text(f"listener {broker} 127.0.0.1\nallow_anonymous true\n")
        cleanup.callback(Process("mosquitto", "-c", folder / "mosquitto.conf").stop)
        wait_until(lambda: listens(broker))

    def configure(self, tier: str, lines: str, after: str) -> None:
        path = self.folder / f"{tier}.toml"
        table, key = after.split("\n")
        path.write_text(path.read_text().replace(after, f"{table}\n{lines}\n{key}"))

    def add_source(self, kind: str, path: Path) -> None:
        with (self.folder / "agent.toml").open("a") as settings:
            settings.write(f'\n[[source]]\nkind = "{kind}"\npath = {json.dumps(str(path))}\n')

    def start(self, tier: str) -> Process:
        process = Process(self.binaries / f"wattmesh-{tier}", "--config", self.folder / f"{tier}.toml")
        self.cleanup.callback(process.stop)
        wait_until(lambda: listens(self.port + METRICS_PORT[tier]))
        return process

    def command(self, *arguments: str) -> Process:
        return Process(self.binaries / "wattmesh", "--config", self.folder / "cli.toml", *arguments).wait()

    def ask(self, *arguments: str) -> dict[str, Any]:
        command = [str(self.binaries / "wattmesh"), "--config", str(self.folder / "cli.toml"), *arguments]
        return dict(json.loads(subprocess.check_output([*command, "--format", "json"], stderr=subprocess.DEVNULL)))

    def metric(self, tier: str, name: str) -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port + METRICS_PORT[tier]}/metrics") as answer:
            lines = answer.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"wattmesh_{name} "))

    def wait_for(self, readings: float) -> None:
        """Until they are stored, and their alerts published."""
        wait_until(lambda: self.metric("aggregator", "readings_stored_total") == readings)
        wait_until(lambda: self.metric("aggregator", "outbox_findings") == 0)


def listens(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def mesh(binaries: Path) -> Iterator[Mesh]:
    # /var/tmp is on a disk, where /tmp may be memory and make every sync free.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
        yield Mesh(binaries, Path(folder), cleanup)
