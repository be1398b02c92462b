"""Two right ways for eager code to add many floats. They can be hundreds of ULPs apart."""

import contextlib
import math
from unittest import mock

import numpy as np

from lamina.primitives.contraction import DotGeneral
from lamina.primitives.reductions import Cumulative, Reduce

_WIDER = {"f": np.float64, "F": np.complex128, "d": np.longdouble, "D": np.clongdouble}


def _adding(primitive, add):
    evaluate = primitive.evaluate

    def patched(self, x, *others):
        adds = getattr(self, "combine", "add") == "add" and x.dtype.char in _WIDER and x.size
        return add(evaluate, self, x, *others) if adds else evaluate(self, x, *others)

    return mock.patch.object(primitive, "evaluate", patched)


@contextlib.contextmanager
def exact_sums():
    """For expected values: in wider floats."""

    def total(_, reduce, x):
        return x.sum(reduce.axes, _WIDER[x.dtype.char]).astype(x.dtype)

    def widely(evaluate, primitive, *operands):
        dtype = operands[0].dtype
        return evaluate(primitive, *(x.astype(_WIDER[dtype.char]) for x in operands)).astype(dtype)

    def product(evaluate, dot, lhs, rhs):
        # Without BLAS a product is slow, and a shallow one is near enough.
        is_deep = math.prod(lhs.shape[axis] for axis in dot.lhs_contract) > 100
        return widely(evaluate, dot, lhs, rhs) if is_deep else evaluate(dot, lhs, rhs)

    with _adding(Reduce, total), _adding(Cumulative, widely), _adding(DotGeneral, product):
        yield


def plain_sums():
    """For tolerances: term by term, as in NumPy's running sums and its sums down a column.

    A total in float32 is promised to be better than that.
    """

    def total(evaluate, reduce, x):
        if x.dtype.char in "fF":
            return evaluate(reduce, x)
        terms = np.moveaxis(x, reduce.axes, range(len(reduce.axes)))
        return terms.reshape(-1, *terms.shape[len(reduce.axes) :]).cumsum(0)[-1]

    return _adding(Reduce, total)
