"""Special functions. SciPy evaluates them eagerly, and a formula stands for them when compiled."""

from lamina.lax.special.bessel import bessel_i0e as bessel_i0e
from lamina.lax.special.bessel import bessel_i1e as bessel_i1e
from lamina.lax.special.gamma import digamma as digamma
from lamina.lax.special.gamma import lgamma as lgamma
from lamina.lax.special.gamma import polygamma as polygamma
from lamina.lax.special.gamma import zeta as zeta
from lamina.lax.special.incomplete import betainc as betainc
from lamina.lax.special.incomplete import igamma as igamma
from lamina.lax.special.incomplete import igamma_grad_a as igamma_grad_a
from lamina.lax.special.incomplete import igammac as igammac

__all__ = [
    "bessel_i0e", "bessel_i1e", "betainc", "digamma", "igamma", "igamma_grad_a", "igammac",
    "lgamma", "polygamma", "zeta",
]  # fmt: skip
