"""Random edits of schedules, such as a person or a search might make."""

import dataclasses

from lamina.backend.emit.module import emit
from lamina.backend.kernels.kernel import describe
from lamina.backend.schedule.legality import one_of
from lamina_dialects import schedules as steps
from lamina_dialects.verifier import InvalidIRError, verify

SIZES = [1, 2, 2, 3, 4, 4, 5, 8, 16, 32, 64]
WORDS = {"tail": ["masked", "predicated", "scalar"], "into": ["result", "transposed"]}


def random_step(rng, extents):
    axes = list(range(len(extents)))
    axis, size = rng.choice(axes or [0]), rng.choice(SIZES)
    extent = extents[axis] if extents else 1
    order = tuple(rng.sample(axes, len(axes)))
    return rng.choice(
        [
            steps.Bound(axis, "n", extent, rng.choice([1, extent])),
            steps.Collapse((axis, axis + 1)),
            steps.Reorder(order),
            steps.Vectorise(axis, 1 << rng.randint(1, 5), rng.choice(WORDS["tail"])),
            steps.Unroll(axis, rng.choice([2, 3, 4, min(extent, 9)]), rng.random() < 0.5),
            steps.Peel(axis, tuple(sorted({rng.randrange(extent), rng.randrange(extent)}))),
            steps.Prefetch(axis, size, (rng.randint(0, 1),)),
            steps.Pack(rng.randint(0, 1), axis),
            steps.Split(size, rng.choice([(), (steps.Bind(64),)])),
            rng.choice([steps.Speculate(), steps.Outline(), steps.Reload()]),
        ]
    )


def random_matmul_step(rng, roles):
    axis, size = rng.choice([*roles.rows, roles.columns, *roles.depth]), rng.choice(SIZES)
    height, across, width = rng.randint(1, 5), rng.choice([1, 2, 2, 3, 4]), 1 << rng.randint(1, 4)
    return rng.choice(
        [
            steps.Matmul(1 - roles.left, (roles.columns,), (*roles.rows, 0)[0], roles.depth),
            dataclasses.replace(roles, backwards=roles.depth[: rng.randint(0, 2)]),
            steps.MicroKernel(height, across, width, rng.random() < 0.5),
            steps.Pack(rng.randint(0, 1), rng.choice([*roles.rows[-1:], roles.depth[-1]])),
            steps.Prefetch(roles.columns, 1, (rng.randint(0, 1),)),
            steps.Prefetch(rng.choice([*roles.rows[-1:], axis]), 1, (rng.randint(0, 1),)),
            steps.Tile(axis, size * rng.choice([1, 8])),
            steps.Tile(roles.columns, 192 * size, rng.choice([8, 32, 64])),
            steps.Pack(rng.randint(0, 1), rng.choice([roles.columns, roles.depth[-1]])),
            steps.Mma(height, across),
            steps.Accumulate(rng.choice(WORDS["into"])),
            steps.Split(size, (steps.Bind(64),)),
        ]
    )


def varied(rng, step, extents):
    """The step with one field changed."""
    for name, value in rng.sample(list(vars(step).items()), min(len(vars(step)), 1)):
        if name in WORDS:
            value = rng.choice(WORDS[name])
        elif isinstance(value, bool):
            value = not value
        elif isinstance(value, int):
            value = rng.choice([value // 2, min(value * 2, 256), value + 1, rng.randint(0, 2)])
        elif isinstance(value, tuple) and all(isinstance(item, int) for item in value):
            value = tuple(rng.sample(value, len(value)))[rng.random() < 0.3 :]
        elif isinstance(value, tuple):
            value = edited(rng, value, extents)
        step = dataclasses.replace(step, **{name: value})
    return step


def edited(rng, schedule, extents):
    schedule, choice = list(schedule), rng.random()
    if schedule and choice < 0.45:
        old = schedule.pop(rng.randrange(len(schedule)))
        return (*schedule, *[varied(rng, old, extents)] * (choice > 0.15))
    roles = one_of(schedule, steps.Matmul)
    new = random_matmul_step(rng, roles) if roles else random_step(rng, extents)
    if getattr(new, "dots", False):  # They are packed along the depth, if at all.
        schedule = [step for step in schedule if not isinstance(step, steps.Pack)]
        schedule += [steps.Pack(1 - roles.left, roles.depth[-1])] * (rng.random() < 0.7)
    replaces = type(new) not in (steps.Unroll, steps.Peel, steps.Tile, steps.Bound)
    return (*(step for step in schedule if not replaces or type(step) is not type(new)), new)


def edit_schedules(function, target, rng, attempts):
    """Keep the edits that are not refused, and say how many those are."""
    ops = [op for op in function.body.walk() if op.name == "kernel" or op.annotations.schedule]
    kept = 0
    for op in rng.choices(ops, k=attempts) if ops else ():
        axes = describe(op.regions[0]).axes if op.name == "kernel" else []
        before = op.annotations.schedule
        op.annotations.schedule = edited(rng, before, [axis.extent for axis in axes])
        try:
            verify(function)
            emit(function, target)
            kept += op.annotations.schedule != before
        except InvalidIRError:
            op.annotations.schedule = before
        function.analyses.clear()
    return kept
