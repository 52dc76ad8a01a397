#!/usr/bin/env python3
"""Prints a package's copyright file: wattmesh's licence, then those of the crates in its program."""

import argparse
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(licen[cs]es?|copying|copyright|notice)([-_].*|\.(md|txt))?", re.IGNORECASE)
APACHE = "The Apache License 2.0 is in /usr/share/common-licenses/Apache-2.0."
APACHE_TERMS = re.compile(r"Apache License\s+Version 2\.0, January 2004.*?END OF TERMS AND CONDITIONS", re.DOTALL)
RULE = "-" * 78


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--quiet", "--locked", "--all-features"], cwd=CHECKOUT, text=True)


def notices(folder: Path) -> list[str]:
    """Also those of the C code that a crate carries."""
    files = sorted(path for path in folder.rglob("*") if NOTICE.fullmatch(path.name) and path.is_file())
    texts = (APACHE_TERMS.sub(APACHE, path.read_text("utf-8", "replace")).strip() for path in files)
    # deny.toml allows the GPL only as an alternative, which is not taken.
    return [text for text in texts if not text.startswith("GNU GENERAL PUBLIC LICENSE")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crate")
    parser.add_argument("target")
    arguments = parser.parse_args()
    tree = cargo("tree", "-p", arguments.crate, "--target", arguments.target, "-e", "normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(cargo("metadata", "--format-version=1", "--filter-platform", arguments.target))["packages"]

    print(f"wattmesh is under the MIT licence or the Apache License 2.0, as you choose.\n{APACHE}\n")
    print((CHECKOUT / "LICENSE-MIT").read_text("utf-8"))
    print("The program holds Rust's standard library (MIT OR Apache-2.0) and these crates, unchanged.")
    print("The source of each is published under its name and version, where cargo finds it.\n")
    holders = defaultdict(list)
    for crate in crates:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            print(f"  {name}: {crate['license'] or 'see below'}")
            for text in dict.fromkeys(notices(Path(crate["manifest_path"]).parent)):
                holders[text].append(name)
    for text, names in holders.items():
        print("", RULE, *names, RULE, text, sep="\n")


if __name__ == "__main__":
    main()
