import pytest

import lamina


@pytest.fixture(params=["alone", "jit", "python"])
def run(request):
    """Wraps a function in one of the three ways that its loops can run."""
    ways = {"alone": lambda f: f, "jit": lamina.jit, "python": lamina.disable_jit()}

    def wrap(function):
        return ways[request.param](function)

    wrap.is_python = request.param == "python"
    return wrap
