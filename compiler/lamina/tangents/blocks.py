"""Computing a large kernel a block at a time, on several devices."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from lamina import lax, tree
from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.devices import HOST, Device
from lamina.core.errors import explain
from lamina.core.graph import chosen, merged
from lamina.core.interpreter import EVALUATOR, stack
from lamina.core.trees import Structure, flatten
from lamina.transforms.functions import Function, wraps
from lamina.transforms.jit import jit
from lamina.transforms.placement import device_put, devices


def batch(
    kernel_fn: Function, batch_size: int, device_count: int = -1, *, backend: str | None = None
) -> Function:
    """The same kernel, computed for `batch_size` samples of `x1` and of `x2` at a time.

    Rows of blocks are dealt to `device_count` devices of `backend` (-1 for all, 0 to move nothing)
    and gathered on the host. Further arguments that are not arrays are static.
    """
    if operator.index(batch_size) < 1:
        raise ValueError(explain(f"batch_size must be positive, not {batch_size}."))
    present = devices(backend)
    if not -1 <= device_count <= len(present):
        cause = f"device_count is {device_count}, but there are {len(present)} devices."
        raise ValueError(explain(cause, "pass -1 to use them all."))
    workers = present if device_count == -1 else present[:device_count]

    def kernel_of(
        x1: Array, x2: Array, arrays: Any, statics: Any, is_array: Any, structure: Structure
    ) -> Any:
        args, kwargs = structure.unflatten(merged(is_array, arrays, statics))
        return kernel_fn(x1, x2, *args, **kwargs)

    block = jit(kernel_of, static_argnums=(3, 4, 5))

    def pieces(x: ArrayLike) -> list[Array]:
        samples = jnp.asarray(x)
        return [samples[at : at + batch_size] for at in range(0, len(samples) or 1, batch_size)]

    @functools.cache
    def block_on_each() -> Function:
        from lamina.transforms.parallel.maps import pmap

        options = {"in_axes": (0, *[None] * 5), "static_broadcasted_argnums": (3, 4, 5)}
        return pmap(kernel_of, devices=workers, **options)  # type: ignore[arg-type]

    def on_cpus(x1: Array, columns: list[Array], *rest: Any) -> Any:
        """A call returns only when it is done, so each gives a block to every device."""
        rows, count = len(x1), len(workers)
        size = min(batch_size, -(-rows // count))
        # The last sample fills up the last round, since the kernel is known to accept it.
        filled = x1[np.minimum(np.arange(rows + -rows % (count * size)), rows - 1)]
        rounds = [
            _joined([device_put(block_on_each()(row, x, *rest), HOST) for x in columns], axis=2)
            for row in filled.reshape(-1, count, size, *x1.shape[1:])
        ]
        return tree.map(lambda k: lax.collapse(k, 0, 2)[:rows], _joined(rounds, axis=0))

    @wraps(kernel_fn)
    def batched(x1: ArrayLike, x2: ArrayLike | None = None, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        is_array = tuple(isinstance(leaf, Array | np.ndarray) for leaf in leaves)
        static = tuple(chosen(leaves, is_array, False)), is_array, structure
        shared = pieces(x1 if x2 is None else x2), chosen(leaves, is_array)
        # Under a transformation all the blocks are one program, which has one device.
        moves = bool(workers) and workers != [HOST] and stack.top is EVALUATOR
        if moves and len(workers) > 1 and workers[0].platform == HOST.platform and np.shape(x1)[0]:
            return on_cpus(jnp.asarray(x1), *shared, *static)
        places: list[Device | None] = [*workers] if moves else [None]
        copies = itertools.cycle((place, device_put(shared, place)) for place in places)
        # A GPU's calls return at once, so all the devices have work before any is waited for.
        rows = [
            _joined([block(device_put(row, place), x, arrays, *static) for x in columns], axis=1)
            for row, (place, (columns, arrays)) in zip(pieces(x1), copies, strict=False)
        ]
        return _joined(device_put(rows, HOST if moves else None), axis=0)

    return batched


def _joined(trees: list[Any], axis: int) -> Any:
    return tree.map(lambda *parts: jnp.concatenate(parts, axis), *trees)
