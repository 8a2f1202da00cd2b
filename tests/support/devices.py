"""Where a test's arrays live. Inputs go through `put`, and outputs through `get` before any comparison."""

import contextlib
import functools
from unittest import mock

import numpy as np

import sparsearr as sa
from sparsearr.cuda.runtime import gpu, launch
from tests import emulator


class Device:
    """The CPU. Another device overrides the attributes, `put` and `get`."""

    name = "cpu"
    label = "cpu"  # what `.device` of a grid or tensor says
    effort = 1.0  # the share of each property test's examples that it runs

    def missing(self):
        """Why it cannot be used here, or None."""
        return None

    def opened(self):
        """The context that its tests run in."""
        return contextlib.nullcontext()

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


class Cuda(Device):
    """The first real GPU."""

    name = "cuda"
    label = "cuda:0"
    number = 0

    @staticmethod
    @functools.cache
    def missing():
        try:
            with mock.patch.object(gpu, "_library", None):  # the emulator may be standing in
                gpu.device_count()
        except (ImportError, RuntimeError) as error:
            return str(error)
        return None

    def opened(self):
        return launch.checking()

    def put(self, array):
        if array is None:
            return None
        with gpu.cupy().cuda.Device(self.number):
            return gpu.cupy().asarray(np.asarray(array))

    def get(self, array):
        assert type(array) is gpu.cupy().ndarray
        assert array.device.id == self.number
        return array.get()


class Emulated(Cuda):
    """The second emulated card. The first stays current, so work that ignores its arrays' device fails."""

    name = "emulated"
    label = "cuda:1"
    number = 1
    effort = 0.15

    missing = staticmethod(emulator.missing)

    def opened(self):
        return emulator.installed()


DEVICES = {"cpu": Device, "emulated": Emulated, "cuda": Cuda}
