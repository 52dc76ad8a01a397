#!/usr/bin/env python3
"""Average score_detection.py over several seeds, print a table, and fail if wattmesh misses a target."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean

COLUMNS = {
    "found": "{:.2f}",
    "strays_per_meter_month": "{:.2f}",
    "clean_time_under_alert": "{:.1%}",
    "closure_time_under_alert": "{:.1%}",
    "dead_time_under_alert": "{:.0%}",
}
HIGHER_IS_BETTER = {"found", "dead_time_under_alert"}
TARGETS = {"buildings": (0.95, 0.3, 0.015, 0.05, 0.9), "homes": (0.9, 0.75, 0.03, 0.05, 0.9)}


def score(detector: str, binary: str, seeds: int) -> dict[str, list[float]]:
    command = [sys.executable, str(Path(__file__).with_name("score_detection.py")), detector, binary, "--seed"]
    outputs = (subprocess.check_output([*command, str(seed)], text=True) for seed in range(1, seeds + 1))
    runs = [json.loads(line) for output in outputs for line in output.splitlines()]
    return {name: [mean(run[column] for run in runs if run["set"] == name) for column in COLUMNS] for name in TARGETS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--baselines", action="store_true", help="score the three published detectors too")
    arguments = parser.parse_args()
    detectors = ["wattmesh", "parx", "paper", "sigma"] if arguments.baselines else ["wattmesh"]
    scores = {detector: score(detector, arguments.binary, arguments.seeds) for detector in detectors}

    print("| Meters | Detector | Found | Strays | Clean time | Closure | Dead time |\n|---|---|---|---|---|---|---|")
    for name in TARGETS:
        for detector, by_set in scores.items():
            cells = (form.format(value) for form, value in zip(COLUMNS.values(), by_set[name], strict=True))
            print(f"| {name} | {detector} |", " | ".join(cells), "|")
    misses = [
        f"{name}: {column} is {value:.3f}, and the target is {target}"
        for name, targets in TARGETS.items()
        for column, value, target in zip(COLUMNS, scores["wattmesh"][name], targets, strict=True)
        if (value < target if column in HIGHER_IS_BETTER else value > target)
    ]
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
