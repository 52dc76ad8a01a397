"""Simulated meters: power with a daily rhythm, noise, three decimals and a rare spike."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

HEADER = b"meter,time,kw\n"


def name(number: int) -> str:
    return f"meter-{number:07}"


def readings(meters: int, each: int, step_s: int, together: int = 1) -> Iterator[pl.DataFrame]:
    """Up to now, in order of time. `together` readings of a meter follow each other, and `each` is a multiple of it."""
    noise, first = np.random.default_rng(1), (int(time.time()) // step_s - each) * step_s
    names, sizes = pl.Series(map(name, range(meters))), noise.uniform(0.2, 2, meters)
    turn = meters * together
    at_once = turn * max(1, 1_000_000 // turn)
    for start in range(0, meters * each, at_once):
        turns, places = np.divmod(np.arange(start, min(start + at_once, meters * each)), turn)
        numbers, steps = np.divmod(places, together)
        times = first + step_s * (turns * together + steps)
        kw = sizes[numbers] * (1.5 + np.sin(times * 2 * np.pi / 86_400)) * noise.uniform(0.9, 1.1, len(times))
        kw[noise.random(len(kw)) < 1e-4] *= 20
        yield pl.DataFrame({"meter": names.gather(numbers), "time": times, "kw": kw.round(3)})


def as_csv(table: pl.DataFrame) -> bytes:
    return table.write_csv(include_header=False).encode()


def write(path: Path, meters: int, each: int, step_s: int, together: int = 1) -> Path:
    """To a file or a pipe."""
    with path.open("wb") as out:
        out.write(HEADER)
        out.writelines(map(as_csv, readings(meters, each, step_s, together)))
    return path
