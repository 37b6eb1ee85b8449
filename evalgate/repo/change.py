"""A change cut into parts, any choice of which can be laid over a checkout of its base."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from evalgate.environments.env_files import is_env_file
from evalgate.errors import UsageError
from evalgate.records.results import Cause
from evalgate.redaction import excerpt

# Comparing takes quadratic time, so a larger file is one part, and so is a larger hunk.
_MOST_BYTES, _MOST_LINES = 200_000, 400
# A new file counts as a deleted one renamed, if they share this much of their words.
_RENAMED = 0.5
_LONGEST_DIFF = 2000


class ChangePart(NamedTuple):
    """The lines `old` of a file give way to the lines `new`, both counted from 0.

    A part with neither is what lines do not say: that the file exists, its mode, its line endings,
    or all of its content if it is not text.
    """

    path: str
    old: range = range(0)
    new: range = range(0)


# Lines that were changed together, with one part for each.
Hunk = tuple[ChangePart, ...]


class _Text(NamedTuple):
    lines: list[bytes]
    mode: int

    @property
    def bare(self) -> list[bytes]:
        return [line.rstrip(b"\r\n") for line in self.lines]


class _EditedFile:
    def __init__(self, path: str, old_path: str | None, before: _Text, after: _Text) -> None:
        """`old_path` differs after a rename, and is None for a new file."""
        self.path, self.old_path, self.before, self.after = path, old_path, before, after
        self.hunks: list[Hunk] = []
        self._whole = ChangePart(path)
        # Each stretch of the file, after the part that decides which side it is taken from.
        self._stretches: list[tuple[ChangePart, range, range]] = []
        for kind, *ends in SequenceMatcher(None, before.bare, after.bare).get_opcodes():
            old, new = range(*ends[:2]), range(*ends[2:])
            if kind == "equal":
                self._stretches.append((self._whole, old, new))
            else:
                self.hunks.append((*self._by_line(old, new),))
                self._stretches += [(part, part.old, part.new) for part in self.hunks[-1]]
        edited = self._varied({part for hunk in self.hunks for part in hunk})
        if old_path and (old_path != path or edited != after):
            self.hunks.insert(0, (self._whole,))

    def _by_line(self, old: range, new: range) -> Iterator[ChangePart]:
        """Pairs each line of the shorter side with the line most like it, and keeps their order."""
        if len(old) + len(new) > _MOST_LINES:
            yield ChangePart(self.path, old, new)
            return
        while old or new:
            surplus = len(new) - len(old)
            skips = range(abs(surplus) + 1) if old and new else range(0)
            pairs = ((old[0], new[n]) if surplus > 0 else (old[n], new[0]) for n in skips)
            if max(pairs, key=self._likeness, default=None) == (old.start, new.start):
                taken, given = 1, 1
            else:
                taken, given = (0, 1) if surplus > 0 else (1, 0)
            yield ChangePart(self.path, old[:taken], new[:given])
            old, new = range(old.start + taken, old.stop), range(new.start + given, new.stop)

    def _likeness(self, pair: tuple[int, int]) -> float:
        return _shared_words(self.before.lines[pair[0]], self.after.lines[pair[1]])

    def _varied(self, chosen: Collection[ChangePart]) -> _Text:
        lines: list[bytes] = []
        for part, old, new in self._stretches:
            side, taken = (self.after, new) if part in chosen else (self.before, old)
            lines += side.lines[taken.start : taken.stop]
        # What was the last line of one side may have no ending.
        ended = [line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]]
        return _Text(
            ended + lines[-1:], (self.after if self._whole in chosen else self.before).mode
        )

    def write(self, chosen: Collection[ChangePart], root: Path) -> None:
        """A renamed file is edited under both names, so that it works whichever is read."""
        if not any(part in chosen for hunk in self.hunks for part in hunk):
            return
        text, paths = self._varied(chosen), {self.path}
        if self.old_path and self.old_path != self.path:
            # One part makes the new file, and another deletes the old one.
            paths = {self.path} if self._whole in chosen else set()
            paths |= set() if ChangePart(self.old_path) in chosen else {self.old_path}
        for path in paths:
            file = _cleared(root, path)
            file.write_bytes(b"".join(text.lines))
            file.chmod(text.mode)

    def diff(self, old: range, new: range) -> str:
        lines = [b"-" + line for line in self.before.bare[old.start : old.stop]]
        lines += [b"+" + line for line in self.after.bare[new.start : new.stop]]
        return excerpt(b"\n".join(lines).decode(errors="replace"), _LONGEST_DIFF)


class SplitChange:
    def __init__(
        self, before: Path, after: Path, paths: Collection[str], is_fixed: Callable[[str], bool]
    ) -> None:
        """`paths` differ between the two trees. Those that are fixed are always as in `after`."""
        self._after, self._fixed = after, {*filter(is_fixed, paths)}
        varied = sorted({*paths} - self._fixed)
        added = {path for path in varied if not os.path.lexists(before / path)}
        deleted = [path for path in varied if not os.path.lexists(after / path)]
        gone = {path: old for path in deleted if (old := _text_of(before / path))}
        self._edited: dict[str, _EditedFile] = {}
        self.hunks: list[Hunk] = []
        # New files come first and deletions last, so that the first few hunks mostly run.
        for path in sorted(varied, key=lambda path: (path in deleted, path not in added)):
            old, new = _text_of(before / path), _text_of(after / path)
            was: str | None = path
            if new and new.lines and path in added:
                was = _renamed_from(gone, new)
                old = gone.pop(was) if was else _Text([], new.mode)
            if old and new:
                self._edited[path] = _EditedFile(path, was, old, new)
            self.hunks += self._edited[path].hunks if old and new else [(ChangePart(path),)]

    def lay_over(self, root: Path, chosen: Collection[ChangePart]) -> None:
        """`root` is a checkout of the base."""
        whole = {part.path for part in chosen if part.path not in self._edited}
        for path in sorted(whole | self._fixed):
            source = self._after / path
            if not os.path.lexists(source):
                if os.path.lexists(root / path):
                    _cleared(root, path)
            elif source.is_dir() and not source.is_symlink():
                without_git = shutil.ignore_patterns(".git")
                shutil.copytree(source, _cleared(root, path), symlinks=True, ignore=without_git)
            else:
                shutil.copy(source, _cleared(root, path), follow_symlinks=False)
        for edited in self._edited.values():
            edited.write(chosen, root)

    def described(self, parts: Sequence[ChangePart]) -> Cause:
        """`parts` are of one hunk, and in its order."""
        first, last = parts[0], parts[-1]
        old, new = range(first.old.start, last.old.stop), range(first.new.start, last.new.stop)
        edited = self._edited.get(first.path)
        # Lines that were taken off the end of a file have no line after them.
        line = min(new.start + 1, len(edited.after.lines) or 1) if edited else 1
        diff = edited.diff(old, new) if edited and not is_env_file(self._after / first.path) else ""
        return Cause(path=first.path, line=line, lines=len(new), diff=diff)


def _text_of(file: Path) -> _Text | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MOST_BYTES:
        return None
    content, mode = file.read_bytes(), 0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644
    return None if b"\0" in content else _Text(BytesIO(content).readlines(), mode)


def _shared_words(first: bytes, second: bytes) -> float:
    one, other = ({*re.findall(rb"[\w\x80-\xff]+", text)} for text in (first, second))
    return len(one & other) / (len(one | other) or 1)


def _renamed_from(gone: dict[str, _Text], new: _Text) -> str | None:
    text = b"".join(new.lines)
    likeness = {path: _shared_words(b"".join(old.lines), text) for path, old in gone.items()}
    alike = (path for path in gone if likeness[path] >= _RENAMED)
    return max(alike, key=likeness.__getitem__, default=None)


def _cleared(root: Path, path: str) -> Path:
    """Makes room for a file. Nothing is written through a link, which may lead to the user's."""
    file = root / path
    if file.parent.resolve() != file.parent:
        raise UsageError(f"`{path}` lies behind a link.")
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir() and not file.is_symlink():
        shutil.rmtree(file)
    file.unlink(missing_ok=True)
    return file
