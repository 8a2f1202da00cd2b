"""Our layers as spconv's and PyTorch's modules, with copies of their parameters in the same order."""

import numpy as np
import torch

from sparsearr import nn

from .spconv_peer import Branches, filters, spconv

Level = tuple[str, ...]
"""The `indice_key` of each step down that led to a set of sites."""


def convert(layer: nn.Layer) -> torch.nn.Module:
    """A 3-D network on the CPU. The layers of a level share one map, as spconv advises."""
    return _convert(layer, "net", (), None)[0]


def _convert(layer: nn.Layer, name: str, level: Level, onto: Level | None) -> tuple[torch.nn.Module, Level]:
    """The module, and the level of its output. `onto` is where an `Hourglass` wants that to be."""
    if isinstance(layer, nn.Sequential):
        modules, onto = [], level if isinstance(layer, nn.Hourglass) else onto
        for place, child in enumerate(layer, 1):
            module, level = _convert(child, f"{name}.{place}", level, onto if place == len(layer) else None)
            modules.append(module)
        return spconv.SparseSequential(*modules), level
    if isinstance(layer, nn.Concat | nn.Residual):
        body, after = _convert(layer.children["body"], f"{name}.body", level, onto)
        shortcut = layer.children.get("shortcut")
        near = [] if shortcut is None else [_convert(shortcut, f"{name}.shortcut", level, None)[0]]
        return Branches(
            spconv.SparseSequential(body), spconv.SparseSequential(*near), isinstance(layer, nn.Residual)
        ), after
    if isinstance(layer, nn.Conv | nn.ConvTranspose | nn.MaxPool):
        module, level = _windowed(layer, name, level, onto)
    else:
        module = _rowwise(layer)
    for key, array in layer.weights.items():
        setattr(module, key, torch.nn.Parameter(filters(array)))
    return module, level


def _windowed(
    layer: nn.Function, name: str, level: Level, onto: Level | None
) -> tuple[torch.nn.Module, Level]:
    options, pool = layer.options, isinstance(layer, nn.MaxPool)
    size = options["kernel_size"] if pool else list(layer.weights["weight"].shape[:-2])
    channels, bias = () if pool else layer.weights["weight"].shape[-2:], "bias" in layer.weights
    stride, padding, dilation = options["stride"], options["padding"], options["dilation"]
    if options["taps"] is None and options.get("groups", 1) == 1:
        if isinstance(layer, nn.ConvTranspose):
            if level and onto == level[:-1]:
                return spconv.SparseInverseConv3d(*channels, size, bias=bias, indice_key=level[-1]), onto
        elif not pool and np.all(np.equal(stride, 1)) and not options["expand"]:
            key = f"{size} by {dilation} on {level}"
            return spconv.SubMConv3d(*channels, size, dilation=dilation, bias=bias, indice_key=key), level
        elif (options["expand"] and padding is not None) or (np.all(np.equal(size, stride)) and not padding):
            geometry, below = (size, stride, padding or 0, dilation), (*level, name)
            if pool:
                return spconv.SparseMaxPool3d(*geometry, indice_key=name), below
            return spconv.SparseConv3d(*channels, *geometry, bias=bias, indice_key=name), below
    raise ValueError(f"no module of spconv's writes to the sites that {layer!r} does")


def _rowwise(layer: nn.Layer) -> torch.nn.Module:
    if isinstance(layer, nn.ReLU):
        return torch.nn.ReLU()
    if isinstance(layer, nn.Linear):
        return torch.nn.Linear(*layer.weights["weight"].shape, bias="bias" in layer.weights)
    if isinstance(layer, nn.BatchNorm):
        norm = torch.nn.BatchNorm1d(len(layer.weights["weight"]), layer.options["eps"], layer._momentum)
        norm.running_mean, norm.running_var = filters(layer.buffers["mean"]), filters(layer.buffers["var"])
        return norm.train(layer.training)
    raise TypeError(f"there is no conversion of {type(layer).__name__} to spconv")
