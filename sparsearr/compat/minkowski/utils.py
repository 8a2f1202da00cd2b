"""Voxelising and collating in data loaders, and initial weights."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ...interop._tensors import torch
from .._aliases import lacking
from .._sites import merge
from ._manager import floored

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "fnv_hash_vec",
    "kaiming_normal_",
    "sparse_collate",
    "sparse_quantize",
]
__getattr__ = lacking("MinkowskiEngine.utils")

Rows: TypeAlias = np.ndarray | torch.Tensor


def sparse_quantize(
    coordinates: Rows,
    features: Rows | None = None,
    labels: Rows | None = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: float | Sequence[float] | Rows | None = None,
    device: torch.device | str = "cpu",
) -> Any:
    """Keep the first point of each voxel, in the order in which voxels are met.

    Parameters
    ----------
    coordinates : (P, D) array or tensor
    features : (P, ...) array or tensor, optional
    labels : (P,) integer array or tensor, optional
        A voxel whose points disagree gets `ignore_label`.
    quantization_size : float or D floats, optional
        The size of a voxel, by default 1.

    Returns
    -------
    tuple, or its only item
        The int32 sites; the features and the labels, if given; with `return_index`, each voxel's first
        point; and with `return_inverse`, each point's voxel. `return_maps_only` starts at the first points.
        Features keep their kind. The rest are tensors, unless NumPy coordinates come with labels.
    """
    if coordinates.ndim != 2 or any(r is not None and len(r) != len(coordinates) for r in (features, labels)):
        raise ValueError(
            f"coordinates must be (P, D), with P features and labels, not {tuple(coordinates.shape)}"
        )
    is_numpy = isinstance(coordinates, np.ndarray)
    size: Any = 1 if quantization_size is None else quantization_size
    # The rounding decides the voxel, so the division has MinkowskiEngine's library and types.
    if np.ndim(size):
        coordinates = coordinates / (np.asarray(size) if is_numpy else torch.as_tensor(size).float())
    elif size != 1:
        coordinates = coordinates / size
    cells = floored(_tensor(coordinates)).to(device)
    _, first, inverse = merge(torch.nn.functional.pad(cells, (1, 0)))

    def given(values: torch.Tensor) -> Rows:
        return values.int().cpu().numpy() if is_numpy and labels is not None else values

    results = [] if return_maps_only else [given(cells[first].int())]
    if features is not None and not return_maps_only:
        results.append(
            features[first.to(features.device) if torch.is_tensor(features) else first.cpu().numpy()]
        )
    if labels is not None and not return_maps_only:
        own = _tensor(labels).to(device).long().reshape(len(cells))
        results.append(given(own[first].index_fill(0, inverse[own != own[first][inverse]], ignore_label)))
    results += [given(first)] * (return_index or return_maps_only) + [given(inverse.clone())] * return_inverse
    return results[0] if len(results) == 1 else tuple(results)


def batched_coordinates(
    coords: Sequence[Rows], dtype: torch.dtype = torch.int32, device: torch.device | str | None = None
) -> torch.Tensor:
    """Join `(N, D)` coordinates behind a column of batch indices. For an integer `dtype` they are floored."""
    parts = [_tensor(rows) for rows in coords]
    if not parts or any(part.ndim != 2 or part.shape[1] != parts[0].shape[1] for part in parts):
        raise ValueError(
            f"coords must be a list of (N, D) arrays, not of shapes {[tuple(p.shape) for p in parts]}"
        )
    if not dtype.is_floating_point:
        parts = [floored(part) for part in parts]
        if any((part.to(dtype) != part).any() for part in parts):
            raise ValueError(f"some coordinates do not fit in {dtype}; move the origin, or use larger voxels")
    parts = [part.to(device, dtype) for part in parts]
    return torch.cat([torch.nn.functional.pad(part, (1, 0), value=entry) for entry, part in enumerate(parts)])


def sparse_collate(
    coords: Sequence[Rows],
    feats: Sequence[Rows],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> tuple[Any, ...]:
    """Join samples into `batched_coordinates`, features and, if given, labels.

    Labels that are not arrays, such as a class for each sample, stay a list.
    """
    if list(map(len, coords)) != list(map(len, feats)):
        raise ValueError(f"coords has {list(map(len, coords))} rows, but feats has {list(map(len, feats))}")
    joined = batched_coordinates(coords, dtype, device), torch.cat([_tensor(rows) for rows in feats])
    if labels is None:
        return joined
    arrays = isinstance(labels[0], np.ndarray | torch.Tensor)
    return *joined, torch.cat([_tensor(rows) for rows in labels]) if arrays else list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: torch.device | str | None = None
) -> tuple[Any, ...]:
    """`sparse_collate` of a list of `(coordinates, features, labels)`, as a loader's `collate_fn`."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate` that leaves out the samples beyond `limit_numpoints` points, if positive."""

    def __init__(
        self,
        limit_numpoints: int = -1,
        dtype: torch.dtype = torch.int32,
        device: torch.device | str | None = None,
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """The batch."""
        if self.limit_numpoints > 0:
            totals = np.cumsum([len(sample[0]) for sample in list_data])
            if not (count := int((totals <= self.limit_numpoints).sum())):
                raise ValueError(f"the first sample alone has more than {self.limit_numpoints} points")
            list_data = list_data[:count]
        return batch_sparse_collate(list_data, self.dtype, self.device)


def kaiming_normal_(
    tensor: torch.Tensor,
    a: float = 0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: str = "leaky_relu",
) -> torch.Tensor:
    """He's initial values for a `(K, Cin, Cout)` kernel. A matrix is read as `(Cout, Cin)`."""
    if tensor.ndim not in (2, 3) or mode not in ("fan_in", "fan_out"):
        raise ValueError(f"expected 2 or 3 axes, and 'fan_in' or 'fan_out', not {tensor.ndim} and {mode!r}")
    taps, inputs, outputs = tensor.shape if tensor.ndim == 3 else (1, *reversed(tensor.shape))
    fan = taps * (inputs if mode == "fan_in" else outputs)
    return torch.nn.init.normal_(tensor, 0, torch.nn.init.calculate_gain(nonlinearity, a) / math.sqrt(fan))


def fnv_hash_vec(arr: np.ndarray) -> np.ndarray:
    """The 64-bit FNV-1 hash of each row of `(N, D)` integers, with a column in place of a byte."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in np.asarray(arr).astype(np.uint64).T:
        hashes = (hashes * np.uint64(0x100000001B3)) ^ column
    return hashes


def _tensor(rows: Rows) -> torch.Tensor:
    """Arrays are copied, as PyTorch can share neither a reversed one nor a read-only one."""
    return rows if torch.is_tensor(rows) else torch.from_numpy(np.array(rows, order="C"))
