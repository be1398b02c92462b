"""Values and derivatives over each function's whole range: eager and compiled, in both modes."""

import itertools

import pytest

from calculus.functions import GROUPS
from calculus.measure import LONG, worst_errors


def cases():
    """A quick slice, of a share of the functions in one precision each, and then all at length."""
    for title, group in GROUPS.items():
        share = list(group.functions)[:: group.stride]
        for name, dtype in zip(share, itertools.cycle(group.dtypes), strict=False):
            yield title, name, dtype, group.points
        for name, dtype in itertools.product(group.functions, group.dtypes):
            yield pytest.param(title, name, dtype, LONG * group.points, marks=pytest.mark.long)


@pytest.mark.parametrize(("title", "name", "dtype", "count"), list(cases()))
def test_errors_are_within_bounds(title, name, dtype, count):
    group = GROUPS[title]
    for error, bound in zip(worst_errors(group, name, dtype, count), group.bounds, strict=True):
        assert 0 <= error.ulps <= bound, error.story
