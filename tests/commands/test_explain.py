import pytest

RULES = [f"Rule {number} is about topic {number}." for number in range(1, 13)]
CONFIG = """\
[suites.main]
dataset = "cases.jsonl"
trials = 2

[suites.main.target]
type = "openai"
base_url = "{url}"
model = "large"
system_file = "prompt.md"
"""


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def places(case):
    return [(each["path"], each["line"], each["lines"]) for each in case["cause"]]


@pytest.fixture
def bot(scripted):
    """A case fails if the prompt says to avoid it, and all fail on the small model."""

    def answer(request):
        broken = f"Avoid {request.user}." in request.system or request.body["model"] == "small"
        return "wrong " + request.user if broken else "right"

    scripted.model.answer = answer
    scripted.set_cases("abcde")
    scripted.write("evalgate.toml", CONFIG.format(url=scripted.model.url))
    scripted.write("prompt.md", text(RULES))
    scripted.commit()
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    return scripted


def test_it_names_one_line_among_committed_uncommitted_and_untracked_edits(bot):
    bot.edit("prompt.md", "Rule 2 is", "Rule two is")
    bot.write("notes.md", "Notes\n")
    bot.commit()
    bot.edit("prompt.md", f"{RULES[5]}\n", text([RULES[5], "Be kind.", "Avoid a.", "Be calm."]))
    bot.edit("prompt.md", f"{RULES[10]}\n", "")
    (bot.root / "logo.png").write_bytes(b"\0\xff")
    status, objects = bot.git("status", "--porcelain"), bot.git("count-objects")

    ran = bot.json("check", "--explain", "--github", "--output", bot.root.parent / "r.md", expect=1)

    assert places(ran.cases["a"]) == [("prompt.md", 8, 1)]
    assert ran.cases["b"]["cause"] is None
    assert "::error file=prompt.md,line=8,endLine=8," in ran.stderr
    assert "+Avoid a." in (bot.root.parent / "r.md").read_text()
    assert (bot.git("status", "--porcelain"), bot.git("count-objects")) == (status, objects)
    assert "bisect" not in bot.evalgate("history").stdout


def test_it_explains_three_cases_and_counts_their_calls(bot):
    bot.write("prompt.md", text(["Avoid a.", *RULES, "Avoid b. Avoid c. Avoid d."]))
    bot.model.forget()

    ran = bot.json("check", "--explain", expect=1)

    assert [places(ran.cases[name])[0][1] for name in "abc"] == [1, 14, 14]
    assert (ran.verdicts["d"], ran.cases["d"]["cause"]) == ("regressed", None)
    assert ran.suite["calls"] == len(bot.model.requests)


def test_cases_that_fail_for_one_reason_show_each_cause_once(bot):
    bot.write("prompt.md", text(["Avoid a.", *RULES, "Avoid b. Avoid c."]))

    said = bot.evalgate("check", "--explain", expect=1).stdout

    assert (said.count("Caused by `prompt.md:1`"), said.count("Caused by `prompt.md:14`")) == (1, 1)


def test_the_demo_shows_the_line_at_fault(scripted):
    assert "Caused by `prompt.md:9`" in scripted.evalgate("demo", expect=0).stdout


def test_it_follows_a_renamed_prompt_with_new_line_endings(bot):
    (bot.root / "prompt.md").unlink()
    lines = [*RULES[:3], "Avoid a.", *RULES[3:], "Be kind."]
    (bot.root / "system.md").write_bytes("\r\n".join(lines).encode())
    bot.edit("evalgate.toml", "prompt.md", "system.md")

    assert places(bot.json("check", "--explain", expect=1).cases["a"]) == [("system.md", 4, 1)]


def test_bisect_names_an_edit_to_the_target(bot):
    bot.edit("evalgate.toml", 'model = "large"', 'params = { seed = 1 }\nmodel = "small"')
    bot.edit("prompt.md", "Rule 2 is", "Rule two is")
    bad = bot.commit()

    said = bot.evalgate("bisect", "a", "--hunks", expect=0).stdout
    bot.git("checkout", "--quiet", "main")
    between = bot.json("bisect", "a", "--hunks", "--good", "main", "--bad", bad, expect=0).json

    assert "evalgate.toml:9" in said and '+model = "small"' in said
    assert places(between) == [("evalgate.toml", 9, 1)]


def test_bisect_says_when_it_cannot_tell(bot):
    assert "nothing has changed" in bot.evalgate("bisect", "a", "--hunks", expect=3).stdout
    bot.edit("prompt.md", "Rule 2 is", "Rule two is")
    ran = bot.json("bisect", "a", "--hunks", expect=3)

    assert (ran.json["result"], ran.json["cause"]) == ("passes_at_bad", [])
    assert "--good" in bot.evalgate("bisect", "a", expect=2).stderr


def test_a_spent_budget_ends_the_search_and_leaves_the_verdict(bot):
    bot.write("prompt.md", text(["Be kind.", *RULES, "Avoid a."]))
    plain = bot.json("check", expect=1)
    budget = plain.suite["calls"] + 5
    bot.model.forget()

    ran = bot.json("check", "--explain", "--max-calls", budget, expect=1)

    assert (ran.verdicts, ran.json["reason"]) == (plain.verdicts, plain.json["reason"])
    assert ran.cases["a"]["cause"] == []
    assert "--max-calls" in ran.cases["a"]["cause_note"]
    assert len(bot.model.requests) <= budget


def test_an_edited_case_is_searched_as_the_base_has_it(bot):
    bot.write("prompt.md", text(["Be kind.", *RULES, "Avoid a."]))
    bot.edit("cases.jsonl", '"input": "a", "expected": "right"', '"input": "a", "expected": "fine"')

    assert places(bot.json("check", "--explain", expect=1).cases["a"]) == [("prompt.md", 14, 1)]


def test_code_that_does_not_run_in_halves_is_passed_over(scripted):
    code = "def reply():\n    return 'right'\n\n\nLIMIT = 50\n\n\n"
    code += "def answer(q):\n    return reply()[:LIMIT]\n"
    scripted.set_cases("a")
    target = '{ type = "python", function = "bot:answer" }'
    scripted.write("evalgate.toml", f'[suites.main]\ndataset = "cases.jsonl"\ntarget = {target}\n')
    scripted.write("bot.py", code)
    scripted.commit()
    scripted.write("bot.py", code.replace("reply", "draft").replace("50", "2"))

    ran = scripted.json("bisect", "a", "--hunks", "--good", "HEAD", expect=0)

    assert places(ran.json) == [("bot.py", 5, 1)]


@pytest.mark.slow
def test_it_explains_a_runners_case_and_never_varies_its_tests(scripted):
    test = "from pathlib import Path\n\n\ndef test_polite():\n"
    test += "    assert 'rude' not in Path('prompt.md').read_text()\n"
    scripted.write("test_bot.py", test)
    scripted.write("prompt.md", text(RULES))
    scripted.write("evalgate.toml", '[suites.main]\ntrials = 1\nrunner = { type = "pytest" }\n')
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    scripted.write("prompt.md", text(["Hello.", *RULES, "Be rude."]))
    scripted.write("test_bot.py", f"{test}\n\ndef test_new():\n    pass\n")

    ran = scripted.json("check", "--explain", expect=1)

    assert places(ran.cases["test_bot.py::test_polite"]) == [("prompt.md", 14, 1)]


@pytest.mark.slow
def test_in_a_package_it_names_the_line_that_crashes_every_case(scripted):
    code = "NAMES = {'ok': 'right'}\n\n\ndef answer(q):\n    return NAMES['ok']\n"
    cases = [{"id": name, "input": name, "expected": "right"} for name in "ab"]
    scripted.write_cases(cases, "app/cases.jsonl")
    target = '{ type = "python", function = "bot:answer" }'
    suite = f'[suites.main]\ndataset = "cases.jsonl"\ntarget = {target}\n'
    scripted.write("app/evalgate.toml", suite)
    scripted.write("app/bot.py", code)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    scripted.write("app/bot.py", "# A bot.\n" + code.replace("NAMES['ok']", "NAMES['okay']"))

    ran = scripted.json("check", "--explain", cwd="app", expect=1)

    assert places(ran.cases["a"]) == [("app/bot.py", 6, 1)]


def test_with_no_control_it_makes_no_call_and_says_why(bot):
    bot.edit("evalgate.toml", "trials = 2", "control = false")
    bot.evalgate("baseline", expect=0)
    bot.merge()
    bot.write("prompt.md", text([*RULES, "Avoid a."]))

    ran = bot.json("check", "--explain", expect=1)

    assert ran.cases["a"]["cause"] == []
    assert "control = false" in ran.cases["a"]["cause_note"]
    assert ran.suite["calls"] == bot.json("check", expect=1).suite["calls"]
