"""`baseline --new` and `baseline --merge`: adding cases on overlapping branches."""

import pytest

from evalgate.commands.merge_baselines import merge
from evalgate.records.baselines import Baseline, BaselineCase, SignOff
from tests.support.scripted import BASELINE


def entry(passes=5, trials=5, fingerprint="same", signed=None, recorded=False):
    accepted = SignOff(reason=signed, recorded=recorded) if signed else None
    return BaselineCase(passes=passes, trials=trials, fingerprint=fingerprint, accepted=accepted)


BOTH_SIGNED = entry().model_copy(update={"accepted": SignOff(reason="one; two", serial=2)})
MEANT = entry(0, signed="meant", recorded=True)


@pytest.mark.parametrize(
    ("was", "theirs", "ours", "kept", "named"),
    [
        (None, entry(), None, entry(), False),
        (entry(), entry(), entry(0), entry(0), False),
        (entry(), None, entry(), None, True),
        (entry(), None, entry(signed="why"), entry(signed="why"), True),
        (None, entry(3), entry(5), entry(5), True),
        (entry(), entry(fingerprint="old"), entry(2, fingerprint="now"), entry(2, 5, "now"), True),
        (entry(), entry(20, 20), entry(signed="why"), entry(20, 20, signed="why"), True),
        (entry(), entry(20, 20), MEANT, MEANT, True),
        (entry(), entry(signed="one"), entry(signed="two"), BOTH_SIGNED, True),
    ],
)
def test_what_is_kept_of_a_case_and_whether_it_is_named(was, theirs, ours, kept, named):
    sides = (Baseline(cases={"a": each} if each else {}) for each in (was, theirs, ours))

    merged = merge(*sides, {"a": "now"})

    assert merged.baseline.cases.get("a") == kept
    assert ("a" in [*merged.contested, *merged.dropped]) == named


def test_the_other_fields_are_merged_too():
    sides = (Baseline(models=(name,), cases={}) for name in ("old", "one", "two"))
    assert merge(*sides, {}).baseline.models == ("one", "two")


@pytest.mark.parametrize("how", ["rebase", "merge", "staged"])
def test_two_branches_that_add_cases_are_merged_with_no_call(scripted, how):
    scripted.recorded("az", settings="trials = 5")
    scripted.edit("evalgate.toml", '"cases.jsonl"', '"*.jsonl"')
    scripted.merge()
    for branch, name in (("main", "m"), ("change", "n")):
        scripted.git("checkout", "--quiet", branch)
        scripted.write_cases([{"id": name, "input": name, "expected": "right"}], f"{name}.jsonl")
        scripted.model.forget()
        scripted.evalgate("baseline", "--new", expect=0)
        assert {request.user for request in scripted.model.requests} == {name}
        scripted.evalgate("accept", "a", "--reason", f"From {branch}", expect=0)
        scripted.commit()
    command = "rebase" if how == "rebase" else "merge"
    scripted.evalgate(command, "main", program="git", expect=1)
    if how == "staged":
        scripted.git("add", BASELINE)
    scripted.model.forget()

    for blocked in (["check"], ["baseline"], ["accept", "a", "--reason", "Why"]):
        assert "`evalgate baseline --merge`" in scripted.evalgate(*blocked, expect=2).stderr
    said = scripted.evalgate("baseline", "--merge", expect=0).stdout

    assert not scripted.model.requests
    assert "Both sides changed `a`" in said
    assert [*scripted.baseline()] == ["a", "m", "n", "z"]
    assert scripted.baseline()["a"]["accepted"]["reason"] == "From main; From change"
    scripted.git("add", BASELINE)
    scripted.git("-c", "core.editor=true", command, "--continue")
    scripted.change(a="F")
    assert scripted.json("check", expect=0).verdicts["a"] == "accepted"


def test_with_nothing_to_do_both_say_so(scripted):
    scripted.recorded("ab")

    assert "current record" in scripted.evalgate("baseline", "--new", expect=0).stdout
    assert "no baseline is in conflict" in scripted.evalgate("baseline", "--merge", expect=0).stdout
    assert not scripted.model.requests
    scripted.evalgate("baseline", "--merge", "--case", "a", expect=2)
