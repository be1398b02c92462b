"""Variables, the order of assignments, and executors."""

import logging
import threading

import numpy as np
import pytest

import lamina.numpy as jnp
from lamina import graph as ng

M = ng.make_axis(3, "M")
START = np.float32([1, 2, 4])


@pytest.fixture(params=[None, "simulated"])
def factory(request):
    with ng.ExecutorFactory(backend=request.param) as factory:
        yield factory


def as_lists(results):
    return [result.tolist() for result in results]


def test_reading_and_using_initial_values(factory):
    source = START.astype(float)
    x = ng.variable(ng.make_axes([M]), initial_value=source).named("x")
    source[:] = 0
    np.testing.assert_array_equal(factory.executor(x)(), START, strict=True)
    np.testing.assert_array_equal(factory.executor(x + x)(), 2 * START)


def test_other_kinds_of_initial_value(factory):
    bare = ng.variable([M], initial_value=ng.constant([3, 4, 5]))
    following = ng.variable([ng.make_axis(2), M], initial_value=bare * 2)
    computed = ng.variable([M], int, lambda axes: np.arange(axes.size))
    results = factory.executor([following, bare, computed, ng.variable([M])])()
    assert as_lists(results) == [[[6, 8, 10]] * 2, [3, 4, 5], [0, 1, 2], [0, 0, 0]]


def test_a_variable_that_is_a_parameter_is_written(factory):
    x, given = ng.persistent_tensor([M]), START.copy()
    np.testing.assert_array_equal(factory.executor(x, x)(given), START)
    given[:] = 0
    np.testing.assert_array_equal(factory.executor(x)(), START)


def test_state_lasts_between_calls_but_not_between_factories(factory):
    x = ng.variable([M], initial_value=START)
    doubled = ng.sequential([ng.assign(x, x + x), x])
    double = factory.executor(doubled)
    assert as_lists([double() for _ in range(4)]) == as_lists(START * 2**n for n in (1, 2, 3, 4))
    assert factory.store.read([x])[0].device is (factory.store.device or jnp.ones(1).device)
    np.testing.assert_array_equal(ng.ExecutorFactory().executor(doubled)(), 2 * START)


def test_an_op_is_evaluated_once_where_the_sequence_first_needs_it(factory):
    x = ng.variable([], initial_value=1)
    before, after = x + x, x + x
    last = ng.sequential([before, ng.assign(x, 5), after, before])
    assert factory.executor([before, after, last])() == (2, 10, 2)


def test_other_outputs_are_evaluated_in_order(factory):
    x = ng.variable([], initial_value=1)
    early = x + 0
    assert factory.executor([x, early, ng.assign(x, 5), x + 0, early * 2])() == (5, 1, 5, 5, 2)


def test_reductions_in_a_sequence(factory):
    x = ng.variable([M], initial_value=1)
    doubled = x + x
    total, shifted = ng.sum(doubled, out_axes=()), ng.sum(doubled, out_axes=()) + doubled
    outputs = [doubled, total, shifted, ng.sequential([doubled, total, shifted]), x]
    assert as_lists(factory.executor(outputs)()) == [[2] * 3, 6, [8] * 3, [8] * 3, [1] * 3]


def test_value_of_is_a_snapshot_and_a_variable_is_final(factory):
    x = ng.variable([M], initial_value=[1, 2, 6])
    total, mean, decay = (ng.persistent_tensor(axes=(), initial_value=v) for v in (4, 8, 0.5))
    snapshots = ng.value_of(total), ng.value_of(mean)
    updates = (
        ng.assign(total, ng.sum(x, out_axes=()) + total * decay),
        ng.assign(mean, ng.mean(x, out_axes=()) + mean * decay),
    )
    step = factory.executor((ng.sequential([*snapshots, *updates, x * 2]), *snapshots, total, mean))
    current = factory.executor((total, mean))
    assert as_lists(step()) == [[2, 4, 12], 4, 8, 11, 7]
    assert current() == (11, 7)
    assert as_lists(step()) == [[2, 4, 12], 11, 7, 14.5, 6.5]


def test_an_assignment_needs_no_read(factory):
    x = ng.variable([M], initial_value=START)
    factory.executor(ng.assign(x, 7))()
    assert factory.executor(x)().tolist() == [7] * 3


def test_an_executor_compiles_once_for_any_kind_of_argument(factory, caplog):
    x, total = ng.placeholder([M]), ng.variable([M], initial_value=0.0)
    add = factory.executor(ng.assign(total, total * 1.0625 + x), x)
    with caplog.at_level(logging.DEBUG, "lamina"):
        for value in ([1, 2, 4], START, START.astype(float), jnp.array(START), jnp.full(3, 1.0)):
            add(value)
    assert len(caplog.records) == 1


def test_a_call_that_fails_leaves_the_state(factory):
    x, count = ng.placeholder([M]).named("x"), ng.variable([]).named("count")
    step = factory.executor(ng.assign(count, count + ng.sum(x)), count, x)
    step(1, START)
    with pytest.raises(TypeError, match=r"`x` \[M=3\]\], but was given 1 values"):
        step(5)
    with pytest.raises(ValueError, match=r"`x` \[M=3\] was given a value of shape \(3, 1\)"):
        step(5, START[:, None])
    for wrong in (START * 1j, ["a", "b", "c"], None):
        with pytest.raises(TypeError, match=r"`x` \[M=3\] holds float32"):
            step(5, wrong)
    assert factory.executor(count)() == 8


def test_mistakes_name_the_tensor():
    executor = ng.ExecutorFactory().executor
    x, w = ng.placeholder([M]).named("x"), ng.variable([], np.int32).named("w")
    for target in (x, (w + 1).named("x")):
        with pytest.raises(TypeError, match=r"cannot assign to `x`.* not a variable"):
            ng.assign(target, 0)
    with pytest.raises(ValueError, match=r"does not fit `w` \[\], which has no axis `M`"):
        ng.assign(w, x)
    with pytest.raises(TypeError, match=r"`w` \[\] holds int32"):
        executor(ng.assign(w, 0.5))
    with pytest.raises(ValueError, match=r"placeholder `x`.* is not a parameter"):
        executor(x + 1)
    with pytest.raises(ValueError, match=r"`x`.* twice"):
        executor(x, x, x)
    with pytest.raises(TypeError, match=r"`sum`.* cannot be a parameter"):
        executor(x, (x + x).named("sum"))
    with pytest.raises(ValueError, match=r"`v` \[M=3\] was given a value of shape \(2,\)"):
        executor(ng.variable([M], initial_value=[1, 2]).named("v"))


def test_threads_lose_no_update():
    count, work = ng.variable([], int), ng.variable([ng.make_axis(500_000)])
    step = ng.ExecutorFactory().executor([ng.assign(count, count + 1), ng.exp(work)])
    threads = [threading.Thread(target=lambda: [step() for _ in range(30)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert step()[0] == 91


def test_a_graph_ten_thousand_ops_deep():
    x = y = ng.placeholder([M], float)
    expected = START.astype(float)
    for _ in range(5000):
        y, expected = y * 1.0001 + x, expected * 1.0001 + START
    value, slope = ng.ExecutorFactory().executor([y, ng.deriv(y, x)], x)(START)
    np.testing.assert_allclose(value, expected, rtol=1e-12)  # A rounding for each op.
    np.testing.assert_allclose(slope, expected / START, rtol=1e-12)
