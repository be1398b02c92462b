"""`numpy.linalg`, with derivatives and batches. A failure gives NaN, not `LinAlgError`."""

from numpy.linalg import LinAlgError as LinAlgError

from lamina.core.tracebacks import hide_frames_of
from lamina.numpy.linalg.determinants import *
from lamina.numpy.linalg.factors import *
from lamina.numpy.linalg.norms import *
from lamina.numpy.linalg.products import *
from lamina.numpy.linalg.systems import *

hide_frames_of(__name__)
