"""Options, set by `update(name, value)`. A name may start with `jax_`.

- `enable_x64`: on by default. Off makes 32 bits the default and the widest precision.
- `out_of_bounds`: "raise", the default, or "clamp", which is what JAX does.
- `disable_jit`: run every jitted function as plain Python over NumPy.
"""

from typing import Any

from lamina.core.settings import settings

update = settings.update
read = settings.read


def __getattr__(name: str) -> Any:
    return settings.read("enable_x64" if name == "x64_enabled" else name)
