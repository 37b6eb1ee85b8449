"""Holds every markdown report that a test makes to this: GitHub's parser draws its tables whole.

No test has to ask. `Project.evalgate` checks what a command prints and writes, the GitHub server
checks comments, and `check_every_render` covers what is rendered in the tests' own process.
"""

import functools
import re

import cmarkgfm
from cmarkgfm.cmark import Options

# The row of dashes under a table's header.
_DELIMITERS = re.compile(r"\n *\|(?: *:?-+:? *\|)+")
_CODE_BLOCK = re.compile(r"<pre\b.*?</pre>", re.DOTALL)
_TABLE_LINES = re.compile(r'<table data-sourcepos="(\d+):\d+-(\d+):')
_CELL_BORDER = re.compile(r"(?<!\\)\|")


def assert_tables_render(markdown):
    if not _DELIMITERS.search(markdown):
        return
    options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_SOURCEPOS
    html = cmarkgfm.markdown_to_html_with_extensions(markdown, options, ["table"])
    html = _CODE_BLOCK.sub("", html)
    assert not _DELIMITERS.search(html), f"GitHub would show a table as raw text:\n{markdown}"
    # The parser drops a row's extra cells without a word, and takes text below a table for a row.
    lines = markdown.split("\n")
    for first, last in _TABLE_LINES.findall(html):
        rows = lines[int(first) - 1 : int(last)]
        widths = {len(_CELL_BORDER.findall(row)) for row in rows}
        assert len(widths) == 1, "A table's rows differ in width:\n" + "\n".join(rows)


def check_every_render():
    from evalgate.reports import markdown

    render = markdown.to_markdown

    @functools.wraps(render)
    def checked(*args, **keywords):
        text = render(*args, **keywords)
        assert_tables_render(text)
        return text

    markdown.to_markdown = checked
