"""Finds the paths in a text that lead into the user's tree, however they are spelt.

A path may stand in a list, an address or a shell line, and may hold spaces, so the text alone does
not show where it ends. The disk does: each path is followed for as long as it names something.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_SLASH = r"(?:\\?/|%2[Ff])"
# A path starts a word, or follows a flag such as `-I`, or the host of a `file:` address. The two
# slashes of `://` are followed by a host, and of three or more, the last one is the path's.
_START = re.compile(
    rf"(?::|%3[Aa]){_SLASH}{{2}}(?!{_SLASH})(?:localhost(?P<after_host>)(?=/)|\w[\w.@:-]*)?"
    rf"|(?:(?<![\w.~)-])|(?<=:-)|(?<=\s-\w)|(?<=^-\w)|(?<=%2[Ff])|(?<=%3[ADad]))"
    rf"(?P<path>)(?={_SLASH}(?!{_SLASH})|~[\w-]*/|\.\./|\$\{{?\w+\}}?/)"
)
_END = re.compile(rf"(?P<slash>{_SLASH})|[^\w.~+-]|$")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_LONGEST_PATH = 4096


class TreePath(NamedTuple):
    # The part of the text that leads as far as the tree, and where in the tree it arrives.
    start: int
    end: int
    entrance: Path
    # As much of the path as exists, within the tree, and whether that is all of it.
    existing: Path
    is_whole: bool

    def moved_to(self, tree: Path, text: str) -> str:
        """Rewrite the text so that this path enters another tree, escaped as it was before."""
        written, path = text[self.start : self.end], str(tree / self.entrance)
        if "%2f" in written.lower():
            path = quote(os.fsencode(path), safe="")
        elif unquote(written) != written and not os.path.lexists(written):
            path = quote(os.fsencode(path))
        return text[: self.start] + path + text[self.end :]


class _Step(NamedTuple):
    end: int
    path: str
    is_last: bool


def tree_paths(
    text: str, tree: Path, folder: Path, variables: Mapping[str, str]
) -> Iterator[TreePath]:
    """`folder` is where a relative path starts, and `variables` fill in `$NAME`."""
    read_until = 0
    for found in _START.finditer(text):
        if found.lastgroup and (start := found.end()) >= read_until:
            steps = _steps(text, start, folder, variables)
            read_until = steps[-1].end if steps else start
            if path := _entering(steps, start, tree):
                yield path


def _steps(text: str, start: int, folder: Path, variables: Mapping[str, str]) -> list[_Step]:
    """List each folder that the path passes through, and then its longest ending that exists."""
    steps: list[_Step] = []
    ending: list[_Step] = []
    for end in _END.finditer(text, start + 1, start + _LONGEST_PATH):
        path = _on_disk(text[start : end.start()], folder, variables)
        if end["slash"] and path:
            steps.append(_Step(end.start(), path, is_last=False))
            ending = []
        elif path:
            ending = [_Step(end.start(), path, is_last=True)]
        if end[0] == "\n" or (end["slash"] and not path and end.start() > start + 2):
            break
    return steps + ending


def _on_disk(written: str, folder: Path, variables: Mapping[str, str]) -> str | None:
    filled = _VARIABLE.sub(lambda name: variables.get(name[1] or name[2], name[0]), written)
    for reading in dict.fromkeys([filled, unquote(filled), filled.replace("\\", "")]):
        path = os.path.join(folder, os.path.expanduser(reading))  # noqa: PTH111, PTH118
        # In `sqlite:///${HOME}/dev.db`, the path starts at the variable and not at the slash.
        if os.path.lexists(path) and not reading.startswith("//"):
            return path
    return None


def _entering(steps: list[_Step], start: int, tree: Path) -> TreePath | None:
    # A path may leave the tree again by `..`, so only what follows the last of those counts.
    last_up = max((at for at, step in enumerate(steps) if step.path.endswith("/..")), default=0)
    for step in steps[last_up:]:
        place = Path(os.path.realpath(step.path))
        # Where names ignore case, or a folder is mounted twice, only the disk knows the tree.
        if os.path.isdir(place) and place.samefile(tree):  # noqa: PTH112 - Path.is_dir may raise
            place = tree
        if place.is_relative_to(tree):
            entrance, last = place.relative_to(tree), steps[-1]
            existing = entrance / os.path.relpath(last.path, step.path)
            return TreePath(start, step.end, entrance, existing, last.is_last)
    return None
