"""Prints the versions and the card, and fails if there is none."""

import sys

from sparsearr._cli.check import system
from sparsearr.cuda.runtime import gpu

if __name__ == "__main__":
    print(*system.describe(), sep="\n")
    try:
        gpu.device_count()
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    print(system.card(gpu.current_device()))
