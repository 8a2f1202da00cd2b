"""The command line: `python -m sparsearr demo [FILE]`."""

import argparse
import math
import os
import sys
from collections.abc import Sequence

import sparsearr as sa

from ._demo import clouds, run, street


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give the exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m sparsearr", description="Computing on sparse voxel data."
    )
    parser.add_argument("--version", action="version", version=f"sparsearr {sa.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    about = "voxelise a point cloud and time a deep sparse network on it, forward and backward"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a .npy or .npz file with a row for each point, x, y and z first (default: a simulated street)",
    )
    demo.add_argument(
        "--voxel-size", type=_length, default=0.1, metavar="SIZE", help="in the cloud's units (default: 0.1)"
    )
    demo.set_defaults(command=_demo)

    arguments = parser.parse_args(argv)
    try:
        status = arguments.command(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has left, as `head` does: keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except ValueError as error:
        print("sparsearr: error:", *str(error).splitlines(), file=sys.stderr)
        return 1


def _demo(arguments: argparse.Namespace) -> int:
    if arguments.file is None:
        run.run(street.simulate()[0], "a simulated street sweep", arguments.voxel_size)
    else:
        run.run(clouds.read_cloud(arguments.file), arguments.file, arguments.voxel_size)
    return 0


def _length(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


if __name__ == "__main__":
    sys.exit(main())
