"""The pre-push hook: its script, and its place in husky, lefthook or pre-commit."""

import json
import os
import re
import shlex
import sys
import textwrap
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import yaml

from evalgate.environments.git import Repository
from evalgate.errors import UsageError
from evalgate.files import existing, replace_file, writing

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
_SHELL_SCRIPT = re.compile(r"#! *((?:/[\w/]+/env +|/[\w/]+/)(?:ba|da)?sh(?: -\w+)?)\s*$", re.M)
_LEFTHOOK_FILES = [
    f"{stem}.{ending}"
    for ending in ("yml", "yaml", "toml", "json")
    for stem in ("lefthook", ".lefthook", ".config/lefthook")
]
# A place in a YAML document: keys, and positions in lists.
Place = Sequence[str | int]


class Hook:
    """The file that git runs before a push."""

    def __init__(self, repository: Repository) -> None:
        self._root = repository.root
        # This heeds `core.hooksPath`, and is shared by linked worktrees.
        self.path = self._root / repository.git("rev-parse", "--git-path", "hooks") / "pre-push"
        self._earlier = self.path.with_name(_EARLIER)
        places = (self.path, self.path.with_name(_UNDER_PRE_COMMIT))
        start = f"#!/bin/sh\n{_MARKER}\nrefs="
        # Where our script was found, if git or pre-commit runs it, and what it checks.
        self.ours = next((place for place in places if _text_of(place).startswith(start)), None)
        self.folders = _folders_in(_text_of(self.ours)) if self.ours else []
        # What git would run if our script were not in the way.
        self.theirs = self._earlier if self.ours == self.path else self.path

    def managers(self) -> list["Manager"]:
        """Those that the repository uses, starting with any that the user's own hook runs."""
        root, near = self._root, (self.path.parent.parent, self.path.parent)
        husky = next((each for each in near if (each / "_/husky.sh").exists()), root / ".husky")
        found: list[Manager] = [Husky(husky / "pre-push")] if husky.is_dir() else []
        found += [Lefthook(root / name, root) for name in existing(root, _LEFTHOOK_FILES)[:1]]
        found += [PreCommit(root / name) for name in existing(root, [".pre-commit-config.yaml"])]
        return sorted(found, key=lambda manager: not manager.is_run_by(self.theirs))

    def runs_evalgate(self) -> bool:
        active = (manager for manager in self.managers() if manager.is_run_by(self.path))
        return bool(self.ours) or any("evalgate" in _text_of(each.file) for each in active)

    def install(self, folders: Sequence[str]) -> bool:
        """Writes our script in place of any other hook, which is kept. True if there is one."""
        hook, kept = self.path, self._earlier
        if os.path.lexists(hook):
            if kept.exists() and kept.read_bytes() != hook.read_bytes():
                raise UsageError(f"Both {hook} and {kept} exist. Merge them into the first.")
            hook.replace(kept)
        run_earlier = f'"$hooks/{_EARLIER}"'
        # A script may pick its job by its own name, so a shell script keeps that.
        if shell := _SHELL_SCRIPT.match(_text_of(kept)):
            run_earlier = f"""{shell[1]} -c '. "${{0%/*}}/{_EARLIER}"' "$hooks/pre-push\""""
        call = _call(folders, shlex.quote(sys.executable))
        script = _SCRIPT.format(
            marker=_MARKER, earlier=_EARLIER, run_earlier=run_earlier, call=call
        )
        replace_file(hook, [script.encode(errors="surrogateescape")])
        hook.chmod(0o755)
        return kept.exists()

    def uninstall(self) -> None:
        if self.ours and os.path.lexists(self._earlier):
            self._earlier.replace(self.ours)
        elif self.ours:
            self.ours.unlink()


@dataclass(frozen=True)
class Manager(ABC):
    name: ClassVar[str]
    # Words of the script that it gives git.
    signature: ClassVar[str]

    # What it reads to know what to run before a push.
    file: Path

    @abstractmethod
    def add(self, folders: Sequence[str]) -> list[Path]:
        """Has it check these folders too, and returns the files that the user must commit."""

    @abstractmethod
    def remove(self) -> bool:
        """Takes evalgate out, and returns whether it was there."""

    def is_run_by(self, hook: Path) -> bool:
        return hook == self.file or self.signature in _text_of(hook)

    def would_disable(self, hook: Path) -> bool:
        """Whether adding evalgate to it would keep this hook of the user's from running."""
        return False

    def _edit(self, change: Callable[[str], str], wanted: Callable[[Any], Any], by: str) -> None:
        """The file is replaced only by text that says what was meant. `by` is the way by hand."""
        # A file that is invalid already is refused for that.
        self._settings()
        with suppress(ValueError, LookupError, AttributeError, TypeError, yaml.YAMLError):
            text = change(_text_of(self.file))
            if wanted(_parsed(self.file, text)):
                _write(self.file, text)
                return
        raise UsageError(f"evalgate cannot edit {self.file} as it is written. By hand, {by}")

    def _settings(self) -> dict[str, Any]:
        try:
            return dict(_parsed(self.file, _text_of(self.file)))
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

    def add(self, folders: Sequence[str]) -> list[Path]:
        text = _text_of(self.file) or self._NEW
        lines = self._LINES.format(marker=_MARKER, call=_call([*_folders_in(text), *folders]))
        theirs = self._OURS.sub("", text)
        _write(self.file, self._PREAMBLE.sub(lambda start: start[0] + lines, theirs, count=1))
        if text == self._NEW:
            self.file.chmod(0o755)
        return [self.file]

    def remove(self) -> bool:
        theirs, found = self._OURS.subn("", _text_of(self.file))
        if found and theirs == self._NEW:
            self.file.unlink()
        elif found:
            _write(self.file, theirs)
        return bool(found)


@dataclass(frozen=True)
class Lefthook(Manager):
    """It gets a script, since it skips a command when the current branch has nothing to push."""

    root: Path

    name = "lefthook"
    signature = "call_lefthook"
    _SCRIPT = "evalgate.sh"
    _YAML = f"{_SCRIPT}:\n  runner: sh\n  use_stdin: true\n"
    _TOML = f'\n[pre-push.scripts."{_SCRIPT}"]\nrunner = "sh"\nuse_stdin = true\n'

    def would_disable(self, hook: Path) -> bool:
        """Once it is told of pushes, it moves the user's own hook aside, and never runs it."""
        return "pre-push" not in self._settings() and hook.exists() and not self.is_run_by(hook)

    def add(self, folders: Sequence[str]) -> list[Path]:
        if not self._has_entry(self._settings()):
            by_hand = f"add this under `pre-push: scripts:`, and run this again:\n{self._YAML}"
            self._edit(self._with_entry, self._has_entry, by_hand)
        script = self._script()
        _write(script, f"#!/bin/sh\n{_MARKER}\n{_call([*_folders_in(_text_of(script)), *folders])}")
        script.chmod(0o755)
        return [self.file, script]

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
            return _yaml_with(text, ["pre-push", "scripts"], self._YAML)
        settings = json.loads(text)
        scripts = settings.setdefault("pre-push", {}).setdefault("scripts", {})
        scripts |= yaml.safe_load(self._YAML)
        return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"

    def _without_entry(self, text: str) -> str:
        if self.file.suffix == ".toml":
            return text.replace(self._TOML, "")
        if self.file.suffix != ".json":
            return _yaml_without(text, ["pre-push", "scripts", self._SCRIPT])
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

    def add(self, folders: Sequence[str]) -> list[Path]:
        text = _text_of(self.file)
        # The published hook, or one that the user wrote, is left as it is.
        if _MARKER in text or not re.search(r"\bid: [\"']?evalgate\b", text):
            lines = f"{_MARKER}\n{_call([*_folders_in(text), *folders])}"
            entry = self._ENTRY + textwrap.indent(lines, " " * 10)
            self._edit(
                lambda text: _yaml_with(self._without_entry(text), ["repos"], entry),
                self._place,
                f"add this under `repos:`\n{entry}",
            )
        return [self.file]

    def remove(self) -> bool:
        if found := _MARKER in _text_of(self.file):
            by_hand = "take out the hook `evalgate`."
            self._edit(self._without_entry, lambda now: not self._place(now), by_hand)
        return found

    def _place(self, settings: Any) -> Place | None:
        for number, repo in enumerate(settings.get("repos") or ()):
            for position, hook in enumerate(repo.get("hooks") or ()):
                if hook.get("id") == "evalgate":
                    alone = len(repo["hooks"]) == 1
                    return ["repos", number] if alone else ["repos", number, "hooks", position]
        return None

    def _without_entry(self, text: str) -> str:
        if place := self._place(_parsed(self.file, text)):
            text = _yaml_without(text, place)
        return text if "repos" in _parsed(self.file, text) else f"{text}repos: []\n"


def _call(folders: Sequence[str], python: str = _PYTHON) -> str:
    """Shell lines that judge a push by the configurations in `folders`. `python` is shell too."""
    configs = shlex.join(word for each in dict.fromkeys(folders) for word in ("--config", each))
    return _CALL.format(configs=configs, python=python)


def _folders_in(script: str) -> list[str]:
    found = re.search(r"^ *set -- hook run (.*) -- ", script, re.MULTILINE)
    return shlex.split(found[1])[1::2] if found else []


def _text_of(file: Path) -> str:
    """It is empty for a missing file. Encoded the same way, it gives the very bytes back."""
    return file.read_bytes().decode(errors="surrogateescape") if file.is_file() else ""


def _parsed(file: Path, text: str) -> Any:
    readers = {".toml": tomllib.loads, ".json": json.loads}
    return readers.get(file.suffix, yaml.safe_load)(text) or {}


def _write(file: Path, text: str) -> None:
    """Writes in place, as the file may be a link or have a mode of its own."""
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="surrogateescape"))


def _yaml_with(text: str, keys: Sequence[str], entry: str) -> str:
    """`entry` becomes the last of the mapping or list at `keys`, which are added as needed.

    Every other line stays as it was typed. Like `_yaml_without`, it raises ValueError or YAMLError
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


def _yaml_without(text: str, place: Place) -> str:
    """Takes out the entry at `place`, with any key above it that held nothing else."""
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
    """The node at which an entry starts, and its value."""
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
        return node.value[step], node.value[step]
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((pair for pair in pairs if pair[0].value == step), None)


def _end(node: yaml.Node, lines: list[str]) -> int:
    """The line after a node's last. Its own mark is at whatever follows, past any comments."""
    end = node.end_mark.line + bool(getattr(node, "flow_style", False))
    while not lines[end - 1].strip() or lines[end - 1].lstrip().startswith("#"):
        end -= 1
    return end
