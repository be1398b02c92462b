"""Tangent kernels of networks, and what they predict about training."""

from lamina.core.tracebacks import hide_frames_of
from lamina.tangents.blocks import batch
from lamina.tangents.kernels import empirical_kernel_fn
from lamina.tangents.training import gradient_descent_mse

__all__ = ["batch", "empirical_kernel_fn", "gradient_descent_mse"]


hide_frames_of(__name__)
