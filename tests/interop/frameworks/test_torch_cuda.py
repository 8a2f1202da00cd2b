"""The PyTorch adapter on CUDA tensors, beside the CPU. The tests without the mark check the comparisons."""

import numpy as np
import pytest
import torch

import sparsearr as sa
from sparsearr.cuda.runtime import gpu, launch
from sparsearr.interop.torch import conv, wrap
from tests.interop.frameworks.problems import grid, layer, normal

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no card")
WHERE = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_card])])
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 5e-2, torch.bfloat16: 0.4}
BUSY = 200_000_000  # cycles, so that work on a stream that does not wait would come too early


@pytest.fixture(autouse=True)
def _checked():
    with launch.checking():
        yield


def map_on(where):
    return sa.kernel_map(sa.SparseTensor(grid(), np.ones(12)).to(where), 3)


def leaves(where, values, dtype=torch.float32):
    return [torch.tensor(value, dtype=dtype, device=where, requires_grad=True) for value in values]


def with_gradients(f, tensors):
    y = f(*tensors)
    return [y.detach(), *torch.autograd.grad(y.square().sum() / 16, tensors)]


def assert_like_the_cpu(results, f, values, dtype=torch.float32):
    wanted = with_gradients(f, leaves("cpu", values, torch.float64))
    assert {result.dtype for result in results} == {dtype}
    got = [result.double().cpu() for result in results]
    torch.testing.assert_close(got, wanted, rtol=0, atol=TOLERANCES[dtype])


def convolve(x, weight, bias):
    return conv(map_on(x.device.type), x, weight, bias)


@WHERE
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_conv_and_its_gradients(where, dtype):
    results = with_gradients(convolve, leaves(where, layer(), dtype))
    assert {result.device.type for result in results} == {where}
    assert_like_the_cpu(results, convolve, layer(), dtype)


@WHERE
def test_a_weight_stored_as_spconvs_and_a_table_for_a_map(where):
    def f(x, filters):
        table = torch.tensor(sa.kernel_map(grid(), 3).neighbors(), device=x.device)
        return conv(table, x, filters.movedim(0, -1))

    values = normal(12, 8), normal(4, 3, 3, 8) / 4
    assert_like_the_cpu(with_gradients(f, leaves(where, values)), f, values)


@WHERE
def test_wrapped_functions(where):
    def f(x, weight):
        labels = torch.tensor([2, 0, -1, 1], device=x.device)
        return wrap(sa.cross_entropy)(wrap(sa.gelu)(wrap(sa.linear)(x, weight)), labels)

    values = normal(4, 5), normal(5, 3)
    assert_like_the_cpu(with_gradients(f, leaves(where, values)), f, values)


@pytest.mark.cuda
@needs_card
class TestStreams:
    @pytest.mark.parametrize("cupys", ["null", "ptds"])
    @pytest.mark.parametrize("torchs", [torch.cuda.default_stream, torch.cuda.Stream], ids=["default", "own"])
    def test_work_waits_for_pytorchs_stream(self, torchs, cupys):
        kmap, tensors = map_on("cuda"), leaves("cuda", layer())
        with_gradients(lambda *args: conv(kmap, *args), tensors)  # compiling would outlast the wait
        torch.cuda.synchronize()
        with getattr(gpu.cupy().cuda.Stream, cupys), torch.cuda.stream(torchs()):
            torch.cuda._sleep(BUSY)
            results = with_gradients(lambda x, *rest: conv(kmap, x * 1, *rest), tensors)
        torch.cuda.synchronize()
        assert_like_the_cpu(results, convolve, layer())

    def test_a_plain_call_takes_a_tensor_on_the_per_thread_stream(self):
        x = torch.tensor([[-1.0, 2.0]], device="cuda")
        with gpu.cupy().cuda.Stream.ptds:
            assert sa.relu(x).get().tolist() == [[0, 2]]

    def test_a_result_that_is_recorded_on_another_stream_is_not_reused(self):
        relu, other = wrap(sa.relu), torch.cuda.Stream()
        ones, twos = (torch.full((1000, 64), value, device="cuda") for value in (1.0, 2.0))
        y = relu(ones)
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            torch.cuda._sleep(BUSY)
            late = y + 0
        y.record_stream(other)
        del y
        later = [relu(twos) for _ in range(4)]
        torch.cuda.synchronize()
        assert torch.equal(late, ones) and torch.equal(later[-1], twos)

    def test_a_pass_is_captured_in_pytorchs_graph(self):
        kmap, (x, weight, bias) = map_on("cuda"), (tensor.detach() for tensor in leaves("cuda", layer()))
        wanted, graph, pool = (
            conv(kmap, 2 * x, weight, bias),
            torch.cuda.CUDAGraph(),
            gpu.cupy().cuda.MemoryPool(),
        )
        with (
            gpu.cupy().cuda.using_allocator(pool.malloc),
            torch.cuda.graph(graph, capture_error_mode="relaxed"),
        ):
            y = conv(kmap, x, weight, bias)
        x *= 2
        graph.replay()
        assert torch.equal(y, wanted)
