"""Through the real command: warnings, and cases that were edited, moved or fell together."""

import json
from xml.etree import ElementTree

FILES = {ending: f"../out.{ending}" for ending in ("md", "html", "xml", "json")}
OUTPUTS = [f"--output={file}" for file in FILES.values()]


def edit_cases(project, **edits):
    """None removes a case."""
    cases = map(json.loads, project.read("cases.jsonl").splitlines())
    kept = [case for case in cases if edits.get(case["id"], {}) is not None]
    project.write_cases(case | edits.get(case["id"], {}) for case in kept)


def test_warnings_are_named_in_every_format_and_a_harmless_change_stays_green(scripted):
    scripted.recorded("abcd")
    edit_cases(scripted, a={"id": "renamed"})
    scripted.commit()
    assert scripted.evalgate("check", *OUTPUTS, expect=0).stdout.startswith("PASS: ")
    assert scripted.read(FILES["md"]).startswith("## ✅ PASS: ")
    assert "⚠" not in scripted.read(FILES["md"])
    assert '<h1 class="good">' in scripted.read(FILES["html"])
    assert "warning" not in scripted.read(FILES["xml"])
    assert json.loads(scripted.read(FILES["json"]))["warnings"] == []

    edit_cases(scripted, b=None, c={"expected": "stricter"})
    scripted.commit()
    ran = scripted.evalgate("check", *OUTPUTS, expect=0)

    headline = "PASS with 2 warnings (removed, changed): "
    assert ran.stdout.startswith(headline)
    assert scripted.read(FILES["md"]).startswith(f"## ⚠️ {headline}")
    assert f'<h1 class="warning">{headline}' in scripted.read(FILES["html"])
    tests = ElementTree.fromstring(scripted.read(FILES["xml"])).iter("testcase")
    assert {"(warning: removed)", "(warning: changed)"} <= {test.get("name") for test in tests}
    saved = json.loads(scripted.read(FILES["json"]))
    assert saved["result"] == "pass"
    assert [warning["kind"] for warning in saved["warnings"]] == ["removed", "changed"]


def test_a_case_that_regressed_as_the_base_has_it_is_shown_in_that_version(scripted):
    scripted.recorded("abc")
    edit_cases(scripted, a={"input": "a new question", "expected": "a new answer"})
    scripted.change(a="F")

    report = scripted.evalgate("check", *OUTPUTS, expect=1).stdout

    assert "a regressed: 5/5 → 0/5 (edited in this change; shown as the base has it)\n" in report
    assert '"right"\n  Input  │ a\n  Before │ right\n  Now    │ wrong\nEvidence: ' in report
    assert "base passed 5 of 5 just now" in report and "a new" not in report
    assert all("shown as the base has it" in scripted.read(FILES[e]) for e in ("md", "html", "xml"))


def test_renamed_cases_keep_their_earlier_output_and_name_without_a_control(scripted):
    scripted.recorded("abcdefgh", settings="control = false")
    edit_cases(scripted, a={"id": "a2"}, c={"id": "c2"})
    scripted.change(a="F", b="F", c="F")

    report = scripted.evalgate("check", expect=1).stdout.partition("Rerun")[0]

    assert "`a2` 20/20 → 0/5 (was `a`)" in report and "`c2` (was `c`)" in report
    assert "; the base was not measured just now\n" in report
    assert "Before │ right" in report and "No earlier output" not in report


def test_a_group_judged_by_its_stored_counts_says_so_and_gives_its_reason_once(scripted):
    names = [f"c{n}" for n in range(12)]
    scripted.recorded(names, settings="control = false\nbaseline_trials = 5")
    scripted.change(**dict.fromkeys(names, "PPFPF"))

    report = scripted.evalgate("check", expect=1).stdout

    assert "the baseline recorded 60 of 60, and this change passed" in report
    assert "the base sets `control = false`" in report and "just now" not in report
    assert report.count("does not contain") == 1


def test_a_weaker_suite_shows_where_it_fell(scripted):
    names = [f"c{n}" for n in range(12)]
    scripted.recorded({"steady": "P", **dict.fromkeys(names, "PPF")})
    scripted.change(**dict.fromkeys(names, "FFFFP") | {"c7": "F"})

    comment = scripted.evalgate("check", "--format", "markdown", expect=0).stdout

    in_view = comment.partition("<details>")[0]
    assert in_view.startswith("## ⚠️ PASS with 1 warning (weaker)") and "just now" in in_view
    assert in_view.index("- `c7` 0/5 (recorded 6/9): ") < in_view.index("- `c0` ")


def test_what_an_earlier_change_did_is_not_laid_at_this_ones_door(scripted):
    scripted.recorded("abc")
    edit_cases(scripted, a=None, b={"expected": "right."})
    scripted.merge()
    scripted.change(harmless="P")

    report = scripted.evalgate("check", expect=0).stdout

    assert report.startswith("PASS: ") and "Changed" not in report
    assert "this change edits" not in report and "Unguarded" not in report


def test_a_near_miss_that_is_recorded_as_stable_is_not_also_called_failed(scripted):
    scripted.set_up({"near": "F" + "P" * 40, "fine": "P", "bad": "F"})

    report = scripted.evalgate("baseline", expect=0).stdout

    assert "2 of 3 cases stable" in report and "\n2 stable · 1 failed · " in report
    assert "bad failed" in report and "near" not in report


def test_a_plain_pass_is_short_and_has_no_empty_figure(scripted):
    scripted.recorded("abc")
    scripted.change(harmless="P")

    assert len(scripted.evalgate("check", expect=0).stdout.splitlines()) == 4
    everything = scripted.evalgate("check", "--verbose", expect=0).stdout
    assert "The gate guards 3 of 3" in everything
    assert not any(word in everything for word in ("unknown", "pass^", "points"))
