"""Which part of the package may import which, read from the source."""

import ast
import functools
import importlib
import importlib.util
import inspect
import re
import sys

import pytest

import sparsearr as sa
from tests.processes import ROOT, run_python

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in (ROOT / "sparsearr").rglob("*.py")
}
EAGER = {"numpy", "numba", "llvmlite", "sparsearr"}
# These modules are loaded on first use, and only they may ask for their library.
OWNERS = {"torch": "sparsearr.interop.torch", "jax": "sparsearr.interop.jax", "cupy": "sparsearr.cuda._cupy"}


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
            ast.Name("need" | "import_module") | ast.Attribute(attr="need" | "import_module"),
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
        for child in ast.iter_child_nodes(node):
            yield from walk(child, module, eager and not isinstance(node, ast.FunctionDef | ast.Lambda))

    return [found for module, tree in SOURCES.items() for found in walk(tree, module, True)]


def imports_of(part):
    """The `(module, name)` of each import that takes something of the package into this part of it."""
    found = [
        (module, name) for module, name, _ in imports() if within(module, part) and within(name, "sparsearr")
    ]
    assert found
    return [(module, name) for module, name in found if not within(name, part)]


def public_modules(device):
    return {path.stem for path in (ROOT / "sparsearr" / device).glob("[!_]*.py")}


@pytest.mark.parametrize("side", ["cpu", "cuda"])
def test_a_back_end_imports_nothing_from_above_or_from_the_other(side):
    assert imports_of(f"sparsearr.{side}") == []


def test_the_back_ends_have_the_same_modules():
    assert public_modules("cpu") - {"threads"} == public_modules("cuda")


def functions(name):
    """The public functions in a module, with how many arguments each needs."""
    return {
        key: sum(p.default is p.empty for p in inspect.signature(value).parameters.values())
        for key, value in vars(importlib.import_module(name)).items()
        if inspect.isfunction(value) and not key.startswith("_")
    }


@pytest.mark.parametrize("name", sorted(public_modules("cuda")))
def test_the_back_ends_have_the_same_functions(name):
    """A helper that nothing above the back ends names may be on one side alone."""
    others = {"np", "sa"} | public_modules("cuda") - {name}
    named = {
        node.attr
        for module, tree in SOURCES.items()
        if not within(module, "sparsearr.cpu", "sparsearr.cuda")
        for node in _attributes(tree)
        if getattr(node.value, "attr", getattr(node.value, "id", None)) not in others
    }
    modules = f"sparsearr.cpu.{name}", f"sparsearr.cuda.{name}"
    defined = {
        node.name for module in modules for node in SOURCES[module].body if isinstance(node, ast.FunctionDef)
    }
    cpu, cuda = ({key: functions(module).get(key) for key in defined & named} for module in modules)
    assert cpu and cpu == cuda


@functools.cache
def _attributes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def test_kernels_are_reached_only_through_the_choice_of_back_end():
    """What holds no kernel may be imported from above, though not by `ops`."""
    sides, plain = (
        ("sparsearr.cpu", "sparsearr.cuda"),
        ("sparsearr.cpu.threads", "sparsearr.cpu._target", "sparsearr.cuda._cupy"),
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


def test_layers_import_only_the_public_package_and_its_helpers():
    helpers = "sparsearr._checks", "sparsearr._atomic", "sparsearr._extras"
    assert [
        pair
        for pair in imports_of("sparsearr.nn")
        if pair[1] != "sparsearr" and not within(pair[1], *helpers)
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
    insides = {
        name
        for kind in (sa.Grid, sa.SparseTensor, sa.KernelMap)
        for name in vars(kind)
        if name[0] == "_" != name[1]
    }
    assert {node.attr for node in nodes if getattr(node.value, "id", None) != "self"} & insides == set()


def test_no_module_takes_a_private_name_from_another():
    """What several modules need has a plain name, in a private module."""
    assert [
        (module, name)
        for module, name, _ in imports()
        if within(name, "sparsearr")
        and not within(module, "sparsearr.cpu", "sparsearr.cuda")
        and re.search(r"\._[^_.][^.]*$", name)
        and not {name, f"{name}.__init__"} & SOURCES.keys()
    ] == []


def test_a_framework_is_imported_only_by_its_own_module():
    found = {(name.partition(".")[0], module) for module, name, _ in imports() if within(name, *OWNERS)}
    assert found == set(OWNERS.items())


def test_other_libraries_are_imported_on_first_use():
    breaches = [
        (module, name)
        for module, name, eager in imports()
        if eager
        and not within(name, *EAGER, *sys.stdlib_module_names)
        and OWNERS.get(name.partition(".")[0]) != module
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
