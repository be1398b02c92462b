"""Programs that lean on one library function each, in the form of `workloads.py`."""

import numpy as np


def programs(jax, jnp):
    lax = jax.lax
    found = {}

    def program(build):
        found[build.__name__] = build
        return build

    def normal(*shape, seed=0):
        return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)

    def noise(*shape):
        return normal(*shape) + 1j * normal(*shape, seed=1)

    def convolve(x, w, stride=1):
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layouts)

    # Convolution and pooling

    @program
    def convolution(size):
        images, side, depth = ((1, 8, 8), (16, 56, 64), (256, 56, 64))[size]
        return convolve, (normal(images, side, side, depth), normal(3, 3, depth, depth))

    @program
    def convolution_channels_first(size):
        images, side, depth = ((1, 8, 8), (16, 28, 128), (256, 28, 128))[size]
        arguments = normal(images, depth, side, side), normal(depth, depth, 3, 3)
        return lambda x, w: lax.conv(x, w, (1, 1), "SAME"), arguments

    @program
    def convnet_grad(size):
        images, side, depth = ((2, 8, 4), (64, 32, 32), (2048, 32, 32))[size]

        def loss(kernels, x):
            x = jax.nn.relu(convolve(x, kernels[0]))
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            x = jax.nn.relu(convolve(x, kernels[1]))
            return (convolve(x, kernels[2], stride=2) ** 2).mean()

        widths = [(3, depth), (depth, 2 * depth), (2 * depth, 2 * depth)]
        kernels = [normal(3, 3, a, b) / (9 * a) ** 0.5 for a, b in widths]
        return jax.grad(loss), (kernels, normal(images, side, side, 3))

    @program
    def filter_signal(size):
        samples, taps = ((100, 9), (1_000_000, 101), (32_000_000, 101))[size]
        return lambda x, w: jnp.convolve(x, w, "same"), (normal(samples), normal(taps))

    # Fourier transforms

    @program
    def fft_rows(size):
        return jnp.fft.fft, (noise(*((4, 64), (1024, 1024), (32_768, 1024))[size]),)

    @program
    def fft_long(size):
        return jnp.fft.fft, (noise((100, 1_000_000, 16_000_000)[size]),)

    @program
    def spectral_poisson(size):
        side = (16, 512, 4096)[size]

        def solve(source):
            squares = jnp.fft.fftfreq(side)[:, None] ** 2 + jnp.fft.rfftfreq(side) ** 2
            return jnp.fft.irfft2(jnp.fft.rfft2(source) / (1 + squares).astype(source.dtype))

        return solve, (normal(side, side),)

    # Orders, running totals and irregular writes

    @program
    def argsort_rows(size):
        def order(x):
            return jnp.argsort(x, axis=-1).astype(np.int32)

        return order, (normal(*((8, 100), (64, 16_384), (2048, 16_384))[size]),)

    @program
    def cumulative(size):
        def totals(x):
            return jnp.cumsum(x, 1), jnp.cumsum(x, 0), lax.cummax(x, 1)

        return totals, (normal(*((8, 100), (1000, 2000), (16_000, 4000))[size]),)

    @program
    def scatter_unsorted(size):
        count, bins = ((1000, 50), (2_000_000, 100_000), (32_000_000, 1_000_000))[size]
        places = np.random.default_rng(0).integers(0, bins, count, np.int32)
        return lambda x, i: jnp.zeros(bins, x.dtype).at[i].add(x), (normal(count), places)

    return found
