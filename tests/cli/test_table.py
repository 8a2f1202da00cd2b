"""The table of operations leaves nothing public out."""

import collections
import inspect

import sparsearr as sa
from sparsearr._cli.check import cases, run, table
from sparsearr._cli.check.entries import has_vjp
from sparsearr._cli.check.inputs import Inputs
from tests.support.docstrings import public_objects
from tests.support.table import SAMPLES, is_differentiable, public_name

# The first is spoilt within other calls, and the others take nothing.
NO_ENTRY = {"csr.CSR", "KernelMap", "nn.Layer", "get_num_threads", "empty_cache"}
NO_ENTRY |= {"stop_gradient"}  # it takes any value, so nothing spoils it


def public_callables():
    """Functions and classes by their names under `sa`."""
    return {
        name.removeprefix("sparsearr."): value for name, value in public_objects().items() if callable(value)
    }


def methods_with_arguments(path, kind):
    for name, method in inspect.getmembers(kind, callable):
        if name[0] != "_" and inspect.signature(method).parameters.keys() - {"self"}:
            of_every_layer = issubclass(kind, sa.nn.Layer) and hasattr(sa.nn.Layer, name)
            yield f"{'nn.Layer' if of_every_layer else path}.{name}"


def test_nothing_public_is_left_out():
    public = set(public_callables())
    assert {"conv", "interop.weights.from_spconv"} <= public
    for path, value in public_callables().items():
        if inspect.isclass(value) and not issubclass(value, tuple):
            public.update(methods_with_arguments(path, value))
    assert public - set(map(public_name, SAMPLES)) == NO_ENTRY


def test_no_differentiable_argument_is_left_out():
    given = set()
    for name in filter(is_differentiable, SAMPLES):
        function, args, options = SAMPLES[name](Inputs("cpu", "float64", 12))
        arguments = inspect.signature(function).bind(*args, **options).arguments
        given |= {(function, argument) for argument, value in arguments.items() if value is not None}
    public = {name: function for name, function in public_callables().items() if has_vjp(function)}
    wanted = [(name, argument) for name, function in public.items() for argument in function.vjp._names]
    assert ("conv", "weight") in wanted
    assert [(name, argument) for name, argument in wanted if (public[name], argument) not in given] == []


def test_an_entry_calls_the_function_that_it_names(tmp_path):
    public = public_callables()
    for name, sample in SAMPLES.items():
        if public_name(name) in public:
            assert sample(Inputs("cpu", "float32", 12, folder=tmp_path)).function is public[public_name(name)]


def test_no_entry_or_case_hides_another():
    groups = [group for family in table.families().values() for group in family]
    names = [name for group in groups for name in (*group.entries, *group.tests_only)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []
    assert [name for group in groups for name in group.entries if name in group.check_only] == []
    assert len({group.title for group in groups}) == len(groups)


def test_every_type_is_checked():
    assert {case.precision for case in cases.all_cases()} == run.TOLERANCES.keys()


def test_every_case_runs_in_a_given_type():
    for case in cases.all_cases(["float64"]):
        assert case.precision == "float64"
        assert case.run("cpu", sites=40).keys() == case.entries.keys()
