"""The functions that neural networks are made of."""

from lamina.nn.activations import *
from lamina.nn.attention import *
from lamina.nn.normalization import *
