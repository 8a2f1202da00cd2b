"""Where a test's arrays live. Inputs go through `put`, and outputs through `get` before any comparison."""

import numpy as np

import sparsearr as sa


class Device:
    """The CPU. Another device overrides the attributes, `put` and `get`."""

    name = "cpu"
    label = "cpu"  # what `.device` of a grid or tensor says
    effort = 1.0  # the share of each property test's examples that it runs

    def put(self, array):
        """A copy on the device. None stays None."""
        return None if array is None else np.array(array)

    def get(self, array):
        """A host copy of an array that must be on this device."""
        assert type(array) is np.ndarray
        return array.copy()

    def grid(self, coords, batch=None, **options):
        return sa.Grid(self.put(coords), self.put(batch), **options)

    def tensor(self, coords, features, batch=None, **options):
        return sa.SparseTensor(self.put(coords), self.put(features), self.put(batch), **options)

    def sites(self, x):
        """The `(N, 1 + D)` host array of a grid's or tensor's sites, batch first."""
        return np.column_stack([self.get(x.batch), self.get(x.coords)])


DEVICES = {"cpu": Device}
