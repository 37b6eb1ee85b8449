"""What a dataset or a prompt says that nothing in the suite acts on.

Most fields are free data, so only those whose names show a purpose get a warning.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evalgate.config.checks import CommandCheck, Judge, PythonCheck
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings
from evalgate.datasets import names
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Turn
from evalgate.targets.http import HttpSettings
from evalgate.targets.prompt import fields_sent
from evalgate.templates import placeholders

_FOR_THE_MODEL = re.compile(
    r"instructions?|system(_prompt|_message)?|(chat_|conversation_)?history|passage|contexts?"
)
_FOR_A_CHECK = re.compile(r"expected_\w+|forbidden\w*|rubrics?|criteria")
# These may read any field.
_OPEN_ENDED = (CommandCheck, Judge, PythonCheck)


def unused(suite: Suite, cases: Sequence[Case], folder: Path) -> Iterator[str]:
    sent: list[str] | None = None
    # A prompt that cannot be read is reported when the target opens.
    with suppress(UsageError):
        if isinstance(suite.target, ModelSettings):
            sent = fields_sent(suite.target, folder)
    if isinstance(suite.target, HttpSettings):
        yield from _images_left_out(suite.target, cases)
    for field in dict.fromkeys(field for case in cases for field in case.extra):
        name = names.plain(field)
        if sent is not None and _FOR_THE_MODEL.fullmatch(name) and not _is_among(field, sent):
            # A judge holds a reply to the case's context, sent or not.
            case = _first_unread(field, suite, cases, name.startswith("context"))
            advice = f"is not sent to the model. To send it, put {{{{{field}}}}} in the prompt."
        elif _FOR_A_CHECK.fullmatch(name) and name not in (*names.EXPECTED_TOOLS, *names.TRUTHS):
            case = _first_unread(field, suite, cases, True)
            advice = f'is read by no check. To use it, give one `value = "{{{{{field}}}}}"`.'
        else:
            continue
        if case:
            yield f"{case.file}:{case.line}: `{field}` {advice}"


def _images_left_out(target: HttpSettings, cases: Sequence[Case]) -> Iterator[str]:
    used = placeholders(target.model_dump_json(include={"body"}))
    case = next((case for case in cases if any(image.path for image in case.images)), None)
    if case and not any(_is_among(name, used) for name in ("messages", "image_urls")):
        yield (
            f"{case.where} has an image, and the target's `body` holds at most its name. To send "
            "it, use {{messages}}, or {{image_urls.0}} for a data URL."
        )


def _first_unread(field: str, suite: Suite, cases: Sequence[Case], by_code: bool) -> Case | None:
    """The first case that has the field, unless some check reads it or, with `by_code`, may."""
    having = [case for case in cases if case.extra.get(field) not in (None, "", [])]
    parts: list[Case | Turn] = [*having, *(turn for case in having for turn in case.turns)]
    for check in (*suite.checks, *(check for part in parts for check in part.checks)):
        if by_code and isinstance(check, _OPEN_ENDED):
            return None
        if _is_among(field, placeholders(check.model_dump_json())):
            return None
    return having[0] if having else None


def _is_among(field: str, paths: Sequence[str]) -> bool:
    return any(path == field or path.startswith(f"{field}.") for path in paths)
