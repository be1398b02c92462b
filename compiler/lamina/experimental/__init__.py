"""Names that JAX keeps in `jax.experimental`."""

from lamina import host_callback
from lamina.callbacks import io_callback

__all__ = ["host_callback", "io_callback"]
