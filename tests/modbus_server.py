"""Modbus slaves for the tests, served by pymodbus, which also encodes their values.

Usage: modbus_server.py FOLDER (tcp | rtu-over-tcp | rtu) PORT

FOLDER/slaves.json lists the slaves. One is dead while FOLDER/dead-ID exists, and answers
late by the seconds in FOLDER/late-ID. For `rtu`, FOLDER/port becomes a link to a
pseudo-terminal that hears nothing but 9600 baud.
"""

import asyncio
import fcntl
import json
import os
import struct
import sys
import tty
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from pymodbus import FramerType
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import NoSuchIdException
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

# Linux's request for a terminal's settings, with its speed as a number.
TCGETS2 = 0x802C542A


class Value(TypedDict):
    address: int
    type: str
    value: float
    low_word_first: NotRequired[bool]
    low_byte_first: NotRequired[bool]


class Slave(TypedDict):
    id: int
    values: list[Value]
    # Addresses below this that hold no value read as 0. Any other gives an exception.
    zeros_below: NotRequired[int]


def encode(value: Value) -> list[int]:
    words = ModbusTcpClient.convert_to_registers(
        value["value"], ModbusTcpClient.DATATYPE[value["type"]], "little" if value.get("low_word_first") else "big"
    )
    return [word >> 8 | (word & 0xFF) << 8 for word in words] if value.get("low_byte_first") else words


async def misbehave(folder: Path, slave: int, *_request: object) -> None:
    if (folder / f"dead-{slave}").exists():
        raise NoSuchIdException(str(slave))
    if (late := folder / f"late-{slave}").exists():
        await asyncio.sleep(float(late.read_text()))


def device(folder: Path, slave: Slave) -> SimDevice:
    words = dict.fromkeys(range(slave.get("zeros_below", 0)), 0)
    for value in slave["values"]:
        words.update(enumerate(encode(value), value["address"]))
    data = [SimData(address, values=word, datatype=DataType.REGISTERS) for address, word in sorted(words.items())]
    return SimDevice(slave["id"], data, action=partial(misbehave, folder, slave["id"]))


def baud(terminal: int) -> int:
    return struct.unpack("40xI", fcntl.ioctl(terminal, TCGETS2, bytes(44)))[0]


def cable(link: Path) -> str:
    """Joins two pseudo-terminals, links one for the client, and returns the server's."""
    (client, client_end), (server, server_end) = os.openpty(), os.openpty()

    def relay(source: int, target: int) -> None:
        data = os.read(source, 4096)
        if baud(client_end) == 9600:
            os.write(target, data)

    for source, target in (client, server), (server, client):
        tty.setraw(source)
        asyncio.get_running_loop().add_reader(source, relay, source, target)
    link.unlink(missing_ok=True)
    link.symlink_to(os.ttyname(client_end))
    return os.ttyname(server_end)


async def serve(folder: Path, transport: str, port: int) -> None:
    devices = [device(folder, slave) for slave in json.loads((folder / "slaves.json").read_text())]
    server: ModbusSerialServer | ModbusTcpServer
    if transport == "rtu":
        server = ModbusSerialServer(devices, port=cable(folder / "port"), baudrate=9600, ignore_missing_devices=True)
    else:
        framer = FramerType.SOCKET if transport == "tcp" else FramerType.RTU
        server = ModbusTcpServer(devices, framer=framer, address=("127.0.0.1", port), ignore_missing_devices=True)
    await server.serve_forever(background=True)
    print("serving", file=sys.stderr, flush=True)
    await server.serving


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
