"""The exponential and its relatives, for formulas on vectors. Each is right to a few roundings.

The C library's versions are calls, one value at a time. Results below the least normal number may be 0.
"""

import math

from ..runtime.target import target
from .formulas import Lanes

_LOG_2 = math.log(2)
# The same in two parts. The first is short, so that its product with an exponent is exact.
_LOG_2_HEAD, _LOG_2_TAIL = 22713 / 32768, 1.4286068203094173e-06

# By the type's bits: the polynomial in (a - 4) / (a + 4) that equals (a + 4) * exp(a^2 / 2) * P(Z > a) at the
# Chebyshev points of 0 <= a <= 14, or 39. It is off by at most 1e-8, or 2e-17.
# fmt: off
_NORMAL_TAIL = {
    32: (
        0.755285138, -0.607896618, 0.387136684, -0.186522685, 0.0604066887, -0.0075292507, -0.0035261837,
        0.00157231788, 0.00020126173, -0.000120184401,
    ),
    64: (
        0.7552851304157515, -0.6078966419718917, 0.38713740074221886, -0.18652185795969417,
        0.06039657489069947, -0.007540188965593059, -0.0034796923622425332, 0.0016308184418903596,
        0.00013334425401904912, -0.0002310948183193762, -1.9078665316613576e-06, 3.5144181157760973e-05,
        7.150055959216099e-07, -5.918892731763236e-06, -6.25132104047868e-07, 1.0198048518135172e-06,
        2.6368248576407624e-07, -1.5426320536771075e-07, -7.63808205349045e-08, 1.457859334703646e-08,
        1.392402399350171e-08, 7.26954547902669e-11, -9.653425420228504e-10,
    ),
}
# fmt: on


def exp(x: Lanes) -> Lanes:
    """For `x <= 0`."""
    power, rest = _exp_parts(x.at_least(_underflow(x)))
    return power.fma(rest, power)


def expm1(x: Lanes) -> Lanes:
    """`exp(x) - 1` for `x <= 0`."""
    power, rest = _exp_parts(x.at_least(_underflow(x)))
    return power.fma(rest, power - 1)


def log1p(x: Lanes) -> Lanes:
    """`log(1 + x)` for `0 <= x <= 1`, by the series of `2 * atanh(x / (2 + x))`."""
    s = x / (x + 2)
    return s * (s * s).polynomial([2 / (2 * n + 1) for n in range(8 if x.info.bits == 32 else 16)])


def normal_tail(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`(a, bell, ratio)`: `|x|` capped where `bell = exp(-a^2 / 2)` is 0, and `P(Z > a) / bell`."""
    a, cap = abs(x), math.sqrt(-2 * _underflow(x))
    a = (a > cap).choose(cap, a)
    power, rest = _exp_parts(a, a * -0.5)
    inverse = 1 / (a + 4)
    return a, power.fma(rest, power), inverse * inverse.fma(-8, 1).polynomial(_NORMAL_TAIL[x.info.bits])


def _underflow(x: Lanes) -> float:
    """Where `_exp_parts` gives a power of 0. It must not be asked for less."""
    return (1 - x.info.maxexp) * _LOG_2


def _exp_parts(x: Lanes, factor: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """`exp(x * factor)` as `power * (1 + rest)`, with the nearest power of two and a Taylor series.

    The product is never rounded, which would cost as many roundings as its size.
    """
    # Adding this rounds to an integer, and leaves that in the lowest bits with the exponent's bias.
    rounder = 1.5 * 2**x.info.nmant + x.info.maxexp - 1
    biased = (x if factor is None else x * factor).fma(1 / _LOG_2, rounder)
    exponent = biased - rounder
    if factor is None:
        r = exponent.fma(-_LOG_2_HEAD, x)
    elif target().name != "generic":
        r = x.fma(factor, exponent * -_LOG_2_HEAD)
    else:  # no fused multiply-add
        a, b = x.leading_half(), factor.leading_half()
        r = exponent.fma(-_LOG_2_HEAD, a * b) + (a * (factor - b) + (x - a) * factor)
    r = exponent.fma(-_LOG_2_TAIL, r)
    series = r.polynomial([1 / math.factorial(n) for n in range(1, 8 if x.info.bits == 32 else 14)])
    return biased.as_exponent(), r * series
