"""Bytes on disk for each real reading, beside VictoriaMetrics."""

import json
from collections.abc import Iterator

import polars as pl

from results import Row, design
from rig import KAFKA_PORT, Mesh, Setup, bytes_in, fetch, mesh

SETS = {"cambridge": ("electricity/*/*.csv", 262_800), "london": ("*.csv", 172_164)}


def victoria_metrics(site: Mesh, table: pl.DataFrame) -> tuple[int, int]:
    """The bytes of its samples and of its index, by its own count and after a forced merge."""
    port = site.port + KAFKA_PORT
    options = f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={site.folder}/victoria", "-retentionPeriod=100y"
    site.serve("victoria-metrics", *options, port=port)

    def total(*starts: str) -> int:
        lines = fetch(port, "/metrics").decode().splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith(starts))

    def has_all() -> bool:
        fetch(port, "/internal/force_flush")
        return total('vm_rows{type="storage') == len(table)

    def is_merged() -> bool:
        fetch(port, "/internal/force_merge")
        return total('vm_parts{type="storage') == months

    lines = [
        {"metric": {"__name__": channel, "meter": meter}, "values": values, "timestamps": times}
        for meter, channel, values, times in table.group_by("meter", "channel")
        .agg("value", pl.col("time").dt.epoch("ms"))
        .rows()
    ]
    months = table["time"].dt.truncate("1mo").n_unique()  # It has a partition for each.
    site.until(lambda: fetch(port, "/health"))
    fetch(port, "/api/v1/import", "\n".join(map(json.dumps, lines)).encode())
    site.until(has_all, every=0.5)
    site.until(is_merged, every=1)
    return total('vm_data_size_bytes{type="storage'), total('vm_data_size_bytes{type="indexdb')


def measure(setup: Setup) -> Iterator[Row]:
    for name, (glob, readings) in SETS.items():
        with mesh(setup) as site:
            site.add_source("file", (setup.data / name).resolve(strict=True) / glob)
            aggregator, *_ = site.start_all()
            site.wait_for(readings)
            with (stored := site.folder / "stored.csv").open("wb") as out:
                site.command("query", stdout=out)
            aggregator.stop()
            table = pl.read_csv(stored, schema_overrides={"time": pl.Datetime("ms", "UTC"), "value": pl.Float64})
            samples, index = victoria_metrics(site, table)
            peer = f" (VictoriaMetrics: {samples / readings:.2f}, and {(samples + index) / readings:.2f} with its index)"
            yield design(f"storage {name}", bytes_in(site.folder / "state/aggregator/history") / readings, peer)
