"""The README's picture: the demo's comment, with one case removed as well.

Run `python -m tests.reports.picture` to draw it again.
"""

import shutil
import tempfile
from pathlib import Path

from evalgate.commands.check import check
from evalgate.commands.demo import demo
from evalgate.progress import Progress
from evalgate.repo.options import CheckOptions
from evalgate.repo.scope import Scope
from evalgate.reports.formats import render
from tests.reports import gfm

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "comment.png"
# The width, type sizes and spacing of a comment on GitHub.
_STYLE = """
body { width: 788px; margin: 0; padding: 16px; color: #1f2328; background: white;
  font: 14px/1.5 Helvetica, Arial, sans-serif; }
h2, h3, h4 { margin: 24px 0 16px; line-height: 1.25; }
h2 { margin-top: 0; padding-bottom: 0.3em; border-bottom: 1px solid #d1d9e0; font-size: 1.5em; }
p, ul, table, details { margin: 0 0 16px; }
body > :last-child { margin-bottom: 0; }
table { border-collapse: collapse; }
th, td { padding: 6px 13px; border: 1px solid #d1d9e0; }
code { padding: 0.2em 0.4em; border-radius: 6px; background: #818b981f; white-space: break-spaces;
  font: 85% "Liberation Mono", Menlo, monospace; }
"""


def comment_page(folder):
    demo(folder, lambda _: None)
    dataset = folder / "support.jsonl"
    dataset.write_text("".join(dataset.read_text().splitlines(keepends=True)[:-1]))
    result = check(Scope.open([folder]), CheckOptions(explain=True), Progress())
    comment = gfm.to_html(render(result, "markdown"))
    return f"<!doctype html><meta charset=utf-8><style>{_STYLE}</style>{comment}"


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, device_scale_factor=1.5)
        page.set_content(comment_page(Path(folder)))
        page.locator("body").screenshot(path=PICTURE)
