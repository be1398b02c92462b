"""The primitives under JAX's names. They are strict: no promotion, and little broadcasting."""

from lamina.lax import linalg as linalg
from lamina.lax.arguments import broadcast_shapes as broadcast_shapes
from lamina.lax.associative import *
from lamina.lax.contraction import *
from lamina.lax.control_flow import *
from lamina.lax.elementwise import *
from lamina.lax.gathering import *
from lamina.lax.reductions import *
from lamina.lax.shapes import *
from lamina.lax.slicing import *
from lamina.lax.solves import *
from lamina.lax.sorting import *
from lamina.transforms.derivatives import stop_gradient as stop_gradient
