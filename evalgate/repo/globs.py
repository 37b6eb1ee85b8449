"""The globs of `watch`.

No library reads them as released configurations expect. `fnmatch` lets `*` cross folders, and
`glob.translate`, gitignore's rules and wcmatch stop `prompts/**.md` at one folder, so that a suite
would be skipped for a change that used to run it. Only the last of those has `{a,b}`.
"""

import glob
import posixpath
import re
from collections.abc import Callable, Iterable
from itertools import accumulate

from evalgate.errors import UsageError

_TAG = re.compile(r"\{\{ *tag *\}\}")
# `{{tag}}` as one character that no path has, so that it is one token, even between braces.
_TAG_MARK = "\uffff"
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TOKEN = re.compile(r"\*\*/?|\[!?[^\]!]+\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)


def has_tag(pattern: str) -> bool:
    return bool(_TAG.search(pattern))


def matcher(patterns: Iterable[str], prefix: str, tag: str | None = None) -> Callable[[str], bool]:
    """`patterns` are relative to the folder `prefix`. A folder matches all that is in it.

    `{{tag}}` stands for `tag`, or else for any text, since a tag may have a slash in it.
    """
    choices = "|".join(_checked(pattern, prefix) for pattern in patterns)
    choices = choices.replace(_TAG_MARK, ".+" if tag is None else re.escape(tag))
    matches = re.compile(f"(?:{choices})(?:/.*)?", re.DOTALL).fullmatch
    return lambda path: bool(choices and matches(path))


def matching(patterns: Iterable[str], prefix: str, paths: Iterable[str]) -> list[str]:
    return [*filter(matcher(patterns, prefix), paths)]


def entering(patterns: Iterable[str], prefix: str) -> Callable[[str], bool]:
    """Tells whether a pattern could match something in a folder."""
    starts = [
        "".join(start)
        for pattern in patterns
        for start in accumulate([token] for token in _tokens(pattern, prefix))
    ]
    matches = re.compile("|".join(starts).replace(_TAG_MARK, ".+"), re.DOTALL).fullmatch
    return lambda folder: bool(matches(f"{folder}/"))


def _checked(pattern: str, prefix: str) -> str:
    regex = "".join(_tokens(pattern, prefix))
    try:
        re.compile(regex)
    except re.error as error:
        raise UsageError(
            f"`{pattern}` is not a glob: {error.msg}. Write a range from low to high, as in "
            "`[0-9]`, and a bracket that is part of a name as `[[]`."
        ) from None
    return regex


def _tokens(pattern: str, prefix: str) -> list[str]:
    rooted = posixpath.normpath(f"{glob.escape(prefix)}/{_TAG.sub(_TAG_MARK, pattern)}")
    return [".*"] if rooted == "." else [*map(_as_regex, _TOKEN.findall(rooted))]


def _as_regex(token: str) -> str:
    if token.startswith("[") and len(token) > 2:
        inside = re.sub(r"[^\w\-]", lambda char: re.escape(char[0]), token[1:-1].lstrip("!"))
        return f"[{'^' if token[1] == '!' else ''}{inside}]"
    if token.startswith("{") and "," in token:
        choices = ("".join(map(_as_regex, _TOKEN.findall(each))) for each in token[1:-1].split(","))
        return f"(?:{'|'.join(choices)})"
    return _WILDCARDS.get(token) or re.escape(token)
