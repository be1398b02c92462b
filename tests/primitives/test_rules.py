"""Each primitive's rules: derivatives against finite differences, batching against a loop."""

import itertools

import numpy as np
import pytest

import lamina
from lamina.core.conversion import to_array
from lamina.primitives import elementwise as ew
from lamina.primitives import shapes
from lamina.primitives import transcendental as tr
from lamina.primitives.contraction import DotGeneral
from lamina.primitives.indexing import DynamicSlice, DynamicUpdateSlice, Gather, Scatter
from lamina.primitives.reductions import ArgReduce, Cumulative, Reduce
from lamina.test_util import check_grads

random = np.random.default_rng(0)


def real(*shape):
    return random.uniform(0.2, 0.8, shape)


def imaginary(*shape):
    return real(*shape) - 1j * real(*shape)


ANALYTIC = [
    *(ew.neg, ew.absolute, ew.IntegerPow(3), ew.IntegerPow(-2), ew.IntegerPow(0)),
    *(tr.sqrt, tr.rsqrt, tr.exp, tr.exp2, tr.expm1, tr.log, tr.log2, tr.log1p, tr.logistic),
    *(tr.sin, tr.cos, tr.tan, tr.asin, tr.acos, tr.atan, tr.sinh, tr.cosh, tr.tanh),
    *(tr.asinh, tr.atanh),
]
ARITHMETIC = [ew.add, ew.sub, ew.mul, ew.scale, ew.div, tr.power]
ROWS = np.array([[2, 0, 2], [-1, 7, 2]])  # With repeats, and out of range on both sides.
COLUMNS = np.array([[1, 1, 1], [0, 1, 0]])


def spread(x, fill):
    return shapes.pad(to_array(x), to_array(fill), [(1, -1, 2), (-1, 2, 0)])


CASES = [
    *((f, [make(3)]) for f in ANALYTIC for make in (real, imaginary)),
    *((f, [real(3)]) for f in (tr.cbrt, tr.erf, tr.erfc, tr.erf_inv, ew.floor)),
    (tr.acosh, [1 + real(3)]),
    (tr.acosh, [-imaginary(3)]),
    *((f, [imaginary(3)]) for f in (ew.real, ew.imag, ew.conj, ew.Convert(np.dtype("f8")))),
    (ew.Convert(np.dtype("c16")), [real(3)]),
    *((f, [imaginary(3), imaginary(3)]) for f in ARITHMETIC),
    *(
        (f, [real(*first), real(*second)])
        for f in (*ARITHMETIC, ew.rem, ew.maximum, ew.minimum, tr.atan2, ew.make_complex)
        for first, second in [((), (3,)), ((3,), ())]
    ),
    (ew.select, [np.array([True, False, True]), real(3), real()]),
    (ew.select, [np.array(False), real(3), real(3)]),
    (shapes.Broadcast((2, 3, 4), (0, 2)), [real(1, 4)]),
    (shapes.Reshape((3, 2)), [real(2, 3)]),
    (shapes.Transpose((2, 0, 1)), [real(2, 3, 4)]),
    (shapes.Reverse((1,)), [real(2, 3)]),
    (shapes.Slice((1, 0), (6, 3), (3, 2)), [real(7, 3)]),
    (shapes.Slice((2,), (2,), (3,)), [real(4)]),
    (spread, [real(3, 2), real()]),
    (shapes.Concatenate(1), [real(2, 1), real(2, 0), real(2, 3)]),
    *((Reduce(combine, (0, 2)), [real(2, 3, 2)]) for combine in ("add", "mul", "max", "min")),
    (Reduce("mul", (0,)), [np.array([[0.0, 0], [2, 0], [3, 4]])]),
    (Reduce("mul", (1,)), [real(2, 0)]),
    (ArgReduce("max", 1), [real(2, 3)]),
    *(
        (Cumulative(combine, 1, reverse), [real(2, 5)])
        for combine in ("add", "mul", "max", "min")
        for reverse in (False, True)
    ),
    (Cumulative("mul", 0, False), [np.array([3.0, 0, 2, 0])]),
    (DotGeneral((), (), (1,), (0,)), [real(2, 3), real(3)]),
    (DotGeneral((), (), (), ()), [imaginary(2), imaginary(3)]),
    (DotGeneral((1,), (3,), (3, 0), (0, 2)), [real(2, 3, 1, 4), real(4, 5, 2, 3)]),
    (DynamicSlice((2, 3, 1)), [real(4, 3, 2), np.int64(3), np.int64(1), np.int64(0)]),
    (DynamicSlice((2,)), [real(2), np.int64(1)]),
    (DynamicUpdateSlice(), [real(3, 4), real(3, 2), np.int64(0), np.int64(1)]),
    (Gather((1,)), [real(2, 3), ROWS]),
    (Gather((2, 0)), [real(2, 4, 3), ROWS, COLUMNS]),
    *(
        (Scatter(axes, combine), operands)
        for combine in ("set", "add", "mul", "min", "max")
        for axes, operands in [
            ((2, 0), [real(2, 4, 3), real(2, 3, 4), ROWS, COLUMNS]),
            ((0,), [real(3, 2), real(2), np.int64(2)]),
        ]
    ),
    (Scatter((0,), "mul"), [real(2), np.array([3.0, 0, 2, 0, 0]), np.array([0, 0, 0, 1, 1])]),
]
each_case = pytest.mark.parametrize(
    ("primitive", "operands"),
    CASES,
    ids=[f"{getattr(f, 'name', 'pad')}-{index}" for index, (f, _) in enumerate(CASES)],
)


@each_case
def test_derivatives_match_finite_differences(primitive, operands):
    check_grads(primitive, operands, order=2)
    for place, operand in enumerate(operands if len(operands) > 1 else []):

        def of_one(x, place=place):
            return primitive(*operands[:place], x, *operands[place + 1 :])

        check_grads(of_one, [operand], order=1)


@each_case
def test_batching_matches_a_loop(primitive, operands):
    def other_lane(x):
        return ~x if x.dtype == bool else x - 1 if x.dtype == np.int64 else 1.1 * x

    for axes in list(itertools.product((None, -1), repeat=len(operands)))[1:]:
        pairs = list(zip(operands, axes, strict=True))
        second = [x if axis is None else other_lane(x) for x, axis in pairs]
        stacked = [x if axis is None else np.stack([x, other_lane(x)], axis) for x, axis in pairs]
        expected = np.stack([primitive(*operands), primitive(*second)])
        found = np.asarray(lamina.vmap(primitive, axes)(*stacked))
        np.testing.assert_allclose(found, expected, rtol=1e-13, strict=True)


@each_case
def test_the_traced_type_is_the_evaluated_one(primitive, operands):
    result = np.asarray(primitive(*operands))
    traced = lamina.eval_shape(primitive, *operands)
    assert (traced.shape, traced.dtype) == (result.shape, result.dtype)


def test_check_grads_notices_a_wrong_rule():
    wrong = lamina.custom_jvp(lambda x: tr.sin(x))
    wrong.defjvps(lambda tangent, result, x: tangent * tr.cos(x) * 1.01)
    for mode in ("fwd", "rev"):
        with pytest.raises(AssertionError):
            check_grads(wrong, [real(3)], order=1, modes=[mode])
