"""NumPy's functions for Lamina's arrays, written over the primitives with JAX's signatures."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from numpy import euler_gamma as euler_gamma
from numpy import get_printoptions as get_printoptions
from numpy import iterable as iterable
from numpy import newaxis as newaxis
from numpy import printoptions as printoptions
from numpy import set_printoptions as set_printoptions

from lamina.core.array import Array
from lamina.numpy import linalg as linalg
from lamina.numpy.arithmetic import *
from lamina.numpy.bits import *
from lamina.numpy.calculus import *
from lamina.numpy.creation import *
from lamina.numpy.dtypes import *
from lamina.numpy.grids import *
from lamina.numpy.joining import *
from lamina.numpy.logic import *
from lamina.numpy.mapping import *
from lamina.numpy.matrices import *
from lamina.numpy.padding import *
from lamina.numpy.products import *
from lamina.numpy.quantiles import *
from lamina.numpy.reductions import *
from lamina.numpy.searching import *
from lamina.numpy.selection import *
from lamina.numpy.sets import *
from lamina.numpy.shapes import *
from lamina.numpy.sorting import *
from lamina.numpy.statistics import *
from lamina.numpy.summation import *
from lamina.numpy.transcendental import *

ndarray = Array
bool = bool_
