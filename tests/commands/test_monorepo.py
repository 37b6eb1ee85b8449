"""One command, one report and one exit code for several configurations."""

import re
import shlex
from xml.etree import ElementTree

import pytest

import evalgate
from evalgate.gate.sampler import ALPHA, Allowance
from tests.support.monorepo import outcomes, with_verdict
from tests.support.project import Project

A, B = "a/evalgate.toml", "b/evalgate.toml"
WATCH = 'watch = ["prompt.json"]'


@pytest.fixture
def two(monorepo):
    monorepo.with_packages(a="pq", b="xy")
    return monorepo


def suggested(ran, verb):
    line = re.search(rf"^\s*(?:\$ )?evalgate ({verb} .*--suite.*)", ran.stdout, re.MULTILINE)[1]
    return shlex.split(line.replace('"…"', "Meant"))


@pytest.mark.parametrize(
    "flags", ["", "--config a --config b", f"--config b --config {A} --config a", "--config ."]
)
def test_a_break_in_any_configuration_blocks(two, flags):
    two.package("a").change(p="F")

    ran = two.json("check", *flags.split(), expect=1)

    assert outcomes(ran) == {A: "regressed", B: "pass"}
    assert ran.json["project"] == "." and A in ran.json["reason"]


def test_every_format_tells_the_suites_apart_and_its_commands_work_as_printed(two):
    two.package("b").change(x="F")

    ran = two.evalgate("check", "--verbose", "--output=r.xml", "--output=r.html", expect=1)

    suites = ElementTree.parse(two.root / "r.xml").getroot()
    assert {each.get("name"): each.get("failures") for each in suites} == {
        f"main ({A})": "0",
        f"main ({B})": "1",
    }
    assert f"main ({B}) / x" in two.read("r.html")
    two.evalgate(*suggested(ran, "check"), expect=1)
    two.evalgate(*suggested(ran, "accept"), expect=0)
    two.evalgate("check", expect=0)


def test_only_tracked_configurations_below_the_folder_are_found(monorepo):
    monorepo.with_packages(**{"apps/one": "p", "apps/one/inner": "q", "apps-old": "x"})
    table = monorepo.suite_table().replace("[suites.", "[tool.evalgate.suites.")
    monorepo.package("apps/two").set_up("r")
    (monorepo.root / "apps/two/evalgate.toml").unlink()
    monorepo.write("apps/two/pyproject.toml", table)
    monorepo.write("apps/one/pyproject.toml", table)
    monorepo.write("apps/other/pyproject.toml", '[project]\nname = "other"\n')
    monorepo.commit()
    monorepo.write("apps/scratch/evalgate.toml", "not [valid")

    ran = monorepo.json("check", cwd="apps", expect=0)

    found = {"one/evalgate.toml", "one/inner/evalgate.toml", "two/pyproject.toml"}
    assert (ran.json["project"], outcomes(ran).keys()) == ("apps", found)
    assert outcomes(monorepo.json("check", cwd="apps/one")) == {"main": "pass"}


def test_each_configuration_keeps_its_own_gate_and_watch(monorepo):
    monorepo.package("a").set_up("pq", settings=WATCH, gate='fail_on = ["removed"]')
    monorepo.with_packages(b="xy", c="z", settings=WATCH)
    monorepo.package("a").set_cases("p")
    monorepo.package("b").set_cases("x")

    ran = monorepo.json("check", expect=1)

    assert outcomes(ran) == {A: "blocked", B: "pass", "c/evalgate.toml": "skipped"}


def test_one_packages_long_lived_branches_hold_for_all(monorepo):
    monorepo.package("b").set_up("x", gate='branches = ["release/*"]')
    monorepo.with_packages(a="p")
    monorepo.git("branch", "--move", "release/1")
    release = monorepo.commit("Release")
    monorepo.git("checkout", "--quiet", "-b", "hotfix")
    monorepo.commit("Mend")

    assert {suite["base"] for suite in monorepo.json("check").json["suites"]} == {release}


def test_a_filter_need_only_match_in_one(two):
    two.write_suites("c", extra="z")
    two.commit()

    assert outcomes(two.json("check", "--case", "x", expect=0)) == {B: "pass"}
    assert outcomes(two.json("check", "--tag", "q", expect=0)) == {A: "pass"}
    assert [*outcomes(two.json("check", "--suite", "extra", expect=0))] == ["c/evalgate.toml"]
    assert "`extra`" in two.evalgate("check", "--suite", "extr", expect=2).stderr
    assert "matches no case" in two.evalgate("check", "--case", "w", expect=2).stderr


def test_the_budget_and_the_forecast_cover_all(two):
    forecast = two.json("check", "--dry-run", expect=0).json
    assert [suite["config"] for suite in forecast["suites"]] == [A, B]
    assert forecast["usual"]["calls"] == 20

    two.evalgate("check", "--max-calls", "15", expect=3)
    assert len(two.model.requests) == 15


def test_the_bound_on_false_blocks_is_shared_by_all(two, monkeypatch):
    two.package("a").change(p="F")
    two.package("b").change(x="F")
    shares, turn = [], Allowance.turn
    monkeypatch.setattr(
        Allowance, "turn", lambda *a, **k: shares.append(turn(*a, **k)) or shares[-1]
    )

    result = evalgate.check([two.root / "a", two.root / "b"])

    assert [suite.result for suite in result.suites] == ["regressed"] * 2
    assert shares == pytest.approx([ALPHA / 2] * 2)


@pytest.mark.parametrize(
    ("file", "text"),
    [(B, "not [valid"), ("b/cases.jsonl", "{oops"), ("b/baselines/main.json", "<<<<<<< HEAD\n")],
)
def test_a_mistake_in_the_last_is_placed_and_found_before_any_call(two, file, text):
    two.write(file, text)

    assert B in two.evalgate("check", expect=2).stderr
    assert not two.model.requests


def test_a_report_replaces_no_packages_file(two):
    two.evalgate("check", "--output", "b/prompt.json", expect=2)
    two.evalgate("check", "--config=a", "--config=b", "--output=a/baselines/main.json", expect=2)


def test_configurations_of_two_repositories_are_refused(two, tmp_path):
    other = Project.create(tmp_path / "other")
    other.write("evalgate.toml", two.read(A))

    ran = two.evalgate("check", "--config", "a", "--config", other.root, expect=2)
    assert "another repository" in ran.stderr


def test_a_command_for_one_configuration_never_chooses_in_silence(two):
    refused = two.evalgate("accept", "p", "--reason", "Meant", expect=2).stderr
    assert A in refused and B in refused and "--config" in refused

    two.evalgate("run", expect=0)
    assert "takes the last: b" in two.evalgate("show", "--config=a", "--config=b").stderr


def test_shards_and_shared_runs_cover_all(two):
    remote = two.add_remote()
    assert "pushed 2" in two.evalgate("sync", expect=0).stdout
    assert "Fetched 2 runs" in two.clone(remote).evalgate("sync", expect=0).stdout

    two.package("b").change(x="F")
    for index in "12":
        two.evalgate("run", f"--shard={index}/2", f"--output=shard-{index}.json", expect=0)
    ran = two.json("check", "--from", "shard-1.json", "shard-2.json", expect=1)
    assert outcomes(ran) == {A: "pass", B: "regressed"}


class TestAChangeCannotTakeAPackageOutOfTheGate:
    def test_by_deleting_it_unless_that_is_signed_off(self, two):
        two.git("rm", "--quiet", "-r", "b")
        two.commit()

        ran = two.evalgate("check", expect=3)

        assert "removes the suite" in ran.stdout
        two.evalgate(*suggested(ran, "accept"), expect=0)
        assert with_verdict(two.json("check", expect=0), "accepted") == "xy"
        two.merge()
        assert outcomes(two.json("check", expect=0)) == {A: "pass"}

    def test_by_adding_a_configuration_above_it_without_a_warning(self, two):
        two.write_suites(".", top="z")
        two.commit()

        warnings = two.json("check", expect=0).json["warnings"]

        said = " ".join(each["text"] for each in warnings if each["kind"] == "unguarded")
        assert A in said and B in said


class TestTheHook:
    @pytest.fixture
    def hooked(self, monorepo):
        monorepo.with_packages(a="pq", b="xy", settings=WATCH)
        monorepo.add_remote()
        monorepo.evalgate("hook", "install", expect=0)
        return monorepo

    def push(self, project, expect):
        ran = project.evalgate("push", "origin", "HEAD", program="git", expect=expect)
        return ran.stdout + ran.stderr

    def test_it_gives_one_report_for_all(self, hooked):
        hooked.package("a").change(p="F")
        hooked.package("b").change(x="F")

        said = self.push(hooked, expect=1)

        assert said.count("REGRESSED") == said.count("stopped this push") == 1
        assert f"accept p --config {A}" in said and f"accept x --config {B}" in said

    def test_it_runs_only_the_packages_that_a_push_touches(self, hooked):
        hooked.package("b").change(x="PP")
        self.push(hooked, expect=0)
        assert {request.user for request in hooked.model.requests} == {"x", "y"}

    def test_a_package_that_cannot_be_judged_shields_no_other(self, hooked):
        hooked.write(A, hooked.read(A) + 'api_key_env = "NO_SUCH_KEY"\n')
        hooked.package("b").change(x="F")

        assert f"did not check `{A}`" in self.push(hooked, expect=1)


COUNTING_BOT = """
import fcntl, os, pathlib

FOLDER = pathlib.Path(os.environ["WORKERS"])
OWN = (FOLDER / str(os.getpid())).open("w")
fcntl.flock(OWN, fcntl.LOCK_EX)

def is_alive(file):
    with file.open() as other:
        try:
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

def answer(question):
    print(sum(map(is_alive, FOLDER.iterdir())), file=OWN, flush=True)
    return "right"
"""


def test_one_suite_at_a_time_has_workers_though_all_have_suspects(monorepo, tmp_path):
    suite = (
        '[suites.{}]\ndataset = "cases.jsonl"\nconcurrency = 1\n'
        'target = {{ type = "python", function = "bot:answer" }}\n'
    )
    for package in map(monorepo.package, "ab"):
        package.write("evalgate.toml", suite.format("one") + suite.format("two"))
        package.write("bot.py", COUNTING_BOT)
        package.set_cases("p")
    (tmp_path / "workers").mkdir()
    env = {"WORKERS": str(tmp_path / "workers")}
    assert "git tracks none" in monorepo.evalgate("baseline", expect=2).stderr
    monorepo.commit()
    monorepo.evalgate("baseline", env=env, expect=0)
    monorepo.commit()
    for folder in "ab":
        monorepo.edit(f"{folder}/bot.py", '"right"', '"wrong"')

    assert with_verdict(monorepo.json("check", env=env, expect=1), "regressed") == "pppp"

    alive = [line for file in (tmp_path / "workers").iterdir() for line in file.read_text().split()]
    assert max(map(int, alive)) == 2
