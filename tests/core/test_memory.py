"""A result that cannot fit in memory is refused before any of it is made."""

import sys

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._core import memory
from tests.support.processes import run_python


@pytest.fixture
def one_gib(monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 2**30)


def scattered(rows, ndim):
    return sa.SparseTensor(np.arange(rows)[:, None] * np.full(ndim, 5), np.ones(rows, np.float32))


@pytest.mark.parametrize("options", [{"expand": True}, {"transposed": True}])
def test_an_expanding_kernel_in_seven_axes(one_gib, options):
    with pytest.raises(ValueError, match=r"about 437,400,000 pairs does not fit in memory .*onto="):
        sa.kernel_map(scattered(200_000, 7), 3, **options)


def test_a_stride_that_leaves_few_pairs_is_not_refused(one_gib):
    x = sa.SparseTensor(scattered(10_000, 7).coords * 2, np.ones(10_000, np.float32))
    assert sa.kernel_map(x, 3, stride=2, expand=True).num_pairs == 10_000


def test_a_dense_volume_beyond_a_containers_share(one_gib):
    with pytest.raises(ValueError, match=r"does not fit in memory \(4.0 GiB\)"):
        sa.SparseTensor([[0, 0, 0]], np.ones(1, np.float32), spatial_shape=(1024,) * 3).todense()


def test_a_containers_limit_is_read(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.host_memory.__wrapped__(tmp_path) > 2**28
    (tmp_path / "memory.max").write_text("123456789\n")
    assert memory.host_memory.__wrapped__(tmp_path) == 123456789


def test_a_wide_kernel_that_finds_few_pairs_is_not_refused(device, monkeypatch):
    x, where = scattered(300, 2), device.grid([[0]]).device
    monkeypatch.setattr(memory, "fits", lambda backend, size: size < 100_000)
    assert sa.kernel_map(x.to(where), 9).num_pairs == 300
    with pytest.raises(ValueError, match=r"about \d\d,\d\d\d pairs does not fit in memory"):
        sa.kernel_map(sa.from_dense(np.ones((20, 20)), ndim=2).to(where), 9)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_every_request_past_a_limit_or_too_large_is_refused_under_a_memory_cap():
    code = """
        from tests.support import refusals

        for name, (fault, _) in refusals.attempt().items():
            print(name, fault, sep=": ")
        """
    lines = run_python(code, SPARSEARR_NUM_THREADS=1).splitlines()
    assert len(lines) > 50
    assert [line for line in lines if not line.endswith(": None")] == []
