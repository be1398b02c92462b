"""Arrays and their types, the stack of interpreters, and the graph that tracing builds."""

from typing import TYPE_CHECKING

from lamina.core.lazy import export_lazily

if TYPE_CHECKING:  # What programs look for in `jax.core`.
    from lamina.core.interpreter import Tracer as Tracer
    from lamina.core.types import ShapeDtypeStruct

    ShapedArray = ShapeDtypeStruct
else:
    export_lazily(__name__)
