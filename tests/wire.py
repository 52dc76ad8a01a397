"""A bad network between namespaces: each has a TUN device, and a thread carries their packets."""

import fcntl
import heapq
import itertools
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import Counter

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
UDP = 17
# The namespace that made the wire. Its packets are never harmed, so that it can watch the others.
HOME = 1


def address(host: int) -> str:
    return f"10.9.0.{host}"


class Wire:
    """Set its fields at any time. Make it in a network namespace that nothing else uses."""

    def __init__(self, seed: int) -> None:
        self.loss = 0.0
        self.delay = 0.0
        self.cut_off: set[int] = set()
        self.without_udp: set[int] = set()
        self.counts: Counter[str] = Counter()
        self._random = random.Random(seed)
        self._devices: dict[int, int] = {}
        self._holders: dict[int, subprocess.Popen[bytes]] = {}
        self._plug(HOME)

    def add_host(self) -> int:
        host = HOME + len(self._devices)
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert holder.stdout is not None and holder.stdout.readline(), "cannot make a network namespace"
        self._holders[host] = holder
        self._plug(host)
        return host

    def inside(self, host: int) -> list[str]:
        """What to put before a command so that it runs on this host."""
        return [] if host == HOME else ["nsenter", "--net", "--target", str(self._holders[host].pid)]

    def _plug(self, host: int) -> None:
        name, device = f"wire{host}", os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
        if host != HOME:
            subprocess.run(["ip", "link", "set", name, "netns", str(self._holders[host].pid)], check=True)
        steps = f"link set lo up\naddress add {address(host)}/24 dev {name}\nlink set {name} up\n"
        subprocess.run([*self.inside(host), "ip", "-batch", "-"], input=steps, text=True, check=True)
        self._devices[host] = device

    def start(self) -> None:
        threading.Thread(target=self._carry, daemon=True).start()

    def _fate(self, packet: bytes) -> str:
        ends = {packet[15], packet[19]}
        if packet[0] >> 4 != 4 or not ends <= self._devices.keys():
            return "astray"
        if HOME in ends:
            return "watching"
        if ends & self.cut_off:
            return "partitioned"
        if packet[9] == UDP and ends & self.without_udp:
            return "blocked"
        return "lost" if self._random.random() < self.loss else "carried"

    def _carry(self) -> None:
        on_the_way: list[tuple[float, int, bytes]] = []
        order = itertools.count()
        while True:
            wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
            for device in select.select(list(self._devices.values()), [], [], wait)[0]:
                packet = os.read(device, 1 << 16)
                fate = self._fate(packet)
                self.counts[fate] += 1
                if fate in ("carried", "watching"):
                    due = time.monotonic() + (self.delay if fate == "carried" else 0)
                    heapq.heappush(on_the_way, (due, next(order), packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                packet = heapq.heappop(on_the_way)[2]
                os.write(self._devices[packet[19]], packet)
