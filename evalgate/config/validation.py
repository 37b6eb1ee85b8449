"""The base of every settings table, and validation errors in plain words."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import core_schema


def nearest(word: str, known: Iterable[str]) -> str:
    """Give the next step for a name that is not known: the closest one, or all of them."""
    import difflib

    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    # Each key that has a second spelling, `KEY_file`, for a value that is kept in a file.
    or_from_a_file: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_wrong_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            for key in table:
                if key not in known:
                    raise ValueError(f"unknown key `{key}`. {nearest(str(key), known)}")
            for key in cls.or_from_a_file:
                if None not in (table.get(key), table.get(f"{key}_file")):
                    raise ValueError(f"both `{key}` and `{key}_file` are set. Keep one.")
        return table


class ByType:
    """Annotates a table whose `type` says which class of settings it has.

    A union of pydantic's would import and build every class at start-up, and a suite uses few.
    """

    def __init__(self, names: Collection[str], class_of: Callable[[str], type[Settings]]) -> None:
        self._names, self._class_of = names, class_of

    @classmethod
    def among(cls, union: Any) -> Self:
        classes = {
            name: kind
            for kind in get_args(union)
            for name in get_args(kind.model_fields["type"].annotation)
        }
        return cls(classes, classes.__getitem__)

    def parse(self, table: object) -> Any:
        if isinstance(table, Settings):
            return table
        if not isinstance(table, dict):
            raise ValueError(f"should be a table with a `type`, not {table!r:.60}.")
        if "type" not in table:
            raise ValueError("the key `type` is missing. Add it.")
        if (name := str(table["type"])) not in self._names:
            raise ValueError(f"unknown type `{name}`. {nearest(name, self._names)}")
        return self._class_of(name).model_validate(table)

    def __get_pydantic_core_schema__(self, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, _: Any, handler: Any) -> Any:
        from pydantic import TypeAdapter

        union: Any = reduce(or_, map(self._class_of, self._names))
        return handler(TypeAdapter(Annotated[union, Field(discriminator="type")]).core_schema)


def explain(error: ValidationError, data: object) -> str:
    """Describe the first problem with `data`, as `where.in.it: what is wrong`."""
    problem = error.errors(include_url=False)[0]
    where = _path_in(data, problem["loc"])
    match problem["type"]:
        case "missing":
            what = f"the key `{problem['loc'][-1]}` is missing. Add it."
        case "value_error":
            what = str(problem["ctx"]["error"])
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
