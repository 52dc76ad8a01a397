"""From a reading to its alert at a subscriber, beside the least that it could take: one sync and one MQTT hop."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from results import Row, design
from rig import BROKER_PORT, Setup, mesh, timed

CALM = 30  # Readings of each meter before its spike.
CONNECT, PUBLISH, PUBACK, SUBSCRIBE = 0x10, 0x32, 0x40, 0x82


class Mqtt:
    """Just enough of MQTT 3.1.1 at QoS 1. A library's threads and queues would slow the baseline."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.send(CONNECT, text("MQTT") + b"\x04\x02\0\0" + text(""))
        self.receive()

    def send(self, kind: int, body: bytes) -> None:
        high, low = divmod(len(body), 128)
        self.socket.sendall(bytes([kind, low | 128, high] if high else [kind, low]) + body)

    def receive(self) -> bytes:
        (_kind, digit), shift = self.input.read(2), 0
        length = digit & 127
        while digit & 128:
            (digit,), shift = self.input.read(1), shift + 7
            length |= (digit & 127) << shift
        return self.input.read(length)

    def subscribe(self, topic: str) -> None:
        self.send(SUBSCRIBE, b"\0\1" + text(topic) + b"\1")
        self.receive()

    def await_message(self, topic: str) -> bytes:
        while True:
            body = self.receive()
            end = 2 + int.from_bytes(body[:2], "big")
            self.send(PUBACK, body[end : end + 2])
            if body[:end] == text(topic):
                return body[end + 2 :]


def text(string: str) -> bytes:
    return len(string).to_bytes(2, "big") + string.encode()


def after_a_rest(work: Callable[[], bytes]) -> tuple[bytes, float]:
    time.sleep(0.005)
    return timed(work)


def measure(setup: Setup) -> Iterator[Row]:
    trials = setup.size(1000, least=20)
    first = int(time.time()) - 7200 * (trials + 1)

    def line(meter: int, minute: int, kw: float) -> bytes:
        """Each meter has hours of its own, so that no two alerts are folded."""
        return f"m{meter},{first + 7200 * meter + 60 * minute},{kw}\n".encode()

    with mesh(setup) as site:
        path = site.add_pipe()
        site.start_all()
        subscriber, publisher = Mqtt(site.port + BROKER_PORT), Mqtt(site.port + BROKER_PORT)
        for topic in ("wattmesh/alerts/#", "baseline"):
            subscriber.subscribe(topic)
        with path.open("wb", buffering=0) as pipe, (site.folder / "baseline").open("ab", buffering=0) as log:

            def through_the_mesh(meter: int) -> bytes:
                pipe.write(line(meter, CALM, 50))
                return subscriber.await_message(f"wattmesh/alerts/m{meter}/power/spike")

            def at_best(alert: bytes) -> bytes:
                log.write(alert)
                os.fdatasync(log.fileno())
                publisher.send(PUBLISH, text("baseline") + b"\0\1" + alert)
                return subscriber.await_message("baseline")

            pipe.write(b"meter,time,kw\n")
            for meter in range(trials + 1):
                pipe.write(b"".join(line(meter, minute, 1 + minute % 7 / 100) for minute in range(CALM)))
            through_the_mesh(0)  # It takes the calm readings with it.
            os.sync()  # Or the first syncs would wait for what an earlier part wrote.
            seconds = []
            for meter in range(1, trials + 1):
                alert, ours = after_a_rest(partial(through_the_mesh, meter))
                assert json.loads(alert)["state"] == "firing", alert
                seconds.append((ours, after_a_rest(partial(at_best, alert))[1]))
                publisher.receive()
    (median, least_median), (p99, least_p99) = np.percentile(seconds, [50, 99], axis=0) * 1e3
    beside = f" a sync and a hop ({p99:.2f} ms against {least_p99:.2f}; medians {median:.2f} and {least_median:.2f})"
    yield design("latency", p99 / least_p99, beside)
