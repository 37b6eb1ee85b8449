"""What a file says that the test would not do. Such a test is refused, with the way out.

Most fields are free data, so a field is suspect only where its name or its value shows a purpose.
One that a check reads, that the target is sent or that `fields.data` lists is never refused.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from enum import Enum, auto
from itertools import product
from typing import Any, NamedTuple, get_args

from evalgate.config.checks import AnyCheck
from evalgate.datasets import names, promptfoo
from evalgate.datasets.documents import Row
from evalgate.datasets.images import is_image_file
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
_PART_OF_THE_QUESTION = re.compile(r"instructions?|(chat_|conversation_)?history|passage")
_SYSTEM_PROMPT = re.compile(r"system(_prompt|_message)?")

_MISSPELT = "`{key}` would be ignored, and its check lost. Did you mean `{meant}`?"
_UNREAD = "`{key}` looks like an expectation, and no check reads it. {meant}"
_THE_ANSWER = ' If it is the right answer, set `fields = {{ expected = "{key}" }}`.'
_UNSENT = "`{key}` is not sent to the model. To send it, put {{{{{key}}}}} in the prompt."
_IMAGE = '`{key}` names an image, which is not sent. Set `fields = {{ images = "{key}" }}`.'
_NOT_OPTIONS = (
    "`{key}` is not put to the target, as it is not a list of 2 to 26 options with the answer "
    "among them. Correct the options or the answer."
)
_ENDS_WITH_A_REPLY = (
    "the messages end with the assistant's reply, which would be sent to the target too. If it is "
    'the reference answer, set `fields = {{ expected = "{meant}" }}`. If the model is to go on '
    'from it, set `fields = {{ expected = "" }}`.'
)
_AFTER_CHECKS = "`{key}` stands after `checks`, outside any check. Indent it under its check."
_OUTSIDE = "`{key}` stands outside every case. Move it into a case, or to the suite's `checks`."
_INDENT = "Give it the same indent as the case's other keys."
_ONLY_DATA = ' If it is only data, set `fields = {{ data = ["{key}"] }}`.'


class Uses(NamedTuple):
    """What a suite does with the fields of its cases."""

    # Gives, by case id, the fields that the checks of each of these cases read.
    checked: Callable[[Sequence[Case]], Mapping[str, Collection[str]]]
    # The fields, or the paths into them, that the target's templates name.
    sent: Collection[str] = ()
    # The target is a model, which sees nothing but its prompt.
    by_a_model: bool = False
    has_system_prompt: bool = False


class _Refused(Enum):
    """When a suspect field that nothing uses stops the test. Otherwise it gets a warning."""

    # It is plainly a slip of the hand.
    ALWAYS = auto()
    # Recorded outputs hold all sorts, and a file with no suite may yet get a check that reads it.
    IN_A_SUITE = auto()
    NEVER = auto()


class _Suspect(NamedTuple):
    # A field, or a key inside one. It is empty where no use of a field would put the case right.
    path: tuple[str, ...]
    # It may name the path as `{key}`, and what would put it right as `{meant}`.
    cause: str
    refused: _Refused = _Refused.ALWAYS
    meant: str = ""


def review(
    file: CaseFile, cases: Sequence[Case], uses: Uses | None, *, is_log: bool = False
) -> None:
    """Refuse the first case that we know we misread, and add the other doubts to the warnings."""
    suspects, is_a_suite = _Suspects(file, uses), uses is not None and not is_log
    rows = [
        (row, case, found)
        for row, case in zip(file.rows, cases, strict=True)
        if (found := list(suspects.of(row, case))) or row.doubts or row.missing
    ]
    checked = uses.checked([case for _, case, _ in rows]) if uses and rows else {}
    named = [*named_in(file.fields), *file.found.truths.keys, *(uses.sent if uses else ())]
    data = {*map(names.plain, file.fields.data or ())}
    for row, case, found in rows:
        in_assertions = placeholders(" ".join(promptfoo.assertion_texts(file.found.checks, row)))
        used = {*named, *checked.get(case.id, ()), *in_assertions}
        _review_values(file, row, case, used)
        if row.missing and not is_log:
            _review_short_row(file, row, case)
        for path, cause, refused, meant in found:
            key = ".".join(path)
            if path and (_is_used(path, used) or data & {names.plain(key), names.plain(path[0])}):
                continue
            cause = (cause + _ONLY_DATA if path else cause).format(key=key, meant=meant)
            if refused is _Refused.ALWAYS or (refused is _Refused.IN_A_SUITE and is_a_suite):
                raise UsageError(f"{case.where}: {cause}")
            file.warn(row.line, cause)
    if file.fields.checks != "" and (shared := file.rows[-1].shared):
        _review_shared(shared, cases[-1], data)


def says_what_is_right(case: Case) -> bool:
    in_turns = any(turn.expected is not None or turn.checks for turn in case.turns)
    return in_turns or case.expected is not None or bool(case.checks)


def _is_used(path: tuple[str, ...], used: Collection[str]) -> bool:
    """Naming a field uses all of it, but naming one key inside a field uses only that key."""
    whole = ".".join(path)
    if path[-1] in used or any(name == whole or name.startswith(f"{whole}.") for name in used):
        return True
    return path[0] in used and not any(name.startswith(f"{path[0]}.") for name in used)


def _review_values(file: CaseFile, row: Row, case: Case, used: Collection[str]) -> None:
    """A value that the file's reader doubts is refused if the test depends on it."""
    found = file.found
    acted_on = {*found.input.keys, *found.input_parts, *found.turns.keys, *file.claimed}
    acted_on |= {*found.expected.keys, *found.truths.keys, *found.checks}
    for line, cause, value, path in row.doubts:
        # Merged or converted, a value no longer stands under the name that it was written under.
        is_moved = path and (path[0] == "<<" or row.converted_from)
        if is_moved or (path and (path[0] in acted_on or _is_used(path[:1], used))):
            raise UsageError(f"{file.name}:{line}: case `{case.id}`: {cause.format(value=value)}")
        file.warn(line, cause, value=value)


def _review_short_row(file: CaseFile, row: Row, case: Case) -> None:
    right = {*file.found.expected.keys, *file.found.truths.keys, *file.found.checks}
    if (lost := [key for key in row.missing if key in right]) and not says_what_is_right(case):
        raise UsageError(
            f"{case.where}: this row has fewer cells than the header, and ends before `{lost[0]}`. "
            "Fill that in or, if it is meant to be empty, end the row with an empty cell for it."
        )
    file.warn(row.line, "this row has fewer cells than the header; the rest are empty.")


def _review_shared(shared: dict[str, Any], last: Case, data: Collection[str]) -> None:
    """Refuse a check among the keys beside the list of cases."""
    for key in (key for key in shared if key != "evaluators" and names.plain(key) not in data):
        name = names.plain(key)
        meant = _near([key], ["defaultTest", "evaluators", "checks"]).get(key, key)
        is_a_check = name in names.CHECKS or (shared[key] and _FOR_A_CHECK.fullmatch(name))
        if is_a_check or meant != key:
            cause = (_OUTSIDE if is_a_check else _MISSPELT) + _ONLY_DATA
            raise UsageError(f"{last.where}: {cause.format(key=key, meant=meant)}")


class _Suspects:
    """Finds the fields of one file that look meant for a check or for the model."""

    def __init__(self, file: CaseFile, uses: Uses | None) -> None:
        self._file, self._uses, found = file, uses, file.found
        self._is_yaml = format_of(file.name) == "yaml"
        self._wants_checks = file.fields.checks != ""
        self._wants_expected = file.fields.expected != ""
        usual = {"q": ["must", "refuse"], "vars": ["assert"]}.get(str(found.input.shown()), [])
        check_names = [*_CHECK_NAMES, *found.checks, *usual]
        expected_names = [*found.expected.keys, *(() if file.fields.expected else _EXPECTED_NAMES)]
        taken = found.mapped_keys() | {*found.checks, *found.truths.keys}
        free = [key for key in found.keys if key not in taken and not names.is_known(key)]
        synonyms = {key: "checks" for key in free if _CHECK_SYNONYM.fullmatch(names.plain(key))}
        self._near_checks = synonyms | _near(free, check_names) if self._wants_checks else {}
        self._near_expected = _near(free, expected_names) if self._wants_expected else {}
        self._advice: dict[tuple[str, ...], str] = {}
        # Most fields have names that suggest nothing, which is found out once for all the rows.
        self._suggestive = {*self._near_checks, *self._near_expected} | {
            key for key in found.keys if _is_answer(key) or _FOR_A_CHECK.fullmatch(names.plain(key))
        }

    def of(self, row: Row, case: Case) -> Iterator[_Suspect]:
        # A turn has `checks` and `expected` of its own.
        turns = self._file.found.turns.keys if case.turns else ()
        values = {key: value for key, value in row.values.items() if key not in turns}
        for key, value in case.extra.items():
            if key in values and not _is_empty(value):
                if key in self._suggestive or isinstance(value, dict | list):
                    yield from self._unchecked(key, value, case)
                yield from self._unsent(key, value, case)
        ends_with_a_reply = is_chat(case.input) and case.input[-1]["role"] == "assistant"
        if ends_with_a_reply and self._file.fields.expected is None and case.expected is None:
            key = next(iter(self._file.found.input.keys), "messages")
            yield _Suspect((), _ENDS_WITH_A_REPLY, _refused_if(not case.checks), key)
        if self._wants_checks:
            yield from self._misplaced_checks(values, case)
        if self._wants_expected and self._is_yaml and case.expected is None:
            yield from _misplaced_expected(values, case)

    def _unchecked(self, key: str, value: Any, case: Case) -> Iterator[_Suspect]:
        name = names.plain(key)
        if key in self._file.claimed or key in self._file.found.truths.keys:
            return
        if self._wants_checks and _A_DEMAND.fullmatch(name):
            yield self._unread((key,), case)._replace(refused=_Refused.ALWAYS)
        elif key in self._near_checks:
            yield _Suspect((key,), _MISSPELT, meant=(self._near_checks | self._near_expected)[key])
        elif key in self._near_expected and case.expected is None:
            yield _Suspect((key,), _MISSPELT, meant=self._near_expected[key])
        elif self._wants_checks and _is_checks(value) and "value" in _first(value):
            yield _Suspect((key,), _MISSPELT, meant="checks")
        elif _is_answer(key):
            is_wanted = self._file.fields.expected is None and name not in ("answer", "outputs")
            if is_wanted and case.expected is None and not case.turns:
                yield self._unread((key,), case)
        elif self._wants_checks and _FOR_A_CHECK.fullmatch(name):
            # MLflow's `expectations` holds several, and a check may read just one of them.
            inner = unpacked(value) if name == "expectations" else None
            if isinstance(inner, dict):
                yield from (
                    self._unread((key, part), case) for part in inner if not _is_empty(inner[part])
                )
            elif self._wants_expected or not name.startswith("expect"):
                yield self._unread((key,), case)

    def _unread(self, path: tuple[str, ...], case: Case) -> _Suspect:
        if path not in self._advice:
            self._advice[path] = _advice(path, self._file.rows)
        name = names.plain(path[-1])
        may_be_the_answer = case.expected is None and (
            _is_answer(name) or name.startswith("expect")
        )
        cause = _UNREAD + _THE_ANSWER if may_be_the_answer else _UNREAD
        return _Suspect(path, cause, _Refused.IN_A_SUITE, self._advice[path])

    def _unsent(self, key: str, value: Any, case: Case) -> Iterator[_Suspect]:
        name, uses = names.plain(key), self._uses
        by_a_model = bool(uses and uses.by_a_model)
        if name == "choices" and not case.choices and not case.turns:
            yield _Suspect((key,), _NOT_OPTIONS, _refused_if(case.expected is not None))
        elif isinstance(value, str) and is_image_file(self._file, value):
            is_sent = any(image.source == value.strip() for image in case.images)
            if not is_sent and self._file.fields.images is None:
                is_a_note = name in (*names.DOCUMENTATION, "source", "source_file")
                yield _Suspect((key,), _IMAGE, _refused_if(by_a_model and not is_a_note))
        elif not (uses and by_a_model):
            return
        elif _SYSTEM_PROMPT.fullmatch(name):
            # Where the target has a system prompt of its own, that is the one under test.
            yield _Suspect((key,), _UNSENT, _refused_if(not uses.has_system_prompt))
        elif _PART_OF_THE_QUESTION.fullmatch(name):
            yield _Suspect((key,), _UNSENT, _Refused.IN_A_SUITE)
        elif name in ("context", "contexts"):
            # Exports record the passages that a retriever found, which need not be sent.
            yield _Suspect((key,), _UNSENT, _Refused.NEVER)

    def _misplaced_checks(self, values: dict[str, Any], case: Case) -> Iterator[_Suspect]:
        for key, value in values.items():
            if key not in self._file.found.checks:
                if inner := _checks_inside(value, self._is_yaml):
                    yield _misplaced(key, inner, value, case)
            elif value is None and self._is_yaml:
                raise UsageError(
                    f"{case.where}: `{key}` is empty. Indent its items under it, or remove it."
                )
        if not self._is_yaml:
            return
        if "value" in case.extra and _is_checks(case.extra):
            yield _Suspect(
                ("value",), "`type` and `value` stand outside `checks`. Move them under it."
            )
        if case.checks and "checks" in values:
            # Only after `checks` can a key have slipped out of it.
            keys = list(values)
            for key in keys[keys.index("checks") + 1 :]:
                if key in _OPTIONS and key in case.extra:
                    yield _Suspect((key,), _AFTER_CHECKS)


def _is_answer(key: str) -> bool:
    name = names.plain(key)
    return name in names.EXPECTED + names.TRUTHS or bool(_AN_ANSWER.fullmatch(name))


def _is_empty(value: Any) -> bool:
    """Exports write an empty list for a field that a case does not use."""
    return names.is_blank(value) or value in ([], {}, "[]", "{}")


def _refused_if(condition: bool) -> _Refused:
    return _Refused.IN_A_SUITE if condition else _Refused.NEVER


def _advice(path: tuple[str, ...], rows: Sequence[Row]) -> str:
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


def _misplaced_expected(values: dict[str, Any], case: Case) -> Iterator[_Suspect]:
    for key, value in values.items():
        # promptfoo's assertions often read a variable of this name.
        is_free = isinstance(value, list) or key not in ("vars", "checks")
        in_text = isinstance(value, str) and "\n" in value and _SWALLOWED_EXPECTED.search(value)
        if in_text or (is_free and "expected" in _last(value)):
            yield _misplaced(key, "expected", value, case)


def _misplaced(key: str, inner: str, value: Any, case: Case) -> _Suspect:
    """Whatever uses the input does not thereby read a check that has slipped into it."""
    place = f"the text of `{key}`" if isinstance(value, str) else f"`{key}`"
    cause = f"`{inner}` stands inside {place}, so its check would be lost. {_INDENT}"
    if key not in case.extra:
        part = "expected" if inner == "expected" else "checks"
        raise UsageError(f'{case.where}: {cause} If it is meant, set `fields = {{ {part} = "" }}`.')
    return _Suspect((key, inner), "{meant}", meant=cause)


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
    """An indent that is too deep puts a key in the last item of a list."""
    return _first(value[-1:] if isinstance(value, list) else value)


def _is_checks(value: Any) -> bool:
    kind = _first(value).get("type")
    return isinstance(kind, str) and _TYPES.fullmatch(kind) is not None


def _checks_inside(value: Any, is_yaml: bool) -> str | None:
    if isinstance(value, str):
        found = is_yaml and "type:" in value and _SWALLOWED_CHECKS.search(value)
        return found[1] if found else None
    inner = _last(value)
    for key in names.CHECKS:
        if key in inner and (_is_checks(inner[key]) or (is_yaml and key not in ("checks", "must"))):
            return key
    return None
