"""Renaming, splitting or merging suites and packages needs no sign-off, and loses no guard."""

import pytest

from tests.support.monorepo import with_verdict

ONE, TWO = {".": {"all": "abcdef"}}, {".": {"left": "abc", "right": "def"}}
PACKAGES = {"one": {"main": "abc"}, "two": {"main": "def"}}
MOVES = {
    "renamed": (ONE, {".": {"every": "abcdef"}}),
    "split": (ONE, TWO),
    "split off": (ONE, {".": {"all": "abc", "more": "def"}}),
    "merged": (TWO, ONE),
    "swapped": (TWO, {".": {"left": "def", "right": "abc"}}),
    "merged into a root configuration": (PACKAGES, TWO),
    "merged into one suite of a root configuration": (PACKAGES, {".": {"main": "abcdef"}}),
    "split into packages": (ONE, PACKAGES),
    "moved between packages": (PACKAGES, {"one": {"main": "a"}, "two": {"main": "bcdef"}}),
    "every package moved": (PACKAGES, {f"apps/{name}": PACKAGES[name] for name in PACKAGES}),
}


def lay_out(monorepo, layout, broken=""):
    """Baselines stay where they were, as when nobody thinks of them."""
    files = ["*.toml", "*.jsonl", "*prompt.json"]
    monorepo.git("rm", "--quiet", "--ignore-unmatch", "--", *files)
    for folder, suites in layout.items():
        monorepo.write_suites(folder, broken, **suites)
    monorepo.commit()


@pytest.mark.slow
@pytest.mark.parametrize("move", MOVES)
def test_the_move_passes_plainly_and_a_break_with_it_or_after_it_blocks(monorepo, move):
    before, after = MOVES[move]
    lay_out(monorepo, before)
    monorepo.evalgate("baseline", expect=0)
    monorepo.commit()
    monorepo.git("checkout", "--quiet", "-b", "change")

    lay_out(monorepo, after, broken="adf")
    assert with_verdict(monorepo.json("check", expect=1), "regressed") == "adf"

    lay_out(monorepo, after)
    harmless = monorepo.json("check", "--fail-on", "removed,changed,unguarded", expect=0)
    assert (with_verdict(harmless, "unchanged"), harmless.json["warnings"]) == ("abcdef", [])

    monorepo.merge()
    lay_out(monorepo, after, broken="be")
    assert with_verdict(monorepo.json("check", expect=1), "regressed") == "be"


def test_a_package_left_behind_by_a_merge_into_the_root_is_missed(monorepo):
    monorepo.with_packages(one="abc", two="def")
    lay_out(monorepo, {".": {"main": "abc"}})

    assert with_verdict(monorepo.json("check", expect=3), "removed") == "def"


def test_packages_that_move_together_each_keep_their_own_records(monorepo):
    """They have the same configuration and the same cases, and only their systems differ."""
    monorepo.with_packages(one={"a": "P", "b": "F"}, two={"a": "F", "b": "P"})
    (monorepo.root / "apps").mkdir()
    monorepo.git("mv", "one", "two", "apps")
    monorepo.commit()
    monorepo.evalgate("check", expect=0)

    monorepo.package("apps/two").change(b="F")
    assert with_verdict(monorepo.json("check", expect=1), "regressed") == "b"


def test_a_flaky_case_does_not_become_stable_by_moving(scripted):
    scripted.recorded({"a": "P", "b": "PFF"})
    scripted.edit("evalgate.toml", "suites.main", "suites.renamed")
    scripted.change(b="PPPPPFF")

    assert "1 of 2 cases stable" in scripted.evalgate("baseline", expect=0).stdout
