"""Run PyTorch models that were written for spconv or MinkowskiEngine, unchanged, on our kernels.

`install()` makes those libraries' names import ours. `sparsearr.compat.spconv`, `sparsearr.compat.cumm` and
`sparsearr.compat.minkowski` can also be imported by name, beside the real ones. Only they need PyTorch.
"""

from ._aliases import install

__all__ = ["install"]

install.__module__ = __name__
