"""What `torch.save` writes, read without it."""

import collections
import os
import pickle

import numpy as np
import pytest
import torch

from sparsearr.interop.weights import read_checkpoint
from tests.support.processes import run_python


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    def save(value):
        torch.save(value, tmp_path / "a.pt", _use_new_zipfile_serialization=request.param == "zip")
        return tmp_path / "a.pt"

    return save


def test_types_and_views(save):
    base, names = (
        torch.arange(24.0).reshape(2, 3, 4),
        "float16 float64 bool uint8 int8 int16 int32 int64 complex64",
    )
    state = {name: base.to(getattr(torch, name)) for name in names.split()} | {
        "base": base,
        "view": base[1, ::2].T,
        "expanded": base[0, 0].expand(5, 4),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(base.clone()),
    }
    got = read_checkpoint(save(state | {"bfloat16": base.bfloat16()}))
    assert list(got) == [*state, "bfloat16"] and got["bfloat16"].dtype.name == "bfloat16"
    for name, want in state.items():
        np.testing.assert_array_equal(got[name], want.detach().numpy(), strict=True)
    np.testing.assert_array_equal(got["bfloat16"].astype(np.float32), base)
    assert np.shares_memory(got["base"], got["view"]) and got["base"].flags.writeable


def test_a_training_checkpoint_without_pytorch(save):
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    rest = {"best": np.float32(0.5), "milestones": collections.Counter([3]), "shape": net[0].weight.shape}
    path = save({"model": net.state_dict(), "optimizer": optimizer.state_dict(), "rest": rest})
    code = f"""
        import sys
        sys.modules["torch"] = None
        import sparsearr as sa
        got = sa.interop.weights.read_checkpoint({str(path)!r})
        print(got["model"]["0.weight"].tolist(), got["optimizer"]["state"][0]["exp_avg"].shape, got["rest"])
        """
    rest = {"best": 0.5, "milestones": {3: 1}, "shape": (3, 2)}
    assert run_python(code) == f"{net[0].weight.tolist()} (3, 2) {rest}"


def test_no_code_is_run(save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for value in {"x": MakesAFolder()}, torch.nn.Linear(1, 1):
        with pytest.raises(ValueError, match="no code from a file is run"):
            read_checkpoint(save(value))
    (tmp_path / "bare").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(ValueError, match="no code from a file is run"):
        read_checkpoint(tmp_path / "bare")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("offset", "shape", "strides"), [(0, (5,), (1,)), (4, (1,), (1,)), (0, (2,), (-1,))])
def test_a_tensor_outside_its_storage_is_refused(save, offset, shape, strides):
    class Outside:
        def __reduce__(self):
            rebuild, (storage, _, _, _, *rest) = torch.ones(4).__reduce_ex__(2)
            return rebuild, (storage, offset, shape, strides, *rest)

    with pytest.raises(ValueError, match="cannot read"):
        read_checkpoint(save({"x": Outside()}))


def test_a_file_that_is_cut_short_or_holds_something_else(save):
    with pytest.raises(ValueError, match="not a dictionary"):
        read_checkpoint(save(torch.ones(2)))
    with pytest.raises(ValueError, match="negated"):
        read_checkpoint(save({"x": torch.ones(2, dtype=torch.complex64).conj()}))
    path = save({"x": torch.ones(50)})
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cannot read"):
            read_checkpoint(path)
