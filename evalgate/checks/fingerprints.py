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
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.checks.planning import fingerprinted_checks
from evalgate.checks.rubrics import judge_preamble, read_rubric
from evalgate.config.checks import (
    AnyCheck,
    CommandCheck,
    Json,
    Judge,
    PythonCheck,
    Similarity,
    ToolCalled,
)
from evalgate.config.loading import read_text
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings
from evalgate.errors import UsageError
from evalgate.files import existing, module_paths
from evalgate.records.cases import Case, Turn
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
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def fingerprints(suite: Suite, cases: Sequence[Case], folder: Path) -> dict[str, str]:
    """Where code or the target reads a documentation field, a `+` and its digest follow."""
    fingerprinter = _Fingerprinter(suite, folder)
    return {case.id: fingerprinter.fingerprint(case) for case in cases}


def own_files(suite: Suite, cases: Sequence[Case], folder: Path) -> set[str]:
    """The files that the checks and the judge read, relative to `folder`."""
    fingerprinter = _Fingerprinter(suite, folder)
    parts: list[Case | Turn] = [*cases, *(turn for case in cases for turn in case.turns)]
    for check in (*suite.checks, *(check for part in parts for check in part.checks)):
        fingerprinter.describe(check)
    fingerprinter.files.update(image.path for case in cases for image in case.images if image.path)
    given = {file for case in cases for file in case.files.values() if isinstance(file, Path)}
    fingerprinter.files.update(os.path.relpath(file, folder.resolve()) for file in given)
    if suite.judge and suite.judge.system_file:
        fingerprinter.files.add(suite.judge.system_file)
    return {Path(os.path.relpath(folder / name, folder)).as_posix() for name in fingerprinter.files}


def cases_that_name(
    paths: Collection[str], suite: Suite, cases: Sequence[Case], folder: Path
) -> set[str]:
    """Finds the cases with a check whose code names one of these files, or the folder of one."""
    if not paths:
        return set()
    names = {part for path in paths for part in Path(path).parts[-2:]}
    fingerprinter = _Fingerprinter(suite, folder)

    def names_one(checks: Sequence[AnyCheck]) -> bool:
        return any(not names.isdisjoint(fingerprinter.describe(check).names) for check in checks)

    if names_one(suite.checks):
        return {case.id for case in cases}
    return {c.id for c in cases if names_one(c.checks) or any(names_one(t.checks) for t in c.turns)}


def judge_fingerprint(suite: Suite, check: Judge, folder: Path) -> str:
    """Of the rubric and of what the judge is told, but not its key, price or address."""
    parts: dict[str, Any] = {"scale": check.scale and [*check.scale, check.passing_score]}
    with suppress(UsageError):
        parts["rubric"] = read_rubric(check, folder).source
        if judge := suite.judge:
            parts |= {"model": judge.model, "params": judge.params}
            parts["system"] = judge_preamble(judge, folder)
    return _digest({name: part for name, part in parts.items() if part})


def _digest(value: object) -> str:
    text = _encode(value).replace("\\r\\n", "\\n")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Described(NamedTuple):
    digest: str
    # The case's fields that its templates name.
    fields: list[str]
    # The documentation fields that its code mentions.
    mentions: frozenset[str]
    # The words in its code that may be the names of files or folders.
    names: frozenset[str]


class _Fingerprinter:
    def __init__(self, suite: Suite, folder: Path) -> None:
        self.files: set[str | Path] = set()
        self._suite = suite
        self._folder = folder
        self._described: dict[int, _Described] = {}
        self._sources: dict[object, str] = {}
        self._mentions: dict[str, frozenset[str]] = {}
        self._names: dict[object, frozenset[str]] = {}

    def fingerprint(self, case: Case) -> str:
        checks = [self.describe(check) for check in fingerprinted_checks(case, self._suite)]
        fields = {
            name: value
            for name, value in case.extra.items()
            if name.casefold() not in _DOCUMENTATION and value not in (None, "")
        }
        for check in checks:
            for name in check.fields:
                with suppress(MissingField):
                    fields[name] = lookup(case.variables(), name)
        parts = [case.input, case.expected, fields, sorted({check.digest for check in checks})]
        parts += [image.digest for image in case.images]
        parts += [[name, self._content(case.files[name])] for name in sorted(case.files)]
        for turn in case.turns:
            of_turn = [self.describe(check) for check in turn.checks]
            parts.append([turn.user, turn.expected, sorted({check.digest for check in of_turn})])
            checks += of_turn
        digest = _digest(parts)
        read = {
            name: value
            for name, value in case.extra.items()
            if name not in fields
            and value not in (None, "")
            and name.casefold() in self._sent_to_target.union(*(c.mentions for c in checks))
        }
        return f"{digest}+{_digest(read)}" if read else digest

    def _content(self, source: Path | str) -> str:
        """Return a digest of one of a case's `files`, which many cases may share."""
        if isinstance(source, Path) and source not in self._sources:
            with suppress(OSError):
                content = source.read_bytes().replace(b"\r\n", b"\n")
                self._sources[source] = hashlib.sha256(content).hexdigest()
        return self._sources.get(source, "") if isinstance(source, Path) else source

    @cached_property
    def _sent_to_target(self) -> frozenset[str]:
        """The fields that the target's settings and prompts name."""
        target = self._suite.target
        templates = [_encode(target.model_dump())]
        for name in () if target.runs_code else target.files():
            with suppress(UsageError):
                templates.append(read_text(self._folder, name))
        names = placeholders("\n".join(templates))
        if isinstance(target, ModelSettings):
            from evalgate.targets.prompt import fields_sent

            # Template logic reads fields too, and no placeholder shows those.
            with suppress(UsageError):
                names += fields_sent(target, self._folder)
        return frozenset(name.partition(".")[0].casefold() for name in names)

    def describe(self, check: AnyCheck) -> _Described:
        if id(check) not in self._described:
            # With defaults left out, a release that adds an option changes no fingerprint.
            immaterial = {"python", "metric" if isinstance(check, ToolCalled) else "name"}
            settings = check.model_dump(by_alias=True, exclude_defaults=True, exclude=immaterial)
            settings |= self._referred_to(check)
            settings = {name: part for name, part in settings.items() if part is not None}
            fields = placeholders(json.dumps(settings, ensure_ascii=False, default=str))
            mentions = self._mentions.get(getattr(check, "function", ""), frozenset())
            code = getattr(check, "function", None) or tuple(getattr(check, "argv", ()))
            names = self._names.get(code, frozenset())
            self._described[id(check)] = _Described(_digest(settings), fields, mentions, names)
        return self._described[id(check)]

    def _referred_to(self, check: AnyCheck) -> dict[str, Any]:
        """Contents in place of the names of files and models."""
        match check:
            case Json(schema_file=str(name)):
                self.files.add(name)
                with suppress(UsageError, ValueError):
                    schema = json.loads(read_text(self._folder, name))
                    return {"schema": schema, "schema_file": None}
            case Judge():
                self.files.update(filter(None, [check.rubric_file]))
                with suppress(UsageError):
                    rubric = read_rubric(check, self._folder)
                    return {
                        "rubric": rubric.source,
                        "rubric_file": None,
                        "value": rubric.reference,
                        "judge": judge_fingerprint(self._suite, check, self._folder),
                    }
            case Similarity() if self._suite.embeddings:
                return {"model": self._suite.embeddings.model}
            case PythonCheck():
                return {"source": self._function(check.function)}
            case CommandCheck():
                return {"source": self._scripts(tuple(check.argv))}
        return {}

    def _function(self, function: str) -> str:
        from evalgate.checks.reach import reach

        if function not in self._sources:
            statements, files, _ = reach(self._folder, function)
            self.files |= {path.absolute() for path in files}
            self._sources[function] = _digest(statements)
            words = re.findall(r"(?<=['{])\w+(?=['}])", " ".join(statements).casefold())
            self._mentions[function] = frozenset(_DOCUMENTATION.intersection(words))
            texts = _TEXT_IN_CODE.findall(_KEY_IN_CODE.sub("", " ".join(statements)))
            self._names[function] = frozenset(part for text in texts for part in text.split("/"))
        return self._sources[function]

    def _scripts(self, argv: tuple[str, ...]) -> str:
        if argv not in self._sources:
            words = [*argv, *(word for part in argv for word in part.split())]
            names = {word.partition("::")[0] for word in words}
            for flag, module in pairwise(words):
                names.update(module_paths(module) if flag == "-m" else ())
            scripts, named = {}, set[str]()
            for name in filter(self._in_project, existing(self._folder, names)):
                # A binary is built, and differs from machine to machine.
                if b"\0" not in (content := (self._folder / name).read_bytes()):
                    scripts[name] = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
                    named.update(_FILE_IN_SCRIPT.findall(content.decode(errors="replace")))
            self._names[argv] = frozenset(named)
            self.files.update(scripts)
            self._sources[argv] = _digest(scripts)
        return self._sources[argv]

    def _in_project(self, name: str) -> bool:
        """An installed tool is not, though it may sit in the project's folder."""
        path = Path(name)
        in_environment = (self._folder / path.parent.parent / "pyvenv.cfg").exists()
        return not (path.is_absolute() or in_environment or "node_modules" in path.parts)
