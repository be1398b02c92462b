"""What `jit(f).lower(...)` and its `compile()` give, under the names that JAX has for them."""

from lamina.transforms.jit import Jitted as Wrapped
from lamina.transforms.lowered import Compiled, Lowered

__all__ = ["Compiled", "Lowered", "Wrapped"]
