"""Watches a network's layers at work: the grids that each one joins, its operations and its times."""

import copy
import time
from collections.abc import Callable
from typing import Any

import sparsearr as sa
from sparsearr import nn


class Probe(nn.Layer):
    """A layer that notes the grids `before` and `after` its last `vjp`, and the seconds of both passes."""

    before: sa.Grid
    after: sa.Grid

    def __init__(self, layer: nn.Layer, clock: Callable[[], float]) -> None:
        super().__init__()
        self.layer, self.weights, self.buffers, self._clock = layer, layer.weights, layer.buffers, clock
        self.forward_seconds = self.backward_seconds = 0.0

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Any]:
        start = self._clock()
        y, pullback = self.layer.vjp(x, **options)
        self.forward_seconds, self.before, self.after = self._clock() - start, x.grid, y.grid

        def timed(grad: Any, **chosen: Any) -> Any:
            start = self._clock()
            gradients = pullback(grad, **chosen)
            self.backward_seconds = self._clock() - start
            return gradients

        return y, timed

    @property
    def flops(self) -> int:
        """The multiplications and additions of a convolution's forward pass. Other layers count none."""
        if not isinstance(self.layer, nn.Conv | nn.ConvTranspose):
            return 0
        *size, inputs, outputs = self.weights["weight"].shape
        geometry = {name: self.layer.options[name] for name in ("stride", "padding", "dilation")}
        transposed = isinstance(self.layer, nn.ConvTranspose)
        kmap = sa.kernel_map(self.before, size, transposed=transposed, onto=self.after, **geometry)
        return 2 * kmap.num_pairs * inputs * outputs


def probed(layer: nn.Layer, clock: Callable[[], float] = time.perf_counter) -> tuple[nn.Layer, list[Probe]]:
    """A network on the same parameters with a probe round each leaf, and those probes in order."""
    if not layer.children:
        probe = Probe(layer, clock)
        return probe, [probe]
    inner = {name: probed(child, clock) for name, child in layer.children.items()}
    twin = copy.copy(layer)
    twin.children = {name: child for name, (child, _) in inner.items()}
    return twin, [probe for _, probes in inner.values() for probe in probes]
