"""Pickles from version 0.1 load whole, and new ones name only paths that will stay."""

import io
import pickle

import numpy as np
import pytest

import sparsearr as sa
from tests.data.make_pickles import objects, train
from tests.support.processes import ROOT, run_python

RELEASED = ROOT / "tests/data/pickles-0.1.pickle"


@pytest.fixture(params=["released", "current"])
def loaded(request):
    return pickle.loads(RELEASED.read_bytes() if request.param == "released" else pickle.dumps(objects()))


def test_values_load(loaded):
    x, (coords, features, neighbors) = loaded["tensor"], loaded["arrays"]
    assert (x.spatial_shape, x.voxel_size.tolist(), x.origin.tolist()) == ((8, 8), [0.5, 0.5], [1, 2])
    np.testing.assert_array_equal(x.coords, coords)
    np.testing.assert_array_equal(x.features, features)
    np.testing.assert_array_equal(loaded["map"].neighbors(), neighbors)
    np.testing.assert_array_equal(loaded["table"].lookup(coords), np.arange(len(coords)))
    assert type(loaded["matrix"]) is sa.csr.CSR and loaded["matrix"].data == [2.0]
    assert loaded["pools"](x).shape == (1, 2)
    assert {sa.conv, sa.unique, sa.save, sa.read_points, sa.gradcheck, sa.nn.UNet} <= set(loaded["functions"])


def test_training_resumes(loaded):
    (net, optimizers), (state, output) = loaded["training"], loaded["resumed"]
    train(net, optimizers, loaded["tensor"])
    assert net.state().keys() == state.keys()
    for name, array in net.state().items():
        np.testing.assert_allclose(array, state[name], atol=1e-4, err_msg=name)
    np.testing.assert_allclose(net.eval()(loaded["tensor"]).features, output, atol=1e-3)


def test_loading_needs_no_earlier_import():
    code = (
        f"import pickle; print(type(pickle.loads(open({str(RELEASED)!r}, 'rb').read())['tensor']).__name__)"
    )
    assert run_python(code) == "SparseTensor"


def test_new_pickles_name_stable_paths():
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps([objects(), sa.conv.vjp]))).load()
    ours = {module for module in modules if module.startswith("sparsearr")}
    assert {"sparsearr", "sparsearr.nn"} <= ours
    assert {module for module in ours if "._" in module or ".ops" in module} == {"sparsearr._pickles"}
