"""Train a small U-Net to classify airborne points. Print its score, and save its weights and a picture.

    python examples/segment.py                                   # on simulated scenes
    python examples/segment.py train/*.laz --test test/*.laz     # on your own labelled files

It needs the [io] and [plot] extras.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import scenes
from tqdm import trange

import sparsearr as sa
from sparsearr import nn

NAMES = {2: "ground", 3: "low vegetation", 4: "medium vegetation", 5: "high vegetation", 6: "building"}
COLORS = {2: "#dcd0b4", 3: "#d3dd4e", 4: "#8cc152", 5: "#2f8f5b", 6: "#e0654a"}


def network(classes, seed=0):
    return nn.UNet(6, len(classes), (16, 32, 64), blocks=(2, 1, 2), seed=seed)


def features(points, attributes):
    """`(N, 6)` float32: height in the point's 10, 2 and 1 m columns, intensity, returns, and last return.

    Columns start at multiples of their size, and nothing else is shared between points. So a part of a survey
    that holds whole 10 m columns has the same features as it has within the survey.
    """
    points = np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.float64("nan"))
    columns = []
    for size in 10, 2, 1:
        lowest, column_of_point = sa.voxelize(points[:, :2], size, points[:, 2], reduce="min")
        columns.append(np.log1p(points[:, 2] - sa.devoxelize(lowest, column_of_point)[:, 0]))
    returns = np.fmax(attributes.get("number_of_returns", 1), 1)
    columns.append(np.log1p(np.fmax(attributes.get("intensity", 0), 0) / 256))  # for 8 bits or 16
    columns += [np.log(returns, dtype=np.float64), attributes.get("return_number", returns) >= returns]
    return np.nan_to_num(np.stack(np.broadcast_arrays(*columns), axis=1), posinf=0).astype(np.float32)


def prepare(name, points, attributes):
    """A cloud's finite points, their features and their class codes, sorted by x for quick cropping."""
    if "classification" not in attributes:
        raise ValueError(f"{name} has no labels: it needs a column named classification")
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    rows = rows[np.argsort(points[rows, 0], kind="stable")]
    codes = np.nan_to_num(attributes["classification"][rows]).astype(int)
    return np.asfortranarray(points[rows], float), features(points, attributes)[rows], codes


def crop(points, centre, rng, side=20):
    """The rows within a square around `centre`, turned at random, and their positions in its frame."""
    start, stop = np.searchsorted(points[:, 0], centre[0] + np.array([-side, side]) / 2**0.5)
    near = start + np.flatnonzero(abs(points[start:stop, 1] - centre[1]) < side / 2**0.5)
    x, y, z = (points[near] - centre + rng.random(3)).T
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
    inside = np.maximum(abs(turned.real), abs(turned.imag)) < side / 2
    return near[inside], np.column_stack([turned.real, turned.imag, z])[inside]


def train(net, clouds, classes, voxel_size, steps, rng):
    labels = [np.where(np.isin(codes, classes), np.searchsorted(classes, codes), -1) for *_, codes in clouds]
    labelled = [np.flatnonzero(label >= 0) for label in labels]
    sizes = np.array([len(rows) for rows in labelled])
    counts = np.bincount(np.concatenate(labels) + 1, minlength=len(classes) + 1)[1:]
    weight = np.float32(np.maximum(counts, 1) ** -0.5)  # rare classes count for more
    optimizer = nn.AdamW(net, nn.one_cycle(5e-3, steps))
    for _ in (bar := trange(steps, desc="training", unit="step")):
        crops = []
        for entry, i in enumerate(rng.choice(len(clouds), 3, p=sizes / sizes.sum())):
            points, values, _ = clouds[i]
            rows, positions = crop(points, points[rng.choice(labelled[i])], rng)
            crops.append((positions, values[rows], np.full(len(rows), entry), labels[i][rows]))
        positions, values, batch, truth = map(np.concatenate, zip(*crops, strict=True))

        x, voxel_of_point = sa.voxelize(positions, voxel_size, values, batch)
        y, net_pullback = net.vjp(x)
        logits, point_pullback = sa.devoxelize.vjp(y, voxel_of_point)
        loss, loss_pullback = sa.cross_entropy.vjp(logits, truth, weight=weight)
        _, grads = net_pullback(*point_pullback(*loss_pullback()), wrt="parameters")
        optimizer.step(grads)
        bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
    return net.eval()


def predict(net, points, values, classes, voxel_size):
    """Each point's class code."""
    x, voxel_of_point = sa.voxelize(points, voxel_size, values)
    return np.take(classes, sa.devoxelize(net(x), voxel_of_point).argmax(axis=1))


def report(predicted, truth, names):
    """Print the scores over the points whose true class is one of `names`."""
    scored = np.isin(truth, list(names))
    predicted, truth, ious = predicted[scored], truth[scored], []
    print(f"{'class':<22}{'points':>12}{'IoU':>8}")
    for code, name in names.items():
        said, real = predicted == code, truth == code
        ious.append((said & real).sum() / (said | real).sum() if (said | real).any() else np.nan)
        print(f"{code:>3} {name:<18}{real.sum():>12,}{ious[-1]:>8.3f}")
    print(f"accuracy {np.mean(predicted == truth):.2%}, mean IoU {np.nanmean(ious):.3f}")


def run(files, test, classes, voxel_size, steps, seed, out):
    if steps < 1 or seed < 0 or not 0 < voxel_size < np.inf:
        raise ValueError("--steps and --voxel-size must be positive, and --seed not negative")
    training, testing = ([prepare(path, *sa.read_points(path)) for path in paths] for paths in (files, test))
    if not files:
        training = [prepare("a scene", *scenes.square(200, 0, 160))]
        testing = testing or [prepare("a scene", *scenes.square(0, 0, 80))]
    found = np.unique(np.concatenate([codes for *_, codes in training]))
    classes = sorted(set(classes or found[found > 1].tolist()))  # in LAS, 0 and 1 mean unclassified
    if not classes:
        raise ValueError("the training files have no labels above 1; to learn 0 and 1, give --classes 0 1")
    for role, clouds in ("training", training), ("test", testing):
        if clouds and not any(np.isin(codes, classes).any() for *_, codes in clouds):
            raise ValueError(f"the {role} files have no point of the classes {classes}; see --classes")
    out.mkdir(parents=True, exist_ok=True)

    net = train(network(classes, seed), training, classes, voxel_size, steps, np.random.default_rng(seed))
    net.save(out / "weights.safetensors", {"classes": json.dumps(classes), "voxel_size": str(voxel_size)})

    print("On held-out points:" if testing else "On the training points (hold files out with --test):")
    clouds, names = testing or training, {code: NAMES.get(code, f"class {code}") for code in classes}
    predicted = [predict(net, points, values, classes, voxel_size) for points, values, _ in clouds]
    report(np.concatenate(predicted), np.concatenate([codes for *_, codes in clouds]), names)
    shown = np.argmax([np.isin(codes, classes).sum() for *_, codes in clouds])
    points, _, truth = clouds[shown]
    truth = np.where(np.isin(truth, classes), truth, -1)
    figure = sa.plot.compare(points, predicted[shown], truth, names=names, colors=COLORS, view="3d")
    figure.savefig(out / "picture.png")
    print(f"Saved weights.safetensors and picture.png in {out}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="labelled point files to train on")
    parser.add_argument("--test", nargs="+", default=[], metavar="FILE", help="files to score on")
    parser.add_argument("--classes", nargs="+", type=int, metavar="CODE", help="default: all above 1")
    parser.add_argument("--voxel-size", type=float, default=0.5, help="default: %(default)s metres")
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("build/segment"), help="default: %(default)s")
    try:
        run(**vars(parser.parse_args(arguments)))
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
