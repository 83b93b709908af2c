"""x ** p on a `SimdVector`, with a relative error of about 1e-14. LLVM would call the C library once per lane."""

from math import factorial, log, sqrt

import numpy as np

from frameclust.engine.kernels.jit import compile_inline
from frameclust.engine.kernels.simd import (
    SimdVector,
    broadcast,
    extract_exponent,
    floor,
    make_power_of_two,
    maximum,
    where,
)
from frameclust.support.typing import Floats

_SQRT_TWO = sqrt(2)
# log2(x) = t * series(t ** 2), where t = (x - 1) / (x + 1).
_LOG2_SERIES = np.array([2 / log(2) / (2 * degree + 1) for degree in reversed(range(10))])
_EXP2_SERIES = np.array([log(2) ** degree / factorial(degree) for degree in reversed(range(13))])


@compile_inline
def _evaluate_polynomial(x: SimdVector, coefficients: Floats) -> SimdVector:
    """Evaluate a polynomial at `x` by Horner's method. `coefficients` starts with the highest degree."""
    value = broadcast(coefficients[0])
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@compile_inline
def compute_power(x: SimdVector, p: float) -> SimdVector:
    """Return `x ** p` for `x` >= 0 and `p` > 0. NaN propagates."""
    if p <= 16 and p == int(p):
        product = x
        for _ in range(int(p) - 1):
            product = product * x
        return product
    exponent = extract_exponent(x * _SQRT_TWO)
    mantissa = x * make_power_of_two(0.0 - exponent)  # between 1 / sqrt(2) and sqrt(2)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    log2_x = exponent + ratio * _evaluate_polynomial(ratio * ratio, _LOG2_SERIES)
    log2_result = maximum(log2_x * p, -1000.0)
    integer_part = floor(log2_result + 0.5)
    result = make_power_of_two(integer_part) * _evaluate_polynomial(log2_result - integer_part, _EXP2_SERIES)
    return where(x > 0.0, result, x)
