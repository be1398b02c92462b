"""Where the op table departs from NumPy, or NumPy would warn. This is compiled code's oracle."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan

from lamina.core.conversion import to_array
from lamina.primitives import elementwise as ew
from lamina.primitives import shapes
from lamina.primitives import transcendental as tr
from lamina.primitives.contraction import DotGeneral
from lamina.primitives.indexing import DynamicSlice, Gather, Scatter
from lamina.primitives.reductions import ArgReduce, Cumulative, Reduce

pytestmark = pytest.mark.filterwarnings("error")
a, i8, u8 = np.array, np.int8, np.uint8


@pytest.mark.parametrize(
    ("primitive", "operands", "expected"),
    [
        (ew.div, [i8([7, -7, 7, -128]), i8([-2, 2, 0, -1])], i8([-3, -3, 0, -128])),
        (ew.rem, [i8([7, -7, 7, -128]), i8([-2, 2, 0, -1])], i8([1, -1, 0, 0])),
        (ew.shift_left, [i8([1, 1, 1]), i8([7, 8, -1])], i8([-128, 0, 0])),
        (ew.shift_right_logical, [i8([-1, -1, -1]), i8([1, 8, -1])], i8([127, 0, 0])),
        (ew.shift_right_arithmetic, [u8([128, 128, 64]), u8([1, 200, 8])], u8([192, 255, 0])),
        (ew.popcount, [i8([-1, 5, -128])], i8([8, 2, 1])),
        (ew.clz, [a([0, 1, -1, 2**40])], a([64, 63, 0, 23])),
        (ew.scale, [a([0, inf, nan, nan]), a([nan, 0, 0, 1])], a([0, 0, 0, nan])),
        (ew.make_complex, [1.0, inf], a(complex(1, inf))),
        (ew.IntegerPow(200), [i8([1, -1, 2])], i8([1, 1, 0])),
        (ew.Convert(np.dtype(i8)), [a([nan, 1e9, -inf, -1.9])], i8([0, 127, -128, -1])),
        (ew.Convert(np.dtype("i8")), [np.float16([inf, -2])], a([2**63 - 1, -2])),
        (ew.Convert(np.dtype("u8")), [a([2.0**64, -1])], a([2**64 - 1, 0], "u8")),
        (ew.Convert(np.dtype(bool)), [a([1j, 0, nan])], a([True, False, True])),
        (tr.logistic, [a([-inf, -700, 0, inf])], a([0, np.exp(-700), 0.5, 1])),
        (tr.log, [a([0.0, -1])], a([-inf, nan])),
        (tr.log1p, [a(1e-20 + 0j)], a(1e-20 + 0j)),
        (Reduce("add", (0,)), [np.ones(512, ml_dtypes.bfloat16)], a(512, ml_dtypes.bfloat16)),
        (Reduce("add", (0,)), [i8([127, 1])], i8(-128)),
        (Reduce("max", (0,)), [i8([])], i8(-128)),
        (Reduce("and", (0,)), [u8([])], u8(255)),
        (ArgReduce("min", 0), [a([0, nan, -inf, nan])], a(1)),
        (Cumulative("max", 0, True), [a([1, nan, 2, 0])], a([nan, nan, 2, 0])),
        (DotGeneral((), (), (0,), (0,), True), [a([0, 2, nan]), a([inf, 3, 0])], a(6.0)),
        (DynamicSlice((2,)), [a([1, 2, 3]), 5], a([2, 3])),
        (Gather((0,)), [a([1, 2, 3]), a([-1, 9])], a([1, 3])),
        (Scatter((0,), "set"), [a([0, 0]), a([1, 2, 3, 4]), a([1, 1, -1, 2])], a([0, 2])),
    ],
)
def test_corner_cases(primitive, operands, expected):
    np.testing.assert_array_equal(np.asarray(primitive(*operands)), expected, strict=True)


@pytest.mark.parametrize(
    ("widths", "expected"),
    [((1, 2, 1), [9, 1, 9, 2, 9, 3, 9, 9]), ((-2, -1, 2), [9, 2, 9, 9]), ((-4, 3, 0), [9, 9])],
)
def test_padding_spreads_and_trims(widths, expected):
    assert shapes.pad(to_array(a([1, 2, 3])), to_array(9), [widths]).tolist() == expected
