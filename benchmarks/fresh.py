"""Measurements that need a new process. That process imports only the library that it measures."""

import json
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

STATUS = Path("/proc/self/status")


def call(function: Any, *args: object, **environment: str) -> tuple[float, Any]:
    """Call a module's function in a new process on one thread: its seconds of life, and the result."""
    names = ("SPARSEARR_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((function, args)),
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(names, "1") | environment,
        cwd=Path(__file__).parent.parent,
        check=True,
    )
    return time.perf_counter() - start, json.loads(process.stdout.splitlines()[-1])


def first_conv(coords: Any, features: Any, shape: Any, weight: Any) -> list[float]:
    """One convolution from nothing: its sum for each channel."""
    import sparsearr as sa

    y = sa.conv(sa.SparseTensor(coords, features, spatial_shape=shape), weight)
    return y.features.sum(axis=0, dtype="float64").tolist()


def our_memory(network: Any, coords: Any, features: Any, shape: Any) -> tuple[float, float]:
    import sparsearr as sa

    return _peak(lambda n: network(sa.SparseTensor(coords[:n], features[:n], spatial_shape=shape)))


def spconv_memory(network: Any, coords: Any, features: Any) -> tuple[float, float]:
    from . import spconv_peer

    sites = spconv_peer.indices(coords)
    measured = _peak(lambda n: network.forward(sites[:n], features[:n]))
    if "sparsearr" in sys.modules:
        sys.exit("sparsearr was loaded, and would count towards spconv's memory")
    return measured


def _peak(forward: Any) -> tuple[float, float]:
    """The peak resident MiB of the process, and how much of that `forward` on all rows added."""
    forward(1000)  # loads the code
    before = _resident("VmRSS")
    forward(None)
    peak = _resident("VmHWM")
    return peak, peak - before


def _resident(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", STATUS.read_text())[0]) / 1024


if __name__ == "__main__":
    called, arguments = pickle.load(sys.stdin.buffer)
    print(json.dumps(called(*arguments)))
