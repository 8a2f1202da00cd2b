"""Tiled inference on simulated surveys of 5 and 50 million points: time, memory, and two workers beside one.

Each run is a new process that does what `examples/classify.py` does: LAZ files in, classified LAZ files out.
"""

import hashlib
import multiprocessing
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from typing import NamedTuple

import laspy
import numpy as np

import sparsearr as sa

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.append(str(EXAMPLES))

import classify  # noqa: E402
import scenes  # noqa: E402
import segment  # noqa: E402

from ..fresh import STATUS  # noqa: E402
from ..harness import Options, Row, check  # noqa: E402

CLASSES = [2, 3, 4, 5, 6]
_CORNER = 770_000, 6_277_000
_FILE_SIDE = 265  # metres, for about 1.25 million points


class _Run(NamedTuple):
    seconds: float
    mebibytes: float
    digest: str


def _write_survey(folder: Path, across: int, along: int) -> int:
    folder.mkdir()
    count = 0
    for i, j in np.ndindex(across, along):
        points, attributes = scenes.square(
            _CORNER[0] + i * _FILE_SIDE, _CORNER[1] + j * _FILE_SIDE, _FILE_SIDE
        )
        header = laspy.LasHeader(point_format=6)
        header.scales, header.offsets = [0.01] * 3, [*_CORNER, 0]
        las = laspy.LasData(header)
        las.xyz = points
        for name, values in attributes.items():
            las[name] = values
        las.write(folder / f"{i}_{j}.laz")
        count += len(points)
    return count


def _classify(weights: Path, survey: Path, out: Path, workers: int) -> _Run:
    """In a process of its own, with one thread for each worker."""
    sa.set_num_threads(workers)
    start = time.perf_counter()
    classify.run(weights, survey, out, workers)
    seconds, digest = time.perf_counter() - start, hashlib.sha256()
    peaks = int(re.findall(r"VmHWM:\s*(\d+)", STATUS.read_text())[0]), getrusage(RUSAGE_CHILDREN).ru_maxrss
    for path in sorted(out.glob("*.laz")):
        digest.update(path.read_bytes())
    return _Run(seconds, max(peaks) / 1024, digest.hexdigest())


def _fresh(weights: Path, survey: Path, workers: int) -> _Run:
    out = survey.with_name(f"{survey.name}-classified")
    shutil.rmtree(out, ignore_errors=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_classify, weights, survey, out, workers).result()


def _check(net: sa.nn.Layer, survey: Path) -> None:
    """The classes of the last run, beside those of one call on the merged files."""
    files = sorted(survey.iterdir())
    clouds = [sa.read_points(file) for file in files]
    points = np.concatenate([points for points, _ in clouds])
    attributes = {name: np.concatenate([kept[name] for _, kept in clouds]) for name in clouds[0][1]}
    want = segment.predict(net, points, segment.features(points, attributes), CLASSES, 0.5)
    out = survey.with_name(f"{survey.name}-classified")
    got = np.concatenate([sa.read_points(out / file.name)[1]["classification"] for file in files])
    check("the tiled classes", got, want, 0)


def survey(options: Options) -> Iterator[Row]:
    if not STATUS.exists():
        print("Tiling is left out: its memory is read from Linux's /proc.")
        return
    with tempfile.TemporaryDirectory() as name:
        small, large, weights = (Path(name, part) for part in ("small", "large", "weights.safetensors"))
        net = segment.network(CLASSES).eval()
        net.save(weights, {"classes": str(CLASSES), "voxel_size": "0.5", "intensity": "relative"})
        few, many = _write_survey(small, 2, 2), _write_survey(large, 5, 8)
        short = min(_fresh(weights, small, 1) for _ in range(2))  # the first may compile
        _check(net, small)
        one = _fresh(weights, large, 1)
        two = _fresh(weights, large, 2) if max(options.threads) > 1 else None

    sizes = f"{few / 1e6:.1f} million", f"{many / 1e6:.1f} million"
    yield Row(
        f"Time, {sizes[1]} points", 1, one.seconds, f"{sizes[0]}, times 11", 11 * short.seconds, 1.0, "s"
    )
    yield Row(f"Peak memory, {sizes[1]} points", 1, one.mebibytes, "2 GB", 2e9 / 2**20, 1.0, "MiB")
    yield Row(f"Peak memory, {sizes[1]} points", 1, one.mebibytes, sizes[0], short.mebibytes, None, "MiB")
    if two is not None:
        check("the files of two workers", two.digest == one.digest, True, 0)
        yield Row(
            f"Time, {sizes[1]} points, two workers", 2, two.seconds, "one worker", one.seconds, 1.6, "s"
        )
        yield Row("Peak memory of a process, two workers", 2, two.mebibytes, "2 GB", 2e9 / 2**20, 1.0, "MiB")
        rates = [f"{round(many / run.seconds, -3):,.0f} points/s" for run in (two, one)]
        minutes = [1e9 / many * run.seconds / 60 for run in (two, one)]
        yield Row(
            f"A billion points at {rates[0]}",
            2,
            minutes[0],
            f"one worker, {rates[1]}",
            minutes[1],
            None,
            "min",
        )


PARTS = [survey]
