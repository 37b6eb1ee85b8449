"""The configuration's JSON Schema."""

from typing import Any

from evalgate.config.suites import Config


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    # The models know a check by its plain type; a file may use the shorthands too.
    for table in schema["$defs"].values():
        keys = table.get("properties", {})
        if "negate" in keys:
            plain = keys["type"].get("enum") or [keys["type"]["const"]]
            if "match" in keys:
                plain += ["contains_all", "contains_any"]
            names = [*plain, *(f"not_{name}" for name in plain)]
            keys["type"] = {"enum": sorted({*names, *(name.replace("_", "-") for name in names)})}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "evalgate",
    }
