"""Plays a DSMR 5 capture to a real agent at one telegram a second, and measures its uplink and its card writes."""

import os
import re
import select
import socket
import threading
import time
import tty
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import rig
from results import Row, design

CHANNELS = 18  # Those with a unit. The agent also sends the tariff and eight counts, which are not credited.
IP_AND_UDP = 28
PAGE = 4096
CURSOR_EVERY, CHECKPOINT_EVERY = 64 << 10, 4 << 20
STAMP = re.compile(rb"(?<=0-0:1\.0\.0\()\d{12}(?=W)")
STAMP_FORMAT = "%y%m%d%H%M%S"


class Relay(threading.Thread):
    """Passes datagrams between one agent and its gateway, and counts them as IPv4 packets."""

    def __init__(self, gateway: int) -> None:
        super().__init__(daemon=True)
        self.near, self.far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        self.near.bind(("127.0.0.1", 0))
        self.far.connect(("127.0.0.1", gateway))
        self.bytes = 0

    def run(self) -> None:
        while True:
            for ready in select.select([self.near, self.far], [], [])[0]:
                if ready is self.near:
                    datagram, agent = self.near.recvfrom(1 << 16)
                    self.far.send(datagram)
                else:
                    datagram = self.far.recv(1 << 16)
                    self.near.sendto(datagram, agent)
                self.bytes += len(datagram) + IP_AND_UDP


class Totals(NamedTuple):
    telegrams: float
    payload: float
    traffic: float
    written: float
    spooled: float


def checksum(text: bytes) -> int:
    crc = 0
    for byte in text:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return crc


def redated(capture: bytes) -> list[bytes]:
    """The telegrams with their times moved to the present, since the agent would not believe the old ones."""
    bodies = re.findall(rb"/.*?\n!", capture, re.DOTALL)
    times = [datetime.strptime(STAMP.findall(body)[0].decode(), STAMP_FORMAT) for body in bodies]
    shift = datetime.now(UTC).replace(tzinfo=None, microsecond=0) + timedelta(hours=1) - times[0]
    stamps = [(then + shift).strftime(STAMP_FORMAT).encode() for then in times]
    bodies = [STAMP.sub(stamp, body) for body, stamp in zip(bodies, stamps, strict=True)]
    return [b"%s%04X\r\n" % (body, checksum(body)) for body in bodies]


def written(process: rig.Process) -> int:
    """The kernel counts a whole page each time that a clean one is dirtied."""
    return int(Path(f"/proc/{process.child.pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def measure(setup: rig.Setup) -> Iterator[Row]:
    capture = (setup.data / "captures/p1/nl_dsmr5_serial_stream.p1").read_bytes()
    interval = min(60, setup.size(60, least=3))
    with rig.mesh(setup) as mesh:
        meter, port = os.openpty()
        tty.setraw(port)
        relay = Relay(mesh.port)
        mesh.edit("agent", f':{mesh.port}"', f':{relay.near.getsockname()[1]}"')
        mesh.configure("agent", "batch", interval=f"{interval}s")
        mesh.append("agent", "[[source]]", kind="p1", meter="home", port=os.ttyname(port))
        mesh.start("aggregator")
        mesh.start("gateway")
        relay.start()
        agent = mesh.start("agent")
        mesh.until(lambda: mesh.metric("agent", "uplink_connected") == 1)

        # Taken a few seconds after each batch, so that two of them span whole intervals.
        totals, start = [], time.monotonic()
        for number, telegram in enumerate(redated(capture)[: 10 * interval]):
            time.sleep(max(0, start + number - time.monotonic()))
            os.write(meter, telegram)
            if number % interval == interval // 3:
                payload, spooled = (mesh.metric("agent", name) for name in ("uplink_frame_bytes_total", "spool_bytes"))
                totals.append(Totals(number, payload, relay.bytes, written(agent), spooled))

        mesh.until(lambda: mesh.metric("agent", "readings_read_total") == (number + 1) * (CHANNELS + 9))
        before = written(agent)
        agent.child.terminate()
        os.waitid(os.P_PID, agent.child.pid, os.WEXITED | os.WNOWAIT)
        checkpoint = written(agent) - before
        agent.wait()
        mesh.wait_for((number + 1) * (CHANNELS + 9))

    # The first whole minute has the handshake and the names of the series.
    span = Totals(*(last - first for first, last in zip(totals[1], totals[-1], strict=True)))
    readings, spans_a_day = span.telegrams * CHANNELS, 86400 / span.telegrams
    # These two are too rare to be seen in minutes.
    rare = span.spooled * (PAGE / CURSOR_EVERY + checkpoint / CHECKPOINT_EVERY)
    yield design("p1 payload", span.payload / readings)
    yield design("p1 traffic", span.traffic / readings)
    yield design("p1 writes", (span.written + rare) * spans_a_day / 1e6)
