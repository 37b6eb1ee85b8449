"""The `choice` check: which of several options a reply picked."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from evalgate.calls.caller import Caller
from evalgate.checks.probes import Context, Probe, Ruling, Unusable, as_list, quote, quote_all
from evalgate.checks.typography import plain
from evalgate.checks.words import is_denied, is_whole
from evalgate.config.checks import Choice
from evalgate.records.trials import Reply
from evalgate.templates import as_text

_PAIRS = (("yes", "no"), ("true", "false"))
# A reply picks at its start or its end, so the middle of a long one is not read.
_READ_AT_EACH_END = 2000
# A capital letter, or a small one that is in brackets or is the last word of an answer.
_LETTER = re.compile(
    r"(?<!\w[-'.])(?<!°)[A-Z](?![-'.]\w)"
    r"|(?<=\()[a-z](?=\))|(?:^|(?<=: )|(?<=is ))[a-z](?=[.)]?$)",
    re.M,
)
# The English words "A" and "I", and the "no" of "no doubt".
_ONLY_A_WORD = re.compile(
    r"(?:(?:^|(?<=[.!?:] ))A|I|[Nn]o) (?!(?:is|was|and|or|because|since|seems)\b)[a-z]", re.M
)
_DECLARES = re.compile(
    r"(?:\b(?:answer|choice|correct option|best option)(?: \w+){0,2}? (?:is|be):?"
    r"|\b(?:label|category|class|classification|sentiment|intent|verdict)(?: is:?|\"? ?[:=])"
    r"|\b(?:classif|label|categori[sz])\w*(?: \w+){0,2} as|\banswer\"? ?[-:=]"
    r"|\b(?:choose|pick|select|go with)|\\boxed\{(?:\\text\w*\{)?|<answer>)"
    r"\s?(?:option |choice )?[(\[\"']?\Z",
    re.I,
)
_IS_RIGHT = re.compile(r"\)? (?:is|was|seems) (?:the )?(?:correct|right|best|answer)\b(?!\?)")
_ENDS_A_CLAUSE = re.compile(r"[)\]\"']?(?: ?[-.,:;!)。、]|$)", re.M)
_STATES = re.compile(r"(?:\bis|'s|\bwas)(?: \w+ly)? [\"']?\Z")
_OPENS = re.compile(r"[#> ]*(?:option )?[(\[\"']?", re.I)
_ALTERNATIVE = re.compile(r"\)? ?(,|/|or|and|, or) ?\(?")
_GOES_ON = re.compile(r" (?!or |and )\w")


class _Mention(NamedTuple):
    start: int
    end: int
    option: int


def label_of(value: Any) -> str:
    return plain(as_text(value)).rstrip(".").lower()


class Options:
    """What a reply may pick from. Each option goes by its letter, and by its text if it has one."""

    def __init__(self, texts: Sequence[Any], letters: str | None = None) -> None:
        self.texts = [label_of(text) for text in texts]
        self.letters = ascii_uppercase[: len(texts)] if letters is None else letters

    @classmethod
    def implied_by(cls, value: str) -> "Options | None":
        """Return the options that a value is plainly among: the letters, or yes and no."""
        word = plain(value).strip("().")
        if pair := next((pair for pair in _PAIRS if word.lower() in pair), None):
            return cls(pair, letters="")
        if len(word) != 1 or word not in ascii_uppercase:
            return None
        # Few questions have more than ten options, and later letters tend to be variables.
        return cls((), ascii_uppercase[: max(10, ascii_uppercase.index(word) + 1)])

    def named_by(self, value: Any) -> int | None:
        """Find an option by its letter, its text, or its position counted from 0."""
        word = plain(as_text(value)).rstrip(".")
        letter = word.strip("()")
        if len(letter) == 1 and letter in self.letters:
            return self.letters.index(letter)
        if word.lower() in self.texts:
            return self.texts.index(word.lower())
        if word.isdecimal() and len(word) < 4 and int(word) < len(self.texts):
            return int(word)
        return None

    def shown(self, option: int) -> str:
        letter = self.letters[option : option + 1]
        return f"{letter} {quote(self.texts[option]) if self.texts else ''}".strip()

    def account_of(self, picked: Sequence[int], output: str) -> str:
        if not picked:
            return f"{quote(output)} picks no option"
        verb = "picks" if len(picked) == 1 else "does not choose among"
        return f"the output {verb} {', '.join(map(self.shown, picked[:6]))}"

    def picked(self, output: str) -> list[int]:
        """Return the one option that the reply picks, or else all that it leaves open."""
        if len(output) > 2 * _READ_AT_EACH_END:
            output = f"{output[:_READ_AT_EACH_END]}…\n…{output[-_READ_AT_EACH_END:]}"
        text = plain(output)
        mentions = self._mentions(text)
        for at in reversed(range(len(mentions))):
            start, end, _ = mentions[at]
            if _DECLARES.search(text, max(start - 60, 0), start):
                return _with_alternatives(text, mentions[at:])
            if _IS_RIGHT.match(text, end):
                return [mentions[at].option]
        places = enumerate(mentions)
        ending = [(at, start) for at, (start, end, _) in places if _ENDS_A_CLAUSE.match(text, end)]
        set_apart = [at for at, start in ending if _is_set_apart(text, start)]
        # Options may be listed before the pick; a yes or no that comes first is the pick.
        is_yes_or_no = any(set(pair) <= set(self.texts) for pair in _PAIRS) and not self.letters
        if len({mentions[at].option for at in set_apart}) == 1 or (set_apart and is_yes_or_no):
            return _with_alternatives(text, mentions[set_apart[0] :])
        if mentions and text.rpartition("\n")[2].strip("(). ") == text[slice(*mentions[-1][:2])]:
            return [mentions[-1].option]
        # "It is positive, despite the negative start" states one label and only mentions the other.
        stated = [at for at, start in ending if _STATES.search(text, max(start - 20, 0), start)]
        if len(stated) == 1 and not (self.letters or is_yes_or_no):
            return _with_alternatives(text, mentions[stated[0] :])
        return sorted({mention.option for mention in mentions})

    def _mentions(self, text: str) -> list[_Mention]:
        found = [
            _Mention(*letter.span(), self.letters.index(letter[0].upper()))
            for letter in _LETTER.finditer(text)
            if letter[0].upper() in self.letters
        ]
        for option, wording in enumerate(self.texts):
            whole = "[ _-]".join(map(re.escape, re.split(r"(?<=\w)[ _-](?=\w)", wording)))
            found += [_Mention(*each.span(), option) for each in re.finditer(whole, text, re.I)]
        mentions: list[_Mention] = []
        # The longest first, so that "New York" is no mention of "York".
        for start, end, option in sorted(found, key=lambda each: (each.start, -each.end)):
            inside = mentions and start < mentions[-1].end
            if start == end or inside or not is_whole(text, start, end):
                continue
            is_a_word = end - start <= 2 and _ONLY_A_WORD.match(text, start)
            if not (is_a_word or is_denied(text, start, end)):
                mentions.append(_Mention(start, end, option))
        return mentions


def _is_set_apart(text: str, start: int) -> bool:
    """Say whether an option opens its line or follows a colon, which picks it in any language."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    return bool(_OPENS.fullmatch(before)) or before.rstrip(" (").endswith(":")


def _with_alternatives(text: str, mentions: Sequence[_Mention]) -> list[int]:
    """Return the first of these, and those joined to it as in "A or B"."""
    joined = [mentions[0]]
    for mention in mentions[1:]:
        joiner = _ALTERNATIVE.fullmatch(text, joined[-1].end, mention.start)
        # In "B, A is too small", the comma starts another clause.
        if not joiner or (joiner[1] in (",", "and") and _GOES_ON.match(text, mention.end)):
            break
        joined.append(mention)
    return sorted({mention.option for mention in joined})


def choice(check: Choice, context: Context) -> Probe:
    values = as_list(value := context.value)
    texts = context.meant(check.options) or context.case.choices
    options = Options(texts) if texts else Options.implied_by(as_text(values[0]))
    if options is None:
        raise Unusable(
            f"{quote(value)} is not a capital letter, yes, no, true or false. Give the check "
            "`options`, or the case `choices`."
        )
    right = [option for option in map(options.named_by, values) if option is not None]
    if len(right) < len(values):
        among = f": {quote_all(list(texts))}" if texts else ""
        raise Unusable(
            f"{quote(value)} is not one of the options{among}. Give its letter or its text."
        )
    wanted = " or ".join(map(options.shown, right))

    def probe(reply: Reply, _: Caller) -> Ruling:
        picked = options.picked(reply.output)
        seen = options.account_of(picked, reply.output)
        holds = len(picked) == 1 and picked[0] in right
        return Ruling(holds, seen if holds else f"expected {wanted}, but {seen}")

    return probe
