"""Values and derivatives over each function's whole range: eager and compiled, in both modes."""

import os

import pytest

from calculus.functions import GROUPS
from calculus.measure import worst_errors

SEED = int(os.environ.get("LAMINA_TEST_SEED", 0))
# How many times the quick slice's points to try. The slice gives each function one precision.
LENGTH = int(os.environ.get("LAMINA_TEST_LENGTH", 1))
CASES = [
    (title, name, dtype)
    for title, group in GROUPS.items()
    for number, name in enumerate(group.functions)
    for dtype in (group.dtypes if LENGTH > 1 else [group.dtypes[(number + SEED) % 2]])
]


@pytest.mark.parametrize(("title", "name", "dtype"), CASES)
def test_errors_are_within_bounds(title, name, dtype):
    group = GROUPS[title]
    errors = worst_errors(group, name, dtype, LENGTH * group.points, SEED)
    for error, bound in zip(errors, group.bounds, strict=True):
        assert 0 <= error.ulps <= bound, error.story
