"""The Python examples of the README and the manual run, each page from top to bottom."""

import re
import sys

import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import gpu
from tests.support.processes import ROOT

BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page, needs=None):
    """The page's blocks with that mark, padded so that tracebacks give its own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2]
        for block in BLOCK.finditer(text)
        if block[1] == needs
    ]


PAGES = [ROOT / "README.md", *filter(examples, sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, set_threads):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    assert examples(page)
    for example in examples(page):
        exec(compile(example, page, "exec"), namespace)


def test_the_reference_names_every_public_name():
    pages = [page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md")]
    code = " ".join(span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL))
    names = [*sa.__all__, *(f"dense.{name}" for name in sa.dense.__all__)]
    assert [name for name in names if not re.search(rf"\b{re.escape(name)}\b", code)] == []


@pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)
def test_gpu_examples_run(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", gpu.cupy())
    page, namespace = ROOT / "docs" / "gpu.md", {}
    for example in examples(page, needs="cuda"):
        exec(compile(example, page, "exec"), namespace)
    assert (namespace["y"].device, namespace["on_host"].device) == ("cuda:0", "cpu")


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
