"""What tiling can learn from a function that is a network of `sa.nn` layers."""

import hashlib
import itertools
import json
import warnings
from typing import Any

from .._core import checks
from ..nn import BatchNorm, Function, GlobalPool, InstanceNorm, Layer
from .tiling import Tiling


def own_halo(fn: Any, ndim: int) -> list[int]:
    """The halo on each axis, for a caller who gave none."""
    if not isinstance(fn, Layer):
        raise TypeError("halo must be given, since fn is not an sa.nn layer, which would know its own")
    _require_eval(fn)
    try:
        return list(itertools.islice(itertools.cycle(fn._halos()), ndim))
    except ValueError as error:
        raise ValueError(f"halo must be given, since fn does not know its own: {error}") from None


def check_receptive_field(network: Layer, tiling: Tiling) -> None:
    """Warn if the tiles will not add up to the whole."""
    _require_eval(network)
    try:
        needed = network._halos()
    except ValueError as error:  # the caller may know the halo of their own layer, but these have none
        if any(isinstance(layer, InstanceNorm | GlobalPool) for layer in network.layers().values()):
            warnings.warn(f"the tiles will show seams: {error}", RuntimeWarning, stacklevel=3)
        return
    for axis, (size, halo, least) in enumerate(zip(tiling.tile, tiling.halo, itertools.cycle(needed))):
        if size and halo < least:
            message = f"fn needs a halo of {least} on axis {axis}, so with {halo} the tiles will show seams"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            return


def _require_eval(network: Layer) -> None:
    if any(isinstance(layer, BatchNorm) and layer.training for layer in network.layers().values()):
        raise ValueError("fn is in training, so each tile would change its statistics; call its eval() first")


def fingerprint(fn: Any) -> str | None:
    """A digest of a network's layers and arrays. Other functions cannot be told apart between processes."""
    if not isinstance(fn, Layer):
        return None
    layers = [
        (name, getattr(layer._function, "__name__", None), layer.options)
        if isinstance(layer, Function)
        else (name, type(layer).__name__)
        for name, layer in fn.layers().items()
    ]
    text = json.dumps(layers, skipkeys=True, default=lambda v: v.tolist() if hasattr(v, "tolist") else None)
    digest = hashlib.sha256(text.encode())
    for name, array in fn.state().items():
        digest.update(name.encode() + checks.host_copy(array, name).tobytes())
    return digest.hexdigest()[:16]
