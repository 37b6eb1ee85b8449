"""Whether a suite depends on a file: certainly, possibly or not. Paths are as git names them.

`watch` runs a suite for a file that it possibly depends on, so that answer errs towards yes. The
guards against edits during a run and against overwriting stop the user, so they wait for
certainty: an application may write logs and caches anywhere, and nothing says who wrote a file.
"""

import contextlib
import glob
import json
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache, cached_property, partial
from itertools import accumulate
from pathlib import Path

from evalgate.config.runners import RunnerSettings
from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.records.baseline_files import baseline_path
from evalgate.repo.globs import entering, has_tag, matcher, matching
from evalgate.repo.sources import SOURCE_ENDINGS, Mentions, Sources, TreeFiles, words_as_paths

# The files that say what is installed. `home` is the folder whose code they serve.
_MANIFEST = re.compile(
    r"""
    (?P<home> .*?/ )?? (?:
        [^/]*[\-.]lock (b | file | \.json | \.ya?ml | \.toml)?
        | ([^/]*[\-_.])? (requirements|constraints) [^/]* \.(txt|in) | requirements/[^/]+
        | (pyproject|pylock[^/]*|pixi|uv|\.?mise|Cargo) \.toml | setup\.(py|cfg) | Pipfile
        | (environment|conda) [^/]* \.ya?ml | pnpm-tree\.yaml
        | (package|npm-shrinkwrap|tsconfig|deno|composer) \.json
        | pom\.xml | [^/]+\.gradle(\.kts)? | gradle\.properties | gradle/.+ | build\.sbt
        | go\.(mod|sum|work) | Gemfile | mix\.exs | Package\.(swift|resolved)
        | [^/]+\.[cf]sproj | Directory\.\w+\.props | flake\.nix
        | Dockerfile[^/]* | (docker-)?compose[^/]*\.ya?ml
        | \.(python|node|ruby|java)-version | \.nvmrc | \.tool-versions | \.env(rc)?
    )
    """,
    re.VERBOSE | re.DOTALL,
)
# GitHub has many workflows, most of which never run evalgate. The others have one pipeline.
_WORKFLOW = re.compile(r"\.github/(workflows|actions)/.+", re.DOTALL)
_PIPELINE = re.compile(
    r"\.(circleci|buildkite|gitlab/ci)/.+"
    r"|(.*/)?([^/]*\.gitlab-ci\.yml|Jenkinsfile|(azure|bitbucket)-pipelines\.ya?ml)",
    re.DOTALL,
)
# A workflow may start evalgate through one of these, as with `make evals`.
_TASK_FILES = {"Makefile": "make", "justfile": "just", "Taskfile.yml": "task", "tox.ini": "tox"}

# Files in which an application's settings or templates may name further files.
_NAMES_OTHERS = re.compile(
    r"\.(json|toml|ya?ml|ini|cfg|conf|properties|xml|j2|jinja2?|prompty?|hbs)$|(^|/)\.env[^/]*$"
)
_PROMPT = re.compile(r"(prompt|instruction).*\.(md|txt|ya?ml)$|\.(prompty?|j2|jinja2?)$", re.I)
_OUTPUT = re.compile(
    r"(^|[/._\-])(logs?|caches?|pycache|traces?|tmp)([/._\-]|$)"
    r"|[.\-](out|err|pid|lock|db|sqlite3?|wal|shm|journal|pyc|swp)$",
    re.I,
)
_CHOOSES_A_MODEL = re.compile(
    r"MODEL|DEPLOYMENT|BASE_URL|API_BASE|^(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|OLLAMA|LLM)_"
)
# These differ between a terminal, a hook and a CI job, with no bearing on a reply.
_DESCRIBES_THE_SHELL = re.compile(r"_|PATH|(OLD)?PWD|SHLVL|TMPDIR|EVALGATE_\w+")
_OUR_RESULT = re.compile(rb'\{\s*"format": ?\d+,')
_CHECKS_WITH_FILES = {"python", "command", "judge", "json"}
# What a dataset holds if one of its cases names a file. A zipped one cannot be searched.
_NAMES_A_FILE = re.compile(rb"\APK|function|argv|_file|file://|\.(?:png|jpe?g|gif|webp)", re.I)


class Dependence(IntEnum):
    """Only NO is false."""

    NO = 0
    POSSIBLY = 1
    CERTAINLY = 2


def shapes_dependencies(path: str) -> bool:
    """Whether the file bears on what is installed: a manifest, a lock file or a CI definition."""
    return any(kind.fullmatch(path) for kind in (_MANIFEST, _WORKFLOW, _PIPELINE))


class SuiteInputs:
    def __init__(
        self,
        files: TreeFiles,
        config: str,
        name: str,
        suite: Suite,
        check_files: Iterable[str] | None = None,
    ) -> None:
        """`config` is the file that holds the suite. `check_files` are found if not given."""
        self.root, self.name, self.suite, self.files = files.root, name, suite, files
        self.prefix = posixpath.dirname(config) or "."
        self._config, self._check_files = config, check_files
        self._is_watched = matcher(suite.watch or (), self.prefix)
        self.tag_patterns = [*filter(has_tag, suite.watch or ())]
        self._fits_a_tag = matcher(self.tag_patterns, self.prefix)
        self._claimed_by = cache(partial(matcher, self.tag_patterns, self.prefix))

    def dependence(self, path: str) -> Dependence:
        return max(map(self._under_one_name, self.files.names_of(path)))

    def claimants(self, path: str, tags: Collection[str]) -> set[str]:
        """Returns the tags to whose cases an input belongs. With none, it belongs to every case."""
        found: set[str] = set()
        for name in sorted(self.files.names_of(path), key=lambda name: name != path):
            fits = name != self._config and self._fits_a_tag(name)
            if fits and (own := {t for t in tags if t in name and self._claimed_by(t)(name)}):
                found |= own
            # A tag claims its files under any link's name, but not a shared file that it links to.
            elif fits or (not self._fits_a_tag(path) and self._under_one_name(name)):
                return set()
        return found

    def only_describes_cases(self, path: str) -> bool:
        """Whether it is the baseline or a dataset, and the system under test does not read it."""
        if path == self._path(baseline_path(self.name)):
            return True
        is_dataset = self.in_dataset(path) and self.files.names_of(path) == {path}
        return is_dataset and not (
            path in self._paths(self.suite.target.files())
            or not self._in_workspace.isdisjoint([".", path, *_folders_of(path)])
            or self._is_watched(path)
            or self._is_mentioned(path)
        )

    def may_be_new_input(self, untracked: str) -> bool:
        """Whether a run beside this untracked file may differ from a run of the bare commit."""
        if self.suite.target.runs_project_code and untracked.endswith(SOURCE_ENDINGS):
            return True
        if self.dependence(untracked) is Dependence.CERTAINLY:
            return True
        return self._looks_like_an_input(untracked) and not self._is_output(untracked)

    def may_shape_a_trial(self, untracked: str) -> bool:
        """Whether the suite may read this untracked or ignored file, and does not just write it."""
        if not (self.dependence(untracked) or self._is_carried(untracked)):
            return False
        is_read = self._code_reads(untracked) and not self._sources.writes(untracked)
        return is_read or untracked in self.read_by_evalgate or not self._is_output(untracked)

    def may_read_variable(self, name: str) -> bool:
        """Whether the suite names this environment variable, or a model's client may read it."""
        if _DESCRIBES_THE_SHELL.fullmatch(name):
            return False
        return self._mentions.has_name(name) or bool(_CHOOSES_A_MODEL.search(name))

    def _is_carried(self, path: str) -> bool:
        carried = matcher(self.suite.carry, self.prefix)
        return carried(path) or entering(self.suite.carry, self.prefix)(path)

    def must_not_be_replaced(self, path: str) -> bool:
        """That the suite may also write a file makes it no safer to overwrite."""
        certain = self.dependence(path) is Dependence.CERTAINLY
        return certain or path in self._named or self._code_reads(path)

    @cached_property
    def read_by_evalgate(self) -> set[str]:
        checks = self._check_files
        checks = _check_files(self.suite, self.root / self.prefix) if checks is None else checks
        prompts = [] if self.suite.target.runs_project_code else self.suite.target.files()
        own = [posixpath.basename(self._config), baseline_path(self.name), *self.suite.env_file]
        return self._paths([*own, *self.suite.dataset, *prompts, *checks])

    @cached_property
    def _named(self) -> set[str]:
        """Every file and folder that the settings name, a command's arguments included."""
        return self.read_by_evalgate | self._paths(
            [*self.suite.target.files(), *(word for word in self.suite.setup or () if word != ".")]
        )

    @cached_property
    def _in_workspace(self) -> set[str]:
        """The files and folders of which each trial gets a copy."""
        return set(map(self._path, self.suite.target.workspace_paths or ()))

    @cached_property
    def in_dataset(self) -> Callable[[str], bool]:
        # A name such as `cases[2024-01].jsonl` is no glob, and is among the named files.
        with contextlib.suppress(UsageError):
            return matcher(self.suite.dataset, self.prefix)
        return lambda path: False

    def _under_one_name(self, path: str) -> Dependence:
        if path in self.read_by_evalgate or path in self._sources.texts or self.in_dataset(path):
            return Dependence.CERTAINLY
        if not self._in_workspace.isdisjoint([".", path, *_folders_of(path)]):
            return Dependence.CERTAINLY
        possible = self._is_possible(path)
        # A suite with no `watch` has not said where its prompts are, so any may be its own.
        if (possible or self.suite.watch is None) and self._shows_signs_of_use(path):
            return Dependence.CERTAINLY
        return Dependence.POSSIBLY if possible else Dependence.NO

    def _is_possible(self, path: str) -> bool:
        return (
            self._is_watched(path)
            or self._is_named(path)
            or self._sources.may_include(path)
            or self._is_mentioned(path)
            or self._installs_for_it(path)
            or self._runs_evalgate(path)
            or self._holds_an_input(path)
        )

    def _shows_signs_of_use(self, path: str) -> bool:
        sources, tracked = self._sources, path in self.files.tracked
        read = self._code_reads(path)
        if path.endswith(SOURCE_ENDINGS):
            # Where the code cannot be followed, as for a server, any source may be part of it.
            unknown = self.suite.target.runs_project_code and not (
                sources.complete and sources.texts
            )
            read = read or path in sources.paths or (tracked and unknown)
        # An untracked file among a command's arguments, or under `watch`, may be one it writes.
        listed = tracked and (self._is_named(path) or self._looks_like_an_input(path))
        return (read or listed) and not self._is_output(path)

    def _looks_like_an_input(self, path: str) -> bool:
        is_prompt = self.suite.target.runs_project_code and bool(_PROMPT.search(path))
        return is_prompt or self._is_singled_out(path)

    @cached_property
    def _is_singled_out(self) -> Callable[[str], bool]:
        """Matches as `watch` does, less the patterns such as `**` that say nothing of one file."""
        anything = posixpath.normpath(f"{self.prefix}/\0")
        narrow = [p for p in self.suite.watch or () if not matcher([p], self.prefix)(anything)]
        return matcher(narrow, self.prefix)

    def _is_output(self, path: str) -> bool:
        if _OUTPUT.search(path) and not path.endswith(SOURCE_ENDINGS):
            return True
        if path not in self.files.tracked and _is_our_result(self.root / path):
            return True
        return self._mentions.has_name(posixpath.basename(path)) and self._sources.writes(path)

    def _is_named(self, path: str) -> bool:
        """The settings name the file, or a folder that holds it."""
        return not self._named.isdisjoint([".", path, *_folders_of(path)])

    def _code_reads(self, path: str) -> bool:
        named = self._mentions.has_name(posixpath.basename(path))
        return named and self._is_mentioned(path) and self._sources.reads(path)

    def _is_mentioned(self, path: str) -> bool:
        return self._is_mentioned_in(self._mentions, path)

    def _is_mentioned_in(self, mentions: Mentions, path: str) -> bool:
        """By its name, or by a part from which code builds the path: its stem or a folder."""
        *folders, name = path.split("/")
        found = [name] if mentions.has_name(name) else []
        parts = [name.partition(".")[0], name.rpartition(".")[0]]
        if not path.endswith(SOURCE_ENDINGS):
            parts += [folder for folder in folders if folder not in self._own_folders]
        found += filter(mentions.has_part, parts)
        return any(not self._is_a_namesake(mentions, path, each) for each in found)

    def _is_a_namesake(self, mentions: Mentions, path: str, name: str) -> bool:
        """Another package's file, when this package has a `name` too and never goes there."""
        own = f"{self.prefix}/"
        if self.prefix == "." or path.startswith(own) or name not in self._own_names:
            return False
        package = next((each for each in _folders_of(path) if not own.startswith(f"{each}/")), ".")
        entered = package in self._folders_used or mentions.has_name(posixpath.basename(package))
        return not entered

    def _installs_for_it(self, path: str) -> bool:
        """A manifest counts at or above any file that the suite uses or watches."""
        if not (manifest := _MANIFEST.fullmatch(path)):
            return False
        home = posixpath.normpath(manifest["home"] or ".")
        return not self._sources.complete or home in self._folders_used or self._leads_in(home)

    def _runs_evalgate(self, path: str) -> bool:
        """A CI definition may set the model, or install something, for the job that checks."""
        if path in _TASK_FILES:
            return path in self._launchers
        if not _WORKFLOW.fullmatch(path):
            return bool(_PIPELINE.fullmatch(path))
        if path in self._launchers or f"/{path}@" in os.environ.get("GITHUB_WORKFLOW_REF", ""):
            return True
        # A workflow can call another, a local action, a script or a task.
        own = Mentions([self.files.text(path)])
        return any(
            own.has_name(_called_as(launcher)) or theirs.has_name(_called_as(path))
            for launcher, theirs in self._launchers.items()
        )

    def _holds_an_input(self, path: str) -> bool:
        """git names a submodule, or a link to a folder, and not what changed inside."""
        if path in self._folders_used:
            return True
        # Unlike Path.is_dir, this does not raise on a name that is too long.
        if path in self.files.plain or not os.path.isdir(self.root / path):  # noqa: PTH112
            return False
        inside = (file for file in self.files.tracked if file.startswith(f"{path}/"))
        return self._leads_in(path) or any(map(self._is_mentioned, inside))

    @cached_property
    def _leads_in(self) -> Callable[[str], bool]:
        """Whether `watch` or the dataset could match something in a folder."""
        globs = [each for each in self.suite.dataset if "*" in each]
        return entering([*(self.suite.watch or ()), *globs], self.prefix)

    @cached_property
    def _folders_used(self) -> set[str]:
        used = (*self._named, *self._sources.texts)
        return {".", *(folder for path in used for folder in _folders_of(path))}

    @cached_property
    def _own_folders(self) -> list[str]:
        return self.prefix.split("/")

    @cached_property
    def _own_names(self) -> set[str]:
        """The names and stems of the files and folders beside and below the configuration."""
        own = (path for path in self.files.tracked if path.startswith(f"{self.prefix}/"))
        names = {name for path in own for name in path.split("/")}
        return names | {name.partition(".")[0] for name in names}

    @cached_property
    def _launchers(self) -> dict[str, Mentions]:
        """The workflows, task files and shell scripts that name evalgate, with what they say."""
        texts = {
            path: self.files.text(path)
            for path in self.files.tracked
            if path in _TASK_FILES or path.endswith(".sh") or _WORKFLOW.fullmatch(path)
        }
        return {
            path: Mentions([text]) for path, text in texts.items() if "evalgate" in text.lower()
        }

    @cached_property
    def _sources(self) -> Sources:
        words = self.suite.target.files() if self.suite.target.runs_project_code else []
        if isinstance(self.suite.target, RunnerSettings):
            words += self._test_files(self.suite.target, words)
        return Sources(self.root, self.prefix, self.files.tracked, words)

    @cached_property
    def _mentions(self) -> Mentions:
        """All that the suite's code says, and the settings and templates that this leads to."""
        files, sources = self.files, self._sources
        own = self.read_by_evalgate - {self._config, self._path(baseline_path(self.name))}
        datasets = {path for path in own | files.tracked if self.in_dataset(path)}
        code = {path for path in own if path.endswith(SOURCE_ENDINGS) or _NAMES_OTHERS.search(path)}
        code -= datasets | self._paths(self.suite.target.files())
        mentions = Mentions([*sources.texts.values(), *map(files.text, code)])
        # Only whole names count in prompts and data, whose other words are no parts of paths.
        mentions.add(map(files.text, own - code - datasets), whole_names_only=True)
        if self.suite.target.runs_project_code:
            dotenvs = (posixpath.normpath(f"{each}/.env") for each in (".", self.prefix))
            mentions.add([sources.command, *map(files.text, dotenvs)])
            settings = json.dumps(self.suite.target.model_dump(), default=str, ensure_ascii=False)
            mentions.add([settings, *map(files.text, datasets)], whole_names_only=True)
            mentions.add(map(files.text, self._unfollowed()), whole_names_only=True)
        unread = {*filter(_NAMES_OTHERS.search, files.tracked)} - self.read_by_evalgate - datasets
        unread = {path for path in unread if not _MANIFEST.fullmatch(path)}
        while found := {
            path for path in unread if path in self._named or self._is_mentioned_in(mentions, path)
        }:
            mentions.add(map(files.text, found))
            unread -= found
        return mentions

    def _unfollowed(self) -> Iterator[str]:
        """The package's source files, when any of them may be part of the application."""
        for path in () if self._sources.complete else self.files.tracked:
            own = self.prefix == "." or path.startswith(f"{self.prefix}/")
            if own and path.endswith(SOURCE_ENDINGS) and not _MANIFEST.fullmatch(path):
                yield path

    def _test_files(self, runner: RunnerSettings, words: Sequence[str]) -> list[str]:
        """A test framework finds tests in the folders that it is given, or else anywhere."""
        tests = [*filter(runner.is_test_file, self.files.tracked)]
        places = [word for word in words if os.path.lexists(self.root / self.prefix / word)]
        found = [*matching(map(glob.escape, places), self.prefix, tests)]
        found = found or [*matching(["."], self.prefix, tests)]
        found += filter(runner.is_setup_file, self.files.tracked)
        return [posixpath.relpath(path, self.prefix) for path in found]

    def _path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.prefix, name))

    def _paths(self, names: Sequence[str]) -> set[str]:
        """The files that the configuration calls `names`, and those that they are links to."""
        paths = words_as_paths(names, self.prefix)
        real = (os.path.realpath(self.root / path) for path in paths)
        return {*paths, *(os.path.relpath(path, self.root) for path in real)}


def _folders_of(path: str) -> list[str]:
    """The folders that hold it, from the top down and without the repository's own."""
    return [*accumulate(path.split("/")[:-1], "{}/{}".format)]


def _called_as(path: str) -> str:
    """The word by which a workflow refers to another, or to an action, a script or a task file."""
    if path.startswith(".github/actions/"):
        return path.split("/")[2]
    return _TASK_FILES.get(path) or posixpath.basename(path)


def _is_our_result(file: Path) -> bool:
    """A result of evalgate's, or the empty file that a shell has made for one."""
    try:
        with file.open("rb") as opened:
            start = opened.read(40)
    except OSError:
        return False
    return not start or bool(_OUR_RESULT.match(start))


def _check_files(suite: Suite, folder: Path) -> set[str]:
    """Loading a dataset is slow, so it is done only where a case may name a file."""
    found = (
        folder / name
        for pattern in suite.dataset
        for name in (pattern, *glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    )
    has_fixtures = suite.target.workspace_paths is not None
    if has_fixtures or any(f.is_file() and _NAMES_A_FILE.search(f.read_bytes()) for f in found):
        from evalgate.environments.environment import Environment
        from evalgate.progress import Progress
        from evalgate.runners.native import NativeRunner

        # The dataset's mistakes are reported when it is run.
        with contextlib.suppress(UsageError):
            return NativeRunner.load(suite, Environment(folder), Progress()).check_files()
    if suite.judge or any(check.type in _CHECKS_WITH_FILES for check in suite.checks):
        from evalgate.checks.fingerprints import own_files

        return own_files(suite, (), folder)
    return set()
