"""Finds a value in an output, whatever its case, accents, punctuation, endings, numbers and dates.

It normalises the output, finds each place where the value may stand, and rules out the places
where the words around it make it something else. One place that is left is enough. The exact words
are tried first, so that most passing trials compile no pattern and load no library.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from itertools import pairwise

from evalgate.checks.numbers import spans_of_number, without_markup
from evalgate.checks.typography import ARTICLES, is_unspaced, plain, shared_start
from evalgate.checks.words import Span, is_denied, is_whole, spans_of

# Case is all that tells a letter from an article, and U.S. from "us".
_KEEPS_ITS_CASE = re.compile(r"\W*[^\W\d]\W*|[A-Z]\.[A-Z]")
# A longer value must be there word for word.
_LONGEST_REWORDED = 1000


def gives(output: str, value: str, is_person: bool) -> bool:
    places = _places(value, output, is_person)
    return any(not _is_ruled_out(text, *span) for text, spans in places for span in spans)


def _places(value: str, output: str, is_person: bool) -> Iterator[tuple[str, Iterable[Span]]]:
    """Yield each normalised form of the output, with the places in it where the value may stand."""
    if _KEEPS_ITS_CASE.fullmatch(value):
        text = plain(output, keep=value)
        yield text, spans_of(value, text)
        yield text, spans_of(value.replace(".", "") or value, text)
        return
    exact = _folded(value, value)
    if QUANTITY.fullmatch(in_digits := _with_digits(exact)):
        text, number = without_markup(output).lower(), Decimal(in_digits.replace(",", ""))
        yield text, spans_of_number(number, text)
        if (rewritten := _with_digits(re.sub(_NO_COUNT, "…", text))) != text:
            yield rewritten, spans_of_number(number, rewritten)
        return
    as_written = plain(output, keep=value)
    text, is_long = _folded(as_written, value), len(value) > _LONGEST_REWORDED
    # "Three" is among the exact words of "thirty-three".
    tried = set()
    if is_long or not re.search(_NUMBER_WORDS, exact):
        for span in spans_of(exact, text):
            tried.add(span)
            yield text, [span]
    if is_long:
        return
    wordings = _wordings(value)
    rewritten = wordings.rewritten(text)
    new = (span for span in wordings.spans(rewritten) if span not in tried or rewritten is not text)
    yield rewritten, (span for span in new if is_whole(rewritten, *span))
    if is_person:
        yield as_written, _spans_of_name(value, as_written)


def _is_ruled_out(text: str, start: int, end: int) -> bool:
    is_scaled = text[end - 1].isdigit() and _SCALE.match(text, end)
    is_signed = text[start].isdigit() and _SIGN_IN_WORDS.search(text, max(start - 9, 0), start)
    return bool(is_scaled or is_signed) or is_denied(text, start, end)


# Unicode's combining classes for the optional vowels of Hebrew, Arabic and Syriac.
_VOWEL_POINTS = range(10, 37)
_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"
_ACCENTED = re.compile(r"LATIN \w+ LETTER ([A-Z]) WITH ")


def _folded(text: str, value: str) -> str:
    """Drop case and Latin accents, and the vowel points that the value does not have itself."""
    if text.isascii() and value.isascii():
        return text.lower()
    # In Turkish, the capital I belongs to the dotless letter.
    text = text.replace("I", _DOTLESS_I) if _DOTLESS_I in value else text
    has_points = any(map(_is_vowel_point, value))
    for character in set(text):
        if letter := _without_accent(character):
            text = text.replace(character, letter)
        elif not has_points and _is_vowel_point(character):
            text = text.replace(character, "")
    return text.casefold()


@cache
def _without_accent(character: str) -> str | None:
    found = _ACCENTED.match(unicodedata.name(character, ""))
    return found[1] if found else None


@cache
def _is_vowel_point(character: str) -> bool:
    return character == "\N{ARABIC TATWEEL}" or unicodedata.combining(character) in _VOWEL_POINTS


_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
_SCALES |= {"crore": 10**7, "billion": 10**9, "bn": 10**9, "trillion": 10**12}
_SCALE = re.compile(rf"[ -]?(?:%|(?:per ?cent|{'|'.join(_SCALES)}|and a half)\b)|k\b")
_SIGN_IN_WORDS = re.compile(r"\b(?:minus|negative) \Z")
# The library reads these. They are listed only to find the few stretches that it need be given.
_NUMBER_WORD = (
    r"(?:zero|one|two|three|five|eleven|twelve|first|second|third|eighth|ninth|(?:twel|fi)fth"
    r"|(?:four|six|seven|eight|nine|ten|hundred|thousand|[mb]illion)(?:th)?"
    r"|(?:twen|thir|for|four|fif|six|seven|eigh|nine)(?:teen|teenth|ty|tieth))\b"
)
_NUMBER_WORDS = rf"\b(?=[zotfsenhmb]){_NUMBER_WORD}(?:(?:[ -]| and | point ){_NUMBER_WORD})*"
_SCALED = (
    rf"(?<![0-9.,])([0-9]{{1,6}}(?:\.[0-9]{{1,6}})?)[ -]?({'|'.join(_SCALES)})\b(?! [a-z]+ion\b)"
)
# "One" as a pronoun, and the ordinals, which as often order a list or mean a moment.
_NO_COUNT = (
    r"\b(?:(?:no|the|this|that|which|any|each|every)[ -]one|one (?:of|another|can|could|might))\b"
    r"|\b(?:first|second|third)\b(?<!y[ -]first)(?<!y[ -]second)(?<!y[ -]third)"
)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH = rf"(?P<month>{'|'.join(f'{name}|{name[:3]}' for name in _MONTHS)}|sept)\b"
_DAY = r"(?P<day>[0-3]?[0-9])(?:st|nd|rd|th)?\b"
_YEAR = r"(?:\.?,? (?P<year>[0-9]{4})\b)?"
_MONTH_FIRST = rf"\b(?=[jfmasond]){_MONTH}\.? (?:the )?{_DAY}(?![.,:][0-9]){_YEAR}"
_DAY_FIRST = rf"(?=[0-9])\b{_DAY}(?: of)? {_MONTH}{_YEAR}"
_ISO_DATE = r"(?P<year>[12][0-9]{3})-(?P<month>0[1-9]|1[0-2])-(?P<day>[0-3][0-9])(?:\b|(?=t[0-9]))"
_CONTRACTIONS = {"cannot": "can not", "can't": "can not", "won't": "will not", "n't": " not"}


def _with_digits(text: str) -> str:
    """Write "thirty-three" as 33, and "1.5 million" as 1500000."""
    if any(scale in text for scale in _SCALES):
        text = re.sub(_SCALED, lambda n: f"{(Decimal(n[1]) * _SCALES[n[2]]).normalize():f}", text)
    return re.sub(_NUMBER_WORDS, lambda words: _in_digits(words[0]), text)


@lru_cache(maxsize=1024)
def _in_digits(words: str) -> str:
    from text_to_num import alpha2digit

    return str(alpha2digit(words, "en", 0))


def _with_not_in_full(text: str) -> str:
    for short, full in _CONTRACTIONS.items():
        text = text.replace(short, full)
    return text


def _with_dates_in_order(text: str) -> str:
    """Write "June 4th, 2021" and 2021-06-04 as "4 june 2021"."""
    if any(month[:3] in text for month in _MONTHS):
        text = re.sub(_MONTH_FIRST, _day_month_year, text)
        text = re.sub(_DAY_FIRST, _day_month_year, text)
    return re.sub(_ISO_DATE, _day_month_year, text) if "-" in text else text


def _day_month_year(date: re.Match[str]) -> str:
    month = date["month"]
    names = _MONTHS[int(month) - 1 :] if month.isdigit() else (m for m in _MONTHS if month in m)
    written = f"{int(date['day'])} {next(iter(names))} {date['year'] or ''}".rstrip()
    # A timestamp's T must not run on from the year.
    return written + " " * date.string.startswith("t", date.end())


# The stemmer for each script. Latin letters are taken for English.
_ALPHABETS = {
    "english": "[a-z]",
    "russian": "[а-яё]",
    "arabic": "[\u0621-\u064a]",
    "hindi": "[\u0900-\u0963]",
    "tamil": "[\u0b82-\u0bcd]",
}
# A stemmer also joins "positive" to "position", so English endings must be those of grammar.
_ENDING = re.compile(r"[ey]?|.?(?:e?s|e?d|ing)")
_PLURAL = re.compile(r"[ey]?|i?e?s")
_SHORTEST_INFLECTED = 3

_TOKEN = r"[0-9]+(?:[.,:/][0-9]+)*|(?:[^\W\d_]|[^\x00-\x7f\W]|[\u0300-\u1cff])+|\S"
# Text that stands for its value, however that is written. A code (007) or version (3.10) does not.
QUANTITY = re.compile(r"-?(0|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*)(?:\.([0-9]*[1-9]))?")
_PUNCTUATION = frozenset("-,.:;!?'\"()")
_MIDDLE_NAME = r'\w\.|"?\w+"?'
# The value "in Oslo" is answered by "Oslo", where "in stock" is not answered by "stock".
_BEFORE_A_PLACE_OR_TIME = r"\A(?:in|at|on|[Dd]uring) (?=(?:the )?[A-Z0-9])"
_SAME_AS = [("%", "percent", "per cent"), ("&", "and")]


class _Wordings:
    """Finds a value in folded text, however it is punctuated, inflected or numbered there."""

    def __init__(self, value: str) -> None:
        text = _folded(re.sub(_BEFORE_A_PLACE_OR_TIME, "", value), value).replace("per cent", "%")
        self._has_numbers = any(map(str.isdigit, text)) or bool(re.search(_NUMBER_WORDS, text))
        text = _with_digits(text) if self._has_numbers else text
        text = _with_dates_in_order(_with_not_in_full(text))
        self._has_not = "not" in text
        self._has_dates = self._has_numbers and re.search(rf"\b{_MONTH}", text) is not None
        # In a formula, every bracket and comma counts.
        has_words_or_a_range = re.search(r"[^\W\d]|^[0-9]+ ?-", text)
        self._is_formula = not has_words_or_a_range or not set("=+*^<>\\").isdisjoint(text)
        # "Six weeks" does not give "a week".
        self._is_singular = text.startswith(("a ", "an "))
        self._names = {_folded(word, value) for word in re.findall(r"\b[A-Z]\w+", value)}
        self._inflected: list[tuple[str, str]] = []
        self._source = self._source_for(text, value)

    def rewritten(self, text: str) -> str:
        """Write the text's numbers, dates and negations as the value's have been, if it has any."""
        text = _with_digits(text) if self._has_numbers else text
        text = _with_not_in_full(text) if self._has_not else text
        return _with_dates_in_order(text) if self._has_dates else text

    def spans(self, text: str) -> Iterator[Span]:
        # A sentence's pattern is slow to compile, and most replies plainly lack some of its words.
        if sum(word[:-3] not in text for word, _ in self._inflected) > 2:
            return
        pattern, at = re.compile(self._source), 0
        while found := pattern.search(text, at):
            at = found.start() + 1
            pairs = zip(self._inflected, found.groups(), strict=True)
            if all(
                said is None or _is_form_of(word, said, language, word in self._names)
                for (word, language), said in pairs
            ):
                yield found.span()

    def _source_for(self, text: str, value: str) -> str:
        tokens = [found for found in re.finditer(_TOKEN, text) if self._counts(found)]
        # In "vitamin A" and "A minor", the letter is no article.
        has_letter_a = re.search(r"\bA\b(?! (?!and |or )\w+ \w)", value)
        articles = ARTICLES[1:] if has_letter_a else ARTICLES
        tokens = [each for each in tokens[:-1] if each[0] not in articles] + tokens[-1:]
        if not tokens:
            return re.escape(text)
        source = self._token(tokens[0][0])
        for before, token in pairwise(tokens):
            gap = text[before.end() : token.start()]
            source += self._gap(before[0], gap, token[0]) + self._token(token[0])
        return source

    def _counts(self, token: re.Match[str]) -> bool:
        """Punctuation counts only in a formula, or where it starts a word, as in .NET and -5."""
        if self._is_formula or token[0] not in _PUNCTUATION:
            return True
        return re.compile(r"(?<!\S)[-.]+\S").match(token.string, token.start()) is not None

    def _token(self, token: str) -> str:
        if same := next((each for each in _SAME_AS if token in each), None):
            return f"(?:{'|'.join(same)})"
        if number := QUANTITY.fullmatch(token):
            whole = f"{int(number[1].replace(',', '')):,}".replace(",", "[, ']?")
            return whole + (f"[.,]{number[2]}0*" if number[2] else "")
        language = next((n for n, abc in _ALPHABETS.items() if re.fullmatch(f"{abc}+", token)), "")
        if not language:
            return "".join(map(_letter, token))
        as_spelt = "[-.']?".join(token)
        if len(token) < _SHORTEST_INFLECTED or self._is_singular:
            return as_spelt
        self._inflected.append((token, language))
        root = token[: shared_start(token, _stem(token, language))]
        root = root.removesuffix("e").removesuffix("i") if len(root) > 2 else root
        letter = _ALPHABETS[language]
        # No word fits both branches, or a near miss would be tried again in every combination.
        return f"(?:(?!{token}(?!{letter}))({root}{letter}*+)|{as_spelt})"

    def _gap(self, before: str, gap: str, after: str) -> str:
        """Return what may stand between two tokens that have `gap` between them in the value."""
        if before[-1].isdigit() and after[0].isdigit():
            return r"(?: ?- ?| to | and )" if "-" in gap else r"[,;]?\s"
        if not (before[-1].isalnum() and after[0].isalnum()):
            return rf"(?:{re.escape(gap)}|[\s\"']{{0,2}})" if gap.strip(" \"'") else r"[\s\"']{0,2}"
        if before[-1].isdigit() and len(after) == 1 and not gap:
            # A lone letter, as in seat 4A, may be no unit.
            return "-?"
        is_tight = " " not in gap or before[-1].isdigit() or len(before) == len(after) == 1
        may_close = is_tight or is_unspaced(before[-1])
        # A full stop ends a sentence, unless it ends an initial or is in the value too.
        stop = ".!?" if len(before) <= 2 or _PUNCTUATION.intersection(gap) else ""
        marks = rf"[-_\s,:;'\"(){stop}]"
        initial = r"|[a-z]\. " if len(before) > 1 and len(after) > 1 else ""
        return rf"{marks}{{{int(not may_close)},4}}(?:(?:an?|the) {initial})?"


_wordings = lru_cache(maxsize=512)(_Wordings)


def _spans_of_name(value: str, text: str) -> Iterator[Span]:
    """Yield each place where text, not folded, has a person's name with other middle names.

    Either side may leave them out or give their initials, but they must not disagree.
    """
    words = value.split()
    if not (2 <= len(words) <= 4 and all(word.strip('"').istitle() for word in words)):
        return
    first, *middle, last = words
    for found in re.finditer(rf"{re.escape(first)}((?: [^\s,;]+){{0,2}}?) {re.escape(last)}", text):
        said = found[1].split()
        agree = [
            shared_start(a, b) >= min(len(a.strip(".")), len(b.strip(".")))
            for a, b in zip(middle, said, strict=False)
        ]
        are_names = all(re.fullmatch(_MIDDLE_NAME, word) and word.istitle() for word in said)
        if are_names and all(agree) and is_whole(text, *found.span()):
            yield found.span()


def _letter(character: str) -> str:
    """Return the pattern for a letter. Greek capitals have no accents, so those are optional."""
    bare = unicodedata.normalize("NFD", character)[0]
    return f"[{character}{bare}]" if "α" <= bare <= "ω" else re.escape(character)


@lru_cache(maxsize=4096)
def _is_form_of(word: str, said: str, language: str, is_name: bool) -> bool:
    if _stem(word, language) != _stem(said, language):
        return False
    shared = shared_start(word, said)
    # Hawking is no form of "hawk".
    own_ending = _PLURAL if is_name else _ENDING
    return language != "english" or bool(
        own_ending.fullmatch(word, shared) and _ENDING.fullmatch(said, shared)
    )


def _stem(word: str, language: str) -> str:
    import Stemmer

    # A stemmer is not safe to share between threads, and costs a microsecond to make.
    return str(Stemmer.Stemmer(language, 0).stemWord(word))
