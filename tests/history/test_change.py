import os
import shutil
from random import Random

import pytest

from evalgate.errors import UsageError
from evalgate.repo.change import SplitChange


def build(root, files):
    """Bytes make a file, a str a link, and a tuple an executable file."""
    root.mkdir()
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            file.symlink_to(content)
        else:
            file.write_bytes(content[0] if isinstance(content, tuple) else content)
            file.chmod(0o755 if isinstance(content, tuple) else 0o644)
    return root


def contents(root):
    def content(file):
        if file.is_symlink():
            return str(file.readlink())
        return (file.read_bytes(),) if os.access(file, os.X_OK) else file.read_bytes()

    files = (file for file in root.rglob("*") if file.is_symlink() or file.is_file())
    return {str(file.relative_to(root)): content(file) for file in files}


def change_of(folder, before, after, fixed=()):
    paths = [path for path in before | after if before.get(path) != after.get(path)]
    trees = build(folder / "before", before), build(folder / "after", after)
    return SplitChange(*trees, paths, fixed.__contains__)


def variant(folder, change, parts):
    root = folder / "variant"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(folder / "before", root, symlinks=True)
    change.lay_over(root, parts)
    return contents(root)


def parts_of(change):
    return [part for hunk in change.hunks for part in hunk]


def random_tree(random):
    def text():
        lines = random.choices([b"a b", b"a c", b"d", b"", b"\xe9"], k=random.randrange(6))
        ending = random.choice([b"\n", b"\n", b"\r\n"])
        return ending.join(lines) + random.choice([ending, b""])

    names = random.sample(["a", "b", "c", random.choice(["d", "d/e"])], random.randrange(5))
    kinds = [text, text, text, text, lambda: (text(),), lambda: b"\0" + text(), lambda: "gone"]
    return {name: random.choice(kinds)() for name in names}


def test_no_part_gives_the_base_and_all_give_the_change(tmp_path):
    random = Random(1)
    for number in range(400):
        folder, before, after = tmp_path / str(number), random_tree(random), random_tree(random)
        folder.mkdir()
        change = change_of(folder, before, after)

        assert variant(folder, change, []) == before
        assert variant(folder, change, parts_of(change)) == after, before


@pytest.mark.parametrize(
    ("before", "after", "described"),
    [
        (b"a\nb\n", b"a\nx\nb\n", [(2, 1, "+x")]),
        (b"a\nb\nc\n", b"a\nc\n", [(2, 0, "-b")]),
        (b"a\nb\n", b"a\n", [(1, 0, "-b")]),
        (b"a\r\nb\r\n", b"a\r\nx\r\n", [(2, 1, "-b\n+x")]),
        (b"be kind\n", b"x\nbe so kind\n", [(1, 1, "+x"), (2, 1, "-be kind\n+be so kind")]),
        (b"a\nb\n", b"a\r\nb\r\nx\r\n", [(1, 0, ""), (3, 1, "+x")]),
        (b"\0a", b"\0b", [(1, 0, "")]),
    ],
)
def test_parts_are_in_the_changes_numbering(tmp_path, before, after, described):
    change = change_of(tmp_path, {"p": before}, {"p": after})
    causes = [change.described([part]) for part in parts_of(change)]

    assert [(cause.line, cause.lines, cause.diff) for cause in causes] == described


def test_a_fixed_file_is_always_as_the_change_has_it(tmp_path):
    change = change_of(tmp_path, {"cases": b"old\n"}, {"cases": b"new\n"}, fixed={"cases"})

    assert (change.hunks, variant(tmp_path, change, [])) == ([], {"cases": b"new\n"})


def test_nothing_is_written_through_a_link(tmp_path):
    outside = build(tmp_path / "outside", {"e": b"mine\n"})
    change = change_of(tmp_path, {"d": str(outside)}, {"d/e": b"theirs\n"})

    with pytest.raises(UsageError):
        variant(tmp_path, change, [part for part in parts_of(change) if part.path == "d/e"])
    assert variant(tmp_path, change, parts_of(change)) == {"d/e": b"theirs\n"}
    assert contents(outside) == {"e": b"mine\n"}


def test_the_lines_of_an_env_file_are_not_shown(tmp_path):
    change = change_of(tmp_path, {".env": b"A=1\n"}, {".env": b"A=2\n"})

    assert change.described(change.hunks[0]).diff == ""
