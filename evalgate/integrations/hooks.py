"""The pre-push hook: its script, and its place in husky, lefthook or pre-commit."""

import json
import re
import shlex
import sys
import textwrap
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml

from evalgate.environments.git import Repository
from evalgate.errors import UsageError
from evalgate.files import replace_file, writing

_MARKER = "# Written by `evalgate hook install`; `evalgate hook uninstall` removes it."
_EARLIER = "pre-push.before-evalgate"
# pre-commit moves the hook that it finds here, and goes on running it.
_UNDER_PRE_COMMIT = "pre-push.legacy"
_CALL = """\
set -- hook run {configs} -- "$@"
python={python}
if [ -x "$python" ]; then
    "$python" -P -m evalgate "$@"
elif command -v evalgate >/dev/null; then
    evalgate "$@"
else
    echo "evalgate is not installed, so this push was not checked." >&2
fi
"""
_SCRIPT = """\
#!/bin/sh
{marker}
refs=$(cat)
pushed() {{ [ -z "$refs" ] || printf '%s\\n' "$refs"; }}
hooks=$(dirname "$0")
if [ -x "$hooks/{earlier}" ]; then
    pushed | {run_earlier} "$@" || exit
fi
# pre-commit has taken over, and is about to run evalgate itself.
if [ -n "$PRE_COMMIT_RUNNING_LEGACY" ]; then
    grep -qs '^[ -]*id: evalgate' .pre-commit-config.yaml && exit 0
fi
pushed | {{
{call}}}
"""
# In the clone's git configuration: the interpreter that has evalgate.
PYTHON_SETTING = "evalgate.python"
_PYTHON = f"$(git config {PYTHON_SETTING} || true)"
# A place in a YAML document: keys, and positions in lists.
Place = Sequence[str | int]


def hook_path(repository: Repository) -> Path:
    """Where git looks, which heeds `core.hooksPath` and is shared by linked worktrees."""
    return repository.root / repository.git("rev-parse", "--git-path", "hooks") / "pre-push"


def call(folders: Iterable[str], python: str) -> str:
    """Shell lines that judge a push by the configurations in `folders`. `python` is shell too."""
    configs = shlex.join(word for each in dict.fromkeys(folders) for word in ("--config", each))
    return _CALL.format(configs=configs, python=python)


def folders_in(script: str) -> list[str]:
    found = re.search(r"^ *set -- hook run (.*) -- ", script, re.MULTILINE)
    return shlex.split(found[1])[1::2] if found else []


def text_of(file: Path) -> str:
    """Empty if there is none. Encoded the same way, it gives the very bytes back."""
    return file.read_bytes().decode(errors="surrogateescape") if file.is_file() else ""


def installed(hook: Path) -> Path | None:
    """Where our script is, if git or pre-commit runs it."""
    places = (hook, hook.with_name(_UNDER_PRE_COMMIT))
    return next((place for place in places if _is_ours(text_of(place))), None)


def earlier(hook: Path) -> Path:
    """Where the hook that ours replaced is kept."""
    return hook.with_name(_EARLIER)


def install(hook: Path, folders: Iterable[str]) -> bool:
    """In place of any other hook, which is kept. True if there is one."""
    kept = earlier(hook)
    if hook.exists() or hook.is_symlink():
        if kept.exists() and kept.read_bytes() != hook.read_bytes():
            raise UsageError(f"Both {hook} and {kept} exist. Merge them into the first.")
        hook.replace(kept)
    script = _SCRIPT.format(
        marker=_MARKER,
        earlier=_EARLIER,
        run_earlier=_how_to_run(kept),
        call=call(folders, shlex.quote(sys.executable)),
    )
    replace_file(hook, [script.encode(errors="surrogateescape")])
    hook.chmod(0o755)
    return kept.exists()


def uninstall(ours: Path) -> None:
    kept = earlier(ours)
    if kept.exists() or kept.is_symlink():
        kept.replace(ours)
    else:
        ours.unlink()


def _is_ours(script: str) -> bool:
    return script.startswith(f"#!/bin/sh\n{_MARKER}\nrefs=")


def _how_to_run(earlier: Path) -> str:
    # A script may pick its job by its own name, so a shell script keeps that.
    first_line = earlier.read_bytes().partition(b"\n")[0] if earlier.is_file() else b""
    if shell := re.fullmatch(
        rb"#! *((?:/[\w/]+/env +|/[\w/]+/)(?:ba|da)?sh(?: -\w+)?)\s*", first_line
    ):
        return f"""{shell[1].decode()} -c '. "${{0%/*}}/{_EARLIER}"' "$hooks/pre-push\""""
    return f'"$hooks/{_EARLIER}"'


@dataclass(frozen=True)
class Manager(ABC):
    name: ClassVar[str]
    # Words of the script that it gives git.
    signature: ClassVar[str]

    root: Path
    # What it reads to know what to run before a push.
    file: Path

    @classmethod
    @abstractmethod
    def find(cls, root: Path, hook: Path) -> Self | None:
        """If the repository uses it. `hook` is the file that git runs."""

    @abstractmethod
    def add(self, folders: Sequence[str]) -> None:
        """Besides any that it checks already."""

    @abstractmethod
    def remove(self) -> bool:
        """False if evalgate was not there."""

    def files(self) -> list[Path]:
        return [self.file]

    def is_run_by(self, hook: Path) -> bool:
        return self.signature in text_of(hook)

    def _edit(self, change: Callable[[str], str], wanted: Callable[[Any], bool], by: str) -> None:
        """The file is replaced only by text that says what was meant. `by` is the way by hand."""
        # A file that is invalid already is refused for that.
        self._settings()
        try:
            text = change(text_of(self.file))
            worked = wanted(_parsed(self.file, text))
        except (ValueError, LookupError, AttributeError, TypeError, yaml.YAMLError):
            worked = False
        if not worked:
            raise UsageError(f"evalgate cannot edit {self.file} as it is written. By hand, {by}")
        _write(self.file, text)

    def _settings(self) -> dict[str, Any]:
        try:
            return dict(_parsed(self.file, text_of(self.file)))
        except (ValueError, TypeError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"{self.file} cannot be read: {cause}. Correct it first.") from None


class Husky(Manager):
    name = "husky"
    signature = '. "$(dirname "$0")/h"'
    # First, as the user's lines may exit or read git's refs. They are handed the refs again.
    _LINES = (
        '{marker}\nif refs=$(cat) && [ -n "$refs" ]; then\n'
        "exec <<REFS\n$refs\nREFS\n"
        "printf '%s\\n' \"$refs\" | (\n{call}) || exit\nfi # evalgate\n"
    )
    _OURS = re.compile(rf"{re.escape(_MARKER)}\n.*?^fi # evalgate\n", re.DOTALL | re.MULTILINE)
    # Before version 9 it is the hook itself, and starts by loading husky.
    _PREAMBLE = re.compile(r"(#!.*\n)?(\s*(\.|source) .*husky\.sh.*\n)?")
    _NEW = "#!/usr/bin/env sh\n"

    @classmethod
    def find(cls, root: Path, hook: Path) -> Self | None:
        folders = [hook.parent.parent, hook.parent]
        found = next((each for each in folders if (each / "_/husky.sh").exists()), root / ".husky")
        return cls(root, found / "pre-push") if found.is_dir() else None

    def is_run_by(self, hook: Path) -> bool:
        return hook == self.file or super().is_run_by(hook)

    def add(self, folders: Sequence[str]) -> None:
        text = text_of(self.file) or self._NEW
        lines = self._LINES.format(
            marker=_MARKER, call=call([*folders_in(text), *folders], _PYTHON)
        )
        theirs = self._OURS.sub("", text)
        _write(self.file, self._PREAMBLE.sub(lambda start: start[0] + lines, theirs, count=1))
        if text == self._NEW:
            self.file.chmod(0o755)

    def remove(self) -> bool:
        theirs, found = self._OURS.subn("", text_of(self.file))
        if found and theirs == self._NEW:
            self.file.unlink()
        elif found:
            _write(self.file, theirs)
        return bool(found)


class Lefthook(Manager):
    """A script, since it skips a command when the checked-out branch has nothing to push."""

    name = "lefthook"
    signature = "call_lefthook"
    _SCRIPT = "evalgate.sh"
    _YAML = f"{_SCRIPT}:\n  runner: sh\n  use_stdin: true\n"
    _TOML = f'\n[pre-push.scripts."{_SCRIPT}"]\nrunner = "sh"\nuse_stdin = true\n'

    @classmethod
    def find(cls, root: Path, hook: Path) -> Self | None:
        files = (
            root / f"{stem}.{ending}"
            for ending in ("yml", "yaml", "toml", "json")
            for stem in ("lefthook", ".lefthook", ".config/lefthook")
        )
        return next((cls(root, file) for file in files if file.is_file()), None)

    def files(self) -> list[Path]:
        return [self.file, self._script()]

    def handles_pushes(self) -> bool:
        return "pre-push" in self._settings()

    def add(self, folders: Sequence[str]) -> None:
        script = self._script()
        lines = call([*folders_in(text_of(script)), *folders], _PYTHON)
        if not self._has_entry(self._settings()):
            by_hand = f"add this under `pre-push: scripts:`, and run this again:\n{self._YAML}"
            self._edit(self._with_entry, self._has_entry, by_hand)
        _write(script, f"#!/bin/sh\n{_MARKER}\n{lines}")
        script.chmod(0o755)

    def remove(self) -> bool:
        if found := self._has_entry(self._settings()):
            by_hand = f"take out `{self._SCRIPT}`."
            self._edit(self._without_entry, lambda now: not self._has_entry(now), by_hand)
        self._script().unlink(missing_ok=True)
        return found

    def _script(self) -> Path:
        folder = str(self._settings().get("source_dir", ".lefthook"))
        return self.root / folder / "pre-push" / self._SCRIPT

    def _has_entry(self, settings: Any) -> bool:
        return self._SCRIPT in ((settings.get("pre-push") or {}).get("scripts") or {})

    def _with_entry(self, text: str) -> str:
        if self.file.suffix == ".toml":
            return text + self._TOML
        if self.file.suffix != ".json":
            return with_entry(text, ["pre-push", "scripts"], self._YAML)
        settings = json.loads(text)
        scripts = settings.setdefault("pre-push", {}).setdefault("scripts", {})
        scripts |= yaml.safe_load(self._YAML)
        return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"

    def _without_entry(self, text: str) -> str:
        if self.file.suffix == ".toml":
            return text.replace(self._TOML, "")
        if self.file.suffix != ".json":
            return without_entry(text, ["pre-push", "scripts", self._SCRIPT])
        settings = json.loads(text)
        del settings["pre-push"]["scripts"][self._SCRIPT]
        return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


class PreCommit(Manager):
    name = "pre-commit"
    signature = "File generated by pre-commit"
    _ENTRY = """\
- repo: local
  hooks:
    - id: evalgate
      name: evalgate
      language: system
      stages: [pre-push]
      pass_filenames: false
      always_run: true
      verbose: true
      entry: sh -c
      args:
        - |
"""

    @classmethod
    def find(cls, root: Path, hook: Path) -> Self | None:
        file = root / ".pre-commit-config.yaml"
        return cls(root, file) if file.is_file() else None

    def add(self, folders: Sequence[str]) -> None:
        text = text_of(self.file)
        if re.search(r"\bid: [\"']?evalgate\b", text) and _MARKER not in text:
            # The published hook, or one that the user wrote.
            return
        lines = f"{_MARKER}\n{call([*folders_in(text), *folders], _PYTHON)}"
        entry = self._ENTRY + textwrap.indent(lines, " " * 10)
        self._edit(
            lambda text: with_entry(self._without_entry(text), ["repos"], entry),
            lambda now: bool(self._place(now)),
            f"add this under `repos:`\n{entry}",
        )

    def remove(self) -> bool:
        if found := _MARKER in text_of(self.file):
            by_hand = "take out the hook `evalgate`."
            self._edit(self._without_entry, lambda now: not self._place(now), by_hand)
        return found

    def _place(self, settings: Any) -> list[str | int] | None:
        for number, repo in enumerate(settings.get("repos") or ()):
            for position, hook in enumerate(repo.get("hooks") or ()):
                if hook.get("id") == "evalgate":
                    alone = len(repo["hooks"]) == 1
                    return ["repos", number] if alone else ["repos", number, "hooks", position]
        return None

    def _without_entry(self, text: str) -> str:
        if place := self._place(_parsed(self.file, text)):
            text = without_entry(text, place)
        return text if "repos" in _parsed(self.file, text) else f"{text}repos: []\n"


def managers_of(root: Path, hook: Path, theirs: Path) -> list[Manager]:
    """Those that the repository uses, starting with any that the script `theirs` runs."""
    found = filter(None, (kind.find(root, hook) for kind in (Husky, Lefthook, PreCommit)))
    return sorted(found, key=lambda manager: not manager.is_run_by(theirs))


def _parsed(file: Path, text: str) -> Any:
    readers = {".toml": tomllib.loads, ".json": json.loads}
    return readers.get(file.suffix, yaml.safe_load)(text) or {}


def _write(file: Path, text: str) -> None:
    """In place, as the file may be a link or have a mode of its own."""
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="surrogateescape"))


def with_entry(text: str, keys: Sequence[str], entry: str) -> str:
    """`entry` becomes the last of the mapping or list at `keys`, which are added as needed.

    Every other line stays as it was typed. Like `without_entry`, it raises ValueError or YAMLError
    for a file that is written in a way that it cannot follow.
    """
    lines = _lines(text)
    key, node, missing = None, yaml.compose("".join(lines)), [*keys]
    while missing and (found := _child(node, missing[0])):
        key, node = found
        del missing[0]
    for name in reversed(missing):
        entry = f"{name}:\n{textwrap.indent(entry, '  ')}"
    if node is None:
        at, column = len(lines), 0
    elif key and not node.value:
        at, column = key.start_mark.line + 1, key.start_mark.column + 2
        line = lines[at - 1]
        if node.end_mark.column > node.start_mark.column:
            lines[at - 1] = line[: node.start_mark.column].rstrip() + line[node.end_mark.column :]
    else:
        at, column = _end(node, lines), node.start_mark.column
    newline = "\r\n" if "\r\n" in text else "\n"
    lines.insert(at, textwrap.indent(entry, " " * column).replace("\n", newline))
    return "".join(lines)


def without_entry(text: str, place: Place) -> str:
    """What held nothing else goes with it."""
    lines = _lines(text)
    node, first, last = yaml.compose("".join(lines)), 0, 0
    for depth, step in enumerate(place):
        found = _child(node, step)
        if not (found and isinstance(node, yaml.CollectionNode)) or node.flow_style:
            raise ValueError(place)
        has_others = depth == 0 or len(node.value) > 1
        key, node = found
        if has_others:
            first, last = key.start_mark.line, _end(node, lines)
    return "".join(lines[:first] + lines[last:])


def _lines(text: str) -> list[str]:
    return (text if text.endswith("\n") or not text else f"{text}\n").splitlines(keepends=True)


def _child(node: yaml.Node | None, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """The node at which it starts, and its value."""
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
        return node.value[step], node.value[step]
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((pair for pair in pairs if pair[0].value == step), None)


def _end(node: yaml.Node, lines: list[str]) -> int:
    """The line after its last. Its own mark is at whatever follows, past any comments."""
    end = node.end_mark.line + bool(getattr(node, "flow_style", False))
    while not lines[end - 1].strip() or lines[end - 1].lstrip().startswith("#"):
        end -= 1
    return end
