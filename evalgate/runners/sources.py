"""Which part of a test file is a test's own source, whatever its name, layout and comments.

A JavaScript test is read here, as what its framework holds has been through a compiler. The pytest
plugin reads a Python test itself, since the project's Python may have newer syntax than ours.
"""

import ast
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple

from evalgate.config.runners import NODE_ENDINGS
from evalgate.syntax import parse

_TOKEN = re.compile(
    r"""
    (?P<blank> \s+ | //[^\n]* | /\*.*?\*/ )
    | (?P<string> "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' )
    | [\w$]+ | => | .
    """,
    re.VERBOSE | re.DOTALL,
)
_PATTERN = re.compile(r"/(?:[^/\\\n\[]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/\w*")
# After these, a slash starts a regular expression. Elsewhere it divides, or closes a JSX tag.
_BEFORE_A_PATTERN = {*"(,=:[!&|?{;", "=>", "return", "await"}
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# What `test.each` fills in.
_PLACEHOLDER = re.compile(r"%[sdifjopO#$]|\$[\w.#$]+")
# The parentheses after these hold a table or a condition, and the test's own come next.
_MODIFIERS = ("each", "for", "skipIf", "runIf")
_TESTS, _BLOCKS = ("test", "it"), ("describe", "suite")
_SAYS_NOTHING = re.compile(r"(//|/?\*).*|[\])};,\s]*")
_MOCKS = re.compile(r"\b(vi|jest)\.(mock|doMock|spyOn|stubGlobal|unstable_mockModule)\(")


class _Token(NamedTuple):
    """A word, a sign, a string in double quotes, or an opening bracket with all that it holds."""

    text: str
    start: int = 0
    end: int = 0
    inside: Sequence["_Token"] = ()

    def words(self) -> Iterator[str]:
        """Leaves out what a formatter may add: semicolons, and needless commas or brackets."""
        yield self.text
        for token, after in pairwise([*self.inside, _Token("")]):
            if token.text == "(" and len(token.inside) == 1 and after.text == "=>":
                yield from token.inside[0].words()
            elif token.text != ";" and (token.text != "," or after.text):
                yield from token.words()
        if self.text in _CLOSERS:
            yield _CLOSERS[self.text]


class _Call(NamedTuple):
    # The first word of `test.concurrent.each(table)`.
    callee: str
    # Where its parentheses are.
    start: int
    end: int
    arguments: list[list[_Token]]

    def filled_in(self, title: str) -> list[str] | None:
        """Gives the parts of a title that the first argument leaves open, or None if it differs."""
        strings = [
            part.text[1:-1]
            for token in self.arguments[0]
            for part in (token.inside if token.text == "`" else [token])
            if part.text.startswith('"')
        ]
        if strings == [title]:
            return []
        rest, parts = title, []
        for piece in (piece for string in strings for piece in _PLACEHOLDER.split(string) if piece):
            before, found, rest = rest.partition(piece)
            if not found:
                return None
            parts.append(before)
        return [*filter(None, [*parts, rest])]


class NodeTest(NamedTuple):
    # Its code after the title. Empty where that was not found.
    words: list[str]
    # What a table or a loop put into the titles of its blocks, and into its own.
    block_values: list[str]
    title_values: list[str]


class NodeTestFile:
    """The tests in a file of JavaScript or TypeScript."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._calls = [*_calls_in(_tokens(text, 0, None)[0])]

    def test_at(self, line: int, column: int, titles: Sequence[str]) -> NodeTest:
        """Reads the test that is there. `titles` are those of its blocks, and then its own."""
        *block_titles, title = titles
        known = 0 < line <= len(self._line_starts)
        at = self._line_starts[line - 1] + max(column - 2, 0) if known else len(self._text)
        test = next((call for call in self._calls if call.start >= at), None)
        # vitest 4 gives a wrong place for a table in a template literal. The title shows that.
        if test is None or test.filled_in(title) is None:
            tests = (call for call in self._calls if call.callee in _TESTS)
            test = _best_fit(title, tests)[0] or test
        if test is None:
            return NodeTest([], block_titles, [title])
        # A number is the test's timeout.
        rest = [each for each in test.arguments[1:] if not each[0].text[0].isdigit()]
        words = _Token("(", inside=[token for each in rest for token in each]).words()
        blocks = [call for call in self._calls if call.start < test.start < call.end]
        values = [value for each in block_titles for value in _best_fit(each, blocks)[1]]
        return NodeTest([*words], values, _best_fit(title, [test])[1])

    def own_lines(self) -> set[int]:
        """Gives the lines whose edit either shows in a test's fingerprint, or changes no test."""
        lines = enumerate(self._text.split("\n"), 1)
        own = {number for number, line in lines if _SAYS_NOTHING.fullmatch(line.strip())}
        for call in self._calls:
            if call.callee in (*_TESTS, *_BLOCKS):
                end = call.end if call.callee in _TESTS else call.arguments[0][-1].end
                first, last = (bisect(self._line_starts, at) for at in (call.start, end))
                own.update(range(first, last + 1))
        return own


def _best_fit(title: str, calls: Iterable[_Call]) -> tuple[_Call | None, list[str]]:
    """Finds the call whose first argument spells out most of the title, and the parts left over."""
    filled = ((call, call.filled_in(title)) for call in calls)
    fits = [(call, parts) for call, parts in filled if parts is not None and parts != [title]]
    return min(fits, key=lambda fit: len("".join(fit[1]))) if fits else (None, [title])


def _calls_in(tokens: Sequence[_Token]) -> Iterator[_Call]:
    """Gives, in order, those that have a first argument and more, as tests and their blocks do."""
    callee = ""
    for before, token in pairwise([_Token(""), *tokens]):
        if token.text.isidentifier() and before.text != ".":
            callee = token.text
        if token.text == "(" and callee and before.text not in _MODIFIERS:
            runs = groupby(token.inside, key=lambda each: each.text == ",")
            arguments = [list(run) for is_comma, run in runs if not is_comma]
            if len(arguments) > 1:
                yield _Call(callee, token.start, token.end, arguments)
        yield from _calls_in(token.inside)


def _tokens(text: str, at: int, closer: str | None) -> tuple[list[_Token], int]:
    """Reads from `at` to the closing bracket, and gives the offset after that too."""
    tokens: list[_Token] = []
    while found := _TOKEN.match(text, at):
        start, at, word = at, found.end(), found[0]
        inside: list[_Token] = []
        if word == closer:
            break
        if found["blank"]:
            continue
        if found["string"]:
            word = _quoted(word[1:-1])
        elif word in _CLOSERS:
            inside, at = _tokens(text, at, _CLOSERS[word])
        elif word == "`":
            inside, at = _template(text, at)
            word, inside = (inside[0].text, []) if len(inside) == 1 else (word, inside)
        elif word == "/" and (not tokens or tokens[-1].text in _BEFORE_A_PATTERN):
            pattern = _PATTERN.match(text, start) or found
            word, at = pattern[0], pattern.end()
        tokens.append(_Token(word, start, at, inside))
    return tokens, at


def _template(text: str, at: int) -> tuple[list[_Token], int]:
    """Gives the pieces of text and the expressions in the literal, and the offset after it."""
    parts = []
    while found := _TEMPLATE_TEXT.match(text, at):
        parts.append(_Token(_quoted(found[0]), at, found.end()))
        if not text.startswith("${", found.end()):
            return parts, found.end() + 1
        inside, at = _tokens(text, found.end() + 2, "}")
        parts.append(_Token("{", found.end(), at, inside))
    return parts, at


def _quoted(string: str) -> str:
    """Writes a string in the same way, whichever quotes it had."""
    return '"' + re.sub(r"""\\(["'`])""", r"\1", string) + '"'


def altered_files(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Names the files that lose a part, or gain one that acts by itself, such as a mock.

    A part that moves to another of the files is not lost, so moving a file alters nothing.
    """
    was, parts = ({path: _parts(path, side[path]) for path in side} for side in (before, now))
    kept, known = ({part for each in side.values() for part in each} for side in (parts, was))
    losing = {path for path in was if was[path].keys() - kept}
    acting = {
        path for path in parts if any(acts and p not in known for p, acts in parts[path].items())
    }
    return sorted(losing | acting)


def _parts(path: str, text: str) -> dict[str, bool]:
    """Splits what is not a test into statements or lines, each with whether it acts by itself."""
    if path.endswith(".py") and (body := parse(text)) is not None:
        # A very long expression parses, but is too deep to write out, and so goes by its lines.
        with suppress(RecursionError):
            return dict(_statements(body))
    own = NodeTestFile(text).own_lines() if path.endswith(NODE_ENDINGS) else set()
    parts = {}
    for number, line in enumerate(text.split("\n"), 1):
        if number not in own and (part := line.strip().rstrip(",")):
            # A test that is added may need one more name from the same module.
            imported = re.fullmatch(r"import\b.*\bfrom (.*)", part)
            parts[imported[1] if imported else part] = bool(_MOCKS.search(part))
    return parts


def _statements(body: list[ast.stmt]) -> Iterator[tuple[str, bool]]:
    defined = set()
    for node in body:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                is_automatic = "autouse" in "".join(map(ast.dump, node.decorator_list))
                acts = is_automatic or name.startswith("pytest_") or name in defined
                if not name.startswith("test"):
                    yield ast.dump(node), acts
                defined.add(name)
            case ast.ClassDef(name=name) if name.startswith("Test"):
                yield from _statements(node.body)
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                module = getattr(node, "module", "")
                yield from ((f"{module} {ast.dump(each)}", False) for each in names)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                # A list of cases may grow. What is edited in it shows in the cases themselves.
                items = node.value.elts if isinstance(node.value, ast.List) else [node]
                is_special = name in ("pytestmark", "pytest_plugins") or name.startswith("collect_")
                yield from ((ast.dump(each), is_special or name in defined) for each in items)
                defined.add(name)
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                pass
            case _:
                yield ast.dump(node), not isinstance(node, ast.ClassDef)
