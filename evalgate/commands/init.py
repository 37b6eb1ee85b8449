"""`evalgate init`: the first files of a project. Nothing that exists is overwritten."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata, resources
from pathlib import Path

from evalgate.config.loading import find_project, parse_config
from evalgate.config.suites import Config, Fields
from evalgate.datasets.loading import find_files, load_dataset
from evalgate.environments.env_files import read_env_files
from evalgate.errors import UsageError
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.redaction import names_a_secret
from evalgate.runners.detection import existing_suites
from evalgate.starter.dependencies import Dependencies, dependencies_of, missing_runners, setup_for
from evalgate.starter.suite import NewSuite, setting
from evalgate.starter.workflow import workflow, workflow_path
from evalgate.system.files import replace_file
from evalgate.system.git import Repository

_BARE_PROMPT = "Answer accurately and briefly.\n"


@dataclass
class Started:
    # Each file, with whether it was written. The workflow is the last.
    files: dict[str, bool] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)
    to_fill_in: str = ""


def init(folder: Path, action: str, wanted: NewSuite | None, progress: Progress) -> Started:
    """With nothing `wanted`, the evals that the project has are gated, or else a starter suite."""
    repository, started = Repository(folder), Started()
    root, project = repository.root, find_project(folder)
    dependencies = dependencies_of(folder, root)
    if project and project.folder == folder:
        if wanted:
            table = wanted.configuration(_environment(folder, dependencies))
            raise UsageError(
                f"{project.path.name} exists, and is never overwritten. For another suite, add "
                f"this to it:\n\n{table}"
            )
        files, config = {project.path: ""}, project.config
    else:
        files = _first_suites(repository, folder, wanted, dependencies, started, progress)
        config = _checked(files[folder / "evalgate.toml"])
    kinds = {suite.target.type for suite in config.suites.values()}
    dependencies += missing_runners(kinds, dependencies, folder)
    files[workflow_path(root, folder)] = workflow(
        root, folder, action, dependencies, _secrets(folder, config), _extras(config)
    )
    for path, text in files.items():
        is_new = started.files[os.path.relpath(path, folder)] = not os.path.lexists(path)
        if is_new:
            replace_file(path, [text.encode()])
    return started


def installed_from() -> str | None:
    """The action at the very commit that this evalgate was installed from, if that is on GitHub."""
    origin = json.loads(metadata.distribution("evalgate-diff").read_text("direct_url.json") or "{}")
    found = re.search(r"github\.com[/:]([\w.\-]+/[\w.\-]+?)(\.git)?/?$", origin.get("url", ""))
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{found[1]}@{commit}" if found and commit else None


def _first_suites(
    repository: Repository,
    folder: Path,
    wanted: NewSuite | None,
    dependencies: Sequence[Dependencies],
    started: Started,
    progress: Progress,
) -> dict[Path, str]:
    environment, config = _environment(folder, dependencies), folder / "evalgate.toml"
    existing = existing_suites(folder, _own_files(repository, folder))
    if existing and not wanted:
        started.found += [f"Found {suite.description}." for suite in existing]
        return {config: "\n".join(suite.configuration + environment for suite in existing)}
    started.found += [
        f"Found {suite.description}. To gate them too, add:\n{suite.configuration}"
        for suite in existing
    ]
    suite = wanted or NewSuite(kind="openai")
    suite = replace(suite, datasets=[_within(repository, folder, each) for each in suite.datasets])
    starter = resources.files("evalgate.starter")
    files = {config: suite.configuration(environment)}
    if suite.prompt_file:
        prompt = _BARE_PROMPT if suite.datasets else (starter / "assistant.md").read_text()
        files[folder / suite.prompt_file] = prompt
    if suite.datasets:
        started.found += _read(repository, folder, suite.datasets, progress)
    else:
        files[folder / "datasets/assistant.jsonl"] = (starter / "assistant.jsonl").read_text()
    started.to_fill_in = suite.to_fill_in
    return files


def _own_files(repository: Repository, folder: Path) -> list[str]:
    every = [entry.path for entry in repository.tracked()] + repository.status().untracked
    paths = (repository.root / name for name in every)
    return [path.relative_to(folder).as_posix() for path in paths if path.is_relative_to(folder)]


def _within(repository: Repository, folder: Path, dataset: str) -> str:
    path = folder / dataset
    if not (path := path.parent.resolve() / path.name).is_relative_to(repository.root):
        raise UsageError(
            f"{dataset} is outside the repository, where CI cannot read it. Copy it in."
        )
    return os.path.relpath(path, folder)


def _read(
    repository: Repository, folder: Path, datasets: Sequence[str], progress: Progress
) -> Iterator[str]:
    """What is wrong inside a file only warns, as the cure may be a key of the configuration."""
    for name in find_files(folder, datasets)[0]:
        if repository.ask("check-ignore", "--", str(folder / name)):
            progress.warn(f"git ignores {name}, so CI will not have it. Take it out of .gitignore.")
    try:
        dataset = load_dataset(folder, datasets, Fields())
    except UsageError as error:
        if not re.search(r"`(fields|encoding)\b|\.fields\b", str(error)):
            raise
        progress.warn(str(error))
        return
    for warning in dataset.warnings:
        progress.warn(warning)
    yield f"Found {counted(len(dataset.cases), 'case')}. `evalgate cases` shows how they are read."


def _environment(folder: Path, dependencies: Sequence[Dependencies]) -> str:
    lines = setting("env_file", ".env") if (folder / ".env").is_file() else ""
    if argv := setup_for(folder, dependencies):
        lines += "# Give the base its own dependencies, so that an upgrade is blamed or cleared.\n"
        lines += f"# {setting('setup', argv)}"
    return lines


def _checked(text: str) -> Config:
    config = parse_config(text.encode(errors="surrogateescape"), "Nothing was written")
    assert config
    return config


def _extras(config: Config) -> Iterator[str]:
    for suite in config.suites.values():
        if any(name.lower().endswith(".xlsx") for name in suite.dataset):
            yield "xlsx"
        if suite.embeddings and suite.embeddings.type == "local":
            yield "embeddings"


def _secrets(folder: Path, config: Config) -> Iterator[str]:
    """The names alone, from the settings and from the variables that the application has here."""
    settings = json.dumps(
        config.model_dump(exclude_defaults=True, serialize_as_any=True), default=str
    )
    yield from re.findall(r'"api_key_env": "(\w+)"', settings)
    yield from filter(names_a_secret, re.findall(r"\$\{(\w+)\}", settings))
    for file in filter(Path.is_file, (folder / ".env", folder / ".env.example")):
        with suppress(UsageError):
            yield from filter(names_a_secret, read_env_files([file]))
