"""Classify a survey of any size with a model that segment.py trained.

    python examples/classify.py build/segment/weights.safetensors survey/ classified/ --workers 4

Each LAS or LAZ file in the folder is copied with its new classification. If it stops, run it again to go on.
"""

import argparse
import contextlib
import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import segment
from safetensors import SafetensorError, safe_open

import sparsearr as sa


def absolute_features(points, attributes):
    """The features for weights from version 0.1, which learnt intensity on the sensor's own scale."""
    values = segment.features(points, attributes)
    values[:, 3] = np.nan_to_num(np.log1p(np.fmax(attributes.get("intensity", 0), 0) / 256), posinf=0)
    return values


def run(weights, survey, out, workers):
    files = sorted(path for path in survey.iterdir() if path.suffix.lower() in (".las", ".laz"))
    if not files:
        raise ValueError(f"{survey} has no LAS or LAZ files")
    try:
        with safe_open(weights, "numpy") as file:
            metadata = file.metadata()
        classes, voxel_size = (json.loads(metadata[key]) for key in ("classes", "voxel_size"))
        features = {"relative": segment.features, None: absolute_features}[metadata.get("intensity")]
    except (KeyError, SafetensorError, TypeError):
        raise ValueError(f"{weights} is not a model that segment.py saved") from None
    net = segment.network(classes).load(weights).eval()

    with ProcessPoolExecutor(workers) if workers > 1 else contextlib.nullcontext() as executor:
        sa.map_tiles(
            net,
            files,
            voxel_size,
            features,
            tile=(400, 400, None),  # the features look down whole columns, so height is not cut
            halo=net.halo + math.ceil(10 / voxel_size),  # and the widest column is 10 m
            align=net.align,
            executor=executor,
            out=out,
            classes=classes,
        )
    print(f"Classified {len(files)} files into {out}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights", type=Path, help="the file that segment.py saved")
    parser.add_argument("survey", type=Path, help="a folder of LAS or LAZ files")
    parser.add_argument("out", type=Path, help="the folder for the classified copies")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: %(default)s)")
    try:
        run(**vars(parser.parse_args(arguments)))
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
