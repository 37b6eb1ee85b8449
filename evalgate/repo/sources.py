"""What reading a tree shows: its files, the code that a target runs, and the names in that code.

Patterns are used rather than a parser: they serve any version of a language, are quick enough for
the hook, and err only towards finding too much. All paths are as git names them.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from evalgate.config.runners import NODE_ENDINGS
from evalgate.environments.git import LINK, Repository, TreeEntry

_SHELL = (".sh", ".bash")
# Another tool's settings, which name its prompts, tests and scripts.
_SETTINGS = (".yaml", ".yml")
_NOT_FOLLOWED = (".rb", ".go", ".rs", ".java", ".kt", ".cs", ".php", ".c", ".cpp", ".swift")
SOURCE_ENDINGS = (".py", *NODE_ENDINGS, *_SHELL, *_NOT_FOLLOWED)

_WORD = re.compile(r"[\w.@\-/]+")
_FILE_NAME = re.compile(r"[\w.\-/*]+\.\w+|(?<=file://)[\w.\-/*]+")
_SCRIPT_NAME = re.compile(r"""["']([\w.\-/]+\.(?:py|sh|[cm]?[jt]s))["']""")
_PYTHON_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]*)?import\b[ \t]*(\([^)]*\)|[^\n;]*)", re.M
)
_PYTHON_LOADER = re.compile(r"""\b(?:import_module|__import__)\(\s*(?:["'](\w[\w.]*)["']\s*\))?""")
_JAVASCRIPT_IMPORT = re.compile(
    r"""\b(?:from|import)\s*["']([^"'\n]+)|\b(?:import|require)\(\s*(?:["']([^"'\n]+)["']\s*\))?"""
)
# These start whatever another file tells them to.
_BUILD_TOOLS = {"npm", "pnpm", "yarn", "make", "just", "go", "cargo", "docker", "dotnet"}
_BUILD_TOOLS |= {"gradle", "gradlew", "mvn", "mvnw"}

_NAME = re.compile(r"\.?[\w\-]+(?:\.[\w\-]+)*")
# The last part of a quoted path, a folder before a computed part, or the value of a setting.
_PATH_PART = re.compile(
    r"""["'`/]([\w.\-]+)(?=/?["'`])|(?<![\w.\-])([\w.\-]+)/(?=[\w.\-]*[{$%*])"""
    r"|^[ \t]*[\w.\-]+ ?[:=] ?(?:[\w.\-]+/)*([\w.\-]+)/?\r?$",
    re.M,
)
_READS = re.compile(r"(?:\b|_)(?:read|load|open|cat\b|source\b|get_template)|< ?[\"'$\w]", re.I)
_WRITES = re.compile(
    r"write_?(?:text|bytes|file|stream)|appendFile|\bsave|\.to_\w+\(|\btouch\b|\btee\b"
    r"""|[^-=]> ?["'$]|>>|[(,=] ?["'](?:[awx]|r\+)[bt+]*["']""",
    re.I,
)
_ASSIGNED = re.compile(r"\s*(?:(?:export|const|let|var)\s+)*([\w.]+)\s*(?::[^=]+)?=")
# Anything longer is data, in which no one has typed the name of a file.
_LONGEST_TEXT = 2**20
_MOST_LINKS = 10


class TreeFiles:
    """git is asked for the list only when it is needed."""

    def __init__(self, repository: Repository, root: Path, commit: str | None = None) -> None:
        """`root` is a checkout of `commit`, or else the user's own tree."""
        self.root, self._repository, self._commit = root, repository, commit

    @cached_property
    def tracked(self) -> set[str]:
        return {entry.path for entry in self._entries}

    @cached_property
    def plain(self) -> set[str]:
        """The tracked files that are neither links nor submodules."""
        return {entry.path for entry in self._entries if entry.mode.startswith("100")}

    @cached_property
    def links(self) -> dict[str, str]:
        """Each tracked link, with the path that it leads to."""
        files = {
            entry.path: self.root / entry.path for entry in self._entries if entry.mode == LINK
        }
        return {
            link: os.path.relpath(file.parent / file.readlink(), self.root)
            for link, file in files.items()
            if file.is_symlink()
        }

    def names_of(self, path: str) -> set[str]:
        """A file that changed has also changed at each link that leads to it."""
        names = newest = {path}
        for _ in range(_MOST_LINKS if self.links else 0):
            found = set()
            for link, target in self.links.items():
                for name in newest:
                    if name.startswith(f"{target}/") and not name.startswith(f"{link}/"):
                        found.add(link + name.removeprefix(target))
                    elif f"{target}/".startswith(f"{name}/"):
                        found.add(link)
            if not (newest := found - names):
                break
            names = names | found
        return names

    def text(self, path: str) -> str:
        """The start of a file, or nothing if it is no ordinary file that can be read."""
        file = self.root / path
        with contextlib.suppress(OSError):
            if file.is_file():
                with file.open(encoding="utf-8", errors="replace") as opened:
                    return opened.read(_LONGEST_TEXT)
        return ""

    @cached_property
    def _entries(self) -> list[TreeEntry]:
        return (
            self._repository.entries(self._commit) if self._commit else self._repository.tracked()
        )


class Mentions:
    """An index of the file names in some texts, so that asking about one takes no search."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts: list[str] = []
        self._names: set[str] = set()
        self._parts: set[str] = set()
        self.add(texts)

    def add(self, texts: Iterable[str], *, whole_names_only: bool = False) -> None:
        for text in texts:
            self._texts.append(text)
            self._names.update(_NAME.findall(text))
            if not whole_names_only:
                self._parts.update(map("".join, _PATH_PART.findall(text)))

    def has_name(self, name: str) -> bool:
        if _NAME.fullmatch(name):
            return name in self._names
        # The index holds a name with spaces or brackets only as its separate words.
        words = _NAME.findall(name)
        return self._names.issuperset(words) and any(name in text for text in self._texts)

    def has_part(self, part: str) -> bool:
        """Whether code could build a path from it, as from `"triage"` or `f"prompts/{name}"`."""
        return part in self._parts


class Sources:
    def __init__(self, root: Path, prefix: str, files: Collection[str], words: Sequence[str]):
        """`words` say what to run, in the folder `prefix`: a command's, or the names of files."""
        self._root, self._prefix, self._files = root, prefix, files
        self.texts: dict[str, str] = {}
        # Whether or not they exist: deleting a module, or adding one in its way, counts too.
        self.paths: set[str] = set()
        # False when there may be more, as with a language that is not followed.
        self.complete = True
        self._roots = [*dict.fromkeys([prefix, _joined(prefix, "src")])]
        self.command = " ".join(words)
        pending = [*words_as_paths(words, prefix), *self._in_command(self.command, prefix)]
        while pending:
            if (path := pending.pop()) not in self.paths:
                self.paths.add(path)
                pending.extend(self._follow(path))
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

    def named_by(self, path: str) -> set[str]:
        """The paths that one file may import or run, without following them any further."""
        return {*self._follow(path)}

    def reads(self, path: str) -> bool:
        """Whether a line that is about the file looks as if it reads it."""
        return any(map(_READS.search, self._lines_about(path)))

    def writes(self, path: str) -> bool:
        return any(map(_WRITES.search, self._lines_about(path)))

    def _lines_about(self, path: str) -> list[str]:
        """The lines that name the file, or a variable that is set on such a line."""
        name, found = posixpath.basename(path), []
        for text in (self.command, *self.texts.values()):
            lines = text.splitlines() if name in text else []
            naming = [line for line in lines if _holds_word(line, name)]
            # `PROMPT = path.read_text()` holds the text, and its uses say nothing of the file.
            unread = (line for line in naming if not _READS.search(line))
            variables = [assigned[1] for line in unread if (assigned := _ASSIGNED.match(line))]
            found += naming
            found += [line for line in lines if any(_holds_word(line, v) for v in variables)]
        return found

    def _follow(self, path: str) -> Iterator[str]:
        ending, file = posixpath.splitext(path)[1], self._root / path
        # Unlike Path.is_file, this does not raise on a word too long to be a file name.
        if ending not in ("", *SOURCE_ENDINGS, *_SETTINGS) or not os.path.isfile(file):  # noqa: PTH113
            return
        if path.startswith("../") or {"node_modules", ".venv", "venv"} & {*path.split("/")}:
            return
        text, folder = file.read_text(errors="replace"), posixpath.dirname(path)
        if not (ending or text.startswith("#!")):
            return
        self.texts[path] = text
        yield os.path.relpath(file.resolve(), self._root)
        for name in _SCRIPT_NAME.findall(text):
            yield from (_joined(folder, name), _joined(self._prefix, name))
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

    def _in_settings(self, text: str, folder: str) -> Iterator[str]:
        for name in set(_FILE_NAME.findall(text)):
            for place in (folder, self._prefix):
                path = _joined(place, name.lstrip("/"))
                yield from fnmatch.filter(self._files, path) if "*" in name else [path]

    def _in_command(self, text: str, folder: str) -> Iterator[str]:
        """Any word may be a file, or a module, as in `-m bot` and `uvicorn app:app`."""
        for word in set(_WORD.findall(text)):
            self.complete &= posixpath.basename(word) not in _BUILD_TOOLS
            name = word.lstrip("/")
            yield from (_joined(folder, name), _joined(self._prefix, name))
            if all(map(str.isidentifier, word.split("."))):
                yield from self._module(f"{word}.__main__", folder)

    def _in_python(self, text: str, folder: str) -> Iterator[str]:
        for source, names in _PYTHON_IMPORT.findall(re.sub(r"\\\n|#.*", " ", text)):
            stem = source if source.endswith(".") or not source else f"{source}."
            for name in re.findall(r"(?:^|,)[\s(]*([\w.*]+)", names):
                yield from self._module(stem + name, folder)
        for module in _PYTHON_LOADER.findall(text):
            self.complete &= bool(module)
            yield from self._module(module, folder) if module else ()

    def _module(self, module: str, folder: str) -> Iterator[str]:
        """Importing `a.b` runs `a` too."""
        parts = module.lstrip(".").split(".")
        if dots := len(module) - len(module.lstrip(".")):
            roots = [_joined(folder, "../" * (dots - 1))]
            yield _joined(roots[0], "__init__.py")
        else:
            roots = [*self._roots, *self._far_roots(parts[0])]
            # A script imports its neighbours. A module of a package does not.
            if _joined(folder, "__init__.py") not in self._files:
                roots.append(folder)
        for root in roots:
            for stem in accumulate(parts, posixpath.join):
                yield from (_joined(root, f"{stem}.py"), _joined(root, f"{stem}/__init__.py"))

    def _far_roots(self, name: str) -> set[str]:
        """An editable install or PYTHONPATH can put any folder of the repository on the path."""
        holders = self._holders.get(name, set())
        near = name in sys.stdlib_module_names or holders & {*self._roots}
        return set() if near else holders

    @cached_property
    def _holders(self) -> dict[str, set[str]]:
        """For each name that could be imported, the folders that hold it."""
        holders = defaultdict(set)
        for path in self._files:
            parts = path.removesuffix(".py").split("/") if path.endswith(".py") else []
            for depth, name in enumerate(parts):
                holders[name].add("/".join(parts[:depth]) or ".")
        return holders

    def _in_javascript(self, text: str, folder: str) -> Iterator[str]:
        for static, loaded in _JAVASCRIPT_IMPORT.findall(text):
            name = static or loaded
            # A computed name, or an alias that a bundler's settings resolve.
            if not name or name.startswith(("@/", "~", "#")):
                self.complete = False
                continue
            path = _joined(folder if name.startswith(".") else self._prefix, name)
            # TypeScript imports `./a.ts` as `./a.js`.
            stems = (path, re.sub(r"\.[cm]?js$", "", path), f"{path}/index")
            yield from (stem + end for stem in stems for end in ("", ".json", *NODE_ENDINGS))
            for package, home in self._packages.items():
                if f"{name}/".startswith(f"{package}/"):
                    inside = (file for file in self._files if file.startswith(home))
                    yield from (file for file in inside if file.endswith((".json", *NODE_ENDINGS)))

    @cached_property
    def _packages(self) -> dict[str, str]:
        """The folder of each package of the npm workspace."""
        found = {}
        for path in self._files:
            if path.endswith("/package.json") and (self._root / path).is_file():
                text = (self._root / path).read_text(errors="replace")
                if name := re.search(r'"name"\s*:\s*"([^"]+)"', text):
                    found[name[1]] = path.removesuffix("package.json")
        return found


def words_as_paths(words: Sequence[str], prefix: str) -> list[str]:
    return [_joined(prefix, word) for word in words if word]


def _holds_word(line: str, word: str) -> bool:
    return word in line and bool(re.search(rf"(?<![\w\-]){re.escape(word)}(?![\w\-])", line))


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
