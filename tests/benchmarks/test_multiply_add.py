"""The benchmark's peak kernels do the work that they count."""

import numpy as np
import pytest

from benchmarks import multiply_add
from sparsearr.cuda.runtime import gpu
from tests.support import nvrtc


def test_each_type_runs_the_steps_that_it_counts(device):
    on_cpu = device.name == "cpu"
    for kind in multiply_add.cpu_types() if on_cpu else multiply_add.gpu_types():
        burn = (multiply_add.on_cpu if on_cpu else multiply_add.on_gpu)(kind, 3, 2)
        got = burn.run() if on_cpu else gpu.cupy().asnumpy(burn.run())
        np.testing.assert_allclose(got, burn.expected, rtol=1e-5)
        # A chain does two multiply-adds a step, and a sum of ones counts its own.
        assert burn.flops == 2 * (2 * 3 * got.size if kind in ("float32", "float64") else got.sum())


@pytest.mark.skipif(bool(nvrtc.missing()), reason=str(nvrtc.missing()))
def test_the_cuda_kernels_compile_and_stay_in_registers():
    binary = nvrtc.compile_text(multiply_add.CUDA_SOURCE, list(multiply_add.CUDA_KERNELS.values()), 80)
    assert len(binary.usage) == 5 and not binary.warnings
    assert not any(usage.spills + usage.stack for usage in binary.usage.values())
