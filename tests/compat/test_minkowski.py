"""Programs against MinkowskiEngine's interface: its recorded results, and what has no record."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from sparsearr.compat import minkowski as ME
from tests.compat.problems import assert_close, features, indices
from tests.support.cases import FOLDER

RECORDED = runpy.run_path(str(Path(FOLDER, "programs", "minkowski.py"))) if FOLDER else {"PROGRAMS": ()}


@pytest.mark.parametrize("name", RECORDED["PROGRAMS"])
def test_recorded_programs(name):
    RECORDED["replay"](ME, name)


def tensor(sites=None, **options):
    sites = indices([6, 6, 6]) if sites is None else torch.as_tensor(sites)
    return ME.SparseTensor(features(len(sites)).requires_grad_(), sites, **options)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (2, 2, 0), (3, 2, 1)])
def test_convolution_equals_the_dense_one(size, stride, padding):
    x, layer = tensor(), ME.MinkowskiConvolution(3, 4, size, stride, dimension=3).double()
    weight = layer.kernel.reshape(size, size, size, 3, 4).permute(
        4, 3, 2, 1, 0
    )  # the first axis runs fastest
    y, want = layer(x), torch.nn.functional.conv3d(x.dense()[0], weight, None, stride, padding)
    assert_close(y.F, want[y.C[:, 0], :, *(y.C[:, 1:] // stride).T])


def test_global_pools_and_broadcasts_go_in_batch_order():
    x = tensor(indices([3, 3, 3], entries=5))
    pooled = ME.MinkowskiGlobalAvgPooling()(x)
    want = torch.stack([x.features_at(b).mean(0) for b in range(5)])
    assert pooled.C.tolist() == [[b, 0, 0, 0] for b in range(5)]
    assert_close([pooled.F, ME.MinkowskiBroadcast()(x, pooled).F], [want, want[x.C[:, 0]]])
    emptied = ME.MinkowskiGlobalAvgPooling()(ME.MinkowskiPruning()(x, x.C[:, 0] < 4))
    assert_close((pooled - emptied).F, want * torch.tensor([0, 0, 0, 0, 1])[:, None])


def test_a_negative_batch_index_counts_from_the_end():
    x = tensor([[1, 4], [0, 2], [1, 3]])
    assert_close(x.coordinates_and_features_at(-1), (x.C[::2, 1:], x.F[::2]))


def test_a_later_tensor_may_bring_new_batch_entries():
    x = tensor([[0, 1]])
    assert len(ME.MinkowskiGlobalMaxPooling()(x)) == 1
    later = tensor([[3, 1]], coordinate_manager=x.coordinate_manager)
    assert ME.MinkowskiGlobalMaxPooling()(later).C.tolist() == [[0, 0], [3, 0]]


def test_a_strided_tensor_gives_each_point_the_row_of_its_cell():
    points = ME.TensorField(torch.ones(4, 1), torch.tensor([[0, 2.5], [0, -0.5], [0, 3.9], [1, 2.0]]))
    counts = ME.MinkowskiSumPooling(2, 2, dimension=1)(points.sparse())
    assert counts.slice(points).F.flatten().tolist() == [2, 1, 2, 1]
    summed = points.sparse(1, counts.coordinate_map_key, ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM)
    assert_close(summed.F, counts.F)
    assert ME.MinkowskiGlobalSumPooling()(points).F.tolist() == [[3], [1]]


def test_integers_beyond_float32_keep_their_sites():
    sites = torch.IntTensor([[0, 2**24 + 1], [0, 2**24 + 3], [0, 2**24]])
    x = tensor(sites)
    assert_close([x.slice(x).F, ME.TensorField(x.F, sites).sparse().C], [x.F, sites])
    assert_close(ME.utils.sparse_quantize(sites, quantization_size=1), sites)


@pytest.mark.parametrize("form", [list, np.array])
def test_sizes_for_each_axis_divide_tensors_in_float32(form):
    points = torch.arange(40)[:, None] / 10
    want = (points / torch.tensor(0.1)).floor().unique().int()
    assert_close(ME.utils.sparse_quantize(points, quantization_size=form([0.1]))[:, 0], want)


def test_an_array_of_output_sites_gets_the_layers_stride():
    x = tensor([[0, 0], [0, 1], [0, 5]])
    y = ME.MinkowskiSumPooling(2, 2, dimension=1)(x, torch.IntTensor([[0, 8], [0, 0]]))
    assert y.tensor_stride == [2]
    assert_close(y.F, torch.stack([0 * x.F[0], x.F[0] + x.F[1]]))


def test_a_completion_networks_targets():
    """Which of a decoder's sites lie in cells of the true shape."""
    x = tensor([[0, 0], [0, 2], [0, 4]], tensor_stride=2)
    manager = x.coordinate_manager
    truth, (first, inverse) = manager.insert_and_map(
        torch.IntTensor([[0, 5], [0, 5], [0, 1]]), string_id="truth"
    )
    pairs = manager.kernel_map(x.coordinate_map_key, manager.stride(truth, 2), kernel_size=1, region_type=1)
    assert (first.tolist(), inverse.tolist(), sorted(pairs[0][0].tolist())) == ([0, 2], [0, 0, 1], [0, 2])


def test_the_map_of_a_pool_over_the_strides_cells_is_one_list():
    x = tensor([[0, 0], [0, 1], [0, 5]])
    manager, key = x.coordinate_manager, x.coordinate_map_key
    pairs = manager.kernel_map(key, manager.stride(key, 2), stride=2, kernel_size=2, is_pool=True)
    assert list(pairs) == [0] and sorted(pairs[0].T.tolist()) == [[0, 0], [1, 0], [2, 1]]


@pytest.mark.parametrize("kind", ["pruned", "united", "given"])
def test_new_sites_stride_from_their_own(kind):
    """Even where sites of the coarser stride were made in the same way."""

    def derived(x):
        if kind == "pruned":
            return ME.MinkowskiPruning()(x, torch.ones(len(x), dtype=torch.bool))
        return (
            ME.MinkowskiUnion()(x, x) if kind == "united" else ME.MinkowskiSumPooling(1, dimension=1)(x, x.C)
        )

    coarse = derived(tensor([[0, 8]], tensor_stride=2))
    fine = derived(tensor([[0, 3]], coordinate_manager=coarse.coordinate_manager))
    assert ME.MinkowskiSumPooling(2, 2, dimension=1)(fine).C.tolist() == [[0, 2]]


def test_results_may_be_edited_in_place():
    x = tensor()
    for layer in ME.MinkowskiAvgPooling(2, 2, dimension=3), ME.MinkowskiGlobalMaxPooling():
        got, want = (
            torch.autograd.grad(ME.MinkowskiReLU(flag)(layer(x)).F.sum(), x.F) for flag in (True, False)
        )
        assert_close(got, want)


def test_editing_coordinates_moves_no_site():
    x, layer = tensor(sites := indices()), ME.MinkowskiConvolution(3, 3, 3, dimension=3).double()
    x.C.zero_()
    sites.zero_()
    assert_close([layer(x).C, layer(x).F], [indices(), layer(tensor(indices())).F])


def test_sparse_gives_a_torch_tensor():
    x = tensor([[0, -2, 4], [1, 2, 6]], tensor_stride=2)
    coo, low, stride = x.sparse()
    assert (low.tolist(), stride.tolist()) == ([[-1, 2]], [2, 2])
    assert_close(coo.to_dense().movedim(-1, 1), x.dense(min_coordinate=2 * low)[0])


def test_stacks_and_conversions():
    x, branches = tensor(), (ME.MinkowskiReLU(), ME.MinkowskiTanh())
    assert_close(ME.MinkowskiStackSum(*branches)(x).F, x.F.relu() + x.F.tanh())
    assert_close(ME.MinkowskiStackCat(*branches)(x).F, torch.cat([x.F.relu(), x.F.tanh()], 1))
    volume = ME.MinkowskiToDenseTensor()(x)
    assert_close(ME.MinkowskiToSparseTensor()(volume).dense()[0], volume)
    assert_close(ME.MinkowskiInterpolation()(x, x.C.double()), ME.MinkowskiToFeature()(x))


def test_sinusoids():
    x, layer = tensor(), ME.MinkowskiSinusoidal(3, 2).double()
    assert_close(layer(x).F, torch.sin(x.F @ layer.kernel + layer.bias) * layer.coef)


def test_the_ignore_label_goes_to_the_voxel_that_disagrees():
    points, labels = np.array([[0.1], [0.2], [1.5], [2.5], [1.6]]), np.array([1, 1, 2, 3, 4])
    assert ME.utils.sparse_quantize(points, labels=labels)[1].tolist() == [1, -100, 3]


def test_collation_stops_at_its_limit():
    samples = [(np.zeros((n, 2)), np.ones((n, 1)), np.arange(n)) for n in (2, 1, 2)]
    sites, _, labels = ME.utils.SparseCollation(4)(samples)
    assert (sites[:, 0].tolist(), labels.tolist()) == ([0, 0, 1], [0, 1, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tensor([[0, 3]], tensor_stride=2), ValueError, "multiples of tensor_stride"),
        (lambda: tensor([[0, np.nan]]), ValueError, "finite"),
        (lambda: tensor([[0, 1e30]]), ValueError, "int32"),
        (lambda: ME.utils.batched_coordinates([np.array([[2.0**32 + 5]])]), ValueError, "int32"),
        (lambda: tensor(indices()[:0]).sparse(), ValueError, "an empty tensor"),
        (lambda: tensor([[0, -1]]).dense(), ValueError, "min_coordinate"),
        (lambda: ME.SparseTensor(np.ones((1, 1)), np.ones((1, 2))), TypeError, "torch tensors"),
        (lambda: ME.MinkowskiConvolution(3, 3, 3), ValueError, "dimension must be"),
        (lambda: ME.MinkowskiConvolution(3, 3, dimension=3), ValueError, "must be positive"),
        (lambda: ME.MinkowskiConvolution(3, 3, 3, dimension=2)(tensor()), ValueError, "dimension 2"),
        (lambda: ME.MinkowskiSumPooling(3, dimension=3)(tensor(), tensor()), ValueError, "input's manager"),
        (lambda: ME.MinkowskiPruning()(tensor(), torch.ones(2).bool()), ValueError, "booleans"),
        (lambda: ME.KernelGenerator(3, region_type=2, dimension=3), NotImplementedError, "custom"),
        (lambda: ME.spmm, AttributeError, r"does not provide MinkowskiEngine\.spmm"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_given_sites_of_the_wrong_stride_are_refused():
    x = tensor()
    with pytest.raises(ValueError, match="tensor stride"):
        ME.MinkowskiConvolution(3, 3, 2, 2, dimension=3)(x, x)
