"""One factorisation or triangular solve at a time, beside JAX's, which calls LAPACK."""

import functools
import itertools

import numpy as np

from benchmarks.sweeps import sweep, values

SQUARE = [(20, 20), (130, 130), (301, 301), (1000, 1000), (200, 50, 50)]
OBLONG = [(150, 900), (20_000, 60)]
FUNCTIONS = {
    "Cholesky": lambda api, jnp, a: jnp.linalg.cholesky(a),
    "triangular solve": lambda api, jnp, a: api.lax.linalg.triangular_solve(a, a, left_side=True),
    "LU": lambda api, jnp, a: api.lax.linalg.lu(a)[0],
    "QR": lambda api, jnp, a: jnp.linalg.qr(a)[0],
}


def case(name, shape, dtype):
    real, imaginary = values(2, *shape, dtype=float)
    a = real + 1j * imaginary if dtype is complex else real
    if name not in ("LU", "QR"):
        a = a + a.conj().mT + shape[-1] * np.eye(shape[-1])
    return FUNCTIONS[name], a


CASES = {
    f"{np.dtype(dtype)} {name} of {' x '.join(map(str, shape))}": functools.partial(
        case, name, shape, dtype
    )
    for name, dtype in itertools.product(FUNCTIONS, (float, complex))
    for shape in SQUARE + OBLONG * (name in ("LU", "QR"))
}

if __name__ == "__main__":
    sweep("factorisation", CASES, __doc__)
