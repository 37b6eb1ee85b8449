"""A new folder for each trial to work in, with an empty home, and what the trial changed there."""

import hashlib
import os
import posixpath
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from evalgate.environments import janitor
from evalgate.environments.checkouts import tree_holding
from evalgate.errors import FatalFault, UsageError, UserCodeCrash
from evalgate.records.cases import Case, Files
from evalgate.records.trials import MAX_REPLY_BYTES, ChangedFile
from evalgate.redaction import excerpt
from evalgate.templates import as_text

# A path that starts so is in the trial's home.
HOME = "~/"
_MAX_FILES = 20_000
# Agents load these from the folders above the one that they work in, even past a repository's top.
_INHERITED = (
    *("AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".mcp.json", ".env", ".git"),
    *(".agents", ".claude", ".codex", ".gemini"),
)
# With these, a program would find the user's own settings or folder, whatever HOME says.
_LEAD_HOME = (
    *("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "OLDPWD", "INIT_CWD", "ZDOTDIR"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
)
_NEVER_COPIED = {".git", ".evalgate", "__pycache__", ".DS_Store"}
_NEVER_SHOWN = {*_NEVER_COPIED, "node_modules", ".venv", ".pytest_cache"}
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
# Every trial is stored, so only so much of what it changed is kept.
_MOST_SHOWN, _MOST_CHARACTERS, _MOST_CHARACTERS_IN_ALL = 50, 20_000, 100_000
# The time, in nanoseconds, that given files have. It is in 2001, as zip files go back only to 1980.
_GIVEN_AT = 10**18
# A file's size and time, by which a change is noticed.
_Stamp = tuple[int, int]


def files_at(source: Path, place: str, project: Path) -> dict[str, Path]:
    """List a file, or all those in a folder, by the paths that they get when it is put at `place`.

    Links are followed, since a copied link would let a trial write to the user's tree. Raises
    ValueError for a path that is missing or is outside the repository that holds `project`.
    """
    project = project.resolve()
    top = tree_holding(project)
    found: dict[str, Path] = {}

    def add(path: Path, place: str, above: tuple[Path, ...]) -> None:
        name = os.path.relpath(path, project)
        if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on a long name)
            raise ValueError(f"`{name:.200}` does not exist. Add it, or correct the path.")
        real = path.resolve() if path.is_symlink() or not above else path
        if not real.is_relative_to(top) or real in above:
            where = "to a folder that holds it" if real in above else "out of the repository"
            raise ValueError(f"`{name}` leads {where}. Put a copy in its place.")
        if real.is_dir():
            for inner in sorted(real.iterdir()):
                if inner.name not in _NEVER_COPIED:
                    add(inner, posixpath.join(place, inner.name), (*above, real))
        elif real.is_file():
            found[posixpath.normpath(place)] = real
        if len(found) > _MAX_FILES:
            raise ValueError(f"it has over {_MAX_FILES:,} files. Name only those that it needs.")

    try:
        add(source, place, ())
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}.") from None
    return found


def under_test(paths: Mapping[str, str], project: Path, withheld: Collection[str] = ()) -> Files:
    """List the files that a target's `workspace` names, less the tests that lie among them."""
    hidden = {(project / name).resolve() for name in (*withheld, "evalgate.toml")}
    baselines = project.resolve() / "baselines"
    files: dict[str, Path] = {}
    for source, place in paths.items():
        try:
            found = files_at(project / source, place, project)
        except ValueError as error:
            raise UsageError(f"The target's `workspace`: {error}") from None
        # A skill keeps its tests beside it, whether or not this suite runs them.
        skills = [name for name in found if posixpath.basename(name) == "SKILL.md"]
        evals = tuple(posixpath.join(posixpath.dirname(name), "evals/") for name in skills)
        # A check may read what is under test too, as when it is a judge's rubric.
        kept = {place, *skills}
        for name, file in found.items():
            is_a_test = file in hidden or file.parent == baselines or name.startswith(evals)
            if name in kept or not is_a_test:
                files[name] = file
    return files


def require_room(case: Case, given: Files) -> None:
    """Refuse a case whose files would take the place of those under test, or of each other."""
    names = {*given, *case.files}
    for name in sorted(names):
        folders = [name.rsplit("/", depth)[0] for depth in range(1, name.count("/") + 1)]
        is_twice = name in given and case.files.get(name, given[name]) != given[name]
        if clashes := [name] if is_twice or name == "." else names.intersection(folders):
            raise UsageError(
                f"{case.where}: its `files` and the target's `workspace` put two things at "
                f"`{max(clashes)}`. Move one of them."
            )


def text_left(workspace: str | None, name: str) -> str:
    """Read a file that a trial left. Raises UserCodeCrash, so even a negated check then fails."""
    path = Path(os.path.realpath(Path(workspace or os.devnull, name)))
    try:
        if not (workspace and path.is_relative_to(workspace) and path.is_file()):
            raise UserCodeCrash(f"there is no file {name} in the workspace")
        if path.stat().st_size > MAX_REPLY_BYTES:
            raise UserCodeCrash(f"{name} is over the limit of {MAX_REPLY_BYTES >> 20} MB")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserCodeCrash(f"{name} cannot be read: {error.strerror}") from None


def with_own_scripts(argv: Sequence[str], project: Path, case: Case, given: Files) -> list[str]:
    """Point at the project's scripts from a workspace. One that the task names is the task's."""

    def is_the_projects(word: str) -> bool:
        name = posixpath.normpath(word.partition("::")[0])
        is_the_tasks = name in given or name in case.files or name in as_text(case.input)
        return name.endswith(_SCRIPTS) and not is_the_tasks and os.path.isfile(project / name)  # noqa: PTH113

    return [argv[0], *(str(project / w) if is_the_projects(w) else w for w in argv[1:])]


def place_for_workspaces() -> Path:
    """Choose a temporary folder above which an agent would find no instructions or settings."""
    found: list[Path] = []
    for place in (Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        above = (folder / name for folder in (place, *place.parents) for name in _INHERITED)
        if inherited := next(filter(os.path.lexists, above), None):
            found.append(inherited)
        elif os.access(place, os.W_OK):
            return place
    raise UsageError(
        f"An agent would load {found[0]} in every trial, as it is above the temporary folder. "
        "Remove it, or set TMPDIR to a folder with nothing of the kind above it."
    )


class TrialWorkspace:
    """It is removed by `close`, or else when evalgate ends, however that happens."""

    def __init__(self, place: Path, files: Files) -> None:
        self._files = files
        self._scratch = tempfile.mkdtemp(prefix="evalgate-workspace-", dir=place)
        janitor.watch(self._scratch)
        self.folder, self._home = f"{self._scratch}/work", janitor.home_in(self._scratch)
        try:
            self._stamps = self._fill()
        except OSError as error:
            self.close()
            raise FatalFault(f"Cannot make a trial's workspace: {error}.") from None

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in inherited.items() if name not in _LEAD_HOME}
        return kept | {"HOME": self._home, "PWD": self.folder, "TMPDIR": f"{self._scratch}/tmp"}

    def relative(self, printed: str) -> str:
        """Take the folder's own name out of text, where it would make every trial differ."""
        return printed.replace(f"{self.folder}/", "").replace(self.folder, ".")

    def changes(self) -> tuple[ChangedFile, ...]:
        """Return the files that were added, edited or deleted, those nearest the top first."""
        now = dict(_stamps_under(self.folder, ""))
        given = {name for name in self._stamps if _NEVER_SHOWN.isdisjoint(name.split("/"))}
        given = {name for name in given if not name.startswith(HOME)}
        touched = [name for name in {*now, *given} if now.get(name) != self._stamps.get(name)]
        changes, room = [], _MOST_CHARACTERS_IN_ALL
        for name in sorted(touched, key=lambda name: (name.count("/"), name))[:_MOST_SHOWN]:
            most = max(200, min(room // 2, _MOST_CHARACTERS))
            before = _shown(self._files[name], most) if name in given else None
            after = _shown(Path(self.folder, name), most) if name in now else None
            if before != after:
                path = os.fsencode(name).decode(errors="replace")
                changes.append(ChangedFile(path=path, given=before, left=after))
                room -= len(before or "") + len(after or "")
        return tuple(changes)

    def close(self) -> None:
        janitor.clean(self._scratch)

    def _fill(self) -> dict[str, _Stamp]:
        # It is a repository of its own, as agents look for instructions up to a repository's top.
        for name in ("work/.git/objects", "work/.git/refs", "tmp", self._home):
            Path(self._scratch, name).mkdir(parents=True)
        Path(self.folder, ".git/HEAD").write_text("ref: refs/heads/main\n")
        for folder in {name.rpartition("/")[0] for name in self._files}:
            Path(self._path(f"{folder}/")).mkdir(parents=True, exist_ok=True)
        return {name: _write(self._path(name), source) for name, source in self._files.items()}

    def _path(self, name: str) -> str:
        return self._home + name[1:] if name.startswith(HOME) else f"{self.folder}/{name}"


def _write(path: str, source: Path | str) -> _Stamp:
    """Copy a file or write a text. On small files, shutil takes three times as long."""
    if isinstance(source, str):
        mode, content = 0o644, source.encode(errors="replace")
    else:
        with open(source, "rb", buffering=0) as file:  # noqa: PTH123
            mode, content = os.fstat(file.fileno()).st_mode, file.readall()
    copy = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777 | 0o600)
    try:
        written = 0
        while written < len(content):
            written += os.write(copy, content[written:])
        # With a time in the past, even an edit within the same tick of the clock is noticed.
        os.utime(copy, ns=(_GIVEN_AT, _GIVEN_AT))
    finally:
        os.close(copy)
    return written, _GIVEN_AT


def _stamps_under(folder: str, prefix: str) -> Iterator[tuple[str, _Stamp]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in (each for each in entries if each.name not in _NEVER_SHOWN):
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                yield from _stamps_under(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, (status.st_size, status.st_mtime_ns)


def _shown(source: Path | str, most: int) -> str:
    """Return a file's text, or what tells it from another where that is too long or is not text."""
    try:
        if isinstance(source, str):
            content = source.encode(errors="replace")
        elif source.is_symlink() or not source.is_file():
            return f"(a link to {source.readlink()})"
        elif (size := source.stat().st_size) > MAX_REPLY_BYTES:
            return f"({size:,} bytes)"
        else:
            content = source.read_bytes()
    except OSError:
        return "(not a file that can be read)"
    summary = f"({len(content):,} bytes, digest {hashlib.sha256(content).hexdigest()[:8]})"
    if b"\0" in content:
        return summary
    text = content.decode(errors="replace")
    return text if len(text) <= most else f"{excerpt(text[: 2 * most], most)}\n{summary}"
