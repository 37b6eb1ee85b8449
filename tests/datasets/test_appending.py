from concurrent.futures import ThreadPoolExecutor

import pytest

from evalgate.config.checks import parse_check
from evalgate.config.suites import Fields
from evalgate.datasets.appending import append_cases
from evalgate.datasets.ids import derive_id
from evalgate.datasets.loading import load_dataset
from evalgate.errors import UsageError
from evalgate.records.cases import Case


def new(text="Où?", **parts):
    return Case(**{"id": derive_id(text), "input": text, "expected": "no"} | parts)


NEW = '{"question": "Où?", "answer": "no"}'
# What is added stands between « and ».
GROWN = {
    "a.jsonl": f'{{"question":"p","answer":"1"}}«\n{NEW}\n»',
    "one-line.json": f'[{{"question": "p", "answer": "1"}}«, {NEW}»]',
    "wrapped.json": (
        '{\n\t"tests": [\n\t\t{\n\t\t\t"question": "p",\n\t\t\t"answer": "1"\n\t\t}«,\n'
        '\t\t{\n\t\t\t"question": "Où?",\n\t\t\t"answer": "no"\n\t\t}»\n\t],\n\t"v": 1\n}\n'
    ),
    "empty.json": '[«\n  {"input": "Où?", "expected": "no"}\n»]\n',
    "a.yaml": "# é😀\n- question: p\n  answer: 1 # why\n«- question: Où?\n  answer: 'no'\n»# end\n",
    "wrapped.yaml": (
        "cases:\n  -\n    answer: 1\n    question: |\n      p\n"
        "«  - question: Où?\n    answer: 'no'\n»name: x\n"
    ),
    "flow.yaml": f"cases: [{{question: p, answer: 1}}«, {NEW}»] # end\n",
    "documents.yaml": "question: p\nanswer: 1\n«---\nquestion: Où?\nanswer: 'no'\n»",
    "a.csv": "Title\nAnswer;note;Question\n1;;p«\nno;;Où?\n»",
    "header.tsv": "question\tanswer\n«Où?\tno\n»",
}


@pytest.mark.parametrize("name", GROWN)
@pytest.mark.parametrize("windows", [False, True])
def test_cases_are_added_in_the_files_own_style(tmp_path, name, windows):
    before, rest = GROWN[name].split("«")
    added, after = rest.split("»")
    line_end = "\r\n" if windows and "\n" in before + after else "\n"

    def saved(text):
        return ("\ufeff" * windows + text.replace("\n", line_end)).encode()

    path = tmp_path / name
    path.write_bytes(saved(before + after))
    ids = append_cases(path, [new(), new()], Fields())
    assert path.read_bytes() == saved(before + added + after)
    assert ids == [load_dataset(tmp_path, [name], Fields()).cases[-1].id]
    assert append_cases(path, [new()], Fields()) == []
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml", "a.csv", "a.tsv"])
def test_a_new_file_holds_every_part_of_a_case(tmp_path, name):
    checks = (parse_check({"type": "not_contains", "value": "1.10"}),)
    case = new('a, "b"\n c', id="x", expected="-3", tags=("s", "t, u"), checks=checks)
    assert append_cases(tmp_path / "d" / name, [case], Fields(expected="gold")) == ["x"]
    (read,) = load_dataset(tmp_path / "d", [name], Fields(expected="gold")).cases
    assert read.model_copy(update={"mapped": {}, "file": "", "line": 0}) == case


@pytest.mark.parametrize(
    ("name", "text", "case", "cause"),
    [
        ("a.csv", "input,expected\np,1\n", new(tags=("t",)), "no column `tags`"),
        ("a.csv", "input,expected\np,1\n", new("=1+1"), "as a formula"),
        ("a.csv", "input,expected\np,1\n", new({"a": 1}), "cannot hold the input"),
        ("a.csv", "id,input,expected\nx,p,1\n", new(id="x"), "repeats the id"),
        ("a.csv", "a,b,__expected\np,q,1\n", new(), "an object of a, b"),
        ("a.json", '{"input": "p"}', new(), "no list"),
        ("a.yaml", "- input: |\n    p", new(), "would change case"),
        ("a.jsonl", '{"input": "p"', new(), "not valid JSON"),
        ("a.jsonl", '{"input": "p"}', new("\udcff"), "not UTF-8"),
    ],
)
def test_what_a_file_cannot_hold_leaves_it_as_it_was(tmp_path, name, text, case, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        append_cases(tmp_path / name, [case], Fields())
    assert (tmp_path / name).read_text() == text


def test_a_link_and_a_mode_survive(tmp_path):
    real, link = tmp_path / "real.jsonl", tmp_path / "link.jsonl"
    real.touch(0o600)
    link.symlink_to(real)
    append_cases(link, [new()], Fields())
    assert link.is_symlink()
    assert "Où?" in real.read_text(encoding="utf-8")
    assert real.stat().st_mode & 0o777 == 0o600


def test_writers_at_once_lose_nothing(tmp_path):
    def add(number):
        return append_cases(tmp_path / "a.jsonl", [new(f"q{number}")], Fields())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(24)))
    assert len(load_dataset(tmp_path, ["a.jsonl"], Fields()).cases) == 24
