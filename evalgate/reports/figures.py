"""How reports write numbers, counts and values. What is not known is never written as zero."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evalgate.environments.git import NO_COMMIT
from evalgate.prose import counted
from evalgate.records.chats import Message, messages_of
from evalgate.records.metrics import written
from evalgate.records.results import Estimate
from evalgate.records.runs import Rate
from evalgate.reports.document import ABSENT, code

Writer = Callable[[float], str]


def percent(rate: float | None) -> str:
    if rate is None:
        return ABSENT
    # "100%" is kept for a rate with no failure in it.
    return f"{min(rate, 0.999) if rate < 1 else rate:.1%}".replace(".0%", "%")


def points(change: float | None) -> str:
    """Writes a difference of two rates, in percentage points."""
    return ABSENT if change is None else f"{change * 100:+z.1f}".replace("+0.0", "0")


def interval(estimate: Estimate | None, write: Writer) -> str:
    return f"{write(estimate.low)} to {write(estimate.high)}" if estimate else ABSENT


def fraction(counts: Rate | None) -> str:
    """Writes passes over measured trials, such as `4/5` or `0/3 (2 errors)`."""
    if counts is None:
        return ABSENT
    errors = counts.trials - counts.measured
    return f"{counts.passes}/{counts.measured}" + (f" ({counted(errors, 'error')})" * bool(errors))


def dollars(cost: float | None) -> str:
    if cost is None:
        return ABSENT
    if not 0 < cost < 0.1:
        return f"${cost:,.2f}"
    # Two significant digits, since one trial costs a small fraction of a cent.
    exponent = int(f"{cost:.1e}".partition("e")[2])
    return f"${cost:.{1 - exponent}f}"


def measure(name: str, value: float | None) -> str:
    """Writes a score, a number of tokens or a latency, by the metric's name."""
    return ABSENT if value is None else written(name, value)


def commit(sha: str) -> str:
    return "(none yet)" if sha == NO_COMMIT else code(sha[:7])


def names(ids: Sequence[str], limit: int) -> str:
    """Lists ids, as in "`a`, `b` and 3 more". Long ids end the list sooner."""
    shown: list[str] = []
    for name in ids[: max(limit, 1)]:
        if sum(map(len, shown)) > 600:
            break
        shown.append(code(name))
    rest = len(ids) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def as_text(value: Any) -> str:
    """Writes text as it is, a chat as a transcript, and any other value as JSON."""
    if isinstance(value, str):
        return value
    if chat := messages_of(value):
        return transcript(chat)
    return json.dumps(value, ensure_ascii=False, default=str)


def transcript(chat: Iterable[Message]) -> str:
    return "\n".join(f"{role}: {text}" if role else text for role, text in chat)
