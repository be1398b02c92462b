"""Signals, images and rendering."""

import numpy as np

from .inputs import normal


def define(program, jax, jnp):
    lax = jax.lax

    @program
    def edge_filter(large):
        def edges(image):
            grey = image @ jnp.array([0.299, 0.587, 0.114], image.dtype)
            p, (h, w) = jnp.pad(grey, 1, mode="edge"), grey.shape
            taps = {(i, j): p[i : i + h, j : j + w] for i in range(3) for j in range(3)}
            across = sum(k * (taps[i, 2] - taps[i, 0]) for i, k in enumerate((1, 2, 1)))
            down = sum(k * (taps[2, j] - taps[0, j]) for j, k in enumerate((1, 2, 1)))
            return jnp.sqrt(across**2 + down**2)

        return edges, (normal(*((1080, 1920, 3) if large else (27, 35, 3))),)

    @program
    def mandelbrot(large):
        def escape(x, y):
            def step(s):
                return s[0] ** 2 - s[1] ** 2 + x, 2 * s[0] * s[1] + y, s[2] + 1

            def inside(s):
                return (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < 50)

            return lax.while_loop(inside, step, (x, y, jnp.zeros_like(x)))[2]

        def count(x, y):
            return jax.vmap(jax.vmap(escape, (0, None)), (None, 0))(x, y).mean()

        n = 600 if large else 20
        return count, (np.linspace(-2, 1, n, dtype="f"), np.linspace(-1, 1, n, dtype="f"))

    @program
    def ray_tracing(large):
        def render(rays, centres):
            rays = rays / jnp.linalg.norm(rays, axis=-1, keepdims=True)
            nearest, shade = jnp.full(rays.shape[:2], 1e9, rays.dtype), 0.0
            for centre in centres:
                along = (rays * centre).sum(-1)
                inside = along**2 - centre @ centre + 0.5
                depth = along - jnp.sqrt(jnp.maximum(inside, 0))
                hit = (inside > 0) & (depth < nearest)
                facing = ((centre - depth[..., None] * rays) * rays).sum(-1)
                nearest, shade = jnp.where(hit, depth, nearest), jnp.where(hit, facing, shade)
            return shade.mean(0)

        ahead = np.array([0, 0, 4], np.float32)
        rays = normal(*((480, 640) if large else (12, 16)), 3) + ahead
        return render, (rays, normal(12, 3) + ahead)

    @program
    def mel_spectrogram(large):
        def features(audio, filters):
            starts = 160 * jnp.arange((len(audio) - 400) // 160)
            frames = audio[starts[:, None] + jnp.arange(400)] * np.hanning(400).astype("f")
            return jnp.log(jnp.abs(jnp.fft.rfft(frames, 512)) ** 2 @ filters + 1e-6)

        return features, (normal(480_000 if large else 2000), abs(normal(257, 80)))

    @program
    def back_projection(large):
        def reconstruct(sinogram, angles):
            n = sinogram.shape[1]
            x = jnp.linspace(-n / 3, n / 3, n, dtype=sinogram.dtype)

            def add_view(image, view):
                row, angle = view
                place = x * jnp.cos(angle) + x[:, None] * jnp.sin(angle) + n / 2 - 0.5
                left = jnp.floor(place)
                index, share = left.astype("int32"), place - left
                return image + (1 - share) * row[index] + share * row[index + 1], None

            return lax.scan(add_view, jnp.zeros((n, n), x.dtype), (sinogram, angles))[0]

        views, n = (90, 255) if large else (10, 23)
        return reconstruct, (normal(views, n), np.linspace(0, np.pi, views, dtype="f"))

    @program
    def suppress_boxes(large):
        def kept(boxes):
            low = jnp.maximum(boxes[:, None, :2], boxes[:, :2])
            high = jnp.minimum(boxes[:, None, 2:], boxes[:, 2:])
            shared = jnp.maximum(high - low, 0).prod(-1)
            area = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
            overlaps = shared / (area[:, None] + area - shared) > 0.5

            def step(i, keep):
                return keep & ~(keep[i] & overlaps[i] & (jnp.arange(len(boxes)) > i))

            return lax.fori_loop(0, len(boxes), step, jnp.ones(len(boxes), bool)).astype("int32")

        n = 3000 if large else 50
        corners = np.round(20 * normal(n, 2))
        return kept, (np.hstack([corners, corners + np.round(20 + 9 * abs(normal(n, 2, seed=1)))]),)

    @program
    def image_registration_grad(large):
        def mismatch(affine, moving, fixed):
            height, width, _ = fixed.shape
            grid = jnp.meshgrid(jnp.arange(height), jnp.arange(width), indexing="ij")
            places = jnp.stack(grid, -1).astype(affine.dtype) @ affine[:2] + affine[2]
            corner = jnp.floor(places)
            share = places - corner
            y = jnp.clip(corner[..., 0].astype("int32"), 0, height - 2)
            x = jnp.clip(corner[..., 1].astype("int32"), 0, width - 2)
            top = moving[y, x] * (1 - share[..., 1:]) + moving[y, x + 1] * share[..., 1:]
            bottom = moving[y + 1, x] * (1 - share[..., 1:]) + moving[y + 1, x + 1] * share[..., 1:]
            return ((top * (1 - share[..., :1]) + bottom * share[..., :1] - fixed) ** 2).mean()

        shape = (600, 800, 3) if large else (20, 25, 3)
        affine = np.array([[31, 2], [-2, 31], [40, -9]], np.float32) / 32
        return jax.grad(mismatch), (affine, normal(*shape), normal(*shape, seed=1))

    @program
    def volume_rendering_grad(large):
        def loss(raw, depths, pixels):
            gaps = jnp.diff(depths, append=depths[:, -1:] + 1)
            opacity = 1 - jnp.exp(-jax.nn.softplus(raw[..., 3]) * gaps)
            clear = jnp.cumprod(1 - opacity + 1e-7, 1)
            weights = opacity * jnp.concatenate([jnp.ones_like(clear[:, :1]), clear[:, :-1]], 1)
            colours = (weights[..., None] * jax.nn.sigmoid(raw[..., :3])).sum(1)
            return ((colours - pixels) ** 2).mean()

        rays, samples = (4096, 96) if large else (16, 24)
        depths = np.cumsum(0.05 * abs(normal(rays, samples)), 1)
        return jax.grad(loss), (normal(rays, samples, 4), depths, normal(rays, 3))
