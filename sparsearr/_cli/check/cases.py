"""Runs the table of operations on one device: a case for each group and type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._autodiff.rules import result_array
from . import table
from .entries import Entries, has_vjp
from .inputs import Inputs

SITES = 1500
"""How many sites a case has: several tiles of rows, but too few to fill a card."""


class Case(NamedTuple):
    """`precision` is a float type or "tf32". `size` multiplies the number of sites."""

    name: str
    entries: Entries
    precision: str = "float32"
    size: int = 1

    def run(self, device: str, sites: int | None = None) -> dict[str, Any]:
        """Each entry's result by name, with its gradients for a random one of the result."""
        on = Inputs(device, self.precision, sites or SITES * self.size, large=True)
        results = {}
        for name, sample in self.entries.items():
            function, args, options = sample(on)
            if has_vjp(function):
                result, pullback = function.vjp(*args, **options)
                grad = on.floats(*result_array(result).shape)
                results[name] = {"result": result, "gradient": pullback(grad)}
            else:
                results[name] = function(*args, **options)
        return results


def all_cases(types: Sequence[str] = ()) -> list[Case]:
    """Each group in its own types, or else every group in each of these.

    for case in all_cases(["float32", "float16"]):
        case.run("cpu", sites=200)
    """
    cases = []
    for groups in table.families().values():
        for group in groups:
            if entries := {**group.entries, **group.check_only}:
                typed = [Case(f"{group.title}, {t}", entries, t, group.size) for t in types or group.types]
                cases += typed or [Case(group.title, entries, size=group.size)]
    return cases


def matching(text: str) -> list[Case]:
    """The cases whose names hold `text`, and of the others those entries whose names do."""
    narrowed = [
        case
        if text in case.name
        else case._replace(entries={k: v for k, v in case.entries.items() if text in k})
        for case in all_cases()
    ]
    return [case for case in narrowed if case.entries]
