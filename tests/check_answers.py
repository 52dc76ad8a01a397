"""Checks an OpenAPI description, and real answers against it. Prints what is wrong, a line each.

Usage: check_answers.py DESCRIPTION.json CALLS.json
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

Json = dict[str, Any]


def misfits(description: Json, schema: Json, value: object) -> Iterator[str]:
    whole = {"components": description["components"], "allOf": [schema]}
    validator = Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return (f"{error.json_path}: {error.message}" for error in validator.iter_errors(value))


def faults(description: Json, operation: Json, call: Json) -> Iterator[str]:
    is_done = call["status"] == 200
    if is_done and call["request"] is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        yield from misfits(description, schema, call["request"])
    response = operation["responses"]["200"] if is_done else description["components"]["responses"]["Error"]
    content = response["content"].get(call["media"])
    if content is None:
        yield f"{call['media']} is not described"
    elif "x-itemSchema" in content:
        for line in call["text"].splitlines():
            yield from misfits(description, content["x-itemSchema"], json.loads(line))
    elif "schema" in content:
        yield from misfits(description, content["schema"], json.loads(call["text"]))


def main() -> None:
    description, calls = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    for error in OpenAPIV31SpecValidator(description).iter_errors():
        print(error.message)
    paths = description["paths"]
    untried = {(method, path) for path in paths for method in paths[path]}
    for call in calls:
        method, target = call["line"].split(" ")
        method, target = method.lower(), "/api/v1/" + target.split("?")[0]
        matches = [path for path in paths if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), target)]
        path = min(matches, key=lambda path: path.count("{"), default="")
        if method not in paths.get(path, {}):
            print(f"{call['line']}: it is not described")
            continue
        for fault in faults(description, paths[path][method], call):
            print(f"{call['line']}: {fault}")
        if call["status"] == 200:
            untried.discard((method, path))
    for method, path in sorted(untried):
        print(f"{method.upper()} {path}: the test never makes this call with success")


if __name__ == "__main__":
    main()
