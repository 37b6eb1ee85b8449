def test_a_case_is_newly_recorded_only_as_it_stands_in_the_dataset(scripted):
    scripted.recorded({"a": "P", "fixed": "F"})
    scripted.set_cases(["a", "fixed", "new", "edited"])
    scripted.change(fixed="P")
    scripted.evalgate("baseline", expect=0)
    scripted.edit("cases.jsonl", '"edited", "expected": "right"', '"edited", "expected": "Right."')

    ran = scripted.json("check", expect=0)

    assert [name for name, case in ran.cases.items() if case["newly_recorded"]] == ["fixed", "new"]
    assert "served model" not in " ".join(ran.suite["notes"])


def test_a_record_that_a_rebase_has_made_false_is_a_warning(scripted):
    scripted.recorded("a")
    scripted.set_cases("ab")
    scripted.evalgate("baseline", "--new", expect=0)
    scripted.commit("Add b")
    scripted.git("checkout", "--quiet", "main")
    scripted.change(b="F")
    scripted.git("rebase", "--quiet", "main", "change")

    [warning] = scripted.json("check", expect=0).json["warnings"]

    assert warning["kind"] == "unguarded" and "`b`" in warning["text"]
    assert "counts once merged" not in scripted.evalgate("check").stdout
