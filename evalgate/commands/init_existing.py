"""Finds the evals that a project already has, and the runner for each. Nothing is run."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from evalgate.commands.init_suite import CONFIG, Draft, toml
from evalgate.config.runners import NODE_TEST_FILE, PYTEST_FILE
from evalgate.prose import listed
from evalgate.repo.eval_scripts import module_name, script_at
from evalgate.repo.model_use import Code

_PROMPTFOO_CONFIG = re.compile(r"(.*/)?promptfooconfig(\.[\w\-]+)?\.(ya?ml|json|[cm]?[jt]s)")
_NAMED_FOR_EVALS = re.compile(r"(^|[/_\-.])(eval(s|uate|uations?)?|bench(marks?)?)([/_\-.]|$)")
_AMONG_EVALS = re.compile(r"(^|/)(evals?/|test_evals?\.py)|\.eval\.")
_PREPARES = re.compile(r"(gen|generate|build|make|create|seed|ingest|plot|synthesi[sz]e)[_\-.]")
_GRADES = re.compile(r"(?<![a-z])(passed|PASS|correct|score|accuracy|verdict|grade)|pass[\"':]")
_EXPECTS = re.compile(r"expected|ground_?truth|golden|must_contain|rubric", re.I)
_OWN_CONFIG = re.compile(r"(.*/)?(vitest|jest)[.\-][\w.\-]*\.([cm]?[jt]s|json)")
_FOR_REAL_CALLS = r"[\w\-]*(?:eval|live|llm|integration|e2e|slow)[\w\-]*"
_PYTEST_SETTINGS = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")


class ExistingSuite(NamedTuple):
    # Such as "pytest tests in `tests/evals`, which call a model in `app/bot.py`".
    description: str
    runner: dict[str, str | list[str]]
    # What the user must do before it can run.
    to_fill_in: str = ""


class Survey:
    def __init__(self, code: Code) -> None:
        self.suites: list[ExistingSuite] = []
        # For each reason, the files that it keeps out.
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        # Folders with evals and dependencies of their own, each of which is a project to set up.
        self.packages: set[str] = set()
        self._code = code
        tests = [path for path in code.texts if _holds_tests(code, path)]
        scripts = [path for path in code.texts if path not in tests and _grades_answers(code, path)]
        configs = sorted(filter(_PROMPTFOO_CONFIG.fullmatch, code.files))
        chosen = self._choose(tests, scripts, has_promptfoo=bool(configs))
        self.suites += _test_suites(code, [path for path in chosen if path in tests], tests)
        self.suites += [
            ExistingSuite(f"promptfoo tests in `{path}`", {"type": "promptfoo", "config": path})
            for path in configs
        ]
        by_script = {path: _script_suite(code, path) for path in chosen if path in scripts}
        can_run = bool(self.suites) or not all(suite.to_fill_in for suite in by_script.values())
        for path, suite in by_script.items():
            # One suite that cannot run would stop the check of all.
            if suite.to_fill_in and can_run:
                self.passed_over["it needs arguments, or writes no file of results"].append(path)
            else:
                self.suites.append(suite)

    def _choose(self, tests: list[str], scripts: list[str], *, has_promptfoo: bool) -> list[str]:
        code, evals = self._code, []
        for path in (*tests, *scripts):
            if path in tests and (why := _why_no_eval(code, path, scripts)):
                self.passed_over[why].append(path)
            elif package := _package_of(code, path):
                self.packages.add(package)
            else:
                evals.append(path)
        chosen = [*filter(code.model_call_of, evals)]
        if not (chosen or has_promptfoo):
            # A model may be behind a service or a library that is unknown here. So where nothing
            # else is found, the place in which files are kept is taken at its word.
            named = [*filter(_AMONG_EVALS.search, evals)]
            chosen = [path for path in named if path in scripts] or named
        for path in evals:
            if path not in chosen:
                self.passed_over["no call to a model was found"].append(path)
        return chosen

    def tables(self) -> Iterator[str]:
        """Gives each suite's table. One is `evals`, and the others are named for their runners."""
        used: list[str] = []
        for suite in self.suites:
            kind = str(suite.runner["type"]).replace("command", "script") if used else "evals"
            used.append(kind)
            name = kind if used.count(kind) == 1 else f"{kind}-{used.count(kind)}"
            keys = ", ".join(f"{key} = {toml(value)}" for key, value in suite.runner.items())
            yield f"[suites.{name}]\nrunner = {{ {keys} }}\n"

    def described(self, *, is_gated: bool) -> Iterator[str]:
        for suite, table in zip(self.suites, self.tables(), strict=True):
            advice = "" if is_gated else f" To gate that too:\n{table}"
            yield f"Found {suite.description}.{advice}"
        for package in sorted(self.packages):
            line = f"cd {shlex.quote(package)} && evalgate init"
            yield f"Found evals in `{package}`, which has its own dependencies. Run `{line}`."
        for reason, paths in self.passed_over.items() if is_gated else ():
            yield f"Passed over {listed(paths, 3)}: {reason}."

    def draft(self, environment: str) -> Draft:
        """Gates what was found. With no evals, it has no files and says what to run."""
        found = [*self.described(is_gated=True)]
        if self.suites:
            text = "\n".join(table + environment for table in self.tables())
            return Draft({CONFIG: text}, found, [suite.to_fill_in for suite in self.suites])
        if self.packages:
            return Draft({}, [*found, "Found no evals here, and wrote nothing."])
        line = _line_to_run(self._code)
        steps = [
            "If you have no cases yet, put questions and expected answers in a CSV file.",
            f"Run `{line}`. `evalgate init --help` has the other kinds of target.",
        ]
        return Draft({}, [*found, "Found no evals, and wrote nothing."], steps)


def _line_to_run(code: Code) -> str:
    """Gives the `init` command for the project's likeliest dataset and function."""
    data = re.compile(r"(?!\.).*(eval|cases|golden|dataset|questions).*\.(jsonl?|csv|ya?ml|xlsx)")
    dataset = min(filter(data.fullmatch, code.files), default="cases.csv")
    target = ["--command", "YOUR COMMAND"]
    if any(path.endswith(".py") for path in code.texts):
        target = ["--function", "MODULE:NAME"]
    for path, name in code.functions_that_call_a_model():
        if not re.search("test|eval", path):
            target = ["--function", f"{module_name(path)}:{name}"]
    return shlex.join(["evalgate", "init", "--dataset", dataset, *target])


def _holds_tests(code: Code, path: str) -> bool:
    text = code.texts[path]
    if not path.endswith(".py"):
        is_named = NODE_TEST_FILE.fullmatch(path) or re.search("""from ["']vitest["']""", text)
        return bool(is_named and re.search(r"(?m)^\s*(it|test|describe\w*)[.(]", text))
    is_named = PYTEST_FILE.fullmatch(posixpath.basename(path)) or _NAMED_FOR_EVALS.search(path)
    return bool(is_named and re.search(r"^\s*(async )?def test", text, re.M))


def _grades_answers(code: Code, path: str) -> bool:
    """Whether it is a program that grades, and not the application or a maker of datasets."""
    name, text = posixpath.basename(path), code.texts[path]
    if _PREPARES.match(name) or name in ("conftest.py", "__init__.py") or ".config." in name:
        return False
    is_named = _NAMED_FOR_EVALS.search(path)
    if not (is_named or code.model_call_of(path)) or not code.is_program(path):
        return False
    # A module of helpers may do something as it loads, but is only ever imported.
    is_helper = not all(_holds_tests(code, other) for other in code.importers(path))
    if is_helper and "__main__" not in text:
        return False
    if not is_named:
        grades = _GRADES.search(text) and _EXPECTS.search(text)
        return bool(grades and script_at(code, path).results)
    return any(_GRADES.search(code.texts[file]) for file in (path, *code.imports(path)))


def _why_no_eval(code: Code, path: str, scripts: Sequence[str]) -> str | None:
    if code.mocks_the_model(path, has_own_setup=bool(_AMONG_EVALS.search(path))):
        return "the model is mocked"
    tested = (script for script in scripts if script in code.imports(path))
    if code.model_call_of(path):
        # Tests that run a harness for real are the evals, if it has no report of its own to read.
        tested = (script for script in tested if script_at(code, script).results)
    return next((f"unit tests of `{script}`" for script in tested), None)


def _package_of(code: Code, path: str) -> str | None:
    """Gives the folder below this one whose own manifest says how the evals are installed."""
    manifest = "pyproject.toml" if path.endswith(".py") else "package.json"
    if code.model_call_of(path):
        for folder in PurePosixPath(path).parents[:-1]:
            if "ependencies" in code.text(f"{folder}/{manifest}"):
                return str(folder)
    return None


def _script_suite(code: Code, path: str) -> ExistingSuite:
    script = script_at(code, path)
    runner: dict[str, str | list[str]] = {"type": "command", "argv": script.argv}
    description, steps = f"the script `{path}`{_model_call(code, [path])}", []
    if script.lacks:
        steps.append(f"Add {listed(script.lacks)} to `argv` in evalgate.toml.")
    writes_ours = "EVALGATE_RESULTS" in code.text_behind([path])
    if script.results and not writes_ours:
        runner["results"] = script.results
        description += f". It writes `{script.results}`"
    elif not writes_ours:
        steps.append(
            f"Add `results` to the runner in evalgate.toml: the file in which {path} says which "
            'cases passed. If it writes none, see "Any other program" in docs/runners.md.'
        )
    return ExistingSuite(description, runner, " ".join(steps))


def _test_suites(code: Code, evals: Sequence[str], tests: Sequence[str]) -> Iterator[ExistingSuite]:
    groups = defaultdict(list)
    for path in evals:
        groups[("pytest", None) if path.endswith(".py") else _node_runner(code, path)].append(path)
    for (kind, config), files in groups.items():
        paths = _fewest_paths(files, tests)
        args = ["--config", config] if config else paths
        if kind == "pytest":
            args = [*paths, *_pytest_switches(code, files)]
        description = f"{kind} tests in {listed(paths)}{_model_call(code, files)}"
        yield ExistingSuite(description, {"type": kind, "args": args})


def _model_call(code: Code, paths: Sequence[str]) -> str:
    if callers := sorted({*filter(None, map(code.model_call_of, paths))}):
        return f", with a call to a model in {listed(callers, 2)}"
    return ", by name alone: no call to a model was found"


def _node_runner(code: Code, path: str) -> tuple[str, str | None]:
    """Gives vitest or jest, and the configuration that is kept for this file, if there is one."""
    text, manifest = code.texts[path], code.text("package.json")
    is_jest = "@jest/globals" in text or ('"jest"' in manifest and '"vitest"' not in manifest)
    kind = "jest" if is_jest and "vitest" not in text else "vitest"
    for config in sorted(filter(_OWN_CONFIG.fullmatch, code.files)):
        is_usual = config.startswith((f"{kind}.config.", f"{kind}.workspace.")) or "setup" in config
        if kind in config and not is_usual and _includes(code, config, path):
            return kind, config
    return kind, None


def _includes(code: Code, config: str, path: str) -> bool:
    if _NAMED_FOR_EVALS.search(config) and _NAMED_FOR_EVALS.search(path):
        return True
    lists = re.findall(r"(?:include|testMatch)\W+\[(.*?)\]\s*[,}\n]", code.text(config), re.S)
    for pattern in re.findall(r"""["'](?:<rootDir>/|\./)?([^"']+)["']""", " ".join(lists)):
        # The fixed words before the ending tell the files apart, and any syntax may follow them.
        words = re.findall(r"[\w\-]+", re.split(r"[{\[(?]", pattern)[0])
        if words and set(words) <= set(re.findall(r"[\w\-]+", path)):
            return True
    return False


def _pytest_switches(code: Code, files: Sequence[str]) -> Iterator[str]:
    """Projects keep their paid tests out of a plain run, with a marker or with a flag."""
    settings = "\n".join(map(code.text, _PYTEST_SETTINGS))
    excluded = re.findall(r"\bnot (\w+)", " ".join(re.findall(r"-m\W+not .*", settings)))
    texts = code.text_behind(files)
    if marked := [marker for marker in excluded if re.search(rf"mark\.{marker}\b", texts)]:
        yield from ("-m", " or ".join(marked))
    flag = rf"""addoption\(\s*["'](--(?!no|skip){_FOR_REAL_CALLS})["'][^)]*store_true"""
    yield from re.findall(flag, texts)


def _fewest_paths(evals: Sequence[str], tests: Sequence[str]) -> list[str]:
    """A folder with no other tests stands for its files, so that new ones are run too."""
    others = {*tests} - {*evals}
    mixed = {str(folder) for test in others for folder in PurePosixPath(test).parents} | {"."}
    # In a folder, pytest finds only the files that are named as tests.
    odd = {p for p in evals if p.endswith(".py") and not PYTEST_FILE.match(posixpath.basename(p))}
    mixed |= {str(folder) for test in odd for folder in PurePosixPath(test).parents}
    folders = {str(PurePosixPath(test).parent) for test in evals} - mixed
    paths = folders | {*evals}
    return sorted(p for p in paths if folders.isdisjoint(map(str, PurePosixPath(p).parents)))
