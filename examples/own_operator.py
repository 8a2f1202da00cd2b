"""An operator of your own, on both devices, with a gradient.

`neighbor_norm` gives each site the root of the sum of squares of the features around it. A kernel map finds
the neighbours, a small kernel for each device adds them up, and `differentiable` gives the result a `.vjp`.

    python examples/own_operator.py          # or: python examples/own_operator.py cuda
"""

import functools
import sys

import numba
import numpy as np

import sparsearr as sa

CUDA = """
template <typename T>
__global__ void add_up(long long size, long long taps, long long channels, const int* neighbors,
                       const T* values, T* out) {
  const long long i = blockIdx.x * 256LL + threadIdx.x, row = i / channels;
  if (i >= size) return;
  T sum = 0;
  for (long long k = 0; k < taps; ++k) {
    const int other = neighbors[row * taps + k];
    if (other >= 0) sum += values[other * channels + i % channels];
  }
  out[i] = sum;
}
"""


@functools.cache
def cuda_kernel(dtype, device):
    """A RawKernel for one float type, loaded on the current device."""
    import cupy

    name = {"float32": "add_up<float>", "float64": "add_up<double>"}[dtype.name]
    return cupy.RawModule(code=CUDA, name_expressions=[name]).get_function(name)


@numba.njit(nogil=True)
def cpu_kernel(neighbors, values, out):
    for row in range(len(neighbors)):
        for other in neighbors[row]:
            if other >= 0:
                for c in range(values.shape[1]):
                    out[row, c] += values[other, c]


def add_up(kmap, values):
    """Each output site's sum of its neighbours' rows. It alone writes its row, so there are no atomics."""
    neighbors = kmap.neighbors()  # (output sites, taps) int32, with -1 where a site is absent
    (rows, taps), channels = neighbors.shape, values.shape[1]
    if kmap.output.device == "cpu":
        out = np.zeros((rows, channels), values.dtype)
        cpu_kernel(neighbors, values, out)
        return out
    import cupy

    out = cupy.empty((rows, channels), values.dtype)
    if out.size:
        kernel = cuda_kernel(out.dtype, out.device.id)
        kernel(((out.size + 255) // 256,), (256,), (out.size, taps, channels, neighbors, values, out))
    return out


@sa.differentiable("x")
def neighbor_norm(x, kernel_size=3, stride=1):
    kmap = sa.kernel_map(x.grid, kernel_size, stride=stride)
    norm = (add_up(kmap, x.features**2) + 1e-6) ** 0.5

    def backward(grad, wrt):
        # The reversed map lists the outputs that read each input, so the same kernel serves.
        return (x.features * add_up(kmap.T, grad / norm),)

    return sa.SparseTensor(kmap.output, norm), backward


def main(device="cpu"):
    rng = np.random.default_rng(0)
    coords = np.argwhere(rng.random((6, 6, 6)) < 0.3)
    x = sa.SparseTensor(coords, rng.standard_normal((len(coords), 4))).to(device)
    y = neighbor_norm(x, stride=2)
    sa.gradcheck(neighbor_norm, x, stride=2)
    print(f"{len(x)} sites became {len(y)} on {y.device}, and the gradient matches finite differences.")
    return x, y


if __name__ == "__main__":
    main(*sys.argv[1:])
