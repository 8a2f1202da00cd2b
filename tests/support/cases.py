"""Loads other libraries' recorded results from the folder that `SPARSEARR_CASES` names.

A family of operators replays its own with `@cases.each("minkowski", "pool", ...)`.
"""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa

FOLDER = os.environ.get("SPARSEARR_CASES")


class Case(dict):
    """A file's arrays by name, and its `params`."""

    def __init__(self, path):
        with np.load(path, allow_pickle=False) as arrays:
            super().__init__(arrays)
        self.name = path.stem
        self.params = json.loads(str(self.pop("params")))

    def grid(self, device, key="coords", *, step=None, **options):
        """The sites under `key`. MinkowskiEngine's are multiples of `step`, which becomes the voxel size."""
        coords = self[key][:, 1:]
        if step is not None:
            coords, options = coords // np.array(step, dtype=np.int32), options | {"voxel_size": step}
        return device.grid(coords, self[key][:, 0], batch_size=self.params["batch_size"], **options)

    def tensor(self, device, **options):
        """The input."""
        step, shape = self.params.get("tensor_stride"), self.params.get("spatial_shape")
        grid = self.grid(device, step=step, spatial_shape=shape, **options)
        return sa.SparseTensor(grid, device.put(self["features"]))

    def check(self, key, got):
        want = self[key]
        assert got.shape == want.shape
        if want.dtype.kind == "f":
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-11 if want.dtype == np.float64 else 1e-5)
        else:
            np.testing.assert_array_equal(got, want)

    def check_result(self, device, y):
        self.check("out_coords", device.sites(y) * [1, *self.params.get("out_tensor_stride", [1] * y.ndim)])
        self.check("out_features", device.get(y.features))
        if "out_shape" in self:
            self.check("out_shape", np.array(y.spatial_shape))


@functools.cache
def _load(source):
    return [Case(path) for path in sorted(Path(FOLDER, source).glob("*.npz"))]


def each(source, *ops):
    """Give a test, as `case`, each file in the subfolder `source` that records one of `ops`."""
    if not FOLDER:
        skip = pytest.mark.skip(reason="SPARSEARR_CASES does not name a folder of recorded cases")
        return pytest.mark.parametrize("case", [pytest.param(None, marks=skip, id="unset")])
    found = [case for case in _load(source) if case.params["op"] in ops]
    assert {case.params["op"] for case in found} == set(ops), f"{FOLDER}/{source} lacks cases of {ops}"
    return pytest.mark.parametrize("case", found, ids=[case.name for case in found])
