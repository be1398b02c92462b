"""Loops written as `for` statements over a Scope."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lamina.numpy as jnp
from lamina import grad, loops, vmap


def five_steps(increment):
    with loops.Scope() as s:
        s.total = 10.0
        for _ in s.range(5):
            s.total += increment
        return s.total


def past_five(start):
    with loops.Scope() as s:
        s.value = start
        for _ in s.while_range(lambda: s.value < 5):
            s.value *= 2
        s.value += 1
        return s.value


def test_range(run):
    assert run(five_steps)(2.0) == 20
    assert run(grad(five_steps))(2.0) == 5
    assert run(five_steps)(np.float32(2)).dtype == "float32"
    assert_array_equal(run(vmap(five_steps))(np.arange(3.0)), [10, 15, 20])


def test_while_range(run):
    starts = np.array([1.0, 3.0, 6.0])
    assert [run(past_five)(start) for start in starts] == [9, 7, 7]
    assert_array_equal(run(vmap(past_five))(starts), [9, 7, 7])
    assert_array_equal(run(vmap(grad(past_five)))(starts), [8, 2, 1])


def test_nested_ranges_with_a_branch(run):
    def positive_squares(matrix):
        with loops.Scope() as s:
            s.state = {"sums": jnp.zeros(3), "count": 0}
            for i in s.range(3):
                for j in s.range(i + 1):
                    for _ in s.cond_range(matrix[i, j] > 0):
                        sums = s.state["sums"].at[i].add(matrix[i, j] ** 2)
                        s.state = {"sums": sums, "count": s.state["count"] + 1}
            return s.state["sums"].sum(), s.state["count"]

    matrix = jnp.arange(9.0).reshape(3, 3) - 3
    slopes, count = run(grad(positive_squares, has_aux=True))(matrix)
    assert count == 4
    assert_array_equal(slopes, 2 * np.tril(np.maximum(matrix, 0)))


@pytest.mark.parametrize("step", [1, 3, -2])
def test_bounds_and_steps_are_those_of_python(run, step):
    def digits(start, stop):
        with loops.Scope() as s:
            s.number = 0
            for i in s.range(start, stop, step):
                s.number = 10 * s.number + i
            return s.number

    for start, stop in [(1, 7), (1, 8), (7, 1), (8, 1), (4, 4)]:
        assert run(digits)(start, stop) == int("0" + "".join(map(str, range(start, stop, step))))


def breaks(s):
    for _ in s.range(3):
        break


def breaks_inside(s):
    for _ in s.range(3):
        for _ in s.cond_range(True):
            break


def creates(s):
    for i in s.range(3):
        s.fresh = i


def grows(s):
    for _ in s.range(3):
        s.x = jnp.stack([s.x, s.x])


def reuses(s):
    steps = s.range(3)
    for _ in steps:
        for _ in steps:
            pass


def changes_in_condition(s):
    def condition():
        s.x += 1
        return s.x < 3

    for _ in s.while_range(condition):
        pass


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (breaks, ValueError, "left early"),
        (breaks_inside, ValueError, "left early"),
        (creates, ValueError, "`fresh` cannot be created inside a loop"),
        (grows, TypeError, r"`s.x` goes in as float64\[\] and comes out as float64\[2\]"),
        (reuses, ValueError, "only once"),
        (changes_in_condition, ValueError, "condition of while_range changed the scope"),
        (lambda s: s.y, AttributeError, "no attribute `y`"),
        (lambda s: s.while_range(s.x < 3), TypeError, "needs a function"),
        (lambda s: s.range(0, 5, 0), ValueError, "must not be zero"),
        (lambda _: list(loops.Scope().range(2)), ValueError, "outside the `with` block"),
    ],
)
def test_misuse_is_explained(run, misuse, error, message):
    def program():
        with loops.Scope() as s:
            s.x = 0.0
            misuse(s)

    with pytest.raises(error, match=message):
        run(program)()
    assert float(five_steps(1.0)) == 15  # No trace is left open.
