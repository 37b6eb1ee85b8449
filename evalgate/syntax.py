"""The imports and names in users' Python, and the search that follows them. Nothing is run."""

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")
# A dotted use such as `rules.limits.MAX`, as its parts. Empty means a whole module.
Use = tuple[str, ...]

Function = ast.FunctionDef | ast.AsyncFunctionDef
Scope = Function | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Import(NamedTuple):
    # The name that it binds, the module that this comes from, and its name there.
    alias: str
    source: str
    name: Use
    # All that the statement spells out, such as `google.genai`, of which it may bind only the top.
    dotted: str


def reachable(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> dict[T, T]:
    """Finds all that repeated steps lead to, the nearest first, each with the start it is from."""
    found = {start: start for start in starts}
    pending = list(found)
    for current in pending:
        for following in step(current):
            if following not in found:
                found[following] = found[current]
                pending.append(following)
    return found


def parse(source: str | bytes) -> list[ast.stmt] | None:
    """Gives the top-level statements, or None if this version of Python cannot read them."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def imports_in(statement: ast.AST) -> Iterator[Import]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for each in node.names:
                source = each.name if each.asname else each.name.partition(".")[0]
                yield Import(each.asname or source, source, (), each.name)
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            for each in node.names:
                yield Import(
                    each.asname or each.name, source, (each.name,), f"{source}.{each.name}"
                )


def names_bound(node: ast.AST, *, changed_too: bool = True) -> set[str]:
    """Gives the names that a statement binds in its scope, or changes as `WORDS.add(x)` does."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case _ if isinstance(node, Scope):
            return set()
        case ast.Import() | ast.ImportFrom():
            return {each.alias for each in imports_in(node)}
        case ast.Name(name, ast.Store()):
            return {name}
        case (
            ast.Expr(ast.Call(ast.Attribute(owner)))
            | ast.Attribute(owner, ctx=ast.Store())
            | ast.Subscript(owner, ctx=ast.Store())
        ) if changed_too:
            return {root_of(owner)} - {""}
    children = ast.iter_child_nodes(node)
    return {name for child in children for name in names_bound(child, changed_too=changed_too)}


def root_of(node: ast.AST) -> str:
    """Gives the `a` of `a.b[c].d`. It is empty for an expression that starts with no name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
