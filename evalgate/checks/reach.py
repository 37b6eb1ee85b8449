"""The source that one of the user's functions reaches, found without importing anything."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evalgate.files import module_file
from evalgate.syntax import Function, Scope, Use, imports_in, names_bound, parse, reachable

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
    reachable([(Path(os.path.normpath(path)), tuple(name.split(".")))], walk.follow)
    texts = ("\n".join(file[index] for index in sorted(file)) for file in walk.reached.values())
    statements = [*sorted(filter(None, texts)), *sorted(walk.imported)]
    return Reach(statements, set(walk.reached), _keys_looked_up(name, walk.statements))


def _keys_looked_up(function: str, statements: list[ast.stmt]) -> frozenset[str]:
    """Return the keys that the function may read from its first argument.

    They are known exactly if it only ever writes `case["key"]` or `case.get("key")`. Once it hands
    the argument on, any string, attribute or parameter in the code that it reaches may be a key.
    """
    for each in statements:
        if isinstance(each, Function) and each.name == function:
            keys = _constant_keys(each)
            if keys is not None:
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


def _constant_keys(function: Function) -> frozenset[str] | None:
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
        self._bodies: dict[Path, list[tuple[ast.stmt, set[str]]]] = {}

    def follow(self, place: tuple[Path, Use]) -> Iterator[tuple[Path, Use]]:
        """Notes the statements of a file that define a name, and gives the names that they use."""
        # Without a bound, a package that imports its own parts could lengthen a use for ever.
        path, use = place[0], place[1][:_LONGEST_USE]
        for index, (statement, names) in enumerate(self._body(path)):
            if use and use[0] not in names and "*" not in names:
                continue
            imports = [(each.alias, each.source, each.name) for each in imports_in(statement)]
            # An import statement serves the whole file, so only the name in use counts.
            if isinstance(statement, ast.Import | ast.ImportFrom):
                uses = {use} if use else {(name,) for name in names}
                self.imported |= {ascii(each) for each in imports if use[:1] in ((), each[:1])}
            elif index in self.reached[path]:
                uses = {use}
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
                if found := module_file(root, "/".join(parts[:cut]) or "__init__"):
                    yield found, tuple(parts[cut:])
                    break

    def _body(self, path: Path) -> list[tuple[ast.stmt, set[str]]]:
        if path not in self._bodies:
            source = path.read_bytes()
            body = parse(source)
            # A file that may be written for a newer Python than this one counts with all its text.
            self.reached[path] = {0: ascii(source.replace(b"\r\n", b"\n"))} if body is None else {}
            self._bodies[path] = [(each, names_bound(each)) for each in body or () if _counts(each)]
        return self._bodies[path]


def _counts(statement: ast.stmt) -> bool:
    """Docstrings, and what a file does only as a program, have no bearing on a function."""
    match statement:
        case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
            return False
    return True


def _locals(scope: ast.AST) -> set[str]:
    names: set[str] = set()
    for child in ast.iter_child_nodes(scope):
        names |= names_bound(child, changed_too=False)
        if isinstance(child, ast.arguments):
            names |= {each.arg for each in ast.iter_child_nodes(child) if isinstance(each, ast.arg)}
    declared = (each.names for each in ast.walk(scope) if isinstance(each, ast.Global))
    return names.difference(*declared)


def _uses(node: ast.AST, shadowed: set[str] | None) -> Iterator[Use]:
    """Gives the dotted names that are read. Local ones are left out, unless `shadowed` is None."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id not in (shadowed or ()):
        yield (node.id, *attributes)
    inner = shadowed
    if shadowed is not None and isinstance(node, Scope):
        inner = shadowed | _locals(node)
    for child in ast.iter_child_nodes(node):
        # Defaults are evaluated outside the function, as in `def f(limit=limit)`.
        yield from _uses(child, shadowed if isinstance(child, ast.arguments) else inner)


def _canonical(node: object) -> str:
    """Works like ast.dump, whose text differs between versions of Python in its empty fields."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return "f" + "".join(part for part in map(_canonical, node.values) if part != "''")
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
