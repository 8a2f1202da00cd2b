"""Sparse convolution on the CPU: spconv's benchmark network, the map, memory and start-up.

docs/benchmarks.md says what each part measures.
"""

from ._maps import maps
from ._net import net
from ._processes import memory, startup

PARTS = [net, maps, memory, startup]
