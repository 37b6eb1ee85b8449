"""Every name that users' programs can depend on: python -m tests.product.interface"""

from collections.abc import Iterator
from inspect import isfunction, signature
from pathlib import Path

import click
import yaml

import evalgate
from evalgate.cli.main import evalgate as root_command
from evalgate.config.loading import json_schema
from evalgate.records.baselines import Baseline
from evalgate.records.calibration import Calibration, Calibrations
from evalgate.records.comparison import Comparison
from evalgate.records.history import Culprit, History
from evalgate.records.previews import Forecast
from evalgate.records.results import Result
from evalgate.records.runs import RunHeader
from evalgate.records.trials import Trial

ROOT = Path(__file__).parents[2]
DOCUMENTS = {
    "result": Result,
    "baseline": Baseline,
    "bisect": Culprit,
    "calibrate": Calibration,
    "calibrations": Calibrations,
    "compare": Comparison,
    "dry-run": Forecast,
    "history": History,
    "run": RunHeader,
    "trial": Trial,
}


def flags(command, name) -> Iterator[str]:
    yield name
    for parameter in command.params:
        for flag in parameter.opts if isinstance(parameter, click.Option) else ():
            yield f"{name} {flag}"
            yield from (f"{name} {flag}={each}" for each in getattr(parameter.type, "choices", ()))
    context = click.Context(command)
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(command.get_command(context, child), f"{name} {child}")


def keys(schema, path, definitions) -> Iterator[str]:
    """Dotted paths, and the values of those that take one of a list. A table's `type` is in []."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        yield f"{path}={value}"
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
        yield from keys(inner, path, definitions) if inner else ()
    if isinstance(inner := schema.get("additionalProperties"), dict):
        yield from keys(inner, f"{path}.*", definitions)
    properties = schema.get("properties", {})
    kind = properties.get("type", {})
    kinds = kind.get("enum") or [kind.get("const")]
    for name, inner in properties.items():
        for each in [None] if name == "type" else kinds:
            if not (each and (each.startswith("not") or "-" in each)):
                key = f"{path}[{each}].{name}" if each else f"{path}.{name}"
                yield key
                yield from keys(inner, key, definitions)


def interface() -> set[str]:
    names = set(flags(root_command, "evalgate"))
    schemas = {"config": json_schema()} | {
        f"json {name}": kind.model_json_schema(mode="serialization")
        for name, kind in DOCUMENTS.items()
    }
    for name, schema in schemas.items():
        names.update(keys(schema, name, schema.get("$defs", {})))
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    names.update(f"action {part}.{name}" for part in ("inputs", "outputs") for name in action[part])
    for name in evalgate.__all__:
        exported = getattr(evalgate, name)
        parameters = signature(exported).parameters if isfunction(exported) else ()
        names.update([f"python {name}", *(f"python {name}({each})" for each in parameters)])
    return names


if __name__ == "__main__":
    print("\n".join(sorted(interface())))
