"""Values and derivatives over each function's whole range: eager and compiled, in both modes."""

import itertools
import os

import pytest

from calculus.functions import GROUPS
from calculus.measure import worst_errors

SEED = int(os.environ.get("LAMINA_TEST_SEED", 0))
LENGTH = int(os.environ.get("LAMINA_TEST_LENGTH", 1))  # How many times the quick slice's points.


def cases():
    """The quick slice has a share of the functions, each in one precision."""
    for title, group in GROUPS.items():
        if LENGTH > 1:
            yield from itertools.product([title], group.functions, group.dtypes)
            continue
        for number, name in enumerate(list(group.functions)[SEED % group.stride :: group.stride]):
            yield title, name, group.dtypes[(number + SEED) % 2]


@pytest.mark.parametrize(("title", "name", "dtype"), list(cases()))
def test_errors_are_within_bounds(title, name, dtype):
    group = GROUPS[title]
    errors = worst_errors(group, name, dtype, LENGTH * group.points, SEED)
    for error, bound in zip(errors, group.bounds, strict=True):
        assert 0 <= error.ulps <= bound, error.story
