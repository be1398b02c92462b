"""Random numbers from explicit keys, with JAX's streams."""

from typing import TYPE_CHECKING

from lamina.core.lazy import export_lazily

if TYPE_CHECKING:
    from lamina.lax.key_array import KeyArray as KeyArray
    from lamina.random.choosing import *
    from lamina.random.continuous import *
    from lamina.random.counts import *
    from lamina.random.discrete import *
    from lamina.random.gamma_family import *
    from lamina.random.keys import *
    from lamina.random.multivariate import *
    from lamina.random.truncated import *
else:
    export_lazily(__name__)
