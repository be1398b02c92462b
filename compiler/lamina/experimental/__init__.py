"""Names that JAX keeps, or once kept, in `jax.experimental`."""

from typing import TYPE_CHECKING

from lamina.core.lazy import export_lazily

if TYPE_CHECKING:
    from lamina import ann as ann
    from lamina import host_callback as host_callback
    from lamina import loops as loops
    from lamina.callbacks import io_callback as io_callback
    from lamina.option_blocks import enable_x64 as enable_x64
else:
    export_lazily(__name__)
