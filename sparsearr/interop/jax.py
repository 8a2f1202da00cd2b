"""Our functions inside JAX's reverse mode, under `jit` and `vmap` too.

Concrete arrays are computed on at once, and traced ones in a callback on XLA's own buffers. A callback may
run on any thread, and on several at a time, so it keeps no state and calls nothing of JAX's.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import backends, checks, dtypes
from .._core.backends import CPU
from .._core.convolution import Convolution
from .._core.extras import import_extra
from .._core.kernel_map import KernelMap
from .._interface.types import Array
from ..cuda.runtime.gpu import cupy
from ..ops.conv import conv_backward, conv_forward
from . import _streams
from ._calls import Call, ExplicitCall, call_of, exclusive, fill, is_array, require_function, split

if TYPE_CHECKING:
    import jax
else:
    jax = import_extra("jax", "jax")
_SymbolicZero = jax.custom_derivatives.SymbolicZero
_buffer_callback = import_extra("jax.experimental.buffer_callback", "jax").buffer_callback

__all__ = ["conv", "wrap"]

_Work = Callable[[list[Array]], list[Array]]


def conv(
    kmap: KernelMap | jax.Array | Array,
    features: jax.Array | Array,
    weight: jax.Array | Array,
    bias: jax.Array | Array | None = None,
    *,
    groups: int = 1,
    tf32: bool = False,
) -> jax.Array:
    """Sparse convolution of JAX arrays along a kernel map, which `grad`, `jit` and `vmap` can follow.

    Parameters
    ----------
    kmap : KernelMap or (N_out, K) integer array
        `jit` takes a map as a constant. A table like its `neighbors()` may be traced, so a new one of the
        same shape needs no new compilation.
    features : (N_in, Cin) array
    weight : array
        `(*kernel_size, Cin // groups, Cout)` or `(K, Cin // groups, Cout)`.
    bias : (Cout,) array, optional
    groups, tf32
        As in `sparsearr.conv`.

    Returns
    -------
    (N_out, Cout) jax.Array
        A row for each of the map's output sites.

    Notes
    -----
    Gradients go to `features`, `weight` and `bias`, in reverse mode and to the first order.

    See Also
    --------
    sparsearr.conv_forward : The same on NumPy and CuPy arrays.
    wrap : Any other function.

    Examples
    --------
    >>> import jax
    >>> kmap, ones = sa.kernel_map(sa.Grid([[0], [1], [5]]), 3), jax.numpy.ones((3, 1))
    >>> jax.grad(lambda w: sa.interop.jax.conv(kmap, ones, w).sum())(ones[:, None]).ravel().tolist()
    [1.0, 3.0, 1.0]
    """
    options = {"groups": groups, "tf32": tf32}
    return _apply(_ConvCall, conv_forward, _conv_like, (kmap, features, weight, bias), options)


def wrap(f: Callable[..., Any], *, like: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Turn a function of arrays that has a gradient into one of JAX arrays, for `grad`, `jit` and `vmap`.

    Parameters
    ----------
    f : function
        One with a `.vjp`, or any that `sparsearr.vjp` can trace. It must give arrays, not sparse tensors.
    like : function, optional
        It takes the same arguments, and gives a `jax.ShapeDtypeStruct` for each result. Without it, JAX's
        tracing learns those by running `f` once with zeros for the traced arrays.

    Returns
    -------
    function
        It takes JAX arrays where `f` takes arrays, also inside lists, tuples and dictionaries.

    Notes
    -----
    Of several results, only the first has a gradient if `f` has a `.vjp`, and otherwise every float one.
    Computing a gradient runs `f` again, so `f` must give the same result each time.

    See Also
    --------
    conv : Sparse convolution.
    sparsearr.interop.torch.wrap : The same for PyTorch.

    Examples
    --------
    >>> import jax
    >>> energy = sa.interop.jax.wrap(lambda x: np.sum(sa.relu(x) ** 2))
    >>> jax.grad(energy)(jax.numpy.array([[-1.0, 2.0]])).tolist()
    [[0.0, 4.0]]
    """
    require_function(f)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **options: Any) -> Any:
        return _apply(call_of, f, like, args, options)

    return wrapped


class _ConvCall(ExplicitCall):
    def vjp(self, arrays: Sequence[Array], wanted: Sequence[int]) -> tuple[Any, Any]:
        """The pullback alone, which needs no forward pass."""
        (kmap, features, weight, _), options = fill(self.arguments, arrays)
        return None, functools.partial(conv_backward, kmap, features, weight, **options)


def _conv_like(kmap: Any, features: Any, weight: Any, bias: Any, *, groups: int, tf32: bool) -> Any:
    """The result's shape and type, after all the checks of `conv_forward` that need no values."""

    def hollow(value: Any, name: str) -> np.ndarray:
        value = value if hasattr(value, "dtype") else checks.host(value, name)
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    rows = hollow(features, "features")
    first = checks.features(rows[:1] if rows.ndim else rows, "features", CPU)
    rows = np.broadcast_to(np.zeros((), first.dtype), (len(rows), first.shape[1]))
    bias = None if bias is None else hollow(bias, "bias")
    convolution = Convolution.checked(CPU, rows, hollow(weight, "weight"), bias, groups, tf32)
    if isinstance(kmap, KernelMap) or not (is_array(kmap) or isinstance(kmap, list | jax.Array)):
        count = convolution.rulebook_of(kmap)[2]
    else:
        table = hollow(kmap, "kmap")
        first = checks.integers(table[:1] if table.ndim else table, "the table of neighbours", CPU)
        convolution.rulebook_of(first[:0] if first.ndim == 2 else table)
        count = len(table)
    return jax.ShapeDtypeStruct((count, convolution.weight.shape[-1]), convolution.dtype)


def _apply(
    kind: Callable[..., Call], function: Any, like: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    # NumPy and CuPy arguments stay in the call, where JAX cannot narrow them.
    (args, options), operands = split((args, options), lambda item: isinstance(item, jax.Array))
    call, templates = kind(function, args, options), []

    def forward(*operands: Any) -> list[Any]:
        def specs() -> list[Any]:
            template, results = _abstract(call, like, operands)
            templates.append(template)
            return [jax.ShapeDtypeStruct(a.shape, _held_as(a.dtype, call)) for a in results]

        def compute(arrays: list[Array]) -> list[Array]:
            template, results = call.results(call.run(arrays))
            templates.append(template)
            return [_converted(a, _held_as(a.dtype, call)) for a in results]

        if _traced(operands):
            return _in_callback(lambda arrays: call.results(call.run(arrays))[1], specs(), operands)
        return _at_once(compute, operands, call)

    def forward_rule(*primals: Any) -> tuple[list[Any], Any]:
        operands = [primal.value for primal in primals]
        wanted = [i for i, p in enumerate(primals) if p.perturbed and dtypes.is_float(p.value.dtype)]
        call.require_gradients(wanted, "pass it through jax.lax.stop_gradient")
        return forward(*operands), (operands, dict.fromkeys(wanted))  # a dictionary's keys stay static

    def backward_rule(residuals: Any, grads: list[Any]) -> tuple[Any, ...]:
        operands, wanted = residuals[0], sorted(residuals[1])
        used = [i for i in call.differentiable(grads) if not isinstance(grads[i], _SymbolicZero)]
        if not wanted or not used:
            return (None,) * len(operands)
        specs = [jax.ShapeDtypeStruct(operands[i].shape, operands[i].dtype) for i in wanted]

        def compute(arrays: list[Array]) -> list[Array]:
            given = dict(zip(used, arrays[len(operands) :], strict=True))
            found = call.gradients(call.vjp(arrays[: len(operands)], wanted)[1], given, wanted)
            return [
                _converted(a, spec.dtype).reshape(spec.shape) for a, spec in zip(found, specs, strict=True)
            ]

        inputs = [*operands, *(jax.numpy.asarray(grads[i]) for i in used)]
        found = _in_callback(compute, specs, inputs) if _traced(inputs) else _at_once(compute, inputs, call)
        return tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(operands))))

    if not _traced(operands):
        outputs = forward(*operands)
        return fill(templates[0], outputs)
    differentiable = jax.custom_vjp(forward)
    differentiable.defvjp(forward_rule, backward_rule, symbolic_zeros=True)
    outputs = differentiable(*operands)
    followed = call.differentiable(outputs)
    return fill(
        templates[0], [y if i in followed else jax.lax.stop_gradient(y) for i, y in enumerate(outputs)]
    )


def _traced(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, jax.core.Tracer) for operand in operands)


def _abstract(call: Call, like: Any, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The result's template, and something with the shape and type of each of its arrays."""
    if like is not None:
        args, options = fill(call.arguments, operands)
        return split(like(*args, **options), lambda item: hasattr(item, "dtype"))
    known = {i: _array(operand) for i, operand in enumerate(operands) if not _traced([operand])}
    placed = split((known, call.arguments), lambda item: is_array(item) or hasattr(item, "_backend"))[1]
    zeros = backends.of(**{f"array {i + 1}": item for i, item in enumerate(placed)}).arrays.full
    arrays = [known[i] if i in known else zeros(a.shape, 0, a.dtype) for i, a in enumerate(operands)]
    try:
        with np.errstate(all="ignore"):
            result = call.run(arrays)
    except ValueError as error:
        error.add_note("Tracing gave it zeros, to learn the result's shape. wrap(f, like=...) avoids that.")
        raise
    return call.results(result)


def _held_as(dtype: np.dtype, call: Call) -> np.dtype:
    """The type that JAX would hold a result in. `_converted` checks that narrowed integers fit."""
    held = np.dtype(jax.dtypes.canonicalize_dtype(dtype.newbyteorder("=")))
    if held.itemsize != dtype.itemsize and dtype.kind not in "iu":
        raise TypeError(
            f"{call.name} gives {dtype}, which JAX would round to {held}; pass {held} arrays, or call "
            'jax.config.update("jax_enable_x64", True)'
        )
    return held


def _converted(array: Array, dtype: np.dtype) -> Array:
    if array.dtype != dtype and dtype.kind in "iu" and array.size:
        for value in int(array.min()), int(array.max()):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise ValueError(
                    f"a result holds {value}, which JAX would cut to {dtype}; keep it out of JAX, or call "
                    'jax.config.update("jax_enable_x64", True)'
                )
    arrays = backends.of(result=array).arrays
    return array if array.dtype == dtype else arrays.astype(arrays.contiguous(array), dtype)


def _array(source: Any) -> Array:
    """The memory of an array or a callback's buffer. On the host, DLPack would refuse bfloat16."""
    backend = backends.of(array=source)
    return np.asarray(source) if backend is CPU else backend.arrays.from_dlpack(source)


def _at_once(work: _Work, operands: Sequence[Any], call: Call) -> list[Any]:
    arrays = [_array(operand) for operand in operands]
    home = next((device for a in operands if isinstance(a, jax.Array) for device in a.devices()), None)
    outputs = []
    with jax.ensure_compile_time_eval():  # an enclosing trace would stage the transfers
        for array in exclusive(work(arrays), (arrays, call.arguments)):
            if isinstance(array, np.ndarray):
                outputs.append(jax.device_put(array, home, may_alias=True))
                continue
            with cupy().cuda.Device(array.device.id):
                cupy().cuda.get_current_stream().synchronize()  # JAX may reuse the inputs once we return
                outputs.append(jax.dlpack.from_dlpack(array))
    return outputs


def _in_callback(work: _Work, specs: list[Any], operands: Sequence[Any]) -> list[Any]:
    def callback(context: Any, outputs: list[Any], *buffers: Any) -> None:
        on_host, number = backends.of(result=outputs[0]) is CPU, int(outputs[0].__dlpack_device__()[1])
        with contextlib.nullcontext() if on_host else _streams.borrowed(number, context.stream):
            for output, result in zip(outputs, work([_array(b) for b in buffers]), strict=True):
                target = _array(output)
                if result.shape != target.shape:
                    raise ValueError(
                        f"a result has shape {result.shape}, but was traced as {target.shape}; under jit and "
                        "vmap, shapes cannot depend on values"
                    )
                target[...] = _converted(result, target.dtype)

    return _buffer_callback(callback, specs, vmap_method="sequential")(*operands)
