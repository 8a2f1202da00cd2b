"""The benchmark's command line."""

import argparse
import importlib
import os
import pkgutil
import sys
import time

from . import suites

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
GPU_SUITE, EITHER_SUITE = "gpu", "peak"
# These do not use the scan.
OWN_INPUT = ("csr", "dense", "detection", "ndimage", "sampling", "sorting", "tiles", "training")
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time sparsearr and its peers.")
    parser.add_argument(
        "--only",
        action="append",
        metavar="SUITE[.PART]",
        help=f"one of {', '.join(SUITES)}; may be repeated. A part alone is only printed",
    )
    parser.add_argument(
        "--scan",
        metavar="FILE",
        default=os.environ.get("SPARSEARR_SCAN") or None,
        help="a LiDAR sweep as .npy or .npz (default: $SPARSEARR_SCAN, or else the simulated street)",
    )
    parser.add_argument(
        "--room",
        metavar="FILE",
        default=os.environ.get("SPARSEARR_ROOM") or None,
        help="an indoor scan as raw float32 x, y, z, r, g, b (default: $SPARSEARR_ROOM, or else the sweep)",
    )
    parser.add_argument(
        "--survey",
        metavar="FOLDER",
        default=os.environ.get("SPARSEARR_SURVEY") or None,
        help="classified aerial tiles as .las or .laz (default: $SPARSEARR_SURVEY, or else simulated)",
    )
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda"],
        default="cpu",
        help=f"cuda runs {GPU_SUITE} and {EITHER_SUITE} on the first visible GPU; cpu, the default, runs all "
        f"but {GPU_SUITE}",
    )
    parser.add_argument(
        "--avx2", action="store_true", help="hold sparsearr and its peers to AVX2, on a CPU that has more"
    )
    parser.add_argument("--quick", action="store_true", help="time one round instead of five, and only print")
    parser.add_argument("--no-write", action="store_true", help="only print, and leave docs/ as it is")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    # These pin OpenBLAS to a slower kernel, which would lower the dense limit. It reads them as it loads.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if arguments.avx2:
        os.environ.update(AVX2)
    from . import crops, harness, machine, report, workloads

    plan, on_gpu = [], arguments.device == "cuda"
    usable = [suite for suite in SUITES if suite == EITHER_SUITE or (suite == GPU_SUITE) == on_gpu]
    for choice in arguments.only or usable:
        suite, _, part = choice.partition(".")
        if suite not in SUITES:
            sys.exit(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
        if suite not in usable:
            sys.exit(f"the suite {suite} needs --device {'cpu' if on_gpu else 'cuda'}")
        module = importlib.import_module(f"{suites.__name__}.{suite}")
        parts = {f.__name__: f for f in module.PARTS}
        if on_gpu and suite == EITHER_SUITE:  # its results go beside the CPU's, not over them
            suite, parts = f"{suite}_gpu", {f.__name__: f for f in module.GPU_PARTS}
        if part and part not in parts:
            sys.exit(f"{suite} has no part {part!r}; choose from {', '.join(parts)}")
        write = not (part or arguments.quick or arguments.no_write)
        plan.append((suite, [parts[part]] if part else list(parts.values()), write))

    try:
        card = [machine.describe_gpu()] if on_gpu else []
        scan = workloads.load_scan(arguments.scan)
        room = workloads.load_room(arguments.room) if arguments.room else None
        if arguments.survey:
            crops.tiles(arguments.survey)  # a wrong folder should not wait for its suite to be found
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(str(error))
    options = harness.Options(
        scan, 1 if arguments.quick else 5, machine.thread_counts(), room, arguments.survey
    )
    hardware, sweep = [machine.describe(), *card], [f"Sweep: {scan.description}."]
    print(*hardware, *sweep, sep="\n")

    for suite, functions, write in plan:
        print(f"\n{suite}", flush=True)
        rows, load, start = [], machine.OtherLoad(), time.perf_counter()
        for function in functions:
            for row in function(options):
                report.show(row, first=not rows or type(row) is not type(rows[-1]))
                rows.append(row)
        if not rows:
            continue
        timed = not isinstance(rows[0], harness.Count)  # no machine changes a count
        setting = hardware * timed + sweep * (suite not in OWN_INPUT)
        note = f"{report.verdict(rows)} {load.warning() * timed}".strip()
        print(note, f"({time.perf_counter() - start:.0f} s)")
        if write:
            print("Wrote", *report.write(suite, rows, setting, note))


if __name__ == "__main__":
    main()
