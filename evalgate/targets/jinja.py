"""Prompts written in Jinja. Only a suite that has one imports this, as Jinja is slow to load."""

from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, UndefinedError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.templates import from_json, map_texts

# Immutable, because a case's values are shared by all of its trials.
_SANDBOX = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


def names_in(text: str, place: str) -> set[str]:
    """Return the fields that the template uses. Errors call the template `place`."""
    try:
        parsed = _SANDBOX.parse(text)
        _compiled(text)
    except TemplateSyntaxError as error:
        raise UsageError(
            f"{place}, line {error.lineno}: this is not valid Jinja ({error.message}). "
            'Correct it, or set `template = "plain"` on the target to send it as text.'
        ) from None
    if list(meta.find_referenced_templates(parsed)):
        raise UsageError(
            f"{place} includes, imports or extends another template, and evalgate would not see "
            "that one change. Put its text in this one, or build the prompt in a `python` target."
        )
    return meta.find_undeclared_variables(parsed)


def render(text: str, values: dict[str, Any], case: Case, place: str) -> str:
    if not case.file.lower().endswith((".json", ".jsonl", ".ndjson")):
        values = map_texts(values, _as_meant) | {"input": values["input"]}
    try:
        return _compiled(text).render(values)
    except UndefinedError as error:
        raise UsageError(
            f"{case.where} cannot fill {place}: {error}. Correct the name or, if the field is "
            "optional, use `is defined` or `| default(…)`."
        ) from None
    except Exception as error:
        # An expression can raise whatever Python can, and the sandbox has errors of its own.
        raise UsageError(
            f"{case.where} cannot fill {place}: {type(error).__name__}: {error}. Correct the "
            "template. A table's cell is text until `| int` or `| float` makes it a number."
        ) from None


@lru_cache(maxsize=256)
def _compiled(text: str) -> Template:
    return _SANDBOX.from_string(text)


class _FalseText(str):
    """Text that is written out as it stands, and is false in a condition."""

    def __bool__(self) -> bool:
        return False


def _as_meant(value: str) -> Any:
    """A table, or YAML, holds `no` as text, which `{% if %}` would take for true.

    Likewise `{% for %}` would go through the letters of a list that a cell spells in JSON.
    """
    if value.strip().lower() in ("false", "no", "0"):
        return _FalseText(value)
    return from_json(value, otherwise=value) if value.startswith(("[", "{")) else value
