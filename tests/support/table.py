"""The table of operations, as the tests see it."""

import operator

import sparsearr as sa
from sparsearr._cli.check import table
from sparsearr._cli.check.entries import has_vjp

FAMILIES = {
    family: {name: sample for group in groups for name, sample in (group.entries | group.tests_only).items()}
    for family, groups in table.families().items()
}
SAMPLES = {name: sample for entries in FAMILIES.values() for name, sample in entries.items()}


def public_name(entry):
    return entry.partition(",")[0]


def is_differentiable(entry):
    return has_vjp(operator.attrgetter(public_name(entry))(sa))
