"""What other tools and home-made gates call the parts of a case. Earlier names win."""

import re
from collections.abc import Iterable
from functools import lru_cache

ID = ("id", "case_id", "test_id", "task_id", "question_id", "sample_id", "example_id", "uuid")
# Ids in some files and plain data in others, so they count only where no value repeats.
MAYBE_ID = ("key", "name")
INPUT = (
    *("input", "inputs", "vars", "user_input", "question", "prompt", "query", "q"),
    *("messages", "instruction", "problem", "text"),
)
EXPECTED = (
    *("expected", "expected_output", "expected_answer", "expected_response", "ideal"),
    *("ground_truth", "reference", "reference_answer", "target", "best_answer", "correct_answer"),
    *("gold", "answer", "outputs"),
)
# These beat `answer`, which beside them is what some system once said.
TRUTHS = (
    *("ground_truths", "ground_truth_answer", "ground_truth_answers", "reference_answers"),
    *("expected_outputs", "expected_answers", "gold_answer", "gold_answers", "golden_answer"),
    *("golden_answers", "correct_answers", "answer_key"),
)
# Where MLflow keeps the right answer. Beside it, `outputs` is what some system once said.
MLFLOW_TRUTH = "expectations.expected_response"
TAG_LISTS = ("tags", "tag", "categories")
TAGS = (*TAG_LISTS, "category", "mode", "failure_mode")
CHECKS = ("checks", "assert", "evaluators", "must", "refuse", "must_match", "must_not_match")
EXPECTED_TOOLS = (
    *("expected_tools", "expected_tool", "expected_tool_use", "expected_tool_calls"),
    "reference_tool_calls",
)
# Notes for people, which nothing is meant to act on.
DOCUMENTATION = ("comment", "comments", "note", "notes", "description", "name", "id", "metadata")
# Keys under which a JSON or YAML object holds its list of cases.
WRAPPERS = (
    *("cases", "tests", "test_cases", "examples", "goldens", "samples", "evals", "questions"),
    *("data", "rows", "records", "items", "eval_cases"),
)
IMAGE_ENDING = re.compile(r"(?i)\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif|svg)\Z")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Spell a name in one way: `Best Answer`, `best-answer` and `bestAnswer` are `best_answer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[\s\-]+", "_", words).lower()


def key_among(keys: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Return the first of the wanted names that is among the keys, as they spell it."""
    spelt = {plain(key): key for key in keys}
    return next((spelt[name] for name in wanted if name in spelt), None)


@lru_cache(maxsize=4096)
def is_promptfoo_expectation(name: str) -> bool:
    return re.fullmatch(r"__expected\d*", plain(name)) is not None


def is_known(name: str) -> bool:
    return plain(name) in _KNOWN or is_promptfoo_expectation(name)


def is_known_beside_cases(name: str) -> bool:
    """Say whether a key beside the list of cases is used, refused by name, or a mere label."""
    labels = ("title", "version", "$schema", "eval_set_id", "creation_timestamp", "license")
    used = ("default_test", "evaluators", "scenarios", "skill_name")
    return plain(name) in (*DOCUMENTATION, *labels, *used)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


_KNOWN = frozenset((*ID, *MAYBE_ID, *INPUT, *EXPECTED, *TAGS, *CHECKS))
