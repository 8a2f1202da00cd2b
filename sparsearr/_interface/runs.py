"""Sets of sites as runs: stretches of consecutive sites along the last column. Image operations on those.

The `ends` of some runs are `(R, 2, 1 + D)` int64: each run's first site, and the site just past its last.
Runs are sorted, not empty, and do not overlap. Sites that differ only in the last column are on one line.

A step is `(2, 1 + D)` int64: the first and the last of some consecutive offsets. So a run plus a step is the
run of all the sites that those offsets reach from it.
"""

from typing import NamedTuple, Protocol

from .types import Array


class Runs(NamedTuple):
    """Run `r` holds sites `starts[r]` to `starts[r + 1] - 1`, of `size` in all."""

    ends: Array
    starts: Array  # int64
    size: int


class RunLengths(Protocol):
    def encode(self, sites: Array, order: Array, joined: bool = True) -> Array:
        """The ends of the runs of the distinct int32 `sites[order]`, which are sorted.

        Runs are as long as they can be, or without `joined` of one site each.
        """

    def widen(self, ends: Array, radius: int) -> Array:
        """The ends of the runs of all the sites within `radius` of these along a line."""

    def decode(self, runs: Runs, column: int) -> Array:
        """The int32 sites, run by run, with the last column moved to `column`."""

    def correlate(self, inputs: Runs, values: Array, outputs: Runs, weights: Array) -> Array:
        """`y[site] = sum of weights[j] * values[site + j - radius]` along each line, in order of `j`.

        `values` is `(inputs.size, C)`, float32 or float64, and the `2 * radius + 1` weights have its type.
        """

    def squared_distances(self, runs: Runs, squares: Array, spacing: float) -> Array:
        """One axis of a Euclidean distance transform, in time linear in the sites.

        Site `p` gets the least `squares[q] + (spacing * (p - q))**2` over the sites `q` of its run and the
        two just outside it, where `squares` counts as 0. `squares` is float64: all finite, or all infinite.
        """

    def label(self, runs: Runs, steps: Array) -> tuple[Array, int]:
        """Each site's int32 component, numbered from 1 in order of their first sites, and their number.

        A run is joined to those that it overlaps after any one of the `(K, 2, 1 + D)` steps.
        """
