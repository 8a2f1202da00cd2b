"""The command line. Each part writes DIR/PART.txt, a line for each step, and the steps' logs in DIR/PART/."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from . import steps
from .parts import PARTS, PYTHON, Part

_MAX_PROCESSES = 12  # each holds a CUDA context


def run_part(name: str, part: Part, out: Path, seconds: float, no_card: str | None) -> list[str]:
    """Gives the status of each step."""
    (folder := out / name).mkdir(exist_ok=True)
    chosen = [
        step._replace(skip=step.skip or (no_card if part.needs_card else None)) for step in part.steps()
    ]
    deadline, statuses = time.monotonic() + seconds, []
    print(f"\n{name}: {part.summary}", flush=True)
    pool = ThreadPoolExecutor(1 if part.timed else min(os.cpu_count() or 1, _MAX_PROCESSES))
    with (out / f"{name}.txt").open("w", encoding="utf-8") as report:
        try:
            for done in as_completed([pool.submit(steps.run, step, folder, deadline) for step in chosen]):
                statuses.append(done.result().status)
                for file in report, sys.stdout:
                    print(done.result(), file=file, flush=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            steps.end_all()
    return statuses


def main(arguments: list[str] | None = None) -> int:
    listing = "\n".join(f"  {n} {name:<12}{part.summary}" for n, (name, part) in enumerate(PARTS.items(), 1))
    parser = argparse.ArgumentParser(
        prog="python -m tests.card",
        description=f"Test a real GPU. A failure does not stop the rest.\n\nparts:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by name or number (default: all)")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder for the reports")
    parser.add_argument("--seconds", type=float, default=460, help="each part's time limit (default: 460)")
    options = parser.parse_args(arguments)
    names = {key: name for number, name in enumerate(PARTS, 1) for key in (name, str(number))}
    if unknown := [part for part in options.parts if part not in names]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))

    probe = steps.Step("machine", [*PYTHON, "tests.card.machine"])
    print(machine := steps.run(probe, options.out, time.monotonic() + 120), flush=True)
    no_card = None if machine.status == steps.PASSED else "needs a card; see machine.log"
    statuses, chosen = [], [names[part] for part in options.parts] or list(PARTS)
    for name in chosen:
        statuses += run_part(name, PARTS[name], options.out, options.seconds, no_card)
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    print(f"\nSteps: {counts}. The reports are in {options.out}.")
    lacking = no_card and any(PARTS[name].needs_card for name in chosen)
    return 1 if lacking or set(statuses) - {steps.PASSED, steps.SKIPPED} else 0


if __name__ == "__main__":
    sys.exit(main())
