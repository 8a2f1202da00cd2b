"""Runs a few lines of CUDA as a kernel, on whichever CuPy the package is using."""

from sparsearr.cuda.runtime import gpu, sources
from sparsearr.cuda.runtime.launch import OPTIONS


def run(parameters, body, *args, blocks=1, threads=64):
    """`t` is the thread's index in its block. The body's first line is line 1 of snippet.cu."""
    code = (
        f"{sources.text('common.cuh')}__global__ void snippet({parameters}) {{ const int t = threadIdx.x;\n"
        f'#line 1 "snippet.cu"\n{body}\n}}'
    )
    module = gpu.cupy().RawModule(code=code, options=OPTIONS, name_expressions=["snippet"])
    shapes = [size if isinstance(size, tuple) else (size,) for size in (blocks, threads)]
    module.get_function("snippet")(*shapes, args)
