"""Adding tensors on different sites."""

from ....interop._tensors import eager, torch
from ... import _features
from ..._aliases import lacking
from ..._sites import merge
from .core import SparseConvTensor

__all__ = ["sparse_add", "sparse_add_hash_based"]
__getattr__ = lacking("spconv.pytorch.functional")


@eager
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on all the tensors' sites. If the largest holds them all, its rows and maps are kept."""
    frames = [(list(x.spatial_shape), x.batch_size, x.features.shape[1]) for x in tens]
    if any(frame != frames[0] for frame in frames):
        raise ValueError(f"the tensors must have one spatial shape, batch size and width, not {frames}")
    largest, *_ = ordered = sorted(tens, key=lambda x: -len(x.indices))
    indices = torch.cat([x.indices for x in ordered])
    merged = merge(indices)
    features = torch.cat([x.features for x in ordered])
    y = largest.replace_feature(_features.reduce(features, merged.inverse, len(merged.first), "sum"))
    if not torch.equal(indices := indices[merged.first], largest.indices):
        y.indices, y.indice_dict = indices, {}
    return y


def sparse_add_hash_based(*tens: SparseConvTensor) -> SparseConvTensor:
    """The same as `sparse_add`."""
    return sparse_add(*tens)
