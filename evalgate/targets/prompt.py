"""A model target's templates, and the messages that they make of a case."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from evalgate import templates
from evalgate.config.loading import read_text
from evalgate.config.targets import ModelSettings
from evalgate.errors import UsageError
from evalgate.records.cases import Case, is_chat
from evalgate.records.chats import as_parts
from evalgate.targets.images import labelled
from evalgate.targets.target import require_fields

Messages = list[dict[str, Any]]

_JINJA_ENDING = re.compile(r"\.(j2|jinja2?)\Z", re.IGNORECASE)
_TAG = re.compile(r"\{%[-+]?\s*[a-z]+\b(?s:.{0,500}?)%\}")
_JSON_MESSAGES = re.compile(r'\s*(\{\s*"messages"\s*:\s*)?\[\s*\{\s*"(role|content)"')
_YAML_MESSAGES = re.compile(r"(?m)^(-\s+\{?\s*(role|content)|messages):")
# Jinja's and Nunjucks' tags and comments, Handlebars' blocks, and expressions in either.
_LOGIC = re.compile(
    _TAG.pattern + r"|\{#-?\s(?s:.{0,2000}?)\s-?#\}|\{\{[#^>!-][^{}\n]*\}\}"
    r"""|\{\{\s*(?:\w[\w.]*|'[^'\n]*'|"[^"\n]*")\s*(?:[|(\[~+*]|[=!]=| if | or ['"])[^{}\n]*\}\}"""
)
_SEND_AS_TEXT = 'set `template = "plain"` on the target to send it as text.'


@dataclass(frozen=True)
class _Template:
    """The system prompt or the user's, as the configuration or a file has it."""

    # What errors call it.
    name: str
    role: str
    text: str
    # None where neither the target's `template` nor the file's ending says.
    language: Literal["jinja", "plain"] | None

    @cached_property
    def messages(self) -> Messages:
        if not self.text:
            return []
        if self.language is None and (found := _LOGIC.search(self.text)):
            line = self.text.count("\n", 0, found.start()) + 1
            raise UsageError(
                f"{self.name}:{line}: `{found[0]:.60}` is template logic, and only {{{{name}}}} "
                f'is filled in. Set `template = "jinja"` to render it, or {_SEND_AS_TEXT}'
            )
        is_yaml = _JINJA_ENDING.sub("", self.name).endswith((".yaml", ".yml"))
        # With a tag between them, messages must be refused, and not be sent as one text.
        if _JSON_MESSAGES.match(_TAG.sub("", self.text)):
            written = self._json()
        elif is_yaml and _YAML_MESSAGES.search(self.text):
            written = self._yaml()
        else:
            return [{"role": self.role, "content": self.text}]
        messages: Messages = written.get("messages", []) if isinstance(written, dict) else written
        if not is_chat(messages) or not all(map(_says_something, messages)):
            raise UsageError(f"{self.name}: give each chat message a `role` and text as `content`.")
        return messages

    def fields(self, messages: Messages | None = None) -> list[str]:
        """Return the fields that its messages name, or that the given ones among them do."""
        texts = templates.texts_in(self.messages if messages is None else messages)
        if self.language != "jinja":
            return [name for text in texts for name in templates.placeholders(text)]
        from evalgate.targets import jinja

        return [name for text in texts for name in jinja.names_in(text, self.name)]

    def filled(self, values: dict[str, Any], case: Case) -> Messages:
        """Each string is filled by itself, so that no case's text can add or end a message."""
        if self.language == "jinja":
            from evalgate.targets import jinja

            fill = partial(jinja.render, values=values, case=case, place=self.name)
            return [templates.map_texts(message, fill) for message in self.messages]
        fill = partial(templates.render, values=values)
        return [
            templates.map_texts(message, partial(fill, keep_unknown=self._is_lenient(message)))
            for message in self.messages
        ]

    def require_filled(self, cases: Sequence[Case]) -> None:
        """Refuse a name that a case would leave unfilled. Jinja does that as it renders."""
        if self.language == "jinja":
            return
        lenient = [message for message in self.messages if self._is_lenient(message)]
        strict = [message for message in self.messages if message not in lenient]
        require_fields(cases, self.fields(strict), self.name)
        if self.language is None and (names := self.fields(lenient)):
            self._refuse_slips(names, cases)

    def _is_lenient(self, message: dict[str, Any]) -> bool:
        """System prompts often show braces as examples, so unknown names there stay as written."""
        return self.role == "system" or message["role"] in ("system", "developer")

    def _refuse_slips(self, names: list[str], cases: Sequence[Case]) -> None:
        """A name that is close to a field's, or that other cases have, is no mere example."""
        known = {field.lower() for case in cases for field in case.variables()}
        meant = [
            name
            for name in dict.fromkeys(names)
            if get_close_matches(name.partition(".")[0].lower(), known, n=1, cutoff=0.75)
        ]
        try:
            require_fields(cases, meant, self.name)
        except UsageError as error:
            raise UsageError(f"{error} If it is only an example, {_SEND_AS_TEXT}") from None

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
            "Fix them, and keep each {{name}}, and any logic, inside the quotes of one message."
        )


def _says_something(message: dict[str, Any]) -> bool:
    return isinstance(message.get("content"), str | list) or "tool_calls" in message


def _templates(settings: ModelSettings, folder: Path) -> tuple[_Template, _Template]:
    """Read the system prompt and the user's. One that is not set has no messages."""

    def read(key: str, role: str, text: str | None, file: str | None) -> _Template:
        if not file:
            return _Template(f"the target's `{key}`", role, text or "", settings.template)
        language = settings.template or ("jinja" if _JINJA_ENDING.search(file) else None)
        return _Template(file, role, read_text(folder, file), language)

    return (
        read("system", "system", settings.system, settings.system_file),
        read("prompt", "user", settings.prompt, settings.prompt_file),
    )


def fields_sent(settings: ModelSettings, folder: Path) -> list[str]:
    """Return the fields, or the paths into them, that a model target's prompts name."""
    return [name for template in _templates(settings, folder) for name in template.fields()]


class Prompt:
    """Its messages have a label for each image, which `with_images` replaces."""

    def __init__(self, settings: ModelSettings, folder: Path, cases: Sequence[Case]) -> None:
        self._system, self._prompt = _templates(settings, folder)
        for template in (self._system, self._prompt):
            template.require_filled(cases)
        names = self._system.fields() + self._prompt.fields()
        if settings.prompt is not None or settings.prompt_file is not None:
            self._require_asked(cases, names)
        if "jinja" in (self._system.language, self._prompt.language):
            # Only rendering shows which names a case needs, and it must fail before any call.
            for case in cases:
                self.messages(case)
        talk = next((case for case in cases if case.turns), None)
        if talk and self._parts(talk, "one turn")[1] == self._parts(talk, "another")[1]:
            raise UsageError(
                f"{talk.where} has `turns`, and the target's prompt would leave them out. "
                "Put {{input}} in its last message from the user."
            )

    def messages(self, case: Case, turn: int = 0) -> Messages:
        """Return a turn's new messages. The system prompt and the examples come with the first."""
        opening, asked = self._parts(case, case.turns[turn].user if case.turns else case.input)
        return asked if turn else [*opening, *asked]

    def _parts(self, case: Case, said: Any) -> tuple[Messages, Messages]:
        """Return what comes before the user's last message, and the rest."""
        values = labelled(case.variables() | {"input": said}, case.images)
        opening = self._system.filled(values, case)
        earlier: Messages = []
        attached: list[Any] = []
        last: dict[str, Any] = {}
        if is_chat(values["input"]):
            *earlier, last = values["input"]
            content = last.get("content")
            is_question = last["role"] == "user" and isinstance(content, str | list)
            if not (self._prompt.messages and is_question):
                examples = self._prompt.filled(values, case)[: _last_user(self._prompt.messages)]
                return [*opening, *examples, *earlier], [last]
            text, attached = _text_and_rest(content)
            values = values | {"input": text}
        as_it_is = [{"role": "user", "content": templates.as_text(values["input"])}]
        prompt = self._prompt.filled(values, case) or as_it_is
        at = _last_user(prompt)
        asked = last | prompt[at]
        if attached:
            asked["content"] = [*attached, *as_parts(asked["content"])]
        return [*opening, *prompt[:at], *earlier], [asked, *prompt[at + 1 :]]

    def _require_asked(self, cases: Sequence[Case], names: Sequence[str]) -> None:
        prompt, name = self._prompt.messages, self._prompt.name
        if prompt and not any(message["role"] == "user" for message in prompt):
            raise UsageError(f"No message in {name} is the user's. Add one with {{{{input}}}}.")
        if not names and not all(case.images for case in cases):
            raise UsageError(f"Every case would be sent the same: add {{{{input}}}} to {name}.")


def _last_user(prompt: Messages) -> int:
    return max((at for at, message in enumerate(prompt) if message["role"] == "user"), default=0)


def _text_and_rest(content: Any) -> tuple[str, list[Any]]:
    parts = as_parts(content)
    texts = [part for part in parts if isinstance(part, dict) and "text" in part]
    text = "\n".join(templates.as_text(part["text"]) for part in texts)
    return text, [part for part in parts if part not in texts]
