"""The command line: `python -m sparsearr` with `demo [FILE]`, `check`, `compile` or `run SCRIPT`."""

import argparse
import math
import os
import sys
from collections.abc import Sequence

import sparsearr as sa

from .._core import backends
from .._io.points import SUFFIXES
from .check.entries import FLOATS
from .check.run import check
from .compile import compile_kernels
from .demo import clouds, run, street
from .script import run_script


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
        help=f"a point cloud: {', '.join(SUFFIXES)} (default: a simulated street)",
    )
    demo.add_argument(
        "--columns", metavar="NAMES", help="those of a raw or headerless file, such as x,y,z,intensity"
    )
    demo.add_argument(
        "--voxel-size", type=_length, default=0.1, metavar="SIZE", help="in the cloud's units (default: 0.1)"
    )
    demo.add_argument("--device", default="cpu", help="cpu, cuda, cuda:1 and so on (default: cpu)")
    demo.set_defaults(command=_demo)

    about = "list the versions and devices, and compare each GPU operation with the CPU's"
    checker = commands.add_parser("check", help=about, description=about)
    checker.add_argument(
        "--device", help="cpu, cuda, cuda:1 and so on; fail if it is absent (default: cuda, if there is one)"
    )
    checker.add_argument("--only", default="", metavar="TEXT", help="the operations whose names hold this")
    checker.set_defaults(command=lambda arguments: 0 if check(arguments.device, arguments.only) else 1)

    about = "compile the CPU's kernels into the cache now, as for a container image or a cluster"
    compiler = commands.add_parser("compile", help=about, description=about)
    compiler.add_argument(
        "--dtype",
        nargs="+",
        choices=FLOATS,
        default=["float32"],
        metavar="TYPE",
        help=f"the types of features, among {', '.join(FLOATS)} (default: float32)",
    )
    compiler.add_argument("--only", default="", metavar="TEXT", help="the families whose names hold this")
    compiler.set_defaults(command=_compile)

    about = "run a script that imports spconv or MinkowskiEngine, with sparsearr in their place"
    runner = commands.add_parser("run", help=about, description=about, usage="%(prog)s SCRIPT [ARGS ...]")
    runner.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and its own arguments")
    runner.set_defaults(command=lambda arguments: run_script(arguments.script))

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
    try:
        backend = backends.named(arguments.device)
    except (ImportError, RuntimeError) as error:  # no CuPy, or no device
        raise ValueError(error) from error
    if arguments.file is None:
        if arguments.columns is not None:
            raise ValueError("--columns names the columns of a FILE, but none was given")
        run.run(street.simulate()[0], "a simulated street sweep", arguments.voxel_size, backend)
    else:
        points = clouds.read_cloud(arguments.file, arguments.columns)
        run.run(points, arguments.file, arguments.voxel_size, backend)
    return 0


def _compile(arguments: argparse.Namespace) -> int:
    compile_kernels(arguments.dtype, arguments.only)
    return 0


def _length(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")
