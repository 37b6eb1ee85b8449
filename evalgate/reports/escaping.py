"""Keeps untrusted text as text in terminals, logs and XML."""

import re

# C0 and C1 controls but tab and newline, line separators, bidi overrides and isolates, lone
# surrogates, and the two code points that XML refuses.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub's runner reads `::name` after any leading space, and `##[name` anywhere. Azure Pipelines
# reads `##vso[` in the same way.
_LEADING_COMMAND = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"(##(?:vso)?)\[", re.IGNORECASE)


def visible(text: str) -> str:
    """Spells out control characters, as in `\\x1b`. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def inert(text: str) -> str:
    """Makes text safe to print: no terminal and no CI runner takes any of it for a command."""
    return _LEADING_COMMAND.sub(r"\1\\:", _INLINE_COMMAND.sub(r"\1\\[", visible(text)))


def inert_html(document: str) -> str:
    """Does the same for HTML, by character references, so that a browser shows it unchanged."""
    spelt = _INLINE_COMMAND.sub(r"\1&#91;", visible(document))
    # A page starts with a tag, and searching its megabytes for line breaks is the quicker way.
    return re.sub(r"(\n[^\S\n]*):(?=:)", r"\1&#58;", spelt)


def inert_json(document: str) -> str:
    """Does the same for JSON text, by JSON's own escapes, so that it reads back unchanged."""
    spelt = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", document)
    return _INLINE_COMMAND.sub(r"\1\\u005b", spelt)
