"""What tiling can learn from a function that is a network of `sa.nn` layers."""

import hashlib
import itertools
import json
import numbers
import warnings
from collections.abc import Iterable

import numpy as np

from .._core import checks
from ..nn import BatchNorm, Dropout, Function, GlobalPool, InstanceNorm, Layer
from .folder import ATTRIBUTES
from .tiling import Tiling


def own_halo(fn: object, ndim: int) -> list[int]:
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
        if any(isinstance(layer, InstanceNorm | GlobalPool) for layer in network._all_layers().values()):
            warnings.warn(f"the tiles will show seams: {error}", RuntimeWarning, stacklevel=3)
        return
    for axis, (size, halo, least) in enumerate(zip(tiling.tile, tiling.halo, itertools.cycle(needed))):
        if size and halo < least:
            message = f"fn needs a halo of {least} on axis {axis}, so with {halo} the tiles will show seams"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            return


def _require_eval(network: Layer) -> None:
    if any(
        isinstance(layer, BatchNorm | Dropout) and layer.training for layer in network._all_layers().values()
    ):
        raise ValueError(
            "fn is in training, so its batch norms or dropout would vary by tile; call its eval() first"
        )


def fingerprint(fn: object) -> dict[str, str | None]:
    """Digests that tell one network from another. Other functions cannot be told apart between processes.

    Folders on disk hold these, so what goes into each is fixed. Anything more needs a digest of its own.
    """
    if not isinstance(fn, Layer):
        return {"network": None}
    layers, state = fn._all_layers(), fn.state()
    kinds = [
        (name, getattr(layer._function, "__name__", None), layer.options)
        if isinstance(layer, Function)
        else (name, type(layer).__name__)
        for name, layer in layers.items()
    ]
    values = [name.encode() + checks.host_copy(array, name).tobytes() for name, array in state.items()]
    shapes = [(name, array.shape, array.dtype.name) for name, array in state.items()]
    # JSON cannot spell an option that is a function or a type, so the first digest is blind to those.
    named = [
        (name, key, str(value) if isinstance(value, np.dtype) else value.__name__)
        for name, layer in layers.items()
        for key, value in (layer.options if isinstance(layer, Function) else {}).items()
        if isinstance(value, np.dtype) or hasattr(value, "__name__")
    ]
    attributes = [
        (name, key, value)
        for name, layer in layers.items()
        if not type(layer).__module__.startswith("sparsearr.")
        for key, value in sorted(vars(layer).items())
        if isinstance(value, numbers.Number | str | tuple | list)
    ]
    return {
        "network": _digest(kinds, values),
        "network structure": _digest([shapes, named]),
        ATTRIBUTES: _digest(attributes),
    }


def _digest(description: object, data: Iterable[bytes] = ()) -> str:
    text = json.dumps(
        description, skipkeys=True, default=lambda v: v.tolist() if hasattr(v, "tolist") else None
    )
    return hashlib.sha256(b"".join([text.encode(), *data])).hexdigest()[:16]
