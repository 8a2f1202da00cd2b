"""Train a small U-Net to classify airborne points. Print its score, and save its weights and a picture.

    python examples/segment.py                                   # on simulated scenes
    python examples/segment.py train/*.laz --test test/*.laz     # on your own labelled files

If it stops, run it again to go on. It needs the [io] and [plot] extras.
"""

import argparse
import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import scenes
from tqdm import trange

import sparsearr as sa
from sparsearr import nn

NAMES = {2: "ground", 3: "low vegetation", 4: "medium vegetation", 5: "high vegetation", 6: "building"}
COLORS = {2: "#dcd0b4", 3: "#d3dd4e", 4: "#8cc152", 5: "#2f8f5b", 6: "#e0654a"}
OPTIONAL = "intensity", "number_of_returns", "return_number"  # the attributes that are used where present
SAVE_EVERY = 100  # steps


def network(classes, seed=0):
    return nn.UNet(6, len(classes), (16, 32, 64), blocks=(2, 1, 2), seed=seed)


def features(points, attributes):
    """`(N, 6)` float32: height in the point's 10, 2 and 1 m columns, brightness, returns, and last return.

    Brightness is relative to the 10 m column's mean intensity, so a sensor's scale drops out. Columns start
    at multiples of their size, and nothing else is shared between points. So a part of a survey that holds
    whole 10 m columns has the same features as it has within the survey.
    """
    points = np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.float64("nan"))

    def in_column(size, values, reduce):
        columns, column_of_point = sa.voxelize(points[:, :2], size, values, reduce=reduce)
        return sa.devoxelize(columns, column_of_point)[:, 0]

    z = points[:, 2]
    heights = [np.log1p(z - in_column(size, z, "min")) for size in (10, 2, 1)]
    intensity = np.nan_to_num(np.fmax(attributes.get("intensity", 0), np.zeros(len(z))), posinf=0)
    mean = in_column(10, intensity, "mean")
    brightness = np.log2(1 + np.divide(intensity, mean, out=np.ones(len(z)), where=mean > 0)) - 1
    returns = np.fmax(attributes.get("number_of_returns", 1), np.ones(len(z)))
    last = attributes.get("return_number", returns) >= returns
    values = np.column_stack([*heights, brightness, np.log(returns), last])
    return np.nan_to_num(values, posinf=0).astype(np.float32)


def prepare(name, points, attributes):
    """A cloud's finite points, their attributes and their class codes, sorted by x for quick cropping."""
    if "classification" not in attributes:
        raise ValueError(f"{name} has no labels: it needs a column named classification")
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    rows = rows[np.argsort(points[rows, 0], kind="stable")]
    used = {key: attributes[key][rows] for key in OPTIONAL if key in attributes}
    codes = np.nan_to_num(attributes["classification"][rows]).astype(int)
    return np.asfortranarray(points[rows], float), used, codes


def crop(points, attributes, labels, centre, rng, side=20):
    """The positions, features and labels in a square around one row, as another survey might have them."""
    middle, reach = points[centre], 0.8 * side
    rows = np.arange(*np.searchsorted(points[:, 0], [middle[0] - reach, middle[0] + reach]))
    rows = rows[abs(points[rows, 1] - middle[1]) < reach]
    rows = rows[(rng.random(len(rows)) < 2 ** rng.uniform(-4, 3)) | (rows == centre)]  # sparser
    x, y, z = (points[rows] - middle + rng.random(3)).T
    z = z + x * rng.normal(0, 0.2) * (rng.random() < 0.3)  # on a slope
    plan = (x + rng.choice([1j, -1j]) * y) * np.exp(2j * np.pi * rng.random())  # mirrored and turned
    plan *= rng.uniform(0.9, 1.1)  # and stretched
    inside = np.maximum(abs(plan.real), abs(plan.imag)) < side / 2
    rows, positions = rows[inside], np.column_stack([plan.real, plan.imag, z])[inside]
    kept = OPTIONAL[:1] * (rng.random() < 0.7) + OPTIONAL[1:] * (rng.random() < 0.85)  # from a plainer sensor
    recorded = {key: values[rows] for key, values in attributes.items() if key in kept}
    return positions, features(positions, recorded), labels[rows]


def loss_of(net, crops, voxel_size, weight):
    """The cross-entropy over the points of a batch of crops."""
    positions, values, labels = map(np.concatenate, zip(*crops, strict=True))
    batch = np.repeat(range(len(crops)), [len(part) for part, *_ in crops])
    x, voxel_of_point = sa.voxelize(positions, voxel_size, values, batch)
    return sa.cross_entropy(sa.devoxelize(net(x), voxel_of_point), labels, weight=weight)


def train(net, clouds, classes, voxel_size, steps, seed, checkpoints):
    labels = [np.where(np.isin(codes, classes), np.searchsorted(classes, codes), -1) for *_, codes in clouds]
    labelled = [np.flatnonzero(label >= 0) for label in labels]
    sizes = np.array([len(rows) for rows in labelled])
    counts = np.bincount(np.concatenate(labels) + 1, minlength=len(classes) + 1)[1:]
    weight = np.float32(np.maximum(counts, 1) ** -0.5)  # rare classes count for more

    optimizer = nn.AdamW(net, nn.one_cycle(5e-3, steps))
    done = resume(net, optimizer, checkpoints)
    for step in (bar := trange(done + 1, steps + 1, initial=done, total=steps, desc="training", unit="step")):
        rng = np.random.default_rng([seed, step])  # so that a resumed run draws the same crops
        chosen = rng.choice(len(clouds), 3, p=sizes / sizes.sum())
        crops = [crop(*clouds[i][:2], labels[i], rng.choice(labelled[i]), rng) for i in chosen]

        loss, grads = sa.value_and_grad(loss_of)(net, crops, voxel_size, weight)
        grads, _ = nn.clip_grad_norm(grads, 1.0)
        optimizer.step(grads)

        bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        if step % SAVE_EVERY == 0:
            save(net, optimizer, checkpoints, step)
    return net.eval()


def save(net, optimizer, folder, step):
    """The network's file comes last and the older pair goes after it, so a whole pair outlives any crash."""
    older = [path for path in folder.iterdir() if not path.name.startswith(f"{step}.")]
    optimizer.save(folder / f"{step}.optimizer.safetensors")
    net.save(folder / f"{step}.net.safetensors")
    for path in older:
        path.unlink()


def resume(net, optimizer, folder):
    """Load the latest checkpoint, if there is one, and give the number of steps that it had taken."""
    step = max((int(path.name.split(".")[0]) for path in folder.glob("*.net.safetensors")), default=0)
    if step:
        net.load(folder / f"{step}.net.safetensors")
        optimizer.load(folder / f"{step}.optimizer.safetensors")
    return step


def fingerprint(clouds, *settings):
    """A name for a run, so that it never resumes from another's checkpoint."""
    digest = hashlib.sha256(repr(settings).encode())
    for points, attributes, codes in clouds:
        for array in points, *attributes.values(), codes:
            digest.update(array.tobytes())
    return digest.hexdigest()[:12]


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
    checkpoints = out / f"unfinished-{fingerprint(training, classes, voxel_size, steps, seed)}"
    checkpoints.mkdir(parents=True, exist_ok=True)

    net = train(network(classes, seed), training, classes, voxel_size, steps, seed, checkpoints)
    metadata = {"classes": json.dumps(classes), "voxel_size": str(voxel_size), "intensity": "relative"}
    net.save(out / "weights.safetensors", metadata)
    shutil.rmtree(checkpoints)

    print("On held-out points:" if testing else "On the training points (hold files out with --test):")
    clouds, names = testing or training, {code: NAMES.get(code, f"class {code}") for code in classes}
    predicted = [predict(net, xyz, features(xyz, used), classes, voxel_size) for xyz, used, _ in clouds]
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
