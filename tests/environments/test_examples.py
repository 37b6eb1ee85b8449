import os
import shutil

import pytest

from tests.support import examples

pytestmark = pytest.mark.slow

TOOLS = examples.EXAMPLES.parent / ".tools" / "bin"
# Each is the break that the example's README suggests.
BREAKS = {
    "retrieval-bot": ("bot.py", "PASSAGES = 2", "PASSAGES = 0"),
    "streaming-service": ("prompt.md", "The crossing takes 45 minutes.\n", ""),
    "node-command": ("trades.json", "plumber", "roofer"),
}


@pytest.mark.parametrize("name", examples.NAMES)
def test_a_harmless_change_passes_and_the_hook_stops_a_break_from_a_dirty_tree(
    name, tmp_path, model, monkeypatch
):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{TOOLS}")
    if name == "node-command" and not (shutil.which("npm") or os.getenv("EVALGATE_REQUIRE_TOOLS")):
        pytest.skip("npm is not installed")
    app = examples.set_up(name, tmp_path / name, model)
    app.write("prompt.md", f"Be polite.\n{app.read('prompt.md')}")
    app.commit()

    harmless = app.json("check", "--quick", expect=0)

    assert [case["stable"] for case in harmless.cases.values()] == [True] * 4
    assert '"side":"control"' not in app.stored()
    # Only its limits need the base, whose checks do the scoring.
    assert (app.root / ".git/evalgate/checkouts").exists() == (name == "retrieval-bot")
    if name == "retrieval-bot":
        assert harmless.suite["summary"]["total_usage"]["output_tokens"] == 16
        assert '"context":["You can borrow a book for 21 days."' in app.stored()

    app.install_hook()
    file, before, after = BREAKS[name]
    working = app.read(file)
    app.edit(file, before, after)
    broken = app.commit()
    app.write(file, working)

    assert "evalgate stopped" in app.push(expect=1)
    assert '"side":"control"' in "".join(
        path.read_text() for path in app.root.glob(f".git/evalgate/runs/{broken}/*/*/trials.jsonl")
    )
    assert examples.KEY not in app.stored()


def test_the_retrieval_bots_limits_block_changes_that_fail_no_case(tmp_path, model):
    app = examples.set_up("retrieval-bot", tmp_path / "bot", model)
    edits = [
        ("prompt.md", "You answer", "Be polite. You answer", []),
        ("bot.py", "PASSAGES = 2", "PASSAGES = 4", ["tokens"]),
        ("search.py", "math.log(len(passages) / len(postings[word]))", "1", ["recall"]),
    ]
    for file, before, after, blocked in edits:
        app.edit(file, before, after)
        ran = app.json("check", expect=1 if blocked else 0)
        app.edit(file, after, before)

        assert set(ran.verdicts.values()) == {"unchanged"} and ran.json["warnings"] == []
        assert [each["name"] for each in ran.suite["metrics"] if each["blocked"]] == blocked
