"""Constant powers as products, roots and quotients. These round more than once."""

from __future__ import annotations

import math

import numpy as np

from lamina.passes.simplify.matching import number_of
from lamina.passes.simplify.rewriter import Outcome, Rewriter, Rules
from lamina_dialects.ir import Op, Value
from lamina_dialects.types import F32, F64, FLOATS

RULES = Rules()

# Each takes at most four roundings, and so stays within 4 ULP.
_SMALL_EXPONENTS = frozenset([*range(-4, 5), -2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
_LONGEST_FLOAT64_PRODUCT = 16  # The error grows with the exponent, and no wider type can hide it.


@RULES.on("integer_pow")
def integer_power(build: Rewriter, op: Op) -> Value:
    (x,), exponent = op.operands, op.attributes["exponent"]
    if x.dtype not in FLOATS:
        product = _product(build, x, abs(exponent))
        return product if exponent >= 0 else build("div", build.constant(1, x.dtype), product)
    if exponent in _SMALL_EXPONENTS:
        return _small_power(build, x, exponent)
    wide = build("convert", x, dtype=F64)
    if abs(exponent) > _LONGEST_FLOAT64_PRODUCT:
        power = build("pow", wide, build.constant(exponent, F64))
    else:
        power = _power(build, wide, exponent)
    return build("convert", power, dtype=x.dtype)


@RULES.on("pow")
def constant_power(build: Rewriter, op: Op) -> Outcome:
    x, exponent = op.operands[0], number_of(op.operands[1])
    if exponent not in _SMALL_EXPONENTS:
        return None
    if x.dtype in FLOATS:
        return _small_power(build, x, exponent)
    return None if exponent.real % 1 else build("integer_pow", x, exponent=int(exponent.real))


def _small_power(build: Rewriter, x: Value, exponent: float) -> Value:
    wide = x if x.dtype == F64 else build("convert", x, dtype=F32)
    return build("convert", _power(build, wide, exponent), dtype=x.dtype)


def _product(build: Rewriter, x: Value, count: int) -> Value:
    product = x if count else build.constant(1, x.dtype)
    for bit in f"{count:b}"[1:]:
        product = build("mul", product, product)
        if bit == "1":
            product = build("mul", product, x)
    return product


def _power(build: Rewriter, x: Value, exponent: float) -> Value:
    def number(value: float) -> Value:
        return build.constant(value, x.dtype)

    whole, is_half = int(abs(exponent)), exponent % 1 != 0
    if is_half:
        # Unlike `sqrt`, `pow` takes -0.0 for 0.0 and -inf for inf.
        is_lowest = build("eq", x, number(-math.inf))
        x = build("select", is_lowest, number(math.inf), build("add", x, number(0)))

    def positive_power(count: int) -> Value:
        product = _product(build, x, count)
        return build("mul", product, build("sqrt", x)) if is_half else product

    if exponent >= 0:
        return positive_power(whole)
    if exponent >= -1:
        return build("div", number(1), positive_power(whole))
    # The divisor may overflow while the quotient is still a subnormal. Scaling both is exact.
    margin = 2.0 ** (np.finfo(x.dtype).nmant + 2)
    is_large = build("gt", x if is_half else build("abs", x), number(1))
    scale = build("select", is_large, number(1 / margin), number(margin))
    return build("div", scale, build("mul", build("mul", x, scale), positive_power(whole - 1)))
