"""The operators on plain arrays, as recorded from other libraries."""

from tests import operator_cases


@operator_cases.each("dense.conv", "dense.conv_transpose")
def test_dense_convolution(device, case):
    operator_cases.replay(device, case)
