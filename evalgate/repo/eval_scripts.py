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
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from evalgate.repo.model_use import Code, parsed, without_comments

# The best first, as a table loses what is nested.
_FORMATS = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml")
_A_REPORT = re.compile(r"result|report|out|run|eval|score")
_NO_REPORT = re.compile(r"summar|cache|config|meta|baseline|fail|history|trace|checkpoint|partial")
_TAKES_A_PATH = re.compile(r"--?(o$|out|report|result|save|json)")
# Without such a switch, a script uses a stand-in for the model.
_GOES_LIVE = re.compile(r"""["'](--(?:live|real|(?:with-|use-)?llm))["'],\s*action=.store_true""")
# What the script is told to write, where it has no name of its own for that.
_OUR_NAME = "evalgate-results"
_UNCHANGED = {"str", "resolve", "absolute", "abspath", "realpath", "expanduser", "fileURLToPath"}
_JOINS = {"Path", "join", "joinpath", "resolve"}
_NODE_WRITE = re.compile(r"\b(?:(?:write|append|output)(?:File|J[sS]\w+)\w*|createWriteStream)\(")
# Common names have many values, so the search for one path is cut short.
_DEEPEST, _MOST_STEPS = 20, 500


class Script(NamedTuple):
    argv: list[str]
    # None if it writes no file that could hold results.
    results: str | None
    # The arguments that it requires, for which the project shows no value.
    lacks: list[str]


class _Option(NamedTuple):
    flag: str
    default: ast.expr | None
    is_required: bool


def script_at(code: Code, path: str) -> Script:
    # Files that are further off belong to the application, which writes no results.
    paths = _Paths(code, [path, *sorted(code.imports[path])])
    argv = _python_argv(code, path) if path.endswith(".py") else _node_argv(code, path)
    required = [each.flag for each in paths.options.values() if each.is_required]
    needs_more = any(not _TAKES_A_PATH.match(flag) for flag in required)
    documented = _documented_arguments(code, path) if needs_more else []
    argv += documented
    paths.given = dict(pairwise(argv))
    argv += [flag for flag in _GOES_LIVE.findall(code.texts[path]) if flag not in argv]
    results = None
    if written := sorted(paths.written(), key=lambda each: _rank(each[0])):
        results, to_pass = written[0]
        argv += to_pass
    lacks = [flag for flag in required if (flag not in argv if flag[0] == "-" else not documented)]
    return Script(argv, results, lacks)


def _rank(pattern: str) -> tuple[bool, bool, int, bool]:
    name, ending = posixpath.splitext(pattern.lower())
    is_other = bool(_NO_REPORT.search(posixpath.basename(name)))
    return is_other, not _A_REPORT.search(name), _FORMATS.index(ending), "*" in name


def _python_argv(code: Code, path: str) -> list[str]:
    has_python = shutil.which("python") or (code.folder / ".venv").is_dir()
    python, text, home = "python" if has_python else "python3", code.texts[path], _folder_of(path)
    imported = set(re.findall(r"^\s*(?:from|import) +(\.|\w+)", text, re.M))

    def imports_from(folder: str) -> bool:
        stems = [posixpath.normpath(f"{folder}/{name}") for name in imported - {"."}]
        starts = tuple(stem + end for stem in stems for end in (".py", "/"))
        return any(file.startswith(starts) for file in code.imports[path])

    # Run by its path, a script can import its neighbours, and nothing from the folders above it.
    needs_top = home != "." and imports_from(".") and not imports_from(home)
    if "." in imported or (needs_top and "sys.path" not in text):
        module = path.removeprefix("src/").removesuffix(".py").removesuffix("/__main__")
        return [python, "-m", module.replace("/", ".")]
    return [python, path]


def _node_argv(code: Code, path: str) -> list[str]:
    manifest, scripts = "", {}
    with suppress(OSError, ValueError, AttributeError):
        manifest = (code.folder / "package.json").read_text("utf-8-sig")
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
    """Those on the first line that runs the script, in a Makefile, a README or its own text."""
    guides = re.compile(r"(.*/)?(Makefile|justfile|README\.md)|\.github/workflows/.*")
    call = rf"python.*\b{re.escape(PurePosixPath(path).stem)}(?:\.py)? +([^\n`#|>&$<\[]+)(?=$|`|#)"
    for file in (*sorted(filter(guides.fullmatch, code.files)), path):
        text = (code.folder / file).read_text(errors="replace").replace("\\\n", " ")
        if found := re.search(call, text, re.M):
            with suppress(ValueError):
                return shlex.split(found[1])
    return []


class _Paths:
    """The values of the expressions for paths in some files, of which the first is the script."""

    def __init__(self, code: Code, files: Sequence[str]) -> None:
        self.options: dict[str, _Option] = {}
        # The value after each flag on the command line.
        self.given: dict[str, str] = {}
        self._to_pass: list[str] = []
        self._format, self._steps = ".json", 0
        self._writes: list[tuple[ast.expr, str]] = []
        # What each name may hold, and the file that says so. A function holds what it returns.
        self._values: dict[str, list[tuple[ast.expr, str]]] = defaultdict(list)
        self._nodes = [
            (node, file)
            for file in files
            for node in ast.walk(parsed(_as_python(code.texts[file], file)))
        ]
        self._texts = code.texts
        self._calls = defaultdict(list)
        for node, file in self._nodes:
            if isinstance(node, ast.Call):
                self._calls[_name_of(node.func)].append((node, file))
        for node, file in self._nodes:
            self._note(node, file, is_script=file == files[0])

    def written(self) -> Iterator[tuple[str, list[str]]]:
        """Each file that may hold results, with the arguments that make the script write it."""
        for node, file in self._writes:
            is_table = re.search(r"to_csv|csv\.(Dict)?[wW]riter", self._texts[file])
            self._to_pass, self._format, self._steps = [], ".csv" if is_table else ".json", 0
            pattern = re.sub(r"\*[*_\-.T]*\*", "*", posixpath.normpath(self._value(node, file, 0)))
            # A pattern that starts with `*` would match the cases, or any other file.
            if pattern.endswith(_FORMATS) and not pattern.startswith(("*.", "*/", "/", "..")):
                yield pattern, self._to_pass

    def _note(self, node: ast.AST, file: str, *, is_script: bool) -> None:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._values[_name_of(target)].append((value, file))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._note_function(node, file)
            case ast.Call(function, args, keywords):
                name, named = _name_of(function), {each.arg: each.value for each in keywords}
                owner = [function.value] if isinstance(function, ast.Attribute) else []
                if name in ("add_argument", "option") and is_script:
                    self._note_option(args, named)
                elif name in ("write_text", "write_bytes"):
                    self._writes += [(each, file) for each in owner]
                elif name in ("to_csv", "to_json"):
                    self._writes += [(each, file) for each in args[:1]]
                elif name == "open":
                    words = [*(owner if len(args) < 2 else []), *args, named.get("mode")]
                    if re.fullmatch(r"[wax][bt+]*", _text_of(next(iter(words[1:]), None))):
                        self._writes += [(each, file) for each in words[:1] if each]

    def _note_function(self, function: ast.FunctionDef | ast.AsyncFunctionDef, file: str) -> None:
        names = [each.arg for each in function.args.args if each.arg != "self"]
        for call, caller in self._calls[function.name]:
            named = [(each.arg or "", each.value) for each in call.keywords]
            for name, value in (*zip(names, call.args, strict=False), *named):
                self._values[name].append((value, caller))
        for name, value in zip(names[::-1], function.args.defaults[::-1], strict=False):
            self._values[name].append((value, file))
        for node in ast.walk(function):
            if isinstance(node, ast.Return) and node.value:
                self._values[function.name].append((node.value, file))

    def _note_option(self, args: Sequence[ast.expr], named: dict[str | None, ast.expr]) -> None:
        flag = max(map(_text_of, args), key=lambda word: word.count("-", 0, 2), default="")
        if flag and not {"action", "is_flag"} & named.keys():
            default = named.get("default")
            if isinstance(default, ast.Constant) and not default.value:
                default = None
            is_required = getattr(named.get("required"), "value", False) is True or (
                flag[0] != "-" and _text_of(named.get("nargs")) not in ("?", "*")
            )
            name = _text_of(named.get("dest")) or flag.lstrip("-").replace("-", "_")
            self.options[name] = _Option(flag, default, is_required)

    def _value(self, node: ast.expr, file: str, depth: int) -> str:
        def value(part: ast.expr) -> str:
            return self._value(part, file, depth + 1)

        self._steps += 1
        match node if depth < _DEEPEST and self._steps < _MOST_STEPS else None:
            case ast.Constant(str(text)):
                return text
            case ast.JoinedStr(parts):
                # Only folders are filled in, as an edit to a model's name must not hide the file.
                texts = [value(p.value if isinstance(p, ast.FormattedValue) else p) for p in parts]
                return "".join(
                    text if _text_of(part) or after.startswith("/") else "*"
                    for part, text, after in zip(parts, texts, [*texts[1:], ""], strict=False)
                )
            case ast.BinOp(left, operator, right):
                if isinstance(operator, ast.Mod):
                    return re.sub(r"%\w", "*", value(left))
                return value(left) + "/" * isinstance(operator, ast.Div) + value(right)
            case ast.BoolOp(_, choices):
                return self._first_known([(each, file) for each in choices[::-1]], depth)
            case ast.IfExp(_, first, second):
                return self._first_known([(second, file), (first, file)], depth)
            case ast.Attribute(owner, "parent"):
                return _folder_of(value(owner))
            case ast.Subscript(ast.Attribute(owner, "parents"), ast.Constant(int(steps))):
                return posixpath.normpath(value(owner) + "/.." * (steps + 1))
            case ast.Name(name) | ast.Attribute(_, name):
                return self._named(name, file, depth)
            case ast.Call() as call:
                return self._result_of(call, file, depth + 1)
        return "*"

    def _named(self, name: str, file: str, depth: int) -> str:
        if name in ("__file__", "__dirname"):
            return file if name == "__file__" else _folder_of(file)
        option = self.options.get(name)
        if option and option.flag in self.given:
            return self.given[option.flag]
        values = sorted(self._values.get(name, ()), key=lambda each: each[1] != file)
        # The name is set aside meanwhile, so that `out = Path(args.out)` does not lead to itself.
        held = self._values.pop(name, [])
        default = [(option.default, self._nodes[0][1])] if option and option.default else []
        found = self._first_known([*values, *default], depth)
        self._values[name] = held
        if found == "*" and option and _TAKES_A_PATH.match(option.flag):
            found = _OUR_NAME + ("" if re.search("dir|folder", name) else self._format)
            self._to_pass = [option.flag, found]
        return found

    def _first_known(self, choices: Sequence[tuple[ast.expr, str]], depth: int) -> str:
        """A path of the script's own comes before one that it would have to be given."""
        before, fallback = self._to_pass, ("*", self._to_pass)
        for node, file in choices[:5]:
            self._to_pass = before
            if (found := self._value(node, file, depth + 1)) != "*":
                if self._to_pass is before:
                    return found
                fallback = found, self._to_pass
        found, self._to_pass = fallback
        return found

    def _result_of(self, call: ast.Call, file: str, depth: int) -> str:
        name, args = _name_of(call.func), [self._value(each, file, depth) for each in call.args]
        owner = getattr(call.func, "value", None)
        is_method = owner and _name_of(owner) not in ("path", "pathlib", "os", "typer")
        of = [self._value(owner, file, depth)] if owner and is_method else []
        match name, [*of, *args]:
            case "cwd" | "getcwd", _:
                return "."
            case "dirname", [path]:
                return _folder_of(path)
            case "URL", [path, base]:
                return f"{_folder_of(base)}/{path}"
            case "with_name", [path, other]:
                return f"{_folder_of(path)}/{other}"
            case "with_suffix", [path, ending]:
                return posixpath.splitext(path)[0] + ending
            case "format", [text, *_]:
                return re.sub(r"\{.*?\}", "*", text)
            case "strftime", [*_, text]:
                return re.sub(r"%\w", "*", text)
            case ("get" | "getenv", [*_, _, default]) | ("Option", [default, *_]):
                return default if len(args) > 1 or name == "Option" else "*"
            case _, [_, *_] as parts if name in _UNCHANGED | _JOINS:
                return "/".join(parts)
        return self._named(name, file, depth)


def _as_python(text: str, file: str) -> str:
    """For JavaScript, only its constants, its options' defaults and the files that it writes."""
    if file.endswith(".py"):
        return text
    text = without_comments(text)
    names = r"\b(?:const|let|var)\s+(\w+)[^=\n;]*=(?!>)|(\w+):\s*\{[^{}]*?\bdefault:"
    lines = [
        f"{found[1] or found[2]} = {_expression_at(text, found.end())}"
        for found in re.finditer(names, text)
    ]
    lines += [f"open({_expression_at(text, at.end())}, 'w')" for at in _NODE_WRITE.finditer(text)]
    return "\n".join(line for line in lines if parsed(line).body)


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
    """A template as a sum. Only a name at its start is followed, as that is the folder."""
    start = re.match(r"`\$\{([\w.]+)\}(?=/)", literal)
    rest = re.sub(r"\$\{.*?\}", "*", literal[start.end() if start else 1 : -1])
    return f"({start[1]} + {rest!r})" if start else repr(rest)


def _name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _folder_of(path: str) -> str:
    return posixpath.normpath(f"{path}/..") if path != "*" else path
