"""The base of every settings table, and validation errors in plain words."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


def nearest(word: str, known: Iterable[str]) -> str:
    """A next step for a name that is not known: the closest one, or all of them."""
    import difflib

    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            for key in table:
                if key not in known:
                    raise ValueError(f"unknown key `{key}`. {nearest(str(key), known)}")
        return table


def explain(error: ValidationError, data: object) -> str:
    """The first problem with `data`, as `where.in.it: what is wrong`."""
    problem = error.errors(include_url=False)[0]
    context = problem.get("ctx", {})
    where = _path_in(data, problem["loc"])
    match problem["type"]:
        case "missing":
            what = f"the key `{problem['loc'][-1]}` is missing. Add it."
        case "value_error":
            what = str(context["error"])
        case "union_tag_not_found":
            what = "the key `type` is missing. Add it."
        case "union_tag_invalid":
            known = [tag.strip(" '") for tag in context["expected_tags"].split(",")]
            what = f"unknown type `{context['tag']}`. {nearest(context['tag'], known)}"
        case _:
            expected = problem["msg"].removeprefix("Input ")
            what = f"{expected[0].lower()}{expected[1:]}, not {problem['input']!r:.60}."
    return f"{where}: {what}" if where else what


def _path_in(data: Any, location: Sequence[str | int]) -> str:
    """pydantic adds the names of union members to a location; keep what the user wrote."""
    path = ""
    for step in location:
        if isinstance(data, dict) and step in data:
            path += f".{step}"
        elif isinstance(data, list | tuple) and isinstance(step, int):
            path += f"[{step}]"
        else:
            continue
        data = data[step]
    return path.lstrip(".")
