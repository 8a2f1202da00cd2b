"""Net and Net2, the networks of the demo and the benchmarks, built on the public functions alone."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

import sparsearr as sa

Kind = Literal["conv", "down", "up"]
Array = Any  # NumPy's or CuPy's

# For each kind, the kernel's size and roughly how many of its taps find a site in a LiDAR scan.
_KERNELS = {"conv": (3, 9), "down": (2, 2), "up": (2, 1)}


class Norm(NamedTuple):
    """Batch norm with fixed statistics."""

    weight: Array
    bias: Array
    mean: Array
    var: Array


class Stage(NamedTuple):
    """A convolution without bias and then, if there is a `norm`, batch norm and ReLU.

    A "conv" is 3x3x3 on the same sites, a "down" is 2x2x2 with stride 2, and an "up" is the transpose of
    that, onto the sites of the level above. `level` is the output's: 1 is the finest.
    """

    kind: Kind
    level: int
    weight: Array
    norm: Norm | None = None
    tf32: bool = False

    @property
    def name(self) -> str:
        inputs, outputs = self.weight.shape[-2:]
        return f"{self.kind} {inputs} to {outputs}" + (", norm, ReLU" if self.norm else "")

    def flops(self, before: sa.Grid, after: sa.Grid) -> int:
        """The multiplications and additions of the forward convolution between these grids."""
        if self.kind == "conv":
            kmap = sa.kernel_map(before, 3)
        else:
            kmap = sa.kernel_map(before if self.kind == "down" else after, 2, **_DOWN)
        return 2 * kmap.num_pairs * self.weight.shape[-2] * self.weight.shape[-1]

    def steps(self, grids: dict[int, sa.Grid]) -> list[tuple[Any, tuple[Array, ...], dict[str, Any]]]:
        """Each function to apply in turn, with its parameters and options. `grids` is by level."""
        steps: list[tuple[Any, tuple[Array, ...], dict[str, Any]]]
        if self.kind == "up":
            onto = grids[self.level]
            steps = [(sa.conv_transpose, (self.weight,), {"stride": 2, "padding": 0, "onto": onto})]
        else:
            steps = [(sa.conv, (self.weight,), _DOWN if self.kind == "down" else {})]
        if self.tf32:
            steps = [(function, weight, options | {"tf32": True}) for function, weight, options in steps]
        if norm := self.norm:
            steps.append((sa.batch_norm, (norm.weight, norm.bias), {"mean": norm.mean, "var": norm.var}))
            steps.append((sa.relu, (), {}))
        return steps


_DOWN: dict[str, Any] = {"stride": 2, "padding": 0, "expand": True}

Pullback = Callable[..., tuple[Array, list[list[Array]]]]


def net(like: sa.SparseTensor, seed: int = 0) -> list[Stage]:
    """Seven levels down and two back up, with weights that suit the channels, type and device of `like`."""
    layout: list[tuple[Kind, int, int, bool]] = []
    for level, channels in enumerate(range(64, 257, 32), start=1):
        layout += [("conv", level, channels, False), ("conv", level, channels, level >= 6)]
        if level < 7:
            layout.append(("down", level + 1, channels, False))
    return _stages([*layout, ("up", 6, 128, True), ("up", 5, 64, False)], like, seed)


def net2(like: sa.SparseTensor, seed: int = 0) -> list[Stage]:
    """Two wide convolutions on the same sites, with weights as for `net`."""
    return _stages([("conv", 1, 128, False)] * 2, like, seed)


def forward(stages: Sequence[Stage], x: sa.SparseTensor) -> sa.SparseTensor:
    """The output alone. Each activation, and each level's maps, are freed after their last use.

    A grid owns its maps and the grids made from it, so this clears the cache of `x.grid` on the way down.
    """
    revisited = {stage.level for stage in stages if stage.kind == "up"}
    grids: dict[int, sa.Grid] = {}
    for stage in stages:
        above = x.grid
        for function, parameters, options in stage.steps(grids):
            x = function(x, *parameters, **options)
        if stage.kind == "down" and stage.level - 1 in revisited:
            grids[stage.level - 1] = above
        elif stage.kind == "down":
            above.clear_cache()
    return x


def vjp(
    stages: Sequence[Stage], x: sa.SparseTensor, after_stage: Callable[[sa.Grid], None] = lambda grid: None
) -> tuple[sa.SparseTensor, Pullback]:
    """The output and its pullback, which gives the input's gradient and a list of gradients for each stage.

    Those are the convolution's weight's, then the norm's weight's and bias's. `after_stage` is told the
    output's grid as each stage ends, and the pullback takes a like function with no argument.
    """
    grids = {1: x.grid}
    tape: list[list[tuple[Any, int]]] = []
    for stage in stages:
        tape.append([])
        for function, parameters, options in stage.steps(grids):
            x, step_pullback = function.vjp(x, *parameters, **options)
            tape[-1].append((step_pullback, len(parameters)))
        grids[stage.level] = x.grid
        after_stage(x.grid)

    def pullback(
        grad: Array, after_stage: Callable[[], None] = lambda: None
    ) -> tuple[Array, list[list[Array]]]:
        grads: list[list[Array]] = []
        for steps in reversed(tape):
            grads.append([])
            for step_pullback, count in reversed(steps):
                grad, *rest = step_pullback(grad)
                grads[-1][:0] = rest[:count]
            after_stage()
        return grad, grads[::-1]

    return x, pullback


def _stages(layout: list[tuple[Kind, int, int, bool]], like: sa.SparseTensor, seed: int) -> list[Stage]:
    """Stages from (kind, level, channels, has a norm), with weights that keep the activations' scale."""
    rng = np.random.default_rng(seed)
    inputs = like.features.shape[1]
    stages = []
    for kind, level, outputs, normed in layout:
        size, found = _KERNELS[kind]
        weight = rng.standard_normal((size, size, size, inputs, outputs), np.float32)
        weight *= (found * inputs) ** -0.5
        norm = None
        if normed:
            norm = Norm(*(_beside(like, rng.uniform(-0.2, 0.2, outputs) + mid) for mid in (1, 0, 0, 1)))
        stages.append(Stage(kind, level, _beside(like, weight), norm))
        inputs = outputs
    return stages


def _beside(x: sa.SparseTensor, array: np.ndarray) -> Array:
    """An array on the device of `x`, in the type that its sums are taken in."""
    row = array.reshape(1, -1).astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)
    return sa.SparseTensor([[0]], row).to(x.device).features.reshape(array.shape)
