"""Whatever a string holds, it stays text in every format."""

import json
import re
import subprocess
import unicodedata
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from evalgate.records.results import Result
from evalgate.reports.annotations import annotations
from evalgate.reports.commands import quote
from evalgate.reports.document import (
    Bullets,
    Command,
    Fold,
    Heading,
    Prose,
    Quote,
    Table,
    code,
    spans,
)
from evalgate.reports.escaping import inert, visible
from evalgate.reports.formats import render
from evalgate.reports.markdown import to_markdown
from evalgate.reports.text import to_text
from tests.reports import samples
from tests.reports.gfm import Outline, outline
from tests.reports.samples import HOSTILE

_FRAGMENTS = [
    *"`|\\\n\r\t *_~$#@:<>[]()!&-+=.1a'\"%,\x00\x1b\x85\x9b\xa0\u2028\u202e\ud800\uffff",
    *("```", "~~~", "\n\n", "    ", "---", "1. ", "- [ ] ", "[^1]", "[a]: /b", "&#64;a", "&lt;"),
    *("</details>", "</summary>", "</script>", "<!--", "<img src=x>", "![a](/b)", "]]>", "**a**"),
    *("@name", "#12", "GH-1", "a/b#1", "https://a.test", "www.a.test", "a@b.test", "deadbeef1"),
    *(":tada:", "$x$", "::error::", "##[set-env]", "##vso[a]", "\x1b[2J", "$(id)", "`" * 300),
]
hostile = st.lists(st.sampled_from(_FRAGMENTS) | st.characters(), min_size=1, max_size=8).map(
    "".join
)
_ACTED_ON = re.compile(r"@\w|#\d|GH-\d|://|www\.|[0-9a-f]{7}|:[a-z]+:|\$[^\n]*\$")
_OUR_TAGS = {"h2", "h3", "h4", "p", "ul", "li", "code", "pre", "br", "sub", "details", "summary"}
_OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "del", "ins", "span"}


def seeded(examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)


def assert_inert(text):
    assert "##[" not in text and "##vso[" not in text
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())
    assert {char for char in text if unicodedata.category(char) in ("Cc", "Cs")} <= {"\n", "\t"}
    assert "\u202e" not in text


def subjects(text):
    return samples.everything(text), samples.history(text), samples.comparison(text)


def test_inert_spells_out_controls_and_defuses_commands():
    text = "a\r\n  ::error::b ##[set-env]\n\x1b[31m\u202ec\r::d"
    assert inert(text) == "a\n  \\::error::b ##\\[set-env]\n\\x1b[31m\\u202ec\\r::d"


def test_inert_leaves_ordinary_text_alone():
    text = "std::vector\n\tnaïve 日本語 مرحبا 👩‍💻 ## heading [1]"
    assert inert(text) == text


@seeded(300)
@given(hostile)
def test_inert_text_is_inert_and_settled(text):
    assert_inert(inert(text))
    assert inert(inert(text)) == inert(text)


@seeded(200)
@given(hostile.filter(lambda text: text.strip() and len(text) < 150))
def test_marked_code_reads_back(text):
    text = re.sub("[\n\t]", " ", text)
    assert list(spans(f"a {code(text)} b")) == [("a ", False), (visible(text), True), (" b", False)]


@seeded(500)
@given(hostile.filter(lambda text: visible(text).strip()))
@example(HOSTILE)
def test_markdown_blocks_keep_their_layout(text):
    def blocks(text):
        table = Table([text, "b"], [[text, code(text)]])
        fold = Fold(text, [Prose(text), table, Command(text)])
        quotes = Quote({"a": text.replace("\n", "")}), Quote({"a": f"{text}\n\n\n\n\n{text}"})
        return [Heading(text), Bullets([text, text]), fold, *quotes, Prose(text, "quiet")]

    markdown = to_markdown(blocks(text))
    page = outline(markdown)
    assert page.layout == outline(to_markdown(blocks("a"))).layout
    assert not _ACTED_ON.search(page.prose)
    assert_inert(markdown)


@seeded(300)
@given(hostile.filter(lambda text: "`" * 21 not in text and text.strip()))
def test_markdown_loses_no_quoted_character(text):
    shown = outline(to_markdown([Quote({"a": text})])).code
    assert re.sub(r"\s", "", shown) == re.sub(r"\s", "", inert(text))


@seeded(200)
@given(st.text("*_~[]()<>&#!\\|-+=.1a ", min_size=1).filter(lambda text: "##[" not in text))
def test_markdown_prose_reads_as_written(text):
    assert outline(to_markdown([Prose(text)])).text.strip() == text.strip()


def test_backticks_that_a_reason_quotes_are_kept():
    page = outline(to_markdown([Prose('Failed `equals`: expected "`a`", got "```json 1```"')]))
    assert page.text.strip() == 'Failed equals: expected "`a`", got "```json 1```"'


@seeded(40)
@given(hostile)
@example(HOSTILE)
def test_markdown_reports_fetch_link_and_notify_nothing(text):
    for subject in subjects(text):
        markdown = render(subject, "markdown")
        page = outline(markdown)
        assert {tag.strip("/") for tag in page.tags} <= _OUR_TAGS
        assert page.tags.count("details") == page.tags.count("/details")
        assert not _ACTED_ON.search(page.prose)
        assert_inert(markdown)


@seeded(30)
@given(hostile)
@example(HOSTILE)
def test_text_reports_hold_no_escape_but_their_own_colours(text):
    for subject in subjects(text):
        plain = render(subject, "text")
        assert_inert(plain)
        assert re.sub(r"\x1b\[[\d;]+m", "", render(subject, "text", color=True)) == plain


def test_quoted_lines_cannot_pass_for_the_reports_own():
    assert to_text([Quote({"Now": "a\nPASS: fine"})]) == "  Now │ a\n      │ PASS: fine\n"


def test_text_tables_keep_numbers_as_written():
    assert to_text([Table(["id"], [["007"], ["1.10"]])]).split()[2:] == ["007", "1.10"]


@seeded(40)
@given(hostile.filter(lambda text: "\ud800" not in text))
@example(HOSTILE)
def test_json_is_inert_and_reads_back(text):
    for subject in subjects(text):
        document = render(subject, "json")
        assert_inert(document)
        assert type(subject).model_validate(json.loads(document)) == subject


def test_json_carries_half_a_surrogate_pair():
    result = samples.result(samples.suite([samples.regressed("a", input="\ud83d")]))
    assert Result.model_validate(json.loads(render(result, "json").encode())) == result


@seeded(40)
@given(hostile)
@example(HOSTILE)
def test_junit_is_valid_xml(text):
    document = render(samples.everything(text), "junit")
    assert_inert(document)
    assert len(ElementTree.fromstring(document.encode()).findall(".//failure")) == 2


@seeded(40)
@given(hostile)
@example(HOSTILE)
def test_an_annotation_is_one_command(text):
    for line in annotations(samples.everything(text)):
        assert re.fullmatch(r"::(warning |error file=[^,:\n]+,line=2,)title=[^,:\n]+::.*", line)
        assert_inert(line[2:])


@seeded(20)
@given(hostile)
@example(HOSTILE)
def test_html_gains_no_element_from_its_data(text):
    for subject, harmless in zip(subjects(text), subjects("a"), strict=True):
        document = render(subject, "html", trials=lambda suite: samples.trials(suite, text))
        plain = render(harmless, "html", trials=lambda suite: samples.trials(suite, "a"))
        page, expected = Outline(document), Outline(plain)
        assert set(page.layout) <= set(expected.layout)
        assert page.tags.count("script") == expected.tags.count("script")
        assert page.attributes == expected.attributes
        assert_inert(document)


@pytest.mark.parametrize(
    "id",
    ["a b", "it's", "$(echo x) `echo y`", "*", "a\nb", "##[x]", "::a", "\x1b1", "é\\", "`" * 30],
)
def test_a_command_survives_the_report_and_the_shell(id):
    command = outline(to_markdown([Command(f"printf %s {quote(id)}")])).code
    assert subprocess.run(["bash", "-c", command], capture_output=True).stdout.decode() == id
