"""A stand-in for a model: it answers with the rule of prompt.md that best fits the question."""

import re
from collections import Counter
from pathlib import Path

_COMMON = {"a", "an", "and", "are", "can", "do", "for", "how", "i", "in", "is", "my", "of", "on"}
_COMMON |= {"the", "to", "we", "what", "when", "you", "your"}
_times_asked: Counter[str] = Counter()


def answer(question: str) -> str:
    prompt = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8")
    rules = [line[2:] for line in prompt.splitlines() if line.startswith("- ")]
    fits = {rule: len(_words(rule) & _words(question)) for rule in rules}
    best = [rule for rule in rules if fits[rule] and fits[rule] == max(fits.values())]
    if not best:
        return "I am not sure. Let me pass you to a colleague."
    # Between rules that fit equally well it wavers, as a sampled model would.
    reply = best[_times_asked[question] % len(best)]
    _times_asked[question] += 1
    return re.split(r"(?<=\.) ", reply)[0] if "one sentence" in prompt.lower() else reply


def _words(text: str) -> set[str]:
    return {word.rstrip("s") for word in set(re.findall(r"\w+", text.lower())) - _COMMON}
