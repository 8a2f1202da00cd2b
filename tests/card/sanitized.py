"""`python -m sparsearr`, with its kernels and memory as compute-sanitizer needs them."""

import sys

from sparsearr.__main__ import main
from sparsearr.cuda.runtime import gpu, launch

if __name__ == "__main__":
    launch.OPTIONS += ("--generate-line-info",)
    gpu.cupy().cuda.set_allocator(None)  # the pool rounds sizes up and reuses blocks, which hides overruns
    sys.exit(main(sys.argv[1:]))
