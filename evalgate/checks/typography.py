"""Text as a person reads it: without the typography and emphasis that carry no meaning."""

import html
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import takewhile
from operator import eq

ARTICLES = ("a", "an", "the")
# Each pattern starts with its mark, so that a search skips to it. A mark is emphasis unless it
# is an operator (2*3, a * b), part of a name (max_tokens) or a code fence.
_EMPHASIS = {
    "*": re.compile(
        r"\*(?<!\*\*)(?!(?<=\d\*)\**\d)(?!(?<=\s\*)\**\s)(?!(?<=[a-zA-Z0-9]\*)[a-zA-Z0-9])\**"
    ),
    "_": re.compile(r"_(?<!__)(?!(?<=[a-zA-Z0-9]_)_*[a-zA-Z0-9])_*"),
    "`": re.compile(r"`(?<!``)`?(?!`)"),
}
# Markdown that shows as something else: struck-out words, an escaped mark, a character reference.
_NOT_AS_TYPED: dict[str, tuple[re.Pattern[str], Callable[[re.Match[str]], str]]] = {
    "~~": (re.compile(r"~~(?![\s~])[^~\n]+(?<!\s)~~"), lambda _: " "),
    "\\": (re.compile(r"\\([_*`#$%&~|+.\-])"), lambda escape: escape[1]),
    ";": (re.compile(r"&#?\w{1,32};"), lambda reference: html.unescape(reference[0])),
}
# By the end of a character's Unicode name.
_SIGNS = {
    "APOSTROPHE": "'",
    "MINUS SIGN": "-",
    "FRACTION SLASH": "/",
    "DECIMAL SEPARATOR": ".",
    "THOUSANDS SEPARATOR": ",",
}
# Unicode's line breaking classes are not in the standard library. These are the scripts of its
# class SA, and Tibetan; the other scripts without spaces are those of wide characters.
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "NEW TAI", "TIBETAN")


def plain_characters(text: str) -> str:
    """Give each character its plainest form, and compose accents."""
    if text.isascii():
        return text
    for character in set(text):
        if (simpler := _plain_character(character)) != character:
            text = text.replace(character, simpler)
    return unicodedata.normalize("NFC", text)


def _without_emphasis(text: str, keep: str = "") -> str:
    """Remove markdown's emphasis, apart from the marks that occur in `keep`."""
    for mark, pattern in _EMPHASIS.items():
        if mark in text and mark not in keep:
            text = pattern.sub("", text)
    return text


def as_displayed(text: str, keep: str = "") -> str:
    """Return what a reader of the markdown sees. Markup of a kind that is in `keep` stays."""
    for mark, (pattern, displayed) in _NOT_AS_TYPED.items():
        if mark in text and not pattern.search(keep):
            text = pattern.sub(displayed, text)
    return text


def plain(text: str, keep: str = "") -> str:
    """Return plain characters with no emphasis, and one space or line break between words."""
    lines = _without_emphasis(plain_characters(text), keep).splitlines()
    return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))


def on_one_line(text: str, keep: str = "") -> str:
    return plain(text, keep).replace("\n", " ")


def plain_beside(value: str) -> Callable[[str], str]:
    """Return how to make texts plain for comparing with `value`. What it has itself counts."""
    if not any(map(str.isalnum, value)):
        # It asks about the marks themselves, as a ban on dashes does.
        return lambda text: text
    if re.search(r"\n|\t|  ", value.strip()):
        return lambda text: _without_emphasis(plain_characters(text), value)

    def with_outer_spaces(text: str) -> str:
        return " " * text[:1].isspace() + on_one_line(text, value) + " " * text[-1:].isspace()

    return with_outer_spaces


def shared_start(first: str, second: str) -> int:
    """Count the characters with which both texts start."""
    return sum(takewhile(bool, map(eq, first, second)))


@cache
def joins_a_word(character: str) -> bool:
    """Say whether it is a letter, accent or digit of a script that puts spaces between words."""
    is_alphanumeric = bool(character) and unicodedata.category(character)[0] in "LMN"
    return is_alphanumeric and not is_unspaced(character)


@cache
def is_unspaced(character: str) -> bool:
    wide = unicodedata.east_asian_width(character) == "W"
    return wide or unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


@cache
def _plain_character(character: str) -> str:
    if character.isascii():
        return character
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category == "Cf" or name.startswith("VARIATION SELECTOR"):
        return ""
    if category == "Pd":
        return "-"
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if "QUOTATION MARK" in name:
        return "'" if "SINGLE" in name else '"'
    if sign := next((sign for end, sign in _SIGNS.items() if name.endswith(end)), None):
        return sign
    compatible = unicodedata.normalize("NFKC", character)
    # Left to NFKC, 10² would become 102, and 2½ would become 21/2.
    match unicodedata.decomposition(character).partition(" ")[0]:
        case "<super>":
            return f"^{compatible}" if compatible.isdigit() else character
        case "<fraction>":
            return " " + compatible.replace("\N{FRACTION SLASH}", "/")
    return compatible
