"""`evalgate init`: the first files of a project. Nothing that exists is overwritten."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalgate.commands.init_existing import Survey
from evalgate.commands.init_suite import CONFIG, Draft, Wanted, first_suite, toml
from evalgate.commands.init_workflow import add_workflow
from evalgate.config.loading import find_project, parse_config
from evalgate.config.suites import Fields
from evalgate.datasets.loading import find_files, load_dataset
from evalgate.datasets.rows import is_table, read_data, read_rows
from evalgate.environments.git import Repository
from evalgate.errors import UsageError
from evalgate.files import replace_file
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.repo.dependencies import Installer, installers_for, setup_for
from evalgate.repo.model_use import Code
from evalgate.repo.sources import SOURCE_ENDINGS

_NOT_THE_PROJECT = {"node_modules", "site-packages", ".venv", "venv", "dist", ".next"}


def init(folder: Path, action: str | None, wanted: Wanted | None, progress: Progress) -> list[str]:
    """Writes the files, and gives the lines that say so.

    With nothing `wanted`, the project's own evals are gated. An empty project gets an example.
    """
    repository, project = Repository(folder), find_project(folder)
    installers = installers_for(folder, repository.root)
    environment, every = _environment(folder, installers), _files_of(repository)
    here = f"{folder}/"
    code = Code(folder, (file.removeprefix(here) for file in every if file.startswith(here)))
    if wanted:
        wanted = wanted._replace(datasets=[_within(repository, folder, d) for d in wanted.datasets])
    if project and project.folder == folder:
        if wanted:
            raise UsageError(
                f"{project.path.name} exists, and is never overwritten. For another suite, add "
                f"this to it:\n\n{first_suite(wanted, code, environment).files[CONFIG]}"
            )
        draft = Draft({project.path.name: ""})
    elif wanted:
        draft = first_suite(wanted, code, environment)
        draft.found += Survey(code).described(is_gated=False)
        draft.found += _read(repository, folder, wanted.datasets, progress)
    else:
        draft = Survey(code).draft(environment)
        if not (draft.files or any(f.endswith((*SOURCE_ENDINGS, ".ipynb")) for f in every)):
            draft = first_suite(Wanted("openai"), code, environment)
    if project and project.folder != folder:
        progress.warn(
            f"{project.path} configures the folder above. These files make a second project."
        )
    if draft.files:
        text = draft.files.get(CONFIG, "").encode(errors="surrogateescape")
        config = parse_config(text, "Nothing was written") if text else project and project.config
        assert config
        draft.steps += _first_check(folder, installers)
        add_workflow(draft, repository.root, code, config, action, installers)
    return _carry_out(draft, folder)


def _carry_out(draft: Draft, folder: Path) -> list[str]:
    lines = [*draft.found]
    for name, text in draft.files.items():
        if os.path.lexists(folder / name):
            lines.append(f"Kept {name}, which exists")
        else:
            replace_file(folder / name, [text.encode()])
            lines.append(f"Wrote {name}")
    steps = [f"  {number}. {step}" for number, step in enumerate(filter(None, draft.steps), 1)]
    return [*lines, "", "Next:", *steps] if steps else lines


def _files_of(repository: Repository) -> list[str]:
    """Lists those that git does not ignore, less installed packages and bundles."""
    names = [entry.path for entry in repository.tracked()] + repository.status().untracked
    own = (f"{repository.root}/{n}" for n in names if _NOT_THE_PROJECT.isdisjoint(n.split("/")))
    return [path for path in own if os.access(path, os.R_OK) and Path(path).is_file()]


def _first_check(folder: Path, installers: Sequence[Installer]) -> Iterator[str]:
    # These two keep their environments outside the project, where evalgate would not look.
    tools = {each.install.split()[0] for each in installers} & {"poetry", "pipenv"}
    run = f"{min(tools)} run " if tools and not (folder / ".venv").is_dir() else ""
    yield f"Run `{run}evalgate doctor`, which tries one case and says what is missing."
    yield "Commit these files."
    yield f"Change a prompt, and run `{run}evalgate check`. It fails if a case that passed breaks."


def _within(repository: Repository, folder: Path, dataset: str) -> str:
    given = folder / dataset
    path = given.parent.resolve() / given.name
    if not path.is_relative_to(repository.root):
        raise UsageError(
            f"{dataset} is outside the repository, where CI cannot read it. Copy it in."
        )
    return os.path.relpath(path, folder)


def _read(
    repository: Repository, folder: Path, datasets: Sequence[str], progress: Progress
) -> Iterator[str]:
    """Columns that cannot be read only warn, as their cure is a key of the file to be written."""
    if not datasets:
        return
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


def _environment(folder: Path, installers: Sequence[Installer]) -> str:
    lines = 'env_file = ".env"\n' if (folder / ".env").is_file() else ""
    if argv := setup_for(folder, installers):
        lines += "# To test upgrades too, let the commit that you compare with install its own:\n"
        lines += f"# setup = {toml(argv)}\n"
    return lines
