import json

import pytest


def test_diff_compares_two_commits_with_no_calls(scripted):
    first = scripted.set_up({"a": "P", "b": "P", "c": "F"})
    scripted.evalgate("run", expect=0)
    scripted.change(b="PPPPF", c="P")
    scripted.evalgate("run", expect=0)
    scripted.model.forget()

    ran = scripted.json("diff", first, "HEAD", expect=1)

    assert ran.verdicts == {"a": "unchanged", "b": "regressed", "c": "fixed"}
    assert "unconfirmed" in scripted.evalgate("diff", first, "HEAD").stdout.lower()
    scripted.evalgate("diff", first, "HEAD", "--tag", "a", expect=0)
    assert not scripted.model.requests


def test_diff_names_a_suite_that_the_first_commit_has_no_run_of(scripted):
    first = scripted.set_up("a")
    scripted.evalgate("run", expect=0)
    scripted.write("evalgate.toml", scripted.read("evalgate.toml") + scripted.suite_table("later"))
    scripted.commit()
    scripted.evalgate("run", expect=0)

    assert "`later`" in scripted.json("diff", first, "HEAD", expect=0).json["notes"][0]


@pytest.mark.parametrize("flags", [["--case", "a"], ["--shard", "1/1"], ["--max-calls", "3"], []])
def test_a_partial_or_dirty_run_never_stands_for_its_commit(scripted, flags):
    scripted.set_up("ab")
    if not flags:
        scripted.write("prompt.json", "{}")
    scripted.evalgate("run", *flags)

    assert "dirty, partial" in scripted.evalgate("diff", "HEAD", "HEAD", expect=2).stderr


def test_show_prints_a_run_without_the_comparison_fields(scripted):
    commit = scripted.set_up({"a": "P", "b": "F"})
    assert "evalgate run" in scripted.evalgate("show", expect=2).stderr
    ran = scripted.json("run", expect=0)
    scripted.write("prompt.json", "{}")
    scripted.evalgate("run", expect=0)

    shown = scripted.json("show", commit, expect=0)

    assert shown.cases == ran.cases
    assert not {"verdict", "baseline"} & shown.cases["b"].keys()
    assert scripted.json("show", expect=0).suite["dirty"] is True
    assert "wrong" in scripted.evalgate("show", commit, "--format", "html", expect=0).stdout
    assert scripted.git("status", "--short") == "M prompt.json"


def test_a_run_of_a_newer_format_is_refused(scripted):
    scripted.set_up("a")
    scripted.evalgate("run", expect=0)
    [header] = scripted.root.glob(".git/evalgate/runs/*/*/*/run.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 2}))

    assert "Upgrade evalgate" in scripted.evalgate("show", expect=2).stderr


def test_prune_deletes_only_old_runs(scripted):
    scripted.set_up("a")
    scripted.evalgate("run", expect=0)
    [header] = scripted.root.glob(".git/evalgate/runs/*/*/*/run.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"date": "2001-01-01T00:00:00"}))
    scripted.evalgate("run", expect=0)

    assert "1 run" in scripted.evalgate("prune", "--older-than", 30, "--dry-run", expect=0).stdout
    assert header.exists()
    scripted.evalgate("prune", "--older-than", 30, expect=0)

    assert not header.parent.exists()
    scripted.evalgate("show", expect=0)


def test_history_shows_where_a_case_broke_and_which_are_flaky(scripted):
    commits = [scripted.set_up({"a": "P", "b": "PPPFF"}, target="price = { input = 1e5 }")]
    scripted.evalgate("run", expect=0)
    for script in ("PP", "F", "FF"):
        commits.append(scripted.change(a=script))
        scripted.evalgate("run", expect=0)
    scripted.commit("Never run")

    suite = scripted.json("history", expect=0).suite
    alone = scripted.json("history", "a", expect=0).suite

    assert [point["pass_rate"] for point in suite["points"]] == [0.8, 0.8, 0.3, 0.3, None]
    assert [point["pass_rate"] for point in alone["points"]] == [1, 1, 0, 0, None]
    assert suite["points"][0]["cost"] == pytest.approx(1)
    assert [(c["case"], c["commit"], c["after"]) for c in suite["changes"]] == [
        ("a", commits[2], "failing")
    ]
    assert [(c["id"], c["counts"]["trials"]) for c in suite["flakiest"]] == [("b", 20)]
    assert commits[2][:7] in scripted.evalgate("history", expect=0).stdout


class TestSync:
    def test_counts_travel_and_outputs_stay(self, scripted):
        scripted.set_up({"a": "P", "b": "F"})
        remote = scripted.add_remote()
        scripted.write(".git/hooks/pre-push", "#!/bin/sh\nexit 1\n").chmod(0o755)
        scripted.evalgate("run", expect=0)
        scripted.evalgate("run", "--case", "a", expect=0)

        assert "pushed 1" in scripted.evalgate("sync", expect=0).stdout
        assert "pushed 0" in scripted.evalgate("sync", expect=0).stdout

        clone = scripted.clone(remote)
        assert "evalgate" not in clone.git("for-each-ref")
        assert "Fetched 1 run" in clone.evalgate("sync", expect=0).stdout
        assert clone.json("show", expect=0).cases["a"]["candidate"]["passes"] == 5
        shared = scripted.git("-C", remote, "show", "refs/evalgate/runs")
        assert "fingerprint" in shared
        assert "wrong" not in shared

    def test_what_main_recorded_informs_the_report_and_never_the_verdict(self, scripted):
        scripted.recorded({"a": "P", "b": "F", "c": "P", "d": "P"}, settings="control = false")
        scripted.git("checkout", "main")
        scripted.write("evalgate.toml", scripted.read("evalgate.toml") + "[sync]\noutputs = true\n")
        for number in range(1, 6):
            scripted.change(b="P" * number, c="F")
            scripted.evalgate("run", expect=0)
        remote = scripted.add_remote()
        scripted.evalgate("sync", expect=0)
        clone = scripted.clone(remote)
        clone.evalgate("sync", "--fetch-only", expect=0)
        clone.git("checkout", "-b", "mine")
        clone.change(a="F")

        ran = clone.json("check", expect=1)

        recorded = ran.suite["diff"]["recorded"]
        assert (recorded["synced"], recorded["steady"], recorded["sliding"]) == (True, ["b"], ["c"])
        assert ran.cases["a"]["baseline_output"] == "right"
        assert ran.verdicts["c"] == "regressed"
        assert clone.git("status", "--short") == ""

    @pytest.mark.slow
    def test_pushes_at_the_same_time_lose_nothing(self, scripted):
        scripted.set_up("a")
        remote = scripted.add_remote()
        clones = [scripted.clone(remote, name=f"clone{n}") for n in range(5)]
        for clone in clones:
            clone.evalgate("run", expect=0)

        pushes = [clone.start("sync") for clone in clones]

        assert [(each.communicate(), each.returncode)[1] for each in pushes] == [0] * 5
        assert "Fetched 5 runs" in scripted.evalgate("sync", expect=0).stdout

    def test_pruning_bounds_the_store_here_and_on_the_remote(self, scripted):
        scripted.set_up("a")
        remote = scripted.add_remote()
        scripted.evalgate("run", expect=0)
        scripted.evalgate("sync", expect=0)
        clone = scripted.clone(remote)

        def said(project, command):
            return project.evalgate(*command.split(), expect=0).stdout

        assert "Fetched 1" in said(clone, "sync")
        assert "Deleted 1 run" in said(clone, "prune --older-than 0")
        assert "Fetched 0" in said(clone, "sync")
        assert "Fetched 1" in said(clone, "sync --all")
        assert "1 on the remote" in said(clone, "prune --older-than 0 --shared")
        assert "run.json" not in clone.git("-C", remote, "log", "--stat=200", "refs/evalgate/runs")
        scripted.evalgate("run", expect=0)
        assert "pushed 1" in said(scripted, "sync")
        assert "Fetched 1" in said(clone, "sync")

    def test_a_remote_that_cannot_be_reached(self, scripted):
        scripted.set_up("a")
        assert "no remote `origin`" in scripted.evalgate("sync", expect=2).stderr
        scripted.git("remote", "add", "origin", scripted.root / "nowhere")
        assert "Nothing was lost" in scripted.evalgate("sync", expect=3).stderr
