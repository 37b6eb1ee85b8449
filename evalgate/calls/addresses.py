"""Which variables `proxy` sets, and where each leads. No call may end up somewhere new.

A variable that has a value is safe to replace: its clients still prefer it as they did, and the
proxy passes their calls on to that value. One that has none is given the provider's own address
only when nothing suggests that a client of that provider goes elsewhere, since clients disagree on
which variable comes first.
"""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from evalgate.calls.credentials import PROVIDERS, checked_url
from evalgate.environments.env_files import loaded_by_code, readable_variables
from evalgate.environments.git import GitError, run_git
from evalgate.errors import UsageError


class _Provider(NamedTuple):
    name: str
    # Every client reads one of these. The first is the one that the provider's own SDK reads.
    usual: tuple[str, ...]
    # Some clients read these before the usual ones, and some after.
    others: tuple[str, ...]
    # A pattern for the names of further variables and classes that choose another address.
    signs: str

    @property
    def names(self) -> str:
        return "|".join([*self.usual, *self.others, self.signs])


_PROVIDERS = (
    _Provider(
        "openai",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
        "AZURE_OPENAI_[A-Z_]+|Azure(Chat)?OpenAI|LANGSMITH_GATEWAY",
    ),
    _Provider(
        "anthropic",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        "LANGSMITH_GATEWAY",
    ),
)
_SOURCE_FILES = [f":/*.{ending}" for ending in ("py", "sh", "js", "mjs", "cjs", "ts", "mts", "tsx")]
_SAMPLE_ENDINGS = (".example", ".sample", ".template", ".dist")


class Destinations(NamedTuple):
    # Where each variable that the proxy sets would have led without it.
    relayed: dict[str, SplitResult]
    # Why each usual variable that it does not set is left alone.
    left_alone: dict[str, str]


def destinations(
    proxy: bool | tuple[str, ...], variables: Mapping[str, str], folder: Path
) -> Destinations:
    """Raises UsageError if a variable that is sure to be read holds no address."""
    named = proxy if isinstance(proxy, tuple) else ()
    # The application would have read its own `.env` for a variable that the proxy now sets.
    in_env_file = {
        name: value
        for name, value in loaded_by_code(folder).items()
        if all(file.get(name) in (None, "", value) for file in _env_files(folder).values())
    }
    known = {name: value for name, value in {**in_env_file, **variables}.items() if value}
    found = Destinations({}, {})
    for name in named or [name for each in _PROVIDERS for name in (*each.usual, *each.others)]:
        provider = next((each for each in _PROVIDERS if name in each.usual), None)
        if name in known:
            try:
                found.relayed[name] = urlsplit(checked_url(known[name].strip()))
            except UsageError as error:
                # Any other may hold a placeholder for a client that is never used.
                if named or (provider and name == provider.usual[0]):
                    raise UsageError(f"`proxy` cannot pass calls on to {name}. {error}") from None
        elif provider and (doubt := next(_doubts(provider, known, folder), None)):
            found.left_alone[name] = doubt
        elif provider:
            found.relayed[name] = urlsplit(PROVIDERS[provider.name])
        elif named:
            raise UsageError(
                f"`proxy` names {name}, which is not set, so calls have nowhere to go. Set it to "
                "the model's address, in the environment or in the suite's `env_file`."
            )
    return found


def past_other_proxies(variables: Mapping[str, str]) -> dict[str, str]:
    """Clients send even loopback requests to a company's proxy, unless they are told not to."""
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in variables):
        return {}
    before = variables.get("no_proxy") or variables.get("NO_PROXY")
    hosts = before if before == "*" else ",".join(filter(None, [before, "127.0.0.1"]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _doubts(provider: _Provider, known: Mapping[str, str], folder: Path) -> Iterator[str]:
    """The reasons to think that a client of this provider does not call its own address."""
    own = PROVIDERS[provider.name]
    for where, variables in {"": known, **_env_files(folder)}.items():
        for name, value in variables.items():
            if value and re.fullmatch(provider.names, name) and value.rstrip("/") != own:
                yield f"{name} is set in {where}" if where else f"{name} is set"
    # A line that only reads a variable, with no fallback of its own, chooses no address.
    only_reads = rf"""({provider.names})(["'][)\]]|!?)\s*([;)}}]|(?<!["']),|$)"""
    for file, line in _lines_that_name(provider.names, folder):
        is_comment = line.lstrip().startswith(("#", "//", "*"))
        rest = line if "Azure" in line else re.sub(only_reads, "", line)
        if not is_comment and own not in line and (sign := re.search(provider.names, rest, re.I)):
            yield f"{file} may choose an address with {sign[0]}"


@cache
def _env_files(folder: Path) -> dict[str, dict[str, str]]:
    """The values in every `.env*` file that the application might load, by the file's path."""
    paths = [*folder.glob("*/.env*")]
    for each in (folder, *folder.parents):
        paths += each.glob(".env*")
        if (each / ".git").exists():
            break
    real = (path for path in sorted(paths) if path.suffix not in _SAMPLE_ENDINGS)
    return {os.path.relpath(path, folder): readable_variables(path) for path in real}


@cache
def _lines_that_name(names: str, folder: Path) -> list[tuple[str, str]]:
    """Each line of the repository's source that holds one of these names, after its file."""
    flags = ("-IiEz", "--untracked", "--no-color", "--no-line-number", "--no-column")
    try:
        found = run_git(folder, "grep", *flags, names, "--", *_SOURCE_FILES)
    except GitError:
        # git also fails when it finds nothing.
        return []
    lines = (line.partition("\0") for line in os.fsdecode(found).split("\n") if line)
    return [(file, line) for file, _, line in lines]
