"""The CUDA back end: RawKernels on CuPy arrays. `sparsearr._interface` says what each function does.

Each function is called with its arrays' device current, and queues its work on the current stream. Only
`arrays.to_host` waits for the GPU, and a function that calls it says so.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy checks each module against its family's Protocol; at run time they load on first use
    from .._interface import Kernels
    from . import (
        activations,
        arrays,
        conv,
        csr,
        detection,
        hashing,
        interpolation,
        layer_norm,
        losses,
        maps,
        norms,
        order,
        overlaps,
        points,
        runs,
        sampling,
        segments,
        sites,
        sorting,
        spatial,
        suppression,
        volumes,
    )

    Kernels[maps.Pairs, sampling.Cells](
        activations=activations,
        arrays=arrays,
        conv=conv,
        csr=csr,
        detection=detection,
        hashing=hashing,
        interpolation=interpolation,
        layer_norm=layer_norm,
        losses=losses,
        maps=maps,
        norms=norms,
        order=order,
        overlaps=overlaps,
        points=points,
        runs=runs,
        sampling=sampling,
        segments=segments,
        sites=sites,
        sorting=sorting,
        spatial=spatial,
        suppression=suppression,
        volumes=volumes,
    )
