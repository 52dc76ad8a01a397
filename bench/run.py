#!/usr/bin/env python3
"""Measures wattmesh beside its peers, and prints each figure with its target.

Build first with `cargo build --release --all-features`. docs/performance.md says what else it needs, and how each
figure is taken. The exit status is 1 if a part failed or was left out, whatever the figures are.
"""

import argparse
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import backlog
import cluster
import fleet
import footprint
import history
import latency
import lipcak
import million
import p1
import plans
import report
import shapes
import speed
import storage
import topology
from results import Result
from rig import Setup
from supervisor import Part, supervise

CHECKOUT = Path(__file__).resolve().parent.parent
# Those that the design's table needs come first, in case time runs out.
PARTS = [
    Part("p1", p1.measure, 570, "design", "A P1 meter's uplink and card", sleeps=True),
    Part("detect", speed.detect, 60, "speed", "`detect` and `read` beside Flink"),
    Part("mesh", speed.whole_mesh, 10, "speed", "The whole mesh and `query` beside Flink"),
    Part("json", speed.json_lines, 5, "design", "An agent on JSON lines beside Flink"),
    Part("agent", footprint.one_meter, 5, "design", "An agent's memory and binary"),
    Part("spool", footprint.full_spool, 90, "design", "An agent's memory with a full spool"),
    Part("series", footprint.further_series, 20, "design", "Memory for each further series"),
    Part("storage", storage.measure, 10, "design", "Real readings on disk, beside VictoriaMetrics"),
    Part("latency", latency.measure, 20, "design", "From a reading to its alert, beside a sync and Mosquitto"),
    Part("fleet", fleet.measure, 120, "scale", "10,000 agents on a gateway that restarts"),
    Part("million", million.measure, 50, "scale", "A million meters, and a restart"),
    Part("lipcak", lipcak.measure, 150, "lipcak", "512 million readings through `three_day` to Kafka"),
    Part("shapes", shapes.measure, 40, "shapes", "`detect` on files of many shapes"),
    Part("backlog", backlog.measure, 40, "scale", "A week's backlog"),
    Part("plans", plans.measure, 20, "scale", "Ten plans at once"),
    Part("history", history.measure, 80, "history", "A one-meter query and the console, beside DuckDB"),
    Part("cluster", cluster.measure, 120, "cluster", "Three nodes beside one"),
    Part("topology", topology.measure, 90, "topology", "A grid of a million vertices, beside NetworkX"),
    Part("stages", speed.stages, 120, "stages", "Each stage by itself, which cargo first builds"),
]


def parse() -> argparse.Namespace:
    target, names = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")), [part.name for part in PARTS]
    minutes = sum(part.seconds for part in PARTS if not part.sleeps) / 60
    listing = [f"parts, with their seconds on two cores ({minutes:.0f} minutes in all, since p1 runs beside the rest):"]
    listing += [f"  {part.name:9}{part.seconds:4}  {part.about}" for part in PARTS]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n".join(listing), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="*", choices=names, default=names, metavar="PART", help="with none, print the saved results")
    add("--skip", nargs="+", choices=names, default=[], metavar="PART")
    add("--scale", type=float, default=1, help="of every input: 0.01 tries the benchmarks, and measures nothing")
    add("--minutes", type=float, default=float("inf"), help="leave out the parts that would not end by then")
    add("--write", action="store_true", help="put the tables and the chart in docs/")
    add("--results", type=Path, default=target / "bench", help="where each part's last results are kept and joined")
    add("--binaries", type=Path, default=target / "release")
    add("--data", type=Path, default=CHECKOUT.parent / "shared/data", help="the real readings")
    add("--scratch", default="/var/tmp", help="on a disk: /tmp may be memory, where every sync is free")
    add("--host", default="127.0.0.1", help="this machine's address on an RDMA device, to time a cluster over that too")
    return parser.parse_args()


def machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores ({model or os.uname().machine}) with {memory:.0f} GiB"


def run(parts: list[Part], arguments: argparse.Namespace) -> bool:
    """Says whether there was time for all."""
    # Debian has Mosquitto in the first, and .ci/run puts Tansu in the second.
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ["PATH"] += f":/usr/sbin:{cache}/wattmesh/tools/bin"
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    stop, end, threads = threading.Event(), time.monotonic() + 60 * arguments.minutes, []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())

    with tempfile.TemporaryDirectory(prefix="wattmesh-bench-", dir=arguments.scratch) as common:
        binaries, data = arguments.binaries.resolve(), arguments.data.resolve()
        setup = Setup(binaries, data, arguments.scale, arguments.host, Path(common).resolve())
        for part in parts:
            left, result = end - time.monotonic(), Result(machine(), setup.scale)
            if stop.is_set() or left < part.seconds * setup.scale:
                print(f"{part.name}: left out", file=sys.stderr)
                continue
            within = min(left, 60 + 2 * part.seconds * max(1, setup.scale))
            job = part, setup, result, arguments.results / f"{part.name}.json", within, stop
            threads.append(threading.Thread(target=supervise, args=job))
            threads[-1].start()
            threads[-1].join(0 if part.sleeps else None)
        for thread in threads:
            thread.join()
    return len(threads) == len(parts)


def main() -> None:
    arguments = parse()
    if arguments.scale != 1:  # A trial must not replace real results.
        arguments.results /= f"scale-{arguments.scale}"
    arguments.results.mkdir(parents=True, exist_ok=True)
    chosen = [part for part in PARTS if part.name in arguments.only and part.name not in arguments.skip]
    is_whole = run(chosen, arguments)
    results = {file.stem: Result.load(file) for file in arguments.results.glob("*.json")}
    tables = report.tables(PARTS, results)
    print(report.text(tables))
    (arguments.results / "chart.svg").write_text(report.svg(tables))
    if arguments.write:
        report.write_docs(tables, results)
    sys.exit(not is_whole or any(results[part.name].failure for part in chosen))


if __name__ == "__main__":
    main()
