"""Keeps secrets out of everything that is stored or shown.

A secret is known from the variable that holds it, or recognised by its shape. Text is searched as
it stands, and again with its escapes undone. The time that takes grows with the text's length, and
hardly with the number of secrets.
"""

import base64
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[redacted]"

# The first words may end a longer one, as in PGPASSWORD. The others would then match MONKEY.
_SECRET_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|(API|ACCESS|AUTH|PRIVATE|SECRET)KEY"
    r"|(^|_)(KEY|PAT|PASS|AUTH)|_PWD)S?\d*(_|$)",
    re.I,
)
_NAMES_A_SETTING = re.compile(
    r"(^|_)(FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|DOMAIN|SOCK|NAME|ENV|ID|USER(NAME)?|TYPE|MODE"
    r"|METHOD|PROVIDER|MODEL|ENCODING|ALGORITHM|PREFIX|ENABLED|LIMIT|TTL|SHA|COMMIT|REVISION"
    r"|VERSION|(SORT|PARTITION|PRIMARY|CACHE)_KEY|MAX_\w*TOKENS)$"
    r"|^GIT_CONFIG_|^GOOGLE_APPLICATION_CREDENTIALS$",
    re.I,
)
_NAMES_A_PRIVATE_ADDRESS = re.compile(r"WEBHOOK|DSN|SECRET", re.I)
# Hiding these would garble ordinary text, and they protect nothing.
_PLACEHOLDER = re.compile(
    r"password|postgres(ql)?|change.?me|placeholder|example|(dis|en)abled|required|optional"
    r"|undefined|not.?(needed|set|used)|development|production|localhost|ollama|your[ _-]\D*"
    r"|<[a-z _-]*>|\$\{.*\}|(\w+-)?(.)\5+",
    re.I,
)
_SHORTEST_NAMED, _SHORTEST_GUESSED = 6, 8
# A field of an address, a connection string or a JSON object.
_SECRET_FIELD = re.compile(
    r"""(?:password|pwd|secret|token|key|sig)(?:=|":\s*)(?:"([^"]+)"|([^\s"';&,]+))""", re.I
)
_UNLIKE_WORDS = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|\d{6}|[A-Za-z]{16}")

_KEY_PREFIX = re.compile(
    r"sk-(?:proj-|svcacct-|or-v1-|ant-[a-z]+\d\d-)?|[sr]k_(?:live_|test_)?|whsec_|gh[pousr]_"
    r"|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|gsk_|xai-|pplx-|r8_|nvapi-|tvly-|lsv2_|pcsk_|npm_"
    r"|pypi-|dapi|AIza|GOCSPX-|ya29\.|SG\."
)
# What follows a prefix or a label counts only if it looks generated, unlike `sk-learn-tutorial`.
_KEY = re.compile(
    rf"(?<![\w-])(?:{_KEY_PREFIX.pattern})(?=[\w.-]{{16}})[\w-]+(?:\.+[\w-]{{6,}})*"
    r"|\b(?:AKIA|ASIA)[A-Z\d]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    re.A,
)
_LABELLED_KEY = re.compile(
    r"(?:Bearer |: Basic |[?&](?:api[_-]?key|key|(?:access_)?token|sig)=|(?:Account|Access)Key="
    r"|hooks\.slack\.com/services/|/api/webhooks/)([\w.~+/%=-]{16,})",
    re.A,
)
_LONGEST_LABEL = len("?access_token=")
_WORDS_AS_X = re.sub(rb"[\w.~+/%=-]", b"x", bytes(range(256)))
_LONG_WORD = re.compile(b"x" * 16 + b"+")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s+[A-Za-z\d+/=]{16,})+"
    r"(?:[A-Za-z\d+/=\s]{0,20}-----END [A-Z ]*-----)?"
)
_LOGIN = re.compile(r"""://([^/\s:@"]{0,200}:([^/\s"<>]{1,400})|\w{20,200})@""")
_PASSWORD_FIELD = re.compile(r"""[;?&](?i:password|pwd)=([^\s;&"'<>]+)""")

# Several backslashes, or `%25` before a code, are what escaping a second time leaves.
_ESCAPE = re.compile(
    r"\\\\*(?:u([\da-fA-F]{4})|x([\da-fA-F]{2})|(.|$))|%(?:25)*([\da-fA-F]{2})"
    r"|&(?:amp;)*(?:#x([\da-fA-F]{1,4})|#(\d{1,5})|(amp|lt|gt|quot|apos));|\x1b\[[\d;]*m",
    re.S,
)
_ESCAPED_AS = {"n": "\n", "r": "\r", "t": "\t"}
_ESCAPED_AS |= {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ELLIPSIS = re.compile(r"\.\.\.+|…|\*\*\*+")

# Text is looked up a piece at a time. A long part of a secret always covers one whole piece.
_PIECE = 6
_LONG_PART = 2 * _PIECE
_LONGEST_CACHED = 500

_Span = tuple[int, int]

_secrets: set[str] = set()
_short_spellings: list[str] = []
# For each piece of a longer spelling: that spelling, and where in it the piece starts.
_pieces: dict[str, list[tuple[str, int]]] = {}


def hide(secret: str) -> None:
    """From now on, `redact` removes this value."""
    if len(secret) < _SHORTEST_NAMED or secret in _secrets or _PLACEHOLDER.fullmatch(secret):
        return
    for spelling in _spellings(secret):
        if len(spelling) >= _LONG_PART:
            for at in range(len(spelling) - _PIECE + 1):
                _pieces.setdefault(spelling[at : at + _PIECE], []).append((spelling, at))
        elif len(spelling) >= _SHORTEST_NAMED:
            _short_spellings.append(spelling)
    _secrets.add(secret)


def _spellings(secret: str) -> set[str]:
    # Under an ASCII locale, Python holds the bytes of a variable's accents as surrogates.
    data = secret.encode(errors="surrogateescape")
    text = data.decode(errors="replace")
    escaped = (text, json.dumps(text)[1:-1], repr(data)[2:-1], quote(data), quote_plus(data))
    spellings = {secret, text, *map(_unescaped, escaped), data.hex()}
    if _looks_generated(text):
        spellings |= {text.lower(), text.upper()}
    # Base64 takes three bytes at a time, so what comes before a secret gives it three forms.
    for skipped in range(3):
        rest = data[skipped:]
        spellings.add(base64.b64encode(rest[: len(rest) // 3 * 3]).decode())
    return spellings


def names_a_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable)) and not _NAMES_A_SETTING.search(variable)


def hide_environment(variables: Mapping[str, str] = os.environ, keys: Container[str] = ()) -> None:
    """Hide the variables named in `keys`, and any other secret, as code reads keys of its own."""
    for name, value in variables.items():
        if name in keys:
            hide(value.strip())
        for secret in _secrets_in(name, value.strip()):
            if len(secret) >= _SHORTEST_GUESSED:
                hide(secret)


def hide_generated(variables: Mapping[str, str]) -> None:
    """Hide each value that looks like a key, unless its name says that it is something else."""
    for name, value in variables.items():
        is_one_word = re.fullmatch(r"[\w+=][\w+/=.:|-]{19,}", value) and "://" not in value
        if is_one_word and _looks_generated(value, 20) and not _NAMES_A_SETTING.search(name):
            hide(value)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    is_address = "://" in value
    passwords = [login[2] or login[1] for login in _LOGIN.finditer(value)]
    # A password that is also the user's or the database's name is hidden only in its address.
    yield from (unquote(each) for each in passwords if value.count(each) == 1)
    fields = [quoted or bare for quoted, bare in _SECRET_FIELD.findall(value)]
    yield from (unquote(each) for each in fields if _UNLIKE_WORDS.search(each))
    yield from (value[start:end] for start, end in _keys_in(value))
    if is_address and _NAMES_A_PRIVATE_ADDRESS.search(name):
        yield from filter(_looks_generated, re.findall(r"[\w-]{16,}", value))
    if not names_a_secret(name) or (value.startswith("/") and os.path.lexists(value)):
        return
    words = re.split(r"""[\s,;"'\[\]{}]+""", value)
    if is_address or value.startswith('{"'):
        yield from (word for word in words if _looks_generated(word) and "://" not in word)
    else:
        yield value
        # Code uses one key of a list such as API_KEYS at a time, or a token without its "Bearer".
        yield from words if name.upper().endswith("S") else filter(_looks_generated, words)


def _looks_generated(text: str, shortest: int = 9) -> bool:
    """Whether it holds a run of letters and digits that long, mixed as no name or word is."""
    for run in re.findall(rf"[A-Za-z\d]{{{shortest},}}", text):
        changes = re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[A-Z](?=[A-Z][a-z])", run)
        if len(changes) > 1 or (changes and len(run) >= 20):
            return True
    return False


def named_variables(settings: Any) -> Iterator[str]:
    """Yield the variables that any `api_key_env` or `headers` in these settings names."""
    table = getattr(settings, "__dict__", settings)
    if isinstance(table, dict):
        yield from re.findall(r"\$\{(\w+)\}", str(table.get("headers")))
        yield str(table.get("api_key_env") or "")
        for inner in table.values():
            yield from named_variables(inner)


def holds_secret(text: str, others: Iterable[str] = ()) -> bool:
    """Whether `redact` would hide anything, or the text holds one of these other secrets."""
    readings = {text, _unescaped(text)}
    return any(any(_found(each)) for each in readings) or any(
        other in each for other in others for each in readings
    )


def redact(text: str, *, by_shape: bool = True) -> str:
    """Take secrets out of a text, and the lone surrogates that UTF-8 cannot hold.

    Without `by_shape`, what only looks like a key stays, as a made-up one in a test's id must.
    """
    return (_cached if len(text) < _LONGEST_CACHED else _redacted)(text, by_shape, len(_secrets))


def _redacted(text: str, by_shape: bool, _secrets_known: int) -> str:
    spans, plain = [*_found(text, by_shape)], _unescaped(text)
    if plain != text and (in_plain := [*_found(plain, by_shape)]):
        spans += _as_escaped(in_plain, text)
    text = _without(spans, text) if spans else text
    return text if text.isascii() else text.encode(errors="replace").decode()


# Every trial repeats the same field names and reasons. A new secret outdates what is cached.
_cached = lru_cache(1024)(_redacted)


def redact_json(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {redact(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(redact_json, value))
    return value


def excerpt(text: str, limit: int) -> str:
    """Redact before cutting, because a short end of a secret would no longer be recognised."""
    text = redact(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _found(text: str, by_shape: bool = True) -> Iterator[_Span]:
    for spelling in _short_spellings:
        if spelling in text:
            yield from (each.span() for each in re.finditer(re.escape(spelling), text))
    if _pieces:
        yield from _long_parts(text)
        yield from _shortened(text)
    yield from (login.span(1) for login in _LOGIN.finditer(text))
    if by_shape:
        yield from _keys_in(text)
        yield from (field.span(1) for field in _PASSWORD_FIELD.finditer(text))


def _keys_in(text: str) -> Iterator[_Span]:
    # The patterns are slow, so they are tried only on long words, which are quick to find.
    for word in _LONG_WORD.finditer(text.encode("ascii", "replace").translate(_WORDS_AS_X)):
        for key in _KEY.finditer(text, *word.span()):
            if key[0].startswith(("AKIA", "ASIA")) or _looks_generated(key[0]):
                yield key.span()
        for key in _LABELLED_KEY.finditer(text, max(word.start() - _LONGEST_LABEL, 0), word.end()):
            if _looks_generated(key[1]):
                yield key.span(1)
    yield from (key.span() for key in _PRIVATE_KEY.finditer(text))


def _long_parts(text: str) -> Iterator[_Span]:
    """Find whole secrets, and long parts of them that ordinary text would not hold by chance."""
    hidden_until = 0
    for at in [at for at in range(0, len(text), _PIECE) if text[at : at + _PIECE] in _pieces]:
        if at + _PIECE <= hidden_until:
            continue
        for spelling, start, end in _parts_around(text, at):
            part = text[start:end]
            is_most = len(part) >= min(len(spelling), max(20, len(spelling) // 2))
            is_telling = _UNLIKE_WORDS.search(part) and not _KEY_PREFIX.fullmatch(part)
            if is_most or (len(part) >= _LONG_PART and is_telling):
                hidden_until = max(hidden_until, end)
                yield start, end


def _shortened(text: str) -> Iterator[_Span]:
    """Find the ends that are left of a secret when pytest or a log cuts out its middle."""
    for cut in _ELLIPSIS.finditer(text):
        for at in (max(cut.start() - _PIECE, 0), cut.end()):
            for spelling, start, end in _parts_around(text, at):
                part = text[start:end]
                is_an_end = spelling.startswith(part) or spelling.endswith(part)
                if _UNLIKE_WORDS.search(part) or (is_an_end and len(part) >= 10):
                    yield start, end


def _parts_around(text: str, at: int) -> Iterator[tuple[str, int, int]]:
    """Yield each spelling that has the piece at this place, and how far the text matches it."""
    # A secret that repeats itself has the same piece in many places, and the first few will do.
    for spelling, offset in _pieces.get(text[at : at + _PIECE], [])[:64]:
        shift = at - offset
        start, end = at, at + _PIECE
        while start > max(shift, 0) and text[start - 1] == spelling[start - 1 - shift]:
            start -= 1
        last = min(len(text), shift + len(spelling))
        while end < last and text[end] == spelling[end - shift]:
            end += 1
        yield spelling, start, end


def _unescaped(text: str) -> str:
    """Undo the escapes of JSON, Python, markdown, addresses and HTML, and drop colour codes."""
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    wide, byte, letter, percent, reference, decimal, entity = escape.groups()
    if code := wide or byte or percent or reference:
        return chr(int(code, 16))
    name = letter or entity or ""
    return chr(int(decimal)) if decimal else _ESCAPED_AS.get(name, name)


def _as_escaped(spans: list[_Span], text: str) -> list[_Span]:
    """Find where these spans of the unescaped text lie in the text itself."""
    places, moved, longer_by = sorted({at for span in spans for at in span}, reverse=True), {}, 0
    for escape in _ESCAPE.finditer(text):
        while places and places[-1] + longer_by <= escape.start():
            moved[places[-1]] = places[-1] + longer_by
            places.pop()
        longer_by += len(escape[0]) - len(_character(escape))
    moved |= {at: at + longer_by for at in places}
    return [(moved[start], moved[end]) for start, end in spans]


def _without(spans: list[_Span], text: str) -> str:
    kept: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not kept:
            kept += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*kept, text[done:]])
