"""The PyTorch adapter, and plain calls on tensors."""

import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import sparsearr as sa
from sparsearr.interop.torch import conv, wrap
from tests.interop.frameworks.problems import WRAPPED, giving, grid, layer, normal


def leaves(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.fixture
def kmap():
    return sa.kernel_map(grid(), 3)


@pytest.mark.parametrize(("stride", "groups", "table"), [(1, 1, False), (2, 2, False), (2, 1, True)])
def test_conv_passes_gradcheck(stride, groups, table):
    kmap, arrays = sa.kernel_map(grid(), 3, stride=stride), layer(groups=groups)
    route = torch.from_numpy(kmap.neighbors()) if table else kmap
    y = conv(route, *leaves(*arrays), groups=groups)
    np.testing.assert_array_equal(y.detach(), sa.conv_forward(kmap, *arrays, groups=groups))
    assert torch.autograd.gradcheck(lambda *args: conv(route, *args, groups=groups), leaves(*arrays))


@pytest.mark.parametrize("name", WRAPPED)
def test_wrap_passes_gradcheck(name):
    call, shapes = WRAPPED[name]
    inputs = leaves(*(normal(*shape, seed=i) for i, shape in enumerate(shapes)))
    assert torch.autograd.gradcheck(lambda *args: call(wrap, *args), inputs)


def test_one_channel_may_be_a_vector(kmap):
    assert torch.autograd.gradcheck(lambda *args: conv(kmap, *args), leaves(normal(12), normal(3, 3, 1, 2)))


def test_no_rows():
    x, w, b = leaves(*layer(rows=0))
    conv(sa.kernel_map(grid(0), 3), x, w, b).sum().backward()
    assert x.grad.shape == (0, 4) and not w.grad.any() and not b.grad.any()


def test_memory_is_shared_both_ways_and_only_wanted_gradients_are_computed():
    seen = {}

    @sa.differentiable("x", "y")
    def add(x, y):
        total = x + y
        seen.update(x=x.ctypes.data, total=total.ctypes.data)
        return total, lambda grad, wrt: seen.update(wrt=wrt, strides=grad.strides) or (grad, grad)

    (x,) = leaves(normal(3, 2))
    total = wrap(add)(x, x.detach())
    total.sum().backward()  # whose gradient has strides of zero
    assert seen == {"x": x.data_ptr(), "total": total.data_ptr(), "wrt": {"x"}, "strides": (16, 8)}


@pytest.mark.parametrize("shape", [(3, 2), (1, 2)])
def test_negative_strides_never_reach_torch(shape):
    x = normal(*shape)
    y = wrap(giving(lambda a: (2 * a)[::-1]))(torch.tensor(x))
    np.testing.assert_array_equal(y, 2 * x[::-1])


def test_writing_to_a_result_changes_nothing_else(kmap):
    frozen, x, table = normal(3), torch.ones(3), kmap.neighbors()
    frozen.flags.writeable = False
    for make in lambda a: frozen, lambda a: a, lambda a: kmap.input.coords, lambda a: kmap.pairs(4)[0]:
        wrap(giving(make))(x).zero_()
    for array in kmap.input.coords, kmap.input.batch, kmap.taps, kmap.neighbors(), *kmap.pairs(4):
        torch.from_dlpack(array).zero_()
    assert frozen.all() and x.all()
    np.testing.assert_array_equal(kmap.neighbors(), table)
    np.testing.assert_array_equal(kmap.input.coords, grid().coords)


def test_one_array_given_as_two_gradients_is_not_shared():
    @sa.differentiable("x", "y")
    def twice(x, y):
        return 2 * (x + y), lambda grad, wrt: (2 * grad,) * 2

    x, y = leaves(normal(3), normal(3))
    wrap(twice)(x, y).sum().backward()
    x.grad.zero_()
    assert y.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types(kmap, dtype):
    arrays = [np.round(array) for array in layer()]  # whose sums are exact
    halves, doubles = leaves(*arrays, dtype=dtype), leaves(*arrays)
    y, want = conv(kmap, *halves), conv(kmap, *doubles)
    (y.sum() + want.sum()).backward()
    assert y.dtype == dtype and torch.equal(y.double(), want)
    for half, double in zip(halves, doubles, strict=True):
        assert half.grad.dtype == dtype and torch.equal(half.grad.double(), double.grad)


def test_a_lazily_negated_view_keeps_its_sign():
    view = torch.tensor([[1 + 2j, 1 - 3j]], dtype=torch.complex128).conj().imag
    assert view.is_neg() and wrap(sa.relu)(view).tolist() == sa.relu(view).tolist() == [[0, 3]]


def test_edits_after_the_forward_pass(kmap):
    x, w, _ = leaves(*layer())
    for edited in range(2):
        h = x.clone()
        y = wrap(sa.relu)(h)
        (h, y)[edited].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    got, want = (torch.autograd.grad(f(conv(kmap, x, w)).sum(), w)[0] for f in (torch.relu_, torch.relu))
    assert torch.equal(got, want)


def test_backward_frees_what_the_pullback_held():
    held = []

    @sa.differentiable("x")
    def square(x):
        slope = 2 * x
        held.append(weakref.ref(slope))
        return x * x, lambda grad, wrt: (slope * grad,)

    loss = wrap(square)(*leaves(normal(3))).sum()
    loss.backward(retain_graph=True)
    assert len(held) == 1 and held[0]() is not None
    loss.backward()
    assert len(held) == 1 and held[0]() is None


# The compiler provokes this warning itself at any graph break, and hides it unless warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.parametrize("how", ["checkpoint", "offload", "compile"])
def test_other_ways_to_run(kmap, how):
    inputs = leaves(*layer())

    def loss(*args):
        return conv(kmap, *args).square().sum()

    if how == "offload":
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
            value = loss(*inputs)
    elif how == "checkpoint":
        value = checkpoint(loss, *inputs, use_reentrant=False)
    else:
        value = torch.compile(loss, backend="eager")(*inputs)
    got, want = torch.autograd.grad(value, inputs), torch.autograd.grad(loss(*inputs), inputs)
    assert all(map(torch.equal, got, want))


def test_inference_tracks_nothing(kmap):
    inputs = leaves(*layer())
    with torch.inference_mode():
        assert not conv(kmap, *inputs).requires_grad


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # make_dual calls it
def test_refusals(kmap):
    x, w, b = leaves(*layer())
    with pytest.raises(ValueError, match="11 rows"):
        conv(kmap, x[1:], w)
    with pytest.raises(TypeError, match=r"no gradient for mean; pass its \.detach"):
        wrap(sa.batch_norm)(x, mean=x.mean(0), var=np.ones(4))
    with pytest.raises(TypeError, match="not a SparseTensor"):
        wrap(sa.conv)(sa.SparseTensor(grid(), normal(12, 4)), w)
    for bad in x.detach().to_sparse(), x.to("meta"), x.to(torch.complex128):
        with pytest.raises(TypeError, match="must be real, dense, and on the CPU or CUDA"):
            conv(kmap, bad, w)
    for bad, message in ("sin", "must be a function"), (sa.nn.Linear(2, 2), "parameters"):
        with pytest.raises(TypeError, match=message):
            wrap(bad)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="only reverse mode"):
        conv(kmap, forward_ad.make_dual(x.detach(), x.detach()), w.detach())
    (d_w,) = torch.autograd.grad(conv(kmap, x, w, b).square().sum(), w, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        d_w.sum().backward()


def test_plain_calls_take_tensors_and_give_arrays():
    x = torch.tensor(normal(5, 3))
    y = sa.relu(x.T)
    assert type(y) is np.ndarray and torch.equal(torch.from_dlpack(y), x.T.relu())
    assert torch.from_dlpack(y).data_ptr() == y.ctypes.data
    assert sa.SparseTensor(grid(5), x).features.ctypes.data == x.data_ptr()
    assert torch.equal(torch.from_dlpack(sa.sort(x, descending=True)), x.sort(descending=True).values)
    with pytest.raises(TypeError, match="detach"):
        sa.relu(x.clone().requires_grad_())
    with pytest.raises(TypeError, match="cannot be read through DLPack"):
        sa.relu(x.bfloat16())
