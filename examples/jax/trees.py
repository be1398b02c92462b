"""Nested containers, paths, and classes of one's own as arguments."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.tree_util import keystr, register_dataclass, register_pytree_node_class


class Layer(NamedTuple):
    weights: jax.Array
    bias: jax.Array | None


model = {"layers": [Layer(jnp.ones((2, 3)), jnp.zeros(3)), Layer(jnp.ones(3), None)], "gain": 2.0}
print(jax.tree.map(jnp.shape, model))
for path, leaf in jax.tree.leaves_with_path(model):
    print(keystr(path), jnp.size(leaf))
print(jax.tree.reduce(lambda total, leaf: total + jnp.sum(leaf), model, 0.0))
print(jax.tree.structure([1, (2, None), {"a": 3}]).unflatten("xyz"))

flat, unravel = ravel_pytree(model)
print(flat.shape, unravel(2 * flat)["gain"])
print(jax.tree.map(lambda *xs: jnp.stack(xs), *[{"t": t, "x": t * t} for t in range(3)]))


@register_pytree_node_class
class Interval:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def tree_flatten(self):
        return (self.low, self.high), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)

    @jax.jit
    def width(self):
        return self.high - self.low


slopes = jax.grad(lambda interval: interval.width() ** 2)(Interval(1.0, 4.0))
print(slopes.low, slopes.high)
print(jax.vmap(Interval.width, in_axes=(Interval(None, 0),))(Interval(1.0, jnp.arange(3.0))))


@register_dataclass
@dataclasses.dataclass
class Counter:
    count: jax.Array
    unit: str = dataclasses.field(metadata={"static": True})


print(jax.jit(lambda c: dataclasses.replace(c, count=c.count + len(c.unit)))(Counter(0, "steps")))
