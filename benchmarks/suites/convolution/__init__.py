"""Sparse convolution on the CPU: whole networks, the map, single layers, memory and start-up.

docs/benchmarks.md says what each part measures.
"""

from ._layers import avx2, bfloat16, layers, maps, room_layer, small
from ._networks import networks, room_network, scaling
from ._processes import memory, startup

PARTS = [networks, scaling, maps, layers, avx2, bfloat16, small, room_network, room_layer, memory, startup]
