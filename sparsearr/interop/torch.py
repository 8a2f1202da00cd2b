"""Our functions inside PyTorch's autograd, on CPU and CUDA tensors.

kmap = sa.kernel_map(grid, 3)
y = sa.interop.torch.conv(kmap, features, weight, bias)
y.sum().backward()
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core import backends
from .._core.extras import import_extra
from .._interface.types import Array
from ..ops.conv import conv_forward
from . import _streams
from ._calls import Call, exclusive, fill, require_vjp, split

torch = import_extra("torch", "torch")

__all__ = ["conv", "wrap"]


def conv(
    kmap: Any, features: Any, weight: Any, bias: Any = None, *, groups: int = 1, tf32: bool = False
) -> Any:
    """`sa.conv_forward` on tensors. `kmap` is a `KernelMap` on their device, or a table of neighbours.

    y = sa.interop.torch.conv(sa.kernel_map(grid, 3), features, weight)
    """
    return _apply(conv_forward, (kmap, features, weight, bias), {"groups": groups, "tf32": tf32})


def wrap(f: Any) -> Callable[..., Any]:
    """Any array function with a `.vjp`, as one that takes and gives tensors and that autograd can follow.

        loss = wrap(sa.cross_entropy)(logits, labels)

    Tensors may stand inside lists and tuples, and other arguments pass as they are. Of several results, only
    the first has a gradient.
    """
    require_vjp(f)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **options: Any) -> Any:
        return _apply(f, args, options)

    return wrapped


def _apply(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    run = torch.compiler.disable(_eagerly) if torch.compiler.is_compiling() else _eagerly
    return run(function, args, options)


def _eagerly(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    (args, options), tensors = split((args, options), torch.is_tensor)
    if any(torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError("a tensor carries a forward-mode tangent, but there is only reverse mode")
    call = Call(function, args, options)
    tracked = [i for i, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    call.require_gradients(tracked, "pass its .detach()")
    if not tracked:
        with _on_stream(tensors):
            arrays = [_array(tensor) for tensor in tensors]
            template, results = call.results(call.run(arrays))
            return fill(template, _tensors(results, (arrays, call.arguments)))
    templates: list[Any] = []
    outputs = _Function.apply(call, templates.append, *tensors)
    return fill(templates[0], outputs)


class _Function(torch.autograd.Function):  # type: ignore[name-defined]
    @staticmethod
    def forward(ctx: Any, call: Call, report: Callable[[Any], None], *tensors: Any) -> tuple[Any, ...]:
        with _on_stream(tensors):
            arrays = [_array(tensor) for tensor in tensors]
            result, pullback = call.vjp(arrays)
            template, results = call.results(result)
            outputs = _tensors(results, (arrays, call.arguments))
        report(template)
        ctx.mark_non_differentiable(*outputs[1:])
        # The pullback holds activations. It hangs on a saved tensor, so that it is freed when those are.
        hook = torch.empty(0, device="cpu")
        hook.pullback = functools.partial(pullback)
        ctx.call, ctx.pullback, ctx.count = call, weakref.ref(hook.pullback), len(tensors)
        # Saving makes autograd refuse in-place edits. Any pullback but a convolution's may read its results.
        ctx.save_for_backward(*tensors, hook, *([] if call.function is conv_forward else outputs))
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Any, *others: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        tensors, wanted = saved[: ctx.count], [i for i in range(ctx.count) if ctx.needs_input_grad[2 + i]]
        with _on_stream([*tensors, grad]):
            # After sum(), the strides of a gradient are zero.
            arrays = [_array(tensor) for tensor in (*saved, grad.contiguous())]
            # Checkpointing and offloading drop what was saved, and the pullback with it.
            pullback = ctx.pullback() or ctx.call.vjp(arrays[: ctx.count])[1]
            found = _tensors(ctx.call.gradients(pullback, arrays[-1], wanted), (arrays, ctx.call.arguments))
        gradients = {i: gradient.reshape(tensors[i].shape) for i, gradient in zip(wanted, found, strict=True)}
        return None, None, *map(gradients.get, range(ctx.count))


@contextlib.contextmanager
def _on_stream(tensors: Sequence[Any]) -> Iterator[None]:
    """Queue work on PyTorch's current stream. It exports only from its current device."""
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
    if device is None:
        yield
        return
    with torch.cuda.device(device), _streams.borrowed(device.index, torch.cuda.current_stream().cuda_stream):
        yield


def _array(tensor: Any) -> Array:
    """The tensor's memory as a NumPy or CuPy array."""
    if tensor.device.type not in ("cpu", "cuda") or tensor.layout != torch.strided or tensor.is_complex():
        raise TypeError(
            "tensors must be real, dense, and on the CPU or CUDA, but one is "
            f"{tensor.dtype}, {tensor.layout} and on {tensor.device}"
        )
    tensor = tensor.detach().resolve_neg()  # DLPack would drop a pending negation
    from_dlpack = backends.named(str(tensor.device)).arrays.from_dlpack
    if tensor.dtype == torch.bfloat16:
        return from_dlpack(tensor.view(torch.int16)).view(import_extra("ml_dtypes", "bfloat16").bfloat16)
    return from_dlpack(tensor)


def _tensors(arrays: Sequence[Array], others: Any) -> list[Any]:
    """PyTorch ignores a read-only flag, aborts on a negative stride, and adds into gradients in place."""
    return [
        torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype.name == "bfloat16"
        else torch.from_dlpack(array)
        for array in exclusive(arrays, others)
    ]
