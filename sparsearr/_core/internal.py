"""What the layers above may know of grids, tensors and kernel maps, beyond their public attributes.

Nothing here is checked or copied. Callers must not write to an array that they get, nor hand it to a user.
"""

from .._interface.types import Array, Box
from .backends import Backend
from .frames import Frame
from .grid import Grid
from .kernel_map import KernelMap
from .rulebook import Rulebook
from .tensor import SparseTensor

new_grid = Grid._of
merged_grid = Grid._merging
new_tensor = SparseTensor._of


def backend(value: Grid | SparseTensor | KernelMap) -> Backend:
    """The kernels of the device that holds it."""
    return value._backend


def sites(grid: Grid) -> Array:
    """The `(N, 1 + D)` int32 sites, the batch id first."""
    return grid._sites


def bounds(grid: Grid) -> Box:
    """A box that holds every site. Its first column also covers entries whose sites were all dropped."""
    return grid._box


def frame(grid: Grid) -> Frame:
    """The spatial shape, batch size, voxel size and origin."""
    return grid._frame


def sort_order(grid: Grid) -> Array:
    """The int32 rows in order of `(batch, axis 0, axis 1, ...)`."""
    return grid._sorted()


def hash_index(grid: Grid) -> Array:
    """The hash table of `sites(grid)`."""
    return grid._hashed()


def reframed(grid: Grid, frame: Frame) -> Grid:
    """A new grid of the same sites, in a frame that holds them."""
    return Grid._of(grid._backend, grid._sites, grid._box, frame, grid._order)


def is_sorted(grid: Grid) -> bool:
    """Whether the sites are known to be in sorted order."""
    return grid._is_sorted


def grid_on(grid: Grid, backend: Backend) -> Grid:
    """The grid on another device; itself, if it is there already."""
    return grid._to(backend)


def rulebook(kmap: KernelMap) -> tuple[Rulebook, bool]:
    """The map's pairs, and whether it reads them from the coarse grid to the fine one."""
    return kmap._rulebook, kmap._transposed
