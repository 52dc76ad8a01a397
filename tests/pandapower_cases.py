"""Switches grids at random with pandapower, and writes down which buses it then finds energised.

Usage: pandapower_cases.py GRIDS OUT

Each case is saved under OUT as JSON and as tables. OUT/cases.json lists them, with what was switched.
"""

import json
import math
import random
import sys
from pathlib import Path

import pandapower as pp  # type: ignore[import-not-found]
from pandapower.topology import unsupplied_buses  # type: ignore[import-not-found]

ROUNDS = 4
TABLES = ["bus", "line", "switch", "trafo", "trafo3w", "impedance", "ext_grid", "gen", "sgen", "load", "asymmetric_load"]


def assorted() -> pp.pandapowerNet:
    """A grid with what the benchmark grids lack."""
    net = pp.create_empty_network()
    for number, kv in enumerate([110, 110, 20, 10, 20, 20, 10, 10, 0.4]):
        pp.create_bus(net, kv, index=3 * number)
    pp.create_ext_grid(net, 0)
    pp.create_switch(net, 0, 3, "b")
    pp.create_transformer3w(net, 3, 6, 9, "63/25/38 MVA 110/20/10 kV")
    pp.create_transformer(net, 15, 24, "0.4 MVA 20/0.4 kV")
    for ends in [(6, 12), (12, 15), (9, 18)]:
        line = pp.create_line(net, *ends, 1.5, "NA2XS2Y 1x95 RM/25 12/20 kV")
        for bus in [ends[0], *ends]:
            pp.create_switch(net, bus, line, "l")
    for bus, kind in [(3, "t3"), (6, "t3"), (9, "t3"), (15, "t"), (24, "t")]:
        pp.create_switch(net, bus, 0, kind)
    pp.create_impedance(net, 18, 21, 0.01, 0.01, 10)
    pp.create_gen(net, 21, 1, slack=True)
    pp.create_gen(net, 12, 1)
    pp.create_sgen(net, 24, 0.1)
    pp.create_load(net, 24, 0.1)
    net.std_types["line"]["unknown"] = {"r_ohm_per_km": math.nan, "max_i_ka": -math.inf}
    return net


def switch_at_random(net: pp.pandapowerNet, chance: random.Random) -> dict[str, dict[str, bool]]:
    """Half of the picks close what is open, so that the grid is seldom all dark."""
    changes = {}
    for _ in range(3):
        states = [(table, "closed" if table == "switch" else "in_service") for table in TABLES]
        every = [(table, state, row) for table, state in states for row in net[table].index]
        off = [(table, state, row) for table, state, row in every if not net[table].at[row, state]]
        switches = [pick for pick in every if pick[0] == "switch"]
        table, state, row = chance.choice(chance.choice([off, off, switches, every]) or every)
        net[table].at[row, state] = not net[table].at[row, state]
        changes[f"{table}-{row}"] = {state: bool(net[table].at[row, state])}
    return changes


def main() -> None:
    grids, out = (Path(path) for path in sys.argv[1:])
    nets = {path.parent.name: pp.from_json(str(path)) for path in sorted(grids.glob("*/net.json"))}
    cases = []
    for name, net in {**nets, "assorted": assorted()}.items():
        chance = random.Random(name)
        for number in range(ROUNDS * (4 if name == "assorted" else 1)):
            changes = switch_at_random(net, chance) if number else {}
            folder = grids / name if name in nets and not number else out / f"{name}-{number}"
            if not folder.exists():
                folder.mkdir()
                pp.to_json(net, str(folder / "net.json"))
                for table in TABLES:
                    net[table].to_csv(folder / f"{table}.csv")
            live = set(net.bus.index[net.bus.in_service]) - unsupplied_buses(net)
            energised = sorted(f"bus-{bus}" for bus in live)
            cases.append({"grid": name, "folder": str(folder), "changes": changes, "energised": energised})
    (out / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
