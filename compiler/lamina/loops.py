"""Loops and branches written as Python `for` statements, over the attributes of a `Scope`.

with loops.Scope() as s:
    s.total = 0.0
    for i in s.range(len(x)):
        for _ in s.cond_range(x[i] > 0):
            s.total += x[i]
    return s.total
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any, Self, TypeAlias

from optree import GetAttrEntry

from lamina.control.bodies import Body, Carry, as_verdict
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.trees import register_node
from lamina.lax.arguments import static_int
from lamina.lax.control_flow import Counter, as_predicate, runs_in_python

_Steps: TypeAlias = Generator[Any, None, None]


class _State(dict[str, Any]):
    """A scope's attributes, as a tree whose leaves are named as attributes."""


register_node(
    _State,
    lambda state: (state.values(), tuple(state), tuple(state)),
    lambda names, values: _State(zip(names, values, strict=True)),
    path_entry_type=GetAttrEntry,
)


class Scope:
    """Holds the state of loops. The body of each is traced, so it changes nothing else."""

    __slots__ = ("_is_open", "_running", "_state")

    def __init__(self) -> None:
        self._state = _State()
        self._running: list[_Steps] = []  # The ranges that have begun and not finished.
        self._is_open = False

    def __enter__(self) -> Self:
        self._is_open = True
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        unfinished, self._running, self._is_open = self._running, [], False
        for steps in reversed(unfinished):
            steps.close()
        if unfinished and kind is None:
            raise _left_early()

    def __getattr__(self, name: str) -> Any:
        if name not in self._state:
            cause = f"the scope has no attribute `{name}`."
            raise AttributeError(explain(cause, "assign it before the loop that uses it."))
        return self._state[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Scope.__slots__:
            object.__setattr__(self, name, value)
        elif hasattr(Scope, name):
            raise AttributeError(explain(f"`{name}` is a method of Scope.", "use another name."))
        elif self._running and name not in self._state:
            cause = f"the attribute `{name}` cannot be created inside a loop, which may not run."
            raise ValueError(explain(cause, "assign it a first value before the loop."))
        else:
            self._state[name] = value

    def range(
        self, start: ArrayLike, stop: ArrayLike | None = None, step: int = 1
    ) -> Iterator[Array]:
        """Like Python's `range`. The bounds may be traced."""
        stride = static_int(step, "the step of a range")
        if not stride:
            raise ValueError(explain("the step of a range must not be zero."))
        lower, upper = (0, start) if stop is None else (start, stop)
        return _Range(self, self._counted(Counter(lower, upper, stride, "a range")))

    def while_range(self, cond_func: Callable[[], ArrayLike]) -> Iterator[None]:
        """Run the body for as long as `cond_func()`, which reads the scope, is true."""
        if not callable(cond_func):
            cause = "while_range needs a function, since it tests the condition at every step."
            raise TypeError(explain(cause, "write `s.while_range(lambda: ...)`."))
        return _Range(self, self._conditional(cond_func))

    def cond_range(self, pred: ArrayLike) -> Iterator[None]:
        """Run the body once if `pred` is true."""
        return _Range(self, self._once(as_predicate(pred, "cond_range")))

    def _carry(self) -> Carry:
        return Carry(self._state, "a Scope's range", "s")

    def _traced(self, body: Body, variable: Callable[[Array], Any]) -> _Steps:
        while not body.is_traced:
            with body.tracing() as (step, self._state, _):
                yield variable(step)
                body.finish(self._state)

    def _stepped(self, variables: Iterator[Any]) -> _Steps:
        carry = self._carry()
        self._state = carry.value
        for variable in variables:
            yield variable
            carry.advance(self._state)
            self._state = carry.value

    def _counted(self, counter: Counter) -> _Steps:
        if runs_in_python():
            yield from self._stepped(map(counter.at, range(counter.length)))
            return
        body = Body(self._carry())
        yield from self._traced(body, counter.at)
        self._state = counter.run(body)

    def _once(self, predicate: Array) -> _Steps:
        if runs_in_python():
            yield from self._stepped(iter([None] * bool(predicate)))
            return
        body = Body(self._carry())
        yield from self._traced(body, lambda _: None)
        self._state = body.run_if(predicate)

    def _conditional(self, condition: Callable[[], ArrayLike]) -> _Steps:
        def test(state: _State) -> Array:
            self._state = _State(state)
            verdict = as_verdict(condition(), "the condition of while_range")
            if any(self._state[name] is not value for name, value in state.items()):
                cause = "the condition of while_range changed the scope."
                raise ValueError(explain(cause, "make that change in the body of the loop."))
            return verdict

        if runs_in_python():
            yield from self._stepped(None for _ in iter(lambda: bool(test(self._state)), False))
            return
        body = Body(self._carry())
        yield from self._traced(body, lambda _: None)
        self._state = body.run_while(test)


class _Range:
    """What a `for` statement runs over. It tells its scope when it begins and ends."""

    def __init__(self, scope: Scope, steps: _Steps) -> None:
        self._scope, self._steps = scope, steps
        self._is_used = False

    def __iter__(self) -> Self:
        if not self._scope._is_open:
            cause = "a range is used outside the `with` block of its Scope."
            raise ValueError(explain(cause, "write `with loops.Scope() as s:` around the loop."))
        if self._is_used:
            cause = "a range of a Scope can be looped over only once."
            raise ValueError(explain(cause, "make a new one for each `for` statement."))
        self._is_used = True
        self._scope._running.append(self._steps)
        return self

    def __next__(self) -> Any:
        running = self._scope._running
        if not running or running[-1] is not self._steps:
            raise _left_early()
        try:
            return next(self._steps)
        except StopIteration:
            running.pop()
            raise


def _left_early() -> ValueError:
    cause = "a loop over a Scope's range was left early, by `break` or `return`."
    fix = "use `while_range` to stop a loop, or `cond_range` to skip the rest of its body."
    return ValueError(explain(cause, fix))
