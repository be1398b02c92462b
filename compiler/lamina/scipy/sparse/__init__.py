"""The part of `scipy.sparse` that needs no sparse format: solvers for linear operators."""

from lamina.scipy.sparse import linalg as linalg
