"""The public names of the layers in `sparsearr.compat`, read from the source, as they import PyTorch."""

import ast

from tests.support.processes import ROOT


def compat_names(package):
    """A line for each name in an `__all__`. Its signature and members stand once, where it is defined."""
    trees = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text(encoding="utf-8")
        )
        for path in ROOT.joinpath(*package.split(".")).rglob("*.py")
    }
    definitions = [node for tree in trees.values() for node in tree.body if hasattr(node, "name")]
    defined = {node.name: node for node in definitions}
    assert len(defined) == len(definitions), "a base class is found by its name alone"
    listed = {module: _listed(tree) for module, tree in sorted(trees.items()) if "._" not in module}
    public = {name for names in listed.values() for name in names}
    described = set()
    for module, names in reversed(listed.items()):  # a package comes after the modules that it imports from
        yield module
        for name in names:
            node = None if name in described else defined.get(name)
            described.add(name)
            members = _members(node, defined, public) if isinstance(node, ast.ClassDef) else {}
            yield f"{module}.{name}{_signature(members.get('__init__', node))}"
            yield from (
                f"{module}.{name}.{key}{_signature(member)}"
                for key, member in members.items()
                if key == "__call__" or not key.startswith(("_", "extra_repr"))
            )


def _listed(tree):
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    return next((ast.literal_eval(a.value) for a in assignments if ast.unparse(a.targets) == "__all__"), [])


def _members(node, defined, public):
    """Those of a class and of its private bases, by name."""
    members = {}
    for base in map(ast.unparse, reversed(node.bases)):
        if base in defined and base not in public:
            members |= _members(defined[base], defined, public)
    for item in node.body:
        if isinstance(item, ast.FunctionDef):
            members[item.name] = item
        for target in getattr(item, "targets", ()):
            members |= {name.id: item for name in ast.walk(target) if isinstance(name, ast.Name)}
    return members


def _signature(node):
    if not isinstance(node, ast.FunctionDef):
        return ""
    if any(ast.unparse(mark).endswith(("property", ".setter")) for mark in node.decorator_list):
        return ""
    node.args.args = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
    for argument in ast.walk(node.args):
        argument.annotation = None
    return f"({ast.unparse(node.args)})"
