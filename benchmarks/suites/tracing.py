"""What tracing costs: a U-Net's loss and gradients by `value_and_grad`, beside pullbacks chained by hand.

The network is `nn.UNet(3, 5)` on the scan's sites, with its maps cached, on one thread. The hand-chained side
calls each function's `.vjp`, tracks the batch norms' statistics, and drops each pullback once it has run.
Memory is the most that Python and NumPy held during a step, starting from an empty pool.
"""

import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np

import sparsearr as sa
from sparsearr import nn

from ..harness import Options, Row, check, compare, threads
from ..workloads import tensor

BY_HAND = "chained by hand"
CLASSES, LEVELS = 5, 3

Backward = Callable[[np.ndarray], np.ndarray]


class HandChained:
    """The same network, on a dictionary of its arrays."""

    def __init__(self, state: dict[str, np.ndarray]) -> None:
        self.state = {name: array.copy() for name, array in state.items()}
        self.grads: dict[str, np.ndarray] = {}
        self.steps: list[Backward] = []

    def apply(self, function: Callable, x: sa.SparseTensor, layer: str, **options: object) -> sa.SparseTensor:
        names = [name for name in (f"{layer}.weight", f"{layer}.bias") if name in self.state]
        y, pullback = function.vjp(x, *(self.state[name] for name in names), **options)
        wrt = None if self.steps else ("weight",)  # nothing needs the input's gradient

        def backward(grad: np.ndarray) -> np.ndarray:
            d_x, *others = pullback(grad, wrt)
            self.grads.update(zip(names, others, strict=False))
            return d_x

        self.steps.append(backward)
        return y

    def activate(self, x: sa.SparseTensor, block: str) -> sa.SparseTensor:
        (mean, var), rows = sa.batch_stats(x), len(x)
        for name, value in ("mean", mean), ("var", var * (rows / (rows - 1))):
            self.state[f"{block}.norm.{name}"] += 0.1 * (value - self.state[f"{block}.norm.{name}"])
        return self.apply(sa.relu, self.apply(sa.batch_norm, x, f"{block}.norm"), f"{block}.activation")

    def block(self, x: sa.SparseTensor, name: str, stride: int = 1) -> sa.SparseTensor:
        return self.activate(self.apply(sa.conv, x, f"{name}.conv", stride=stride), name)

    def level(self, x: sa.SparseTensor, prefix: str, below: int) -> sa.SparseTensor:
        x = self.block(self.block(x, f"{prefix}encode.0"), f"{prefix}encode.1")
        if not below:
            return x
        inner, d_skip = f"{prefix}deeper.body.conv.", []
        self.steps.append(lambda grad: grad + d_skip.pop())
        up = self.level(self.block(x, f"{inner}down", stride=2), inner, below - 1)
        up = self.activate(
            self.apply(sa.conv_transpose, up, f"{inner}up", stride=2, onto=x), f"{prefix}deeper.body"
        )
        x, split = sa.concatenate.vjp([x, up])
        del up

        def backward(grad: np.ndarray) -> np.ndarray:
            ((near, far),) = split(grad)
            d_skip.append(near)
            return far

        self.steps.append(backward)
        return self.block(x, f"{prefix}decode.0")

    def value_and_grad(self, x: sa.SparseTensor, labels: np.ndarray) -> tuple[np.ndarray, dict]:
        self.grads = {}
        loss, pullback = sa.cross_entropy.vjp(
            self.apply(sa.linear, self.level(x, "", LEVELS - 1), "head"), labels
        )
        (grad,) = pullback()
        del pullback
        while self.steps:
            grad = self.steps.pop()(grad)
        return loss, self.grads


def _peak_mib(step: Callable[[], object]) -> float:
    sa.empty_cache()
    tracemalloc.start()
    try:
        step()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def step(options: Options) -> Iterator[Row]:
    x = tensor(options.scan.coords, options.scan.features, options.scan.shape)
    labels, network = np.random.default_rng(0).integers(CLASSES, size=len(x)), nn.UNet(3, CLASSES)
    chained = HandChained(network.state())

    def ours() -> tuple[np.ndarray, dict]:
        return sa.value_and_grad(lambda network: sa.cross_entropy(network(x), labels))(network)

    def theirs() -> tuple[np.ndarray, dict]:
        return chained.value_and_grad(x, labels)

    name = f"U-Net loss and gradients, {len(x):,} sites"
    with threads(1):
        (loss, grads), (their_loss, their_grads) = ours(), theirs()
        check(f"{name}, loss", loss, their_loss)
        for key, grad in grads.items():
            check(f"{name}, gradient of {key}", grad, their_grads[key], 1e-2)
        memory = Row(f"{name}, memory", 1, _peak_mib(ours), BY_HAND, _peak_mib(theirs), 1 / 1.05, "MiB")
    yield from compare(name, options, ours, {BY_HAND: theirs}, targets={BY_HAND: 1 / 1.03})
    yield memory


PARTS = [step]
