import numpy as np

import lamina
import lamina.numpy as jnp


def test_pieces_of_symbolic_widths_may_fill_a_fixed_row():
    def filled(x):
        return jnp.concatenate([x, -x, jnp.zeros((50, 32 - 2 * x.shape[1]), x.dtype)], 1)

    compiled = lamina.jit(filled, shapes="50, n", constraints=["n <= 15"])
    for width in (1, 3, 15):
        x = np.arange(50.0 * width, dtype="f").reshape(50, width)
        np.testing.assert_array_equal(compiled(x), filled(x))
