"""The `json` check, and the comparison of JSON values that others share."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from evalgate.checks.probes import Context, Probe, Ruling, Unusable, quote, quote_both
from evalgate.checks.typography import plain_characters
from evalgate.config.checks import Json
from evalgate.config.loading import read_text
from evalgate.config.validation import nearest
from evalgate.errors import UserCodeCrash
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt

# A fence inside a JSON string does not end the block.
_FENCED_JSON = re.compile(r'```(json\w*)?((?:"(?:[^"\\\n]|\\.)*+"|(?!```).)*+)```', re.S | re.I)

# Gives the first way in which a value breaks a schema.
Validator = Callable[[Any], str | None]

_HOST = r"(?:[^\W_](?:[\w-]{0,61}[^\W_])?\.)*[^\W_](?:[\w-]{0,61}[^\W_])?"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[-+]\d\d:\d\d)"
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
_FORMATS = {
    "email idn-email": rf"[\w!#$%&'*+/=?^`{{|}}~-]+(?:\.[\w!#$%&'*+/=?^`{{|}}~-]+)*@{_HOST}",
    "hostname idn-hostname": rf"{_HOST}\.?",
    "uri iri url": r"[A-Za-z][A-Za-z0-9+.-]*:[^\s<>\"]*",
    "uri-reference iri-reference uri-template": r"[^\s<>\"]*",
    "time": _TIME,
    "date-time": rf"(?P<date>\d{{4}}-\d\d-\d\d)[Tt ]{_TIME}",
    "duration": r"P(?=.)(?:\d+[YMWD])*(?:T(?:\d+(?:\.\d+)?[HMS])+)?",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"\d+(?:#|{_POINTER})",
}
# OpenAPI and pydantic write these to say how a value is kept, so they assert nothing of an answer.
_STORAGE_FORMATS = (
    *("int32", "int64", "float", "double", "decimal", "byte", "binary", "password"),
    *("path", "file-path", "directory-path", "enum"),
)


class NotJson(ValueError):
    pass


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def parse_json(text: str, *, whole: bool = False) -> Any:
    """Read the whole text, or else its last fenced block of JSON: an earlier one is a draft."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        cause = error
    for label, block in () if whole else reversed(_FENCED_JSON.findall(text)):
        try:
            return json.loads(block.strip(), parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            cause = error
        if label:
            break
    raise NotJson(str(cause))


def alike(wanted: Any, got: Any) -> bool:
    """Compare two keys or scalars. Texts may differ in typography, and `true` is not 1."""
    if isinstance(wanted, str) and isinstance(got, str):
        return plain_characters(wanted) == plain_characters(got)
    return bool(wanted == got) and isinstance(wanted, bool) == isinstance(got, bool)


def difference(
    wanted: Any, got: Any, same: Callable[..., bool] = alike, path: str = "$", exact: bool = False
) -> str | None:
    """Say where `got` first departs from `wanted`. Unless `exact`, it may have more keys."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        parts = []
        for key, item in wanted.items():
            theirs = key if key in got else next((each for each in got if same(key, each)), None)
            if theirs is None:
                return f"{path}.{key} is missing"
            parts.append((item, got[theirs], same, f"{path}.{key}"))
        if exact and len(got) > len(wanted):
            return f"{path} has more keys than expected"
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        parts = [(item, got[at], same, f"{path}[{at}]") for at, item in enumerate(wanted)]
    elif same(wanted, got):
        return None
    else:
        return "{} is {}, expected {}".format(path, *quote_both(got, wanted))
    return next(filter(None, (difference(*part, exact=exact) for part in parts)), None)


def structured(value: Any) -> Any:
    """Return an object or array, also where a table's cell holds it as text, or else None."""
    if isinstance(value, str):
        with suppress(NotJson):
            value = parse_json(value)
    return value if isinstance(value, dict | list) else None


def _validator(folder: Path, schema: Any, file: str | None) -> Validator:
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    try:
        schema = json.loads(read_text(folder, file) if file else json.dumps(schema, default=str))
    except ValueError as error:
        raise Unusable(f"{file} is not JSON: {error}. Fix it.") from None
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise Unusable("its schema is not a JSON Schema object. Fix it.")
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except exceptions.SchemaError as error:
        raise Unusable(
            f"its schema is not valid at {error.json_path}: {error.message:.200}. Fix it."
        ) from None
    # An empty registry has no way to fetch anything.
    registry: Registry[Any] = Registry()
    root = DRAFT202012.detect(schema).create_resource(schema)
    _require_applicable(root, registry.resolver_with_root(root))
    validator = dialect(schema, registry=registry, format_checker=_format_checker())

    def validate(value: Any) -> str | None:
        try:
            error = exceptions.best_match(validator.iter_errors(value))
        except RecursionError:
            raise UserCodeCrash("the schema or the output is nested too deeply") from None
        return excerpt(f"{error.json_path}: {error.message}", 240) if error else None

    return validate


@cache
def _format_checker() -> Any:
    """jsonschema checks many formats only if other packages happen to be installed.

    A grade must not depend on that, so those formats are checked here.
    """
    from jsonschema import FormatChecker

    checker = FormatChecker(["date", "ipv4", "ipv6", "regex", "uuid"])
    for names, pattern in _FORMATS.items():
        for name in names.split():
            checker.checks(name, ValueError)(partial(_fits_format, pattern))
    return checker


def _fits_format(pattern: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    found = re.fullmatch(pattern, value)
    if found and "date" in found.groupdict():
        # This raises on a day that does not exist.
        date.fromisoformat(found["date"])
    return found is not None


def _require_applicable(resource: Any, resolver: Any) -> None:
    """Refuse a reference that leads out of the schema, and a `format` that cannot be checked."""
    from referencing.exceptions import Unresolvable

    contents = resource.contents if isinstance(resource.contents, dict) else {}
    known = (*_format_checker().checkers, *_STORAGE_FORMATS)
    if isinstance(name := contents.get("format"), str) and name not in known:
        raise Unusable(
            f"its schema has the format {quote(name)}, which cannot be checked. Remove it, or "
            f"use a `pattern`. {nearest(name, known)}"
        )
    for reference in filter(None, (contents.get("$ref"), contents.get("$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise Unusable(
                f"its schema refers to {quote(reference)}, which is not in it. "
                "Nothing is fetched, so put that part under `$defs`."
            ) from None
    for part in resource.subresources():
        _require_applicable(part, resolver.in_subresource(part))


def json_check(check: Json, context: Context) -> Probe:
    written = structured(context.value)
    # An `expected` of plain text is meant for another check.
    wanted = context.value if written is None and check.value is not None else written
    validate, folder = None, context.shared.environment.folder
    if check.schema_file or check.json_schema is not None:
        validate = context.shared.once(_validator, folder, check.json_schema, check.schema_file)
    return lambda reply, _: json_ruling(reply, wanted, validate, check.whole)


def json_ruling(
    reply: Reply, wanted: Any, validate: Validator | None = None, whole: bool = False
) -> Ruling:
    try:
        got = parse_json(reply.whole_json or reply.output, whole=whole)
    except NotJson as error:
        return Ruling(False, f"the output is not JSON: {error}")
    if validate and (breach := validate(got)):
        return Ruling(False, f"the output breaks the schema at {breach}")
    if wanted is None:
        return Ruling(True, "the output fits the schema" if validate else "the output is JSON")
    departure = difference(wanted, got)
    return Ruling(not departure, departure or f"the output matches {quote(wanted)}")
