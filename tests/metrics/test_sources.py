"""Limits on scores from a judge and from the user's code, and beside a base that is of no use."""

import json

import pytest

from tests.metrics.scored import metrics, warned

LIMIT = "metrics.quality = { max_drop = 0.5 }"
APPLICATION = """
import pathlib

def answer(question):
    return "right " + pathlib.Path(__file__).with_name("level.txt").read_text()

def quality(case, output):
    return float(output.split()[1])
"""
SUITE = f"""
[suites.main]
dataset = "cases.jsonl"
concurrency = 1
target = {{ type = "python", function = "app:answer" }}
checks = [{{ type = "python", function = "app:quality", name = "quality", scale = [1, 5] }}]
{LIMIT}
"""


def test_a_judges_score_is_held_on_the_bases_scale(scored):
    target = scored.answer

    def answer(request):
        if request.body["model"] != "judge":
            return target(request)
        highest = 10 if "from 1 to 10" in request.system else 5
        return json.dumps(
            {"reason": "r", "score": highest * (0.7 if "other" in request.user else 1)}
        )

    scored.model.answer = answer
    judge = f'judge = {{ type = "openai", model = "judge", base_url = "{scored.model.url}" }}'
    check = '{ type = "judge", rubric = "Is it full?", scale = [1, 5], name = "quality" }'
    scored.start_with(f"{judge}\n{LIMIT}", check, f1=1)
    scored.edit("evalgate.toml", "[1, 5]", "[1, 10]")
    scored.change(f1=0.8)

    quality = metrics(scored.json("check", expect=1))["quality"]

    assert (quality["base"], quality["now"], quality["blocked"]) == (5, 3.5, True)


def recorded(project, ignored=""):
    for name, text in {"evalgate.toml": SUITE, "app.py": APPLICATION, "level.txt": "5"}.items():
        project.write(name, text)
    project.write(".gitignore", f"__pycache__\n{ignored}")
    project.write_cases({"id": id, "input": id} for id in "ab")
    project.commit()
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")


def test_a_score_that_is_no_number_on_its_scale_is_no_pass(project):
    recorded(project)
    for level, said in (("nan", "finite"), ("50", "outside its `scale`")):
        project.write("level.txt", level)
        ran = project.json("check", expect=3)
        assert said in ran.json["reason"] and metrics(ran)["quality"]["verdict"] == "unmeasured"


@pytest.mark.slow
def test_a_base_that_only_crashes_leaves_the_limit_to_the_baseline(project):
    recorded(project, ignored="level.txt")
    assert warned(project.json("check", expect=0)) == []

    project.write("level.txt", "4")
    quality = metrics(project.json("check", expect=1))["quality"]
    assert quality["basis"] == "baseline" and "no control" in quality["evidence"]
