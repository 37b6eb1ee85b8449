"""Which of a project's code calls a model, going by its text. Nothing is run.

Imports alone say too little, since a unit test of a parser imports the module that also holds the
client. So each file is cut into its top-level statements, and the names that lead to a model are
followed from one statement to the next, and from file to file.
"""

import ast
import posixpath
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evalgate.config.runners import NODE_ENDINGS
from evalgate.repo.sources import Sources

_PYTHON_SDK = re.compile(
    r"(openai|anthropic|litellm|groq|mistralai|cohere|together|ollama|instructor|dspy|crewai"
    r"|pydantic_ai|smolagents|autogen\w*|agno|strands|semantic_kernel|mirascope|magentic|marvin"
    r"|claude_agent_sdk|baml_client|deepeval|ragas|autoevals|openevals|vertexai|llama_cpp|vllm"
    r"|google\.(genai|generativeai|adk)|azure\.ai|llama_index\.llms|haystack\.components\.generators"
    r"|agents\.(Agent|Runner)"
    r"|langchain(_community)?\.(chat_models|llms|agents)|langgraph\.prebuilt\.create_\w+"
    r"|langchain_(?!core|community|text_splitters|chroma|postgres)\w+)(\..*)?"
)
_NODE_SDK = re.compile(
    r"(openai|ai|groq-sdk|cohere-ai|ollama|together-ai|autoevals|llamaindex|langchain|@ai-sdk"
    r"|@anthropic-ai|@openai|@mistralai|@openrouter|@mastra|@google/(genai|generative-ai)"
    r"|@aws-sdk/client-bedrock-runtime|@langchain/(?!core|langgraph|textsplitters)[\w\-]+)(/.*)?"
)
# The parts of an SDK that make no call.
_INERT = re.compile(r"\b(types?|test|messages|exceptions|tool|function_tool)\b|(Error|Message)$")
_ENDPOINT = re.compile(
    r"chat/completions|/v1/(messages|responses|completions)\b|[gG]enerateContent\b|:11434\b"
    r"|api\.(openai|anthropic|groq|deepseek)\.com|api\.mistral\.ai|openrouter\.ai|bedrock-runtime"
    r"|\.(chat\.completions|responses)\.(create|parse)\(|\b(OPENAI|ANTHROPIC)_BASE_URL\b"
)
_STAND_IN = re.compile(
    r"(?i:(fake|mock|stub|dummy|scripted)_?\w*(llm|model|client|openai|anthropic|chat|completion))"
    r"|\b(TestModel|FunctionModel|MockTransport|mock_response|respx|httpx_mock|requests_mock|nock"
    r"|setupServer|use_cassette|mark\.vcr|responses\.activate)\b|\bfetch\s*=[^=]"
    r"|\b(client|llm|model)\s*=\s*(lambda\b|(\w+\.)?(Magic|Async)?Mock\()"
)
_PATCH = re.compile(
    r"\b(?:patch(?:\.object)?|setattr|setitem|(?:vi|jest)\.(?:\w*[mM]ock\w*|spyOn|stubGlobal))"
    r"""\(\s*([\w.]*)[,\s]*["']([^"'\n]+)"""
)
_SENDS = {"create", "invoke", "ainvoke", "post", "urlopen", "fetch", "requests", "httpx", "axios"}
_NODE_SETUP = re.compile(r"((vitest|jest)[.\-]setup|setup(Tests)?)\.[cm]?[jt]s")

_NODE_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`""", re.S
)
_NODE_IMPORT = re.compile(
    r"""\b(?:import|export)\s+(?!type\b)([\w\s,*$]*(?:\{[^{}]*\})?)\s*from\s*["']([^"']+)["']"""
    r"""|\b(?:const|let|var)\s+(\w+|\{[^{}]*\})\s*=\s*"""
    r"""(?:require|await import)\(["']([^"']+)["']\)"""
)
_NODE_DECLARATION = re.compile(
    r"(?:(?:export|default|async|abstract)\s+)*(?:function\*?|class|const|let|var)\s+(\w+)"
    r"|(?:module\.)?exports\.(\w+)|(\w+)\.(?:use|get|post|add\w+)\("
)
# What a file does when it is run as a program, and each of its tests, go by these names.
_PROGRAM, _TEST = "<program>", "<test>"
_NAMES_A_PROGRAM = re.compile(r"""\.(py|[cm]?[jt]s)["']""")


class _Statement(NamedTuple):
    defines: set[str]
    # A name that is taken from another module starts with a dot.
    uses: set[str]
    text: str
    calls_a_model: bool = False


class Code:
    """The Python and JavaScript in a folder. Paths are relative to it."""

    def __init__(self, folder: Path, files: Iterable[str]) -> None:
        self.folder, self.files = folder, set(files)
        self._sources = Sources(folder, ".", self.files, [])
        self._statements: dict[str, list[_Statement]] = {}
        code = sorted(path for path in self.files if path.endswith((".py", *NODE_ENDINGS)))
        named = {path: self._sources.named_by(path) for path in code}
        self.texts = {
            path: self._sources.texts.get(path, "").removeprefix("\ufeff") for path in code
        }
        self.imports = {
            path: {*named[path], *self._by_alias(path), *self._conftests(path)}
            & named.keys() - {path}
            for path in code
        }

    def reached_from(self, paths: Iterable[str]) -> list[str]:
        """These files and all that they import, the nearest first."""
        reached = [path for path in paths if path in self.imports]
        for path in reached:
            reached += sorted(self.imports[path].difference(reached))
        return reached

    def model_call_of(self, path: str) -> str | None:
        """The file in which this one, run as a program or as tests, comes to call a model."""
        leads = self._leads.get(path, {})
        return leads.get(_TEST) or leads.get(_PROGRAM)

    def is_program(self, path: str) -> bool:
        return any(_PROGRAM in statement.defines for statement in self._statements_of(path))

    def functions_that_call_a_model(self) -> Iterator[tuple[str, str]]:
        """Each Python function that takes an argument, after its file."""
        for path, leads in sorted(self._leads.items()):
            names = re.findall(r"^(?:async )?def ([a-z]\w*)\(\s*\w", self.texts[path], re.M)
            yield from ((path, name) for name in names if name in leads)

    def mocks_the_model(self, path: str, *, has_own_setup: bool) -> bool:
        """Whether none of the file's tests is left that would call the real one."""
        around = self._conftests(path) if has_own_setup else self._shared_setup(path)
        if any("__mocks__/" in file for file in around):
            return True
        own = self._statements_of(path)
        every = [*own, *(each for file in around for each in self._statements_of(file))]
        mocking = [each for each in every if self._mocks(each.text, path)]
        if any(_holds_for_every_test(each, self.texts[path]) for each in mocking):
            return True
        names = {name: path for each in mocking for name in each.defines - {_TEST}}
        _spread(every, names)
        leads = self._leads.get(path, {})
        tests = [each for each in own if _TEST in each.defines]
        calling = [each for each in tests if each.calls_a_model or each.uses & leads.keys()]
        mocked = [each in mocking or bool(each.uses & names.keys()) for each in calling or tests]
        return bool(mocked) and all(mocked)

    @cached_property
    def _leads(self) -> dict[str, dict[str, str]]:
        """For each file, its names that lead to a model, each with the file that makes the call."""
        importers = defaultdict(list)
        for path, imported in self.imports.items():
            for other in imported:
                importers[other].append(path)
        leads: dict[str, dict[str, str]] = {}
        pending = dict.fromkeys(self.texts)
        while pending:
            path, _ = pending.popitem()
            found = self._leads_of(path, leads)
            if found.keys() - leads.get(path, {}).keys():
                leads[path] = found
                pending |= dict.fromkeys(importers[path])
        return leads

    def _leads_of(self, path: str, leads: dict[str, dict[str, str]]) -> dict[str, str]:
        statements = self._statements_of(path)
        takes_all = re.search(r"\b(import|export) \*(?! as)", self.texts[path])
        found = {}
        for other in sorted(self.imports[path]):
            for name, caller in leads.get(other, {}).items():
                if not name.startswith(".") and name != _TEST:
                    found[f".{name}"] = caller
                    if name != _PROGRAM and (takes_all or other.endswith("conftest.py")):
                        found[name] = caller
        found |= {name: path for each in statements if each.calls_a_model for name in each.defines}
        _spread(statements, found)
        return found

    def _mocks(self, text: str, path: str) -> bool:
        """A test that replaces a database or a tool still calls the model."""
        for owner, target in _PATCH.findall(text):
            *parents, last = re.split(r"[./]", f"{owner}.{re.sub(r'[.][cm]?[jt]s$', '', target)}")
            objects = {name for name in parents if name[:1].isupper() or name == "client"}
            if {last, *objects} & self._every_lead or last in _SENDS or _is_sdk(target, path):
                return True
            if not path.endswith(".py") and last in {PurePosixPath(f).stem for f in self._leads}:
                return True
        return bool(_STAND_IN.search(text))

    @cached_property
    def _every_lead(self) -> set[str]:
        return {name for leads in self._leads.values() for name in leads}

    def _conftests(self, path: str) -> list[str]:
        above = PurePosixPath(path).parents if path.endswith(".py") else ()
        is_test = "def test" in self.texts[path]
        return [f for each in above if is_test and (f := str(each / "conftest.py")) in self.texts]

    def _shared_setup(self, path: str) -> list[str]:
        if path.endswith(".py"):
            return self._conftests(path)
        return [
            file
            for file in self.texts
            if _NODE_SETUP.fullmatch(posixpath.basename(file))
            or _NODE_SDK.fullmatch(posixpath.splitext(file)[0].partition("__mocks__/")[2])
        ]

    def _by_alias(self, path: str) -> Iterator[str]:
        """`@/lib/bot` and `~/lib/bot` nearly always start at the top, or in `src`."""
        for name in re.findall(r"""["'][@~]/([^"'\n]+?)(?:\.js)?["']""", self.texts[path]):
            stems = (top + name + end for top in ("", "src/") for end in ("", "/index"))
            yield from (stem + ending for stem in stems for ending in NODE_ENDINGS)

    def _statements_of(self, path: str) -> list[_Statement]:
        if path not in self._statements:
            text = self.texts[path]
            self._statements[path] = [
                *(_in_python(text, self._own_modules) if path.endswith(".py") else _in_node(text))
            ]
        return self._statements[path]

    @cached_property
    def _own_modules(self) -> set[str]:
        """A project's own `agents` package is not the SDK of that name."""
        paths = (path.removeprefix("src/") for path in self.texts if path.endswith(".py"))
        return {path.partition("/")[0].removesuffix(".py") for path in paths} - {"baml_client"}


def parsed(text: str) -> ast.Module:
    """Empty for text that this Python cannot parse."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])


def without_comments(javascript: str) -> str:
    return _NODE_TEXT.sub(lambda found: "" if found[0][0] == "/" else found[0], javascript)


def _spread(statements: Sequence[_Statement], names: dict[str, str]) -> None:
    """Adds to `names` whatever is defined in terms of them, with the value of the name it uses."""
    count = 0
    while count != len(names):
        count = len(names)
        for statement in statements:
            if used := statement.uses & names.keys():
                names |= dict.fromkeys(statement.defines - names.keys(), names[min(used)])


def _is_sdk(module: str, path: str) -> bool:
    return bool((_PYTHON_SDK if path.endswith(".py") else _NODE_SDK).fullmatch(module))


def _holds_for_every_test(statement: _Statement, tests: str) -> bool:
    if "autouse" in statement.text:
        # Such a fixture often stands aside for tests that have a certain marker.
        spared = re.findall(r"""["'](\w+)["']""", statement.text)
        return not any(f"mark.{marker}" in tests for marker in spared)
    return statement.defines <= {_PROGRAM} or "pytestmark" in statement.defines


def _in_python(text: str, own_modules: set[str]) -> Iterator[_Statement]:
    tree, lines, modules = parsed(text), text.split("\n"), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = "" if isinstance(node, ast.Import) else f"{'.' * node.level}{node.module}."
            for alias in node.names:
                full, name = origin + alias.name, alias.asname or alias.name.partition(".")[0]
                if (top := full.partition(".")[0]) not in sys.stdlib_module_names:
                    modules.add(name)
                    is_sdk = top not in own_modules and _PYTHON_SDK.fullmatch(full)
                    calls = bool(is_sdk and not _INERT.search(full))
                    yield _Statement({name}, {f".{alias.name}"}, "", calls)
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom) or _is_docstring(node):
            continue
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        source = "\n".join(lines[first - 1 : node.end_lineno])
        uses = {f".{_PROGRAM}"} if _NAMES_A_PROGRAM.search(source) else set()
        for part in ast.walk(node):
            if isinstance(part, ast.Name | ast.arg):
                uses.add(part.id if isinstance(part, ast.Name) else part.arg)
            elif isinstance(part, ast.Attribute) and _root_of(part) in modules:
                uses.add(f".{part.attr}")
        defines = {*_defined_by(node)} - {"", "pytest", *sys.stdlib_module_names}
        # A test that names an address and sends nothing is only checking a setting.
        may_call = _TEST not in defines or bool(re.search(r"(post|create|urlopen)\(", source))
        yield _Statement(defines, uses, source, may_call and bool(_ENDPOINT.search(source)))


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _defined_by(node: ast.AST) -> Iterator[str]:
    """`graph.add_node(ask)` and `@app.post(...)` add to what `graph` and `app` do."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        names = (getattr(each, "name", "") for each in (node, *node.body))
        yield _TEST if any(name.startswith("test") for name in names) else node.name
        owned = (getattr(each, "func", each) for each in node.decorator_list)
        yield from (_root_of(each) for each in owned if isinstance(each, ast.Attribute))
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from (_root_of(part) for each in targets for part in getattr(each, "elts", [each]))
    elif isinstance(node, ast.Expr):
        yield _PROGRAM
        if isinstance(method := getattr(node.value, "func", None), ast.Attribute):
            yield _root_of(method)
    else:
        is_guard = isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
        if is_guard or isinstance(node, ast.For | ast.While | ast.With):
            yield _PROGRAM
        for child in ast.iter_child_nodes(node):
            yield from _defined_by(child) if isinstance(child, ast.stmt) else ()


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _in_node(text: str) -> Iterator[_Statement]:
    """Formatters start only top-level statements at the margin, which saves a parser."""
    text = without_comments(text)
    for found in _NODE_IMPORT.finditer(text):
        names, module = found[1] or found[3] or "", found[2] or found[4]
        whole, _, listed = names.partition("{")
        taken = [("default", name) for name in re.findall(r"\w+", whole) if name != "as"]
        parts = (re.findall(r"\w+", part) for part in listed.split(","))
        taken += [(words[0], words[-1]) for words in parts if words and words[0] != "type"]
        for theirs, ours in taken:
            calls = _NODE_SDK.fullmatch(module) and not _INERT.search(f"{module} {theirs}")
            yield _Statement({ours}, {f".{theirs}"}, "", bool(calls))
    # The lines of a prompt in backticks start at the margin too.
    text = _NODE_TEXT.sub(lambda found: found[0].replace("\n", " "), _NODE_IMPORT.sub("", text))
    for source in re.split(r"\n(?=[\w(;])", text):
        bare = _NODE_TEXT.sub(lambda found: " ".join(re.findall(r"\$\{.*?\}", found[0])), source)
        uses = set(re.findall(r"\.?\w+", bare.replace("...", " ")))
        if _NAMES_A_PROGRAM.search(source):
            uses.add(f".{_PROGRAM}")
        if uses:
            defines = _declared_by(source.strip())
            yield _Statement(defines, uses, source, bool(_ENDPOINT.search(source)))


def _declared_by(source: str) -> set[str]:
    if re.match(r"(export |import )?(type|interface)\b", source):
        return {"<type>"}
    names = {"default"} if re.match(r"export default|module\.exports\s*=", source) else set()
    if declared := _NODE_DECLARATION.match(source):
        return names | {*filter(None, declared.groups())}
    if re.search(r"(?<![.\w])(describe\w*|it|test)[.(]", source):
        return {_TEST}
    return names or ({"<list>"} if source.startswith("export") else {_PROGRAM})
