"""`evalgate init`: the first files of a project. Nothing that exists is overwritten."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata, resources
from pathlib import Path

from evalgate.commands.init_agents import AgentSuite
from evalgate.commands.init_existing import Survey, line_to_run, survey
from evalgate.commands.init_suite import NewSuite, setting
from evalgate.commands.init_workflow import (
    ACTION_PLACEHOLDER,
    agents_of,
    secrets_of,
    workflow,
    workflow_path,
)
from evalgate.config.loading import find_project, parse_config
from evalgate.config.suites import Config, Fields
from evalgate.datasets.loading import find_files, load_dataset
from evalgate.datasets.rows import is_table, read_data, read_rows
from evalgate.environments.git import Repository
from evalgate.errors import UsageError
from evalgate.files import replace_file
from evalgate.progress import Progress
from evalgate.prose import counted, listed
from evalgate.repo.dependencies import (
    Dependencies,
    Installer,
    dependencies_of,
    missing_runners,
    setup_for,
)
from evalgate.repo.model_use import Code
from evalgate.repo.sources import SOURCE_ENDINGS
from evalgate.targets.agents import AGENTS

_BARE_PROMPT = "Answer accurately and briefly.\n"
_NOT_THE_PROJECT = {"node_modules", "site-packages", ".venv", "venv", "dist", ".next"}


@dataclass
class Started:
    # Sentences on what the project has.
    found: list[str] = field(default_factory=list)
    # Each file, with whether it was written.
    files: dict[str, bool] = field(default_factory=dict)
    # What the user does next, in order.
    steps: list[str] = field(default_factory=list)


def init(folder: Path, action: str, wanted: NewSuite | None, progress: Progress) -> Started:
    """With nothing `wanted`, the project's own evals are gated. An empty one gets an example."""
    repository, started = Repository(folder), Started()
    root, project = repository.root, find_project(folder)
    dependencies = dependencies_of(folder, root)
    environment = _environment(folder, dependencies)
    every = _files_of(repository)
    own = [path.relative_to(folder).as_posix() for path in every if path.is_relative_to(folder)]
    code, agent = Code(folder, own), None
    if wanted:
        datasets = [_within(repository, folder, each) for each in wanted.datasets]
        wanted = replace(wanted, datasets=datasets)
        agent = AgentSuite(wanted, folder, own) if wanted.kind in AGENTS else None
    if project and project.folder == folder:
        if wanted:
            raise UsageError(
                f"{project.path.name} exists, and is never overwritten. For another suite, add "
                f"this to it:\n\n{(agent or wanted).configuration(environment)}"
            )
        files, config = {project.path: ""}, project.config
    elif agent:
        started.found.append(agent.found)
        started.steps += agent.steps
        files = agent.files(environment)
        config = _checked(files[folder / "evalgate.toml"])
    else:
        existing = survey(code)
        started.found += _described(existing, is_gated=not wanted)
        if existing.suites and not wanted:
            tables = (table + environment for table in existing.tables())
            files = {folder / "evalgate.toml": "\n".join(tables)}
            started.steps += filter(None, (suite.to_fill_in for suite in existing.suites))
        elif not wanted and any(path.name.endswith((*SOURCE_ENDINGS, ".ipynb")) for path in every):
            return _nothing_to_gate(code, existing, started)
        else:
            suite = wanted or NewSuite(kind="openai")
            files = _new_suite(repository, folder, suite, environment, started, progress)
        config = _checked(files[folder / "evalgate.toml"])
    kinds = {suite.target.type for suite in config.suites.values()}
    for used in agents_of(config):
        dependencies.append(
            Dependencies("node", root, Installer(f"npm install --global {used.package}"))
        )
    dependencies += missing_runners(kinds, dependencies, folder)
    files[workflow_path(root, folder)] = workflow(root, code, config, action, dependencies)
    for path, text in files.items():
        is_new = started.files[os.path.relpath(path, folder)] = not os.path.lexists(path)
        if is_new:
            replace_file(path, [text.encode()])
    started.steps += _first_check(folder, dependencies)
    if started.files[name := os.path.relpath(workflow_path(root, folder), folder)]:
        started.steps += _for_ci(name, action, secrets_of(code, config))
    return started


def installed_from() -> str | None:
    """The action at the very commit that this evalgate was installed from, if that is on GitHub."""
    origin = json.loads(metadata.distribution("evalgate-diff").read_text("direct_url.json") or "{}")
    found = re.search(r"github\.com[/:]([\w.\-]+/[\w.\-]+?)(\.git)?/?$", origin.get("url", ""))
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{found[1]}@{commit}" if found and commit else None


def _files_of(repository: Repository) -> list[Path]:
    """Those that git does not ignore, less installed packages and bundles."""
    names = [entry.path for entry in repository.tracked()] + repository.status().untracked
    own = (repository.root / n for n in names if _NOT_THE_PROJECT.isdisjoint(n.split("/")))
    return [path for path in own if os.access(path, os.R_OK) and path.is_file()]


def _described(existing: Survey, *, is_gated: bool) -> Iterator[str]:
    for suite, table in zip(existing.suites, existing.tables(), strict=True):
        yield f"Found {suite.description}." + ("" if is_gated else f" To gate that too:\n{table}")
    for package in sorted(existing.packages):
        line = f"cd {shlex.quote(package)} && evalgate init"
        yield f"Found evals in `{package}`, which has its own dependencies. Run `{line}`."
    for reason, paths in existing.passed_over.items() if is_gated else ():
        yield f"Passed over {listed(paths, 3)}: {reason}."


def _nothing_to_gate(code: Code, existing: Survey, started: Started) -> Started:
    started.found.append(f"Found no evals{' here' * bool(existing.packages)}, and wrote nothing.")
    if not existing.packages:
        started.steps += [
            "If you have no cases yet, put questions and expected answers in a CSV file.",
            f"Run `{line_to_run(code)}`. `evalgate init --help` has the other kinds of target.",
        ]
    return started


def _new_suite(
    repository: Repository,
    folder: Path,
    suite: NewSuite,
    environment: str,
    started: Started,
    progress: Progress,
) -> dict[Path, str]:
    starter = resources.files("evalgate.commands") / "starter"
    files = {folder / "evalgate.toml": suite.configuration(environment)}
    if suite.prompt_file:
        prompt = _BARE_PROMPT if suite.datasets else (starter / "assistant.md").read_text()
        files[folder / suite.prompt_file] = prompt
    if suite.datasets:
        started.found += _read(repository, folder, suite.datasets, progress)
    else:
        files[folder / "datasets/assistant.jsonl"] = (starter / "assistant.jsonl").read_text()
    started.steps += filter(None, [suite.to_fill_in])
    return files


def _first_check(folder: Path, dependencies: Sequence[Dependencies]) -> Iterator[str]:
    # These two keep their environments outside the project, where evalgate would not look.
    tools = {each.installer.install.split()[0] for each in dependencies} & {"poetry", "pipenv"}
    run = f"{min(tools)} run " if tools and not (folder / ".venv").is_dir() else ""
    yield f"Run `{run}evalgate doctor`, which tries one case and says what is missing."
    yield "Commit these files."
    yield f"Change a prompt, and run `{run}evalgate check`. It fails if a case that passed breaks."


def _for_ci(name: str, action: str, secrets: Sequence[str]) -> Iterator[str]:
    if secrets:
        yield f"For pull requests, add {listed(secrets)} to the repository's secrets on GitHub."
    if action == ACTION_PLACEHOLDER:
        yield f"In {name}, replace OWNER with the owner of evalgate's repository."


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
    """Columns that cannot be read only warn, as their cure is a key of the file to be written."""
    names = find_files(folder, datasets)[0]
    for name in names:
        if repository.ask("check-ignore", "--", str(folder / name)):
            progress.warn(f"git ignores {name}, so CI will not have it. Take it out of .gitignore.")
    try:
        dataset = load_dataset(folder, datasets, Fields())
    except UsageError as error:
        # No key cures a file that cannot be opened, or JSON or YAML that does not parse.
        for name in names:
            (read_data if is_table(name) else read_rows)(folder / name, name)
        progress.warn(str(error))
        return
    for warning in dataset.warnings:
        progress.warn(warning)
    yield f"Found {counted(len(dataset.cases), 'case')}. `evalgate cases` shows how they are read."


def _environment(folder: Path, dependencies: Sequence[Dependencies]) -> str:
    lines = setting("env_file", ".env") if (folder / ".env").is_file() else ""
    if argv := setup_for(folder, dependencies):
        lines += "# To test upgrades too, let the commit that you compare with install its own:\n"
        lines += f"# {setting('setup', argv)}"
    return lines


def _checked(text: str) -> Config:
    config = parse_config(text.encode(errors="surrogateescape"), "Nothing was written")
    assert config
    return config
