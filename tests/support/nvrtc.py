"""Compiles the CUDA kernels through CuPy with no driver, and reads what the compiler made of them.

    python -m tests.support.nvrtc conv.cu    registers, spills and shared bytes of each variant for sm_80
    python -m tests.support.nvrtc conv.cu 90 -k f16 --sass

This reaches into private names of CuPy's, which is why the tests pin its version.
"""

import argparse
import functools
import importlib
import importlib.util
import io
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import sparsearr.cuda
from sparsearr.cuda.runtime import sources
from sparsearr.cuda.runtime.launch import OPTIONS, Kernel

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
FOLDER = Path(sparsearr.cuda.__file__).parent


class Usage(NamedTuple):
    """One compiled variant. All but `symbol` and `registers` are in bytes."""

    symbol: str
    registers: int
    spills: int
    stack: int
    shared: int


class Binary(NamedTuple):
    cubin: bytes
    usage: dict[str, Usage]
    warnings: list[str]

    def sass(self):
        """The machine code of each variant."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernels.cubin")
            path.write_bytes(self.cubin + b"\0")  # CuPy drops the last byte
            command = [nvdisasm(), "--print-code", "--no-dataflow", path]
            listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        _, *parts = re.split(r"^\s*\.section\s+\.text\.(\w+),", listing, flags=re.MULTILINE)
        code = dict(zip(parts[::2], parts[1::2], strict=True))
        return {variant: code[usage.symbol] for variant, usage in self.usage.items()}


@functools.cache
def missing():
    """Why nothing can be compiled here, or None."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed; `make test-cuda` installs it where it has a wheel"
    try:
        importlib.import_module("cupy").cuda.nvrtc.getVersion()
    except Exception as error:
        return f"CuPy cannot load NVRTC: {error}"
    return None


@functools.cache
def nvdisasm():
    """The disassembler from NVIDIA's wheel or on the path, or None."""
    wheels = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/nvdisasm")]
    return wheels[0] if wheels else shutil.which("nvdisasm")


def kernels(file=None):
    """Every `Kernel` that a module of the back end holds, or those of one file."""
    found = {}
    for entry in pkgutil.iter_modules([FOLDER]):
        for value in vars(importlib.import_module(f"sparsearr.cuda.{entry.name}")).values():
            if isinstance(value, Kernel) and file in (None, value.file):
                found[id(value)] = value
    return list(found.values())


def variants(file, architecture):
    return [name for kernel in kernels(file) if kernel.since <= architecture for name in kernel.variants()]


def arguments(variant):
    """The template arguments of a variant's name, as text."""
    return re.findall(r"[^<>, ]+", variant)[1:]


class _Compiled(Exception):
    """Carries the cubin out of CuPy, which would go on to load it."""


def compile_text(text, names, architecture, options=OPTIONS):
    """Compile as `RawModule` does, in one run for all the name expressions."""
    from cupy._core.core import compile_with_cache
    from cupy.cuda import compiler

    real, log = compiler._compile_using_nvrtc_no_warning, io.StringIO()

    def grab(*args, **keywords):
        raise _Compiled(*real(*args, **keywords))

    with (
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1"),
        mock.patch.multiple(
            compiler,
            _get_arch=lambda: str(architecture),
            _get_arch_for_options_for_nvrtc=lambda arch=None: (f"-arch=sm_{architecture}", "cubin"),
            _compile_using_nvrtc_no_warning=grab,
        ),
    ):
        try:
            compile_with_cache(
                text,
                (*options, "--ptxas-options=-v"),
                prepend_cupy_headers=False,
                name_expressions=tuple(names),
                log_stream=log,
            )
        except _Compiled as done:
            cubin, symbols = done.args
    report = log.getvalue()
    warnings = [line for line in report.splitlines() if re.search(r"\bwarning\b", line)]
    return Binary(cubin, {name: _usage(report, symbols[name]) for name in names}, warnings)


def compile_file(file, architecture, names=None):
    """Some variants of a file's kernels, or all."""
    names = variants(file, architecture) if names is None else names
    return compile_text(sources.text(file), names, architecture)


def _usage(report, symbol):
    stack, stores, loads, registers, rest = re.search(
        rf"Function properties for {symbol}\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores, "
        r"(\d+) bytes spill loads\n.*Used (\d+) registers(.*)",
        report,
    ).groups()
    shared = re.search(r"(\d+) bytes smem", rest)
    return Usage(
        symbol, int(registers), int(stores) + int(loads), int(stack), int(shared[1]) if shared else 0
    )


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.support.nvrtc", description=__doc__.splitlines()[0]
    )
    parser.add_argument("file", choices=sorted(path.name for path in FOLDER.glob("*.cu")))
    parser.add_argument("sm", nargs="?", default=80, type=lambda text: int(text.removeprefix("sm_")))
    parser.add_argument("-k", default="", metavar="TEXT", help="only the variants whose names hold this")
    parser.add_argument("--sass", action="store_true", help="print the machine code too")
    chosen = parser.parse_args()
    if missing():
        sys.exit(missing())
    names = [name for name in variants(chosen.file, chosen.sm) if chosen.k in name]
    if not names:
        sys.exit(f"no Kernel declares such a variant in {chosen.file}")
    try:
        binary = compile_file(chosen.file, chosen.sm, names)
    except importlib.import_module("cupy.cuda.compiler").CompileException as error:
        sys.exit(str(error))
    if chosen.sass:
        print(*(f"{name}\n{code}" for name, code in binary.sass().items()), sep="\n")
    width = max(map(len, names))
    print(*binary.warnings, f"{f'sm_{chosen.sm}':<{width}}  registers  spills   stack  shared", sep="\n")
    for name, (_, registers, spills, stack, shared) in binary.usage.items():
        print(f"{name:<{width}}  {registers:>9}  {spills:>6}  {stack:>6}  {shared:>6}")


if __name__ == "__main__":
    main()
