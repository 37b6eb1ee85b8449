"""Every command on a `command` runner, and each way in which one can go wrong."""

import json
import shutil

import pytest

from tests.runners.suites import configure
from tests.support.project import Project

# `rows NAME...` reports those cases, failing the ones in the file `broken`.
SCRIPT = """
echo "$(cat "${EVALGATE_CASES:-/dev/null}")" >> "$LAUNCHES"
launch=$(wc -l < "$LAUNCHES")
say() { echo "$1" >> "$EVALGATE_RESULTS"; }
rows() {
  for id in "$@"; do
    if grep -qsx "$id" broken; then status=fail; else status=pass; fi
    say '{"id": "'$id'", "status": "'$status'", "input": "about '$id'", "tags": ["t-'$id'"],'\\
' "scores": {"f1": 0.5}, "usage": {"input_tokens": 3, "output_tokens": 2, "cost": 0.01}}'
  done
}
echo "the end of the log"
"""


class Suite(Project):
    def does(self, commands):
        self.write("run.sh", SCRIPT + commands)

    def run(self, *args, expect):
        self._log.write_text("")
        return self.json(*args, expect=expect, env={"LAUNCHES": str(self._log)})

    def said(self, *args, expect):
        self._log.write_text("")
        ran = self.evalgate(*args, expect=expect, env={"LAUNCHES": str(self._log)})
        return " ".join((ran.stdout + ran.stderr).split())

    @property
    def launches(self):
        """The ids that each launch of the last command was asked for; None for all."""
        return [json.loads(line or "null") for line in self._log.read_text().splitlines()]

    @property
    def _log(self):
        return self.root.parent / "launches"


@pytest.fixture
def fresh(project):
    suite = Suite(project.root)
    configure(suite, {"type": "command", "argv": ["sh", "run.sh"]}, watch=["run.sh"])
    suite.does("rows a b c")
    suite.commit()
    return suite


@pytest.fixture
def suite(fresh):
    fresh.run("baseline", expect=0)
    fresh.commit()
    fresh.git("checkout", "-b", "change")
    return fresh


def test_the_launch_that_lists_the_cases_is_their_first_trial(fresh):
    ran = fresh.run("run", expect=0)

    assert fresh.launches == [None] * 5
    assert ran.suite["calls"] == 15
    assert ran.cases["a"]["input"] == "about a"
    assert ran.cases["a"]["usage"]["cost"] == pytest.approx(0.05)
    assert "leaves out any judge" in ran.suite["notes"][0]
    [journal] = (fresh.root / ".git").rglob("trials.jsonl")
    assert json.loads(journal.read_text().splitlines()[0])["scores"] == {"f1": 0.5}


def test_filters_ask_for_the_chosen_cases(suite):
    assert [*suite.run("run", "--case", "b", "--trials", 2, expect=0).cases] == ["b"]
    assert suite.launches == [["b"], ["b"]]
    assert [*suite.run("run", "--tag", "t-c", "--trials", 2, expect=0).cases] == ["c"]
    assert suite.launches == [None, ["c"]]


def test_watch_a_dry_run_and_accept_launch_nothing(suite):
    suite.write("notes.md", "Unrelated.")
    suite.commit()
    assert suite.run("check", expect=0).suite["result"] == "skipped"
    assert suite.launches == []

    assert suite.run("run", "--dry-run", expect=0).json["usual"] == {
        "calls": 15,
        "cost": pytest.approx(0.15),
    }
    assert suite.launches == []
    shutil.rmtree(suite.root / ".git/evalgate")
    assert suite.run("run", "--dry-run", expect=0).json["usual"]["calls"] == 15

    suite.write("broken", "b\n")
    suite.said("accept", "b", "--reason", "Meant.", expect=0)
    assert suite.launches == []
    assert suite.run("check", expect=0).verdicts["b"] == "accepted"


@pytest.mark.parametrize(("command", "calls"), [("run", 18), ("baseline", 15)])
def test_the_launch_that_lists_the_bases_cases_is_forecast(fresh, command, calls):
    fresh.run(command, expect=0)
    fresh.commit()
    [price] = [f for f in fresh.run("doctor", expect=0).suite["findings"] if f["topic"] == "price"]
    assert f"about {calls} trials" in price["text"]
    fresh.git("checkout", "-b", "change")
    fresh.does("rows a b c # edited")

    forecast = fresh.run("check", "--dry-run", expect=0).json["usual"]["calls"]

    assert fresh.launches == []
    assert forecast == calls == fresh.run("check", expect=0).suite["calls"]


def test_a_dry_run_says_when_it_cannot_know_the_cases(fresh):
    assert "only by running them" in fresh.said("run", "--dry-run", expect=2)
    assert fresh.launches == []


@pytest.mark.slow
def test_shards_history_and_cases_work(suite):
    suite.write("broken", "c\n")
    suite.commit()
    files = [suite.root.parent / f"{index}.json" for index in (1, 2)]
    for index, file in enumerate(files, 1):
        suite.run("run", "--shard", f"{index}/2", "--output", file, expect=0)
    joined = suite.run("check", "--from", files[0], "--from", files[1], expect=1)
    assert joined.verdicts == {"a": "unchanged", "b": "unchanged", "c": "regressed"}

    assert suite.git("rev-parse", "--short=7", "HEAD") in suite.said("history", expect=0)
    assert [case["id"] for case in suite.run("cases", expect=0).json["cases"]] == ["a", "b", "c"]
    assert "3 cases from the runner" in suite.said("cases", expect=0)


@pytest.mark.slow
def test_the_hook_refuses_a_break(suite):
    remote = Project.create(suite.root.parent / "remote", "--bare")
    suite.git("remote", "add", "origin", remote.root)
    suite.git("push", "--quiet", "origin", "main")
    suite.said("hook", "install", expect=0)
    suite.write("broken", "a\n")
    suite.commit()
    suite.write("broken", "")

    env = {"LAUNCHES": str(suite.root.parent / "launches")}
    pushed = suite.evalgate("push", "origin", "change", program="git", env=env, expect=1)
    assert "1 stable case regressed" in pushed.stdout + pushed.stderr


def test_a_report_claims_nothing_of_outputs_that_were_not_reported(suite):
    suite.does("""
        for id in a b c; do
          say '{"id": "'$id'", "status": "fail", "input": "about '$id'", "reason": "not '$id'"}'
        done
    """)
    said = suite.said("check", expect=1)

    assert all(f"Failed: not {case}" in said for case in "abc")
    assert "The runner reported no output" in said
    assert "the same" not in said


def test_a_budget_counts_each_case_of_a_launch(fresh):
    assert "`--max-calls 7` was reached" in fresh.said("run", "--max-calls", 7, expect=3)
    assert len(fresh.launches) == 2
    assert "`--max-cost 0.07` was reached" in fresh.said("run", "--max-cost", 0.07, expect=3)
    assert len(fresh.launches) == 2

    fresh.run("run", "--resume", expect=0)
    assert len(fresh.launches) == 3


def test_commands_that_need_a_dataset_say_so(fresh):
    fresh.write("outputs.jsonl", '{"input": "q", "output": "a"}\n')
    for words in ["compare"], ["grade", "outputs.jsonl"], ["calibrate", "outputs.jsonl"]:
        assert "has a `runner`" in fresh.said(*words, expect=2)
    assert "has a `runner`" in fresh.said("add", "--input", "q", "--expected", "a", expect=2)
    assert fresh.launches == []


BAD_LAUNCHES = {
    "crashes": ("exit 7", 3, "exited with 7, and wrote no results"),
    "crashes half way": ("rows a; exit 1", 3, "exited with 1, though no case failed"),
    "is killed": ("rows a b c; kill -9 $$", 3, "killed by signal 9"),
    "writes half a line": ('rows a b; say \'{"id": "c\'', 3, "Line 3 of the results is cut off"),
    "writes half its XML": ("say '<testsuite><testcase name=\"a\"/>'", 3, "cut off"),
    "skips everything": (
        """say '{"id": "a", "status": "skip", "reason": "no key"}'""",
        3,
        "skipped every case: no key",
    ),
    "writes no file": ("", 2, "wrote no results"),
    "collects nothing": ("say ''", 2, "found no case"),
    "repeats an id": ("rows a b c a", 2, "reported `a` more than once"),
    "misspells a status": ("""say '{"id": "a", "status": "ok"}'""", 2, "Line 1 of the results"),
}


def test_a_bad_launch_is_neither_a_pass_nor_a_regression(suite):
    for name, (commands, code, cause) in BAD_LAUNCHES.items():
        suite.does(commands)
        said = suite.said("check", expect=code)
        assert cause in said, name
        assert "the end of the log" in said, name
        assert len(suite.launches) <= 2, name


def test_a_bad_first_launch_records_nothing(fresh):
    fresh.does("rows a; exit 1")
    assert "exited with 1" in fresh.said("baseline", expect=3)
    assert not (fresh.root / "baselines").exists()


def test_a_missing_or_hanging_runner_is_named(suite):
    suite.does("sleep 600")
    suite.edit("evalgate.toml", "watch", "timeout = 0.5\nwatch")
    assert "did not finish within the suite's `timeout`" in suite.said("check", expect=3)
    assert len(suite.launches) <= 1

    suite.edit("evalgate.toml", '"sh"', '"no-such-shell"')
    assert "`no-such-shell` is not a program" in suite.said("check", expect=2)


def test_a_case_is_removed_only_when_every_clean_launch_lacks_it(suite):
    suite.does("rows a b; [ $launch = 1 ] || rows c")
    ran = suite.run("check", expect=0)
    assert (ran.verdicts["c"], ran.cases["c"]["candidate"]["errors"]) == ("unchanged", 1)
    assert len(suite.launches) == 5

    suite.does("rows a b; [ $launch != 1 ] || rows c")
    assert suite.run("check", expect=3).verdicts["c"] == "unmeasured"

    suite.does("""rows a b; say '{"id": "new", "status": "fail"}'; exit 1""")
    assert suite.run("check", expect=3).verdicts["c"] == "unmeasured"

    suite.does("rows a b")
    ran = suite.run("check", expect=0)
    assert ran.verdicts["c"] == "removed"
    assert len(suite.launches) == 5


def test_with_no_baseline_a_case_cannot_vanish_unseen(fresh):
    fresh.write("ids", "a b c")
    configure(fresh, {"type": "command", "argv": ["sh", "run.sh"]})
    fresh.does("rows $(cat ids)")
    fresh.commit()
    fresh.write("ids", "a b")

    ran = fresh.run("check", expect=0)

    assert (ran.warnings, ran.verdicts["c"]) == (["removed"], "removed")
    # The launch that lists the base's cases is paid for too.
    assert ran.suite["calls"] == 2 * 5 + 3
    assert fresh.run("check", "--max-calls", 2 * 5, expect=0).cases["a"]["candidate"]["passes"] == 3


def test_only_a_stable_case_is_missed_when_it_is_skipped(suite):
    suite.does("""rows a b c; say '{"id": "later", "status": "skip"}'""")
    assert [*suite.run("baseline", expect=0).cases] == ["a", "b", "c"]

    suite.does("""rows a b; say '{"id": "c", "status": "skip", "reason": "no index"}'""")
    ran = suite.run("check", expect=3)
    assert ran.verdicts["c"] == "unmeasured"
    assert "It was skipped: no index" in ran.suite["reason"]


def test_a_crashed_launch_and_a_case_in_error_are_tried_again(suite):
    suite.does("""
        [ $launch != 2 ] || exit 9
        rows a b
        if [ $launch = 4 ]; then say '{"id": "c", "status": "error"}'; else rows c; fi
    """)
    ran = suite.run("check", expect=0)
    assert ran.cases["c"]["candidate"] == {"passes": 5, "trials": 5, "errors": 0}
    assert suite.launches == [None, None, None, None, ["c"], None, None]


def test_a_case_that_the_base_lacks_is_held_to_its_baseline(suite):
    suite.git("checkout", "main")
    suite.does("rows a b")
    suite.commit()
    suite.git("checkout", "-B", "change")
    suite.does("rows a b c")
    suite.write("broken", "c\n")

    case = suite.run("check", expect=1).cases["c"]
    assert (case["verdict"], case["confirmation"]["basis"]) == ("regressed", "stored")


# A launch notes it if another is under way, and with CLASH it then fails every case.
OVERLAPPING = """
mkdir "$LAUNCHES.lock" 2>/dev/null && alone=yes || echo overlap >> "$LAUNCHES.overlaps"
[ -n "$EVALGATE_CASES" ] && [ "$launch" -lt 11 ] && sleep 0.5
if [ -z "$alone" ] && [ -n "$CLASH" ]; then say '{"id": "a", "status": "fail"}'; else rows a b c; fi
[ -z "$alone" ] || rmdir "$LAUNCHES.lock"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "clash", "overlaps"),
    [((), "", True), ((), "yes", True), (("--concurrency", 1), "", False)],
)
def test_both_sides_are_launched_at_once_and_a_clash_changes_no_verdict(
    fresh, monkeypatch, flags, clash, overlaps
):
    fresh.does(OVERLAPPING)
    fresh.run("baseline", expect=0)
    fresh.commit()
    fresh.write("broken", "a\n")
    fresh.commit()
    monkeypatch.setenv("CLASH", clash)
    ran = fresh.run("check", "--no-watch", *flags, expect=1)
    control = ran.cases["a"]["confirmation"]["control"]
    assert control["passes"] == control["trials"]
    assert fresh.root.with_name("launches.overlaps").exists() is overlaps
