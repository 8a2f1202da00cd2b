"""Finding the public docstrings, and running their examples.

`doctest`'s own finder misses them, as a public object's `__module__` is not the module that defines it.
"""

import doctest
import importlib
import inspect
import pkgutil
import re

import numpy as np

import sparsearr as sa

_INTERNAL = "sparsearr.cpu", "sparsearr.cuda", "sparsearr.ops"
_NEED_A_FRAMEWORK = "sparsearr.interop.torch", "sparsearr.interop.jax", "sparsearr.compat"


def _modules(module, frameworks):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}."):
        public = "._" not in found.name and found.name not in _INTERNAL
        if public and (frameworks or found.name not in _NEED_A_FRAMEWORK):
            yield from _modules(importlib.import_module(found.name), frameworks)


def public_objects(frameworks=False):
    """The modules, functions and classes by name: those that need PyTorch or JAX, or all the others."""
    found = {}
    for module in _modules(sa, frameworks):
        if module.__name__.startswith(_NEED_A_FRAMEWORK) == frameworks:
            members = {
                f"{module.__name__}.{key}": getattr(module, key) for key in vars(module).get("__all__", ())
            }
            found |= {module.__name__: module} | {name: f for name, f in members.items() if callable(f)}
    return found


def docstrings_with_examples(frameworks=False):
    """Their docstrings and those of their methods and properties, by name. A shared one is listed once."""
    names = {}
    for name, value in public_objects(frameworks).items():
        names.setdefault(value.__doc__, name)
        for base in value.__mro__ if inspect.isclass(value) else ():
            for key, member in vars(base).items() if base.__module__.startswith("sparsearr") else ():
                if inspect.isroutine(member) or inspect.isdatadescriptor(member):
                    names.setdefault(member.__doc__, f"{name}.{key}")
    return {name: inspect.cleandoc(text) for text, name in names.items() if text and ">>>" in text}


def run_examples(name, docstring):
    """Fail with doctest's report unless each example prints what the docstring says."""
    test = doctest.DocTestParser().get_doctest(docstring, {"np": np, "sa": sa, "nn": sa.nn}, name, None, 0)
    test.globs["__name__"] = "__main__"
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    failed, _ = runner.run(test, out=report.append)
    assert not failed, "".join(report)


def undocumented(frameworks=False):
    """Each function or class whose own docstring has no example, or does not name a parameter before it."""
    faults = []
    for name, value in public_objects(frameworks).items():
        mirrors_another_library = name.startswith("sparsearr.compat.") and name.count(".") > 2
        if not inspect.ismodule(value) and not mirrors_another_library:
            prose, _, examples = inspect.cleandoc(value.__doc__ or "").partition("\nExamples\n--------\n")
            parameters = inspect.signature(value).parameters.values()
            named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            lacking = [word for word in named if not re.search(rf"\b{word}\b", prose)]
            if lacking := lacking + ["an Examples section"] * (">>>" not in examples):
                faults.append(f"{name} lacks {', '.join(lacking)}")
    return faults
