"""Layers that move rows between sets of sites: broadcasts, pruning, unions and interpolation."""

import sparsearr as sa

from ...interop._tensors import eager, torch
from .. import _features
from .._sites import coordinates_of, lookup, merge
from ._manager import steps
from ._sparse import SparseTensor, on_key, require_sparse, unite
from ._tensor import Tensor


def entry_rows(x: Tensor, origins: sa.Grid) -> torch.Tensor:
    """For each row of `x`, that of its batch entry in a grid of sites `(b, 0, ..., 0)`."""
    sites = x._coordinates()
    sites[:, 1:] = 0
    rows = lookup(origins, sites.int())
    if (rows < 0).any():
        raise ValueError(
            "the pooled tensor must have a site (b, 0, ..., 0) for each batch index b of the input"
        )
    return rows


class MinkowskiBroadcast(torch.nn.Module):
    """Gives each site the row of its batch entry in a globally pooled tensor."""

    @eager
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        """A tensor on the sites of `input`."""
        require_sparse(input_glob, "input_glob")
        rows = _features.gather(input_glob._own_grid, input_glob.F, entry_rows(input, input_glob._own_grid))
        return input._with(self._combine(input.F, rows))

    def _combine(self, features: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return rows


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    """Adds the row of its batch entry to each site."""

    def _combine(self, features: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return features + rows


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    """Multiplies each site by the row of its batch entry."""

    def _combine(self, features: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return features * rows


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Puts the row of its batch entry after each site's channels."""

    def _combine(self, features: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([features, rows], 1)


class MinkowskiPruning(torch.nn.Module):
    """Keeps some of a tensor's sites."""

    @eager
    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        """The rows where the `(N,)` boolean `mask` is true, in their order and under a new key."""
        require_sparse(input)
        if mask.dtype not in (torch.bool, torch.uint8) or mask.numel() != len(input):
            raise ValueError(f"mask must hold {len(input)} booleans, not {mask.numel()} of {mask.dtype}")
        manager, rows = input.coordinate_manager, mask.flatten().nonzero()[:, 0].to(input.device)
        grid = merge(coordinates_of(input._own_grid)[rows], steps(input.coordinate_map_key)).grid
        return on_key(
            manager,
            manager._register(grid, input.tensor_stride, manager._new_name()),
            input.F.index_select(0, rows),
        )


class MinkowskiUnion(torch.nn.Module):
    """Adds tensors of one manager and one tensor stride."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        """The sum on all their sites."""
        for x in inputs:
            require_sparse(x)
        y, rows = unite(inputs)
        return y._with(_features.reduce(torch.cat([x.F for x in inputs]), torch.cat(rows), len(y), "sum"))


class MinkowskiInterpolation(torch.nn.Module):
    """Multilinear interpolation, in which absent corners count as zero."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        if return_kernel_map or return_weights:
            raise NotImplementedError(
                "sparsearr.compat provides the interpolated values, but not their map or weights"
            )

    def forward(self, input: SparseTensor, tfield: torch.Tensor) -> torch.Tensor:
        """The `(P, C)` values at `(P, 1 + D)` positions."""
        return input.features_at_coordinates(tfield)
