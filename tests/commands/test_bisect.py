import json
import random

import pytest


def history_of(scripted, size, breaks_at, unusable=()):
    commits = [scripted.set_up("ab")]
    config = scripted.read("evalgate.toml")
    for index in range(1, size):
        scripted.write("evalgate.toml", "not toml" if index in unusable else config)
        commits.append(scripted.change(a="F" if index >= breaks_at else "P", step=str(index)))
    return commits


def test_it_names_the_commit_under_noise_and_leaves_the_tree_alone(scripted):
    commits = history_of(scripted, 64, 41, unusable={31, 32})
    scripted.write("prompt.json", "uncommitted work")

    def noisy(request):
        rate = 0.3 if json.loads(request.system)["a"] == "F" else 0.98
        luck = random.Random(f"{request.system} {request.repeat}").random()
        return "right" if luck < rate else "wrong"

    scripted.model.answer = noisy
    ran = scripted.json("bisect", "a", "--good", commits[0], expect=0)

    assert ran.json["first_bad"] == commits[41]
    assert scripted.git("rev-parse", "HEAD") == commits[-1]
    assert scripted.read("prompt.json") == "uncommitted work"

    again = scripted.json("bisect", "a", "--good", commits[0], expect=0)
    assert again.json["first_bad"] == commits[41]
    assert again.json["calls"] < ran.json["calls"]


def test_it_says_when_the_ends_are_not_as_claimed(scripted):
    commits = history_of(scripted, 6, 3)

    bad_start = scripted.evalgate("bisect", "a", "--good", commits[4], expect=3)
    good_end = scripted.json("bisect", "a", "--good", commits[0], "--bad", commits[2], expect=3)

    assert "fails at the good commit too" in bad_start.stdout
    assert (good_end.json["result"], good_end.json["first_bad"]) == ("passes_at_bad", None)
    scripted.evalgate("bisect", "a", "--good", "HEAD", "--bad", commits[0], expect=2)


def test_a_commit_that_cannot_run_may_hide_the_answer(scripted):
    commits = history_of(scripted, 6, 3, unusable={2})

    ran = scripted.json("bisect", "a", "--good", commits[0], expect=3)

    assert (ran.json["result"], ran.json["candidates"]) == ("ambiguous", commits[2:4])
    assert [each["commit"] for each in ran.json["tried"] if each["skipped"]] == [commits[2]]


def test_a_commit_that_crashes_on_everything_is_skipped_not_blamed(scripted):
    scripted.set_cases("ab")
    target = '{ type = "python", function = "bot:answer" }'
    scripted.write("evalgate.toml", f'[suites.main]\ndataset = "cases.jsonl"\ntarget = {target}\n')
    commits = []
    for body in ["'right'", "'right'", "1 / 0", "'right'", "{'b': 'right'}[q]", "{'b': 'x'}[q]"]:
        scripted.write("bot.py", f"def answer(q):\n    return {body}\n")
        commits.append(scripted.commit())

    ran = scripted.json("bisect", "a", "--good", commits[0], expect=0)

    assert ran.json["first_bad"] == commits[4]


def test_of_two_breaks_it_names_the_one_that_stands(scripted):
    commits = [scripted.set_up("ab")]
    commits += [scripted.change(a=a, step=str(at)) for at, a in enumerate("PFFFFFFFPFF")]

    assert scripted.json("bisect", "a", "--good", commits[0]).json["first_bad"] == commits[10]


@pytest.mark.parametrize("breaks", ["before", "after"])
def test_a_break_that_main_has_since_fixed_is_not_blamed(scripted, breaks):
    scripted.set_up("ab")
    if breaks == "after":
        scripted.change(a="F")
    scripted.git("checkout", "--quiet", "-b", "topic")
    commits = [scripted.commit(f"Work {number}") for number in range(5)]
    if breaks == "before":
        commits[0] = scripted.change(a="F")
        scripted.commit("More")
    scripted.git("checkout", "--quiet", "main")
    scripted.change(a="P") if breaks == "after" else scripted.commit("Other work")
    scripted.git("checkout", "--quiet", "topic")
    scripted.git("merge", "--quiet", "--no-edit", "main")
    if breaks == "after":
        commits[0] = scripted.change(a="FF")

    assert scripted.json("bisect", "a", "--good", "main", expect=0).json["first_bad"] == commits[0]


def test_no_more_than_two_commits_are_checked_out_at_once(scripted):
    commits, at_once = history_of(scripted, 16, 5), []

    def answer(request):
        at_once.append(len([*scripted.root.glob(".git/evalgate/checkouts/*")]))
        return scripted.answer(request)

    scripted.model.answer = answer
    ran = scripted.json("bisect", "a", "--good", commits[0], expect=0)

    assert max(at_once) == 2
    assert ran.json["calls"] == len(at_once)
    assert sum(each["counts"]["trials"] for each in ran.json["tried"]) == len(at_once)
