"""The functions that neural networks are made of."""

from typing import TYPE_CHECKING

from lamina.core.lazy import export_lazily

if TYPE_CHECKING:
    from lamina.nn import initializers as initializers
    from lamina.nn.activations import *
    from lamina.nn.attention import *
    from lamina.nn.normalization import *
else:
    export_lazily(__name__)
