"""Reading the `.cu` files: their text as NVRTC gets it, and each kernel's declaration."""

import functools
import re
from importlib import resources
from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    type: str
    pointer: bool


class Declaration(NamedTuple):
    """The names of a kernel's template parameters, and its ordinary parameters."""

    template: tuple[str, ...]
    parameters: tuple[Parameter, ...]


@functools.cache
def text(file: str) -> str:
    """A file with each header written in once, so that CuPy's cache key covers the headers too."""
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(_read(name).splitlines(), 1):
            header = re.fullmatch(r'#include "(.+)"', line)
            lines.append(f'{expand(header[1])}\n#line {number + 1} "{name}"' if header else line)
        return "\n".join(lines)

    return expand(file) + "\n"


@functools.cache
def declaration(file: str, kernel: str) -> Declaration:
    """Parse `template <...> __global__ void kernel(...)`. The launcher needs no second copy of it."""
    head = r"(?:template <([^>]*)>\s+)?__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?"
    match = re.search(rf"{head}{kernel}\(([^)]*)\)", re.sub(r"//.*", "", _read(file)))
    if match is None:
        raise LookupError(f"{file} declares no kernel {kernel}")
    parameters = []
    for item in match[2].split(","):
        kind, name = re.sub(r"\b(const|__restrict__)\b|\*", " ", item).split()
        parameters.append(Parameter(name, kind, "*" in item))
    return Declaration(
        tuple(item.split()[-1] for item in (match[1] or "").split(",") if item), tuple(parameters)
    )


def _read(file: str) -> str:
    return resources.files("sparsearr.cuda").joinpath(file).read_text(encoding="utf-8")
