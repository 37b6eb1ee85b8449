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
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from functools import cache, cached_property, partial
from itertools import accumulate
from pathlib import Path

from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.records.baseline_files import baseline_path
from evalgate.repo.globs import entering, has_tag, matcher
from evalgate.repo.sources import SOURCE_ENDINGS, Mentions, Sources, TreeFiles, joined, sources_of

# The files that say what is installed. `home` is the folder whose code they serve.
_MANIFEST = r"""(?xs)
    (?P<home> .*?/ )?? (?:
        [^/]*[\-.]lock (b | file | \.json | \.ya?ml | \.toml)?
        | ([^/]*[\-_.])? (requirements|constraints) [^/]* \.(txt|in) | requirements/[^/]+
        | (pyproject|pylock[^/]*|pixi|uv|\.?mise|Cargo) \.toml | setup\.(py|cfg) | Pipfile
        | (environment|conda) [^/]* \.ya?ml | pnpm-workspace\.yaml
        | (package|npm-shrinkwrap|tsconfig|deno|composer) \.json
        | pom\.xml | [^/]+\.gradle(\.kts)? | gradle\.properties | gradle/.+ | build\.sbt
        | go\.(mod|sum|work) | Gemfile | mix\.exs | Package\.(swift|resolved)
        | [^/]+\.[cf]sproj | Directory\.\w+\.props | flake\.nix
        | Dockerfile[^/]* | (docker-)?compose[^/]*\.ya?ml
        | \.(python|node|ruby|java)-version | \.nvmrc | \.tool-versions | \.env(rc)?
    )
"""
# GitHub has many workflows, most of which never run evalgate. The others have one pipeline.
_WORKFLOWS = (".github/workflows/", ".github/actions/")
_PIPELINE = (
    r"(?s)\.(circleci|buildkite|gitlab/ci)/.+"
    r"|(.*/)?([^/]*\.gitlab-ci\.yml|Jenkinsfile|(azure|bitbucket)-pipelines\.ya?ml)"
)
# A workflow may start evalgate through one of these, as with `make evals`.
_TASK_FILES = {"Makefile": "make", "justfile": "just", "Taskfile.yml": "task", "tox.ini": "tox"}

# Files in which an application's settings or templates may name further files.
_NAMES_OTHERS = re.compile(
    r"\.(json|toml|ya?ml|ini|cfg|conf|properties|xml|j2|jinja2?|prompty?|hbs)$|(^|/)\.env[^/]*$"
)
_PROMPT = r"(?i)(prompt|instruction).*\.(md|txt|ya?ml)$|\.(prompty?|j2|jinja2?)$"
_OUTPUT = (
    r"(?i)(^|[/._\-])(logs?|caches?|pycache|traces?|tmp)([/._\-]|$)"
    r"|[.\-](out|err|pid|lock|db|sqlite3?|wal|shm|journal|pyc|swp)$"
)
_CHOOSES_A_MODEL = (
    r"MODEL|DEPLOYMENT|BASE_URL|API_BASE|^(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|OLLAMA|LLM)_"
)
# These differ between a terminal, a hook and a CI job, with no bearing on a reply.
_DESCRIBES_THE_SHELL = r"_|PATH|(OLD)?PWD|SHLVL|TMPDIR|EVALGATE_\w+"
_CHECKS_WITH_FILES = {"python", "command", "judge", "json"}
# What a dataset holds if one of its cases names a file. A zipped one cannot be searched.
_NAMES_A_FILE = rb"(?i)\APK|function|argv|_file|file://|\.(?:png|jpe?g|gif|webp)"


class Dependence(IntEnum):
    """Only NO is false, so any other answer counts as a yes."""

    NO = 0
    POSSIBLY = 1
    CERTAINLY = 2


def shapes_dependencies(path: str) -> bool:
    """Whether the file bears on what is installed: a manifest, a lock file or a CI definition."""
    is_listed = re.fullmatch(_MANIFEST, path) or re.fullmatch(_PIPELINE, path)
    return bool(is_listed) or path.startswith(_WORKFLOWS)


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
        self._baseline = joined(self.prefix, baseline_path(name))
        self._runs_code = suite.target.runs_project_code
        # The files and folders of which each trial gets a copy.
        self._workspace = {joined(self.prefix, each) for each in suite.target.workspace_paths or ()}
        self._watch = suite.watch or ()
        self._is_watched = matcher(self._watch, self.prefix)
        self.tag_patterns = [*filter(has_tag, self._watch)]
        self._fits = cache(partial(matcher, self.tag_patterns, self.prefix))

    def dependence(self, path: str) -> Dependence:
        return max(map(self._under_one_name, self.files.names_of(path)))

    def claimants(self, path: str, tags: Collection[str]) -> set[str]:
        """Returns the tags to whose cases an input belongs. With none, it belongs to every case."""
        found, fits_a_tag = set[str](), self._fits(None)
        for name in sorted(self.files.names_of(path), key=lambda name: name != path):
            fits = name != self._config and fits_a_tag(name)
            if fits and (own := {tag for tag in tags if tag in name and self._fits(tag)(name)}):
                found |= own
            # A tag claims its files under any link's name, but not a shared file that it links to.
            elif fits or (not fits_a_tag(path) and self._under_one_name(name)):
                return set()
        return found

    def only_describes_cases(self, path: str) -> bool:
        """Whether it is the baseline or a dataset, and the system under test does not read it."""
        if not self.in_dataset(path) or self.files.names_of(path) != {path}:
            return path == self._baseline
        return not (
            path in self._target_files
            or _is_within(path, self._workspace)
            or self._is_watched(path)
            or self._is_mentioned(path, self._mentions)
        )

    def may_be_new_input(self, untracked: str) -> bool:
        """Whether a run beside this untracked file may differ from a run of the bare commit."""
        return (
            (self._runs_code and untracked.endswith(SOURCE_ENDINGS))
            or self.dependence(untracked) is Dependence.CERTAINLY
            or (self._looks_like_an_input(untracked) and not self._is_output(untracked))
        )

    def may_shape_a_trial(self, untracked: str) -> bool:
        """Whether the suite may read this untracked or ignored file, and does not just write it."""
        carry, prefix = self.suite.carry, self.prefix
        is_carried = matcher(carry, prefix)(untracked) or entering(carry, prefix)(untracked)
        if not (is_carried or self.dependence(untracked)):
            return False
        is_read = self._code_reads(untracked) and not self._sources.writes(untracked)
        return is_read or untracked in self.read_by_evalgate or not self._is_output(untracked)

    def may_read_variable(self, name: str) -> bool:
        """Whether the suite names this environment variable, or a model's client may read it."""
        if re.fullmatch(_DESCRIBES_THE_SHELL, name):
            return False
        return self._mentions.has_name(name) or bool(re.search(_CHOOSES_A_MODEL, name))

    def must_not_be_replaced(self, path: str) -> bool:
        """That the suite may also write a file makes it no safer to overwrite."""
        certain = self.dependence(path) is Dependence.CERTAINLY
        return certain or path in self._named or self._code_reads(path)

    @cached_property
    def read_by_evalgate(self) -> set[str]:
        checks = self._check_files
        checks = _check_files(self.suite, self.root / self.prefix) if checks is None else checks
        own = [posixpath.basename(self._config), baseline_path(self.name), *self.suite.env_file]
        prompts = set() if self._runs_code else self._target_files
        return prompts | self._paths([*own, *self.suite.dataset, *checks])

    @cached_property
    def in_dataset(self) -> Callable[[str], bool]:
        # A name such as `cases[2024-01].jsonl` is no glob, and is among the named files.
        with contextlib.suppress(UsageError):
            return matcher(self.suite.dataset, self.prefix)
        return lambda path: False

    def _under_one_name(self, path: str) -> Dependence:
        is_own = path in self.read_by_evalgate or path in self._sources.texts
        if is_own or self.in_dataset(path) or _is_within(path, self._workspace):
            return Dependence.CERTAINLY
        possible = (
            self._is_watched(path)
            or _is_within(path, self._named)
            or self._sources.may_include(path)
            or self._is_mentioned(path, self._mentions)
            or self._installs_for_it(path)
            or self._runs_evalgate(path)
            or self._holds_an_input(path)
        )
        # A suite with no `watch` has not said where its prompts are, so any may be its own.
        if (possible or self.suite.watch is None) and self._shows_signs_of_use(path):
            return Dependence.CERTAINLY
        return Dependence.POSSIBLY if possible else Dependence.NO

    def _shows_signs_of_use(self, path: str) -> bool:
        sources, tracked = self._sources, path in self.files.tracked
        # Where the code cannot be followed, as for a server, any source may be part of it.
        unknown = self._runs_code and not (sources.complete and sources.texts)
        runs = path.endswith(SOURCE_ENDINGS) and (path in sources.paths or (tracked and unknown))
        # An untracked file among a command's arguments, or under `watch`, may be one it writes.
        listed = tracked and (_is_within(path, self._named) or self._looks_like_an_input(path))
        return (runs or listed or self._code_reads(path)) and not self._is_output(path)

    def _looks_like_an_input(self, path: str) -> bool:
        return bool(self._runs_code and re.search(_PROMPT, path)) or self._is_singled_out(path)

    @cached_property
    def _is_singled_out(self) -> Callable[[str], bool]:
        """Matches as `watch` does, less the patterns such as `**` that say nothing of one file."""
        anything = joined(self.prefix, "\0")
        narrow = [each for each in self._watch if not matcher([each], self.prefix)(anything)]
        return matcher(narrow, self.prefix)

    def _is_output(self, path: str) -> bool:
        if re.search(_OUTPUT, path) and not path.endswith(SOURCE_ENDINGS):
            return True
        is_new = path not in self.files.tracked and os.path.isfile(self.root / path)  # noqa: PTH113
        # It may be a result of evalgate's, or the empty file that a shell has made for one.
        if is_new and re.match(r'\Z|\{\s*"format": ?\d+,', self.files.text(path, 40)):
            return True
        return self._mentions.has_name(posixpath.basename(path)) and self._sources.writes(path)

    def _code_reads(self, path: str) -> bool:
        named = self._mentions.has_name(posixpath.basename(path))
        return named and self._is_mentioned(path, self._mentions) and self._sources.reads(path)

    def _is_mentioned(self, path: str, mentions: Mentions) -> bool:
        """A file is mentioned by its name, or by a stem or folder from which a path is built."""
        *folders, name = path.split("/")
        parts = {name.partition(".")[0], name.rpartition(".")[0]}
        if not path.endswith(SOURCE_ENDINGS):
            parts |= {*folders} - {*self.prefix.split("/")}
        found = (parts & mentions.parts) | ({name} if mentions.has_name(name) else set())
        own = f"{self.prefix}/"
        if not found or self.prefix == "." or path.startswith(own) or found - self._own_names:
            return bool(found)
        # This package has those names too, so another's file counts only if the code goes there.
        package = next((each for each in _folders_of(path) if not own.startswith(f"{each}/")), ".")
        return package in self._folders_used or mentions.has_name(posixpath.basename(package))

    def _installs_for_it(self, path: str) -> bool:
        """A manifest counts at or above any file that the suite uses or watches."""
        if not (manifest := re.fullmatch(_MANIFEST, path)):
            return False
        home = posixpath.normpath(manifest["home"] or ".")
        return not self._sources.complete or home in self._folders_used or self._leads_in(home)

    def _runs_evalgate(self, path: str) -> bool:
        """A CI definition may set the model, or install something, for the job that checks."""
        if path in _TASK_FILES:
            return path in self._launchers
        if not path.startswith(_WORKFLOWS):
            return bool(re.fullmatch(_PIPELINE, path))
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
        is_plain_file = self.files.modes.get(path, "").startswith("100")
        # Unlike Path.is_dir, this does not raise on a name that is too long.
        if is_plain_file or not os.path.isdir(self.root / path):  # noqa: PTH112
            return False
        inside = (file for file in self.files.tracked if file.startswith(f"{path}/"))
        return self._leads_in(path) or any(self._is_mentioned(f, self._mentions) for f in inside)

    @cached_property
    def _leads_in(self) -> Callable[[str], bool]:
        """Tells whether `watch` or the dataset could match something in a folder."""
        globs = [each for each in self.suite.dataset if "*" in each]
        return entering([*self._watch, *globs], self.prefix)

    @cached_property
    def _target_files(self) -> set[str]:
        return self._paths(self.suite.target.files())

    @cached_property
    def _named(self) -> set[str]:
        """Gives every file and folder that the settings name, a command's arguments included."""
        setup = self._paths(word for word in self.suite.setup or () if word != ".")
        return self.read_by_evalgate | self._target_files | setup

    @cached_property
    def _folders_used(self) -> set[str]:
        used = (*self._named, *self._sources.texts)
        return {".", *(folder for path in used for folder in _folders_of(path))}

    @cached_property
    def _own_files(self) -> list[str]:
        """Lists the tracked files beside and below the configuration."""
        start = "" if self.prefix == "." else f"{self.prefix}/"
        return [path for path in self.files.tracked if path.startswith(start)]

    @cached_property
    def _own_names(self) -> set[str]:
        names = {name for path in self._own_files for name in path.split("/")}
        return names | {name.partition(".")[0] for name in names}

    @cached_property
    def _launchers(self) -> dict[str, Mentions]:
        """Gives the workflows, task files and scripts that name evalgate, with what they say."""
        texts = {
            path: self.files.text(path)
            for path in self.files.tracked
            if path in _TASK_FILES or path.endswith(".sh") or path.startswith(_WORKFLOWS)
        }
        return {
            path: Mentions([texts[path]]) for path in texts if "evalgate" in texts[path].lower()
        }

    @cached_property
    def _sources(self) -> Sources:
        return sources_of(self.suite.target, self.root, self.prefix, self.files.tracked)

    @cached_property
    def _mentions(self) -> Mentions:
        """Indexes all that the suite's code says, and the settings and templates it leads to."""
        files, sources = self.files, self._sources
        own = self.read_by_evalgate - {self._config, self._baseline}
        datasets = {*filter(self.in_dataset, own | files.tracked)}
        settings = {*filter(_NAMES_OTHERS.search, own | files.tracked)} - datasets
        code = {path for path in own if path.endswith(SOURCE_ENDINGS) or path in settings}
        code -= datasets | self._target_files
        mentions = Mentions([*sources.texts.values(), *map(files.text, code)])
        # Only whole names count in prompts and data, whose other words are no parts of paths.
        data = own - code - datasets
        if self._runs_code:
            dotenvs = {".env", joined(self.prefix, ".env")}
            mentions.add([sources.command, *map(files.text, dotenvs)])
            target = json.dumps(self.suite.target.model_dump(), default=str, ensure_ascii=False)
            mentions.add([target], whole_names_only=True)
            data |= datasets
        if not sources.complete:
            # Any of the package's source files may be part of the application.
            unfollowed = (path for path in self._own_files if path.endswith(SOURCE_ENDINGS))
            data |= {path for path in unfollowed if not re.fullmatch(_MANIFEST, path)}
        mentions.add(map(files.text, data), whole_names_only=True)
        unread = {p for p in settings - self.read_by_evalgate if not re.fullmatch(_MANIFEST, p)}
        while found := {p for p in unread if p in self._named or self._is_mentioned(p, mentions)}:
            mentions.add(map(files.text, found))
            unread -= found
        return mentions

    def _paths(self, names: Iterable[str]) -> set[str]:
        """Gives the files that the configuration calls `names`, and those that they link to."""
        paths = {joined(self.prefix, name) for name in names if name}
        real = (os.path.realpath(self.root / path) for path in paths)
        return paths | {os.path.relpath(path, self.root) for path in real}


def _folders_of(path: str) -> list[str]:
    """Lists the folders that hold it, from the top down and without the repository's own."""
    return [*accumulate(path.split("/")[:-1], "{}/{}".format)]


def _is_within(path: str, places: set[str]) -> bool:
    """Whether it is one of these files, or lies in one of these folders."""
    return not places.isdisjoint([".", path, *_folders_of(path)])


def _called_as(path: str) -> str:
    """Gives the word by which a workflow calls another, or an action, a script or a task file."""
    if path.startswith(".github/actions/"):
        return path.split("/")[2]
    return _TASK_FILES.get(path) or posixpath.basename(path)


def _check_files(suite: Suite, folder: Path) -> set[str]:
    """Loading a dataset is slow, so it is done only where a case may name a file."""
    found = (
        folder / name
        for pattern in suite.dataset
        for name in (pattern, *glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    )
    has_fixtures = suite.target.workspace_paths is not None
    if has_fixtures or any(re.search(_NAMES_A_FILE, f.read_bytes()) for f in found if f.is_file()):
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
