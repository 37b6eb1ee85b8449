"""What reading a tree shows: its files, the code that a target runs, and the names in that code.

Patterns are used rather than a parser: they serve any version of a language, are quick enough for
the hook, and err only towards finding too much. All paths are as git names them.
"""

import fnmatch
import glob
import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from evalgate.config.runners import NODE_ENDINGS, RunnerSettings
from evalgate.config.targets import TargetSettings
from evalgate.environments.git import LINK, Repository
from evalgate.files import readable_text
from evalgate.repo.globs import matching
from evalgate.syntax import reachable

_SHELL = (".sh", ".bash")
# Another tool's settings, which name its prompts, tests and scripts.
_SETTINGS = (".yaml", ".yml")
_NOT_FOLLOWED = (".rb", ".go", ".rs", ".java", ".kt", ".cs", ".php", ".c", ".cpp", ".swift")
SOURCE_ENDINGS = (".py", *NODE_ENDINGS, *_SHELL, *_NOT_FOLLOWED)

# These patterns are compiled when they are first used, as most suites need few of them.
_FILE_NAME = r"[\w.\-/*]+\.\w+|(?<=file://)[\w.\-/*]+"
_SCRIPT_NAME = r"""["']([\w.\-/]+\.(?:py|sh|[cm]?[jt]s))["']"""
_PYTHON_IMPORT = (
    r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]*)?import\b[ \t]*(\([^)]*\)|[^\n;]*)"
)
_PYTHON_LOADER = r"""\b(?:import_module|__import__)\(\s*(?:["'](\w[\w.]*)["']\s*\))?"""
_JAVASCRIPT_IMPORT = (
    r"""\b(?:from|import)\s*["']([^"'\n]+)|\b(?:import|require)\(\s*(?:["']([^"'\n]+)["']\s*\))?"""
)
# These start whatever another file tells them to.
_BUILD_TOOL = r"p?npm|yarn|make|just|go|cargo|docker|dotnet|gradlew?|mvnw?"
_NAME = r"\.?[\w\-]+(?:\.[\w\-]+)*"
# The last part of a quoted path, a folder before a computed part, or the value of a setting.
_PATH_PART = (
    r"""(?m)["'`/]([\w.\-]+)(?=/?["'`])|(?<![\w.\-])([\w.\-]+)/(?=[\w.\-]*[{$%*])"""
    r"|^[ \t]*[\w.\-]+ ?[:=] ?(?:[\w.\-]+/)*([\w.\-]+)/?\r?$"
)
_READS = r"(?i)(?:\b|_)(?:read|load|open|cat\b|source\b|get_template)|< ?[\"'$\w]"
_WRITES = (
    r"(?i)write_?(?:text|bytes|file|stream)|appendFile|\bsave|\.to_\w+\(|\btouch\b|\btee\b"
    r"""|[^-=]> ?["'$]|>>|[(,=] ?["'](?:[awx]|r\+)[bt+]*["']"""
)
_ASSIGNED = r"\s*(?:(?:export|const|let|var)\s+)*([\w.]+)\s*(?::[^=]+)?="
# Anything longer is data, in which no one has typed the name of a file.
_LONGEST_TEXT = 2**20
_MOST_LINKS = 10


def joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


class TreeFiles:
    """The files that git tracks. It is asked for the list only when that is needed."""

    def __init__(self, repository: Repository, root: Path, commit: str | None = None) -> None:
        """`root` is a checkout of `commit`, or else the user's own tree."""
        self.root, self._repository, self._commit = root, repository, commit

    @cached_property
    def modes(self) -> dict[str, str]:
        git, commit = self._repository, self._commit
        return {each.path: each.mode for each in (git.entries(commit) if commit else git.tracked())}

    @cached_property
    def tracked(self) -> set[str]:
        return set(self.modes)

    @cached_property
    def links(self) -> dict[str, str]:
        """Gives each tracked link, with the path that it leads to."""
        files = {path: self.root / path for path, mode in self.modes.items() if mode == LINK}
        return {
            link: os.path.relpath(file.parent / file.readlink(), self.root)
            for link, file in files.items()
            if file.is_symlink()
        }

    def names_of(self, path: str) -> set[str]:
        """A file that changed has also changed at each link that leads to it."""
        names = newest = {path}
        for _ in range(_MOST_LINKS if self.links else 0):
            newest = {other for name in newest for other in self._through_a_link(name)} - names
            names = names | newest
        return names

    def _through_a_link(self, name: str) -> Iterator[str]:
        for link, target in self.links.items():
            if name.startswith(f"{target}/") and not name.startswith(f"{link}/"):
                yield link + name.removeprefix(target)
            elif f"{target}/".startswith(f"{name}/"):
                yield link

    def text(self, path: str, most: int = _LONGEST_TEXT) -> str:
        return readable_text(self.root / path, most)


class Mentions:
    """An index of the file names in some texts, so that asking about one takes no search."""

    def __init__(self, texts: Iterable[str]) -> None:
        # What code could build a path from, as it does with `"triage"` or `f"prompts/{name}"`.
        self.parts: set[str] = set()
        self._names: set[str] = set()
        self._texts: list[str] = []
        self.add(texts)

    def add(self, texts: Iterable[str], *, whole_names_only: bool = False) -> None:
        for text in filter(None, texts):
            self._texts.append(text)
            self._names.update(re.findall(_NAME, text))
            if not whole_names_only:
                self.parts.update(map("".join, re.findall(_PATH_PART, text)))

    def has_name(self, name: str) -> bool:
        if name in self._names:
            return True
        # The index holds a name with spaces or brackets only as its separate words.
        words = re.findall(_NAME, name)
        return self._names.issuperset(words) and any(name in text for text in self._texts)


class Sources:
    """The code that a command runs, with all that this imports or starts."""

    def __init__(self, root: Path, prefix: str, files: Collection[str], words: Sequence[str]):
        """`words` say what to run, in the folder `prefix`: a command's, or the names of files."""
        self._root, self._prefix, self._files = root, prefix, files
        self._roots = {prefix, joined(prefix, "src")}
        self.command = " ".join(words)
        self.texts: dict[str, str] = {}
        # False when there may be more, as with a language that is not followed.
        self.complete = True
        starts = [joined(prefix, word) for word in words if word]
        # Whether or not they exist: deleting a module, or adding one in its way, counts too.
        self.paths = reachable([*starts, *self._in_command(self.command, prefix)], self.named_by)
        if words and not self.texts:
            self.complete = False

    def may_include(self, path: str) -> bool:
        if path in self.paths or not path.endswith(SOURCE_ENDINGS):
            return path in self.paths
        if (self._root / path).exists():
            return not self.complete
        # Where a deleted module was found can no longer be told.
        name = Path(path.removesuffix("/__init__.py")).stem
        return not self.complete or any(name in text for text in self.texts.values())

    def reads(self, path: str) -> bool:
        """Whether a line that is about the file looks as if it reads it."""
        return any(re.search(_READS, line) for line in self._lines_about(path))

    def writes(self, path: str) -> bool:
        return any(re.search(_WRITES, line) for line in self._lines_about(path))

    def _lines_about(self, path: str) -> Iterator[str]:
        """Gives the lines that name the file, or a variable that is set on such a line."""
        name = posixpath.basename(path)
        for text in (self.command, *self.texts.values()):
            for line in _lines_with(name, text):
                yield line
                # `PROMPT = path.read_text()` holds the text, and its uses say nothing of the file.
                assigned = re.match(_ASSIGNED, line)
                if assigned and not re.search(_READS, line):
                    yield from _lines_with(assigned[1], text)

    def named_by(self, path: str) -> Iterator[str]:
        """Reads one file, and gives the paths that it may import or run."""
        ending, file = posixpath.splitext(path)[1], self._root / path
        # Unlike Path.is_file, this does not raise on a word too long to be a file name.
        if ending not in ("", *SOURCE_ENDINGS, *_SETTINGS) or not os.path.isfile(file):  # noqa: PTH113
            return
        if path.startswith("../") or {"node_modules", ".venv", "venv"} & {*path.split("/")}:
            return
        text, folder = file.read_text("utf-8-sig", "replace"), posixpath.dirname(path)
        if not (ending or text.startswith("#!")):
            return
        self.texts[path] = text
        yield os.path.relpath(file.resolve(), self._root)
        for name in re.findall(_SCRIPT_NAME, text):
            yield from self._places(name, folder)
        interpreter = "" if ending else text.partition("\n")[0]
        if ending == ".py" or "python" in interpreter:
            yield from self._in_python(text, folder)
        elif ending in NODE_ENDINGS or "node" in interpreter:
            yield from self._in_javascript(text, folder)
        elif ending in _SHELL or "sh" in interpreter:
            yield from self._in_command(text, folder)
        else:
            self.complete = False
            yield from self._in_settings(text, folder) if ending in _SETTINGS else ()

    def _places(self, name: str, folder: str) -> list[str]:
        """A file's name may start from the file that gives it, or from where the suite runs."""
        return [joined(start, name.lstrip("/")) for start in (folder, self._prefix)]

    def _in_settings(self, text: str, folder: str) -> Iterator[str]:
        for name in set(re.findall(_FILE_NAME, text)):
            for path in self._places(name, folder):
                yield from fnmatch.filter(self._files, path) if "*" in name else [path]

    def _in_command(self, text: str, folder: str) -> Iterator[str]:
        """Any word may be a file, or a module, as in `-m bot` and `uvicorn app:app`."""
        for word in set(re.findall(r"[\w.@\-/]+", text)):
            self.complete &= not re.fullmatch(_BUILD_TOOL, posixpath.basename(word))
            yield from self._places(word, folder)
            if all(map(str.isidentifier, word.split("."))):
                yield from self._module(f"{word}.__main__", folder)

    def _in_python(self, text: str, folder: str) -> Iterator[str]:
        for module in python_imports(text):
            yield from self._module(module, folder)
        for module in re.findall(_PYTHON_LOADER, text):
            self.complete &= bool(module)
            yield from self._module(module, folder) if module else ()

    def _module(self, module: str, folder: str) -> Iterator[str]:
        """Gives each file that the import may run. Importing `a.b` runs `a` too."""
        parts = module.lstrip(".").split(".")
        if dots := len(module) - len(module.lstrip(".")):
            package = joined(folder, "../" * (dots - 1))
            roots = {package}
            yield joined(package, "__init__.py")
        else:
            # An editable install or PYTHONPATH can put any folder of the repository on the path.
            holders = self._holders[parts[0]]
            is_near = parts[0] in sys.stdlib_module_names or holders & self._roots
            roots = self._roots | (set() if is_near else holders)
            # A script imports its neighbours. A module of a package does not.
            if joined(folder, "__init__.py") not in self._files:
                roots.add(folder)
        for root in roots:
            for stem in accumulate(parts, posixpath.join):
                yield from (joined(root, f"{stem}.py"), joined(root, f"{stem}/__init__.py"))

    @cached_property
    def _holders(self) -> defaultdict[str, set[str]]:
        """Gives the folders that hold each name that could be imported."""
        holders = defaultdict(set)
        for path in self._files:
            parts = path.removesuffix(".py").split("/") if path.endswith(".py") else []
            for depth, name in enumerate(parts):
                holders[name].add("/".join(parts[:depth]) or ".")
        return holders

    def _in_javascript(self, text: str, folder: str) -> Iterator[str]:
        for name in map("".join, re.findall(_JAVASCRIPT_IMPORT, text)):
            paths = [joined(folder if name.startswith(".") else self._prefix, name)]
            # The name is computed, or is an alias, which nearly always starts at the top or `src`.
            if not name or name.startswith(("@/", "~", "#")):
                self.complete = False
                paths = [joined(root, name.lstrip("@~#/")) for root in self._roots if name]
            for path in paths:
                # TypeScript imports `./a.ts` as `./a.js`.
                stems = (path, re.sub(r"\.[cm]?js$", "", path), f"{path}/index")
                yield from (stem + end for stem in stems for end in ("", ".json", *NODE_ENDINGS))
            for package, home in self._packages.items():
                if f"{name}/".startswith(f"{package}/"):
                    inside = (file for file in self._files if file.startswith(home))
                    yield from (file for file in inside if file.endswith((".json", *NODE_ENDINGS)))

    @cached_property
    def _packages(self) -> dict[str, str]:
        """Gives the folder of each package of the npm workspace."""
        return {
            name: path.removesuffix("package.json")
            for path in self._files
            if path.endswith("/package.json")
            for name in re.findall(r'"name"\s*:\s*"([^"]+)"', readable_text(self._root / path))[:1]
        }


def python_imports(text: str) -> Iterator[str]:
    """Gives the dotted name of all that the code imports, whatever version of Python it is for."""
    code = re.sub(r"\\\n|#.*", " ", text) if "import" in text else ""
    for source, names in re.findall(_PYTHON_IMPORT, code):
        stem = source if source.endswith(".") or not source else f"{source}."
        yield from (stem + name for name in re.findall(r"(?:^|,)[\s(]*([\w.*]+)", names))


def sources_of(target: TargetSettings, root: Path, prefix: str, files: Collection[str]) -> Sources:
    words = target.files() if target.runs_project_code else []
    if isinstance(target, RunnerSettings):
        # A test framework finds tests in the folders that it is given, or else anywhere.
        tests = [*filter(target.is_test_file, files)]
        places = [glob.escape(word) for word in words if os.path.lexists(root / prefix / word)]
        found = matching(places, prefix, tests) or matching(["."], prefix, tests)
        found += filter(target.is_setup_file, files)
        words += [posixpath.relpath(path, prefix) for path in found]
    return Sources(root, prefix, files, words)


def _lines_with(word: str, text: str) -> list[str]:
    alone = rf"(?<![\w\-]){re.escape(word)}(?![\w\-])"
    lines = text.splitlines() if word in text else []
    return [line for line in lines if word in line and re.search(alone, line)]
