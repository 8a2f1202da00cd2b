"""Which part of the package may import which, read from the source."""

import ast
import functools
import graphlib
import importlib
import importlib.util
import inspect
import re
import sys
import typing

import pytest

import sparsearr as sa
from sparsearr._interface import Kernels
from tests.support.processes import ROOT, run_python

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in (ROOT / "sparsearr").rglob("*.py")
}
# From the bottom up. Parts of one layer do not import each other.
LAYERS = [
    {"_interface"},
    {"cpu", "cuda"},
    {"_core"},
    {"_autodiff"},
    {"ops"},
    {"_io", "csr", "dense", "detection", "ndimage", "spatial"},
    {"nn", "plot"},
    {"interop"},
    {"_tiles", "_pickles", "compat"},
    {"_cli"},
    {"__main__"},
]
USERS = {"nn", "compat", "_cli"}
EAGER = {"numpy", "numba", "llvmlite", "sparsearr"}
# These modules are loaded on first use, and only they may ask for their library.
OWNERS = {
    "torch": ["sparsearr.interop._tensors"],
    "jax": ["sparsearr.interop.jax"],
    "cupy": ["sparsearr.cuda.runtime.gpu"],
}


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def _imported(node, package):
    """The full names that a statement imports, or a call of `need` or `import_module` with a literal."""
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            return [f"{source}.{alias.name}" for alias in node.names]
        case ast.Call(
            ast.Name("import_extra" | "import_module") | ast.Attribute(attr="import_extra" | "import_module"),
            [ast.Constant(name), *_],
        ):
            return [name]
    return []


@functools.cache
def imports():
    """`(module, what it imports, whether that happens as the module loads)`."""

    def walk(node, module, eager):
        for name in _imported(node, module.rpartition(".")[0]):
            yield module, name, eager
        for_mypy = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        deferred = for_mypy or isinstance(node, ast.FunctionDef | ast.Lambda)
        for child in ast.iter_child_nodes(node):
            yield from walk(child, module, eager and not deferred)

    return [found for module, tree in SOURCES.items() for found in walk(tree, module, True)]


def layer_of(name):
    """The position in `LAYERS` of a module or of a name in one, and the part that it is in."""
    part = (*name.split("."), "")[1]
    return next((i for i, layer in enumerate(LAYERS) if part in layer), None), part


def test_every_folder_and_module_has_a_layer():
    assert {module.split(".")[1] for module in SOURCES} == {"__init__"}.union(*LAYERS)


def test_each_layer_imports_only_those_below():
    """`import sparsearr as sa` serves those that are written as a user's code would be."""
    breaches = []
    for module, name, _ in imports():
        if within(name, "sparsearr") and module != "sparsearr.__init__":
            (level, part), (other, imported) = layer_of(module), layer_of(name)
            if not (part in USERS if name == "sparsearr" else imported == part or other < level):
                breaches.append((module, name))
    assert breaches == []


def test_there_is_no_import_circle():
    """Imports inside functions count too."""
    graph = {module: set() for module in SOURCES}
    for module, name, _ in imports():
        holder = name.rpartition(".")[0]
        found = [m for m in (name, f"{name}.__init__", holder, f"{holder}.__init__") if m in SOURCES]
        if found and name != "sparsearr":
            graph[module].add(found[0])
    assert graph["sparsearr.ops.conv"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("side", ["cpu", "cuda"])
@pytest.mark.parametrize(("family", "protocol"), typing.get_type_hints(Kernels).items())
def test_a_back_end_has_the_parameter_names_of_the_interface(side, family, protocol):
    """mypy checks their types, but not their names."""
    module = importlib.import_module(f"sparsearr.{side}.{family}")
    contracts = vars(typing.get_origin(protocol) or protocol)
    for name in (name for name, value in contracts.items() if callable(value) and name[0] != "_"):
        wanted = list(inspect.signature(contracts[name]).parameters)[1:]
        assert list(inspect.signature(getattr(module, name)).parameters)[: len(wanted)] == wanted, name


def test_only_the_core_touches_the_fields_of_its_values():
    kinds = sa.Grid, sa.SparseTensor, sa.KernelMap
    fields = {name for kind in kinds for name in vars(kind) if name[0] == "_" != name[1]}
    assert {"_sites", "_features", "_rulebook"} <= fields
    assert [
        (module, node.attr)
        for module, tree in SOURCES.items()
        if not within(module, "sparsearr._core", "sparsearr._pickles")
        for node in _attributes(tree)
        if node.attr in fields and getattr(node.value, "id", None) != "self"
    ] == []


@functools.cache
def _attributes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def test_kernels_are_reached_only_through_the_choice_of_back_end():
    """What holds no kernel may be imported from above, though not by `ops`."""
    sides, plain = (
        ("sparsearr.cpu", "sparsearr.cuda"),
        ("sparsearr.cpu.runtime", "sparsearr.cuda.runtime"),
    )
    found = [
        (module, name) for module, name, _ in imports() if within(name, *sides) and not within(module, *sides)
    ]
    assert found
    assert [
        (module, name)
        for module, name in found
        if within(module, "sparsearr.ops") or not within(name, *plain)
    ] == []


def test_layers_use_only_public_names():
    nodes = [
        node
        for module, tree in SOURCES.items()
        if within(module, "sparsearr.nn")
        for node in _attributes(tree)
    ]
    used = {node.attr for node in nodes if getattr(node.value, "id", None) == "sa"}
    assert "conv" in used and used <= set(sa.__all__)


def test_no_module_takes_a_private_name_from_another():
    """What several modules need has a plain name, in a private module."""
    assert [
        (module, name)
        for module, name, _ in imports()
        if within(name, "sparsearr")
        and not within(module, "sparsearr.cpu", "sparsearr.cuda", "sparsearr._pickles")
        and re.search(r"\._[^_.][^.]*$", name)
        and not {name, f"{name}.__init__"} & SOURCES.keys()
    ] == []


def test_a_framework_is_imported_only_by_its_own_module():
    found = {(name.partition(".")[0], module) for module, name, _ in imports() if within(name, *OWNERS)}
    assert {library for library, _ in found} == OWNERS.keys()
    assert [(library, module) for library, module in found if not within(module, *OWNERS[library])] == []


def test_other_libraries_are_imported_on_first_use():
    breaches = [
        (module, name)
        for module, name, eager in imports()
        if eager
        and not within(name, *EAGER, *sys.stdlib_module_names)
        and not within(module, *OWNERS.get(name.partition(".")[0], ()))
    ]
    assert breaches == []


def test_importing_the_package_asks_for_no_other_library():
    """Whether or not they are installed. What NumPy and Numba load for themselves does not count."""
    code = """
        import sys
        import numba, numba.extending, numpy

        class Watcher:
            def find_spec(name, path, target=None):
                print(name)

        sys.meta_path.insert(0, Watcher)
        import sparsearr
        """
    asked = run_python(code).split()
    optional = {name.partition(".")[0] for _, name, _ in imports()} - EAGER - sys.stdlib_module_names
    assert "sparsearr.nn" in asked and {"torch", "cupy", "laspy", "matplotlib"} <= optional
    assert [name for name in asked if within(name, *optional)] == []
