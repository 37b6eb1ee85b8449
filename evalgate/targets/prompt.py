"""A model target's templates, and the messages that they make of a case."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evalgate import templates
from evalgate.config.loading import read_text
from evalgate.config.targets import ModelSettings
from evalgate.errors import UsageError
from evalgate.records.cases import Case, is_chat
from evalgate.records.content import as_parts
from evalgate.targets.images import labelled
from evalgate.targets.target import require_fields

Messages = list[dict[str, Any]]

_JSON_MESSAGES = re.compile(r'\s*(\{\s*"messages"\s*:\s*)?\[\s*\{\s*"(role|content)"')
_YAML_MESSAGES = re.compile(r"(?m)^(-\s+\{?\s*(role|content)|messages):")
# Jinja's and Nunjucks' tags and comments, Handlebars' blocks, and expressions in either.
_LOGIC = re.compile(
    r"\{%-?\s*[a-z]+\b[^\n]*?%\}|\{#\s.*?\s#\}|\{\{[#^>!][^{}\n]*\}\}"
    r"|\{\{-?\s*\w[\w.]*\s*(?:[|(\[~]| if )[^{}\n]*\}\}"
)


@dataclass(frozen=True)
class _Template:
    # What errors call it.
    name: str
    role: str
    text: str

    @cached_property
    def messages(self) -> Messages:
        if _JSON_MESSAGES.match(self.text):
            written = self._json()
        elif self.name.endswith((".yaml", ".yml")) and _YAML_MESSAGES.search(self.text):
            written = self._yaml()
        else:
            return [{"role": self.role, "content": self.text}]
        messages: Messages = written.get("messages", []) if isinstance(written, dict) else written
        if not is_chat(messages) or not all(map(_says_something, messages)):
            raise UsageError(f"{self.name}: give each chat message a `role` and text as `content`.")
        return messages

    def _json(self) -> Any:
        try:
            return json.loads(self.text, strict=False)
        except json.JSONDecodeError as error:
            raise self._invalid("JSON", error.lineno, error.msg) from None

    def _yaml(self) -> Any:
        import yaml

        try:
            # This loader leaves `no` and `1.10` as the text that they are.
            return yaml.load(self.text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise self._invalid("YAML", line, getattr(error, "problem", str(error))) from None

    def _invalid(self, kind: str, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self.name}:{line}: these chat messages are not valid {kind}: {cause}. "
            "Fix them, and keep each {{name}} inside quotes."
        )


def _says_something(message: dict[str, Any]) -> bool:
    return isinstance(message.get("content"), str | list) or "tool_calls" in message


def _templates(settings: ModelSettings, folder: Path) -> tuple[_Template | None, _Template | None]:
    def read(key: str, role: str, text: str | None, file: str | None) -> _Template | None:
        if file:
            return _Template(file, role, read_text(folder, file))
        return None if text is None else _Template(f"the target's `{key}`", role, text)

    return (
        read("system", "system", settings.system, settings.system_file),
        read("prompt", "user", settings.prompt, settings.prompt_file),
    )


def fields_sent(settings: ModelSettings, folder: Path) -> list[str]:
    return templates.placeholders(
        " ".join(each.text for each in _templates(settings, folder) if each)
    )


def unused_syntax(settings: ModelSettings, folder: Path) -> Iterator[str]:
    """A warning for each template that was written for another template language."""
    for template in filter(None, _templates(settings, folder)):
        if found := _LOGIC.search(template.text):
            line = template.text.count("\n", 0, found.start()) + 1
            yield (
                f"{template.name}:{line}: `{found[0]:.60}` is sent as it stands, since only "
                "{{name}} is filled in. For logic, build the prompt in a `python` target."
            )


class Prompt:
    """Its messages have a label for each image, which `with_images` replaces."""

    def __init__(self, settings: ModelSettings, folder: Path, cases: Sequence[Case]) -> None:
        self._system, self._prompt = _templates(settings, folder)
        self._require_filled(cases)

    def messages(self, case: Case) -> Messages:
        opening, turn = self._parts(case)
        return [*opening, *turn]

    def turn(self, case: Case) -> Messages:
        """Without the system prompt, the examples and the images."""
        return self._parts(case)[1]

    def _parts(self, case: Case) -> tuple[Messages, Messages]:
        """What comes before the user's last message, and the rest."""
        values = labelled(case.variables(), case.images)
        system, prompt = _written(self._system), _written(self._prompt)
        opening = _filled(system, values, keep_unknown=True)
        earlier: Messages = []
        attached: list[Any] = []
        if is_chat(values["input"]):
            *earlier, last = values["input"]
            content = last.get("content")
            if not prompt or last["role"] != "user" or not isinstance(content, str | list):
                examples = _filled(prompt[: _last_user(prompt)], values)
                return [*opening, *examples, *earlier], [last]
            text, attached = _text_and_rest(content)
            values = values | {"input": text}
        else:
            last, prompt = {}, prompt or [{"role": "user", "content": "{{input}}"}]
        at, prompt = _last_user(prompt), _filled(prompt, values)
        asked = last | prompt[at]
        if attached:
            asked["content"] = [*attached, *as_parts(asked["content"])]
        return [*opening, *prompt[:at], *earlier], [asked, *prompt[at + 1 :]]

    def _require_filled(self, cases: Sequence[Case]) -> None:
        system, prompt = _written(self._system), _written(self._prompt)
        if self._prompt is None or not cases:
            return
        name = self._prompt.name
        if prompt and not any(message["role"] == "user" for message in prompt):
            raise UsageError(f"No message in {name} is the user's. Add one with {{{{input}}}}.")
        if not _names([*system, *prompt]) and not all(case.images for case in cases):
            raise UsageError(f"Every case would be sent the same: add {{{{input}}}} to {name}.")
        require_fields(cases, _names([each for each in prompt if not _is_system(each)]), name)


def _written(template: _Template | None) -> Messages:
    return template.messages if template and template.text else []


def _filled(prompt: Messages, values: dict[str, Any], *, keep_unknown: bool = False) -> Messages:
    # System prompts often show braces as examples, so unknown names stay as written.
    return [_rendered(each, values, keep_unknown or _is_system(each)) for each in prompt]


def _rendered(value: Any, values: dict[str, Any], keep_unknown: bool) -> Any:
    if isinstance(value, dict):
        return {key: _rendered(value[key], values, keep_unknown) for key in value}
    if isinstance(value, list):
        return [_rendered(item, values, keep_unknown) for item in value]
    if isinstance(value, str):
        return templates.render(value, values, keep_unknown=keep_unknown)
    return value


def _names(prompt: Messages) -> list[str]:
    return templates.placeholders(" ".join(templates.as_text(m.get("content")) for m in prompt))


def _is_system(message: dict[str, Any]) -> bool:
    return message["role"] in ("system", "developer")


def _last_user(prompt: Messages) -> int:
    return max((at for at, message in enumerate(prompt) if message["role"] == "user"), default=0)


def _text_and_rest(content: Any) -> tuple[str, list[Any]]:
    parts = as_parts(content)
    texts = [part for part in parts if isinstance(part, dict) and "text" in part]
    text = "\n".join(templates.as_text(part["text"]) for part in texts)
    return text, [part for part in parts if part not in texts]
