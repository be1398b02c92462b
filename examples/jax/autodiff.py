"""Gradients of trees, Jacobians, Hessian-vector products and complex numbers."""

import jax
import jax.numpy as jnp
from jax import grad, jacfwd, jacrev, jvp, value_and_grad, vjp, vmap
from jax.test_util import check_grads

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platform_name", "cpu")

inputs = jnp.array([[0.3, 1.2], [-0.7, 0.4], [1.5, -0.9], [0.1, -1.4]])
labels = jnp.array([True, True, False, False])
params = {"w": jnp.array([0.2, -0.5]), "b": 0.1}


def predict(params, x):
    return jax.nn.sigmoid(x @ params["w"] + params["b"])


@jax.jit
def loss(params):
    p = predict(params, inputs)
    return -jnp.log(jnp.where(labels, p, 1 - p)).sum()


print(value_and_grad(loss)(params))
check_grads(loss, (params,), order=1)

of_weights = jax.jit(lambda w: predict({**params, "w": w}, inputs))
print(jacfwd(of_weights)(params["w"]), jacrev(of_weights)(params["w"]), sep="\n")
print(jax.hessian(loss)(params)["w"]["w"])
print(jvp(grad(loss), (params,), ({"w": jnp.ones(2), "b": 0.0},))[1])

_, pull_back = vjp(of_weights, params["w"])
print(vmap(pull_back)(jnp.eye(4)[:2]))
value, push_forward = jax.linearize(jnp.sin, 1.0)
print(value, push_forward(2.0))

print(grad(lambda z: jnp.abs(z) ** 2)(3 + 4j), grad(jnp.sin, holomorphic=True)(1 + 2j))
print(grad(lambda x: x + jax.lax.stop_gradient(jnp.round(x) - x))(2.6))
print(grad(jax.checkpoint(lambda x: jnp.sin(jnp.sin(x))))(1.0))
