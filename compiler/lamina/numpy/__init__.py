"""NumPy's functions for Lamina's arrays, written over the primitives with JAX's signatures."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING

from numpy import character as character
from numpy import euler_gamma as euler_gamma
from numpy import flexible as flexible
from numpy import get_printoptions as get_printoptions
from numpy import iterable as iterable
from numpy import newaxis as newaxis
from numpy import object_ as object_
from numpy import printoptions as printoptions
from numpy import set_printoptions as set_printoptions
from numpy.exceptions import ComplexWarning as ComplexWarning

from lamina.core.array import Array
from lamina.core.lazy import export_lazily

if TYPE_CHECKING:
    from lamina.numpy import fft as fft
    from lamina.numpy import linalg as linalg
    from lamina.numpy.arithmetic import *
    from lamina.numpy.array_api import *
    from lamina.numpy.bits import *
    from lamina.numpy.calculus import *
    from lamina.numpy.creation import *
    from lamina.numpy.divisors import *
    from lamina.numpy.dtypes import *
    from lamina.numpy.files import *
    from lamina.numpy.grids import *
    from lamina.numpy.histograms import *
    from lamina.numpy.joining import *
    from lamina.numpy.logic import *
    from lamina.numpy.mapping import *
    from lamina.numpy.matrices import *
    from lamina.numpy.padding import *
    from lamina.numpy.polynomials import *
    from lamina.numpy.products import *
    from lamina.numpy.quantiles import *
    from lamina.numpy.reductions import *
    from lamina.numpy.searching import *
    from lamina.numpy.selection import *
    from lamina.numpy.sets import *
    from lamina.numpy.shapes import *
    from lamina.numpy.signals import *
    from lamina.numpy.sorting import *
    from lamina.numpy.statistics import *
    from lamina.numpy.summation import *
    from lamina.numpy.transcendental import *
    from lamina.numpy.ufuncs import *

    bool = bool_
else:
    export_lazily(__name__)

ndarray = Array
