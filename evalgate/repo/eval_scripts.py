"""How a home-made eval script is started, and which file it writes, going by its text.

The path of each file that it writes is worked out as far as the text allows, and `*` stands for
the rest, such as a timestamp. JavaScript's expressions for paths are so like Python's that they
are rewritten as Python, and read by the same code.
"""

import ast
import json
import posixpath
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from evalgate.repo.model_use import Code, without_comments
from evalgate.repo.sources import joined
from evalgate.syntax import Function, parse

# The best first, as a table loses what is nested.
_FORMATS = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml")
_A_REPORT = re.compile(r"result|report|out|run|eval|score")
_NO_REPORT = re.compile(r"summar|cache|config|meta|baseline|fail|history|trace|checkpoint|partial")
_TAKES_A_PATH = re.compile(r"--?(o$|out|report|result|save|json)")
# Without such a switch, a script uses a stand-in for the model.
_GOES_LIVE = re.compile(r"""["'](--(?:live|real|(?:with-|use-)?llm))["'],\s*action=.store_true""")
# What the script is told to write, where it has no name of its own for that.
_OUR_NAME = "evalgate-results"
# These functions join their arguments into a path, or leave a single one as it is.
_JOINS = r"Path|join|joinpath|resolve|str|absolute|abspath|realpath|expanduser|fileURLToPath"
_NODE_WRITE = re.compile(r"\b(?:(?:write|append|output)(?:File|J[sS]\w+)\w*|createWriteStream)\(")
# Common names have many values, so the search for one path is cut short.
_MOST_STEPS = 150


class Script(NamedTuple):
    argv: list[str]
    # None if it writes no file that could hold results.
    results: str | None
    # The arguments that it requires, for which the project shows no value.
    lacks: list[str]


def script_at(code: Code, path: str) -> Script:
    paths = _Paths(code, path)
    argv = _python_argv(code, path) if path.endswith(".py") else _node_argv(code, path)
    required = dict.fromkeys(paths.required)
    needs_more = any(not _TAKES_A_PATH.match(flag) for flag in required)
    documented = _documented_arguments(code, path) if needs_more else []
    argv += documented
    argv += [flag for flag in _GOES_LIVE.findall(code.texts[path]) if flag not in argv]
    written = paths.written(argv)
    results = min(written, key=_rank) if written else None
    argv += written[results] if results else []
    lacks = [flag for flag in required if (flag not in argv if flag[0] == "-" else not documented)]
    return Script(argv, results, lacks)


def module_name(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").replace("/", ".")


def _rank(pattern: str) -> tuple[bool, bool, int, bool]:
    name, ending = posixpath.splitext(pattern.lower())
    is_other = bool(_NO_REPORT.search(posixpath.basename(name)))
    return is_other, not _A_REPORT.search(name), _FORMATS.index(ending), "*" in name


def _python_argv(code: Code, path: str) -> list[str]:
    has_python = shutil.which("python") or (code.folder / ".venv").is_dir()
    python, text, home = "python" if has_python else "python3", code.texts[path], _folder_of(path)
    imported = set(re.findall(r"^\s*(?:from|import) +(\.|\w+)", text, re.M))

    def imports_from(folder: str) -> bool:
        starts = tuple(joined(folder, name) + end for name in imported for end in (".py", "/"))
        return any(file.startswith(starts) for file in code.imports(path))

    # Run by its path, a script can import its neighbours, and nothing from the folders above it.
    needs_top = home != "." and imports_from(".") and not imports_from(home)
    if "." in imported or (needs_top and "sys.path" not in text):
        return [python, "-m", module_name(path).removesuffix(".__main__")]
    return [python, path]


def _node_argv(code: Code, path: str) -> list[str]:
    manifest, scripts = code.text("package.json"), {}
    with suppress(ValueError, AttributeError):
        scripts = dict(json.loads(manifest).get("scripts") or {})
    for name, line in scripts.items():
        if path in str(line):
            if re.search(r"""[&|;$<>"']|^\w+=""", line):
                return ["npm", "run", "--silent", name]
            # The suite's `env_file` reads `.env`, and does not mind that CI has none.
            return [word for word in line.split() if word not in ("npx", "--env-file=.env")]
    loaders = [name for name in ("tsx", "ts-node") if f'"{name}"' in manifest]
    return [loaders[0] if loaders and path.endswith("ts") else "node", path]


def _documented_arguments(code: Code, path: str) -> list[str]:
    """Gives those on the first line that runs it, in a Makefile, a README or its own text."""
    guides = re.compile(r"(.*/)?(Makefile|justfile|README\.md)|\.github/workflows/.*")
    call = rf"python.*\b{re.escape(PurePosixPath(path).stem)}(?:\.py)? +([^\n`#|>&$<\[]+)(?=$|`|#)"
    for file in (*sorted(filter(guides.fullmatch, code.files)), path):
        if found := re.search(call, code.text(file).replace("\\\n", " "), re.M):
            with suppress(ValueError):
                return shlex.split(found[1])
    return []


class _Paths:
    """Works out the expressions for paths in a script, and in the files that it imports."""

    def __init__(self, code: Code, script: str) -> None:
        # The flag of each option, by the name that gets its value, and those that must be given.
        self._flags: dict[str, str] = {}
        self.required: list[str] = []
        self._texts, self._script = code.texts, script
        # The value after each flag on the command line.
        self._given: dict[str, str] = {}
        self._steps = 0
        self._writes: list[ast.expr] = []
        # What each name may hold. A function holds what it returns.
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        # Files that are further off belong to the application, which writes no results.
        self._file_of = {
            node: file
            for file in (script, *code.imports(script))
            for node in ast.walk(ast.Module(parse(_as_python(code.texts[file], file)) or [], []))
        }
        calls = defaultdict(list)
        for node in self._file_of:
            if isinstance(node, ast.Call):
                calls[_name_of(node.func)].append(node)
        for node in self._file_of:
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._values[_name_of(target)].append(value)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._note_function(node, calls[node.name])
                case ast.Call():
                    self._note_call(node)

    def written(self, argv: Sequence[str]) -> dict[str, list[str]]:
        """Gives each file that may hold results, with any arguments that make it be written."""
        found: dict[str, list[str]] = {}
        for node in self._writes:
            for extra in self._ways_to_write(self._texts[self._file_of[node]], argv):
                self._given, self._steps = dict(pairwise([*argv, *extra])), 0
                pattern = re.sub(r"\*[*_\-.T]*\*", "*", posixpath.normpath(self._value(node)))
                # A pattern that starts with `*` would match the cases, or any other file.
                fits = pattern.endswith(_FORMATS) and not pattern.startswith(
                    ("*.", "*/", "/", "..")
                )
                if fits and (_OUR_NAME in pattern or not extra):
                    found.setdefault(pattern, extra)
                    break
        return found

    def _ways_to_write(self, text: str, argv: Sequence[str]) -> list[list[str]]:
        """A path of the script's own comes before one that it need not be given."""
        ending = ".csv" if re.search(r"to_csv|csv\.(Dict)?[wW]riter", text) else ".json"
        ways: list[list[str]] = [[]]
        for name, flag in self._flags.items():
            if _TAKES_A_PATH.match(flag) and flag not in argv:
                path = _OUR_NAME if re.search("dir|folder", name) else _OUR_NAME + ending
                ways.insert(0 if flag in self.required else len(ways), [flag, path])
        return ways

    def _note_call(self, call: ast.Call) -> None:
        args, named = call.args, {each.arg: each.value for each in call.keywords}
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        match _name_of(call.func):
            case "add_argument" | "option" if self._file_of[call] == self._script:
                self._note_option(args, named)
            case "write_text" | "write_bytes":
                self._writes += owner
            case "to_csv" | "to_json":
                self._writes += args[:1]
            case "open":
                words = [*owner, *args] if len(args) < 2 else args
                mode = words[1] if words[1:] else named.get("mode")
                if re.fullmatch(r"[wax][bt+]*", _text_of(mode)):
                    self._writes += words[:1]

    def _note_function(self, function: Function, calls: Iterable[ast.Call]) -> None:
        """A parameter may hold what any call passes, or its default."""
        names = [each.arg for each in function.args.args if each.arg != "self"]
        held: list[tuple[str, ast.expr]] = []
        for call in calls:
            held += zip(names, call.args, strict=False)
            held += ((each.arg or "", each.value) for each in call.keywords)
        held += zip(names[::-1], function.args.defaults[::-1], strict=False)
        returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
        held += ((function.name, node.value) for node in returns if node.value)
        for name, value in held:
            self._values[name].append(value)

    def _note_option(self, args: Sequence[ast.expr], named: dict[str | None, ast.expr]) -> None:
        flag = max(map(_text_of, args), key=lambda word: word.count("-", 0, 2), default="")
        if not flag or {"action", "is_flag"} & named.keys():
            return
        name = _text_of(named.get("dest")) or flag.lstrip("-").replace("-", "_")
        self._flags[name] = flag
        if "default" in named:
            self._values[name].append(named["default"])
        is_positional = flag[0] != "-" and _text_of(named.get("nargs")) not in ("?", "*")
        if is_positional or getattr(named.get("required"), "value", False) is True:
            self.required.append(flag)

    def _value(self, node: ast.expr | None) -> str:
        self._steps += 1
        match node if self._steps < _MOST_STEPS else None:
            case ast.Constant(str(text)):
                return text
            case ast.JoinedStr(parts):
                # Only folders are filled in, as an edit to a model's name must not hide the file.
                return "".join(
                    self._value(part) if _text_of(part) or _text_of(after).startswith("/") else "*"
                    for part, after in pairwise([*parts, None])
                )
            case ast.FormattedValue(inner):
                return self._value(inner)
            case ast.BinOp(left, ast.Mod()):
                return re.sub(r"%\w", "*", self._value(left))
            case ast.BinOp(left, operator, right):
                between = "/" if isinstance(operator, ast.Div) else ""
                return self._value(left) + between + self._value(right)
            case ast.BoolOp(_, choices):
                return self._first_known(choices[::-1])
            case ast.IfExp(_, first, second):
                return self._first_known([second, first])
            case ast.Attribute(owner, "parent"):
                return _folder_of(self._value(owner))
            case ast.Subscript(ast.Attribute(owner, "parents"), ast.Constant(int(steps))):
                return joined(self._value(owner), "../" * (steps + 1))
            case ast.Name(name) | ast.Attribute(_, name) as named:
                return self._named(name, self._file_of[named])
            case ast.Call() as call:
                return self._result_of(call)
        return "*"

    def _named(self, name: str, file: str) -> str:
        if name in ("__file__", "__dirname"):
            return file if name == "__file__" else _folder_of(file)
        # The name is set aside meanwhile, so that `out = Path(args.out)` does not lead to itself.
        held = self._values.pop(name, [])
        values = sorted(held, key=lambda value: self._file_of[value] != file)
        found = self._first_known(values[:5])
        self._values[name] = held
        return self._given.get(self._flags.get(name, ""), found)

    def _first_known(self, choices: Iterable[ast.expr]) -> str:
        return next((value for value in map(self._value, choices) if value not in ("", "*")), "*")

    def _result_of(self, call: ast.Call) -> str:
        name, owner = _name_of(call.func), getattr(call.func, "value", None)
        is_method = owner and _name_of(owner) not in ("path", "pathlib", "os", "typer")
        values = [*map(self._value, [owner, *call.args] if is_method else call.args)]
        match name, values:
            case "cwd" | "getcwd", _:
                return "."
            case "dirname", [path]:
                return _folder_of(path)
            case ("URL", [other, path]) | ("with_name", [path, other]):
                return f"{_folder_of(path)}/{other}"
            case "with_suffix", [path, ending]:
                return posixpath.splitext(path)[0] + ending
            case "format", [text, *_]:
                return re.sub(r"\{.*?\}", "*", text)
            case "strftime", [*_, text]:
                return re.sub(r"%\w", "*", text)
            case ("get", [_, _, default]) | ("getenv", [_, default]) | ("Option", [default, *_]):
                return default
            case _, [_, *_] if re.fullmatch(_JOINS, name):
                return "/".join(values)
        return self._named(name, self._file_of[call])


def _as_python(text: str, file: str) -> str:
    """Of JavaScript, it keeps only the constants, the options' defaults and the files written."""
    if file.endswith(".py"):
        return text
    text = without_comments(text)
    names = r"\b(?:const|let|var)\s+(\w+)[^=\n;]*=(?!>)|(\w+):\s*\{[^{}]*?\bdefault:"
    lines = [
        f"{found[1] or found[2]} = {_expression_at(text, found.end())}"
        for found in re.finditer(names, text)
    ]
    lines += [f"open({_expression_at(text, at.end())}, 'w')" for at in _NODE_WRITE.finditer(text)]
    return "\n".join(line for line in lines if parse(line))


def _expression_at(text: str, start: int) -> str:
    depth, taken = 0, ""
    for token in re.findall(r"""`[^`]*`|"[^"\n]*"|'[^'\n]*'|.""", text[start : start + 500], re.S):
        depth += (token in "([{") - (token in ")]}")
        if depth < 0 or (not depth and token in ",;\n" and taken.strip()):
            break
        taken += _template(token) if token[0] == "`" else token.replace("\n", " ")
    for old, new in {
        r"import\.meta\.dirname": "__dirname",
        r"import\.meta\.url|__filename": "__file__",
        r"\?\?|\|\|": " or ",
        r"\b(new|await) ": "",
        r"^[^?]+\?([^.][^:]*):": r"\1 or ",
    }.items():
        taken = re.sub(old, new, taken)
    return taken.strip()


def _template(literal: str) -> str:
    """Rewrites it as a sum. Only a name at its start is followed, as that is the folder."""
    start = re.match(r"`\$\{([\w.]+)\}(?=/)", literal)
    rest = re.sub(r"\$\{.*?\}", "*", literal[start.end() if start else 1 : -1])
    return f"({start[1]} + {rest!r})" if start else repr(rest)


def _name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _folder_of(path: str) -> str:
    return joined(path, "..") if path != "*" else path
