"""Marked tests pass when compiled for other vector units, and with Numba's bounds checking on.

Each of those compiles every kernel again, so only convolution's run unless `SPARSEARR_ALL_VARIANTS` is set.
"""

import os

import llvmlite.binding as llvm
import pytest

from sparsearr.cpu.runtime.target import identify, target
from tests.support.processes import run_python

CONVOLUTION = ["tests/ops/test_conv.py", "tests/cpu/test_conv.py"]


def run_marked_tests(marks, expected_target, setup="", **variables):
    files = ["tests"] if os.environ.get("SPARSEARR_ALL_VARIANTS") else CONVOLUTION
    output = run_python(
        f"""
        import sys, pytest
        from sparsearr.cpu.runtime import target

        {setup}
        assert target.target().name == {expected_target!r}, target.target()
        sys.exit(pytest.main(["-qx", "-m", {marks!r}, "-k", "cpu", "-p", "no:cacheprovider", *{files!r}]))
        """,
        PYTEST_ADDOPTS=None,
        SPARSEARR_CASES=None,
        **variables,
    )
    assert "passed" in output


def test_haswell():
    if target().name not in ("AVX2", "AVX-512"):
        pytest.skip("this processor cannot run AVX2 code")
    if target().name == "AVX2" and not os.environ.get("SPARSEARR_ALL_VARIANTS"):
        pytest.skip("every other test runs these tiles")
    run_marked_tests("simd", "AVX2", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="")


def test_the_shapes_of_avx512(tmp_path):
    """LLVM splits vectors that are too wide, so these tiles and panels run on any processor."""
    if target().name == "AVX-512":
        pytest.skip("every other test runs these tiles")
    run_marked_tests(
        "simd", "AVX-512", "target.identify = lambda *_: target._AVX512", NUMBA_CACHE_DIR=tmp_path
    )


def test_bounds_checking():
    run_marked_tests("kernels or simd", target().name, NUMBA_BOUNDSCHECK=1)


def test_generic():
    expected = "NEON" if target().name == "NEON" else "generic"  # every 64-bit Arm has NEON
    run_marked_tests("simd", expected, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "want"),
    [
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "", "AVX-512"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "-avx512f", "AVX2"),
        ("x86_64-unknown-linux-gnu", "znver2", "", "AVX2"),
        ("x86_64-unknown-linux-gnu", "sandybridge", "", "generic"),
        ("aarch64-unknown-linux-gnu", "generic", "", "NEON"),
        ("arm64-apple-darwin", "apple-m1", "", "NEON"),
    ],
)
def test_the_vector_unit_is_recognised(triple, cpu, features, want):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite has no target for {triple}")
    assert identify(triple, cpu, features).name == want
