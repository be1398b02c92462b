"""Probability distributions and sample statistics, as in `scipy.stats`."""

from lamina.core.tracebacks import hide_frames_of
from lamina.scipy.stats.continuous import *
from lamina.scipy.stats.discrete import *
from lamina.scipy.stats.multivariate import *
from lamina.scipy.stats.samples import *

hide_frames_of(__name__)
