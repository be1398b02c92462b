"""Named axes: the collectives, and the maps that bind them."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
import lamina.numpy as jnp
from lamina import P, lax, pjit, pmap, shard_map, vmap
from lamina.test_util import check_grads

X = np.random.default_rng(0).normal(size=(4, 4, 8))
RING = [(lane, (lane + 1) % 4) for lane in range(4)]


def everywhere(x):
    return np.broadcast_to(x, (4, *x.shape))


COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "i"), everywhere(X.sum(0))),
    "pmean": (lambda x: lax.pmean(x, "i"), everywhere(X.mean(0))),
    "pmax": (lambda x: lax.pmax(x, "i"), everywhere(X.max(0))),
    "pmin": (lambda x: lax.pmin(x, "i"), everywhere(X.min(0))),
    "gather": (lambda x: lax.all_gather(x, "i", axis=1), everywhere(X.swapaxes(0, 1))),
    "gather tiles": (
        lambda x: lax.all_gather(x, "i", axis=1, tiled=True),
        everywhere(np.hstack(X)),
    ),
    "scatter": (lambda x: lax.psum_scatter(x, "i"), X.sum(0)),
    "scatter tiles": (
        lambda x: lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
        np.stack(np.hsplit(X.sum(0), 4)),
    ),
    "all to all": (lambda x: lax.all_to_all(x, "i", 0, 1), X.transpose(1, 2, 0)),
    "all to all tiles": (
        lambda x: lax.all_to_all(x, "i", 1, 0, tiled=True),
        np.stack(np.hsplit(np.vstack(X), 4)),
    ),
    "ring": (lambda x: lax.ppermute(x, "i", RING), np.roll(X, 1, 0)),
    "shift": (lambda x: lax.ppermute(x, "i", RING[:3]), np.concatenate([0 * X[:1], X[:3]])),
    "index": (lambda x: x * lax.axis_index("i"), X * np.arange(4)[:, None, None]),
}


def by_blocks(function, name):
    mesh = lamina.make_mesh((4,), (name,))
    return shard_map(lambda x: function(x[0])[None], mesh, P(name), P(name))


MAPS = {"vmap": lambda f, name: vmap(f, axis_name=name), "pmap": pmap, "shard_map": by_blocks}


@pytest.mark.parametrize("mapping", MAPS)
def test_collectives(mapping):
    def all_of_them(x):
        return jnp.concatenate([function(x).ravel() for function, _ in COLLECTIVES.values()])

    expected = np.hstack([result.reshape(4, -1) for _, result in COLLECTIVES.values()])
    assert_allclose(MAPS[mapping](all_of_them, "i")(X), expected, atol=1e-14)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_derivatives_and_batching_of_collectives(name):
    function, expected = COLLECTIVES[name]
    mapped = vmap(lambda x: jnp.sin(function(x)), axis_name="i")
    check_grads(mapped, (X,), order=2)
    # Taken inside, a gradient is that of the sum of all the lanes' results.
    inside = vmap(lamina.grad(lambda x: jnp.sin(function(x)).sum()), axis_name="i")(X)
    assert_allclose(inside, lamina.grad(lambda x: mapped(x).sum())(X), atol=1e-13)
    pairs = vmap(vmap(function), axis_name="i")(np.stack([X, 2 * X], 1))
    assert_allclose(pairs, np.stack([expected, 2 * expected], 1), atol=1e-14)


def test_gradient_through_devices():
    def lane(x):
        return sum(jnp.sin(function(x)).sum() for function, _ in COLLECTIVES.values())

    expected = lamina.grad(lambda x: vmap(lane, axis_name="i")(x).sum())(X)
    assert_allclose(lamina.grad(lambda x: pmap(lane, "i")(x).sum())(X), expected, atol=1e-13)


@pytest.mark.parametrize(("devices", "length"), [(1, 4), (2, 4), (3, 4), (8, 3), (3, 11)])
def test_pjit_takes_any_length_on_any_devices(devices, length, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU_DEVICES", str(devices))
    x = np.arange(2.0 * length, dtype=np.float32).reshape(length, 2)
    centred = pjit(lambda tree: (tree[0] - lax.psum(tree[0], "i"),), "i", 0, 0, mesh_axis=0)
    (result,) = centred((x,))
    assert_array_equal(result, x - x.sum(0), strict=True)
    assert len(result.devices()) == devices


def test_pjit_nests(grid):
    def nested(inner_axis):
        inner = pjit(lambda x, y: lax.psum(lax.psum(x, "i"), "j"), "i", mesh_axis=inner_axis)
        return pjit(inner, "j", out_axes=1)

    ones = np.ones((3, 4), np.float32)
    assert_array_equal(nested(0)(ones, ones), np.full((4, 3), 12, np.float32), strict=True)
    with grid:
        result = nested(1)(ones, ones)
    assert_array_equal(result, np.full((4, 3), 12))
    assert result.sharding.spec == P("y", "x")


def test_pmap_nests_and_takes_options():
    def lane(x, shared, power):
        return {"a": lax.psum(x, ("i", "j")) * shared**power + lax.axis_index(("i", "j"))}

    inner = functools.partial(pmap, in_axes=(0, None, None), static_broadcasted_argnums=2)
    result = inner(inner(lane, "j"), "i")(X[:2, :, 0], 3.0, 2)["a"]
    assert_allclose(result, 9 * X[:2, :, 0].sum() + np.arange(8).reshape(2, 4))
    assert [shard.data.shape for shard in result.addressable_shards] == [(1, 1)] * 8
    assert pmap(lambda x: x * lax.psum(1, "i"), "i")(np.ones(3)).tolist() == [3, 3, 3]


def test_shard_map_multiplies_blocks(grid):
    a, b = X.reshape(8, 16)[:, :12], X.reshape(16, 8)[:12]

    @shard_map(mesh=grid, in_specs=(P("x", "y"), P("y")), out_specs=P("x"))
    def product(a, b):
        assert (a.shape, b.shape) == ((4, 4), (4, 8))
        return lax.psum(a @ b, "y")

    assert_allclose(product(a, b), a @ b, atol=1e-14)
    assert product(a, b).sharding == lamina.NamedSharding(grid, P("x"))
    order = shard_map(lambda x: x + lax.axis_index(("y", "x")), grid, P(("y", "x")), P(("y", "x")))
    assert_array_equal(order(np.zeros(12)), np.arange(12) // 2)


def test_gradient_of_a_shared_value_inside_shard_map(row):
    def step(w, x):
        return lamina.grad(lambda w: lax.pmean(jnp.sin(w * x).mean(), "x"))(w)

    x = X.ravel()
    gradient = shard_map(step, row, (P(), P("x")), P())(0.5, x)
    assert_allclose(gradient, (x * np.cos(0.5 * x)).mean())


@pytest.mark.parametrize("mapping", MAPS)
def test_collectives_in_loops_and_branches(mapping):
    def lane(x):
        x = lax.fori_loop(0, 3, lambda _, x: lax.ppermute(x, "i", RING), x)
        x = lax.while_loop(lambda x: lax.pmax(x, "i") < 100, lambda x: x + lax.psum(x, "i"), x)
        own = lax.while_loop(lambda n: n < x, lambda n: 2 * n, 1.0)
        uneven = lax.while_loop(lambda n: n < x, lambda n: n + lax.pmax(x, "i") / 100, 0 * x)
        branch = lax.cond(x > 311.5, lambda: lax.psum(x, "i"), lambda: -x)
        return jnp.stack([x, own, jnp.round(uneven / 3.14), branch])

    expected = [[312, 512, 100, 1250], [313, 512, 100, 1250], [314, 512, 100, 1250]]
    result = MAPS[mapping](lane, "i")(np.array([1.0, 2, 3, 4]))
    assert_allclose(result[:, [0, 1, 3]], np.array([*expected, [311, 512, 0, -311]])[:, [0, 1, 3]])
    assert_allclose(result[:, 2], np.ceil(result[:, 0] / 3.14), atol=1)


def test_collectives_in_a_solver_and_in_custom_rules():
    def solve(scale, b):
        def matvec(x):
            return scale * x + 0.1 * lax.psum(x, "i")

        def iterate(matvec, b):
            def is_far(x):
                return lax.pmax(jnp.abs(b - matvec(x)).max(), "i") > 1e-14

            return lax.while_loop(is_far, lambda x: x + (b - matvec(x)) / 2, 0 * b)

        return lax.custom_linear_solve(matvec, b, iterate, symmetric=True)

    def exact(scale, b):
        return jnp.linalg.solve(scale * jnp.eye(4) + 0.1, b)

    gradients = (
        lamina.grad(lambda *xs, f=f: jnp.sin(f(*xs)).sum(), (0, 1))(2.0, X[0])
        for f in (pmap(solve, "i", in_axes=(None, 0)), exact)
    )
    for found, wanted in zip(*gradients, strict=True):
        assert_allclose(found, wanted, atol=1e-12)

    @lamina.custom_vjp
    def averaged_backwards(x):
        return x

    averaged_backwards.defvjp(lambda x: (x, None), lambda _, c: (lax.pmean(c, "i"),))
    gradient = lamina.grad(lambda x: (pmap(averaged_backwards, "i")(x) * X).sum())(X)
    assert_allclose(gradient, everywhere(X.mean(0)))


def test_lanes_of_padding_do_not_run(monkeypatch):
    monkeypatch.setenv("LAMINA_CPU_DEVICES", "4")

    def doublings(x):  # It never ends for a zero.
        return lax.while_loop(lambda s: s[0] < 64, lambda s: (2 * s[0], s[1] + 1), (x, 0))[1]

    assert pjit(doublings, "i")(np.array([1, 2, 4, 8, 16])).tolist() == [6, 5, 4, 3, 2]


def test_effects_run_once_and_in_order():
    seen = []

    def lane(x):
        lamina.debug.callback(lambda x: seen.append(int(x)), x)
        return lamina.pure_callback(np.negative, lamina.ShapeDtypeStruct((), x.dtype), x)

    assert pmap(lane)(np.arange(4)).tolist() == [0, -1, -2, -3]
    assert seen == [0, 1, 2, 3]


def test_without_jit_a_map_is_numpy():
    with lamina.disable_jit():
        assert_allclose(pmap(lambda x: lax.psum(x, "i"), "i")(X), everywhere(X.sum(0)))


def first(weights, data=None):
    return weights


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: lax.psum(X, "i"), NameError, "`axis_name` of `psum` is 'i'"),
        (lambda _: pmap(lambda x: lax.axis_index("j"), "i")(X), NameError, "axes here are 'i'"),
        (lambda _: pmap(lambda x: lax.psum(x, ("i", "i")), "i")(X), ValueError, "repeats a name"),
        (lambda _: pjit(pjit(first, "i"), "i")(X), ValueError, "`axis_name` of `pjit`.*repeats"),
        (lambda _: pmap(first)(X, X[:3]), ValueError, "pmap.*`weights` has 4, `data` has 3"),
        (lambda _: pjit(first, "i", mesh_axis=1)(X), ValueError, "`mesh_axis` is 1"),
        (lambda m: shard_map(first, m, P("z"), P())(X), ValueError, "`weights`.*no axis 'z'"),
        (lambda m: shard_map(first, m, P("x", "x"), P())(X), ValueError, "`weights`.*repeats"),
        (lambda m: shard_map(first, m, P("x"), P())(X[:3]), ValueError, "`weights`.*not even"),
        (lambda m: shard_map(first, m, P("x"), P())(1.0), ValueError, "`weights`.*more axes"),
        (lambda m: shard_map(first, m, P("x"), P())(X), ValueError, "`result` may differ"),
        (lambda _: pmap(lambda x: lax.psum_scatter(x.T, "i"), "i")(X), ValueError, "scatter_dim"),
        (lambda _: pmap(lambda x: lax.ppermute(x, "i", RING * 2), "i")(X), ValueError, "unique"),
    ],
)
def test_bad_input_is_named(call, error, message, row):
    with pytest.raises(error, match=message):
        call(row)


def settling(x, name="i"):
    def step(x):
        return 1.5 * x + jnp.sin(lax.pmean(x, name) * x) / 8

    return jnp.cos(lax.while_loop(lambda x: lax.psum((x**2).sum(), name) < 400, step, x)).sum()


@pytest.mark.parametrize("mapping", MAPS)
def test_grad_inside_a_map_passes_through_a_while_loop_with_a_collective(mapping):
    inside = MAPS[mapping](lamina.grad(settling), "i")
    outside = lamina.grad(lambda x: vmap(settling, axis_name="i")(x).sum())
    assert_allclose(inside(X[0]), outside(X[0]))
    with lamina.disable_jit():
        assert_allclose(vmap(lamina.grad(settling), axis_name="i")(X[0]), outside(X[0]))
    curvatures = (lamina.grad(lambda x, f=f: (f(x) ** 2).sum())(X[0]) for f in (inside, outside))
    assert_allclose(*curvatures)


def test_grad_of_such_a_loop_over_two_axes(grid):
    x, loss = X[0, :, :6], functools.partial(settling, name=("x", "y"))
    options = {"mesh": grid, "in_specs": P("x", "y"), "out_specs": P("x", "y")}
    each = shard_map(lambda x: loss(x).reshape(1, 1), **options)
    inside = shard_map(lamina.grad(loss), **options)
    assert_allclose(inside(x), lamina.grad(lambda x: each(x).sum())(x))


def test_grad_of_a_loop_whose_lanes_stop_apart_is_refused():
    def lane(x):
        return lax.while_loop(lambda x: x < 9, lambda x: x * lax.pmax(x, "i"), x)

    with pytest.raises(NotImplementedError, match="may differ between the lanes"):
        pmap(lamina.grad(lane), "i")(np.array([2.0, 3]))


def test_each_device_owns_the_result_of_all_gather(row):
    slopes = lamina.grad(lambda x: lax.all_gather(x, "x").sum())
    assert_array_equal(shard_map(slopes, row, P("x"), P("x"))(np.ones(4)), [4, 4, 4, 4])


def test_the_options_of_pmap():
    repeated = pmap(lambda x, n: jnp.tile(x, n), static_broadcasted_argnums=-1)
    assert repeated(np.ones((2, 3)), 2).shape == (2, 6)
    with pytest.raises(ValueError, match="`devices` of `pmap` is empty"):
        pmap(abs, devices=[])


def test_grad_inside_a_map_passes_through_nested_loops():
    def lane(x):
        def step(x):
            return 2 * x + settling(x) / 64

        return lax.while_loop(lambda x: lax.pmax(abs(x).max(), "i") < 4, step, x).sum()

    outside = lamina.grad(lambda x: vmap(lane, axis_name="i")(x).sum())
    assert_allclose(pmap(lamina.grad(lane), "i")(X[0]), outside(X[0]))


@pytest.mark.parametrize(
    ("of_counts", "of_x"),
    [(P("x"), P(None, None, "x")), (P("x"), P(None, "x")), (P(None, "x"), P("x"))],
)
def test_tapes_of_nested_lanes_whose_operands_are_cut_differently(row, of_counts, of_x):
    def sines(count, x):
        return lax.fori_loop(0, count, lambda _, x: jnp.sin(x), x).sum()

    slopes = lamina.jit(vmap(vmap(lamina.grad(sines, 1))))
    arguments = [np.arange(4).reshape(2, 2), np.linspace(0, 1, 160).reshape(2, 2, 40)]
    shardings = [lamina.NamedSharding(row, spec) for spec in (of_counts, of_x)]
    assert_allclose(slopes(*lamina.device_put(arguments, shardings)), slopes(*arguments))
