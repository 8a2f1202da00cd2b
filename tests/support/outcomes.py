"""Making a call of the table with some arguments changed, and what comes of it: arrays or a refusal."""

import dis
import inspect
import warnings

import numpy as np

import sparsearr as sa
from sparsearr._autodiff.rules import result_array
from sparsearr._cli.check.entries import has_vjp
from sparsearr._core import backends
from tests.support.spoiling import Exporter, is_array

LARGEST_COPY = 2**24 - 1  # in values; a larger array is taken for a view of one value


class BoundCall:
    """A call of the table, with every parameter by name in `arguments`, defaults included."""

    def __init__(self, function, args, options):
        bound = inspect.signature(function).bind(*args, **options)
        bound.apply_defaults()
        self.function, self.differentiable = function, has_vjp(function)
        self.parameters, self.arguments = bound.signature.parameters, {}
        for name, value in bound.arguments.items():
            keywords = self.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            self.arguments |= value if keywords else {name: value}

    def __call__(self, changes):
        """The result with some arguments changed, and its pullback if it has one."""
        values, args = self.arguments | changes, []
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = values.pop(name)
                args += rest if type(rest) is tuple else [rest]
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                args.append(values.pop(name))
        return (self.function.vjp if self.differentiable else self.function)(*args, **values)


def contents(value):
    """Host copies of all the arrays in an argument or a result."""
    if isinstance(value, Exporter):
        return contents(value.array)
    if isinstance(value, sa.SparseTensor):
        return contents((value.grid, value.features))
    if isinstance(value, sa.Grid):
        return contents((value.coords, value.batch, value.voxel_size, value.origin))
    if isinstance(value, sa.KernelMap):
        return contents((value.output, value.neighbors()))
    if isinstance(value, sa.nn.Layer):
        return contents(value.state())
    if isinstance(value, dict | list | tuple):
        return [a for item in (value.values() if isinstance(value, dict) else value) for a in contents(item)]
    if is_array(value) and value.size <= LARGEST_COPY:
        return [np.array(value) if isinstance(value, np.ndarray) else value.get()]
    if isinstance(value, np.generic):
        return [np.array(value)]
    if hasattr(value, "tocoo"):  # its dense form may not fit
        return [np.array(value.shape), *value.tocoo().coords, value.tocoo().data]
    return []


def _is_deliberate(error):
    """Whether a `raise` in the package made it, and not NumPy or Python on the package's behalf."""
    trace = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    if "positional argument" in str(error):
        return True
    step = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]
    return trace.tb_frame.f_globals["__name__"].startswith("sparsearr") and step == "RAISE_VARARGS"


def _some_gradient(result):
    """Not the result itself, along which a norm's gradient cancels and leaves only its rounding."""
    rows = result_array(result)
    grad = np.cos(np.arange(rows.size, dtype=np.float32)).reshape(rows.shape)
    return backends.of(result=rows).arrays.from_host(grad)


def outcome(call, changes):
    """The arrays of the result and of its gradients, or else the refusal.

    A refusal must be the package's own, unless the system refuses a path. A warning is an error.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*too coarse|fn needs a halo")
        warnings.filterwarnings("ignore", "a BatchNorm kept its statistics|the optimiser skipped")
        try:
            result = call(changes)
            if call.differentiable:
                result = result[0], result[1](_some_gradient(result[0]))
        except (ValueError, TypeError) as error:
            if not _is_deliberate(error):
                raise
            return error
        except OSError as error:
            if error.filename is None:
                raise
            return error
    return contents(result)
