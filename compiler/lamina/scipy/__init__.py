"""SciPy's functions for Lamina's arrays, with JAX's signatures."""

from lamina.scipy import linalg as linalg
from lamina.scipy import sparse as sparse
