"""The path of a 3-D detector, from points to rotated boxes.

    python examples/detect.py

It is UNTRAINED. The weights are random, so the boxes mean nothing: this shows how the calls fit together.
"""

import numpy as np
import scenes

import sparsearr as sa
from sparsearr import nn

VOXEL = (0.2, 0.2, 0.5)
CAR = (4.2, 1.8, 1.6)  # the anchor's length, width and height


def stage(inputs, outputs, rng):
    down = nn.Conv(inputs, outputs, 3, stride=2, expand=True, seed=rng)
    return nn.Sequential(down, nn.ReLU(), nn.Conv(outputs, outputs, seed=rng), nn.ReLU())


def detect(points, intensity, shape, rng):
    """`(N, 7)` boxes and their scores, best first, in a volume of `shape` voxels from the lowest corner."""
    corner = points.min(axis=0)
    features = np.column_stack([(points - corner) / 40, intensity / 1000]).astype(np.float32)
    grid, groups, counts, _ = sa.group_points(
        points, VOXEL, features, max_points=5, max_voxels=40_000, origin=corner, spatial_shape=shape
    )
    x = sa.SparseTensor(grid, groups.sum(axis=1) / counts[:, None].astype(np.float32))
    print(f"{len(points):,} points in {x}")

    backbone = nn.Sequential(nn.Conv(4, 16, seed=rng), nn.ReLU(), stage(16, 32, rng), stage(32, 32, rng))
    x = backbone(x)
    print(f"the backbone gives {x}")

    # Height folds into the channels, which makes an image from above.
    image = x.todense().reshape(1, *x.spatial_shape[:2], -1)
    print(f"the bird's-eye map has shape {image.shape}")
    hidden = rng.standard_normal((3, 3, image.shape[-1], 64), np.float32) * (9 * image.shape[-1]) ** -0.5
    last = rng.standard_normal((1, 1, 64, 8), np.float32) / 8
    image = sa.dense.conv(image, hidden, padding="SAME", relu=True, channels_last=True)
    head = sa.dense.conv(image, last, channels_last=True).reshape(-1, 8)

    # Each cell has one anchor, and the head gives its score, shift, scale and heading.
    logit, shift, scale, heading = np.split(head, [1, 4, 7], axis=1)
    cells = np.indices((*x.spatial_shape[:2], 1)).reshape(3, -1).T
    boxes = np.hstack([x.origin + (cells + 0.5) * x.voxel_size + shift, CAR * np.exp(scale), heading])
    scores = 1 / (1 + np.exp(-logit[:, 0]))
    kept = sa.detection.nms_rotated(boxes, scores, 0.1, pre_max_size=1000, post_max_size=50)
    print(f"rotated NMS keeps {len(kept)} of {len(boxes):,} boxes")
    return boxes[kept], scores[kept]


def main(side=40):
    points, attributes = scenes.square(0, 0, side)
    shape = (round(side / VOXEL[0]), round(side / VOXEL[1]), 32)
    boxes, scores = detect(points, attributes["intensity"], shape, np.random.default_rng(0))
    print("The network is untrained, so these best three (score, x, y, z, dx, dy, dz, heading) mean nothing:")
    print(np.array2string(np.column_stack([scores, boxes])[:3], precision=2, suppress_small=True))
    return boxes, scores


if __name__ == "__main__":
    main()
