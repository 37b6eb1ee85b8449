"""The commands that a real check's report suggests do what it says."""

import os
import re
from pathlib import Path

from tests.support.project import EVALGATE

CONFIG = """
[suites.support]
dataset = "cases.jsonl"
trials = 2
target = { type = "openai", base_url = "URL", model = "scripted", system_file = "prompt.md" }
"""
ODD_ID = "-it's [a] ##[b] *"


def test_rerun_accept_and_record_work_as_printed(project, model):
    model.answer = lambda request: request.system
    project.write("evalgate.toml", CONFIG.replace("URL", model.url))
    expectations = {ODD_ID: "30 days", "mended one": "free", "fine": "thanks"}
    project.write_cases({"id": id, "input": id, "expected": e} for id, e in expectations.items())
    project.write("prompt.md", "30 days, thanks")
    project.commit()
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("switch", "--quiet", "--create", "edit")
    project.write("prompt.md", "free, thanks")
    project.commit()

    check = ("check", "--policy", "strict")
    report = project.evalgate(*check, "--format", "markdown", expect=1).stdout
    accept, rerun, record = re.findall(r"```sh\n(.*)\n```", report)

    def paste(command, expect):
        path = {"PATH": f"{Path(EVALGATE).parent}{os.pathsep}{os.environ['PATH']}"}
        return project.evalgate("-c", command, program="bash", env=path, expect=expect)

    assert paste(f"{rerun} --format json", expect=1).verdicts == {ODD_ID: "regressed"}
    assert "says nothing" in paste(accept, expect=2).stderr
    paste(accept.replace("…", "No deadline now"), expect=0)
    assert list(paste(f"{record} --format json", expect=0).cases) == ["mended one"]
    assert project.json(*check, expect=0).verdicts[ODD_ID] == "accepted"
    after = project.evalgate(*check, "--verbose", expect=0).stdout
    assert "counts once merged: `mended one`" in after and "evalgate baseline" not in after
