"""Sparse convolution, and any other function with a gradient, inside PyTorch's autograd.

It takes CPU and CUDA tensors. Models written for spconv or MinkowskiEngine run through `sparsearr.compat`.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._core.kernel_map import KernelMap
from .._interface.types import Array
from ..ops.conv import conv_backward, conv_forward
from ._calls import Call, call_of, fill, require_function, split
from ._tensors import beside, eager, to_array, to_tensor, to_tensors, torch

__all__ = ["conv", "wrap"]


def conv(
    kmap: KernelMap | torch.Tensor | Array,
    features: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    groups: int = 1,
    tf32: bool = False,
) -> torch.Tensor:
    """Sparse convolution of PyTorch tensors along a kernel map, which autograd can follow.

    Parameters
    ----------
    kmap : KernelMap or (N_out, K) integer tensor or array
        The map, on the device of the tensors, or a table like its `neighbors()`. `kmap.T` gives the
        transposed convolution.
    features : (N_in, Cin) tensor
        A row for each of the map's input sites.
    weight : tensor
        `(*kernel_size, Cin // groups, Cout)` or `(K, Cin // groups, Cout)`.
        A matrix for each tap. It may be a permuted view of a parameter that is stored in another order.
    bias : (Cout,) tensor, optional
        Added to every output row.
    groups : int, default 1
        The channels are split into this many groups, which do not mix.
    tf32 : bool, default False
        Let a GPU's tensor cores multiply float32 values rounded to 11 bits. The CPU ignores it.

    Returns
    -------
    (N_out, Cout) tensor
        A row for each of the map's output sites.

    Notes
    -----
    Gradients go to `features`, `weight` and `bias`, and only those that autograd needs are computed. The
    result may be edited in place.

    See Also
    --------
    sparsearr.conv_forward : The same on NumPy and CuPy arrays.
    sparsearr.kernel_map : Builds the map.
    wrap : Any other function.

    Examples
    --------
    >>> import torch
    >>> kmap = sa.kernel_map(sa.Grid([[0], [1], [5]]), 3)
    >>> weight = torch.ones(3, 1, 1, requires_grad=True)
    >>> y = sa.interop.torch.conv(kmap, torch.ones(3, 1), weight)
    >>> y.tolist()
    [[2.0], [2.0], [1.0]]
    >>> y.sum().backward()
    >>> weight.grad.flatten().tolist()
    [1.0, 3.0, 1.0]
    """
    options, tensors = {"groups": groups, "tf32": tf32}, [features, weight] + [bias] * (bias is not None)
    if isinstance(kmap, KernelMap) and all(map(torch.is_tensor, tensors)):
        return _apply_conv(kmap, options, *tensors)
    return _apply(conv_forward, (kmap, features, weight, bias), options)


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of arrays that has a gradient into one of PyTorch tensors, which autograd can follow.

    Parameters
    ----------
    f : function
        One with a `.vjp`, or any that `sparsearr.vjp` can trace. It must give arrays, not sparse tensors.

    Returns
    -------
    function
        It takes tensors where `f` takes arrays, also inside lists and tuples, and gives tensors. Other
        arguments pass as they are.

    Notes
    -----
    Gradients go to the arguments that `f` has them for, and any other tensor that requires one is an error.
    Of several results, only the first has a gradient if `f` has a `.vjp`, and otherwise every float one.

    See Also
    --------
    conv : Sparse convolution.
    sparsearr.interop.jax.wrap : The same for JAX.

    Examples
    --------
    >>> import torch
    >>> x = torch.tensor([[-1.0, 2.0]], requires_grad=True)
    >>> sa.interop.torch.wrap(sa.relu)(x).sum().backward()
    >>> x.grad.tolist()
    [[0.0, 1.0]]
    """
    require_function(f)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **options: Any) -> Any:
        return _apply(f, args, options)

    return wrapped


@eager
def _apply(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    (args, options), tensors = split((args, options), torch.is_tensor)
    _refuse_tangents(tensors)
    call = call_of(function, args, options)
    tracked = [i for i, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    call.require_gradients(tracked, "pass its .detach()")
    if not tracked:
        with beside(*tensors):
            arrays = [to_array(tensor) for tensor in tensors]
            template, results = call.results(call.run(arrays))
            return fill(template, to_tensors(results, (arrays, call.arguments)))
    templates: list[Any] = []
    outputs = _Function.apply(call, templates.append, *tensors)
    return fill(templates[0], outputs)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, report: Callable[[Any], None], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        with beside(*tensors):
            arrays = [to_array(tensor) for tensor in tensors]
            ctx.wanted = [i for i in range(len(tensors)) if ctx.needs_input_grad[2 + i]]
            result, pullback = call.vjp(arrays, ctx.wanted)
            template, results = call.results(result)
            outputs = to_tensors(results, (arrays, call.arguments))
        report(template)
        ctx.differentiable = call.differentiable(results)
        ctx.mark_non_differentiable(*(y for i, y in enumerate(outputs) if i not in ctx.differentiable))
        # The pullback holds activations. It hangs on a saved tensor, so that it is freed when those are.
        hook = torch.empty(0, device="cpu")
        hook.pullback = functools.partial(pullback)
        ctx.call, ctx.pullback, ctx.count = call, weakref.ref(hook.pullback), len(tensors)
        # Saving makes autograd refuse in-place edits. Any pullback but a convolution's may read its results.
        ctx.save_for_backward(*tensors, hook, *([] if call.function is conv_forward else outputs))
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors
        tensors, wanted = saved[: ctx.count], ctx.wanted
        with beside(*tensors, *grads):
            # After sum(), the strides of a gradient are zero.
            given = {i: to_array(grads[i].contiguous()) for i in ctx.differentiable}
            arrays = [to_array(tensor) for tensor in saved]
            # Checkpointing and offloading drop what was saved, and the pullback with it.
            pullback = ctx.pullback() or ctx.call.vjp(arrays[: ctx.count], wanted)[1]
            found = to_tensors(
                ctx.call.gradients(pullback, given, wanted), (arrays, given, ctx.call.arguments)
            )
        gradients = {i: gradient.reshape(tensors[i].shape) for i, gradient in zip(wanted, found, strict=True)}
        return None, None, *map(gradients.get, range(ctx.count))


@eager
def _apply_conv(kmap: KernelMap, options: dict[str, Any], *tensors: torch.Tensor) -> torch.Tensor:
    """What a network calls most. It has no arguments to take apart, which would cost more than the call."""
    _refuse_tangents(tensors)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Conv.apply(kmap, options, *tensors)
    return _Conv.forward(None, kmap, options, *tensors)


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kmap: KernelMap, options: dict[str, Any], *tensors: torch.Tensor) -> torch.Tensor:
        if ctx is not None:
            ctx.kmap, ctx.options = kmap, options
            ctx.save_for_backward(*tensors[:2])
        with beside(*tensors):
            return to_tensor(conv_forward(kmap, *map(to_array, tensors), **options))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (features, weight), needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        wrt = list(itertools.compress(("features", "weight", "bias"), needed))
        with beside(grad):
            arrays = to_array(features), to_array(weight), to_array(grad)
            found = conv_backward(ctx.kmap, *arrays, wrt=wrt, **ctx.options)[: len(needed)]
            d_features, *rest = (None if array is None else to_tensor(array) for array in found)
        return None, None, None if d_features is None else d_features.view(features.shape), *rest


def _refuse_tangents(tensors: Iterable[torch.Tensor]) -> None:
    if any(torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError("a tensor carries a forward-mode tangent, but there is only reverse mode")
