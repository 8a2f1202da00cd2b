"""The vector unit that Numba compiles for, which need not be the host's."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features


class Target(NamedTuple):
    """A vector unit, and the `rows` of accumulators that fit its registers at 1, 2, ... vectors each."""

    name: str
    vector_bytes: int
    rows: tuple[int, ...]


# A tile also holds its vectors of weights and one input at a time, or its inputs and one vector.
_AVX512 = Target("AVX-512", 64, (8, 8, 8, 6))  # 32 registers
_AVX2 = Target("AVX2", 32, (8, 6, 4, 3))  # 16 registers
_NEON = Target("NEON", 16, (8, 8, 8))  # 32 registers
_GENERIC = Target("generic", 16, (8, 4))  # 16 registers, and no fused multiply-add

_PROBE = """
declare <16 x float> @llvm.fmuladd.v16f32(<16 x float>, <16 x float>, <16 x float>)
define <16 x float> @probe(<16 x float> %a) {
  %b = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %a, <16 x float> %a, <16 x float> %a)
  ret <16 x float> %b
}
"""


@functools.cache
def target() -> Target:
    """The target of this process, as `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` leave it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return identify(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name() if name is None else name,
        get_host_cpu_features() if features is None else features,
    )


@functools.cache
def has_bfloat16_dot() -> bool:
    """Whether the target multiplies pairs of bfloat16. Asking LLVM for that on any other ends the process."""
    features = numba.config.CPU_FEATURES
    listed = (get_host_cpu_features() if features is None else features).split(",")
    return target() is _AVX512 and "+avx512bf16" in listed


def identify(triple: str, cpu: str, features: str) -> Target:
    """See which instructions LLVM picks for a multiply-add: a CPU's name implies unlisted features."""
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
    assembly = machine.emit_assembly(llvm.parse_assembly(_PROBE))
    if "zmm" in assembly:
        return _AVX512
    if "ymm" in assembly and "vfmadd" in assembly:
        return _AVX2
    return _NEON if "fmla" in assembly else _GENERIC
