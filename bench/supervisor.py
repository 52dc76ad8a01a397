"""Runs each part in a process group and a folder of its own, so that however it ends, nothing is left."""

import faulthandler
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from results import Result, Row
from rig import Setup

MOST_DISK = 14e9  # For one part. The one beside it and the run's own files need far less than another GB.
LEAST_MEMORY = 500e6


@dataclass(frozen=True)
class Part:
    name: str
    measure: Callable[[Setup], Iterator[Row]]
    seconds: int  # At full size on two cores.
    table: str
    about: str
    sleeps: bool = False  # It counts bytes and uses next to no CPU, so it runs beside the others.


def work(part: Part, setup: Setup, result: Result, file: Path, folder: str) -> None:
    os.setsid()
    faulthandler.register(signal.SIGTERM, chain=True)  # Shows where a part that is ended was waiting.
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    try:
        for row in part.measure(setup):
            print(f"{part.name}: {row.work}: {row.measured}", file=sys.stderr, flush=True)
            result.rows.append(row)
            result.save(file)
        result.failure = None
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        result.failure = f"{type(error).__name__}: {error}"
    result.save(file)


def disk_used(folder: str) -> int:
    used = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                used += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return used


def memory_left() -> int:
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024


def supervise(part: Part, setup: Setup, result: Result, file: Path, within: float, stop: threading.Event) -> None:
    """Leaves the part's rows in the file, with the reason if it did not finish."""
    folder, started, cause, most = tempfile.mkdtemp(dir=setup.common), time.monotonic(), None, 0
    result.save(file)
    child = multiprocessing.get_context("spawn").Process(target=work, args=(part, setup, result, file, folder))
    child.start()
    try:
        while child.is_alive() and not cause:
            child.join(1)
            most = max(most, disk_used(folder))
            limits = {
                "it was interrupted": stop.is_set(),
                f"it timed out after {within:.0f} s": time.monotonic() - started > within,
                f"it took over {MOST_DISK / 1e9:.0f} GB of disk": most > MOST_DISK,
                "the machine ran out of memory": memory_left() < LEAST_MEMORY,
            }
            cause = next((cause for cause, is_past in limits.items() if is_past), None)
    finally:
        child.terminate()
        child.join()
        assert child.pid
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        shutil.rmtree(folder, ignore_errors=True)
    result = Result.load(file)
    result.failure, result.seconds = result.failure and (cause or result.failure), time.monotonic() - started
    result.save(file)
    outcome = f"FAILED: {result.failure}" if result.failure else "done"
    print(f"{part.name}: {outcome} ({result.seconds:.0f} s, {most / 1e9:.1f} GB)", file=sys.stderr, flush=True)
