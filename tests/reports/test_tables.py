"""A table is drawn whatever its alignment says, and the tests notice one that is not."""

import pytest

from evalgate.reports.document import Table
from evalgate.reports.markdown import to_markdown
from evalgate.reports.text import to_text
from tests.reports.gfm import outline
from tests.support.github_server import Exchange, GitHub
from tests.support.tables import assert_tables_render

TOO_MANY_DELIMITERS = "| a | b |\n| :-- | --: | :-- |\n| 1 | 2 |\n"


@pytest.mark.parametrize("align", ["", "l", "lr", "lrr", "lrrrl"])
def test_a_table_is_drawn_with_more_or_fewer_alignments_than_columns(align):
    table = Table(["Metric", "Before", "Now"], [["f1", "0.9", "0.8"]], align)

    assert outline(to_markdown([table])).tags.count("td") == 3
    assert to_text([table]).split()[-3:] == ["f1", "0.9", "0.8"]


@pytest.mark.parametrize(
    "markdown",
    [
        TOO_MANY_DELIMITERS,
        "| a | b |\n| :-- | --: |\n| 1 | 2 | lost |\n",
        "| a | b |\n| :-- | --: |\n| 1 | 2 |\nA sentence that became a row.\n",
        "<details>\n| a | b |\n| :-- | --: |\n| 1 | 2 |\n</details>\n",
    ],
)
def test_a_broken_table_is_noticed(markdown):
    with pytest.raises(AssertionError, match="table"):
        assert_tables_render(markdown)
    assert_tables_render(f"```text\n{markdown}```\n")


def test_a_broken_table_fails_the_test_that_renders_it():
    with pytest.raises(AssertionError, match="differ in width"):
        to_markdown([Table(["a"], [["1", "lost"]])])


@pytest.mark.parametrize(
    "script",
    ["cat table", "cp table out.md # --output out.md", 'cp table "$GITHUB_STEP_SUMMARY"'],
)
def test_a_broken_table_fails_the_test_whose_command_prints_or_writes_it(project, script):
    project.write("table", TOO_MANY_DELIMITERS)
    with pytest.raises(AssertionError, match="raw text"):
        project.evalgate("-c", script, program="sh", env={"GITHUB_STEP_SUMMARY": "summary"})


def test_a_broken_table_fails_the_test_that_posts_it():
    with pytest.raises(AssertionError, match="raw text"), GitHub() as github:
        github.answer(Exchange("POST", "/comments", {}, {"body": TOO_MANY_DELIMITERS}))
