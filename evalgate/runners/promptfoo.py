"""The user's own promptfoo, with its cache, sharing and telemetry off.

Its results have no ids, so an id is the test's description. In brackets after it stands whatever
else it takes to tell rows apart: a digest of the variables, the provider, the prompt. No part is a
model's name or a prompt's text, so an edit to either keeps the id.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from evalgate.config.runners import PromptfooSettings
from evalgate.config.suites import Suite
from evalgate.datasets.documents import as_list
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError
from evalgate.records.record import digest
from evalgate.runners.rows import ResultRow
from evalgate.runners.tool import BrokenLaunch, Tool, ToolLaunch, node_program
from evalgate.templates import as_text

_OPTIONS = ("--no-cache", "--no-share", "--no-write", "--no-table", "--no-progress-bar")
_SWITCHED_OFF = ("TELEMETRY", "UPDATE", "SHARING", "DEBUG_LOG", "ERROR_LOG", "RUNTIME_WARNINGS")
# A little under what one argument can hold.
_LONGEST_PATTERN_BYTES = 100_000

Json = dict[str, Any]

_PROVIDER_ERROR = 2
_OWN_CODE = ("file://", "python:", "exec:", "golang:", "ruby:")
# Only some kinds of assertion mark their model's error. The rest fail, with it as the reason.
_MODELS_ERROR = re.compile(
    r"(\w+ ){0,2}API (\w+ )?error(:| \d)|Rate limit exceeded:|Malformed response data:"
    r"|(Ollama|Vertex AI) error:|[\w ]*API key is (not set|required)"
)
_ASSERTION_FILE = re.compile(r"""\bvalue["']?\s*:\s*["']?file://([^\s"':,}]+)""")
_DIGEST_LENGTH, _EXCERPT_LENGTH = 8, 40
_BRACKETS = re.compile(rf" ?\[(?P<digest>#[0-9a-f]{{{_DIGEST_LENGTH}}})?[^\[]*\]$")


class PromptfooTool(Tool):
    name = "promptfoo"
    reports_judges = True

    def __init__(self, suite: Suite, environment: Environment) -> None:
        settings = cast("PromptfooSettings", suite.target)
        self.folder = environment.folder
        self._variables = environment.variables() | {
            f"PROMPTFOO_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF
        }
        if not (self.folder / settings.config).is_file():
            raise UsageError(f"`{settings.config}` does not exist. Correct the runner's `config`.")
        words = ["eval", "--config", settings.config, *settings.args, *_OPTIONS, "--repeat", "1"]
        self._argv = [node_program(self.name, environment), *words]
        self._config = settings.config
        # The user's own filter would be replaced by ours.
        self._may_filter = not any(word.startswith("--filter-") for word in settings.args)

    def test_files(self) -> set[str]:
        """The files that the configuration names as an assertion's value."""
        text = (self.folder / self._config).read_text(errors="replace")
        beside = Path(self._config).parent
        return {os.path.normpath(beside / name) for name in _ASSERTION_FILE.findall(text)}

    def run(self, launch: ToolLaunch, scratch: Path) -> list[ResultRow]:
        asked, results = launch.asked or {}, scratch / "results.json"
        chosen = _filter_for(asked, scratch) if asked and self._may_filter else []
        variables = self._variables | {"PROMPTFOO_CONFIG_DIR": str(scratch / "home")}
        code = self.execute(launch, [*self._argv, *chosen, "--output", str(results)], variables)
        try:
            rows = rows_of(json.loads(results.read_bytes()), {*asked}, self.folder)
        except OSError:
            raise BrokenLaunch(f"promptfoo exited with {code}, and wrote no results.") from None
        except (ValueError, LookupError, TypeError) as error:
            raise BrokenLaunch(f"promptfoo's results cannot be read ({error!r:.200}).") from None
        if chosen and asked.keys() - {row.id for row in rows}:
            # Its filters miss some tests, such as those that a list of values expands to.
            self._may_filter = False
            results.unlink()
            return self.run(launch, scratch)
        return rows


def _filter_for(asked: Mapping[str, Any], scratch: Path) -> list[str]:
    """The flags that select these cases. There are none if every test must run."""
    descriptions = {*map(_description_in, asked)}
    if None not in descriptions:
        names = {*filter(None, descriptions), *asked}
        escaped = (re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", name) for name in sorted(names))
        pattern = rf"^\s*(?:{'|'.join(escaped)})\s*$"
        if len(pattern.encode()) < _LONGEST_PATTERN_BYTES:
            return ["--filter-pattern", pattern]
    if not all(asked.values()):
        return []
    # This filter finds tests by their variables.
    failed = [{"vars": each, "success": False, "failureReason": 1} for each in asked.values()]
    (scratch / "wanted.json").write_text(json.dumps({"results": {"results": failed}}))
    return ["--filter-failing", str(scratch / "wanted.json")]


def _description_in(case: str) -> str | None:
    """None where the id does not show that the test has one."""
    brackets = _BRACKETS.search(case)
    if brackets is None:
        return case
    return None if brackets["digest"] else case[: brackets.start()]


def rows_of(document: Json, wanted: set[str], folder: Path) -> list[ResultRow]:
    """`wanted` are ids from a launch of all tests, in which more of them may have been alike."""
    results = document["results"]["results"]
    results.sort(key=lambda result: (result["testIdx"], result["promptIdx"]))
    default_test = document["config"].get("defaultTest")
    defaults = default_test.get("vars") or {} if isinstance(default_test, dict) else {}
    variables = [_own_variables(result, defaults) for result in results]
    columns = document["results"]["prompts"]
    choices = [[*_ids(each, own, columns)] for each, own in zip(results, variables, strict=True)]
    uses = Counter(name for names in choices for name in names)
    rows = []
    for result, own, names in zip(results, variables, choices, strict=True):
        unique = [name for name in names if uses[name] == 1]
        name = next((name for name in unique if name in wanted), (unique or names)[0])
        rows.append(_row(name, own, result, columns[result["promptIdx"]], folder))
    return rows


def _own_variables(result: Json, defaults: Json) -> Json:
    """Leaves out the variables that every test gets, which often hold a part of the prompt."""
    return {
        name: value
        for name, value in (result["testCase"].get("vars") or {}).items()
        if not name.startswith("_") and name != "sessionId"
        if name not in defaults or defaults[name] != value
    }


def _ids(result: Json, variables: Json, columns: Sequence[Json]) -> Iterator[str]:
    """The ids that a result could go by, the plainest first."""
    test, column = result["testCase"], _column_names(result, columns)
    description = as_text(test.get("description") or "").strip()
    if description:
        yield f"{description} [{', '.join(column)}]" if column else description
    start = " ".join(as_text(next(iter(variables.values()), "")).split())[:_EXCERPT_LENGTH]
    assertions = [[each.get("type"), each.get("value")] for each in test.get("assert") or ()]
    for parts in [variables], [variables, assertions]:
        brackets = ", ".join([f"#{digest(*parts)[:_DIGEST_LENGTH]}", *column])
        yield f"{description or start.strip()} [{brackets}]".lstrip()


def _column_names(result: Json, columns: Sequence[Json]) -> list[str]:
    """A column is one provider with one prompt. One with no label is known by its position."""
    index = result["promptIdx"]
    own = columns[index]
    # The label of a prompt that has none is its text, after the name of its file if it has one.
    prompts = {
        each["label"]: each["label"].removesuffix(each["raw"]).rstrip(": ") for each in columns
    }
    providers = [at for at, each in enumerate(columns) if each["label"] == own["label"]]
    names = []
    if len(providers) > 1 or len({each["provider"] for each in columns}) > 1:
        labelled = result["provider"].get("label") == own["provider"]
        names.append(own["provider"] if labelled else f"provider {providers.index(index) + 1}")
    if len(prompts) > 1:
        name = prompts[own["label"]]
        is_plain = name and [*prompts.values()].count(name) == 1
        names.append(name if is_plain else f"prompt {[*prompts].index(own['label']) + 1}")
    return [name.replace("[", "(") for name in names]


def _row(name: str, variables: Json, result: Json, column: Json, folder: Path) -> ResultRow:
    response, metadata = result.get("response") or {}, result["testCase"].get("metadata") or {}
    tags, provider = metadata.get("tags") or [], result["provider"]
    judged = _tokens((result.get("gradingResult") or {}).get("tokensUsed"))
    # Under a second provider or prompt a test has twins, and their positions may shift.
    traits = [provider.get("id"), provider.get("label"), column["raw"], column["label"]]
    traits.append(result["testCase"].get("description"))
    keys = {
        "id": name,
        "input": variables,
        "source": digest(_assertions(result["testCase"], folder)),
        "traits": [
            digest(place, _portable(each, folder)) for place, each in enumerate(traits) if each
        ],
        "output": response.get("output"),
        "tags": [as_text(tag) for tag in as_list(tags)],
        "scores": {"score": result.get("score"), **(result.get("namedScores") or {})},
        # It gives 0 for a model whose price it does not know.
        "usage": _tokens(response.get("tokenUsage")) | {"cost": result.get("cost") or None},
        "judge_usage": judged if any(judged.values()) else None,
        "latency": (result.get("latencyMs") or 0) / 1000,
    }
    return ResultRow.model_validate(keys | _status(result)).unless_an_outage()


def _tokens(used: Json | None) -> Json:
    used = used or {}
    return {"input_tokens": used.get("prompt"), "output_tokens": used.get("completion")}


def _assertions(test: Json, folder: Path) -> list[str]:
    """What decides whether a reply passes, in any order. It includes `defaultTest`'s."""
    deciding = [_deciding(each) for each in test.get("assert") or ()]
    deciding += [{key: test[key]} for key in ("threshold", "assertScoringFunction") if key in test]
    return sorted(_portable(each, folder) for each in deciding)


def _deciding(assertion: Json) -> Json:
    """A metric's name is a label, and a judge's settings are written out with its state."""
    kept = {key: part for key, part in assertion.items() if key not in ("metric", "provider")}
    return kept | {"assert": [*map(_deciding, assertion.get("assert") or ())]}


def _portable(value: Any, folder: Path) -> str:
    """The value as JSON that is the same in every checkout."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return text.replace(f"{folder.resolve()}/", "").replace(f"{folder}/", "")


def _status(result: Json) -> Json:
    error = re.sub(r"\n(Stack Trace: |    at ).*", "", result.get("error") or "")
    for part in (result.get("gradingResult") or {}).get("componentResults") or ():
        reason = as_text(part.get("reason") or "")
        if (part.get("metadata") or {}).get("graderError") or _MODELS_ERROR.match(reason):
            return {"status": "error", "reason": f"The judge: {reason}"}
    if result.get("failureReason") != _PROVIDER_ERROR:
        return {"status": "pass" if result["success"] else "fail", "reason": error}
    if result["provider"].get("id", "").startswith(_OWN_CODE):
        # The lines of a stack are indented.
        said = [line for line in error.splitlines() if not line.startswith((" ", "Traceback"))]
        return {"status": "fail", "exception": "\n".join(said) or "The provider failed."}
    return {"status": "error", "reason": error}
