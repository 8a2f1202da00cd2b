"""Made `segment-0.1/`, its argument, when run at commit a9c539d with `examples/` on the path.

The example trains and saves its whole network. All but a few channels start dead, and so stay zero, which
lets the file compress.
"""

import lzma
import shutil
import sys
import tempfile
from pathlib import Path

import classify
import laspy
import scenes
import segment


def mostly_dead(classes, seed=0, network=segment.network):
    net = network(classes, seed)
    for name, array in net.parameters().items():
        if not name.startswith("head"):
            array[..., 4:] = 0
        if array.ndim > 1:
            array[..., 6:, :] = 0
    return net


points, attributes = scenes.square(0, 20, 20)
las = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
las.x, las.y, las.z = points[::5].T
for name, values in attributes.items():
    las[name] = values[::5]

segment.network, folder = mostly_dead, Path(sys.argv[1])
with tempfile.TemporaryDirectory() as name:
    work = Path(name)
    las.write(work / "scene.laz")
    segment.main([str(work / "scene.laz"), "--steps", "150", "--out", name])
    classify.main([str(work / "weights.safetensors"), name, str(work / "out")])
    (folder / "weights.safetensors.xz").write_bytes(
        lzma.compress((work / "weights.safetensors").read_bytes())
    )
    shutil.copy(work / "out" / "scene.laz", folder / "classified.laz")
