"""What makes a case the same case: its input, its expectation and how it is graded.

Fingerprints are committed in baselines, so nothing here may vary with the release, the machine
or the version of Python. Nothing is imported or called, and a missing file is no error, since
this also reads other commits.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.checks.planning import checks_of
from evalgate.checks.rubrics import judge_preamble, read_rubric
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck
from evalgate.config.loading import read_text
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings
from evalgate.errors import UsageError
from evalgate.files import existing, module_paths
from evalgate.records.cases import Case
from evalgate.targets.prompt import fields_sent
from evalgate.templates import MissingField, lookup, placeholders

_DOCUMENTATION = {
    *("comment", "comments", "note", "notes", "description"),
    *("source", "source_file", "actual_output"),
}
# In the form that `reach` gives code: a string, and one that is a key or a name and so no path.
_TEXT_IN_CODE = re.compile(r"'([^']*)'")
_KEY_IN_CODE = re.compile(
    r"\b(slice|id|attr|arg|name)='[^']*'|args=\['\w+'[^\]]*\],func=Attribute\(attr='get'"
)
_FILE_IN_SCRIPT = re.compile(r"[\w\-]+(?:\.[\w\-]+)+|[\w\-]+(?=/)")
# A bare `expected` counts as one of these, whichever check grades it, so that the fingerprints in
# committed baselines stay valid.
_BARE_TEXT = kinds.Contains.model_construct(type="contains")
_BARE_OBJECT = kinds.Json.model_construct(type="json")
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def fingerprints(suite: Suite, cases: Sequence[Case], folder: Path) -> dict[str, str]:
    """Return each case's fingerprint, by its id.

    Where code or the target reads a documentation field, a `+` and that field's digest follow.
    """
    reader = _Reader(suite, folder)
    return {case.id: _fingerprint(case, suite, reader) for case in cases}


def own_files(suite: Suite, cases: Sequence[Case], folder: Path) -> set[str]:
    """Return the files that the checks, the judge and the cases read, relative to `folder`."""
    reader = _Reader(suite, folder)
    checks = [*suite.checks, *(check for case in cases for check in checks_of(case, suite))]
    files = {file for check in checks for file in reader.describe(check).sources.files}
    files.update(image.path for case in cases for image in case.images if image.path)
    given = {file for case in cases for file in case.files.values() if isinstance(file, Path)}
    files.update(os.path.relpath(file, folder.resolve()) for file in given)
    if suite.judge and suite.judge.system_file:
        files.add(suite.judge.system_file)
    return {Path(os.path.relpath(folder / name, folder)).as_posix() for name in files}


def cases_that_name(
    paths: Collection[str], suite: Suite, cases: Sequence[Case], folder: Path
) -> set[str]:
    """Find the cases with a check whose code names one of these files, or the folder of one."""
    names = {part for path in paths for part in Path(path).parts[-2:]}
    reader = _Reader(suite, folder)
    return {
        case.id
        for case in cases
        for check in checks_of(case, suite)
        if names and not names.isdisjoint(reader.describe(check).sources.names)
    }


def judge_fingerprint(check: kinds.Judge, judge: ModelSettings | None, folder: Path) -> str:
    """Digest the rubric and what the judge is told, but not its key, price or address."""
    parts: dict[str, Any] = {"scale": check.scale and [*check.scale, check.passing_score]}
    with suppress(UsageError):
        parts["rubric"] = read_rubric(check, folder).source
        if judge:
            parts |= {"model": judge.model, "params": judge.params}
            parts["system"] = judge_preamble(judge, folder)
    return _digest({name: part for name, part in parts.items() if part})


def _digest(value: object) -> str:
    text = _encode(value).replace("\\r\\n", "\\n")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _file_digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


class _Sources(NamedTuple):
    """What a check refers to outside its own settings."""

    # Contents, which take the place of the names of files and models among the settings.
    settings: dict[str, Any] = {}
    files: Collection[str | Path] = ()
    # The documentation fields that its code mentions.
    mentions: Collection[str] = ()
    # The words in its code that may be the names of files or folders.
    names: Collection[str] = ()


class _Described(NamedTuple):
    digest: str
    # The case's fields that its templates name.
    fields: list[str]
    sources: _Sources


class _Reader:
    """Reads each check, function, script and file once, however many cases share it."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        self._suite, self._folder = suite, folder
        self._described: dict[int, _Described] = {}
        self._function = cache(partial(_function, folder))
        self._scripts = cache(partial(_scripts, folder))
        self.content = cache(_content)
        self.fields_sent = cache(partial(_fields_sent, suite, folder))

    def describe(self, check: AnyCheck) -> _Described:
        if id(check) not in self._described:
            # With defaults left out, a release that adds an option changes no fingerprint.
            immaterial = {"python", "metric" if check.type == "tool_call" else "name"}
            settings = check.model_dump(by_alias=True, exclude_defaults=True, exclude=immaterial)
            sources = self._sources(check)
            settings |= sources.settings
            settings = {name: part for name, part in settings.items() if part is not None}
            fields = placeholders(json.dumps(settings, ensure_ascii=False, default=str))
            self._described[id(check)] = _Described(_digest(settings), fields, sources)
        return self._described[id(check)]

    def _sources(self, check: AnyCheck) -> _Sources:
        contents: dict[str, Any] = {}
        match check:
            case kinds.Json(schema_file=str(name)):
                with suppress(UsageError, ValueError):
                    schema = json.loads(read_text(self._folder, name))
                    contents = {"schema": schema, "schema_file": None}
                return _Sources(contents, [name])
            case kinds.Judge():
                with suppress(UsageError):
                    rubric = read_rubric(check, self._folder)
                    contents = {"rubric": rubric.source, "rubric_file": None}
                    contents["value"] = rubric.reference
                    contents["judge"] = judge_fingerprint(check, self._suite.judge, self._folder)
                return _Sources(contents, [check.rubric_file] if check.rubric_file else [])
            case kinds.Similarity() if self._suite.embeddings:
                return _Sources({"model": self._suite.embeddings.model})
            case kinds.PythonCheck():
                return self._function(check.function)
            case kinds.CommandCheck():
                return self._scripts(*check.argv)
        return _Sources()


def _fingerprint(case: Case, suite: Suite, reader: _Reader) -> str:
    written = suite.checks + case.checks
    if not written and case.expected is not None:
        written = (_BARE_OBJECT if isinstance(case.expected, dict) else _BARE_TEXT,)
    checks = [reader.describe(check) for check in written]
    extra = {name: value for name, value in case.extra.items() if value not in (None, "")}
    fields = {name: extra[name] for name in extra if name.casefold() not in _DOCUMENTATION}
    for name in (name for check in checks for name in check.fields):
        with suppress(MissingField):
            fields[name] = lookup(case.variables(), name)
    parts = [case.input, case.expected, fields, sorted({check.digest for check in checks})]
    parts += [image.digest for image in case.images]
    parts += [[name, reader.content(case.files[name])] for name in sorted(case.files)]
    for turn in case.turns:
        of_turn = [reader.describe(check) for check in turn.checks]
        parts.append([turn.user, turn.expected, sorted({check.digest for check in of_turn})])
        checks += of_turn
    read = {
        name: extra[name]
        for name in extra.keys() - fields.keys()
        if name.casefold() in reader.fields_sent().union(*(c.sources.mentions for c in checks))
    }
    return f"{_digest(parts)}+{_digest(read)}" if read else _digest(parts)


def _content(source: Path | str) -> str:
    """Return what stands for one of a case's `files`: its text, or the digest of its file."""
    with suppress(OSError):
        return _file_digest(source.read_bytes()) if isinstance(source, Path) else source
    return ""


def _fields_sent(suite: Suite, folder: Path) -> set[str]:
    """Return the fields that the target's settings and prompts name."""
    target = suite.target
    templates = [_encode(target.model_dump())]
    for name in () if target.runs_code else target.files():
        with suppress(UsageError):
            templates.append(read_text(folder, name))
    names = placeholders("\n".join(templates))
    if isinstance(target, ModelSettings):
        # Template logic reads fields too, and no placeholder shows those.
        with suppress(UsageError):
            names += fields_sent(target, folder)
    return {name.partition(".")[0].casefold() for name in names}


def _function(folder: Path, function: str) -> _Sources:
    from evalgate.checks.reach import reach

    reached = reach(folder, function)
    code = " ".join(reached.statements)
    words = re.findall(r"(?<=['{])\w+(?=['}])", code.casefold())
    texts = _TEXT_IN_CODE.findall(_KEY_IN_CODE.sub("", code))
    return _Sources(
        {"source": _digest(reached.statements)},
        files={path.absolute() for path in reached.files},
        mentions=_DOCUMENTATION.intersection(words),
        names={part for text in texts for part in text.split("/")},
    )


def _scripts(folder: Path, *argv: str) -> _Sources:
    words = [*argv, *(word for part in argv for word in part.split())]
    paths = {word.partition("::")[0] for word in words}
    for flag, module in pairwise(words):
        paths.update(module_paths(module) if flag == "-m" else ())
    scripts, names = {}, set[str]()
    for name in existing(folder, paths):
        path = Path(name)
        # An installed tool is no part of the project, though it may sit in the project's folder.
        in_environment = (folder / path.parent.parent / "pyvenv.cfg").exists()
        if path.is_absolute() or in_environment or "node_modules" in path.parts:
            continue
        # A binary is built, and differs from machine to machine.
        if b"\0" not in (content := (folder / name).read_bytes()):
            scripts[name] = _file_digest(content)
            names.update(_FILE_IN_SCRIPT.findall(content.decode(errors="replace")))
    return _Sources({"source": _digest(scripts)}, files=scripts, names=names)
