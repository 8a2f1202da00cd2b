"""Builds the runtime and each kernel variant with g++, and keeps them on disk by their text's digest."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / "build" / "emulator"

COMMON = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing")
# A fault's line comes from a return address, so hooks are not merged and calls to them stay calls.
RUNTIME = ("-O2", "-fwrapv", "-fno-ipa-icf", "-fno-semantic-interposition", "-Wall", "-Werror")
# Branches on __CUDA_ARCH__ would silently take the wrong side, so they belong in ptx.cuh.
MODULE = ("-g1", "-nostdlib", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno", "-Werror=undef")
PLAIN = ("-O2", "-fno-optimize-sibling-calls")
CHECKED = (
    "-O1",
    "-fno-tree-loop-im",  # it would move loads out of their conditions
    "-fsanitize=thread,alignment,bounds-strict,float-cast-overflow",
    "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
)


class CompileError(Exception):
    pass


@functools.cache
def missing():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux":
        return "the emulator needs Linux"
    if not (shutil.which("g++") and shutil.which("addr2line")):
        return "the emulator needs g++ and binutils"
    return None if int(_compiler().split(".")[0]) >= 11 else "the emulator needs g++ 11 or later"


@functools.cache
def runtime():
    """It keeps the GIL, as it has one state, and its symbols are global for the modules to find."""
    return ctypes.PyDLL(_build(_text("runtime.cpp"), RUNTIME), ctypes.RTLD_GLOBAL)


def module(code, expression, checked):
    """The path of a library that holds one variant."""
    twins = _text("twins.h") if '"ptx.cuh"' in code else ""
    text = f'{_text("builtins.h")}#line 1 "kernel.cu"\n{code}\n{twins}EXPORT_KERNEL({expression})\n'
    return _build(text, MODULE + (CHECKED if checked else PLAIN))


def source_lines(path, offset):
    """Where a call that returns to this offset stands, followed by the places that it was inlined from."""
    listing = subprocess.check_output(["addr2line", "-is", "-e", path, hex(offset - 1)], text=True)
    return ", from ".join(re.findall(r"^\S+\.cuh?:\d+", listing, re.MULTILINE)) or "an unknown line"


@functools.cache
def _compiler():
    return subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip()


@functools.cache
def _text(name):
    """A file with its headers written in, so that the digest covers them."""
    parts = [f'#line 1 "{name}"\n']
    for number, line in enumerate((HERE / name).read_text().splitlines(keepends=True), 1):
        header = re.match(r'#include "(.+)"', line)
        parts.append(f'{_text(header[1])}#line {number + 1} "{name}"\n' if header else line)
    return "".join(parts)


def _build(text, options):
    command = ["g++", *COMMON, *options, "-x", "c++", "-", "-lgcc"]
    digest = hashlib.sha256(repr((text, command, _compiler(), platform.machine())).encode())
    path = CACHE / f"{digest.hexdigest()[:32]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            output = Path(folder, "module.so")
            done = subprocess.run([*command, "-o", output], input=text, capture_output=True, text=True)
            if done.returncode:
                raise CompileError(done.stderr)
            os.replace(output, path)  # atomic, as other processes may build the same
    return str(path)
