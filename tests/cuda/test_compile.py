"""The CUDA kernels compile, fit a multiprocessor, and use the instructions that they are written for.

With `SPARSEARR_ALL_VARIANTS=1`, every variant is compiled for every architecture.
"""

import os
import re

import pytest

from sparsearr.cuda.runtime import sources
from sparsearr.cuda.runtime.launch import BLOCK
from tests.support import nvrtc

EVERYTHING = os.environ.get("SPARSEARR_ALL_VARIANTS", "0") not in ("", "0")
FILES = sorted(path.name for path in nvrtc.FOLDER.glob("*.cu"))
GEMMS = {"conv.cu": "convolve", "conv_weight.cu": "accumulate"}

REGISTERS_IN_BLOCK = 65_536
STATIC_SHARED_BYTES = 48 * 1024
MAX_THREADS = 1024

needs_nvrtc = pytest.mark.skipif(bool(nvrtc.missing()) and not EVERYTHING, reason=str(nvrtc.missing()))


def code(file):
    return re.sub(r"//.*", "", (nvrtc.FOLDER / file).read_text(encoding="utf-8"))


def covering(names):
    """A few of a kernel's variants, among which each template parameter takes each of its values."""
    values = {name: set(enumerate(nvrtc.arguments(name))) | {"itself"} for name in reversed(names)}
    wanted, chosen = set().union(*values.values()), []
    while wanted:
        chosen.append(max(values, key=lambda name: len(values[name] & wanted)))
        wanted -= values[chosen[-1]]
    return chosen


def architectures(file):
    """A short run has sm_80 and one other for each file, and four for the matrix products."""
    if EVERYTHING:
        return nvrtc.ARCHITECTURES
    if file in GEMMS:
        return 75, 80, 90, 120
    others = [architecture for architecture in nvrtc.ARCHITECTURES if architecture != 80]
    return 80, others[FILES.index(file) % len(others)]


def chosen_variants(kernel, architecture):
    """In a short run, sm_80 gets a covering set, and another architecture one variant."""
    names = list(kernel.variants())
    if EVERYTHING:
        return names
    if architecture == 80:
        return covering(names)
    if (
        kernel.name in GEMMS.values()
    ):  # the first type's last and narrowest tile, which is quickest to compile
        return [name for name in names if nvrtc.arguments(name)[0] == nvrtc.arguments(names[0])[0]][-1:]
    return [names[architecture % len(names)]]


def setting(kernel, variant, parameter):
    return nvrtc.arguments(variant)[sources.declaration(kernel.file, kernel.name).template.index(parameter)]


def threads_to_fit(kernel):
    """The block that the registers must fit. Under `__launch_bounds__`, the compiler sees to that."""
    found = re.search(
        rf"(__launch_bounds__\([^)]*\)\s+)?\b{kernel.name}\(.*?^}}", code(kernel.file), re.S | re.M
    )
    return 32 if found[1] else BLOCK if "item()" in found[0] else MAX_THREADS


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_is_declared(file):
    written = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(", code(file))
    assert len(written) == code(file).count("__global__")
    assert {kernel.name for kernel in nvrtc.kernels(file)} == set(written)
    assert all(list(kernel.variants()) for kernel in nvrtc.kernels(file))


def test_no_kernel_is_out_of_sight():
    assert {kernel.file for kernel in nvrtc.kernels()} == set(FILES)
    assert not any("__global__" in code(path.name) for path in nvrtc.FOLDER.glob("*.cuh"))
    assert not any(re.search(r'#include ".*\.cu"', code(file)) for file in FILES)
    assert set(GEMMS.items()) <= {(kernel.file, kernel.name) for kernel in nvrtc.kernels()}


@needs_nvrtc
@pytest.mark.parametrize(
    ("file", "architecture"), [(file, sm) for file in FILES for sm in architectures(file)]
)
def test_variants_compile_and_fit(file, architecture):
    owners = {
        name: kernel
        for kernel in nvrtc.kernels(file)
        if kernel.since <= architecture
        for name in chosen_variants(kernel, architecture)
    }
    binary = nvrtc.compile_file(file, architecture, list(owners))
    assert owners and not binary.warnings
    for name, usage in binary.usage.items():
        allotted = -(-usage.registers // 8) * 8
        assert allotted * threads_to_fit(owners[name]) <= REGISTERS_IN_BLOCK, (
            f"{name} needs __launch_bounds__"
        )
        assert usage.shared <= STATIC_SHARED_BYTES, name

    gemms = [name for name, kernel in owners.items() if kernel.name == GEMMS.get(file)]
    # An array indexed by a variable goes to the stack, which costs what a spill does.
    assert not {name: use for name, use in binary.usage.items() if name in gemms and use.spills + use.stack}
    if gemms:
        if not nvrtc.nvdisasm() and not EVERYTHING:
            pytest.skip("the variants compile, but there is no nvdisasm to read them with")
        sass = binary.sass()
        for name in gemms:
            check_instructions(owners[name], name, set(re.findall(r"\b[A-Z]{4,}\b", sass[name])))


def check_instructions(kernel, name, found):
    if setting(kernel, name, "TENSOR") == "false":
        assert "HMMA" not in found and found & {"FFMA", "DFMA"}, name
    elif kernel.name == "accumulate" and "float" in nvrtc.arguments(name):
        assert {"HMMA", "LDGSTS"} <= found, name  # ldmatrix cannot transpose 32-bit values
    else:
        assert {"HMMA", "LDSM", "LDGSTS"} <= found, name


@needs_nvrtc
def test_spills_and_shared_memory_are_seen():
    text = """
    __global__ void __launch_bounds__(1024, 2) crowded(float* data, int count) {
      __shared__ float tile[1024];
      float held[64] = {};
      tile[threadIdx.x] = data[threadIdx.x];
      __syncthreads();
      for (int i = 0; i < count; ++i)
        for (int j = 0; j < 64; ++j) held[j] = held[j] * tile[i] + held[(j + 1) % 64] + 1;
      for (int j = 0; j < 64; ++j) data[j * 1024 + threadIdx.x] = held[j];
    }"""
    usage = nvrtc.compile_text(text, ["crowded"], 80).usage["crowded"]
    assert usage.registers <= 32 and usage.spills > 0 and usage.shared == 4096


@needs_nvrtc
@pytest.mark.skipif(not nvrtc.nvdisasm() and not EVERYTHING, reason="there is no nvdisasm")
def test_cells_and_scores_are_not_flushed_to_zero():
    text = f"""{sources.text("shapes.cuh")}
    __global__ void plain(float* x, double* y) {{ y[0] = (x[0] - x[1]) > float(y[1]); }}
    __global__ void kept(float* x, double* y) {{ y[0] = exceeds(subtract(x[0], x[1]), y[1]); }}
    __global__ void plain_ratio(float* x) {{ x[0] = x[1] / x[2]; }}
    __global__ void kept_ratio(float* x) {{ x[0] = divide(x[1], x[2]); }}"""
    sass = nvrtc.compile_text(text, ["plain", "kept", "plain_ratio", "kept_ratio"], 80).sass()
    assert ".FTZ" in sass["plain"] and ".FTZ" not in sass["kept"]
    assert "noftz" in sass["kept_ratio"] and "noftz" not in sass["plain_ratio"]  # the slow path's name
