"""A drawn program. Its `repr` is a script that repeats it."""

import contextlib
from dataclasses import dataclass

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import lamina
import lamina.numpy as jnp
from random_programs import builder as building
from random_programs.builder import Builder, UnsuitableError, Value, kind_of

MOST_STATEMENTS = 10


def gradient(function):
    """The gradient of a sum of the results, with weights that differ from place to place."""

    def weighted_sum(result):
        weights = (jnp.arange(result.size) % 3 + 1).reshape(result.shape)
        return (jnp.real(result) * weights / 4).sum(dtype="float64")

    def differentiated(*arguments):
        def loss(*arguments):
            results = function(*arguments)
            return sum((weighted_sum(r) for r in results if kind_of(r.dtype) in "fc"), 0.0)

        inexact = tuple(i for i, x in enumerate(arguments) if kind_of(x.dtype) in "fc")
        return lamina.grad(loss, inexact)(*arguments)

    return differentiated


@dataclass(frozen=True, repr=False)
class Program:
    inputs: list[Value]
    statements: list[Value]
    outputs: list[Value]
    arguments: list[str]
    wrapping: str
    differentiated: bool

    def source(self, rounding="{}"):
        """With each statement that may round put into the template `rounding`."""
        lines = [f"def program({', '.join(map(str, self.inputs))}):"]
        for value in self.statements:
            rounds = kind_of(value.dtype) in "fc" and not value.exact
            lines.append(
                f"    {value} = {rounding.format(value.source) if rounds else value.source}"
            )
        lines.append(f"    return [{', '.join(map(str, self.outputs))}]")
        lines.append(f"function = {self.wrapping}")
        lines += ["arguments = [", *(f"    {argument}," for argument in self.arguments), "]"]
        return "\n".join(lines)

    def __repr__(self):
        return f"\n{self.source()}\n"

    def _repr_pretty_(self, printer, cycle):
        # Hypothesis would otherwise print every field of a dataclass.
        printer.text(repr(self))

    def load(self, noise_seed=None):
        """The function and its arguments. A seed makes each rounded result a little wrong."""
        rng = np.random.default_rng(noise_seed)

        def disturb(x):
            ulps = rng.choice([-2, -1, 1, 2], x.shape)
            return x * (1 + float(jnp.finfo(x.dtype).eps) * ulps).astype(x.dtype)

        names = {**building.NAMESPACE, "gradient": gradient, "disturb": disturb}
        exec(self.source("{}" if noise_seed is None else "disturb({})"), names)
        return names["function"], names["arguments"]

    @property
    def exact_results(self):
        """For each result, whether it must be equal rather than close."""
        if self.differentiated:
            return [False for value in self.inputs if kind_of(value.dtype) in "fc"]
        return [value.exact for value in self.outputs]

    @property
    def epsilon(self):
        """That of the narrowest float in the program."""
        values = self.inputs + self.statements
        floats = [value.dtype for value in values if kind_of(value.dtype) in "fc"]
        return max((float(jnp.finfo(dtype).eps) for dtype in floats), default=0.0)


@st.composite
def programs(draw, differentiated=False, batched=False):
    builder = Builder(draw, differentiated)
    builder.first_input()
    for _ in range(builder.integer(1, MOST_STATEMENTS)):
        with contextlib.suppress(UnsuitableError):
            builder.add_statement()
    statements, inputs = builder.statements, builder.inputs
    assume(statements)

    # Results that nothing reads are returned, so no statement is dead, and so are a few others.
    read = {operand.name for value in statements for operand in builder.operands(value.source)}
    outputs = [v for v in statements if v.name not in read or builder.integer(0, 5) == 5]
    arguments = [value.source for value in inputs]
    wrapping = "gradient(program)" if differentiated else "program"
    if batched:
        small = max(value.size for value in builder.values) < 5000
        count = builder.choose([2, 1, 3, 17, 40] if small else [2, 3])
        axes = [builder.choose([0, value.ndim, None]) for value in inputs]
        axes[0] = axes[0] or 0
        arguments = [
            source if axis is None else f"lanes({source}, {count}, {axis})"
            for source, axis in zip(arguments, axes, strict=True)
        ]
        wrapping = f"lamina.vmap({wrapping}, {tuple(axes)})"
    return Program(inputs, statements, outputs, arguments, wrapping, differentiated)
