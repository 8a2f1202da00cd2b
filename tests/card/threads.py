"""How the CPU back end scales with threads. Every count must give the bits of one thread."""

import os
import sys
import timeit
from functools import partial

import numpy as np

import sparsearr as sa
from benchmarks import workloads
from sparsearr._cli.demo.net import net

COUNTS = 1, 2, 4, 8, 16


def main():
    scan = workloads.load_scan(os.environ.get("SPARSEARR_SCAN") or None)
    tensor = partial(workloads.tensor, scan.coords, scan.features)
    wide = partial(sa.nn.UNet, 3, 20, (32, 64, 128, 256), residual=True, blocks=2, decoder_blocks=2)

    def infer(network):
        return [network(tensor()).features]

    def train(network):
        y, pullback = network.vjp(tensor())
        return list(pullback(y.features)[1].values())

    calls = {
        "Net, forward": partial(infer, net()),
        "Net, forward and backward": partial(train, net()),
        "Wide U-Net, inference": partial(infer, wide().eval()),
        "Wide U-Net, training": partial(train, wide()),
    }
    print(f"{sa.get_num_threads()} usable CPUs. Input: {scan.description}. From coordinates, best of 3.")
    changed = 0
    for name, call in calls.items():
        for count in COUNTS:
            sa.set_num_threads(count)
            found, seconds = call(), min(timeit.repeat(call, number=1, repeat=3))
            if count == 1:
                expected, alone = found, seconds
            same = all(map(partial(np.array_equal, equal_nan=True), found, expected))
            changed += not same
            line = f"{name:<28}{count:>3} threads {1e3 * seconds:8.1f} ms {alone / seconds:6.2f}x"
            print(line + "  THE BITS CHANGED" * (not same))
    print(f"{changed} of {len(calls) * len(COUNTS)} runs changed a bit.")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
