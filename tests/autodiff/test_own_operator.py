"""The example of a user's own operator."""

import runpy
import sys

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import gpu
from tests.support import nvrtc
from tests.support.processes import ROOT

EXAMPLE = str(ROOT / "examples" / "own_operator.py")


def test_it_runs_and_equals_pooled_squares(device, monkeypatch, capsys):
    if device.name != "cpu":
        monkeypatch.setitem(sys.modules, "cupy", gpu.cupy())
    x, y = (
        tensor.to("cpu")
        for tensor in runpy.run_path(EXAMPLE)["main"](device.name.replace("emulated", "cuda"))
    )
    np.testing.assert_allclose(y.features**2, sa.sum_pool(x**2, 3, stride=2).features + 1e-6)
    assert f"on {device.label[:3]}" in capsys.readouterr().out


@pytest.mark.skipif(bool(nvrtc.missing()), reason=str(nvrtc.missing()))
def test_its_cuda_compiles():
    names = ["add_up<float>", "add_up<double>"]
    binary = nvrtc.compile_text(runpy.run_path(EXAMPLE)["CUDA"], names, 80, ())
    assert set(binary.usage) == set(names) and not binary.warnings
