"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a relative link means the same on the site as in the
repository. The API pages are written anew on each build, from each public module's `__all__`.
"""

import importlib
import inspect
import pkgutil
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.ext.autodoc.mock import _MockObject, mock

import sparsearr

API = "docs/api"
INTERNAL = "sparsearr.cpu", "sparsearr.cuda", "sparsearr.ops"
NAMES = "In the examples, `np` is NumPy, `sa` is `sparsearr` and `nn` is `sparsearr.nn`."
SIDEBAR = {
    "Manual": ["docs/concepts", "docs/*", "CONTRIBUTING"],
    "Reference": ["docs/reference/*"],
    "API": [f"{API}/modules/*"],
    "API of other libraries": [f"{API}/compat/*"],
    "Benchmarks": ["docs/benchmarks/*"],
}

project, release = "sparsearr", sparsearr.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc, include_patterns = "README", ["*.md", "docs/**"]
default_role = "literal"
myst_heading_anchors = 4

# The frameworks take gigabytes, so they are mocked. A mock must pass in annotations: `torch.Tensor | None`.
autodoc_mock_imports = ["torch", "jax", "jaxlib"]
_MockObject.__or__ = _MockObject.__ror__ = lambda self, other: self
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autodoc_member_order = "groupwise"
autosummary_generate = False
napoleon_google_docstring = napoleon_use_rtype = False
napoleon_use_ivar = True
maximum_signature_line_length = 200

html_theme, html_title = "furo", f"{project} {release}"
html_extra_path = ["index.html"]
html_show_copyright = html_copy_source = False


def public_modules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}."):
        if "._" not in found.name and found.name not in INTERNAL:
            yield from public_modules(importlib.import_module(found.name))


def write_api_pages(app: Sphinx, config: Config) -> None:
    """A page for each function and class, under the first module that exports it, and one for that module."""
    folder = Path(app.srcdir, API)
    shutil.rmtree(folder, ignore_errors=True)

    def write(file: Path, title: str, *lines: str) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join([title, "=" * len(title), "", *lines, ""]), encoding="utf-8")

    with mock(autodoc_mock_imports):
        modules = list(public_modules(sparsearr))
    seen: set[object] = set()
    for module in modules:
        path, exported = module.__name__, vars(module).get("__all__", ())
        names = [name for name in exported if callable(value := getattr(module, name)) and value not in seen]
        seen.update(getattr(module, name) for name in names)
        if not names:
            continue
        table = [".. autosummary::", "   :toctree: ..", "   :signatures: none", ""]
        table += [f"   {name}" for name in names]
        section = "compat" if path.startswith("sparsearr.compat") else "modules"
        write(folder / section / f"{path}.rst", path, f".. automodule:: {path}", "", NAMES, "", *table)
        for name in names:
            body = [f".. autofunction:: {name}"]
            if inspect.isclass(getattr(module, name)):
                body = [f".. autoclass:: {name}", "   :members:", "   :inherited-members: int, tuple"]
            write(folder / f"{path}.{name}.rst", name, f".. currentmodule:: {path}", "", *body)


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """The README gets its tables of contents here, as they would be clutter in the repository."""
    for caption, pages in SIDEBAR.items() if page == root_doc else ():
        lines = ["", "```{toctree}", f":caption: {caption}", ":hidden:", ":glob:", "", *pages, "```", ""]
        source[0] += "\n".join(lines)


def link_names(app: Sphinx, tree: nodes.document) -> None:
    """Link code such as `sa.conv` or `nn.Conv` to its page. In a docstring, link its module's names too."""
    folder, _, page = app.env.docname.rpartition("/")
    module = page.rpartition(".")[0] if folder == API else None
    for reference in tree.findall(pending_xref):  # or the type `dtype` would link to any member of that name
        reference.attributes.pop("refspecific", None)
    for code in list(tree.findall(nodes.literal)):
        name = re.fullmatch(r"([\w.]+)(\(.*\))?", code.astext())
        if name and not isinstance(code.parent, pending_xref | nodes.reference | nodes.title):
            target = re.sub(r"^sa\.|^(?=nn\.)", "sparsearr.", name[1])
            link = pending_xref("", code.deepcopy(), refdomain="py", reftype="obj", reftarget=target)
            link["py:module"] = module
            code.replace_self(link)


def keep_colons(app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Napoleon takes the words before a colon in a property's summary for a type. Give it an empty one."""
    if kind in ("property", "attribute") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> None:
    app.connect("config-inited", write_api_pages)
    app.connect("source-read", add_sidebar)
    app.connect("doctree-read", link_names)
    app.connect("autodoc-process-docstring", keep_colons, priority=400)  # before Napoleon
