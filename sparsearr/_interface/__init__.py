"""What a back end provides: one Protocol for each family of kernels, which holds that family's contract.

`sparsearr.cpu` and `sparsearr.cuda` each have a module of the family's name, and mypy checks it against the
Protocol. The functions trust their arguments, which `sparsearr.ops` has checked. Arrays are C-contiguous, and
results are new unless a function says otherwise.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from .activations import Activations
from .arrays import Arrays
from .conv import Conv
from .csr import CSR
from .detection import Detection
from .hashing import Hashing
from .interpolation import Interpolation
from .layer_norm import LayerNorm
from .losses import Losses
from .maps import Maps
from .norms import Norms
from .order import Order
from .overlaps import Overlaps
from .points import Points
from .runs import RunLengths
from .sampling import Sampling
from .segments import SegmentReductions
from .sites import Sites
from .sorting import Sorting
from .spatial import Spatial
from .suppression import Suppression
from .volumes import Volumes

PairsT = TypeVar("PairsT")
"""A back end's own form of a kernel map, which callers only pass along."""
CellsT = TypeVar("CellsT")
"""Likewise, its form of located samples."""


@dataclass(eq=False, repr=False)
class Kernels(Generic[PairsT, CellsT]):
    """Every family of one back end."""

    activations: Activations
    arrays: Arrays
    conv: Conv[PairsT]
    csr: CSR
    detection: Detection
    hashing: Hashing
    interpolation: Interpolation
    layer_norm: LayerNorm
    losses: Losses
    maps: Maps[PairsT]
    norms: Norms
    order: Order
    overlaps: Overlaps
    points: Points
    runs: RunLengths
    sampling: Sampling[CellsT]
    segments: SegmentReductions
    sites: Sites
    sorting: Sorting
    spatial: Spatial
    suppression: Suppression
    volumes: Volumes[PairsT]
