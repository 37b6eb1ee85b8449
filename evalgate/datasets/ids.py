"""Ids for cases that have none. Baselines are keyed by them, so they must never change."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from evalgate.errors import UsageError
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


def settle_ids(cases: list[Case], unnamed: Sequence[Case | None]) -> None:
    """Make derived ids distinct in place, and refuse other repeats.

    `unnamed` has, for each case whose id was derived, the case as it was first read.
    """
    twins: dict[str, dict[int, Case]] = defaultdict(dict)
    for index, case in enumerate(unnamed):
        if case:
            twins[case.id][index] = case
    for group in (group for group in twins.values() if len(group) > 1):
        for index, case_id in zip(group, _tell_apart(list(group.values())), strict=True):
            cases[index] = cases[index].model_copy(update={"id": case_id})
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.id, case)) is not case:
            raise UsageError(
                f"{case.where} repeats the id at {first.file}:{first.line}. Give each case its "
                'own id, or set `fields = { id = "" }` to derive ids from the inputs.'
            )


def _tell_apart(twins: Sequence[Case]) -> list[str]:
    """Give distinct ids to cases that share an input, whatever their order.

    Other fields are tried first, so that editing an expectation keeps the id where it can.
    """
    marks = [digest(case.extra)[:6] for case in twins]
    shared = Counter(marks)
    seen: Counter[str] = Counter()
    ids = []
    for case, mark in zip(twins, marks, strict=True):
        if shared[mark] > 1:
            # Options left unset stay out, or a new option would change the id.
            checks = [check.model_dump(mode="json", exclude_unset=True) for check in case.checks]
            mark = digest([case.extra, case.expected, sorted(case.tags), checks])[:6]
        seen[mark] += 1
        ids.append(f"{case.id}-{mark}" + (f"-{seen[mark]}" if seen[mark] > 1 else ""))
    return ids


def _gist(value: Any) -> str:
    if isinstance(value, list):
        return _gist(value[-1]) if value else ""
    if isinstance(value, dict):
        return " ".join(_gist(value[key])[:200] for key in sorted(value) if key != "role")
    return value if isinstance(value, str) else ""
