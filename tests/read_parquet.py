"""Prints Parquet files as DuckDB or Polars reads them, in the CSV of `wattmesh query`.

Usage: read_parquet.py duckdb|polars GLOB
"""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

Row = tuple[str, str, int, float, str]


def with_duckdb(files: str) -> Iterable[Row]:
    import duckdb

    query = "SELECT meter, channel, epoch_ms(time), value, unit FROM read_parquet(?) ORDER BY meter, channel, time"
    # It must need no extension from outside.
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute(query, [files]).fetchall()


def with_polars(files: str) -> Iterable[Row]:
    import polars as pl

    table = pl.read_parquet(files).sort("meter", "channel", "time")
    return table.select("meter", "channel", pl.col("time").dt.epoch("ms"), "value", "unit").rows()


def main() -> None:
    read = {"duckdb": with_duckdb, "polars": with_polars}[sys.argv[1]]
    lines = ["meter,channel,time,value,unit"]
    for meter, channel, millis, value, unit in read(sys.argv[2]):
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)
        lines.append(f"{meter},{channel},{time.isoformat().replace('+00:00', 'Z')},{value!r},{unit}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
