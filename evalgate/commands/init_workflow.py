"""The GitHub workflow, fitted to a project: its folder, dependencies, large files and secrets."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any

from evalgate.commands.init_suite import STARTER, Draft
from evalgate.config.suites import Config
from evalgate.environments.env_files import readable_variables
from evalgate.files import readable_text
from evalgate.prose import listed
from evalgate.redaction import names_a_secret
from evalgate.repo.dependencies import Installer, missing_runners, python_version
from evalgate.repo.model_use import Code
from evalgate.repo.sources import sources_of
from evalgate.targets.agents import AGENTS

_OWN_STEPS = "# If the suites call your own code, set up its language and dependencies here.\n"
_VERSION_FILES = {"python": (".python-version",), "node": (".nvmrc", ".node-version")}
# How code and promptfoo name each provider: in an import, an address, or before a model's name.
_KEYS = {
    "OPENAI_API_KEY": r"(?<!azure)openai(?!_)|\bgpt-\d|deepeval|ragas|autoevals",
    "ANTHROPIC_API_KEY": r"anthropic(?!_)|\bclaude-",
    "AZURE_OPENAI_API_KEY": r"Azure(Chat)?OpenAI",
    "GEMINI_API_KEY": r"google[./]genai|google import genai|\bgemini/",
    "GOOGLE_API_KEY": r"google[./_\-]generative-?ai|langchain.google.genai|\bgoogle:",
    "GOOGLE_GENERATIVE_AI_API_KEY": r"@ai-sdk/google",
    "GROQ_API_KEY": r"\bgroq\b|_groq",
    "MISTRAL_API_KEY": r"mistralai|\bmistral[:/\"']",
    "OPENROUTER_API_KEY": r"openrouter(?!_)",
}


def add_workflow(
    draft: Draft,
    root: Path,
    code: Code,
    config: Config,
    action: str | None,
    installers: Sequence[Installer],
) -> None:
    """`installers` are for the project's own dependencies. Runners and agents are added to them."""
    within = re.sub(r"\W+", "-", str(code.folder.relative_to(root)))
    name = "evalgate" if code.folder == root else f"evalgate-{within}"
    targets = [suite.target for suite in config.suites.values()]
    formats = {getattr(target, "format", None) for target in targets}
    agents = [agent for agent in AGENTS.values() if agent.name in formats]
    tools = [Installer("node", f"npm install --global {a.package}", folder=root) for a in agents]
    tools += missing_runners({target.type for target in targets}, installers, code.folder)
    secrets = sorted({*_secrets(code, config), *(agent.keys[0] for agent in agents)})
    action = action or _installed_from()
    file = os.path.relpath(root / f".github/workflows/{name}.yml", code.folder)
    draft.files[file] = Template((STARTER / "workflow.yml").read_text()).safe_substitute(
        name=name,
        # A required check is chosen by its job's name, so each package's job needs its own.
        job=re.sub(r"[^ -~]", lambda letter: f"{ord(letter[0]):x}", name),
        checkout=_indented("".join(_checkout(root)), 10),
        steps=_indented("".join(_steps([*installers, *tools], root)) or _OWN_STEPS, 6),
        action=action or "OWNER/evalgate@main",
        inputs=_indented(f"working-directory: {_within(root, code.folder)}\n{_extras(config)}", 10),
        env=_indented(_env(secrets), 8),
    )
    if not os.path.lexists(code.folder / file):
        if secrets:
            to_add = f"{listed(secrets)} to the repository's secrets"
            draft.steps.append(f"For pull requests, add {to_add} on GitHub.")
        if not action:
            draft.steps.append(f"In {file}, replace OWNER with the owner of evalgate's repository.")


def _installed_from() -> str | None:
    """Names the action at the commit that this evalgate was installed from, if that is GitHub's."""
    origin = json.loads(metadata.distribution("evalgate-diff").read_text("direct_url.json") or "{}")
    found = re.search(r"github\.com[/:]([\w.\-]+/[\w.\-]+?)(\.git)?/?$", origin.get("url", ""))
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{found[1]}@{commit}" if found and commit else None


def _secrets(code: Code, config: Config) -> list[str]:
    """Lists the names of the keys that the suites' settings and code use. No value is kept."""
    names = {*_keys_in_settings(config.model_dump(serialize_as_any=True))}
    targets = [suite.target for suite in config.suites.values()]
    # An agent hands its variables to the commands that it runs, so it gets no key on a guess.
    targets = [each for each in targets if each.runs_code and not getattr(each, "agent", None)]
    if targets:
        sources = (sources_of(target, code.folder, ".", code.files) for target in targets)
        own = _keys_in_code(text for each in sources for text in each.texts.values())
        # Where the suites' own code cannot be followed to a key, any of the project's may be used.
        names |= own or _keys_in_code(code.texts.values())
        for file in (".env", ".env.example"):
            # These often list every provider, used or not.
            keys = {*filter(names_a_secret, readable_variables(code.folder / file))}
            names |= keys - _KEYS.keys() if names & _KEYS.keys() else keys
    # GitHub keeps that prefix for itself.
    return [name for name in names if re.fullmatch(r"(?!GITHUB_)[A-Z_][A-Z\d_]*", name)]


def _keys_in_settings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from filter(names_a_secret, re.findall(r"\$\{(\w+)\}", value))
    elif isinstance(value, dict):
        if value.get("api_key_env"):
            yield value["api_key_env"]
        elif value.get("type") in ("openai", "anthropic"):
            address = value.get("base_url")
            if not address or f"api.{value['type']}.com" in address:
                yield f"{value['type'].upper()}_API_KEY"
        yield from _keys_in_settings([*value.values()])
    elif isinstance(value, list | tuple):
        yield from (name for each in value for name in _keys_in_settings(each))


def _keys_in_code(texts: Iterable[str]) -> set[str]:
    text = re.sub(r"(?m)^\s*(#|//).*", "", "\n".join(texts))
    read = re.findall(r"""(?i:env\w*)(?:\.get)?\W{1,3}([A-Z][A-Z\d_]+)\b""", text)
    implied = {name for name, sign in _KEYS.items() if re.search(sign, text, re.I)}
    return {*filter(names_a_secret, read), *implied}


def _env(secrets: Sequence[str]) -> str:
    names = secrets or ["OPENAI_API_KEY"]
    lines = "env:\n" + "".join(f"  {name}: ${{{{ secrets.{name} }}}}\n" for name in names)
    advice = "Pass each key that the suites need from a secret, as in:\n"
    return lines if secrets else textwrap.indent(advice + lines, "# ")


def _extras(config: Config) -> str:
    suites, needed = config.suites.values(), []
    if any(suite.embeddings and suite.embeddings.type == "local" for suite in suites):
        needed.append("embeddings")
    if any(name.lower().endswith(".xlsx") for suite in suites for name in suite.dataset):
        needed.append("xlsx")
    return f"extras: {', '.join(needed)}" if needed else ""


def _checkout(root: Path) -> Iterator[str]:
    yield "persist-credentials: false\n"
    if "filter=lfs" in readable_text(root / ".gitattributes"):
        yield "lfs: true\n"
    if (root / ".gitmodules").is_file():
        yield "submodules: recursive\n"


def _steps(installers: Sequence[Installer], root: Path) -> Iterator[str]:
    folders = {each.language: each.folder for each in reversed(installers)}
    for language, folder in sorted(folders.items()):
        files = [each / name for each in (folder, root) for name in _VERSION_FILES[language]]
        if file := next(filter(Path.is_file, files), None):
            version = f"version-file: {_within(root, file)}"
        elif language == "python":
            version = f'version: "{python_version(folder)}"'
        else:
            version = "version: lts/*"
        yield f"- uses: actions/setup-{language}@v7\n  with:\n    {language}-{version}\n"
    for each in installers:
        yield f"- name: Install the {each.language.title()} dependencies\n"
        if each.folder != root:
            yield f"  working-directory: {_within(root, each.folder)}\n"
        yield "  run: |\n"
        yield from (f"    {line}\n" for line in (*each.before, each.install))
        if each.environment:
            yield f'    echo "{each.environment}/bin" >>"$GITHUB_PATH"\n'


def _indented(lines: str, depth: int) -> str:
    """Fits lines to a place in the template, whose own indentation serves the first."""
    return textwrap.indent(lines, " " * depth).strip()


def _within(root: Path, path: Path) -> str:
    return "." if path == root else json.dumps(path.relative_to(root).as_posix())
