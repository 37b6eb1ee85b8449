"""A model target's templates, and the messages that they make of a case."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from evalgate import templates
from evalgate.config.loading import read_text
from evalgate.config.targets import ModelSettings
from evalgate.errors import UsageError
from evalgate.records.cases import Case, is_chat
from evalgate.records.chats import as_parts, last_user_in
from evalgate.targets.images import labelled
from evalgate.targets.target import require_fields

Messages = list[dict[str, Any]]

_KEYS = ("system", "prompt")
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


class _Template:
    """The `system` prompt or the user's `prompt`, as the configuration or a file has it."""

    def __init__(self, settings: ModelSettings, key: str, folder: Path) -> None:
        file = getattr(settings, f"{key}_file")
        # What errors call it.
        self.name = file or f"the target's `{key}`"
        self._role = "system" if key == "system" else "user"
        # None where neither the target's `template` nor the file's ending says.
        self.language = settings.template or ("jinja" if _JINJA_ENDING.search(self.name) else None)
        text = read_text(folder, file) if file else getattr(settings, key)
        self.messages = self._messages_in(text) if text else []

    def fields(self, messages: Messages | None = None) -> list[str]:
        """Return the fields that its messages name, or that the given ones among them do."""
        texts = templates.texts_in(messages or self.messages)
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
        for message in self.messages:
            names = self.fields([message])
            if not self._is_lenient(message):
                require_fields(cases, names, self.name)
            elif names and self.language is None:
                # A name that is close to a field's, or that other cases have, is no mere example.
                known = {field.lower() for case in cases for field in case.variables()}
                meant = [name for name in dict.fromkeys(names) if _is_close(name, known)]
                remedy = f" If it is only an example, {_SEND_AS_TEXT}"
                require_fields(cases, meant, self.name, remedy=remedy)

    def _is_lenient(self, message: dict[str, Any]) -> bool:
        """System prompts often show braces as examples, so unknown names there stay as written."""
        return self._role == "system" or message["role"] in ("system", "developer")

    def _messages_in(self, text: str) -> Messages:
        if self.language is None and (found := _LOGIC.search(text)):
            line = text.count("\n", 0, found.start()) + 1
            raise UsageError(
                f"{self.name}:{line}: `{found[0]:.60}` is template logic, and only {{{{name}}}} "
                f'is filled in. Set `template = "jinja"` to render it, or {_SEND_AS_TEXT}'
            )
        is_yaml = _JINJA_ENDING.sub("", self.name).endswith((".yaml", ".yml"))
        # With a tag between them, messages must be refused, and not be sent as one text.
        if _JSON_MESSAGES.match(_TAG.sub("", text)):
            try:
                written = json.loads(text, strict=False)
            except json.JSONDecodeError as error:
                raise self._invalid("JSON", error.lineno, error.msg) from None
        elif is_yaml and _YAML_MESSAGES.search(text):
            written = self._yaml(text)
        else:
            return [{"role": self._role, "content": text}]
        messages: Messages = written.get("messages", []) if isinstance(written, dict) else written
        if not is_chat(messages) or not all(map(_says_something, messages)):
            raise UsageError(f"{self.name}: give each chat message a `role` and text as `content`.")
        return messages

    def _yaml(self, text: str) -> Any:
        import yaml

        try:
            # This loader leaves `no` and `1.10` as the text that they are.
            return yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise self._invalid("YAML", line, getattr(error, "problem", str(error))) from None

    def _invalid(self, kind: str, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self.name}:{line}: these chat messages are not valid {kind}: {cause}. "
            "Fix them, and keep each {{name}}, and any logic, inside the quotes of one message."
        )


def _is_close(name: str, known: set[str]) -> bool:
    return bool(get_close_matches(name.partition(".")[0].lower(), known, n=1, cutoff=0.75))


def _says_something(message: dict[str, Any]) -> bool:
    return isinstance(message.get("content"), str | list) or "tool_calls" in message


def fields_sent(settings: ModelSettings, folder: Path) -> list[str]:
    """Return the fields, or the paths into them, that a model target's prompts name."""
    return [name for key in _KEYS for name in _Template(settings, key, folder).fields()]


class Prompt:
    """Makes a case's messages. Each image has a label in them, which `with_images` replaces."""

    def __init__(self, settings: ModelSettings, folder: Path, cases: Sequence[Case]) -> None:
        self._system, self._prompt = (_Template(settings, key, folder) for key in _KEYS)
        for template in (self._system, self._prompt):
            template.require_filled(cases)
        names = self._system.fields() + self._prompt.fields()
        name, roles = self._prompt.name, {message["role"] for message in self._prompt.messages}
        if roles and "user" not in roles:
            raise UsageError(f"No message in {name} is the user's. Add one with {{{{input}}}}.")
        is_set = settings.prompt is not None or settings.prompt_file is not None
        if is_set and not names and not all(case.images for case in cases):
            raise UsageError(f"Every case would be sent the same: add {{{{input}}}} to {name}.")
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
                examples = self._prompt.filled(values, case)[: last_user_in(self._prompt.messages)]
                return [*opening, *examples, *earlier], [last]
            texts = [
                each for each in as_parts(content) if isinstance(each, dict) and "text" in each
            ]
            attached = [each for each in as_parts(content) if each not in texts]
            values["input"] = "\n".join(templates.as_text(each["text"]) for each in texts)
        as_it_is = [{"role": "user", "content": templates.as_text(values["input"])}]
        prompt = self._prompt.filled(values, case) or as_it_is
        at = last_user_in(prompt)
        asked = last | prompt[at]
        if attached:
            asked["content"] = [*attached, *as_parts(asked["content"])]
        return [*opening, *prompt[:at], *earlier], [asked, *prompt[at + 1 :]]
