"""The source that one of the user's functions reaches, found without importing anything."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.files import module_file

# A dotted use such as `rules.limits.MAX`, as its parts. Empty means a whole module.
Use = tuple[str, ...]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, *_COMPREHENSIONS)
_LAYOUT_FIELDS = ("ctx", "kind", "type_comment")
_LONGEST_USE = 8


class Reach(NamedTuple):
    # Each reached top-level statement, in a form free of comments, layout and Python's version.
    statements: list[str]
    files: set[Path]
    # The keys that the function may look up in its first argument.
    keys: frozenset[str] = frozenset()


def reach(folder: Path, function: str) -> Reach:
    """`function` is `module:name`. Code that is not in the project is not followed."""
    module, _, name = function.partition(":")
    path = module_file(folder, module)
    if path is None:
        return Reach([], set())
    walk = _Walk([path.parent, folder] if module.endswith(".py") else [folder])
    walk.visit(path, tuple(name.split(".")))
    statements = sorted(
        "\n".join(text for _, text in sorted(found.items())) for found in walk.reached.values()
    )
    return Reach(
        [*filter(None, statements), *sorted(walk.imported)],
        set(walk.reached),
        _keys_looked_up(name, walk.statements),
    )


def _keys_looked_up(function: str, statements: list[ast.stmt]) -> frozenset[str]:
    """Return the keys that the function may read from its first argument.

    They are known exactly if it only ever writes `case["key"]` or `case.get("key")`. Once it hands
    the argument on, any string, attribute or parameter in the code that it reaches may be a key.
    """
    for each in statements:
        is_it = isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef) and each.name == function
        if is_it and (keys := _constant_keys(each)) is not None:
            return keys
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Constant(str(text)):
                # A format string names its fields in braces.
                names |= {text, *re.findall(r"\{\s*(\w+)", text)}
            case ast.Attribute(attr=name) | ast.arg(arg=name) | ast.AnnAssign(ast.Name(name)):
                names.add(name)
    return frozenset(names)


def _constant_keys(function: Any) -> frozenset[str] | None:
    """Return None if the first argument is used in any way but to look up a constant key."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    if not parameters or function.decorator_list:
        return None
    keys, uses = [], 0
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Name(name), "get"), [ast.Constant(str(key)), *_]
            ) if name == parameters[0].arg:
                keys.append(key)
            case ast.Name(name) if name == parameters[0].arg:
                uses += 1
    return frozenset(keys) if uses == len(keys) else None


class _Walk:
    def __init__(self, roots: list[Path]) -> None:
        self.reached: dict[Path, dict[int, str]] = {}
        self.statements: list[ast.stmt] = []
        self.imported: set[str] = set()
        self._roots = roots
        self._seen: set[tuple[Path, Use]] = set()
        self._bodies: dict[Path, list[tuple[ast.stmt, set[str]]]] = {}

    def visit(self, path: Path, use: Use) -> None:
        pending = [(path, use)]
        while pending:
            path, use = pending.pop()
            path = Path(os.path.normpath(path))
            # Without a bound, a package that imports its own parts could lengthen a use for ever.
            use = use[:_LONGEST_USE]
            if (path, use) not in self._seen:
                self._seen.add((path, use))
                pending.extend(self._follow(path, use))

    def _follow(self, path: Path, use: Use) -> Iterator[tuple[Path, Use]]:
        for index, (statement, names) in enumerate(self._body(path)):
            if use and use[0] not in names and "*" not in names:
                continue
            imports = list(_imports(statement))
            # An import statement serves the whole file, so only the name in use counts.
            if isinstance(statement, ast.Import | ast.ImportFrom):
                uses = {use} if use else {(name,) for name in names}
                self.imported |= {ascii(each) for each in imports if use[:1] in ((), each[:1])}
            else:
                self.reached[path][index] = _canonical(statement)
                self.statements.append(statement)
                yield from ((path, each) for each in _uses(statement, set()))
                uses = {use, *_uses(statement, None)}
            for alias, source, name in imports:
                for each in uses:
                    if alias == "*" or each[:1] == (alias,):
                        rest = each if alias == "*" else (*name, *each[1:])
                        yield from self._resolve(path, source, () if rest == ("*",) else rest)

    def _resolve(self, path: Path, source: str, use: Use) -> Iterator[tuple[Path, Use]]:
        """`source.a.b` may be a name in the module `source`, or in `source.a`, and so on."""
        dots = len(source) - len(source.lstrip("."))
        roots = [path.joinpath(*[".."] * dots)] if dots else self._roots
        parts = [*filter(None, source.split(".")), *use]
        for cut in range(len(parts) - len(use), len(parts) + 1):
            for root in map(Path, map(os.path.normpath, roots)):
                name = "/".join(parts[:cut]) or "__init__"
                if found := module_file(root, name):
                    yield found, tuple(parts[cut:])
                    break

    def _body(self, path: Path) -> list[tuple[ast.stmt, set[str]]]:
        if path not in self._bodies:
            source = path.read_bytes()
            self.reached[path] = {}
            try:
                with warnings.catch_warnings(action="ignore"):
                    body = ast.parse(source).body
            except (SyntaxError, ValueError, RecursionError):
                # Perhaps written for a newer Python than this one. Then all its text counts.
                body, self.reached[path][0] = [], ascii(source.replace(b"\r\n", b"\n"))
            self._bodies[path] = [(each, _bound(each)) for each in body if _counts(each)]
        return self._bodies[path]


def _counts(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
            return False
    return True


def _imports(statement: ast.AST) -> Iterator[tuple[str, str, Use]]:
    """The name that each import binds, the module that it comes from, and its name there."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, alias.name if alias.asname else top, ()
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            for alias in node.names:
                yield alias.asname or alias.name, source, (alias.name,)


def _bound(node: ast.AST, *, changed_too: bool = True) -> set[str]:
    """The names that a statement binds in its own scope, or changes as `WORDS.add(x)` does."""
    match node:
        case _ if isinstance(node, _DEFINITIONS):
            return {node.name}
        case _ if isinstance(node, _SCOPES):
            return set()
        case ast.Import() | ast.ImportFrom():
            return {alias for alias, _, _ in _imports(node)}
        case ast.Name(name, ast.Store()):
            return {name}
        case (
            ast.Expr(ast.Call(ast.Attribute(owner)))
            | ast.Attribute(owner, ctx=ast.Store())
            | ast.Subscript(owner, ctx=ast.Store())
        ) if changed_too:
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            return {owner.id} if isinstance(owner, ast.Name) else set()
    children = ast.iter_child_nodes(node)
    return {name for child in children for name in _bound(child, changed_too=changed_too)}


def _locals(scope: ast.AST) -> set[str]:
    names: set[str] = set()
    for child in ast.iter_child_nodes(scope):
        names |= _bound(child, changed_too=False)
        if isinstance(child, ast.arguments):
            names |= {each.arg for each in ast.iter_child_nodes(child) if isinstance(each, ast.arg)}
    declared = (each.names for each in ast.walk(scope) if isinstance(each, ast.Global))
    return names.difference(*declared)


def _uses(node: ast.AST, shadowed: set[str] | None) -> Iterator[Use]:
    """Dotted names that are read. Local ones are left out, unless `shadowed` is None."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id not in (shadowed or ()):
        yield (node.id, *attributes)
    inner = shadowed
    if shadowed is not None and isinstance(node, _SCOPES):
        inner = shadowed | _locals(node)
    for child in ast.iter_child_nodes(node):
        # Defaults are evaluated outside the function, as in `def f(limit=limit)`.
        yield from _uses(child, shadowed if isinstance(child, ast.arguments) else inner)


def _canonical(node: object) -> str:
    """Like ast.dump, whose text differs between versions of Python in its empty fields."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        parts = [_canonical(part) for part in node.values]
        return "f" + "".join(part for part in parts if part != "''")
    if isinstance(node, list):
        kept = [each for each in node if not isinstance(each, ast.Expr) or _counts(each)]
        return f"[{','.join(map(_canonical, kept))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = [
        f"{name}={_canonical(value)}"
        for name, value in sorted(ast.iter_fields(node))
        if value not in (None, []) and name not in _LAYOUT_FIELDS
    ]
    return f"{type(node).__name__}({','.join(fields)})"
