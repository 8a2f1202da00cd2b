"""Every public name and signature is pinned in api.txt. `python -m tests.test_api` records additions."""

import argparse
import ast
import contextlib
import dis
import importlib
import inspect
import pkgutil
from pathlib import Path
from unittest import mock

import sparsearr as sa
from sparsearr.__main__ import main
from tests.support.compat_names import compat_names

RECORD = Path(__file__).with_name("api.txt")
INTERNAL = {"sparsearr.cpu", "sparsearr.cuda", "sparsearr.ops"}
FRAMEWORKS = {"sparsearr.interop.torch", "sparsearr.interop.jax"}  # read without being imported
_SPECIAL = {"__array__", "__array_ufunc__", "__call__", "__getitem__", "__iter__", "__len__", "__reduce__"}


class _Default:
    """A default value, shown without the private module that it lives in."""

    def __init__(self, value):
        self._text = getattr(value, "__name__", None) or repr(value)

    def __repr__(self):
        return self._text


def _signature(function):
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _Default(p.default))
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _members(kind):
    """What our classes define or annotate, and what their constructors assign."""
    found = set()
    for base in kind.__mro__:
        if base.__module__.startswith("sparsearr"):
            steps = dis.get_instructions(base.__init__) if inspect.isfunction(base.__init__) else []
            found |= {*vars(base), *inspect.get_annotations(base)}
            found |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {key for key in found if not key.startswith("_") or key in _SPECIAL}


def _class(name, kind):
    base = next(base for base in kind.__mro__[1:] if not base.__name__.startswith("_"))
    yield name + _signature(kind) + ("" if base is object else f" is a {base.__name__}")
    for key in _members(kind) - _members(base):
        value = getattr(kind, key, None)
        yield f"{name}.{key}" + (_signature(value) if inspect.isroutine(value) else "")


def _module(module):
    for key in module.__all__:
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.isclass(value):
            yield from _class(name, value)
        elif callable(value):
            yield name + _signature(value)
            if hasattr(value, "vjp"):
                yield f"{name}.vjp"
        elif not inspect.ismodule(value):
            yield name
    for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}."):
        if found.name.startswith("sparsearr.compat.") and "._" not in found.name:
            yield from compat_names(found.name)
        elif "._" not in found.name and found.name not in INTERNAL:
            yield found.name
            yield from (
                _source(found.name)
                if found.name in FRAMEWORKS
                else _module(importlib.import_module(found.name))
            )


def _source(name):
    path = Path(sa.__file__).parent.parent.joinpath(*name.split(".")).with_suffix(".py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            for argument in ast.walk(node.args):
                argument.annotation = None
            yield f"{name}.{node.name}({ast.unparse(node.args)})"


def _flags(parser):
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _flags(command)
        elif action.dest != "help":
            default = "" if action.default in (None, argparse.SUPPRESS) else f"={action.default!r}"
            yield f"{parser.prog} {' '.join(action.option_strings) or action.metavar}{default}"


def public():
    """A line for each name. An inherited method stands under its public base class."""
    parsing = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with parsing as parse, contextlib.suppress(SystemExit):
        main([])
    return {*_module(sa), *_flags(parse.call_args.args[0])}


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


def test_nothing_public_has_gone_or_changed():
    gone = "\n".join(sorted(recorded() - public()))
    assert not gone, (
        f"Programs rely on these:\n{gone}\nPut them back. If every old call still works, as with a new "
        "optional argument, delete the line from tests/api.txt and run `python -m tests.test_api`."
    )


def test_everything_public_is_recorded():
    new = "\n".join(sorted(public() - recorded()))
    assert not new, (
        f"These are new:\n{new}\nA public name is for ever, so make private what need not be public. Record "
        "the rest with `python -m tests.test_api`."
    )


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | public())), encoding="utf-8")
