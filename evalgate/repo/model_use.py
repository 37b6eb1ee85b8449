"""Which of a project's code calls a model, going by its text. Nothing is run.

Imports alone say too little, since a unit test of a parser imports the module that also holds the
client. So each file is cut into its top-level statements, and the names that lead to a model are
followed from one statement to the next, and from file to file.
"""

import ast
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evalgate.config.runners import NODE_ENDINGS
from evalgate.files import readable_text
from evalgate.repo.sources import Sources, python_imports
from evalgate.syntax import Function, imports_in, names_bound, parse, reachable, root_of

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
        code = sorted(path for path in self.files if path.endswith((".py", *NODE_ENDINGS)))
        self.texts = {path: self.text(path) for path in code}
        # Most files have nothing to do with a model, so each is parsed only when it is asked about.
        self._sources = Sources(folder, ".", self.files, [])
        self.imports, self.importers = cache(self._find_imports), cache(self._find_importers)
        self._statements = cache(self._cut_into_statements)

    def text(self, path: str) -> str:
        return readable_text(self.folder / path)

    def text_behind(self, paths: Iterable[str]) -> str:
        """Joins the text of these files with that of all that they import."""
        reached = reachable(self.texts.keys() & paths, self.imports)
        return "\n".join(self.texts[path] for path in sorted(reached))

    def model_call_of(self, path: str) -> str | None:
        """Gives the file in which this one, run as a program or as tests, comes to call a model."""
        return self._leads.get((path, _TEST)) or self._leads.get((path, _PROGRAM))

    def is_program(self, path: str) -> bool:
        return any(_PROGRAM in statement.defines for statement in self._statements(path))

    def functions_that_call_a_model(self) -> Iterator[tuple[str, str]]:
        """Gives each Python function that does and that takes an argument, after its file."""
        for path, text in self.texts.items():
            names = re.findall(r"^(?:async )?def ([a-z]\w*)\(\s*\w", text, re.M)
            yield from ((path, name) for name in names if (path, name) in self._leads)

    def mocks_the_model(self, path: str, *, has_own_setup: bool) -> bool:
        """Whether none of the file's tests is left that would call the real one."""
        around = self._conftests(path)
        if not (has_own_setup or path.endswith(".py")):
            around = [*filter(_is_node_setup, self.texts)]
        if any("__mocks__/" in file for file in around):
            return True
        every = [each for file in (path, *around) for each in self._statements(file)]
        mocking = [each for each in every if self._mocks(each.text, path)]
        if any(_holds_for_every_test(each, self.texts[path]) for each in mocking):
            return True
        mocks = (name for each in mocking for name in each.defines - {_TEST})
        names = reachable(mocks, lambda name: _defined_with(name, every)).keys()
        tests = [each for each in self._statements(path) if _TEST in each.defines]
        calling = [
            each
            for each in tests
            if each.calls_a_model or any((path, name) in self._leads for name in each.uses)
        ]
        return bool(tests) and all(
            each in mocking or each.uses & names for each in calling or tests
        )

    def _find_imports(self, path: str) -> list[str]:
        named = {*self._sources.named_by(path), *self._conftests(path)} - {path}
        return sorted(name for name in named if name in self.texts)

    def _find_importers(self, path: str) -> list[str]:
        # An ordinary Python module cannot be imported without being named.
        stem = PurePosixPath(path).stem
        word = stem if path.endswith(".py") and stem not in ("__init__", "conftest") else ""
        naming = (other for other, text in self.texts.items() if word in text)
        return [other for other in naming if path in self.imports(other)]

    def _cut_into_statements(self, path: str) -> list[_Statement]:
        text = self.texts[path]
        return [*(_in_python(text, self._own_modules) if path.endswith(".py") else _in_node(text))]

    @cached_property
    def _own_modules(self) -> set[str]:
        """A project's own `agents` package is not the SDK of that name."""
        paths = (path.removeprefix("src/") for path in self.texts if path.endswith(".py"))
        return {path.partition("/")[0].removesuffix(".py") for path in paths} - {"baml_client"}

    @cached_property
    def _leads(self) -> dict[tuple[str, str], str]:
        """Gives each file and name that leads to a model, with the file that makes the call."""
        star = re.compile(r"\b(import|export) \*(?! as)")

        @cache
        def takes_all(importer: str) -> bool:
            return bool(star.search(self.texts[importer]))

        def users_of(place: tuple[str, str]) -> Iterator[tuple[str, str]]:
            path, name = place
            yield from ((path, each) for each in _defined_with(name, self._statements(path)))
            is_exported = not name.startswith(".") and name != _TEST
            for importer in self.importers(path) if is_exported else ():
                yield importer, f".{name}"
                if name != _PROGRAM and (path.endswith("conftest.py") or takes_all(importer)):
                    yield importer, name

        calls = (
            (path, name)
            for path, text in self.texts.items()
            if _names_a_model(path, text)
            for statement in self._statements(path)
            if statement.calls_a_model
            for name in statement.defines
        )
        return {place: caller for place, (caller, _) in reachable(calls, users_of).items()}

    def _mocks(self, text: str, path: str) -> bool:
        """A test that replaces a database or a tool still calls the model."""
        is_python = path.endswith(".py")
        for owner, target in _PATCH.findall(text):
            *parents, last = re.split(r"[./]", f"{owner}.{re.sub(r'[.][cm]?[jt]s$', '', target)}")
            objects = {name for name in parents if name[:1].isupper() or name == "client"}
            is_sdk = (_PYTHON_SDK if is_python else _NODE_SDK).fullmatch(target)
            if is_sdk or last in _SENDS or {last, *objects} & self._leading_names:
                return True
            if not is_python and any(last == PurePosixPath(file).stem for file, _ in self._leads):
                return True
        return bool(_STAND_IN.search(text))

    @cached_property
    def _leading_names(self) -> set[str]:
        return {name for _, name in self._leads}

    def _conftests(self, path: str) -> list[str]:
        is_test = path.endswith(".py") and "def test" in self.texts[path]
        files = (str(folder / "conftest.py") for folder in PurePosixPath(path).parents)
        return [file for file in files if file in self.texts] if is_test else []


def without_comments(javascript: str) -> str:
    return _NODE_TEXT.sub(lambda found: "" if found[0][0] == "/" else found[0], javascript)


def _names_a_model(path: str, text: str) -> bool:
    """Whether the file imports an SDK or has a model's address, which takes no parsing to tell."""
    if path.endswith(".py"):
        imports_one = any(map(_PYTHON_SDK.fullmatch, python_imports(text)))
    else:
        imports_one = any(map(_NODE_SDK.fullmatch, re.findall(r"""["']([\w@/.\-]+)["']""", text)))
    return imports_one or bool(_ENDPOINT.search(text))


def _defined_with(name: str, statements: Iterable[_Statement]) -> list[str]:
    return [defined for each in statements if name in each.uses for defined in each.defines]


def _is_node_setup(path: str) -> bool:
    """Whether vitest or jest runs the file before every test, or in the place of an SDK."""
    mocked = posixpath.splitext(path)[0].partition("__mocks__/")[2]
    return bool(_NODE_SETUP.fullmatch(posixpath.basename(path)) or _NODE_SDK.fullmatch(mocked))


def _holds_for_every_test(statement: _Statement, tests: str) -> bool:
    if "autouse" in statement.text:
        # Such a fixture often stands aside for tests that have a certain marker.
        spared = re.findall(r"""["'](\w+)["']""", statement.text)
        return not any(f"mark.{marker}" in tests for marker in spared)
    return statement.defines <= {_PROGRAM} or "pytestmark" in statement.defines


def _in_python(text: str, own_modules: set[str]) -> Iterator[_Statement]:
    body, lines, modules = parse(text) or [], text.split("\n"), set()
    for alias, _, name, dotted in imports_in(ast.Module(body, [])):
        if (top := dotted.partition(".")[0]) not in sys.stdlib_module_names:
            modules.add(alias)
            calls = top not in own_modules and _PYTHON_SDK.fullmatch(dotted)
            taken = {f".{each}" for each in name or [dotted]}
            yield _Statement({alias}, taken, "", bool(calls and not _INERT.search(dotted)))
    for node in body:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                continue
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        source = "\n".join(lines[first - 1 : node.end_lineno])
        uses = {f".{_PROGRAM}"} if _NAMES_A_PROGRAM.search(source) else set()
        for part in ast.walk(node):
            match part:
                case ast.Name(word) | ast.arg(word):
                    uses.add(word)
                case ast.Attribute(owner, word) if root_of(owner) in modules:
                    uses.add(f".{word}")
        defines = {*_defined_by(node)} - {"", "pytest", *sys.stdlib_module_names}
        # A test that names an address and sends nothing is only checking a setting.
        may_call = _TEST not in defines or bool(re.search(r"(post|create|urlopen)\(", source))
        yield _Statement(defines, uses, source, may_call and bool(_ENDPOINT.search(source)))


def _defined_by(node: ast.AST) -> Iterator[str]:
    """`graph.add_node(ask)` and `@app.post(...)` add to what `graph` and `app` do."""
    is_guard = isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
    if is_guard or isinstance(node, ast.Expr | ast.For | ast.While | ast.With):
        yield _PROGRAM
    if isinstance(node, Function | ast.ClassDef):
        names = (getattr(each, "name", "") for each in (node, *node.body))
        yield _TEST if any(name.startswith("test") for name in names) else node.name
        owned = (getattr(each, "func", each) for each in node.decorator_list)
        yield from (root_of(each) for each in owned if isinstance(each, ast.Attribute))
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
        yield from names_bound(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _defined_by(child) if isinstance(child, ast.stmt) else ()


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
