"""What users can rely on, where Lamina is stricter or stronger than JAX: see docs/from-jax.md.

There is a file for each promise, named for it. `test_edge_cases.py` holds faults that users of
array compilers have reported, each with its right value.
"""

import pytest

import lamina


@pytest.fixture(params=[lambda function: function, lamina.jit], ids=["eager", "jit"])
def run(request):
    """Wraps a function, so that a test runs it both as it is and compiled."""
    return request.param


class Log(list):
    def __call__(self, value):
        lamina.debug.callback(lambda x: self.append(x.tolist()), value)


@pytest.fixture
def note():
    """An effect that appends a value to a list, and is that list."""
    return Log()
