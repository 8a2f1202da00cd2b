"""The operators on plain arrays, as recorded from other libraries."""

import importlib
from pathlib import Path

import pytest

from tests.support import cases, operator_cases


@operator_cases.each("dense.conv", "dense.conv_transpose")
def test_dense_convolution(device, case):
    operator_cases.replay(device, case)


@pytest.mark.skipif(not cases.FOLDER, reason="SPARSEARR_CASES does not name a folder of recorded cases")
def test_every_recorded_operator_is_replayed():
    for path in Path(__file__).parent.glob("test_*.py"):
        if "@operator_cases.each(" in path.read_text(encoding="utf-8"):
            importlib.import_module(f"{__package__}.{path.stem}")
    recorded = {case.params["op"] for case in cases._load("operators")}
    assert recorded and recorded == operator_cases.REPLAYED
