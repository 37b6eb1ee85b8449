"""Ids for cases that have none. Baselines are keyed by them, so they must never change."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from evalgate.records.cases import Case

_WORD = re.compile(r"[A-Za-z0-9]+")
_canonical = json.JSONEncoder(sort_keys=True).encode


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def derive_id(case_input: Any) -> str:
    """Make an id of a few words to know the case by, and a hash of the whole input."""
    words = islice(_WORD.finditer(_gist(case_input)[:200].replace("'", "")), 5)
    slug = "-".join(word[0] for word in words).lower()[:32].rstrip("-")
    return f"{slug or 'case'}-{digest(case_input)[:12]}"


def asked(case: Case) -> Hashable:
    """Return a key that is equal for cases that put the same question."""
    text = case.input if isinstance(case.input, str) else (digest(case.input),)
    return (text, *(image.digest for image in case.images)) if case.images else text


def tell_apart(twins: Sequence[Sequence[Any]]) -> list[str]:
    """Give each of the cases that share an input a suffix for its id, whatever their order.

    Each is given as its parts. The first, its other fields, is tried alone, so that editing an
    expectation keeps the id where it can.
    """
    if len(twins) == 1:
        return [""]
    marks = [digest(parts[0])[:6] for parts in twins]
    shared = Counter(marks)
    seen: Counter[str] = Counter()
    suffixes = []
    for parts, mark in zip(twins, marks, strict=True):
        mark = digest(parts)[:6] if shared[mark] > 1 else mark
        seen[mark] += 1
        suffixes.append(f"-{mark}-{seen[mark]}" if seen[mark] > 1 else f"-{mark}")
    return suffixes


def _gist(value: Any) -> str:
    if isinstance(value, list):
        return _gist(value[-1]) if value else ""
    if isinstance(value, dict):
        return " ".join(_gist(value[key])[:200] for key in sorted(value) if key != "role")
    return value if isinstance(value, str) else ""
