"""Typed random keys: an array of keys that hides the two words of each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

from lamina import lax
from lamina.core.array import Array
from lamina.core.conversion import to_array
from lamina.core.dtypes import prng_key
from lamina.core.errors import explain
from lamina.core.trees import Packed, register_node
from lamina_dialects.types import Shape

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, repr=False)
class KeyDType:
    name = "key<fry>"
    itemsize = 8
    type = prng_key

    def __repr__(self) -> str:
        return self.name


def _holds_keys(argument: object) -> bool:
    if type(argument) in (list, tuple) and argument:
        return _holds_keys(cast("Sequence[object]", argument)[0])
    return type(argument) is KeyArray


def _word(argument: Any, which: int) -> Any:
    if not _holds_keys(argument):
        return argument
    if type(argument) is KeyArray:
        return to_array(argument.words)[..., which]
    return [_word(item, which) for item in argument]


def _paired(first: Any, second: Any) -> Any:
    if isinstance(first, list | tuple):
        return type(first)(map(_paired, first, second))
    return KeyArray(lax.concatenate([first[..., None], second[..., None]], first.ndim))


def moves_keys(function: Function) -> Function:
    """Lets a function that only moves elements move keys too, one word at a time."""

    @functools.wraps(function)
    def moving(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_holds_keys, args)):
            return function(*args, **kwargs)
        return _paired(*(function(*(_word(x, which) for x in args), **kwargs) for which in (0, 1)))

    return cast("Function", moving)


def _on_each_word(name: str) -> Callable[..., Any]:
    return moves_keys(lambda word, *args, **kwargs: getattr(word, name)(*args, **kwargs))


@dataclass(frozen=True)
class _Places:
    """`keys.at`, and `keys.at[index]`. Keys have no arithmetic, so they can only be replaced."""

    keys: KeyArray
    index: Any = ...

    def __getitem__(self, index: Any) -> _Places:
        return _Places(self.keys, index)

    def get(self, **options: Any) -> Any:
        return self._apply("get", **options)

    def set(self, values: KeyArray, **options: Any) -> Any:
        if not isinstance(values, KeyArray):
            raise TypeError(explain("typed keys hold only typed keys.", "use `wrap_key_data`."))
        return self._apply("set", values, **options)

    def _apply(self, method: str, *values: KeyArray, **options: Any) -> Any:
        @moves_keys
        def on_words(old: Any, *new: Any) -> Any:
            return getattr(old.at[self.index], method)(*new, **options)

        return on_words(self.keys, *values)


class KeyArray(Packed):
    """Keys of any shape. To transformations it is a tree whose one leaf holds their words."""

    __slots__ = ("words",)
    dtype = KeyDType()

    def __init__(self, words: Array) -> None:
        self.words = words

    @property
    def shape(self) -> Shape:
        return self.words.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    reshape, ravel, flatten = map(_on_each_word, ("reshape", "ravel", "flatten"))
    squeeze, transpose, swapaxes = map(_on_each_word, ("squeeze", "transpose", "swapaxes"))
    T, at = property(transpose), property(_Places)

    def __getitem__(self, index: Any) -> KeyArray:
        return KeyArray(
            self.words[(*(index if isinstance(index, tuple) else [index]), slice(None))]
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(explain("a single key has no length.", "make several with `split`."))
        return self.shape[0]

    def __iter__(self) -> Iterator[KeyArray]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> Any:
        return (self.words == other.words).all(-1) if isinstance(other, KeyArray) else False

    def __ne__(self, other: object) -> Any:
        return (self.words != other.words).any(-1) if isinstance(other, KeyArray) else True

    __hash__ = None  # type: ignore[assignment]

    def block_until_ready(self) -> KeyArray:
        return KeyArray(self.words.block_until_ready())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        fix = "take its words with `random.key_data`, and make keys again with `wrap_key_data`."
        raise TypeError(explain("a typed key is not an array of numbers.", fix))

    def __repr__(self) -> str:
        return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{self.words}"


register_node(KeyArray, lambda keys: ((keys.words,), None), lambda _, leaves: KeyArray(*leaves))
