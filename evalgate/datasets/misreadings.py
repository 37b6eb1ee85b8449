"""What a file says that the test would not do. Such a test is refused, with the way out.

Most fields are free data, so a field is suspect only where its name or its value shows a purpose.
One that a check reads, that the target is sent or that `fields.data` lists is never refused.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache, cached_property, partial
from itertools import dropwhile, product
from typing import Any, NamedTuple, NoReturn, get_args

from evalgate.config.checks import AnyCheck
from evalgate.datasets import names, promptfoo
from evalgate.datasets.attachments import is_image_file
from evalgate.datasets.documents import Row
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, named_in, value_at
from evalgate.datasets.rows import format_of
from evalgate.errors import UsageError
from evalgate.records.cases import Case, is_chat
from evalgate.templates import placeholders

# Short names are near too many honest words, so they are watched only in files that use them.
_CHECK_NAMES = ("checks", "evaluators", "must_match", "must_not_match", "__expected")
_EXPECTED_NAMES = ("expected", "expected_output", "expected_answer", "ground_truth")
_CHECK_SYNONYM = re.compile(r"assert(s|ions?)")
_OPTIONS = {
    field.alias or name for kind in get_args(AnyCheck) for name, field in kind.model_fields.items()
} - {"type", "name"}
_TYPES = re.compile(
    r"(not[_-])?(equals|i?contains([_-]a(ny|ll))?|regex|number|(is-)?json|length|refusal|tool_call"
    r"|similarity|command|latency|tokens|cost|python|judge|llm-rubric)"
)
_SWALLOWED_CHECKS = re.compile(r"(?m)^[ ]*(checks|assert):\s*[-\[]\s*\{?\s*type:")
_SWALLOWED_EXPECTED = re.compile(r"(?m)^[ ]*(expected): .*\n?\Z")
_FORBIDS = r"(forbid(den)?|banned|prohibited|disallowed|unexpected|not_(expected|contains?))(_\w+)?"
_FOR_A_JUDGE = r"(\w+_)?(rubrics?|criteria)|guidelines|expected_(facts|behaviou?r)|expectations"
_FOR_A_CHECK = re.compile(
    rf"{_FORBIDS}|{_FOR_A_JUDGE}|expect(s|ed|ation)?(_\w+)?|(must|should)_\w+|final_session_state"
    r"|contains|required_((key)?words|phrases|terms|facts|strings|tools)"
)
# No suite is needed to know that these are checks.
_A_DEMAND = re.compile(r"(must|should)_(not|(not_)?(contain|include|match)).*")
# Beside an expectation, another reference answer is plain data.
_AN_ANSWER = re.compile(
    r"answers|(ground_truth|gold(en)?|ideal|correct|desired|reference|target|true|accept(ed|able))"
    r"_(answer|output|response|completion|label|result)s?"
)
# Exports record the `context` that a retriever found, which need not be sent.
_FOR_THE_MODEL = re.compile(
    r"instructions?|(chat_|conversation_)?history|passage"
    r"|(?P<system>system(_prompt|_message)?)|(?P<context>contexts?)"
)
_NO_SKILL_NAME = (
    "the file has no `skill_name`, so it is not read as a skill's evals, which a judge grades. "
    'Add `"skill_name": "NAME"` beside `evals`.'
)
_INDENT = "Give it the same indent as the case's other keys."


class Uses(NamedTuple):
    """What a suite does with the fields of its cases."""

    # Gives, by case id, the fields that the checks of each of these cases read.
    checked: Callable[[Sequence[Case]], Mapping[str, Collection[str]]]
    # The fields, or the paths into them, that the target's templates name.
    sent: Collection[str] = ()
    # The target is a model, which sees nothing but its prompt.
    by_a_model: bool = False
    has_system_prompt: bool = False


def says_what_is_right(case: Case) -> bool:
    in_turns = any(turn.expected is not None or turn.checks for turn in case.turns)
    return in_turns or case.expected is not None or bool(case.checks)


class Review:
    """Refuses the first case of a file that we know we misread, and warns of the other doubts."""

    def __init__(
        self, file: CaseFile, cases: Sequence[Case], uses: Uses | None, *, is_log: bool = False
    ) -> None:
        self._file, self._cases, self._uses, self._is_log = file, cases, uses, is_log
        # Recorded outputs hold all sorts, and a file with no suite may yet get a check that reads
        # a field. There only a plain slip of the hand is refused.
        self._in_a_suite = uses is not None and not is_log
        self._is_yaml = format_of(file.name) == "yaml"
        self._wants_checks = file.fields.checks != ""
        self._wants_expected = file.fields.expected != ""
        usual = {"q": ["must", "refuse"], "vars": ["assert"]}.get(str(file.input.shown()), [])
        check_names = [*_CHECK_NAMES, *file.checks, *usual]
        expected_names = [*file.expected.keys, *(() if file.fields.expected else _EXPECTED_NAMES)]
        taken = file.mapped | {*file.checks, *file.truths.keys}
        free = [key for key in file.keys if key not in taken and not names.is_known(key)]
        synonyms = {key: "checks" for key in free if _CHECK_SYNONYM.fullmatch(names.plain(key))}
        self._near_checks = synonyms | _near(free, check_names) if self._wants_checks else {}
        self._near_expected = _near(free, expected_names) if self._wants_expected else {}
        is_evals = file.name.endswith("evals.json") and "prompt" in file.keys
        self._lacks_a_skill = is_evals and not file.rows[0].converted_from
        self._advice = cache(partial(_advice, file.rows))
        # Most fields have names that suggest nothing, which is found out once for all the rows.
        self._suggestive = {*self._near_checks, *self._near_expected} | {
            key for key in file.keys if _is_answer(key) or _FOR_A_CHECK.fullmatch(names.plain(key))
        }

    def run(self) -> None:
        for row, case in zip(self._file.rows, self._cases, strict=True):
            # Every other method is about this row and its case.
            self._row, self._case = row, case
            self._review_doubts()
            if row.missing and not self._is_log:
                self._review_short_row()
            self._review_fields()
        if self._wants_checks:
            self._review_shared(self._row.shared or {})
        # Other files are called evals.json too, so only the place where a skill has it is a sign.
        is_in_a_skill = self._lacks_a_skill and self._file.name.endswith("evals/evals.json")
        if is_in_a_skill and self._file.fields.expected is None and self._row.shared is not None:
            self._report(_NO_SKILL_NAME, refused=False)

    @cached_property
    def _checked(self) -> Mapping[str, Collection[str]]:
        return self._uses.checked(self._cases) if self._uses else {}

    def _is_used(self, *path: str) -> bool:
        """Say whether the suite or the case's checks name the field, or this key inside it.

        Naming a field uses all of it, but naming one key inside a field uses only that key.
        """
        file, whole = self._file, ".".join(path)
        used = {*named_in(file.fields), *file.truths.keys, *self._checked.get(self._case.id, ())}
        used.update(self._uses.sent if self._uses else ())
        used.update(placeholders(" ".join(promptfoo.assertion_texts(file.checks, self._row))))
        if path[-1] in used or any(f"{name}.".startswith(f"{whole}.") for name in used):
            return True
        return path[0] in used and not any(name.startswith(f"{path[0]}.") for name in used)

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"{self._case.where}: {cause}")

    def _report(self, cause: str, refused: bool) -> None:
        if refused:
            self._refuse(cause)
        self._file.warn(self._row.line, cause)

    def _suspect(self, path: tuple[str, ...], cause: str, refused: bool = True) -> None:
        """Report a field, or a key inside one, unless it has a use or is only data."""
        key = ".".join(path)
        if self._lacks_a_skill and key in ("expectations", "assertions"):
            cause = _NO_SKILL_NAME
        is_data = self._file.data & {names.plain(key), names.plain(path[0])}
        if not is_data and not self._is_used(*path):
            self._report(f"{cause} {_only_data(key)}", refused)

    def _review_doubts(self) -> None:
        """Refuse a value that the file's reader doubts, if the test depends on it."""
        file = self._file
        for line, cause, value, path in self._row.doubts:
            acted_on = {*file.input.keys, *file.turns, *file.claimed, *self._what_is_right()}
            # Merged or converted, a value no longer has the name that it was written under.
            is_moved = path and (path[0] == "<<" or self._row.converted_from)
            if is_moved or (path and (path[0] in acted_on or self._is_used(path[0]))):
                where = f"{file.name}:{line}: case `{self._case.id}`"
                raise UsageError(f"{where}: {cause.format(value=value)}")
            file.warn(line, cause, value=value)

    def _what_is_right(self) -> tuple[str, ...]:
        return *self._file.expected.keys, *self._file.truths.keys, *self._file.checks

    def _review_short_row(self) -> None:
        lost = [key for key in self._row.missing if key in self._what_is_right()]
        if lost and not says_what_is_right(self._case):
            self._refuse(
                f"this row has fewer cells than the header, and ends before `{lost[0]}`. Fill "
                "that in or, if it is meant to be empty, end the row with an empty cell for it."
            )
        self._report("this row has fewer cells than the header; the rest are empty.", refused=False)

    def _review_shared(self, shared: dict[str, Any]) -> None:
        """Refuse a check among the keys beside the list of cases."""
        for key, value in shared.items():
            if key == "evaluators" or (name := names.plain(key)) in self._file.data:
                continue
            if name in names.CHECKS or (value and _FOR_A_CHECK.fullmatch(name)):
                advice = f"Move it into a case, or to the suite's `checks`. {_only_data(key)}"
                self._refuse(f"`{key}` stands outside every case. {advice}")
            if (
                meant := _near([key], ["defaultTest", "evaluators", "checks"]).get(key, key)
            ) != key:
                self._refuse(f"{_misspelt(key, meant)} {_only_data(key)}")

    def _review_fields(self) -> None:
        file, case, values = self._file, self._case, self._row.values
        if case.turns:
            # A turn has `checks` and `expected` of its own.
            values = {key: value for key, value in values.items() if key not in file.turns}
        for key, value in values.items():
            # Text in other formats has no indent to get wrong.
            if self._is_yaml or isinstance(value, dict | list):
                self._too_deep(key, value)
        if self._wants_checks and self._is_yaml:
            self._too_shallow(values)
        for key, value in case.extra.items():
            if key in values and not _is_empty(value):
                if key in self._suggestive or isinstance(value, dict | list):
                    self._unchecked(key, value)
                self._unsent(key, value)
        ends_with_a_reply = is_chat(case.input) and case.input[-1]["role"] == "assistant"
        if ends_with_a_reply and file.fields.expected is None and case.expected is None:
            self._report(
                "the messages end with the assistant's reply, which would be sent to the target "
                f"too. If it is the reference answer, {_set('expected', file.input.keys[0])}. "
                f"If the model is to go on from it, {_set('expected', '')}.",
                refused=self._in_a_suite and not case.checks,
            )

    def _unchecked(self, key: str, value: Any) -> None:
        """Report a field that looks meant for a check."""
        name, case = names.plain(key), self._case
        if key in self._file.claimed or key in self._file.truths.keys:
            return
        if self._wants_checks and _A_DEMAND.fullmatch(name):
            self._unread(key, is_certain=True)
        elif key in self._near_checks or (key in self._near_expected and case.expected is None):
            self._suspect((key,), _misspelt(key, (self._near_checks | self._near_expected)[key]))
        elif self._wants_checks and _is_checks(value) and "value" in _first(value):
            self._suspect((key,), _misspelt(key, "checks"))
        elif _is_answer(key):
            is_wanted = self._file.fields.expected is None and name not in ("answer", "outputs")
            if is_wanted and case.expected is None and not case.turns:
                self._unread(key)
        elif self._wants_checks and _FOR_A_CHECK.fullmatch(name):
            # MLflow's `expectations` holds several, and a check may read just one of them.
            if name == "expectations" and isinstance(inner := unpacked(value), dict):
                for part in (part for part in inner if not _is_empty(inner[part])):
                    self._unread(key, part)
            elif self._wants_expected or not name.startswith("expect"):
                self._unread(key)

    def _unread(self, *path: str, is_certain: bool = False) -> None:
        key, name = ".".join(path), names.plain(path[-1])
        cause = f"`{key}` looks like an expectation, and no check reads it. {self._advice(path)}"
        if self._case.expected is None and (_is_answer(name) or name.startswith("expect")):
            cause += f" If it is the right answer, {_set('expected', key)}."
        self._suspect(path, cause, is_certain or self._in_a_suite)

    def _unsent(self, key: str, value: Any) -> None:
        """Report a field that looks meant for the target."""
        name, case, uses = names.plain(key), self._case, self._uses
        if name == "choices" and not case.choices and not case.turns:
            cause = (
                f"`{key}` is not put to the target, as it is not a list of 2 to 26 options with "
                "the answer among them. Correct the options or the answer."
            )
            self._suspect((key,), cause, self._in_a_suite and case.expected is not None)
        elif isinstance(value, str) and is_image_file(self._file, value):
            is_sent = any(image.source == value.strip() for image in case.images)
            if not is_sent and self._file.fields.images is None:
                is_a_note = name in (*names.DOCUMENTATION, "source", "source_file")
                is_needed = bool(uses and uses.by_a_model) and not is_a_note
                cause = f"`{key}` names an image that is not sent: {_set('images', key)}."
                self._suspect((key,), cause, self._in_a_suite and is_needed)
        elif uses and uses.by_a_model and (found := _FOR_THE_MODEL.fullmatch(name)):
            # Where the target has a system prompt of its own, that is the one under test.
            is_needed = not (found["context"] or (found["system"] and uses.has_system_prompt))
            cause = (
                f"`{key}` is not sent to the model. To send it, put {{{{{key}}}}} in the prompt."
            )
            self._suspect((key,), cause, self._in_a_suite and is_needed)

    def _too_deep(self, key: str, value: Any) -> None:
        """Refuse a check that stands inside another field, whatever uses that field."""
        lost = {}
        if self._wants_checks and key not in self._file.checks:
            lost["checks"] = _checks_inside(value, self._is_yaml)
        if self._wants_expected and self._is_yaml and self._case.expected is None:
            lost["expected"] = _expected_inside(key, value)
        for part, inner in lost.items():
            if inner:
                place = f"the text of `{key}`" if isinstance(value, str) else f"`{key}`"
                cause = f"`{inner}` stands inside {place}, so its check would be lost. {_INDENT}"
                if key not in self._case.extra:
                    self._refuse(f"{cause} If it is meant, {_set(part, '')}.")
                self._suspect((key, inner), cause)

    def _too_shallow(self, values: dict[str, Any]) -> None:
        """Refuse the parts of a check that have slipped out of it."""
        case = self._case
        for key in self._file.checks:
            if key in values and values[key] is None:
                self._refuse(f"`{key}` is empty. Indent its items under it, or remove it.")
        if "value" in case.extra and _is_checks(case.extra):
            cause = "`type` and `value` stand outside `checks`. Move them under it."
            self._suspect(("value",), cause)
        # Only after `checks` can a key have slipped out of it.
        for key in dropwhile(lambda key: key != "checks", values) if case.checks else ():
            if key in _OPTIONS and key in case.extra:
                cause = "stands after `checks`, outside any check. Indent it under its check."
                self._suspect((key,), f"`{key}` {cause}")


def _set(part: str, key: str) -> str:
    return f'set `fields = {{ {part} = "{key}" }}`'


def _only_data(key: str) -> str:
    return f'If it is only data, set `fields = {{ data = ["{key}"] }}`.'


def _misspelt(key: str, meant: str) -> str:
    return f"`{key}` would be ignored, and its check lost. Did you mean `{meant}`?"


def _is_answer(key: str) -> bool:
    name = names.plain(key)
    return name in names.EXPECTED + names.TRUTHS or bool(_AN_ANSWER.fullmatch(name))


def _is_empty(value: Any) -> bool:
    """Say whether a case leaves a field unused, for which exports write an empty list."""
    return names.is_blank(value) or value in ([], {}, "[]", "{}")


def _advice(rows: Sequence[Row], path: tuple[str, ...]) -> str:
    """Suggest the check that suits the field's name, in a place where it will work."""
    name, field = names.plain(path[-1]), "{{" + ".".join(path) + "}}"
    if re.fullmatch(_FORBIDS, name) or "not" in name.split("_"):
        check, own = f'type = "not_contains", value = "{field}"', "must_not_match"
    elif re.fullmatch(_FOR_A_JUDGE, name):
        check, own = f'type = "judge", rubric = "The output meets this: {field}"', None
    else:
        check, own = f'type = "contains", value = "{field}"', "must"
    # A suite's check needs the field in every case.
    if not any(_is_empty(value_at(row.values, ".".join(path))) for row in rows):
        return f"Name it in one of the suite's `checks`, as in `{{ {check} }}`."
    if own:
        return f"Rename it `{own}`, or write it under the case's `checks`."
    return f'Give the case the check `{{"type": "judge", "rubric": "{field}"}}`.'


def _near(keys: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Return each key that looks like a slip of the hand, with the name that was meant."""
    near: dict[str, str] = {}
    for key, name in product(keys, known):
        written, meant = names.plain(key), names.plain(name)
        close = abs(len(written) - len(meant)) <= 3 and get_close_matches(meant, [written], 1, 0.81)
        if close or sorted(written) == sorted(meant):
            near.setdefault(key, name)
    return near


def _first(value: Any) -> dict[str, Any]:
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def _last(value: Any) -> dict[str, Any]:
    """Return the object that gets a key whose indent is too deep: in a list, the last one."""
    return _first(value[-1:] if isinstance(value, list) else value)


def _is_checks(value: Any) -> bool:
    kind = _first(value).get("type")
    return isinstance(kind, str) and _TYPES.fullmatch(kind) is not None


def _checks_inside(value: Any, is_yaml: bool) -> str | None:
    if isinstance(value, str):
        found = "type:" in value and _SWALLOWED_CHECKS.search(value)
        return found[1] if found else None
    inner = _last(value)
    for key in names.CHECKS:
        if key in inner and (_is_checks(inner[key]) or (is_yaml and key not in ("checks", "must"))):
            return key
    return None


def _expected_inside(key: str, value: Any) -> str | None:
    # promptfoo's assertions often read a variable of this name.
    is_free = isinstance(value, list) or key not in ("vars", "checks")
    in_text = isinstance(value, str) and "\n" in value and _SWALLOWED_EXPECTED.search(value)
    return "expected" if in_text or (is_free and "expected" in _last(value)) else None
