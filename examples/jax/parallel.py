"""Work split over four devices: by shardings, by `shard_map` and by `pmap`."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
print(jax.device_count(), jax.local_device_count(), jax.process_index())

mesh = Mesh(mesh_utils.create_device_mesh((4,)), ("batch",))
rows = jax.device_put(jnp.arange(24.0).reshape(8, 3), NamedSharding(mesh, P("batch")))
print([shard.data.shape for shard in rows.addressable_shards])
print(jax.jit(jax.grad(lambda w, rows: jnp.tanh(rows @ w).mean()))(jnp.full(3, 0.01), rows))


def total(block):
    return jax.lax.psum(block.sum(0), "batch")


print(jax.jit(jax.shard_map(total, mesh=mesh, in_specs=P("batch"), out_specs=P()))(rows))
print(jax.pmap(lambda x: x / jax.lax.psum(x, "i"), "i")(np.arange(4.0)))
