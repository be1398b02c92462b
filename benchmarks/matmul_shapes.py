"""One matmul of each of many shapes, dtypes and orders of axes, beside JAX's."""

import functools

import ml_dtypes
import numpy as np

from benchmarks.sweeps import sweep, values

SHAPES = [  # Rows, depth and columns.
    (200, 200, 200),
    (511, 513, 509),
    (997, 803, 1201),
    (1, 3000, 3000),
    (3000, 3000, 1),
    (7, 2000, 2000),
    (2000, 2000, 7),
    (33, 1500, 1500),
    (48, 2500, 2500),
    (1500, 1500, 33),
    (1500, 9, 1500),
    (40, 60_000, 40),
    (60_000, 40, 40),
]
ORDERS = ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij"]
BATCHES = [(20_000, 4), (4000, 12), (500, 33), (16, 250)]  # Of square matrices.
NARROW = [np.int8, np.float16, ml_dtypes.bfloat16, np.int32, np.complex64]


def matmul(order, extents, dtype):
    shapes = [[extents[axis] for axis in side] for side in order.partition("->")[0].split(",")]
    first, second = (values(*shape, dtype=dtype) for shape in shapes)
    wide = np.int32 if dtype is np.int8 else None

    def multiply(api, jnp, a, b):
        return jnp.einsum(order, a, b, preferred_element_type=wide)

    return multiply, first, second[::-1].copy()


def case(order, extents, dtype):
    name = f"{np.dtype(dtype)} `{order}` {' x '.join(map(str, extents))}"
    axes = dict(zip("bikj"[-len(extents) :], extents, strict=True))
    return name, functools.partial(matmul, order, axes, dtype)


FLOATS = np.float32, np.float64
CASES = dict(
    [
        *(case(order, shape, dtype) for dtype in FLOATS for shape in SHAPES for order in ORDERS),
        *(case("bik,bkj->bij", (b, n, n, n), dtype) for dtype in FLOATS for b, n in BATCHES),
        *(case(ORDERS[0], shape, dtype) for dtype in NARROW for shape in (SHAPES[1], SHAPES[5])),
    ]
)

if __name__ == "__main__":
    sweep("matmul", CASES, __doc__)
