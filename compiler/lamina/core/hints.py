"""Fixes for mistakes that Python itself reports: a wrong call, and a name from another library."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable
from typing import Any

from lamina.core.errors import explain
from lamina.core.source import is_internal

_WRONG_CALL = re.compile(r"\S+\(\) (takes \d|takes from|missing \d|got (an unexp|multiple|some)).*")
_BODIES = {
    "scan": "`f(carry, x)`, which returns `(carry, y)`",
    "fori_loop": "`body_fun(i, carry)`, which returns the carry",
    "while_loop": "`cond_fun(carry)` and `body_fun(carry)`: put several values in one tuple",
    "cond": "each branch with the operands that follow the branches",
    "switch": "each branch with the operands that follow the branches",
}

_WITH_A_KEY = "samplers take a key, as in `lamina.random.normal(lamina.random.key(0), (3,))`."
_HABITS = {
    "lamina.numpy.random": _WITH_A_KEY,
    **{f"lamina.random.{x}": _WITH_A_KEY for x in ("rand", "randn", "random", "default_rng")},
    "lamina.random.seed": "there is no global state: make a key with `random.key(seed)`.",
    "lamina.random.shuffle": "use `random.permutation(key, x)`.",
    **{f"lamina.numpy.{x}": f"use Python's `{x}`." for x in ("float", "int", "complex")},
    "lamina.numpy.tensor": "use `jnp.array`.",
    "lamina.numpy.cat": "use `jnp.concatenate`.",
    "lamina.numpy.trapz": "use `jnp.trapezoid`.",
    "lamina.numpy.DeviceArray": "use `lamina.Array`.",
    **{
        f"lamina.tree_{x}": f"use `lamina.tree.{x}`."
        for x in ("map", "leaves", "flatten", "unflatten", "structure")
    },
    **dict.fromkeys(
        ("lamina.nn.Module", "lamina.nn.Linear", "lamina.nn.Dense"),
        "a layer is a function of its parameters, such as `x @ w + b`; see `nn.initializers`.",
    ),
}


def no_attribute(module: str, name: str) -> AttributeError:
    cause, fix = f"module {module!r} has no attribute {name!r}", _HABITS.get(f"{module}.{name}")
    return AttributeError(explain(f"{cause}.", fix) if fix else cause)


def explain_wrong_call(error: TypeError) -> None:
    """If it is Lamina that made the call, its frames are about to go, so say what they show."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not (frames and is_internal(frames[-1]) and _WRONG_CALL.fullmatch(cause := str(error))):
        return
    loops = [frame.f_code.co_name for frame in frames if is_internal(frame)]
    if loop := next(filter(_BODIES.__contains__, reversed(loops)), None):
        error.args = (explain(f"{cause}.", f"`{loop}` calls {_BODIES[loop]}."),)
    elif inspect.isfunction(called := frames[-1].f_locals.get("function")):
        error.args = (explain(f"{cause}.", f"call it as `{_usage(called)}`."),)


def _usage(function: Callable[..., Any]) -> str:
    names = [
        re.split(r"[:=]", str(parameter))[0] + "=..." * (parameter.default is not parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return f"{function.__name__}({', '.join(names)})"
