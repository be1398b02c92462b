"""The errors that tracing raises, and the form that every message takes."""

from __future__ import annotations

from lamina.core.source import quote, user_location


def explain(cause: str, fix: str = "") -> str:
    """A message that gives the cause, the user's line and the fix.

    A check's message is one string, in which a line that starts with "Fix: " follows the cause.
    """
    if not fix:
        cause, _, fix = cause.partition("\nFix: ")
    lines = [cause]
    if (location := user_location()) is not None:
        lines.append(f"  {quote(location)}")
    if fix:
        lines.append(f"Fix: {fix}")
    return "\n".join(lines)


class ConcretizationTypeError(TypeError):
    """Python needed the value of an array that is only being traced.

    `jit` runs a function once on placeholders that have a shape and a dtype but no elements, and
    `vmap` runs it once for a whole batch. Shapes, axes and Python numbers cannot come from such
    an array. Mark the argument as static, or compute the value with NumPy.
    """


class TracerBoolConversionError(ConcretizationTypeError):
    """`if`, `while`, `and`, `or` or `not` was applied to a traced array.

    Use `jnp.where` to choose between values, and `lax.cond` or `lax.while_loop` to choose what
    runs.
    """


class TracerIntegerConversionError(ConcretizationTypeError):
    """A traced array was used as a Python integer: in `range`, say, or to index a list."""


class TracerArrayConversionError(ConcretizationTypeError):
    """A traced array was handed to NumPy, as in `np.sin(x)` or `numpy_array[index]`."""


class NonConcreteBooleanIndexError(IndexError):
    """An array was indexed by a traced mask, so the result's shape is unknown. Use `jnp.where`."""


class UnexpectedTracerError(Exception):
    """A traced array was used outside the transformation that made it.

    It escaped by a side effect, such as being stored in a global or on `self`. Return it instead.
    """
