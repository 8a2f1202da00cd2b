"""Train a centre-heatmap detector to find cars in simulated scans, and score it on new scenes.

python examples/detect.py
"""

import argparse

import numpy as np
import scenes

import sparsearr as sa
from sparsearr import nn

VOXEL = (0.25, 0.25, 0.4)  # two strides make these into cells of 1 m
LEVELS = 8  # of voxels; what is higher above the ground is left out
CAR = (4.2, 1.8, 1.6)  # a usual length, width and height


class Detector(nn.Layer):
    """For each cell of a bird's-eye map: the logit that a car is centred there, and the code of its box."""

    def __init__(self, rng):
        super().__init__()

        def block(layer, inputs, outputs, *size, **options):
            first = layer(inputs, outputs, *size, bias=False, seed=rng, **options)
            return nn.Sequential(first, nn.BatchNorm(outputs), nn.ReLU())

        self.backbone = nn.Sequential(
            block(nn.Conv, 4, 16, stride=2, expand=True),
            block(nn.Conv, 16, 16),
            block(nn.Conv, 16, 32, stride=2, expand=True),
        )
        self.neck = nn.Sequential(block(nn.DenseConv, 64, 32, (3, 3)), block(nn.DenseConv, 32, 32, (3, 3)))
        self.heat, self.box = nn.Linear(32, 1, seed=rng), nn.Linear(32, 7, seed=rng)
        self.heat.weights["bias"][:] = -4  # most cells are empty

    def forward(self, x):
        x = self.backbone(x)
        image = sa.todense(x).reshape(1, *x.spatial_shape[:2], -1)  # height folds into the channels
        cells = self.neck(image)[0]
        return self.heat(cells)[..., 0], self.box(cells)


def scene(rng, side):
    """A square from anywhere in the town: voxels and true boxes, from its corner and the ground."""
    corner = rng.uniform(0, 1e6, 2)
    points, attributes = scenes.square(*corner, side, cars=True)
    lowest, column_of_point = sa.voxelize(points[:, :2], 5, points[:, 2], reduce="min")
    points -= np.column_stack([np.tile(corner, (len(points), 1)), sa.devoxelize(lowest, column_of_point)])

    values = np.column_stack([points / VOXEL % 1, attributes["intensity"] / 1000]).astype(np.float32)
    shape = (*np.ceil(np.divide(side, VOXEL[:2])).astype(int), LEVELS)
    grid, groups, counts, _ = sa.group_points(points, VOXEL, values, max_points=5, spatial_shape=shape)
    x = sa.SparseTensor(grid, groups.sum(axis=1) / counts[:, None].astype(np.float32))
    cars = scenes.car_boxes(*corner, side)
    cars[:, :2] -= corner
    return x, cars


def encode(cars, shape):
    """What the network should give: a bump of heat on each car, and in each cell the nearest car's code."""
    heat, codes = np.zeros(shape, np.float32), np.zeros((*shape, 7), np.float32)
    cells = np.moveaxis(np.indices(shape), 0, -1) + 0.5
    for x, y, _, *size, heading in cars:
        shift = (x, y) - cells
        bump = np.exp(-np.sum(shift**2, axis=-1) / 2)
        nearest = bump > np.maximum(heat, 0.01)
        heat[nearest], codes[nearest, :2] = bump[nearest], shift[nearest]
        # The angle is doubled, as a box is the same after half a turn.
        codes[nearest, 2:] = *np.log(np.divide(size, CAR)), np.cos(2 * heading), np.sin(2 * heading)
    return heat, codes


def decode(heat, codes):
    """The `(N, 7)` boxes of the hot cells and their scores, best first, with one box for each car."""
    hot = heat > 0.5
    shift, scale, cos, sin = np.split(codes[hot], [2, 5, 6], axis=1)
    size = CAR * np.exp(scale)
    boxes = np.hstack([np.argwhere(hot) + 0.5 + shift, size[:, 2:] / 2, size, np.arctan2(sin, cos) / 2])
    kept = sa.detection.nms_rotated(boxes, heat[hot], 0.1)
    return boxes[kept], heat[hot][kept]


def loss_of(net, x, cars):
    """A focal loss on the heat, which discounts cells that are nearly right, plus L1 on the cars' codes."""
    logits, codes = net(x)
    heat, true_codes = encode(cars, logits.shape)
    cross_entropy = np.logaddexp(0, logits) - heat * logits
    focal = (sa.sigmoid(logits) - heat) ** 2 * cross_entropy
    l1 = heat**2 * np.abs(codes - true_codes).mean(axis=-1)
    return np.sum(focal + l1) / max(len(cars), 1)


def train(net, examples, steps, rng):
    optimizer = nn.AdamW(net, nn.one_cycle(1e-2, steps))
    for step in range(1, steps + 1):
        loss, grads = sa.value_and_grad(loss_of)(net, *examples[rng.integers(len(examples))])
        grads, _ = nn.clip_grad_norm(grads, 5.0)
        optimizer.step(grads)
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss:.3f}", flush=True)
    return net.eval()


def predict(net, x):
    logits, codes = net(x)
    return decode(sa.sigmoid(logits), codes)


def report(predicted, truth):
    """Print the scores. A car is found if, seen from above, a box has an IoU of over 0.5 with it."""
    overlaps = map(sa.detection.boxes_iou_bev, truth, predicted)
    found = sum((iou > 0.5).any(axis=1).sum() for iou in overlaps)
    cars, boxes = sum(map(len, truth)), sum(map(len, predicted))
    print(f"In {len(truth)} new scenes, {boxes} boxes find {found} of {cars} cars:")
    print(f"recall {found / max(cars, 1):.1%}, precision {found / max(boxes, 1):.1%}")


def main(side=40, steps=1000, seed=0):
    """Train, score, and give the first new scene's boxes and scores."""
    rng = np.random.default_rng(seed)
    net = train(Detector(rng), [scene(rng, side) for _ in range(1 + steps // 8)], steps, rng)
    unseen, truth = zip(*(scene(rng, side) for _ in range(40)), strict=True)
    results = [predict(net, x) for x in unseen]
    report([boxes for boxes, _ in results], truth)
    boxes, scores = results[0]
    print("The first scene's best boxes (score, x, y, z, length, width, height, heading):")
    print(np.array2string(np.column_stack([scores, boxes])[:3], precision=2, suppress_small=True))
    return boxes, scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be positive, and --seed not negative")
    main(**vars(options))
