import jsonschema
import pytest

from evalgate.config.loading import json_schema, load_project, parse_config
from evalgate.errors import UsageError
from evalgate.repo.globs import matching

GOOD = '[suites.a]\ndataset = "d.jsonl"\n\n[suites.a.target]\ntype = "openai"\nmodel = "m"\n'


def in_suite(line):
    return GOOD.replace("\n\n", f"\n{line}\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (in_suite("trails = 3"), "suites.a: unknown key `trails`. Did you mean `trials`?"),
        (in_suite("trials = 0"), "suites.a.trials: should be greater than or equal to 1"),
        (in_suite('checks = [{ type = "contain" }]'), "checks[0]: unknown type `contain`. Did"),
        (GOOD + "trials = 3", "suites.a.target: unknown key `trials`"),
        (GOOD + "temperature = 0", "Write `params = { temperature"),
        (GOOD.replace("a.target", "b.target"), "`[suites.b.target]` has no suite"),
        (GOOD + 'api_key_env = "sk-a-pasted-key"', "not its value"),
        (GOOD + 'system = "a"\nsystem_file = "b"', "Keep one"),
        (GOOD + '[suites.a.variants.b]\nmodle = "x"', "in `variants.b`, unknown key `modle`"),
        (GOOD.replace('model = "m"', ""), "the key `model` is missing"),
        (GOOD.replace('"m"', "“m”"), "line 6"),
        (GOOD.replace('"m"', "“m”"), "curly quotes"),
        (GOOD.replace("= ", "=\xa0"), "a no-break space"),
        (f"```toml\n{GOOD}```\n", "a code fence"),
        (GOOD.replace("suites.a", 'suites."../a"'), "names a file"),
        ("", "`suites` is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, cause):
    with pytest.raises(UsageError) as raised:
        parse_config(text.encode(), "evalgate.toml")
    assert str(raised.value).startswith("evalgate.toml: ")
    assert cause in str(raised.value)
    assert "sk-a-pasted" not in str(raised.value)


def test_a_file_saved_on_windows():
    clean = parse_config(GOOD.encode(), "evalgate.toml")
    assert parse_config(GOOD.replace("\n", "\r\n").encode("utf-8-sig"), "evalgate.toml") == clean
    with pytest.raises(UsageError, match="UTF-8"):
        parse_config(GOOD.encode("utf-16"), "evalgate.toml")


def test_it_is_found_above_and_in_pyproject(project):
    project.write("pyproject.toml", GOOD.replace("[suites", "[tool.evalgate.suites"))
    inner = project.write("package/pyproject.toml", '[project]\nname = "package"\n')

    assert load_project(inner.parent).path == project.root / "pyproject.toml"


def test_the_schema_refuses_what_evalgate_refuses():
    suite = {"dataset": "d", "target": {"type": "openai", "model": "m"}, "trails": 3}
    with pytest.raises(jsonschema.ValidationError, match="trails"):
        jsonschema.validate({"suites": {"a": suite}}, json_schema())


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("prompts", ["e/prompts/a.md", "e/prompts/deep/b.md"]),
        ("./prompts/**", ["e/prompts/a.md", "e/prompts/deep/b.md"]),
        ("prompts/*.md", ["e/prompts/a.md"]),
        ("**/[!a].{md,txt}", ["e/prompts/deep/b.md", "e/c.txt"]),
        ("../app/*", ["app/x.py"]),
    ],
)
def test_watch_patterns_are_relative_to_the_configuration(pattern, matched):
    paths = ["e/prompts/a.md", "e/prompts/deep/b.md", "e/prompts2", "e/c.txt", "app/x.py"]
    assert matching([pattern], "e", paths) == matched
