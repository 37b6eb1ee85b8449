import csv
import json
import re

import pytest

from tests.support.model_server import busy

JUDGED = 'checks = [{ type = "judge", rubric = "Is it polite?" }]'
SAVED = "baselines/judges/s.json"


def judged_output(request):
    return re.search(r"<(output-\w+)>\n(.*)\n</\1>", request.user, re.S)[2]


@pytest.fixture
def labels(suite, project, model):
    """Takes (label, the judge's verdict) pairs, and scripts the judge to match."""

    def write(pairs):
        suite(suite=JUDGED)
        rows = [{"input": f"q{n}", "output": v, "label": h} for n, (h, v) in enumerate(pairs)]
        project.write_cases(rows, "labels.jsonl")
        model.answer = judged_output

    return write


def test_agreement_kappa_confusion_and_every_disagreement(labels, project):
    pairs = [("pass", "PASS")] * 20 + [("pass", "FAIL")] * 5 + [("fail", "PASS")] * 10
    labels([*pairs, *[("fail", "FAIL")] * 15, ("", "PASS")])
    found = project.json("calibrate", "labels.jsonl", "--min-agreement", 0.7, expect=0).json
    assert (found["agreement"], found["kappa"], found["unlabelled"]) == (0.7, 0.4, 1)
    assert list(found["confusion"].values()) == [20, 5, 10, 15]
    assert [row["line"] for row in found["disagreements"]] == list(range(21, 36))
    assert json.loads(project.read(SAVED))["judges"] == found["judges"]
    text = project.evalgate("calibrate", "labels.jsonl", "--min-agreement", 0.71, expect=1).stdout
    assert text.startswith("BLOCKED: the judge agrees with 35 of 50 labels")
    assert text.count("labelled fail, judged pass") == 10


def test_unknown_does_not_count_as_agreeing(labels, project):
    labels([(True, "PASS"), (0, "FAIL"), ("Yes ", "UNKNOWN"), ("n", "UNKNOWN")])
    found = project.json("calibrate", "labels.jsonl", expect=0).json
    assert (found["agreement"], found["kappa"], found["unknown"]) == (0.5, 1, 2)


def test_an_unjudged_row_is_inconclusive_and_saves_nothing(labels, project, model):
    labels([("pass", "PASS"), ("fail", "down")])
    model.answer = lambda request: busy() if judged_output(request) == "down" else "PASS"
    assert "1 of 2 rows judged" in project.evalgate("calibrate", "labels.jsonl", expect=3).stdout
    assert not (project.root / SAVED).exists()


@pytest.mark.parametrize(
    ("label", "message"), [("pas", 'labels.jsonl:1: "pas" is not a label'), ("", "no row has")]
)
def test_bad_labels_are_refused_before_any_call(labels, project, model, label, message):
    labels([(label, "PASS")])
    assert message in project.evalgate("calibrate", "labels.jsonl", expect=2).stderr
    assert not model.requests


def test_an_export_is_blind_inert_and_reads_back_unchanged(suite, project, model):
    outputs = ["=SUM(A1)", "- a list", "0042", "'@quoted", 'two\nlines; "é"']
    suite([{"id": f"c{n}", "input": text} for n, text in enumerate(outputs)], suite=JUDGED)
    verdict = '{"reason": "my secret reason", "verdict": "PASS"}'
    model.answer = lambda request: request.user if request.body["model"] == "bot" else verdict
    project.evalgate("run", "--trials", 2, expect=0)
    in_the_run = {request.user for request in model.requests if request.body["model"] == "judge"}
    model.forget()
    project.evalgate("calibrate", "--export", "labels.csv", expect=0)
    assert "secret reason" not in project.read("labels.csv") and not model.requests

    path = project.root / "labels.csv"
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 5 and not any(re.match(r"[=+\-@0]", row["output"]) for row in rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"label": " Pass"} for row in rows)
    labelled = path.read_bytes()
    assert "exists" in project.evalgate("calibrate", "--export", path, expect=2).stderr
    assert path.read_bytes() == labelled
    assert project.json("calibrate", path, expect=0).json["agrees"] == 5
    assert {request.user for request in model.requests} == in_the_run


def test_each_judge_is_measured_apart_even_after_its_rubric_is_edited(suite, project, model):
    suite(suite=JUDGED.replace("}]", '}, { type = "judge", rubric = "relevance" }]'))
    model.answer = lambda request: "PASS"
    project.evalgate("run", expect=0)
    project.evalgate("calibrate", "--export", "labels.jsonl", expect=0)
    project.edit("labels.jsonl", '"label": ""', '"label": "pass"')
    project.evalgate("calibrate", "labels.jsonl", expect=0)
    project.edit("evalgate.toml", "polite", "warm")
    model.answer = lambda request: "FAIL" if "warm" in request.system else "PASS"
    project.evalgate("calibrate", "labels.jsonl", "--min-agreement", 0.5, expect=1)
    saved = {each["rubric"]: each["agrees"] for each in json.loads(project.read(SAVED))["judges"]}
    assert saved == {"Is it warm?": 0, "relevance": 1}


def test_check_cites_the_calibration_of_the_judge_that_it_rests_on(labels, project, model):
    labels([("pass", "PASS"), ("fail", "FAIL")])
    project.evalgate("calibrate", "labels.jsonl", expect=0)
    model.answer = lambda request: "seed" if request.body["model"] == "bot" else "PASS"
    project.evalgate("baseline", expect=0)
    project.commit()
    model.answer = lambda request: "seed" if request.body["model"] == "bot" else "FAIL"
    ran = project.json("check", "--base", "HEAD", "--policy", "strict", expect=1)
    assert "agreed with 2 of 2 labels" in ran.cases["seed"]["judge_note"]
