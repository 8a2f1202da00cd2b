"""The source files that a kernel depends on: its module and all of ours that it imports, at any depth."""

import ast
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[2]


@functools.cache
def digest(module: str) -> str | None:
    """A hash of the contents of `dependencies(module)`, or `None` if the package has no such source."""
    if path_of(module) is None:
        return None
    return hashlib.sha256(b"".join(_scan(name)[0] for name in sorted(dependencies(module)))).hexdigest()[:12]


def dependencies(module: str) -> set[str]:
    found, pending = {module}, [module]
    while pending:
        new = _scan(pending.pop())[1] - found
        found |= new
        pending += new
    return found


@functools.cache
def path_of(module: str) -> Path | None:
    top, *parts = module.split(".")
    stem = PACKAGE.joinpath(*parts)
    candidates = [stem / "__init__.py", stem.with_suffix(".py")] if top == PACKAGE.name else []
    return next((path for path in candidates if path.is_file()), None)


@functools.cache
def _scan(module: str) -> tuple[bytes, set[str]]:
    """The hash of a module's file, and the modules of this package that it imports."""
    path = path_of(module)
    assert path is not None
    text, imported = path.read_bytes(), set()
    package = module.split(".")[: None if path.name == "__init__.py" else -1]
    for node in _statements(ast.parse(text)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            source = ".".join([*parents, node.module] if node.module else parents)
            names = [f"{source}.{alias.name}" for alias in node.names]
            imported |= {name if path_of(name) else source for name in names}
    return hashlib.sha256(text).digest(), set(filter(path_of, imported))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """The statements inside a node at any depth, but for those that only a type checker reads."""
    typing_only = isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"
    for block in ("orelse",) if typing_only else ("body", "orelse", "handlers", "finalbody", "cases"):
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements(statement)
