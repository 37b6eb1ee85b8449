"""The GitHub workflow, fitted to a project: its folder, dependencies, large files and secrets."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from evalgate.config.suites import Config
from evalgate.environments.env_files import readable_variables
from evalgate.redaction import names_a_secret
from evalgate.repo.dependencies import Dependencies, python_version
from evalgate.repo.model_use import Code
from evalgate.repo.sources import Sources
from evalgate.targets.agents import AGENTS, Agent

ACTION_PLACEHOLDER = "OWNER/evalgate@main"
_CHECKOUT = "          persist-credentials: false\n"
_OWN_STEPS = (
    "      # If the suites call your own code, set up its language and dependencies here.\n"
)
_VERSION_FILES = {"python": (".python-version",), "node": (".nvmrc", ".node-version")}
_EXAMPLE_SECRET = "        env:\n          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"
_NO_SECRET = "        # Pass each key that the suites need from a secret, as in:\n" + re.sub(
    r"(?m)^ {8}", "        # ", _EXAMPLE_SECRET
)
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


def workflow_path(root: Path, folder: Path) -> Path:
    within = folder.relative_to(root).as_posix()
    name = "evalgate" if within == "." else "evalgate-" + re.sub(r"\W+", "-", within)
    return root / ".github" / "workflows" / f"{name}.yml"


def workflow(
    root: Path, code: Code, config: Config, action: str, dependencies: Sequence[Dependencies]
) -> str:
    template = resources.files("evalgate.commands").joinpath("starter/workflow.yml").read_text()
    languages = {each.language: each.folder for each in reversed(dependencies)}
    steps = "".join(_language(name, languages[name], root) for name in sorted(languages))
    steps += "".join(_install(each, root) for each in dependencies)
    inputs = f"directory: {_within(root, code.folder)}\n"
    if needed := ", ".join(sorted(set(_extras(config)))):
        inputs += f"          extras: {needed}\n"
    passed = "".join(
        f"          {name}: ${{{{ secrets.{name} }}}}\n" for name in secrets_of(code, config)
    )
    # A required check is chosen by its job's name, so each package's job needs its own.
    name = workflow_path(root, code.folder).stem
    job = re.sub(r"[^ -~]", lambda letter: f"{ord(letter[0]):x}", name)
    return (
        template.replace("name: evalgate\n", f"name: {name}\n", 1)
        .replace("  evalgate:\n", f"  {job}:\n")
        .replace("directory: .\n", inputs)
        .replace(ACTION_PLACEHOLDER, action)
        .replace(_CHECKOUT, _CHECKOUT + textwrap.indent("".join(_checkout(root)), " " * 10))
        .replace(_OWN_STEPS, textwrap.indent(steps, " " * 6) or _OWN_STEPS)
        .replace(_EXAMPLE_SECRET, f"        env:\n{passed}" if passed else _NO_SECRET)
    )


def agents_of(config: Config) -> list[Agent]:
    formats = {getattr(suite.target, "format", None) for suite in config.suites.values()}
    return [agent for name, agent in AGENTS.items() if name in formats]


def secrets_of(code: Code, config: Config) -> list[str]:
    """The names of the keys that the suites' settings and code use. No value is kept."""
    names = {*_keys_in_settings(config.model_dump(serialize_as_any=True))}
    names |= {agent.keys[0] for agent in agents_of(config)}
    targets = [suite.target for suite in config.suites.values() if suite.target.runs_code]
    # An agent hands its variables to the commands that it runs, so it gets no key on a guess.
    targets = [target for target in targets if not getattr(target, "agent", None)]
    if targets:
        words = [word for target in targets for word in target.files()]
        inside = tuple(f"{word.rstrip('/')}/" for word in words)
        words += [path for path in code.texts if path.startswith(inside)]
        texts = [*Sources(code.folder, ".", code.files, words).texts.values()]
        texts += [code.texts[path] for path in code.reached_from(words)]
        # Where the suites' own code cannot be followed to a key, any of the project's may be used.
        names |= _keys_in_code(texts) or _keys_in_code(code.texts.values())
        for file in (".env", ".env.example"):
            # These often list every provider, used or not.
            listed = {*filter(names_a_secret, readable_variables(code.folder / file))}
            names |= listed - _KEYS.keys() if names & _KEYS.keys() else listed
    # GitHub keeps that prefix for itself.
    return sorted(name for name in names if re.fullmatch(r"(?!GITHUB_)[A-Z_][A-Z\d_]*", name))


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


def _extras(config: Config) -> Iterator[str]:
    for suite in config.suites.values():
        if any(name.lower().endswith(".xlsx") for name in suite.dataset):
            yield "xlsx"
        if suite.embeddings and suite.embeddings.type == "local":
            yield "embeddings"


def _checkout(root: Path) -> Iterator[str]:
    attributes = root / ".gitattributes"
    if attributes.is_file() and b"filter=lfs" in attributes.read_bytes():
        yield "lfs: true\n"
    if (root / ".gitmodules").is_file():
        yield "submodules: recursive\n"


def _language(language: str, folder: Path, root: Path) -> str:
    files = [each / name for each in (folder, root) for name in _VERSION_FILES[language]]
    if file := next(filter(Path.is_file, files), None):
        version = f"version-file: {_within(root, file)}"
    elif language == "python":
        version = f'version: "{python_version(folder) or "3.13"}"'
    else:
        version = "version: lts/*"
    return f"- uses: actions/setup-{language}@v7\n  with:\n    {language}-{version}\n"


def _install(dependencies: Dependencies, root: Path) -> str:
    language, folder, installer = dependencies
    lines = [*installer.before, installer.install]
    if installer.environment:
        lines.append(f'echo "{installer.environment}/bin" >>"$GITHUB_PATH"')
    where = "" if folder == root else f"  working-directory: {_within(root, folder)}\n"
    script = "".join(f"    {line}\n" for line in lines)
    return f"- name: Install the {language.title()} dependencies\n{where}  run: |\n{script}"


def _within(root: Path, path: Path) -> str:
    return "." if path == root else json.dumps(path.relative_to(root).as_posix())
